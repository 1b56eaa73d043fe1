"""Starting a network from pretrained weights."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchgeo.models import get_weight
from torchvision.models._api import WeightsEnum

from ..data.profile import DataProfile
from ..errors import InputError
from ..files import local_path
from ..sources.bands import known_band
from .checkpoints import KEY, head_names, load_checkpoint
from .networks import CLASSES, download_failed

log = logging.getLogger(__name__)

#: Sentinel-2's numbers for the bands that other imagery and weights name by colour.
COLOURS = {'red': 'b4', 'green': 'b3', 'blue': 'b2'}


def find_weights(weights: Any) -> WeightsEnum | Path | bool:
    """Resolve the ``weights`` setting to TorchGeo's weights, a file, or whether to use ImageNet."""
    if not isinstance(weights, str | Path):
        return weights or False
    if str(weights).lower() in ('true', 'false'):  # The command line reads them as text.
        return str(weights).lower() == 'true'
    if (path := local_path(weights, 'weights')).is_file():
        return path
    try:
        return get_weight(str(weights))
    except ValueError as error:
        raise InputError(
            f'weights: {weights} is neither a file nor the name of weights in TorchGeo.'
        ) from error


def load_weights(
    network: nn.Module, weights: WeightsEnum | Path, channels: Mapping[str, int]
) -> None:
    """Load a whole network from a file or from TorchGeo or, if only that fits, its encoder.

    Args:
        network: It is changed in place.
        weights: TorchGeo's named weights, or a checkpoint or state dict.
        channels: The number of channels of each of the network's outputs. If the weights have
            other outputs besides the classes, those start afresh.
    """
    if isinstance(weights, Path):
        state = load_checkpoint(weights, 'weights')
    else:
        try:
            state = weights.get_state_dict(progress=True, check_hash=True, weights_only=True)
        except OSError as error:
            raise download_failed(weights, error) from error
    tensors = _with_head_of(network, channels, state)
    parts = (m for name, m in network.named_modules() if name.endswith(('encoder', 'backbone')))
    encoder = next(parts, network)
    # smp wraps a timm encoder, whose own weights lack the wrapper's prefix.
    for part in (network, getattr(encoder, 'model', encoder)):
        if found := _tensors_for(part, tensors):
            part.load_state_dict(part.state_dict() | found)
            log.info(f'The {"network" if part is network else "encoder"} starts from {weights}.')
            return
    raise InputError(
        f'weights: {weights} fits neither this network nor its encoder. Set `model`, `backbone` '
        'and `bands` as they were when the weights were trained.'
    )


def _with_head_of(
    network: nn.Module, channels: Mapping[str, int], state: Mapping[str, Any]
) -> dict[str, Tensor]:
    """Return a file's tensors, with the rows of its head for the classes put into the network's."""
    tensors, own = dict(state.get('state_dict', state)), network.state_dict()
    saved = state.get(KEY, {}).get('data', {}).get('', {}).get('channels')
    classes = channels[CLASSES]
    for name in head_names(network) if saved != channels else ():
        for key in (key for key in tensors if f'.{key}'.endswith(f'.{name}')):
            rows = tensors[key][: saved[CLASSES] if saved else None]
            if rows.shape == own[name][:classes].shape:
                tensors[key] = torch.cat([rows, own[name][classes:]])
    return tensors


def _tensors_for(part: nn.Module, state: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
    """Find all of a module's tensors under one prefix, whichever program chose that."""
    wanted = {k: v for k, v in part.state_dict().items() if 'num_batches_tracked' not in k}
    first = next(iter(wanted))
    prefixes = [key.removesuffix(first) for key in state if f'.{key}'.endswith(f'.{first}')]
    for prefix in sorted(
        prefixes, key=lambda p: (not p.startswith('mean_teacher.teacher'), len(p))
    ):
        if all(getattr(state.get(prefix + k), 'shape', None) == v.shape for k, v in wanted.items()):
            return {name: state[prefix + name] for name in wanted}
    return None


def normalisation_for(weights: object, data: DataProfile) -> tuple[Tensor, Tensor]:
    """Return the band means and deviations to normalise by: the data's, or those of the weights.

    Args:
        weights: What :func:`find_weights` returned.
        data: The training data.

    Raises:
        InputError: If the weights are TorchGeo's, and for other bands or values.
    """
    mean, std = torch.tensor(data.mean or []), torch.tensor(data.std or [])
    if isinstance(weights, WeightsEnum) and data.in_channels:
        _check_bands(weights, data.in_channels, data.band_names or [])
        return _scaling(weights, mean, std)
    return mean, std


def _check_bands(weights: WeightsEnum, count: int, names: Sequence[str]) -> None:
    expected = weights.meta.get('bands') or []
    wanted, found = list(map(_band, expected)), list(map(_band, names))
    comparable = wanted and found and all([*wanted, *found])
    if weights.meta.get('in_chans', count) != count or (comparable and wanted != found):
        raise InputError(
            f'weights={weights} takes the bands {expected or weights.meta["in_chans"]}, but the '
            f'imagery has {list(names) or count}. Choose and order them with `bands`, or use '
            'other weights.'
        )
    if wanted and not comparable:
        log.info(f'The bands have no known names, and are taken to be {expected}, in that order.')


def _band(name: str) -> str | None:
    """Reduce ``B04``, ``SR_B4``, ``scene_B4_10m`` and ``red`` to one name."""
    band = known_band(name) or ''
    return COLOURS.get(band) or (band if re.fullmatch(r'b\d+a?|[vh]{2}', band) else None)


def _scaling(weights: WeightsEnum, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    # Their transforms are affine in each band, so two values show all.
    zero, one = (
        weights.transforms(torch.full((1, len(mean), 256, 256), value, dtype=torch.float64))
        for value in (0.0, 1.0)
    )
    centre = 0, slice(None), zero.shape[-2] // 2, zero.shape[-1] // 2
    offset, gain = zero[centre], (one - zero)[centre]
    if torch.allclose(gain, torch.ones_like(gain)) and not offset.any():
        return mean, std
    # 8-bit values under a scale for 16 bits, or the reverse, miss these bounds severalfold.
    if (offset + gain * mean).abs().median() > 3 or (gain * (mean.abs() + 2 * std)).max() < 0.04:
        raise InputError(
            f'weights={weights} expects values of the order of {float(1 / gain.median()):.4g}, but '
            f"the imagery's mean is {float(mean.median()):.4g}. Rescale it, or use other weights."
        )
    return (-offset / gain).float(), (1 / gain).float()
