"""One interface to our data modules and TorchGeo's, so that tasks need not tell them apart."""

from typing import Any

from .module import SceneDataModule
from .stock import StockData

#: Both have ``profile``, ``shape``, ``batch_size``, ``has_scenes``, ``raw_images``, ``plot``,
#: ``student_view``, ``holds_out``, ``chosen``, ``follow``, ``test_on``, ``serve_ids``,
#: ``predict_imagery`` and ``export_inputs``.
Data = SceneDataModule | StockData


def adapt(datamodule: Any) -> Data:
    """Return the labelled part of a data module, or of None, with the common interface."""
    data = getattr(datamodule, 'labelled', datamodule)
    return data if isinstance(data, SceneDataModule) else StockData(data)


def request_samples(datamodule: Any, unlabelled: bool) -> None:
    """Ask this package's data modules for samples that are not normalised.

    Args:
        datamodule: Any data module, or None; a stock one is left alone.
        unlabelled: Whether training also needs a loader of unlabelled patches.
    """
    for data in (getattr(datamodule, 'labelled', datamodule), datamodule):
        if hasattr(data, 'request'):
            data.request = 'raw+unlabelled' if unlabelled and data is datamodule else 'raw'
