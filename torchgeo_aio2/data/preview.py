"""``check.png``: thin outlines of the labels over the imagery, in an overview and close-ups."""

from collections.abc import Iterator

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..sources import UNMAPPED, Box, LabelledImagery
from ..sources.rasters import to_rgb
from .plot import colour
from .split import Split

#: The overview shows at most a square of this side, in pixels.
OVERVIEW = 3072
CLOSE_UPS = 6


def preview(imagery: LabelledImagery, split: Split) -> Figure:
    """Draw the labels as they were given, and dashed where they are moved to.

    Args:
        imagery: The training imagery and labels.
        split: The close-ups are chosen from its training blocks, from dense in objects to sparse.
    """
    places = list(close_ups(imagery, split))
    figure = Figure((14, 6.5), layout='constrained')
    grid = figure.add_gridspec(2, 5)
    index, first = places[0]
    mosaic = imagery.mosaics[index]
    whole = Box(*first[:2], *first[:2]).grown(OVERVIEW // 2).inside(mosaic.box) & mosaic.box
    overview = _panel(figure.add_subplot(grid[:, :2]), imagery, index, whole, 0.4)
    part = whole != mosaic.box or len(imagery.mosaics) > 1
    overview.set_title('Overview of a part' if part else 'Overview', fontsize=9)
    for number, (own, box) in enumerate(places):
        axes = _panel(figure.add_subplot(grid[number // 3, 2 + number % 3]), imagery, own, box, 0.8)
        scene = imagery.mosaics[own].scenes[imagery.mosaics[own].hits(box)[0]]
        axes.set_title(f'{number + 1}: {scene.path.name}'[:40], fontsize=9, parse_math=False)
        if own == index:
            overview.plot(*shapely.box(*box).exterior.xy, color='white', linewidth=1)
            overview.text(box.x0, box.y0, str(number + 1), color='white', va='top', clip_on=True)
    names = imagery.labels.legend.names[1:]
    handles = [Line2D([], [], color=tuple(colour(c))) for c in range(1, len(names) + 1)]
    if imagery.moved is not imagery.labels:
        names = [*names, 'moved onto the imagery']
        handles.append(Line2D([], [], color='orange', linestyle='--'))
    legend = figure.legend(handles, names, loc='outside lower center', ncols=8, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def close_ups(imagery: LabelledImagery, split: Split) -> Iterator[tuple[int, Box]]:
    """Yield up to six windows that do not overlap, each with its mosaic's index.

    Args:
        imagery: A window is as wide as five of its typical objects.
        split: Its blocks.
    """
    size = imagery.labels.object_size
    side = int(np.clip(5 * size.typical if size else 256, 32, 512))
    blocks = sorted(split.training, key=lambda block: -block.classes[1:].sum())
    blocks = [block for block in blocks if block.classes[1:].any()] or blocks
    chosen: list[tuple[int, Box]] = []
    for block in [*blocks[:: max(1, len(blocks) // CLOSE_UPS)], *blocks]:
        index, (x, y) = block.mosaic_index, block.anchors[max(block.anchors)][0].tolist()
        whole = imagery.mosaics[index].box
        box = Box(x, y, x, y).grown(side // 2).inside(whole) & whole
        if not any(own == index and (box & other).area for own, other in chosen):
            chosen.append((index, box))
            yield index, box
        if len(chosen) == CLOSE_UPS:
            return


def _panel(axes: Axes, imagery: LabelledImagery, index: int, box: Box, width: float) -> Axes:
    step = max(1, max(box.shape) // 768)
    image, valid, mask, _ = (array[..., ::step, ::step] for array in imagery.read(index, box))
    shade = np.where(mask < UNMAPPED, 1, 0.4) * valid  # Ground that is not taught is dark.
    axes.imshow(to_rgb(image, valid) * shade[..., None], extent=(box.x0, box.x1, box.y1, box.y0))
    for labels in dict.fromkeys([imagery.labels, imagery.moved]):
        polygons, classes = labels.polygons_in(imagery.mosaics[index], box.grown(2))
        shown = (classes > 0) & (classes < UNMAPPED)
        parts, owner = shapely.get_parts(polygons[shown], return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        given = labels is imagery.labels
        style = (
            {'colors': colour(classes[shown][owner[part]])}
            if given
            else {'colors': 'orange', 'linestyles': '--'}
        )
        lines = [shapely.get_coordinates(ring) for ring in rings]
        axes.add_collection(LineCollection(lines, linewidths=width, **style))
    axes.set(xlim=(box.x0, box.x1), ylim=(box.y1, box.y0))
    axes.set_axis_off()
    return axes
