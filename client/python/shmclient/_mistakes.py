# SPDX-License-Identifier: MIT
"""Turns the usual writes to read-only weights into exceptions.

PyTorch has no read-only tensors, and a subclass that checks would slow every operation down. So the
checks sit where training and loading pass, and inference does not.
"""

from __future__ import annotations

import errno
import functools
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.optim.optimizer import register_optimizer_step_pre_hook

from . import _native
from ._errors import AccessError

_OWN_COPY = "name it in attach()'s private="
is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None if it has no bytes of its own."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return None
    with torch._C.DisableTorchFunctionSubclass():
        try:
            storage = tensor.untyped_storage()
            return storage if storage.data_ptr() else None
        except RuntimeError:
            return None


def parts_of(tensor: Any) -> list[torch.Tensor]:
    """The tensor itself, or those that it wraps."""
    if not hasattr(type(tensor), "__tensor_flatten__"):
        return [tensor] if isinstance(tensor, torch.Tensor) else []
    names = tensor.__tensor_flatten__()[0]
    return [part for name in names for part in parts_of(getattr(tensor, name))]


def _place_if_read_only(tensor: Any) -> str | None:
    for part in parts_of(tensor):
        storage = storage_of(part)
        address = 0 if storage is None else storage.data_ptr()
        if _is_read_only(address):
            with torch._C.DisableTorchFunctionSubclass():
                return _native.explain(_native.buffer_at(address).connection, part.data_ptr())  # type: ignore[union-attr]
    return None


def _is_read_only(address: int) -> bool:
    found = _native.buffer_at(address)
    return found is not None and bool(_native.buffer_info(found)[3] & _native.READ_ONLY)


def _refuse(tensors: Iterable[Any], doer: str, remedy: str) -> None:
    for place in filter(None, map(_place_if_read_only, tensors)):
        raise AccessError(errno.EACCES, f"{doer} would write to {place}: {remedy}")


def _before_step(optimizer: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """A closure computes its gradients later."""
    if is_compiling():
        return
    has_closure = any(map(callable, (*args[1:], *kwargs.values())))
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    _refuse(
        (p for p in parameters if p.grad is not None or (has_closure and p.requires_grad)),
        f"{type(optimizer).__name__}.step()",
        f"freeze it with requires_grad_(False), or {_OWN_COPY}",
    )


def _checking_loads(load: Any) -> Any:
    @functools.wraps(load)
    def _load_from_state_dict(
        self: nn.Module,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not local_metadata.get("assign_to_params_buffers"):
            own = {**self._parameters, **self._buffers}
            names = own.keys() - self._non_persistent_buffers_set
            _refuse(
                (own[name] for name in sorted(names) if prefix + name in state_dict),
                "load_state_dict()",
                "pass assign=True, or publish the new weights and resume() to them",
            )
        return load(self, state_dict, prefix, local_metadata, *args, **kwargs)

    return _load_from_state_dict


def _is_observer(module: nn.Module) -> bool:
    observers = sys.modules.get("torch.ao.quantization.observer")
    return isinstance(module, getattr(observers, "ObserverBase", ()))


def _written_by_forward(module: nn.Module) -> list[Any]:
    if isinstance(module, (nn.Embedding, nn.EmbeddingBag)):
        return [module._parameters.get("weight")] if module.max_norm is not None else []
    if _is_observer(module):
        return [buffer for name, buffer in module._buffers.items() if name != "eps"]
    if not module.training or not getattr(module, "track_running_stats", True):
        return []
    if isinstance(module, (_NormBase, _SpectralNorm)):
        return list(module._buffers.values())
    hooks = (hook for hook in module._forward_pre_hooks.values() if isinstance(hook, SpectralNorm))
    return [module._buffers.get(f"{hook.name}_u") for hook in hooks]


def _before_forward(module: nn.Module, args: Any) -> None:
    is_training = not (isinstance(module, (nn.Embedding, nn.EmbeddingBag)) or _is_observer(module))
    _refuse(
        _written_by_forward(module),
        f"{type(module).__name__}{' in training mode' * is_training}",
        f"call eval(), or {_OWN_COPY}" if is_training else _OWN_COPY,
    )


def watch(module: nn.Module, coming: torch.Tensor | None = None) -> None:
    """A module has a hook only while its forward pass would write to what is read-only.

    coming is a tensor that it is about to be given.
    """
    hooks = module._forward_pre_hooks
    own = [number for number, hook in hooks.items() if hook is _before_forward]
    written = _written_by_forward(module)
    would_write = any(map(_place_if_read_only, written and [*written, coming]))
    if would_write and not own:
        module.register_forward_pre_hook(_before_forward, prepend=True)
    for number in () if would_write else own:
        del hooks[number]


def _watching_modes(train: Any) -> Any:
    @functools.wraps(train)
    def train_and_watch(self: nn.Module, mode: bool = True) -> Any:
        result = train(self, mode)
        if not is_compiling() and not isinstance(self, torch.jit.ScriptModule) and self._buffers:
            watch(self)
        return result

    return train_and_watch


@functools.cache
def install() -> None:
    """PyTorch has hooks for these two only in each module, where a saved model would keep them."""
    register_optimizer_step_pre_hook(_before_step)
    nn.Module._load_from_state_dict = _checking_loads(nn.Module._load_from_state_dict)  # type: ignore[method-assign]
    nn.Module.train = _watching_modes(nn.Module.train)  # type: ignore[method-assign]
