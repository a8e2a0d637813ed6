"""A job in a worker's memory: its facts, its account, and what the worker has still to do about it."""

from rftbill.ledger.charges.account import Account, Charge, Declined
from rftbill.ledger.charges.decide import is_back_from_the_dead, uncharged
from rftbill.ledger.charges.usage import JobUsage, job_usage
from rftbill.ledger.facts.chunk import Chunk
from rftbill.ledger.facts.commands import Amend, Command
from rftbill.ledger.facts.job import JobFacts, Touched
from rftbill.ledger.holds import Hold, for_operators
from rftbill.ledger.rules import policy
from rftbill.ledger.rules.contradictions import future_date
from rftbill.stream.books import Books
from rftbill.stream.state.rounds import Due

Part = tuple[str | int, ...]  # names one part of a job in the changelog; see `table`


class LiveJob(JobFacts):
    __slots__ = (
        "_billing_attempt",
        "account",
        "alerts",
        "archived_pages",
        "commands",
        "held_since",
        "hold",
        "hold_code",
        "keys",
        "missing",
        "newest_chunk",
        "touched_at",
    )

    def __init__(self, job_id: str) -> None:
        super().__init__(job_id)
        self.account = Account()
        self.commands: dict[str, Command] = {}  # not yet answered, by request id
        self.alerts: list[str] = []  # ids of the budget alerts that were sent
        self.hold_code, self.held_since = "", 0
        self.hold = ""  # as worded for operators; empty if it is not held
        self.missing: set[str] = set()  # hashes of retired facts that the archive no longer has
        self.archived_pages: frozenset[str] = frozenset()  # the pages of its calls that ClickHouse has
        self.keys: dict[Part, list[bytes]] = {}  # of its rows in the changelog
        self.newest_chunk = -1, -1  # (attempt, index)
        self.touched_at = 0.0  # when a flush last wrote it, by the monotonic clock
        self._billing_attempt = -1  # the highest attempt that a billing event named, when `due` last looked

    @property
    def changed(self) -> bool:
        """Whether it has changed since a flush last wrote it."""
        return bool(self.touched.attempts or self.touched.chunks)

    def usage(self, books: Books) -> JobUsage:
        return job_usage(self, self.account, books.newest, books.by_version, held=bool(self.hold))

    def touch_head(self) -> None:
        """Have the head's row written, which also holds the account, the alerts and the hold."""
        self.touched.attempts.add(0)

    def take_command(self, command: Command | Amend) -> None:
        """An amendment becomes a fact. Any other is kept until it is answered, unless it has been."""
        self.touch_head()
        if isinstance(command, Amend):
            self.amend(command)
        elif command.request_id not in self.account.request_ids:
            self.commands.setdefault(command.request_id, command)

    def accept(self, proposal: Charge | Declined) -> bool:
        """Take in a record of the charge log. False if an earlier one has won its place."""
        self.touch_head()
        if accepted := self.account.accept(proposal):
            self.commands.pop(proposal.request_id, None)
        return accepted

    def set_hold(self, hold: Hold | None, now_ms: int) -> None:
        """None lifts the hold. A hold whose cause changes keeps its age."""
        code, cause = (hold.code, for_operators(hold)) if hold else ("", "")
        if (code, cause) != (self.hold_code, self.hold):
            self.held_since = (self.held_since if self.hold else now_ms) if cause else 0
            self.hold_code, self.hold = code, cause
            self.touch_head()

    def hold_may_have_ended(self, now_ms: int) -> bool:
        """Someone may have restored its missing facts in ClickHouse, or its future date may have come."""
        if self.hold_code != "future_date":
            return bool(self.missing)
        held = uncharged(self, self.account)[:1] or policy.billing_events(self)[-1:]
        return not any(future_date(self, event, now_ms) for event in held)

    def bears_on_charges(self, touched: Touched) -> bool:
        """Whether the job may now owe something else. New steps after a pause matter only once it ends."""
        if touched.attempts or self.end or is_back_from_the_dead(self, self.account):
            return True
        return bool(touched.chunks) and min(touched.chunks)[0] <= self._billing_attempt

    def due(self) -> Due | None:
        """What there is to decide about the job as it stands, if anything."""
        events = policy.billing_events(self)
        self._billing_attempt = max(event.attempt for event in events) if events else -1
        if events or self.commands or self.missing or self.hold or self.account.charges:
            return Due(events[-1].position if events else -1, frozenset(self.commands))
        return None

    def chunk(self, attempt: int, index: int) -> Chunk:
        if (attempt, index) > self.newest_chunk:
            self.newest_chunk = attempt, index
        return super().chunk(attempt, index)

    def close_chunks(self) -> None:
        """Keep only the stored bytes of every chunk but the newest, which the next event will likely name."""
        for attempt, index in self.opened - {self.newest_chunk}:
            self.chunks[attempt][index].close()
