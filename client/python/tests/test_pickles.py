# SPDX-License-Identifier: MIT
"""How often a pickled buffer loads, what that costs in tokens, and what a failed load does."""

import errno
import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
from support import PATIENCE, fails_with, in_new_process, n_buffers, n_tokens, shmctl, wait_until

import shmclient


def read_pickled(data):
    return pickle.loads(data).read()


@pytest.mark.parametrize("dumps", [pickle.dumps, ForkingPickler.dumps])
def test_a_pickle_loads_while_its_buffer_lives(c, dumps):
    with c.alloc(2) as b:
        b.write(0, b"ok")
        data = bytes(dumps(b))
    first = pickle.loads(data)
    assert [read_pickled(data), in_new_process(read_pickled, data)] == [b"ok"] * 2
    first.release()
    wait_until(lambda: n_buffers(c) == 0)
    with fails_with(errno.ESTALE):
        read_pickled(data)


def test_a_pickle_of_the_first_release_loads(c):
    with c.alloc(2) as b:
        b.write(0, b"ok")
        token = b.export(once=True).encode()
    assert read_pickled(b"cshmclient._transfer\nreceive\n(NV%b\nI00\ntR." % token) == b"ok"


def test_an_entry_loads_again_and_stays_read_only(c):
    c.publish("s", {"a": b"1", "b": b"2"})
    data = pickle.dumps(c.open_set("s")["b"])
    assert [(e.read(), e.read_only) for e in map(pickle.loads, [data] * 3)] == [(b"2", True)] * 3


def test_a_reader_is_not_sent_the_writers_token(c):
    b = c.alloc(1)
    pickle.dumps(b)
    data = pickle.dumps(c.import_buffer(b.export(read_only=True)))
    assert [pickle.loads(data).read_only for _ in range(2)] == [True, True]


def echo(value):
    return value


def test_tokens_do_not_pile_up(c):
    b = c.alloc(1)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=5) as pool:
        for _ in range(30):
            b = pool.apply_async(echo, (b,)).get(PATIENCE)
    assert n_tokens() == 1


def test_a_sets_entries_travel_with_one_token(c):
    c.publish("s", {str(i): b"x" for i in range(50)})
    data = ForkingPickler.dumps(dict(c.open_set("s")))
    assert n_tokens() == 2
    assert [entry.read() for entry in pickle.loads(data).values()] == [b"x"] * 50


def test_a_dropped_token_is_made_again(c):
    b = c.alloc(1, zero=True)
    old = pickle.dumps(b)
    shmctl("drop", str(b.id))
    with fails_with(errno.ESTALE):
        pickle.loads(old)
    data = pickle.dumps(b)
    assert [read_pickled(data) for _ in range(2)] == [b"\0"] * 2


class Dropped:
    """Is sent as the memory, whose tokens are gone before it arrives."""

    def __init__(self, memory):
        self.memory = memory

    def __reduce__(self):
        data = bytes(ForkingPickler.dumps(self.memory))
        shmctl("drop", str(getattr(self.memory, "buffer", self.memory).id))
        return pickle.loads, (data,)


def make_dropped():
    return Dropped(shmclient.connect().alloc(1))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_reports_what_cannot_be_imported(c, method):
    c.publish("s", {"a": b"x"})
    with multiprocessing.get_context(method).Pool(1) as pool:
        for memory in (c.alloc(1), c.open_set("s")["a"]):
            with fails_with(errno.ESTALE, "could not be imported"):
                pool.apply_async(bytes, (Dropped(memory),)).get(PATIENCE)
        result = pool.apply_async(make_dropped).get(PATIENCE)
        assert "not received" in repr(result)
        with fails_with(errno.ESTALE):
            result.read()
        assert pool.apply_async(abs, (-1,)).get(PATIENCE) == 1
