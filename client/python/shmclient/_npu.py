# SPDX-License-Identifier: MIT
"""What torch_npu needs around the library's calls, if the program has imported it."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

DLPACK_NEEDS = (
    "torch_npu takes tensors through DLPack from its release 7.3.0, for PyTorch 2.7.1 and later: "
    "import torch_npu 2.7.1.post2, 2.8.0.post2, 2.9.0 or newer"
)


def _runtime() -> Any:
    return getattr(sys.modules.get("torch"), "npu", None)


def is_unstarted() -> bool:
    runtime = _runtime()
    return runtime is not None and not runtime.is_initialized()


def start() -> None:
    """ACL heeds only the settings of whoever starts it, and the library would give none."""
    # The library's own start then fails too, and knows the cause.
    with contextlib.suppress(RuntimeError):
        _runtime().init()


def start_for_name(name: str | None) -> None:
    """The library asks ACL which card a local number means."""
    if name and "ascend:local:" in name and is_unstarted():
        start()


def drain(device: int) -> None:
    """torch_npu queues work on the host first, where the library's wait cannot see it."""
    runtime = _runtime()
    if runtime is None or not runtime.is_initialized():
        return
    # The library's wait comes next. It meets the same failure or capture, and deals with it.
    with contextlib.suppress(RuntimeError):
        if not getattr(runtime, "is_current_stream_capturing", bool)():
            runtime.synchronize(device)
