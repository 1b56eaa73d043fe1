"""One run: train through the public task and data module, and score on complete labels."""

from dataclasses import dataclass
from tempfile import TemporaryDirectory

import segmentation_models_pytorch as smp
import torch
from lightning import Callback, Trainer, seed_everything

from benchmarks.accuracy.datasets import DUBAI, few_chips, splits, spoilt
from torchgeo_aio2 import (
    AIO2Segmentation,
    DomainsDataModule,
    MultiDomainCCTSegmentation,
    SceneDataModule,
)
from torchgeo_aio2.methods.losses import probabilities
from torchgeo_aio2.methods.metrics import class_scores, confusion_matrix
from torchgeo_aio2.models.checkpoints import load_checkpoint

FEW = {'massachusetts': 'few5+complete', 'dubai': 'few10+complete'}
WATCHED = ('val_score', 'val_loss')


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
    """*labels* is as in ``spoilt``, after ``fewNN+`` if only NN% of the images keep theirs."""

    data: str
    labels: str
    method: str
    seed: int = 0
    #: For the trigger study: ``imagenet`` or ``random`` weights, and an epoch's steps.
    weights: str = 'imagenet'
    epoch: int | None = None

    @property
    def name(self):
        name = f'{self.data}_{self.labels}_{self.method}_seed{self.seed}'
        return (
            name + '_random' * (self.weights == 'random') + f'_epoch{self.epoch}' * bool(self.epoch)
        )

    def epochs(self, protocol):
        """Runs with few labels get half of the steps."""
        return protocol.steps // (self.epoch or protocol.epoch) // (1 + ('+' in self.labels))

    @property
    def watched(self):
        """Whether the run validates, on labels as incomplete as its own, and keeps a curve."""
        plain = self == Run(self.data, self.labels, 'ours')
        return plain and self.labels.endswith(('drop50', 'drop70'))


def with_network(task, protocol, weights='imagenet'):
    """Give a task class the benchmark's U-Net: the small one stops at ResNet-18's second stage."""
    small = {'encoder_depth': 3, 'decoder_channels': (32, 16, 16)}

    class Task(task):
        def build_network(self):
            return smp.Unet(
                'tu-resnet18',
                encoder_weights=None if weights == 'random' else weights,
                classes=self.hparams['num_classes'] or 1,
                **small if protocol.small_network else {},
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


class Watch(Callback):
    """Counts all steps, the discarded included, and scores the teacher after each validation."""

    def __init__(self, batches):
        self.batches, self.steps, self.curve = batches, 0, []

    def on_train_batch_end(self, *_):
        self.steps += 1

    def on_validation_end(self, trainer, task):
        seen = {name: round(float(trainer.callback_metrics[name]), 4) for name in WATCHED}
        self.curve.append(seen | {'step': self.steps, 'iou': iou(task, task.teacher, self.batches)})


def task_settings(run):
    return {'num_classes': 5} if run.data == 'dubai' else {'task': 'binary'}


def modules(run, protocol, split, work, unlabelled):
    """Return a run's data module, and the batches with complete labels that score it."""
    parts = splits(run.data, work)
    common = {'classes': DUBAI} if run.data == 'dubai' else {}
    images, labels = parts['train']
    share, _, how = run.labels.rpartition('+')
    files = {'images': images, 'labels': spoilt(run.data, labels, how, run.seed, work)}
    if share:
        files |= few_chips(run.data, images, labels, int(share[3:]) / 100, run.seed, work)
        if run.method != 'cct-weak':
            del files['weak_labels']
        if not unlabelled:
            del files['unlabelled_images']
    if run.watched:
        images, labels = parts['val']
        files |= {'val_images': images, 'val_labels': spoilt(run.data, labels, how, run.seed, work)}
    data = SceneDataModule(
        **files,
        val_fraction=0,
        augment='flips+turns',
        patch_size=protocol.patch,
        batch_size=protocol.batch,
        length=(run.epoch or protocol.epoch) * protocol.batch,
        **common,
    )
    images, labels = parts[split]
    scored = SceneDataModule(test_images=images, test_labels=labels, batch_size=2, **common)
    scored.setup('test')
    return data, scored.test_dataloader()


def fit(task, data, epochs, work, watch, validations=0):
    """Train, and return the step of the checkpoint that the defaults keep, if it validates."""
    with TemporaryDirectory(dir=work) as folder:
        trainer = Trainer(
            max_epochs=epochs,
            precision='bf16-mixed',
            devices=1,
            callbacks=watch,
            logger=False,
            default_root_dir=folder,
            check_val_every_n_epoch=epochs // validations if validations else 1,
            num_sanity_val_steps=0,
            enable_checkpointing=bool(validations),
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(task, data)
        if validations:
            return load_checkpoint(trainer.checkpoint_callback.best_model_path)['global_step']


def train(run, method, protocol, split, work):
    task_class, settings = method
    seed_everything(run.seed, verbose=False)
    if task_class is MultiDomainCCTSegmentation:
        return train_domains(run, protocol, split, work)
    epochs = run.epochs(protocol)
    settings = task_settings(run) | settings
    if run.data == 'dubai' and issubclass(task_class, AIO2Segmentation):
        settings |= {'background_class': 0, 'classes_to_correct': [1, 2]}
    if isinstance(settings.get('trigger'), float):  # A share of the run.
        settings['trigger'] = round(settings['trigger'] * epochs)
    task = with_network(task_class, protocol, run.weights)(**settings)
    data, scored = modules(run, protocol, split, work, task.cct is not None)
    watch = Watch(scored)
    chosen = fit(task, data, epochs, work, watch, 10 * run.watched)
    result = {'student': iou(task, task.model, scored), 'steps': watch.steps}
    if isinstance(task, AIO2Segmentation):
        teacher = iou(task, task.teacher, scored)
        result |= {
            'teacher': teacher,
            'start': task.resume_epoch,
            'reason': task.schedule.phase.reason,
        }
    if run.watched:
        result |= {'curve': watch.curve, 'chosen': chosen}
    if run.method == 'uncorrected' and task.binary:
        boost = calibration(task, data.train_dataloader())
        result['calibrated'] = iou(task, task.teacher, scored, boost)
    return result


def train_domains(run, protocol, split, work):
    """Train one encoder on both sets with few labels; each gets the steps of a run of its own."""
    runs = {data: Run(data, labels, 'cct', run.seed) for data, labels in FEW.items()}

    class Task(MultiDomainCCTSegmentation):
        domain_class = with_network(MultiDomainCCTSegmentation.domain_class, protocol)

    task = Task({name: task_settings(own) for name, own in runs.items()})
    pairs = {name: modules(own, protocol, split, work, True) for name, own in runs.items()}
    data, watch = DomainsDataModule({name: pair[0] for name, pair in pairs.items()}), Watch(None)
    fit(task, data, len(runs) * run.epochs(protocol), work, watch)
    return {
        name: {'student': iou(own, own.model, pairs[name][1])} for name, own in task.domains.items()
    }
