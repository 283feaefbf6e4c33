# SPDX-License-Identifier: MIT
"""Times rows in short turns, so that whatever else the machine does meets them all alike."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from .processes import Stage, finish, step
from .rows import Row, Scale
from .tools import Tools, UnavailableError

FOREVER = (1 << 63) - 1


@dataclass
class Timing:
    """Microseconds for one item, except for the rate, which is items a second."""

    samples: int
    median: float
    p99: float
    worst: float
    rate: float
    cpu: float
    cpu_client: float
    cpu_server: float
    medians: list[float]  # of each round


def percentile(ordered: Sequence[int], fraction: float) -> int:
    return ordered[max(math.ceil(len(ordered) * fraction), 1) - 1]


class Contestant:
    """A row's processes, and what they have measured. It has a server of its own."""

    def __init__(self, stage: Stage, row: Row) -> None:
        self.row = row
        self.samples: list[int] = []
        self.medians: list[int] = []
        self.busy = self.client_cpu = self.server_cpu = 0
        server = stage.shmd(row.settings) if row.settings else stage.server(row.work.system)
        if row.company:
            stage.worker(row.company, server)
        self.neighbour = stage.worker(row.neighbour, server) if row.neighbour else None
        self.workers = [stage.worker(row.work, server, wrapped=True) for _ in range(row.clients)]

    def _start(self, seconds: float) -> None:
        deadline = time.monotonic_ns() + int(seconds * 1e9)
        for worker in self.workers:
            worker.start(deadline)

    def take_turn(self, seconds: float) -> None:
        if self.neighbour:
            self.neighbour.prepare()
        if self.neighbour or not self.row.rounds:
            self._start(seconds / 5)  # the other rows have had the caches
            finish(self.workers)

        if self.neighbour:
            self.workers[0].prepare()
            self.workers[0].start(FOREVER)
            step(self.neighbour)
            self.workers[0].interrupt()
        else:
            # Many clients take a while to get going.
            self._start(0 if self.row.rounds else seconds * min(self.row.clients, 8))
        turns = finish(self.workers)

        samples = sorted(sample for turn in turns for sample in turn.samples)
        self.samples += samples
        self.medians.append(percentile(samples, 0.5))
        self.client_cpu += sum(turn.client_cpu for turn in turns)
        self.server_cpu += max(turn.server_cpu for turn in turns)  # each has watched the same
        if len(turns) == 1:
            self.busy += sum(samples)
        else:
            self.busy += max(turn.end for turn in turns) - min(turn.start for turn in turns)

    def timing(self) -> Timing:
        self.samples.sort()
        unit, n = self.row.items * 1000, len(self.samples)
        return Timing(
            samples=n,
            median=percentile(self.samples, 0.5) / unit,
            p99=percentile(self.samples, 0.99) / unit,
            worst=self.samples[-1] / unit,
            rate=n * self.row.items * 1e9 / self.busy,
            cpu=(self.client_cpu + self.server_cpu) / n / unit,
            cpu_client=self.client_cpu / n / unit,
            cpu_server=self.server_cpu / n / unit,
            medians=[median / unit for median in self.medians],
        )


def time_rows(
    tools: Tools, rows: Sequence[Row], scale: Scale, missing: dict[str, str]
) -> dict[str, Timing]:
    """Adds to @missing why a row cannot be timed here."""
    order = random.Random(0)
    with Stage(tools) as stage:
        contestants = []
        for row in rows:
            try:
                contestants.append(Contestant(stage, row))
            except UnavailableError as error:
                missing[row.name] = str(error)
        for number in range(scale.rounds):
            for contestant in order.sample(contestants, len(contestants)):
                if number >= (contestant.row.rounds or scale.rounds):
                    continue
                try:
                    contestant.take_turn(scale.turn)
                except UnavailableError as error:
                    missing[contestant.row.name] = str(error)
                    contestants.remove(contestant)
        return {contestant.row.name: contestant.timing() for contestant in contestants}
