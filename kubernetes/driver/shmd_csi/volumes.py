# SPDX-License-Identifier: MIT
"""Mounts tenants' folders for pods. The kernel's table of mounts is the only record of them."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import threading
from pathlib import Path

MS_BIND = 0x1000
MNT_DETACH, UMOUNT_NOFOLLOW = 0x2, 0x8

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, action: str) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {action}: {os.strerror(number)}")


def _unmount(target: Path) -> None:
    try:
        while True:
            _check(_libc.umount2(bytes(target), MNT_DETACH | UMOUNT_NOFOLLOW), f"unmount {target}")
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOENT):
            raise


class Volumes:
    def __init__(self, pods: Path) -> None:
        self._pods = pods
        # The kubelet repeats a call that it has given up on, which may still be running.
        self._lock = threading.Lock()

    def parse_target(self, text: str) -> Path:
        target = Path(text)
        if self._pods not in target.parents or ".." in target.parts or "\0" in text:
            raise ValueError(f"the target path {text!r} is not below {self._pods}")
        return target

    def mount(self, folder: Path, target: Path) -> None:
        """The mount is read-only if folder is. A remount would not propagate to the node."""
        with self._lock:
            target.mkdir(exist_ok=True)
            if target.samefile(folder):
                return
            # It may have the folder of a tenant that has been removed since.
            _unmount(target)
            result = _libc.mount(bytes(folder), bytes(target), None, ctypes.c_ulong(MS_BIND), None)
            _check(result, f"mount {folder} on {target}")

    def remove(self, target: Path) -> None:
        with self._lock, contextlib.suppress(FileNotFoundError):
            _unmount(target)
            target.rmdir()
