"""Running `rftbill` as a user does."""

import os
import subprocess
import sys
from collections.abc import Mapping

from support.waiting import TIMEOUT_SECONDS

RFTBILL = (sys.executable, "-m", "rftbill")


def environment(env: Mapping[str, str]) -> dict[str, str]:
    """This process's environment with `env` as its only settings, whatever the developer has exported."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RFTBILL_")} | dict(env)


def run(
    *args: object,
    env: Mapping[str, str] | None = None,
    input: str | bytes | None = None,
    check: bool = True,
    timeout: float = TIMEOUT_SECONDS,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end. With `check`, a status other than 0 fails the test and shows the output."""
    done = subprocess.run(
        [*RFTBILL, *map(str, args)],
        env=environment(env or {}),
        input=input.encode() if isinstance(input, str) else input or b"",
        capture_output=True,
        timeout=timeout,
    )
    stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    if check and done.returncode:
        raise AssertionError(f"rftbill {args} exited with {done.returncode}:\n{stdout[-4000:]}{stderr}")
    return subprocess.CompletedProcess(done.args, done.returncode, stdout, stderr)
