"""From a Predictor and sources to a round of review files."""

from pathlib import Path
from typing import Any

from geopandas import GeoDataFrame

from ..methods.aio2 import CorrectionRule
from ..review.identity import stable_uids, without_rejected
from ..review.inputs import ExportInputs
from ..review.writer import new_round, write_round
from .candidates import CandidateExtractor, PolygonOptions
from .given import known_labels, with_class
from .rasters import write_corrected_masks
from .windows import SlidingWindow


def export_corrections(
    window: SlidingWindow,
    inputs: ExportInputs,
    rule: CorrectionRule,
    options: PolygonOptions,
    directory: Path,
    run: dict[str, Any],
) -> tuple[Path, GeoDataFrame] | None:
    """Find what the labels lack, and write it for review.

    Args:
        window: A Predictor, and how it is run over the imagery.
        inputs: The imagery, its labels and the verdicts so far.
        rule: What may be added over what.
        options: How predictions become polygons.
        directory: The folder of the rounds.
        run: What the review file records about the model.

    Returns:
        The new GeoPackage and its additions. Every rank must call this; all but the first get None.
    """
    classes = window.predictor.classes
    labels = known_labels(inputs, rule.background_class)
    extractor = CandidateExtractor(window, rule, options, inputs.mosaics[0], labels)
    if (additions := extractor.run(inputs.imagery_sets)) is None:
        return None
    additions = without_rejected(additions, inputs.decided, inputs.mosaics[0].georeferenced)
    additions = with_class(additions, classes).assign(verdict='pending', note=None)
    additions['uid'] = stable_uids(additions, inputs.mosaics, directory, inputs.reviews)
    run = run | {'classes': extractor.class_summary}
    with new_round(directory) as path:
        write_round(path, inputs, additions, with_class(labels, classes), run)
        if options.corrected_mask:
            folder = path.with_suffix('.masks')
            write_corrected_masks(inputs.imagery_sets, additions, classes, folder)
    return directory / path.name, additions
