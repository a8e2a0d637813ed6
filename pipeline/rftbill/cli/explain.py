"""The command that explains a job."""

from pathlib import Path

import click
from msgspec.structs import replace

from rftbill.cli.files import output_option, write_document
from rftbill.cli.options import with_settings
from rftbill.finance import explain as explaining
from rftbill.finance.explain.wording import UNDER_REVIEW
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse


@click.command()
@click.argument("job")
@click.option("--json", "as_json", is_flag=True, help="As JSON.")
@click.option("--html", "as_html", is_flag=True, help="As a page with a timeline.")
@output_option
@with_settings()
def explain(settings: Settings, job: str, as_json: bool, as_html: bool, output: Path) -> None:
    """Say why a job cost what it did, in words fit for its customer.

    It gives each attempt, checkpoint, crash and pause; which time and tokens were billed, lost or free,
    and why; and the arithmetic of each charge at its original prices. A hold's cause is for you and not
    the customer, so it goes to standard error.

    \b
    Example:
      rftbill explain ftjob-a
      rftbill explain ftjob-a --html -o ftjob-a.html
    """
    if as_json and as_html:
        raise click.UsageError("give --json or --html, not both")
    explanation = explaining.explain_job(Warehouse(settings, "reader"), job)
    if explanation.hold:
        click.echo(f"Not for the customer: {job} is on hold: {explanation.hold}", err=True)
        explanation = replace(explanation, hold=UNDER_REVIEW)
    render = explaining.as_html if as_html else explaining.as_text
    write_document(output, explaining.as_json(explanation) if as_json else render(explanation).encode())
