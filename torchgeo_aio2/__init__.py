"""Train TorchGeo segmentation models on incomplete map labels."""

import logging
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .callbacks.export import ExportCorrections as ExportCorrections
    from .callbacks.predict import WritePredictions as WritePredictions
    from .callbacks.warmup import find_nearest_checkpoint as find_nearest_checkpoint
    from .data.demo.module import DemoDataModule as DemoDataModule
    from .data.domains import DomainsDataModule as DomainsDataModule
    from .data.module import SceneDataModule as SceneDataModule
    from .data.paired import WithUnlabelled as WithUnlabelled
    from .errors import InputError as InputError
    from .methods.aio2.o2c import online_object_correction as online_object_correction
    from .methods.aio2.teacher import MeanTeacherWrapper as MeanTeacherWrapper
    from .methods.aio2.triggers import ACTTracker as ACTTracker
    from .methods.cct.features import smoothness_map as smoothness_map
    from .models.predictor import Predictor as Predictor
    from .tasks.aio2 import AIO2Segmentation as AIO2Segmentation
    from .tasks.cct import CCTSegmentation as CCTSegmentation
    from .tasks.domains import MultiDomainCCTSegmentation as MultiDomainCCTSegmentation

# Names load on first use, because importing TorchGeo takes seconds.
_HOMES = {
    'ACTTracker': 'methods.aio2.triggers',
    'AIO2Segmentation': 'tasks.aio2',
    'CCTSegmentation': 'tasks.cct',
    'DemoDataModule': 'data.demo.module',
    'DomainsDataModule': 'data.domains',
    'ExportCorrections': 'callbacks.export',
    'InputError': 'errors',
    'MeanTeacherWrapper': 'methods.aio2.teacher',
    'MultiDomainCCTSegmentation': 'tasks.domains',
    'Predictor': 'models.predictor',
    'SceneDataModule': 'data.module',
    'WithUnlabelled': 'data.paired',
    'WritePredictions': 'callbacks.predict',
    'find_nearest_checkpoint': 'callbacks.warmup',
    'online_object_correction': 'methods.aio2.o2c',
    'smoothness_map': 'methods.cct.features',
}
__all__ = list(_HOMES)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if logging.root.handlers:  # The program has set up logging, and gets the record there.
            return
        # Looked up each time: a progress bar swaps sys.stderr, to keep messages above itself.
        print(self.format(record), file=sys.stderr)


# The `torchgeo` command sets up no logging, and users must see what was read and decided.
logging.getLogger(__name__).setLevel(logging.INFO)
logging.getLogger(__name__).addHandler(_Console())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'.{_HOMES[name]}', __name__), name)
