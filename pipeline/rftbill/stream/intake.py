"""Turns a fetch into what an agent wants: valid records, by job, with every one of those jobs in the table.

The rest is dealt with here. An invalid record becomes a dead letter, and one on the wrong partition is
forwarded.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress, count
from math import floor
from typing import Any, Protocol, TypeVar

from rftbill.events import GraderUsage, Refused
from rftbill.events._fields import MAX_RECORD_BYTES
from rftbill.kafka.fetches import FetchedRecord
from rftbill.kafka.formats.charge_log import Decision
from rftbill.kafka.formats.origin import Origin, origin_header, read_origin
from rftbill.kafka.patches.decompression import OversizedBatch
from rftbill.kafka.topics import home_partition
from rftbill.ledger.charges.account import Charge, Declined
from rftbill.ledger.facts.coverage import has_call
from rftbill.ledger.facts.fold import AnyEvent
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.quick import GraderCall
from rftbill.ledger.units import to_ms
from rftbill.stream import metrics
from rftbill.stream.patches.consumer import Fetches
from rftbill.stream.rereading import reread
from rftbill.stream.state.partition import Partition
from rftbill.stream.worker import Worker

_BATCH_RECORDS = 500  # few enough to stay in the processor's cache from parsing to archiving
_KEPT_BYTES = MAX_RECORD_BYTES + 1  # of an oversized record: one too many, so a replay is refused too


class _OfJob(Protocol):
    @property
    def job_id(self) -> str: ...


T = TypeVar("T", bound=_OfJob)


class Batch:
    """Some records of one fetch, in an agent's hands. Its loops over them are much of a worker's time."""

    def __init__(
        self, worker: Worker, partition: Partition, topic: str, records: Sequence[FetchedRecord]
    ) -> None:
        self._worker, self._partition, self._lease = worker, partition, partition.lease
        self._place = partition.lease.cluster.epoch, topic, partition.number
        self._records = records
        self._contents: list[Any] = []  # what each record says; None once it is refused or forwarded
        self._indexes: dict[int, int] = {}  # of the records, by the `id` of their contents
        self._doubts: dict[int, Refused] = {}  # likewise, of events that only an earlier release accepts

    @property
    def partition(self) -> int:
        return self._partition.number

    def read(
        self, read: Callable[[bytes], T], doubted: Callable[[bytes], T] | None = None
    ) -> dict[str, list[T]]:
        """What the valid records say, by job and in order.

        `doubted` reads a refused record as an earlier release did. `admitted` then judges what it finds.
        """
        found: dict[str, list[T]] = defaultdict(list)
        contents = self._contents
        for record in self._records:
            try:
                content = read(record.value or b"")
            except Refused as refusal:
                if not (doubt := self._doubt(record, refusal, doubted)):
                    contents.append(None)
                    continue
                content = doubt
            contents.append(content)
            found[content.job_id].append(content)
        return found

    def _doubt(self, record: FetchedRecord, refusal: Refused, read: Callable[[bytes], T] | None) -> T | None:
        with suppress(Refused):
            if read:
                self._doubts[id(content := read(record.value or b""))] = refusal
                return content
        self._dead_letter(record, refusal)
        return None

    def admitted(self, job: JobFacts, events: list[AnyEvent]) -> list[AnyEvent]:
        """A refusal that is new in this release spares an event that is sent again, or restored."""
        if not self._doubts:
            return events
        kept = []
        for event in events:
            if (refusal := self._doubts.get(id(event))) and not self._was_accepted(job, event):
                self.refuse(event, refusal)
            else:
                kept.append(event)
        return kept

    def _was_accepted(self, job: JobFacts, event: AnyEvent) -> bool:
        if self._origin(self._records[self._index(event)]).epoch < self._lease.cluster.epoch:
            return True
        if not isinstance(event, GraderCall | GraderUsage):
            return False
        return has_call(job, event.attempt, event.step, event.usage_id)

    async def at_home(self, found: dict[str, list[T]]) -> Iterable[tuple[str, list[T]]]:
        """Forwards other partitions' jobs, and revives retired ones. The result holds until an `await`."""
        jobs = self._partition.jobs
        for job_id in [job_id for job_id in found if job_id not in jobs]:
            if (home := home_partition(job_id, self._lease.cluster.partitions)) != self.partition:
                self._forward(job_id, home, map(self._take, found.pop(job_id)))
        while jobs.retired_count and (retired := list(filter(jobs.is_retired, found))):
            await self._revive(retired)
        if not self._lease.held:
            self._records, self._contents, found = [], [], {}
        return found.items()

    async def _revive(self, job_ids: list[str]) -> None:
        jobs = self._partition.jobs
        archived = await self._worker.read_archived(jobs.archived_under(job_ids))
        loaded = {job_id: jobs.load_retired(job_id, archived) for job_id in job_ids}
        positions = self._partition.cursor.positions()
        for job in await reread(self._worker, self._lease, positions, loaded.values()):
            loaded[job.job_id] = job
        for job in loaded.values():
            jobs.revive(job)

    def _index(self, content: _OfJob) -> int:
        self._indexes = self._indexes or {id(one): index for index, one in enumerate(self._contents)}
        return self._indexes[id(content)]

    def _take(self, content: _OfJob) -> FetchedRecord:
        """Returns the record that `content` was read from, and leaves it out of the archive."""
        index = self._index(content)
        self._contents[index] = None
        return self._records[index]

    def _origin(self, record: FetchedRecord) -> Origin:
        """Where the record first arrived, which is its key in the archive."""
        return read_origin(record.headers) or Origin(*self._place, record.offset)

    def _forward(self, job_id: str, home: int, records: Iterable[FetchedRecord]) -> None:
        for record in records:
            forward = job_id.encode(), record.value, [origin_header(self._origin(record))]
            self._partition.forward(self._place[1], home, forward)
            metrics.FORWARDED.inc()

    def publish(self, accepted: Charge | Declined) -> None:
        record = self._take(accepted)
        self._partition.unflushed.publish(Decision(accepted, self._origin(record), record.value or b""))

    def refuse(self, event: _OfJob, conflict: Refused) -> None:
        self._dead_letter(self._take(event), conflict)

    def _dead_letter(self, record: FetchedRecord, refusal: Refused) -> None:
        cause = str(refusal) if record.value is not None else "record: a tombstone, with no value"
        value = record.value or b""
        if isinstance(record, OversizedBatch):
            cause = value.decode()
        if len(value) > MAX_RECORD_BYTES:
            cause += f"; only the first {_KEPT_BYTES:,} of its {len(value):,} bytes are kept"
        row = refusal.job_id, "", 0, cause.encode(errors="replace").decode(), value[:_KEPT_BYTES]
        self._partition.unflushed.add_rows([*row, *self._origin(record), self._lease.version])
        metrics.DEAD_LETTERS.inc()

    def archive_events(self) -> None:
        """All but those that were refused or forwarded."""
        events = [event for event in self._contents if event is not None]
        self._archive(events, [floor(event.at * 1000.0 + 0.5) for event in events])

    def archive_commands(self) -> None:
        commands = [command for command in self._contents if command is not None]
        self._archive(commands, [to_ms(command.at) for command in commands])

    def _archive(self, contents: list[Any], times_ms: list[int]) -> None:
        records = self._records
        if len(contents) < len(records):
            records = list(compress(records, self._contents))
        # ARCHIVE_COLUMNS of each record in turn. Filling in a column at a time is the quickest way.
        rows: list[object] = [None, None, None, "", None, *self._place, None, self._lease.version]
        width = len(rows)
        rows *= len(records)
        rows[0::width] = [content.job_id for content in contents]
        rows[1::width] = [content.type for content in contents]
        rows[2::width] = times_ms
        rows[4::width] = [record.value for record in records]
        rows[8::width] = [record.offset for record in records]
        for index in compress(count(), [record.headers for record in records]):
            rows[index * width + 5 : index * width + 9] = self._origin(records[index])
        self._partition.unflushed.add_rows(rows)


async def batches(worker: Worker, fetches: Fetches) -> AsyncIterator[Batch]:
    """A fetch counts as read only when the agent comes back for the next, so an error never skips one."""
    async for fetch, taken in fetches:
        if partition := worker.partitions.get(fetch.partition):
            async with partition.intake:
                # Faust drops queued fetches at a rebalance. One that leaves a gap is fetched again later.
                if partition.ready and partition.cursor.is_next(fetch):
                    for first in range(0, len(fetch.records), _BATCH_RECORDS):
                        records = fetch.records[first : first + _BATCH_RECORDS]
                        yield Batch(worker, partition, fetch.topic, records)
                    partition.cursor.advance(fetch)
                    metrics.RECORDS.labels(fetch.topic).inc(len(fetch.records))
        taken.set_result(None)
