"""From a Predictor and sources to a round of review files, a chunk of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame
from torch import distributed

from ..data.process import world_and_rank
from ..methods.aio2 import CorrectionRule
from ..review.estimate import review_sample
from ..review.fitting import on_imagery
from ..review.identity import stable_uids, without_rejected
from ..review.inputs import ExportInputs
from ..review.removals import propose_removals
from ..review.writer import Layers, new_round, write_round
from ..sources import CLASS_INDEX, LabelledImagery, PolygonIndex, spool
from ..sources.geometry import ground_area
from ..sources.offsets import Offsets
from ..sources.spool import Spool, in_chunks
from .candidates import CandidateExtractor, PolygonOptions
from .drafting import best_first, rank_keys
from .executors import BLOCKS, Workers, finished_blocks
from .finds import count_finds
from .given import KnownLabels, with_class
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
    workers: Workers = Workers(),  # noqa: B008 - It is frozen.
) -> tuple[Path, int] | None:
    """Find what the labels lack, and write it for review.

    Args:
        window: A Predictor, and how it is run over the imagery.
        inputs: The imagery, its labels and the verdicts so far.
        rule: What may be added over what.
        options: How predictions become polygons.
        directory: The folder of the rounds.
        run: What the review file records about the model.
        measure: Finds the offsets of a set's labels; without it, none is moved.
        workers: Who searches the blocks.

    Returns:
        The new GeoPackage, and the number of additions. Every rank must call this; all but the
        first get None.
    """
    classes, first = window.predictor.classes, inputs.mosaics[0]
    offsets = _measured(inputs.imagery_sets, measure) if measure else []
    known = KnownLabels(inputs, rule.background_class, offsets)
    extractor = CandidateExtractor(window, rule, options, first, known.index)

    with finished_blocks(directory / BLOCKS / extractor.key()) as folder:
        found = in_chunks(extractor.search(inputs.imagery_sets, workers, folder))
        additions = Spool(_named(rows, inputs, classes, directory) for rows in found)
        if world_and_rank()[1]:
            return None
        additions = _merge_sorted(additions, first.pixel_size)

        presence, taught = extractor.presence, window.predictor.profile.ground
        given = ((on_imagery(rows), presence.probability[rows.index]) for rows in known.of_map())
        counts = count_finds(given, additions, taught, inputs.mosaics, len(classes))
        summary = [a | b for a, b in zip(extractor.class_summary, counts, strict=True)]
        run = run | {'classes': summary, 'training': run['training'] | {'aligned': bool(offsets)}}
        absent = (with_class(rows, classes) for rows in known.of_map())
        removals = propose_removals(
            absent, presence.absence(), inputs.removals, first.georeferenced
        )
        labels = (with_class(rows, classes) for rows in known.chunks)

        with new_round(directory) as path:
            layers = Layers(_with_sample(additions), labels, removals, known.index, known.map_rows)
            write_round(path, inputs, layers, run)
            if options.corrected_mask:
                added = PolygonIndex(additions, CLASS_INDEX)
                write_corrected_masks(
                    inputs.imagery_sets, added, classes, path.with_suffix('.masks')
                )
    return directory / path.name, additions.rows


def _measured(
    imagery_sets: list[LabelledImagery], measure: Callable[[LabelledImagery], Offsets]
) -> list[Offsets]:
    """Measure each set's offsets on the first rank, and move its labels on all."""
    world, rank = world_and_rank()
    offsets: list[Any] = [None if rank else measure(imagery) for imagery in imagery_sets]
    if world > 1:
        distributed.broadcast_object_list(offsets)
    for imagery, found in zip(imagery_sets, offsets, strict=True):
        imagery.move_labels(found)
    return offsets


def _named(
    rows: GeoDataFrame, inputs: ExportInputs, classes: list[dict], directory: Path
) -> GeoDataFrame:
    """Give additions the fields of their layer."""
    first = inputs.mosaics[0]
    rows = best_first(rows, first.pixel_size)
    rows = with_class(without_rejected(rows, inputs.decided, first.georeferenced), classes)
    rows = rows.assign(verdict='pending', note=None, area_m2=ground_area(rows.geometry))
    return rows.assign(uid=stable_uids(rows, inputs.mosaics, directory, inputs.reviews))


def _merge_sorted(chunks: Spool, pixel: float) -> Spool:
    """Sort chunks that are sorted one by one, by dealing their rows out to new chunks."""
    if len(chunks) == 1:
        return chunks
    keys = np.hstack([rank_keys(own, pixel) for own in chunks])
    ranks, start = np.lexsort(keys).argsort(), 0
    piles = [Spool(in_memory=False) for _ in range(0, len(ranks), spool.CHUNK_ROWS)]
    for rows in chunks:
        rows = rows.set_axis(ranks[start : start + len(rows)])
        for number, own in rows.groupby(rows.index // spool.CHUNK_ROWS):
            piles[number].append(own)
        start += len(rows)
    return Spool(pd.concat(pile).sort_index() for pile in piles)


def _with_sample(chunks: Iterable[GeoDataFrame]) -> Iterator[GeoDataFrame]:
    marks, start = review_sample(pd.concat(rows[['class_id']] for rows in chunks)), 0
    for rows in chunks:
        yield rows.assign(sample=marks[start : start + len(rows)])
        start += len(rows)
