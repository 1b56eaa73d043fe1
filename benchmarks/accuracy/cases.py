"""The cases. Each is ``repair``, or a starter configuration, with some options."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.accuracy import inputs

NEVER = '--model.trigger=never', '--model.align=false'
PAPER = (
    '--model.trigger=act',
    '--model.act_window_sizes=[3,6,9,12]',
    '--model.checkpoint_every_n_epochs=2',
    '--model.o2c_boundary=soft',
    '--model.o2c_filter_size=5',
    '--model.o2c_near_weight=1',
    '--model.o2c_ignore_touching=false',
    '--model.o2c_confident=false',
    '--model.align=false',
)
SUPERVISED = '--model=benchmarks.accuracy.baselines.Supervised', '--data.unlabelled_images=null'
#: The options of each method. ``ours`` and ``cct`` are the defaults.
METHODS = {
    'ours': (),
    'uncorrected': NEVER,
    'paper': PAPER,
    'pixel-wise': ('--model=benchmarks.accuracy.baselines.PixelWise',),
    'bootstrapping': ('--model=benchmarks.accuracy.baselines.Bootstrapping', '--model.trigger=0'),
    'relaxation': ('--model=benchmarks.accuracy.baselines.Relaxation', *NEVER),
    'superpixels': NEVER,
    'sam': NEVER,
    'cct': (),
    'without cct': SUPERVISED,
    'dinov2, cct': ('--model.model=dinov2',),
    'dinov2, without cct': (*SUPERVISED, '--model.model=dinov2'),
}


@dataclass(frozen=True)
class Case:
    """*inputs* returns the imagery, the labels and any options that describe them."""

    table: str
    site: str
    labels: str
    seed: int = 0
    inputs: Callable = inputs.halved
    options: tuple[str, ...] = ()
    method: str = 'ours'
    #: A file of ``configs`` for ``torchgeo fit``; without one, the command is ``repair``.
    starter: str | None = None
    #: Whether to take the IoU on the training imagery, where there is no test split.
    test: bool = False

    @property
    def name(self):
        return re.sub(
            r'\W+', '-', f'{self.table}_{self.site}_{self.labels}_{self.method}_{self.seed}'
        )


def on_splits(site, labels, methods, seeds=3):
    table, starter = ('few', 'cct') if labels.startswith('few') else ('methods', None)
    return [
        Case(table, site, labels, n, inputs.split(labels, m), METHODS[m], m, starter)
        for n in range(seeds)
        for m in methods
    ]


BOTH = 'uncorrected', 'ours'
DRONE_SITES = 'kampala', 'banepa', 'nepal'
CASES = [
    *(Case('sites', site, 'drop50', n) for site in DRONE_SITES for n in range(3)),
    *(
        Case('sites', site, f'drop{percent}', inputs=inputs.dropped(percent))
        for site in ('kampala', 'banepa')
        for percent in (30, 70)
    ),
    Case('sites', 'kampala', 'drop50, as masks', inputs=inputs.as_masks),
    Case('sites', 'banepa', 'a crop with 50 given objects', inputs=inputs.cropped),
    Case('sites', 'banepa', 'neighbourhoods missing', inputs=inputs.neighbourhoods),
    Case('sites', 'atlanta', 'drop50'),
    Case('sites', 'slovenia', 'drop50', inputs=inputs.slovenia, test=True),
    *(
        Case('offsets', site, labels, inputs=spoil, test=True)
        for site in ('kampala', 'banepa', 'massachusetts')
        for labels, spoil in (
            ('as mapped', inputs.halved),
            ('smooth offset', inputs.offset('smooth')),
        )
    ),
    Case('offsets', 'banepa', 'as mapped, align false', options=NEVER[1:], test=True),
    Case('offsets', 'banepa', 'opposite offsets', inputs=inputs.offset('halves')),
    Case('offsets', 'kampala', 'offset of a whole side', inputs=inputs.offset('whole')),
    *(Case('offsets', s, 'single faults', 0, inputs.offset('single')) for s in DRONE_SITES[:2]),
    *(
        case
        for site in ('massachusetts', 'banepa', 'dubai')
        for case in (
            *on_splits(site, 'complete', BOTH),
            *on_splits(site, 'drop50', [*BOTH, 'paper']),
        )
    ),
    *on_splits('massachusetts', 'drop70', BOTH),
    *on_splits('banepa', 'drop50', ['pixel-wise', 'bootstrapping', 'relaxation'], 1),
    *on_splits('banepa', 'drop50', ['superpixels', 'sam'], 1),
    *on_splits('massachusetts', 'few5', [name for name in METHODS if 'cct' in name]),
]
