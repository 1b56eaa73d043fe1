"""Cross-consistency training of one encoder on several domains."""

from contextvars import Context
from typing import Any

from torch import Tensor, nn
from torchgeo.datasets.utils import Sample
from torchgeo.tasks import BaseTask

from ..callbacks.lightning_internals import allow_unused_parameters
from ..errors import InputError, listing
from ..methods.cct.features import encoder_parameters
from . import hooks
from .cct import CCTSegmentation

#: The arguments that all domains must have in common.
SHARED = {'model', 'backbone', 'num_filters', 'lr', 'patience'}


class _Domain(CCTSegmentation):
    """One domain's task, which logs through the task that holds it."""

    holder: tuple[BaseTask]  # In a tuple, so that it is no submodule.

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        kwargs['add_dataloader_idx'] = False
        self.holder[0].log(self.log_prefix + name, *args, **kwargs)


class MultiDomainCCTSegmentation(BaseTask):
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
            if common := (own or {}).keys() & SHARED:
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
            task.holder = (self,)
            task.log_prefix, task.picture_tag = f'{name}/', f'{name}/image'
        self.tasks = nn.ModuleList(self.domains.values())

    def use_arguments(self, arguments: dict[str, Any]) -> None:
        self.hparams.update(arguments)
        self.configure_models()

    def _share_encoder(self) -> None:
        """Tie the weights. Batch-norm statistics, and a first layer of other bands, stay apart."""
        first, *others = self.domains.values()
        if not first.is_built:
            return
        for name in encoder_parameters(first.model, first.consistency.auxiliary.hook):
            owner, _, attribute = name.rpartition('.')
            shared = first.model.get_parameter(name)
            for task in others:
                if task.model.get_parameter(name).shape == shared.shape:
                    setattr(task.model.get_submodule(owner), attribute, shared)

    @property
    def parts(self) -> dict[str, Any]:
        return self.domains

    def forward(self, x: Tensor, domain: str) -> Tensor:
        """Return the logits of one domain's classes for its raw images.

        Args:
            x: The images, ``(B, C, H, W)``.
            domain: The domain's name.
        """
        return self.domains[domain](x)

    parameters, configure_optimizers = hooks.parameters, hooks.configure_optimizers
    configure_callbacks, on_save_checkpoint = hooks.configure_callbacks, hooks.save_checkpoint

    def connect(self, datamodule: Any) -> None:
        """Give each domain its data module."""
        if getattr(datamodule, 'domains', {}).keys() != self.domains.keys():
            raise InputError(f'The data must be a DomainsDataModule of: {listing(self.domains)}.')
        self.datamodule = datamodule
        for name, task in self.domains.items():
            task.trainer = self.trainer
            task.connect(datamodule.domains[name])

    def setup(self, stage: str) -> None:
        for task in self.domains.values():
            task.setup(stage)
        self._share_encoder()
        allow_unused_parameters(self.trainer)  # A step uses one domain's decoders.

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        """Take the domains in turn."""
        turn = self.current_epoch + batch_idx
        name = list(self.domains)[turn % len(self.domains)]
        return self.domains[name].training_step(batch[name], batch_idx)

    def _task(self, part: str, index: int) -> Any:
        return self.domains[self.datamodule.having(part)[index]]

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
        for name in self.datamodule.having('val'):
            self.domains[name].on_validation_epoch_end()

    def on_test_epoch_end(self) -> None:
        for task in self.domains.values():
            task.on_test_epoch_end()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        hooks.load_checkpoint(self, checkpoint)
        self._share_encoder()
