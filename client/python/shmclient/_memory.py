# SPDX-License-Identifier: MIT
"""Buffers and entries: ranges of shared memory, and the ways to look at them.

Memory is freed with the last reference to its Handle. So a Handle is never put into a local
variable, where a traceback would keep it.
"""

from __future__ import annotations

import errno
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native
from ._arguments import flags, usec
from ._dtypes import Layout, plain_bytes, tensor_in
from ._errors import Error

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

NO_ORDER = -1  # as DLPack's stream: the consumer orders its own work
_DLPACK_CPU = (1, 0)
# torch_npu, like PyTorch's other out-of-tree devices, takes kDLExtDev.
_DLPACK_DEVICE_TYPES = {"cuda": 2, "ascend": 12}


class Memory(_native.Exporter):
    """What buffers and entries have in common.

    Host memory has the buffer protocol, and all memory has DLPack. Either gives a view, which keeps
    the memory alive whatever is closed or collected first.
    """

    __slots__ = ("__weakref__", "_handle", "_lent", "_offset", "_size")

    def __init__(self, handle: _native.Handle, offset: int, size: int) -> None:
        self._handle: _native.Handle | None = handle
        self._offset = offset
        self._size = size

    @property
    def size(self) -> int:
        """In bytes."""
        return self._size

    @property
    def address(self) -> int:
        """A device address on an accelerator; 0 with no_map."""
        start = _native.buffer_info(self._handle)[0]
        return start and start + self._offset

    @property
    def device(self) -> str:
        return _native.buffer_info(self._handle)[4]

    @property
    def read_only(self) -> bool:
        return self._has_flag(_native.READ_ONLY)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Copies from any device; by default all from offset on."""
        size = max(self._size - offset, 0) if size is None else size
        return _native.read(self._handle, self._locate(offset, size), size)

    def read_into(self, offset: int, data: WriteableBuffer) -> None:
        """Fills data, which must be contiguous."""
        _native.read_into(self._handle, self._locate(offset, memoryview(data).nbytes), data)

    def write(self, offset: int, data: ReadableBuffer) -> None:
        """Copies data, which must be contiguous, to any device."""
        _native.write(self._handle, self._locate(offset, memoryview(data).nbytes), data)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self.device
        if device == "host":
            return _DLPACK_CPU
        kind = device.partition(":")[0]
        if kind not in _DLPACK_DEVICE_TYPES:
            raise BufferError(f"DLPack has no device type for {device}")
        return _DLPACK_DEVICE_TYPES[kind], self._local_device()

    def __dlpack__(
        self,
        stream: object = None,
        *,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """On a card, this process's earlier work is finished for stream, unless that is -1.

        A capsule from before DLPack 1.0 cannot say that memory is read-only. It is given all the
        same, because torch_npu and older versions of PyTorch ask for no other.
        """
        layout = self._layout()
        if layout.dlpack_type is None:
            raise BufferError(f"{self!r} does not divide into DLPack elements: use read()")
        own = self.__dlpack_device__()
        device = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        versioned = max_version is not None and max_version[0] >= 1

        if own != _DLPACK_CPU:
            self._order(stream)
        if device == own and not copy:
            return self._view().to_dlpack(device, layout.dlpack_type, versioned)
        if device != _DLPACK_CPU:
            raise BufferError(f"{self!r} can be copied only to the CPU")
        if copy is False:
            raise BufferError(f"{self!r} cannot reach the CPU without a copy")
        data = bytearray(self._size)
        self.read_into(0, data)
        view = _native.View(data, 0, "", layout.item_size, layout.array_shape, layout.strides)
        return view.to_dlpack(device, layout.dlpack_type, versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """For CuPy and Numba. They hold on to this object, so from now on it holds the memory.

        As for NumPy, bfloat16 and float8 come as their bit patterns.
        """
        if self._handle is None or not self.device.startswith("cuda:"):
            raise AttributeError(f"{self!r} is not on a CUDA device")
        layout = self._layout()
        self._order(None)
        self._lent = self._view()
        return {
            "version": 3,
            "shape": layout.array_shape,
            "typestr": layout.typestr,
            "data": (self.address if self._size > 0 else 0, self.read_only),
            "strides": layout.strides and tuple(n * layout.item_size for n in layout.strides),
            "stream": None,
        }

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy asks this after it has swallowed the buffer protocol's error."""
        view = memoryview(self)
        import numpy

        return numpy.array(view, dtype) if copy else numpy.asarray(view, dtype)

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise TypeError(f"{self!r} is shared memory: copy its contents with read()")

    def _has_flag(self, flag: int) -> bool:
        return bool(_native.buffer_info(self._handle)[3] & flag)

    def _locate(self, offset: int, size: int) -> int:
        if offset < 0 or size < 0 or offset + size > self._size:
            raise Error(errno.ERANGE, f"{size} bytes at offset {offset} are not within {self!r}")
        return self._offset + offset

    def _layout(self) -> Layout:
        return plain_bytes(self._size)

    def _local_device(self) -> int:
        return _native.local_device(self._handle)

    def _order(self, stream: object) -> None:
        """Before a consumer that works on stream gets a view on a card."""
        try:
            if stream != NO_ORDER:
                _native.wait(self._handle)
        except Error as error:
            if error.errno != errno.EAGAIN:  # nobody can wait while a graph is being captured
                raise

    def _bytes(self) -> _native.View:
        return _native.View(self._handle, self._offset, "B", 1, (self._size,))

    def _watch(self) -> bool:
        """Has a resume look for copies in PyTorch's modules. False if this is no set's weight."""
        if not (self._handle and self._handle.set and self.read_only):
            return False
        if self._handle.set.notes is None:
            if not hasattr(sys.modules.get("torch"), "nn"):
                return False
            from ._copies import Dependants

            self._handle.set.notes = Dependants()
        return True

    def _view(self) -> _native.View:
        self._watch()
        return self._view_as(self._layout())

    def _view_as(self, layout: Layout) -> _native.View:
        array = layout.item_size, layout.array_shape, layout.strides
        return _native.View(self._handle, self._offset, layout.dtype.format, *array)


class Buffer(Memory):
    """One reference to a buffer. It ends with release(), a with block or garbage collection.

    A pickle keeps the buffer alive until the first load or for an hour, even if this process ends.
    """

    __slots__ = ()

    def __init__(self, handle: _native.Handle, size: int | None = None) -> None:
        super().__init__(handle, 0, _native.buffer_info(handle)[1] if size is None else size)

    @staticmethod
    def _at(address: int) -> Buffer | None:
        """The one around an address, if it has a view."""
        found = _native.buffer_at(address)
        return None if found is None else Buffer(found)

    @property
    def _connection(self) -> _native.Handle | None:
        return self._handle and self._handle.connection

    @property
    def _daemon(self) -> str | None:
        return getattr(self._connection, "notes", None)

    @property
    def id(self) -> int:
        """The same in every process, and never used twice while the machine runs."""
        return _native.buffer_info(self._handle)[2]

    @property
    def dedicated(self) -> bool:
        return self._has_flag(_native.DEDICATED)

    @property
    def guard(self) -> bool:
        return self._has_flag(_native.GUARD)

    @property
    def guard_front(self) -> bool:
        return self._has_flag(_native.GUARD_FRONT)

    @property
    def no_map(self) -> bool:
        return self._has_flag(_native.NO_MAP)

    @property
    def no_inherit(self) -> bool:
        return self._has_flag(_native.NO_INHERIT)

    @property
    def no_sync(self) -> bool:
        return self._has_flag(_native.NO_SYNC)

    def export(
        self,
        *,
        read_only: bool = False,
        hold: bool = False,
        once: bool = False,
        any_user: bool = False,
        fabric: bool = False,
        ttl: float | None = None,
    ) -> str:
        """A token that names this buffer to another process."""
        bits = flags(read_only=read_only, hold=hold, once=once, any_user=any_user, fabric=fabric)
        return _native.export((self._handle,), bits, usec(ttl))[0]

    def get_fd(self) -> tuple[int, int]:
        """A dedicated host buffer's descriptor, which the caller closes, and its offset there.

        The descriptor is no reference: keep the buffer while another program uses it.
        """
        return _native.buffer_fd(self._handle)

    def check(self) -> None:
        """Fails with EUCLEAN if the slack between the buffer and its guards was written."""
        _native.check(self._handle)

    def release(self) -> None:
        """Ends the reference, as soon as no view and no call in progress needs it."""
        self._handle = None

    def __enter__(self) -> Buffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        if self._handle is None:
            return f"<shmclient.Buffer of {self._size} bytes, released>"
        if self._handle.failure:
            return f"<shmclient.Buffer of {self._size} bytes, not received>"
        return f"<shmclient.Buffer {self.id} of {self._size} bytes on {self.device}>"


class Described(Memory):
    """Memory with a meta, which may say that it is a tensor."""

    __slots__ = ()

    @property
    def dtype(self) -> str | None:
        """safetensors' name, such as "BF16"; None if this is no tensor."""
        tensor = self._tensor()
        return tensor.dtype.name if tensor else None

    @property
    def shape(self) -> tuple[int, ...] | None:
        tensor = self._tensor()
        return tensor.shape if tensor else None

    @property
    def strides(self) -> tuple[int, ...] | None:
        """In elements; None unless this is a tensor that is not contiguous."""
        tensor = self._tensor()
        return tensor.strides if tensor else None

    def _tensor(self) -> Layout | None:
        raise NotImplementedError

    def _layout(self) -> Layout:
        return self._tensor() or plain_bytes(self._size)


class Entry(Described):
    """A range in a set: a tensor if its meta says so, else bytes. It keeps its version open."""

    __slots__ = ("_key", "_meta")

    def __init__(
        self,
        key: str,
        handle: _native.Handle,
        offset: int,
        size: int,
        meta: str,
    ) -> None:
        Memory.__init__(self, handle, offset, size)
        self._key = key
        self._meta = meta

    @property
    def key(self) -> str:
        return self._key

    @property
    def meta(self) -> str:
        return self._meta

    @property
    def offset(self) -> int:
        """Within the buffer."""
        return self._offset

    @property
    def buffer(self) -> Buffer:
        assert self._handle is not None
        return Buffer(self._handle)

    def _tensor(self) -> Layout | None:
        return tensor_in(self._meta, self._size, f"entry {self._key!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return entry_in, (self.buffer, self._key, self._offset, self._size, self._meta)

    def __repr__(self) -> str:
        return f"<shmclient.Entry {self._key!r} of {self._size} bytes>"


def entry_in(buffer: Buffer, key: str, offset: int, size: int, meta: str) -> Entry:
    assert buffer._handle is not None
    return Entry(key, buffer._handle, offset, size, meta)


def export_many(
    buffers: Iterable[Buffer],
    *,
    read_only: bool = False,
    hold: bool = False,
    once: bool = False,
    any_user: bool = False,
    fabric: bool = False,
    ttl: float | None = None,
) -> list[str]:
    """Exports up to 1,024 buffers of one connection in one round trip: all or none."""
    bits = flags(read_only=read_only, hold=hold, once=once, any_user=any_user, fabric=fabric)
    return _native.export(tuple(buffer._handle for buffer in buffers), bits, usec(ttl))


def release_many(buffers: Iterable[Buffer]) -> None:
    """Like release() on each, with fewer packets."""
    handles = []
    for buffer in list(buffers):
        handles.append(buffer._handle)
        buffer.release()
    _native.release_many(handles)
