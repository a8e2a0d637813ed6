"""A worker with its real Faust app, agents and table, whose servers are lists and dicts.

Nothing runs by itself: a test hands over each fetch and calls each flush.
"""

import asyncio
import json
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import Mock, patch

from aiokafka import ConsumerRecord, TopicPartition

from rftbill.kafka.fetches import Fetch
from rftbill.kafka.formats.cluster import Cluster
from rftbill.kafka.formats.price_books import Published
from rftbill.kafka.patches.group import Membership
from rftbill.kafka.reading import topic_partitions
from rftbill.kafka.topics import Topics, home_partition
from rftbill.ledger.prices.price_book import read_price_book
from rftbill.settings import Settings
from rftbill.stream import flush, ownership
from rftbill.stream.app import build_app
from rftbill.stream.books import Books
from rftbill.stream.state.harvest import harvest
from rftbill.stream.worker import Worker

TOPICS = Topics("rft")
_BOOKS = Books(TOPICS.price_books, 1, [Published(read_price_book(None), None, False)])


class Servers:
    """What workers share: Kafka's logs and its group, and the facts of retired jobs."""

    def __init__(self, partitions=2, epoch=1):
        self.topics, self.cluster = TOPICS, Cluster(epoch, "cluster", partitions)
        self.books, self.consumer = TopicPartition(TOPICS.price_books, 0), self
        self.logs, self.starts = defaultdict(list), defaultdict(int)
        self.offsets, self.generation, self.retired = {}, 0, {}

    def send(self, events, partition=None):
        for event in events:
            number = (
                home_partition(event["job_id"], self.cluster.partitions) if partition is None else partition
            )
            self.logs[TOPICS.jobs, number].append((None, json.dumps(event).encode(), ()))

    async def end_offsets(self, places):
        return {place: len(self.logs[place]) for place in places}

    async def beginning_offsets(self, places):
        return {place: self.starts[place] for place in places}

    async def ends(self):
        inputs = topic_partitions(TOPICS.inputs, range(self.cluster.partitions))
        return await self.end_offsets(inputs) | {self.books: 1}

    async def unread(self, ends):
        done = {place: offset for place, (offset, _) in self.offsets.items()} | {self.books: 1}
        return sum(max(end - done.get(place, 0), 0) for place, end in ends.items())

    async def committed(self, places):
        return {place: self.offsets[place] for place in places if place in self.offsets}

    async def commit_as(self, offsets, membership):
        if current := membership.generation == self.generation:
            self.offsets |= offsets
        return current

    async def changelogs(self, _worker, partitions):
        latest = {p.number: {k: v for k, v, _ in self.logs[TOPICS.changelog, p.number]} for p in partitions}
        return {number: {key: row for key, row in rows.items() if row} for number, rows in latest.items()}


class BareWorker(Worker):
    def __init__(self, servers, **settings):
        super().__init__(Settings(**{"settle_seconds": 0} | settings), servers, Mock(), Mock())
        self.servers, self.books = servers, _BOOKS
        self.agents = {agent.fun.__name__: agent for agent in build_app(self).agents.values()}
        self.member = SimpleNamespace(committed=servers.committed, commit_as=servers.commit_as)

    async def produce(self, topic, partition, records):
        self.servers.logs[topic, partition] += records
        return len(self.servers.logs[topic, partition]) if records else 0

    async def read_archived(self, wanted):
        return self.servers.retired

    def assign(self, *numbers):
        self.servers.generation += 1
        places = set(topic_partitions(TOPICS.consumed, numbers))
        ownership.assign(self, places, Membership(str(id(self)), self.servers.generation))

    async def own(self, *numbers):
        self.assign(*numbers)
        with patch.object(ownership, "_read", self.servers.changelogs):
            await ownership.take_over(self, [p for p in self.partitions.values() if not p.ready])
        return self

    async def hand(self, fetch):
        async def fetches():
            yield fetch, asyncio.get_running_loop().create_future()

        names = {TOPICS.commands: "take_commands", TOPICS.charge_log: "accept_charges"}
        await self.agents[names.get(fetch.topic, "fold_events")].fun(fetches())
        self.progress()

    async def read(self):
        for place, start in self.wanted().items():
            if log := self.servers.logs[place][start:]:
                records = [
                    ConsumerRecord(*place, offset, 0, 0, key, value, None, 0, 0, headers)
                    for offset, (key, value, headers) in enumerate(log, start)
                ]
                await self.hand(Fetch(*place, start, start + len(log), records))

    def harvest(self, number, spare_seconds=60):
        return harvest(self.partitions[number], self.settings, self.books, spare_seconds)

    async def write(self, taken):
        self.servers.retired |= {(job_id, name): stored for job_id, name, stored, _ in taken.retired_rows}
        await flush.write_changelog(self, [taken])
        await flush.commit_offsets(self, [taken])
        taken.partition.finish_flush(taken.flush, taken.retiring)
        return taken

    async def step(self, number, spare_seconds=60):
        """Read all that there is, and flush one partition."""
        await self.read()
        return await self.write(self.harvest(number, spare_seconds))

    def start_charging(self):
        agent = self.agents["emit_charges"]
        return asyncio.create_task(agent.fun(agent.channel.source))
