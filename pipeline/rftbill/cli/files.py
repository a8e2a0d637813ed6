"""The JSON Lines files that `bill` and `send` take, and the documents that commands write."""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from rftbill.errors import RftbillError
from rftbill.events._files import read_lines

_ARRAY = re.compile(rb"\[\s*(\{|\]?$)")  # how the first line of a JSON array of objects begins

event_files = click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    metavar="FILE",
    help="Write it here, not to standard output.",
)


def records(files: tuple[str, ...]) -> Iterator[tuple[str, int, bytes]]:
    """Each line that is not blank, with its file and number."""
    for path in files:
        name = "standard input" if path == "-" else path
        try:
            with click.open_file(path, "rb") as file:
                for index, (number, record) in enumerate(read_lines(file, name)):
                    if index == 0 and _ARRAY.match(record):
                        raise RftbillError(
                            f"{name} is a JSON array, but it must have one object on each line:"
                            " convert it with jq -c '.[]'"
                        )
                    yield name, number, record
        except OSError as error:
            raise RftbillError(f"cannot read {name}: {error.strerror}") from None


def write_document(output: Path, document: bytes) -> None:
    if str(output) == "-":
        click.echo(document, nl=False)
        return
    try:
        output.write_bytes(document)
    except OSError as error:
        raise RftbillError(f"cannot write {output}: {error.strerror}") from None
