"""How a job stands: its status, its budget, how far it has come, why work was lost, and its flags."""

from decimal import Decimal
from itertools import compress

from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.reported import higher
from rftbill.ledger.names import Status
from rftbill.ledger.prices.book_tables import Terms
from rftbill.ledger.prices.price_book import PriceBook
from rftbill.ledger.rules import fates, policy
from rftbill.ledger.rules.clocks import NOTABLE_CUT_MS, latest
from rftbill.ledger.rules.fates import Outlook
from rftbill.ledger.rules.measure import Bucket, Tally
from rftbill.ledger.units import NEVER

_FLAGS = "wall_clock_cut", "commit_gap", "missing_start", "unpriced", "wrong_clock", "presumed_dead"
_LOSS_CAUSES = {"crash": "crash", "failed": "failure", "silence": "silence"}


def status(job: JobFacts) -> Status:
    if job.end:
        return job.end.reason
    newest = max(job.attempts, default=0)
    paused_at = job.facts_of(newest).paused_at
    if paused_at == NEVER:
        return "running" if newest else "queued"
    return "queued" if job.head.resumed_at >= max(paused_at, job.head.last_paused_at) else "paused"


def budget(job: JobFacts, book: PriceBook) -> Decimal | None:
    own = book.default_budget if job.head.budget is None else job.head.budget
    return higher(own, job.head.raised_budget)


def latest_step(job: JobFacts, number: int) -> int:
    return job.extent(number).highest_step if number in job.chunks else job.restored_step(number) or 0


def kept_step(job: JobFacts, view: Outlook) -> int:
    highest = 0
    for number, (whole_up_to, begun_by, only_above) in view.pending.items():
        all_that_began = begun_by is not None and only_above is None
        highest = max(highest, min(latest_step(job, number), NEVER if all_that_began else whole_up_to or 0))
    return highest


def last_seen_at(job: JobFacts) -> int:
    head = job.head
    times = [head.created_at, head.resumed_at, head.last_paused_at, job.end.at if job.end else 0]
    for number, attempt in job.attempts.items():
        times += attempt.started_at, attempt.crashed_at, attempt.paused_at, attempt.free_heartbeat_at
        times.append(job.extent(number).seen_at)
    return latest(times)


def loss_cause(job: JobFacts, number: int, terms: Terms) -> str:
    own = policy.ending(job, number, terms)
    return _LOSS_CAUSES.get(own.cause if own else "", "rollback")


def flags(
    job: JobFacts, view: Outlook, tallies: dict[int, Tally], kept: list[tuple[Bucket, int]]
) -> list[str]:
    was_cut = has_gap = unpriced = False
    for number in job.attempts:
        commits, needed = 0, view.captured.get(number, fates.NO_STEP).whole_up_to or 0
        if part := tallies.get(number):
            was_cut |= part.cut_ms >= NOTABLE_CUT_MS
            commits, commit = part.commits, job.highest_commit(number)
            needed = commit.step if commit and commit.step > needed else needed
        has_gap |= commits < needed and commits < needed - (job.restored_step(number) or 0)
    for key, _ in kept:
        unpriced |= key.unit_price is None
    raised = was_cut, has_gap, not view.complete, unpriced, view.unclocked, job.presumed_end
    return list(compress(_FLAGS, raised))
