# SPDX-License-Identifier: MIT
"""vLLM's own worker for CUDA, as far as it runs without a card.

The sets are on a simulated card. PyTorch's counters and the model runner are stand-ins.
"""

import errno
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from rig import engine
from support import MIB, fails_with
from vllm import EngineArgs
from vllm.model_executor.model_loader import get_model, get_model_loader
from vllm.v1.worker import gpu_worker

from shmclient.vllm import _conversion

CARD = "@cuda:local:0"
TOTAL, CONTEXT, WEIGHTS, ACTIVATIONS = 200 * MIB, 4 * MIB, 100 * MIB, 10 * MIB


@pytest.fixture
def start(c, base, monkeypatch):
    """Takes a worker as far as its KV cache's size, with load() in place of the model runner's."""
    card = SimpleNamespace(torch=0, peak=0, other=CONTEXT)

    def free_and_total():
        c.sync()
        return TOTAL - card.other - card.torch - c.heap_info(CARD).reserved, TOTAL

    def profile():
        card.peak = card.torch + ACTIVATIONS
        card.other += MIB

    for name, function in {
        "current_device": lambda: 0,
        "empty_cache": lambda: None,
        "mem_get_info": free_and_total,
        "memory_reserved": lambda: card.torch,
        "memory_stats": lambda: {"allocated_bytes.all.peak": card.peak},
        "reset_peak_memory_stats": lambda: setattr(card, "peak", card.torch),
    }.items():
        monkeypatch.setattr(torch.cuda, name, function)
    for name in ("current_platform", "init_worker_distributed_environment", "GPUModelRunner"):
        monkeypatch.setattr(gpu_worker, name, mock.Mock())

    def start_worker(load_format, load, **options):
        vars(card).update(torch=0, other=CONTEXT)
        worker = gpu_worker.Worker(configure(base, load_format, **options), 0, 0, "")
        worker.init_device()
        card.torch = worker.model_runner.model_memory_usage = load()
        worker.model_runner.profile_run = profile
        return worker.determine_available_memory()

    return start_worker


def configure(model, load_format="shmd", **options):
    extra = {"name": "model"} if load_format == "shmd" else {}
    arguments = EngineArgs(
        model, load_format=load_format, model_loader_extra_config=extra, **options
    )
    config = arguments.create_engine_config()
    config.device_config.device_type, config.device_config.device = "cuda", torch.device("cuda")
    return config


def publish(c, name="model.0", size=WEIGHTS):
    """Returns what PyTorch has allocated for it."""
    with c.open_set(name, heap=CARD, replace=True) as draft:
        buffer = draft.alloc(size)
        draft.add("weight", buffer)
        draft.add("tied", buffer)
        draft.commit()
    return 0


def test_a_restart_passes_the_check_and_gets_the_same_cache(c, start):
    usual = start("auto", lambda: WEIGHTS)
    assert usual == 0.9 * TOTAL - WEIGHTS - ACTIVATIONS - MIB
    assert start("shmd", lambda: publish(c)) == usual
    assert start("shmd", lambda: 0) == usual
    # Uncorrected, the check fails, or with a lower share the cache gets the weights' room too.
    with pytest.raises(ValueError, match="Free memory"):
        start("auto", lambda: 0)
    assert start("auto", lambda: 0, gpu_memory_utilization=0.4) > 0
    assert start("shmd", lambda: 0, gpu_memory_utilization=0.4) < 0


def test_an_outdated_set_counts_until_it_is_replaced(c, start):
    usual = start("auto", lambda: WEIGHTS)
    publish(c, size=WEIGHTS // 2)
    assert start("shmd", lambda: publish(c)) == usual


def test_other_sets_on_the_card_still_fail_the_check(c, start):
    publish(c, "another")
    with pytest.raises(ValueError, match="Free memory"):
        start("shmd", lambda: 0)


def test_a_newer_vllm_is_told_the_size_and_it_counts_once(c, base, start):
    config = configure(base)
    loader = get_model_loader(config.load_config)
    assert loader.get_external_weight_memory(config) == 0
    publish(c)
    assert loader.get_external_weight_memory(config) == WEIGHTS
    worker = gpu_worker.Worker(config, 0, 0, "")
    worker.init_snapshot = gpu_worker.MemorySnapshot()
    assert worker.init_snapshot.free_memory == TOTAL - CONTEXT - WEIGHTS


def test_sleep_mode_takes_the_cache_and_leaves_the_weights_to_shmd(base, monkeypatch):
    engine(base)
    allocator = mock.MagicMock()
    cumem = SimpleNamespace(CuMemAllocator=SimpleNamespace(get_instance=lambda: allocator))
    monkeypatch.setitem(sys.modules, "vllm.device_allocator.cumem", cumem)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (TOTAL, TOTAL))
    config = EngineArgs(base, load_format="shmd", enforce_eager=True).create_engine_config()
    config.model_config.enable_sleep_mode = True
    worker = gpu_worker.Worker(config, 0, 0, "")
    worker.model_runner = mock.Mock(load_model=lambda **_: get_model(vllm_config=config))

    worker.load_model()
    allocator.use_memory_pool.assert_not_called()
    worker.initialize_from_config(None)
    allocator.use_memory_pool.assert_called_once_with(tag="kv_cache")
    worker.sleep(level=2)
    assert worker.shmd_status()["asleep"] and allocator.sleep.called
    worker.wake_up()
    assert not worker.shmd_status()["asleep"] and allocator.wake_up.called
    worker.model_runner.model.named_buffers.assert_not_called()


def test_ascends_private_formats_are_refused_by_name(monkeypatch):
    tensor = mock.Mock(torch.Tensor, device=SimpleNamespace(type="npu"))
    monkeypatch.setattr(_conversion, "is_dense", lambda tensor: True)
    monkeypatch.setitem(
        sys.modules, "torch_npu", SimpleNamespace(get_npu_format=lambda t: t.format)
    )
    tensor.format = 2
    _conversion._check_plain("layer.weight", tensor)
    tensor.format = 29
    with fails_with(errno.EOPNOTSUPP, "layer.weight, which is in FRACTAL_NZ.*weight_nz_mode"):
        _conversion._check_plain("layer.weight", tensor)
