"""The data module for a user's own files."""

import logging
import os
from functools import cached_property, partial
from hashlib import blake2s
from typing import Any, Literal

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.utils.data import DataLoader
from torchgeo.datamodules import GeoDataModule
from torchgeo.datasets.utils import Sample

from ..errors import InputError, check_choice
from ..review.inputs import ExportInputs
from ..sources import IGNORE, LabelledImagery, Legend, VectorLabels
from ..sources.resampling import at_resolution, pixel_sides
from ..sources.scenes import Nodata, Scene
from ..sources.tags import read_tags
from ..sources.vectors.layer import Layer
from ..stock_task import CheckStockTask
from ..tuning import MIN_BATCHES
from . import auto
from .augmentation import Augment, jitter_colours
from .auto import Auto, Sizes, as_shape
from .dataset import SceneDataset
from .plot import plot_sample
from .process import global_seed, world_and_rank
from .profile import DataProfile
from .reader import SourceReader
from .samplers import LatticePatches, RandomPatches, Sampling
from .scene_sets import SceneSets
from .split import Split, split
from .summary import describe
from .survey import survey
from .unlabelled import UnlabelledDataset

log = logging.getLogger(__name__)

Paths = str | list[str | list[str]]
OTHER_IMAGES = ('val_images', 'predict_images', 'test_images', 'unlabelled_images')
#: The sizes that TorchGeo's data modules hold as attributes.
LOADING = ('patch_size', 'batch_size', 'length', 'num_workers')


class SceneDataModule(GeoDataModule):
    """Imagery with vector labels or masks, on the files' own pixel grid or at a resolution."""

    is_raw = has_scenes = True
    #: ``'raw'`` or ``'raw+unlabelled'``, or None under a stock task; see :func:`request_samples`.
    request: str | None = None

    def __init__(
        self,
        images: Paths | None = None,
        labels: str | list[str] | None = None,
        *,
        layer: str | None = None,
        where: str | None = None,
        class_field: str | None = None,
        classes: list[Any] | dict[Any, int] | None = None,
        labels_crs: str | None = None,
        images_crs: str | None = None,
        line_width: float | None = None,
        unlabelled: Literal['background', 'ignore'] = 'background',
        area: str | None = None,
        complete_areas: str | None = None,
        reviews: str | list[str] | None = None,
        val_images: Paths | None = None,
        val_labels: str | list[str] | None = None,
        val_fraction: float = 0.1,
        test_images: Paths | None = None,
        test_labels: str | list[str] | None = None,
        unlabelled_images: Paths | None = None,
        weak_labels: str | None = None,
        predict_images: Paths | None = None,
        bands: list[int | str] | None = None,
        nodata: Nodata = None,
        resolution: float | Auto | None = None,
        patch_size: int | tuple[int, int] | Auto = 256,
        batch_size: int | Auto = 16,
        length: int | Auto | None = None,
        augment: Augment = 'full',
        sampling: Sampling = 'even',
        seed: int | None = None,
        num_workers: int | Auto = 0,
    ) -> None:
        """Check and store the settings; the files are read in :meth:`setup`.

        Args:
            images: A file, folder, glob, URL, STAC item or XYZ template, or a list of them. An
                inner list holds the bands of one scene.
            labels: Vector files or masks: a file, folder, glob or list.
            layer: The layer of a vector file that has several.
            where: A filter on its attributes in SQL, such as "building IS NOT NULL".
            class_field: The attribute that holds the class. Without it, polygons are class 1.
            classes: Class names in order, or a map from attribute value, mask value or
                "#rrggbb" colour to class index. The index 255 ignores a value.
            labels_crs: The CRS of vector files that declare none.
            images_crs: The CRS of images that have only a world file; default the labels'.
            line_width: The width of line labels, in metres.
            unlabelled: Whether pixels that no polygon covers are background, or ignored.
            area: Polygons outside which pixels are unmapped, and not trained on. For vector
                labels the default is their hull, widened by three objects.
            complete_areas: Polygons known to be fully labelled. Nothing is added there, and
                validation prefers them.
            reviews: Reviewed GeoPackages, in any order. The rounds that belong with them count too.
            val_images: Images to validate on; default blocks held out of the images.
            val_labels: Their labels; default the training labels.
            val_fraction: The share of blocks to hold out; 0 for no validation.
            test_images: Images to test on; default the training images.
            test_labels: Their labels; default the training labels.
            unlabelled_images: Images with no labels, for CCT, which also uses unmapped areas.
            weak_labels: A CSV file of names of unlabelled images and the classes that they show.
            predict_images: Images for "torchgeo predict", also searched for additions.
            bands: The bands to use, by number from 1 or by description; default all but alpha.
            nodata: A value that marks nodata though the images do not declare it, or "none"; by
                default a white or black collar and voids such as -9999 do.
            resolution: Metres a pixel to resample the imagery to, or "auto" to suit the objects'
                size; default the files' own grid.
            patch_size: Side, or height and width, of a patch in pixels; or "auto".
            batch_size: Patches in a batch, or "auto".
            length: Patches in an epoch, or "auto"; default as many as cover the labelled area once.
            augment: How training patches vary: "full" in angle, scale and colour; "flips+turns",
                "flips" or "none".
            sampling: Where training patches are drawn: "even", or "objects" for more of them
                around objects, and some enlarged. That suits labels that are few but complete.
            seed: Seed of the split and the sampling; default that of seed_everything.
            num_workers: Processes that read patches, or "auto".
        """
        self.sizes = Sizes(
            resolution=resolution,
            patch_size=patch_size,
            batch_size=batch_size,
            length=length,
            num_workers=num_workers,
        )
        super().__init__(SceneDataset, **{name: self.sizes[name] for name in LOADING})
        if not 0 <= val_fraction <= 0.5:
            raise InputError(f'val_fraction={val_fraction} must be from 0 to 0.5.')
        check_choice('augment', augment, Augment)
        check_choice('sampling', sampling, Sampling)
        if weak_labels and not unlabelled_images:
            raise InputError('weak_labels needs unlabelled_images, the imagery that it names.')
        if val_labels and not val_images:
            raise InputError('val_labels needs val_images, the imagery that they belong to.')
        self.images, self.labels = images, labels
        self.val_images, self.val_labels, self.val_fraction = val_images, val_labels, val_fraction
        self.test_images, self.test_labels = test_images, test_labels
        self.predict_images = predict_images
        self.unlabelled_images, self.weak_labels = unlabelled_images, weak_labels
        self.unlabelled: UnlabelledDataset | None = None
        self.augment, self.sampling = augment, sampling
        self.seed = global_seed() if seed is None else seed
        rounds = [reviews] if isinstance(reviews, str | os.PathLike) else reviews or []
        self.sources = SourceReader(
            images_crs=images_crs,
            bands=bands,
            nodata=nodata,
            vectors=Layer('', name=layer, crs=labels_crs, line_width=line_width, select=where),
            class_field=class_field,
            classes=classes,
            unlabelled=unlabelled,
            area=area,
            complete_areas=complete_areas,
            reviews=list(map(str, rounds)),
        )
        self._choose()
        self._scenes = SceneSets(self.sources)

    def scenes(self, argument: str) -> list[Scene]:
        """Return the scenes that one of the image settings names."""
        if not (images := getattr(self, argument)):
            raise InputError(f'Set `{argument}` to a file, folder or glob of imagery.')
        return self._scenes.named(images, argument, self.labels or self.test_labels)

    @cached_property
    def training_imagery(self) -> LabelledImagery:
        """The imagery and labels of `images`."""
        scenes = self.scenes('images')
        imagery = self.sources.imagery(scenes, self.labels)
        if self.sizes.is_open('resolution'):
            self._choose(resolution=auto.resolution(imagery))
            if at_resolution(imagery.mosaics, self.sources.resolution) != imagery.mosaics:
                imagery = self.sources.imagery(scenes, self.labels)
        self._choose(patch_size=auto.patch_side(imagery.labels.object_size))
        if not self._scenes.trained and (sides := list(filter(None, pixel_sides(imagery.mosaics)))):
            self.sources.resolutions = [min(sides), max(sides)]
        return imagery

    @property
    def shape(self) -> tuple[int, int]:
        """A patch's height and width."""
        return as_shape(self.patch_size)

    @property
    def chosen(self) -> dict[str, Any]:
        """The value of each setting that is ``auto``, once it is known."""
        return self.sizes.chosen

    def _choose(self, **values: Any) -> None:
        self.sizes.choose(**values)
        self.sources.resolution = self.sizes['resolution']
        vars(self).update({name: self.chosen[name] for name in LOADING if name in self.chosen})

    def follow(self, trained: DataProfile, stage: str | None) -> None:
        """Read imagery as a checkpoint knows it, and take ``auto`` sizes from it.

        Args:
            trained: The data that the checkpoint was trained on.
            stage: The stage to set up again if that changes them.
        """
        if any([self.sizes.follow(trained), self._scenes.follow(trained)]):
            self._choose()
            for name, member in vars(SceneDataModule).items():
                if isinstance(member, cached_property):
                    vars(self).pop(name, None)
            if stage:
                self.setup(stage)

    def export_with(self, trained: DataProfile) -> None:
        """Let the labels be partial or absent, since a checkpoint knows the classes."""
        self.sources.trained = Legend.from_table(trained.classes) if trained.classes else None

    @cached_property
    def validation_imagery(self) -> LabelledImagery | None:
        """The imagery and labels of `val_images`."""
        return self._other_imagery('val') if self.val_images else None

    @property
    def holds_out(self) -> bool:
        """Whether validation is on ground that is not taught, but has the training labels."""
        return self.val_labels in (None, self.labels)

    @property
    def map_imagery(self) -> list[LabelledImagery]:
        """The imagery of a run that has the labels of `labels`."""
        validation = self.validation_imagery if self.holds_out else None
        return [self.training_imagery, *filter(None, [validation])]

    @cached_property
    def test_imagery(self) -> LabelledImagery:
        """The imagery and labels to test on, which no verdict amends."""
        if not self.test_images and not self.test_labels:
            raise InputError('Set test_images, test_labels or both to test.')
        return self._other_imagery('test')

    def _other_imagery(self, part: str) -> LabelledImagery:
        images = f'{part}_images' if getattr(self, f'{part}_images') else 'images'
        labels = f'{part}_labels' if getattr(self, f'{part}_labels') else 'labels'
        if not getattr(self, labels):
            raise InputError(f'Set {part}_labels.')
        legend = self.legend if self.images and self.labels else None
        return self.sources.imagery(
            self.scenes(images), getattr(self, labels), labels, legend, reviewed=part == 'val'
        )

    @cached_property
    def export_imagery(self) -> list[LabelledImagery]:
        """The imagery and labels that an export searches: training, validation and predict."""
        images, val, predict = (
            dict.fromkeys(self.scenes(name) if getattr(self, name) else ())
            for name in ('images', 'val_images', 'predict_images')
        )
        predict_only = predict.keys() - images.keys() - val.keys()
        apart = {} if self.holds_out else val
        scenes = [scene for scene in images | val | predict if scene not in apart]
        imagery = partial(self.sources.imagery, legend=self.legend, single_pass=True)
        if scenes == list(images):  # Its labels need not be read again.
            imagery_sets = [self.training_imagery.for_export()]
        else:
            imagery_sets = [imagery(scenes, self.labels, predict_only=predict_only)]
        if apart and self.val_labels:
            imagery_sets.append(imagery(list(apart), self.val_labels, 'val_labels'))
        return imagery_sets

    @cached_property
    def predict_imagery(self) -> LabelledImagery:
        """The imagery of `predict_images`, or else of `images`."""
        name = 'predict_images' if self.predict_images or not self.images else 'images'
        return LabelledImagery(self.sources.mosaics(self.scenes(name)), single_pass=True)

    @property
    def legend(self) -> Legend:
        """The classes."""
        only_testing = self.test_labels and not (
            self.images and (self.labels or self.sources.trained)
        )
        return (self.test_imagery if only_testing else self.training_imagery).labels.legend

    @property
    def vector_labels(self) -> bool:
        """Whether the training labels are polygons rather than masks."""
        return isinstance(self.training_imagery.labels, VectorLabels)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes with the imagery, labels and verdicts, but not with their paths."""
        blocks, validation = self.split.blocks, self.validation_imagery
        digest = blake2s(self.split.mean.astype('f4').tobytes(), digest_size=16)
        if validation is not None:
            blocks = [*blocks, *survey(validation, len(self.legend.names), 1024)]
        for block in blocks:
            digest.update(repr((block.counts.tolist(), block.fixed)).encode())
        digest.update(
            repr([(block.mosaic_index, block.box) for block in self.split.validation]).encode()
        )
        return digest.hexdigest()

    def profile(self, stage: str) -> DataProfile:
        """Describe the data of one of the Trainer's stages, or of ``export``."""
        named = {'test': 'test_imagery', 'predict': 'predict_imagery'}
        mosaic = getattr(self, named.get(stage, 'training_imagery')).mosaics[0]
        facts: dict[str, Any] = {'band_names': list(mosaic.scenes[0].band_names)}
        if stage != 'predict':
            facts |= {'classes': self.legend.table(), 'class_index': self.legend.index}
        if stage == 'fit':
            facts |= {'has_background': self.vector_labels, 'reviewed': bool(self.sources.reviews)}
            facts |= {'value_range': self.split.value_range, 'fingerprint': self.fingerprint}
            facts |= {'mean': self.mean.tolist(), 'std': self.std.tolist()}
            facts |= {'resolution': (area := mosaic.pixel_area) and area**0.5}
            facts |= {'resolutions': self.sources.resolutions, 'dtype': str(mosaic.dtype)}
            facts['scaled'] = self._scenes.scaled
            size = self.training_imagery.labels.object_size
            facts |= {'objects': size and size.objects, 'pixels': self.split.pixels}
            styles = self.training_imagery.labels.sample.styles()
            facts |= {'styles': {c: style._asdict() for c, style in styles.items()}}
            facts |= {'patch_size': list(self.shape), 'ground': self.split.ground}
        return DataProfile(raw=True, in_channels=mosaic.count, **facts)

    def export_inputs(self, ignore_index: int | None = None) -> ExportInputs:
        """Return what an export searches; *ignore_index* is for stock data modules."""
        sets, reviews = self.export_imagery, self.sources.reviews
        decided = self.sources.decided(self.legend) if reviews else None
        backdrop = [mosaic.native for imagery in sets for mosaic in imagery.mosaics]
        removals = self.sources.removals if reviews else None
        return ExportInputs(sets, backdrop, reviews, decided, removals)

    @cached_property
    def split(self) -> Split:
        """The training and validation blocks, and the band statistics."""
        imagery, explicit = self.training_imagery, self.validation_imagery
        parts = split(imagery, explicit, self.val_fraction, self.seed, str(self.labels))
        self.mean, self.std = torch.tensor(parts.mean).float(), torch.tensor(parts.std).float()
        if self.trainer is None or self.trainer.is_global_zero:
            log.info(describe(imagery, parts, explicit))
        return parts

    def setup(self, stage: str) -> None:
        """Read and check the files that a stage needs.

        Args:
            stage: Either 'fit', 'validate', 'test', or 'predict'.
        """
        if stage in ('fit', 'validate'):
            self._setup_training()
        if stage == 'fit':
            self._setup_unlabelled()
        if stage == 'test':
            self.test_dataset, self.test_sampler = self._whole(self.test_imagery)
        if stage == 'predict':
            self.predict_dataset, self.predict_sampler = self._whole(self.predict_imagery)
        for argument in OTHER_IMAGES if stage == 'fit' else ():
            if getattr(self, argument):  # Better refused now than after the training.
                self.scenes(argument)
                self._scenes.require_range(argument, self.profile(stage).level('`images`'))
        if self.trainer is not None and self.request is None:
            sizes = {'in_channels': len(self.split.mean), 'num_classes': len(self.legend.names)}
            self.trainer.callbacks.append(CheckStockTask(ignore_index=IGNORE, **sizes))  # type: ignore[attr-defined]

    def teardown(self, stage: str) -> None:
        self.request = None

    def _setup_training(self) -> None:
        imagery, parts = self.training_imagery, self.split
        patch, ranks = self.shape[0] * self.shape[1], world_and_rank()[0]
        gpu = self.trainer is not None and self.trainer.strategy.root_device.type != 'cpu'
        self._choose(batch_size=auto.batch_size(parts.pixels // ranks, patch, gpu))
        step = ranks * self.batch_size
        self._choose(length=step * auto.epoch_steps(parts.pixels, step * patch, gpu))
        devices = self.trainer.num_devices if self.trainer else 1
        self._choose(num_workers=auto.num_workers(imagery.keeps_images, gpu, devices))
        if self.trainer is None or self.trainer.is_global_zero:
            auto.log_choices(self.chosen)
        covering = max(parts.pixels // patch, MIN_BATCHES * self.batch_size)
        self.train_dataset = SceneDataset(imagery, parts.holdout, parts.mean)
        self.train_sampler = RandomPatches(  # type: ignore[assignment]
            imagery.mosaics,
            parts.training,
            self.shape,
            length=self.length or covering,
            batch_size=self.batch_size,
            seed=self.seed,
            augment=self.augment,
            in_runs=imagery.keeps_recent,
            sampling=self.sampling,
        )
        if self.validation_imagery is not None:
            self.val_dataset, self.val_sampler = self._whole(self.validation_imagery)
        elif parts.validation:
            boxes = [(block.mosaic_index, block.box) for block in parts.validation]
            self.val_dataset = SceneDataset(imagery, fill=parts.mean)
            self.val_sampler = LatticePatches(imagery.mosaics, boxes, self.shape)  # type: ignore[assignment]

    def _setup_unlabelled(self) -> None:
        if not (self.request == 'raw+unlabelled' if self.trainer else self.unlabelled_images):
            if self.unlabelled_images:
                raise InputError(
                    'unlabelled_images needs CCTSegmentation, or `cct` on AIO2Segmentation.'
                )
            return
        scenes = self.scenes('unlabelled_images') if self.unlabelled_images else []
        paths = [scene.path for scene in scenes]
        tags = read_tags(self.weak_labels, paths, self.legend) if self.weak_labels else None
        training = self.training_imagery, self.split
        dataset = UnlabelledDataset(
            scenes, min(self.shape), training, tags, self.sources.resolution
        )
        self.unlabelled = dataset if dataset.blocks else None
        pixels = sum(int(block.classes.sum()) for block in dataset.blocks)
        tagged = f', {len(tags):,} tagged images' if tags else ''
        log.info(f'Unlabelled: {pixels:,} pixels{tagged}')

    def train_dataloader(self) -> Any:
        """Return the training loader or, for CCT, a ``labelled`` and an ``unlabelled`` one."""
        loader = super().train_dataloader()
        # From pinned memory, a batch is copied while the GPU works on the one before.
        loader.pin_memory = bool(self.trainer and self.trainer.strategy.root_device.type == 'cuda')
        if self.unlabelled is None:
            return loader
        return self.unlabelled.beside(loader, self.shape, self.seed, self.augment)

    def _whole(self, imagery: LabelledImagery, shape: Any = None) -> tuple[SceneDataset, Any]:
        fill = self.split.mean if 'split' in self.__dict__ else None
        boxes = [(index, mosaic.box) for index, mosaic in enumerate(imagery.mosaics)]
        patches = LatticePatches(imagery.mosaics, boxes, shape or self.shape)
        return SceneDataset(imagery, fill=fill), patches

    def test_on(self, side: int) -> None:
        """Test on patches with at least this side, as the network will predict."""
        if self.test_dataset is not None:
            shape, self.test_batch_size = auto.widened(self.shape, self.batch_size, side)
            self.test_dataset, self.test_sampler = self._whole(self.test_imagery, shape)

    def serve_ids(self) -> None:
        """Have training samples tell polygons that touch apart, in ``mask_ids``."""
        if isinstance(self.train_dataset, SceneDataset):
            self.train_dataset.with_ids = True

    def val_dataloader(self) -> DataLoader[Sample] | list:  # type: ignore[override]
        """Return the validation loader, or an empty list if there is no validation data."""
        return [] if self.val_dataset is None else super().val_dataloader()

    def on_after_batch_transfer(self, batch: Sample, dataloader_idx: int) -> Sample:
        """Normalise images for a stock task; this package's tasks normalise for themselves.

        Args:
            batch: Has ``image`` ``(B, C, H, W)`` and ``mask_valid``; invalid pixels become 0.
            dataloader_idx: Unused.
        """
        if self.trainer is None or self.request:
            return batch
        image: Tensor = (self.student_view(batch) if self.trainer.training else batch)['image']
        mean, std = (values.to(image)[:, None, None] for values in (self.mean, self.std))
        return batch | {'image': (image - mean) / std * batch['mask_valid'][:, None]}

    def student_view(self, batch: Sample) -> Sample:
        """Return a training batch in the colours that the network learns from.

        Those of calibrated bands are left alone, because their values tell classes apart.
        """
        first = self.training_imagery.mosaics[0]
        if self.augment != 'full' or (first.count > 1 and first.dtype != 'uint8'):
            return batch
        return batch | {'image': jitter_colours(batch['image'], self.mean, self.std)}

    def raw_images(self, image: Tensor) -> Tensor:
        """Return images unchanged: samples already hold the files' own values."""
        return image

    def plot(self, sample: Sample, suptitle: str | None = None) -> Figure:
        """Draw a sample's image and labels, and its ``additions`` and ``prediction`` if any.

        Args:
            sample: One unbatched sample: ``image`` ``(C, H, W)`` and class maps ``(H, W)``.
            suptitle: A title above all panels.
        """
        return plot_sample(sample, suptitle)
