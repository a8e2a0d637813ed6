"""What each attempt of a job took from the service. The view `attempts` prices its GPUs' time.

Nothing here bears on a charge.
"""

from collections.abc import Iterator
from decimal import Decimal

from msgspec import Struct

from rftbill.ledger.charges.tally import at_list_rates
from rftbill.ledger.facts.caches import per_part
from rftbill.ledger.facts.chunk import Chunk
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.spans import Span
from rftbill.ledger.prices.items import priced_by
from rftbill.ledger.prices.pricing import Pricing
from rftbill.ledger.rules import clocks, policy
from rftbill.ledger.rules.fates import KEPT, Fate, Outlook
from rftbill.ledger.rules.measure import Tally
from rftbill.ledger.units import NEVER, ZERO

_NO_STEPS = Tally({}, {}, 0, 0, ())
_GRADER_UNITS = {item.name: Decimal(item.unit.per) for item in priced_by("grader")}
_BILLIONTH = Decimal("1e-9")
_Checkpoints = tuple[int, list[int]]  # how many, and the times of the last two


class Attempt(Struct, kw_only=True, omit_defaults=True):
    """Stored in its job's row, by these names."""

    number: int
    milli_gpus: int = 0  # 0 if not reported
    hardware: str = ""
    ended: str  # the cause of its ending; or else replaced, unreported or running
    held_from: int | None = None  # when it had its GPUs; None while its start has not arrived
    held_until: int | None = None
    elapsed_ms: dict[Fate, int]
    free_ms: int
    lost_from: int = 0  # the part of that time which went on lost work
    lost_until: int = 0
    grader_cost: Decimal | None  # None if a call has no list rate
    lost_grader_cost: Decimal | None
    commits: int
    checkpoints: int = 0
    saving_ms: int = 0
    intervals: int = 0  # those that ended in a routine checkpoint...
    intervals_ms: int = 0  # ...and their time, with the saving


def attempts(job: JobFacts, view: Outlook, pricing: Pricing, tallies: dict[int, Tally]) -> Iterator[Attempt]:
    """The newest first."""
    next_start, own_rates = NEVER, pricing.has_own_graders(job.org_id)
    for number in sorted(filter(None, job.attempts), reverse=True):
        facts, tree, tally = job.facts_of(number), job.tree_of(number), tallies.get(number, _NO_STEPS)
        ended, until = _ending(job, number, next_start, pricing)
        elapsed_ms: dict[Fate, int] = {}
        for (fate, _), spent_ms in tally.elapsed_ms.items():
            elapsed_ms[fate] = elapsed_ms.get(fate, 0) + spent_ms
        listed = at_list_rates(job, number, view, pricing, tree) if own_rates and tree else tally
        grader_cost, lost_grader_cost = _grader_costs(listed)
        attempt = Attempt(
            number=number,
            milli_gpus=round(facts.gpus * 1000),
            hardware=facts.hardware,
            ended=ended,
            elapsed_ms=elapsed_ms,
            free_ms=sum(facts.free_ms.values()),
            grader_cost=grader_cost,
            lost_grader_cost=lost_grader_cost,
            commits=tally.commits,
            saving_ms=facts.free_ms.get("checkpointing", 0),
        )
        if facts.started_at != NEVER:
            attempt.held_from, attempt.held_until = facts.started_at, max(facts.started_at, until)
            next_start = min(next_start, facts.started_at)
            if tree:
                _place_the_loss(attempt, tree, facts.started_at, attempt.held_until)
            if tree and tree.extent().first_saved_at != NEVER:
                _count_checkpoints(attempt, job, tree)
        yield attempt


def _ending(job: JobFacts, number: int, next_start: int, pricing: Pricing) -> tuple[str, int]:
    """How it ended, and until when it had its GPUs."""
    ended = policy.ending(job, number, pricing.terms)
    if ended and (ended.cause == "silence" or (ended.cause == "failed" and job.presumed_end)):
        return "silence", min(clocks.last_report_of(job, number, ended.at), next_start)
    if ended:
        return ended.cause, min(ended.at, next_start)
    if next_start != NEVER:
        return "replaced", next_start
    return "unreported" if job.end else "running", clocks.last_report_of(job, number, NEVER - 1)


def _grader_costs(tally: Tally) -> tuple[Decimal | None, Decimal | None]:
    """Of all its calls, and of the lost ones."""
    whole = lost = ZERO
    unpriced = set()
    for (fate, _, name, _, _, unit_price, list_price), quantity in tally.quantities.items():
        if name not in _GRADER_UNITS:
            continue
        if (price := list_price or unit_price) is None:
            unpriced.add(fate)
        else:
            whole += (amount := quantity * price / _GRADER_UNITS[name])
            if fate == "lost":
                lost += amount
    return None if unpriced else _rounded(whole), None if "lost" in unpriced else _rounded(lost)


def _rounded(amount: Decimal) -> Decimal:
    return amount and amount - amount % _BILLIONTH


def _place_the_loss(attempt: Attempt, tree: Span | Chunk, since: int, until: int) -> None:
    """Lost work is an attempt's last. What its workers did once it was given up is in no cost."""
    if lost_ms := attempt.elapsed_ms.get("lost", 0):
        worked_until = max(tree.extent().heartbeat_at, tree.extent().commit_at)
        if worked_until > until and attempt.ended not in ("paused", "cancelled", "succeeded"):
            lost_ms -= min(worked_until - until, _time_after(tree, until))
        room_ms = until - since - sum(attempt.elapsed_ms.get(fate, 0) for fate in KEPT)
        lost_ms = max(0, min(lost_ms, room_ms))
        attempt.lost_until = max(since + lost_ms, min(until, worked_until))
        attempt.lost_from = attempt.lost_until - lost_ms


@per_part
def _time_after(part: Span | Chunk, at: int) -> int:
    if isinstance(part, Span):
        return sum(_time_after(below, at) for below in part.parts.values() if below.extent().seen_at > at)
    steps = part.open().steps.values()
    return sum(max(0, min(policy.step_time(step), policy.last_timed_at(step) - at)) for step in steps)


def _count_checkpoints(attempt: Attempt, job: JobFacts, tree: Span | Chunk) -> None:
    above = job.restored_step(attempt.number) or 0
    attempt.checkpoints, latest = _checkpoints(tree, above)
    # A pause or a success saves whenever it comes, which says nothing of the trainer's interval.
    final = attempt.ended in ("paused", "succeeded")
    if attempt.checkpoints > final:
        attempt.intervals = attempt.checkpoints - final
        attempt.intervals_ms = max(0, latest[-1 - final] - policy.clock_start(job, attempt.number))


def _checkpoints(part: Span | Chunk, above: int) -> _Checkpoints:
    if isinstance(part, Span):
        return _checkpoints_below(part, above)
    times = [at for step, at in part.outline().checkpoints if step > above]
    return len(times), sorted(times)[-2:]


@per_part
def _checkpoints_below(span: Span, above: int) -> _Checkpoints:
    found = [_checkpoints(part, above) for part in span.parts.values()]
    return sum(count for count, _ in found), sorted(at for _, latest in found for at in latest)[-2:]
