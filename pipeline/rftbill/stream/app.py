"""The Faust app: one table of jobs, three agents that fill it, and one that charges from it.

The agents change only memory and the charge log. `flush` then writes what they did to ClickHouse and to the
table's changelog, and commits the offsets.
"""

import asyncio
from collections.abc import AsyncIterable
from functools import partial

from rftbill.kafka.formats.charge_log import decode_command, read_proposal
from rftbill.ledger.facts.fold import fold_all
from rftbill.ledger.facts.quick import read_event
from rftbill.stream import settle
from rftbill.stream.intake import batches
from rftbill.stream.ownership import assign
from rftbill.stream.patches.app import App
from rftbill.stream.patches.consumer import Fetches, GroupMember
from rftbill.stream.patches.store import JobTable
from rftbill.stream.proposals import next_proposal
from rftbill.stream.state.partition import Partition
from rftbill.stream.state.rounds import DueJobs
from rftbill.stream.worker import Worker

_JOBS_AT_A_STRETCH = 50  # pricing more would keep the event loop from the other agents
_read_leniently = partial(read_event, strict=False)


def build_app(worker: Worker) -> App:
    app, topics = App(worker.settings, worker, partial(assign, worker)), worker.topics
    table = app.Table("jobs", changelog_topic=app.topic(topics.changelog))
    assert isinstance(table, JobTable)
    assert isinstance(app.consumer, GroupMember)
    worker.table, worker.member = table, app.consumer

    @app.agent(app.topic(*topics.events, acks=False))
    async def fold_events(fetches: Fetches) -> None:
        """Keep each job's uncommitted work in the table, and roll it back.

        A step's work is pending until a checkpoint captures it. Folding in a crash, or the start of an
        attempt that restores an earlier checkpoint, rolls back the steps after that checkpoint. They are not
        deleted: from then on the policy counts them as lost, so the events may come in any order.
        """
        async for batch in batches(worker, fetches):
            for job_id, events in await batch.at_home(batch.read(read_event, doubted=_read_leniently)):
                job = table[job_id]
                for event, conflict in fold_all(job, batch.admitted(job, events)):
                    batch.refuse(event, conflict)
                table[job_id] = job
            batch.archive_events()

    @app.agent(app.topic(topics.commands, acks=False))
    async def take_commands(fetches: Fetches) -> None:
        """Keep what people ask for with its job, until `emit_charges` has acted on it."""
        async for batch in batches(worker, fetches):
            for job_id, commands in await batch.at_home(batch.read(decode_command)):
                job = table[job_id]
                for command in commands:
                    job.take_command(command)
                table[job_id] = job
            batch.archive_commands()

    @app.agent(app.feed(settle.settled_jobs(worker)))
    async def emit_charges(settled: AsyncIterable[dict[Partition, DueJobs]]) -> None:
        """Once a paused or ended job's input is in, propose a charge for the work that it kept."""
        async for due in settled:
            await asyncio.gather(*(charge(partition, jobs) for partition, jobs in due.items()))

    async def charge(partition: Partition, due: DueJobs) -> None:
        # A job gets one proposal at a time: its next depends on which one the log accepts.
        while due:
            proposals = []
            for count, job_id in enumerate(list(due), 1):
                if not partition.lease.held:
                    return
                job = table[job_id]
                if proposal := next_proposal(job, due[job_id], worker.books):
                    proposals.append(proposal)
                else:
                    del due[job_id]
                if job.changed:  # its hold began or ended
                    table[job_id] = job
                if count % _JOBS_AT_A_STRETCH == 0:
                    await asyncio.sleep(0)
            end = await settle.propose(worker, partition, proposals)
            await worker.reach(partition, topics.charge_log, end)

    @app.agent(app.topic(topics.charge_log, acks=False))
    async def accept_charges(fetches: Fetches) -> None:
        """The first proposal for a job's next number is the charge, and only it goes on to ClickHouse."""
        async for batch in batches(worker, fetches):
            read = partial(read_proposal, partition=batch.partition, partitions=worker.cluster.partitions)
            found = batch.read(read)
            if not all(worker.books.priced(proposal) for own in found.values() for proposal in own):
                await worker.read_new_books()
            for job_id, proposals in await batch.at_home(found):
                job = table[job_id]
                for proposal in proposals:
                    if job.accept(proposal):
                        batch.publish(proposal)
                table[job_id] = job

    return app
