"""Time every feature beside its baseline. Each case gets its own process and memory."""

import argparse
import logging
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

CASES = [
    'o2c',
    'outlines:town',
    *(f'reading:{case}' for case in ('plain', 'deflate', 'tiles', 'many', 'tenth', 'huge')),
    'country:pbf',
    *(f'training:{case}' for case in ('steps', 'stock', 'cct')),
    'predicting:banepa',
    *(f'exporting:{case}' for case in ('usual', 'lake', 'vertices', 'workers')),
    *(f'merging:{case}' for case in ('gpkg', 'parquet', 'fgb', 'geojson')),
]
#: These need a GPU, or half an hour.
FURTHER_CASES = ['cuda:resnet18', 'cuda:resnet101', 'exporting:country']


def call(name, function, work):
    part, _, case = name.partition(':')
    module = import_module(f'benchmarks.speed.{part}')
    warnings.simplefilter('ignore')
    logging.disable(logging.WARNING)
    if function == 'prepare':
        getattr(module, 'prepare', lambda *_: None)(work, case)
        return
    for line in module.run(work, case) if case else module.run():
        print(line, flush=True)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'cases', nargs='*', help=f'beginnings of any of {CASES}, the default, or of {FURTHER_CASES}'
    )
    parser.add_argument(
        '--work', type=Path, default=Path('runs/benchmarks'), help='for generated files'
    )
    args = parser.parse_args()
    entry = import_module('benchmarks.speed.__main__').call
    with ProcessPoolExecutor(
        1, multiprocessing.get_context('spawn'), max_tasks_per_child=1
    ) as pool:
        for name in (n for n in CASES + FURTHER_CASES if n.startswith(tuple(args.cases or CASES))):
            for function in ('prepare', 'run'):
                pool.submit(entry, name, function, args.work.absolute()).result()
