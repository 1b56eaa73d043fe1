"""Train what is not trained yet, keep each result, and rewrite the tables in the docs."""

import argparse
import json
import logging
import time
import warnings
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.accuracy import tables
from benchmarks.accuracy.plan import METHODS, runs
from benchmarks.accuracy.training import PROTOCOLS, train
from torchgeo_aio2.files import atomic

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('patterns', nargs='*', default=['*'], help='runs to train, such as "banepa_*"')
parser.add_argument('--protocol', choices=PROTOCOLS, default='small', help='full needs a GPU')
parser.add_argument('--split', choices=['test', 'val'], default='test', help='tune on val only')
parser.add_argument('--work', type=Path, default=Path('runs/benchmarks'), help='for derived labels')
args = parser.parse_args()

warnings.simplefilter('ignore')
logging.disable(logging.WARNING)
args.work.mkdir(parents=True, exist_ok=True)
home = Path(__file__).with_name('results') if args.split == 'test' else args.work / 'val'
folder = home / args.protocol
for run in (run for pattern in args.patterns for run in runs() if fnmatch(run.name, pattern)):
    if not (path := folder / f'{run.name}.json').exists():
        started = time.perf_counter()
        result = train(
            run, METHODS[run.method], PROTOCOLS[args.protocol], args.split, args.work.absolute()
        )
        result['seconds'] = round(time.perf_counter() - started)
        with atomic(path) as partial:
            partial.write_text(json.dumps(result) + '\n')
        print(run.name, result, flush=True)
if args.split == 'test':
    tables.write(folder)
