# SPDX-License-Identifier: MIT
"""Takes a PyTorch tensor in shmd apart for multiprocessing, and puts it together again."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import torch

from ._copies import Traced, tensors_in
from ._memory import Buffer, entry_in
from .torch import tensor as tensor_of

_USUAL_REDUCERS = (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)
_USUAL_SETTERS = (torch.Tensor.__setstate__, torch.nn.Parameter.__setstate__)


class Description(NamedTuple):
    type: type[torch.Tensor]
    attributes: dict[str, Any]
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_conj: bool
    is_neg: bool
    requires_grad: bool


class Failed(torch.Tensor):
    """Stands for a tensor that could not be received, and raises the cause at every use."""

    failure: Exception

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        found = next(t for t in tensors_in((args, kwargs)) if isinstance(t, Failed))
        raise found.failure

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise self.failure

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<a tensor that was not received: {self.failure}>"


def is_simple(tensor: torch.Tensor) -> bool:
    """Whether a Description says all about it. PyTorch refuses to send what has a grad_fn."""
    has_usual_state = type(tensor) is Traced or (
        type(tensor).__reduce_ex__ in _USUAL_REDUCERS
        and type(tensor).__setstate__ in _USUAL_SETTERS
    )
    return has_usual_state and not (tensor.is_nested or tensor.is_quantized or tensor.grad_fn)


def describe(tensor: torch.Tensor) -> Description:
    is_subclass = type(tensor) not in (torch.Tensor, torch.nn.Parameter, Traced)
    return Description(
        torch.Tensor if type(tensor) is Traced else type(tensor),
        vars(tensor) if is_subclass else {},
        tensor.dtype,
        int(tensor.storage_offset()),
        tuple(tensor.shape),
        tensor.stride(),
        tensor.is_conj(),
        tensor.is_neg(),
        tensor.requires_grad,
    )


def rebuild_storage(buffer: Buffer, offset: int, size: int) -> torch.UntypedStorage:
    return tensor_of(entry_in(buffer, "", offset, size, "")).untyped_storage()


def rebuild(buffer: Buffer, offset: int, size: int, sent: Description) -> torch.Tensor:
    try:
        storage = rebuild_storage(buffer, offset, size)
    except Exception as failure:
        failed = torch.empty(0, device="cpu").as_subclass(Failed)
        failed.failure = failure.with_traceback(None)
        return failed

    tensor = torch.empty(0, dtype=sent.dtype, device=storage.device)
    tensor.set_(storage, sent.offset, sent.shape, sent.strides)
    tensor = tensor.conj() if sent.is_conj else tensor
    tensor = torch._neg_view(tensor) if sent.is_neg else tensor
    tensor = torch.Tensor._make_subclass(sent.type, tensor, sent.requires_grad)
    vars(tensor).update(sent.attributes)
    return tensor


def unchanged(tensor: torch.Tensor) -> torch.Tensor:
    return tensor
