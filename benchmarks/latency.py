"""How soon a charge and a job's usage are readable, while events arrive at a steady rate."""

import asyncio
import itertools
import json
import time
from collections import defaultdict, deque
from contextlib import nullcontext

from rig import Bench, Worker

from rftbill.events import parse_event
from rftbill.kafka import clients
from rftbill.kafka.batches import send_all
from rftbill.kafka.topics import home_partition
from rftbill.local.simulation import SimulatedFleet
from rftbill.warehouse.client import Warehouse
from support.deployment import Deployment

RATE, SECONDS, SLICES, SETTLE_SECONDS = 5000, 60, 20, 5
POLL_SECONDS = 0.25  # counts towards the result; any more often, and polling would starve the worker
_BILLING = ("job_paused", "job_succeeded", "job_cancelled", "job_failed")


class _Run:
    def __init__(self, deployment: Deployment, jobs: int) -> None:
        self.jobs = jobs
        self.deployment, self.warehouse = deployment, Warehouse(deployment.settings, "reader")
        self.unseen: dict[str, deque[tuple[int, float]]] = defaultdict(deque)  # (event's time, when sent)
        self.uncharged: dict[tuple[str, int], float] = {}
        self.charge_seconds: list[float] = []
        self.usage_seconds: list[float] = []
        self.sending = True

    async def send(self) -> None:
        topics, homes, events = self.deployment.topics, {}, []
        for document in itertools.islice(
            SimulatedFleet(jobs=None, concurrency=self.jobs, steps=12), RATE * SECONDS
        ):
            event = parse_event(record := json.dumps(document).encode())
            if event.job_id not in homes:
                homes[event.job_id] = home_partition(event.job_id, 8)
            place = topics.named(event.topic), homes[event.job_id]
            events.append((place, record, event.job_id, round(event.at * 1000), event.type in _BILLING))
        async with clients.producer(self.deployment.settings) as producer:
            started_at, size, sends = time.monotonic(), RATE // SLICES, []
            for first in range(0, len(events), size):
                await asyncio.sleep(started_at + first / RATE - time.monotonic())
                batches, now = defaultdict(list), time.monotonic()
                for place, record, job_id, at, bills in events[first : first + size]:
                    batches[place].append((job_id.encode(), record, ()))
                    self.unseen[job_id].append((at, now))
                    if bills:
                        self.uncharged[job_id, at] = now
                sends.append(asyncio.gather(*(send_all(producer, *p, batch) for p, batch in batches.items())))
            await asyncio.gather(*sends)
            assert time.monotonic() - started_at < SECONDS + 2, "the sender could not keep the rate"
        self.sending = False

    async def watch_charges(self) -> None:
        while self.sending or self.uncharged:
            rows, now = await self._poll("charges", "at", "issued_at > now() - 20"), time.monotonic()
            for row in rows:
                if sent_at := self.uncharged.pop(row, None):
                    self.charge_seconds.append(now - sent_at)

    async def watch_usage(self) -> None:
        while self.sending or any(self.unseen.values()):
            rows, now = await self._poll("jobs", "last_seen_at", "updated_at > now() - 2"), time.monotonic()
            for job_id, seen_at in rows:
                waiting = self.unseen[job_id]
                while waiting and waiting[0][0] <= seen_at:
                    self.usage_seconds.append(now - waiting.popleft()[1])

    async def _poll(self, view: str, time_column: str, recent: str) -> list[tuple[str, int]]:
        """Times come as numbers: making thousands of datetimes a second would take CPU from the worker."""
        await asyncio.sleep(POLL_SECONDS)
        sql = f"SELECT job_id, toUnixTimestamp64Milli({time_column}) FROM {view} WHERE {recent}"
        return await asyncio.to_thread(lambda: list(map(tuple, self.warehouse.stream(sql))))

    async def run(self) -> None:
        async with asyncio.timeout(5 * SECONDS):
            await asyncio.gather(self.send(), self.watch_charges(), self.watch_usage())


def _percentiles(seconds: list[float]) -> str:
    seconds.sort()
    median, p99 = seconds[len(seconds) // 2], seconds[len(seconds) * 99 // 100]
    return f"p50 {median:.2f} s, p99 {p99:.2f} s, max {seconds[-1]:.2f} s, of {len(seconds):,}"


def latency(rig: Bench) -> None:
    """From handing an event to the producer until a poll of the view shows it."""
    for jobs, own_core in (500, False), (5000, False), (5000, True):
        with rig.deployment(RFTBILL_SETTLE_SECONDS=str(SETTLE_SECONDS)) as deployment:
            worker, run = Worker(deployment), _Run(deployment, jobs)
            with rig.own_core(worker) if own_core else nullcontext():
                asyncio.run(run.run())
            core = "its own core" if own_core else "a shared core"
            print(f"{jobs:,} jobs, {RATE:,} events/s: {worker.cpu_seconds() / SECONDS:.0%} of {core}")
            print(
                "  A charge, beyond the settle delay:",
                _percentiles([s - SETTLE_SECONDS for s in run.charge_seconds]),
            )
            print("  Live usage:", _percentiles(run.usage_seconds))
