# SPDX-License-Identifier: MIT
"""Describes the values that are to be published. Neither NumPy nor PyTorch is imported for it."""

from __future__ import annotations

import contextlib
import ctypes
import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Callable, NamedTuple

from ._dtypes import BY_COMMON_NAME, compact_json, format_meta, n_spanned
from ._memory import Buffer, Entry, Memory

METADATA_KEY = "__metadata__"
RECORDS_KEY = "shmclient.module"  # within the metadata: what a module's keys alone do not tell
META_MAX = 65535
_CHUNK_SIZE = 64 << 20
# NCHW, ND and NCDHW. In torch_npu's other formats, a tensor's strides say nothing of its bytes.
_PLAIN_NPU_FORMATS = (0, 2, 30)


class Gaps(NamedTuple):
    """Of a source whose elements leave out some of its bytes, which must not be published."""

    n_used: int  # bytes
    scatter: Callable[[bytearray, int], None]  # copies only the elements, to that offset
    contiguous: Callable[[], Source]


class Source(NamedTuple):
    size: int  # from the first element to the end of the last
    meta: str
    copy_to: Callable[[Memory, int], None]  # all of size
    # Sources that overlap in one space are the same bytes. In "cpu", start is an address.
    space: Hashable
    start: int = 0
    item_size: int = 1
    gaps: Gaps | None = None
    # Only for a PyTorch tensor on a card, whose bytes lie there as an entry's would.
    address: int = 0


def tensor_meta(common_name: str, shape: Sequence[int], strides: Sequence[int] | None) -> str:
    dtype = BY_COMMON_NAME.get(common_name)
    if dtype is None or (dtype.bits < 8 and not shape):
        raise TypeError(f"there is no way to store the dtype {common_name}")
    if strides is not None:
        # A dimension of length 1 may have any stride, but equal tensors must have equal text.
        strides = [n_spanned(shape, strides) if n == 1 else s for n, s in zip(shape, strides)]
    if dtype.bits < 8:
        shape = (*shape[:-1], shape[-1] * 8 // dtype.bits)
    return format_meta(dtype.name, shape, strides)


def _n_used_if_gaps(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    steps = sorted((stride, n) for n, stride in zip(shape, strides) if n > 1 and stride > 0)
    covered = 1
    for stride, n in steps:
        if stride > covered:
            return min(math.prod(n for _, n in steps), n_spanned(shape, strides))
        covered += (n - 1) * stride
    return None


def _check_plain(value: Any, remedy: str) -> None:
    """A subclass's attributes, such as a unit or a scale, say what its numbers mean."""
    if getattr(value, "__dict__", None):
        raise TypeError(
            f"a {type(value).__name__} would lose its {', '.join(list(vars(value))[:3])}: publish "
            f"its parts under keys of their own, with {remedy} for the numbers"
        )


def check_torch(tensor: Any) -> None:
    if tensor.is_meta or tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise TypeError("only dense tensors with data can be stored")
    if tensor.numel() and not tensor.data_ptr():
        raise TypeError(
            f"a {type(tensor).__name__} has no memory of its own: "
            "pass a plain tensor, such as its full_tensor() or to_local()"
        )
    if type(tensor).__name__ not in ("Tensor", "Parameter", "Traced"):
        _check_plain(tensor, "as_subclass(torch.Tensor)")


def from_torch(tensor: Any) -> Source:
    check_torch(tensor)
    tensor = tensor.detach()

    is_plain = not tensor.is_conj() and not tensor.is_neg()
    if tensor.device.type == "npu":
        is_plain &= int(sys.modules["torch_npu"].get_npu_format(tensor)) in _PLAIN_NPU_FORMATS
    if not is_plain:
        return contiguous_torch(tensor)
    source = contiguous_torch(tensor) if tensor.is_contiguous() else _strided_torch(tensor)
    address = tensor.data_ptr() if source.size and tensor.device.type != "cpu" else 0
    return source._replace(space=str(tensor.device), start=tensor.data_ptr(), address=address)


def _torch_meta(tensor: Any, strides: Sequence[int] | None) -> str:
    return tensor_meta(str(tensor.dtype).rpartition(".")[2], tuple(tensor.shape), strides)


def contiguous_torch(tensor: Any) -> Source:
    meta, size = _torch_meta(tensor, None), tensor.numel() * tensor.element_size()

    def copy_to(buffer: Memory, offset: int) -> None:
        plain = tensor.resolve_conj().resolve_neg().cpu().contiguous()
        buffer.write(offset, (ctypes.c_char * size).from_address(plain.data_ptr()))

    order = tensor.is_contiguous() or tensor.stride(), tensor.is_conj(), tensor.is_neg()
    space = str(tensor.device), tensor.data_ptr(), meta, order
    return Source(size, meta, copy_to, space, item_size=tensor.element_size())


def _strided_torch(tensor: Any) -> Source:
    torch = sys.modules["torch"]
    shape, strides, item_size = tuple(tensor.shape), tensor.stride(), tensor.element_size()
    whole = contiguous_torch(tensor.as_strided((n_spanned(shape, strides),), (1,)))

    def scatter(data: bytearray, offset: int) -> None:
        bits = getattr(torch, f"int{8 * item_size}", tensor.dtype)
        distinct = [n if stride else 1 for n, stride in zip(shape, strides)]
        target = torch.frombuffer(data, dtype=bits, count=whole.size // item_size, offset=offset)
        target.as_strided(distinct, strides).copy_(tensor.view(bits).as_strided(distinct, strides))

    n_used = _n_used_if_gaps(shape, strides)
    gaps = Gaps(n_used * item_size, scatter, lambda: contiguous_torch(tensor)) if n_used else None
    return whole._replace(meta=_torch_meta(tensor, strides), gaps=gaps)


def plain_numpy(value: Any) -> Any:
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
    return numpy.asarray(array)


def _from_numpy(value: Any) -> Source:
    array = plain_numpy(value)
    source = contiguous_numpy(array)
    steps = [stride for n, stride in zip(array.shape, array.strides) if n > 1]
    if not array.dtype.isnative or any(step < 0 or step % array.itemsize for step in steps):
        return source
    source = source if array.flags.c_contiguous else _strided_numpy(array)
    return source._replace(space="cpu", start=array.ctypes.data)


def contiguous_numpy(array: Any) -> Source:
    meta = tensor_meta(array.dtype.name, array.shape, None)

    def copy_to(buffer: Memory, offset: int) -> None:
        plain = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
        buffer.write(offset, plain.reshape(-1).view("u1"))

    space = "cpu", array.ctypes.data, meta, array.strides, array.dtype.isnative
    return Source(array.nbytes, meta, copy_to, space, item_size=array.itemsize)


def _strided_numpy(array: Any) -> Source:
    import numpy

    shape, item_size = array.shape, array.itemsize
    strides = [stride // item_size for stride in array.strides]
    size = n_spanned(shape, strides) * item_size

    def copy_to(buffer: Memory, offset: int) -> None:
        buffer.write(offset, (ctypes.c_char * size).from_address(array.ctypes.data))

    def scatter(data: bytearray, offset: int) -> None:
        numpy.ndarray(shape, array.dtype, data, offset, array.strides)[...] = array

    n_used = _n_used_if_gaps(shape, strides)
    gaps = Gaps(n_used * item_size, scatter, lambda: contiguous_numpy(array)) if n_used else None
    meta = tensor_meta(array.dtype.name, shape, strides)
    return Source(size, meta, copy_to, None, item_size=item_size, gaps=gaps)


def _from_shared(memory: Memory) -> Source:
    def copy_to(buffer: Memory, offset: int) -> None:
        for done in range(0, memory.size, _CHUNK_SIZE):
            buffer.write(offset + done, memory.read(done, min(_CHUNK_SIZE, memory.size - done)))

    if not isinstance(memory, (Buffer, Entry)):  # a frame, which shares nothing with others
        layout, meta = memory._layout(), ""
        if getattr(memory, "dtype", None):
            meta = format_meta(layout.dtype.name, layout.shape, layout.strides)
        return Source(memory.size, meta, copy_to, id(memory), item_size=layout.item_size)
    meta = memory.meta if isinstance(memory, Entry) else ""
    whole = Buffer(memory._handle)  # type: ignore[arg-type]
    space = whole._daemon, whole.id
    item_size = 1
    with contextlib.suppress(ValueError):  # a type that this version does not know
        item_size = memory._layout().item_size
    return Source(memory.size, meta, copy_to, space, memory._offset, item_size)


def view_of_bytes(data: Any) -> memoryview:
    """For a value that has turned out to be of no other kind."""
    try:
        return memoryview(data)
    except TypeError:
        raise TypeError(
            f"expected a tensor, an array or bytes, not {type(data).__name__}"
        ) from None


def from_bytes(data: Any, meta: str = "") -> Source:
    def copy_to(buffer: Memory, offset: int) -> None:
        buffer.write(offset, data if memoryview(data).c_contiguous else bytes(data))

    return Source(view_of_bytes(data).nbytes, meta, copy_to, id(data))


def _describe(value: Any) -> Source:
    torch = sys.modules.get("torch")
    if isinstance(value, Memory):
        return _from_shared(value)
    if torch is not None and isinstance(value, torch.Tensor):
        return from_torch(value)
    if hasattr(value, "__array__"):
        return _from_numpy(value)
    return from_bytes(value)


def describe(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None) -> dict[str, Source]:
    """Checks every value. The result keeps them alive, so that no address is used twice."""
    if not hasattr(tensors, "items"):
        raise TypeError(
            "what is published must be a module, or a mapping of keys to tensors, arrays or bytes, "
            f"not {type(tensors).__name__}"
        )
    sources = {}
    for key, value in tensors.items():
        try:
            sources[key] = _describe(value)
        except TypeError as error:
            raise TypeError(f"cannot publish {key!r}: {error}") from None
    if metadata is not None:
        sources[METADATA_KEY] = from_metadata(metadata)
    return sources


def from_metadata(metadata: Mapping[str, str]) -> Source:
    if not all(isinstance(text, str) for item in metadata.items() for text in item):
        raise TypeError("metadata must map strings to strings")
    text = compact_json(dict(metadata))
    return from_bytes(b"", text) if len(text) <= META_MAX else from_bytes(text.encode())
