"""Matching polygons, from different rounds or from the map, that show the same object."""

import filecmp
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from ..files import shared_tail
from ..tuning import SAME_OBJECT


def source_column(georeferenced: bool) -> list[str]:
    """Name the further column that places a polygon: in pixel space, that of its image."""
    return [] if georeferenced else ['source']


def overlapping(a: GeoDataFrame, b: GeoDataFrame, georeferenced: bool) -> np.ndarray:
    """Find the pairs of polygons that intersect.

    Args:
        a: Polygons.
        b: Others, in the same CRS.
        georeferenced: If False, only polygons with the same ``source`` image are paired.

    Returns:
        Row positions in *a* and in *b*, ``(2, N)``.
    """
    if georeferenced:
        return shapely.STRtree(b.geometry.to_numpy()).query(a.geometry.to_numpy(), 'intersects')
    left, right = (frame.groupby('source').indices for frame in (a, b))
    pairs = [np.empty((2, 0), int)]
    for image in sorted(left.keys() & right.keys()):
        i, j = overlapping(a.iloc[left[image]], b.iloc[right[image]], True)
        pairs.append(np.stack([left[image][i], right[image][j]]))
    return np.hstack(pairs)


def overlaps(a: GeoDataFrame, b: GeoDataFrame, georeferenced: bool) -> pd.DataFrame:
    """Measure the pairs of polygons that intersect.

    Args:
        a: Valid polygons.
        b: Others, in the same CRS.
        georeferenced: If False, only polygons with the same ``source`` image are paired.

    Returns:
        The positions ``a`` and ``b``, the share of each that is common (``of_a`` and ``of_b``),
        and their ``iou``.
    """
    i, j = overlapping(a, b, georeferenced)
    left, right = a.geometry.to_numpy()[i], b.geometry.to_numpy()[j]
    common, left, right = map(shapely.area, (shapely.intersection(left, right), left, right))
    shares = {'of_a': common / left, 'of_b': common / right}
    return pd.DataFrame({'a': i, 'b': j, **shares, 'iou': common / (left + right - common)})


def unchanged(a: GeoDataFrame, b: GeoDataFrame, georeferenced: bool) -> np.ndarray:
    """Return the position in *b* of each polygon of *a*, up to rounding errors, or else -1.

    Args:
        a: Valid polygons.
        b: Others, in the same CRS.
        georeferenced: If False, only polygons with the same ``source`` image are paired.
    """
    pairs, found = overlaps(a, b, georeferenced).query('iou > 1 - 1e-7'), np.full(len(a), -1)
    found[pairs['a']] = pairs['b']
    return found


def near_pairs(a: GeoDataFrame, b: GeoDataFrame, georeferenced: bool) -> np.ndarray:
    """Find the pairs of polygons that touch up to rounding errors; see :func:`overlapping`.

    Args:
        a: Polygons.
        b: Others, in the same CRS.
        georeferenced: If False, only polygons with the same ``source`` image are paired.
    """
    shapes = a.geometry.to_numpy()
    grown = shapely.buffer(shapes, 1e-4 * np.sqrt(shapely.area(shapes)), quad_segs=1)
    return overlapping(a.set_geometry(grown, crs=a.crs), b, georeferenced)


def alike(pairs: pd.DataFrame, a: pd.Series, b: pd.Series) -> np.ndarray:
    """Mark the pairs whose two polygons have the same, non-null value of an attribute.

    Args:
        pairs: Rows of :func:`overlaps`.
        a: The attribute, for every row of the first frame.
        b: The attribute, for every row of the second frame.
    """
    codes = pd.factorize(np.concatenate([a.to_numpy(object), b.to_numpy(object)]))[0]
    left, right = codes[pairs['a']], codes[len(a) + pairs['b']]
    return (left == right) & (left >= 0)


def covered(pairs: pd.DataFrame, count: int) -> np.ndarray:
    """Mark the polygons of the first frame that the second frame accounts for.

    These are more than half covered, or have an IoU of at least ``SAME_OBJECT`` with one polygon.

    Args:
        pairs: Rows of :func:`overlaps`.
        count: The length of the first frame, and of the boolean result.
    """
    result = np.bincount(pairs['a'], pairs['of_a'], count) > 0.5
    result[pairs['a'][pairs['iou'] >= SAME_OBJECT]] = True
    return result


def same_image(sources: pd.Series | None, name: str) -> np.ndarray:
    """Mark the rows whose source is this image, even if it has been moved or copied since.

    Args:
        sources: The image name that each row recorded.
        name: The image's present name.
    """
    assert sources is not None
    path = Path(name)
    known = [other for other in sources.dropna().unique() if other.endswith(path.name)]
    if name in known:
        return (sources == name).to_numpy(bool, na_value=False)
    namesakes = [name for name in known if Path(name).name == path.name]
    # A file of the same name that still exists, with other content, is another image.
    former = [
        name
        for name in namesakes
        if not (Path(name).exists() and path.exists()) or filecmp.cmp(name, path, shallow=False)
    ]
    best = max(former, key=lambda name: shared_tail(Path(name), path), default=None)
    return sources.isin([best] if best else []).to_numpy()


def on_images(sources: pd.Series, images: Iterable[str]) -> pd.Series:
    """Map recorded image names to present ones, allowing for moved files.

    Args:
        sources: The image name that each row recorded.
        images: The present names.

    Returns:
        Each row's present name, or null if its image is none of them.
    """
    known = pd.Series(list(images), dtype=object)
    result = sources.astype(object).where(sources.isin(known))
    if len(moved := sources[result.isna()]):
        for image in known[~known.isin(sources)]:
            result[moved.index[same_image(moved, image)]] = image
    return result
