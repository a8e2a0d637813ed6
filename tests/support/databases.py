"""The databases that tests take turns with.

ClickHouse's grants on single tables name their database, and are fixed when it starts. So test servers
list these, and every test runs with the privileges of production.
"""

import fcntl
import os
import random
import tempfile
from pathlib import Path
from typing import IO

DATABASES = [f"billing_test{number}" for number in range(48)]


def claim_database() -> tuple[str, IO[str]]:
    """A name that no other test on this machine gets until the file is closed."""
    folder = Path(tempfile.gettempdir(), f"rftbill-test-databases-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    for name in random.SystemRandom().sample(DATABASES, len(DATABASES)):
        claim = (folder / name).open("w")
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            claim.close()
        else:
            return name, claim
    raise AssertionError("every test database is in use")
