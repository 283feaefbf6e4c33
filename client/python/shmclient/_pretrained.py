# SPDX-License-Identifier: MIT
"""from_pretrained(): its arguments. PyTorch is imported by the first call."""

from __future__ import annotations

import errno
import os
import re
from typing import TYPE_CHECKING, Any

from ._arguments import usec
from ._connection import Connection, connect
from ._errors import Error

if TYPE_CHECKING:
    import torch

_ONE_DEVICE = "a set lies on one device, which device= names"
_CONVERT = "load it as usual, and save_pretrained() it first"
_BY_HAND = "use publish() and shmclient.torch.attach()"
_REFUSED = {
    **dict.fromkeys(("offload_folder", "offload_state_dict", "offload_buffers"), _ONE_DEVICE),
    **dict.fromkeys(("tp_plan", "tp_size", "device_mesh", "distributed_config"), _ONE_DEVICE),
    **dict.fromkeys(("from_tf", "from_flax", "gguf_file", "dduf_file"), _CONVERT),
    **dict.fromkeys(("quantization_config", "load_in_4bit", "load_in_8bit"), _BY_HAND),
    **dict.fromkeys(("state_dict", "use_kernels", "kernel_config"), _BY_HAND),
}
_KINDS = {"cuda": "cuda", "npu": "ascend"}


def from_pretrained(
    cls: type,
    path: str | os.PathLike[str],
    /,
    *args: Any,
    name: str | None = None,
    heap: str | None = None,
    device: str | int | torch.device | None = None,
    wait: float | None = None,
    **kwargs: Any,
) -> Any:
    """cls.from_pretrained(path, *args, **kwargs) of transformers or diffusers, with shared weights.

    The first caller loads the model and publishes it as the set name, and the others read no
    weights. device is as PyTorch names it, and selects the caller's own heap there. wait limits the
    wait for another caller's load, which has no limit by default, and for room (10 s).
    """
    from ._empty_model import refusal
    from ._shared_model import Request, shared_model

    if not callable(getattr(cls, "from_pretrained", None)) or not isinstance(cls, type):
        # A model's repr lists every layer.
        is_short = isinstance(cls, (type, str, os.PathLike))
        given = repr(cls) if is_short else f"an instance of {type(cls).__name__}"
        raise TypeError(f"{given} is not a class with from_pretrained(), such as AutoModel")
    usec(wait)
    for keyword, remedy in _REFUSED.items():
        if kwargs.get(keyword) not in (None, False):
            raise refusal(f"a model that is loaded with {keyword}=", remedy)
    own_heaps = _own_heaps(device, kwargs.pop("device_map", None))
    with connect() as c:
        heap = _choose_heap(c, heap, own_heaps)
        try:
            return shared_model(c, Request(cls, path, args, kwargs), name, heap, wait)
        except Error as error:
            if error.errno != errno.EMEDIUMTYPE or name is None:
                raise
            # The daemon's remedies are about a fingerprint, which this caller never sees.
            raise Error(
                errno.EMEDIUMTYPE,
                f"set {name!r} has weights from publish() or shmctl load, which do not follow a "
                f"load of {os.fspath(path)!r} with these files, class, dtype, keywords and library "
                "versions: load it as the first worker did, give another name=, or remove the set "
                "with shmctl unlink (a worker must load it before a trainer publishes)",
            ) from error


def _own_heaps(device: Any, device_map: Any) -> list[str]:
    """Those of the devices that the caller has named, in any of the usual ways."""
    import torch

    from ._empty_model import refusal

    mapped = list(device_map.values()) if isinstance(device_map, dict) else [device_map]
    heaps = {_own_heap(each) for each in mapped if each is not None}
    if None in heaps or len(heaps) > 1:
        raise refusal(f"a model that is loaded with device_map={device_map!r}", _ONE_DEVICE)
    if device is None and not heaps and torch.get_default_device().type != "cpu":
        device = torch.get_default_device()
    if device is not None:
        heaps.add(_own_heap(device))
    if None in heaps:
        raise Error(errno.EINVAL, f"device={device!r} is none of cpu, cuda[:N] and npu[:N]")
    return sorted(filter(None, heaps))


def _own_heap(device: Any) -> str | None:
    import torch

    if isinstance(device, int):
        device = f"{'npu' if hasattr(torch, 'npu') else 'cuda'}:{device}"
    if re.fullmatch(r"host|cpu(:0)?", str(device)):
        return "@host"
    if re.fullmatch(r"ascend:\d+|(ascend|cuda):local:\d+", str(device)):
        return f"@{device}"
    if found := re.fullmatch(r"(cuda|npu)(?::(\d+))?", str(device)):
        return f"@{_KINDS[found[1]]}:local:{found[2] or getattr(torch, found[1]).current_device()}"
    return None


def _choose_heap(c: Connection, heap: str | None, own_heaps: list[str]) -> str | None:
    heaps = own_heaps if heap is None else [heap, *own_heaps]
    devices = {c.heap_info(each).device for each in heaps} if len(heaps) > 1 else set()
    if len(devices) > 1:
        raise Error(
            errno.EINVAL,
            f"heap=, device= and device_map= name several devices: {', '.join(sorted(devices))}",
        )
    return heaps[0] if heaps else None
