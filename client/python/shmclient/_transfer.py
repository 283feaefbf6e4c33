# SPDX-License-Identifier: MIT
"""The receiving end of a pickled buffer."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._connection import Connection
    from ._memory import Buffer

# One for each daemon that this process has received from. A child cannot use its parent's.
_connections: dict[str | None, Connection] = {}
os.register_at_fork(after_in_child=_connections.clear)


def receive(daemon: str | None, token: str, no_map: bool) -> Buffer:
    connection = _connections.get(daemon)
    if connection is None:
        from ._connection import connect  # which imports this module

        connection = _connections.setdefault(daemon, connect(daemon))
    return connection.import_buffer(token, no_map=no_map)
