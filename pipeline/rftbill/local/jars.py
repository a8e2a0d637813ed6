"""Apache Kafka's jars: fetched from Maven Central once per user, and checked against shipped digests."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rftbill.errors import RftbillError


class Jar(NamedTuple):
    sha256: str
    group: str
    artifact: str
    version: str

    @property
    def filename(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    def matches(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def kafka_jars() -> list[Jar]:
    lines = Path(__file__).with_name("kafka-jars.txt").read_text().splitlines()
    return [Jar(*line.replace(":", " ").split()) for line in lines if not line.startswith("#")]


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rftbill" / "jars"


def fetch(jars: list[Jar], say: Callable[[str], None]) -> list[Path]:
    """The jars' paths in the cache, after downloading any that is absent or damaged."""
    cache = cache_directory()

    def missing() -> list[Jar]:
        return [jar for jar in jars if not jar.matches(cache / jar.filename)]

    try:
        if missing():
            say(f"Downloading Apache Kafka (45 MB, once) to {cache}")
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                wanted = missing()  # Whoever held the lock may have fetched them.
                for number, jar in enumerate(wanted, 1):
                    say(f"  {number}/{len(wanted)} {jar.filename}")
                    _download(jar, cache)
    except OSError as error:
        raise RftbillError(f"cannot keep Kafka in {cache}: {error}; set XDG_CACHE_HOME to move it") from None
    return [cache / jar.filename for jar in jars]


def _download(jar: Jar, cache: Path) -> None:
    from jgo.maven import MavenContext

    # jgo trusts whatever is in its repository, half a file included, so it gets an empty one.
    with tempfile.TemporaryDirectory(dir=cache) as repository:
        maven = MavenContext(repo_cache=Path(repository), timeout=60)
        try:
            path = maven.project(jar.group, jar.artifact).at_version(jar.version).artifact().resolve()
        except (OSError, RuntimeError) as error:
            raise RftbillError(
                f"cannot download {jar.filename} from Maven Central ({type(error).__name__}): check the "
                f"network and HTTPS_PROXY and try again, or copy {cache} from a machine that has it"
            ) from None
        if not jar.matches(path):
            raise RftbillError(
                f"{jar.filename} arrived with the wrong SHA-256 and was discarded: "
                "try again, and check any proxy between here and Maven Central"
            )
        path.replace(cache / jar.filename)
