# SPDX-License-Identifier: MIT
"""A stand-in for torch.cuda and torch_npu, whose real code needs a real driver.

It calls a pluggable allocator as their caching allocators do: in the thread that makes the tensor,
for whole segments, and freeing without waiting for the device. While a pool is in use, they do not
empty their cache to make room.
"""

import contextlib
import ctypes
import math
import os
import sys
import threading
import types
import weakref
from typing import NamedTuple

from support import MIB

VOID, SIZE, INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Device(NamedTuple):
    type: str
    index: int


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    """Of bytes. Outside a pool, its data is a C array."""

    is_meta = is_nested = False
    layout, dtype, npu_format = "torch.strided", "torch.uint8", 2

    def __init__(self, size, device, address=None):
        self.shape, self.device = (size,), device
        self.data = None if address else ctypes.create_string_buffer(size)
        self.address = address or ctypes.addressof(self.data)

    def _copy(self, function, data):
        library, buffer, offset = ctypes.CDLL("libshmclient.so.0"), VOID(), ctypes.c_uint64()
        places = ctypes.byref(buffer), ctypes.byref(offset)
        assert library.shmc_torch_find(None, VOID(self.address), *places) == 0, "it has been freed"
        assert library[function](buffer, offset, data, SIZE(self.numel())) == 0

    def fill_(self, value):
        data = bytes([value]) * self.numel()
        if self.data is None:
            self._copy("shmc_write", data)
        else:
            self.data.raw = data
        return self

    def cpu(self):
        if self.data is not None:
            return self
        copy = Tensor(self.numel(), Device("cpu", 0))
        self._copy("shmc_read", copy.data)
        return copy

    def numel(self):
        return self.shape[0]

    def element_size(self):
        return 1

    def data_ptr(self):
        return self.address

    def is_contiguous(self):
        return True

    def is_conj(self):
        return False

    def detach(self):
        return self

    is_neg = is_conj
    resolve_conj = resolve_neg = contiguous = detach


class Allocator:
    def __init__(self, path, alloc_name, free_name):
        library = ctypes.CDLL(path)
        self.alloc = ctypes.CFUNCTYPE(VOID, SIZE, INT, VOID)((alloc_name, library))
        self.free = ctypes.CFUNCTYPE(None, VOID, SIZE, INT, VOID)((free_name, library))

    def allocator(self):
        return self


class Segment:
    """Its blocks are cut off one after another, and it starts again once all are dead."""

    def __init__(self, address, size, is_small):
        self.address, self.size, self.is_small = address, size, is_small
        self.end, self.tensors = 0, weakref.WeakSet()

    def cut(self, size, device):
        self.end = self.end if self.tensors else 0
        if self.is_small != (size <= MIB) or self.end + size > self.size:
            return None
        tensor = Tensor(size, device, self.address + self.end)
        self.tensors.add(tensor)
        self.end += math.ceil(size / 512) * 512
        return tensor


class Pool:
    """The caching allocator's side of a MemPool, which outlives that."""

    def __init__(self, allocator, number):
        self.allocator = weakref.proxy(allocator)
        self.id, self.segments, self.is_freeable = (0, number), [], False


def die(reason):
    print(f"PyTorch would have crashed: {reason}", file=sys.stderr, flush=True)
    os._exit(70)


class Runtime:
    """Stands for torch.cuda or torch.npu."""

    def __init__(self, name, index, is_old):
        self.device, self.is_old = Device(name, index), is_old
        self.memory = types.SimpleNamespace(**{f"{name.upper()}PluggableAllocator": Allocator})
        self.pools, self.routes = [], {}
        self.expandable_segments, self.waits = False, []
        self.host_queue, self.is_started, self.is_capturing = [], True, False
        if is_old:
            self.MemPoolContext = object

    def is_available(self):
        return True

    def is_initialized(self):
        return self.is_started

    def is_current_stream_capturing(self):
        return self.is_capturing

    def current_device(self):
        return self.device.index

    def synchronize(self, device):
        if self.is_capturing:
            die("it waited for the device during a capture")
        self.waits.append(device)
        while self.host_queue:
            self.host_queue.pop(0)()

    def MemPool(self, allocator):
        pool = Pool(allocator, len(self.pools) + 1)
        self.pools.append(pool)
        runtime = self

        class MemPool:
            id = pool.id

            def __del__(self):
                if runtime.routes:
                    die("a pool was destroyed while another was in use")
                pool.is_freeable = True
                runtime.free_idle(pool)

        return MemPool()

    @contextlib.contextmanager
    def use_mem_pool(self, pool):
        self.routes[threading.get_ident()] = self.pools[pool.id[1] - 1]
        try:
            yield
        finally:
            del self.routes[threading.get_ident()]

    def free_idle(self, pool):
        for segment in [s for s in pool.segments if not s.tensors]:
            if self.is_old:
                die("it gave the allocator's memory to the driver's free()")
            pool.segments.remove(segment)
            pool.allocator.free(segment.address, segment.size, self.device.index, None)

    def empty_cache(self):
        if self.routes and self.is_old:
            raise RuntimeError("captures_underway.empty() INTERNAL ASSERT FAILED")
        for pool in self.pools:
            if pool.is_freeable:
                self.free_idle(pool)

    def memory_snapshot(self):
        return [
            {
                "device": self.device.index,
                "address": segment.address,
                "segment_pool_id": pool.id,
                "active_size": sum(tensor.numel() for tensor in segment.tensors),
            }
            for pool in self.pools
            for segment in pool.segments
        ]

    def empty(self, size, dtype=None, device=None):
        pool = self.routes.get(threading.get_ident())
        if pool is None or self.expandable_segments:
            return Tensor(size, self.device)
        for segment in pool.segments:
            if tensor := segment.cut(size, self.device):
                return tensor

        rounded = math.ceil(size / (2 * MIB)) * 2 * MIB
        asked = 20 * MIB if MIB < size < 10 * MIB else rounded
        address = pool.allocator.alloc(asked, self.device.index, None)
        if not address:
            raise OutOfMemoryError(f"{self.device.type.upper()} out of memory.")
        pool.segments.append(Segment(address, asked, size <= MIB))
        return pool.segments[-1].cut(size, self.device)


def install(kind, index, is_old):
    """Makes `import torch` give the stand-in, for good. Returns its torch.cuda or torch.npu."""
    runtime = Runtime({"cuda": "cuda", "ascend": "npu"}[kind], index, is_old)
    torch = sys.modules["torch"] = types.ModuleType("torch")
    vars(torch).update(__version__="0", Tensor=Tensor, uint8=Tensor.dtype, empty=runtime.empty)
    setattr(torch, runtime.device.type, runtime)
    if kind == "cuda":
        runtime.OutOfMemoryError = OutOfMemoryError
    sys.modules["torch_npu"] = types.SimpleNamespace(get_npu_format=lambda t: t.npu_format)
    return runtime
