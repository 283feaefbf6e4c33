# SPDX-License-Identifier: MIT
"""For python.py: whole frames to another process, through a channel or a multiprocessing.Queue."""

from __future__ import annotations

import multiprocessing
import os
import socket
import sys
from collections.abc import Callable, Iterator
from itertools import cycle

DEPTH = 8  # frames that the sender may be ahead


def ends(frame: bytes | memoryview) -> bytes:
    return bytes([frame[0], frame[-1]])


class Channel:
    def sender(self, size: int) -> Callable[[bytes], object]:
        import shmclient

        return shmclient.connect().open_channel("video", send=True, slot_size=size).send

    def receive(self) -> Iterator[bytes]:
        import shmclient

        for frame in shmclient.connect().open_channel("video", wait=shmclient.FOREVER):
            yield ends(memoryview(frame))


class Queue:
    def __init__(self) -> None:
        self.queue: multiprocessing.Queue[bytes] = multiprocessing.get_context("fork").Queue(DEPTH)

    def sender(self, size: int) -> Callable[[bytes], object]:
        return self.queue.put

    def receive(self) -> Iterator[bytes]:
        while True:
            yield ends(self.queue.get())


def start(system: str, size: int, count: int) -> Callable[[], None]:
    """Returns the step, which sends count frames and waits until all have been received."""
    way = Channel() if system == "shmclient" else Queue()
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        received = way.receive()
        while theirs.recv(1):
            theirs.sendall(b"".join(next(received) for _ in range(count)))
        os._exit(0)
    theirs.close()
    send, pictures = way.sender(size), cycle(bytes([shade]) * size for shade in (1, 2, 3))

    def step() -> None:
        ours.send(b"\0")
        sent = [next(pictures) for _ in range(count)]
        for picture in sent:
            send(picture)
        if ours.recv(2 * count, socket.MSG_WAITALL) != b"".join(map(ends, sent)):
            sys.exit("the receiver did not read what was written")

    step()  # so that every slot has its pages
    return step
