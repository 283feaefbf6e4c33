# SPDX-License-Identifier: MIT
"""vLLM's load format "shmd", and new weights for an engine that runs with it.

    llm = vllm.LLM("./Llama-3.1-8B", load_format="shmd")
    shmclient.vllm.update(llm, name="policy")   # a set that a trainer has published

For a server, --middleware shmclient.vllm.Middleware offers the same over HTTP.
"""

from __future__ import annotations

import errno
import os
from typing import Any

from .._errors import BusyError
from ._engine import cache_resets, check_reset
from ._server import Middleware

__all__ = ["Middleware", "register", "status", "update"]


def register() -> None:
    """vLLM calls this in each of its processes, whatever the load format."""
    from vllm.model_executor import model_loader

    # An older vLLM has no formats but its own, and must still start.
    if hasattr(model_loader, "register_model_loader"):
        from . import _loader, _settings, _worker

        model_loader.register_model_loader(_settings.FORMAT)(_loader.Loader)
        _worker.install()


def update(
    llm: Any,
    *,
    name: str | None = None,
    heap: str | None = None,
    path: str | os.PathLike[str] | None = None,
) -> list[dict[str, Any]]:
    """Moves all ranks of a vllm.LLM, or none, to a set or a folder in the checkpoint's layout.

    The heap is "@host" by default. Clears the prefix cache, and returns what status() does.
    """
    engine = llm.llm_engine
    resets = cache_resets(engine)
    if engine.has_unfinished_requests():
        raise BusyError(errno.EBUSY, "the engine has unfinished requests: update it between them")
    source = {"name": name, "heap": heap, "path": path and os.path.abspath(path)}
    ranks = list(engine.collective_rpc("shmd_update", kwargs=source))
    for reset in resets:
        check_reset(reset())
    return ranks


def status(llm: Any) -> list[dict[str, Any]]:
    """Each rank's set, heap, version and source, and whether it attached and is asleep."""
    return list(llm.collective_rpc("shmd_status"))
