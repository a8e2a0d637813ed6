"""The faults. Each is counted only once it has really struck."""

import asyncio
import math
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from random import Random

from aiokafka.errors import KafkaError

from chaos import traps
from chaos.checks import Violation, Watch
from chaos.crew import Crew, Member
from chaos.feed import Feed
from rftbill.kafka import clients
from rftbill.kafka.reading import topic_partitions
from rftbill.kafka.topics import Topics
from rftbill.local.server import Server
from rftbill.local.servers import LocalServers
from rftbill.settings import Settings
from support.waiting import TIMEOUT_SECONDS

KILLS = ["kill", *(f"kill {boundary}" for boundary in traps.BOUNDARIES)]
STOPS = ["stop", *(f"stop {boundary}" for boundary in traps.BOUNDARIES)]
_OTHERS = ["leave", "join", "leave", "join", "broker kill", "broker restart", "clickhouse kill"]
_ZOMBIE_SECONDS = 20  # at most


def full_plan(seed: int) -> list[str]:
    plan = [*KILLS, *STOPS, *_OTHERS, "clickhouse kill", "stop before-proposal"]
    Random(f"plan {seed}").shuffle(plan)
    # Early, because reading everything again would make good whatever had been lost before it.
    plan.insert(4, "offsets reset")
    return plan


class Faults:
    def __init__(
        self, settings: Settings, servers: LocalServers, crew: Crew, feed: Feed, watch: Watch, seed: int
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._settings, self._servers, self._crew, self._feed, self._watch = (
            settings,
            servers,
            crew,
            feed,
            watch,
        )
        self._random, self._struck_at = Random(f"faults {seed}"), 0.0
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def strike(self, name: str) -> bool:
        """False if the events ran out first."""
        struck = True
        match name.split():
            case ["broker", how]:
                async with self._turns["cluster"], self._feed.broker_up:
                    await self._outage(self._servers.kafka, gently=how == "restart", seconds=0)
            case ["clickhouse", "kill"]:
                async with self._turns["cluster"]:
                    await self._outage(
                        self._servers.clickhouse, gently=False, seconds=self._random.uniform(1, 4)
                    )
            case ["offsets", "reset"]:
                async with self._turns["cluster"]:
                    await self._reset_offsets()
            case ["leave" | "join"]:
                async with self._turns["cluster"]:
                    await (self._leave() if name == "leave" else self._join())
            case ["kill"]:
                self._crew.kill(await self._anyone())
            case ["stop"]:
                member = await self._anyone()
                member.process.send_signal(signal.SIGSTOP)
                await self._keep_frozen(member)
            case ["kill" | "stop" as act, boundary] if boundary in traps.BOUNDARIES:
                struck = await self._trap(boundary, signal.SIGKILL if act == "kill" else signal.SIGSTOP)
            case _:
                raise ValueError(f"no such fault: {name}")
        self.counts[name] += struck
        self._struck_at = time.monotonic()
        return struck

    async def _anyone(self) -> Member:
        joined = await _until(lambda: [m for m in self._crew.working() if m.joined], "a worker to join")
        return self._random.choice(joined)

    async def _leave(self) -> None:
        member = await self._anyone()
        self._crew.wanted = 2
        self._crew.dismiss(member)
        await _until(lambda: member.process.pid not in self._crew.members, "a worker to leave")

    async def _join(self) -> None:
        crew = self._crew
        if len(crew.members) >= 3:
            await self._leave()
        before, crew.wanted = set(crew.members), 3
        await _until(
            lambda: any(m.joined for pid, m in crew.members.items() if pid not in before), "a new worker"
        )

    async def _trap(self, boundary: str, number: signal.Signals) -> bool:
        async with self._turns[boundary]:
            trap, set_at = traps.Trap(self._crew.traps, boundary, number), time.monotonic()
            nudge_at = set_at + 1
            while not (pid := trap.victim()):
                if self._feed.exhausted and trap.withdraw():
                    return False
                # On a slow machine, the other faults can keep the workers from ever catching up.
                if time.monotonic() - max(set_at, self._struck_at, self._crew.outage_until) > TIMEOUT_SECONDS:
                    raise Violation("progress", f"no worker reached the boundary {boundary}")
                if boundary in traps.TAKEOVER and time.monotonic() > nudge_at:
                    nudge_at += 8
                    for member in [member for member in self._crew.working() if member.joined][:1]:
                        self._crew.dismiss(member)
                await asyncio.sleep(0.02)
        if number == signal.SIGSTOP:
            await self._keep_frozen(self._crew.members[pid])
        return True

    async def _keep_frozen(self, member: Member) -> None:
        """Until it has lost its partitions and their new owners have moved on, so that it wakes a zombie."""
        member.frozen, frozen_at = True, time.time()
        expired_at = frozen_at + self._settings.session_timeout_seconds
        while self._watch.settled_at < expired_at and time.time() < expired_at + _ZOMBIE_SECONDS:
            await asyncio.sleep(0.05)
        self._feed.counts["zombies that woke after their successors had settled"] += (
            self._watch.settled_at >= expired_at
        )
        member.process.send_signal(signal.SIGCONT)
        member.frozen = False

    async def _outage(self, server: Server, *, gently: bool, seconds: float) -> None:
        self._crew.outage_until = math.inf
        await asyncio.to_thread(server.stop if gently else server.kill)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(server.start)
        self._crew.outage_until = time.monotonic() + 1

    async def _reset_offsets(self) -> None:
        """As an operator would: Kafka allows it only while the group is empty."""
        settings, topics = self._settings, Topics(self._settings.topic_prefix)
        places = topic_partitions(topics.consumed, range(settings.partitions))
        self._crew.wanted = 0
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while self._crew.wanted == 0:
                async with clients.consumer(
                    settings, group_id=topics.group, auto_offset_reset="earliest"
                ) as tool:
                    tool.assign(places)
                    with suppress(KafkaError):
                        await tool.commit(dict.fromkeys(places, 0))
                        self._crew.wanted = 3
                await asyncio.sleep(0.2)


async def _until(condition: Callable, what: str):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Violation("progress", f"waited {TIMEOUT_SECONDS} s for {what}")
        await asyncio.sleep(0.05)
    return value
