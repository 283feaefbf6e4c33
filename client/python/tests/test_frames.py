# SPDX-License-Identifier: MIT
"""Frames as arrays and tensors on the host."""

import errno
import json
import resource
import signal
from pathlib import Path

import numpy
import pytest
from support import MIB, PATIENCE, fails_with, n_buffers, script

import shmclient

GRID = numpy.arange(24, dtype="f4").reshape(2, 3, 4)


@pytest.fixture
def out(c):
    return c.open_channel("camera", send=True, slot_size=1000, n_slots=1)


@pytest.fixture
def receiver(c, out):
    return c.open_channel("camera")


@pytest.mark.parametrize(
    "array",
    [GRID, GRID.T, GRID[:, ::-2], GRID.astype(">i8"), GRID > 3, GRID[:0], GRID[0, 0, 1], 1j * GRID],
    ids=["plain", "transposed", "stepped", "swapped", "bool", "empty", "scalar", "complex"],
)
def test_arrays_arrive_with_dtype_and_shape(out, receiver, array):
    out.send(array, meta={"time": 5})
    frame = receiver.receive()
    received = numpy.asarray(frame)
    assert received.dtype == array.dtype.newbyteorder("=") and received.shape == array.shape
    assert numpy.array_equal(received, array) and not received.flags.writeable
    assert frame.size == array.nbytes and frame.shape == array.shape
    assert json.loads(frame.meta) == {"dtype": frame.dtype, "shape": list(array.shape), "time": 5}
    assert array.size == 0 or received.ctypes.data == frame.address


def test_tensors_arrive_with_dtype_and_shape(out, receiver):
    torch = pytest.importorskip("torch")
    grid = torch.from_numpy(GRID)
    others = grid.bfloat16(), grid.to(torch.float8_e4m3fn), (1j * grid).conj(), grid[:0]
    for tensor in grid.permute(2, 0, 1), torch.nn.Parameter(grid), grid[0, 0, 1], *others:
        out.send(tensor, wait=0)
        with receiver.receive() as frame:
            received = shmclient.torch.tensor(frame)
            assert received.dtype == tensor.dtype and received.tolist() == tensor.tolist()
        with pytest.raises(BlockingIOError):
            out.acquire(0)
        del received

    with out.acquire(dtype=torch.int16, shape=grid.shape) as frame:
        torch.from_dlpack(frame).copy_(grid)
    assert torch.equal(torch.from_dlpack(receiver.receive()), grid.short())


@pytest.mark.parametrize("dtype", ["F32", "float32", numpy.float32, GRID.dtype])
def test_an_array_is_filled_in_place(out, receiver, dtype):
    with out.acquire(dtype=dtype, shape=GRID.shape) as frame:
        frame.meta = {"earlier": 4}
        frame.meta = {"time": 5}
        assert json.loads(frame.meta) == {"dtype": "F32", "shape": [2, 3, 4], "time": 5}
        array = numpy.asarray(frame)
        array[...] = GRID
    assert numpy.array_equal(array, GRID)
    assert numpy.array_equal(receiver.receive(), GRID)


def test_what_is_no_array_costs_no_slot(out, receiver):
    for data in numpy.array(["text"]), numpy.ma.masked_less(GRID, 3):
        with pytest.raises(TypeError):
            out.send(data)
    with pytest.raises(TypeError, match="dict"):
        out.send(GRID, meta=b"text")
    with pytest.raises(ValueError, match="describe the array"):
        out.send(GRID, meta={"shape": [24]})
    for dtype, shape in ("F32", None), ("nonsense", [1]), (numpy.dtype(">i4"), [1]), ("U8", [1.5]):
        with pytest.raises(TypeError):
            out.acquire(dtype=dtype, shape=shape)
    with pytest.raises(ValueError, match="shape"):
        out.acquire(shape=[-1])
    with fails_with(errno.ERANGE):
        out.acquire(shape=[1001])
    with pytest.raises(ValueError, match="needs 4"), out.acquire(0, shape=[4]) as frame:
        frame.size = 3
    assert out.send(b"", wait=0) == 1


def test_frames_buffers_and_entries_are_forwarded(c, out, receiver):
    onward, last = c.open_channel("on", send=True, slot_size=96), c.open_channel("on")
    c.publish("net", {"grid": GRID.T})
    out.send(c.open_set("net")["grid"], meta={"time": 5})
    onward.send(receiver.receive())
    frame = last.receive()
    assert numpy.array_equal(frame, GRID.T) and json.loads(frame.meta)["time"] == 5
    onward.send(c.alloc(3, zero=True))
    assert bytes(last.receive()) == bytes(3)


def test_a_frame_is_published_as_what_it_is(c, out, receiver):
    out.send(GRID)
    c.publish("net", {"grid": receiver.receive()})
    assert numpy.array_equal(c.open_set("net")["grid"], GRID)


def test_populated_slots_have_their_pages(c):
    def n_faults(name, populate):
        out = c.open_channel(name, send=True, latest=True, slot_size=MIB, populate=populate)
        with out.acquire() as frame:
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            frame.read_into(0, data)
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    data = bytearray(b"x") * MIB
    assert n_faults("a", True) < n_faults("b", False)


def with_meta(out, receiver, meta):
    """As a sender in C could, without the package's check."""
    frame = out.acquire(0)
    shmclient._native.frame_send(frame._handle, 8, meta)
    return receiver.receive(0)


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "F32", "shape": [3]},
        {"dtype": "F32", "shape": [1]},
        {"dtype": "U8", "shape": [-2, -4]},
        {"dtype": "U8", "shape": [2**64 + 8]},
        {"dtype": "U8", "shape": [8.0]},
        {"dtype": "object", "shape": [1]},
        {"dtype": "F4", "shape": []},
        {"strided_dtype": "U8", "shape": [8], "strides": [2**40]},
        {"strided_dtype": "U8", "shape": [8], "strides": [-1]},
        {"strided_dtype": "U8", "shape": [8]},
        {"strided_dtype": "U8", "shape": [2**62, 8], "strides": [0, 1]},
    ],
)
def test_a_meta_that_lies_gives_no_view(out, receiver, fields):
    frame = with_meta(out, receiver, json.dumps(fields).encode())
    for view in memoryview, numpy.asarray, shmclient.Frame.__dlpack__:
        with pytest.raises((ValueError, BufferError)):
            view(frame)
    assert len(frame.read()) == 8


@pytest.mark.parametrize("meta", [b"\xff\0\xfe", b"[" * 256, b"5", b'{"dtype":1,"shape":[8]}'])
def test_any_other_meta_leaves_bytes(out, receiver, meta):
    frame = with_meta(out, receiver, meta)
    assert (frame.meta, frame.dtype, numpy.asarray(frame).shape) == (meta, None, (8,))


@pytest.mark.parametrize(
    "view", ["memoryview(frame)", "numpy.asarray(frame)[1:]", "numpy.ndarray(9, 'u1', frame)"]
)
@pytest.mark.parametrize("later", ["", "next_frame = memoryview(out.acquire())"])
def test_a_view_cannot_change_what_was_sent(c, view, later):
    with script(f"""
        import numpy, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        out = shmclient.connect().open_channel("camera", send=True, slot_size=9, n_slots=1)
        with out.acquire() as frame:
            view = {view}
            view[-1] = 1
        {later}
        view[-1] = 2
    """) as process:
        receiver = c.open_channel("camera", wait=PATIENCE)
        if later:
            receiver.receive().release()
        assert process.wait() == -signal.SIGSEGV
    assert later or receiver.receive().read(8) == b"\1"


@pytest.mark.parametrize("n_slots", [1, 3])
def test_views_that_outlive_their_frames_cost_few_mappings(c, n_slots):
    def n_mappings():
        return Path("/proc/self/maps").read_text().count("memfd:shmd")

    before = n_mappings()
    out = c.open_channel("camera", send=True, slot_size=3 * MIB + 1, n_slots=n_slots)
    receiver, views = c.open_channel("camera"), []
    out.acquire(0).release()  # which maps what the sender shares with the receiver
    opened = n_mappings()
    for i in range(60):
        with out.acquire(0) as frame:
            views.append(numpy.asarray(frame))
            views[-1][[0, -1]] = i
        assert numpy.asarray(receiver.receive(0))[[0, -1]].tolist() == [i, i]
        del views[: -1 if i > 30 else 0]
    assert n_mappings() <= opened + 2 * n_slots + 1

    out.close(), receiver.close()
    assert views[0][-1] == 59
    views.clear()
    assert n_buffers(c) == 0 and n_mappings() == before


def test_a_senders_view_is_guarded_in_a_guarded_heap(c):
    c.create_heap("guarded", guard=True)
    with script("""
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        c = shmclient.connect()
        frame = c.open_channel("a", heap="guarded", send=True, latest=True, slot_size=64).acquire()
        print(ctypes.memset(frame.address, 1, 64))
        ctypes.memset(frame.address, 1, 65)
    """) as process:
        assert process.stdout.readline() and process.wait() == -signal.SIGSEGV


def test_sending_text_says_what_can_be_sent(out):
    with pytest.raises(TypeError, match="a tensor, an array or bytes, not str"):
        out.send("text", wait=0)
