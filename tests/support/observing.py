"""What tests can see of workers from outside: their charges, their changelog and their metrics."""

import asyncio
from decimal import Decimal

from rftbill.kafka import clients
from rftbill.kafka.reading import read_to_end, topic_partitions
from rftbill.local.process import Child
from support.deployment import Deployment
from support.operating import get, metrics_port


def charges(deployment: Deployment, job_id: str) -> list[tuple[str, Decimal]]:
    sql = "SELECT reason, total FROM charges WHERE job_id = {id:String} ORDER BY number"
    return [(row["reason"], row["total"]) for row in deployment.query(sql, {"id": job_id})]


def holds(deployment: Deployment) -> dict[str, str]:
    return {row["job_id"]: row["cause"] for row in deployment.query("SELECT job_id, cause FROM holds")}


def changelog_rows(deployment: Deployment, job_id: str) -> dict[bytes, bytes]:
    """Those that compaction would leave."""

    async def read() -> dict[bytes, bytes | None]:
        places = topic_partitions([deployment.topics.changelog], range(deployment.settings.partitions))
        async with clients.consumer(deployment.settings, fetch_max_wait_ms=50) as consumer:
            await consumer.topics()
            return {row.key: row.value async for row in read_to_end(consumer, dict.fromkeys(places, 0))}

    return {key: row for key, row in asyncio.run(read()).items() if row and key.split()[1] == job_id.encode()}


def probe(worker: Child, path: str) -> tuple[int, str]:
    return get(metrics_port(worker), path)


def metric(worker: Child, name: str) -> float:
    """Summed over the series that begin with `name`."""
    lines = probe(worker, "/metrics")[1].splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))
