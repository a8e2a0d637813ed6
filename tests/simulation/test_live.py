"""`rftbill simulate --live`, on real Kafka."""

import asyncio
import json
import signal
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from rftbill.kafka import clients
from rftbill.kafka.reading import read_to_end, topic_partitions
from support.waiting import wait_until

ONE_JOB = "--jobs", 1, "--steps", 60, "--no-mishaps", "--start", "2025-09-01", "--budget", 15


def job_events(deployment, kind):
    async def read():
        partitions = topic_partitions([deployment.topics.jobs], range(deployment.settings.partitions))
        async with clients.consumer(deployment.settings, fetch_max_wait_ms=50) as consumer:
            return [json.loads(r.value) async for r in read_to_end(consumer, dict.fromkeys(partitions, 0))]

    return [event for event in asyncio.run(read()) if event["type"] == kind]


def test_a_simulated_job_pauses_at_its_budget_and_resumes_once_that_is_raised(deployment, tmp_path):
    deployment.start_worker()
    deployment.wait()
    simulator = deployment.start(
        "simulate", "--live", *ONE_JOB, "--pace", 1500, "--truth", tmp_path / "truth"
    )
    (job,) = wait_until(lambda: deployment.query("SELECT job_id FROM jobs WHERE status = 'paused'"))
    (paused,) = wait_until(lambda: deployment.query("SELECT reason, total FROM charges"))
    assert (paused["reason"], paused["total"] >= 15) == ("paused", True)
    assert job_events(deployment, "job_resumed") == []

    deployment.send([{"type": "budget_raised", **job, "at": time.time(), "budget_usd": "100000"}])
    wait_until(lambda: not simulator.running, what="the job to finish")
    assert simulator.status == 0
    deployment.wait()
    charges = deployment.query("SELECT reason, total FROM charges ORDER BY number")
    truth = json.loads((tmp_path / "truth").read_text())
    assert [charge["reason"] for charge in charges] == ["paused", "succeeded"]
    assert sum(charge["total"] for charge in charges) == Decimal(truth[job["job_id"]])


def test_it_keeps_to_the_present_ends_its_jobs_when_stopped_and_reuses_no_id(deployment):
    def present_runs():
        recent = [e for e in job_events(deployment, "attempt_started") if e["at"] > time.time() - 600]
        return len({event["job_id"].rsplit("-", 1)[0] for event in recent})

    # Both runs have the same options. Among twenty short jobs, an attempt starts in any ten minutes.
    options = "--steps", 1, "--pace", 10**6, "--start", datetime.now(UTC) - timedelta(hours=1)
    for run in (1, 2):
        simulator = deployment.start("simulate", "--live", *options)
        wait_until(lambda run=run: present_runs() == run)
        simulator.send_signal(signal.SIGTERM)
        wait_until(lambda simulator=simulator: not simulator.running)
        assert simulator.status == 0
    ends = [e for end in ("succeeded", "cancelled", "failed") for e in job_events(deployment, f"job_{end}")]
    created = [event["job_id"] for event in job_events(deployment, "job_created")]
    assert sorted(end["job_id"] for end in ends) == sorted(set(created)) == sorted(created)
    assert max(end["at"] for end in ends) <= time.time()


def test_missing_topics_are_named(empty_deployment):
    done = empty_deployment.run("simulate", "--live", check=False)
    assert done.returncode == 1
    assert "run `rftbill setup`" in done.stderr
