"""The ``torchgeo-aio2`` command. Each subcommand imports only what it needs."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from ..files import atomic, local_path, refuse_existing

#: A wheel has the starter configurations inside the package, and a checkout beside it.
STARTERS = next(p / 'configs' for p in Path(__file__).parents if (p / 'configs').is_dir())


def _repair(args: argparse.Namespace) -> None:
    from .repair import repair

    starter = STARTERS / 'buildings.yaml'
    repair(starter, args.images, args.labels, args.output_dir, args.overrides)


def _score(args: argparse.Namespace) -> None:
    from .score import describe, score

    classes = score(args.gpkg, args.truth, args.layer, args.min_score)
    texts = (describe(name, values) for name, values in classes.items())
    print(json.dumps(classes) if args.json else '\n'.join(texts))


def _check(args: argparse.Namespace) -> None:
    from .configured import check

    check(args.config, args.overrides, args.output)


def _export(args: argparse.Namespace) -> None:
    from .configured import export

    area = {'images': args.images, 'labels': args.labels}
    if args.images:  # The configuration's other places belong to the old area.
        area |= dict.fromkeys(['val_images', 'val_labels', 'predict_images', 'area', 'reviews'])
    overrides = [f'--data.{k}={v or "null"}' for k, v in area.items() if v or args.images]
    export(
        args.config,
        [*overrides, *args.overrides],
        args.ckpt_path,
        args.output_dir,
        args.workers,
        args.scheduler,
    )


def _merge(args: argparse.Namespace) -> None:
    from ..review.merge import merge

    how = {'only_new': args.only_new, 'tags': dict(args.tag), 'move_labels': args.move_labels}
    counts = merge(args.gpkg, args.output, args.min_score, args.labels, **how)
    print(f'Wrote {args.output}: ' + ', '.join(f'{n:,} {origin}' for origin, n in counts.items()))


def _tag(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition('='))
    if not name or not value:
        raise argparse.ArgumentTypeError(f'{text!r} must be KEY=VALUE, such as building=yes')
    return name, value


def _drop(args: argparse.Namespace) -> None:
    from ..sources.drop import drop

    options = {name: vars(args)[name] for name in ('layer', 'class_field', 'classes', 'background')}
    dropped, total = drop(args.labels, args.output, args.rate, args.seed, **options)
    print(f'Wrote {args.output} without {dropped:,} of {total:,} objects')


def _report(args: argparse.Namespace) -> None:
    from ..review.report import write_report

    print(f'Wrote {write_report(args.run_dir)}')


def _init(args: argparse.Namespace) -> None:
    output = args.output or Path(f'{args.name}.yaml')
    refuse_existing(output)
    with atomic(output) as partial:
        partial.write_bytes((STARTERS / f'{args.name}.yaml').read_bytes())
    print(f'Wrote {output}. Edit its paths, then run: torchgeo-aio2 check --config {output}')


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog='torchgeo-aio2',
        description='Find the objects that a map lacks. For other training, and to test and '
        'predict, use the torchgeo command.',
    )
    commands = parser.add_subparsers(required=True, metavar='COMMAND')

    def command(
        name: str, run: object, text: str, configured: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(run=run, configured=configured)
        if configured:
            sub.epilog = 'Other options, such as --data.class_field, are those of torchgeo fit.'
        if configured and run is not _repair:
            sub.add_argument('-c', '--config', required=True, help='the YAML file of torchgeo fit')
        return sub

    add = command('repair', _repair, 'find the objects that a map lacks', True).add_argument
    add('images', metavar='IMAGES', help='a raster, or a folder or glob of rasters or XYZ tiles')
    add('labels', metavar='LABELS', help='a vector file, or a mask file or folder')
    add('--output-dir', default='runs/repair', help='for all results; default runs/repair')

    add = command('init', _init, 'write a starter configuration').add_argument
    names = sorted(path.stem for path in STARTERS.glob('*.yaml'))
    add('name', nargs='?', default='buildings', choices=names, help='default buildings')
    add('--output', help='a new file; default NAME.yaml')

    add = command('check', _check, 'say what fit would find or refuse', True).add_argument
    add('--output', help='the PNG of labels over imagery; default in default_root_dir')

    add = command('export', _export, 'write review files from a checkpoint', True).add_argument
    add('--ckpt-path', '--ckpt_path', required=True, help='the checkpoint whose teacher searches')
    add('--images', help="a new area to search; default the configuration's imagery")
    add('--labels', help='its map, which may be partial; with --images, default none')
    add('--output-dir', help="the folder; default the configuration's")
    add('--workers', type=int, metavar='N', help='local processes that share the blocks')
    add('--scheduler', metavar='ADDRESS', help='a Dask scheduler, or its file, to share them on')

    add = command('merge', _merge, 'write the map with the accepted changes').add_argument
    add('gpkg', metavar='GPKG', help='a reviewed corrections.gpkg')
    add('--output', required=True, help='a new .gpkg, .geojson, .fgb, .parquet, .shp or .osm')
    add('--only-new', action='store_true', help='leave the given objects out, as .osm always does')
    tag = {'type': _tag, 'action': 'append', 'default': [], 'metavar': 'KEY=VALUE'}
    add('--tag', **tag, help='an attribute for the new objects; may be repeated')  # type: ignore[arg-type]
    add('--move-labels', action='store_true', help='move the given objects onto the imagery')
    add('--min-score', type=float, help='also take pending additions with at least this score')
    add('--labels', help='the given vector file if it has moved, or a newer version of it')

    add = command('drop', _drop, 'leave objects out of labels, for experiments').add_argument
    add('labels', metavar='LABELS', help='a vector file, or a mask file or folder')
    add('--rate', type=float, default=0.5, help='the share to leave out; default 0.5')
    add('--seed', type=int, default=0, help='which ones; default 0')
    add('--output', required=True, help='a new file or folder')
    add('--layer', help='the layer of a vector file that has several')
    add('--class-field', help='the attribute that --classes are values of')
    add('--classes', nargs='+', default=(), help='values or colours to drop from; default all')
    add('--background', default='0', help='the mask value or colour left behind; default 0')

    add = command('score', _score, 'measure additions against a complete layer').add_argument
    add('gpkg', metavar='GPKG', help='a corrections.gpkg')
    add('--truth', required=True, help='complete labels: a vector file, or masks')
    add('--layer', help='the layer of a vector file that has several')
    add('--min-score', type=float, default=0, help='leave out additions that score less')
    add('--json', action='store_true', help='print the measures as JSON')

    add = command('report', _report, 'rewrite the HTML report, with the verdicts').add_argument
    add('run_dir', metavar='RUN_DIR', help='a folder with review files under it, or one of them')
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand."""
    parser = _parser()
    args, overrides = parser.parse_known_args(argv)
    if overrides and not args.configured:
        parser.error(f'unrecognized arguments: {" ".join(overrides)}')
    args.overrides = overrides
    for name in {'output', 'output_dir', 'gpkg'} & vars(args).keys():
        if path := getattr(args, name):
            setattr(args, name, local_path(path, name))
    args.run(args)
