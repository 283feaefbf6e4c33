# SPDX-License-Identifier: MIT
"""Turns keywords and seconds into the library's flags and microseconds."""

from __future__ import annotations

import errno
import math

from . import _native
from ._errors import Error

FOREVER = math.inf
_FOREVER_USEC = 2**64 - 1


def flags(**wishes: bool) -> int:
    return sum(getattr(_native, name.upper()) for name, wanted in wishes.items() if wanted)


def usec(seconds: float | None) -> int:
    """Rounds up, because 0 selects the default."""
    if seconds is None:
        return 0
    if not seconds >= 0:
        raise Error(errno.EINVAL, f"{seconds} is not a time: give 0 or more seconds")
    return math.ceil(min(seconds * 1_000_000, _FOREVER_USEC))
