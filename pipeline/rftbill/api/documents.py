"""Finance's documents as HTTP answers, the same for the API and the dashboard."""

import logging
import time
import tomllib
from collections import deque
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends, Response

from rftbill.api.organisation import Organisation
from rftbill.books.invoices import Invoice
from rftbill.errors import RftbillError
from rftbill.finance.documents.formats import FORMATS, file_name
from rftbill.finance.documents.pdf import is_too_long_to_serve
from rftbill.finance.explain import Explanation, as_json
from rftbill.web.app import DOCUMENT_POLICY as DOCUMENT_POLICY
from rftbill.web.errors import ApiError

InvoiceFormat = Literal["json", "html", "pdf", "csv"]

_log = logging.getLogger(__name__)
_explained: deque[tuple[object, float, bytes]] = deque(maxlen=8)  # what was asked, when work began, the JSON


async def _now() -> float:
    return time.monotonic()


AskedAt = Annotated[float, Depends(_now)]  # list it before the caller, which waits for its turn


def explanation_answer(caller: Organisation, job_id: str, asked_at: float) -> Response:
    """Requests that wait in line share an explanation that was begun after they came, so none is stale."""
    asked = caller.source, caller.org_id, caller.project_id, job_id
    shared = (made for same, began_at, made in _explained.copy() if same == asked and began_at > asked_at)
    if not (content := next(shared, None)):
        began_at = time.monotonic()
        content = as_json(caller.explanation(job_id))
        _explained.append((asked, began_at, content))
    return Response(content, media_type="application/json")


def invoice_answer(invoice: Invoice, form: InvoiceFormat) -> Response:
    if form == "pdf" and is_too_long_to_serve(invoice):
        message = "This invoice is too long to be given as pdf. Ask for csv, which has every line."
        raise ApiError(406, "format_unavailable", message, "format")
    try:
        content = FORMATS[form].render(invoice)
    except RftbillError as error:
        _log.error("The %s invoice of %s: %s", invoice.period, invoice.org_id, error)
        message = f"This invoice cannot be given as {form}. Ask for another format."
        raise ApiError(406, "format_unavailable", message, "format") from None
    download = {"Content-Disposition": f'attachment; filename="{file_name(invoice, form)}"'}
    headers = download if form in ("pdf", "csv") else DOCUMENT_POLICY
    return Response(content, media_type=FORMATS[form].media_type, headers=headers)


def document_schemas() -> dict[str, Any]:
    """OpenAPI schemas of an invoice and an explanation, which are no pydantic models."""
    described = tomllib.loads((files(__package__) / "document_fields.toml").read_text("utf-8"))
    where = "#/components/schemas/{name}"
    schemas = msgspec.json.schema_components([Explanation, Invoice], ref_template=where)[1]
    for name, schema in schemas.items():
        descriptions = described["everywhere"] | described.get(name, {})
        for field, properties in schema.get("properties", {}).items():
            if field in descriptions:
                properties.setdefault("description", descriptions[field])
    return schemas
