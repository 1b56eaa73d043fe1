"""A stock TorchGeo data module, paired with a user's unlabelled imagery."""

from functools import partial
from typing import Any

from matplotlib.figure import Figure
from torchgeo.datamodules import BaseDataModule
from torchgeo.datasets.utils import Sample

from ..errors import InputError
from ..sources import find_scenes
from .module import Paths
from .process import global_seed
from .unlabelled import UnlabelledDataset


class WithUnlabelled(BaseDataModule):
    """Any TorchGeo data module, with unlabelled imagery that it normalises as its own."""

    #: ``'raw'`` or ``'raw+unlabelled'``, or None under a stock task; see :func:`request_samples`.
    request: str | None = None

    def __init__(
        self,
        labelled: BaseDataModule,
        unlabelled_images: Paths,
        bands: list[int | str] | None = None,
        patch_size: int = 256,
    ) -> None:
        """Wrap a data module; the unlabelled images are read in :meth:`setup`.

        Args:
            labelled: The data module with labels.
            unlabelled_images: A file, folder, glob or list, with values like the labelled images'.
            bands: The bands to use, by number from 1 or by description; default all but alpha.
            patch_size: The side of unlabelled patches in pixels.
        """
        super().__init__(labelled.dataset_class, labelled.batch_size, labelled.num_workers)
        self.labelled, self.images = labelled, unlabelled_images
        self.bands, self.side = bands, patch_size

    def prepare_data(self) -> None:
        self.labelled.prepare_data()

    def setup(self, stage: str) -> None:
        self.labelled.trainer = self.trainer
        self.labelled.setup(stage)
        if stage == 'fit':
            if self.request == 'raw':
                raise InputError(
                    'WithUnlabelled needs CCTSegmentation, or `cct` on AIO2Segmentation.'
                )
            scenes = find_scenes(self.images, 'unlabelled_images', self.bands)
            self.unlabelled = UnlabelledDataset(scenes, self.side)

    def train_dataloader(self) -> Any:
        loader, shape = self.labelled.train_dataloader(), (self.side, self.side)
        return self.unlabelled.beside(loader, shape, global_seed(), 'flips+turns')

    def val_dataloader(self) -> Any:
        return self.labelled.val_dataloader()

    def test_dataloader(self) -> Any:
        return self.labelled.test_dataloader()

    def predict_dataloader(self) -> Any:
        return self.labelled.predict_dataloader()

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if 'unlabelled' not in batch:
            return self.labelled.on_after_batch_transfer(batch, dataloader_idx)
        image, valid = batch['unlabelled']['image'], batch['unlabelled']['mask_valid']
        # As a mask, the valid pixels follow whatever the module does to the image's geometry.
        treat = partial(self.labelled.on_after_batch_transfer, dataloader_idx=dataloader_idx)
        treated = treat({'image': image, 'mask': valid.long()})
        valid = treated['mask'].flatten(0, -3) != 0
        unlabelled = {'image': treated['image'], 'mask_valid': valid}
        return {'labelled': treat(batch['labelled']), 'unlabelled': unlabelled}

    def plot(self, sample: Sample) -> Figure | None:
        return self.labelled.plot(sample)
