"""Online object-wise correction (O2C): the objects that labels miss, and corrected targets."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import ior, or_
from typing import NamedTuple

import torch
from torch import Tensor, as_tensor

from ...errors import InputError
from ..arrays import Array, as_bytes, library, native, overlaid, places, zeros
from ..components import Components
from ..morphology import box_count, dilate, opening
from .rule import Conflict, CorrectionRule


class MissedObjects(NamedTuple):
    """What :func:`missed_objects` finds. Maps are ``(B, H, W)``.

    Attributes:
        added: uint8; 1 + the class to add, or 0.
        free: The pixels that were allowed to change.
        objects: The number of objects added, for each of the rule's classes. Cutting does
            not count them.
        faint: Objects that were not added for lack of a confident pixel, if *certain* was given.
    """

    added: Tensor
    free: Tensor
    objects: Tensor | None = None
    faint: Tensor | None = None


def missed_objects(
    labels: Tensor,
    scores: Tensor,
    rule: CorrectionRule,
    fixed: Tensor | None = None,
    *,
    cut_radius: int | None = None,
    certain: Tensor | None = None,
) -> MissedObjects:
    """Find the predicted objects that the labels lack.

    Args:
        labels: Given classes, ``(B, H, W)``.
        scores: Class scores, ``(B, C, H, W)``.
        rule: What may be added over what.
        fixed: Pixels that must not change, ``(B, H, W)``.
        cut_radius: What becomes of a prediction that overlaps a label of its class. With
            None it is dropped, as in the paper. Otherwise the label is cut out of it, and so
            are slivers along the cut in which no box of this radius fits. A pixel's result
            then depends on nothing further away than :func:`cut_reach`.
        certain: Confident pixels, ``(B, H, W)``. If given, an object needs one to be added.
            This does not apply when cutting.
    """
    score = native(scores.float())
    xp = library(score)
    given = xp.asarray(native(labels), dtype=xp.int16)  # Passes over int64 would be slower.
    free = rule.free(given)
    if fixed is not None:
        fixed = fixed.bool().reshape(labels.shape)
        free &= ~native(fixed)
    predicted = [score[:, c] > rule.threshold for c in rule.classes]

    if cut_radius is not None:
        taken = [labels == c if fixed is None else (labels == c) | fixed for c in rule.classes]
        cut = [_cut(as_tensor(p), t, cut_radius) for p, t in zip(predicted, taken, strict=True)]
        return MissedObjects(_settle(cut, scores, rule) * as_tensor(free), as_tensor(free))

    confirmed = [mask & (given == c) for c, mask in zip(rule.classes, predicted, strict=True)]
    codes, anywhere, labelled = _planes(predicted, confirmed, rule)
    components, addable = Components(codes), anywhere & free
    mapped, candidates = components.meeting(labelled), places(addable)
    ids = components.at(candidates)
    # A table by component: 1 + the class that it adds, or 0.
    adds = zeros(components.count + 1, 'uint8', given)
    # One class's code is an array too: assigning a number would wait for the GPU.
    adds[ids] = codes.take(candidates) if len(predicted) > 1 else adds[:1] + (rule.classes[0] + 1)
    adds *= ~mapped

    def paint(table: Array) -> Tensor:
        planes = zeros(math.prod(codes.shape), 'uint8', given)
        planes[candidates] = table[ids]
        return as_tensor(planes.reshape(codes.shape))

    faint = None
    if certain is not None:
        convincing = components.meeting(addable & native(certain))
        faint, adds = paint(adds * ~convincing).amax(0).bool(), adds * convincing
    objects = torch.stack([as_tensor((adds == c + 1).sum()) for c in rule.classes])
    kept = paint(adds)
    added = kept[0] if len(kept) == 1 else _settle(list(kept.bool()), scores, rule)
    return MissedObjects(added, as_tensor(free), objects, faint)


def cut_reach(cut_radius: int) -> int:
    """Return the distance in pixels up to which neighbours affect a result when cutting."""
    return 2 * cut_radius + 1


def _cut(predicted: Tensor, taken: Tensor, radius: int) -> Tensor:
    rest = predicted & ~taken
    # Away from labels nothing is a sliver, so small and thin objects stay whole there.
    return opening(rest, radius) | (rest & ~dilate(predicted & taken, cut_reach(radius)))


def _planes(
    predicted: list[Array], confirmed: list[Array], rule: CorrectionRule
) -> tuple[Array, Array, Array]:
    """Put the classes on one plane or, if their predictions overlap, on one each.

    Returns:
        As ``(planes, B, H, W)``: the codes to label, where they are not 0, and *confirmed*.
    """
    if len(predicted) == 1:
        return predicted[0][None], predicted[0][None], confirmed[0][None]
    xp, anywhere = library(predicted[0]), reduce(or_, predicted)
    codes = (as_bytes(mask) * (c + 1) for c, mask in zip(rule.classes, predicted, strict=True))
    if sum(map(xp.count_nonzero, predicted)) > xp.count_nonzero(anywhere):
        return xp.stack(list(codes)), xp.stack(predicted), xp.stack(confirmed)
    return reduce(ior, codes)[None], anywhere[None], reduce(or_, confirmed)[None]


def _settle(proposals: list[Tensor], scores: Tensor, rule: CorrectionRule) -> Tensor:
    """Resolve pixels that several classes propose; return uint8 1 + the class, or 0."""
    added = torch.zeros_like(proposals[0], dtype=torch.uint8)
    best = torch.zeros_like(scores[:, 0])
    for c, proposal in zip(rule.classes, proposals, strict=True):
        if rule.conflict_resolution == 'priority_order':
            wins = proposal & ~added.bool()
        else:
            wins = proposal & (scores[:, c] > best)
            best = torch.where(wins, scores[:, c], best)
        added = added * ~wins + wins.view(torch.uint8) * (c + 1)
    return added


def check_filter_size(size: int, name: str = 'filter_size') -> None:
    """Refuse a box filter that has no centre pixel.

    Args:
        size: Its side in pixels: positive and odd, or -1 for no filter.
        name: The setting that gave it, for the message.
    """
    if size != -1 and (size < 1 or size % 2 == 0):
        raise InputError(f'{name}={size} must be a positive odd number, such as 5, or -1 for none.')


def hard_labels(
    labels: Tensor, missed: MissedObjects, rule: CorrectionRule, filter_size: int = -1
) -> Tensor:
    """Return hard pseudo-labels: a copy of the labels with the additions written over them.

    Args:
        labels: Given classes, ``(B, H, W)``.
        missed: The additions, from :func:`missed_objects`.
        rule: The rule with which they were found.
        filter_size: Odd size of a box; an added pixel is kept only if additions of its class fill
            most of the box around it. -1 keeps all.
    """
    added = missed.added
    if filter_size > 1:
        solid = torch.zeros_like(missed.free)
        for c in rule.classes:
            mask = added == c + 1
            solid |= mask & (box_count(mask, filter_size) > filter_size**2 // 2)
        added = added * solid
    codes = native(added)
    return as_tensor(overlaid(native(labels), codes - 1, codes != 0))


def soft_labels(
    target: Tensor, missed: MissedObjects, rule: CorrectionRule, filter_size: int
) -> Tensor:
    """Return soft pseudo-labels: the box mean of the additions, blended into the target.

    Args:
        target: The given labels as a class distribution, ``(B, C, H, W)``, as is the result.
        missed: The additions, from :func:`missed_objects`; only its ``free`` pixels change.
        rule: The rule with which they were found.
        filter_size: Odd size of the box in pixels; 1 for no blur.
    """
    counts = [box_count(missed.added == c + 1, filter_size) * missed.free for c in rule.classes]
    area = filter_size**2
    blended = target * ((area - sum(counts[1:], counts[0])) / area)[:, None]
    for c, count in zip(rule.classes, counts, strict=True):
        blended[:, c] += count / area
    return blended


@torch.no_grad()
def online_object_correction(
    noisy_hard: Tensor,
    teacher_probs: Tensor,
    classes_to_correct: Sequence[int],
    conflict_resolution: Conflict = 'priority_order',
    filter_size: int = -1,
    *,
    background_class: int | None = None,
    ignore_index: int | None = 255,
    fixed: Tensor | None = None,
    threshold: float = 0.5,
) -> Tensor:
    """Add to the labels each predicted object that overlaps no label of its class.

    Args:
        noisy_hard: Given classes, ``(H, W)`` or ``(B, H, W)``.
        teacher_probs: Scores, ``(C, H, W)`` or ``(B, C, H, W)``; ``[1 - p, p]`` for a binary task.
        classes_to_correct: The classes to add, in order of priority.
        conflict_resolution: Which class gets a pixel that several propose: the first in the
            list (``priority_order``) or the more probable (``teacher_confidence``).
        filter_size: Odd size of the box that erodes additions, or -1 for none.
        background_class: The only class whose pixels may change. With None, those of
            *classes_to_correct* may.
        ignore_index: The label of pixels that never change.
        fixed: Further pixels that must not change, shaped as *noisy_hard*.
        threshold: The score above which a pixel belongs to a predicted object.

    Returns:
        New hard labels of the input's shape, dtype and device.

    Raises:
        InputError: If shapes disagree, or the settings are wrong or can change nothing.
    """
    shape = tuple(teacher_probs.shape)
    if (
        len(shape) not in (3, 4)
        or shape[:-3] + shape[-2:] != noisy_hard.shape
        or (fixed is not None and fixed.shape != noisy_hard.shape)
    ):
        raise InputError(
            f'noisy_hard {tuple(noisy_hard.shape)} and fixed must be (H, W) with teacher_probs '
            f'{shape} as (C, H, W), or the same with a batch axis first.'
        )
    rule = CorrectionRule(
        classes_to_correct, background_class, threshold, conflict_resolution, ignore_index
    )
    rule.check(shape[-3])
    check_filter_size(filter_size)
    labels = noisy_hard.reshape(-1, *shape[-2:])
    scores = teacher_probs.reshape(-1, *shape[-3:])
    missed = missed_objects(labels, scores, rule, fixed)
    return hard_labels(labels, missed, rule, filter_size).reshape(noisy_hard.shape)
