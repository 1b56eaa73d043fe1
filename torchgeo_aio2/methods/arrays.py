"""Helpers for code that runs on NumPy arrays on a CPU, and on tensors on a GPU.

On a CPU, NumPy compares, searches and allocates several times faster than torch. Code that uses
only the API that the two share therefore gets NumPy views there, and tensors on a GPU.
"""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

#: A NumPy array or a tensor. ``torch.as_tensor`` turns either into a tensor without a copy.
Array = Any


def native(tensor: Tensor) -> Array:
    """Return a tensor's memory as the kind of array that is fastest on its device."""
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()


def library(array: Array) -> ModuleType:
    """Return ``numpy`` or ``torch``, whichever the array belongs to."""
    return torch if isinstance(array, Tensor) else np


def zeros(size: int, dtype: str, beside: Array) -> Array:
    """Return a vector of zeros, as a NumPy array or a tensor.

    Args:
        size: Its length.
        dtype: A name that NumPy and torch share, such as ``'uint8'``.
        beside: An array whose library and device it gets.
    """
    xp = library(beside)
    return xp.zeros(size, dtype=getattr(xp, dtype), device=beside.device)


def as_bytes(mask: Array) -> Array:
    """View a mask as 0 and 1."""
    return mask.view(library(mask).uint8)


def places(mask: Array) -> Array:
    """Return the flat positions of a mask's true elements."""
    return library(mask).where(mask.reshape(-1))[0]


def overlaid(base: Array, values: Array, mask: Array) -> Array:
    """Return a copy of *base*, with *values* where a mask is true.

    Args:
        base: An array or tensor, whose dtype the result has.
        values: The replacements, of the same shape.
        mask: Boolean, of the same shape.
    """
    if isinstance(base, Tensor):
        return torch.where(mask, values.to(base.dtype), base)
    result, changed = base.copy(), places(mask)
    result.reshape(-1)[changed] = values.take(changed)
    return result
