"""TorchGeo's segmentation metrics, from one confusion matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from ..errors import InputError
from ..methods.metrics import confusion_matrix, predicted_classes, torchgeo_scores
from ..sources import IGNORE


class Scores(Metric):
    """Accuracy, precision, recall, F1 and IoU: overall, averaged and for each class."""

    full_state_update = False
    matrix: Tensor

    def __init__(
        self, prefix: str, num_classes: int, binary: bool, names: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        self.prefix, self.num_classes, self.binary, self.names = prefix, num_classes, binary, names
        self.add_state('matrix', torch.zeros(num_classes + 1, num_classes, dtype=torch.long), 'sum')

    def update(self, logits: Tensor, labels: Tensor) -> None:
        predicted = predicted_classes(logits.detach())
        self.matrix += confusion_matrix(predicted, labels, self.num_classes, IGNORE)

    def compute(self) -> dict[str, Tensor]:
        if self.matrix[-1].any():
            raise InputError(
                f'The masks hold classes outside 0 to {self.num_classes - 1}. Raise num_classes, '
                'or set ignore_index to the value that marks unlabelled pixels.'
            )
        scores = torchgeo_scores(self.matrix[:-1], self.binary, self.names)
        return {self.prefix + name: value for name, value in scores.items()}
