"""What a network needs to know about its data."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from ..sources.levels import Level
from ..tuning import FEW_OBJECTS, MANY_OBJECTS


@dataclass(frozen=True)
class DataProfile:
    """The facts from which a network is built, and against which later data is checked.

    Whatever a data module cannot tell is None.

    Attributes:
        raw: Whether samples hold the files' own values. A stock data module normalises them.
        in_channels: The number of bands.
        classes: The ``id`` on export, ``name`` and label ``value`` of each class.
        mean: What normalising subtracts from each band.
        std: What it then divides by.
        band_names: Each band's description, file name or colour.
        value_range: The lowest and the highest value in the sample that gave the statistics.
        dtype: The imagery's type.
        scaled: Whether the scale and offset that files declare are applied.
        resolution: A pixel's side on the ground, in metres.
        resolutions: The least and the greatest, over all mosaics.
        patch_size: A training patch's height and width.
        pixels: The labelled ground that is trained on.
        objects: The number of given objects.
        styles: For each class that has objects, the fields of its ``ClassStyle``.
        ground: The outlines of the mosaics that are trained on and of what is held out of them: a
            ``crs``, and the lists ``wkb`` (hexadecimal), ``source`` and ``holdout``.
        has_background: Whether class 0 is the background, which no polygon covers.
        reviewed: Whether verdicts amend the labels.
        fingerprint: A digest of the imagery, labels and verdicts.
        class_index: The class of each label value. Checkpoints do not keep it.
    """

    raw: bool = False
    in_channels: int | None = None
    classes: list[dict[str, Any]] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    band_names: list[str] | None = None
    value_range: list[float] | None = None
    dtype: str | None = None
    scaled: bool = False
    resolution: float | None = None
    resolutions: list[float] | None = None
    patch_size: list[int] | None = None
    pixels: int | None = None
    objects: int | None = None
    styles: dict[int, dict[str, Any]] | None = None
    ground: dict[str, Any] | None = None
    has_background: bool = False
    reviewed: bool = False
    fingerprint: str | None = None
    class_index: dict[Any, int] = field(default_factory=dict)

    @property
    def scarcity(self) -> float:
        """From 0 for many given objects to 1 for so few that a network can memorise them."""
        objects = np.log([self.objects or MANY_OBJECTS, FEW_OBJECTS, MANY_OBJECTS])
        return float(np.interp(objects[0], objects[1:], (1, 0)))

    def level(self, name: str) -> Level | None:
        """Describe the values of the files, if that is known; *name* is for messages."""
        if not (self.raw and self.mean and self.std and self.value_range):
            return None
        return Level(name, self.dtype, self.mean, self.std, self.value_range)

    def state_dict(self) -> dict[str, Any]:
        """Return plain values for a checkpoint."""
        return asdict(self) | {'class_index': {}}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> 'DataProfile':
        """Read :meth:`state_dict`, of which the earliest checkpoints have only a part."""
        known = {f.name: state[f.name] for f in fields(cls) if f.name in state}
        known.setdefault('raw', state['classes'] is not None)
        return cls(**known)
