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

import numpy as np
import yaml

from benchmarks.accuracy.datasets import mask_offsets
from benchmarks.sites import inputs
from torchgeo_aio2.review.geopackage import read_run, read_table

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
    #: Whether to take the IoU with the complete labels too, on the training imagery.
    test: bool = False

    @property
    def name(self):
        return f'{self.site}_{re.sub(r"\W+", "-", self.label)}_seed{self.seed}'


CASES = [
    *(Case(s, 'defaults', n, test=not n) for s in ('kampala', 'banepa', 'nepal') for n in range(3)),
    *(Case('banepa', 'unseen columns', n, inputs.western) for n in range(3)),
    Case('kampala', 'masks', inputs=inputs.as_masks),
    Case('massachusetts', 'defaults', test=True),
    *(
        Case(site, 'smooth offset', inputs=inputs.offset('smooth'), test=True)
        for site in ('kampala', 'banepa', 'massachusetts')
    ),
    Case('banepa', 'opposite offsets', inputs=inputs.offset('halves')),
    Case('kampala', 'offset of a whole side', inputs=inputs.offset('whole')),
    *(Case(s, 'single faults', inputs=inputs.offset('single')) for s in ('kampala', 'banepa')),
    Case('banepa', 'align false', options=('--model.align=false',), test=True),
    *(
        Case(site, f'{percent}% dropped', inputs=inputs.dropped(percent))
        for site in ('kampala', 'banepa')
        for percent in (30, 70)
    ),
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
    checkpoint = Path(record['checkpoint'])
    trained = ['--config', checkpoint.parents[1] / 'config.yaml', '--ckpt_path', checkpoint]
    truth = inputs.site(case.site)[1]

    def call(*command):
        how = {'cwd': folder, 'text': True, 'stderr': subprocess.STDOUT}
        return subprocess.check_output([BIN / command[0], *command[1:]], env=own, **how)

    tested = any(option.startswith('--data.test_labels') for option in options)
    if tested or case.test:
        text = call('torchgeo', 'test', *trained, *[f'--data.test_labels={truth}'] * case.test)
        result['iou'] = float(re.search(r'test_AverageJaccardIndex\W+([\d.]+)', text)[1])
    if case.inputs is inputs.western:
        east = json.dumps(inputs.columns(case.site)[1])
        call('torchgeo-aio2', 'export', *trained, '--images', east, '--output-dir=east')
        review = folder / 'east/corrections.gpkg'
    if tested:
        return result
    score = [BIN / 'torchgeo-aio2', 'score', review, '--truth', truth, '--json']
    (measures,) = json.loads(subprocess.check_output(score, env=usual)).values()
    return (
        result
        | measures
        | (
            alignment(case, review)
            if case.command == 'repair' and measures['given_vertices']
            else {}
        )
    )


def alignment(case, review):
    """Compare the moves and the removals with what was simulated, in working pixels."""
    labels, run = read_table(review, 'labels'), read_run(review)
    pixel = yaml.safe_load(run['configuration']['yaml'])['data']['init_args']['resolution']
    moves = labels[['dx_m', 'dy_m']].to_numpy() @ [1, 1j]
    wrong = labels.reindex(columns=['east', 'north']).fillna(0).to_numpy(float) @ [1, 1j]
    if case.site == 'massachusetts' and 'offset' in case.label:
        wrong = mask_offsets(labels.centroid.get_coordinates().to_numpy() @ [1, 1j], case.seed)
    errors = np.abs(moves + wrong) / pixel
    result = {'error': float(np.median(errors))}
    if 'absent' in labels and labels['absent'].any():
        absent = labels['given_id'][labels['absent']]
        best = read_table(review, 'removals')['given_id'].head(len(absent))
        result |= {'absent_first': float(absent.isin(best).mean())}
        result |= {'alone_within_2': float((errors[wrong != 0] <= 2).mean())}
    return result
