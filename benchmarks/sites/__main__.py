"""Run the cases that have no result yet, keep each, and rewrite the tables in the docs."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

from benchmarks.sites.cases import CASES, run
from torchgeo_aio2.files import atomic

RESULTS = Path(__file__).with_name('results')
PAGE = Path(__file__).parents[2] / 'docs/accuracy.md'
#: Each column's heading, with its key in a result and the format of its values.
COLUMNS = {
    'found, %': ('found', 100, '.1f'),
    'precision, %': ('precision', 100, '.1f'),
    'object F1': ('object_f1', 1, '.3f'),
    'test IoU': ('iou', 100, '.1f'),
    'CPU seconds': ('cpu_seconds', 1, '.0f'),
}
OUTLINES = {
    'best quarter, %': ('best_quarter', 100, '.0f'),
    'vertices': ('vertices', 1, '.1f'),
    'given': ('given_vertices', 1, '.0f'),
    'right angles, %': ('right_angles', 100, '.0f'),
    'given, %': ('given_right_angles', 100, '.0f'),
    'overlaps': ('overlaps', 1, '.0f'),
}
OFFSETS = {
    'median error, px': ('error', 1, '.2f'),
    'single ones within 2 px, %': ('alone_within_2', 100, '.0f'),
    'absent ones first, %': ('absent_first', 100, '.0f'),
}
#: Each table's marker in the docs, with its columns and words that its cases have.
TABLES = {
    'sites': (COLUMNS, ('',)),
    'outlines': (OUTLINES, ('defaults', 'unseen', 'masks')),
    'offsets': (OFFSETS, ('defaults', 'offset', 'single')),
}


def cell(results, key, scale, style):
    values = [scale * r[key] for r in results if r.get(key) is not None]
    if not values:
        return '–'
    each = f' ({min(values):{style}} to {max(values):{style}})' * (len(values) > 1 and scale > 1)
    return f'{sum(values) / len(values):{style}}{each}'


def write_table(name, columns, words):
    rows = [['site', 'case', *columns], ['---'] * (2 + len(columns))]
    for (site, label), cases in groupby(CASES, lambda case: (case.site, case.label)):
        paths = [RESULTS / f'{case.name}.json' for case in cases]
        results = [json.loads(path.read_text()) for path in paths if path.exists()]
        cells = [cell(results, *column) for column in columns.values()]
        if any(word in label for word in words) and (name == 'sites' or cells[0] != '–'):
            rows.append([site, label, *cells])
    head, marker, rest = PAGE.read_text().partition(f'<!-- {name} -->')
    table = '\n'.join(f'| {" | ".join(row)} |' for row in rows)
    PAGE.write_text(f'{head}{marker}\n\n{table}\n\n{rest[rest.index("<!-- end -->") :]}')


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('patterns', nargs='*', default=['*'], help='cases to run, such as "nepal_*"')
parser.add_argument('--release', type=Path, help='a checkout of version 0.1, for its cases')
parser.add_argument('--jobs', type=int, default=1, help='cases that run at once')
parser.add_argument('--threads', type=int, default=1, help='of each case')
parser.add_argument('--work', type=Path, default=Path('runs/sites'), help='for inputs and runs')
args = parser.parse_args()
work = args.work.absolute()
work.mkdir(parents=True, exist_ok=True)


def keep(case, arguments):
    release = args.release and args.release.absolute()
    result = run(case, arguments, work / case.name, release, args.threads)
    with atomic(RESULTS / f'{case.name}.json') as partial:
        partial.write_text(json.dumps(result) + '\n')
    print(case.name, result, flush=True)


wanted = dict.fromkeys(c for p in args.patterns for c in CASES if fnmatch(c.name, p))
cases = [case for case in wanted if not (RESULTS / f'{case.name}.json').exists()]
cases = [case for case in cases if args.release or case.command == 'repair']
with ThreadPoolExecutor(args.jobs) as pool:
    list(pool.map(keep, cases, [case.inputs(case.site, case.seed, work) for case in cases]))
for name, table in TABLES.items():
    write_table(name, *table)
