# SPDX-License-Identifier: MIT
"""Takes a module's values apart into plain tensors and JSON, and puts them together again.

A set may come from another user, so this is no pickle: it imports nothing, and makes only tensors,
PyTorch's packed weights, and the enums and dataclasses that describe them.
"""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import torch

_PACKED_PREFIXES = ("__torch__.torch.classes.quantized.", "__torch__.torch.classes.rnn.")
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "Size": torch.Size}
_INTEGERS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}


class State(NamedTuple):
    """A value that is no tensor, but that a module's state_dict() has."""

    value: Any


def is_packed(value: object) -> bool:
    """The weights of PyTorch's quantised layers, in a kernel's own order."""
    return type(value) is torch.ScriptObject and _script_class(value).startswith(_PACKED_PREFIXES)


def _script_class(value: Any) -> str:
    return str(value._type().qualified_name())


def is_leaf(value: object) -> bool:
    """Whether it gets an entry."""
    return isinstance(value, (torch.Tensor, State)) or is_packed(value)


def is_wrapper(value: object) -> bool:
    return hasattr(type(value), "__tensor_flatten__")


def is_plain(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_quantized and not is_wrapper(value)


def members(value: object) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, (list, tuple)) else []


def leaves(key: str, value: Any, outer: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The value itself, or those in its lists, tuples and dicts."""
    if is_leaf(value):
        yield key, value
    elif id(value) not in outer:
        for name, member in members(value):
            yield from leaves(f"{key}.{name}", member, (*outer, id(value)))


def class_name(kind: type) -> str:
    """multiprocessing gives the main module another name in its children."""
    return f"{kind.__module__.replace('__mp_main__', '__main__')}.{kind.__qualname__}"


def _loaded_class(name: str) -> type | None:
    """Without an import, and without running a module's __getattr__()."""
    module, _, member = name.rpartition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(member)
    return found if isinstance(found, type) else None


def find_class(name: str, base: type) -> Any:
    found = _loaded_class(name)
    if found is not None and issubclass(found, base):
        return found
    # One that is defined within a class or function. The last is the newest.
    found, waiting, seen = None, [base], {id(base)}
    for kind in waiting:
        if name.endswith(kind.__qualname__) and class_name(kind) == name:
            found = kind
        more = [each for each in type.__subclasses__(kind) if id(each) not in seen]
        seen.update(map(id, more))
        waiting += more
    if found is None:
        raise TypeError(f"needs the class {name}: import it first")
    return found


def encode(key: str, value: Any, store: Callable[[str, Any], object]) -> Any:
    """As JSON. Leaves go to store(), under the keys that leaves() gives them."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if is_leaf(value):
        store(key, value)
        return ["entry"]
    if isinstance(value, enum.Enum):
        return ["enum", class_name(kind), value.name]
    if kind in (torch.dtype, torch.layout):
        return [kind.__name__, str(value).rpartition(".")[2]]
    if kind is torch.device:
        return ["device", value.type]
    if kind in _SEQUENCES.values():
        return [kind.__name__, [encode(f"{key}.{i}", v, store) for i, v in members(value)]]
    if kind is dict and all(type(name) in (str, int) for name in value):
        return ["dict", [[k, encode(f"{key}.{k}", v, store)] for k, v in members(value)]]
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return ["dataclass", class_name(kind), encode(key, fields, store)]
    raise TypeError(f"there is no way to store a {kind.__name__}")


def decode(key: str, text: Any, load: Callable[[str], Any]) -> Any:
    if not isinstance(text, list):
        return text
    tag = text[0]
    if tag == "entry":
        return load(key)
    if tag == "enum":
        return find_class(text[1], enum.Enum)[text[2]]
    if tag in ("dtype", "layout") and type(vars(torch).get(text[1])) is vars(torch)[tag]:
        return vars(torch)[text[1]]
    if tag == "device":
        return torch.empty(0, device=text[1]).device
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](decode(f"{key}.{i}", v, load) for i, v in enumerate(text[1]))
    if tag == "dict":
        return {name: decode(f"{key}.{name}", v, load) for name, v in text[1]}
    if tag == "dataclass" and dataclasses.is_dataclass(kind := find_class(text[1], object)):
        value, fields = object.__new__(kind), decode(key, text[2], load)  # type: ignore[arg-type]
        for field in dataclasses.fields(kind):
            object.__setattr__(value, field.name, fields[field.name])
        return value
    raise TypeError(f"has a {tag!r} that this version cannot make")


def take_apart(leaf: Any) -> tuple[str, dict[str, Any]]:
    """The kind and the parts of a leaf that is not plain."""
    if isinstance(leaf, State):
        return "state", {"value": leaf.value}
    if is_packed(leaf):
        state, name = leaf.__getstate__()
        return "packed", {"class": name, "state": state}
    if is_wrapper(leaf):
        names, context = leaf.__tensor_flatten__()
        about = class_name(type(leaf)), context, leaf.shape, leaf.stride()
        return "wrapper", {"": about, **{name: getattr(leaf, name) for name in names}}
    return "quantised", _quantised_parts(leaf)


def _quantised_parts(tensor: Any) -> dict[str, Any]:
    values = torch.empty(0, dtype=_INTEGERS.get(tensor.dtype, torch.uint8), device=tensor.device)
    about = None
    if tensor.dtype in _INTEGERS:
        values.set_(
            tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
    else:  # several to a byte
        values, about = tensor.int_repr(), tensor.shape
    parts = {"dtype": tensor.dtype, "values": values, "shape": about}
    if tensor.qscheme() == torch.per_tensor_affine:
        return {**parts, "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return {
        **parts,
        "scales": scales,
        "zero_points": zero_points,
        "axis": tensor.q_per_channel_axis(),
    }


def put_together(kind: str, parts: dict[str, Any], like: object) -> Any:
    if kind == "state":
        return State(parts["value"])
    if kind == "packed" and parts["class"].startswith(_PACKED_PREFIXES):
        packed: Any = torch.ScriptObject.__new__(torch.ScriptObject)
        packed.__setstate__((parts["state"], parts["class"]))
        return packed
    if kind == "wrapper":
        name, *about = parts.pop("")
        wrapper = type(like) if class_name(type(like)) == name else find_class(name, torch.Tensor)
        return wrapper.__tensor_unflatten__(parts, *about)  # type: ignore[union-attr]
    if kind == "quantised":
        return _quantised(**parts)
    raise TypeError(f"is a {kind!r}, which this version cannot make")


def _quantised(values: Any, shape: Any, dtype: torch.dtype, **scheme: Any) -> torch.Tensor:
    per_channel = "axis" in scheme
    make: Any = (
        torch._empty_per_channel_affine_quantized if per_channel else torch._empty_affine_quantized
    )
    tensor = make((0,), dtype=dtype, device=values.device, **scheme)
    like = values if shape is None else torch.empty(shape, device="meta")
    return tensor.set_(values.untyped_storage(), values.storage_offset(), like.shape, like.stride())  # type: ignore[no-any-return]
