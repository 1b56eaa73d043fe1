"""Whether a task and a user's data fit each other."""

from typing import TYPE_CHECKING

from ..data.module import SceneDataModule
from ..errors import InputError
from ..maps.legend import key

if TYPE_CHECKING:
    from .network import NetworkTask


def sizes_of(task: 'NetworkTask', data: SceneDataModule, stage: str) -> dict[str, int]:
    """Return the sizes that the data asks of the network, refusing classes that are not its own."""
    sizes = {'in_channels': data.num_bands(stage)}
    if stage == 'predict':
        return sizes
    names = data.legend.names
    if task.binary and len(names) > 2:
        raise InputError(
            f'task=binary, but the labels have the classes {names}. Use task: multiclass '
            f'(num_classes={len(names)}), or map them to 0 and 1 with `classes`.'
        )
    known, given = [row['value'] for row in task.classes or ()], data.legend.values
    if len(known) == len(given) > 2 and list(map(key, known)) != list(map(key, given)):
        raise InputError(
            f'The model has the classes {known}, but the labels have {given}. Set '
            "`classes` to the model's, in that order."
        )
    return sizes if task.binary else sizes | {'num_classes': len(names)}


def check_batches(task: 'NetworkTask', data: SceneDataModule) -> None:
    """Refuse patches and batches that the network cannot take."""
    shape = data.shape
    stride = getattr(getattr(task.model, 'encoder', None), 'output_stride', 1)
    needs_multiple = getattr(task.model, 'requires_divisible_input_shape', False)
    if needs_multiple and any(side % stride for side in shape):
        raise InputError(f'patch_size={shape} must be a multiple of {stride} for this model.')
    pools = task.hparams['model'] in ('deeplabv3+', 'upernet') or max(shape) <= stride
    if data.batch_size == 1 and pools and task.trainer.state.fn == 'fit':
        raise InputError('batch_size=1 leaves this model one value to normalise. Use 2 or more.')
