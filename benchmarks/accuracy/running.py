"""One case, run and scored through the commands that users type."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml

from benchmarks.accuracy import inputs
from benchmarks.accuracy.datasets import mask_offsets, splits
from torchgeo_aio2.review.geopackage import read_run, read_table

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
#: Each case gets one core, and can name a class of ``baselines``.
ENVIRONMENT = os.environ | {'OMP_NUM_THREADS': '1', 'PYTHONPATH': str(ROOT)}


def call(folder, program, *arguments):
    how = {'cwd': folder, 'env': ENVIRONMENT, 'text': True, 'stderr': subprocess.STDOUT}
    return subprocess.check_output([BIN / program, *arguments], **how)


def train(case, arguments, folder):
    """Train in a new folder, and return the time taken."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    images, labels, *options = arguments
    if case.starter:
        command = [BIN / 'torchgeo', 'fit', '--config', ROOT / f'configs/{case.starter}.yaml']
        command += [f'--data.images={images}', f'--data.labels={labels}']
    else:
        command = [BIN / 'torchgeo-aio2', 'repair', images, labels, '--output-dir=.']
    command += [*options, *case.options, f'--seed_everything={case.seed}']
    started = time.perf_counter()
    with (folder / 'log.txt').open('w') as log:
        if subprocess.call(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log):
            raise RuntimeError(f'{case.name} failed; see {log.name}')
    return round(time.perf_counter() - started)


def score(case, split, folder):
    """Return the measures of a finished run, against complete labels."""
    (logs,) = folder.rglob('version_0')
    saved = sorted(logs.glob('checkpoints/*.ckpt'), key=lambda path: path.stem != 'best')
    trained = ['--config', logs / 'config.yaml', '--ckpt_path', saved[0]]
    is_split = case.table in ('methods', 'few')
    truth = splits(case.site)['train'][1] if is_split else inputs.site(case.site)[1]
    result = {}
    if is_split or case.test:
        images, labels = splits(case.site)[split] if is_split else inputs.site(case.site)
        images = json.dumps(images) if is_split else images
        tested = f'--data.test_images={images}', f'--data.test_labels={labels}'
        text = call(folder, 'torchgeo', 'test', *trained, *tested)
        result['iou'] = float(re.search(r'test_AverageJaccardIndex\W+([\d.]+)', text)[1])
    review = next(folder.rglob('corrections.gpkg'), None)
    if review is None or case.site in ('dubai', 'slovenia') or case.labels == 'complete':
        return result

    def measure(path):
        text = call(folder, 'torchgeo-aio2', 'score', path, '--truth', truth, '--json')
        (measures,) = json.loads(text[text.index('{') :]).values()
        return measures

    result |= measure(review) | {'start': read_run(review)['training']['start']}
    if is_split and (case.site, case.method) == ('banepa', 'ours'):
        east = json.dumps([tile for part in ('val', 'test') for tile in splits('banepa')[part][0]])
        call(folder, 'torchgeo-aio2', 'export', *trained, '--images', east, '--output-dir=east')
        result['unseen_f1'] = measure(folder / 'east/corrections.gpkg')['object_f1']
    return result | (alignment(case, review) if case.table == 'offsets' else {})


def alignment(case, review):
    """Compare the moves and the removals with what was simulated, in working pixels."""
    labels, run = read_table(review, 'labels'), read_run(review)
    pixel = yaml.safe_load(run['configuration']['yaml'])['data']['init_args']['resolution']
    moves = labels[['dx_m', 'dy_m']].to_numpy() @ [1, 1j]
    wrong = labels.reindex(columns=['east', 'north']).fillna(0).to_numpy(float) @ [1, 1j]
    if case.site == 'massachusetts' and 'offset' in case.labels:
        wrong = mask_offsets(labels.centroid.get_coordinates().to_numpy() @ [1, 1j], case.seed)
    errors = np.abs(moves + wrong) / pixel
    result = {'error': float(np.median(errors))}
    if 'absent' in labels and labels['absent'].any():
        absent = labels['given_id'][labels['absent']]
        best = read_table(review, 'removals')['given_id'].head(len(absent))
        result |= {'absent_first': float(absent.isin(best).mean())}
        result |= {'alone_within_2': float((errors[wrong != 0] <= 2).mean())}
    return result
