# SPDX-License-Identifier: MIT
"""multiprocessing, elections, threads and signals."""

import contextlib
import errno
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB, PATIENCE, fails_with, is_asleep, is_changing, n_buffers, script, wait_until

import shmclient


@pytest.fixture(params=["fork", "spawn"])
def context(request):
    return multiprocessing.get_context(request.param)


def run(context, function, *arguments):
    process = context.Process(target=function, args=arguments, daemon=True)
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == 0


def send(queue):
    b = shmclient.connect().alloc(MIB)
    b.write(0, b"frame")
    queue.put((b.id, b))


def test_the_sender_exits_first(c, context):
    queue = context.Queue()
    run(context, send, queue)
    sent_id, b = queue.get(timeout=PATIENCE)
    assert (b.id, b.read(0, 5)) == (sent_id, b"frame")
    b.release()
    wait_until(lambda: n_buffers(c) == 0)


def receive(queue):
    os.environ["SHMD_SOCKET"] = "/nonexistent"
    b, reader, entry = queue.get()
    assert reader.read_only and entry.read_only and entry.key == "b"
    memoryview(b)[:] = entry.read()


def test_the_receiver_writes_to_the_senders_memory(c, context):
    queue = context.SimpleQueue()
    queue.put(c.alloc(1))
    queue.get()  # so that a forked child inherits a connection for receiving

    b = c.alloc(5)
    c.publish("s", {"a": b"other", "b": b"reply"})
    queue.put((b, c.import_buffer(b.export(read_only=True)), c.open_set("s")["b"]))
    run(context, receive, queue)
    assert b.read() == b"reply"


def use_inherited(c, b, s):
    memoryview(b)[:] = bytes(s["a"])
    for use in (c.sync, b.export, b.read, s.resume):
        with pytest.raises(ChildProcessError):
            use()
    b.release()
    s.close()
    c.close()


def test_a_forked_child_leaves_the_parents_objects_alone(c):
    c.publish("s", {"a": b"child"})
    b, s = c.alloc(5), c.open_set("s")
    c.unlink_set("s")
    run(multiprocessing.get_context("fork"), use_inherited, c, b, s)
    assert (b.read(), n_buffers(c)) == (b"child", 2)


def test_one_of_many_workers_loads_even_if_the_first_dies(daemon):
    text = """
        import os, sys
        def load():
            print("loading")
            sys.stdin.read()
            return {"by": str(os.getpid()).encode()}
        c = shmclient.connect()
        print("connected")
        print(c.open_or_publish("s", load)["by"].read().decode())
    """
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(script(text))
        assert [first.stdout.readline() for _ in range(2)] == ["connected\n", "loading\n"]
        others = [stack.enter_context(script(text)) for _ in range(4)]
        assert [other.stdout.readline() for other in others] == ["connected\n"] * 4
        for other in others:
            other.stdin.close()
        first.kill()
        outputs = {other.pid: other.stdout.read().split() for other in others}

    (loader,) = (pid for pid, words in outputs.items() if "loading" in words)
    assert {words[-1] for words in outputs.values()} == {str(loader)}


@pytest.mark.parametrize(
    "call",
    [
        "c.open_set('never', wait=shmclient.FOREVER)",
        "c.alloc(1 << 20, heap='full', wait=shmclient.FOREVER)",
        "c.open_or_publish('drafted', dict)",
        "s.resume(newer_than=s.version, wait=shmclient.FOREVER)",
    ],
)
def test_ctrl_c_ends_a_wait(c, call):
    c.create_heap("full", max_size=MIB)
    c.publish("s", {"a": b"x"})
    text = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        c = shmclient.connect()
        s = c.open_set("s")
        try:
            print("waiting")
            {call}
        except KeyboardInterrupt:
            c.sync()
            print("interrupted", s["a"].read())
    """
    with c.alloc(MIB, heap="full"), c.open_set("drafted", build=True), script(text) as process:
        assert process.stdout.readline() == "waiting\n"
        wait_until(lambda: is_asleep(process.pid))
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[0] == "interrupted b'x'\n"


@pytest.mark.parametrize("release", ["buffers.pop()", "shmclient.release_many([buffers.pop()])"])
def test_a_signal_ends_a_release_that_waits(daemon, release):
    text = f"""
        import os, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit("ended"))
        c = shmclient.connect()
        buffers = [b for _ in range(16) for b in c.alloc_many([1] * 1024)]
        os.kill({daemon.pid}, signal.SIGSTOP)
        try:
            print("releasing")
            while True:
                {release}
        except SystemExit as exit:
            print(exit)
            os._exit(0)
    """
    with script(text) as process:
        try:
            assert process.stdout.readline() == "releasing\n"
            wait_until(lambda: is_asleep(process.pid))
            process.send_signal(signal.SIGUSR1)
            assert process.communicate(timeout=PATIENCE)[0] == "ended\n"
        finally:
            daemon.send_signal(signal.SIGCONT)


def test_a_signal_handler_may_use_and_close_the_waiting_connection(daemon):
    text = """
        import signal
        c = shmclient.connect()
        def handler(*_):
            c.publish("late", {"a": b"x"})
            c.close()
        signal.signal(signal.SIGUSR1, handler)
        print("waiting")
        print(len(c.open_set("late", wait=shmclient.FOREVER)))
    """
    with script(text) as process:
        assert process.stdout.readline() == "waiting\n"
        wait_until(lambda: is_asleep(process.pid))
        process.send_signal(signal.SIGUSR1)
        assert process.communicate(timeout=PATIENCE)[0] == "1\n"


def test_a_waiting_thread_holds_up_nobody(c):
    version = c.publish("s", {"a": b"1"})
    s = c.open_set("s")

    with ThreadPoolExecutor() as pool:
        resumed = pool.submit(s.resume, newer_than=version, wait=PATIENCE)
        wait_until(lambda: is_changing(s))
        with fails_with(errno.EBUSY, "another thread"):
            s.suspend()
        s.close()
        c.publish("s", {"a": b"2"})
        resumed.result()
    assert n_buffers(c) == 1


def test_releasing_while_other_threads_copy(c):
    def copy(b, started):
        with pytest.raises(shmclient.ClosedError):
            while True:
                b.write(0, b.read())
                started.set()

    with ThreadPoolExecutor() as pool:
        for _ in range(10):
            b, started = c.alloc(MIB, dedicated=True), threading.Event()
            copiers = [pool.submit(copy, b, started) for _ in range(2)]
            started.wait(PATIENCE)
            b.release()
            for copier in copiers:
                copier.result()
    assert n_buffers(c) == 0
