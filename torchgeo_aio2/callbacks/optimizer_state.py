"""Resuming an optimizer's progress under the settings of the present run."""

from copy import deepcopy
from inspect import signature
from typing import Any

from lightning import Trainer

from ..errors import InputError
from ..models.checkpoints import KEY


class OptimizerSetup:
    """The optimizer and scheduler as configured, before any step or checkpoint changes them."""

    def __init__(self, trainer: Trainer) -> None:
        """Note the settings of a trainer that has just been set up for ``fit``."""
        optimizer, configs = trainer.optimizers[0], trainer.lr_scheduler_configs
        first = optimizer.param_groups[0]
        if [p.numel() for p in first['params']] == [0]:  # --optimizer came before the network.
            groups = [first | {'params': list(trainer.lightning_module.parameters())}]
            type(optimizer).__init__(optimizer, groups, lr=first['lr'])  # type: ignore[call-arg]
        self.schedulers = [(type(c.scheduler), deepcopy(c.scheduler.state_dict())) for c in configs]
        #: What a checkpoint keeps of this.
        self.summary: dict[str, Any] = {
            'optimizer': type(optimizer).__name__,
            'schedulers': [kind.__name__ for kind, _ in self.schedulers],
            'groups': [_options(group) for group in optimizer.param_groups],
        }

    def apply_to(self, checkpoint: dict[str, Any]) -> list[str]:
        """Put these settings into a checkpoint that is about to be restored; name the new ones.

        A new learning rate scales the saved one, so that a schedule goes on where it was.
        """
        saved, own = checkpoint[KEY].get('optimizer') or self._infer(checkpoint), self.summary
        if saved['optimizer'] != own['optimizer']:
            raise InputError(
                f'The checkpoint holds the state of {saved["optimizer"]}, not of '
                f'{own["optimizer"]}. Give its --optimizer again, or start a new run from it with '
                '`weights`.'
            )
        same_schedule, changes = saved['schedulers'] == own['schedulers'], {}
        groups = checkpoint['optimizer_states'][0]['param_groups']
        for group, old, new in zip(groups, saved['groups'], own['groups'], strict=True):
            changes = {name: value for name, value in new.items() if value != old.get(name)}
            share = group['lr'] / old['lr'] if same_schedule and old['lr'] else 1
            if 'lr' in changes or not same_schedule:
                group.update(lr=new['lr'] * share, initial_lr=new['lr'])
            group.update({name: value for name, value in changes.items() if name != 'lr'})
        states = []
        for number, (kind, fresh) in enumerate(self.schedulers):
            settings = {*signature(kind).parameters, 'base_lrs', 'min_lrs'} - {'last_epoch'}
            progress = checkpoint['lr_schedulers'][number] if same_schedule else {}
            states.append(fresh | {k: v for k, v in progress.items() if k not in settings})
        checkpoint['lr_schedulers'] = states
        return [name for name in ('lr', 'weight_decay') if name in changes]

    def _infer(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """Make the summary for a checkpoint that has none."""
        own, states = self.summary, checkpoint['lr_schedulers']
        groups = [_options(group) for group in checkpoint['optimizer_states'][0]['param_groups']]
        if any('num_bad_epochs' in state for state in states):  # It does not note its first rate.
            settings = checkpoint['hyper_parameters']
            ours = settings.get('patience') is not None
            groups[0]['lr'] = (settings if ours else own['groups'][0])['lr']
        same_optimizer = ('betas' in groups[0]) == ('betas' in own['groups'][0])
        same_schedule = list(map(set, states)) == [set(state) for _, state in self.schedulers]
        return {
            'optimizer': own['optimizer'] if same_optimizer else 'another optimizer',
            'schedulers': own['schedulers'] if same_schedule else None,
            'groups': groups,
        }


def _options(group: dict[str, Any]) -> dict[str, Any]:
    """Return a parameter group's options, with the rate from which its schedule starts."""
    options = {name: value for name, value in group.items() if name not in ('params', 'initial_lr')}
    return options | {'lr': float(group.get('initial_lr', group['lr']))}
