"""How our tasks run: optimizer, repeatable epochs, checkpoints and prediction files."""

import warnings
from typing import Any

from lightning import Callback
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau
from torchgeo.tasks import BaseTask

from ..data.process import global_seed
from .batches import finish_epoch, seed_epoch
from .best import keeps_users_scores
from .checkpoints import FORMAT_VERSION, KEY, AtomicCheckpointIO, own_state
from .predict import WritePredictions
from .trainers import progress


class RunningTask(BaseTask):
    """The part of a task that knows nothing of segmentation."""

    #: From ``seed_everything`` when the first ``fit`` starts, and from checkpoints after that.
    seed: int | None = None
    #: Whether the learning rate falls to 0 over the run. A task with a teacher has no need.
    anneals = False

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
        present = any(isinstance(c, WritePredictions) for c in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [WritePredictions()] if self.trainer.state.fn == 'predict' and not present else []

    def setup(self, stage: str) -> None:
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

    def on_train_start(self) -> None:
        self._first_epoch = True

    def on_train_epoch_start(self) -> None:
        seed_epoch(self.trainer, self.seed or 0, self._first_epoch)
        self._first_epoch = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        facts = {name: task.data_facts() for name, task in self.parts.items()}
        checkpoint[KEY] = {'format_version': FORMAT_VERSION, 'seed': self.seed, 'data': facts}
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
        for name, facts in state['data'].items():
            self.parts[name].take_data_facts(facts)
