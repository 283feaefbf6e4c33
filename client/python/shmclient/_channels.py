# SPDX-License-Identifier: MIT
"""One end of a channel: waiting for slots and frames, in a thread or in asyncio."""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

from . import _native, _payloads
from ._arguments import FOREVER, usec
from ._errors import Error, SenderClosedError, WouldBlockError
from ._frames import Frame
from ._payloads import Meta, Payload

_FOREVER_USEC = usec(FOREVER)


class Channel:
    """It ends with close(), a with block or garbage collection. Any thread may use it.

    Calls that wait release the GIL, Ctrl-C ends them, and they raise WouldBlockError when wait runs
    out. Cancelling an asynchronous one loses neither a frame nor a slot.

    A for loop, or async for, gives the frames up to the sender's close. It releases each before it
    waits for the next, so only a view keeps one for longer.
    """

    _handle: _native.Handle | None = None

    def __init__(
        self, opened: tuple[_native.Handle, int, int, str, int], name: str, no_sync: bool
    ) -> None:
        self._handle, self._slot_size, self._n_slots, self._device, self._local = opened
        self._name = name
        self._waits_for_work = self._device != "host" and not no_sync
        # For each thread or task, the frame that its loop is at.
        self._loops: weakref.WeakKeyDictionary[Any, weakref.ref[Frame]] = (
            weakref.WeakKeyDictionary()
        )

    @property
    def name(self) -> str:
        return self._name

    @property
    def slot_size(self) -> int:
        return self._slot_size

    @property
    def n_slots(self) -> int:
        return self._n_slots

    @property
    def device(self) -> str:
        return self._device

    def fileno(self) -> int:
        """Readable when acquire() or receive() would not wait. Only poll it."""
        return _native.channel_fd(self._handle)

    def acquire(
        self,
        wait: float = FOREVER,
        *,
        dtype: Any = None,
        shape: int | Iterable[int] | None = None,
    ) -> Frame:
        """A frame to fill. It waits for a free slot, and for a first receiver.

        With a shape it is an array, of a dtype as NumPy, PyTorch or safetensors name it, or of
        bytes.
        """
        payload = self._plan(dtype, shape)
        return _fill(Frame(self, True, usec(wait)), payload)

    def send(self, data: Any, wait: float = FOREVER, *, meta: Meta = None) -> int:
        """Copies an array, a tensor, a frame or bytes into a slot, and returns the sequence number.

        The dtype and shape travel in the meta. See Frame.meta for the keyword.
        """
        payload = self._describe(data, meta)
        return _send(Frame(self, True, usec(wait)), payload)

    def receive(self, wait: float = FOREVER) -> Frame:
        """After a sender's last frame comes SenderClosedError, or SenderDiedError once."""
        return Frame(self, False, usec(wait))

    async def acquire_async(
        self,
        wait: float = FOREVER,
        *,
        dtype: Any = None,
        shape: int | Iterable[int] | None = None,
    ) -> Frame:
        payload = self._plan(dtype, shape)
        return _fill(await self._take_async(True, wait), payload)

    async def send_async(self, data: Any, wait: float = FOREVER, *, meta: Meta = None) -> int:
        """Only the wait for a slot is asynchronous, and neither the copy nor a card's stream."""
        payload = self._describe(data, meta)
        return _send(await self._take_async(True, wait), payload)

    async def receive_async(self, wait: float = FOREVER) -> Frame:
        return await self._take_async(False, wait)

    def __iter__(self) -> Channel:
        return self

    def __next__(self) -> Frame:
        thread = threading.current_thread()
        self._leave_frame(thread)
        try:
            frame = Frame(self, False, _FOREVER_USEC)
        except SenderClosedError:
            raise StopIteration from None
        self._loops[thread] = weakref.ref(frame)
        return frame

    def __aiter__(self) -> Channel:
        return self

    async def __anext__(self) -> Frame:
        import asyncio

        self._leave_frame(asyncio.current_task())
        try:
            frame = await self._take_async(False, FOREVER)
        except SenderClosedError:
            raise StopAsyncIteration from None
        self._loops[asyncio.current_task()] = weakref.ref(frame)
        return frame

    def close(self) -> None:
        """The other ends see it at once, and so do calls that wait. Frames and views stay valid."""
        if self._handle is not None:
            with contextlib.suppress(ValueError):  # another thread was quicker
                _native.channel_shutdown(self._handle)
            self._handle = None

    __del__ = close

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Channel:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a channel cannot be pickled or copied: open it again by its name")

    def __repr__(self) -> str:
        state = f"on {self._device}" if self._handle else "closed"
        return f"<shmclient.Channel {self._name!r}, {state}>"

    def _check_size(self, size: int) -> int:
        if not 0 <= size <= self._slot_size:
            raise Error(
                errno.ERANGE,
                f"{size} bytes do not fit into channel {self._name!r}, whose slot_size is "
                f"{self._slot_size}",
            )
        return size

    def _plan(self, dtype: Any, shape: int | Iterable[int] | None) -> Payload | None:
        if shape is None and dtype is not None:
            raise TypeError("a dtype needs a shape")
        if shape is None:
            return None
        lengths = shape if isinstance(shape, Iterable) else (shape,)
        payload = _payloads.describe_array("U8" if dtype is None else dtype, lengths)
        self._check_size(payload.size)
        return payload

    def _describe(self, data: Any, meta: Meta) -> Payload:
        payload = _payloads.describe(data, meta)
        self._check_size(payload.size)
        return payload

    def _leave_frame(self, looper: object) -> None:
        """The loop's variable would otherwise keep the slot that the loop is about to wait for."""
        reference = self._loops.get(looper)
        frame = reference() if reference else None
        if frame is not None:
            frame._pass()

    async def _take_async(self, to_send: bool, wait: float) -> Frame:
        """Nothing is awaited once a frame is taken, so no cancellation can lose it."""
        import asyncio

        loop = asyncio.get_running_loop()
        deadline = loop.time() + usec(wait) / 1e6
        # Other tasks get their turn even if frames are always ready.
        await asyncio.sleep(0)
        while True:
            try:
                return Frame(self, to_send, 0)
            except WouldBlockError:
                if loop.time() >= deadline:
                    raise
            await self._readable(None if wait == FOREVER else deadline)

    async def _readable(self, deadline: float | None) -> None:
        import asyncio

        loop, event = asyncio.get_running_loop(), asyncio.Event()
        with contextlib.ExitStack() as stack:
            # After a close() the descriptor stays readable only while the Handle lives.
            stack.callback([self._handle].clear)
            own = os.dup(self.fileno())  # a loop has only one reader for each descriptor
            stack.callback(os.close, own)
            loop.add_reader(own, event.set)
            stack.callback(loop.remove_reader, own)
            if deadline is not None:
                stack.callback(loop.call_at(deadline, event.set).cancel)
            await event.wait()


def _fill(frame: Frame, payload: Payload | None) -> Frame:
    if payload is not None:
        frame._size, frame._meta = payload.size, payload.meta
    return frame


def _send(frame: Frame, payload: Payload) -> int:
    with _fill(frame, payload):
        assert payload.copy_to is not None
        payload.copy_to(frame)
    return frame.sequence
