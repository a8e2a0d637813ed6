"""Organisations' limits as they stand, and the alerts that have gone out for them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import date, datetime, timedelta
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


# The arguments of `is_stale`, of a row of `store_balances`.
FRESHNESS = """day AS as_of_day, now('UTC'),
    (SELECT groupArray((epoch, partitions, settled_at)) FROM store_balance_progress FINAL)"""
_SELECT = "SELECT org_id, kind, day, amount, used, state, position"


def is_stale(day: date, now: datetime, progress: Sequence[tuple[int, int, datetime | None]]) -> bool:
    """Whether `as_of` in the view `limits` is over a minute old. Its SQL is costly to plan."""
    since, cluster = now - timedelta(minutes=1), max((row[:2] for row in progress), default=(0, 1))
    fresh = sum(epoch == cluster[0] and at is not None and at >= since for epoch, _, at in progress)
    return day < since.date() or fresh != cluster[1]


def _standings(rows: Iterable[Sequence[Any]]) -> dict[str, Standing]:
    return {
        org_id: Standing(org_id, kind, f"{day:%Y-%m}", amount, used, state, at, bool(age) and is_stale(*age))
        for org_id, kind, day, amount, used, state, at, *age in rows
        if kind
    }


def all_standings(warehouse: Warehouse) -> list[Standing]:
    """None is marked stale."""
    return sorted(_standings(warehouse.stream(f"{_SELECT} FROM store_balances FINAL")).values())


def standings(warehouse: Warehouse, org_ids: Collection[str]) -> dict[str, Standing]:
    """Of those that have a limit."""
    sql = f"{_SELECT}, {FRESHNESS} FROM store_balances FINAL PREWHERE {OF_ORGS}"
    return _standings(warehouse.stream_for(org_ids, sql))


def pressing_standings(warehouse: Warehouse) -> dict[str, Standing]:
    """Of those that are near their limit, or at it. None is marked stale: that only ever withholds a yes."""
    return _standings(warehouse.stream(f"{_SELECT} FROM store_balances FINAL WHERE state != 'ok'"))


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
