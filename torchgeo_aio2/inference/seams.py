"""Polygonizing block by block, and joining the pieces across blocks and mosaics."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import shapely
import torch
from geopandas import GeoDataFrame

from ..methods.components import label_components
from ..sources import CLASS_INDEX, Box, Mosaic, footprints, to_mosaic_crs
from ..sources.geometry import groups, polygonize, simplified, touching


def totals(owner: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Add up real or complex values by their owners.

    Args:
        owner: A number from 0 for each value.
        values: ``(N,)``.
        count: The number of owners.
    """
    if values.dtype == bool:
        return np.bincount(owner[values], minlength=count).astype(float)
    real = np.bincount(owner, values.real, count)
    return real + 1j * np.bincount(owner, values.imag, count) if np.iscomplexobj(values) else real


def polygonize_block(
    codes: np.ndarray, core: Box, **sums: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Polygonize the 8-connected regions of equal, non-zero code in a block.

    Args:
        codes: uint8 ``(H, W)``: 1 + the class index, or 0 for no object.
        core: The block's window in the mosaic's pixels.
        **sums: ``(H, W)`` arrays to add up over each region, by column name.

    Returns:
        A row for each region: ``geometry`` in the mosaic's pixels, ``CLASS_INDEX``, ``pixels`` and
        the total of each of *sums*. Then each pixel's row, counted from 1.
    """
    labelled, count = label_components(torch.from_numpy(np.ascontiguousarray(codes)))
    ids = labelled.numpy()
    parts, owners = polygonize(ids if count else ids[:1, :1], (core.x0, core.y0))
    order = np.argsort(owners, kind='stable')
    polygons = shapely.multipolygons(parts[order], indices=owners[order] - 1) if count else parts
    where = np.flatnonzero(codes)
    owner = ids.ravel()[where] - 1
    classes = np.zeros(count, int)
    classes[owner] = codes.ravel()[where] - 1
    columns = {name: totals(owner, values.ravel()[where], count) for name, values in sums.items()}
    columns['pixels'] = np.bincount(owner, minlength=count)
    return pd.DataFrame({'geometry': polygons, CLASS_INDEX: classes, **columns}), ids


def _united(pieces: pd.DataFrame, pairs: np.ndarray) -> pd.DataFrame:
    """Dissolve the pairs of pieces that are of one class, and add up their sums."""
    classes = pieces[CLASS_INDEX].to_numpy()[pairs]
    group = groups(pairs[:, classes[0] == classes[1]], len(pieces))
    several = np.bincount(group)[group] > 1
    if not several.any():
        return pieces
    labels = {CLASS_INDEX, 'source', 'mosaic'}
    how = {name: 'first' if name in labels else 'sum' for name in pieces.columns.drop('geometry')}
    united = GeoDataFrame(pieces[several], geometry='geometry').dissolve(group[several], how)
    return pd.concat([pieces[~several], pd.DataFrame(united)], ignore_index=True)


def on_seams(areas: pd.DataFrame, core: Box, whole: Box) -> np.ndarray:
    """Mark the areas that reach an edge which their block has in common with another.

    Args:
        areas: Rows of :func:`polygonize_block`.
        core: The block.
        whole: Its mosaic's extent.
    """
    reached = shapely.bounds(areas['geometry'].to_numpy()) == np.array(core)
    return (reached & (np.array(core) != whole)).any(1)


class Seams:
    """The pieces of one mosaic's areas that lie on the edges of blocks, until each is whole."""

    def __init__(self) -> None:
        self._pieces: list[pd.DataFrame] = []

    def __bool__(self) -> bool:
        return any(map(len, self._pieces))

    def add(self, pieces: pd.DataFrame) -> None:
        """Take a block's rows of :func:`polygonize_block`; blocks come row by row."""
        self._pieces.append(pieces)

    def envelopes(self) -> np.ndarray:
        """Return a box around each piece that is not whole yet."""
        shapes = [own['geometry'].to_numpy() for own in self._pieces]
        return shapely.envelope(np.concatenate([np.empty(0, object), *shapes]))

    def whole_above(self, y: int) -> pd.DataFrame | None:
        """Remove and join the areas that end above a row of pixels; no vertex is left on a seam."""
        if not self:
            return None
        boxes, pieces = self.envelopes(), pd.concat(self._pieces, ignore_index=True)
        group = groups(shapely.STRtree(boxes).query(boxes), len(pieces))
        goes_on = np.isin(group, group[shapely.bounds(boxes)[:, 3] >= y])
        self._pieces, pieces = [pieces[goes_on]], pieces[~goes_on]
        rows = _united(pieces, touching(pieces['geometry'].to_numpy()))
        polygons = shapely.normalize(rows['geometry'].to_numpy())
        return rows.assign(geometry=np.array([simplified(own, 0) for own in polygons], object))


def join_mosaics(
    rows: pd.DataFrame, mosaics: Sequence[Mosaic], first: Mosaic, parted: Collection[int]
) -> pd.DataFrame:
    """Dissolve the parts of one object that overlapping or abutting mosaics found.

    Args:
        rows: Objects with ``geometry``, ``CLASS_INDEX``, their ``mosaic``, and columns of sums, of
            which ``edge`` counts the pixels at the imagery's border.
        mosaics: The imagery.
        first: The mosaic whose CRS the objects are in.
        parted: The classes in which objects that only touch are different ones.
    """
    outlines = pd.concat([to_mosaic_crs(part, first) for part in footprints(mosaics)])
    reach = first.pixel_size / 2
    row, _ = shapely.STRtree(outlines).query(rows['geometry'].to_numpy(), 'dwithin', reach)
    shared = np.bincount(row, minlength=len(rows)) > 1
    loose = rows[shared]
    polygons, home, cut = (loose[name].to_numpy() for name in ('geometry', 'mosaic', 'edge'))
    pairs = touching(polygons, reach)
    a, b = pairs = pairs[:, home[pairs[0]] != home[pairs[1]]]
    countable = loose[CLASS_INDEX].isin(parted).to_numpy()[a]
    a, b = a[countable], b[countable]
    common = shapely.area(shapely.buffer(polygons[a], 2 * reach, quad_segs=1) & polygons[b])
    # Each is the same object as one other at most, which covers it or lies across the border.
    best, back = (
        common == pd.Series(common).groupby([one, home[other]]).transform('max')
        for one, other in ((a, b), (b, a))
    )
    across = back & (cut[a] * cut[b] > 0) & (common > reach**2 * np.maximum(cut[a], cut[b]))
    same = best & (across | (common > shapely.area(polygons[a]) / 2))
    united = _united(loose, np.hstack([pairs[:, ~countable], np.stack([a[same], b[same]])]))
    # Close the hairline that is left between abutting mosaics.
    polygons = united['geometry'].to_numpy().copy()
    split = (shapely.get_num_geometries(polygons) > 1) & united[CLASS_INDEX].isin(parted)
    for distance in (reach, -reach):
        polygons[split] = shapely.buffer(polygons[split], distance, join_style='mitre')
    return pd.concat([rows[~shared], united.assign(geometry=polygons)], ignore_index=True)
