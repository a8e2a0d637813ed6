"""`rftbill simulate --live`, on real Kafka."""

import asyncio
import json
import signal
import time
from datetime import UTC, datetime, timedelta

from rftbill.kafka import clients
from rftbill.kafka.reading import read_to_end, topic_partitions
from support.waiting import wait_until

# So long that it cannot finish, however late the alert comes.
ONE_JOB = "--jobs", 1, "--steps", 100_000, "--no-mishaps", "--start", "2025-09-01", "--budget", 15


def job_events(deployment, kind):
    async def read():
        partitions = topic_partitions([deployment.topics.jobs], range(deployment.settings.partitions))
        async with clients.consumer(deployment.settings, fetch_max_wait_ms=50) as consumer:
            return [json.loads(r.value) async for r in read_to_end(consumer, dict.fromkeys(partitions, 0))]

    return [event for event in asyncio.run(read()) if event["type"] == kind]


def test_a_simulated_job_pauses_at_its_budget_and_resumes_once_that_is_raised(deployment):
    deployment.start_worker()
    deployment.start("simulate", "--live", *ONE_JOB, "--pace", 2000)
    (charge,) = wait_until(lambda: deployment.query("SELECT job_id, reason, total FROM charges"))
    assert charge["reason"] == "paused"
    assert charge["total"] >= 15
    assert job_events(deployment, "job_resumed") == []

    raised = {"type": "budget_raised", "job_id": charge["job_id"], "at": time.time(), "budget_usd": "9000000"}
    deployment.send([raised])
    wait_until(
        lambda: deployment.query("SELECT 1 FROM jobs WHERE status = 'running' AND captured_seconds > 0")
    )
    assert len(job_events(deployment, "job_resumed")) == 1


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
