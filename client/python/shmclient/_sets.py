# SPDX-License-Identifier: MIT
"""One version of a set, or a draft of the next."""

from __future__ import annotations

import errno
import json
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native, _placement, _publish
from ._arguments import flags, usec
from ._dtypes import format_meta, parse_meta
from ._errors import Error
from ._memory import Buffer, Entry

if TYPE_CHECKING:
    from torch.nn import Module


def describe(
    tensors: Mapping[str, Any] | Module, metadata: Mapping[str, str] | None, private: Iterable[str]
) -> dict[str, _publish.Source]:
    """Checks all that is to be published, before any of it is."""
    if hasattr(sys.modules.get("torch"), "nn") and not isinstance(tensors, Mapping):
        from . import _modules

        module = _modules.as_module(tensors)
        if module is not None:
            return _modules.describe(module, metadata, private)
    if isinstance(tensors, Set) and (metadata is not None or private):
        kept = tensors._all_metadata()
        records = {key: text for key, text in kept.items() if key == _publish.RECORDS_KEY}
        metadata = kept if metadata is None else {**metadata, **records}
    sources = _publish.describe(tensors, metadata)  # type: ignore[arg-type]
    if not private:
        return sources
    from . import _modules

    return _modules.with_records(sources, _modules.records_in(metadata or {}), metadata, private)


class Set(Mapping[str, Entry]):
    """A read-only mapping of key to Entry, in the order in which they were added."""

    def __init__(self, handle: _native.Handle, name: str, kept_flags: int) -> None:
        self._handle: _native.Handle | None = handle
        self._kept_flags = kept_flags
        self._buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self._device: str | None = None  # known for a draft
        self._shown: tuple[int, str] | None = None  # the version that a refused resume left
        self.name = name

    @property
    def version(self) -> int:
        """Above every earlier one of that name; 0 for a draft."""
        return self._identity()[0]

    @property
    def is_draft(self) -> bool:
        return self.version == 0

    @property
    def fingerprint(self) -> str:
        return self._identity()[1]

    @property
    def suspended(self) -> bool:
        return _native.set_info(self._handle)[3]

    @property
    def metadata(self) -> dict[str, str]:
        """The __metadata__ of the safetensors files, or what publish() was given."""
        return {k: text for k, text in self._all_metadata().items() if k != _publish.RECORDS_KEY}

    def _all_metadata(self) -> dict[str, str]:
        entry = self.get(_publish.METADATA_KEY)
        return {} if entry is None else dict(json.loads(entry.meta or entry.read()))

    def __getitem__(self, key: str) -> Entry:
        if not isinstance(key, str):
            raise KeyError(key)
        found = _native.set_find(self._handle, key.encode(errors="surrogatepass"))
        if found is None:
            raise KeyError(key)
        return Entry(key, *found)

    def __iter__(self) -> Iterator[str]:
        return iter(_native.set_keys(self._handle))

    def __len__(self) -> int:
        return _native.set_info(self._handle)[2]

    def alloc(self, size: int) -> Buffer:
        """For a draft: a new, zeroed segment, so make few and large ones."""
        buffer = Buffer(_native.set_alloc(self._handle, size))
        self._buffers.add(buffer)
        return buffer

    def add(
        self, key: str, buffer: Buffer, offset: int = 0, size: int | None = None, meta: str = ""
    ) -> None:
        """For a draft: names a range of one of its buffers; by default all from offset on."""
        size = max(buffer.size - offset, 0) if size is None else size
        _native.set_add(self._handle, key, buffer._handle, offset, size, meta)

    def add_tensor(
        self, key: str, buffer: Buffer, offset: int, dtype: str, shape: Sequence[int]
    ) -> None:
        """Like add(), for a tensor. dtype is one of safetensors' names, such as "BF16"."""
        meta = format_meta(dtype, shape)
        tensor = parse_meta(meta)
        if tensor is None:
            raise TypeError(f"the dtype {dtype!r} is not a string")
        self.add(key, buffer, offset, tensor.size, meta)

    def add_all(
        self,
        tensors: Mapping[str, Any] | Module,
        *,
        metadata: Mapping[str, str] | None = None,
        private: Iterable[str] = (),
    ) -> None:
        """For a draft: adds what Connection.publish() takes.

        Tensors that were made in shmclient.torch.allocate_in(self) stay where they are, unless they
        are private. The rest is copied.
        """
        self._fill(describe(tensors, metadata, private))

    def _fill(self, sources: Mapping[str, _publish.Source]) -> None:
        self._draft_device()
        copied = {
            key: source
            for key, source in sources.items()
            if not (source.address and _native.torch_holds(source.address, self._handle))
        }
        # One buffer, so that a model that cannot fit fails at once. Long metadata has its own.
        parts = [copied]
        if _publish.METADATA_KEY in copied and copied[_publish.METADATA_KEY].size > 0:
            parts.append({_publish.METADATA_KEY: copied.pop(_publish.METADATA_KEY)})

        places, filled = {}, []
        for part in filter(None, parts):
            blocks = _placement.place(part, lambda n: _native.set_footprint(self._handle, n))
            buffer = self.alloc(blocks[-1].offset + blocks[-1].size if blocks else 0)
            filled.append((buffer, blocks))
            places.update({key: (buffer, 0, source) for key, source in part.items()})
            for block in blocks:
                for key, (offset, source) in block.members.items():
                    places[key] = buffer, block.offset + offset, source

        for key, source in sources.items():
            if key in places:
                buffer, offset, placed = places[key]
                self.add(key, buffer, offset, placed.size, placed.meta)
            else:
                _native.torch_add(self._handle, key, source.address, source.size, source.meta)
        for buffer, blocks in filled:
            _placement.copy(buffer, blocks)

    def _identity(self) -> tuple[int, str]:
        actual = _native.set_info(self._handle)[:2]
        return self._shown or actual

    def _draft_device(self) -> str:
        if not self.is_draft or self._device is None:
            raise Error(errno.EINVAL, f"{self!r} is not a draft: open it with replace=True")
        return self._device

    def commit(self, *, keep_views: bool = False) -> None:
        """Atomically turns the draft into the newest version, at the same addresses.

        Unless the draft is writable, writing through an older view would now crash the process. So
        while there is such a view, this fails with EBUSY, unless keep_views says that it is meant.
        In a group it waits for the others, and keeps the draft after ETIMEDOUT and ECANCELED.
        """
        _native.set_commit(self._handle, keep_views or bool(self._kept_flags & _native.WRITABLE))

    def suspend(self) -> None:
        """Lets go of the memory and keeps the addresses. Until resume(), touching a view faults."""
        _native.set_suspend(self._handle)

    def resume(
        self,
        *,
        newer_than: int = 0,
        version: int = 0,
        fingerprint: str | None = None,
        wait: float = 0,
        populate: bool = False,
        keep_copies: bool = False,
    ) -> None:
        """Maps the newest version, or that one, at the same addresses, so that every view shows it.

        The set need not be suspended. Another layout fails with EXDEV and changes nothing. So does
        a PyTorch module that has copied some of the weights, unless keep_copies says that the
        caller will see to those.
        """
        before = self._identity()
        copies = [] if keep_copies else self._copies()
        moves = version != before[0] if version else newer_than >= before[0] or not self.suspended
        if copies and moves:
            raise self._refusal(copies)

        bits = self._kept_flags | flags(populate=populate)
        _native.set_resume(self._handle, bits, newer_than, usec(wait), fingerprint, version)
        self._shown = None
        # Copies may wake with the version that they came from. Only trying tells which is newest.
        if copies and self.version != before[0]:
            self._shown = before
            self.suspend()
            raise self._refusal(copies)
        if self._handle and self._handle.notes:
            self._handle.notes.update(self)

    def fileno(self) -> int:
        """For select and asyncio: readable while there is a newer version to resume() to.

        It is also readable from a stop of shmd until the next resume(). The descriptor is the
        set's: do not read or close it, and take it out of the event loop before closing the set.
        """
        return _native.set_get_fd(self._handle)

    def _copies(self) -> list[str]:
        dependants = getattr(self._handle, "notes", None)
        return dependants.stale() if dependants else []

    def _refusal(self, copies: list[str]) -> Error:
        names = sorted(set(copies))
        return Error(
            errno.EXDEV,
            f"a model has copied weights of set {self.name!r}, and {len(copies)} of its tensors "
            f"would stay old ({', '.join(names[:3])}{', ...' if names[3:] else ''}): open the set "
            "again and rebuild the model, or publish the weights as the model has them",
        )

    def close(self) -> None:
        """Closes the version, or discards the draft, as soon as no entry or view needs it."""
        for buffer in list(self._buffers):
            buffer.release()
        self._handle = None

    def __enter__(self) -> Set:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a set cannot be pickled or copied: open it by name")

    def __repr__(self) -> str:
        if self._handle is None:
            return f"<shmclient.Set {self.name!r}, closed>"
        state = f"version {self.version}" if self.version else "a draft"
        return f"<shmclient.Set {self.name!r}, {state}, entries: {len(self)}>"
