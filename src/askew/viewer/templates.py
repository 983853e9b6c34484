"""Filling in the pages in `web`. Every value is escaped, so users' text stays text."""

import base64
from pathlib import Path
from typing import Any

import jinja2

WEB = Path(__file__).parent / "web"
_pages = jinja2.Environment(
    loader=jinja2.FileSystemLoader(WEB),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(page: str, **values: Any) -> bytes:
    # A file's name need not be valid Unicode.
    return _pages.get_template(page).render(values, asset=asset).encode(errors="replace")


def asset(name: str) -> str:
    return (WEB / name).read_text(encoding="utf-8")


def data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
