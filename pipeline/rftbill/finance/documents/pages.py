"""Fills the HTML templates. Every value is escaped, and a page needs no other file."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rftbill.finance.documents import figures

_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def fill(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(figures=figures, **values)
