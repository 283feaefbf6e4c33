# SPDX-License-Identifier: MIT
"""PyTorch tensors over shared memory. PyTorch is imported by the first call."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Callable

from . import _dtypes, _native, _npu, _publish
from ._allocator import allocate_in, empty_cache
from ._connection import Connection
from ._errors import Error
from ._memory import Entry, Memory, entry_in
from ._sets import Set

if TYPE_CHECKING:
    import torch

__all__ = ["allocate_in", "attach", "empty_cache", "entry", "state_dict", "tensor", "weights"]

_DLPACK_UINT8 = (1, 8, 1)
_DLPACK_FIRST_SMALL_FLOAT = 7


def tensor(memory: Memory) -> torch.Tensor:
    """A view of an entry or buffer, on its device. What is no tensor comes as bytes.

    PyTorch has no read-only tensors. Writing to a read-only one kills the process on host, faults
    on CUDA, and changes it for every reader on Ascend.
    """
    view = memory._view()
    return _maker(memory)(memory, memory._layout(), view)


def _maker(first: Memory) -> Callable[[Memory, _dtypes.Layout, _native.View], torch.Tensor]:
    """Looks up once what holds for every entry of the same set."""
    from torch.utils.dlpack import from_dlpack

    device, is_traced = first.__dlpack_device__(), first._watch()
    if is_traced:
        from ._copies import Traced

    def make(memory: Memory, layout: _dtypes.Layout, view: _native.View) -> torch.Tensor:
        dtype = _dtypes.torch_dtype(layout, memory)
        # torch_npu and older versions of PyTorch have float8, but do not take it through DLPack.
        is_small = layout.dtype.dlpack_code >= _DLPACK_FIRST_SMALL_FLOAT
        dlpack_type = _DLPACK_UINT8 if is_small else layout.dlpack_type
        assert dlpack_type is not None
        capsule = view.to_dlpack(device, dlpack_type, False)
        try:
            result = from_dlpack(capsule)
        except (BufferError, ImportError, RuntimeError) as error:
            if memory.device.startswith("ascend:"):
                raise Error(errno.EOPNOTSUPP, f"{_npu.DLPACK_NEEDS} ({error})") from error
            raise
        result = result.view(dtype) if is_small else result
        if is_traced:
            result.__class__ = Traced
        return result

    return make


def state_dict(entries: Mapping[str, Entry]) -> dict[str, torch.Tensor]:
    """A set's tensors without a copy, for load_state_dict(..., assign=True).

    Entries that are no tensors are left out.
    """
    result, make, is_one_set = {}, None, isinstance(entries, Set)
    for key, found in entries.items():
        if layout := found._tensor():
            make = make if make and is_one_set else _maker(found)
            result[key] = make(found, layout, found._view_as(layout))
    return result


def attach(
    module: torch.nn.Module,
    weights: Set,
    *,
    private: Iterable[str] = (),
    unused: Iterable[str] = (),
    adapt: bool = False,
) -> None:
    """Points a module's parameters, buffers and tensor attributes at a set, without a copy.

    The module may have been built on "meta". If anything does not fit, this fails with EXDEV, names
    it, and changes nothing.

    private has the keys of tensors that are written at run time, besides those that publish() was
    given: the module gets its own copy of them. unused has keys of the set that the module need
    have no place for. In both, "*" stands for any text. With adapt, the module takes the set's
    shapes and dtypes, gains the parameters and buffers that only the set has, and loses those that
    it lacks.
    """
    from . import _attach

    _attach.attach(module, weights, private, unused, adapt)


def weights(model: object) -> Set:
    """The set that a module was attached to, or one in it, or a component of a pipeline."""
    from . import _attach

    return _attach.set_of(model)


def entry(c: Connection, shared: torch.Tensor) -> Entry:
    """A tensor from allocate_in() as an entry, which goes through a queue without a copy.

    Waits for the work that is queued on the card. The entry keeps the memory alive, but within the
    block PyTorch reuses that of a deleted tensor.
    """
    source = _publish.from_torch(shared)
    if not source.address:
        raise TypeError("only a plain tensor on a card, with some data, can be shared in place")
    token, offset = _native.torch_export(source.address)
    buffer = c.import_buffer(token)
    _native.wait(buffer._handle)
    return entry_in(buffer, "", offset, source.size, source.meta)
