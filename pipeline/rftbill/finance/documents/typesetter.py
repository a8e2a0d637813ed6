"""Runs Typst once, as a program: Typst's caches give their memory back only when the process ends.

Its input is its options and the sheet, separated by NULs, or nothing if it was started in vain. It writes the
PDF, or else Typst's message and the exit code 3.
"""

import os
import sys
from datetime import datetime
from pathlib import Path

import typst

if __name__ == "__main__" and (given := sys.stdin.buffer.read()):
    template, dated, system_fonts, *folders, sheet = os.fsdecode(given).split("\0")
    fonts = typst.Fonts(include_system_fonts=bool(system_fonts), font_paths=[*folders])
    inputs = {"sheet": sheet}
    compiler = typst.Compiler(Path(template).read_bytes(), folders[0], font_paths=fonts, sys_inputs=inputs)
    try:
        document = compiler.compile(
            format="pdf", pdf_standards="a-2b", timestamp=datetime.fromisoformat(dated), pdf_tags=False
        )
    except typst.TypstError as error:
        sys.stderr.write(error.message)
        sys.exit(3)
    assert isinstance(document, bytes)
    sys.stdout.buffer.write(document)
    sys.stdout.flush()
    os._exit(0)  # without freeing those caches first
