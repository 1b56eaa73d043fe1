"""The refusal that users see."""

import sys
from collections.abc import Iterable
from types import TracebackType


class InputError(ValueError):
    """A file or setting that cannot be used; the message gives the cause and the way out."""


def listing(items: Iterable[object], limit: int = 20) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    rest = f' and {len(texts) - limit:,} more' if len(texts) > limit else ''
    return ', '.join(texts[:limit]) + rest


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """End a program with a refusal's message alone, however its command line has wrapped it."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__
    if cause is None or sys.flags.dev_mode:
        _report_others(kind, error, trace)
    else:
        print(f'Error: {cause}', file=sys.stderr)


# The stock `torchgeo` command gives a plugin no other place to do this.
_report_others, sys.excepthook = sys.excepthook, _report
