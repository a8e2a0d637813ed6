"""Requests that wait together share an explanation, but never a stale one or another's."""

import json
import time

import pytest

from api.served import Served
from api.stories import Story
from rftbill.api.documents import explanation_answer
from rftbill.api.organisation import Organisation, Source
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers import keys
from rftbill.web.errors import ApiError


def test_an_explanation_serves_only_those_who_asked_before_it_began_and_may_see_it(api: Served) -> None:
    source, operator = Source(api.deployment.settings), Warehouse(api.deployment.settings, "operator")

    def used(asked_at: float, org_id: str = "org-herd", project_id: str = "") -> str:
        caller = Organisation(keys.create(operator, org_id, project_id=project_id)[1], source)
        return json.loads(explanation_answer(caller, "ftjob-herd", asked_at).body)["used"]

    api.tell(story := Story("ftjob-herd", "org-herd").start().train(1).save())
    early = time.monotonic()
    assert used(early) == "10.00"
    api.tell(story.train(1).save())
    assert [used(early), used(time.monotonic())] == ["10.00", "20.00"]
    for stranger in ("org-stranger", ""), ("org-herd", "proj-other"):
        with pytest.raises(ApiError):
            used(early, *stranger)
