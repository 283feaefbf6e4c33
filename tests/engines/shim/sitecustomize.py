# SPDX-License-Identifier: MIT
"""Lets conda-forge's CUDA build of vLLM 0.10.2 run on a CPU, in every process that has this folder
on its PYTHONPATH. Loading, processing, scheduling and serving stay vLLM's own.
"""

import importlib.abc
import importlib.machinery
import os
import sys
import tempfile
import uuid
from unittest import mock

# vLLM imports these, and the tests' models use none of them.
ABSENT = (
    "compressed_tensors",
    "cv2",
    "mistral_common",
    "numba",
    "prometheus_fastapi_instrumentator",
)

os.environ.update(
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    OMP_NUM_THREADS="1",
    VLLM_CPU_CI_ENV="1",
    VLLM_CPU_KVCACHE_SPACE="1",
    VLLM_CPU_OMP_THREADS_BIND="all|all",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_NO_USAGE_STATS="1",
    VLLM_SLEEP_WHEN_IDLE="1",
)


def reshape_and_cache(key, value, key_cache, value_cache, slots, *unused):
    _, n_heads, n_groups, block_size, width = key_cache.shape
    blocks, places = slots // block_size, slots % block_size
    key_cache[blocks, :, :, places] = key.reshape(-1, n_heads, n_groups, width)
    value_cache[blocks, :, :, places] = value


def attend(query, keys, values, table, length, scale):
    """Causally, for the last tokens of one sequence."""
    import torch

    blocks = table[: -(-length // values.shape[3])].long()
    key = keys[blocks].permute(1, 0, 3, 2, 4).flatten(3).flatten(1, 2)[:, :length]
    value = values[blocks].permute(1, 0, 3, 2).flatten(1, 2)[:, :length]
    mask = torch.ones(len(query), length, dtype=torch.bool).tril(length - len(query))
    inputs = (tensor.float() for tensor in (query.transpose(0, 1), key, value))
    return torch.nn.functional.scaled_dot_product_attention(
        *inputs, mask, scale=scale, enable_gqa=True
    ).transpose(0, 1)


def decode(out, query, keys, values, n_heads, scale, tables, lengths, *unused):
    for row, length in enumerate(lengths.tolist()):
        out[row] = attend(query[row : row + 1], keys, values, tables[row], length, scale)[0]


def prefill(out, query, keys, values, starts, key_starts, _, __, scale, causal, tables, slopes):
    for row, length in enumerate(key_starts.diff().tolist()):
        tokens = slice(*starts[row : row + 2].tolist())
        out[tokens] = attend(query[tokens], keys, values, tables[row], length, scale)


def choose_cpu(module):
    module.builtin_platform_plugins = {"cpu": lambda: "vllm.platforms.cpu.CpuPlatform"}


def need_no_extras(module):
    module.find_spec = lambda name: None
    module.CpuPlatform.simple_compile_backend = "eager"


def supply_kernels(module):
    module.reshape_and_cache = reshape_and_cache
    module.paged_attention_v1 = decode


def supply_prefill(module):
    """Only now, or vLLM and transformers would use more of Intel's extension."""
    extension = mock.Mock(["llm"], __spec__=None)
    extension.llm.modules.PagedAttention.flash_attn_varlen_func = prefill
    for name in ("", ".llm", ".llm.modules"):
        sys.modules[f"intel_extension_for_pytorch{name}"] = extension


def use_native_layers(module):
    module.CustomOp.forward_cpu = lambda self, *args, **kwargs: self.forward_native(*args, **kwargs)


def meet_in_a_file(module):
    """PyTorch's TCP store would listen on every interface."""
    module.get_distributed_init_method = lambda ip, port: (
        f"file://{tempfile.gettempdir()}/vllm-store-{uuid.uuid4()}"
    )


def inspect_models_here(module):
    """Another process would import everything again."""
    module._run_in_subprocess = lambda function: function()


CHANGES = {
    "vllm._custom_ops": supply_kernels,
    "vllm.model_executor.custom_op": use_native_layers,
    "vllm.model_executor.models.registry": inspect_models_here,
    "vllm.platforms": choose_cpu,
    "vllm.platforms.cpu": need_no_extras,
    "vllm.utils": meet_in_a_file,
    "vllm.v1.attention.backends.cpu_attn": supply_prefill,
}


class Changed(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        CHANGES[self.name](module)


class Anything(type):
    def __getattr__(cls, name):
        return stand_in(name)

    def __call__(cls, *arguments, **keywords):
        return mock.MagicMock()


def stand_in(name):
    """A class, since annotations name some."""
    if name.startswith("_"):
        raise AttributeError(name)
    return Anything(name, (), {})


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ABSENT:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if name not in CHANGES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = Changed(name, spec.origin)
        return spec

    def exec_module(self, module):
        module.__getattr__ = stand_in


sys.meta_path.insert(0, Finder())
