# SPDX-License-Identifier: MIT
"""Exceptions. Where Python has a class for an errno, ours derives from it."""

import errno

from . import _native


class Error(OSError):
    """A failure, with libshmclient's errno, and its sentence as strerror."""


class NotFoundError(Error, FileNotFoundError):
    """ENOENT: nobody listens at that address; no such heap, set or version."""


class AccessError(Error, PermissionError):
    """EACCES: not permitted; a write to something read-only."""


class ExistsError(Error, FileExistsError):
    """EEXIST: the name or key is taken."""


class BusyError(Error):
    """EBUSY: the heap or set is in use."""


class StaleError(Error):
    """ESTALE: the token or buffer is gone, revoked, used or expired."""


class DaemonTimeoutError(Error, TimeoutError):
    """ETIMEDOUT: the daemon does not answer."""


class ForkedError(Error, ChildProcessError):
    """ECHILD: the object was inherited through fork()."""


class ClosedError(Error, ValueError):
    """EBADF, ESHUTDOWN: the object has been closed or released."""


class WouldBlockError(Error, BlockingIOError):
    """EAGAIN: a wait for a frame or a slot has run out; a graph is being captured."""


class SenderClosedError(Error, BrokenPipeError):
    """EPIPE: the channel's sender has closed, and all its frames have been received."""


class SenderDiedError(Error, ConnectionResetError):
    """ECONNRESET: likewise, but it has died. The next call waits for a successor."""


_CLASSES = {
    errno.ENOENT: NotFoundError,
    errno.EACCES: AccessError,
    errno.EEXIST: ExistsError,
    errno.EBUSY: BusyError,
    errno.ESTALE: StaleError,
    errno.ETIMEDOUT: DaemonTimeoutError,
    errno.ECHILD: ForkedError,
    errno.EBADF: ClosedError,
    errno.ESHUTDOWN: ClosedError,
    errno.EAGAIN: WouldBlockError,
    errno.EPIPE: SenderClosedError,
    errno.ECONNRESET: SenderDiedError,
}


# shmc_last_error_marked() puts this around each name from the C interface.
_MARK = "\x1f"
# Flags and times follow a rule; these are the rest.
_PYTHON_NAMES = {
    "should_stop()": "a signal handler",
    "shmc_set_alloc()": "alloc()",
    "shmc_set_commit()": "commit()",
    "shmc_torch_begin()": "allocate_in()",
    "shmc_torch_end()": "allocate_in() has ended",
}


def _python_name(name: str) -> str:
    if hasattr(_native, flag := name.removeprefix("SHMC_")):
        return f"{flag.lower()}=True"
    if name.endswith("_usec"):
        return f"{name.removesuffix('_usec')}=SECONDS"
    return _PYTHON_NAMES.get(name, name)


def from_errno(code: int, sentence: str) -> Error:
    parts = sentence.split(_MARK)
    parts[1::2] = map(_python_name, parts[1::2])
    return _CLASSES.get(code, Error)(code, "".join(parts))
