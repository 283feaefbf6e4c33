# SPDX-License-Identifier: MIT
"""The JSON document of a run. Tables and the chart are made from it alone."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .footprint import Amount
from .rows import COMPARISONS, GIB, Comparison

Document = dict[str, Any]
MODES = ("pinned", "unpinned")


def machine() -> Document:
    def find(pattern: str, path: str) -> str:
        found = Path(path).exists() and re.search(pattern, Path(path).read_text(), re.MULTILINE)
        return found[1] if found else "unknown"

    page = os.sysconf("SC_PAGESIZE")
    huge = "/sys/kernel/mm/transparent_hugepage"
    return {
        "cpu": find(r"^model name\s*: (.*)", "/proc/cpuinfo"),
        "architecture": platform.machine(),
        "virtual": find(r"\b(hypervisor)\b", "/proc/cpuinfo") != "unknown",
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * page / GIB, 1),
        "page_size": page,
        "system": find(r'^PRETTY_NAME="?([^"\n]*)', "/etc/os-release"),
        "kernel": platform.release().split("-")[0],
        "python": platform.python_version(),
        "huge_pages_private": find(r"\[(\w+)]", f"{huge}/enabled"),
        "huge_pages_shared": find(r"\[(\w+)]", f"{huge}/shmem_enabled"),
    }


def verdict(value: float | None, at_most: float | None, at_least: float | None) -> str | None:
    if at_most is None and at_least is None:
        return None
    if value is None:
        return "not measured"
    misses = (at_most is not None and value > at_most) or (
        at_least is not None and value < at_least
    )
    return "missed" if misses else "met"


def compare(comparison: Comparison, rows: Document) -> Document:
    ratios: dict[str, float | None] = dict.fromkeys(MODES)
    row, baseline = rows[comparison.row], rows.get(comparison.baseline, {})
    for mode in MODES:
        if mode in row and mode in baseline:
            ratio = row[mode][comparison.figure] / baseline[mode][comparison.figure]
            ratios[mode] = 1 / ratio if comparison.faster else ratio
    # Wake-ups across cores are noisy, so one client is judged on one core. Many, and one
    # beside a neighbour, are judged by the worse of both ways.
    judged = ratios[comparison.mode or "pinned"]
    measured = [ratio for ratio in ratios.values() if ratio is not None]
    if row["clients"] > 1 or row["group"] == "neighbours":
        worse = min if comparison.at_least else max
        judged = worse(measured) if len(measured) == len(MODES) else None
    outcome = verdict(judged, comparison.at_most, comparison.at_least)
    return asdict(comparison) | ratios | {"judged": judged, "verdict": outcome}


def comparisons(rows: Document) -> list[Document]:
    return [
        compare(comparison, rows)
        for comparison in COMPARISONS
        if comparison.row in rows
        and (comparison.baseline in rows or comparison.at_most or comparison.at_least)
    ]


def judge(amount: Amount) -> Document:
    return asdict(amount) | {"verdict": verdict(amount.value, amount.at_most, amount.at_least)}
