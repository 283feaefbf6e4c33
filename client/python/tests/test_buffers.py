# SPDX-License-Identifier: MIT
"""Connections, heaps, buffers and tokens."""

import copy
import ctypes
import errno
import mmap
import os
import pickle
import re
import signal
import sys

import pytest
from support import MIB, TOP, fails_with, n_buffers, output_of, shmctl, wait_until

import shmclient


def test_two_references_are_one_memory(c):
    b = c.alloc(MIB, zero=True, label="frame", alignment=4096)
    memoryview(b)[:5] = b"hello"
    with shmclient.connect() as other:
        same = other.import_buffer(b.export())
    same.write(5, b"!")

    assert b.read(0, 7) == b"hello!\0"
    assert (same.id, same.size, same.device) == (b.id, MIB, "host")
    assert b.address % 4096 == 0
    assert [row["label"] for row in shmctl("buffers")] == ["frame"]


def test_read_and_write_stay_within_the_buffer(c):
    b = c.alloc(8)
    b.write(0, b"abcdefgh")
    data = bytearray(3)
    b.read_into(2, data)
    assert (data, b.read(6), b.read(8)) == (b"cde", b"gh", b"")

    for offset, size in ((9, None), (-1, 1), (0, -1), (1, 8), (0, 2**70)):
        with fails_with(errno.ERANGE):
            b.read(offset, size)
    with fails_with(errno.ERANGE):
        b.write(7, b"xy")


def test_errors_are_oserrors_with_the_librarys_sentence(c, folder):
    with pytest.raises(FileNotFoundError, match="nowhere") as caught:
        c.alloc(1, heap="nowhere")
    assert pickle.loads(pickle.dumps(caught.value)).errno == errno.ENOENT
    with pytest.raises(FileNotFoundError, match="nobody"):
        shmclient.connect(folder / "nobody")
    with fails_with(errno.ENODEV):
        c.alloc(1, heap="@ascend:99")


@pytest.mark.parametrize(
    "options", [{"alignment": 3}, {"alignment": -1}, {"wait": -1}, {"wait": float("nan")}]
)
def test_bad_options(c, options):
    with fails_with(errno.EINVAL):
        c.alloc(1, **options)


def test_bad_sizes_and_names(c):
    for size in (-1, 2**64):
        with fails_with(errno.EINVAL):
            c.alloc(size)
    with pytest.raises(TypeError):
        c.alloc(1.5)
    with pytest.raises(TypeError):
        c.import_buffer(None)
    with pytest.raises(ValueError, match="null"):
        c.alloc(1, heap="a\0b")


def test_closed_objects_say_so(c):
    with c.alloc(1) as b:
        pass
    b.release()
    assert n_buffers(c) == 0
    for use in (b.read, b.export, b.__dlpack__, lambda: memoryview(b)):
        with fails_with(errno.EBADF, "released"):
            use()
    c.close()
    with pytest.raises(ValueError, match="closed"):
        c.sync()


@pytest.mark.parametrize("readers", ["tenant:b, 7", ["tenant:b", 7]])
def test_a_heap_names_tenants(c, readers):
    c.create_heap("base", owner="tenant:a", readers=readers)
    (heap,) = (heap for heap in shmctl("heaps") if heap["name"] == "base")
    assert (heap["tenant"], heap["readers"]) == ("a", ["tenant:b", "7"])
    c.remove_heap("base")


def test_heaps(c):
    c.create_heap("frames", max_size=8 * MIB, mode=0o640, owner=os.getuid(), guard=True)
    with pytest.raises(FileExistsError):
        c.create_heap("frames")
    with c.alloc(100, heap="frames") as b:
        info = c.heap_info("frames")
        assert (info.device, info.max_size, info.used, info.n_buffers) == ("host", 8 * MIB, 100, 1)
        assert (info.uid, info.mode, info.guard, info.fabric) == (os.getuid(), 0o640, True, False)
        assert b.guard
        with pytest.raises(shmclient.BusyError):
            c.remove_heap("frames")
    with fails_with(errno.EDQUOT):
        c.alloc(9 * MIB, heap="frames")
    c.remove_heap("frames")
    with fails_with(errno.ENOENT):
        c.heap_info("frames")


def test_tokens(c):
    with c.alloc(1) as b:
        plain, once, held = b.export(), b.export(once=True), b.export(hold=True)
        with fails_with(errno.EINVAL):
            b.export(any_user=True)
        reader = c.import_buffer(b.export(read_only=True))
        assert reader.read_only and not b.read_only
        with pytest.raises(PermissionError):
            reader.write(0, b"x")
        reader.release()
    c.import_buffer(once)
    c.revoke(held)
    for token in (plain, once, held):
        with pytest.raises(shmclient.StaleError):
            c.import_buffer(token)


def test_a_token_expires(c):
    c.alloc(1).export(hold=True, ttl=1e-9)
    wait_until(lambda: n_buffers(c) == 0)


def test_batches(c):
    buffers = c.alloc_many(range(1024))
    imported = c.import_many(shmclient.export_many(buffers))
    assert [(b.id, b.size) for b in imported] == [(b.id, i) for i, b in enumerate(buffers)]

    view = memoryview(buffers[5])
    shmclient.release_many(buffers + imported + buffers)
    assert n_buffers(c) == 1
    view[:] = b"alive"
    del view

    with fails_with(errno.E2BIG):
        c.alloc_many([1] * 1025)
    with fails_with(errno.EDQUOT):
        c.alloc_many([1, 2**60])
    assert c.alloc_many([]) == c.import_many([]) == shmclient.export_many([]) == []
    assert n_buffers(c) == 0


def test_guards(c):
    b = c.alloc(10, guard_front=True, label="activations")
    b.check()
    ctypes.memset(b.address + 10, 0, 2)
    with fails_with(errno.EUCLEAN):
        b.check()
    assert b.guard_front
    assert "activations" in c.explain(b.address - 1)


def test_no_map(c):
    b = c.alloc(10, no_map=True, dedicated=True)
    assert (b.address, b.no_map, b.dedicated) == (0, True, True)
    for use in (b.__dlpack__, lambda: memoryview(b)):
        with pytest.raises(BufferError, match="not mapped"):
            use()


def test_what_cannot_be_copied_says_so(c):
    for value in (c, c.alloc(1), c.open_set("s", build=True)):
        with pytest.raises(TypeError):
            copy.deepcopy(value)


def test_a_silent_daemon_times_out(daemon):
    daemon.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(daemon.pid, os.WUNTRACED)
        with pytest.raises(TimeoutError):
            shmclient.connect(timeout=0.05)
    finally:
        daemon.send_signal(signal.SIGCONT)


def test_importing_needs_nothing_else():
    text = "import shmclient.torch, sys; print({'torch', 'numpy'} & set(sys.modules))"
    assert output_of(sys.executable, "-c", text) == "set()\n"


def test_every_function_of_the_library_is_bound():
    declared = set(
        re.findall(r"^\w.*\bshmc_(\w+)\(", (TOP / "client/shmclient.h").read_text(), re.M)
    )
    bound = set(re.findall(r"X\((\w+)\)", (TOP / "client/python/native/native.h").read_text()))
    # Batches of one, the function that only PyTorch calls, and last_error_marked() without marks.
    assert declared - bound == {"alloc", "export", "import", "torch_alloc", "last_error"}


def test_a_descriptor_maps_a_dedicated_buffer(c):
    b = c.alloc(5, dedicated=True, guard=True)
    fd, offset = b.get_fd()
    with open(fd, "rb"), mmap.mmap(fd, offset + 5) as mapped:
        mapped[offset:] = b"hello"
        assert offset > 0 and b.read() == b"hello" and not os.get_inheritable(fd)
    with fails_with(errno.EINVAL, "dedicated=True"):
        c.alloc(5).get_fd()
