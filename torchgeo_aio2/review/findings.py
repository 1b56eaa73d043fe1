"""What a round says about a map, in plain words, for its report and for the log."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from .. import tuning
from ..sources.offsets import describe
from .estimate import PRECISION, Estimate, estimate


def failures(run: dict[str, Any]) -> Iterator[str]:
    """Say why a round's additions cannot be trusted, if they cannot."""
    for row in (row for row in run['classes'] if row['corrected'] and 'taught' in row):
        (taught, hits, added), (unseen, finds, _) = row['taught'], row['unseen']
        _, held, new = row['holdout']
        if hits + finds < tuning.LEARNT_FINDS * (taught + unseen):
            yield (
                f'The model has learnt little about {row["name"]}: it finds only '
                f'{hits + finds:,} of the {taught + unseen:,} given objects. Check that the labels '
                'lie on the objects, and train longer.'
            )
        elif _falls_short(finds, unseen - finds, hits, taught - hits):
            yield (
                f'The model has memorised the map of {row["name"]}, or meets unfamiliar ground: '
                f'it finds {hits / taught:.0%} of the given objects that it was taught, but '
                f'{finds / unseen:.0%} of the others. It misses many objects. Map more, or use the '
                'default network and augmentation.'
            )
        elif new >= tuning.CLUSTER_OBJECTS and _falls_short(added, hits, new, held):
            yield (
                f'The model has memorised the map of {row["name"]}, gaps and all: it adds '
                f'{added:,} objects to the {hits:,} that it finds on taught ground, but {new:,} to '
                f'{held:,} on held-out ground. Unless the map has a large gap just there, start '
                'correction sooner with `trigger`.'
            )
    fitted, holdout = (run['training'].get(name, [])[-5:] for name in ('curve', 'unseen_curve'))
    if len(fitted) == len(holdout) == 5:
        # The teacher learns the missing objects too, so it fits a gappy map well only by rote.
        taught_iou, holdout_iou = np.mean(fitted), np.mean(holdout)
        if 0 < holdout_iou < tuning.MEMORISED_SHARE * taught_iou and taught_iou > tuning.ROTE_IOU:
            yield (
                f'The model has memorised the map: its IoU with the labels is {taught_iou:.0%} on '
                f'taught ground, but {holdout_iou:.0%} on held-out ground. It misses many objects. '
                'Map more, or use the default network and augmentation.'
            )
    if run['training'].get('learnt') is False:
        yield (
            'The model has learnt little: it fits its own labels hardly better than chance, so '
            'expect wrong additions. Check that the labels lie on the objects, and train longer.'
        )


def _falls_short(yes: int, no: int, other_yes: int, other_no: int) -> bool:
    """Say whether one share is far below another, and not by chance."""
    if not (yes + no and other_yes + other_no):
        return False
    shares = yes / (yes + no), other_yes / (other_yes + other_no)
    chance = fisher_exact([[yes, no], [other_yes, other_no]], 'less').pvalue
    return shares[0] < tuning.MEMORISED_SHARE * shares[1] and chance < 0.02


def estimates(run: dict[str, Any], additions: pd.DataFrame) -> dict[str, Estimate]:
    """Return the estimate for each corrected class, by its name.

    Args:
        run: A round's ``run`` row.
        additions: Its additions, with their present verdicts.
    """
    return {
        row['name']: estimate(
            additions[additions['class_id'] == row['id']], *row.get('unseen', [0, 0])[:2]
        )
        for row in run['classes']
        if row['corrected']
    }


def findings(
    run: dict[str, Any], additions: pd.DataFrame, labels: pd.DataFrame, removals: pd.DataFrame
) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each finding.

    Args:
        run: A round's ``run`` row.
        additions: Its additions, with their present verdicts.
        labels: Its given objects.
        removals: Its removals, with their present verdicts.
    """
    each = estimates(run, additions)
    for name, own in each.items():
        of = f' ({name})' if len(each) > 1 else ''
        yield f'Found{of}', ' '.join(_found(own))
        if own.additions or own.missing:
            yield f'Likely missed{of}', ' '.join(_missed(own, name, run))
    waiting = additions.reindex(columns=['sample', 'verdict']).query(
        'sample == 1 and verdict == "pending"'
    )
    if len(waiting):
        text = 'The best additions say nothing about the rest. For a fair count, review the random'
        yield (
            'Review first',
            f'{text} layer "sample" in QGIS, of which {len(waiting):,} are pending. Then run '
            '"torchgeo-aio2 report".',
        )
    if run['training'].get('aligned'):
        moves = labels.loc[labels['origin'] == 'given', ['dx_m', 'dy_m']].to_numpy(float)
        yield 'Offset', describe(np.nan_to_num(moves), run['coordinates'] == 'map')
    else:
        yield 'Offset', 'It was not measured.'
    counts = removals['verdict'].value_counts()
    text = (
        f'The model does not see {len(removals):,} of the given objects, which may be gone. Of '
        f'those, {counts.get("accept", 0):,} are accepted and {counts.get("pending", 0):,} pending.'
    )
    yield 'Removals', text if len(removals) else 'None is proposed.'


def _found(own: Estimate) -> Iterator[str]:
    low, likely, high = own.right
    yield f'There are {own.additions:,} additions, and {own.judged:,} verdicts on them.'
    if not own.additions:
        return
    if own.unknown:
        yield f'No verdict says yet how good {own.unknown:,} of them are.'
        if own.judged:
            yield f'From {low:,} to {high:,} are right.'
    else:
        yield (
            f'About {likely:,} are right ({low:,} to {high:,}).'
            if low < high
            else f'{low:,} are right.'
        )
    if own.min_score is not None:
        score = math.floor(own.min_score * 1e4) / 1e4
        yield f'From --min-score {score:g}, about {PRECISION:.0%} are right.'
    elif own.judged:
        yield f'No --min-score is known to give {PRECISION:.0%} precision.'


def _missed(own: Estimate, name: str, run: dict[str, Any]) -> Iterator[str]:
    if own.recall is None or own.missing is None:
        yield 'This is unknown: no given object lies on ground that was held out of training.'
        return
    unseen, found, _ = next(row['unseen'] for row in run['classes'] if row['name'] == name)
    low, likely, high = own.missing
    yield (
        f'The model finds {found:,} of the {unseen:,} given objects that it was not taught, so it '
        f'misses {1 - own.recall[2]:.0%} to {1 - own.recall[0]:.0%} of such objects.'
    )
    if not found:
        yield 'How many the map lacks is unknown.'
    elif own.unknown:
        yield f'The map lacks {f"from {low:,}" if low else "up"} to {high:,} objects.'
        yield 'More verdicts will narrow that.'
    else:
        yield f'The map lacks about {likely:,} objects (90% interval: {low:,} to {high:,}).'
