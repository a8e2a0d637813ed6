"""JSON Lines files, as records."""

import codecs
from collections.abc import Iterator
from typing import IO

from rftbill.errors import RftbillError
from rftbill.events._fields import MAX_RECORD_BYTES

_READ_BYTES = MAX_RECORD_BYTES + 1024


def read_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number. A line over the limit is cut, and stays over it."""
    for number, line in enumerate(iter(lambda: file.readline(_READ_BYTES), b""), 1):
        if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise RftbillError(f"{name} is UTF-16; save it as UTF-8")
        if len(line) == _READ_BYTES:
            rest = line
            while rest and not rest.endswith(b"\n"):
                rest = file.readline(_READ_BYTES)
            yield number, line
        # On any line, since files that were joined keep their byte order marks.
        elif record := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, record
