"""Reads the commonest events several times as quickly as `parse_event`, which defines what is valid.

These structs take the usual spellings of a heartbeat, a commit and a grader call.
Any other record, valid or not, goes to `parse_event`. tests/ledger/test_quick.py shows that the two agree.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from msgspec import Meta, Raw, Struct, json

from rftbill.events import MAX_RECORD_BYTES, CorePhase, Event, parse_event
from rftbill.events._fields import (
    FREE_PHASES,
    LABEL_PATTERN,
    LONGEST_SECONDS,
    MODEL_PATTERN,
    YEAR_2000,
    YEAR_2100,
    FreePhase,
)
from rftbill.ids import is_id
from rftbill.ledger.facts.calls import Call
from rftbill.ledger.facts.shapes import Count, known_call, read_call

if TYPE_CHECKING:
    _Time = float  # as it is once `read_event` returns
else:
    _Time = Annotated[float, Meta(ge=YEAR_2000, lt=YEAR_2100)] | Annotated[datetime, Meta(tz=True)]
_Seconds = Annotated[float, Meta(ge=0, le=LONGEST_SECONDS)]
NO_STEP = -1  # of a heartbeat in a free phase
_FREE_PHASES = frozenset(FREE_PHASES)
_MOST_IDS = 50_000
_EARLIEST, _LATEST = float(YEAR_2000), YEAR_2100 - 1.0  # `parse_event` judges the last second
# pydantic refuses JSON that is nested 200 deep, and a number of over 4,300 digits, even in an unknown field.
_MOST_BRACKETS, _MOST_BYTES = 190, 4300
_SHALLOW_BYTES = 2 * _MOST_BRACKETS


class _StepEvent(Struct, tag_field="type", gc=False, kw_only=True):
    job_id: str
    at: _Time
    attempt: Annotated[int, Meta(ge=1, le=10**12)]
    step: Count


class QuickHeartbeat(_StepEvent, tag="heartbeat", kw_only=True):
    type: ClassVar[str] = "heartbeat"
    attempt: Count
    step: Count = NO_STEP
    worker_id: str
    phase: CorePhase | FreePhase
    seconds: _Seconds


class QuickCommit(_StepEvent, tag="step_committed", kw_only=True):
    type: ClassVar[str] = "step_committed"
    seconds: _Seconds
    phases: dict[CorePhase, _Seconds | None] | None = None
    meters: Annotated[dict[str, Count | None], Meta(max_length=32)] | None = None


class GraderCall(_StepEvent, tag="grader_usage", kw_only=True):
    type: ClassVar[str] = "grader_usage"
    usage_id: Annotated[str, Meta(min_length=1, max_length=1024)]
    model: str
    usage: Raw
    grader: str | None = None
    service_tier: str | None = None
    call: Any = None  # the `Call` that `read_event` makes of the rest


Quick = QuickHeartbeat | QuickCommit | GraderCall
_decode = json.Decoder(Quick).decode
# Ids repeat, and looking one up is far quicker than matching it.
_ids: set[str] = set()


def read_event(record: bytes, strict: bool = True) -> Event | Quick:
    """For `fold_event`. Raises `Refused`, exactly as `parse_event` does."""
    try:
        event: Quick = _decode(record)
        size = len(record)
        if type(event) is QuickHeartbeat:
            if event.worker_id not in _ids:
                _check_id(event.worker_id)
            if event.phase in _FREE_PHASES:
                event.step = NO_STEP
            elif event.step < 0 or not event.attempt:
                raise ValueError
        elif type(event) is GraderCall:
            model, usage, tier = _model(event.model), event.usage, event.service_tier
            event.call = known_call(model, usage, tier) or _new_call(record, model, usage, tier)
            if size <= MAX_RECORD_BYTES:  # a known shape says nothing of how long its numbers are
                size -= len(usage)
        elif type(event) is QuickCommit and event.meters:
            for name in event.meters.keys() - _ids:
                _check_id(name)
        if event.job_id not in _ids:
            _check_id(event.job_id)
        if size > _SHALLOW_BYTES or not record.isascii():
            _check_skipped(record)
        if type(event.at) is not float:
            event.at = _seconds(event.at)
    except (ValueError, RecursionError):
        return parse_event(record, strict)
    return event


def _check_id(text: str) -> None:
    if not is_id(text):
        raise ValueError
    if len(_ids) >= _MOST_IDS:
        _ids.clear()
    _ids.add(text)


@lru_cache(maxsize=1024)
def _model(name: str) -> str:
    """The same text for each call, so that they share it."""
    if not re.fullmatch(MODEL_PATTERN, name):
        raise ValueError
    return name


def _new_call(record: bytes, model: str, usage: Raw, tier: str | None) -> Call:
    _check_skipped(record)
    if tier is not None and not re.fullmatch(LABEL_PATTERN, tier):
        raise ValueError
    return read_call(model, usage, tier)


def _check_skipped(record: bytes) -> None:
    """msgspec skips an unknown field with fewer checks than pydantic makes."""
    if len(record) > _MOST_BYTES or record.count(b"{") + record.count(b"[") > _MOST_BRACKETS:
        raise ValueError
    record.decode()


def _seconds(moment: Any) -> float:
    """Not rounded, since `fold` rounds every time to the millisecond."""
    seconds: float = moment.timestamp()
    # msgspec rounds to the microsecond, which may have crossed half a millisecond.
    if 499 <= moment.microsecond % 1000 <= 501 or not _EARLIEST <= seconds < _LATEST:
        raise ValueError
    return seconds
