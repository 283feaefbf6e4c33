# SPDX-License-Identifier: MIT
"""Runs the from_pretrained() of transformers or diffusers without the step that reads weights.

All else is the library's own doing: finding or downloading the files, the class, the configuration,
the generation settings and adapters. Neither has a public way to leave that one step out, so it is
replaced for the length of the call, and for the calling thread alone.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch

from ._errors import Error

_CONFIG_FILES = ("config.json", "adapter_config.json")

# While they build a model, both libraries change PyTorch's default dtype and some of its functions.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def load(from_pretrained: Callable[[], Any]) -> Any:
    """Runs it whole, but never beside another thread's."""
    with _lock, contextlib.ExitStack() as stack:
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        # transformers 5 would load in threads, for each of which malloc() keeps up to 64 MiB.
        if module := sys.modules.get("transformers.core_model_loading"):
            stack.enter_context(_replaced(module, "is_env_variable_true", _without_threads))
        return from_pretrained()


def _without_threads(original: Callable[..., Any], given: dict[str, Any]) -> Any:
    return "HF_DEACTIVATE_ASYNC_LOAD" in given.values() or original()


def refusal(what: str, remedy: str) -> Error:
    return Error(errno.EOPNOTSUPP, f"from_pretrained() cannot share {what}: {remedy}")


def foreign(cls: type) -> Error:
    return refusal(
        f"what {cls.__name__} loads",
        "it takes the models of transformers, and the models and pipelines of diffusers",
    )


class Part(NamedTuple):
    """A model that was left without weights. A pipeline has several."""

    model: Any
    dtype: torch.dtype
    files: list[Path]
    conversions: list[Any]  # what transformers 5 might have done to the stored weights


class EmptyModel:
    """What from_pretrained() returned, and what it would have read."""

    def __init__(self, cls: type, from_pretrained: Callable[[], Any]) -> None:
        self.parts: list[Part] = []
        self.libraries = {"torch"}
        packages = {base.__module__.partition(".")[0] for base in cls.__mro__}
        if not packages & {"transformers", "diffusers"}:
            raise foreign(cls)
        with _lock, contextlib.ExitStack() as stack:
            if "diffusers" in packages:
                stack.enter_context(self._in_diffusers())
                # It imports transformers only when it comes to a pipeline's text encoder.
                if not issubclass(cls, torch.nn.Module):
                    with contextlib.suppress(ImportError):
                        importlib.import_module("transformers")
            if "transformers" in sys.modules:
                stack.enter_context(self._in_transformers())
            self.result = load(from_pretrained)

    def _note_part(self, library: str, model: Any, files: list[str], how: dict[str, Any]) -> None:
        if how.get("hf_quantizer") is not None:
            method = how["hf_quantizer"].quantization_config.quant_method
            raise refusal(
                f"a model with a quantization_config ({getattr(method, 'value', method)})",
                "its layers take their state from the weights as they load, so use publish() and "
                "shmclient.torch.attach()",
            )
        if getattr(model.config, "model_type", None) == "rwkv" and model.config.rescale_every > 0:
            raise refusal("RWKV, which rescales its weights in place", "give rescale_every=0")
        self.libraries.add(library)
        dtype = how["dtype"] or torch.get_default_dtype()
        self.parts.append(Part(model, dtype, _with_configs(files), how.get("weight_mapping") or []))

    @contextlib.contextmanager
    def _in_diffusers(self) -> Iterator[None]:
        def skip(original: Callable[..., Any], given: dict[str, Any]) -> Any:
            self._note_part("diffusers", given["model"], given["resolved_model_file"], given)
            return given["model"], [], [], [], None, []

        module = importlib.import_module("diffusers.models.modeling_utils")
        with (
            _replaced(module, "load_state_dict", lambda *_: {}),
            _replaced(module.ModelMixin, "_load_pretrained_model", skip),
        ):
            yield

    def _in_transformers(self) -> contextlib.AbstractContextManager[None]:
        module = importlib.import_module("transformers.modeling_utils")
        if module.is_fsdp_enabled() or module.is_deepspeed_zero3_enabled():
            raise refusal("a model under FSDP or ZeRO-3", "a rank loads only part of the weights")
        if sys.modules["transformers"].__version__.startswith("4."):
            return self._in_transformers_4(module)
        return self._in_transformers_5(module)

    @contextlib.contextmanager
    def _in_transformers_4(self, module: Any) -> Iterator[None]:
        def find_files(original: Callable[..., Any], given: dict[str, Any]) -> Any:
            files, index = original()
            return files, index or {}  # without an index, it would open the file

        def skip(original: Callable[..., Any], given: dict[str, Any]) -> Any:
            self._note_part("transformers", given["model"], given["checkpoint_files"], given)
            return given["model"], [], [], [], None, []

        def skip_file(original: Callable[..., Any], given: dict[str, Any]) -> Any:
            self.parts[-1].files.extend(_with_configs(given.get("args") or [given["filename"]]))
            return {}

        def add_empty_adapter(original: Callable[..., Any], given: dict[str, Any]) -> Any:
            utils = importlib.import_module("peft.utils")
            self.libraries.add("peft")
            with (
                _replaced(utils.save_and_load, "safe_load_file", skip_file),
                _replaced(utils.save_and_load, "torch_load", skip_file),
                _replaced(utils, "set_peft_model_state_dict", lambda *_: None),
            ):
                return original()

        with (
            _replaced(module, "_get_resolved_checkpoint_files", find_files),
            _replaced(module.PreTrainedModel, "_load_pretrained_model", skip),
            _replaced(module.PeftAdapterMixin, "load_adapter", add_empty_adapter),
        ):
            yield

    def _in_transformers_5(self, module: Any) -> contextlib.AbstractContextManager[None]:
        def skip(original: Callable[..., Any], given: dict[str, Any]) -> Any:
            """Called again for an adapter. Its report has changed form, so it makes that itself."""
            model, how = given["model"], vars(given["load_config"])
            self._note_part("transformers", model, given["checkpoint_files"], how)
            if getattr(model, "peft_config", None):
                self.libraries.add("peft")
            result = original(state_dict={})
            report = result[0] if isinstance(result, tuple) else result
            # What is reported missing gets tied if it can be, and otherwise random values.
            report.missing_keys.intersection_update(model.all_tied_weights_keys)
            mark_initialised(model)
            return result

        return _replaced(module.PreTrainedModel, "_load_pretrained_model", skip)


def _with_configs(files: list[str]) -> list[Path]:
    configs = (Path(files[0]).with_name(name) for name in _CONFIG_FILES)
    return [*map(Path, files), *filter(Path.exists, configs)]


def mark_initialised(model: Any) -> None:
    """As loading does. Without it, a model that is built around this one would write to it."""
    for each in (*model.modules(), *model.parameters(), *model.buffers()):
        each._is_hf_initialized = True


@contextlib.contextmanager
def _replaced(
    owner: Any, name: str, replacement: Callable[[Callable[..., Any], dict[str, Any]], Any]
) -> Iterator[None]:
    """The replacement gets the original call, whose arguments it may change, and those by name."""
    member = vars(owner)[name]
    function = getattr(member, "__func__", member)
    thread = threading.get_ident()

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return function(*args, **kwargs)
        call = inspect.signature(function).bind(*args, **kwargs)

        def original(**changes: Any) -> Any:
            call.arguments.update(changes)
            return function(*call.args, **call.kwargs)

        return replacement(original, call.arguments)

    setattr(owner, name, wrapper if member is function else type(member)(wrapper))
    try:
        yield
    finally:
        setattr(owner, name, member)
        thread = 0  # a module that was imported meanwhile may have kept the wrapper
