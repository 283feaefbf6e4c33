# SPDX-License-Identifier: MIT
"""Finds the tensors of a PyTorch module, and describes them for publishing.

Each gets an entry, as in a state_dict(). What a key alone does not tell is in its record, in the
metadata, so that it does not stand in the way of a resume:

    role        "buffer", "non-persistent buffer" or "attribute", unless it is a parameter
    container   the lists and dicts of an attribute
    class       the tensor's, unless that is the usual one for its role
    attributes  the tensor's
    object      the first key of this object, if another object has the same memory
    strides     those that the entry's meta does not keep, as of dimensions of length 1
    private     it is written at run time
    host        it was on the CPU, unlike others
"""

from __future__ import annotations

import contextlib
import errno
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import Module, Parameter

from . import _publish, _values
from ._dtypes import compact_json, parse_meta
from ._errors import Error
from ._placement import overlapping

PARAMETER, BUFFER, NON_PERSISTENT = "parameter", "buffer", "non-persistent buffer"
ATTRIBUTE, EXTRA_STATE = "attribute", "extra state"
_OWN_MEMBERS = frozenset(vars(Module()))


class Slot(NamedTuple):
    key: str
    module: Module
    name: str
    role: str
    value: Any


def as_module(model: object) -> Module | None:
    """A pipeline is no module, but has some among its components."""
    if isinstance(model, Module):
        return model
    components = getattr(model, "components", None)
    if not isinstance(components, Mapping):
        return None
    return torch.nn.ModuleDict({k: v for k, v in components.items() if isinstance(v, Module)})


def slots_of(root: Module) -> Iterator[Slot]:
    """Also those that hold no tensor."""
    for path, module in root.named_modules(remove_duplicate=False):
        for name, role, value in _members(module):
            yield Slot(f"{path}.{name}" if path else name, module, name, role, value)


def _members(module: Module) -> Iterator[tuple[str, str, Any]]:
    for name, parameter in module._parameters.items():
        yield name, PARAMETER, parameter
    for name, value in module._buffers.items():
        yield name, NON_PERSISTENT if name in module._non_persistent_buffers_set else BUFFER, value
    is_quantised = any(kind.__module__.startswith("torch.ao.nn.") for kind in type(module).__mro__)
    for name, member in vars(module).items():
        if is_quantised and name in ("scale", "zero_point") and type(member) in (int, float):
            yield name, ATTRIBUTE, _values.State(member)
        elif name not in _OWN_MEMBERS:
            yield name, ATTRIBUTE, member
    if type(module).get_extra_state is not Module.get_extra_state:
        yield "_extra_state", EXTRA_STATE, _values.State(module.get_extra_state())


def matching(argument: str, patterns: Iterable[str], keys: Collection[str]) -> set[str]:
    """The keys that are named, or lie within what is. A name without "*" must find one."""
    found: set[str] = set()
    for pattern in (patterns,) if isinstance(patterns, str) else patterns:
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))) + r"(\..*)?", re.S)
        matches = list(filter(expression.fullmatch, keys))
        if not matches and "*" not in pattern:
            raise Error(errno.EINVAL, f"{argument}= has {pattern!r}, which is no tensor's key")
        found.update(matches)
    return found


class _Collector:
    def __init__(self) -> None:
        self.sources: dict[str, _publish.Source] = {}
        self.records: dict[str, dict[str, Any]] = {}
        self.on_host: list[str] = []
        # Objects are kept, so that no id is used twice.
        self._first_keys: dict[int, tuple[str, Any]] = {}
        self._objects: dict[object, str] = {}

    def note(self, key: str, field: str, value: object) -> None:
        self.records.setdefault(key, {})[field] = value

    def add_slot(self, slot: Slot) -> None:
        found = list(_values.leaves(slot.key, slot.value))
        for key, leaf in found:
            self.add(key, leaf, Parameter if slot.role == PARAMETER else torch.Tensor)
        if found and slot.role != PARAMETER:
            self.note(slot.key, "role", slot.role)
        if found and not _values.is_leaf(slot.value):
            # Without it, a module can still be attached if it has the same containers.
            with contextlib.suppress(TypeError, RecursionError):
                self.note(slot.key, "container", _values.encode("", slot.value, lambda *_: None))

    def add(self, key: str, leaf: Any, usual: type = torch.Tensor) -> None:
        if key in self.sources or key == _publish.METADATA_KEY:
            raise TypeError(f"cannot publish {key!r}: two values have that key")
        first = self._first_keys.setdefault(id(leaf), (key, leaf))[0]
        try:
            if _values.is_plain(leaf):
                self._add_plain(key, leaf, usual, first)
            else:
                self._add_parts(key, leaf)
        except TypeError as error:
            reason = str(error)
            is_named = reason.startswith("cannot publish")
            raise TypeError(reason if is_named else f"cannot publish {key!r}: {reason}") from None

    def _add_parts(self, key: str, leaf: Any) -> None:
        """These are in the entry's meta: a resume to another scale would give wrong values."""
        kind, parts = _values.take_apart(leaf)
        meta = compact_json({"kind": kind, "parts": _values.encode(key, parts, self.add)})
        if len(meta) > _publish.META_MAX:
            raise TypeError(f"what is no tensor in it takes more than {_publish.META_MAX} bytes")
        self.sources[key] = _publish.from_bytes(b"", meta)

    def _add_plain(self, key: str, tensor: torch.Tensor, usual: type, first: str) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            source = self.sources[key] = _publish.from_torch(tensor.detach())
            shape, strides, is_on_host = tensor.shape, tensor.stride(), tensor.device.type == "cpu"
        if source.size and 1 in shape and strides != _strides_in(source.meta):
            self.note(key, "strides", strides)
        if is_on_host:
            self.on_host.append(key)
        if type(tensor) is not usual and type(tensor).__name__ != "Traced":
            self.note(key, "class", _values.class_name(type(tensor)))
        if self._objects.setdefault((source.space, source.start, source.meta), first) != first:
            self.note(key, "object", first)
        # An attribute may lead back to its tensor.
        if not key.startswith(f"{first}."):
            self._add_attributes(key, tensor)

    def _add_attributes(self, key: str, tensor: torch.Tensor) -> None:
        """Functions and other objects are left to the module that is attached."""
        attributes = {}
        for name, value in vars(tensor).items():
            try:
                text = _values.encode("", value, lambda *_: None)
            except (TypeError, RecursionError):
                _check_no_tensors(name, value)
                for inner, leaf in _values.leaves(f"{key}.{name}", value):
                    self.add(inner, leaf)
                continue
            _values.encode(f"{key}.{name}", value, self.add)
            # Libraries leave marks of their own on every parameter.
            if type(tensor) is not Parameter or not name.startswith("_") or type(text) is not bool:
                attributes[name] = text
        if attributes:
            self.note(key, "attributes", attributes)


def _strides_in(meta: str) -> tuple[int, ...]:
    layout: Any = parse_meta(meta)
    return tuple(layout.strides or torch.empty(layout.array_shape, device="meta").stride())


def _check_no_tensors(name: str, value: object) -> None:
    if not callable(value) and any(_values.leaves("", getattr(value, "__dict__", None))):
        raise TypeError(f"the tensors in its {name}, a {type(value).__name__}, would be lost")


def records_in(metadata: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    return dict(json.loads(metadata.get(_publish.RECORDS_KEY, "{}")))


def _before_any_input(slot: Slot) -> Slot:
    """In transformers, dynamic RoPE's tensors and their ties depend on the last input's length.

    That must change neither the layout nor the results of those who attach.
    """
    if not re.search("dynamic|longrope", str(vars(slot.module).get("rope_type"))):
        return slot
    if slot.name.endswith(("long_inv_freq", "max_seq_len_cached")):
        return slot._replace(value=None)
    original = slot.name.replace("inv_freq", "original_inv_freq")
    if original != slot.name and hasattr(slot.module, original):
        return slot._replace(value=getattr(slot.module, original).clone())
    return slot


def describe(
    module: Module, metadata: Mapping[str, str] | None, private: Iterable[str]
) -> dict[str, _publish.Source]:
    found = _Collector()
    for slot in slots_of(module):
        found.add_slot(_before_any_input(slot))
    on_host = set(found.on_host)
    if any(source.size and key not in on_host for key, source in found.sources.items()):
        for key in found.on_host:
            found.note(key, "host", True)
    return with_records(found.sources, found.records, metadata, private)


def with_records(
    sources: dict[str, _publish.Source],
    records: dict[str, dict[str, Any]],
    metadata: Mapping[str, str] | None,
    private: Iterable[str],
) -> dict[str, _publish.Source]:
    keys = matching("private", private, sources)
    for key in sorted(keys):
        records.setdefault(key, {})["private"] = True
    # The builder may go on writing to these, so they are copied, with all that they overlap.
    for group in overlapping({k: (s.space, s.start, s.size) for k, s in sources.items() if keys}):
        if not keys.isdisjoint(group):
            sources.update({key: sources[key]._replace(address=0) for key in group})
    if records:
        metadata = {**(metadata or {}), _publish.RECORDS_KEY: compact_json(records)}
    return {**sources, **_publish.describe({}, metadata)}
