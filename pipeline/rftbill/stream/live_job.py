"""A job in a worker's memory: its facts, its account, and what the worker has still to do about it."""

from rftbill.ledger.charges import Account, Command
from rftbill.ledger.chunk import Chunk
from rftbill.ledger.job import Job

Part = tuple[str | int, ...]  # names one part of a job in the table; see `table`


class LiveJob(Job):
    __slots__ = (
        "account",
        "alerts",
        "billing_attempt",
        "commands",
        "due_flush",
        "held_since",
        "hold",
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
        self.hold, self.held_since = "", 0
        self.missing: set[str] = set()  # hashes of retired facts that the archive no longer has
        self.keys: dict[Part, list[bytes]] = {}  # of its rows in the table
        self.newest_chunk = -1, -1  # (attempt, index)
        self.billing_attempt = -1  # the highest attempt that a billing event names
        self.due_flush = 0  # the last flush at which it became due
        self.touched_at = 0.0

    def touch_head(self) -> None:
        self.touched.attempts.add(0)

    def chunk(self, attempt: int, index: int) -> Chunk:
        self.newest_chunk = max(self.newest_chunk, (attempt, index))
        return super().chunk(attempt, index)

    def close_chunks(self) -> None:
        """All but the one that the next event most likely names."""
        for attempt, chunks in self.chunks.items():
            for index, chunk in chunks.items():
                if chunk.is_open and (attempt, index) != self.newest_chunk:
                    chunk.close()
