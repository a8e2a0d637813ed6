"""The Faust app: three agents and one table."""

import asyncio
from collections.abc import AsyncIterable

from aiokafka import TopicPartition

from rftbill.kafka.reading import Offsets
from rftbill.stream import ownership
from rftbill.stream.partition import Fetch, Partition, Take
from rftbill.stream.runtime import App, GroupMember, JobTable, Mark, Membership
from rftbill.stream.worker import Worker

Fetches = AsyncIterable[tuple[Fetch, asyncio.Future[None]]]


class _Reader:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def wanted(self) -> Offsets:
        return self._worker.wanted()

    def assigned(self, assigned: set[TopicPartition], membership: Membership) -> None:
        ownership.assign(self._worker, assigned, membership)

    def fetched(self, marks: dict[TopicPartition, Mark]) -> None:
        for partition in self._worker.loaded_partitions():
            lags = []
            for topic, position in partition.positions.items():
                if mark := marks.get(TopicPartition(topic, partition.number)):
                    lags.append(max(mark.end - position, 0))
                    partition.heard_at = max(partition.heard_at, mark.at)
                    if mark.end <= position:
                        partition.caught_up_at[topic] = mark.at
            partition.lag = sum(lags) if lags else partition.lag
        self._worker.progress()

    def fail(self, error: BaseException) -> None:
        self._worker.fail(error)


def build_app(worker: Worker) -> App:
    app, topics = App(worker.settings, _Reader(worker)), worker.topics
    table = app.Table("jobs", changelog_topic=app.topic(topics.changelog), key_type=bytes, value_type=bytes)
    assert isinstance(table, JobTable)
    assert isinstance(app.consumer, GroupMember)
    worker.table, worker.member = table, app.consumer

    async def apply(fetches: Fetches, take: Take) -> None:
        try:
            async for fetch, applied in fetches:
                if partition := worker.partitions.get(fetch.partition):
                    await partition.apply(fetch, take)
                applied.set_result(None)
        except Exception as error:
            worker.fail(error)  # Faust would restart the agent and skip the records

    @app.agent(app.topic(*topics.events, acks=False))
    async def fold_events(fetches: Fetches) -> None:
        """Work is pending until a checkpoint captures it, or a crash or a rollback makes it lost."""
        await apply(fetches, Partition.take_events)

    @app.agent(app.topic(topics.commands, acks=False))
    async def queue_commands(fetches: Fetches) -> None:
        await apply(fetches, Partition.take_commands)

    @app.agent(app.topic(topics.charge_log, acks=False))
    async def accept_charges(fetches: Fetches) -> None:
        await apply(fetches, Partition.take_proposals)

    return app
