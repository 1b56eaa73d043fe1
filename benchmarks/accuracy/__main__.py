"""Run the cases that have no result yet, keep each, and rewrite the tables in the docs."""

import argparse
import json
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.accuracy import running, tables
from benchmarks.accuracy.cases import CASES
from torchgeo_aio2.files import atomic

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument('patterns', nargs='*', default=['*'], help='cases to run, such as "*_nepal_*"')
parser.add_argument('--work', type=Path, default=Path('runs/accuracy'), help='for inputs and runs')
parser.add_argument(
    '--tune', metavar='NAME', help='score on the validation splits, with any further options'
)
args, options = parser.parse_known_args()
if options and not args.tune:
    parser.error(f'{options[0]} needs --tune.')

work = args.work.absolute()
runs = work / (args.tune or 'test')
runs.mkdir(parents=True, exist_ok=True)
for case in (case for pattern in args.patterns for case in CASES if fnmatch(case.name, pattern)):
    path = (runs if args.tune else tables.RESULTS) / f'{case.name}.json'
    if not path.exists():
        case, folder = replace(case, options=(*case.options, *options)), runs / case.name
        seconds = running.train(case, case.inputs(case.site, case.seed, work), folder)
        result = running.score(case, 'val' if args.tune else 'test', folder) | {'seconds': seconds}
        with atomic(path) as partial:
            partial.write_text(json.dumps(result) + '\n')
        print(runs.name, case.name, result, flush=True)
if not args.tune:
    tables.write()
