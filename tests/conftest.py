"""Fixtures that give a test real servers. None starts until a test asks for it."""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from xdist.scheduler import LoadFileScheduling

from rftbill.local.servers import LocalServers
from support import commands
from support.deployment import Deployment, log_tail
from support.servers import SharedServers, published_servers, read_env, running_servers, unstarted_servers

commands.forked = True


def pytest_configure(config: pytest.Config) -> None:
    """Tests that run side by side share one pair of servers."""
    if config.getoption("numprocesses", None) and not os.environ.get("RFTBILL_TEST_SERVERS"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="rftbill-servers-")))
        os.environ["RFTBILL_TEST_SERVERS"] = str(stack.enter_context(published_servers(folder)))


class _ByFixture(LoadFileScheduling):
    """A file's tests stay together, and so do all the API's, which share one costly deployment."""

    def _split_scope(self, nodeid: str) -> str:
        return "tests/api" if nodeid.startswith("tests/api/") else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config: pytest.Config, log) -> LoadFileScheduling:
    return _ByFixture(config, log)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Folders of mostly short tests go last, so that no core idles while a long one ends."""
    items.sort(key=lambda item: item.path.parent.name in ("events", "fleet", "ledger", "simulation"))


@pytest.fixture(scope="session")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SharedServers]:
    """The run's Kafka and ClickHouse, or those of `make servers` if RFTBILL_TEST_SERVERS is set."""
    if env_file := os.environ.get("RFTBILL_TEST_SERVERS"):
        yield SharedServers(read_env(Path(env_file)))
        return
    with running_servers(tmp_path_factory.mktemp("servers")) as started:
        yield SharedServers.of(started)


@pytest.fixture
def private_servers(tmp_path: Path) -> Iterator[LocalServers]:
    """Servers that this test may configure, and must `start`; it may then kill and restart them."""
    with unstarted_servers(tmp_path / "servers") as unstarted:
        yield unstarted


@pytest.fixture(scope="module")
def three_brokers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LocalServers]:
    """Running servers with three `brokers`. A test that kills or freezes one must bring it back."""
    with running_servers(tmp_path_factory.mktemp("cluster"), brokers=3) as started:
        yield started


@pytest.fixture
def empty_deployment(servers: SharedServers, tmp_path: Path) -> Iterator[Deployment]:
    """No topics and no database until the test calls `setup`."""
    with Deployment(servers.env, tmp_path) as deployment:
        yield deployment


@pytest.fixture
def deployment(empty_deployment: Deployment) -> Deployment:
    """Set up with the default price book, and with no worker yet."""
    return empty_deployment.setup()


@pytest.fixture(scope="module")
def module_deployment(
    servers: SharedServers, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Deployment]:
    """An empty deployment, for a module's own fixture to set up and fill once."""
    with Deployment(servers.env, tmp_path_factory.mktemp("deployment")) as deployment:
        yield deployment


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for deployment in Deployment.active:
            report.sections += [(str(process.log), log_tail(process)) for process in deployment.processes]
    return report
