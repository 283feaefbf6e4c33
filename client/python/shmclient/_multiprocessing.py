# SPDX-License-Identifier: MIT
"""How multiprocessing sends buffers, entries and tensors, where that differs from pickle.

Tensors in shmd stay there, where PyTorch would move the sender's to memory of its own. And what
cannot be imported raises when it is used, because a pool loses a task that raises as it is loaded.
"""

from __future__ import annotations

import errno
import os
import sys
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

from . import _native, _transfer
from ._errors import Error, ForkedError
from ._memory import Buffer, Entry, entry_in

_FORK_WAIT_USEC = 2_000_000


class Parcel:
    """Arrives as the buffer. A pickle has one for all the entries and tensors in a buffer."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = self.buffer
        try:
            sent = _transfer.send(buffer, buffer.no_map)
        except ForkedError:
            own = _transfer.import_inherited(buffer)
            if own is None:
                raise
            sent = _transfer.send(own, buffer.no_map)
        return _receive, (buffer.size, sent)


# A pickler keeps what it has seen alive, and writes it once.
_parcels: weakref.WeakValueDictionary[object, Parcel] = weakref.WeakValueDictionary()


def _parcel(buffer: Buffer) -> Parcel:
    key = buffer._daemon, buffer.id, _native.buffer_info(buffer._handle)[3]
    return _parcels.setdefault(key, Parcel(buffer))


def _receive(size: int, sent: tuple[Any, ...]) -> Buffer:
    try:
        return _transfer.receive(*sent)
    except Error as error:
        sentence = f"the memory that was sent could not be imported: {error.strerror}"
        return Buffer(_native.failed_buffer(error.errno or errno.EIO, sentence), size)


def _entry_around(storage: Any) -> tuple[Any, ...] | None:
    buffer = Buffer._at(storage.data_ptr()) if storage is not None else None
    if buffer is None:
        return None
    return _parcel(buffer), storage.data_ptr() - buffer.address, storage.nbytes()


def _reduce_torch(value: Any) -> Any:
    from . import _copies, _mistakes, _tensors

    if isinstance(value, sys.modules["torch"].UntypedStorage):
        place = _entry_around(value)
        return (_tensors.rebuild_storage, place) if place else NotImplemented
    # Any other kind of tensor pickles its parts, which come back here.
    place = _entry_around(_mistakes.storage_of(value)) if _tensors.is_simple(value) else None
    if place:
        return _tensors.rebuild, (*place, _tensors.describe(value))
    if type(value) is _copies.Traced:
        return _tensors.unchanged, (_copies.untraced(value),)
    return NotImplemented


_previous = getattr(ForkingPickler, "reducer_override", None)


def _reduce(pickler: ForkingPickler, value: Any) -> Any:
    reduced: Any = NotImplemented
    torch = sys.modules.get("torch")
    if isinstance(value, Buffer):
        reduced = Parcel(value).__reduce__()
    elif isinstance(value, Entry):
        reduced = entry_in, (_parcel(value.buffer), value.key, value.offset, value.size, value.meta)
    elif torch and hasattr(torch, "nn") and isinstance(value, (torch.Tensor, torch.UntypedStorage)):
        reduced = _reduce_torch(value)
    return _previous(pickler, value) if reduced is NotImplemented and _previous else reduced


def _before_fork() -> None:
    """A data loader's workers send back the tensors that they inherited."""
    if not hasattr(sys.modules.get("torch"), "nn"):
        return
    # An import that a queue's thread is in the middle of would stay locked in the child.
    if f"{__package__}._copies" in sys.modules:
        from . import _tensors  # noqa: F401
    _native.limit_waits(_FORK_WAIT_USEC)
    try:
        for handle in _native.inheritable_buffers()[: _transfer.TOKENS_MAX]:
            try:
                _transfer.prepare_for_child(Buffer(handle))
            except Error as error:  # the child is refused if it tries to send this one
                if error.errno in (errno.EINTR, errno.ETIMEDOUT):
                    return
    finally:
        _native.limit_waits(0)


def install() -> None:
    """The override comes before the reducers that PyTorch registers, whenever it does so."""
    ForkingPickler.reducer_override = _reduce  # type: ignore[assignment]
    os.register_at_fork(before=_before_fork, after_in_child=_parcels.clear)
