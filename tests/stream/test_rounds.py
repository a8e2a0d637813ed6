"""When `emit_charges` proposes, with no server. `test_settling.py` does the same end to end."""

import asyncio

import pytest

from rftbill.kafka.formats.charge_log import decode_proposal
from rftbill.kafka.topics import home_partition
from rftbill.stream import settle
from rftbill.stream.state.rounds import Due, Round, Rounds
from support.bare_worker import TOPICS, BareWorker, Servers
from support.repairing import one_hour_job, step

HOME = home_partition("a", 2)


@pytest.fixture
async def worker(monkeypatch):
    monkeypatch.setattr(settle, "_POLL_SECONDS", 0)
    worker = await BareWorker(Servers()).own(0, 1)
    charging = worker.start_charging()
    yield worker
    assert charging.cancel(), charging.result()


async def proposed(worker):
    """The totals in the charge log, once the agent has gone as far as it can. It never waits on a clock."""
    for _ in range(50):
        await asyncio.sleep(0)
    return [decode_proposal(value).total for _, value, _ in worker.servers.logs[TOPICS.charge_log, HOME]]


def test_rounds_ripen_in_order_and_those_without_jobs_do_not_pile_up():
    rounds = Rounds()
    rounds.start(Round(1, {"jobs": 1}, 0, 105, {"a": Due(1, frozenset())}), now=100)
    for flush in (2, 3, 4):
        rounds.start(Round(flush, {"jobs": flush}, 0, 101, {}), now=101)
    assert (rounds.ripe(104), rounds.overdue_seconds(104)) == ([], 0)
    assert ([ripe.flush for ripe in rounds.ripe(107)], rounds.overdue_seconds(107)) == ([1, 4], 2)


async def test_a_job_is_decided_only_when_its_charge_has_come_back_from_the_log(worker):
    rounds = worker.partitions[HOME].rounds
    worker.servers.send(one_hour_job("a"))
    await worker.step(HOME)
    assert (await proposed(worker), rounds.waiting_jobs()) == ([100], {"a"})
    await worker.read()
    assert (await proposed(worker), rounds.waiting_jobs()) == ([100], set())
    taken = await worker.step(HOME)
    assert (len(taken.records.decisions), taken.progress_row["settled"][TOPICS.jobs]) == (1, 4)


async def test_a_charge_waits_for_a_step_that_is_still_on_the_wrong_partition(worker):
    worker.servers.send(one_hour_job("a"))
    worker.servers.send([step("a", 2)], partition=1 - HOME)
    await worker.step(HOME)
    assert await proposed(worker) == []
    await worker.step(1 - HOME)
    assert await proposed(worker) == []
    await worker.read()
    assert await proposed(worker) == [200]


async def test_a_charge_waits_until_the_flush_of_its_billing_event_is_done_but_for_no_later_one(worker):
    worker.servers.send(one_hour_job("a"))
    await worker.read()
    taken = worker.harvest(HOME)
    assert await proposed(worker) == []
    await worker.write(taken)
    assert await proposed(worker) == [100]
    await worker.step(HOME)
    assert await proposed(worker) == [100]
    worker.servers.send([step("a", 2)])
    await worker.step(HOME)
    worker.servers.send([step("a", 3)])
    await worker.read()
    assert await proposed(worker) == [100, 200]


async def test_a_charge_waits_for_the_commit_of_another_worker(worker):
    worker.assign(HOME)
    worker.servers.send(one_hour_job("a"))
    worker.servers.send([step("a", 2)], partition=1 - HOME)
    await worker.step(HOME)
    assert await proposed(worker) == []
    await (await BareWorker(worker.servers).own(1 - HOME)).step(1 - HOME)
    await proposed(worker)
    await worker.read()
    assert await proposed(worker) == [200]


async def test_a_held_job_is_charged_once_the_missing_event_arrives(worker):
    created, *rest = one_hour_job("a")
    worker.servers.send(rest)
    await worker.step(HOME)
    assert await proposed(worker) == []
    assert [row["hold"] for row in (await worker.step(HOME)).job_rows] == ["job_created is missing"]
    worker.servers.send([created])
    await worker.step(HOME)
    assert (await proposed(worker), worker.table["a"].hold) == ([100], "")


async def test_nothing_is_proposed_for_a_partition_that_was_lost_while_its_charge_waited(worker):
    worker.servers.send(one_hour_job("a"))
    worker.servers.send([step("a", 2)], partition=1 - HOME)
    await worker.step(HOME)
    assert await proposed(worker) == []
    worker.assign(1 - HOME)
    await worker.step(1 - HOME)
    assert await proposed(worker) == []
