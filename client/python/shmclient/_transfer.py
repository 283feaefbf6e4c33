# SPDX-License-Identifier: MIT
"""Pickles a buffer as tokens.

A one-time token keeps the buffer alive until the first load, and a plain one serves later loads.
Plain tokens last as long as their buffer, so each is made once and passed on.
"""

from __future__ import annotations

import collections
import contextlib
import copyreg
import os
from typing import NamedTuple

from . import _native
from ._connection import Connection, connect
from ._errors import AccessError, StaleError
from ._memory import Buffer

TOKENS_MAX = 16384


class Identity(NamedTuple):
    daemon: str | None
    id: int
    read_only: bool


# One for each daemon that this process has received from. A child cannot use its parent's.
_connections: dict[str | None, Connection] = {}
os.register_at_fork(after_in_child=_connections.clear)
# The least recently used comes first.
_plain_tokens: collections.OrderedDict[Identity, str] = collections.OrderedDict()


def _identity(buffer: Buffer) -> Identity:
    return Identity(buffer._daemon, buffer.id, buffer.read_only)


def _remember(identity: Identity, token: str) -> None:
    _plain_tokens.pop(identity, None)
    _plain_tokens[identity] = token
    if len(_plain_tokens) > TOKENS_MAX:
        _plain_tokens.popitem(last=False)


def _import(daemon: str | None, token: str, no_map: bool) -> Buffer:
    connection = _connections.get(daemon)
    if connection is None:
        connection = _connections.setdefault(daemon, connect(daemon))
    return connection.import_buffer(token, no_map=no_map)


def plain_token(buffer: Buffer) -> str:
    identity = _identity(buffer)
    token = _plain_tokens.get(identity)
    if token is not None:
        try:
            _native.import_tokens(buffer._connection, (token,), _native.NO_MAP, None)
        except StaleError:
            token = None
    token = token or buffer.export()
    _remember(identity, token)
    return token


def prepare_for_child(buffer: Buffer) -> None:
    """A child cannot export what it inherited, but it can import a token."""
    if _identity(buffer) not in _plain_tokens:
        plain_token(buffer)


def import_inherited(buffer: Buffer) -> Buffer | None:
    token = _plain_tokens.get(_identity(buffer))
    return None if token is None else _import(buffer._daemon, token, True)


def send(buffer: Buffer, no_map: bool) -> tuple[str | None, str, bool, str, bool]:
    """The arguments for receive()."""
    _native.wait(buffer._handle)
    token = plain = plain_token(buffer)
    # Whoever may only read a heap cannot keep its memory alive with a token.
    with contextlib.suppress(AccessError):
        token = buffer.export(once=True)
    return buffer._daemon, token, no_map, plain, buffer.read_only


def receive(
    daemon: str | None, token: str, no_map: bool, plain: str = "", read_only: bool = False
) -> Buffer:
    """The first release's pickles name this function too, with three arguments."""
    try:
        buffer = _import(daemon, token, no_map)
    except StaleError:
        if plain in ("", token):
            raise
        buffer = _import(daemon, plain, no_map)
    if plain:
        _remember(Identity(daemon, buffer.id, read_only), plain)
    return buffer


copyreg.pickle(Buffer, lambda buffer: (receive, send(buffer, buffer.no_map)))
