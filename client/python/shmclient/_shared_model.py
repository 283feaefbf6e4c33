# SPDX-License-Identifier: MIT
"""Gives an empty model of transformers or diffusers the weights of a set, which it may first build.

Every caller, the first too, returns the empty model once it is attached. So all have the same.
"""

from __future__ import annotations

import contextlib
import copy
import ctypes
import errno
import functools
import gc
import hashlib
import inspect
import json
import os
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch
from torch.nn import Module

from . import _fingerprint
from ._attach import attach
from ._connection import Connection
from ._empty_model import EmptyModel, foreign, load, mark_initialised, refusal
from ._errors import BusyError, Error, NotFoundError
from ._publish import METADATA_KEY
from ._sets import Set

_ROOM_SECONDS = 10
_RECORD_KEY = "shmclient.from_pretrained"
_PLACE_KEY = "shmclient.place"
_FOR_THE_TRAINER = (
    ". Have the trainer publish the model itself, loaded with this class and dtype: not its "
    "state_dict(), a wrapper, a part, or one cast with to(). Or remove the set with shmctl unlink"
)
# These do not change the weights. The dtype does, and counts as the library has understood it.
_UNCOUNTED = frozenset(
    (
        *("token", "use_auth_token", "proxies", "cache_dir", "local_files_only", "force_download"),
        *("output_loading_info", "generation_config", "tqdm_class", "dtype", "torch_dtype"),
    )
)


class Request(NamedTuple):
    cls: Any
    path: str | os.PathLike[str]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        # transformers takes things out of the dictionaries that it is given.
        kwargs = {k: copy.copy(v) if isinstance(v, dict) else v for k, v in self.kwargs.items()}
        return self.cls.from_pretrained(self.path, *self.args, **kwargs)

    def but(self, **changes: Any) -> Request:
        return self._replace(kwargs={**self.kwargs, **changes})

    def module_of(self, result: Any) -> Module:
        """What is shared: of a pipeline, the components that the caller has not brought."""
        model = result[0] if isinstance(result, tuple) else result
        if isinstance(model, Module):
            return model
        given = set(map(id, self.kwargs.values()))
        components = getattr(model, "components", {}).items()
        return torch.nn.ModuleDict(
            {k: v for k, v in components if isinstance(v, Module) and id(v) not in given}
        )


def shared_model(
    c: Connection, request: Request, name: str | None, heap: str | None, wait: float | None
) -> Any:
    empty = EmptyModel(request.cls, request.run)
    module = request.module_of(empty.result)
    _check_parts(request, empty, module)
    settings = _settings(request, empty)
    fingerprint = _fingerprint_of(request, empty)
    opener = functools.partial(_open, c, heap=heap, fingerprint=fingerprint, wait=wait)
    if name is None:
        common = _fingerprint.default_name(request.path, settings)
        weights = _open_by_default(c, heap, common, _fingerprint.place_of(request.path), opener)
    else:
        weights = opener(name)
    try:
        if weights.is_draft:
            _build(weights, request, module, fingerprint)
            # The C library would keep the private copy's memory for this process.
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
        _adopt_dtypes(empty, module, weights)
        is_trainers = _RECORD_KEY not in weights.metadata
        attach(module, weights, remedy=_FOR_THE_TRAINER if is_trainers else "")
    except BaseException:
        weights.close()
        raise
    _finish(empty, module, json.loads(weights.metadata.get(_RECORD_KEY, "{}")))
    return empty.result


def _check_parts(request: Request, empty: EmptyModel, module: Module) -> None:
    """What loads weights in some other way has files that the fingerprint would not cover."""
    parts = {part.model for part in empty.parts}
    tops = set(module.children()) if type(module) is torch.nn.ModuleDict else {module}
    if not parts or not tops <= parts <= set(module.modules()):
        raise foreign(request.cls)


def _settings(request: Request, empty: EmptyModel) -> dict[str, Any]:
    settings = {k: v for k, v in request.kwargs.items() if k not in _UNCOUNTED}
    if isinstance(settings.get("config"), (str, os.PathLike)):
        settings["config"] = empty.parts[0].model.config
    if settings.get("adapter_kwargs"):
        items = settings["adapter_kwargs"].items()
        settings["adapter_kwargs"] = {k: v for k, v in items if k not in _UNCOUNTED}
    # A component that the caller brings counts only by the weights that are then not loaded.
    for key, component in getattr(empty.result, "components", {}).items():
        if settings.get(key) is component:
            settings.pop(key, None)
    settings["*args"] = request.args
    settings["*models"] = sorted(
        (
            type(part.model).__qualname__,
            str(part.dtype),
            sorted({str(parameter.dtype) for parameter in part.model.parameters()}),
        )
        for part in empty.parts
    )
    return settings


def _fingerprint_of(request: Request, empty: EmptyModel) -> str:
    # Code that comes with a model has no version, and runs from a copy with another time.
    code = sorted(
        hashlib.sha256(Path(inspect.getfile(cls)).read_bytes()).hexdigest()
        for cls in {type(part.model) for part in empty.parts}
        if cls.__module__.startswith(("transformers_modules.", "diffusers_modules."))
    )
    # diffusers loads a pipeline's components in an order that differs from process to process.
    keys = {layer: key for key, layer in request.module_of(empty.result).named_modules()}
    parts = sorted(empty.parts, key=lambda part: keys[part.model])
    files = [file for part in parts for file in part.files]
    settings = {**_settings(request, empty), "*code": code}
    return _fingerprint.fingerprint(files, settings, empty.libraries)


def _open(c: Connection, name: str, heap: str | None, fingerprint: str, wait: float | None) -> Set:
    """Room may never come, as when the build that this one would displace takes it up."""
    while True:
        try:
            return c.open_set(
                name,
                heap=heap,
                fingerprint=fingerprint,
                wait=_ROOM_SECONDS if wait is None else wait,
                build=True,
                populate=True,
            )
        except BusyError:
            if wait is not None:
                raise


def _open_by_default(
    c: Connection, heap: str | None, common: str, place: str, opener: Callable[[str], Set]
) -> Set:
    """Many folders are called "final". None may displace another's model, but copies share one.

    So the first gets the common name, and each other model a name with its place.
    """
    if not place:
        return opener(common)
    own = f"{common}-{place}"
    if _exists(c, heap, own):
        return opener(own)
    try:
        weights = opener(common)
    except Error as error:
        if error.errno != errno.EMEDIUMTYPE:
            raise
        return opener(own)
    # While this holds the draft, nobody else can take the name.
    with contextlib.ExitStack() as stack:
        stack.enter_context(weights)
        if not weights.is_draft or not _is_from_elsewhere(c, heap, common, place):
            stack.pop_all()
            return weights
    return opener(own)


def _exists(c: Connection, heap: str | None, name: str) -> bool:
    with contextlib.suppress(NotFoundError), c.open_set(name, heap=heap, no_map=True):
        return True
    return False


def _is_from_elsewhere(c: Connection, heap: str | None, name: str, place: str) -> bool:
    with contextlib.suppress(NotFoundError), c.open_set(name, heap=heap, no_map=True) as found:
        entry = found.get(METADATA_KEY)
        # Only metadata too long for the table needs the memory, which may be parked.
        is_long = entry is not None and entry.size > 0
        with c.open_set(name, heap=heap) if is_long else found as readable:
            return readable.metadata.get(_PLACE_KEY) != place
    return False


def _build(draft: Set, request: Request, empty: Module, fingerprint: str) -> None:
    if "force_download" in request.kwargs:
        request = request.but(force_download=False)
    is_pipeline = type(empty) is torch.nn.ModuleDict
    result = load((request if is_pipeline else request.but(output_loading_info=True)).run)
    loaded = request.module_of(result)
    _check_alike(empty, loaded)

    record = {
        "report": result[1] if isinstance(result, tuple) else {},
        "conversions": {
            key: [_name_of(each) for each in layer._weight_conversions]
            for key, layer in loaded.named_modules()
            if vars(layer).get("_weight_conversions")
        },
    }
    place = _fingerprint.place_of(request.path)
    draft.add_all(
        loaded, metadata={_RECORD_KEY: json.dumps(record, default=list), _PLACE_KEY: place}
    )
    # Only now, because the loaded model's weights may be a mapping of the files.
    if _fingerprint_of(request, EmptyModel(request.cls, request.run)) != fingerprint:
        raise Error(errno.ESTALE, f"the files of {request.path} changed as they were loaded")
    draft.commit()


def _check_alike(empty: Module, loaded: Module) -> None:
    def outline(module: Module) -> set[tuple[str, Any]]:
        return {
            *((key, type(layer).__qualname__) for key, layer in module.named_modules()),
            *((key, tensor.shape) for key, tensor in _weights_of(module)),
        }

    if keys := sorted({key for key, _ in outline(empty) ^ outline(loaded)}):
        raise refusal(
            f"a model whose layers change as its weights load ({', '.join(keys[:3])})",
            "use publish() and shmclient.torch.attach()",
        )


def _weights_of(module: Module) -> list[tuple[str, torch.Tensor]]:
    return [
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ]


def _adopt_dtypes(empty: EmptyModel, module: Module, weights: Set) -> None:
    """Loading keeps some layers in float32. A trainer's version must not have all in another."""
    changed = set()
    for key, tensor in _weights_of(module):
        entry = weights.get(key)
        if entry is not None and entry.dtype is not None and tensor.is_floating_point():
            dtype = getattr(torch, entry._layout().dtype.common_name)
            if dtype != tensor.dtype and dtype.is_floating_point:
                tensor.data = torch.empty_like(tensor, dtype=dtype)
                changed.add(id(tensor))
    for part in empty.parts:
        floats = [each for each in part.model.parameters() if each.is_floating_point()]
        if floats and all(id(each) in changed and each.dtype != part.dtype for each in floats):
            raise Error(
                errno.EXDEV,
                f"set {weights.name!r} has a {type(part.model).__name__} in {floats[0].dtype}, not "
                f"in {part.dtype}: publish it in the dtype that it is served in, or unlink the set",
            )


def _name_of(conversion: Any) -> list[Any]:
    scope = getattr(conversion, "scope_prefix", None)
    return [list(conversion.source_patterns), list(conversion.target_patterns), scope]


def _finish(empty: EmptyModel, module: Module, record: dict[str, Any]) -> None:
    """Does what the skipped step does besides reading. A trainer's version has no record."""
    keys = {layer: key for key, layer in module.named_modules()}
    for model, _, _, conversions in empty.parts:
        mark_initialised(model)
        # save_pretrained() undoes those that the files needed, such as the fusing of experts.
        if used := record.get("conversions", {}).get(keys[model]):
            model._weight_conversions = [each for each in conversions if _name_of(each) in used]
        # Files that have both of two tied weights, with different values, untie them.
        ties = getattr(model, "all_tied_weights_keys", {})
        for target, source in list(ties.items()):
            if model.get_parameter_or_buffer(target) is not model.get_parameter_or_buffer(source):
                del ties[target]

    report = empty.result[1] if isinstance(empty.result, tuple) else {}
    for key, items in record.get("report", {}).items():
        if isinstance(report.get(key), (list, set)):
            report[key] = type(report[key])(map(_tuples, items))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
