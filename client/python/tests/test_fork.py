# SPDX-License-Identifier: MIT
"""What a forked child holds, and what it is kept from."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, is_changing, n_buffers, wait_until

inherited = {}


def fork_pool():
    """One worker, which alone has what is in inherited. An argument would stay on its stack."""
    try:
        return multiprocessing.get_context("fork").Pool(1)
    finally:
        inherited.clear()


def ask(pool, function, *arguments):
    return pool.apply_async(function, arguments).get(PATIENCE)


def read(name):
    return bytes(inherited[name])


def give(name):
    return inherited[name]


def call(name, method):
    getattr(inherited[name], method)()


def overwrite(name):
    inherited[name][:] = b"C" * len(inherited[name])


def forget(name):
    inherited["cycle"] = cycle = [inherited.pop(name)]
    cycle.append(cycle)
    del inherited["cycle"], cycle
    gc.collect()


def test_a_worker_keeps_what_its_parent_released(c):
    neighbour, b = c.alloc_many([64, 64])
    b.write(0, b"A" * 64)
    inherited.update(b=b, view=memoryview(b))
    with fork_pool() as pool:
        b.release()
        assert n_buffers(c) == 2
        later = c.alloc_many([64] * 16, zero=True)
        assert ask(pool, read, "view") == b"A" * 64
        ask(pool, overwrite, "view")
        assert {each.read() for each in later} == {bytes(64)}
        del later

        ask(pool, call, "b", "release")
        assert (ask(pool, read, "view"), n_buffers(c)) == (b"C" * 64, 2)
        ask(pool, call, "view", "release")
        wait_until(lambda: n_buffers(c) == 1)
    del neighbour


def test_a_worker_returns_a_buffer_whose_tensor_it_inherited(c):
    torch = pytest.importorskip("torch")
    b = c.alloc(64)
    inherited.update(b=b, tensor=torch.from_dlpack(b))
    with fork_pool() as pool:
        assert ask(pool, give, "b").id == b.id


def test_a_worker_holds_a_version_until_its_last_view_is_collected(c):
    c.publish("s", {"a": b"old"})
    s = c.open_set("s")
    inherited.update(s=s, view=memoryview(s["a"]), c=c)
    with fork_pool() as pool:
        c.publish("s", {"a": b"new"})
        s.resume()
        ask(pool, call, "s", "close")
        ask(pool, call, "c", "close")
        assert (ask(pool, read, "view"), s["a"].read(), n_buffers(c)) == (b"old", b"new", 2)
        ask(pool, forget, "view")
        wait_until(lambda: n_buffers(c) == 1)


def test_what_is_not_inherited_gives_no_view_and_is_not_held(c):
    c.publish("s", {"a": b"x"})
    c.publish("cache", {"a": b"x"}, writable=True)
    things = {
        "allocated": c.alloc(1, no_inherit=True),
        "imported": c.import_buffer(c.alloc(1).export(once=True), no_inherit=True),
        "opened": c.open_set("s", no_inherit=True)["a"],
        "writable": c.open_set("cache", writable=True)["a"],
        "draft": c.open_set("next", replace=True).alloc(1),
    }
    c.unlink_set("s")
    c.unlink_set("cache")
    names = list(things)
    inherited.update(things)
    del things
    with fork_pool() as pool:
        for name in names:
            with pytest.raises(ChildProcessError, match="does not inherit"):
                ask(pool, read, name)
        wait_until(lambda: n_buffers(c) == 0)
        for name in names:
            ask(pool, forget, name)


def test_a_call_that_was_under_way_does_not_block_the_child(c):
    version = c.publish("s", {"a": b"old"})
    s = c.open_set("s")
    view = memoryview(s["a"])

    with ThreadPoolExecutor() as threads:
        resumed = threads.submit(s.resume, newer_than=version, wait=PATIENCE)
        wait_until(lambda: is_changing(s))
        inherited.update(s=s, view=view)
        with fork_pool() as pool:
            c.publish("s", {"a": b"new"})
            resumed.result()
            with pytest.raises(ChildProcessError):
                ask(pool, call, "s", "resume")
            ask(pool, call, "s", "close")
            assert (ask(pool, read, "view"), view) == (b"old", b"new")
