"""Rendering the XML and HTML templates, with users' text escaped."""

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
    """Fill in one of the package's templates.

    Args:
        name: A file in the package's ``templates`` folder.
        **values: Its variables; using one that is not given is an error.
    """
    return _ENVIRONMENT.get_template(name).render(**values)
