# SPDX-License-Identifier: MIT
"""Queued work on the simulated cards, where it is done only when it is waited for."""

import ctypes
import errno
import os
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import pytest
import stand_in
from support import fails_with, in_new_process, n_buffers, output_of

import shmclient

LOCAL = 2
VOID, SIZE = ctypes.c_void_p, ctypes.c_size_t


class Card:
    """Queues work as PyTorch would: on Ascend, in a queue on the host first."""

    def __init__(self, heap):
        self.kind = heap[1:].partition(":")[0]
        self.torch = stand_in.install(self.kind, LOCAL, False)
        self.c = shmclient.connect()
        self.witness = self.c.alloc(1, heap=heap, zero=True, no_sync=True)
        self.wait = "cuCtxSynchronize" if self.kind == "cuda" else "aclrtSynchronizeDevice"
        self.stream = VOID()
        if self.kind == "cuda":
            self.library, context = ctypes.CDLL("libcuda.so.1"), VOID()
            self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), LOCAL)
            self.call("cuCtxSetCurrent", context)
            self.call("cuStreamCreate", ctypes.byref(self.stream), 0)
        else:
            self.library = ctypes.CDLL("libascendcl.so")
            self.call("aclrtSetDevice", LOCAL)
            self.call("aclrtCreateStream", ctypes.byref(self.stream))

    def call(self, name, *arguments):
        assert self.library[name](*arguments) == 0, name

    def simctl(self, *arguments):
        return output_of(f"{self.kind}-simctl", *map(str, arguments))

    def queue_work(self):
        address, value = VOID(self.witness.address), ord("!")
        if self.kind == "cuda":
            self.call("cuMemsetD8Async", address, value, SIZE(1), self.stream)
        else:
            fill = "aclrtMemsetAsync", address, SIZE(1), value, SIZE(1), self.stream
            self.torch.host_queue.append(lambda: self.call(*fill))

    def work_is_done(self):
        return self.simctl("peek", os.getpid(), hex(self.witness.address), 1).startswith("!")

    def finish(self):
        self.torch.synchronize(LOCAL)
        self.call(self.wait)

    def capture(self, begins):
        self.torch.is_capturing = begins
        names = {
            "cuda": ("cuStreamEndCapture", "cuStreamBeginCapture_v2"),
            "ascend": ("aclmdlRICaptureEnd", "aclmdlRICaptureBegin"),
        }
        self.call(names[self.kind][begins], self.stream, 0 if begins else ctypes.byref(VOID()))


def ways_to_let_go(c, heap, no_sync):
    """Each is ready to be called, and holds the only reference to its memory."""
    options = {"heap": heap, "no_sync": no_sync}
    yield "release", c.alloc(1, **options).release
    yield "drop a view", [c.alloc(1, **options).__dlpack__()].clear
    several = c.alloc_many([1, 1], **options)
    yield "release_many", lambda: shmclient.release_many(several)
    token = c.alloc(1, heap=heap, no_map=True).export(once=True)
    imported = c.import_buffer(token, no_sync=no_sync)
    yield "send", lambda: ForkingPickler.dumps(imported)
    yield "pickle", lambda: pickle.dumps(imported)
    yield "release an import", imported.release

    s = c.open_set("s", replace=True, **options)
    s.add("a", s.alloc(1))
    yield "commit", s.commit
    yield "send an entry", lambda: ForkingPickler.dumps(s["a"])
    yield "resume", s.resume
    yield "suspend", s.suspend
    s.resume()
    yield "close", s.close


def let_go_under_work(heap, no_sync):
    card, waited = Card(heap), {}
    for name, let_go in ways_to_let_go(card.c, heap, no_sync):
        card.queue_work()
        let_go()
        waited[name] = card.work_is_done()
        card.finish()
        card.witness.write(0, b"-")
    return waited


@pytest.mark.parametrize("no_sync", [False, True])
def test_letting_go_waits_unless_told_not_to(card, no_sync):
    waited = in_new_process(let_go_under_work, card, no_sync)
    assert waited == dict.fromkeys(waited, not no_sync) and len(waited) == 11


def release_while_stalled(heap):
    card = Card(heap)
    b = card.c.alloc(1, heap=heap)
    card.simctl("stall", f"{card.wait}:pid={os.getpid()}")
    thread = threading.Thread(target=b.release)
    thread.start()
    card.simctl("wait-stalled", card.wait)
    assert n_buffers(card.c, heap) == 2
    card.simctl("lift")
    thread.join()
    assert n_buffers(card.c, heap) == 1


def test_other_threads_run_meanwhile(card):
    in_new_process(release_while_stalled, card)


def release_in_a_capture(heap):
    card = Card(heap)
    views = [card.c.alloc(1, heap=heap).__dlpack__()]
    card.capture(True)
    views.clear()
    assert n_buffers(card.c, heap) == 2
    card.c.publish("s", {"a": b"x"}, heap="@host")
    card.capture(False)
    assert n_buffers(card.c, heap) == 1


def test_a_capture_puts_a_release_off(card):
    in_new_process(release_in_a_capture, card)


def start_acl(way, token):
    npu = stand_in.install("ascend", LOCAL, False)
    statuses, npu.is_started = [], False

    def init():
        statuses.append(ctypes.CDLL("libascendcl.so").aclInit(None))
        npu.is_started = True

    npu.init, c = init, shmclient.connect()
    c.import_buffer(c.alloc(1, heap="@host").export(once=True))
    c.open_set("s", heap="card", no_map=True)
    assert statuses == []
    {
        "alloc": lambda: c.alloc(1, heap="card"),
        "import": lambda: c.import_buffer(token),
        "open": lambda: c.open_set("s", heap="card"),
        "local number": lambda: c.heap_info("@ascend:local:0"),
    }[way]()
    return statuses


@pytest.mark.parametrize("way", ["alloc", "import", "open", "local number"])
def test_torch_npu_starts_acl_and_only_for_a_card(c, ascend, way):
    c.create_heap("card", device=ascend[1:])
    with c.open_set("s", heap="card", replace=True, no_map=True) as draft:
        draft.add("a", draft.alloc(1))
        draft.commit()
    token = c.alloc(1, heap="card", no_map=True).export(once=True)
    assert in_new_process(start_acl, way, token) == [0]


def make_a_tensor(heap):
    with fails_with(errno.EOPNOTSUPP, r"torch_npu 2\.7\.1\.post2"):
        shmclient.torch.tensor(shmclient.connect().alloc(1, heap=heap))


def test_a_pytorch_without_dlpack_for_ascend_is_told_the_version(ascend):
    if hasattr(pytest.importorskip("torch"), "npu"):
        pytest.skip("this PyTorch has torch_npu")
    in_new_process(make_a_tensor, ascend)
