import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import pytest

from rftbill.fleet import Fleet, _meter


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in list(os.environ):
        if name.startswith("RFTBILL_") and name != "RFTBILL_TEST_SERVERS":
            monkeypatch.delenv(name)


@pytest.fixture
def no_kafka() -> Iterator[str]:
    """An address that refuses connections, held so that nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def spool(tmp_path: Path) -> Path:
    return tmp_path / "spool"


@pytest.fixture
def make_fleet(no_kafka: str, spool: Path) -> Iterator[Callable[..., Fleet]]:
    """By default Kafka is down, so that all that is reported stays in the spool."""
    made: list[Fleet] = []

    def make(**options: object) -> Fleet:
        made.append(Fleet(**{"kafka": no_kafka, "spool": spool, "heartbeat_seconds": 3600} | options))
        return made[-1]

    yield make
    for fleet in made:
        fleet.close(0)


@pytest.fixture
def fleet(make_fleet: Callable[..., Fleet]) -> Fleet:
    return make_fleet()


class Clocks:
    """Both of the client's clocks, moved by hand."""

    def __init__(self) -> None:
        self.monotonic_ns = 0
        self.wall_ns = int(time.time()) * 10**9

    def run(self, seconds: float) -> None:
        self.monotonic_ns += round(seconds * 10**9)
        self.wall_ns += round(seconds * 10**9)


@pytest.fixture
def clocks(monkeypatch: pytest.MonkeyPatch) -> Clocks:
    clocks = Clocks()
    readings = SimpleNamespace(time_ns=lambda: clocks.wall_ns, monotonic_ns=lambda: clocks.monotonic_ns)
    monkeypatch.setattr(_meter, "time", readings)
    return clocks
