# SPDX-License-Identifier: MIT
"""Finds the stream that a frame on a card must wait for when it is sent or released."""

from __future__ import annotations

import operator
import sys
from typing import Any

from . import _npu

ALL = 0
# PyTorch calls CUDA's default stream 0. This is DLPack's number for it, and the driver's handle.
_CUDA_DEFAULT = 1


def handle_of(stream: Any) -> int:
    """Takes a number, or a stream of PyTorch, torch_npu or CuPy."""
    for name, default in (
        ("cuda_stream", _CUDA_DEFAULT),
        ("ptr", _CUDA_DEFAULT),
        ("npu_stream", ALL),
    ):
        if hasattr(stream, name):
            return operator.index(getattr(stream, name)) or default
    if not 0 <= operator.index(stream) < 2**64:
        raise ValueError(f"{stream} is not a stream's handle")
    return operator.index(stream)


class Streams:
    """Those that have used one frame. Unless there is just one, the frame waits for all."""

    __slots__ = ("_is_cuda", "_local", "_used", "chosen")

    def __init__(self, device: str, local: int) -> None:
        self._is_cuda = device.startswith("cuda:")
        self._local = local
        self._used: set[int] = set()
        self.chosen: int | None = None  # by the program

    def current(self) -> int:
        """PyTorch's in this thread. Asking for it also empties torch_npu's queue on the host."""
        runtime = getattr(sys.modules.get("torch"), "cuda" if self._is_cuda else "npu", None)
        if runtime is None or not runtime.is_initialized():
            return ALL
        return handle_of(runtime.current_stream(self._local))

    def from_dlpack(self, stream: object) -> int:
        """PyTorch never destroys a stream. Anybody else's may be gone before the frame is."""
        current = self.current()
        if stream is None and not self._is_cuda:
            return current
        return stream if isinstance(stream, int) and stream in (current, _CUDA_DEFAULT) else ALL

    def has_others_than(self, stream: int) -> bool:
        return bool(self._used) and (stream == ALL or self._used != {stream})

    def add(self, stream: int) -> None:
        self._used.add(stream)

    def choose(self) -> int:
        """Called by the extension module."""
        current = self.current()
        used = self._used | {current} if current != ALL else self._used
        only = next(iter(used)) if len(used) == 1 else ALL
        stream = only if self.chosen is None else self.chosen
        if not self._is_cuda and (stream == ALL or stream != current):
            _npu.drain(self._local)
        return stream
