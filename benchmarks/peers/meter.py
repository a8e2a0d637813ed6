"""What the Python peers share: their arguments, and a clock that runs from the first event to the last."""

import json
import os
import resource
import sys
import time

BROKER, PREFIX, EVENTS = sys.argv[1], sys.argv[2], int(sys.argv[3])
TOPICS = [f"{PREFIX}.{name}" for name in ("jobs", "heartbeats", "steps", "grader-tokens")]
_started: list[float] = []


def start() -> None:
    _started[:] = time.process_time(), time.monotonic()


def finish(total_ms: int) -> None:
    result = {
        "cpu_seconds": time.process_time() - _started[0],
        "wall_seconds": time.monotonic() - _started[1],
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "total_ms": total_ms,
    }
    print(json.dumps(result), file=sys.__stdout__, flush=True)
    os._exit(0)
