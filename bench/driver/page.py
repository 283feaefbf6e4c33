# SPDX-License-Identifier: MIT
"""Puts a run's tables between the page's marks. Tables that the run lacks stay as they are."""

from __future__ import annotations

import re

from .tools import BenchError


def fill(page: str, sections: dict[str, str]) -> str:
    for name, text in sections.items():
        found = re.search(f"<!-- bench: {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not found:
            raise BenchError(f'the page has no place for "{name}"')
        page = f"{page[: found.start(1)]}\n{text}\n\n{page[found.end(1) :]}"
    return page
