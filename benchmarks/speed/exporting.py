"""The export's time and memory, apart from its network's."""

import subprocess
import sys
from tempfile import TemporaryDirectory

import pyogrio
import torch
from lightning import Trainer

from benchmarks.speed.scenes import scene
from benchmarks.speed.timing import peak_memory, race, timed
from torchgeo_aio2 import AIO2Segmentation, ExportCorrections, SceneDataModule

CASES = {
    'commands': {'side': 2048, 'count': 2_000},
    'resnet18': {'side': 4096, 'count': 9_320},
    'tenth': {'side': 9_487, 'count': 50_000},
    'huge': {'side': 30_000, 'count': 500_000},
}


class Bright(torch.nn.Module):
    """Finds the generated houses. It pays for a real network too, if given one."""

    seconds = 0.0

    def __init__(self, network):
        super().__init__()
        self.network, self.unused = network, torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        if self.network is not None and not self.training:
            Bright.seconds += timed(lambda: self.network(x))[0]
        return x[:, :1] - 1.5 + 0 * self.unused


class Timed(ExportCorrections):
    def on_fit_end(self, trainer, task):
        Bright.seconds = 0.0
        self.seconds, _ = timed(lambda: super(Timed, self).on_fit_end(trainer, task))


def prepare(work, case):
    return scene(work, **CASES[case], mapped=0.5, compress='zstd', zstd_level=1)


def run(work, case):
    class Task(AIO2Segmentation):
        def build_network(self):
            return Bright(super().build_network() if case == 'resnet18' else None)

    files, before = prepare(work, case), peak_memory()
    with TemporaryDirectory(dir=work) as folder:
        exporter = Timed(folder)
        trainer = Trainer(
            max_steps=1,
            limit_val_batches=0,
            callbacks=exporter,
            logger=False,
            default_root_dir=folder,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(
            Task(backbone='resnet18', task='binary', trigger='never'), SceneDataModule(*files)
        )
        path, seconds = f'{folder}/corrections.gpkg', exporter.seconds
        count = pyogrio.read_info(path, 'additions')['features']
        yield (
            f'Export, {case}: {count:,} additions in {seconds:.1f} s '
            f'({seconds / CASES[case]["side"] ** 2 * 1e9:.0f} ns/px), '
            f'{1 - Bright.seconds / seconds:.0%} of it outside the network; '
            f'{peak_memory() - before:.2f} GB'
        )
        if case == 'commands':
            yield from _commands(path, folder, count)


def _commands(path, folder, count):
    names = iter(range(99))

    def command(*arguments):
        subprocess.run(
            [f'{sys.prefix}/bin/torchgeo-aio2', *arguments], check=True, capture_output=True
        )

    times = race(
        {
            '--help': lambda: command('--help'),
            f'merge of {count:,} additions': lambda: command(
                'merge', path, '--min-score', '0', '--output', f'{folder}/{next(names)}.gpkg'
            ),
        },
        3,
    )
    for name, seconds in times.items():
        yield f'torchgeo-aio2 {name}: {seconds:.2f} s'
