# SPDX-License-Identifier: MIT
"""A set's tensors for one module: entries that overlap are views of one storage again."""

from __future__ import annotations

import functools
import json
import weakref
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple

import torch

from . import _copies, _publish, _values
from ._dtypes import torch_dtype
from ._memory import entry_in
from ._modules import BUFFER, PARAMETER, Slot
from ._placement import overlapping
from ._sets import Set
from .torch import tensor as tensor_of

_ITEM_SIZE_MAX = 16


class _Range(NamedTuple):
    keys: tuple[str, ...]
    offset: int
    size: int

    def bytes_in(self, weights: Set) -> Any:
        whole = entry_in(weights[self.keys[0]].buffer, "", self.offset, self.size, "")
        return _copies.untraced(tensor_of(whole))


def _records(weights: Set) -> dict[str, dict[str, Any]]:
    return dict(json.loads(weights._all_metadata().get(_publish.RECORDS_KEY, "{}")))


class Storages:
    def __init__(self, weights: Set) -> None:
        self._weights = weights
        self.entries = {k: entry for k, entry in weights.items() if k != _publish.METADATA_KEY}
        self.records = _records(weights)
        self._private = {key for key, record in self.records.items() if record.get("private")}
        self._storages: dict[str, torch.UntypedStorage] = {}  # by a range's first key
        self._followers: list[tuple[weakref.ref[Any], Callable[[Any, Set, Any], None]]] = []

        self._ranges: dict[str, _Range] = {}
        for keys in overlapping(
            {k: (e.buffer.id, e.offset, e.size) for k, e in self.entries.items()}
        ):
            start = self.entries[keys[0]].offset // _ITEM_SIZE_MAX * _ITEM_SIZE_MAX
            end = max(self.entries[key].offset + self.entries[key].size for key in keys)
            self._ranges.update(dict.fromkeys(keys, _Range(tuple(keys), start, end - start)))

    def keep_private(self, keys: Iterable[str]) -> None:
        """And with them whatever they overlap, which must see what is written."""
        self._private.update(keys)

    def is_tensor(self, key: str) -> bool:
        entry = self.entries[key]
        return entry.dtype is not None or entry.meta.startswith('{"kind":"')

    def tensor(self, key: str) -> torch.Tensor:
        entry, record = self.entries[key], self.records.get(key, {})
        layout, dtype = entry._layout(), torch_dtype(entry._layout(), entry)
        if entry.size == 0:
            device = "cpu" if record.get("host") else tensor_of(entry).device
            return torch.empty(layout.array_shape, dtype=dtype, device=device)

        storage = self._storage(self._ranges[key])
        offset, misalignment = divmod(entry.offset - self._ranges[key].offset, layout.item_size)
        if misalignment:
            raise ValueError(f"is not aligned for {dtype} in the set")
        tensor = torch.empty(0, dtype=dtype, device=storage.device)
        tensor.set_(storage, offset, layout.array_shape, layout.strides or ())
        return _with_strides(tensor, record.get("strides"))

    def _storage(self, where: _Range) -> torch.UntypedStorage:
        if where.keys[0] not in self._storages:
            data = where.bytes_in(self._weights)
            is_private = not self._private.isdisjoint(where.keys)
            if not data.is_cpu and self.records.get(where.keys[0], {}).get("host"):
                data = data.cpu()
                if not is_private:
                    self._follow(data.untyped_storage(), functools.partial(_copy_again, where))
            elif is_private:
                data = data.clone()
            self._storages[where.keys[0]] = data.untyped_storage()
        return self._storages[where.keys[0]]

    def follow_attributes(self, key: str, tensor: torch.Tensor) -> None:
        self._follow(tensor, functools.partial(_set_numbers_again, key))

    def _follow(self, value: object, update: Callable[[Any, Set, Any], None]) -> None:
        self._followers.append((weakref.ref(value), update))

    def watch(self, slots: Iterable[Slot]) -> None:
        """Tells resume() what the module holds, once it does."""
        dependants = getattr(self._weights._handle, "notes", None)
        if dependants is None:
            return
        if self._followers:
            dependants.followers.append(functools.partial(_update, self._followers))
        for slot in slots:
            dependants.slots.get(slot.module, set()).discard(slot.name)
            is_packed = any(_values.is_packed(leaf) for _, leaf in _values.leaves("", slot.value))
            if is_packed and slot.key not in self._private:
                dependants.packed.setdefault(slot.module, set()).add(slot.name)
            # A module may replace its other tensors as it runs, as it does a rotary table.
            is_weight = slot.role in (PARAMETER, BUFFER) and isinstance(slot.value, torch.Tensor)
            if is_weight and not _copies.is_private(slot.value):
                dependants.note_slot(slot.module, slot.name, slot.value)


def _with_strides(tensor: torch.Tensor, strides: list[int] | None) -> torch.Tensor:
    """Those of dimensions of length 1 move no element, but PyTorch picks kernels by them."""
    if strides is None or len(strides) != tensor.dim():
        return tensor
    kept = [new if n == 1 else old for n, old, new in zip(tensor.shape, tensor.stride(), strides)]
    return tensor.as_strided(tensor.shape, kept)


def _update(followers: list[Any], weights: Set) -> bool:
    """False once there is nothing left to update."""
    followers[:] = [(value, update) for value, update in followers if value() is not None]
    records = _records(weights) if followers else {}
    for reference, update in followers:
        if (value := reference()) is not None:
            update(value, weights, records)
    return bool(followers)


def _copy_again(where: _Range, storage: Any, weights: Set, records: Any) -> None:
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).copy_(where.bytes_in(weights))


def _set_numbers_again(key: str, tensor: torch.Tensor, weights: Set, records: Any) -> None:
    """A scale, say, belongs to the version that the tensor shows."""
    attributes = records.get(key, {}).get("attributes", {})
    vars(tensor).update({k: v for k, v in attributes.items() if not isinstance(v, list)})
