# SPDX-License-Identifier: MIT
"""Reads an engine's configuration: where a rank's set is, and what its weights depend on."""

from __future__ import annotations

import copy
import errno
import importlib.metadata
import os
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from vllm import envs
from vllm.distributed import get_pp_group, get_tp_group
from vllm.platforms import current_platform

from .. import _fingerprint
from .._connection import Connection
from .._errors import Error
from ._survey import describe

FORMAT = "shmd"
# Changes whenever a set that this package built before would be read wrongly.
_LAYOUT = 1
_KINDS = {"cuda": "cuda", "npu": "ascend"}
# Any other of vLLM's variables may choose a kernel, and with it the order of a weight's bytes.
_HARMLESS_VARIABLE = re.compile(
    r"_(ALLOW|API|CACHE|DEV|DIR|DP|HOST|IDLE|IP|KVCACHE|LOG|LOGGING|MULTIPROC|MULTIPROCESSING|OMP"
    r"|PATH|PLUGINS|PORT|PROFILER|RAY|RESERVED|ROOT|RPC|TIMEOUT|TRACK|USAGE|USE_V1)(_|$)"
)
_DEPENDS_ON = {
    "cache_config": ("cache_dtype", "calculate_kv_scales"),
    "lora_config": ("lora_extra_vocab_size",),
    "parallel_config": ("enable_expert_parallel", "expert_placement_strategy", "all2all_backend"),
    "kernel_config": ("moe_backend", "linear_backend"),
}


def refuse(what: str, remedy: str = "use another load format") -> NoReturn:
    raise Error(errno.EOPNOTSUPP, f"--load-format {FORMAT} cannot share {what}: {remedy}")


def _setting(holder: Any, *names: str) -> Any:
    """None for one that this version of vLLM lacks."""
    for name in names:
        holder = getattr(holder, name, None)
    return holder


def check_shareable(vllm_config: Any) -> None:
    kind = vllm_config.device_config.device_type
    offloads = (
        _setting(vllm_config, "cache_config", "cpu_offload_gb"),
        _setting(vllm_config, "offload_config", "uva", "cpu_offload_gb"),
        _setting(vllm_config, "offload_config", "prefetch", "offload_group_size"),
    )
    if kind not in ("cpu", *_KINDS) or current_platform.is_rocm():
        refuse(f"weights on {current_platform.device_name}, which shmd has no device for")
    if not getattr(envs, "VLLM_USE_V1", True):
        refuse("weights with vLLM's V0 engine", "set VLLM_USE_V1=1")
    if _setting(vllm_config, "parallel_config", "enable_eplb"):
        refuse("weights with --enable-eplb, which rewrites the experts in place")
    if any(offloads):
        refuse("weights that are offloaded, as by --cpu-offload-gb")
    if _setting(vllm_config, "weight_transfer_config") is not None:
        refuse(
            "weights with --weight-transfer-config, which rewrites them in place",
            "use shmclient.vllm.update()",
        )


class Options:
    """--model-loader-extra-config. What is not ours goes to the default loader, which checks it."""

    def __init__(self, load_config: Any) -> None:
        extra = dict(load_config.model_loader_extra_config or {})
        self._name, self._heap = (_text(extra, key, "") for key in ("name", "heap"))
        self.private = extra.pop("private", [])
        if not isinstance(self.private, list) or not all(isinstance(p, str) for p in self.private):
            raise ValueError(f'the option "private" of --load-format {FORMAT} is a list of strings')
        self.for_files = copy.copy(load_config)
        self.for_files.load_format = _text(extra, "format", "auto")
        self.for_files.model_loader_extra_config = extra

    def heap(self, c: Connection, vllm_config: Any) -> str:
        """Once the worker has chosen its card."""
        kind, own = vllm_config.device_config.device_type, "@host"
        if kind != "cpu":
            own = f"@{_KINDS[kind]}:local:{getattr(torch, kind).current_device()}"
        heap = self._heap.replace("{rank}", str(_rank(vllm_config))) or own
        if heap != own and (there := c.heap_info(heap).device) != (here := c.heap_info(own).device):
            refuse(f"weights in heap {heap}, on {there}, with a rank on {here}", "name one there")
        return heap

    def name(self, vllm_config: Any, model_config: Any) -> str:
        """Engines that differ only in other settings take each other's place."""
        parallel = vllm_config.parallel_config
        settings = {
            "architectures": model_config.architectures,
            "dtype": model_config.dtype,
            "quantization": model_config.quantization,
            "runner": model_config.runner_type,
            "source": [_fingerprint.place_of(model_config.model), model_config.revision],
            "sizes": [parallel.tensor_parallel_size, parallel.pipeline_parallel_size],
            "data_parallel_size": parallel.data_parallel_size,
        }
        name = self._name
        if not name or model_config.runner_type == "draft":
            name = _fingerprint.default_name(model_config.model, settings)
        return f"{name}.{_rank(vllm_config)}"


def _text(extra: dict[str, Any], key: str, default: str) -> str:
    value = extra.pop(key, default)
    if not isinstance(value, str):
        raise ValueError(f'the option "{key}" of --load-format {FORMAT} is a string')
    return value


def _rank(vllm_config: Any) -> int:
    """From the configuration, which has it before the ranks have met."""
    parallel = vllm_config.parallel_config
    size = parallel.world_size
    return int(parallel.data_parallel_rank * size + parallel.rank % size)


def fingerprint(
    vllm_config: Any, model_config: Any, files: list[str], found: Mapping[str, Any]
) -> str:
    """found is the model before it is loaded. It shows what the many other settings come to."""
    kind, parallel = vllm_config.device_config.device_type, vllm_config.parallel_config
    known = [name for name in os.environ if name in envs.environment_variables]
    known += [name for name in os.environ if name.startswith("VLLM_ASCEND_")]
    settings = {
        "layout": _LAYOUT,
        "config": model_config.hf_config,
        "dtype": model_config.dtype,
        "quantization": [model_config.quantization, _setting(model_config, "quantization_config")],
        "ranks": [[g.rank_in_group, g.world_size] for g in (get_tp_group(), get_pp_group())],
        "data_parallel": [parallel.data_parallel_rank, parallel.data_parallel_size],
        "settings": {
            name: _setting(vllm_config, part, name)
            for part, names in _DEPENDS_ON.items()
            for name in names
        },
        "additional_config": vllm_config.additional_config,
        "variables": {n: os.environ[n] for n in known if not _HARMLESS_VARIABLE.search(n)},
        "device": kind if kind == "cpu" else getattr(torch, kind).get_device_name(),
        "model": {
            path: describe(value)
            for path, value in found.items()
            if isinstance(value, torch.nn.Parameter)
            or hasattr(type(value), "process_weights_after_loading")
        },
    }
    if kind == "npu":
        settings["vllm_ascend"] = importlib.metadata.version("vllm_ascend")
    return _fingerprint.fingerprint(files, settings, ["torch", "vllm"])
