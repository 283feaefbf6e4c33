# SPDX-License-Identifier: MIT
"""Has vLLM load and process a checkpoint as usual, in a model of its own, and fills a draft.

The draft has the parameters, and whatever other tensors the loading made or changed, under their
paths. Under INPUT and a path it has the small ones as they were before the processing. The metadata
has these:

    source      where the weights came from
    copied      the paths of which each engine takes a copy
    values      the numbers and strings that the model set as it loaded
    checkpoint  the shapes that were offered, and how many elements each parameter took
"""

from __future__ import annotations

import collections
import contextlib
import copy
import ctypes
import errno
import gc
import json
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Callable, NamedTuple

import torch
import vllm.config
from torch.nn import Module, Parameter
from torch.overrides import TorchFunctionMode
from vllm import _custom_ops
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from .._errors import Error
from .._publish import _PLAIN_NPU_FORMATS
from .._sets import Set
from ._settings import refuse
from ._survey import SMALL, describe_all, differing, size_of, some, survey, tensors_in

INPUT = "before processing:"
# A first load needs this much room beside the model.
_STEP = 1 << 30
_NATIVE_TYPES = ("PyCapsule", "ScriptObject", "pybind11_type", "nb_type")

Tensors = Iterable[tuple[str, torch.Tensor]]


class Recipe(NamedTuple):
    """The arguments of vLLM's load_model()."""

    load_config: Any
    vllm_config: Any
    model_config: Any
    keywords: dict[str, Any]

    def apart(self) -> Recipe:
        """For another instance of the model, whose layers must not be entered in the engine's."""
        config = copy.copy(self.vllm_config)
        config.compilation_config = copy.copy(config.compilation_config)
        tables = vars(config.compilation_config)
        tables.update({k: copy.copy(v) for k, v in tables.items() if k.startswith("static_")})
        return self._replace(vllm_config=config)

    def run(self, load: Callable[[Module], None]) -> Module:
        """vLLM builds the model, has load() fill it, and processes it."""
        loader = DefaultModelLoader(self.load_config)
        loader.load_weights = lambda model, model_config: load(model)
        dtype, has_onednn = torch.get_default_dtype(), getattr(_custom_ops, "_supports_onednn", 0)
        context: Any = contextlib.nullcontext()
        # A newer vLLM's processing needs this, which its worker sets only for the first load.
        if hasattr(vllm.config, "get_current_vllm_config_or_none"):
            context = vllm.config.set_current_vllm_config(self.vllm_config)
        # oneDNN would pack each weight into memory that only it knows.
        _custom_ops._supports_onednn = False
        try:
            with context:
                model: Module = loader.load_model(
                    vllm_config=self.vllm_config, model_config=self.model_config, **self.keywords
                )
            return model
        finally:
            _custom_ops._supports_onednn = has_onednn
            torch.set_default_dtype(dtype)

    def files(self, model: Module, folder: str | None = None) -> list[str]:
        """Those that the default loader would read. It opens none before it is asked for data."""
        loader, files = DefaultModelLoader(self.load_config), []
        prepare, iterate = loader._prepare_weights, loader._get_weights_iterator

        def note(*arguments: Any, **keywords: Any) -> Any:
            prepared = prepare(*arguments, **keywords)
            files.extend(sorted(prepared[1]))
            return prepared

        loader._prepare_weights = note
        loader._get_weights_iterator = lambda source: iterate(source) and ()
        list(loader.get_all_weights(self._config_for(folder), model))
        if not files:
            refuse("weights whose files this version of vLLM does not tell")
        return files

    def read(self, model: Module, folder: str | None = None) -> Tensors:
        loader = DefaultModelLoader(self.load_config)
        yield from loader.get_all_weights(self._config_for(folder), model)

    def _config_for(self, folder: str | None) -> Any:
        config = copy.copy(self.model_config)
        config.model = folder or config.model
        return config


class _WriteCounter(TorchFunctionMode):
    """vLLM takes a fused parameter for loaded as soon as any of its parts is."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: collections.Counter[int] = collections.Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.copy_:
            self.counts[_address(args[0])] += args[0].numel()
        elif func is torch.Tensor.__setitem__:
            self.counts[_address(args[0])] += args[0][args[1]].numel()
        return func(*args, **(kwargs or {}))


class Conversion:
    """A context manager. in_use is what the engine's own model holds, of which it frees nothing."""

    def __init__(self, recipe: Recipe, in_use: Iterable[object]) -> None:
        self._recipe = recipe.apart()
        self._in_use = set(map(id, in_use))
        self._model = Module()
        self._initial: dict[str, str] = {}
        self._originals: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._values: dict[str, Any] = {}
        self._shapes: dict[str, list[int]] = {}
        self._n_written: dict[str, int] = {}
        self._copied: list[str] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self.final: dict[str, str] = {}
        self.changed: set[str] = set()

    def __enter__(self) -> Conversion:
        return self

    def __exit__(self, *exception: object) -> None:
        # torch.compile keeps the model, so dropping it would free nothing.
        self._release([*self.tensors.values(), *self._model.parameters()])
        self._model, self.tensors, self._originals = Module(), {}, {}
        gc.collect()
        empty_cache(self._recipe)

    def load(self, read: Callable[[Module], Tensors], keys: Collection[str] = ()) -> None:
        """keys are stored even if they are as the model was built, since an earlier version did."""
        found = survey(self._recipe.run(lambda model: self._fill(model, read, keys)))
        self.final = describe_all(found)
        self.changed = differing(self._initial, self.final)
        for path in self.changed & found.keys():
            _check_visible(path, found[path])
        loaded = self._loaded(tensors_in(found), keys)
        _check_no_addresses(loaded)
        parameters = {_address(t) for t in loaded.values() if isinstance(t, Parameter)}
        kind = self._recipe.vllm_config.device_config.device_type
        for path, tensor in loaded.items():
            is_own = size_of(tensor) <= SMALL and _address(tensor) not in parameters
            if is_own or tensor.device.type != kind:
                self._copied.append(path)
        self.tensors.update(loaded)

    def _fill(
        self, model: Module, read: Callable[[Module], Tensors], keys: Collection[str]
    ) -> None:
        self._model = model
        found = survey(model)
        self._initial = describe_all(found)
        for tensor in tensors_in(found).values():
            if not isinstance(tensor, Parameter) and not tensor.is_meta:
                self._originals[id(tensor)] = (tensor, tensor.clone())
        addresses = {name: _address(p) for name, p in model.named_parameters()}

        loader = DefaultModelLoader(self._recipe.load_config)
        loader.get_all_weights = lambda *_: self._noting_shapes(read(model))
        # vLLM starts this clock in the step that is replaced, and would log the machine's uptime.
        loader.counter_before_loading_weights = time.perf_counter()
        with _WriteCounter() as counter:
            loader.load_weights(model, self._recipe.model_config)
        for name, parameter in model.named_parameters():
            if addresses.get(name) == _address(parameter):
                self._n_written[name] = min(counter.counts[addresses[name]], parameter.numel())

        found = survey(model)
        if hidden := [name for name, n in self._n_written.items() if n and name not in found]:
            refuse(f"{some(hidden)}, which is loaded but has the name of a workspace")
        for path in differing(self._initial, describe_all(found)) & found.keys():
            if type(found[path]) in (type(None), bool, int, float, str):
                self._values[path] = found[path]
        small = {path: t for path, t in tensors_in(found).items() if size_of(t) <= SMALL}
        inputs = [key.removeprefix(INPUT) for key in keys if key.startswith(INPUT)]
        for path, tensor in self._loaded(small, inputs).items():
            self.tensors[INPUT + path] = tensor.detach().clone()

    def _noting_shapes(self, tensors: Tensors) -> Tensors:
        for key, tensor in tensors:
            self._shapes[key] = list(tensor.shape)
            yield key, tensor

    def _loaded(
        self, tensors: Mapping[str, torch.Tensor], keys: Collection[str]
    ) -> dict[str, torch.Tensor]:
        """What the model computes as it is built, such as a rotary table, stays each engine's."""
        parameters = {_address(t) for t in tensors.values() if isinstance(t, Parameter)}
        loaded = {}
        for path, tensor in tensors.items():
            original = self._originals.get(id(tensor))
            is_kept = original is not None and path not in keys and _is_same(*original)
            if not tensor.is_meta and (not is_kept or _address(tensor) in parameters - {0}):
                _check_plain(path, tensor)
                loaded[path] = tensor
        return loaded

    def check_complete(self, checkpoint: str) -> None:
        """Against an earlier version's. vLLM cuts a larger tensor to size without a word."""
        shapes, n_written = json.loads(checkpoint)
        wrong = [key for key, shape in self._shapes.items() if shapes.get(key, shape) != shape]
        lacking = [name for name, n in self._n_written.items() if n < n_written.get(name, 0)]
        if wrong:
            raise Error(errno.EXDEV, f"the new weights have other shapes in {some(wrong)}")
        if lacking:
            raise Error(errno.EXDEV, f"the new weights do not fill {some(lacking)}")

    def store(self, draft: Set, source: str) -> None:
        """Moves the tensors a step at a time, so that the model is never there twice."""
        by_storage = collections.defaultdict(list)
        for path in sorted(self.tensors):
            by_storage[_address(self.tensors[path])].append(path)
        steps: list[list[str]] = [[]]
        size = 0
        for paths in by_storage.values():
            if size >= _STEP:
                steps.append([])
                size = 0
            steps[-1] += paths
            size += size_of(self.tensors[paths[0]])

        metadata = {
            "source": source,
            "copied": json.dumps(self._copied),
            "values": json.dumps(self._values),
            "checkpoint": json.dumps([self._shapes, self._n_written]),
        }
        for paths in steps:
            empty_cache(self._recipe)
            draft.add_all(
                {path: self.tensors[path].data for path in paths},
                metadata=metadata if paths is steps[-1] else None,
            )
            self._release(self.tensors.pop(path) for path in paths)

    def _release(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            if id(tensor) not in self._in_use and size_of(tensor) > SMALL and is_dense(tensor):
                tensor.data = tensor.new_empty(0)


def empty_cache(recipe: Recipe) -> None:
    """Has the allocator give back what was freed, which would else be the second copy."""
    kind = recipe.vllm_config.device_config.device_type
    if kind == "cpu":
        ctypes.CDLL(None).malloc_trim(0)
    else:
        getattr(torch, kind).empty_cache()


def is_dense(tensor: torch.Tensor) -> bool:
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not is_wrapper and not tensor.is_quantized


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if is_dense(tensor) else 0


def _is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    """As bytes, since memory that was never written may hold NaN."""
    if (one.dtype, one.shape, one.device) != (other.dtype, other.shape, other.device):
        return False
    return torch.equal(*(t.contiguous().view(-1).view(torch.uint8) for t in (one, other)))


def _check_plain(path: str, tensor: torch.Tensor) -> None:
    if not is_dense(tensor):
        refuse(f"{path}, a {type(tensor).__name__} whose bytes only its library knows")
    is_on_npu = tensor.device.type == "npu"
    if is_on_npu and int(sys.modules["torch_npu"].get_npu_format(tensor)) not in _PLAIN_NPU_FORMATS:
        refuse(
            f"{path}, which is in FRACTAL_NZ or another private format",
            "set weight_nz_mode to 0 in --additional-config, or VLLM_ASCEND_ENABLE_NZ=0",
        )


def _check_visible(path: str, value: object) -> None:
    """Such an object may have taken a weight, or its address, where no other engine can follow."""
    kind = type(value)
    is_native = kind.__name__ in _NATIVE_TYPES or type(kind).__name__ in _NATIVE_TYPES
    is_known = kind.__module__.startswith("intel_extension_for_pytorch")
    if is_native or is_known or hasattr(kind, "__del__"):
        refuse(f"{path}, a {kind.__name__} that keeps its data outside PyTorch's tensors")


def _check_no_addresses(tensors: Mapping[str, torch.Tensor]) -> None:
    addresses = {tensor.data_ptr() for tensor in tensors.values()} - {0}
    for path, tensor in tensors.items():
        is_table = str(tensor.dtype).endswith("int64") and size_of(tensor) <= SMALL
        if is_table and not addresses.isdisjoint(tensor.flatten().tolist()):
            refuse(f"{path}, which holds the addresses of weights")
