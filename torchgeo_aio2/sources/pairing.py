"""Telling which masks belong to which image: by place, and by name where that is not enough."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import shapely

from ..errors import InputError, listing
from ..files import shared_tail
from .boxes import Box
from .headers import Georeference
from .mosaics import Mosaic
from .polygons import concat_polygons
from .scenes import ImageSource

ROLE = r'(masks?|labels?|lbl|gt|seg|m|ann|target|images?|img|sat|rgb)'

#: Pairs of overlapping masks that fit a scene equally well, with that scene's mosaic and extent.
Rivals = dict[tuple[Path, Path], tuple[Mosaic, Box]]


def pair_masks(
    places: Mapping[Path, Georeference],
    mosaics: Sequence[Mosaic],
    predict_only: Collection[ImageSource],
    argument: str,
) -> tuple[dict[Path, list[Path]], Rivals]:
    """Return the masks of each scene, by its path, the uppermost last; and those that compete.

    Args:
        places: The georeference of each mask.
        mosaics: The imagery.
        predict_only: Scenes that are never matched by name alone.
        argument: The setting that named the masks, for messages.
    """
    scenes = [(s, m, box) for m in mosaics for s, box in zip(m.scenes, m.boxes, strict=True)]
    near, overlapping = _by_place(places, mosaics) if mosaics[0].georeferenced else ({}, {})
    stems: dict[str, list[Path]] = {}
    for path in places:
        stems.setdefault(_stem(path), []).append(path)

    # Words that all scenes have, such as the site's name, tell none of them from another.
    words = cache(_words)
    counts = Counter(word for scene, *_ in scenes for word in words(scene.path))
    usual = {word for word, n in counts.items() if n == len(scenes) and not _is_year(word)}

    def likeness(scene: Path, mask: Path) -> tuple[int, bool]:
        return len((words(scene) & words(mask)) - usual), _stem(scene) == _stem(mask)

    years: dict[Path, set[str]] = {}
    for scene_path, masks in near.items():
        for mask in masks:
            years.setdefault(mask, set()).update(filter(_is_year, words(scene_path) & words(mask)))

    matches: dict[Path, list[Path]] = {}
    rivals: Rivals = {}
    for scene, mosaic, box in scenes:
        own_years = set(filter(_is_year, words(scene.path)))
        # A mask of another year has an image of its own.
        found = [m for m in near.get(scene.path, []) if not own_years or years[m] <= own_years]
        ranks = {mask: likeness(scene.path, mask) for mask in found}
        pairs = [(a, b) for a in found for b in overlapping.get(a, ()) if b in ranks]
        beaten = {a for a, b in pairs if ranks[a] < ranks[b] and overlapping[a][b] > 0.9}
        tied = (min((a, b), (b, a)) for a, b in pairs if ranks[a] == ranks[b])
        rivals |= {pair: (mosaic, box) for pair in tied if not beaten & set(pair)}
        found = sorted((mask for mask in found if mask not in beaten), key=ranks.__getitem__)

        namesakes = [] if scene in predict_only else stems.get(_stem(scene.path), [])
        by_name = [p for p in namesakes if not (scene.transform and places[p].transform)]
        matches[scene.path] = found or _namesake(scene, by_name, places, argument)
    return matches, rivals


def _namesake(
    scene: ImageSource, masks: list[Path], places: Mapping[Path, Georeference], argument: str
) -> list[Path]:
    if not masks:
        return []

    def likeness(mask: Path) -> tuple[int, bool]:
        a, b = mask.parent, scene.path.parent
        return shared_tail(a, b) + len({*a.parts} & {*b.parts}), mask.stem == scene.path.stem

    best = [mask for mask in masks if likeness(mask) == max(map(likeness, masks))]
    if len(best) > 1:
        raise InputError(f'{argument}: {scene.path} matches the masks {listing(best)}. Keep one.')
    (height, width), own = places[best[0]].shape, scene.shape
    if abs(height / width / (own[0] / own[1]) - 1) > 0.02:
        raise InputError(
            f'{argument}: {best[0]} is {width}×{height} px, but its image {scene.path} '
            f'is {own[1]}×{own[0]}. Without a georeference they must show the same ground.'
        )
    return best


def single_mosaic(path: Path, place: Georeference) -> Mosaic:
    """Return a mosaic with a mask's grid, for its outline and pixel size.

    Args:
        path: The mask.
        place: Its georeference.
    """
    source = ImageSource(place.crs, place.transform, place.shape, str(path), np.dtype('u1'), ())
    return Mosaic([(source, (0, 0))])


def _stem(path: Path) -> str:
    return re.sub(rf'^{ROLE}[_.-]|[_.-]{ROLE}$', '', path.stem.casefold())


def _words(path: Path) -> frozenset[str]:
    """Split a file's name and its two nearest folders into words and numbers; dates give years."""
    text = ' '.join(path.with_suffix('').parts[-3:]).casefold()
    dates = re.findall(r'(?<!\d)((?:19|20)\d\d)[01]\d[0-3]\d(?!\d)', text)
    return frozenset([*re.findall(r'\d+|[^\W\d_]+', text), *dates])


def _is_year(word: str) -> bool:
    return bool(re.fullmatch(r'19[3-9]\d|20[0-3]\d', word))


def _by_place(
    places: Mapping[Path, Georeference], mosaics: Sequence[Mosaic]
) -> tuple[dict[Path, list[Path]], dict[Path, dict[Path, float]]]:
    """Return the masks that reach into each scene, and the share of each that others cover."""
    paths = [path for path, place in places.items() if place.transform is not None]
    if not paths:
        return {}, {}
    masks = [single_mosaic(path, places[path]) for path in paths]
    outlines = concat_polygons([(m, m.outlines([m.box])) for m in masks], mosaics[0]).geometry
    shapes, tree = outlines.to_numpy(), shapely.STRtree(outlines)
    # Shrunk, so that a neighbour's mask does not match by its edge.
    inner = [(m, m.outlines([box.grown(-0.4) for box in m.boxes])) for m in mosaics]  # type: ignore[arg-type]
    pairs = tree.query(concat_polygons(inner, mosaics[0]).geometry, 'intersects')
    scenes = [scene for mosaic in mosaics for scene in mosaic.scenes]
    matches: dict[Path, list[Path]] = {}
    for scene, mask in sorted(pairs.T.tolist()):
        matches.setdefault(scenes[scene].path, []).append(paths[mask])

    a, b = tree.query(shapes, 'intersects')
    shares = shapely.area(shapely.intersection(shapes[a], shapes[b])) / shapely.area(shapes[a])
    covers: dict[Path, dict[Path, float]] = {}
    for i, j, share in zip(a.tolist(), b.tolist(), shares.tolist(), strict=True):
        if i != j and share > 0.01:
            covers.setdefault(paths[i], {})[paths[j]] = share
    return matches, covers
