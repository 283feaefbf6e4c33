# SPDX-License-Identifier: MIT
"""Puts a run's tables between marks: all of them in the report, and a few on the manual's page."""

from __future__ import annotations

import re

from .tools import BenchError

ON_THE_PAGE = ("machine", "headline", "channels", "model", "parking", "restart")


def marked(name: str, text: str) -> str:
    return f"<!-- bench: {name} -->\n\n{text}\n\n<!-- end -->"


def report(sections: dict[str, str]) -> str:
    return "\n\n".join(marked(name, text) for name, text in sections.items()) + "\n"


def fill(page: str, sections: dict[str, str]) -> str:
    """Tables that the run lacks stay as they are."""
    for name in sections.keys() & ON_THE_PAGE:
        found = re.search(f"<!-- bench: {name} -->\n.*?<!-- end -->", page, re.DOTALL)
        if not found:
            raise BenchError(f'the page has no place for "{name}"')
        page = page[: found.start()] + marked(name, sections[name]) + page[found.end() :]
    return page
