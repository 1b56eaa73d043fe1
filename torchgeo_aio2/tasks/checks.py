"""Whether a task's arguments, its network, a checkpoint and the data fit each other."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn

from ..callbacks.lightning_internals import allow_unused_parameters
from ..data.adapters import Data
from ..data.profile import DataProfile
from ..errors import InputError
from ..models.checkpoints import plain
from ..models.dinov2 import DINOV2
from ..models.networks import OUTLINE, OWN_NETWORKS, output_stride, size_multiple
from ..sources import IGNORE, UNMAPPED, key

Arguments = Mapping[str, Any]
#: The arguments that a checkpoint fixes: they shape the network, or what the optimizer holds.
ARCHITECTURE = {'model', 'backbone', 'num_filters', 'task', 'in_channels', 'num_classes'}
ARCHITECTURE |= {'decoders', 'freeze_backbone', 'freeze_decoder'}
#: The arguments, besides the settings of correction, that may differ from a checkpoint's.
ADJUSTABLE = {'lr', 'patience', 'loss', 'class_weights', 'pos_weight', 'ignore_index', 'labels'}
ADJUSTABLE |= {'cct', 'consistency_weight', 'ramp_up', 'abce', 'weak_weight', 'background_class'}


def check_task(arguments: Arguments) -> None:
    """Refuse a kind of task, or a number of classes, that our tasks do not have."""
    task, count = arguments['task'], arguments['num_classes']
    if (model := arguments['model']) in OWN_NETWORKS and arguments['backbone']:
        raise InputError(f'model={model} has its own encoder. Leave `backbone` out, or use unet.')
    if task == 'multilabel':
        raise InputError('task=multilabel is not supported. Use binary or multiclass.')
    if task == 'binary' and count not in (None, 1, 2):
        raise InputError(f'num_classes={count} needs task: multiclass.')
    if task != 'binary' and count is not None and not 2 <= count <= UNMAPPED:
        raise InputError(f'num_classes={count} must be from 2 to {UNMAPPED}.')


def check_new_run(arguments: Arguments, weights: object, data: DataProfile) -> None:
    """Refuse arguments from which no network follows, or that would have no effect on it.

    Args:
        arguments: The task's arguments.
        weights: What ``weights`` has been resolved to.
        data: The training data.
    """
    if arguments['task'] != 'binary' and not (arguments['num_classes'] or data.classes):
        raise InputError('Set num_classes, or task: binary. Only SceneDataModule can tell it.')
    for name in ('freeze_backbone', 'freeze_decoder'):
        if arguments['model'] == 'fcn' and arguments[name]:
            raise InputError(f'{name} has no effect on model=fcn. Leave it out.')
    if arguments['model'] == DINOV2 and weights is False:
        raise InputError('model=dinov2 needs its pretrained weights. Offline, use model: compact.')
    if arguments['model'] == 'fcn' and weights is True:
        raise InputError('model=fcn has no ImageNet weights. Set `weights: false`.')


def check_adjustable(given: Arguments, saved: Arguments) -> None:
    """Refuse to change a subclass's own argument, which its constructor has already used.

    Args:
        given: The arguments that a user wants changed.
        saved: The checkpoint's arguments.
    """
    for name in given.keys() - ADJUSTABLE - ARCHITECTURE:
        raise _cannot_change(name, given[name], saved.get(name))


def changed_arguments(given: Arguments, saved: Arguments) -> list[str]:
    """Name the arguments that differ from a checkpoint's, refusing those that it has fixed.

    Args:
        given: The task's arguments now.
        saved: The checkpoint's arguments.
    """
    given, saved = plain(given), plain(saved)
    unused = {'_class_path', '_instantiator', 'compile_network'}
    unused |= {'backbone' if saved.get('model') == 'fcn' else 'num_filters'}
    unused |= {'num_classes'} if saved.get('task') == 'binary' else set()
    changes = [n for n in saved if n in given and n not in unused and given[n] != saved[n]]
    for name in changes:
        if name in ARCHITECTURE or (name == 'cct' and _decoders(given) != _decoders(saved)):
            raise _cannot_change(name, given[name], saved[name])
    return changes


def _decoders(arguments: Arguments) -> object:
    cct = arguments['cct']
    return cct is not False and (None if cct is True else cct.get('decoders'))


def _cannot_change(name: str, given: object, saved: object) -> InputError:
    return InputError(
        f'{name}={given}, but the checkpoint has {name}={saved}, which cannot change. Set it so, '
        'or start a new run from the checkpoint with `weights`.'
    )


def check_outputs(
    own: Mapping[str, int], saved: Mapping[str, int] | None, given: Arguments
) -> None:
    """Refuse to add an outline output to a checkpoint's network, or to take it away.

    Args:
        own: The channels of each output that the task wants.
        saved: The checkpoint's, if it says.
        given: The task's arguments.
    """
    if (OUTLINE in own) != (OUTLINE in (saved or {})):
        raise _cannot_change('instances', given.get('instances'), OUTLINE not in own)


def check_data(arguments: Arguments, trained: DataProfile, data: DataProfile) -> None:
    """Refuse data whose classes or bands are not a network's.

    Args:
        arguments: The task's arguments.
        trained: The data that the network was built for.
        data: The present data.
    """
    binary, names = arguments['task'] == 'binary', [row['name'] for row in data.classes or ()]
    if trained.classes and data.classes:
        pairs = enumerate(zip(trained.classes, data.classes, strict=False))
        alike = all(_same_class(index, *pair, data.class_index) for index, pair in pairs)
        if len(trained.classes) != len(names) or not alike:
            raise InputError(
                f'The model has the classes {[row["name"] for row in trained.classes]}, but the '
                f"labels have {names}. Set `classes` to the model's, in that order; `labels` "
                'renames them. To learn other classes, start a new run from it with `weights`.'
            )
    if binary and len(names) > 2:
        raise InputError(
            f'task=binary, but the labels have the classes {names}. Use task: multiclass '
            f'(num_classes={len(names)}), or map them to 0 and 1 with `classes`.'
        )
    sizes = {'in_channels': data.in_channels, 'num_classes': 0 if binary else len(names)}
    for name, value in sizes.items():
        if value and arguments[name] != value:
            raise InputError(
                f'{name}={arguments[name]}, but the data has {value}. Set it to {value} or leave '
                'it out; a checkpoint needs data like its own.'
            )
    count = arguments['num_classes'] or 2
    for name, least in (('labels', 1 if binary else count), ('class_weights', count)):
        if arguments[name] is not None and len(arguments[name]) not in (least, count):
            raise InputError(f'{name} has {len(arguments[name])} entries for {count} classes.')


def _same_class(index: int, old: Arguments, new: Arguments, class_index: Mapping[Any, int]) -> bool:
    names = {key(str(row['name']).removeprefix('class ')) for row in (old, new)}
    # Labels that do not say what they show fit any name.
    unnamed = ('background' if index == 0 else 'object') in names
    value = key(old['value'])
    grouped = value == key(old['name']) and class_index.get(value) == index
    return len(names) == 1 or unnamed or grouped


def check_patches(
    network: nn.Module,
    channels: Mapping[str, int],
    arguments: Arguments,
    data: Data,
    trainer: Trainer,
) -> None:
    """Refuse patches and batches that a network cannot take, by trying it on one.

    Args:
        network: The student.
        channels: The number of channels that each of its outputs must have.
        arguments: The task's arguments.
        data: It gives the patch and batch size.
        trainer: Under DDP, it is told of parameters that get no gradient.
    """
    fitting = trainer.state.fn == 'fit'
    if not data.is_raw:  # A stock data module may crop or resize its patches.
        if arguments['model'] == 'dpt':
            allow_unused_parameters(trainer)
        return
    shape, multiple = data.shape, size_multiple(network)
    if any(side % multiple for side in shape):
        raise InputError(f'patch_size={shape} must be a multiple of {multiple} for this model.')
    pools = arguments['model'] in ('deeplabv3+', 'upernet') or max(shape) <= output_stride(network)
    if data.batch_size == 1 and pools and fitting:
        raise InputError('batch_size=1 leaves this model one value to normalise. Use 2 or more.')
    x = next(network.parameters()).new_zeros(1, arguments['in_channels'], *shape)
    was_training = network.training
    try:
        with torch.set_grad_enabled(fitting and isinstance(trainer.strategy, DDPStrategy)):
            output = network.eval()(x)
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(f'patch_size={shape} does not suit this network: {error}') from error
    finally:
        network.train(was_training)
    if output.shape[1] != sum(channels.values()):
        raise InputError(
            f'The network has {output.shape[1]} output channels, but needs {dict(channels)}. Build '
            'it for `self.channels`; `instances: false` leaves the outline out.'
        )
    if output.requires_grad:
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if any(g is None for g in torch.autograd.grad(output.sum(), trained, allow_unused=True)):
            allow_unused_parameters(trainer)


def check_unlabelled(present: bool) -> None:
    """Refuse CCT with no unlabelled imagery."""
    if not present:
        raise InputError(
            'CCT needs unlabelled imagery. Give SceneDataModule unlabelled_images, or an `area` '
            'that leaves some imagery out; wrap a stock data module in WithUnlabelled.'
        )


def check_labels(labels: Tensor, num_classes: int) -> None:
    """Refuse classes that the network lacks; this waits for the device.

    Args:
        labels: ``(B, H, W)``; 255 is ignored.
        num_classes: The number of classes, the background included.
    """
    low, high = labels.masked_fill(labels == IGNORE, 0).aminmax()
    if low < 0 or high >= num_classes:
        raise InputError(
            f'The masks hold class {int(low if low < 0 else high)}, but the task has classes 0 to '
            f'{num_classes - 1}. Use task: multiclass with num_classes={int(high) + 1} or more, '
            'or set ignore_index.'
        )


def check_finite(network: nn.Module, epoch: int) -> None:
    """Refuse to go on with NaN in a network.

    Args:
        network: The student.
        epoch: The epoch that has just ended, from 0.
    """
    if not torch.stack([parameter.sum() for parameter in network.parameters()]).isfinite().all():
        raise InputError(
            f'Training diverged in epoch {epoch + 1}. Lower lr, and resume from the last '
            'checkpoint or start again.'
        )
