# SPDX-License-Identifier: MIT
"""Exceptions. Where Python has a class for an errno, ours derives from it."""

import errno
import re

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


# The daemon's sentences name C options, and it cannot know a client's language. So names are
# replaced here, and nothing is decided by them. Flags and times follow a rule; these are the rest.
_PYTHON_NAMES = {
    "SHMC_FOREVER": "shmclient.FOREVER",
    "should_stop()": "a signal handler",
    "shmc_alloc()": "alloc()",
    "shmc_buffer_get_fd()": "get_fd()",
    "shmc_channel_open()": "open_channel()",
    "shmc_connect()": "connect()",
    "shmc_export()": "export()",
    "shmc_import()": "import_buffer()",
    "shmc_release()": "release()",
    "shmc_set_alloc()": "alloc()",
    "shmc_set_close()": "close()",
    "shmc_set_commit()": "commit()",
    "shmc_set_open()": "open_set()",
    "shmc_set_resume()": "resume()",
    "shmc_set_unlink()": "unlink_set()",
    "shmc_torch_begin()": "allocate_in()",
    "shmc_torch_begin_draft()": "allocate_in()",
    "shmc_torch_end()": "allocate_in() has ended",
}
# What is quoted, or follows "heap", is the user's text. A name with "=" is a variable's.
_C_NAME = re.compile(
    r'"[^"]*"|\bheap [\w.@:-]+|\bSHMC_(?P<flag>[A-Z_]+)\b(?!=)|\b(?P<time>[a-z]+)_usec\b|\b\w+\(\)'
)


def _python_name(found: re.Match[str]) -> str:
    if found[0] in _PYTHON_NAMES:
        return _PYTHON_NAMES[found[0]]
    if found["flag"] and hasattr(_native, found["flag"]):
        return f"{found['flag'].lower()}=True"
    return f"{found['time']}=SECONDS" if found["time"] else found[0]


def from_errno(code: int, sentence: str) -> Error:
    return _CLASSES.get(code, Error)(code, _C_NAME.sub(_python_name, sentence))
