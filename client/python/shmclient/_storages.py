# SPDX-License-Identifier: MIT
"""A set's tensors for one module: entries that overlap are views of one storage again."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple

import torch

from . import _copies, _publish, _values
from ._dtypes import torch_dtype
from ._memory import entry_in
from ._modules import BUFFER, PARAMETER, Slot, records_in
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


class Storages:
    def __init__(self, weights: Set) -> None:
        self._weights = weights
        self.entries = {k: entry for k, entry in weights.items() if k != _publish.METADATA_KEY}
        self.records = records_in(weights._all_metadata())
        self._private = {key for key, record in self.records.items() if record.get("private")}
        self._renewed: set[str] = set()
        self._made: dict[_Range, torch.Tensor] = {}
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

    def keep_renewed(self, keys: Iterable[str]) -> None:
        """As copies that each resume renews."""
        self._renewed.update(keys)

    def is_tensor(self, key: str) -> bool:
        entry = self.entries[key]
        return entry.dtype is not None or entry.meta.startswith('{"kind":"')

    def tensor(self, key: str) -> torch.Tensor:
        entry, record = self.entries[key], self.records.get(key, {})
        layout, dtype = entry._layout(), torch_dtype(entry._layout(), entry)
        if entry.size == 0:
            device = "cpu" if record.get("host") else tensor_of(entry).device
            return torch.empty(layout.array_shape, dtype=dtype, device=device)

        where = self._ranges[key]
        is_private = not self._private.isdisjoint(where.keys)
        is_moved = entry.device != "host" and bool(record.get("host"))
        is_renewed = is_moved or not self._renewed.isdisjoint(where.keys)
        # torch_npu keeps a shape with each storage, so a tensor without views gets a matching one.
        if not (is_private or is_renewed) and self._has_one_tensor(where):
            if where not in self._made:
                self._made[where] = _copies.untraced(tensor_of(entry))
            return _with_strides(self._made[where], record.get("strides"))

        if where not in self._made:
            data = where.bytes_in(self._weights)
            if is_private or is_renewed:
                data = data.to("cpu" if is_moved else data.device, copy=True)
            self._made[where] = data
            if is_renewed and not is_private:
                storage = self._made[where].untyped_storage()
                self._follow(storage, functools.partial(_copy_again, where))
        start = entry.offset - where.offset
        if start % layout.item_size:
            raise ValueError(f"is not aligned for {dtype} in the set")
        tensor = self._made[where][start : start + entry.size].view(dtype)
        shape = layout.array_shape
        tensor = tensor.as_strided(shape, layout.strides) if layout.strides else tensor.view(shape)
        return _with_strides(tensor, record.get("strides"))

    def _has_one_tensor(self, where: _Range) -> bool:
        return len({(self.entries[key].offset, self.entries[key].meta) for key in where.keys}) == 1

    def follow_attributes(self, key: str, tensor: torch.Tensor) -> None:
        self._follow(tensor, functools.partial(_set_numbers_again, key))

    def _follow(self, value: object, update: Callable[[Any, Set, Any], None]) -> None:
        self._followers.append((weakref.ref(value), update))

    def watch(self, root: torch.nn.Module, slots: Iterable[Slot]) -> None:
        """Tells resume() what the module holds, once it does."""
        dependants = getattr(self._weights._handle, "notes", None)
        if dependants is None:
            return
        dependants.note_model(root)
        if self._followers:
            dependants.followers.append(functools.partial(_update, self._followers))
        for slot in slots:
            dependants.slots[slot.module].discard(slot.name)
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
    records = records_in(weights._all_metadata()) if followers else {}
    for reference, update in followers:
        if (value := reference()) is not None:
            update(value, weights, records)
    return bool(followers)


def _copy_again(where: _Range, storage: Any, weights: Set, records: Any) -> None:
    own = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    own.copy_(where.bytes_in(weights))


def _set_numbers_again(key: str, tensor: torch.Tensor, weights: Set, records: Any) -> None:
    """A scale, say, belongs to the version that the tensor shows."""
    attributes = records.get(key, {}).get("attributes", {})
    vars(tensor).update({k: v for k, v in attributes.items() if not isinstance(v, list)})
