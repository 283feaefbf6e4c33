# SPDX-License-Identifier: MIT
"""PyTorch tensors over shared memory. PyTorch is imported by the first call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ._memory import Entry, Memory

if TYPE_CHECKING:
    import torch

_DLPACK_UINT8 = (1, 8, 1)
_DLPACK_FIRST_SMALL_FLOAT = 7


def tensor(memory: Memory) -> torch.Tensor:
    """A view of an entry or buffer, on its device. What is no tensor comes as bytes.

    PyTorch has no read-only tensors. Writing to a read-only one kills the process on host, and
    changes it for every reader on an accelerator.
    """
    import torch.utils.dlpack

    layout = memory._layout()
    dtype = getattr(torch, layout.dtype.common_name, None)
    if dtype is None or layout.dlpack_type is None:
        raise TypeError(
            f"PyTorch {torch.__version__} has no type for {memory!r}, which is "
            f"{layout.dtype.name} of shape {list(layout.shape)}"
        )

    # torch_npu and older versions of PyTorch have float8, but do not take it through DLPack.
    is_small = layout.dtype.dlpack_code >= _DLPACK_FIRST_SMALL_FLOAT
    dlpack_type = _DLPACK_UINT8 if is_small else layout.dlpack_type
    capsule = memory._view().to_dlpack(memory.__dlpack_device__(), dlpack_type, False)
    result = torch.utils.dlpack.from_dlpack(capsule)
    return result.view(dtype) if is_small else result


def state_dict(entries: Mapping[str, Entry]) -> dict[str, torch.Tensor]:
    """A set's tensors without a copy, for load_state_dict(..., assign=True).

    Entries that are no tensors are left out.
    """
    return {key: tensor(entry) for key, entry in entries.items() if entry.dtype is not None}
