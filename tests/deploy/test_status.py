"""`rftbill status` on a pipeline that falls behind and catches up."""

import re
import time

import pytest

from rftbill.kafka import clients
from rftbill.local.ports import HOST, reserved_port
from support.operating import SCENARIOS
from support.waiting import wait_until


def status(deployment, **env):
    done = deployment.run("status", check=False, **env)
    lines = re.findall(r"^(ok|warn|fail) +(\w+(?: \w+)?)  +(.*)", done.stdout, re.MULTILINE)
    assert done.returncode == any(level == "fail" for level, _, _ in lines), done.stdout + done.stderr
    return {check: f"{level}: {text}" for level, check, text in lines}


def failing(deployment):
    return {check for check, line in status(deployment).items() if line.startswith("fail")}


@pytest.mark.slow
async def test_status_names_each_reason_until_there_is_none(deployment):
    deployment.run("send", SCENARIOS / "success.jsonl")
    fresh = status(deployment)
    assert fresh["Input"].startswith("ok: 19 records unread")
    assert fresh["Workers"].startswith("fail: none is running")
    assert fresh["Partitions"].startswith("fail: 4 stalled")

    # The broker stamps events itself. This topic keeps the sender's time, which saves waiting a minute.
    async with clients.producer(deployment.settings) as producer:
        sent_at_ms = int(time.time() - 150) * 1000
        await producer.send_and_wait(deployment.topics.commands, b"\x1b[2J", timestamp_ms=sent_at_ms)
    assert re.fullmatch(r"fail: 20 records unread; the oldest has waited \d min", status(deployment)["Input"])

    deployment.start_worker()
    deployment.wait()
    wait_until(lambda: failing(deployment) == {"Dead letters"}, what="only the dead letter to be left")
    [letter] = deployment.query("SELECT subject FROM problems")
    deployment.run("dead-letters", "dismiss", letter["subject"], "--reason", "not a command")
    well = status(deployment)
    assert well.pop("Audit").startswith("warn: never run")
    assert [line for line in well.values() if not line.startswith("ok")] == []

    with reserved_port() as closed:
        cut_off = status(deployment, RFTBILL_KAFKA=f"{HOST}:{closed}")
    assert cut_off["Kafka"].startswith("fail: cannot reach Kafka")
    assert cut_off["ClickHouse"].startswith("ok")


def test_before_setup_status_says_to_run_it(empty_deployment):
    found = status(empty_deployment)
    assert list(found) == ["Kafka", "ClickHouse"]
    assert all(line.startswith("fail") and "rftbill setup" in line for line in found.values())
