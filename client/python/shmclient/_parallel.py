# SPDX-License-Identifier: MIT
"""Copies host memory into a buffer on several threads, in pieces that they take in turn."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterable

from ._errors import Error, from_errno
from ._memory import Buffer
from ._publish import Source

_PIECE_SIZE = 8 << 20  # whole huge pages, so that no two threads make the same one
_THREADS_MAX = 8

# An offset in the buffer, the source, and the range of it.
_Part = tuple[int, Source, int, int]


def _cut(sources: Iterable[tuple[int, Source]]) -> deque[list[_Part]]:
    pieces: dict[int, list[_Part]] = defaultdict(list)
    for offset, source in sources:
        done = 0
        while done < source.size:
            index, within = divmod(offset + done, _PIECE_SIZE)
            size = min(source.size - done, _PIECE_SIZE - within)
            pieces[index].append((offset + done, source, done, size))
            done += size
    return deque(pieces.values())


def _drain(buffer: Buffer, pieces: deque[list[_Part]], errors: list[BaseException]) -> None:
    try:
        while not errors:
            try:
                piece = pieces.popleft()
            except IndexError:
                return
            for offset, source, start, size in piece:
                buffer.write(offset, (ctypes.c_char * size).from_address(source.start + start))
    except Error as error:
        # A refusal for room tells only of one piece.
        sentence = f"cannot fill a buffer of {buffer.size} bytes: {error.strerror}"
        errors.append(from_errno(error.errno or errno.EIO, sentence))
    except BaseException as error:
        errors.append(error)


def write(buffer: Buffer, sources: Iterable[tuple[int, Source]]) -> None:
    """Takes offsets in the buffer, and sources whose bytes all lie in the space "cpu"."""
    pieces, threads = _cut(sources), []
    errors: list[BaseException] = []
    try:
        # A process that can start no more threads does with those that it has.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(len(pieces), len(os.sched_getaffinity(0)), _THREADS_MAX) - 1):
                thread = threading.Thread(target=_drain, args=(buffer, pieces, errors))
                thread.start()
                threads.append(thread)
        _drain(buffer, pieces, errors)
    finally:
        pieces.clear()
        for thread in threads:
            thread.join()
    if errors:
        # A cycle through the traceback would keep the draft's memory until a collection.
        del errors[1:]
        raise errors.pop()
