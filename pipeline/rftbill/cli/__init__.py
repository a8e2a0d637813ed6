"""The `rftbill` command. A command only parses and prints; what it does is a function that a server may call.

A command's module is imported when it is run, and the list of commands imports none, so `--help` is quick.
"""

import atexit
import gc
import importlib
import logging
import sys

import click

from rftbill.errors import RftbillError

# By heading: each command's module in this package, and its docstring's first line, which a test compares.
HEADINGS = {
    "Try it": {
        "demo": ("demo", "See it all work, on real Kafka and ClickHouse, in under a minute."),
        "up": ("up", "Run Kafka, ClickHouse and rftbill here, until Ctrl-C."),
        "simulate": ("simulate", "Simulate a fleet of training jobs whose true bill is known."),
        "bill": ("bill", "Bill JSON Lines files of events, with no server."),
    },
    "Run the pipeline": {
        "setup": ("pipeline", "Create the topics and migrate ClickHouse; safe to repeat."),
        "users": (
            "operations",
            "Write ClickHouse users with least privilege, and their passwords, to a folder.",
        ),
        "worker": ("worker", "Run one Faust worker; run up to one for each partition."),
        "api": ("api", "Serve the usage API and the customers' dashboard."),
        "gateway": ("gateway", "Serve the HTTP door for your backend, trainers and staff."),
        "status": ("operations", "Say whether billing is up to date, and if not, why."),
    },
    "Send and query": {
        "send": ("pipeline", "Produce JSON Lines files of events to their topics."),
        "send-spool": ("send_spool", "Send the events that stopped trainers left in their spool."),
        "wait": ("pipeline", "Wait until all that was sent is charged, held or dead-lettered."),
        "sql": ("pipeline", "Run a query against the billing views."),
        "dead-letters": ("dead_letters", "List, correct, replay and dismiss refused records."),
    },
    "Prices and customers": {
        "prices": ("prices", "Show, import, check and publish price books."),
        "keys": ("keys", "Create, list and revoke keys to the API, the dashboard and the gateway."),
        "grant": ("grants", "Give an organisation credit that its invoices draw on; safe to repeat."),
        "grants": ("grants", "List grants, or void one."),
        "limit": ("limits", "Set or remove an organisation's limit; safe to repeat."),
        "limits": ("limits", "List the organisations' limits, and what each has used this month."),
        "may-start": ("limits", "Ask whether an organisation's limit lets a job start or resume."),
    },
    "Explain and correct a bill": {
        "explain": ("explain", "Say why a job cost what it did, in words fit for its customer."),
        "amend": ("amend", "Correct jobs' facts, after a preview of the charges; safe to repeat."),
        "credit": ("credits", "Credit a job, up to what it was billed; safe to repeat."),
        "credits": ("credits", "Credit many jobs from a file, or reverse a credit."),
        "rerate": ("rerate", "Bring jobs to the newest price book by adjustments, after a preview."),
    },
    "Close a month": {
        "close": ("closing", "Close a finished UTC month for good, and issue its invoices."),
        "invoice": (
            "invoice",
            "Write an organisation's invoice for a month; a draft while the month is open.",
        ),
        "export": ("closing", "Write a month as CSV for FinOps tools or the general ledger."),
        "payments": ("payments", "Record invoices' payments, or reverse one."),
        "stripe": ("stripe", "Have Stripe collect a closed month's invoices."),
    },
    "Check the books": {
        "audit": ("checks", "Recompute jobs from their archived events, and compare the charges."),
        "reconcile": ("checks", "Check that events, jobs, charges and invoices add up; exit 1 if not."),
        "verify": ("checks", "Check invoices and grants against the close log; exit 1 if they differ."),
    },
    "Recover and prune": {
        "restore": ("recovery", "Rebuild a lost ClickHouse from Kafka, or a lost Kafka from ClickHouse."),
        "unread": (
            "recovery",
            "Print the input that no worker has read, to keep it while the topics are rebuilt.",
        ),
        "prune": ("recovery", "Delete old jobs' heartbeats and grader calls, to bound the archive."),
    },
}
_MODULES = {name: module for commands in HEADINGS.values() for name, (module, _) in commands.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        if (module := f"{__name__}.{_MODULES[cmd_name]}") not in sys.modules:
            gc.disable()  # imports make many objects and little garbage
            try:
                importlib.import_module(module)
            finally:
                gc.freeze()
                gc.enable()
        command: click.Command = getattr(importlib.import_module(module), cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for heading, commands in HEADINGS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except RftbillError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="rftbill")
def main() -> None:
    """Bill reinforcement fine-tuning jobs for captured forward progress, and nothing else.

    \b
    Example:
      rftbill demo
    """
    # Libraries log each failed connection; a command reports the failure once, itself.
    logging.getLogger().addHandler(logging.NullHandler())
    atexit.register(gc.freeze)  # skips the collection at exit, a sixth of a short command's time
