"""What the calls take, and the mistakes that they refuse."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from openai.types import CompletionUsage
from openai.types.responses import ResponseUsage

from rftbill.errors import RftbillError
from rftbill.events import Refused, Usage
from support.fleet import spooled

CHAT = {
    "prompt_tokens": 100,
    "completion_tokens": 30,
    "total_tokens": 130,
    "prompt_tokens_details": {"cached_tokens": 40},
    "completion_tokens_details": None,
}
RESPONSES = {
    "input_tokens": 100,
    "output_tokens": 30,
    "total_tokens": 130,
    "input_tokens_details": {"cached_tokens": 40},
    "output_tokens_details": {"reasoning_tokens": 20},
}


def test_importing_it_loads_no_server_code_and_no_sdk():
    code = "import sys, rftbill.fleet; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    loaded = {name.split(".")[0] for name in modules.split()}
    assert "aiokafka" in loaded
    assert not loaded & {"faust", "mode", "clickhouse_connect", "chdb", "openai", "fastapi", "click"}


@pytest.mark.parametrize(
    ("usage", "sent"),
    [
        (CHAT, CHAT),
        (CompletionUsage.model_validate(CHAT), CHAT),
        # `construct` is how the SDK builds a response: with no validation, and keeping unknown fields.
        (CompletionUsage.construct(**CHAT, cost=1), CHAT | {"cost": 1}),
        (ResponseUsage.construct(**RESPONSES), RESPONSES),
    ],
)
def test_a_usage_object_is_sent_as_the_provider_gave_it(fleet, spool, usage, sent):
    fleet.job("ftjob-a").grader_usage(
        usage, attempt=2, step=3, model="gpt-4.1", usage_id="resp_1", grader="g"
    )
    [event] = spooled(spool)
    assert event["usage"] == sent
    assert Usage(**event["usage"]).counts() == (100, 40, 30)
    assert (event["attempt"], event["step"], event["usage_id"], event["grader"]) == (2, 3, "resp_1", "g")


async def test_threads_and_tasks_report_usage_to_their_own_step(make_fleet, spool):
    async def grade(step):
        await asyncio.sleep(0)
        with step.phase("grading"):
            await asyncio.sleep(0)
            step.grader_usage(CHAT, model="gpt-4.1")

    with make_fleet().job("ftjob-a").attempt(1) as attempt, ThreadPoolExecutor(8) as threads:
        with attempt.step(1) as first:
            await asyncio.gather(*(grade(first) for _ in range(200)))
        with attempt.step(2):
            list(threads.map(lambda _: first.grader_usage(CHAT, model="gpt-4.1"), range(800)))
    usages = [event for event in spooled(spool) if event["type"] == "grader_usage"]
    assert len(usages) == len({event["usage_id"] for event in usages}) == 1000
    assert {event["step"] for event in usages} == {1}


def test_the_schedulers_events(fleet, spool):
    job, at = fleet.job("ftjob-a"), datetime(2026, 3, 2, tzinfo=UTC)
    details = {"project_id": "p", "total_steps": 9, "hyperparameters": {"eval_interval": 5}}
    job.created(org_id="org-a", model="m", budget_usd=Decimal("10.50"), at=at, **details)
    job.budget_raised(20, at=at)
    job.paused(attempt=0, at=at)
    job.resumed(at=at)
    job.crashed(attempt=1, worker_id="w", reason="out of memory", at=at)
    job.failed(attempt=1, reason="no nodes", at=at)
    expected = [
        {"type": "job_created", "org_id": "org-a", "model": "m", "budget_usd": "10.50", **details},
        {"type": "budget_raised", "budget_usd": 20},
        {"type": "job_paused", "attempt": 0},
        {"type": "job_resumed"},
        {"type": "worker_crashed", "attempt": 1, "worker_id": "w", "reason": "out of memory"},
        {"type": "job_failed", "attempt": 1, "reason": "no nodes"},
    ]
    assert spooled(spool) == [
        event | {"job_id": "ftjob-a", "at": "2026-03-02T00:00:00Z"} for event in expected
    ]


MISTAKES = {
    "job_id: must be": lambda fleet, job, attempt, step: fleet.job("a job"),
    "org_id: missing": lambda fleet, job, attempt, step: job.created(org_id=None, model="m"),
    "not a float": lambda fleet, job, attempt, step: job.budget_raised(0.1),
    "at: must be": lambda fleet, job, attempt, step: job.cancelled(attempt=1, at=datetime.min),  # noqa: DTZ901
    "64 KiB": lambda fleet, job, attempt, step: job.failed(attempt=1, reason="x" * 70_000),
    "attempt: must be": lambda fleet, job, attempt, step: job.attempt(0, leader=False).__enter__(),
    "earlier than 2": lambda fleet, job, attempt, step: job.attempt(2, restores=(2, 1)).__enter__(),
    "must be a pair": lambda fleet, job, attempt, step: job.attempt(2, restores=40).__enter__(),
    "step: must be": lambda fleet, job, attempt, step: attempt.step(-1).__enter__(),
    "never overlap": lambda fleet, job, attempt, step: attempt.step(6).__enter__(),
    "6 has not begun": lambda fleet, job, attempt, step: attempt.checkpoint(6).__enter__(),
    "7 has not begun": lambda fleet, job, attempt, step: attempt.checkpoint_saved(7),
    "a step has the rest": lambda fleet, job, attempt, step: attempt.phase("rollout"),
    "has the free ones": lambda fleet, job, attempt, step: step.phase("checkpointing"),
    "usage: missing": lambda fleet, job, attempt, step: step.grader_usage(None, model="m"),
    "40 is above": lambda fleet, job, attempt, step: step.grader_usage(
        CHAT | {"prompt_tokens": 1}, model="m"
    ),
    "object cannot be": lambda fleet, job, attempt, step: step.grader_usage(object(), model="m"),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_raises_where_it_is_made_and_changes_nothing(fleet, spool, cause):
    job = fleet.job("ftjob-a")
    with (
        job.attempt(1) as attempt,
        attempt.step(5) as step,
        pytest.raises((ValueError, TypeError, RuntimeError), match=cause),
    ):
        MISTAKES[cause](fleet, job, attempt, step)
    assert [event["type"] for event in spooled(spool)] == ["attempt_started", "heartbeat", "step_committed"]


def test_steps_only_go_forward_and_stop_with_their_attempt(fleet):
    job = fleet.job("ftjob-a")
    with job.attempt(1) as attempt:
        with attempt.step(5):
            pass
        for number in (5, 4):
            with pytest.raises(ValueError, match="a rollback is a new attempt"), attempt.step(number):
                pass
    with pytest.raises(RuntimeError, match="attempt 1 has ended"), attempt.step(6):
        pass
    fleet.close(0)
    with pytest.raises(RuntimeError, match="closed"):
        job.succeeded(attempt=1)


@pytest.mark.parametrize(
    ("options", "variables", "error", "cause"),
    [
        ({"kafka": "no port"}, {}, RftbillError, "RFTBILL_KAFKA must be"),
        ({"spool_megabytes": 0}, {}, RftbillError, "RFTBILL_SPOOL_MEGABYTES must be"),
        ({"worker_id": "rank 0"}, {}, Refused, "worker_id"),
        ({"heartbeat_seconds": 0}, {}, ValueError, "heartbeat_seconds"),
        ({}, {"RFTBILL_KAFKA_SECURITY": "SASL_PLAINTEXT"}, RftbillError, "RFTBILL_KAFKA_PASSWORD"),
        ({}, {"RFTBILL_KAFKA_SECURITY": "SSL", "RFTBILL_KAFKA_CA": "absent.pem"}, RftbillError, "KAFKA_CA"),
    ],
)
def test_a_wrong_setting_raises_at_the_start(make_fleet, monkeypatch, options, variables, error, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(error, match=cause):
        make_fleet(**options)
