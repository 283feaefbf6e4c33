# SPDX-License-Identifier: MIT
"""A daemon for each test, and ways to run code in other processes."""

import contextlib
import ctypes
import json
import multiprocessing
import os
import re
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import shmclient

MIB = 1 << 20
PATIENCE = 120  # seconds; only ever reached by a test that fails
PACKAGE = Path(__file__).resolve().parents[1]
TOP = PACKAGE.parents[1]


def block(document, text):
    """The one fenced block that contains the text."""
    blocks = re.findall(r"^```\w+\n(.*?)^```", (TOP / document).read_text(), re.M | re.S)
    (found,) = [lines for lines in blocks if text in lines]
    return found


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


@contextlib.contextmanager
def running_daemon(folder):
    config = folder / "shmd.conf"
    config.touch()

    def is_up():
        assert daemon.poll() is None, "shmd has ended"
        with contextlib.suppress(FileNotFoundError), shmclient.connect():
            return True

    command = ["shmd", f"--socket={os.environ['SHMD_SOCKET']}", f"--config={config}"]
    with subprocess.Popen(command) as daemon:
        try:
            wait_until(is_up)
            yield daemon
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


def output_of(*command, **options):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=4 * PATIENCE, **options
    ).stdout


def shmctl(*arguments):
    return json.loads(output_of("shmctl", "--json", *arguments))


def n_buffers(c, heap=None):
    c.sync()
    return c.heap_info(heap).n_buffers


def n_tokens():
    return sum(row["n_tokens"] for row in shmctl("buffers"))


def is_changing(s):
    try:
        return not len(s)
    except shmclient.BusyError:
        return True


def read_everything(name, heap):
    with shmclient.connect() as c, c.open_set(name, heap=heap) as s:
        return {key: (e.dtype, e.shape, e.read()) for key, e in s.items()}, s.metadata


@contextlib.contextmanager
def fails_with(code, match=None):
    with pytest.raises(shmclient.Error, match=match) as caught:
        yield
    assert caught.value.errno == code


def in_new_process(function, *arguments):
    """The simulator reads its settings once per process, and a driver forbids a later fork()."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result(PATIENCE)


@contextlib.contextmanager
def script(text):
    """A Python process, with shmclient imported and pipes for its input and output."""
    command = [sys.executable, "-u", "-c", "import shmclient\n" + textwrap.dedent(text)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def is_asleep(task):
    return Path(f"/proc/{task}/stat").read_text().rpartition(")")[2].split()[0] == "S"


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class DLManagedTensor(ctypes.Structure):
    NAME = b"dltensor"
    _fields_ = (
        ("tensor", DLTensor),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
    )


class DLManagedTensorVersioned(ctypes.Structure):
    NAME = b"dltensor_versioned"
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


def look_into(capsule, layout=DLManagedTensor):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, layout.NAME)
    return layout.from_address(address)
