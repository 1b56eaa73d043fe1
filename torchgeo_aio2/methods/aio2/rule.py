"""Which classes may be added to the labels, and over what."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Literal

from ...errors import InputError, check_choice
from ..arrays import Array

Conflict = Literal['priority_order', 'teacher_confidence']


@dataclass(frozen=True)
class CorrectionRule:
    """Which classes may be added to the labels, and which pixels they may replace.

    Attributes:
        classes: The classes to add, in order of priority.
        background_class: The only class whose pixels may change. With None, those of
            *classes* may.
        threshold: The score above which a pixel belongs to a predicted object.
        conflict_resolution: Which class gets a pixel that several propose.
        ignore_index: The label of pixels that never change.
        unmapped: The label of pixels that nobody has mapped, which may change too.
    """

    classes: Sequence[int]
    background_class: int | None = None
    threshold: float = 0.5
    conflict_resolution: Conflict = 'priority_order'
    ignore_index: int | None = 255
    unmapped: int | None = None

    def check(self, num_classes: int) -> None:
        """Refuse a rule that is out of range, or under which no pixel could change."""
        classes, background = list(self.classes), self.background_class
        usable = set(range(min(num_classes, 255))) - {self.ignore_index}
        span = f'classes from 0 to {num_classes - 1} that are not ignored'
        if not classes or not set(classes) <= usable or len(set(classes)) < len(classes):
            raise InputError(f'classes_to_correct={classes} must list different {span}.')
        if background is not None and background not in usable:
            raise InputError(f'background_class={background} must be one of the {span}.')
        if background in classes:
            raise InputError(
                f'classes_to_correct={classes} holds background_class={background}, over which '
                'objects are added. Take it out of the list.'
            )
        if background is None and len(classes) == 1:
            raise InputError(
                f'With classes_to_correct={classes} and no background_class no pixel can change. '
                'Set background_class to the class that missed objects were left as.'
            )
        if not 0 < self.threshold < 1:
            raise InputError(f'o2c_threshold={self.threshold} must be between 0 and 1.')
        check_choice('conflict_resolution', self.conflict_resolution, Conflict)

    @property
    def replaceable(self) -> Sequence[int]:
        """The given classes whose pixels may change."""
        known = self.classes if self.background_class is None else [self.background_class]
        return known if self.unmapped is None else [*known, self.unmapped]

    def free(self, labels: Array) -> Array:
        """Mark the pixels of a replaceable class, in a boolean array of the labels' shape."""
        return reduce(or_, (labels == c for c in self.replaceable))
