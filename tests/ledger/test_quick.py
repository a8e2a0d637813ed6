"""`read_event` must accept, refuse and mean exactly what `parse_event` does. A failure names its record."""

import json
import re
from dataclasses import fields
from itertools import product
from random import Random

import pytest

from rftbill import events
from rftbill.events import Refused, parse_event
from rftbill.events._fields import milliseconds
from rftbill.ledger.facts import quick, shapes
from rftbill.ledger.facts.fold import fold_all, fold_event
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.reported import AttemptFacts

PLACE = {"job_id": "j", "at": 1_767_225_600.4995, "attempt": 1, "step": 3}
CALL = PLACE | {"type": "grader_usage", "usage_id": "u", "model": "g", "grader": "judge"}
CHAT = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}
CHAT |= {"prompt_tokens_details": {"cached_tokens": 2}, "completion_tokens_details": {"reasoning_tokens": 3}}
RESPONSES = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 2}}
ANTHROPIC = {"input_tokens": 9, "output_tokens": 5, "cache_creation_input_tokens": 2, "speed": "fast"}
ANTHROPIC |= {"cache_creation": {"ephemeral_1h_input_tokens": 2}, "service_tier": "standard", "cost": 0.5}
COMPACTED = ANTHROPIC | {"iterations": [{"type": "compaction", "input_tokens": 5, "output_tokens": 2}]}
BEDROCK = {"inputTokens": 7, "outputTokens": 5, "totalTokens": 14, "cacheWriteInputTokens": 2}
BEDROCK |= {"cacheDetails": [{"ttl": "1h", "inputTokens": 2}], "serverToolUsage": {}}
VERCEL = {"inputTokens": 9, "outputTokens": 5, "raw": {"prompt_tokens": 9, "completion_tokens": 5}}
VERCEL["raw"] |= {"prompt_tokens_details": {"audio_tokens": 2}, "service_tier": "flex"}
GEMINI = {"promptTokenCount": 9, "cachedContentTokenCount": 5, "thoughtsTokenCount": 2, "totalTokenCount": 14}
GEMINI |= {"promptTokensDetails": [{"modality": "IMAGE", "tokenCount": 5}], "trafficType": "ON_DEMAND"}
EXTRAS = {"at": "2026-01-01T01:00:00.123456+01:00", "other": {"region": "é", "n": [1.5]}}
QUEUED = {"type": "heartbeat", "worker_id": "w", "phase": "queued", "seconds": 0}
PLAIN = [
    PLACE | {"type": "heartbeat", "worker_id": "w", "phase": "rollout", "seconds": 1.0005},
    PLACE | {"type": "step_committed", "seconds": 7, "phases": {"update": 2.5}},
    PLACE | QUEUED,
    {"job_id": "j", "at": PLACE["at"], "attempt": 0} | QUEUED,
    CALL | {"usage": CHAT},
    CALL | {"usage": RESPONSES, "service_tier": "flex"},
    CALL | {"usage": {"prompt_tokens": 9, "completion_tokens": 5}},
    CALL | {"usage": ANTHROPIC},
    CALL
    | {"usage": {"promptTokenCount": 9, "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 2}]}},
    PLACE | {"type": "step_committed", "seconds": 7, "phases": {"update": None}, "meters": {"sandbox": 2}},
    *(CALL | {"usage": usage, "service_tier": "flex"} for usage in (COMPACTED, BEDROCK, VERCEL, GEMINI)),
    CALL | {"model": "/a@b", "usage": CHAT | {"cost": 1e-05, "is_byok": False, "server_tool_use": None}},
]
PLAIN += [event | EXTRAS for event in PLAIN]
VALUES = [
    *(None, True, 0, 1, -1, 2, 5, 9, 14, 15, 7.0, 0.5, -0.0, 10**12, 10**12 + 1, 2**64, 1e400, float("nan")),
    *(946_684_799.999, 946_684_800, 4_102_444_800, 2_592_000, 2_592_000.001, "7", "2026-01-01T00:00:00Z"),
    *(
        "",
        "a",
        "a b",
        "a\n",
        "/a@b",
        "é",
        "\ud800",
        "a" * 200,
        "a" * 201,
        "é" * 1024,
        "é" * 1025,
        "a" * 70_000,
    ),
    *(
        "queued",
        "update",
        "heartbeat",
        "step_committed",
        "grader_usage",
        [],
        {},
        {"n": 1},
        json.loads('{"n":' * 210 + "1" + "}" * 210),
        {"cached_tokens": 2},
        {f"m{number}": 1 for number in range(33)},
        {"a b": 1},
    ),
]
NAMES = [*CHAT, *RESPONSES, "output_tokens_details", "cache_write_tokens", "cache_read_input_tokens"]
NAMES += ["service_tier", "meters", "audio_tokens", "reasoning_tokens", "seconds", "other", "raw", "details"]
NAMES += ["call", "cached_things", 'a"b']
# What JSON parsers differ on. msgspec looks less closely at a field that it skips.
ODD_JSON = [
    b'"\xff"',
    b'"\xed\xa0\x80"',
    rb'"\udc00"',
    rb'"\ud800x"',
    rb'"\x"',
    rb'"\u12g4"',
    b'"\t"',
    b"01",
    b"1.",
]
ODD_JSON += [
    b"-",
    b"1e999",
    b"9" * 4301,
    b'{"\xff": 1}',
    b"[1,]",
    b"[" * 199 + b"]" * 199,
    b"[" * 201 + b"]" * 201,
]


@pytest.fixture(autouse=True)
def learning_at_once(monkeypatch):
    monkeypatch.setattr(shapes, "_LEARN_AT", (1,))
    monkeypatch.setattr(shapes, "_shapes", {})
    monkeypatch.setattr(shapes, "_misses", {})


def mutant(random):
    event = json.loads(json.dumps(random.choice(PLAIN)))
    for _ in range(random.choice([1, 1, 2])):
        table = event
        while (
            inner := [value for value in table.values() if isinstance(value, dict)]
        ) and random.random() < 0.6:
            table = random.choice(inner)
        name = random.choice(list(table) if table and random.random() < 0.7 else NAMES)
        if random.random() < 0.15:
            table.pop(name, None)
        else:
            table[name] = json.loads(json.dumps(random.choice(VALUES)))
    record = json.dumps(event, ensure_ascii=random.random() < 0.8).encode(errors="surrogatepass")
    damage = [b"\xef\xbb\xbf" + record, record + b" x", record[:-1] + b', "step": 4}', record + b" " * 65_536]
    damage.append(b'{"x": ' + b"[" * 5000 + record[1:])
    return random.choice(damage) if random.random() < 0.1 else record


def meaning(read, record):
    try:
        event = read(record)
    except Refused as refusal:
        return str(refusal), refusal.job_id
    job = JobFacts(event.job_id)
    fold_event(job, event)
    calls = [list(chunk.calls) for number in job.chunks for _, chunk in job.chunks_of(number)]
    return event.job_id, event.type, milliseconds(event.at), job.digest(), calls


def test_both_readers_give_the_same_facts_and_the_same_refusals():
    random, taken_quickly = Random(1), 0
    for _ in range(10_000):
        record = mutant(random)
        found = meaning(quick.read_event, record)
        assert found == meaning(parse_event, record) == meaning(quick.read_event, record), record[:300]
        taken_quickly += len(found) > 2 and isinstance(quick.read_event(record), quick.Quick)
    assert taken_quickly > 1000


def agree(record):
    assert meaning(quick.read_event, record) == meaning(parse_event, record), record[:600]


def by_rule(record):
    event = quick.read_event(record)
    return shapes.known_call(event.model, event.usage, event.service_tier) is not None


@pytest.mark.parametrize("event", PLAIN)
def test_the_plain_events_take_the_quick_way(event):
    record = json.dumps(event).encode()
    assert isinstance(quick.read_event(record), quick.Quick)
    assert "usage" not in event or by_rule(record)


def test_a_rule_is_used_only_for_numbers_that_the_reader_treats_alike(monkeypatch):
    monkeypatch.setattr(shapes, "_MOST_RULES", 1000)
    random = Random(1)
    for event in PLAIN[: len(PLAIN) // 2]:
        head, _, usage = json.dumps(event).partition('"usage"')
        for _ in range(500 if usage else 0):
            numbers = "0", "1", "2", "5", "7", "9", "14", str(10**12), str(10**12 + 1), "02"
            changed = re.sub(r"\d+", lambda n: random.choice([n[0]] * 20 + [*numbers]), usage)  # noqa: B023
            agree(f'{head}"usage"{changed}'.encode())
    assert sum(len(rules) for *_, rules in shapes._shapes.values()) > 40


def test_a_known_shape_does_not_lift_the_limit_on_a_records_size():
    record = json.dumps(CALL | {"usage": {"prompt_tokens": 9, "completion_tokens": 5, "cost": 0.5}})
    for _ in range(100):
        agree(record.encode())
    with pytest.raises(Refused, match="64 KiB"):
        quick.read_event(record.replace('"cost": 0.5', '"cost": 0.' + "1" * 70_000).encode())


def test_names_that_differ_only_in_their_digits_are_not_mistaken():
    for hours, counts in [("12", (0, 0)), ("21", (0, 2)), ("12", (0, 2)), ("12", (2, 0)), ("21", (2, 0))]:
        lifetimes = {f"ephemeral_{n}h_input_tokens": count for n, count in zip(hours, counts, strict=True)}
        for _ in range(2):
            agree(json.dumps(CALL | {"usage": ANTHROPIC | {"cache_creation": lifetimes}}).encode())


@pytest.mark.parametrize("odd", ODD_JSON, ids=range(len(ODD_JSON)))
def test_odd_json_in_an_unknown_field_is_judged_alike(odd):
    for event in PLAIN:
        record = json.dumps(event).encode()
        agree(record)
        agree(b'{"x":%b,%b' % (odd, record[1:]))
        agree(record.replace(b'"usage": {', b'"usage": {"x":%b,' % odd))
        agree(record.replace(b'"usage": {', b'"usage":%b,"usage": {' % odd))


def test_times_in_rfc_3339_are_read_alike():
    days = "2026-01-01", "2026-02-30", "1999-12-31", "2000-01-01", "2099-12-31", "0001-01-01", "20260101"
    clocks = "T00:00:00", "t23:59:59", " 23:59:60", "T24:00:00", "_01:00:00", "T01:00", ""
    fractions = (
        "",
        ".",
        ",5",
        ".5",
        ".0005",
        ".000499",
        ".0004999996",
        ".0004984999",
        ".0005016",
        ".000498",
        ".000502",
        ".9999999999",
    )
    offsets = "Z", "z", "", "+01:00", "-0130", "+01", "-00:00", "+24:00", "+01:60", "+01:00:00", "Z "
    for parts in product(days, clocks, fractions, offsets):
        agree(json.dumps(PLAIN[0] | {"at": "".join(parts)}).encode())


def test_the_quick_structs_know_every_field_of_their_events():
    """One that they did not know would be skipped."""
    for struct, model in (
        (quick.QuickHeartbeat, events.CoreHeartbeat),
        (quick.QuickHeartbeat, events.FreeHeartbeat),
        (quick.QuickCommit, events.StepCommitted),
        (quick.GraderCall, events.GraderUsage),
    ):
        assert {field.name for field in fields(model)} <= {"type", *struct.__struct_fields__}


def test_a_run_of_core_and_free_heartbeats_gives_what_each_does_alone_when_merged():
    random, job, merged = Random(1), JobFacts("j"), JobFacts("j")
    beats = [
        PLAIN[0]
        | {"phase": random.choice(["queued", "rendering", "rollout"]), "step": random.randrange(2)}
        | {"at": PLACE["at"] + random.randrange(1000), "seconds": random.randrange(1000)}
        for _ in range(60)
    ]
    assert fold_all(job, [quick.read_event(json.dumps(beat).encode()) for beat in beats]) == []
    for beat in beats:
        fold_event(alone := JobFacts("j"), parse_event(json.dumps(beat).encode()))
        for _, chunk in alone.chunks_of(1):
            chunk.pack()
        merged.add_stored(alone)
    assert job.attempts == merged.attempts != {1: AttemptFacts()}
    assert job.digest() == merged.digest()


def test_only_shapes_that_recur_are_learnt_and_few_are_kept(monkeypatch):
    monkeypatch.setattr(shapes, "_LEARN_AT", (3,))
    monkeypatch.setattr(shapes, "_MOST_SHAPES", 10)
    records = [json.dumps(CALL | {"usage": CHAT | {"id": "x" * size}}).encode() for size in range(50)]
    assert not any(map(by_rule, records))
    for record in records:
        assert [by_rule(record) for _ in range(6)][-1]
        assert max(len(shapes._shapes), len(shapes._misses)) <= 10
