# SPDX-License-Identifier: MIT
"""The optional groups. Each is a program that prints its figures as one JSON object a line."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Callable

from .results import Document, verdict
from .tools import BENCH, TOP, BenchError, Tools

RESTART_MAX = 200  # ms
SAMPLING_MAX = 1.05


def figures(*command: object) -> list[Document]:
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False)
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode != 0 or not lines:
        raise BenchError(f"{command[0]} failed, or gave no figures\n{done.stdout}")
    return lines


def from_test(tools: Tools, name: str, quick: bool) -> list[Document]:
    return figures(tools.tree / "bench" / name, *([] if quick else ["--full"]))


def guards(tools: Tools, quick: bool) -> list[Document]:
    lines = from_test(tools, "guards", quick)
    for line in lines:
        limit = SAMPLING_MAX if line["kind"] == "sampled" else None
        line["time_verdict"] = verdict(line["time_ratio"], limit, None)
        line["bytes_verdict"] = verdict(line["bytes_ratio"], limit, None)
    return lines


def restart(tools: Tools, quick: bool) -> list[Document]:
    lines = from_test(tools, "restart", quick)
    return [line | {"verdict": verdict(line["median"], RESTART_MAX, None)} for line in lines]


def model(tools: Tools, quick: bool) -> list[Document]:
    size = ["--mib=16", "--tensors=10", "--rounds=1"] if quick else []
    return figures(TOP / "tools/with-python.sh", tools.tree, BENCH / "model.py", *size)


GROUPS: dict[str, Callable[[Tools, bool], list[Document]]] = {
    "model": model,
    "restart": restart,
    "guards": guards,
}
