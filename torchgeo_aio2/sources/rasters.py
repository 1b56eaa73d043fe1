"""Reading a mask's values or colours as one integer code per pixel, and showing imagery."""

import re
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from ..errors import InputError
from .opening import read_raster, small_block_cache

#: A colour's code is this plus 0xRRGGBB. A grey's code is its level, as in a one-band mask.
COLOUR = 1 << 24
#: The code of a pixel that its file marks as nodata.
NODATA = -1


def palette(raster: rasterio.DatasetReader) -> np.ndarray | None:
    """Return the code of each palette entry's colour, if the raster has a palette."""
    if raster.colorinterp[0] != ColorInterp.palette:
        return None
    return _pack(np.array(list(raster.colormap(1).values()), np.int32).T)


@small_block_cache()
def read_codes(
    path: Path, window: Window | None = None, by_colour: bool = False, keep: frozenset = frozenset()
) -> np.ndarray:
    """Read a mask as int32 codes, ``(H, W)``: its values or packed colours, or ``NODATA``.

    Args:
        path: The mask.
        window: The part to read; default all.
        by_colour: Whether a palette's colours count, rather than its indices.
        keep: Values that count even if the file declares them as nodata.
    """
    return read_raster(path, lambda raster: _codes(raster, window, by_colour, keep))


def _codes(
    raster: rasterio.DatasetReader, window: Window | None, by_colour: bool, keep: frozenset
) -> np.ndarray:
    path = raster.name
    bands = [i for i, kind in enumerate(raster.colorinterp, 1) if kind != ColorInterp.alpha]
    if len(bands) not in (1, 3):
        raise InputError(f'{path} has {len(bands)} bands, but a mask has one, or three colours.')
    values, flags = raster.read(bands, window=window), raster.mask_flag_enums[0]
    kept = MaskFlags.nodata in flags and raster.nodata in keep
    masked = MaskFlags.all_valid not in flags and not kept
    absent = ~raster.read_masks(bands, window=window).any(0) if masked else None

    if values.dtype.kind == 'f':
        values = np.where(np.isfinite(values) & (absent is None or ~absent), values, NODATA)
        if (fractions := values[values != np.round(values)]).size:
            raise InputError(f'{path} holds {fractions[0]:g}, but a mask holds whole numbers.')
    codes = values[0].astype(np.int32) if len(bands) == 1 else _pack(values.astype(np.int32))
    if by_colour and (colours := palette(raster)) is not None:
        codes = colours.take(codes, mode='clip')
    if absent is not None:
        codes[absent] = NODATA
    return codes


def _pack(rgb: np.ndarray) -> np.ndarray:
    r, g, b = rgb[:3]
    return np.where((r == g) & (g == b), r, COLOUR | r << 16 | g << 8 | b)


def colour_code(text: object) -> int | None:
    """Return the code of a ``#rrggbb`` colour, or None for anything else."""
    if not re.fullmatch(r'#[0-9a-fA-F]{6}', str(text).strip()):
        return None
    return int(_pack(np.array(list(bytes.fromhex(str(text).strip()[1:])))))


def colour_of(code: int) -> tuple[int, ...]:
    """Return the red, green and blue of a code."""
    return tuple((code - COLOUR).to_bytes(3)) if code >= COLOUR else (code,) * 3


def runs(array: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run-length encode a flattened array: starts, values and lengths. A mask has few runs."""
    flat = array.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return starts, flat[starts], np.diff(starts, append=flat.size)


def to_rgb(image: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Convert an image to ``(H, W, 3)`` RGB from 0 to 1, stretched unless it is uint8.

    Args:
        image: ``(C, H, W)``. The first three bands are shown or, with fewer, the first as grey.
        valid: The pixels whose 1st and 99th percentiles set the stretch, bool ``(H, W)``.
    """
    rgb = (image[:3] if len(image) > 2 else image[[0, 0, 0]]).transpose(1, 2, 0)
    if image.dtype == np.uint8:
        return rgb / 255
    low, high = np.percentile(rgb if valid is None or not valid.any() else rgb[valid], (1, 99))
    return ((rgb - low) / ((high - low) or 1)).clip(0, 1)
