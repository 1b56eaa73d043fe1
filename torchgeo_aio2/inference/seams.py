"""Polygonizing block by block, and joining the pieces across blocks and mosaics."""

import numpy as np
import pandas as pd
import shapely
import torch
from geopandas import GeoDataFrame

from ..methods.components import label_components
from ..sources import CLASS_INDEX, Box
from ..sources.geometry import groups, polygonize, touching


def polygonize_block(codes: np.ndarray, core: Box, **sums: np.ndarray) -> pd.DataFrame:
    """Polygonize the 8-connected regions of equal, non-zero code in a block.

    Args:
        codes: uint8 ``(H, W)``: 1 + the class index, or 0 for no object.
        core: The block's window in the mosaic's pixels.
        **sums: ``(H, W)`` arrays to add up over each region, by column name.

    Returns:
        A row for each region: ``geometry`` in the mosaic's pixels, ``CLASS_INDEX``, ``pixels``, the
        total of each of *sums*, and whether it is ``on_edge`` of the block.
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
    totals: dict = {name: np.bincount(owner, v.ravel()[where], count) for name, v in sums.items()}
    totals['pixels'] = np.bincount(owner, minlength=count)
    on_edge = (shapely.bounds(polygons) == np.array(core)).any(1)
    return pd.DataFrame({'geometry': polygons, CLASS_INDEX: classes, **totals, 'on_edge': on_edge})


def join(
    pieces: pd.DataFrame, candidates: np.ndarray, distance: float = 0, apart: str = ''
) -> pd.DataFrame:
    """Dissolve the candidate pieces of one class that touch, and add up their sums.

    Args:
        pieces: Rows with ``geometry``, ``CLASS_INDEX`` and columns of sums.
        candidates: Marks the rows that may have to be united.
        distance: The widest gap that counts as touching, in the geometries' units.
        apart: A column in which two pieces must differ to be united.
    """
    loose = pieces[candidates]
    if len(loose) < 2:
        return pieces
    polygons = loose['geometry'].to_numpy()
    a, b = pairs = touching(polygons, distance)
    linked = loose[CLASS_INDEX].to_numpy()[a] == loose[CLASS_INDEX].to_numpy()[b]
    if apart:
        linked &= loose[apart].to_numpy()[a] != loose[apart].to_numpy()[b]
    group = groups(pairs[:, linked], len(loose))
    labels = {CLASS_INDEX, 'source', apart}
    how = {name: 'first' if name in labels else 'sum' for name in loose.columns.drop('geometry')}
    united = GeoDataFrame(loose, geometry='geometry').dissolve(group, how)
    return pd.concat([pieces[~candidates], pd.DataFrame(united)], ignore_index=True)


def join_seams(blocks: list[pd.DataFrame]) -> pd.DataFrame:
    """Join the polygons of one mosaic's blocks, leaving no vertex where they met."""
    pieces = pd.concat(blocks, ignore_index=True)
    objects = join(pieces, pieces['on_edge'].to_numpy(bool))
    polygons, joined = objects['geometry'].to_numpy().copy(), objects['on_edge'].to_numpy() > 0
    polygons[joined] = shapely.simplify(shapely.normalize(polygons[joined]), 0)
    return objects.assign(geometry=polygons).drop(columns='on_edge')
