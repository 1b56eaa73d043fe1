"""Filling in XML and HTML, so that users' text stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_ENVIRONMENT = Environment(
    loader=PackageLoader('torchgeo_aio2'),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(name: str, /, **values: Any) -> str:
    """Fill in one of the package's templates."""
    return _ENVIRONMENT.get_template(name).render(**values)
