"""Cross-consistency training of one encoder on several domains."""

from contextvars import Context
from typing import Any

from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torchgeo.datasets.utils import Sample

from ..data.domains import DomainsDataModule
from ..errors import InputError, listing
from ..methods.cct.features import encoder_parameters
from .cct import CCTSegmentation
from .running import RunningTask


class _Domain(CCTSegmentation):
    """One domain's task, which logs through the task that holds it."""

    domain: str
    holder: tuple[RunningTask]  # In a tuple, so that it is no submodule.

    @property
    def trainer_datamodule(self) -> Any:
        return self.trainer.datamodule.domains[self.domain]  # type: ignore[attr-defined]

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        kwargs['add_dataloader_idx'] = False
        self.holder[0].log(self.log_prefix + name, *args, **kwargs)


class MultiDomainCCTSegmentation(RunningTask):
    """One encoder; each domain has its own classes, main decoder and auxiliary decoders."""

    #: A subclass of it can override ``build_network``.
    domain_class = _Domain

    def __init__(
        self, domains: dict[str, dict[str, Any]], shared: dict[str, Any] | None = None
    ) -> None:
        """Initialize the task.

        Args:
            domains: Each domain's name, and its own arguments of CCTSegmentation, such as task.
            shared: The arguments of CCTSegmentation that hold for all, such as model and lr.
        """
        for name, own in domains.items():
            if common := (own or {}).keys() & {
                'model',
                'backbone',
                'num_filters',
                'lr',
                'patience',
            }:
                raise InputError(f'domains.{name}: set {listing(common)} for all, under `shared`.')
        if not domains or any('.' in name for name in domains):
            raise InputError('domains needs one or more names, with no dot in them.')
        super().__init__()

    def configure_models(self) -> None:
        shared = self.hparams['shared'] or {}
        self.domains: dict[str, Any] = {}
        for name, own in self.hparams['domains'].items():
            # In a new context, or the command line would give it this task's hyperparameters.
            task = self.domains[name] = Context().run(self.domain_class, **shared | (own or {}))
            task.domain, task.holder = name, (self,)
            task.log_prefix, task.picture_tag = f'{name}/', f'{name}/image'
        self.tasks = nn.ModuleList(self.domains.values())

    def use_arguments(self, arguments: dict[str, Any]) -> None:
        self.hparams.update(arguments)
        self.configure_models()

    def _share_encoder(self) -> None:
        """Tie the weights. Batch-norm statistics, and a first layer of other bands, stay apart."""
        first, *others = self.domains.values()
        for name in encoder_parameters(first.model, first.consistency.auxiliary.tap):
            owner, _, attribute = name.rpartition('.')
            for task in others:
                if task.model.get_parameter(name).shape == first.model.get_parameter(name).shape:
                    setattr(
                        task.model.get_submodule(owner), attribute, first.model.get_parameter(name)
                    )

    @property
    def parts(self) -> dict[str, Any]:
        return self.domains

    @property
    def wants_unlabelled(self) -> bool:
        """Every domain needs unlabelled imagery."""
        return True

    def forward(self, x: Tensor, domain: str) -> Tensor:
        """Return the logits of one domain's classes for its raw images."""
        return self.domains[domain](x)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, DomainsDataModule) or data.domains.keys() != self.domains.keys():
            raise InputError(f'The data must be a DomainsDataModule of: {listing(self.domains)}.')
        for task in self.domains.values():
            task.trainer = self.trainer
            task.setup(stage)
        self._share_encoder()
        if isinstance(self.trainer.strategy, DDPStrategy):  # A step uses one domain's decoders.
            self.trainer.strategy._ddp_kwargs['find_unused_parameters'] = True

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        """Take the domains in turn."""
        turn = self.current_epoch + batch_idx
        name = list(self.domains)[turn % len(self.domains)]
        return self.domains[name].training_step(batch[name], batch_idx)

    def _task(self, part: str, index: int) -> Any:
        return self.domains[self.trainer.datamodule.having(part)[index]]  # type: ignore[attr-defined]

    def validation_step(self, batch: Sample, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._task('val', dataloader_idx).validation_step(batch, batch_idx)

    def test_step(self, batch: Sample, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._task('test', dataloader_idx).test_step(batch, batch_idx)

    def predict_step(self, batch: Sample, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self._task('predict', dataloader_idx).predict_step(batch, batch_idx)

    def on_train_epoch_end(self) -> None:
        for task in self.domains.values():
            task.on_train_epoch_end()

    def on_validation_epoch_end(self) -> None:
        for name in self.trainer.datamodule.having('val'):  # type: ignore[attr-defined]
            self.domains[name].on_validation_epoch_end()

    def on_test_epoch_end(self) -> None:
        for task in self.domains.values():
            task.on_test_epoch_end()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._share_encoder()
