# SPDX-License-Identifier: MIT
"""What goes into a frame: its size, its meta, and the way to copy a value there once."""

from __future__ import annotations

import errno
import functools
import json
import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Callable, NamedTuple, Union

from . import _native, _publish
from ._dtypes import DTYPES, compact_json, parse_meta
from ._errors import Error
from ._memory import Memory

Meta = Union[bytes, bytearray, memoryview, str, Mapping[str, Any], None]

_TENSOR_KEYS = ("dtype", "strided_dtype", "shape", "strides")


class Payload(NamedTuple):
    size: int
    meta: bytes
    copy_to: Callable[[Memory], object] | None = None


def encode_meta(meta: Meta, tensor: bytes = b"") -> bytes:
    """tensor is the JSON of a dtype and shape, if the frame has them."""
    if meta is None:
        encoded = tensor
    elif isinstance(meta, Mapping):
        if tensor and any(key in meta for key in _TENSOR_KEYS):
            raise ValueError(f"the meta's keys {', '.join(_TENSOR_KEYS)} describe the array")
        encoded = compact_json({**json.loads(tensor or b"{}"), **meta}).encode()
    elif tensor:
        raise TypeError("an array's meta is JSON, with its dtype and shape: give meta as a dict")
    else:
        encoded = meta.encode() if isinstance(meta, str) else bytes(memoryview(meta))
    if len(encoded) > _native.FRAME_META_MAX:
        raise Error(
            errno.E2BIG,
            f"the meta has {len(encoded)} bytes, and a frame's holds {_native.FRAME_META_MAX}",
        )
    return encoded


def _common_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        return DTYPES[dtype].common_name if dtype in DTYPES else dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).rpartition(".")[2]
    import numpy

    if not numpy.dtype(dtype).isnative:
        raise TypeError(f"frames have the machine's byte order, and {dtype} does not")
    return str(numpy.dtype(dtype).name)


@functools.lru_cache(maxsize=256)
def _describe_array(dtype: Any, shape: tuple[int, ...]) -> Payload:
    meta = _publish.tensor_meta(_common_name(dtype), shape, None)
    layout = parse_meta(meta)
    assert layout is not None
    return Payload(layout.size, meta.encode())


def describe_array(dtype: Any, shape: Iterable[int]) -> Payload:
    return _describe_array(dtype, tuple(map(operator.index, shape)))


def _from_torch(tensor: Any) -> Payload:
    _publish.check_torch(tensor)
    tensor = tensor.detach()

    def copy_to(frame: Memory) -> None:
        if tensor.device.type == "cpu" and frame.device != "host":
            _publish.contiguous_torch(tensor).copy_to(frame, 0)
        elif tensor.numel():
            from .torch import tensor as view_of

            view_of(frame).copy_(tensor)

    return describe_array(tensor.dtype, tensor.shape)._replace(copy_to=copy_to)


def _from_numpy(value: Any) -> Payload:
    array = _publish.plain_numpy(value)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")

    def copy_to(frame: Memory) -> None:
        if frame.device == "host":
            sys.modules["numpy"].asarray(frame).view(dtype)[...] = array
        else:
            _publish.contiguous_numpy(array).copy_to(frame, 0)

    return describe_array(dtype, array.shape)._replace(copy_to=copy_to)


def _from_shared(memory: Memory) -> Payload:
    def copy_to(frame: Memory) -> None:
        if memory.device == "host":
            frame.write(0, memory._bytes())
        elif frame.device == "host":
            memory.read_into(0, frame._bytes())
        else:
            frame.write(0, memory.read())

    meta = getattr(memory, "meta", b"")
    return Payload(memory.size, meta.encode() if isinstance(meta, str) else meta, copy_to)


def _from_bytes(data: Any) -> Payload:
    view = _publish.view_of_bytes(data)
    return Payload(
        view.nbytes, b"", lambda frame: frame.write(0, view if view.c_contiguous else bytes(view))
    )


def describe(value: Any, meta: Meta) -> Payload:
    """A frame or an entry keeps its own meta, unless it is no tensor and another is given."""
    if isinstance(value, Memory):
        payload = _from_shared(value)
        if meta is not None and getattr(value, "dtype", None) is None:
            payload = payload._replace(meta=b"")
    elif isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        payload = _from_torch(value)
    elif hasattr(value, "__array__"):
        payload = _from_numpy(value)
    else:
        payload = _from_bytes(value)
    return payload._replace(meta=encode_meta(meta, payload.meta))
