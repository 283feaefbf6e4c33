# SPDX-License-Identifier: MIT
"""Element types, and the meta text that describes a tensor."""

from __future__ import annotations

import functools
import json
import math
import struct
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from typing_extensions import TypeGuard


class DType(NamedTuple):
    name: str  # safetensors'
    common_name: str  # NumPy's, ml_dtypes' and PyTorch's
    bits: int
    dlpack_code: int
    format: str  # the buffer protocol's; an unsigned integer where that has no such type


# NumPy makes "q" another type than its own int64 where a long has 64 bits.
_INT64 = "l" if struct.calcsize("l") == 8 else "q"
# By DLPack's code. Any other type is its bit pattern.
_ARRAY_KINDS = {0: "i", 2: "f", 5: "c", 6: "b"}

DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("BOOL", "bool", 8, 6, "?"),
        DType("U8", "uint8", 8, 1, "B"),
        DType("U16", "uint16", 16, 1, "H"),
        DType("U32", "uint32", 32, 1, "I"),
        DType("U64", "uint64", 64, 1, _INT64.upper()),
        DType("I8", "int8", 8, 0, "b"),
        DType("I16", "int16", 16, 0, "h"),
        DType("I32", "int32", 32, 0, "i"),
        DType("I64", "int64", 64, 0, _INT64),
        DType("F16", "float16", 16, 2, "e"),
        DType("F32", "float32", 32, 2, "f"),
        DType("F64", "float64", 64, 2, "d"),
        DType("C64", "complex64", 64, 5, "Zf"),
        DType("C128", "complex128", 128, 5, "Zd"),  # safetensors has no name for it
        DType("BF16", "bfloat16", 16, 4, "H"),
        DType("F8_E4M3", "float8_e4m3fn", 8, 10, "B"),
        DType("F8_E4M3FNUZ", "float8_e4m3fnuz", 8, 11, "B"),
        DType("F8_E5M2", "float8_e5m2", 8, 12, "B"),
        DType("F8_E5M2FNUZ", "float8_e5m2fnuz", 8, 13, "B"),
        DType("F8_E8M0", "float8_e8m0fnu", 8, 14, "B"),
        DType("F6_E2M3", "", 6, 15, "B"),
        DType("F6_E3M2", "", 6, 16, "B"),
        DType("F4", "float4_e2m1fn_x2", 4, 17, "B"),
    )
}
BY_COMMON_NAME = {dtype.common_name: dtype for dtype in DTYPES.values() if dtype.common_name}


class Layout(NamedTuple):
    """A tensor as its meta describes it, and as the array of whole bytes that others see."""

    dtype: DType
    shape: tuple[int, ...]
    size: int
    array_shape: tuple[int, ...]
    item_size: int
    dlpack_type: tuple[int, int, int] | None
    strides: tuple[int, ...] | None = None  # in the array's items; None if it is contiguous

    @property
    def typestr(self) -> str:
        """The array interfaces' name for the buffer protocol's type."""
        order = "|" if self.item_size == 1 else "<" if sys.byteorder == "little" else ">"
        return f"{order}{_ARRAY_KINDS.get(self.dtype.dlpack_code, 'u')}{self.item_size}"


def _lay_out(dtype: DType, shape: tuple[int, ...]) -> Layout:
    size, odd_bits = divmod(math.prod(shape) * dtype.bits, 8)
    if odd_bits:
        raise ValueError(f"{dtype.name} of shape {list(shape)} is no whole number of bytes")
    if dtype.bits >= 8:
        return Layout(
            dtype, shape, size, shape, dtype.bits // 8, (dtype.dlpack_code, dtype.bits, 1)
        )
    # PyTorch keeps two to an element, along the last dimension.
    if dtype.bits == 4 and shape[-1] % 2 == 0:
        pairs = (*shape[:-1], shape[-1] // 2)
        return Layout(dtype, shape, size, pairs, 1, (dtype.dlpack_code, 4, 2))
    return Layout(dtype, shape, size, (size,), 1, None)


def n_spanned(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of items from an array's first to its last."""
    return 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides))


def _with_strides(layout: Layout, strides: object) -> Layout:
    if not _are_counts(strides) or len(strides) != len(layout.shape) or not layout.dlpack_type:
        raise ValueError(f"{strides} are no strides for {layout.dtype.name} {list(layout.shape)}")
    size = n_spanned(layout.array_shape, strides) * layout.item_size
    return layout._replace(size=size, strides=tuple(strides))


def _are_counts(values: object) -> TypeGuard[list[int]]:
    return isinstance(values, list) and all(type(n) is int and n >= 0 for n in values)


def plain_bytes(size: int) -> Layout:
    return _lay_out(DTYPES["U8"], (size,))


@functools.lru_cache(maxsize=4096)
def parse_meta(meta: str) -> Layout | None:
    """None for free text. ValueError for what claims to be a tensor and cannot be one."""
    try:
        fields = json.loads(meta)
        is_strided = "strided_dtype" in fields
        name, shape = fields["strided_dtype" if is_strided else "dtype"], fields["shape"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    if not isinstance(name, str) or not isinstance(shape, list):
        return None
    if name not in DTYPES:
        raise ValueError(f"the dtype {name!r} is unknown")
    if not _are_counts(shape):
        raise ValueError(f"{shape} is not a shape")
    layout = _lay_out(DTYPES[name], tuple(shape))
    return _with_strides(layout, fields.get("strides")) if is_strided else layout


def tensor_in(meta: str, size: int, owner: str) -> Layout | None:
    """parse_meta() for memory of that size."""
    try:
        tensor = parse_meta(meta)
    except ValueError as error:
        raise ValueError(f"{owner}: {error}") from None
    if tensor and tensor.size != size:
        raise ValueError(f"{owner} has {size} bytes, but {meta!r} needs {tensor.size}")
    return tensor


def format_meta(dtype: str, shape: Sequence[int], strides: Sequence[int] | None = None) -> str:
    """With strides there is no "dtype", so that a client that does not know them sees bytes."""
    if strides is None:
        return compact_json({"dtype": dtype, "shape": list(shape)})
    return compact_json({"strided_dtype": dtype, "shape": list(shape), "strides": list(strides)})


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def torch_dtype(layout: Layout, owner: object) -> Any:
    torch = sys.modules["torch"]
    dtype = getattr(torch, layout.dtype.common_name, None)
    if dtype is None or layout.dlpack_type is None:
        raise TypeError(
            f"PyTorch {torch.__version__} has no type for {owner!r}, which is "
            f"{layout.dtype.name} of shape {list(layout.shape)}"
        )
    return dtype
