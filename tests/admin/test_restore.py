"""One deployment loses ClickHouse, then Kafka, then ClickHouse again, and bills on after each."""

import asyncio
import json
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from unittest.mock import Mock

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from rftbill.admin import restore_kafka
from rftbill.kafka import clients
from rftbill.kafka.topics import home_partition
from rftbill.local.process import Child
from rftbill.local.simulation import SimulatedFleet
from support.deployment import Deployment
from support.repairing import change, invoke, lose_topics, one_hour_job, produce, settle, step, totals
from support.waiting import wait_until

WHOLE, LATE = ("succeeded", "100.00"), ("adjustment", "100.00")
# What a restore gives back by itself, and what the workers' replay then adds.
DECIDED = {
    "store_charges FINAL": "*",
    "store_declined FINAL": "*",
    "store_closes FINAL": "*",
    "store_invoices FINAL": "*",
    "store_invoice_charges FINAL": "*",
    "price_books": "*",
    "budget_alerts WHERE limit_kind = ''": "*",
    "limits": "* EXCEPT as_of",
}
REPLAYED = {"events": "* EXCEPT archived_at", "jobs": "* EXCEPT updated_at", "amendments": "*"}


def _snapshot(deployment: Deployment, sources: dict[str, str]) -> Counter[str]:
    found: Counter[str] = Counter()
    for source, columns in sources.items():
        rows = deployment.query(f"SELECT {columns} FROM {source}")
        assert rows, source
        found.update(f"{source} {json.dumps(row, sort_keys=True, default=str)}" for row in rows)
    return found


def _assert_shows(deployment: Deployment, sources: dict[str, str], before: Counter[str]) -> None:
    now = _snapshot(deployment, sources)
    assert now == before, "\n".join(["Gone:", *sorted(before - now)[:3], "New:", *sorted(now - before)[:3]])


def _start_worker(deployment: Deployment) -> Child:
    return deployment.start_worker(RFTBILL_RETIRE_SECONDS="0.5")


def _credit(deployment: Deployment, job_id: str, amount: int, key: str, status: int = 0) -> None:
    why = "--reason", "a slow grader", "--approver", "lead", "--id", key
    invoke(deployment, "credit", job_id, amount, *why, status=status)


def _lose_clickhouse(deployment: Deployment) -> None:
    deployment.command(f"DROP DATABASE {deployment.settings.database} SYNC")


def _expire(deployment: Deployment, topic: str, job_id: str) -> None:
    async def delete() -> None:
        place = TopicPartition(topic, home_partition(job_id, 4))
        async with clients.admin(deployment.settings) as admin:
            await admin.delete_records({place: RecordsToDelete(before_offset=-1)})

    asyncio.run(delete())


def _wait_until_retired(deployment: Deployment, job_id: str) -> None:
    sql = "SELECT 1 FROM store_retired_jobs WHERE job_id = {job:String}"
    wait_until(lambda: deployment.query(sql, {"job": job_id}), what=f"{job_id} to retire")


@pytest.mark.slow
def test_either_store_is_rebuilt_from_the_other(empty_deployment, monkeypatch):
    deployment, topics = empty_deployment, empty_deployment.topics
    invoke(deployment, "setup")
    worker = _start_worker(deployment)
    fleet = SimulatedFleet(jobs=12, seed=5, steps=6)
    running = one_hour_job("running")
    running[0]["budget_usd"] = 50
    # A forwarded record's first place is not on its job's partition.
    produce(
        deployment,
        topics.named("steps"),
        (home_partition("a", 4) + 1) % 4,
        [json.dumps(step("a", 1)).encode()],
    )
    settle(deployment, [*fleet, *one_hour_job("a"), *one_hour_job("b"), *running[:-1]])
    # The job's charges then lie under two organisations, the later one first in the table's order.
    settle(deployment, one_hour_job("moved"))
    invoke(
        deployment, "amend", "moved", "--org", "org-a", "--apply", "--reason", "theirs", "--approver", "lead"
    )
    _credit(deployment, "a", 25, "first")
    _credit(deployment, "a", 500, "too-much", status=1)
    invoke(deployment, "close", "2025-09", "--wait", 180)
    settle(deployment, [step("a", 2)])
    invoke(deployment, "limit", "org-capped", "--monthly", 0, "--reason", "unpaid", "--approver", "lead")
    created, started, *_ = one_hour_job("capped")
    settle(deployment, [created | {"org_id": "org-capped"}, started])
    wait_until(lambda: deployment.query("SELECT 1 FROM budget_alerts WHERE limit_kind = 'monthly'"))
    _wait_until_retired(deployment, "b")
    invoice = invoke(deployment, "invoice", "org-acme", "2025-09", "--format", "json").stdout
    decided, replayed = _snapshot(deployment, DECIDED), _snapshot(deployment, REPLAYED)
    alerts = _snapshot(deployment, {"budget_alerts": "*"})

    assert "stop the workers" in invoke(deployment, "restore", "clickhouse", status=1).stderr
    worker.stop()
    # A former owner's second thoughts on a number that is taken.
    (first,) = deployment.query("SELECT record FROM store_charges FINAL WHERE job_id = 'b'")
    produce(
        deployment,
        topics.charge_log,
        home_partition("b", 4),
        [first["record"].replace("100.", "7.").encode()],
    )

    _lose_clickhouse(deployment)
    assert "run `rftbill restore clickhouse`" in invoke(deployment, "setup", status=1).stderr
    invoke(deployment, "restore", "clickhouse")
    _assert_shows(deployment, DECIDED, decided)
    _assert_shows(deployment, {"budget_alerts": "*"}, alerts)
    worker = _start_worker(deployment)
    settle(deployment)
    _assert_shows(deployment, DECIDED | REPLAYED, decided + replayed)

    settle(deployment, [step("b", 1), step("b", 2)])
    _credit(deployment, "b", 10, "second")
    assert totals(deployment, "b") == [WHOLE, LATE, ("credit", "-10.00")]
    settle(deployment)
    worker.stop()
    decided, replayed = _snapshot(deployment, DECIDED), _snapshot(deployment, REPLAYED)

    lose_topics(deployment, [topics.charge_log])
    assert f"Kafka has lost {topics.charge_log}" in invoke(deployment, "setup", status=1).stderr
    lose_topics(deployment)
    assert "run `rftbill restore kafka`" in invoke(deployment, "setup", status=1).stderr
    with monkeypatch.context() as patch:
        # Interrupted at the worst moment: everything is sent, but the cluster is not yet recorded.
        patch.setattr(restore_kafka, "record_cluster", Mock(side_effect=KeyboardInterrupt))
        invoke(deployment, "restore", "kafka", "--yes", status=1, RFTBILL_PARTITIONS="7")
    assert "not set up" in invoke(deployment, "send", "-", status=1).stderr
    assert "with 4 partitions" in invoke(deployment, "restore", "kafka", "--yes").stdout
    assert "Nothing to restore" in invoke(deployment, "restore", "kafka", "--yes").stdout
    worker = _start_worker(deployment)
    settle(deployment)
    _assert_shows(deployment, DECIDED | REPLAYED, decided + replayed)

    settle(deployment, [running[-1], step("a", 3), *one_hour_job("b")])
    _credit(deployment, "a", 25, "first")
    _credit(deployment, "a", 5, "third")
    assert totals(deployment, "a") == [WHOLE, ("credit", "-25.00"), LATE, LATE, ("credit", "-5.00")]
    assert totals(deployment, "b") == [WHOLE, LATE, ("credit", "-10.00")]
    assert totals(deployment, "running") == [WHOLE]
    settle(deployment, [step("moved", 2)])
    moved = deployment.query("SELECT org_id, total FROM charges WHERE job_id = 'moved' ORDER BY number")
    assert [tuple(row.values()) for row in moved] == [
        ("org-acme", 100),
        ("org-acme", -100),
        ("org-a", 100),
        ("org-a", 100),
    ]
    # Its invoice takes what the two epochs added to the closed month, and nothing that was invoiced before.
    invoke(deployment, "close", "2025-10", "--wait", 180)
    invoiced = deployment.query("SELECT sum(total) AS total FROM store_invoices FINAL")[0]["total"]
    assert invoiced == sum(bill.total for bill in fleet.bills.values()) + Decimal(300 + 200 + 100 + 200)
    assert "Differences: 0." in invoke(deployment, "audit").stdout
    worker.stop()

    # The rebuilt log knows each charge's first place, on which the closes rest.
    decided = _snapshot(deployment, DECIDED)
    _lose_clickhouse(deployment)
    invoke(deployment, "restore", "clickhouse")
    _assert_shows(deployment, DECIDED, decided)
    assert invoke(deployment, "invoice", "org-acme", "2025-09", "--format", "json").stdout == invoice


@pytest.mark.slow
def test_a_job_whose_events_are_gone_is_held_and_never_refunded(empty_deployment, monkeypatch):
    deployment = empty_deployment
    invoke(deployment, "setup")
    worker = deployment.start_worker()  # one that retired "reused" would leave its steps only in ClickHouse
    # These two are held for what their events say, so a restore has no cause to doubt them.
    future, reused = one_hour_job("future"), one_hour_job("reused")
    future[-1]["at"] = "2099-01-01T00:00:00Z"
    settle(deployment, [*one_hour_job("old"), *future, *reused])
    settle(deployment, [step("reused", 100)])
    worker.stop()
    worker = _start_worker(deployment)
    _wait_until_retired(deployment, "old")
    mistyped = {"RFTBILL_TOPIC_PREFIX": deployment.topics.named("mistyped")}
    with monkeypatch.context() as patch:
        patch.setattr(restore_kafka, "_SILENCE", timedelta(seconds=180))  # however slow this machine is
        said = invoke(deployment, "restore", "kafka", "--yes", status=1, **mistyped).stderr
    assert "a worker is still writing" in said
    worker.stop()

    def holds_after_replay() -> list[str]:
        worker = _start_worker(deployment)
        settle(deployment)
        worker.stop()
        assert totals(deployment, "old") == [WHOLE]
        held = {row["job_id"]: row for row in deployment.query("SELECT * FROM holds")}
        assert [held.pop(job_id)["code"] for job_id in ("future", "reused")] == [
            "future_date",
            "after_the_end",
        ]
        return [row["cause"] for row in held.values()]

    _expire(deployment, deployment.topics.named("steps"), "old")
    _lose_clickhouse(deployment)
    assert "no longer has the oldest 1 input" in invoke(deployment, "restore", "clickhouse").stdout
    assert holds_after_replay() == ["the archive has lost this retired job's steps"]
    assert "old/1: unadjusted" in invoke(deployment, "audit", status=1).stdout

    lose_topics(deployment)
    update = "ALTER TABLE billing.store_charges UPDATE total = {} WHERE 1 SETTINGS mutations_sync = 1"
    change(deployment, update.format(99))
    assert "old/1 is damaged" in invoke(deployment, "restore", "kafka", "--yes", status=1).stderr
    change(deployment, update.format(100))
    assert "old will be held" in invoke(deployment, "restore", "kafka", "--yes").stdout
    assert holds_after_replay() == ["job_created is missing"]

    # A backup from before Kafka was rebuilt is ours; another deployment's database is not.
    change(deployment, "DELETE FROM billing.store_clusters WHERE epoch = 2")
    invoke(deployment, "restore", "clickhouse")
    invoke(deployment, "setup")
    change(deployment, "INSERT INTO billing.store_clusters VALUES (2, 'another', 4)")
    assert "belongs to another" in invoke(deployment, "restore", "clickhouse", status=1).stderr
