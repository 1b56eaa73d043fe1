"""Whether a network, its checkpoint, the settings and a user's data fit each other."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..errors import InputError
from ..maps.legend import Legend, key

#: The arguments that a checkpoint fixes: they shape the network, or what the optimizer holds.
ARCHITECTURE = (
    'model',
    'backbone',
    'num_filters',
    'task',
    'in_channels',
    'num_classes',
    'decoders',
    'freeze_backbone',
    'freeze_decoder',
)


def cannot_change(name: str, given: object, saved: object) -> InputError:
    """Make the refusal for a setting that a checkpoint has fixed."""
    return InputError(
        f'{name}={given}, but the checkpoint has {name}={saved}, which cannot change. Set it so, '
        'or start a new run from the checkpoint with `weights`.'
    )


def changed_settings(given: Mapping[str, Any], saved: Mapping[str, Any]) -> list[str]:
    """Name the settings that differ from a checkpoint's, refusing those that it has fixed."""
    unused = {'backbone' if saved.get('model') == 'fcn' else 'num_filters'}
    unused |= {'num_classes'} if saved.get('task') == 'binary' else set()
    changes = [n for n in saved if n in given and n not in unused and given[n] != saved[n]]
    for name in changes:
        if name in ARCHITECTURE or (name == 'cct' and _decoders(given) != _decoders(saved)):
            raise cannot_change(name, given[name], saved[name])
    return changes


def _decoders(settings: Mapping[str, Any]) -> object:
    cct = settings['cct']
    return cct is not False and (None if cct is True else cct.get('decoders'))


def check_classes(known: Sequence[Mapping[str, Any]], legend: Legend) -> None:
    """Refuse labels whose classes are not those that a network has learnt, in their order."""
    rows = legend.table()
    pairs = enumerate(zip(known, rows, strict=False))
    if len(known) != len(rows) or not all(_same_class(n, a, b, legend) for n, (a, b) in pairs):
        raise InputError(
            f'The model has the classes {[row["name"] for row in known]}, but the labels have '
            f"{legend.names}. Set `classes` to the model's, in that order; `labels` renames them. "
            'To learn other classes, start a new run from the checkpoint with `weights`.'
        )


def _same_class(index: int, old: Mapping[str, Any], new: Mapping[str, Any], legend: Legend) -> bool:
    names = {key(str(row['name']).removeprefix('class ')) for row in (old, new)}
    # Labels that do not say what they show fit any name.
    unnamed = names & {'background' if index == 0 else 'object'}
    grouped = key(old['value']) == key(old['name']) and legend.index.get(key(old['value'])) == index  # type: ignore[arg-type]
    return len(names) == 1 or bool(unnamed) or grouped


def check_patches(network: nn.Module, bands: int, shape: tuple[int, int]) -> bool:
    """Refuse patches that a network cannot take, and say whether it uses all of its parameters."""
    stride = getattr(getattr(network, 'encoder', None), 'output_stride', 1)
    if getattr(network, 'requires_divisible_input_shape', False) and any(s % stride for s in shape):
        raise InputError(f'patch_size={shape} must be a multiple of {stride} for this model.')
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    device, was_training = next(network.parameters()).device, network.training
    try:
        with torch.enable_grad():
            output = network.eval()(torch.zeros(1, bands, *shape, device=device))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f'patch_size={shape} does not suit this model and backbone: {error}'
        ) from error
    finally:
        network.train(was_training)
    if not output.requires_grad:
        return True
    gradients = torch.autograd.grad(output.sum(), trained, allow_unused=True)
    return all(gradient is not None for gradient in gradients)
