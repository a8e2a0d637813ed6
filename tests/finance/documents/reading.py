"""Reads documents back as their readers see them."""

import io
from html.parser import HTMLParser

from pypdf import PdfReader


class Page(HTMLParser):
    def __init__(self, html: str | bytes) -> None:
        super().__init__()
        self.elements: list[tuple[str, dict]] = []
        self._parts: list[str] = []
        self.feed(html if isinstance(html, str) else html.decode())
        self.tags = {tag for tag, _ in self.elements}
        self.text = " ".join(" ".join(self._parts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._parts.append(data)


def pdf_pages(document: bytes) -> list[str]:
    return [" ".join(page.extract_text().split()) for page in PdfReader(io.BytesIO(document)).pages]


def pdf_text(document: bytes) -> str:
    return " ".join(pdf_pages(document))
