# SPDX-License-Identifier: MIT
"""Names everything that a model holds: vLLM keeps weights in lists, kernels and closures too."""

from __future__ import annotations

import contextlib
import enum
import functools
import re
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn import Module

# Up to this many bytes, a tensor's values may steer the processing, as a scale's do.
SMALL = 4096

_PLAIN = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device)
_MODULES_OWN = frozenset(vars(Module()))
# Kernels write to these, and each engine makes its own.
WORKSPACE = re.compile("workspace|scratch", re.IGNORECASE)
# Their objects hold no weights, and lead to all of the process.
_ELSEWHERE = re.compile(
    r"(logging|threading|transformers|tokenizers|torch\.(_dynamo|_inductor|_ops|distributed)"
    r"|vllm\.(compilation|config|distributed|logger|multimodal|transformers_utils))(\.|$)"
)


def survey(model: Module) -> dict[str, Any]:
    """Every value by its path. What has several paths has members under the first only."""
    found: dict[str, Any] = dict(model.named_modules())
    seen = set(map(id, found.values()))
    waiting = list(found.items())
    # Breadth first, so that a parameter's path is its name.
    for path, holder in waiting:
        for name, value in _members(holder):
            place = f"{path}.{name}" if path else str(name)
            if isinstance(value, _PLAIN):
                found[place] = value
            elif not WORKSPACE.search(str(name)):
                found[place] = value
                if id(value) not in seen:
                    seen.add(id(value))
                    waiting.append((place, value))
    return found


def _members(holder: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(holder, Module):
        own = {name: v for name, v in vars(holder).items() if name not in _MODULES_OWN}
        return {**holder._parameters, **holder._buffers, **holder._modules, **own}.items()
    if isinstance(holder, dict):
        return [(k if isinstance(k, _PLAIN) else i, v) for i, (k, v) in enumerate(holder.items())]
    if isinstance(holder, (list, tuple)):
        return enumerate(holder)
    if isinstance(holder, types.MethodType):
        return [("__self__", holder.__self__)]
    if isinstance(holder, functools.partial):
        return [("func", holder.func), *enumerate(holder.args), *holder.keywords.items()]
    if isinstance(holder, types.FunctionType):
        return () if _ELSEWHERE.match(holder.__globals__.get("__name__", "")) else _captured(holder)
    if isinstance(holder, (type, types.ModuleType)) or _ELSEWHERE.match(type(holder).__module__):
        return ()
    slots = [name for kind in type(holder).__mro__ for name in vars(kind).get("__slots__", ())]
    members = {name: getattr(holder, name, None) for name in slots if not name.startswith("__")}
    return {**members, **getattr(holder, "__dict__", {})}.items()


def _captured(function: types.FunctionType) -> Iterable[tuple[object, Any]]:
    yield from enumerate(function.__defaults__ or ())
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents


def tensors_in(found: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {path: value for path, value in found.items() if isinstance(value, torch.Tensor)}


def size_of(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def describe(value: Any) -> str:
    """Equal for what is equal in two instances of a model, but for the values of tensors."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, (types.FunctionType, types.MethodType, type)):
        return str(getattr(value, "__qualname__", ""))
    return type(value).__qualname__


def describe_all(found: Mapping[str, Any]) -> dict[str, str]:
    return {path: describe(value) for path, value in found.items()}


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> set[str]:
    return {path for path, _ in one.items() ^ other.items()}


def some(names: Iterable[str]) -> str:
    """For a message."""
    ordered = sorted(names)
    return ", ".join(ordered[:3]) + (f" and {len(ordered) - 3} more" if ordered[3:] else "")
