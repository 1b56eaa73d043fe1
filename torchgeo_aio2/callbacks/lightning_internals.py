"""All that this package uses of Lightning's private parts. A test of each guards an upgrade."""

from typing import Any

from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.seed import isolate_rng


def reopen_training_loader(trainer: Trainer) -> None:
    """Start the training loader again: Lightning opens it before samplers know the epoch."""
    iter(trainer.fit_loop._data_fetcher)  # type: ignore[arg-type]


def restart_workers(trainer: Trainer) -> None:
    """End the loaders' worker processes, so that new ones get the datasets as they are now."""
    for loop in (trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop):
        for loader in loop._combined_loader.flattened if loop._combined_loader is not None else ():
            loader._iterator = None
    with isolate_rng():  # The loop that is under way has opened its loader already.
        iter((trainer.fit_loop if trainer.training else trainer.validate_loop)._data_fetcher)  # type: ignore[arg-type]


def finish_epoch(checkpoint: dict[str, Any]) -> int:
    """Mark the epoch at whose end a checkpoint was saved as complete, and count those that are.

    With ``max_steps``, Lightning would otherwise resume by ending that epoch a second time.
    """
    loop = checkpoint['loops']['fit_loop']
    epochs, batches = loop['epoch_progress'], loop['epoch_loop.batch_progress']
    if epochs['current']['processed'] > epochs['current']['completed']:
        for counts in epochs.values():
            counts['completed'] = counts['processed']
        batches |= {'current': dict.fromkeys(batches['current'], 0), 'is_last_batch': False}
    return epochs['current']['completed']


def rewind(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """At an epoch's end, put networks, optimizer, scheduler and counters back as they were.

    Args:
        trainer: The running trainer.
        checkpoint: One that this run saved at the end of an earlier epoch.
    """
    trainer.strategy.load_model_state_dict(checkpoint)
    trainer.strategy.load_optimizer_state_dict(checkpoint)
    for config, saved in zip(
        trainer.lr_scheduler_configs, checkpoint['lr_schedulers'], strict=True
    ):
        config.scheduler.load_state_dict(saved)
    # With the counters back, discarded epochs count against neither max_epochs nor max_steps.
    loop, state = trainer.fit_loop, checkpoint['loops']['fit_loop']
    loop.epoch_progress.load_state_dict(state['epoch_progress'])
    steps = loop.epoch_loop.automatic_optimization.optim_progress
    steps.load_state_dict(state['epoch_loop.automatic_optimization.optim_progress'])
    trainer.strategy.barrier()


def allow_unused_parameters(trainer: Trainer) -> None:
    """Let DDP train a network of which a step leaves some parameters without a gradient."""
    if isinstance(trainer.strategy, DDPStrategy):
        trainer.strategy._ddp_kwargs['find_unused_parameters'] = True


def returns_predictions(trainer: Trainer) -> bool:
    """Say whether the caller of ``Trainer.predict`` has asked for the batches' predictions."""
    return trainer.predict_loop.return_predictions
