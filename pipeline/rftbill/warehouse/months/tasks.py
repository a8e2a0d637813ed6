"""What needs a person: all of it, and what must be cleared before a month closes."""

from pathlib import Path
from typing import Any

from rftbill.periods import period_end
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.months import selection

_HELD = "hold != ''"
_TASKS = Path(__file__).with_suffix(".sql").read_text("utf-8")

# A dead letter could change a month if it is dated by the month's end, or if its job had stopped by then,
# since an adjustment is dated at the stop. Without a credible date, it goes by whether its job had begun.
# Without a known job either, it goes by whether it came while the month's events were still coming.
_DEAD_LETTERS = r"""
WITH
    {{end:DateTime64(3, 'UTC')}} AS month_end,
    extract(payload, '"at"\\s*:\\s*"?([^",}}]+)') AS written,
    toFloat64(parseDateTime64BestEffortOrNull(written, 3, 'UTC')) AS from_text,
    ifNull(toFloat64OrNull(trim(written)), from_text) AS dated,
    (SELECT max(issued_at) FROM store_charges WHERE {charged}) AS last_charged
SELECT concatWithSeparator('/', epoch, topic, partition, offset) AS place, cause, count() OVER () AS found
FROM (SELECT * FROM dead_letters WHERE NOT resolved) AS letters
LEFT JOIN (
    SELECT job_id, 1 AS is_known, ifNull(created_at, last_seen_at) < month_end AS had_begun,
        ifNull(ended_at, last_seen_at) < month_end AS had_stopped
    FROM store_jobs FINAL WHERE job_id IN (SELECT job_id FROM dead_letters WHERE NOT resolved)
) AS known USING job_id
WHERE multiIf(
    dated <= toFloat64(archived_at + INTERVAL 1 DAY), dated < toFloat64(month_end) OR had_stopped,
    is_known, had_begun,
    archived_at < greatest(month_end, last_charged) + INTERVAL 10 MINUTE
)
ORDER BY epoch, topic, partition, offset LIMIT {named}
"""


def tasks_of(warehouse: Warehouse, org_id: str, most: int) -> list[dict[str, Any]]:
    """Of all organisations, if `org_id` is empty. `most` is for each kind."""
    return warehouse.query(_TASKS, org=org_id, listed=most)


def holds_in(warehouse: Warehouse, period: str, most: int) -> list[dict[str, Any]]:
    """The held jobs, but for those whose events all lie after the month: they have no charge in it."""
    return warehouse.query(
        "SELECT job_id, hold, hold_code, count() OVER () AS found FROM store_jobs FINAL"
        f" {selection.jobs_where(_HELD)} AND job_id NOT IN ("
        " SELECT job_id FROM events WHERE job_id IN (SELECT job_id FROM holds)"
        f" GROUP BY job_id HAVING NOT max({selection.dated_before(period_end(period))})"
        f") ORDER BY job_id LIMIT {most}"
    )


def dead_letters_in(warehouse: Warehouse, period: str, most: int) -> list[dict[str, Any]]:
    """The unresolved ones that could change the month."""
    end = period_end(period)
    sql = _DEAD_LETTERS.format(charged=selection.dated_before(end), named=most)
    return warehouse.query(sql, end=f"{end:%F %T}")
