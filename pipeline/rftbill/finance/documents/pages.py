"""Fills the HTML templates. Every value is escaped, and a page needs no other file."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rftbill.finance.documents import figures
from rftbill.plurals import counted


def templates_of(package: str) -> Environment:
    return Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


_ENVIRONMENT = templates_of(__package__)


def fill(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(figures=figures, counted=counted, **values)
