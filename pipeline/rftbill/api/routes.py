"""The usage API. Its URLs are public."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response

from rftbill.api.access import Caller
from rftbill.api.answers.drivers import cost_drivers
from rftbill.api.documents import AskedAt, InvoiceFormat, explanation_answer, invoice_answer
from rftbill.api.job_query import OfModel, OfProject, Wanted
from rftbill.api.shapes.charges import Admission, Balance, Charge, InvoiceSummary
from rftbill.api.shapes.costs import CostDrivers, Freshness, Spend
from rftbill.api.shapes.jobs import FineTuningJob
from rftbill.finance.documents.formats import FORMATS
from rftbill.web.errors import error_responses
from rftbill.web.paging import After, PageSize, page_of
from rftbill.web.paths import JobId
from rftbill.web.shapes import ErrorAnswer, Page

_JOB = "/fine_tuning/jobs/{job_id:path}"
_ERRORS = {
    400: "A parameter is not valid.",
    401: "The key is missing, wrong or revoked.",
    403: "A project's key asked for more than its project.",
    404: "It does not exist, or is another organisation's.",
    429: "The key or its organisation has sent too many requests. Wait for `Retry-After`.",
    503: "ClickHouse does not answer. Try again.",
}

router = APIRouter(prefix="/v1", responses=error_responses(_ERRORS))


def _document(name: str, *other_types: str) -> dict[int | str, dict[str, Any]]:
    """The answer of a route that gives one of the `document_schemas`."""
    content: dict[str, object] = {media_type.partition(";")[0]: {} for media_type in other_types}
    return {
        200: {"content": content | {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}}
    }


@router.get("/fine_tuning/jobs", tags=["Jobs"])
def list_jobs(caller: Caller, query: Wanted, after: After = "", limit: PageSize = 20) -> Page[FineTuningJob]:
    """The organisation's jobs that pass every filter given, by default the newest first."""
    return caller.jobs(query, after, limit).page


@router.get(_JOB + "/charges", tags=["Jobs"])
def list_charges(caller: Caller, job_id: JobId, after: After = "", limit: PageSize = 20) -> Page[Charge]:
    """The job's charges, the oldest first. `after` is a `charge_id`."""
    return page_of(caller.charges(job_id), lambda charge: charge.charge_id, "charges", after, limit)


@router.get(_JOB + "/cost_drivers", tags=["Jobs"])
def get_cost_drivers(caller: Caller, job_id: JobId) -> CostDrivers:
    """What the job's cost is made of, and which settings would lower it."""
    return cost_drivers(caller.job(job_id))


@router.get(_JOB + "/explanation", tags=["Jobs"], responses=_document("Explanation"))
def get_explanation(asked_at: AskedAt, caller: Caller, job_id: JobId) -> Response:
    """Which of the job's time and tokens were billed, lost or free, and why; and each charge's arithmetic."""
    return explanation_answer(caller, job_id, asked_at)


# After the routes above, since an id with a bare slash in it matches them too.
@router.get(_JOB, tags=["Jobs"])
def get_job(caller: Caller, job_id: JobId) -> FineTuningJob:
    """The job, with what it has used so far and what that costs."""
    return caller.job(job_id).job()


@router.get("/spend", tags=["Organisation"])
def get_spend(
    caller: Caller,
    period: Annotated[
        str, Query(description="A UTC month, as YYYY-MM. By default the latest with spend.")
    ] = "",
    project_id: OfProject = "",
    model: OfModel = "",
) -> Spend:
    """A month's spend by day, project and model, its costliest jobs, and what lost work saved."""
    return caller.spend(period, project_id, model)


@router.get("/balance", tags=["Organisation"])
def get_balance(caller: Caller) -> Balance:
    """The organisation's grants, what is left of them, and its limit."""
    return caller.balance()


@router.get("/limit", tags=["Organisation"])
def get_limit(caller: Caller) -> Admission:
    """Whether a job may start or resume, and the limit that decides it."""
    return caller.admission()


@router.get("/freshness", tags=["Organisation"])
def get_freshness(caller: Caller) -> Freshness:
    """Whether the other answers are up to date."""
    return caller.freshness()


@router.get("/invoices", tags=["Invoices"])
def list_invoices(caller: Caller, after: After = "", limit: PageSize = 20) -> Page[InvoiceSummary]:
    """The newest first: drafts of open months, then issued invoices. `after` is a `period`."""
    return page_of(caller.invoices(), lambda invoice: invoice.period, "invoices", after, limit)


@router.get(
    "/invoices/{period}",
    tags=["Invoices"],
    responses=_document("Invoice", *(form.media_type for form in FORMATS.values()))
    | {406: {"model": ErrorAnswer, "description": "The PDF lacks a font, or is too long."}},
)
def get_invoice(
    caller: Caller,
    period: Annotated[str, Path(description="A UTC month, as YYYY-MM.", examples=["2026-03"])],
    form: Annotated[InvoiceFormat, Query(alias="format", description="The type of file.")] = "json",
) -> Response:
    """The invoice for a UTC month; a draft while the month is open."""
    return invoice_answer(caller.invoice(period), form)
