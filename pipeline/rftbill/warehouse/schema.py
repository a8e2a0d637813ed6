"""Brings a database up to this release.

`migrations/NNNN_name.sql` change tables. Each runs once, in order, and is never edited once released; its
statements must be safe to repeat, since a run may be killed halfway. `views/*.sql` are replaced on every run.
"""

from importlib.resources import files
from string import Template

from rftbill.errors import RftbillError
from rftbill.ledger.prices.items import ITEMS
from rftbill.ledger.rules import contradictions
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers import limits
from rftbill.warehouse.months import accruals, open_work, selection

MINIMUM_VERSION = 26, 7
_MIGRATIONS = """
CREATE TABLE IF NOT EXISTS store_migrations (name String, applied_at DateTime('UTC') DEFAULT now())
ENGINE = ${replicated}ReplacingMergeTree ORDER BY name
"""


def _hours() -> str:
    """`units.hours` of a line's `quantity`, as SQL; null if its `item` is not time."""
    time_items = [item.name for item in ITEMS.values() if item.unit.is_time]
    return f"if(item IN {time_items}, toDecimal128(round(toDecimal128(quantity, 6) / 3600, 2), 2), NULL)"


def _scripts(folder: str) -> dict[str, str]:
    found = sorted((files(__package__) / folder).iterdir(), key=lambda path: path.name)
    return {
        path.name.removesuffix(".sql"): path.read_text("utf-8")
        for path in found
        if path.name.endswith(".sql")
    }


def _pending(warehouse: Warehouse) -> dict[str, str]:
    applied = {row["name"] for row in warehouse.query("SELECT name FROM store_migrations")}
    return {name: script for name, script in _scripts("migrations").items() if name not in applied}


def require_version(version: str) -> None:
    if tuple(map(int, version.split(".")[:2])) < MINIMUM_VERSION:
        needed = ".".join(map(str, MINIMUM_VERSION))
        raise RftbillError(f"ClickHouse is of version {version}, and rftbill needs {needed} or later")


def migrate(settings: Settings) -> list[str]:
    """Returns the names of the migrations that were applied."""
    cluster = settings.clickhouse_cluster
    replication = (
        f" ON CLUSTER `{cluster}` ENGINE = Replicated('/rftbill/{settings.database}')" if cluster else ""
    )
    server = Warehouse(settings, "setup", database="system")
    require_version(server.query("SELECT version() AS version")[0]["version"])
    server.command(f"CREATE DATABASE IF NOT EXISTS {settings.database}{replication}")
    warehouse = Warehouse(settings, "setup")
    replicated = warehouse.replicated

    def run(script: str) -> None:
        filled = Template(script).substitute(
            replicated="Replicated" if replicated else "",
            hours=_hours(),
            accruals_so_far=accruals.accruals_so_far(),
            latest_reach=selection.LATEST_REACH,
            open_period=selection.open_period("latest"),
            uninvoiced=selection.uninvoiced("latest"),
            moved_jobs=open_work.MOVED_JOBS,
            limits_as_of=limits.AS_OF,
            contradictions=list(contradictions.CODES),
        )
        for statement in filled.split(";\n"):
            if statement.strip():
                warehouse.command(statement)

    run(_MIGRATIONS)
    pending = _pending(warehouse)
    for name, script in pending.items():
        run(script)
        warehouse.insert("store_migrations", [{"name": name}])
    for script in _scripts("views").values():
        run(script)
    return list(pending)


def require_current(warehouse: Warehouse) -> None:
    if pending := _pending(warehouse):
        raise RftbillError(f"ClickHouse lacks the migration {next(iter(pending))}: run `rftbill setup`")
