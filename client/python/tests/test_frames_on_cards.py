# SPDX-License-Identifier: MIT
"""Frames on the simulated cards, and what DLPack's stream does there."""

import ctypes
import sys
import types

import numpy
import pytest
from support import in_new_process, look_into
from test_work import LOCAL, VOID, Card

import shmclient


class TwoStreams(Card):
    """Work is queued on self.stream. PyTorch's current one is that, or another."""

    def __init__(self, heap, **options):
        super().__init__(heap)
        self.first, self.other = VOID(self.stream.value), VOID()
        if self.kind == "cuda":
            self.call("cuStreamCreate", ctypes.byref(self.stream), 1)
            self.call("cuStreamCreate", ctypes.byref(self.other), 1)
        else:
            self.call("aclrtCreateStream", ctypes.byref(self.other))
        self.current = self.stream
        self.torch.current_stream = self.current_stream
        self.out = self.c.open_channel("a", heap=heap, send=True, slot_size=96, **options)
        self.receiver = self.c.open_channel("a", heap=heap, **options)

    def current_stream(self, device):
        assert device == LOCAL
        while self.torch.host_queue:
            self.torch.host_queue.pop(0)()
        name = "cuda_stream" if self.kind == "cuda" else "npu_stream"
        return types.SimpleNamespace(**{name: self.current.value})

    def waits(self, call):
        self.queue_work()
        call()
        waited = self.work_is_done()
        self.finish()
        self.witness.write(0, b"-")
        return waited

    def both_wait(self, prepare):
        """Whether a send, and then a release, waits for the work."""
        frame = self.out.acquire()
        prepare(frame)
        sending = self.waits(frame.send)
        frame = self.receiver.receive()
        prepare(frame)
        return sending, self.waits(frame.release)


def wait_for_streams(heap, no_sync):
    card = TwoStreams(heap, no_sync=no_sync)

    def use(stream, then=None, how=lambda frame: frame.address):
        def prepare(frame):
            card.current = stream
            how(frame)
            card.current = then or stream

        return card.both_wait(prepare)

    def hand_over(frame):
        frame.__dlpack__(stream=card.stream.value)

    def choose(stream):
        return lambda frame: setattr(frame, "stream", stream)

    results = {
        "current": use(card.stream),
        "not another": use(card.other),
        "current before": use(card.stream, card.other),
        "a consumer's": use(card.other, how=hand_over),
        "chosen": use(card.other, how=choose(card.stream.value)),
        "all": use(card.other, how=choose(0)),
        "not what is passed over": use(card.stream, how=choose(card.other.value)),
    }
    if card.kind == "cuda":
        results["not PyTorch's default"] = use(types.SimpleNamespace(value=0))
        results["an unknown one"] = use(card.other, how=lambda f: f.__dlpack__(stream=-1))
        del sys.modules["torch"]
        results["without PyTorch"] = use(card.other)
    return results


@pytest.mark.parametrize("no_sync", [False, True])
def test_frames_wait_for_their_stream(card, no_sync):
    results = in_new_process(wait_for_streams, card, no_sync)
    assert results == {name: (not no_sync and not name.startswith("not"),) * 2 for name in results}


def hand_to_consumers(heap):
    card = TwoStreams(heap)
    mine, other = card.stream.value, card.other.value
    card.c.publish("s", {"a": b"x"}, heap=heap)
    for memory in card.c.alloc(1, heap=heap), card.c.open_set("s", heap=heap)["a"]:
        assert card.waits(lambda: memory.__dlpack__(stream=other))  # noqa: B023
        assert not card.waits(lambda: memory.__dlpack__(stream=-1))  # noqa: B023

    frame = card.out.acquire()
    assert not card.waits(lambda: frame.__dlpack__(stream=mine))
    assert not card.waits(lambda: frame.__dlpack__(stream=mine))
    assert card.waits(lambda: frame.__dlpack__(stream=other))

    card.stream = card.first  # a blocking one, whose capture CUDA reveals
    card.capture(True)
    memory.__dlpack__(stream=card.stream.value)
    card.capture(False)


def test_dlpack_finishes_earlier_work_for_the_consumers_stream(card):
    in_new_process(hand_to_consumers, card)


def send_with_views(heap):
    card, grid = TwoStreams(heap), numpy.arange(24, dtype="f4").reshape(4, 6)
    frame = card.out.acquire()
    view = frame.__dlpack__()
    frame.send()
    assert card.receiver.receive(0).sequence == 1
    views = []  # none of them holds its slot
    for sequence in range(2, 2 * card.out.n_slots):
        with card.out.acquire(0) as frame:
            views.append(frame.__dlpack__())
        assert card.receiver.receive(0).sequence == sequence

    card.out.send(grid.T)
    card.out.send(card.receiver.receive())
    frame = card.receiver.receive()
    with pytest.raises(BufferError, match="cannot address"):
        memoryview(frame)
    view = frame.__dlpack__()
    tensor = look_into(view).tensor
    assert (tensor.data, tensor.device[1], tensor.shape[:2]) == (frame.address, LOCAL, [6, 4])

    host = card.c.open_channel("b", heap="@host", send=True, slot_size=96)
    receiver = card.c.open_channel("b", heap="@host")
    host.send(frame)
    assert numpy.array_equal(receiver.receive(), grid.T)


def test_frames_on_a_card_are_copied_and_viewed(card):
    in_new_process(send_with_views, card)


def send_a_tensor(heap):
    import torch

    c, tensor = shmclient.connect(), torch.arange(6, dtype=torch.int16).reshape(2, 3).T
    out = c.open_channel("a", heap=heap, send=True, slot_size=12)
    receiver = c.open_channel("a", heap=heap)
    out.send(tensor)
    frame = receiver.receive()
    assert (frame.dtype, frame.shape, frame.read()) == ("I16", (3, 2), tensor.numpy().tobytes())


def test_a_tensor_on_the_cpu_goes_to_a_card(cuda):
    pytest.importorskip("torch")
    in_new_process(send_a_tensor, cuda)
