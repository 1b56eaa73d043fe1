"""The refusal that users see."""

from collections.abc import Iterable


class InputError(SystemExit, ValueError):
    """A file or setting that cannot be used; the message gives the cause and the way out.

    Programs catch it as a ``ValueError``. It is also a ``SystemExit``, so that the stock
    ``torchgeo`` command ends with the message and no traceback.
    """


def listing(items: Iterable[object], limit: int = 20) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    rest = f' and {len(texts) - limit:,} more' if len(texts) > limit else ''
    return ', '.join(texts[:limit]) + rest
