# SPDX-License-Identifier: MIT
"""Knows whether a model has copied weights of a set, which a resume would leave behind.

Neither names nor contents can tell a copy from a weight that no model uses, or from another
model's. So a set's tensors are traced, through whatever is computed from them, until a module takes
them. From then on they are plain, and the module's slot is watched.
"""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.nn import Module, Parameter
from torch.utils.weak import WeakIdKeyDictionary

from . import _mistakes, _native
from ._mistakes import is_compiling, parts_of, storage_of

# These write one tensor into their first argument.
_WRITERS = frozenset(("copy_", "__setitem__", "__set__", "set_", "index_copy_"))
# Arguments and results that hold no tensor.
_SCALARS = frozenset((int, float, bool, slice, torch.Size, torch.dtype, torch.device, type(None)))


class Dependants:
    """What depends on one open set. All of it is held weakly."""

    def __init__(self) -> None:
        self.copies: Any = weakref.WeakSet()  # storages outside shmd that got its values
        self.parameters: Any = WeakIdKeyDictionary()  # that were made from it, or written from it
        self.slots: Any = WeakIdKeyDictionary()  # the names in each module that were given it
        self.taken: set[int] = set()  # the addresses of the parameters that modules were given
        self.models: Any = WeakIdKeyDictionary()  # that were attached whole
        self.has_other_models = False  # which only a search of all objects can find
        self.packed: Any = WeakIdKeyDictionary()  # the names in each module that were repacked
        self.followers: list[Callable[[Any], bool]] = []  # each says whether to call it again
        _all.add(self)
        _watch_modules()

    def note_model(self, model: Module) -> None:
        self.models[model] = None
        for module in model.modules():
            self._names_in(module)

    def _names_in(self, module: Module) -> set[str]:
        if not self.slots:
            self.taken.clear()
        return self.slots.setdefault(module, set())  # type: ignore[no-any-return]

    def note_slot(self, module: Module, name: str, tensor: torch.Tensor) -> None:
        self._names_in(module).add(name)
        if isinstance(tensor, Parameter) and not is_private(tensor):
            self.taken.add(_address(tensor))
        self.parameters.pop(tensor, None)

    def update(self, weights: Any) -> None:
        """After a resume, renews the little that attach() could not share."""
        self.followers = [follow for follow in self.followers if follow(weights)]

    def stale(self) -> list[str]:
        """The weights that would not follow. A deleted model may still wait to be collected."""
        if not self._stale() and not self._other_weights():
            return []
        gc.collect()
        return self._stale() or self._replacements()

    def _stale(self) -> list[str]:
        found = {}
        for module, names in list(self.slots.items()):
            for name, tensor in _tensors_of(module):
                if name in names and is_private(tensor):
                    found[id(tensor)] = f"{type(module).__name__}.{name}"
        for module, names in list(self.packed.items()):
            found[id(module)] = f"{type(module).__name__}.{min(names)}"
        parameters = {id(p): p for p in list(self.parameters) if is_private(p)}
        # Only a module's copies count: a snapshot or a staging buffer is meant to stay as it is.
        for value in gc.get_objects() if parameters or self.copies else ():
            for name, tensor in _tensors_of(value) if issubclass(type(value), Module) else ():
                if id(tensor) in parameters or self.has_copy(storage_of(tensor)):
                    found[id(tensor)] = f"{type(value).__name__}.{name}"
        return [*found.values(), *("a Parameter" for key in parameters if key not in found)]

    def _replacements(self) -> list[str]:
        """Quantising puts new layers in the place of those that took the weights, past any hook.

        So other layers' weights count once some that were taken have left every module.
        """
        held = {_address(w) for module in list(self.slots) for _, w in _tensors_of(module)}
        return [] if self.taken <= held else self._other_weights()

    def _other_weights(self) -> list[str]:
        found = {}
        for model in (
            gc.get_objects() if self.slots and self.has_other_models else list(self.models)
        ):
            is_module = issubclass(type(model), Module) and "_modules" in vars(model)
            layers = list(model.modules()) if is_module else []
            if any(layer in self.slots for layer in layers):
                others = (each for each in layers if each not in self.slots)
                found.update({id(each): name for each in others for name in _own_weights(each)})
        return list(found.values())

    def has_copy(self, storage: torch.UntypedStorage | None) -> bool:
        return storage is not None and storage in self.copies


_all: weakref.WeakSet[Dependants] = weakref.WeakSet()


def tensors_in(values: Any) -> Iterator[torch.Tensor]:
    if isinstance(values, torch.Tensor):
        yield values
    elif isinstance(values, (tuple, list, dict)):
        for value in values.values() if isinstance(values, dict) else values:
            yield from tensors_in(value)


def _tensors_of(module: Module) -> Iterator[tuple[str, torch.Tensor]]:
    members = vars(module)
    for table in (members.get("_parameters", {}), members.get("_buffers", {}), members):
        yield from ((k, v) for k, v in list(table.items()) if issubclass(type(v), torch.Tensor))


def _address(tensor: torch.Tensor) -> int:
    storage = storage_of(tensor)
    return 0 if storage is None else storage.data_ptr()


def _own_weights(module: Module) -> Iterator[str]:
    """PyTorch's quantised layers keep theirs in a ScriptObject."""
    for name, value in {**vars(module), **module._parameters}.items():
        is_own = isinstance(value, Parameter) and is_private(value)
        if is_own or issubclass(type(value), torch.ScriptObject):
            yield f"{type(module).__name__}.{name}"


def is_private(tensor: torch.Tensor) -> bool:
    return any(map(_is_private_part, parts_of(tensor)))


def _is_private_part(tensor: torch.Tensor) -> bool:
    storage = storage_of(tensor)
    if storage is not None:
        return _native.buffer_at(storage.data_ptr()) is None
    with torch._C.DisableTorchFunctionSubclass():
        return not tensor.is_meta and tensor.numel() > 0


def _sources(tensor: torch.Tensor) -> list[Dependants]:
    """Of the sets that it lies in, or was computed from."""
    storage = storage_of(tensor)
    return [] if storage is None else _sources_of(storage)


def _sources_of(storage: torch.UntypedStorage) -> list[Dependants]:
    inside = getattr(getattr(_native.buffer_at(storage.data_ptr()), "set", None), "notes", None)
    return [inside] if inside else [each for each in list(_all) if each.has_copy(storage)]


def _note_copy(tensor: torch.Tensor, sources: list[Dependants]) -> None:
    storage = storage_of(tensor)
    is_copy = storage is not None and _native.buffer_at(storage.data_ptr()) is None
    for source in sources:
        if issubclass(type(tensor), Parameter):
            source.parameters[tensor] = None
        if is_copy:
            source.copies.add(storage)


def untraced(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(untraced, value))
    if type(value) is not Traced:
        return value
    with torch._C.DisableTorchFunctionSubclass():
        if value.grad_fn:
            return value.as_subclass(torch.Tensor)
        return value.detach().requires_grad_(value.requires_grad)


class Traced(torch.Tensor):
    """A set's tensor that no module has taken yet, or one that was computed from such."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if len(types) == 1 or all(kind in (Traced, torch.Tensor) for kind in types):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs)
                if not (kwargs or is_compiling()) and _follow_quickly(func, args, result):
                    return result
        else:
            result = func(*untraced(args), **{k: untraced(v) for k, v in kwargs.items()})
        if is_compiling():
            _admit_to_compiled_graphs()
        else:
            with torch._C.DisableTorchFunctionSubclass():
                _follow(getattr(func, "__name__", ""), args, kwargs, result)
        return result

    @property
    def _is_param(self) -> bool:
        return False

    @_is_param.setter
    def _is_param(self, value: bool) -> None:
        """Parameter(tensor) keeps a subclass and sets this. It gets the class that was called."""
        self.__class__ = sys._getframe(1).f_locals.get("cls", Parameter)
        # Some loaders go past the hooks. A tensor with a weak reference cannot be swapped.
        if not getattr(torch.__future__, "get_swap_module_params_on_conversion", bool)():
            _note_copy(self, _sources(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return untraced(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copy = untraced(self).__deepcopy__(memo)
        _follow("deepcopy", (self,), {}, copy)
        return copy

    def __format__(self, specification: str) -> str:
        return format(untraced(self), specification)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(untraced(self))


def _admit_to_compiled_graphs() -> None:
    """In PyTorch 2.13, a compiled graph's first run refuses every subclass that is not listed."""
    checker: Any = sys.modules.get("torch._functorch._aot_autograd.runtime_wrappers")
    if Traced not in getattr(checker, "HANDLED_TYPES", (Traced,)):
        checker.HANDLED_TYPES += (Traced,)


# torch.compiler.assume_constant_result(), which has it run and not traced, but is slow to import.
vars(_admit_to_compiled_graphs)["_dynamo_marked_constant"] = True


def _follow_quickly(func: Any, args: Any, result: Any) -> bool:
    """As _follow(), for most calls: those that take one tensor. False for the others."""
    tensor = args[0]
    if type(tensor) is not Traced or not _SCALARS.issuperset(map(type, args[1:])):
        return False
    if type(result) is not torch.Tensor:
        return type(result) in _SCALARS
    try:
        storage, own = result.untyped_storage(), tensor.untyped_storage()
        if storage is not own:
            if _ignores_values(getattr(func, "__name__", "")):
                return True
            if (address := storage.data_ptr()) and _native.buffer_at(address) is None:
                for source in _sources_of(own):
                    source.copies.add(storage)
    except RuntimeError:
        return False
    result.__class__ = Traced
    return True


def _ignores_values(name: str) -> bool:
    return name.startswith("new") or name.endswith("_like")


def _follow(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    target = args[0] if name in _WRITERS else kwargs.get("out")
    outputs = list(tensors_in(result))
    if (target is None and not outputs) or _ignores_values(name):
        return
    inputs = list(tensors_in((args, kwargs)))
    traced = [tensor for tensor in inputs if type(tensor) is Traced]
    sources = [source for tensor in traced for source in _sources(tensor)]
    for tensor in tensors_in(target):
        _note_copy(tensor, sources)
    for output in outputs:
        # A product with other data has another shape as a rule, and is no weight.
        is_weight = len(traced) == len(inputs) or any(output.shape == t.shape for t in traced)
        if is_weight and type(output) is torch.Tensor and all(output is not t for t in inputs):
            _note_copy(output, sources)
            output.__class__ = Traced


def _on_registration(module: Module, name: str, tensor: torch.Tensor | None) -> None:
    if tensor is None or is_compiling():
        return
    for source in _sources(tensor):
        _mistakes.watch(module, tensor)
        # A module replaces such a buffer as it runs, as it does a rotary table.
        if name not in module._non_persistent_buffers_set:
            source.has_other_models = True
            source.note_slot(module, name, tensor)
    if type(tensor) is Traced:
        tensor.__class__ = torch.Tensor  # type: ignore[assignment]


@functools.cache
def _watch_modules() -> None:
    _mistakes.install()
    torch.nn.modules.module.register_module_parameter_registration_hook(_on_registration)
    torch.nn.modules.module.register_module_buffer_registration_hook(_on_registration)
