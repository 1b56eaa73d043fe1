"""How our tasks run: optimizer, repeatable epochs, checkpoints and prediction files."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from lightning import Callback
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau
from torchgeo.tasks import BaseTask

from ..data.process import global_seed
from ..errors import InputError, listing
from .arguments import given_arguments
from .batches import finish_epoch, seed_epoch
from .best import keeps_users_scores
from .checkpoints import FORMAT_VERSION, KEY, AtomicCheckpointIO, own_state
from .optimizer_state import OptimizerSetup
from .predict import WritePredictions
from .trainers import progress

#: Settings that an export follows with no further training.
EXPORT_SETTINGS = (
    'o2c_threshold',
    'classes_to_correct',
    'background_class',
    'conflict_resolution',
    'labels',
    'predict_with',
)


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Turn arrays and tuples into lists, which compare simply and load under ``weights_only``."""
    return {
        name: list(value)
        if isinstance(value, tuple)
        else getattr(value, 'tolist', lambda v=value: v)()
        for name, value in settings.items()
    }


class RunningTask(BaseTask):
    """The part of a task that knows nothing of segmentation."""

    #: From ``seed_everything`` when the first ``fit`` starts, and from checkpoints after that.
    seed: int | None = None
    #: Whether the learning rate falls to 0 over the run. A task with a teacher has no need.
    anneals = False
    #: What differs from the checkpoint that this run resumes.
    changes: Sequence[str] = ()
    optimizer_setup: OptimizerSetup | None = None
    _resumed: dict[str, Any] | None = None

    @property
    def parts(self) -> dict[str, Any]:
        """The segmentation tasks that this one consists of, by the name of their domain."""
        return {'': self}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Use AdamW. With *patience* its rate is cut on a plateau, whether or not it anneals."""
        task = next(iter(self.parts.values()))
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Lightning cannot clip the scaled gradients of a fused optimizer.
        fused = self._trainer is None or not self.trainer.gradient_clip_val
        optimizer = AdamW(trained, task.hparams['lr'], fused=fused)
        schedule: Any
        if (patience := task.hparams['patience']) is not None:
            schedule = {
                'scheduler': ReduceLROnPlateau(optimizer, self.mode, patience=patience),  # type: ignore[arg-type]
                'monitor': task.log_prefix + self.monitor,
            }
        elif task.anneals:
            falling = LambdaLR(
                optimizer, lambda step: (1 - (step and progress(self.trainer, step, 0))) ** 0.9
            )
            schedule = {'scheduler': falling, 'interval': 'step'}
        else:
            return optimizer
        return {'optimizer': optimizer, 'lr_scheduler': schedule}

    def configure_callbacks(self) -> list[Callback]:
        """Have ``predict`` write rasters, unless the user has set that up."""
        if arguments := given_arguments(self.trainer, self):
            self.use_arguments(arguments)
        present = any(isinstance(c, WritePredictions) for c in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [WritePredictions()] if self.trainer.state.fn == 'predict' and not present else []

    def use_arguments(self, arguments: dict[str, Any]) -> None:
        """Put a user's arguments in the place of a checkpoint's."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        self.changes = []
        if self.seed is None:
            self.seed = global_seed()
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        # Users can act on none of these.
        for text in (
            '`isinstance.treespec',
            r'Found \d+ module.s. in eval',
            'Precision .* summary',
            'The number of training batches',
            'It is recommended to use `self.log',
            'Total length of `list` across ranks is zero',
            r'Be aware that when using `ckpt_path`.*\["BestCheckpoint[^"]*"\]',
        ):
            warnings.filterwarnings('ignore', text)
        if not keeps_users_scores(self.trainer):  # Then a new folder loses nothing.
            warnings.filterwarnings('ignore', 'The dirpath has changed')

    def on_fit_start(self) -> None:
        """Resume under this run's settings, unless nothing is left to do with them."""
        checkpoint, self._resumed = self._resumed, None
        self.optimizer_setup = OptimizerSetup(self.trainer)
        for task in self.parts.values():
            task.begin_training()
        if checkpoint is None:
            return
        if 'optimizer_states' not in checkpoint:
            raise InputError('The checkpoint holds only weights. Start from it with `weights`.')
        changes = dict.fromkeys([*self.changes, *self.optimizer_setup.apply_to(checkpoint)])
        unlearnt = [name for name in changes if name not in EXPORT_SETTINGS]
        done = checkpoint['loops']['fit_loop']['epoch_progress']['current']['completed']
        limit = math.inf if self.trainer.max_epochs in (None, -1) else self.trainer.max_epochs
        finished = done >= limit or 0 <= self.trainer.max_steps <= checkpoint['global_step']
        if done > limit or (finished and unlearnt):
            raise InputError(
                f'The checkpoint has finished {done} epochs, so nothing would be learnt'
                + f' from the change of {listing(unlearnt)}' * bool(unlearnt)
                + '. To go on learning, raise max_epochs (or max_steps). To export alone, use '
                '`torchgeo-aio2 export`.'
            )

    def on_test_start(self) -> None:
        if self.trainer.state.fn != 'fit' and not all(t.trained for t in self.parts.values()):
            raise InputError('Give --ckpt_path: without it the network is untrained.')

    on_validation_start = on_predict_start = on_test_start

    def on_train_start(self) -> None:
        self._first_epoch = True
        reacts = any(config.reduce_on_plateau for config in self.trainer.lr_scheduler_configs)
        waits = next(iter(self.parts.values())).hparams['patience'] is not None
        if (
            reacts
            and waits
            and not (self.trainer.enable_validation and any(self.trainer.num_val_batches))
        ):
            raise InputError('patience needs validation data. Give some, or leave patience out.')

    def on_train_epoch_start(self) -> None:
        seed_epoch(self.trainer, self.seed or 0, self._first_epoch)
        self._first_epoch = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        facts = {name: task.data_facts() for name, task in self.parts.items()}
        checkpoint[KEY] = {'format_version': FORMAT_VERSION, 'seed': self.seed, 'data': facts}
        if self.optimizer_setup:
            checkpoint[KEY]['optimizer'] = self.optimizer_setup.summary
        # Only plain values and tensors load under weights_only.
        checkpoint['hyper_parameters'] = {
            name: value.tolist() if hasattr(value, 'tolist') and name != 'pos_weight' else value
            for name, value in checkpoint['hyper_parameters'].items()
            if name != 'compile_network'  # That is for each run to choose.
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = own_state(checkpoint)
        finish_epoch(checkpoint)
        self.seed = state['seed']
        if state['data'].keys() != self.parts.keys():
            raise InputError(
                f'The checkpoint has the domains {list(state["data"])}, not {list(self.parts)}.'
            )
        settings = checkpoint['hyper_parameters']
        shared, domains = settings.get('shared') or {}, settings.get('domains') or {'': settings}
        self.changes = [
            change
            for name, facts in state['data'].items()
            for change in self.parts[name].restore(facts, shared | (domains[name] or {}))
            if change[0] != '_'
        ]
        self._resumed = checkpoint if self._trainer and self.trainer.state.fn == 'fit' else None
