"""Several sets of a user's files, each with its own classes, as one data module."""

from typing import Any

from torchgeo.datamodules import BaseDataModule

from .dataset import SceneDataset
from .module import SceneDataModule


class DomainsDataModule(BaseDataModule):
    """The data of :class:`MultiDomainCCTSegmentation`."""

    def __init__(self, domains: dict[str, SceneDataModule]) -> None:
        """Combine one data module for each domain.

        Args:
            domains: Each domain's name, with its SceneDataModule.
        """
        super().__init__(SceneDataset)
        self.domains = domains

    def prepare_data(self) -> None:
        for data in self.domains.values():
            data.prepare_data()

    def setup(self, stage: str) -> None:
        for data in self.domains.values():
            data.trainer = self.trainer
            data.setup(stage)

    def having(self, part: str) -> list[str]:
        """Name the domains that have a ``val``, ``test`` or ``predict`` loader, in their order."""
        name = f'{part}_dataset'
        return [domain for domain, data in self.domains.items() if getattr(data, name) is not None]

    def _loaders(self, part: str) -> list:
        return [getattr(self.domains[name], f'{part}_dataloader')() for name in self.having(part)]

    def train_dataloader(self) -> Any:
        return {name: data.train_dataloader() for name, data in self.domains.items()}

    def val_dataloader(self) -> Any:
        return self._loaders('val')

    def test_dataloader(self) -> Any:
        return self._loaders('test')

    def predict_dataloader(self) -> Any:
        return self._loaders('predict')

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return batch  # Each domain's task normalises.
