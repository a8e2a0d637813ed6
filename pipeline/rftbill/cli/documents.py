"""The commands that write a customer's documents: explain and invoice."""

from pathlib import Path

import click

from rftbill.cli.options import with_settings
from rftbill.errors import RftbillError
from rftbill.settings import Settings

_output_option = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    metavar="FILE",
    help="Write it here, not to standard output.",
)


@click.command()
@click.argument("job")
@click.option("--json", "as_json", is_flag=True, help="As JSON.")
@click.option("--html", "as_html", is_flag=True, help="As a page with a timeline.")
@_output_option
@with_settings()
def explain(settings: Settings, job: str, as_json: bool, as_html: bool, output: Path) -> None:
    """Say why a job cost what it did, in words fit for its customer.

    It gives each attempt, checkpoint, crash and pause; which time and tokens were billed, lost or free,
    and why; and the arithmetic of each charge at its original prices.

    \b
    Example:
      rftbill explain ftjob-a
      rftbill explain ftjob-a --html -o ftjob-a.html
    """
    if as_json and as_html:
        raise click.UsageError("give --json or --html, not both")
    from rftbill.finance import explain as explaining
    from rftbill.warehouse.client import Warehouse

    explanation = explaining.explain_job(Warehouse(settings, "reader"), job)
    if as_json:
        _write(output, explaining.as_json(explanation))
    else:
        _write(output, (explaining.as_html if as_html else explaining.as_text)(explanation).encode())


def _write(output: Path, document: bytes) -> None:
    if str(output) == "-":
        click.echo(document, nl=False)
        return
    try:
        output.write_bytes(document)
    except OSError as error:
        raise RftbillError(f"cannot write {output}: {error.strerror}") from None
