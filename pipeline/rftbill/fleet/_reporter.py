"""From a call's arguments to a checked record in the spool."""

import operator
import os
from collections.abc import Mapping
from typing import Any, SupportsIndex

from msgspec import json

from rftbill.events import parse_event
from rftbill.fleet._spool import Spool, Worth


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # the OpenAI SDK's objects are pydantic models
        return value.model_dump(exclude_unset=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, float):  # NumPy's numbers
        return float(value)
    if isinstance(value, SupportsIndex):
        return operator.index(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of a billing event")


_encode = json.Encoder(enc_hook=_plain).encode


def checked(kind: str, job_id: str, at: object, **fields: object) -> bytes:
    """Raises `Refused` for whatever the pipeline would refuse."""
    given = {name: value for name, value in fields.items() if value is not None}
    record = _encode({"type": kind, "job_id": job_id, "at": at, **given})
    parse_event(record)
    return record


class Reporter:
    def __init__(self, spool: Spool, worker_id: str) -> None:
        self.worker_id = worker_id
        self.closed = False
        self._spool = spool
        self._pid = os.getpid()

    @property
    def forked(self) -> bool:
        """Ask before taking any lock: a forked child inherits it held, without the thread that holds it."""
        return os.getpid() != self._pid

    @property
    def usable(self) -> bool:
        return not (self.closed or self.forked)

    def require_usable(self) -> None:
        if self.forked:
            raise RuntimeError("this Fleet belongs to the parent process: make another in this one")
        if self.closed:
            raise RuntimeError("this Fleet is closed")

    def report(self, worth: Worth, kind: str, job_id: str, at: object, **fields: object) -> None:
        self._spool.add(kind, checked(kind, job_id, at, **fields), worth)
