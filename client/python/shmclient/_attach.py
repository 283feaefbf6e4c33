# SPDX-License-Identifier: MIT
"""Points a module at a set. Every new value is made before the first is put in its place."""

from __future__ import annotations

import copy
import errno
import json
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from . import _copies, _mistakes, _values
from ._errors import Error, NotFoundError
from ._modules import (
    ATTRIBUTE,
    BUFFER,
    EXTRA_STATE,
    NON_PERSISTENT,
    PARAMETER,
    Slot,
    as_module,
    matching,
    slots_of,
)
from ._sets import Set
from ._storages import Storages

_N_NAMED_MAX = 20
_GONE = object()
_sets: Any = WeakIdKeyDictionary()  # by module


class _Plan:
    def __init__(self, root: Module, weights: Set, private: Iterable[str], adapt: bool) -> None:
        self.adapt = adapt
        self.modules = dict(root.named_modules(remove_duplicate=False))
        self.slots = list(slots_of(root))
        own = dict(leaf for slot in self.slots for leaf in _values.leaves(slot.key, slot.value))
        self.storages = Storages(weights)
        self.entries, self.records = self.storages.entries, self.storages.records
        self.private = matching("private", private, {*own, *self.entries})
        self.storages.keep_private(self.private)
        # PyTorch 2.8 writes these back unchanged, even in evaluation mode.
        norms = (slot for slot in self.slots if isinstance(slot.module, _InstanceNorm))
        self.storages.keep_renewed(slot.key for slot in norms if slot.name.startswith("running_"))
        # A file has tied weights under one of their keys.
        self.stand_ins = {id(leaf): key for key, leaf in own.items() if key in self.entries}

        self.changes: list[Slot] = []
        self.problems: dict[str, str] = {}
        self.taken: set[str] = set()
        self._made: dict[object, Any] = {}
        self._places: list[object] = []  # of every plain tensor so far

    def add(self, slot: Slot) -> None:
        role = self.records.get(slot.key, {}).get("role", slot.role) if self.adapt else slot.role
        value = self._slot_value(slot, role)
        if value is not slot.value:
            self.changes.append(slot._replace(role=role, value=value))

    def add_the_rest(self, unused: set[str]) -> None:
        """What only the set has. In this order, a value comes before its parts."""
        for key in sorted({*self.entries, *self.records} - unused - {s.key for s in self.slots}):
            path, _, name = key.rpartition(".")
            role, module = self.records.get(key, {}).get("role", PARAMETER), self.modules.get(path)
            is_welcome = self.adapt or role in (ATTRIBUTE, NON_PERSISTENT)
            if module is not None and is_welcome and not hasattr(module, name):
                self.add(Slot(key, module, name, role, None))
        for key in self.entries.keys() - self.taken - unused:
            if self.storages.is_tensor(key) and key.rpartition(".")[0] not in self.problems:
                self.problems.setdefault(key, "is only in the set")

    def _slot_value(self, slot: Slot, role: str) -> Any:
        if slot.key in self.entries or _values.is_leaf(slot.value):
            return self._leaf(slot.key, slot.value, role == PARAMETER, may_go=self.adapt)
        container = self.records.get(slot.key, {}).get("container")
        if container is not None:
            own = {key for key, _ in _values.leaves(slot.key, slot.value)}
            wanted: set[str] = set()
            _values.decode(slot.key, container, wanted.add)
            if own < wanted or (self.adapt and own != wanted):
                return _values.decode(slot.key, container, self._leaf)
        return self._within(slot.key, slot.value)

    def _within(self, key: str, value: Any, outer: tuple[int, ...] = ()) -> Any:
        """The value with other leaves. Containers that have some are copied."""
        if _values.is_leaf(value):
            return self._leaf(key, value)
        old = [] if id(value) in outer else _values.members(value)
        new = {name: self._within(f"{key}.{name}", v, (*outer, id(value))) for name, v in old}
        if all(new[name] is member for name, member in old):
            return value
        if isinstance(value, tuple):
            return getattr(type(value), "_make", type(value))(new.values())
        result = copy.copy(value)
        for name, member in new.items():
            result[name] = member
        return self._made.setdefault(("container", id(value)), result)

    def _leaf(
        self, key: str, old: Any = None, is_parameter: bool = False, may_go: bool = False
    ) -> Any:
        source = key if key in self.entries else self.stand_ins.get(id(old))
        if source is None:
            if key in self.private and not getattr(old, "is_meta", False):
                return old
            if may_go and key not in self.private:
                return _GONE
            self.problems[key] = "is not in the set"
            return old
        self.taken.add(source)
        try:
            return self._make(source, old, is_parameter or isinstance(old, Parameter))
        except (TypeError, ValueError, LookupError) as error:
            self.problems[key] = str(error)
            return old

    def _make(self, key: str, old: Any, is_parameter: bool) -> Any:
        record, first_place = self.records.get(key, {}), len(self._places)
        entry = self.entries[key]
        if entry.dtype is not None:
            new = self.storages.tensor(key)
            self._places.append((entry.address if entry.size else key, record.get("object")))
        elif self.storages.is_tensor(key):
            about = json.loads(entry.meta)
            parts = _values.decode(key, about["parts"], self._leaf)
            if any(problem.startswith(f"{key}.") for problem in self.problems):
                return old
            new = _values.put_together(about["kind"], parts, old)
        else:
            raise TypeError("is no tensor in the set")
        if isinstance(old, _values.State) and isinstance(new, torch.Tensor):
            return _values.State(new)
        if not isinstance(new, torch.Tensor):
            if isinstance(old, torch.Tensor):
                raise TypeError("is no tensor in the set")
            return new
        if not self.adapt:
            _check_fits(old, new)

        kind = self._class_of(record, old, is_parameter)
        tie = entry.meta, tuple(self._places[first_place:]), issubclass(kind, Parameter)
        if tie in self._made:
            self.taken.update(k for k in self._inside(key, record))
            return self._made[tie]
        wants_grad = bool(getattr(old, "requires_grad", False)) and old.is_leaf
        wants_grad &= new.is_floating_point() or new.is_complex()
        wants_grad &= _values.is_wrapper(old) == _values.is_wrapper(new)
        if _values.is_wrapper(new):
            new.requires_grad_(wants_grad)._is_param = is_parameter
            hooks = {k: v for k, v in getattr(old, "__dict__", {}).items() if callable(v)}
            vars(new).update(hooks | vars(new))
            return self._made.setdefault(tie, new)
        new = self._made[tie] = torch.Tensor._make_subclass(kind, new, wants_grad)
        self._give_attributes(key, record, old, new)
        return new

    def _inside(self, key: str, record: dict[str, Any]) -> list[str]:
        """The keys of a tensor's attributes."""
        return [k for k in self.entries if k.startswith(f"{key}.")] if record else []

    def _class_of(self, record: dict[str, Any], old: Any, is_parameter: bool) -> Any:
        name = record.get("class")
        if name is not None and name != _values.class_name(type(old)):
            return _values.find_class(name, Parameter if is_parameter else torch.Tensor)
        keeps_class = _values.is_plain(old) and not is_lazy(old) and type(old) is not _copies.Traced
        if keeps_class and isinstance(old, Parameter) == is_parameter:
            return type(old)
        return Parameter if is_parameter else torch.Tensor

    def _give_attributes(self, key: str, record: dict[str, Any], old: Any, new: Any) -> None:
        published = record.get("attributes", {})
        for name, value in vars(old).items() if _values.is_plain(old) else ():
            if name not in published:
                vars(new)[name] = self._within(f"{key}.{name}", value)
        for name, text in published.items():
            vars(new)[name] = _values.decode(f"{key}.{name}", text, self._leaf)
        if published:
            self.storages.follow_attributes(key, new)


def _check_fits(old: Any, new: torch.Tensor) -> None:
    """A tensor without data takes any precision, as a model is built in the default one."""
    if not isinstance(old, torch.Tensor) or is_lazy(old) or old.shape == (0,):
        return
    if old.shape != new.shape:
        raise ValueError(f"has the shape {list(old.shape)}, but {list(new.shape)} in the set")
    is_precision = old.is_floating_point() and (new.is_floating_point() or new.is_quantized)
    if old.dtype != new.dtype and not (is_precision and (old.is_meta or new.is_quantized)):
        raise ValueError(f"is {old.dtype}, but {new.dtype} in the set")
    if _values.is_wrapper(old) and not _values.is_wrapper(new):
        raise ValueError(f"is a {type(old).__name__}, but a plain tensor in the set")


def _put(slot: Slot) -> None:
    """Past __setattr__() and the registration hooks, which may refuse, or move it to "meta"."""
    module, name = slot.module, slot.name
    value = slot.value.value if isinstance(slot.value, _values.State) else slot.value
    tables: dict[str, Any] = {PARAMETER: module._parameters, ATTRIBUTE: vars(module)}
    tables[BUFFER] = tables[NON_PERSISTENT] = module._buffers
    for table in tables.values():
        if name in table and (value is _GONE or table is not tables[slot.role]):
            del table[name]
    if value is not _GONE:
        tables[slot.role][name] = value
    if slot.role == NON_PERSISTENT and value is not _GONE:
        module._non_persistent_buffers_set.add(name)
    else:
        module._non_persistent_buffers_set.discard(name)


def _put_extra_state(changes: list[Slot], before: list[Slot]) -> None:
    """The module's own code takes it, and may fail."""
    try:
        for slot in changes:
            if slot.role == EXTRA_STATE and slot.value is not _GONE:
                slot.module.set_extra_state(slot.value.value)
    except BaseException:
        for slot in before:
            if slot.role == EXTRA_STATE:
                slot.module.set_extra_state(slot.value.value)
        raise


def _refusal(model: object, weights: Set, problems: dict[str, str], remedy: str) -> Error:
    named = [f"{key!r} {problem}" for key, problem in list(problems.items())[:_N_NAMED_MAX]]
    if len(problems) > len(named):
        named.append(f"and {len(problems) - len(named)} more")
    remedies = {
        "is not in the set": ". Name in private= what the module is to keep as it is",
        "is only in the set": ". Name in unused= what the module does not need",
    }
    remedy = remedy or "".join(text for each, text in remedies.items() if each in problems.values())
    return Error(
        errno.EXDEV,
        f"the {type(model).__name__} does not fit set {weights.name!r}: {'; '.join(named)}{remedy}",
    )


def attach(
    model: object,
    weights: Set,
    private: Iterable[str] = (),
    unused: Iterable[str] = (),
    adapt: bool = False,
    remedy: str = "",
) -> None:
    """remedy ends the refusal, for a caller whose user cannot pass private= or unused=."""
    root = as_module(model)
    if root is None or not isinstance(weights, Set):
        raise TypeError("attach() takes a torch.nn.Module and a Set")
    # Whatever the caller's modes, these are ordinary tensors, which autograd can save.
    with torch.inference_mode(False), torch._C.DisableTorchFunction():
        plan = _Plan(root, weights, private, adapt)
        for slot in plan.slots:
            plan.add(slot)
        plan.add_the_rest(matching("unused", unused, plan.entries))
    if plan.problems:
        raise _refusal(model, weights, plan.problems, remedy)

    _put_extra_state(plan.changes, plan.slots)
    for slot in plan.changes:
        if slot.role != EXTRA_STATE:
            _put(slot)
    plan.storages.watch(root, plan.changes)
    for module in plan.modules.values():
        _mistakes.watch(module)
        _sets[module] = weights


def set_of(model: object) -> Set:
    root = as_module(model)
    for module in () if root is None else root.modules():
        if module in _sets:
            return _sets[module]  # type: ignore[no-any-return]
    raise NotFoundError(errno.ENOENT, f"this {type(model).__name__} has not been attached to a set")
