"""From a Predictor and sources to a round of review files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from geopandas import GeoDataFrame

from ..data.process import world_and_rank
from ..methods.aio2 import CorrectionRule
from ..review.estimate import review_sample
from ..review.fitting import on_imagery
from ..review.identity import stable_uids, without_rejected
from ..review.inputs import ExportInputs
from ..review.removals import propose_removals
from ..review.writer import new_round, write_round
from ..sources import LabelledImagery
from ..sources.offsets import Offsets
from .candidates import CandidateExtractor, PolygonOptions
from .finds import count_finds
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
    measure: Callable[[LabelledImagery], Offsets] | None = None,
) -> tuple[Path, GeoDataFrame] | None:
    """Find what the labels lack, and write it for review.

    Args:
        window: A Predictor, and how it is run over the imagery.
        inputs: The imagery, its labels and the verdicts so far.
        rule: What may be added over what.
        options: How predictions become polygons.
        directory: The folder of the rounds.
        run: What the review file records about the model.
        measure: Finds the offsets of a set's labels; without it, none is moved.

    Returns:
        The new GeoPackage and its additions. Every rank must call this; all but the first get None.
    """
    classes = window.predictor.classes
    offsets = list(map(measure, inputs.imagery_sets)) if measure and not world_and_rank()[1] else []
    for imagery, found in zip(inputs.imagery_sets, offsets, strict=False):
        imagery.move_labels(found)
    labels, first = known_labels(inputs, rule.background_class, offsets), inputs.mosaics[0]
    aligned = on_imagery(labels)
    extractor = CandidateExtractor(window, rule, options, first, aligned)
    if (additions := extractor.run(inputs.imagery_sets)) is None:
        return None
    additions = without_rejected(additions, inputs.decided, first.georeferenced)
    additions = with_class(additions, classes).assign(verdict='pending', note=None)
    additions['uid'] = stable_uids(additions, inputs.mosaics, directory, inputs.reviews)
    taught = window.predictor.profile.ground
    shown = extractor.presence.probability[: labels.attrs['map_rows']]
    counts = count_finds(
        aligned.iloc[: len(shown)], shown, additions, taught, inputs.mosaics, len(classes)
    )
    run = run | {'classes': [a | b for a, b in zip(extractor.class_summary, counts, strict=True)]}
    additions['sample'] = review_sample(additions)
    labels = with_class(labels, classes)
    removals = propose_removals(
        labels, extractor.presence.absence(), inputs.removals, first.georeferenced
    )
    run['training'] = run['training'] | {'aligned': bool(offsets)}
    with new_round(directory) as path:
        write_round(path, inputs, additions, labels, removals, run)
        if options.corrected_mask:
            folder = path.with_suffix('.masks')
            write_corrected_masks(inputs.imagery_sets, additions, classes, folder)
    return directory / path.name, additions
