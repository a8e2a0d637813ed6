import asyncio
import json
from decimal import Decimal

from rftbill.kafka import clients
from rftbill.kafka.reading import read_to_end, topic_partitions

START = 1_780_000_000
BOOK = 'default_budget_usd = "500"\n[[training]]\nmodel = "m"\nper_hour = "100"\n'


def begin(job_id, **budget):
    return [
        {"type": "job_created", "job_id": job_id, "at": START, "org_id": "org", "model": "m", **budget},
        {"type": "attempt_started", "job_id": job_id, "at": START, "attempt": 1},
    ]


def hours(job_id, *steps, attempt=1):
    commit = {"type": "step_committed", "job_id": job_id, "attempt": attempt, "seconds": 3600}
    return [commit | {"step": step, "at": START + 3600 * step} for step in steps]


async def on_topic(deployment):
    starts = dict.fromkeys(topic_partitions([deployment.topics.budget_alerts], range(4)), 0)
    async with clients.consumer(deployment.settings) as consumer:
        await consumer.topics()
        return [json.loads(record.value) async for record in read_to_end(consumer, starts)]


def test_a_warning_at_80_percent_and_a_pause_request_at_100_each_go_out_once(empty_deployment, tmp_path):
    (tmp_path / "prices.toml").write_text(BOOK)
    deployment = empty_deployment.setup(tmp_path / "prices.toml")
    worker = deployment.start_worker()

    def alerts_after(events):
        deployment.send(events)
        deployment.wait()
        return sorted(row["alert_id"] for row in deployment.query("SELECT alert_id FROM budget_alerts"))

    # The third job's second attempt has no start yet, so its first may turn out to be lost.
    first = [
        *begin("own", budget_usd=200),
        *hours("own", 1),
        *begin("default"),
        *hours("default", 1, 2, 3, 4),
    ]
    unsure = [*begin("unsure"), *hours("unsure", 1, 2, 3), *hours("unsure", 4, 5, attempt=2)]
    assert alerts_after([*unsure[5:], *first]) == ["default/500.00/warning"]
    spent = ["default/500.00/warning", "own/200.00/pause", "own/200.00/warning"]
    assert alerts_after([*unsure[:5], *hours("own", 2)]) == spent

    worker.stop()
    deployment.start_worker()
    raised = {"type": "budget_raised", "job_id": "own", "at": START + 7200, "budget_usd": "350"}
    assert alerts_after([raised, *hours("own", 3), *first]) == [*spent, "own/350.00/warning"]

    sent = asyncio.run(on_topic(deployment))
    assert sorted(alert["alert_id"] for alert in sent) == [*spent, "own/350.00/warning"]
    [pause] = [alert for alert in sent if alert["level"] == "pause"]
    assert (pause["job_id"], pause["org_id"], Decimal(pause["used_usd"])) == ("own", "org", 200)
