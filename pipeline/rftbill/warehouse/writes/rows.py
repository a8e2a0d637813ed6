"""The ledger's records, as rows of the pipeline's tables."""

from typing import get_args

from rftbill.kafka.formats.origin import Origin
from rftbill.ledger.charges.account import Account, Charge, Declined
from rftbill.ledger.charges.usage import JobUsage
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.prices.items import TokenCount
from rftbill.ledger.rules.version import RULES
from rftbill.ledger.units import datetime_or_none, to_datetime, to_seconds
from rftbill.warehouse.client import Row

ARCHIVE_COLUMNS = (
    "job_id",
    "type",
    "at",
    "cause",
    "payload",
    "epoch",
    "topic",
    "partition",
    "offset",
    "version",
)
RETIRED_COLUMNS = ("job_id", "facts", "state", "version")
_TOKEN_FIELDS = ("fate", "model", *get_args(TokenCount), "amount")


def decision_row(decision: Charge | Declined, origin: Origin, record: bytes) -> tuple[str, Row]:
    """The table and row for a record that the charge log accepted."""
    row: Row = {
        "job_id": decision.job_id,
        "request_id": decision.request_id,
        "log_epoch": origin.epoch,
        "log_partition": origin.partition,
        "log_offset": origin.offset,
        "record": record.decode(),
    }
    if isinstance(decision, Declined):
        return "store_declined", row | {"cause": decision.cause}
    names = "org_id", "number", "reason", "at", "issued_at", "currency", "total", "lines", "price_book"
    return "store_charges", row | {
        name: getattr(decision, name) for name in (*names, "credit_key", "note", "approver", "cause")
    }


def job_row(job: JobFacts, account: Account, usage: JobUsage) -> Row:
    """All of a `store_jobs` row that the ledger knows."""
    head, end, elapsed_ms = job.head, job.end, usage.elapsed_ms
    return {
        "job_id": job.job_id,
        "org_id": job.org_id or account.org_id,
        "rules": RULES,
        "stands_at": account.stands_at,
        "project_id": head.project_id,
        "model": head.model,
        "status": usage.status,
        "created_at": datetime_or_none(head.created_at),
        "ended_at": to_datetime(end.at) if end else None,
        "last_seen_at": to_datetime(usage.last_seen_at),
        "attempt": usage.attempt,
        "step": usage.step,
        "kept_step": usage.kept_step,
        "total_steps": head.total_steps or None,
        "billed_seconds": to_seconds(elapsed_ms["billed"]),
        "captured_seconds": to_seconds(elapsed_ms["captured"]),
        "pending_seconds": to_seconds(elapsed_ms["pending"]),
        "lost_seconds": to_seconds(elapsed_ms["lost"]),
        "excluded_seconds": to_seconds(elapsed_ms["excluded"]),
        "free_seconds": to_seconds(usage.free_ms),
        "phase_seconds": {phase: to_seconds(spent_ms) for phase, spent_ms in usage.phases_ms.items()},
        "training_seconds": usage.training_seconds,
        "work": [
            {
                "fate": x.fate,
                "item": x.item,
                "model": x.model,
                "variant": x.variant,
                "quantity": x.in_units(),
                "amount": x.amount,
            }
            for x in usage.work
        ],
        "grader_tokens": [
            dict(zip(_TOKEN_FIELDS, (tokens.fate, tokens.model, *tokens.counts, tokens.amount), strict=True))
            for tokens in usage.tokens
        ],
        "losses": [
            {"cause": x.cause, "month": x.month, "seconds": to_seconds(x.elapsed_ms), "amount": x.amount}
            for x in usage.losses
        ],
        "attempts": usage.attempts,
        "used_amount": usage.used,
        "used_by_day": usage.used_by_day,
        "used_through": usage.used_through,
        "pending_amount": usage.pending,
        "charged_amount": usage.charged,
        "credited_amount": account.credited,
        "budget_usd": usage.budget,
        "flags": usage.flags,
    }
