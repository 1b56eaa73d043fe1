"""The mean teacher."""

from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from ...errors import InputError


class MeanTeacherWrapper(nn.Module):
    """A student, and a teacher that is the moving average (EMA) of its weights and buffers."""

    def __init__(self, student: nn.Module, alpha: float = 0.999) -> None:
        """Start the teacher as a copy of the student.

        Args:
            student: The network that is trained.
            alpha: The teacher's decay per optimizer step, from 0 to below 1.
        """
        super().__init__()
        if not 0 <= alpha < 1:
            raise InputError(f'alpha={alpha} must be at least 0 and below 1, such as 0.999.')
        self.alpha = alpha
        self.steps = 0
        self.student = student
        self.teacher = deepcopy(student).requires_grad_(False).eval()

    def forward(self, x: Tensor) -> Tensor:
        """Run the student."""
        return self.student(x)

    def train(self, mode: bool = True) -> Self:
        """Set the student's mode; the teacher always evaluates."""
        super().train(mode)
        self.teacher.eval()
        return self

    @torch.no_grad()
    def update(self) -> None:
        """Move the teacher towards the student; call it after each optimizer step."""
        decay = min(self.alpha, (self.steps + 1) / (self.steps + 10))
        averages, values = [], []
        for average, value in zip(_tensors(self.teacher), _tensors(self.student), strict=True):
            if not average.is_floating_point():
                average.copy_(value)
                continue
            if average.itemsize < 4:
                raise InputError(
                    f'An average kept in {average.dtype} stops moving. Keep the weights in '
                    'float32: use precision "bf16-mixed" or "16-mixed".'
                )
            averages.append(average)
            values.append(value)
        torch._foreach_lerp_(averages, values, 1 - decay)
        self.steps += 1

    def get_extra_state(self) -> Tensor:
        # Not a buffer: reading one would wait for the GPU at each step.
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps = int(state)


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]
