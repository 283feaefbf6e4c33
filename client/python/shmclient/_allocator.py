# SPDX-License-Identifier: MIT
"""Has PyTorch's caching allocator take its memory from shmd, through a MemPool for each block."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import importlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from . import _native
from ._connection import Connection
from ._errors import Error
from ._sets import Set

# By device kind: PyTorch's name for it, the package to import, and the allocator's class.
_KINDS = {
    "cuda": ("cuda", "torch", "CUDAPluggableAllocator"),
    "ascend": ("npu", "torch_npu", "NPUPluggableAllocator"),
}


def _keep_forever(value: object) -> None:
    """Even while the interpreter exits, when objects are destroyed in no known order."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class _Runtime:
    """torch.cuda or torch.npu, and the pools that were made there."""

    def __init__(self, kind: str) -> None:
        self.name, package, allocator_class = _KINDS[kind]
        importlib.import_module(package)
        self.torch: Any = importlib.import_module("torch")
        self.module = getattr(self.torch, self.name)
        if not hasattr(self.module, "use_mem_pool") or not self.module.is_available():
            raise Error(
                errno.EOPNOTSUPP,
                f"torch.{self.name} of PyTorch {self.torch.__version__} is not available, or has "
                "no MemPool: install a recent build for this accelerator",
            )
        # A pool may have a bare pointer to it, and lives as long as its tensors.
        self._allocator = getattr(self.module.memory, allocator_class)(
            _native.SONAME, "shmc_torch_alloc", "shmc_torch_free"
        ).allocator()
        _keep_forever(self._allocator)
        # Versions that have this class would hand our memory to cudaFree() or aclrtFree(). So
        # their pools are never destroyed, and what falls idle there is freed by us instead.
        self._frees_wrongly = hasattr(self.module, "MemPoolContext")
        self._freed_by_pool: dict[tuple[int, ...], set[int]] = {}

        self._lock = threading.Lock()
        self._pools: list[Any] = []
        self._n_in_use = 0
        self._has_made_pool = False

    @contextlib.contextmanager
    def new_pool(self) -> Iterator[None]:
        """The pool is in no variable, where a traceback would keep it."""
        device = self.module.current_device()
        # PyTorch never reuses what has fallen idle in an earlier pool, nor frees it by itself.
        if self._has_made_pool:
            self.retire_pools(empty_cache=True)
        with self._lock:
            self._has_made_pool = True
            self._pools.append(self.module.MemPool(self._allocator))
            routing = [self.module.use_mem_pool(self._pools[-1])]
            self._n_in_use += 1
        try:
            routing[0].__enter__()
            try:
                yield
            finally:
                routing.pop().__exit__(None, None, None)
            self.module.synchronize(device)
        finally:
            routing.clear()
            with self._lock:
                self._n_in_use -= 1
            self.retire_pools()

    def retire_pools(self, *, empty_cache: bool = False) -> None:
        """Frees their idle memory, unless one is in use: some versions of PyTorch abort then."""
        with self._lock:
            if self._n_in_use > 0:
                return
            if self._frees_wrongly:
                for pool in self._pools:
                    _keep_forever(pool)
                    self._freed_by_pool[tuple(pool.id)] = set()
                self._free_idle_segments()
            self._pools.clear()
            if empty_cache:
                self.module.empty_cache()

    def is_out_of_memory(self, failure: BaseException | None) -> bool:
        # Older releases of torch_npu raise a plain RuntimeError, so only its words can tell.
        if self.name == "npu":
            return isinstance(failure, RuntimeError) and "out of memory" in str(failure)
        return isinstance(failure, self.module.OutOfMemoryError)

    def _free_idle_segments(self) -> None:
        for segment in self.module.memory_snapshot():
            freed = self._freed_by_pool.get(tuple(segment.get("segment_pool_id", ())))
            if freed is None or segment["active_size"] > 0 or segment["address"] in freed:
                continue
            # torch_npu has a queue of its own before the driver's.
            self.module.synchronize(segment["device"])
            freed.add(segment["address"])
            _native.torch_free(segment["address"])


_runtimes: dict[str, _Runtime] = {}


def _forget_in_child() -> None:
    """The parent's pools cannot be used here, nor destroyed, and their lock may be held."""
    _keep_forever(list(_runtimes.values()))
    _runtimes.clear()


os.register_at_fork(after_in_child=_forget_in_child)


def _runtime_for(device: str) -> _Runtime:
    kind = device.partition(":")[0]
    if kind not in _KINDS:
        raise Error(
            errno.EOPNOTSUPP,
            f"PyTorch has no pluggable allocator for {device}: name a heap on a card, such as "
            '"@cuda:local:0" or "@ascend:local:0"',
        )
    return _runtimes.get(kind) or _runtimes.setdefault(kind, _Runtime(kind))


def _allocate_once(runtime: _Runtime, size: int) -> None:
    """Brings a refusal forward to the start of the block. PyTorch keeps the memory for reuse."""
    trial = runtime.torch.empty(size, dtype=runtime.torch.uint8, device=runtime.name)
    is_ours = _native.torch_holds(trial.data_ptr())
    del trial
    if not is_ours:
        raise Error(
            errno.EOPNOTSUPP,
            "PyTorch does not ask the pool's allocator for memory: run it with its caching "
            "allocator, and without expandable_segments",
        )


def _end(runtime: _Runtime, failure: BaseException | None) -> None:
    """PyTorch reports any refusal as a full card. This gives the real cause."""
    try:
        _native.torch_end()
    except Error as refusal:
        if runtime.is_out_of_memory(failure):
            raise refusal from failure


@contextlib.contextmanager
def allocate_in(
    place: Connection | Set,
    *,
    heap: str | None = None,
    label: str | None = None,
    reserve: int = 0,
) -> Iterator[None]:
    """In the block, this thread's new tensors on PyTorch's current card live in shmd.

    place is a draft, or a connection with heap. Afterwards Set.add_all() publishes such tensors,
    and entry() shares one, without a copy. reserve takes that many bytes in one piece, out of
    which PyTorch then cuts all tensors above 1 MiB.
    """
    if isinstance(place, Set):
        if heap is not None or label is not None:
            raise TypeError("a draft has its heap already, and takes no label")
        runtime = _runtime_for(place._draft_device())
        _native.torch_begin_draft(place._handle)
    else:
        runtime = _runtime_for(place.heap_info(heap).device)
        _native.torch_begin(place._handle, heap, label)

    try:
        with runtime.new_pool():
            _allocate_once(runtime, reserve or 1)
            yield
    except BaseException as failure:
        _end(runtime, failure)
        raise
    _end(runtime, None)


def empty_cache() -> None:
    """Gives shmd back the memory of the tensors from allocate_in() that have been deleted.

    It does nothing while any thread is in such a block.
    """
    for runtime in list(_runtimes.values()):
        runtime.retire_pools(empty_cache=True)
