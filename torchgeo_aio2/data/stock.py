"""Adapters that present a stock TorchGeo data module's datasets as a LabelledImagery."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from affine import Affine
from rasterio.windows import Window
from torch import Tensor
from torchgeo.datamodules import GeoDataModule
from torchgeo.datasets import ChesapeakeCVPR, GeoDataset, RasterDataset
from torchgeo.datasets.utils import Sample

from ..errors import InputError
from ..review.inputs import ExportInputs
from ..sources import Box, LabelledImagery, LabelSource, Mosaic, make_mosaics
from ..sources.finding.scenes import find_scenes
from ..sources.legend import IGNORE, UNMAPPED
from ..sources.rasters import read_codes
from ..sources.scenes import ImageSource, Scene
from .auto import as_shape
from .profile import DataProfile


@dataclass(frozen=True)
class DatasetScene(ImageSource):
    """One footprint of a GeoDataset, read through the dataset at its own resolution.

    Attributes:
        dataset: The GeoDataset that is queried for each window.
    """

    dataset: Any

    def sample(self, window: Window) -> dict[str, Any]:
        """Query the dataset for a window."""
        assert self.transform is not None
        t = self.transform @ Affine.translation(window.col_off, window.row_off)
        (x0, y1), (x1, y0) = t @ (0, 0), t @ (window.width, window.height)
        return self.dataset[x0:x1, y0:y1]

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        image = self.sample(window)['image'].flatten(0, -3).float().numpy()
        return image, np.isfinite(image).all(0)

    def read_mask(self, window: Window) -> np.ndarray | None:
        """Return a window's labels, if the dataset has any."""
        mask = self.sample(window).get('mask')
        return None if mask is None else mask.numpy().reshape(mask.shape[-2:])


@dataclass(frozen=True)
class ChesapeakeScene(Scene):
    """A tile of ChesapeakeCVPR, read from its files: its samples are not in its index's CRS.

    Attributes:
        mask: The tile's label file.
    """

    mask: Path = Path()

    def read_mask(self, window: Window) -> np.ndarray:
        """Return a window's labels."""
        return read_codes(self.mask, window, keep=frozenset(range(256)))


@dataclass
class StockLabels(LabelSource):
    """The labels of a DatasetScene or ChesapeakeScene.

    Attributes:
        prepare: Transforms an int64 ``(H, W)`` mask as the data module does, to class indices.
    """

    prepare: Callable[[Tensor], Tensor]

    def read(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        classes = np.full(box.shape, UNMAPPED, np.uint8)
        for i in reversed(mosaic.hits(box)):
            part = box & mosaic.boxes[i]
            mask = mosaic.scenes[i].read_mask(part.window(mosaic.boxes[i]))  # type: ignore[attr-defined]
            if mask is not None:
                mask = self.prepare(torch.from_numpy(mask).long()).numpy()
                classes[part.within(box)] = np.where((mask >= 0) & (mask < UNMAPPED), mask, IGNORE)
        return classes


class StockData:
    """Gives any other data module, or none, the interface of a SceneDataModule."""

    is_raw = holds_out = False
    map_imagery = ()

    def __init__(self, data: Any) -> None:
        self.data, self.has_scenes = data, isinstance(data, GeoDataModule)
        self.chosen: dict[str, Any] = {}
        self.shape = as_shape(getattr(data, 'patch_size', 0))
        self.batch_size: int = getattr(data, 'batch_size', 1)

    def profile(self, stage: str) -> DataProfile:
        """Describe the data, of which only the normalisation is known."""
        if not hasattr(self.data, 'mean'):
            return DataProfile()
        mean, std = (torch.as_tensor(v).flatten().tolist() for v in (self.data.mean, self.data.std))
        return DataProfile(mean=mean, std=std)

    def follow(self, trained: DataProfile, stage: str | None) -> None:
        """Do nothing: a stock data module has no ``auto`` settings to take from a checkpoint."""

    def test_on(self, side: int) -> None:
        """Do nothing: a stock data module has its own test patches."""

    def serve_ids(self) -> None:
        """Do nothing: a stock data module's masks do not tell objects apart."""

    def student_view(self, batch: Sample) -> Sample:
        """Return a batch unchanged: a stock data module has augmented it for all networks."""
        return batch

    def raw_images(self, image: Tensor) -> Tensor:
        """Undo the module's normalisation of images, ``(B, C, H, W)``."""
        mean, std = (torch.as_tensor(v).to(image) for v in (self.data.mean, self.data.std))
        return image * std.reshape(-1, 1, 1) + mean.reshape(-1, 1, 1)

    def normalise(self, image: Tensor, valid: Tensor) -> Tensor:
        """Apply the transforms that the data module uses for prediction.

        Args:
            image: The dataset's own values, ``(B, C, H, W)``.
            valid: ``(B, H, W)``; it only gives the shape of the dummy mask that transforms get.
        """
        image = self._treated(image, torch.zeros_like(valid, dtype=torch.long))['image']
        return image.flatten(1, -3).contiguous(memory_format=torch.channels_last)

    def _treated(self, image: Tensor, mask: Tensor) -> dict[str, Tensor]:
        data = copy(self.data)  # It chooses its transforms by asking its trainer for the stage.
        stages = dict.fromkeys(['training', 'validating', 'sanity_checking', 'testing'], False)
        data.trainer = SimpleNamespace(predicting=True, **stages)
        return data.on_after_batch_transfer({'image': image, 'mask': mask}, 0)

    @property
    def predict_imagery(self) -> LabelledImagery:
        """The imagery to predict on."""
        return stock_imagery(self.data, ['predict'], LabelSource())

    def export_inputs(self, ignore_index: int | None) -> ExportInputs:
        """Return what an export searches."""

        def prepare(mask: Tensor) -> Tensor:
            image = torch.zeros(1, imagery.mosaics[0].count, *mask.shape)
            mask = self._treated(image, mask[None])['mask'].flatten(0, -3)[0].long()
            return mask if ignore_index is None else mask.masked_fill(mask == ignore_index, IGNORE)

        parts = ('train', 'val', 'predict')
        imagery = stock_imagery(self.data, parts, StockLabels(prepare))
        scenes = [s for file in image_files(self.data, parts) for s in find_scenes(file, 'images')]
        return ExportInputs([imagery], make_mosaics(scenes) if scenes else [])


def stock_imagery(data: Any, parts: Sequence[str], labels: LabelSource) -> LabelledImagery:
    """Build mosaics from the footprints of a stock data module's datasets.

    Args:
        data: A data module that has been set up.
        parts: Any of ``train``, ``val`` and ``predict``.
        labels: How the labels are read; a plain LabelSource for none.
    """
    found = (scene for dataset in datasets(data, parts) for scene in _scenes(dataset))
    scenes = {(scene.transform, scene.shape): scene for scene in found}
    return LabelledImagery(make_mosaics(list(scenes.values())), labels, single_pass=True)


def datasets(data: Any, parts: Sequence[str]) -> list[GeoDataset]:
    """Return a data module's GeoDatasets, and raise if it has another kind.

    Args:
        data: A data module that has been set up.
        parts: Each ``<part>_dataset`` to take; if it has none of them, its ``dataset`` is taken.
    """
    named = [getattr(data, f'{part}_dataset', None) for part in parts]
    found = [d for d in named if d is not None] or [getattr(data, 'dataset', None)]
    if not all(isinstance(dataset, GeoDataset) for dataset in found):
        raise InputError(
            f'{type(data).__name__} has no georeference, so there is no map to write. Leave this '
            'callback out, or read the files with SceneDataModule, which works in pixels too.'
        )
    return found


def _scenes(dataset: GeoDataset) -> Iterator[ImageSource]:
    if isinstance(dataset, ChesapeakeCVPR):
        for image, mask in dataset.index[list(dataset.layers)].to_numpy():
            (file,) = find_scenes(Path(dataset.root, image), 'root')
            own: dict = {field.name: getattr(file, field.name) for field in fields(file)}
            own |= {'alpha_is_data': True, 'collar': None}
            yield ChesapeakeScene(**own, mask=Path(dataset.root, mask))
        return
    (across, down), bands = dataset.res, None
    names = dataset.index.get('filepath', [type(dataset).__name__] * len(dataset.index))
    for name, (x0, y0, x1, y1) in zip(names, dataset.index.bounds.to_numpy().tolist(), strict=True):
        shape = int((y1 - y0) / down + 1e-3), int((x1 - x0) / across + 1e-3)
        if not all(shape):
            continue
        transform = Affine(across, 0, x0, 0, -down, y1)
        scene = DatasetScene(dataset.crs, transform, shape, str(name), np.dtype('f4'), (), dataset)
        if bands is None:
            window = Window(0, 0, min(shape[1], 33), min(shape[0], 17))
            image, _ = scene.read(window)
            if image.shape[1:] != (window.height, window.width):
                raise InputError(
                    f'{type(dataset).__name__} crops or resizes its samples, so their georeference '
                    'is not known. Read the files with SceneDataModule instead.'
                )
            bands = ('',) * len(image)
        yield replace(scene, band_names=bands)


def image_files(data: Any, parts: Sequence[str]) -> list[Path]:
    """List the imagery behind a data module's datasets, to show in QGIS.

    Args:
        data: A data module that has been set up.
        parts: Any of ``train``, ``val`` and ``predict``.
    """
    files: list[Path] = []
    queue: list[Any] = datasets(data, parts)
    for dataset in queue:
        queue += getattr(dataset, 'datasets', [])
        if isinstance(dataset, ChesapeakeCVPR):
            files += [Path(dataset.root, name) for name in dataset.index[dataset.layers[0]]]
        elif isinstance(dataset, RasterDataset) and dataset.is_image:
            files += map(Path, dataset.index['filepath'])
    return list(dict.fromkeys(files))
