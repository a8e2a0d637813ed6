"""Organisations' limits as they stand, and the alerts that have gone out for them."""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from rftbill.errors import Unreachable
from rftbill.warehouse.client import OF_JOBS, OF_ORGS, Warehouse


class Standing(NamedTuple):
    """A row of the view `limits`."""

    org_id: str
    kind: Literal["monthly", "balance"]
    period: str
    amount: Decimal
    used: Decimal
    state: Literal["ok", "warning", "reached"]
    position: int  # of the entry that set it
    stale: bool  # whether the figures are over a minute old


# Of a row of `store_balances`: all work that arrived before this time counts in it.
AS_OF = """least(toDateTime64(day + 1, 3, 'UTC'), ifNull((
    SELECT if(count(settled_at) = any(partitions), min(settled_at), NULL)
    FROM store_balance_progress FINAL GROUP BY epoch ORDER BY epoch DESC LIMIT 1
), toDateTime64(0, 3)))"""
STALE = f"{AS_OF} < now() - INTERVAL 60 SECOND"
# Planning is most of a short query's cost, and a view, a WHERE or a function each adds to it.
_SELECT = "SELECT org_id, kind, day, amount, used, state, position, {} FROM store_balances FINAL"


def _standings(rows: Iterable[Sequence[Any]]) -> dict[str, Standing]:
    return {org: Standing(org, kind, f"{day:%Y-%m}", *rest) for org, kind, day, *rest in rows if kind}


def all_standings(warehouse: Warehouse) -> list[Standing]:
    return sorted(_standings(warehouse.stream(_SELECT.format(STALE))).values())


def standings(warehouse: Warehouse, org_ids: Collection[str]) -> dict[str, Standing]:
    """Of those that have a limit."""
    return _standings(warehouse.stream_for(org_ids, f"{_SELECT.format(STALE)} PREWHERE {OF_ORGS}"))


def pressing_standings(warehouse: Warehouse) -> dict[str, Standing]:
    """Of those that are near their limit, or at it. None is marked stale: that only ever withholds a yes."""
    return _standings(warehouse.stream(_SELECT.format("false") + " WHERE state != 'ok'"))


def may_start(standing: Standing | None) -> bool:
    """Whether a job of the organisation may start or resume. Raises rather than say yes on old figures."""
    if standing and standing.stale and standing.state != "reached":
        raise too_old(standing.org_id)
    return standing is None or standing.state != "reached"


def too_old(org_id: str) -> Unreachable:
    return Unreachable(
        f"the figures of {org_id} are over a minute old, so its limit may have been reached:"
        " see `rftbill status`"
    )


def stored_alerts(warehouse: Warehouse, job_ids: Collection[str]) -> set[str]:
    sql = f"SELECT alert_id FROM store_budget_alerts WHERE {OF_JOBS}"
    return {row[0] for row in warehouse.stream_for(job_ids, sql)}
