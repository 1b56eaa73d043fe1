"""Parting predicted areas into objects, by the network's outlines.

A watershed cuts an area into too many fragments. They are joined again, weakest outline first, into
a tree of possible objects, from which those are chosen that are likeliest to be right as drawn.
"""

import heapq
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from skimage.segmentation import watershed

from .. import tuning
from ..methods.morphology import dilate
from ..sources.geometry import polygonize
from .seams import totals

#: What is kept of each predicted pixel until its whole area is known.
PIXEL = np.dtype(
    [
        ('x', 'i4'),
        ('y', 'i4'),
        ('log_odds', 'f4'),
        ('outline', 'f4'),
        ('direction', 'c8'),
        ('edge', '?'),
    ]
)
#: What is added up over the pixels of an object.
SUMS = ('pixels', 'log_odds', 'edge', 'direction')
#: The directions in which an object's extent is measured; a multiple of four.
COMPASS = np.exp(-2j * np.pi * np.arange(64) / 64)


@dataclass(eq=False)
class Candidate:
    """A fragment, or the union of two candidates.

    A stretch of boundary is a complex number: its length, and the outline probability along it.

    Attributes:
        sums: The totals of ``SUMS``.
        extent: How far it reaches in each direction of ``COMPASS``.
        fragments: The numbers of its fragments.
        rim: Its boundary with ground that is not predicted.
        inner: The outline probability along the walls that have been dissolved in it.
        walls: Its boundary with each neighbour, by their numbers.
    """

    sums: np.ndarray
    extent: np.ndarray
    fragments: list[int]
    rim: complex = 0
    inner: float = 0
    walls: dict[int, complex] = field(default_factory=dict)

    def features(self, typical: float) -> dict[str, float]:
        """Describe it for ``tuning.RIGHT_AS_DRAWN``; *typical* is a given object's area."""
        area, log_odds, edge, _ = self.sums.real.tolist()
        widths = self.extent.reshape(2, 2, -1).sum(0) + 1
        walls = sum(self.walls.values())
        length, size = (self.rim + walls).real, math.log(area / typical)
        small, edge, shared = min(0, size), min(1, edge / length), walls.real / length
        return {
            'one': 1,
            'log_odds': log_odds / area,
            'small': small,
            'rectangular': area / float((widths[0] * widths[1]).min()),
            'ragged': length / (4 * area**0.5),
            'weak_rim': (self.rim.real - self.rim.imag) / length,
            'weak_walls': (walls.real - walls.imag) / length,
            'shared': shared,
            'small_and_shared': small * shared,
            'large_and_divided': max(0, size) * self.inner / length,
            'edge': edge,
            'small_at_edge': small * edge,
        }


def is_fragment(score: Any, pixels: Any, typical: Any) -> Any:
    """Say which objects are too doubtful and too small to keep. A large one only sinks.

    Args:
        score: From 0 to 1, as a number or an array.
        pixels: Their areas.
        typical: That of a typical given object.
    """
    return (score <= tuning.LEAST_SCORE) & (pixels < typical)


def part(pixels: np.ndarray, typical: float) -> pd.DataFrame:
    """Part whole predicted areas of one class into objects, and leave out fragments.

    Args:
        pixels: All their pixels, of the type ``PIXEL``.
        typical: The area of a typical given object, in pixels.

    Returns:
        Each object's ``geometry`` in the same pixels, its ``score``, and its totals of ``pixels``,
        ``direction`` and ``edge``.
    """
    pixels = pixels[np.lexsort((pixels['x'], pixels['y']))]
    corner = int(pixels['x'].min()) - 1, int(pixels['y'].min()) - 1
    places = pixels['y'] - corner[1], pixels['x'] - corner[0]
    sheet = _fragments(pixels, places, typical)
    chosen = _choose(_candidates(pixels, places, sheet), typical)
    owner = np.zeros(sheet.max() + 1, np.int32)
    for number, (candidate, _) in enumerate(chosen, 1):
        owner[candidate.fragments] = number
    polygons, numbers = polygonize(owner[sheet], corner)
    sums = np.array([candidate.sums for candidate, _ in chosen]).reshape(-1, len(SUMS))
    columns = dict(zip(SUMS, sums[numbers - 1].T, strict=True))
    columns = {name: columns[name].real for name in ('pixels', 'edge')} | {
        'direction': columns['direction'],
        'score': np.array([score for _, score in chosen])[numbers - 1],
    }
    return pd.DataFrame({'geometry': polygons, **columns})


def _fragments(pixels: np.ndarray, places: tuple, typical: float) -> np.ndarray:
    """Number the basins of the outline probability from 1, on a sheet with an empty border."""
    shape = places[0].max() + 2, places[1].max() + 2
    height, inside = np.ones(shape), np.zeros(shape, bool)
    # Ties are broken by position, and not by what else is on the sheet.
    height[places] = pixels['outline'] + (pixels['x'] % 1009 + pixels['y'] % 1013 * 1009) * 1e-14
    inside[places] = True
    seeds, count = ndimage.label(height < tuning.SEED_OUTLINE)
    own = seeds[places]
    seeds[places] = own * (np.bincount(own)[own] >= tuning.SEED_SHARE * typical)
    # Only the seeds' rims can grow, and leaving out the rest saves most of the time.
    growing = inside & dilate(torch.from_numpy(inside & (seeds == 0)), 1).numpy()
    sheet = np.maximum(seeds, watershed(height, seeds, mask=growing))
    rest = ndimage.label(inside & (sheet == 0))[0]
    return np.where(rest > 0, rest + count, sheet)


def _candidates(pixels: np.ndarray, places: tuple, sheet: np.ndarray) -> dict[int, Candidate]:
    own, count = sheet[places], sheet.max() + 1
    values = [np.ones(len(own)), *(pixels[name] for name in SUMS[1:])]
    sums = np.column_stack([totals(own, each, count) for each in values]).astype(complex)
    outline = np.zeros(sheet.shape, np.float32)
    outline[places] = pixels['outline']
    pairs, stretches, rim = [], [], np.zeros(len(own), bool)
    for down, right in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        beside = places[0] + down, places[1] + right
        differs = np.flatnonzero(sheet[beside] != own)
        rim[differs] = True
        beside = beside[0][differs], beside[1][differs]
        pairs.append(own[differs].astype(int) * count + sheet[beside])
        stretches.append(1 + 1j * np.maximum(pixels['outline'][differs], outline[beside]))
    distinct, pair = np.unique(np.concatenate(pairs), return_inverse=True)
    lengths = totals(pair, np.concatenate(stretches), len(distinct))
    order = np.flatnonzero(rim)[own[rim].argsort(kind='stable')]
    numbers, starts = np.unique(own[order], return_index=True)
    reaches = np.outer(pixels['x'][order] + 1j * pixels['y'][order], COMPASS).real
    extents = zip(numbers.tolist(), np.maximum.reduceat(reaches, starts), strict=True)
    found = {n: Candidate(sums[n], extent, [n]) for n, extent in extents}
    for code, stretch in zip(distinct.tolist(), lengths.tolist(), strict=True):
        number, other = divmod(code, int(count))
        if other:
            found[number].walls[other] = stretch
        else:
            found[number].rim = stretch
    return found


def _choose(live: dict[int, Candidate], typical: float) -> list[tuple[Candidate, float]]:
    """Join candidates into trees, and return the best cut through them, with its scores."""

    def priority(a: int, b: int) -> tuple[float, int, int]:
        wall, area = live[a].walls[b], min(live[a].sums[0].real, live[b].sums[0].real)
        return wall.imag / wall.real * min(1, area / typical) ** 0.5, a, b

    def alone(candidate: Candidate) -> tuple[float, list[tuple[Candidate, float]]]:
        features = candidate.features(typical)
        odds = sum(features[name] * weight for name, weight in tuning.RIGHT_AS_DRAWN.items())
        score = 1 / (1 + math.exp(min(50, -odds)))
        # A fragment at the border may yet be completed by the imagery beyond it.
        stays = features['edge'] or not is_fragment(score, candidate.sums[0].real, typical)
        worth = max(score - tuning.LEAST_SCORE, bool(stays) * score / 100)
        return (worth, [(candidate, score)]) if worth > 0 else (0, [])

    cuts = {number: alone(candidate) for number, candidate in live.items()}
    queue = sorted(priority(a, b) for a in live for b in live[a].walls if a < b)
    number = max(live)
    while queue:
        _, a, b = heapq.heappop(queue)
        wall = live[a].walls[b] if a in live and b in live else None
        if wall is None or wall.imag > tuning.SURE_WALL * wall.real:
            continue
        one, other, number = live.pop(a), live.pop(b), number + 1
        both = live[number] = Candidate(
            one.sums + other.sums,
            np.maximum(one.extent, other.extent),
            one.fragments + other.fragments,
            one.rim + other.rim,
            one.inner + other.inner + wall.imag,
        )
        for neighbour in sorted((one.walls.keys() | other.walls.keys()) - {a, b}):
            walls = live[neighbour].walls
            both.walls[neighbour] = walls[number] = walls.pop(a, 0) + walls.pop(b, 0)
            heapq.heappush(queue, priority(neighbour, number))
        apart = cuts[a][0] + cuts[b][0], cuts.pop(a)[1] + cuts.pop(b)[1]
        cuts[number] = max(alone(both), apart, key=lambda cut: cut[0])
    return [chosen for _, cut in cuts.values() for chosen in cut]
