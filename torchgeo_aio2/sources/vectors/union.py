"""Several vector files as one layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely
from geopandas import GeoSeries
from pyproj import CRS

from .tables import Batch, Header, flat, free_name

DRIVER = 'several files'
#: A feature's key is its key in its file, plus that file's position times this.
KEYS_A_FILE = 1 << 40


@dataclass(frozen=True)
class Member:
    """One of the files.

    Attributes:
        header: Its layer.
        crs: The CRS that it is in.
        batches: Reads it as :meth:`Layer.batches` does, with curves made straight.
    """

    header: Header
    crs: CRS | None
    batches: Callable[..., Iterator[Batch]]


class Union:
    """The features of some files, with all of their fields, in the CRS of the first."""

    def __init__(self, members: Sequence[Member]) -> None:
        """Read the types of the fields; one that differs between the files becomes text."""
        self.members, self.crs = members, members[0].crs
        types: dict[str, set[pa.DataType]] = {}
        for member in members:
            _, table = next(member.batches(None, True, None))
            for name in member.header.fields:
                types.setdefault(name, set()).add(flat(table[name]).type)
        self.types = {name: _common(own) for name, own in types.items()}

        boxes = [self._extent(member) for member in members if member.header.count]
        known = all(box is not None for box in boxes) and boxes
        self.header = Header(
            members[0].header.path,
            DRIVER,
            members[0].header.name,
            list(types),
            free_name('geometry', types),
            'Unknown',
            None,
            self.crs,
            tuple(shapely.total_bounds(boxes).tolist()) if known else None,
            sum(member.header.count for member in members),
        )

    def _extent(self, member: Member) -> shapely.Polygon | None:
        if not member.header.extent:
            return None
        box = shapely.box(*member.header.extent)
        if member.crs == self.crs:
            return box
        return GeoSeries([box], crs=member.crs).to_crs(self.crs)[0]

    def batches(
        self, columns: Sequence[str] | None, geometry: bool, bbox: tuple[float, ...] | None
    ) -> Iterator[Batch]:
        """Read the files in turn; see :meth:`Layer.batches`.

        Args:
            columns: The attributes to read, or None for all.
            geometry: Whether to read the geometry.
            bbox: Files that lie outside it are left out.
        """
        fields = [(n, kind) for n, kind in self.types.items() if columns is None or n in columns]
        schema = pa.schema([*fields, (self.header.geometry, pa.binary())] if geometry else fields)
        yield np.arange(0), schema.empty_table()
        for number, member in enumerate(self.members):
            extent, own = self._extent(member), [n for n, _ in fields if n in member.header.fields]
            if bbox and extent and not extent.intersects(shapely.box(*bbox)):
                continue
            for keys, table in member.batches(own, True, bbox if member.crs == self.crs else None):
                cells = [
                    flat(table[name]).cast(kind) if name in own else pa.nulls(len(keys), kind)
                    for name, kind in fields
                ]
                shapes = table[member.header.geometry].cast(pa.binary())
                if geometry and member.crs != self.crs:
                    moved = GeoSeries.from_wkb(shapes.to_numpy(), crs=member.crs).to_crs(self.crs)
                    shapes = pa.array(moved.to_wkb(flavor='iso'), pa.binary())
                yield (
                    keys + number * KEYS_A_FILE,
                    pa.table([*cells, shapes] if geometry else cells, schema),
                )


def _common(types: set[pa.DataType]) -> pa.DataType:
    if len(types) == 1:
        return next(iter(types))
    if all(map(pa.types.is_integer, types)):
        return pa.int64()
    numbers = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in types)
    return pa.float64() if numbers else pa.string()
