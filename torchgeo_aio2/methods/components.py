"""Connected components of a whole batch: the step that differs most between devices."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .arrays import Array, native, places, zeros

log = logging.getLogger(__name__)


def label_components(codes: Tensor) -> tuple[Tensor, int]:
    """Label the 8-connected regions of equal, non-zero value in each image.

    Args:
        codes: ``(..., H, W)``, uint8 or bool.

    Returns:
        int32 ids of the same shape, 0 where *codes* is 0 and unique over all images; and
        the highest id.
    """
    ids, count = _label_sheet(codes)
    return ids[..., :-1, :], count


class Components:
    """The regions of :func:`label_components`, with look-ups by position and by mask."""

    def __init__(self, codes: Array) -> None:
        """Label an array or tensor of codes."""
        self.codes = codes
        self.sheet, self.count = _label_sheet(torch.as_tensor(codes))

    def at(self, positions: Array) -> Array:
        """Return the ids at some flat positions."""
        height, width = self.codes.shape[-2:]
        return native(self.sheet.view(-1)).take(positions // (height * width) * width + positions)

    def meeting(self, mask: Array) -> Array:
        """Mark the ids whose region intersects a mask, ``(count + 1,)``; entry 0 is meaningless."""
        table = zeros(self.count + 1, 'bool', mask)
        if isinstance(mask, Tensor):  # Picking out the mask's pixels would wait for the GPU.
            return table.index_fill_(0, (self.sheet[..., :-1, :] * mask).long().ravel(), True)
        # The first pixel of each stretch of a row that has one code is enough.
        own = (mask if self.codes.dtype == bool else self.codes * mask).ravel()
        starts = mask.copy()
        starts.ravel()[1:] &= own[1:] != own[:-1]  # Flat, which is faster than row by row.
        starts[..., 0] = mask[..., 0]
        table[self.at(places(starts))] = True
        return table


def _label_sheet(codes: Tensor) -> tuple[Tensor, int]:
    """Label with an empty row under each image, which lets one 2-D call serve the batch."""
    sheet = pad(codes, (0, 0, 0, 1))
    label = _label_on_gpu if labeller(codes.device.type) == 'cucim' else _label_on_cpu
    ids, count = label(sheet.reshape(-1, codes.shape[-1]))
    return ids.view(sheet.shape), count


@cache
def labeller(device_type: str) -> str:
    """Name the library that labels tensors of this device."""
    if device_type != 'cuda':
        return 'cc3d'
    if find_spec('cucim'):
        return 'cucim'
    log.info('Objects are labelled on the CPU. Install the cu12 or cu13 extra to use the GPU.')
    return 'cc3d'


def _label_on_cpu(sheet: Tensor) -> tuple[Tensor, int]:
    import cc3d

    ids, count = cc3d.connected_components(
        sheet.cpu().numpy(),
        connectivity=8,
        return_N=True,
        out_dtype=np.uint32,
        binary_image=sheet.dtype == torch.bool,
    )
    return torch.from_numpy(ids.view(np.int32)).to(sheet.device), count


def _label_on_gpu(sheet: Tensor) -> tuple[Tensor, int]:
    import cupy

    label = _cucim_label()
    with torch.cuda.device(sheet.device), cupy.cuda.Device(sheet.device.index):
        ids, count = label(cupy.from_dlpack(sheet.byte()), connectivity=2, return_num=True)
        return torch.from_dlpack(ids).int(), int(count)


@cache
def _cucim_label() -> Callable:
    """Import cuCIM without its slide reader, which opens a storage driver that can hang."""
    blocked = sys.modules.setdefault('cucim.clara', None) is None  # type: ignore[arg-type]
    from cucim.skimage.measure import label

    if blocked:
        del sys.modules['cucim.clara']
    return label
