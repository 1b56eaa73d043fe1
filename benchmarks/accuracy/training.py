"""One run: train through the public task and data module, and score on complete labels."""

import time
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import segmentation_models_pytorch as smp
import torch
from lightning import Callback, Trainer, seed_everything

from torchgeo_aio2 import SceneDataModule
from torchgeo_aio2.methods.losses import probabilities
from torchgeo_aio2.methods.metrics import class_scores, confusion_matrix

from .datasets import DUBAI, few_chips, splits, spoilt


@dataclass(frozen=True)
class Protocol:
    steps: int
    epoch: int
    batch: int
    patch: int
    small_network: bool


PROTOCOLS = {
    'small': Protocol(2000, 20, 8, 64, True),
    'full': Protocol(40_000, 200, 16, 256, False),
}


@dataclass(frozen=True)
class Run:
    data: str
    labels: str
    method: str
    seed: int = 0

    @property
    def name(self):
        return f'{self.data}_{self.labels}_{self.method}_seed{self.seed}'


def with_network(task, protocol):
    """Give a task class the benchmark's U-Net: the small one stops at ResNet-18's second stage."""

    class Task(task):
        def build_network(self):
            size = (
                {'encoder_depth': 3, 'decoder_channels': (32, 16, 16)}
                if protocol.small_network
                else {}
            )
            return smp.Unet(
                'tu-resnet18',
                encoder_weights='imagenet',
                classes=self.hparams['num_classes'] or 1,
                **size,
            )

    return Task


@torch.no_grad()
def predictions(task, network, batches):
    was_training = network.training
    network.eval()
    for batch in batches:
        batch = task.transfer_batch_to_device(batch, task.device, 0)
        with torch.autocast(task.device.type, torch.bfloat16):
            yield probabilities(network(task.inputs(batch))), batch['mask']
    network.train(was_training)


def iou(task, network, batches, boost=1):
    """Return each class's IoU in points, with the probabilities multiplied by *boost*."""
    matrix = sum(
        confusion_matrix((p * boost).max(1).indices, mask, task.num_classes, 255)
        for p, mask in predictions(task, network, batches)
    )
    return [round(100 * value, 2) for value in class_scores(matrix[:-1])['JaccardIndex'].tolist()]


def calibration(task, batches):
    """Return the boost that lowers the threshold by the mean probability on labelled objects."""
    mean = torch.cat(
        [p[:, 1][mask == 1] for p, mask in predictions(task, task.teacher, batches)]
    ).mean()
    return torch.stack([mean / 2, 1 - mean / 2])[:, None, None]


class Halfway(Callback):
    """Scores the run after half of its budget, and counts all steps, the discarded included."""

    def __init__(self, score, steps):
        self.score, self.half, self.steps, self.result = score, steps // 2, 0, None

    def on_train_batch_end(self, trainer, task, *_):
        self.steps += 1
        if self.steps == self.half:
            self.result = self.score(task)


def train(run, method, protocol, split, work):
    task_class, settings = method
    started, parts = time.perf_counter(), splits(run.data, work)
    seed_everything(run.seed, verbose=False)
    common = {'classes': DUBAI} if run.data == 'dubai' else {}
    kind = {'num_classes': 5} if common else {'task': 'binary'}
    if common and hasattr(task_class, 'o2c_active'):
        kind |= {'background_class': 0, 'classes_to_correct': [1, 2]}
    task = with_network(task_class, protocol)(**kind, **settings)

    images, labels = parts['train']
    share, _, how = run.labels.rpartition('+')
    files, steps = {'images': images}, protocol.steps
    if share:
        files, steps = (
            few_chips(run.data, images, labels, int(share[3:]) / 100, run.seed, work),
            steps // 2,
        )
        unused = ['weak_labels'] * (run.method != 'cct-weak') + ['unlabelled_images'] * (
            not task.wants_unlabelled
        )
        files = {name: value for name, value in files.items() if name not in unused}
    epoch = protocol.epoch
    data = SceneDataModule(
        **files,
        labels=spoilt(run.data, labels, how, run.seed, work),
        val_fraction=0,
        patch_size=protocol.patch,
        batch_size=protocol.batch,
        length=epoch * protocol.batch,
        **common,
    )
    scored = SceneDataModule(
        test_images=parts[split][0], test_labels=parts[split][1], batch_size=2, **common
    )
    scored.setup('test')

    def score(task):
        return iou(task, getattr(task, 'teacher', task.model), scored.test_dataloader())

    halfway = Halfway(score if run.method == 'ours' else lambda _: None, steps)
    with TemporaryDirectory(dir=work) as folder:
        Trainer(
            max_epochs=steps // epoch,
            precision='bf16-mixed',
            devices=1,
            callbacks=halfway,
            logger=False,
            default_root_dir=folder,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(task, data)
    result = {'student': iou(task, task.model, scored.test_dataloader()), 'steps': halfway.steps}
    if hasattr(task, 'teacher'):
        result |= {
            'teacher': score(task),
            'halfway': halfway.result,
            'start': task.resume_epoch,
            'reason': task.phase.reason,
        }
    if run.method == 'uncorrected' and task.binary:
        result['calibrated'] = iou(
            task, task.teacher, scored.test_dataloader(), calibration(task, data.train_dataloader())
        )
    return result | {'seconds': round(time.perf_counter() - started)}
