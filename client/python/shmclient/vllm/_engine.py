# SPDX-License-Identifier: MIT
"""What an engine keeps that was computed from its weights, and that an update has to clear."""

from __future__ import annotations

import errno
from typing import Any, Callable

from .._errors import BusyError, Error


def check_updatable(vllm_config: Any) -> None:
    compiler = vllm_config.compilation_config.inductor_compile_config
    is_cpu = vllm_config.device_config.device_type == "cpu"
    if vllm_config.parallel_config.data_parallel_size > 1:
        cause = "--data-parallel-size, whose engines would move one by one"
    elif vllm_config.kv_transfer_config is not None:
        cause = "--kv-transfer-config, whose cache would stay old"
    elif compiler.get("freezing") or (is_cpu and compiler.get("max_autotune")):
        cause = "max_autotune or freezing, which copy weights into the compiled code"
    else:
        return
    raise Error(errno.EOPNOTSUPP, f"a running engine cannot take new weights with {cause}")


def cache_resets(engine: Any) -> list[Callable[[], Any]]:
    """Refuses an engine that has a cache and no call to clear it."""
    check_updatable(engine.vllm_config)
    if not engine.vllm_config.model_config.is_multimodal_model:
        return [engine.reset_prefix_cache]
    if not hasattr(engine, "reset_encoder_cache"):
        raise Error(
            errno.EOPNOTSUPP,
            "a running multimodal model cannot take new weights: this vLLM has no "
            "reset_encoder_cache()",
        )
    return [engine.reset_prefix_cache, engine.reset_encoder_cache]


def check_reset(result: object) -> None:
    if result is False:
        raise BusyError(
            errno.EBUSY,
            "the engine has the new weights, but could not clear its prefix cache: update it again",
        )
