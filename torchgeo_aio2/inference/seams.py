"""Polygonizing block by block, and joining the pieces across blocks and mosaics."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import shapely
import torch
from geopandas import GeoDataFrame

from ..methods.components import label_components
from ..sources import CLASS_INDEX, Box, Mosaic, footprints, to_mosaic_crs
from ..sources.geometry import groups, polygonize, touching


def totals(owner: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Add up real or complex values by their owners.

    Args:
        owner: A number from 0 for each value.
        values: ``(N,)``.
        count: The number of owners.
    """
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
    parts, owners = polygonize(ids, (core.x0, core.y0))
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


def whole_areas(blocks: Iterable[tuple[Box, pd.DataFrame]]) -> Iterator[pd.DataFrame]:
    """Yield the regions of one mosaic as soon as they are whole, with no vertex where blocks met.

    Args:
        blocks: Each block's window and rows from :func:`polygonize_block`, row by row.
    """

    def joined(pieces: pd.DataFrame) -> pd.DataFrame:
        rows = _united(pieces, touching(pieces['geometry'].to_numpy()))
        polygons = shapely.normalize(rows['geometry'].to_numpy())
        return rows.assign(geometry=shapely.simplify(polygons, 0))

    waiting: list[pd.DataFrame] = []
    top = None
    for core, rows in blocks:
        if waiting and core.y0 != top:
            pieces = pd.concat(waiting, ignore_index=True)
            boxes = shapely.envelope(pieces['geometry'].to_numpy())
            group = groups(touching(boxes), len(pieces))
            goes_on = np.isin(group, group[shapely.bounds(boxes)[:, 3] >= core.y0])
            yield joined(pieces[~goes_on])
            waiting = [pieces[goes_on]]
        on_edge = (shapely.bounds(rows['geometry'].to_numpy()) == np.array(core)).any(1)
        yield rows[~on_edge]
        waiting.append(rows[on_edge])
        top = core.y0
    if waiting:
        yield joined(pd.concat(waiting, ignore_index=True))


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
