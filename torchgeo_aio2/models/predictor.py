"""A trained network that turns raw imagery into probabilities."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..data.profile import DataProfile
from ..errors import InputError
from ..methods.aio2 import Calibration
from ..methods.losses import probabilities
from .checkpoints import class_table, load_checkpoint, own_state, task_arguments
from .networks import (
    CLASSES,
    OUTLINE,
    instance_classes,
    make_network,
    normalise,
    size_multiple,
    split_outputs,
)


class Predictor(nn.Module):
    """Raw imagery to class probabilities, with no Trainer and no training data. It can be pickled.

    Attributes:
        network: The network, which takes normalised images.
        channels: The number of channels of each of its outputs.
        normalise: From raw images and their valid pixels to the network's input.
        calibration: How far training raised each class.
        classes: The ``id``, ``name`` and label ``value`` of each class, the background included.
        instance_classes: The classes whose outlines it has learnt.
        profile: What it was trained on: ``band_names``, ``value_range``, ``resolution`` and more.
        autocast: The type for mixed precision, such as ``torch.bfloat16``; default none.
    """

    def __init__(
        self,
        network: nn.Module,
        state: Mapping[str, Tensor],
        settings: Mapping[str, Any],
        profile: DataProfile,
        channels: Mapping[str, int],
    ) -> None:
        """Take from a task what prediction needs; :meth:`from_checkpoint` is the usual way in.

        Args:
            network: A network of the task's architecture. It is copied.
            state: The task's state dict.
            settings: The task's arguments.
            profile: The data that it was trained on.
            channels: The number of channels of each output.
        """
        super().__init__()
        teacher = settings.get('predict_with') == 'teacher'
        self.network = deepcopy(network).float().requires_grad_(False)
        self.network.load_state_dict(
            _under('mean_teacher.teacher.' if teacher else 'model.', state)
        )
        self.channels, self.profile = dict(channels), profile
        self.classes = class_table(settings, profile)
        self.instance_classes = instance_classes(settings, profile) if OUTLINE in channels else []
        self.calibration = Calibration(len(self.classes))
        if settings.get('o2c_confident'):
            self.calibration.load_state_dict(_under('calibration.', state))
        mean, std = state['band_mean'].float(), state['band_std'].float()
        if not profile.raw and profile.mean:  # A stock data module normalised for the task.
            mean, std = (torch.tensor(v).expand_as(mean) for v in (profile.mean, profile.std))
        self.normalise: Callable[..., Tensor] = partial(normalise, mean=mean.cpu(), std=std.cpu())
        self.autocast: torch.dtype | None = None
        self.to(memory_format=torch.channels_last).cpu().eval()

    @classmethod
    def from_checkpoint(
        cls, path: str | Path, *, network: nn.Module | None = None, domain: str = ''
    ) -> 'Predictor':
        """Load the network that a checkpoint predicts with, on the CPU.

        Args:
            path: A checkpoint of one of this package's tasks.
            network: What the task's ``build_network`` returns, if that was overridden.
            domain: Which domain, for a checkpoint of MultiDomainCCTSegmentation.
        """
        checkpoint = load_checkpoint(path)
        own, state = own_state(checkpoint), checkpoint['state_dict']
        if domain not in own['data']:
            raise InputError(f'domain={domain!r} must be one of {list(own["data"])} for {path}.')
        facts, settings = own['data'][domain], task_arguments(checkpoint, domain)
        state = _under(f'tasks.{list(own["data"]).index(domain)}.', state) if domain else state
        channels = facts.get('channels') or {CLASSES: facts['num_classes'] or 1}
        with torch.random.fork_rng(devices=[]):
            network = make_network(settings, channels) if network is None else network
        try:
            return cls(network, state, settings, DataProfile.from_state_dict(facts), channels)
        except RuntimeError as error:
            raise InputError(
                f'{path} holds the weights of another network. If its task overrides '
                'build_network, give what that returns as `network`.'
            ) from error

    @property
    def device(self) -> torch.device:
        """Where the network is."""
        return self.calibration.counts.device

    def forward(self, image: Any, valid: Any = None) -> Tensor:
        """Return the probability of each class, ``(B, classes, H, W)``, on this module's device.

        Args:
            image: Values as in the files: a tensor or an array, ``(B, C, H, W)``. For one
                image, ``(C, H, W)``, the result has no batch axis either.
            valid: Where there is imagery, ``(B, H, W)``; default wherever all bands are finite.
        """
        scores = self.with_outline(image, valid)[:, : len(self.classes)]
        return scores[0] if image.ndim == 3 else scores

    def with_outline(self, image: Any, valid: Any = None) -> Tensor:
        """Return the probability of each class and then, if it has learnt them, of an outline.

        Args:
            image: Raw values, ``(B, C, H, W)``.
            valid: Where there is imagery, ``(B, H, W)``.
        """
        outputs = self.outputs(image, valid)
        scores = probabilities(self.calibration.apply_to(outputs[CLASSES]))
        if not self.instance_classes:
            return scores
        return torch.cat([scores, outputs[OUTLINE].float().sigmoid()], 1)

    @torch.no_grad()
    def outputs(self, image: Any, valid: Any = None) -> dict[str, Tensor]:
        """Return the logits of each output, ``(B, channels, H, W)``; see :meth:`forward`.

        Args:
            image: Raw values, ``(B, C, H, W)`` or ``(C, H, W)``.
            valid: Where there is imagery, ``(B, H, W)``.
        """
        device, (height, width) = self.device, image.shape[-2:]
        x = torch.as_tensor(image, device=device).float().reshape(-1, *image.shape[-3:])
        if valid is None:
            x, valid = x.nan_to_num(0, 0, 0), x.isfinite().all(1)
        x = self.normalise(x, torch.as_tensor(valid, device=device).reshape(-1, height, width))
        multiple = size_multiple(self.network)
        if height % multiple or width % multiple:
            x = pad(x, (0, -width % multiple, 0, -height % multiple))
        with torch.autocast(device.type, self.autocast, enabled=self.autocast is not None):
            return split_outputs(self.network(x)[..., :height, :width], self.channels)


def _under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}
