"""What the tests of dead letters, audits and restores share."""

import asyncio
import json
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from click.testing import CliRunner, Result

from rftbill.cli import main
from rftbill.kafka import clients
from rftbill.kafka.batches import send_all
from rftbill.local.simulation import DEFAULT_START
from support.deployment import Deployment
from support.waiting import TIMEOUT_SECONDS, wait_until

START = int(DEFAULT_START.timestamp())


def invoke(deployment: Deployment, *args: object, status: int = 0, input: bytes = b"", **env: str) -> Result:
    """Run a command in this process, where the test's patches apply to it."""
    cleared = {name: None for name in os.environ if name.startswith("RFTBILL_")}
    runner = CliRunner(env=cleared | deployment.env | env)
    result = runner.invoke(main, list(map(str, args)), input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def settle(deployment: Deployment, events: Iterable[Mapping[str, Any]] = ()) -> None:
    """Send the events, and wait for the workers."""
    invoke(deployment, "send", "-", input=b"".join(json.dumps(event).encode() + b"\n" for event in events))
    invoke(deployment, "wait", "--timeout", TIMEOUT_SECONDS)


def produce(
    deployment: Deployment, topic: str, partition: int, values: Iterable[bytes | None], **options: Any
) -> None:
    """As one batch if they fit, and with no key."""

    async def send() -> None:
        async with clients.producer(deployment.settings, **options) as producer:
            await send_all(producer, topic, partition, [(None, value, ()) for value in values])

    asyncio.run(send())


def change(deployment: Deployment, sql: str) -> None:
    """Run a statement in which `billing.` stands for the deployment's database."""
    deployment.command(sql.replace("billing.", f"{deployment.settings.database}."))


def lose_topics(deployment: Deployment, only: Collection[str] = ()) -> None:
    async def delete() -> bool:
        async with clients.admin(deployment.settings) as admin:
            ours = [
                name for name in await admin.list_topics() if name.startswith(deployment.topics.named(""))
            ]
            if doomed := [name for name in ours if name in only or not only]:
                await admin.delete_topics(doomed)
            return not doomed

    wait_until(lambda: asyncio.run(delete()), what="the topics to go")


def one_hour_job(job_id: str, model: str = "o4-mini-2025-04-16") -> list[dict[str, Any]]:
    """$100: created, started, one step, and a success that leaves room for one more step."""
    return [
        {"type": "job_created", "job_id": job_id, "at": START, "org_id": "org-acme", "model": model},
        {"type": "attempt_started", "job_id": job_id, "at": START, "attempt": 1},
        step(job_id, 1),
        {"type": "job_succeeded", "job_id": job_id, "at": START + 3 * 3600, "attempt": 1},
    ]


def step(job_id: str, number: int, seconds: object = 3600) -> dict[str, Any]:
    at = START + number * 3600
    return {
        "type": "step_committed",
        "job_id": job_id,
        "at": at,
        "attempt": 1,
        "step": number,
        "seconds": seconds,
    }


def totals(deployment: Deployment, job_id: str) -> list[tuple[str, str]]:
    sql = "SELECT reason, total FROM charges WHERE job_id = {job:String} ORDER BY number"
    return [(row["reason"], f"{row['total']:.2f}") for row in deployment.query(sql, {"job": job_id})]
