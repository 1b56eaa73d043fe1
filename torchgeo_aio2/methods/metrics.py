"""Scores from a confusion matrix, which costs a hundredth of computing each by itself."""

from collections.abc import Sequence

import torch
from torch import Tensor


def predicted_classes(logits: Tensor) -> Tensor:
    """Turn ``(B, C, H, W)`` logits into ``(B, H, W)`` classes."""
    # On a CPU, max is ten times faster than argmax.
    return (logits[:, 0] > 0).long() if logits.shape[1] == 1 else logits.max(1).indices


def confusion_matrix(
    predicted: Tensor, labels: Tensor, num_classes: int, ignore_index: int | None
) -> Tensor:
    """Count pixels by label (rows) and prediction (columns).

    Args:
        predicted: int64 class indices, ``(B, H, W)``.
        labels: Given classes of the same shape.
        num_classes: The number of classes; 2 for a binary task.
        ignore_index: The label of pixels that are not counted.

    Returns:
        int64 ``(num_classes + 1, num_classes)``; the last row counts labels that are out of range.
    """
    rows = labels.long().clamp(-1, num_classes).remainder(num_classes + 1)
    if ignore_index is not None:
        rows = rows.masked_fill_(labels == ignore_index, num_classes + 1)
    cells = (rows * num_classes + predicted).flatten()
    # Unlike bincount, this does not wait for the GPU.
    counts = cells.new_zeros((num_classes + 2) * num_classes)
    counts.scatter_add_(0, cells, cells.new_ones(1).expand_as(cells))
    return counts.view(-1, num_classes)[:-1]


def class_scores(matrix: Tensor) -> dict[str, Tensor]:
    """Score each class of a square confusion matrix, under torchmetrics' names."""
    return _scores(matrix.diag(), matrix.sum(1), matrix.sum(0))


def omission_proof_score(matrix: Tensor, background_class: int | None) -> Tensor:
    """Return the geometric mean of precision and recall, averaged over the object classes.

    If objects are left out of the labels at random, that scales any model's precision alike and
    leaves its recall alone. So this ranks models as complete labels would, which IoU does not.

    Args:
        matrix: A square confusion matrix, with labels as rows.
        background_class: The class to leave out of the average, as are those with no labels.
    """
    each, counted = class_scores(matrix), matrix.sum(1) > 0
    if background_class is not None:
        counted[background_class] = False
    return (each['Precision'] * each['Recall']).sqrt()[counted].sum() / counted.sum().clamp_min(1)


def _scores(hits: Tensor, true: Tensor, predicted: Tensor) -> dict[str, Tensor]:
    return {
        'Accuracy': hits / true.clamp_min(1),
        'Precision': hits / predicted.clamp_min(1),
        'Recall': hits / true.clamp_min(1),
        'F1Score': 2 * hits / (true + predicted).clamp_min(1),
        'JaccardIndex': hits / (true + predicted - hits).clamp_min(1),
    }


def torchgeo_scores(
    matrix: Tensor, binary: bool, names: Sequence[str] | None = None
) -> dict[str, Tensor]:
    """Compute the metrics of TorchGeo's segmentation task, under its names.

    Args:
        matrix: A square confusion matrix, with labels as rows.
        binary: Whether to score class 1 alone (accuracy: all pixels), with no classwise entries.
        names: The suffixes of the classwise entries; default the class indices.
    """
    each = class_scores(matrix)
    overall = _scores(matrix.trace(), matrix.sum(), matrix.sum())
    occurs = (matrix.sum(0) + matrix.sum(1)) > 0
    result: dict[str, Tensor] = {}
    for metric, values in each.items():
        if binary:
            score = overall[metric] if metric == 'Accuracy' else values[1]
            result |= {f'Overall{metric}': score, f'Average{metric}': score}
            continue
        result[f'Overall{metric}'] = overall[metric]
        result[f'Average{metric}'] = (values * occurs).sum() / occurs.sum().clamp_min(1)
        for name, value in zip(names or range(len(values)), torch.unbind(values), strict=True):
            result[f'Classwise{metric}_{name}'] = value
    return result
