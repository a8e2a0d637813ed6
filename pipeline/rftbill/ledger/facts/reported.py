"""The facts of a job, its attempts and its steps, as reported. `calls` has its grader calls.

They are stored by position: a new field goes last, and has a default.
"""

from decimal import Decimal

from msgspec import Struct

from rftbill.ledger.facts.commands import Amend, End
from rftbill.ledger.units import NEVER

Meters = tuple[tuple[str, int], ...]  # name and count, by name


class Head(Struct, array_like=True):
    """The facts that belong to no attempt."""

    org_id: str = ""  # empty until job_created arrives
    model: str = ""
    created_at: int = NEVER
    project_id: str = ""
    total_steps: int = 0
    budget: Decimal | None = None
    raised_budget: Decimal | None = None
    resumed_at: int = 0
    end: End | None = None  # the earliest reported
    latest_end: End | None = None
    last_created_at: int = 0  # the latest time in any job_created
    amendments: dict[str, Amend] = {}  # by request id
    last_paused_at: int = 0  # the latest time in any job_paused
    kept_calls_through: int = 0  # calls dated up to this keep an earlier release's reading; see `coverage`

    def merge(self, other: "Head") -> bool:
        """False if the two disagree on the job's creation; ours then stands."""
        self.raised_budget = higher(self.raised_budget, other.raised_budget)
        self.resumed_at = max(self.resumed_at, other.resumed_at)
        self.last_paused_at = max(self.last_paused_at, other.last_paused_at)
        self.kept_calls_through = max(self.kept_calls_through, other.kept_calls_through)
        if other.end:
            self.end = min(self.end or other.end, other.end)
            self.latest_end = max(self.latest_end or other.end, other.latest_end or other.end)
        self.amendments = other.amendments | self.amendments
        if not other.org_id:
            return True
        if self.org_id and (self.org_id, self.model) != (other.org_id, other.model):
            return False
        self.org_id, self.model = other.org_id, other.model
        self.created_at = min(self.created_at, other.created_at)
        self.last_created_at = max(self.last_created_at, other.last_created_at, other.created_at)
        self.project_id = max(self.project_id, other.project_id)
        self.total_steps = max(self.total_steps, other.total_steps)
        self.budget = higher(self.budget, other.budget)
        return True


def higher(one: Decimal | None, other: Decimal | None) -> Decimal | None:
    return other if one is None else one if other is None else max(one, other)


class AttemptFacts(Struct, array_like=True):
    """An attempt's facts, apart from its steps. Attempt 0 is the time before the first."""

    started_at: int = NEVER
    restores: tuple[int, int] | None = None  # (attempt, step)
    crashed_at: int = NEVER
    paused_at: int = NEVER
    free_heartbeat_at: int = 0
    free_ms: dict[str, int] = {}
    last_started_at: int = 0  # the latest time in any of its attempt_started
    gpus: int | float = 0  # 0 if not reported; a whole number is an int, as its hash needs
    hardware: str = ""
    free_times: dict[str, tuple[int, int]] = {}  # of each free phase's earliest and latest heartbeat

    def add_free(self, phase: str, elapsed_ms: int, at: int) -> None:
        """One heartbeat in a free phase. It does as `merge` would, at a third of the cost."""
        if at > self.free_heartbeat_at:
            self.free_heartbeat_at = at
        if elapsed_ms > self.free_ms.setdefault(phase, 0):
            self.free_ms[phase] = elapsed_ms
        first, last = self.free_times.get(phase, (at, at))
        self.free_times[phase] = at if at < first else first, at if at > last else last

    def merge(self, other: "AttemptFacts") -> str:
        """Returns the field in which the two starts disagree, if any; our start then stands."""
        self.crashed_at = min(self.crashed_at, other.crashed_at)
        self.paused_at = min(self.paused_at, other.paused_at)
        self.free_heartbeat_at = max(self.free_heartbeat_at, other.free_heartbeat_at)
        for phase, elapsed_ms in other.free_ms.items():
            self.free_ms[phase] = max(self.free_ms.get(phase, 0), elapsed_ms)
        for phase, (first, last) in other.free_times.items():
            known_first, known_last = self.free_times.get(phase, (first, last))
            self.free_times[phase] = min(known_first, first), max(known_last, last)
        if other.started_at == NEVER:
            return ""
        if self.started_at != NEVER and self.restores != other.restores:
            return "restores"
        # A repeat may add `gpus` and `hardware`. That lifts the hold of a job that lacked them.
        if self.gpus and other.gpus not in (0, self.gpus):
            return "gpus"
        if self.hardware and other.hardware not in ("", self.hardware):
            return "hardware"
        self.started_at, self.restores = min(self.started_at, other.started_at), other.restores
        self.last_started_at = max(self.last_started_at, other.last_started_at, other.started_at)
        self.gpus, self.hardware = self.gpus or other.gpus, self.hardware or other.hardware
        return ""


class StepFacts(Struct, array_like=True, gc=False):
    """What is known of one (attempt, step). Every field merges by min or max."""

    first_at: int = NEVER  # the earliest start that a heartbeat implies
    heartbeat_ms: int = 0  # the largest
    heartbeat_at: int = 0  # the latest
    commit_ms: int = 0
    commit_at: int = NEVER
    checkpoint_at: int = NEVER
    phases_ms: tuple[int, ...] = ()
    graded_at: int = NEVER  # its earliest grader call
    meters: Meters = ()
    first_heartbeat_at: int = NEVER

    def add_commit(self, commit_ms: int, at: int, phases_ms: tuple[int, ...], meters: Meters) -> str:
        """Returns the field in which it disagrees with the commit that stands, and then changes nothing."""
        if self.commit_at != NEVER and self.commit_ms != commit_ms:
            return "seconds"
        if meters and self.meters not in ((), meters):
            return "meters"
        self.commit_ms, self.meters = commit_ms, self.meters or meters
        self.commit_at = min(self.commit_at, at)
        self.phases_ms = max(self.phases_ms, phases_ms)
        return ""

    def merge(self, other: "StepFacts") -> None:
        self.first_at = min(self.first_at, other.first_at)
        self.heartbeat_ms = max(self.heartbeat_ms, other.heartbeat_ms)
        self.heartbeat_at = max(self.heartbeat_at, other.heartbeat_at)
        self.first_heartbeat_at = min(self.first_heartbeat_at, other.first_heartbeat_at)
        self.checkpoint_at = min(self.checkpoint_at, other.checkpoint_at)
        self.graded_at = min(self.graded_at, other.graded_at)
        if other.commit_at != NEVER:
            self.add_commit(other.commit_ms, other.commit_at, other.phases_ms, other.meters)
