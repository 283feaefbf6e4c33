# SPDX-License-Identifier: MIT
"""The targets that are not times."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .processes import Server, Stage, family, step
from .rows import BATCH, KIB, MIB, Scale, Work
from .tools import BenchError

RETURN_DELAY = 3  # seconds; an empty segment goes back after two


@dataclass
class Amount:
    name: str
    title: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None


def status(folder: Path, *keys: str) -> int:
    lines = (line.split() for line in (folder / "status").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0].rstrip(":") in keys)


def resident(server: Server, key: str) -> int:
    return sum(status(Path(f"/proc/{pid}"), key) for pid in server.pids) * KIB


def state_bytes(server: Server) -> int:
    """Every memfd once. No buffer is touched, so all of it is the saved state."""
    files = {}
    for pid in server.pids:
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if os.readlink(link).startswith("/memfd:"):
                    file = link.stat()
                    files[file.st_ino] = file.st_blocks * 512
    return sum(files.values())


def memory(stage: Stage, scale: Scale) -> list[Amount]:
    server = stage.server("shmd")
    stage.worker(Work("shmd", "idle", 64, 1), server)
    empty, n = resident(server, "RssAnon") + state_bytes(server), scale.million
    worker = stage.worker(Work("shmd", "replace", 64, n), server, wrapped=True)
    sizes: list[int] = []
    last_state = 0
    while (state := state_bytes(server)) >= last_state:
        if len(sizes) * BATCH > 10 * Scale.million:
            raise BenchError("the saved state is never compacted")
        sizes.append(resident(server, "RssAnon") + state - empty)
        last_state = state
        step(worker)
    return [
        Amount("memory", "daemon memory per buffer, of a million", sizes[0] / n, "bytes", 256),
        Amount("memory-peak", "its peak while they are replaced", max(sizes) / n, "bytes", 256),
    ]


def wake_ups(pids: Sequence[int], scale: Scale) -> int:
    def switches() -> int:
        tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
        keys = "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"
        return sum(status(task, *keys) for task in tasks)

    time.sleep(min(RETURN_DELAY, scale.idle))
    before = switches()
    time.sleep(scale.idle)
    return switches() - before


def idle(stage: Stage, scale: Scale) -> list[Amount]:
    server = stage.server("shmd")
    step(stage.worker(Work("shmd", "idle", count=1), server))
    n = wake_ups(server.pids, scale)
    return [
        Amount("idle", "an idle daemon, resident", resident(server, "VmRSS") / MIB, "MiB", 8),
        Amount("idle-wakeups", "its wake-ups in 10 s", n, "", 0),
    ]


def idle_channel(stage: Stage, scale: Scale) -> list[Amount]:
    server = stage.server("shmd")
    worker = stage.worker(Work("shmd", "frame-idle"), server)
    worker.prepare()
    n = wake_ups([*server.pids, *family(worker.process.pid)], scale)
    step(worker)
    return [Amount("idle-channel", "wake-ups of an idle channel in 10 s", n, "", 0)]


def fragmentation(stage: Stage, scale: Scale) -> list[Amount]:
    worker = stage.worker(Work("shmd", "mix", scale.heap), stage.server("shmd"), wrapped=True)
    used = [step(worker).samples[0] * 100 / scale.heap for _ in range(scale.refusals)]
    return [
        Amount("mix", "a heap's use at a refusal, at worst", min(used), "%", at_least=85),
        Amount("mix-median", "the same, median", statistics.median(used), "%"),
        Amount("mix-first", "the same, at the very first", used[0], "%"),
    ]


GROUPS: dict[str, Callable[[Stage, Scale], list[Amount]]] = {
    "memory": memory,
    "idle": idle,
    "idle-channel": idle_channel,
    "mix": fragmentation,
}
