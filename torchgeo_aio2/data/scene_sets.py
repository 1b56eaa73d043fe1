"""The scenes of each setting that names imagery, made to fit each other and a checkpoint."""

from ..sources.finding.scenes import in_order, require_alike
from ..sources.levels import Level, levels, require_same_range
from ..sources.mosaics import make_mosaics
from ..sources.resampling import within_resolutions
from ..sources.scenes import Images, Scene
from .profile import DataProfile
from .reader import Labels, SourceReader

TRAINED = 'the imagery that the checkpoint was trained on'


class SceneSets:
    """Finds each setting's scenes once.

    Attributes:
        trained: The data of the checkpoint that the imagery is for, if any.
    """

    def __init__(self, reader: SourceReader) -> None:
        self.reader = reader
        self.trained: DataProfile | None = None
        self._found: dict[str, list[Scene]] = {}
        self._fitted: dict[str, list[Scene]] = {}

    @property
    def scaled(self) -> bool:
        """Whether a declared scale and offset apply; earlier checkpoints learnt stored values."""
        return self.trained is None or self.trained.scaled

    def named(self, images: Images, argument: str, labels: Labels | None) -> list[Scene]:
        """Return a setting's scenes.

        Args:
            images: Its value.
            argument: Its name.
            labels: See :meth:`SourceReader.scenes`.
        """
        if argument not in self._found:
            self._found[argument] = self.reader.scenes(images, argument, labels)
        if argument not in self._fitted:
            self._fit(argument)
        return self._fitted[argument]

    def _fit(self, argument: str) -> None:
        """Order a setting's bands as the checkpoint's, or else as those of the first setting."""
        scenes, others = self._found[argument], [own[0] for own in self._fitted.values()]
        if not self.scaled:
            scenes = [scene.with_bands(range(scene.count), scaled=False) for scene in scenes]
        known = [(list(own.band_names), own.name) for own in others[:1]]
        if self.trained and self.trained.band_names:
            known = [(self.trained.band_names, TRAINED)]
        for names, owner in known:
            scenes = [in_order(scene, names, owner, self.reader.bands) for scene in scenes]
        require_alike([*others, scenes[0]])
        self._fitted[argument] = scenes
        self.require_range(argument, self.trained.level(TRAINED) if self.trained else None)

    def require_range(self, argument: str, known: Level | None) -> None:
        """Refuse a setting's scenes if their values are of another range than some imagery's.

        Args:
            argument: A setting whose scenes have been asked for.
            known: That imagery, if anything is known about it.
        """
        scenes = self._fitted[argument]
        if known and not all(known.dtype == scene.dtype == 'uint8' for scene in scenes):
            for level in levels(scenes):
                require_same_range(known, level)

    def follow(self, trained: DataProfile) -> bool:
        """Fit the imagery to a checkpoint, and say whether what has been read of it changes."""
        if not trained.raw or trained is self.trained:
            return False
        before, self._fitted, self.trained = self._fitted, {}, trained
        for argument in before:
            self._fit(argument)
        old, one = self.reader.resolutions, trained.resolution
        new = self.reader.resolutions = trained.resolutions or ([one, one] if one else None)
        if self._fitted != before:
            return True
        if self.reader.resolution or not new or new == old:
            return False
        sets = map(make_mosaics, before.values())
        return any(within_resolutions(mosaics, new) != mosaics for mosaics in sets)
