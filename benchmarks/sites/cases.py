"""The cases, and how each is run through the commands that users type."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.sites import inputs
from torchgeo_aio2.review.geopackage import read_run

BIN = Path(sys.executable).parent
#: What version 0.1's manual advises on a CPU.
ON_A_CPU = ('--data.patch_size=64', '--data.num_workers=0')
#: The best settings that are known for version 0.1 on a small site.
TUNED = ('--model.init_args={backbone: tu-resnet18, weights: true}',)
TUNED += ('--model.trigger=10', '--model.o2c_confident=false')


@dataclass(frozen=True)
class Case:
    """*command* is ``repair``, or 0.1's starter under ``this`` version or that ``release``."""

    site: str
    label: str
    seed: int = 0
    inputs: Callable = inputs.halved
    options: tuple[str, ...] = ()
    command: str = 'repair'

    @property
    def name(self):
        return f'{self.site}_{re.sub(r"\W+", "-", self.label)}_seed{self.seed}'


CASES = [
    *(Case(s, 'defaults', n) for s in ('kampala', 'banepa', 'nepal') for n in range(3)),
    Case('banepa', 'a crop with 50 given objects', inputs=inputs.cropped),
    Case('kampala', '4 times as long', options=('--trainer.max_epochs=160',)),
    Case('kampala', 'a quarter as long', options=('--trainer.max_epochs=10',)),
    Case('kampala', 'zoom 19 alone', inputs=inputs.at_zoom(19)),
    Case('banepa', 'neighbourhoods missing', inputs=inputs.neighbourhoods),
    Case('banepa', 'nothing dropped', inputs=inputs.complete),
    Case(
        'banepa', 'nothing dropped, trigger never', 0, inputs.complete, ('--model.trigger=never',)
    ),
    Case('dubai', 'defaults', inputs=inputs.dubai),
    Case('atlanta', 'defaults'),
    Case('slovenia', 'defaults', inputs=inputs.slovenia),
    Case('kampala', 'starter of 0.1', 0, inputs.georeferenced, command='this'),
    Case('kampala', 'version 0.1', 0, inputs.georeferenced, command='release'),
    Case('kampala', 'version 0.1, tuned', 0, inputs.georeferenced, TUNED, 'release'),
    Case('atlanta', 'version 0.1', command='release'),
    Case('slovenia', 'version 0.1', inputs=inputs.slovenia, command='release'),
]


def run(case, arguments, folder, release, threads):
    """Train and export in a new folder, and return the measures and the time taken."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    images, labels, *options = *arguments, *case.options, f'--seed_everything={case.seed}'
    usual = os.environ | {'OMP_NUM_THREADS': str(threads)}
    own = usual | ({'PYTHONPATH': str(release)} if case.command == 'release' else {})
    if case.command == 'repair':
        command = [BIN / 'torchgeo-aio2', 'repair', images, labels, '--output-dir=.']
    else:
        command = [BIN / 'torchgeo', 'fit', '--config', release / 'configs/buildings.yaml']
        command += [f'--data.images={images}', f'--data.labels={labels}', *ON_A_CPU]

    started = time.perf_counter()
    with (folder / 'log.txt').open('w') as log:
        child = subprocess.Popen([*command, *options], cwd=folder, env=own, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f'{case.name} failed; see {log.name}')
    result = {'seconds': round(time.perf_counter() - started), 'threads': threads}
    result['cpu_seconds'] = round(usage.ru_utime + usage.ru_stime)

    (review,) = folder.rglob('corrections.gpkg')
    record = read_run(review)
    result |= {name: record['training'][name] for name in ('start', 'reason')}
    if any(option.startswith('--data.test_labels') for option in options):
        checkpoint = Path(record['checkpoint'])
        config = checkpoint.parents[1] / 'config.yaml'
        test = [BIN / 'torchgeo', 'test', '--config', config, '--ckpt_path', checkpoint]
        text = subprocess.check_output(
            test, cwd=folder, env=own, text=True, stderr=subprocess.STDOUT
        )
        return result | {'iou': float(re.search(r'test_AverageJaccardIndex\W+([\d.]+)', text)[1])}
    score = [BIN / 'torchgeo-aio2', 'score', review, '--truth', inputs.site(case.site)[1], '--json']
    (measures,) = json.loads(subprocess.check_output(score, env=usual)).values()
    return result | measures
