"""An invoice as PDF/A, set by Typst in fonts that pip installs.

The text reaches Typst as JSON data, never as markup. PDF/A forbids the box that stands for a missing
glyph, so a name that cannot be set is an error and not a bad invoice.

Typst holds about 25 kB for each row until the last page is laid out, so a long invoice is set in parts.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, time
from functools import lru_cache
from importlib.resources import files
from pathlib import Path

import msgspec
import pymupdf_fonts

from rftbill.books.invoices import Invoice
from rftbill.errors import RftbillError
from rftbill.finance.documents.sheet import Section, Sheet, sheet_of
from rftbill.periods import period_start

_FIRA_GO = ("figo", "figbo")  # regular and bold: Latin, Greek, Cyrillic, Arabic, Hebrew, Thai and more
_PICTOGRAPH = re.compile("[\u20e3\ufe0f\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]")
_NO_GLYPH = re.compile(r"the text `?(.+?)`? could not be displayed")
# An issued invoice's bytes depend on these two, so they must never change.
_WHOLE_ROWS, _PART_ROWS = 8000, 4000
_ONE_AT_A_TIME = threading.Lock()
_HERE = Path(__file__).parent
_ready: list[subprocess.Popen[bytes]] = []  # see `getting_ready`


def invoice_pdf(invoice: Invoice) -> bytes:
    issued_on = invoice.issued_on
    dated = datetime.combine(issued_on, time(), UTC) if issued_on else period_start(invoice.period)
    parts = _parts(sheet := sheet_of(invoice))
    documents = []
    for number, sections in enumerate(parts, 1):
        fields = msgspec.structs.asdict(sheet) | {"sections": sections, "part": number, "parts": len(parts)}
        documents.append(_in_any_font("invoice.typ", msgspec.json.encode(fields).decode(), dated))
    return _joined(documents) if len(parts) > 1 else documents[0]


def is_too_long_to_serve(invoice: Invoice) -> bool:
    """An earlier release's invoice keeps its bytes, so it is set whole, whatever memory that takes."""
    return invoice.is_earlier and _rows(sheet_of(invoice)) > _WHOLE_ROWS


def _rows(sheet: Sheet) -> int:
    return sum(1 + len(section.rows) for section in sheet.sections)


def _parts(sheet: Sheet) -> list[list[Section]]:
    if sheet.is_earlier or _rows(sheet) <= _WHOLE_ROWS:
        return [sheet.sections]
    parts: list[list[Section]] = []
    room = 0
    for job in sheet.sections:
        for first in range(0, len(job.rows) or 1, _PART_ROWS):
            rows = job.rows[first : first + _PART_ROWS]
            if len(rows) >= room:
                parts.append([])
                room = _PART_ROWS
            project, total = ("continued", "") if first else (job.project, job.total)
            parts[-1].append(Section(job.job_id, project, total, rows))
            room -= 1 + len(rows)
    return parts


def _joined(documents: list[bytes]) -> bytes:
    from pypdf import PdfWriter  # slow to import, and rarely needed

    whole = PdfWriter(clone_from=io.BytesIO(documents[0]), keep_initial_header=True)
    for document in documents[1:]:
        whole.append(io.BytesIO(document))
    whole.write(file := io.BytesIO())
    return file.getvalue()


def can_be_set(invoice: Invoice) -> bool:
    """Whether `invoice_pdf` has a font for every letter. It sets only the words that are not ASCII."""
    words = re.findall(r'[^\s"]+', msgspec.json.encode(sheet_of(invoice)).decode())
    unusual = sorted({word for word in words if not word.isascii()})
    return not unusual or _has_fonts_for(" ".join(unusual))


@lru_cache(maxsize=256)
def _has_fonts_for(text: str) -> bool:
    try:
        _in_any_font("specimen.typ", text, period_start("2026-01"))
    except RftbillError:
        return False
    return True


def _in_any_font(template: str, sheet: str, dated: datetime) -> bytes:
    with suppress(RftbillError):
        return _typeset(template, sheet, dated, use_system_fonts=False)
    # The machine's fonts are a last resort, since they make the bytes depend on the machine. Emoji are
    # written as code points: a credit's reason cannot be edited, and must not make the PDF impossible.
    sheet = _PICTOGRAPH.sub(lambda found: f"[U+{ord(found[0]):04X}]", sheet)
    return _typeset(template, sheet, dated, use_system_fonts=True)


@contextmanager
def getting_ready() -> Iterator[None]:
    """A typesetter starts, and the fonts are unpacked, while the caller reads its invoice."""
    with _typesetter() as process:
        _ready.append(process)
        threading.Thread(target=_fonts).start()
        try:
            yield
        finally:
            _ready.clear()


def _typesetter() -> subprocess.Popen[bytes]:
    program = sys.executable, "-P", "-X", "utf8", _HERE / "typesetter.py"
    return subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def _fonts() -> dict[str, bytes]:
    return {name: pymupdf_fonts.myfont(name) for name in _FIRA_GO}


def _typeset(template: str, sheet: str, dated: datetime, *, use_system_fonts: bool) -> bytes:
    with (
        _ONE_AT_A_TIME,
        tempfile.TemporaryDirectory() as folder,
        _ready.pop() if _ready else _typesetter() as process,
    ):
        for name, font in _fonts().items():
            Path(folder, f"{name}.ttf").write_bytes(font)
        options = str(_HERE / "templates" / template), dated.isoformat(), "yes" * use_system_fonts
        fields = map(os.fsencode, (*options, folder, str(files("noto_cjk_sans_jp_regular"))))
        document, errors = process.communicate(b"\0".join((*fields, sheet.encode())))
    message = errors.decode(errors="replace")
    if process.returncode not in (0, 3):  # no RftbillError, since trying other fonts could give other bytes
        raise ChildProcessError(f"the typesetter ended with the code {process.returncode}: {message}")
    if missing := _NO_GLYPH.search(message):
        raise RftbillError(
            f"the PDF needs {missing[1]}, and no font on this machine has it: install one that does "
            "(the Noto family has most scripts), or use the HTML invoice"
        )
    if process.returncode:
        raise RftbillError(f"cannot make the PDF: {message}")
    return document
