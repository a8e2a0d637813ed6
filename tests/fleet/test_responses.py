"""A grader's whole response is enough to bill it, from the learner's process or from another."""

import multiprocessing
import pickle
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from rftbill.events import Refused, parse_event
from rftbill.fleet import _usage_reporter
from rftbill.ledger.facts.calls import call_of
from support.spool import spooled, spooled_records

CHAT = {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130}
COUNTS = {"input_tokens": 100, "output_tokens": 30}
OPENAI = ChatCompletion.construct(model="g", service_tier="flex", usage=CHAT, choices=[{"message": "secret"}])
RESPONSE = {"model": "g", "usage": CHAT}


@dataclass
class RequestUsage:
    input_tokens: int = 100
    output_tokens: int = 30


def pydantic_ai():
    usage = RequestUsage()
    usage.web_searches = 2  # it keeps counts beyond its fields
    return SimpleNamespace(usage=usage, model_name="g", provider_details={"speed": "fast"})


class Extra(BaseModel, extra="allow"):
    @property
    def model(self):
        return "g"


class Proxy(BaseModel):
    def __getattr__(self, name):
        return getattr(OPENAI, name)


LANGCHAIN = SimpleNamespace(
    usage_metadata=COUNTS,
    response_metadata={"model_name": "g", "usage": {"input_tokens": 1, "inference_geo": "us"}},
)


@pytest.mark.parametrize(
    ("response", "given", "variant", "parts"),
    [
        (OPENAI, {}, "flex", ()),
        (OPENAI, {"service_tier": "priority"}, "flex", ()),
        (OPENAI, {"service_tier": "batch"}, "batch", ()),
        (OPENAI.model_dump(warnings=False) | {"model": "deployment"}, {"model": "g"}, "flex", ()),
        (Extra(usage=CHAT), {}, "", ()),
        (Proxy(), {}, "flex", ()),
        (RESPONSE, {"service_tier": "flex"}, "flex", ()),
        (
            {"modelVersion": "g", "usageMetadata": {"promptTokenCount": 100, "thoughtsTokenCount": 30}},
            {},
            "",
            (),
        ),
        (
            {"usage": {"inputTokens": 100, "outputTokens": 30}, "serviceTier": {"type": "flex"}},
            {"model": "g"},
            "flex",
            (),
        ),
        ({"meta": {"billed_units": COUNTS}}, {"model": "g"}, "", ()),
        (LANGCHAIN, {}, "inference_geo=us", ()),
        (pydantic_ai(), {}, "speed=fast", (0, 2)),
    ],
)
def test_the_model_the_usage_and_the_tier_come_from_the_response(
    fleet, spool, response, given, variant, parts
):
    fleet.job("ftjob-a").grader_usage(response, attempt=1, step=1, **given)
    [record] = spooled_records(spool)
    call = call_of(parse_event(record))
    assert (call.model, call.input_tokens, call.output_tokens) == ("g", 100, 30)
    assert (call.variant, call.parts, b"secret" in record) == (variant, parts, False)


@pytest.mark.parametrize(
    ("response", "field"),
    [
        ({"model": "g", "usage": None}, "usage"),
        ({"model": "g", "choices": ["secret"]}, "usage"),
        (CHAT, "model"),
    ],
)
def test_a_response_that_lacks_something_is_a_dead_letter(fleet, spool, response, field):
    fleet.job("ftjob-a").grader_usage(response, attempt=1, step=1)
    with pytest.raises(Refused, match=f"{field}: missing"):
        parse_event(*spooled_records(spool))
    assert "secret" not in str(spooled(spool))


def places(spool):
    return sorted((e["attempt"], e["step"]) for e in spooled(spool) if e["type"] == "grader_usage")


def test_a_reporter_follows_the_learner_from_another_process(fleet, spool, tmp_path):
    with (
        multiprocessing.get_context("spawn").Pool(1) as pool,
        fleet.job("ftjob-a").attempt(2, restores=(1, 4)) as attempt,
    ):
        call = attempt.following_reporter(tmp_path).grader_usage, (RESPONSE,)
        pool.apply(*call)  # the restored step would be free
        with attempt.step(5) as first:
            pool.apply(*call)
        pool.apply(*call)
        with attempt.step(8):
            first.commit()
            pool.apply(*call)
    assert places(spool) == [(2, 5), (2, 5), (2, 6), (2, 8)]


def test_a_follower_that_cannot_see_the_folder_still_reports(fleet, spool, tmp_path, caplog):
    with fleet.job("ftjob-a").attempt(1) as attempt, attempt.step(3):
        reporter = pickle.loads(pickle.dumps(attempt.following_reporter(tmp_path)))
    (tmp_path / "_rftbill").rename(tmp_path / "elsewhere")
    reporter.grader_usage(RESPONSE)
    _usage_reporter._OUTBOXES.popitem()[1].close(0)
    assert (places(spool), "its calls go to step 3" in caplog.text) == ([(1, 3)], True)
