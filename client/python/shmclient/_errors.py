# SPDX-License-Identifier: MIT
"""Exceptions. Where Python has a class for an errno, ours derives from it."""

import errno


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
    """EBADF: the object has been closed or released."""


_CLASSES = {
    errno.ENOENT: NotFoundError,
    errno.EACCES: AccessError,
    errno.EEXIST: ExistsError,
    errno.EBUSY: BusyError,
    errno.ESTALE: StaleError,
    errno.ETIMEDOUT: DaemonTimeoutError,
    errno.ECHILD: ForkedError,
    errno.EBADF: ClosedError,
}


def from_errno(code: int, sentence: str) -> Error:
    return _CLASSES.get(code, Error)(code, sentence)
