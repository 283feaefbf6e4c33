# SPDX-License-Identifier: MIT
"""Describes the values that are to be published. Neither NumPy nor PyTorch is imported for it."""

from __future__ import annotations

import ctypes
import json
import sys
from collections.abc import Hashable, Mapping
from typing import Any, Callable, NamedTuple

from ._dtypes import BY_COMMON_NAME, format_meta
from ._memory import Buffer, Entry, Memory

METADATA_KEY = "__metadata__"
_CHUNK_SIZE = 64 << 20
_META_MAX = 65535
# NCHW, ND and NCDHW. In torch_npu's other formats, a tensor's strides say nothing of its bytes.
_PLAIN_NPU_FORMATS = (0, 2, 30)


class Source(NamedTuple):
    size: int
    meta: str
    identity: Hashable  # equal for sources that are the same bytes
    copy_to: Callable[[Buffer, int], None]
    # Only for a PyTorch tensor on a card, whose bytes lie there as an entry's would.
    address: int = 0


def _tensor_meta(common_name: str, shape: tuple[int, ...]) -> str:
    dtype = BY_COMMON_NAME.get(common_name)
    if dtype is None or (dtype.bits < 8 and not shape):
        raise TypeError(f"there is no way to store the dtype {common_name}")
    if dtype.bits < 8:
        shape = (*shape[:-1], shape[-1] * 8 // dtype.bits)
    return format_meta(dtype.name, shape)


def _check_plain(value: Any, remedy: str) -> None:
    """A subclass's attributes, such as a unit or a scale, say what its numbers mean."""
    if getattr(value, "__dict__", None):
        raise TypeError(
            f"a {type(value).__name__} would lose its {', '.join(list(vars(value))[:3])}: publish "
            f"its parts under keys of their own, with {remedy} for the numbers"
        )


def from_torch(tensor: Any) -> Source:
    if tensor.is_meta or tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise TypeError("only dense tensors with data can be stored")
    meta = _tensor_meta(str(tensor.dtype).rpartition(".")[2], tuple(tensor.shape))
    size = tensor.numel() * tensor.element_size()
    if size and not tensor.data_ptr():
        raise TypeError(
            f"a {type(tensor).__name__} has no memory of its own: "
            "pass a plain tensor, such as its full_tensor() or to_local()"
        )
    if type(tensor).__name__ not in ("Tensor", "Parameter", "Traced"):
        _check_plain(tensor, "as_subclass(torch.Tensor)")
    is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    order = None if is_plain else (meta, tensor.stride(), tensor.is_conj(), tensor.is_neg())

    def copy_to(buffer: Buffer, offset: int) -> None:
        plain = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
        buffer.write(offset, (ctypes.c_char * size).from_address(plain.data_ptr()))

    source = Source(size, meta, (str(tensor.device), tensor.data_ptr(), size, order), copy_to)
    if tensor.device.type == "npu":
        is_plain &= int(sys.modules["torch_npu"].get_npu_format(tensor)) in _PLAIN_NPU_FORMATS
    if not is_plain or size == 0 or tensor.device.type == "cpu":
        return source
    return source._replace(address=tensor.data_ptr())


def _from_numpy(value: Any) -> Source:
    import numpy  # which has been imported by whatever made such a value

    array = numpy.asanyarray(value)
    if hasattr(array, "mask"):
        if numpy.any(array.mask):
            raise TypeError(
                "a masked array would lose its mask: publish its data and its mask under keys of "
                "their own, or its filled()"
            )
    elif not isinstance(array, (numpy.memmap, numpy.matrix)):
        _check_plain(array, "numpy.asarray()")
    array = numpy.asarray(array)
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
        return from_torch(value)
    if hasattr(value, "__array__"):
        return _from_numpy(value)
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
