# SPDX-License-Identifier: MIT
"""Fills a draft from a mapping of tensors. Neither NumPy nor PyTorch is imported for it."""

from __future__ import annotations

import ctypes
import json
import sys
from collections.abc import Hashable, Mapping
from typing import Any, Callable, NamedTuple

from ._dtypes import BY_COMMON_NAME, format_meta
from ._memory import Buffer, Entry, Memory
from ._sets import METADATA_KEY, Set

_CHUNK_SIZE = 64 << 20
_META_MAX = 65535


class Source(NamedTuple):
    size: int
    meta: str
    identity: Hashable  # equal for sources that are the same bytes
    copy_to: Callable[[Buffer, int], None]


def _tensor_meta(common_name: str, shape: tuple[int, ...]) -> str:
    dtype = BY_COMMON_NAME.get(common_name)
    if dtype is None or (dtype.bits < 8 and not shape):
        raise TypeError(f"there is no way to store the dtype {common_name}")
    if dtype.bits < 8:
        shape = (*shape[:-1], shape[-1] * 8 // dtype.bits)
    return format_meta(dtype.name, shape)


def _from_torch(tensor: Any) -> Source:
    if tensor.is_meta or str(tensor.layout) != "torch.strided":
        raise TypeError("only dense tensors with data can be stored")
    meta = _tensor_meta(str(tensor.dtype).rpartition(".")[2], tuple(tensor.shape))
    size = tensor.numel() * tensor.element_size()
    if size and not tensor.data_ptr():
        raise TypeError(
            f"a {type(tensor).__name__} has no memory of its own: "
            "pass a plain tensor, such as its full_tensor() or to_local()"
        )
    is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    order = None if is_plain else (meta, tensor.stride(), tensor.is_conj(), tensor.is_neg())

    def copy_to(buffer: Buffer, offset: int) -> None:
        plain = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
        buffer.write(offset, (ctypes.c_char * size).from_address(plain.data_ptr()))

    return Source(size, meta, (str(tensor.device), tensor.data_ptr(), size, order), copy_to)


def _from_numpy(array: Any) -> Source:
    meta = _tensor_meta(array.dtype.name, array.shape)
    is_plain = array.flags.c_contiguous and array.dtype.isnative
    order = None if is_plain else (meta, array.strides, array.dtype.isnative)

    def copy_to(buffer: Buffer, offset: int) -> None:
        plain = array if is_plain else array.astype(array.dtype.newbyteorder("="), order="C")
        buffer.write(offset, plain.reshape(-1).view("u1"))

    return Source(array.nbytes, meta, ("cpu", array.ctypes.data, array.nbytes, order), copy_to)


def _from_shared(memory: Memory) -> Source:
    def copy_to(buffer: Buffer, offset: int) -> None:
        for done in range(0, memory.size, _CHUNK_SIZE):
            buffer.write(offset + done, memory.read(done, min(_CHUNK_SIZE, memory.size - done)))

    meta = memory.meta if isinstance(memory, Entry) else ""
    return Source(memory.size, meta, (memory.device, memory.address, memory.size), copy_to)


def _from_bytes(data: Any, meta: str = "") -> Source:
    def copy_to(buffer: Buffer, offset: int) -> None:
        buffer.write(offset, data if memoryview(data).c_contiguous else bytes(data))

    return Source(memoryview(data).nbytes, meta, id(data), copy_to)


def _describe(value: Any) -> Source:
    torch = sys.modules.get("torch")
    if isinstance(value, Memory):
        return _from_shared(value)
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(value)
    if hasattr(value, "__array__"):
        import numpy  # which has been imported by whatever made such a value

        return _from_numpy(numpy.asarray(value))
    return _from_bytes(value)


def describe(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None) -> dict[str, Source]:
    """Checks every value. The result keeps them alive, so that no address is used twice."""
    sources = {}
    for key, value in tensors.items():
        try:
            sources[key] = _describe(value)
        except TypeError as error:
            raise TypeError(f"cannot publish {key!r}: {error}") from None
    if metadata is not None:
        if not all(isinstance(text, str) for item in metadata.items() for text in item):
            raise TypeError("metadata must map strings to strings")
        text = json.dumps(dict(metadata), separators=(",", ":"))
        fits = len(text) <= _META_MAX
        sources[METADATA_KEY] = _from_bytes(b"", text) if fits else _from_bytes(text.encode())
    return sources


def fill(draft: Set, sources: Mapping[str, Source], device: str) -> None:
    """Lays the sources out in one buffer, so that a model that cannot fit fails at once."""
    alignment = 64 if device == "host" else 512
    places: dict[Hashable, tuple[int, Source]] = {}
    size = 0
    for source in sources.values():
        if source.size > 0 and source.identity not in places:
            offset = -(-size // alignment) * alignment
            places[source.identity] = (offset, source)
            size = offset + source.size
    if not sources:
        return

    buffer = draft.alloc(size)
    for key, source in sources.items():
        offset = places[source.identity][0] if source.size > 0 else 0
        draft.add(key, buffer, offset, source.size, source.meta)
    for offset, source in places.values():
        source.copy_to(buffer, offset)
