"""The dataset that reads patches of a LabelledImagery."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torchgeo.datasets import GeoDataset
from torchgeo.datasets.utils import Sample

from ..errors import InputError
from ..sources import IGNORE, UNMAPPED, Box, LabelledImagery, PolygonIndex, file_outlines
from .augmentation import oriented
from .plot import plot_sample
from .samplers import Patch


class SceneDataset(GeoDataset):
    """Patches indexed by ``(mosaic index, (x0, y0, x1, y1))``, in pixels.

    A sample has ``image`` (float32 ``(C, H, W)``, not normalised), ``mask`` (int64 ``(H, W)``; 255
    is ignored), ``mask_valid`` (where there is imagery), ``window`` (the mosaic index and the box)
    and, if there are complete areas or verdicts, ``mask_fixed`` (where nothing may be added). The
    GeoDataset ``index`` holds the scenes' footprints only.

    Attributes:
        with_ids: Whether samples also have ``mask_ids``, which differ between polygons.
    """

    with_ids = False

    def __init__(
        self,
        imagery: LabelledImagery,
        holdout: PolygonIndex | None = None,
        fill: np.ndarray | None = None,
    ) -> None:
        """Index the scenes' footprints; no pixels are read yet.

        Args:
            imagery: The imagery and labels.
            holdout: Areas to treat as nodata, because they are held out for validation.
            fill: The value of nodata pixels in each band, ``(C,)``; default 0.
        """
        self.imagery, self.holdout, self.fill = imagery, holdout, fill
        first = imagery.mosaics[0]
        self.index = file_outlines(imagery.mosaics, first)
        always = [(pd.Timestamp.min, pd.Timestamp.max)] * len(self.index)
        self.index.index = pd.IntervalIndex.from_tuples(always, closed='both', name='datetime')
        self.paths = [scene.path for mosaic in imagery.mosaics for scene in mosaic.scenes]
        self._res = first.resolution

    def __getitem__(self, index: Patch | tuple) -> Sample:  # type: ignore[override]
        if not isinstance(index, tuple) or isinstance(index[0], slice):
            raise InputError(
                f'This dataset is indexed in pixels, not by {index}. Use '
                'dataset[mosaic number, (x0, y0, x1, y1)].'
            )
        mosaic_index, corners, orientation, keep, warp = Patch(*index)
        patch = Box(*corners)
        box = warp.source(patch) if warp else patch
        image, valid, mask, fixed = self._read(mosaic_index, box)
        if keep is not None and keep != box:
            kept = np.zeros_like(valid)
            kept[(keep & box).within(box)] = bool((keep & box).area)
            valid &= kept
        mask |= mask == UNMAPPED  # Turns UNMAPPED (254) into IGNORE (255).
        image = image.astype(np.float32, copy=False)
        if not valid.all():
            np.copyto(mask, IGNORE, where=~valid)
            fill = 0 if self.fill is None else self.fill[:, None, None].astype(np.float32)
            np.copyto(image, fill, where=~valid)
        arrays = {'image': image, 'mask': mask, 'mask_valid': valid}
        if self.imagery.complete is not None or self.imagery.verdicts is not None:
            arrays['mask_fixed'] = fixed
        if self.with_ids:
            arrays['mask_ids'] = self.imagery.read_ids(mosaic_index, box)
        arrays = warp.apply_to(arrays, patch) if warp else arrays
        arrays = {name: oriented(array, orientation) for name, array in arrays.items()}
        arrays['mask'] = arrays['mask'].astype(np.int64)
        arrays['window'] = np.array([mosaic_index, *patch])
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _read(self, index: int, box: Box) -> Sequence[np.ndarray]:
        """Read a window without its held-out ground; what overhangs the mosaic is only padded."""
        inside = box & self.imagery.mosaics[index].box
        inside = inside if inside.area else box
        pixels = self.imagery.read(index, inside)
        if self.holdout is not None:
            pixels.valid[self.imagery.read_cover(self.holdout, index, inside)] = False
        if inside == box:
            return pixels
        padded = [np.zeros((*array.shape[:-2], *box.shape), array.dtype) for array in pixels]
        for whole, part in zip(padded, pixels, strict=True):
            whole[inside.within(box)] = part
        return padded

    def plot(self, sample: Sample, suptitle: str | None = None) -> Figure:
        """Draw a sample's image and labels, and its ``additions`` and ``prediction`` if any.

        Args:
            sample: One unbatched sample: ``image`` ``(C, H, W)`` and class maps ``(H, W)``.
            suptitle: A title above all panels.
        """
        return plot_sample(sample, suptitle)
