"""What the Python peers share: their arguments, and a clock that runs from the first event to the last."""

import json
import os
import re
import sys
import time
from pathlib import Path

BROKER, PREFIX, EVENTS = sys.argv[1], sys.argv[2], int(sys.argv[3])
TOPICS = [f"{PREFIX}.{name}" for name in ("jobs", "heartbeats", "steps", "grader-tokens")]
_started: list[float] = []


def start() -> None:
    _started[:] = time.process_time(), time.monotonic()


def finish(total_ms: int) -> None:
    result = {
        "cpu_seconds": time.process_time() - _started[0],
        "wall_seconds": time.monotonic() - _started[1],
        # Not getrusage, whose peak starts at the parent's.
        "peak_bytes": int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024,
        "total_ms": total_ms,
    }
    print(json.dumps(result), file=sys.__stdout__, flush=True)
    os._exit(0)
