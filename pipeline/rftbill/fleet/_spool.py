"""Where a record waits for Kafka: on disk, failing that in memory, and failing that nowhere, but counted.

`add` is all that runs on the caller's thread, and does no more than append to a file that is open
already. Every other use of the disk is in `tend` and `seal`, which background threads call.
"""

import itertools
import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from msgspec import json

from rftbill.fleet._segments import Segment, folder_bytes

_SEGMENT_BYTES = 1 << 20
_MEMORY_BYTES = 16 << 20
_SLOW_WRITE_SECONDS = 0.5
_REST_SECONDS = 60  # for which callers keep off a disk that was slow
_REMINDER_SECONDS = 60

log = logging.getLogger("rftbill.fleet")


class Worth(IntEnum):
    """The percentage of the space that a record may fill: the cheapest to lose is refused first."""

    PULSE = 50  # a heartbeat that the next one, or the commit, makes up for
    USAGE = 90  # one grader call: a fraction of a cent
    FACT = 100  # decides a step's time, an attempt's fate or a whole charge


class Warnings:
    """Logs a lasting trouble when it starts, and then once a minute."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}

    def __call__(self, message: str, *arguments: object, level: int = logging.WARNING) -> None:
        if time.monotonic() >= self._due.get(message, 0):
            self._due[message] = time.monotonic() + _REMINDER_SECONDS
            log.log(level, message, *arguments)


class Spool:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder = folder
        self._limit_bytes = limit_bytes
        self._memory_limit_bytes = min(limit_bytes, _MEMORY_BYTES)
        self._lock = threading.RLock()  # re-entrant, since a signal handler may report
        self._active: Segment | None = None
        self._disk_bytes = 0  # all processes' when last measured, and this one's since
        self._memory: dict[int, tuple[bytes, Worth]] = {}
        self._memory_bytes = 0
        self._numbers = itertools.count()
        self._dropped: Counter[str] = Counter()
        self._rest_until = 0.0
        self._trouble = ""

        self._tending = threading.Lock()  # guards the rest; a caller never waits for it
        self._segment: Segment | None = None  # `_active`, kept when `add` gives up on it
        self._sealed: list[Path] = []
        self._closed = False
        self._warn = Warnings()
        self.tend()

    def add(self, kind: str, record: bytes, worth: Worth) -> None:
        line = record + b"\n"
        with self._lock:
            if self._append(line, worth):
                return
            if (self._memory_bytes + len(line)) * 100 <= self._memory_limit_bytes * worth:
                self._remember(line, worth)
            else:
                self._dropped[kind] += 1

    def _fits(self, size: int, worth: Worth) -> bool:
        return (self._disk_bytes + size) * 100 <= self._limit_bytes * worth

    def _append(self, line: bytes, worth: Worth) -> bool:
        if not (segment := self._active):
            return False
        if not self._fits(len(line), worth):
            self._trouble = "it is filling up; see RFTBILL_SPOOL_MEGABYTES"
            return False
        began = time.monotonic()
        try:
            segment.append(line)
        except OSError as error:
            self._active, self._trouble = None, str(error)
            return False
        self._disk_bytes += len(line)
        if time.monotonic() - began > _SLOW_WRITE_SECONDS:
            self._active, self._trouble = None, "the disk is slow"
            self._rest_until = time.monotonic() + _REST_SECONDS
        return True

    def _remember(self, line: bytes, worth: Worth) -> None:
        with self._lock:
            self._memory[next(self._numbers)] = line, worth
            self._memory_bytes += len(line)

    def in_memory(self) -> dict[int, tuple[bytes, Worth]]:
        """The lines that no disk holds, by number. They stay until `forget`."""
        with self._lock:
            return self._memory.copy()

    def forget(self, numbers: list[int]) -> None:
        with self._lock:
            for number in numbers:
                if kept := self._memory.pop(number, None):
                    self._memory_bytes -= len(kept[0])

    @property
    def dropped(self) -> dict[str, int]:
        with self._lock:
            return dict(self._dropped)

    def tend(self) -> None:
        """Measure the folder, start a new segment if one is due, and say what is wrong."""
        with self._tending:
            if self._closed:
                return
            try:
                before = self._disk_bytes
                measured = folder_bytes(self.folder)
                with self._lock:
                    self._disk_bytes += measured - before
                active = self._active
                if not active or active.written_bytes > _SEGMENT_BYTES or active.deleted or self._movable():
                    self._rotate()
            except OSError as error:
                self._trouble = str(error)
            if trouble := self._trouble:
                self._trouble = ""
                self._warn("Billing events wait in memory, not in the spool %s: %s", self.folder, trouble)
            self._log_drops()

    def seal(self) -> list[Path]:
        """Free what has been written for sending. Returns this spool's segments that are still unsent."""
        with self._tending:
            if self._segment and self._segment.written_bytes:
                self._rotate()
            self._sealed = [path for path in self._sealed if path.exists()]
            return self._sealed.copy()

    def close(self) -> None:
        with self._tending:
            self._closed = True
            self._rotate()
            with self._lock:
                self._dropped.update(json.decode(line)["type"] for line, _ in self._memory.values())
            self._warn = Warnings()  # the final count is always logged
            self._log_drops()

    def _log_drops(self) -> None:
        if dropped := self.dropped:
            message = "Billing events dropped so far, for want of room in the spool %s: %s"
            self._warn(message, self.folder, dropped, level=logging.ERROR)

    def _rotate(self) -> None:
        fresh = self._fresh_segment()
        if fresh and (self._closed or time.monotonic() < self._rest_until):
            self._release(fresh)
            fresh = None
        with self._lock:
            old, self._segment, self._active = self._segment, fresh, fresh
        if old:
            self._release(old)

    def _movable(self) -> dict[int, bytes]:
        """As much of what waits in memory as the folder has room for."""
        lines, size = {}, 0
        for number, (line, worth) in self.in_memory().items():
            if self._fits(size + len(line), worth):
                lines[number], size = line, size + len(line)
        return lines

    def _fresh_segment(self) -> Segment | None:
        moved, fresh = self._movable(), None
        with self._lock:
            self._disk_bytes += sum(map(len, moved.values()))  # first, so that `add` cannot take the room
        try:
            fresh = Segment.create(self.folder)
            fresh.append(b"".join(moved.values()))
        except OSError as error:
            self._trouble = str(error)
            if fresh:
                self._release(fresh)
            return None
        self.forget(list(moved))
        return fresh

    def _release(self, segment: Segment) -> None:
        with suppress(OSError):
            if not segment.written_bytes:
                segment.delete()
            elif segment.deleted:  # by a cleaner of temporary files, say
                for record in segment.read()[0]:
                    self._remember(record + b"\n", Worth.FACT)
            else:
                self._sealed.append(segment.path)
        segment.close()
