"""The parts of AIO2: teacher, trigger, object correction and its targets."""

from .calibration import Calibration
from .o2c import cut_reach, missed_objects
from .rule import Conflict, CorrectionRule
from .settings import Settings
from .targets import Boundary
from .teacher import MeanTeacherWrapper
from .triggers import ACTTracker, has_learnt, on_plateau
