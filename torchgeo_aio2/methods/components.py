"""Connected components of a whole batch: the one step that differs between devices."""

import logging
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

log = logging.getLogger(__name__)


def label_components(codes: Tensor) -> tuple[Tensor, int]:
    """Number the 8-connected areas of equal, non-zero value in each image.

    Args:
        codes: ``(..., H, W)``, uint8.

    Returns:
        int32 ids of the same shape, 0 where *codes* is 0 and unique over all images; and
        the highest id.
    """
    height, width = codes.shape[-2:]
    # An empty row under each image lets one 2-D call serve the batch.
    sheet = pad(codes, (0, 0, 0, 1)).reshape(-1, width)
    label = _label_on_gpu if labeller(codes.device.type) == 'cucim' else _label_on_cpu
    ids, count = label(sheet)
    return ids.view(*codes.shape[:-2], height + 1, width)[..., :height, :], count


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
        sheet.cpu().numpy(), connectivity=8, return_N=True, out_dtype=np.uint32
    )
    return torch.from_numpy(ids.view(np.int32)).to(sheet.device), count


def _label_on_gpu(sheet: Tensor) -> tuple[Tensor, int]:
    import cupy
    from cucim.skimage.measure import label

    with torch.cuda.device(sheet.device), cupy.cuda.Device(sheet.device.index):
        ids, count = label(cupy.from_dlpack(sheet), connectivity=2, return_num=True)
        return torch.from_dlpack(ids).int(), int(count)
