# SPDX-License-Identifier: MIT
"""Builds the model that an engine runs, without its weights.

The processing sets more than tensors: numbers, kernels and closures. So it is run again, with the
true values of the small tensors, and with all large ones laid over one piece of scratch memory.
That memory is real, because a kernel that is launched directly cannot take a tensor on "meta".
"""

from __future__ import annotations

import contextlib
import errno
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Callable

import torch
from torch.nn import Module, Parameter
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from .._copies import untraced
from .._errors import Error
from .._memory import Entry
from .._sets import Set
from ..torch import tensor as tensor_of
from ._conversion import INPUT, is_dense
from ._survey import SMALL, WORKSPACE, describe, size_of, some, survey, tensors_in

_STEP = "process_weights_after_loading"


def plain_tensor(entry: Entry) -> torch.Tensor:
    plain: torch.Tensor = untraced(tensor_of(entry))
    return plain


class Scratch:
    def __init__(self) -> None:
        self._memory: torch.Tensor | None = None
        self._all: dict[int, torch.Tensor] = {}

    def free(self) -> None:
        self._memory, self._all = None, {}

    def holds(self, tensor: torch.Tensor) -> bool:
        return is_dense(tensor) and tensor.untyped_storage().data_ptr() in self._all

    def take(self, tensor: torch.Tensor) -> None:
        """Frees a large tensor's memory, and keeps all else about it."""
        if size_of(tensor) <= SMALL or tensor.is_meta or not is_dense(tensor) or self.holds(tensor):
            return
        shape, strides, device = tensor.shape, tensor.stride(), tensor.device
        size = (sum((n - 1) * s for n, s in zip(shape, strides)) + 1) * tensor.element_size()
        tensor.data = tensor.new_empty(0)
        if self._memory is None or self._memory.device != device or len(self._memory) < size:
            # Untouched host memory costs nothing, and is zero already.
            make = torch.empty if device.type == "cpu" else torch.zeros
            self._memory = make(size, dtype=torch.uint8, device=device)
            self._all[self._memory.data_ptr()] = self._memory
        # With a storage of its own, or PyTorch would refuse to copy between two such tensors.
        alias = from_dlpack(to_dlpack(self._memory[:size]))
        tensor.data = alias.view(tensor.dtype).as_strided(shape, strides)

    def take_new_parameters(self) -> Any:
        """Until remove() is called on the result, or its block ends."""

        def on_registration(module: Module, name: str, parameter: Parameter | None) -> None:
            if parameter is not None and not WORKSPACE.search(name):
                self.take(parameter)

        return torch.nn.modules.module.register_module_parameter_registration_hook(on_registration)

    @contextlib.contextmanager
    def after_each_layer(self, model: Module, initial: Iterable[object]) -> Iterator[None]:
        """Takes what the processing of a layer has made, before it comes to the next."""
        kept = {id(t): t for t in initial if not isinstance(t, Parameter)}
        owners = {id(o): o for m in model.modules() for o in (m, getattr(m, "quant_method", None))}

        def followed(owner: object, step: Callable[..., Any]) -> Callable[..., Any]:
            def run(*arguments: Any, **keywords: Any) -> Any:
                result = step(*arguments, **keywords)
                layers = [
                    v for v in (*arguments, *keywords.values(), owner) if isinstance(v, Module)
                ]
                for tensor in tensors_in(survey(layers[0])).values():
                    if id(tensor) not in kept:
                        self.take(tensor)
                return result

            return run

        with contextlib.ExitStack() as stack:
            for owner in owners.values():
                if hasattr(type(owner), _STEP) and _STEP not in vars(owner):
                    vars(owner)[_STEP] = followed(owner, getattr(owner, _STEP))
                    stack.callback(vars(owner).pop, _STEP)
            yield


def restore_inputs(found: Mapping[str, Any], weights: Set) -> None:
    """Does to the small things what loading did."""
    for path, value in json.loads(weights.metadata["values"]).items():
        outer, _, name = path.rpartition(".")
        if hasattr(found.get(outer), "__dict__"):
            setattr(found[outer], name, value)
    for path, tensor in tensors_in(found).items():
        entry = weights.get(INPUT + path)
        if entry is not None and not tensor.is_meta:
            value = plain_tensor(entry)
            if describe(value) == describe(tensor):
                copy_values(tensor, value)
            else:
                tensor.data = value.to(tensor.device, copy=True)


def copy_values(tensor: torch.Tensor, value: torch.Tensor) -> None:
    with torch.inference_mode():
        tensor.data.copy_(value)


def bind(
    found: Mapping[str, Any], weights: Set, scratch: Scratch, private: Iterable[str]
) -> dict[str, torch.Tensor]:
    """Points the tensors at the set, in place. Returns those that got a copy instead."""
    tensors = tensors_in(found)
    shared = {
        path: plain_tensor(entry)
        for path, entry in weights.items()
        if entry.dtype is not None and not path.startswith(INPUT)
    }
    unfit = [path for path, value in shared.items() if describe(found.get(path)) != describe(value)]
    for path, tensor in tensors.items():
        is_weight = scratch.holds(tensor) or isinstance(tensor, Parameter)
        if is_weight and path not in shared and not tensor.is_meta:
            unfit.append(path)
    if unfit:
        raise Error(
            errno.EXDEV,
            f"set {weights.name!r} was built with settings that give other tensors than this "
            f"engine's, in {some(unfit)}: unlink it, or give this engine another name for its sets",
        )

    paths = {*json.loads(weights.metadata["copied"]), *private} & shared.keys()
    copies = {path: tensors[path] for path in paths}
    own = set(map(id, copies.values()))
    for path, value in shared.items():
        tensor = tensors[path]
        if id(tensor) not in own:
            tensor.data = value
        elif scratch.holds(tensor):
            tensor.data = value.to(tensor.device, copy=True)
        else:
            copy_values(tensor, value)
    return copies
