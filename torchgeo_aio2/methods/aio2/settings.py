"""The settings of correction, with their defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ...errors import InputError, check_choice
from .o2c import check_filter_size
from .rule import Conflict, CorrectionRule
from .targets import Boundary, PseudoLabelTargets
from .triggers import ACTTracker

Trigger = Literal['act', 'plateau', 'never']
Network = Literal['teacher', 'student']
Base = Literal['iter', 'epoch']
Align = bool | Literal['auto']
Instances = bool | Literal['auto'] | list[int]


@dataclass(frozen=True)
class Settings:
    """The correction settings; see the same arguments of :class:`AIO2Segmentation`."""

    alpha: float = 0.999
    trigger: Trigger | int = 'plateau'
    act_window_sizes: Sequence[int] = (10, 20, 30, 40)
    checkpoint_every_n_epochs: int = 5
    act_checkpoint_dir: str | None = None
    correct_model: Network = 'teacher'
    correct_base: Base = 'iter'
    classes_to_correct: Sequence[int] | None = None
    background_class: int | None = None
    conflict_resolution: Conflict = 'priority_order'
    o2c_threshold: float = 0.5
    o2c_confident: bool = True
    o2c_filter_size: int = 3
    o2c_boundary: Boundary = 'ignore'
    o2c_near_weight: float = 2.0
    o2c_ignore_touching: bool = True
    predict_with: Network = 'teacher'
    instances: Instances = False
    align: Align = 'auto'
    max_shift: float | None = None

    def __post_init__(self) -> None:
        choices = {
            'correct_model': Network,
            'correct_base': Base,
            'conflict_resolution': Conflict,
            'o2c_boundary': Boundary,
            'predict_with': Network,
        }
        for name, kind in choices.items():
            check_choice(name, getattr(self, name), kind)
        is_epoch = type(self.trigger) is int and self.trigger >= 0
        if not is_epoch and self.trigger not in get_args(Trigger):
            raise InputError(
                f'trigger={self.trigger!r} must be a number of warm-up epochs, or one of '
                f'{get_args(Trigger)}.'
            )
        if self.instances != 'auto' and not isinstance(self.instances, bool | list):
            raise InputError(f'instances={self.instances!r} must be auto, true, false or a list.')
        if self.align not in ('auto', True, False):
            raise InputError(f'align={self.align!r} must be auto or false.')
        if self.max_shift is not None and not self.max_shift > 0:
            raise InputError(f'max_shift={self.max_shift} must be positive; or set `align: false`.')
        for name in ('checkpoint_every_n_epochs', 'o2c_near_weight'):
            if getattr(self, name) < 1:
                raise InputError(f'{name}={getattr(self, name)} must be at least 1.')
        check_filter_size(self.o2c_filter_size, 'o2c_filter_size')
        ACTTracker(self.act_window_sizes)

    @property
    def has_rule(self) -> bool:
        """Whether the settings say what may be added; plain training needs no rule."""
        return self.background_class is not None or self.classes_to_correct is not None

    @property
    def pseudo_labels(self) -> PseudoLabelTargets:
        """How additions enter the loss."""
        return PseudoLabelTargets(
            self.o2c_boundary, self.o2c_filter_size, self.o2c_near_weight, self.o2c_ignore_touching
        )

    def rule(self, num_classes: int, ignore_index: int | None) -> CorrectionRule:
        """Build and check the correction rule.

        Args:
            num_classes: The number of classes, the background included; 2 for a binary task.
            ignore_index: The label of pixels that never change.
        """
        if not self.has_rule:
            raise InputError(
                'These labels have no known background class. Set background_class to the class '
                'that missed objects were left as, or classes_to_correct to the classes that may '
                'replace each other.'
            )
        others = [c for c in range(num_classes) if c not in (self.background_class, ignore_index)]
        classes = others if self.classes_to_correct is None else list(self.classes_to_correct)
        rule = CorrectionRule(
            classes,
            self.background_class,
            self.o2c_threshold,
            self.conflict_resolution,
            ignore_index,
        )
        rule.check(num_classes)
        return rule
