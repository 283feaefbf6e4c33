# SPDX-License-Identifier: MIT
"""The optional groups. Each is a program that prints its figures as one JSON object a line."""

from __future__ import annotations

import json
import shlex
import subprocess
from collections.abc import Callable

from .processes import Stage
from .results import Document, verdict
from .rows import MIB
from .tools import BENCH, TOP, BenchError, Tools

RESTART_MAX = 200  # ms
SAMPLING_MAX = 1.05
PARKING_MAX = 1.3
PARKING_NEIGHBOUR_MAX = 5

# By its key in a program's figures: the work, what it is set against, and the target.
MODEL_ROWS = {
    "attach": ("attach and touch every page", "safetensors' mapping of a cached file", 0.5),
    "load": ("`shmctl load`", "`cp` to `/dev/shm`", 0.33),
    "publish": ("`publish()`", "a private `clone()`", 0.6),
    "pretrained": (
        "a second `from_pretrained()` and its first token",
        "a normal load with a cast, and its first token",
        0.2,
    ),
    "restart": ("vLLM's weight loading, on a restart", "its default loader", 0.2),
    "memory": ("memory of four engines' weights", "one engine's", 1.05),
}


def figures(*command: object, environment: dict[str, str] | None = None) -> list[Document]:
    arguments = list(map(str, command))
    done = subprocess.run(
        arguments, env=environment, stdout=subprocess.PIPE, text=True, check=False
    )
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode != 0 or not lines:
        raise BenchError(f"{shlex.join(arguments)} failed, or gave no figures\n{done.stdout}")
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


def parking(tools: Tools, quick: bool) -> list[Document]:
    lines = from_test(tools, "parking", quick)
    for line in lines:
        line["ratio"] = line["ours"] / line["by_hand"]
        line["p99_ratio"] = line["p99"] / line["usual_p99"]
        line["verdict"] = verdict(line["ratio"], PARKING_MAX, None)
        line["p99_verdict"] = verdict(line["p99_ratio"], PARKING_NEIGHBOUR_MAX, None)
    return lines


def beside_daemon(tools: Tools, script: str, size: int) -> Document:
    """Each has a daemon of its own, so that none meets another's memory."""
    python = [TOP / "tools/with-python.sh", *["--engines"] * (script == "engines.py"), tools.tree]
    with Stage(tools) as stage:
        address = stage.shmd("[Device host]\nCapacity=100%\nUserQuota=100%\n").address
        environment = stage.environment | {"SHMD_SOCKET": address}
        command = [*python, "python", BENCH / script, f"--folder={stage.folder}", f"--size={size}"]
        return figures(*command, environment=environment)[-1]


def model(tools: Tools, quick: bool) -> list[Document]:
    size = (16 if quick else 4096) * MIB
    found = beside_daemon(tools, "model.py", size)
    found["pretrained"] = beside_daemon(tools, "pretrained.py", size)
    engines = beside_daemon(tools, "engines.py", size // 4)
    found |= {key: engines[key] | {"size": engines["size"]} for key in ("restart", "memory")}

    lines = []
    for key, (work, against, at_most) in MODEL_ROWS.items():
        ratio = found[key]["ours"] / found[key]["theirs"]
        judged = {"ratio": ratio, "at_most": at_most, "verdict": verdict(ratio, at_most, None)}
        lines.append({"row": key, "work": work, "against": against, **found[key], **judged})
    return lines


GROUPS: dict[str, Callable[[Tools, bool], list[Document]]] = {
    "model": model,
    "restart": restart,
    "parking": parking,
    "guards": guards,
}
