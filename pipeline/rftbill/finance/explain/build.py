"""Makes a job's explanation from its facts, its charges and the price books."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rftbill.books.causes import InvoiceRef
from rftbill.errors import RftbillError, Unknown
from rftbill.finance.explain import wording
from rftbill.finance.explain.amendments import explained_amendments
from rftbill.finance.explain.charges import explained_charges
from rftbill.finance.explain.explanation import (
    Attempt,
    Checkpoint,
    Explanation,
    GraderTokens,
    Notice,
    Restores,
    Run,
    Work,
)
from rftbill.finance.explain.runs import runs_of
from rftbill.ledger.charges import decide
from rftbill.ledger.charges.account import Account, Charge
from rftbill.ledger.charges.lines import net
from rftbill.ledger.charges.owed import owed
from rftbill.ledger.charges.refunds import refund_at
from rftbill.ledger.charges.rule_changes import compare_rules
from rftbill.ledger.charges.usage import JobUsage, job_usage, waits_for_the_end
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.holds import Held
from rftbill.ledger.prices.book_tables import Terms
from rftbill.ledger.prices.items import GRADER_INPUT
from rftbill.ledger.prices.price_book import PriceBook
from rftbill.ledger.prices.pricing import Pricing
from rftbill.ledger.rules import fates, policy
from rftbill.ledger.rules.policy import BillingEvent
from rftbill.ledger.units import NEVER, ZERO, datetime_or_none, to_datetime, to_seconds
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.jobs import history
from rftbill.warehouse.jobs.current_facts import read_job
from rftbill.warehouse.months.invoices import placed_charges


def explain_job(warehouse: Warehouse, job_id: str, *, org_id: str | None = None) -> Explanation:
    """With `org_id`, another organisation's job is `Unknown` too, and `hold` does not give its cause."""
    unknown = Unknown(f"no job {job_id[:200]!r} is known")
    columns = "org_id, hold, used_amount, charged_amount, accrued_amount"
    rows = warehouse.query(f"SELECT {columns} FROM jobs WHERE job_id = {{id:String}}", id=job_id)
    if not rows or (org_id is not None and (not org_id or rows[0]["org_id"] != org_id)):
        raise unknown
    # Events are stored before the charges that follow from them. Reading in the opposite order means that
    # no charge is seen without its events.
    row, charges = rows[0], history.charges_of(warehouse, job_id)
    placed = placed_charges(warehouse, row["org_id"], [job_id]) if charges else {}
    invoices = {charge.number: invoice for charge, invoice in placed.get(job_id, ()) if invoice}
    hold = row["hold"] if org_id is None else row["hold"] and wording.UNDER_REVIEW
    books = history.price_books(warehouse)

    def explained(job: JobFacts) -> Explanation:
        if not job.attempts and job.head == JobFacts(job_id).head:
            raise RftbillError(f"the archive holds no event of {job_id}, so its charges cannot be explained")
        return explain(job, charges, books, hold, invoices)

    found = read_job(warehouse, job_id, explained)
    if org_id not in (None, found.org_id):
        raise unknown  # it has been moved since its row was written
    if charges and charges[-1].org_id != found.org_id:
        return found
    # The row's amounts are the ones that every other reader shows. A retired job's may be at older prices.
    return replace(
        found, used=row["used_amount"], charged=row["charged_amount"], accrued=row["accrued_amount"]
    )


def explain(
    job: JobFacts,
    charges: Sequence[Charge],
    books: Mapping[str, PriceBook],
    hold: str,
    invoices: Mapping[int, InvoiceRef] | None = None,
) -> Explanation:
    """For the job's present owner. `books` is by version, the newest last, and `invoices` by charge."""
    account, book = history.account_of(charges), list(books.values())[-1]
    org_id = job.org_id or account.org_id
    if account.org_id != org_id:
        account = Account()  # it is being moved, and what it has been charged is another organisation's
    pricing = account.pricing(book, books)
    compare_rules(job, account, books, held=bool(hold))
    usage, terms = job_usage(job, account, book, books, held=bool(hold)), pricing.terms
    view = fates.outlook(job, account.billing_event, terms)
    tokens_wait = waits_for_the_end(GRADER_INPUT.name, account, terms)
    codes = [*usage.flags, *["tokens_at_job_end"] * tokens_wait]
    if not hold:
        codes += _unsettled(job, account, pricing)
    notices = [Notice(code, wording.NOTICES.get(code, code)) for code in codes]
    # Were the job cancelled now, this is what its charge would refund.
    cancel = BillingEvent("cancelled", max(view.captured), NEVER)
    if view.complete and not hold and (refund := refund_at(job, account, cancel, pricing)):
        notices.insert(0, Notice("refund_due", wording.refund_due(refund.lines, book.currency)))
    attempts = [
        _attempt(job, number, terms, runs_of(job, number, view, terms, tokens_wait=tokens_wait))
        for number in sorted(job.attempts)
        if number or job.attempts[number].free_ms
    ]
    explained = list(explained_charges(charges, org_id, books, invoices or {}))
    return Explanation(
        job_id=job.job_id,
        org_id=org_id,
        project_id=job.head.project_id,
        model=job.head.model,
        status=usage.status,
        created_at=datetime_or_none(job.head.created_at),
        last_seen_at=to_datetime(usage.last_seen_at),
        currency=book.currency,
        total=sum((charge.total for charge in explained), ZERO),
        credited=account.credited,
        used=usage.used,
        charged=usage.charged,
        accrued=usage.accrued,
        seconds={
            fate: to_seconds(elapsed_ms)
            for fate, elapsed_ms in (*usage.elapsed_ms.items(), ("free", usage.free_ms))
        },
        tokens=_tokens(usage, attempts),
        work=[Work(line.fate, line.item, line.model, line.in_units(), line.variant) for line in usage.work],
        lost_amount=sum((loss.amount for loss in usage.losses), ZERO),
        hold=hold or None,
        notices=notices,
        attempts=attempts,
        charges=explained,
        amendments=explained_amendments(job),
    )


def _tokens(usage: JobUsage, attempts: list[Attempt]) -> list[GraderTokens]:
    """Cache writes come from the runs, since the usage has them apart only if they have their own price."""
    writes: Counter[tuple[str, str]] = Counter()
    for tokens in (tokens for attempt in attempts for run in attempt.runs for tokens in run.tokens):
        writes[tokens.fate, tokens.model] += tokens.cache_write_tokens
    return [
        replace(
            GraderTokens(one.model, one.fate, *one.counts), cache_write_tokens=writes[one.fate, one.model]
        )
        for one in usage.tokens
    ]


def _unsettled(job: JobFacts, account: Account, pricing: Pricing) -> list[str]:
    """The code of a notice, if the steps shown do not add up to the charges shown."""
    if decide.uncharged(job, account):
        return ["charge_due"]
    if account.billing_event is None or account.stands_at:
        return []
    try:
        owing = owed(job, account.billing_event, pricing, account.billing_event)
    except Held:
        return ["events_changed"]
    return ["events_changed"] if net(owing, less=account.billed) else []


def _attempt(job: JobFacts, number: int, terms: Terms, runs: list[Run]) -> Attempt:
    facts, ending = job.facts_of(number), policy.ending(job, number, terms)
    saved = sorted(saved for _, chunk in job.chunks_of(number) for saved in chunk.outline().checkpoints)
    return Attempt(
        attempt=number,
        started_at=datetime_or_none(facts.started_at),
        restores=Restores(*facts.restores) if facts.restores else None,
        ending=ending.cause if ending else None,
        ended_at=to_datetime(ending.at) if ending else None,
        runs=runs,
        checkpoints=[Checkpoint(step, to_datetime(at)) for step, at in saved],
        free_seconds={
            phase: to_seconds(facts.free_ms[phase]) for phase in wording.FREE_PHASES if phase in facts.free_ms
        },
        gpus=facts.gpus or None,
        hardware=facts.hardware,
    )
