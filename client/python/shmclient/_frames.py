# SPDX-License-Identifier: MIT
"""Frames: one slot of a channel, from when it is acquired or received until it is given up."""

from __future__ import annotations

import errno
import operator
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native, _payloads, _streams
from ._dtypes import Layout, format_meta, tensor_in
from ._errors import from_errno
from ._memory import NO_ORDER, Described

if TYPE_CHECKING:
    from ._channels import Channel

# Each stands in for a frame's Handle, and says at every use what became of it.
_SENT = _native.failed_buffer(errno.EBADF, "the frame has been sent")
_RELEASED = _native.failed_buffer(errno.EBADF, "the frame has been released")
_PASSED = _native.failed_buffer(
    errno.EBADF,
    "the frame was released when its loop went on to the next: "
    "keep a view of it, or take frames with receive()",
)


class Frame(Described):
    """An array if its meta has a dtype and shape, else bytes.

    It ends with release(), a with block or garbage collection, and its slot is free once its views
    have gone too. A with block sends an acquired frame, unless it ends by an exception.
    """

    __slots__ = (
        "_device",
        "_local",
        "_meta",
        "_n_skipped",
        "_sender",
        "_sequence",
        "_streams",
    )

    def __init__(self, channel: Channel, to_send: bool, wait: int) -> None:
        self._handle, self._size, self._meta, self._sequence, self._n_skipped = _native.take_frame(
            channel._handle, to_send, wait
        )
        self._offset = 0
        self._device, self._local = channel.device, channel._local
        # Only until it is sent, and so that the channel stays open for that.
        self._sender = channel if to_send else None
        self._streams = None
        if channel._waits_for_work:
            self._streams = self._handle.notes = _streams.Streams(self._device, self._local)

    @property
    def size(self) -> int:
        """In bytes. That of an acquired frame can be set, up to the channel's slot_size."""
        return self._size

    @size.setter
    def size(self, size: int) -> None:
        self._size = self._check_acquired()._check_size(operator.index(size))

    @property
    def meta(self) -> bytes:
        """Up to 256 bytes. An acquired frame takes bytes, text, or a dict, which becomes JSON.

        An array's meta is JSON with its dtype and shape, and a dict is added to those.
        """
        return self._meta

    @meta.setter
    def meta(self, meta: _payloads.Meta) -> None:
        self._check_acquired()
        self._meta = _payloads.encode_meta(meta, self._array_meta())

    @property
    def sequence(self) -> int:
        """From 1; 0 until it is sent."""
        return self._sequence

    @property
    def n_skipped(self) -> int:
        """The frames that a receiver with latest=True passed over just before."""
        return self._n_skipped

    @property
    def stream(self) -> int | None:
        """On a card, what sending or releasing waits for: a stream or its handle, or 0 for all.

        By default it is PyTorch's current stream, or all if the frame has met any other.
        """
        return self._streams.chosen if self._streams else None

    @stream.setter
    def stream(self, stream: Any) -> None:
        if self._streams:
            self._streams.chosen = None if stream is None else _streams.handle_of(stream)

    @property
    def address(self) -> int:
        """A device address on an accelerator. Valid until the frame is sent or released."""
        self._note_stream()
        return _native.frame_address(self._handle)

    @property
    def device(self) -> str:
        return self._device

    @property
    def read_only(self) -> bool:
        return self._sender is None

    def send(self) -> None:
        """After a failure the frame is still there.

        On the host, views that remain become read-only pages, so a write through one kills this
        process. A card cannot arrange that, and there such a write changes the slot.
        """
        self._check_acquired()
        self._tensor()
        self._sequence = _native.frame_send(self._handle, self._size, self._meta)
        self._end(_SENT)

    def release(self) -> None:
        """An acquired frame is not sent."""
        self._end(_RELEASED)

    def __enter__(self) -> Frame:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if kind is None and self._sender is not None:
                self.send()
        finally:
            self.release()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a frame cannot be pickled: send it on a channel, or copy it with read()")

    def __repr__(self) -> str:
        state = ", sent" if self._handle is _SENT else ", released" if self._has_ended() else ""
        name = f" {self._sequence}" if self._sequence else ""
        return f"<shmclient.Frame{name} of {self._size} bytes{state}>"

    def _has_ended(self) -> bool:
        return self._handle in (_SENT, _RELEASED, _PASSED)

    def _end(self, successor: _native.Handle) -> None:
        if not self._has_ended():
            self._handle = successor
        self._sender = None

    def _pass(self) -> None:
        self._end(_PASSED)

    def _check_acquired(self) -> Channel:
        if self._sender is not None:
            return self._sender
        if self._handle and self._handle.failure:
            raise from_errno(*self._handle.failure)
        raise from_errno(errno.EACCES, "a frame that was received is read-only")

    def _array_meta(self) -> bytes:
        """The part of the meta that has the dtype and shape, if they fit."""
        try:
            found = self._tensor()
        except ValueError:
            return b""
        return format_meta(found.dtype.name, found.shape, found.strides).encode() if found else b""

    def _tensor(self) -> Layout | None:
        if not self._meta:
            return None
        return tensor_in(self._meta.decode(errors="replace"), self._size, f"frame {self._sequence}")

    def _local_device(self) -> int:
        return self._local

    def _note_stream(self) -> None:
        if self._streams:
            self._streams.add(self._streams.current())

    def _view(self) -> _native.View:
        self._note_stream()
        return super()._view()

    def _order(self, stream: object) -> None:
        if not self._streams:
            return
        consumer = self._streams.from_dlpack(stream)
        writes_elsewhere = self._sender is not None and self._streams.has_others_than(consumer)
        if writes_elsewhere and stream != NO_ORDER:
            _native.frame_wait(self._handle)
        self._streams.add(consumer)
