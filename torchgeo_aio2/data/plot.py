"""Plotting imagery and labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from ..sources import UNMAPPED
from ..sources.rasters import to_rgb

#: Bright colours that imagery rarely has.
COLOURS = ['cyan', 'magenta', 'yellow', 'lime', 'blue', 'red', 'darkorange']
COLOURS += ['white', 'blueviolet', 'pink']


def colour(classes: np.ndarray | int) -> np.ndarray:
    """Return the RGB colour, ``(..., 3)`` from 0 to 1, of object classes, which count from 1."""
    return to_rgba_array(COLOURS)[(np.asarray(classes, int) - 1) % len(COLOURS), :3]


def overlay(rgb: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Tint each class but 0, and darken ignored and unmapped pixels.

    Args:
        rgb: ``(H, W, 3)`` from 0 to 1, as is the result.
        classes: Class indices, ``(H, W)``.
    """
    tinted = np.where((classes > 0)[..., None], 0.5 * (rgb + colour(classes)), rgb)
    return np.where((classes >= UNMAPPED)[..., None], 0.3 * rgb, tinted)


def plot_sample(sample: Mapping[str, Any], suptitle: str | None = None) -> Figure:
    """Draw a sample's image, and each of its class maps over it.

    Args:
        sample: ``image`` ``(C, H, W)``, and any of ``mask_valid``, ``mask``, ``additions`` and
            ``prediction``, ``(H, W)``.
        suptitle: A title above all panels.
    """
    titles = {'mask': 'Given labels', 'additions': 'Additions', 'prediction': 'Prediction'}
    arrays = {
        name: torch.as_tensor(sample[name]).numpy(force=True)  # It may be on a GPU.
        for name in sample.keys() & {'image', 'mask_valid', *titles}
    }
    rgb = to_rgb(arrays['image'], arrays.get('mask_valid'))
    panels = [(t, overlay(rgb, arrays[k])) for k, t in titles.items() if k in arrays]
    figure = plot_panels([('Image', rgb), *panels])
    if suptitle:
        figure.suptitle(suptitle)
    return figure


def plot_panels(panels: Sequence[tuple[str, np.ndarray]]) -> Figure:
    """Draw RGB pictures, ``(H, W, 3)``, each with its title, four to a row."""
    columns, rows = min(4, len(panels)), -(-len(panels) // 4)
    figure = Figure((3 * columns, 3.2 * rows))
    figure.subplots_adjust(0.01, 0, 0.99, 1 - 0.1 / rows, 0.03, 0.12)
    for number, (title, picture) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(picture, interpolation='nearest')
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
    return figure
