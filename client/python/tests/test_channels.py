# SPDX-License-Identifier: MIT
"""Channels: the kinds of end, loops, endings, waiting, threads and fork."""

import copy
import errno
import os
import pickle
import select
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import PATIENCE, fails_with, is_asleep, n_buffers, script, wait_until

import shmclient


def sender(c, **options):
    return c.open_channel("camera", **{"send": True, "slot_size": 100, **options})


def test_a_block_sends_unless_it_ends_by_an_exception(c):
    out, receiver = sender(c, n_slots=1), c.open_channel("camera")
    assert (receiver.name, receiver.slot_size, receiver.n_slots) == ("camera", 100, 1)
    with pytest.raises(KeyError), out.acquire() as frame:
        raise KeyError
    with out.acquire(0) as frame:
        frame.release()
    with pytest.raises(BlockingIOError):
        receiver.receive(0)

    with out.acquire(0) as frame:
        assert (frame.size, frame.meta, frame.sequence, frame.read_only) == (100, b"", 0, False)
        frame.size, frame.meta = 5, "text"
        memoryview(frame)[:] = b"hello"
    assert frame.sequence == 1
    for use in frame.send, frame.read, lambda: memoryview(frame), lambda: frame.address:
        with fails_with(errno.EBADF, "has been sent"):
            use()

    with receiver.receive() as frame:
        assert (bytes(frame), frame.read(1), frame.meta) == (b"hello", b"ello", b"text")
        assert (frame.sequence, frame.n_skipped, frame.dtype, frame.device) == (1, 0, None, "host")
    assert out.send(b"", wait=0) == 2 and bytes(receiver.receive()) == b""


def test_mistakes_cost_no_slot(c):
    out, receiver = sender(c, n_slots=1), c.open_channel("camera")
    with fails_with(errno.EINVAL, "slot_size"):
        c.open_channel("other", send=True)
    with pytest.raises(FileNotFoundError):
        c.open_channel("other", wait=0.001)
    with pytest.raises(shmclient.BusyError):
        sender(c, n_slots=1)
    for call in out.receive, receiver.acquire, lambda: out.acquire(-1):
        with fails_with(errno.EINVAL):
            call()
    with fails_with(errno.ERANGE, "slot_size is 100"):
        out.send(bytes(101))
    with fails_with(errno.E2BIG, "257 bytes"):
        out.send(b"", meta=bytes(257))
    with pytest.raises(TypeError):
        out.send("text")
    with out.acquire(0) as frame:
        for size in -1, 101:
            with fails_with(errno.ERANGE):
                frame.size = size
        frame.meta = bytes(range(256))

    frame = receiver.receive(0)
    assert frame.meta == bytes(range(256)) and memoryview(frame).readonly
    for change in frame.send, lambda: frame.write(0, b"x"), lambda: setattr(frame, "size", 1):
        with pytest.raises(PermissionError):
            change()
    for thing in frame, out:
        for duplicate in pickle.dumps, copy.copy:
            with pytest.raises(TypeError, match="pickled"):
                duplicate(thing)


def test_the_kinds_of_receiver(c):
    out = sender(c, latest=True)
    out.send(b"0", wait=0)
    latest, every = c.open_channel("camera", latest=True), c.open_channel("camera")
    pool = [c.open_channel("camera", shared=True) for _ in range(2)]
    for text in b"1", b"2", b"3":
        out.send(text)
    out.close()

    assert [(bytes(frame), frame.sequence) for frame in latest] == [(b"3", 4)]
    assert [bytes(frame) for frame in every] == [b"1", b"2", b"3"]
    assert [bytes(pool[i % 2].receive()) for i in range(3)] == [b"1", b"2", b"3"]
    with pytest.raises(BrokenPipeError):
        pool[1].receive()


def test_a_latest_receiver_counts_what_it_skips_and_loops_with_a_view(c):
    out, latest = sender(c, n_slots=4), c.open_channel("camera", latest=True)
    out.send(b"")
    seen = []
    for frame in latest:
        view = memoryview(frame)
        seen.append((frame.sequence, frame.n_skipped, len(view)))
        for _ in range(3):
            out.send(b"x", wait=0)
        if len(seen) == 4:
            break
    assert seen == [(1, 0, 0), (4, 2, 1), (7, 2, 1), (10, 2, 1)]


@pytest.mark.parametrize("n_loops, shared", [(1, False), (3, False), (3, True)])
def test_loops_do_not_wait_for_their_own_variable(c, n_loops, shared):
    out = sender(c, n_slots=1)
    first = c.open_channel("camera", shared=shared)
    ends = [first] + [
        c.open_channel("camera", shared=True) if shared else first for _ in range(n_loops - 1)
    ]

    def loop_twice(end):
        seen = []
        for frame in end:
            seen.append(bytes(frame))
            break
        for _, frame in enumerate(end):
            seen.append(bytes(frame))
        return seen

    with ThreadPoolExecutor(n_loops) as threads, closing(out):
        results = [threads.submit(loop_twice, end) for end in ends]
        for i in range(100):
            out.send(bytes([i]), wait=PATIENCE)
    assert sorted(b for result in results for b in result.result()) == [
        bytes([i]) for i in range(100)
    ]


def test_a_view_holds_its_slot_whatever_ends_first(c):
    out, receiver = sender(c, n_slots=2), c.open_channel("camera")
    out.send(b"first"), out.send(b"second")
    first = next(receiver)
    view = memoryview(first)
    assert bytes(next(receiver)) == b"second"
    with fails_with(errno.EBADF, "keep a view"):
        first.read()

    other = c.open_channel("camera")
    receiver.close()
    for _ in range(10):
        out.send(b"later", wait=0)
        other.receive(0)
    with out.acquire(0), pytest.raises(BlockingIOError):
        out.acquire(0)

    out.close(), other.close()
    assert view == b"first" and n_buffers(c) > 0
    del view
    assert n_buffers(c) == 0


def test_a_receiver_that_is_dropped_stops_holding_the_sender_up(c):
    out, receiver = sender(c, n_slots=2), c.open_channel("camera")
    other = c.open_channel("camera")
    out.send(b"kept")
    frame = receiver.receive()
    del receiver
    for _ in range(5):
        other.receive(0)
        out.send(b"later", wait=0)
    assert bytes(frame) == b"kept"


def test_a_frame_keeps_its_sender_open(c):
    frame = sender(c, latest=True).acquire()
    receiver = c.open_channel("camera")
    frame.send()
    assert [frame.sequence for frame in receiver] == [1]


def test_a_dead_sender_is_an_error_once(c):
    with script("""
        out = shmclient.connect().open_channel("camera", send=True, slot_size=100)
        out.send(b"last")
        print(out.acquire())
        input()
    """) as process:
        receiver = c.open_channel("camera", wait=PATIENCE)
        process.stdout.readline()
    seen = []
    with pytest.raises(ConnectionResetError):
        for frame in receiver:
            seen.append(bytes(frame))
    with sender(c) as out:
        out.send(b"next")
    assert seen + [bytes(frame) for frame in receiver] == [b"last", b"next"]


def test_the_descriptor_says_when_a_call_would_not_wait(c):
    def ready():
        return select.select([out, receiver], [], [], 0)[0]

    out, receiver = sender(c, n_slots=1), c.open_channel("camera")
    assert ready() == [out]
    out.send(b"x")
    assert ready() == [receiver]
    receiver.receive(0)
    assert ready() == [out]


@pytest.mark.parametrize("call", ["out.acquire()", "next(receiver)"])
def test_ctrl_c_ends_a_wait_and_other_signals_do_not(daemon, call):
    with script(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        c = shmclient.connect()
        out, idle = (c.open_channel(name, send=True, slot_size=1) for name in "ab")
        receiver = c.open_channel("b")
        try:
            print("waiting")
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """) as process:
        assert process.stdout.readline() == "waiting\n"
        for number, answer in (signal.SIGUSR1, "handled\n"), (signal.SIGINT, "interrupted\n"):
            wait_until(lambda: is_asleep(process.pid))
            process.send_signal(number)
            assert process.stdout.readline() == answer


def test_signals_do_not_stretch_a_wait(c):
    out, signals = sender(c), []
    previous = signal.signal(signal.SIGALRM, lambda *_: signals.append(None))
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    try:
        with pytest.raises(BlockingIOError):
            out.acquire(0.1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert signals


def test_a_close_ends_the_waits_of_other_threads(c):
    out, tasks = sender(c), []

    def wait():
        tasks.append(threading.get_native_id())
        with pytest.raises(shmclient.ClosedError):
            out.acquire()

    with ThreadPoolExecutor(2) as threads, out:
        results = [threads.submit(wait) for _ in range(2)]
        wait_until(lambda: len(tasks) == 2 and all(map(is_asleep, tasks)))
    assert [result.result() for result in results] == [None, None]
    assert n_buffers(c) == 0


def test_threads_share_a_sender(c):
    out, receiver = sender(c, n_slots=3), c.open_channel("camera")
    with ThreadPoolExecutor(4) as threads, receiver:
        sent = [threads.submit(out.send, bytes([i]) * 100, PATIENCE) for i in range(200)]
        received = {f.sequence: bytes(f) for f in (receiver.receive(PATIENCE) for _ in sent)}
    assert received == {result.result(): bytes([i]) * 100 for i, result in enumerate(sent)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_uses_nor_ends_anything(c):
    out, receiver = sender(c, n_slots=2), c.open_channel("camera")
    out.send(b"held")
    held, unsent = receiver.receive(), out.acquire()
    view = memoryview(unsent)

    if (pid := os.fork()) == 0:
        status = 1
        try:
            for call in receiver.receive, out.acquire, unsent.send, held.read, held.__dlpack__:
                with pytest.raises(ChildProcessError):
                    call()
            del view
            held.release(), unsent.release(), out.close(), receiver.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0

    with pytest.raises(BlockingIOError):
        out.acquire(0)
    view[0] = 7
    unsent.send()
    assert bytes(held) == b"held" and receiver.receive(0).read(0, 1) == b"\7"


def test_a_shape_may_be_one_number(c):
    out, receiver = c.open_channel("a", send=True, slot_size=16), c.open_channel("a")
    out.acquire(dtype="F32", shape=4).send()
    assert receiver.receive().shape == (4,)
