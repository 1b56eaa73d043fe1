"""The error raised for bad input, and how it is shown."""

import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_args

#: A URL's user and password; its query; and a query after a bare file name, as GDAL quotes one.
_LOGIN = re.compile(r'(?<=://)[^\s/?\'"<]*@')
_QUERY = re.compile(r'((?:://|/vsi)[^\s?\'"<]*|(?=\?[\w.%-]+=))\?([^\s\'"<]*[^\s\'"<.,:)])')


def redacted(text: str) -> str:
    """Take logins and query strings out of the URLs in a text; a tile's address stays."""

    def public(match: re.Match[str]) -> str:
        kept = '&'.join(part for part in match[2].split('&') if re.search('{-?[xyz]}', part))
        return f'{match[1]}?{kept}' if kept else match[1]

    return _QUERY.sub(public, _LOGIN.sub('', text)) if '?' in text or '@' in text else text


class InputError(ValueError):
    """A file or setting that cannot be used; the message gives the cause and the way out."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))
        # The stock `torchgeo` command gives a plugin no other place to do this.
        if getattr(sys.excepthook, 'func', None) is not _report:
            sys.excepthook = partial(_report, sys.excepthook)


def _report(others: Callable, kind: type, error: BaseException, traceback: object) -> None:
    """Print only the message of an uncaught InputError, even if another exception wraps it."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__
    if cause is None or sys.flags.dev_mode:
        others(kind, error, traceback)
    else:
        print(f'Error: {cause}', file=sys.stderr)


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a setting that has none of the allowed values.

    Args:
        name: The setting.
        value: What was given.
        choices: The ``Literal`` type of what is allowed.
    """
    if value not in get_args(choices):
        raise InputError(f'{name}={value!r} must be one of {get_args(choices)}.')


def listing(items: Iterable[object], limit: int = 20) -> str:
    """Join items for a message, cutting a long list short.

    Args:
        items: Shown with ``str``, separated by commas.
        limit: How many to show; the rest are counted.
    """
    texts = [str(item) for item in items]
    rest = f' and {len(texts) - limit:,} more' if len(texts) > limit else ''
    return ', '.join(texts[:limit]) + rest
