"""One test's own topics, database and workers on running servers."""

import asyncio
import json
import secrets
import subprocess
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

import clickhouse_connect
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import OperationalError

from rftbill.kafka import clients
from rftbill.kafka.topics import Topics
from rftbill.local.process import Child
from rftbill.settings import Settings
from support import commands
from support.databases import claim_database
from support.forks import Fork
from support.waiting import TIMEOUT_SECONDS


class Deployment:
    """A context manager. `env` holds the servers' variables, and may override any setting.

    Leaving it kills its workers and, unless `keep`, deletes its topics and its database.
    """

    # A failed test's report shows the logs of these deployments' processes.
    active: ClassVar[list["Deployment"]] = []

    def __init__(self, env: Mapping[str, str], directory: Path, *, keep: bool = False) -> None:
        self._database, self._claim = claim_database()
        self.env = {
            "RFTBILL_TOPIC_PREFIX": f"test-{secrets.token_hex(5)}",
            "RFTBILL_DATABASE": self._database,
            "RFTBILL_PARTITIONS": "4",
            "RFTBILL_SETTLE_SECONDS": "0.2",
            "RFTBILL_SESSION_TIMEOUT_SECONDS": "6",
            "RFTBILL_TOKEN_SECRETS": secrets.token_hex(32),
            **env,
        }
        self.directory = directory
        self.processes: list[Child] = []
        self._keep = keep

    @property
    def settings(self) -> Settings:
        return Settings.load(self.env)

    @property
    def topics(self) -> Topics:
        return Topics(self.settings.topic_prefix)

    def run(
        self,
        *args: object,
        input: str | bytes | None = None,
        check: bool = True,
        timeout: float = TIMEOUT_SECONDS,
        **env: str,
    ) -> subprocess.CompletedProcess[str]:
        return commands.run(*args, env=self.env | env, input=input, check=check, timeout=timeout)

    def start(self, *args: object, **env: str) -> Child:
        """Start a command that keeps running, and return at once."""
        self.directory.mkdir(parents=True, exist_ok=True)
        log = self.directory / f"{args[0]}-{len(self.processes) + 1}.log"
        self.processes.append(commands.start(*args, log=log, env=self.env | env))
        return self.processes[-1]

    def fork(self, function: Callable[[], object]) -> Child:
        """Run `function` in a process of its own, with this deployment's settings."""
        log = self.directory / f"fork-{len(self.processes) + 1}.log"
        self.processes.append(Fork(function, log, commands.environment(self.env)))
        return self.processes[-1]

    def start_worker(self, **env: str) -> Child:
        return self.start("worker", **env)

    def setup(self, prices: Path | None = None) -> Self:
        self.run("setup", *(("--prices", prices) if prices else ()))
        return self

    def send(self, events: Iterable[Mapping[str, Any]]) -> None:
        self.run("send", "-", input="".join(json.dumps(event) + "\n" for event in events))

    def wait(self, timeout: float = TIMEOUT_SECONDS) -> None:
        self.run("wait", "--timeout", timeout, timeout=timeout + 60)

    def query(self, sql: str, parameters: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """Run `sql` as the setup user, in this deployment's database."""
        client = self._clickhouse(self.settings.database)
        return list(client.query(sql, parameters=parameters and dict(parameters)).named_results())

    def command(self, sql: str) -> None:
        """Run a statement as the setup user, in no database: this deployment's need not exist yet."""
        self._clickhouse("system").command(sql)

    def _clickhouse(self, database: str) -> Client:
        settings = self.settings
        return _connect(settings.clickhouse, settings.clickhouse_setup_login, database)

    def __enter__(self) -> Self:
        # A run that was killed leaves its database behind. A private server may not have started yet.
        with suppress(OperationalError):
            self.command(f"DROP DATABASE IF EXISTS {self._database} SYNC")
        self.active.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.active.remove(self)
        for process in self.processes:
            process.kill()
            if exception[0]:
                print(f"--- {process.log}\n{log_tail(process)}")
        if self._keep:
            return
        self.command(f"DROP DATABASE IF EXISTS {self.settings.database} SYNC")
        self._claim.close()
        # In a thread, since an asynchronous test's own event loop may be running in this one.
        with ThreadPoolExecutor() as threads:
            threads.submit(asyncio.run, self._delete_topics()).result()

    async def _delete_topics(self) -> None:
        async with clients.admin(self.settings) as admin:
            prefix = self.topics.named("")
            if topics := [topic for topic in await admin.list_topics() if topic.startswith(prefix)]:
                await admin.delete_topics(topics)


@cache
def _connect(address: str, login: str, database: str) -> Client:
    """Connecting costs several queries, and tests poll."""
    url, (user, password) = urlsplit(address), login.split(":", 1)
    return clickhouse_connect.get_client(
        host=url.hostname,
        port=url.port,
        username=user,
        password=password,
        database=database,
        autogenerate_session_id=False,
    )


def log_tail(process: Child) -> str:
    return "\n".join(process.output().splitlines()[-100:])
