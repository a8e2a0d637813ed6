"""Waiting on a condition, with limits that hold on a loaded machine."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT_SECONDS = 180


def wait_until(
    condition: Callable[[], T | None], timeout: float = TIMEOUT_SECONDS, what: str = "a condition"
) -> T:
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
