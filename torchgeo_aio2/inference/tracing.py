"""From one block's predictions to the pixel outlines of what its labels lack."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
import torch
from affine import Affine
from scipy import ndimage
from scipy.special import logit

from .. import tuning
from ..methods.aio2 import CorrectionRule, cut_reach, missed_objects
from ..methods.morphology import dilate, opening
from ..sources import CLASS_INDEX, IGNORE, Box, LabelledImagery, Mosaic, PolygonIndex
from ..sources.geometry import polygonize
from .parting import PIXEL
from .seams import polygonize_block
from .windows import READING, PredictedBlock

#: How far around a pixel the imagery bears on its direction.
DIRECTION_REACH = 8
#: How far around a pixel nodata bears on whether it is a speck, and on what fills it.
SPECK_REACH = 6


class TracedBlock(NamedTuple):
    """What :class:`Tracer` finds in a block, in the mosaic's pixels.

    Attributes:
        areas: The rows of :func:`polygonize_block`. Classes to part have their ``PIXEL`` arrays
            in the lists of the column ``parts``.
        ground: Polygons of where there is imagery on which objects may be added.
        pixels: For each class, how many are labelled, labelled and predicted, and added.
        evidence: For each given object, by its id, its ``pixels`` with imagery, and the sum of
            its class's ``probability`` on them.
    """

    areas: pd.DataFrame
    ground: np.ndarray
    pixels: np.ndarray
    evidence: pd.DataFrame


@dataclass(frozen=True)
class Tracer:
    """Cuts the labels out of predictions, and traces the rest.

    Attributes:
        rule: What may be added over what.
        radius: Beside a label, a strip in which no square of this radius fits is no addition.
        parted: The classes whose objects are to be parted by their outlines.
        directed: Whether the direction of walls is needed.
    """

    rule: CorrectionRule
    radius: int
    parted: Collection[int]
    directed: bool

    @property
    def margin(self) -> int:
        """The pixels around a block on which its result depends."""
        return max(cut_reach(self.radius) + SPECK_REACH, DIRECTION_REACH + 1)

    def labels(self, imagery: LabelledImagery, core: Box) -> tuple[np.ndarray, np.ndarray]:
        """Read the ``mask`` and ``fixed`` of a block and its margin.

        Args:
            imagery: One mosaic, with its labels.
            core: The block.
        """
        with READING:
            return imagery.read_labels(0, core.grown(self.margin))

    def __call__(
        self, mosaic: Mosaic, block: PredictedBlock, read: tuple, objects: PolygonIndex
    ) -> TracedBlock:
        """Trace a block.

        Args:
            mosaic: The imagery.
            block: The predictions.
            read: What :meth:`labels` has returned.
            objects: The given objects where they lie on the imagery, with their classes.
        """
        mask, is_fixed = read
        scores, nodata = _without_specks(block.scores, torch.from_numpy(~block.valid))
        labels = torch.from_numpy(mask).masked_fill(nodata, IGNORE)
        fixed = torch.from_numpy(is_fixed)
        gain = self.rule.threshold + tuning.FAINT_ODDS * (1 - self.rule.threshold)
        gains = torch.tensor([gain if c in self.parted else 1 for c in range(len(scores))])
        raised = scores * gains[None, :, None, None]
        missed = missed_objects(
            labels[None], raised, self.rule, fixed[None], cut_radius=self.radius
        )
        core = block.core.within(block.box)
        added, pixels = missed.added[0][core].numpy(), np.zeros((3, len(scores)), int)
        probability, given = np.zeros(added.shape, np.float32), torch.zeros_like(nodata)
        for c in self.rule.classes:
            own, labelled, score = added == c + 1, labels == c, scores[c][core].numpy()
            np.copyto(probability, score, where=own)
            given |= labelled
            found = labelled[core].numpy() & (score > self.rule.threshold)
            pixels[:, c] = [np.count_nonzero(m) for m in (labelled[core], found, own)]

        sums = {
            'probability': probability,
            'near_label': dilate(given, tuning.NEAR_LABEL)[core].numpy(),
            'edge': dilate(nodata, 1)[core].numpy(),
        }
        if self.directed and added.any():
            sums['direction'] = directions(block.image, block.valid, mosaic.undistorted)[core]
        areas, ids = polygonize_block(added, block.core, **sums)
        areas['direction'] = areas.get('direction', 0j)
        areas['parts'] = [[] for _ in range(len(areas))]
        if self.parted and len(areas):
            ids = ids * np.append(False, areas[CLASS_INDEX].isin(self.parted))[ids]
            where = np.flatnonzero(ids)
            where = where[ids.take(where).argsort(kind='stable')]
            records, (y, x) = np.empty(len(where), PIXEL), np.divmod(where, ids.shape[1])
            records['x'], records['y'] = x + block.core.x0, y + block.core.y0
            records['log_odds'] = logit(probability.take(where).clip(1e-4, 1 - 1e-4))
            records['outline'] = scores[-1][core].numpy()[y, x]
            for name in ('direction', 'edge'):
                records[name] = sums[name][y, x] if name in sums else 0
            ends = np.bincount(ids.take(where), minlength=len(areas) + 1).cumsum()
            areas['parts'] = [[own.copy()] for own in np.split(records, ends[1:-1])]
        usable = ((labels != IGNORE) & ~fixed)[core].numpy().view(np.uint8)
        whole = np.array([shapely.box(*block.core)])
        ground = whole if usable.all() else polygonize(usable, block.core[:2])[0]
        return TracedBlock(areas, ground, pixels, self._evidence(mosaic, block, objects))

    def _evidence(self, mosaic: Mosaic, block: PredictedBlock, given: PolygonIndex) -> pd.DataFrame:
        given = given.only(np.isin(given.values, self.rule.classes))
        rows, core = given.rasterize_rows(mosaic, block.core), block.core.within(block.box)
        y, x = np.divmod(np.flatnonzero((rows >= 0) & block.valid[core]), rows.shape[1])
        rows = rows[y, x]
        scores = block.scores[core].numpy()[given.values[rows], y, x]
        sums = {
            n: np.bincount(rows, w, len(given))
            for n, w in (('pixels', None), ('probability', scores))
        }
        return pd.DataFrame(sums, given.ids)[sums['pixels'] > 0]


def _without_specks(
    scores: torch.Tensor, nodata: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Give specks of nodata the scores around them; return the scores and the other nodata."""
    solid = nodata & dilate(opening(nodata, 1), 2)
    y, x = (nodata & ~solid).nonzero().T
    if not len(y):
        return scores, solid
    steps = torch.arange(-2, 3)
    ys = (y[:, None, None] + steps[:, None]).clamp(0, nodata.shape[0] - 1)
    xs = (x[:, None, None] + steps).clamp(0, nodata.shape[1] - 1)
    scores = scores.clone()
    scores[:, y, x] = scores[:, ys, xs].sum((2, 3)) / (~nodata[ys, xs]).sum((1, 2)).clamp_min(1)
    return scores, solid


def directions(image: np.ndarray, valid: np.ndarray, to_ground: Affine) -> np.ndarray:
    """Return the direction of the imagery's edges around each pixel.

    A roof's eaves and ridges show its direction several times more exactly than the outline of a
    prediction does.

    Args:
        image: ``(C, H, W)``.
        valid: Where there is imagery, ``(H, W)``.
        to_ground: From pixels to the plane in which angles are wanted.

    Returns:
        Complex ``(H, W)``, with four times the angle, so that walls at right angles add up.
    """
    grey = image.mean(0, dtype=np.float32)
    x, y = (ndimage.gaussian_filter(grey, 0.8, order, radius=2) for order in ((0, 1), (1, 0)))
    # Gradients turn with the transpose of the inverse.
    a, b, _, d, e, _ = (~to_ground)[:6]
    gradient = (a * x + d * y) + np.complex64(1j) * (b * x + e * y)
    gradient[dilate(torch.from_numpy(~valid), 2).numpy()] = 0
    tensor = ndimage.gaussian_filter(gradient**2, 1.5, radius=3)
    return ndimage.gaussian_filter(tensor**2 / (np.abs(tensor) ** 1.5 + 1e-30), 1.5, radius=3)
