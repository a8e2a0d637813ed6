"""Works out organisations' balances and limits with `books`, and stores them for the views.

Whoever changes an organisation's jobs, entries, claims or closes refreshes it afterwards. A row's version is
the time before its reading began, so the row that stands was begun after the last of those changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from rftbill.books.balances import Account, Balance, GrantBalance, balance
from rftbill.books.closes import Closed
from rftbill.books.entries import Entry, limits_in_force
from rftbill.books.in_force import InForce, grants_in_force
from rftbill.books.movements import GrantState, Movement, Opening, openings
from rftbill.kafka.formats.close_record import decode_entry
from rftbill.ledger.units import ZERO
from rftbill.warehouse.client import OF_ORGS, Row, Warehouse, pages
from rftbill.warehouse.customers.admissions import reservations
from rftbill.warehouse.months.open_work import has_moves, open_work
from rftbill.warehouse.months.selection import latest_close

_ENTRIES = "store_entries FINAL WHERE type IN ('grant', 'void', 'limit')"
# A clock that is set back must not leave a row that nothing can replace.
_BEGIN = f"""
SELECT greatest(toUInt64(toUnixTimestamp64Micro(now64(6))), max(version) + 1) AS next,
    toDate(now('UTC')) AS today, groupUniqArray(org_id) AS stored
FROM store_balances PREWHERE {OF_ORGS}"""
_OUTDATED = f"""
SELECT org_id FROM (
    SELECT org_id, toInt64(position) AS entered, -1 AS seen, false AS old FROM {_ENTRIES}
    UNION ALL
    SELECT org_id, -1, last_entry,
        day != toDate(now('UTC')) OR closed != (SELECT max(period) FROM store_closes)
        OR last_claim != claimed OR lapses_at <= toUnixTimestamp64Milli(now64())
    FROM store_balances FINAL
    LEFT JOIN (SELECT org_id, max(position) AS claimed FROM store_admissions GROUP BY org_id) AS claims
    USING org_id
) GROUP BY org_id HAVING max(entered) != max(seen) OR max(old)"""


class StoredBalance(NamedTuple):
    """Of the views `balances`, `grants` and `limits`, which cost ClickHouse several times as much to read."""

    balance: Decimal = ZERO
    owed: Decimal = ZERO
    grants: Sequence[Row] = ()  # the newest first
    limit: Row | None = None


def stored_balance(warehouse: Warehouse, org_id: str) -> StoredBalance:
    sql = """SELECT balance, owed, grants, kind, day, amount, used, state
        FROM store_balances FINAL PREWHERE org_id = {org:String}"""
    for row in warehouse.query(sql, org=org_id):
        grants = [one | {"remaining": one["amount"] - one["drawn"] - one["lapsed"]} for one in row["grants"]]
        limit = row | {"period": f"{row['day']:%Y-%m}"} if row["kind"] else None
        return StoredBalance(row["balance"], row["owed"], grants, limit)
    return StoredBalance()


def has_balances(warehouse: Warehouse) -> bool:
    """Whether any organisation has had a grant or a limit."""
    return bool(warehouse.query(f"SELECT 1 FROM {_ENTRIES} LIMIT 1"))


def outdated(warehouse: Warehouse) -> list[str]:
    """The organisations whose row is of another day, or lacks an entry, a close, a claim or a lapse."""
    return warehouse.column(_OUTDATED)


def refresh_all(warehouse: Warehouse) -> None:
    sql = f"SELECT org_id FROM {_ENTRIES} UNION DISTINCT SELECT org_id FROM store_balances"
    refresh(warehouse, warehouse.column(sql))


def refresh(warehouse: Warehouse, org_ids: Iterable[str]) -> dict[str, Balance]:
    """Stores and returns their balances. One that has had no grant and no limit has none."""
    found = {}
    for page in pages(org_ids):
        version, today, stored = warehouse.query(_BEGIN, ids=page)[0].values()
        entries: dict[str, list[Entry]] = {org_id: [] for org_id in stored}
        entries |= balance_entries(warehouse, page)
        if not entries:
            continue
        closed, moves = latest_close(warehouse), has_moves(warehouse, entries)
        accounts = _accounts(warehouse, entries, closed, moves)
        reserved = reservations(warehouse, entries, moves)
        basis, rows = {"closed": closed.period if closed else "", "version": version}, []
        for org_id, own in accounts.items():
            held = reserved[org_id]
            found[org_id] = balance(own.opening, own.entries, held.laid_over(own.jobs), today)
            claims = {"reserving": held.budgets, "last_claim": held.last_claim, "lapses_at": held.lapses_at}
            rows.append(_row(org_id, today, own.opening, own.entries, found[org_id]) | basis | claims)
        warehouse.insert("store_balances", rows)
    return found


def account(warehouse: Warehouse, org_id: str) -> Account:
    entries = {org_id: balance_entries(warehouse, [org_id])[org_id]}
    return _accounts(warehouse, entries, latest_close(warehouse), moves=True)[org_id]


def _accounts(
    warehouse: Warehouse, entries: Mapping[str, Sequence[Entry]], closed: Closed | None, moves: bool
) -> dict[str, Account]:
    opened = _openings(warehouse, entries, closed) if closed else {}
    jobs = open_work(warehouse, entries, closed, moves=moves)
    return {org: Account(opened.get(org, {}), own, jobs.get(org, [])) for org, own in entries.items()}


def balance_entries(warehouse: Warehouse, org_ids: Iterable[str]) -> dict[str, list[Entry]]:
    """The grants, voids and limits of those that have any."""
    entries: dict[str, list[Entry]] = defaultdict(list)
    sql = f"SELECT org_id, record FROM {_ENTRIES} AND {OF_ORGS} ORDER BY position"
    for org_id, record in warehouse.stream_for(org_ids, sql):
        entries[org_id].append(decode_entry(record.encode()))
    return entries


def _openings(warehouse: Warehouse, org_ids: Iterable[str], closed: Closed) -> dict[str, Opening]:
    sql = f"""SELECT period, {", ".join(Movement.__struct_fields__)} FROM store_grant_movements FINAL
        PREWHERE {OF_ORGS} AND period <= '{closed.period}' ORDER BY period"""
    return openings((period, Movement(*fields)) for period, *fields in warehouse.stream_for(org_ids, sql))


def _row(org_id: str, today: date, opening: Opening, entries: Sequence[Entry], figures: Balance) -> Row:
    pairs = zip(grants_in_force(entries), figures.grants, strict=True)
    newest_first = sorted(pairs, key=lambda pair: -pair[0].grant.position)
    grants = [_grant(terms, one, opening, today) for terms, one in newest_first]
    names = "uninvoiced", "accrued", "balance", "owed", "month_credit", "reserved"
    row: Row = {name: getattr(figures, name) for name in names}
    row |= {"org_id": org_id, "day": today, "grants": grants}
    row["last_entry"] = entries[-1].position if entries else -1
    if figures.limit:
        limit = limits_in_force(entries)[org_id]
        row |= {
            name: getattr(figures.limit, name) for name in ("kind", "amount", "used", "state", "position")
        }
        row |= {name: getattr(limit, name) for name in ("reason", "approver", "actor")}
        row |= {"set_at": limit.at, "available": figures.available}
    return row


def _grant(terms: InForce, figures: GrantBalance, opening: Opening, today: date) -> Row:
    names = "grant_id", "kind", "amount", "starts_on", "expires_on"
    return {name: getattr(terms.grant, name) for name in names} | {
        "drawn": figures.drawn,
        # The view `grants` shows a lapse once a close has booked it, and a void at once.
        "lapsed": opening.get(terms.grant_id, GrantState()).lapsed + figures.voided,
        "uninvoiced": figures.used,
        "balance": figures.left if figures.started else ZERO,
        "voided": terms.is_void,
        "status": terms.status(figures.left, today),
    }


def insert_progress(warehouse: Warehouse, progress: Iterable[Row], partitions: int) -> None:
    """Says that the stored balances include all that these rows of `store_partitions` report."""
    names = "partition", "epoch", "settled", "settled_at", "version"
    rows = [{name: row[name] for name in names} | {"partitions": partitions} for row in progress]
    # Until a new owner has settled a round, the figures are as fresh as the former one left them.
    if unsettled := [row for row in rows if not row["settled_at"]]:
        sql = "SELECT epoch, partition, settled_at FROM store_balance_progress FINAL"
        earlier = {(epoch, partition): at for epoch, partition, at in warehouse.stream(sql)}
        for row in unsettled:
            row["settled_at"] = earlier.get((row["epoch"], row["partition"]))
    warehouse.insert("store_balance_progress", rows)
