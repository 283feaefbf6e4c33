# SPDX-License-Identifier: MIT
"""Share host and accelerator memory between processes through shmd, without copies.

    with shmclient.connect() as c:
        c.publish("net", model.state_dict())
        weights = c.open_set("net")
        model.load_state_dict(shmclient.torch.state_dict(weights), assign=True)
        model.eval()

The flags of libshmclient are keywords here, and times are seconds.
"""

from . import _multiprocessing
from . import torch as torch
from ._arguments import FOREVER
from ._channels import Channel
from ._connection import Connection, HeapInfo, connect
from ._errors import (
    AccessError,
    BusyError,
    ClosedError,
    DaemonTimeoutError,
    Error,
    ExistsError,
    ForkedError,
    NotFoundError,
    SenderClosedError,
    SenderDiedError,
    StaleError,
    WouldBlockError,
)
from ._frames import Frame
from ._memory import Buffer, Entry, export_many, release_many
from ._pretrained import from_pretrained
from ._sets import Set

_multiprocessing.install()

# Without torch, which would hide the real one from "import *".
__all__ = [
    "FOREVER",
    "AccessError",
    "Buffer",
    "BusyError",
    "Channel",
    "ClosedError",
    "Connection",
    "DaemonTimeoutError",
    "Entry",
    "Error",
    "ExistsError",
    "ForkedError",
    "Frame",
    "HeapInfo",
    "NotFoundError",
    "SenderClosedError",
    "SenderDiedError",
    "Set",
    "StaleError",
    "WouldBlockError",
    "connect",
    "export_many",
    "from_pretrained",
    "release_many",
]
