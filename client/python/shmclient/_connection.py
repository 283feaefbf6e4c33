# SPDX-License-Identifier: MIT
"""Connections, and everything that is asked of one."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, NoReturn

from . import _native, _npu
from ._arguments import FOREVER, flags, usec
from ._channels import Channel
from ._errors import Error
from ._memory import Buffer
from ._sets import Set, describe

if TYPE_CHECKING:
    from torch.nn import Module


class HeapInfo(NamedTuple):
    device: str
    max_size: int
    reserved: int  # bytes in segments
    used: int  # the sum of the live buffers' sizes
    n_buffers: int
    uid: int
    gid: int
    mode: int
    guard: bool
    fabric: bool
    trust_readers: bool


class Connection:
    """Any thread may use it. Calls that wait release the GIL, and Ctrl-C ends them.

    A heap is a name, "@DEVICE" for the caller's own heap there, or None for its own heap on the
    default device. shmclient.h describes each option.
    """

    def __init__(self, handle: _native.Handle, daemon: str | None) -> None:
        self._handle: _native.Handle | None = handle
        handle.notes = daemon

    def close(self) -> None:
        """Buffers, sets and channels stay usable, and the socket closes with the last of them."""
        self._handle = None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a connection cannot be pickled or copied: connect again")

    def sync(self) -> None:
        """Drops unused mappings, and returns when the daemon has handled all sent so far."""
        _native.sync(self._handle)

    def explain(self, address: int) -> str:
        """Describes an address in or near one of this process's buffers."""
        return _native.explain(self._handle, address)

    def create_heap(
        self,
        heap: str,
        *,
        device: str | None = None,
        max_size: int = 0,
        mode: int = 0o600,
        owner: str | int | None = None,
        group: str | int | None = None,
        readers: str | Iterable[str | int] = (),
        guard: bool = False,
        fabric: bool = False,
        trust_readers: bool = False,
    ) -> None:
        bits = flags(guard=guard, fabric=fabric, trust_readers=trust_readers)
        owner, group = (None if name is None else str(name) for name in (owner, group))
        _npu.start_for_name(device)
        names = readers if isinstance(readers, str) else " ".join(map(str, readers))
        _native.heap_create(self._handle, heap, bits, max_size, mode, device, owner, group, names)

    def remove_heap(self, heap: str) -> None:
        _npu.start_for_name(heap)
        _native.heap_remove(self._handle, heap)

    def heap_info(self, heap: str | None = None) -> HeapInfo:
        _npu.start_for_name(heap)
        bits, fields = _native.heap_info(self._handle, heap)
        return HeapInfo(
            *fields,
            guard=bool(bits & _native.GUARD),
            fabric=bool(bits & _native.FABRIC),
            trust_readers=bool(bits & _native.TRUST_READERS),
        )

    def _start_npu_for(self, heap: str | None, bits: int) -> None:
        """Only for memory on such a card, because a process cannot fork afterwards."""
        if _npu.is_unstarted():
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if self.heap_info(heap).device.startswith("ascend:") and not bits & _native.NO_MAP:
                    _npu.start()

    def alloc(
        self,
        size: int,
        *,
        heap: str | None = None,
        label: str | None = None,
        alignment: int = 0,
        wait: float = 0,
        zero: bool = False,
        populate: bool = False,
        dedicated: bool = False,
        no_map: bool = False,
        no_inherit: bool = False,
        no_sync: bool = False,
        guard: bool = False,
        guard_front: bool = False,
        guard_size: int = 0,
    ) -> Buffer:
        """wait is how long to wait for room."""
        bits = flags(zero=zero, populate=populate, dedicated=dedicated, no_map=no_map)
        bits |= flags(guard=guard, guard_front=guard_front, no_inherit=no_inherit, no_sync=no_sync)
        return self._alloc((size,), bits, alignment, guard_size, wait, heap, label)[0]

    def alloc_many(
        self,
        sizes: Iterable[int],
        *,
        heap: str | None = None,
        label: str | None = None,
        alignment: int = 0,
        wait: float = 0,
        zero: bool = False,
        populate: bool = False,
        dedicated: bool = False,
        no_map: bool = False,
        no_inherit: bool = False,
        no_sync: bool = False,
        guard: bool = False,
        guard_front: bool = False,
        guard_size: int = 0,
    ) -> list[Buffer]:
        """Up to 1,024 buffers in one round trip: all or none."""
        bits = flags(zero=zero, populate=populate, dedicated=dedicated, no_map=no_map)
        bits |= flags(guard=guard, guard_front=guard_front, no_inherit=no_inherit, no_sync=no_sync)
        return self._alloc(tuple(sizes), bits, alignment, guard_size, wait, heap, label)

    def _alloc(
        self,
        sizes: tuple[int, ...],
        bits: int,
        alignment: int,
        guard_size: int,
        wait: float,
        heap: str | None,
        label: str | None,
    ) -> list[Buffer]:
        self._start_npu_for(heap, bits)
        handles = _native.alloc(
            self._handle, sizes, bits, alignment, guard_size, usec(wait), heap, label
        )
        return [Buffer(handle) for handle in handles]

    def import_buffer(
        self,
        token: str,
        *,
        device: str | None = None,
        read_only: bool = False,
        populate: bool = False,
        no_map: bool = False,
        no_inherit: bool = False,
        no_sync: bool = False,
    ) -> Buffer:
        """A new reference, with the lesser of what the heap, the token and read_only allow."""
        return self.import_many(
            [token],
            device=device,
            read_only=read_only,
            populate=populate,
            no_map=no_map,
            no_inherit=no_inherit,
            no_sync=no_sync,
        )[0]

    def import_many(
        self,
        tokens: Iterable[str],
        *,
        device: str | None = None,
        read_only: bool = False,
        populate: bool = False,
        no_map: bool = False,
        no_inherit: bool = False,
        no_sync: bool = False,
    ) -> list[Buffer]:
        """Up to 1,024 tokens in one round trip: all or none."""
        bits = flags(read_only=read_only, populate=populate, no_map=no_map)
        bits |= flags(no_inherit=no_inherit, no_sync=no_sync)
        tokens = tuple(tokens)
        _npu.start_for_name(device)
        if not no_map and device and device.startswith("ascend:") and _npu.is_unstarted():
            _npu.start()
        elif not no_map and not device and _npu.is_unstarted():
            # A token does not tell its device, but one for a card is refused here, and not used up.
            try:
                return self._import(tokens, bits, "host")
            except Error as error:
                if error.errno != errno.EINVAL:
                    raise
            _npu.start()
        return self._import(tokens, bits, device)

    def _import(self, tokens: tuple[str, ...], bits: int, device: str | None) -> list[Buffer]:
        return [Buffer(h) for h in _native.import_tokens(self._handle, tokens, bits, device)]

    def revoke(self, token: str) -> None:
        """Stops new imports, and leaves existing ones."""
        _native.revoke(self._handle, token)

    def open_channel(
        self,
        name: str,
        *,
        send: bool = False,
        latest: bool = False,
        shared: bool = False,
        slot_size: int = 0,
        n_slots: int = 0,
        heap: str | None = None,
        wait: float = 0,
        populate: bool = False,
        no_sync: bool = False,
    ) -> Channel:
        """A receiver of every frame, of the latest only, or of its share in a pool; or the sender.

        The sender gives slot_size, and has 8 slots by default. wait is how long a receiver waits
        for the channel to exist, and a sender for room.
        """
        bits = flags(send=send, latest=latest, shared=shared, populate=populate, no_sync=no_sync)
        self._start_npu_for(heap, bits)
        return Channel(
            _native.channel_open(self._handle, name, bits, slot_size, n_slots, usec(wait), heap),
            name,
            no_sync,
        )

    def open_set(
        self,
        name: str,
        *,
        heap: str | None = None,
        fingerprint: str | None = None,
        newer_than: int = 0,
        version: int = 0,
        group: str | None = None,
        group_size: int = 0,
        wait: float = 0,
        build: bool = False,
        replace: bool = False,
        writable: bool = False,
        populate: bool = False,
        no_map: bool = False,
        no_inherit: bool = False,
        no_sync: bool = False,
    ) -> Set:
        """The newest version. With replace, or with build if none is suitable, a draft instead.

        version takes exactly that one, while it exists. The group_size drafts that have one group
        appear together when all have been committed.
        """
        kept = flags(writable=writable, no_map=no_map, no_inherit=no_inherit, no_sync=no_sync)
        bits = kept | flags(build=build, replace=replace, populate=populate)
        self._start_npu_for(heap, bits)
        found = Set(
            _native.set_open(
                self._handle,
                name,
                bits,
                newer_than,
                usec(wait),
                heap,
                fingerprint,
                group,
                group_size,
                version,
            ),
            name,
            kept,
        )
        try:
            if found.is_draft:
                found._device = self.heap_info(heap).device
        except BaseException:
            found.close()
            raise
        return found

    def unlink_set(self, name: str, *, heap: str | None = None) -> None:
        """Removes the newest version from view. Its readers keep it."""
        _npu.start_for_name(heap)
        _native.set_unlink(self._handle, heap, name)

    def publish(
        self,
        name: str,
        tensors: Mapping[str, Any] | Module,
        *,
        heap: str | None = None,
        fingerprint: str | None = None,
        metadata: Mapping[str, str] | None = None,
        private: Iterable[str] = (),
        group: str | None = None,
        group_size: int = 0,
        wait: float = 0,
        writable: bool = False,
    ) -> int:
        """Copies a module or a mapping into a new version, and returns its number.

        A mapping has tensors, arrays, entries or bytes. Values that overlap, such as tied weights
        and views, are stored once. private is as for shmclient.torch.attach(). wait is how long to
        wait for another builder, for room, and for the rest of the group (then 25 s by default).
        """
        sources = describe(tensors, metadata, private)
        # No kernel ever learns this draft's addresses.
        with self.open_set(
            name,
            heap=heap,
            fingerprint=fingerprint,
            group=group,
            group_size=group_size,
            wait=wait,
            writable=writable,
            replace=True,
            no_sync=True,
        ) as draft:
            draft._fill(sources)
            draft.commit()
            return draft.version

    def open_or_publish(
        self,
        name: str,
        loader: Callable[[], Mapping[str, Any] | Module],
        *,
        heap: str | None = None,
        fingerprint: str | None = None,
        private: Iterable[str] = (),
        newer_than: int = 0,
        wait: float = FOREVER,
        writable: bool = False,
        no_inherit: bool = False,
        no_sync: bool = False,
    ) -> Set:
        """Opens the set, or else publishes what loader() returns, and opens that.

        Of many processes that race, one runs its loader and the others get the result. If that one
        fails or dies, the next runs its own.
        """
        found = self.open_set(
            name,
            heap=heap,
            fingerprint=fingerprint,
            newer_than=newer_than,
            wait=wait,
            writable=writable,
            no_inherit=no_inherit,
            no_sync=no_sync,
            build=True,
        )
        try:
            if found.is_draft:
                found.add_all(loader(), private=private)
                found.commit()
        except BaseException:
            found.close()
            raise
        return found


def connect(
    address: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    timeout: float | None = None,
) -> Connection:
    """Connects to a path or "@abstract-name"; by default $SHMD_SOCKET, else the usual places.

    name is shown by shmctl. timeout (25 s) runs only while the daemon does not answer at all.
    """
    # Whoever receives a pickled buffer may have another environment and working directory.
    daemon = os.environ.get("SHMD_SOCKET") if address is None else os.fsdecode(address)
    if daemon and not daemon.startswith("@"):
        daemon = os.path.realpath(daemon)
    return Connection(_native.connect(address, name, usec(timeout)), daemon or None)
