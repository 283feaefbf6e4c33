# SPDX-License-Identifier: MIT
"""python.py SYSTEM WORK SIZE COUNT: the Python package, or multiprocessing.

It obeys the driver as stopwatch.h describes.
"""

from __future__ import annotations

import ctypes
import os
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory
from typing import Protocol

import video
from driver.processes import family

Lend = Callable[[str], None]


class System(Protocol):
    def produce(self, size: int, lend: Lend | None) -> None:
        """Makes a buffer, writes a byte, lends its name out if asked to, and frees it."""

    def consume(self, name: str) -> int:
        """Reads that byte."""


class Shmd:
    def __init__(self) -> None:
        import shmclient

        self.connection = shmclient.connect()

    def produce(self, size: int, lend: Lend | None) -> None:
        with self.connection.alloc(size) as buffer:
            memoryview(buffer)[0] = 1
            if lend:
                lend(buffer.export())

    def consume(self, name: str) -> int:
        with self.connection.import_buffer(name) as buffer:
            return memoryview(buffer)[0]


class Multiprocessing:
    def produce(self, size: int, lend: Lend | None) -> None:
        memory = SharedMemory(create=True, size=size)
        assert memory.buf is not None
        memory.buf[0] = 1
        if lend:
            lend(memory.name)
        memory.close()
        memory.unlink()

    def consume(self, name: str) -> int:
        memory = SharedMemory(name)
        assert memory.buf is not None
        byte = memory.buf[0]
        memory.close()
        return byte


def start_consumer(make: Callable[[], System]) -> Lend:
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        system = make()
        while name := theirs.recv(512):
            theirs.send(bytes([system.consume(name.decode())]))
        sys.exit()
    theirs.close()

    def lend(name: str) -> None:
        ours.send(name.encode())
        if ours.recv(1) != b"\1":
            sys.exit("the consumer did not read what was written")

    return lend


def cpu_clock(pid: int) -> int:
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return clock.value


def obey(step: Callable[[], None]) -> None:
    def cpu() -> list[int]:
        return [sum(map(time.clock_gettime_ns, clocks)) for clocks in accounts]

    servers = map(int, os.environ["BENCH_SERVERS"].split())
    accounts = [list(map(cpu_clock, pids)) for pids in (family(os.getpid()), servers)]
    samples: list[int] = []
    print("ready", flush=True)
    for command, *arguments in map(str.split, sys.stdin):
        if command == "samples":
            print(*samples, flush=True)
            continue
        samples, deadline, before = [], int(arguments[0]), cpu()
        start = end = time.monotonic_ns()
        while not samples or end < deadline:
            begin = time.monotonic_ns()
            step()
            end = time.monotonic_ns()
            samples.append(end - begin)
        os.sched_yield()
        print(start, end, *(now - then for now, then in zip(cpu(), before)), flush=True)


def main() -> None:
    name, work, size, count = sys.argv[1:]
    if work == "video":
        obey(video.start(name, int(size), int(count)))
        return
    make: Callable[[], System] = Shmd
    if name == "multiprocessing":
        make = Multiprocessing
        resource_tracker.ensure_running()  # one for both processes, as multiprocessing has it
    lend = start_consumer(make) if work == "share" else None
    obey(partial(make().produce, int(size), lend))


if __name__ == "__main__":
    main()
