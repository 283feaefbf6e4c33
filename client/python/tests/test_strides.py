# SPDX-License-Identifier: MIT
"""Views are stored once, with their strides, and nothing else of their storage is."""

import errno
import json
import pickle
import random
import zlib

import numpy as np
import pytest
from support import MIB, fails_with, in_new_process, look_into, output_of

import shmclient

SQUARE = np.arange(1, 25, dtype=np.int32).reshape(4, 6)
VIEWS = {
    "transposed": SQUARE.T,
    "columns": SQUARE[:, 1:3],
    "broadcast": np.broadcast_to(SQUARE[1], (3, 6)),
    "windows": np.lib.stride_tricks.sliding_window_view(SQUARE[2], 3),
}


def as_list(entry):
    return np.asarray(entry).tolist()


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_every_way_to_look_has_the_strides(c, view):
    c.publish("s", {"whole": SQUARE, "view": view})
    s, strides = c.open_set("s"), [n // 4 for n in view.strides]
    entry = s["view"]
    meta = {"strided_dtype": "I32", "shape": list(view.shape), "strides": strides}
    assert json.loads(entry.meta) == meta
    assert (entry.dtype, entry.shape, entry.strides) == ("I32", view.shape, tuple(strides))
    assert entry.address - s["whole"].address == view.ctypes.data - SQUARE.ctypes.data
    assert f"I32 {list(view.shape)}, strides {strides}" in output_of("shmctl", "show", "s")

    c.publish("again", s)
    again = c.open_set("again")["view"]
    assert (again.offset, again.buffer.size) == (entry.offset, entry.buffer.size)
    for same in entry, pickle.loads(pickle.dumps(entry)), again:
        for array in np.asarray(same), np.from_dlpack(same), memoryview(same):
            assert (array.tolist(), array.strides) == (view.tolist(), view.strides)
    assert bytes(entry) == view.tobytes()
    for needs_one_piece in np.frombuffer, zlib.crc32:
        with pytest.raises(BufferError, match="contiguous"):
            needs_one_piece(entry)


def look_on_a_card(heap):
    c = shmclient.connect()
    c.publish("s", {"t": VIEWS["columns"]}, heap=heap)
    entry = c.open_set("s", heap=heap)["t"]
    assert entry.__cuda_array_interface__["strides"] == (24, 4)

    class OnTheHost:
        def __dlpack__(self, **options):
            return entry.__dlpack__(dl_device=(1, 0))

        def __dlpack_device__(self):
            return 1, 0

    capsule = entry.__dlpack__()
    assert look_into(capsule).tensor.strides[:2] == [6, 1]
    return np.from_dlpack(OnTheHost()).tolist()


def test_strides_on_a_simulated_card(cuda):
    assert in_new_process(look_on_a_card, cuda) == VIEWS["columns"].tolist()


def test_another_process_gets_the_strides(c):
    c.publish("s", VIEWS)
    assert in_new_process(as_list, c.open_set("s")["transposed"]) == SQUARE.T.tolist()


@pytest.fixture(params=["numpy", "torch"])
def convert(request):
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").from_numpy


def test_the_rest_of_a_storage_is_not_published(c, convert):
    huge = np.full((4096, 1024), 7, np.uint8)
    huge[:2, :8:2] = huge[:, 9] = huge[99] = 1
    huge = convert(huge)
    c.publish("near", {"grid": huge[:2, :8:2], "row": huge[99]})
    c.publish("far", {"column": huge[:, 9], "tied": huge[:, 9], "row": huge[99]})
    near, far = c.open_set("near"), c.open_set("far")
    for s in near, far:
        assert set(s["row"].buffer.read()) <= {0, 1} and s["row"].buffer.size < MIB // 100
        assert all(np.asarray(entry).all() for entry in s.values())
    assert (near["grid"].strides, far["column"].strides) == ((1024, 2), None)
    assert far["column"].address == far["tied"].address


def test_random_views_of_random_types(c, convert):
    choose = random.Random(0)
    for _ in range(20):
        data, views = np.frombuffer(bytearray(choose.randbytes(960)), np.uint8), {}
        for key in "abcde":
            array = data.view(choose.choice(["u1", "i2", "i4", "i8"])).reshape(4, 5, -1)
            starts = [choose.randrange(n) for n in array.shape]
            array = array[tuple(slice(start, None, choose.randint(1, 3)) for start in starts)]
            views[key] = array.transpose(choose.sample(range(3), 3))
        c.publish("s", {key: convert(view) for key, view in views.items()})
        for key, entry in c.open_set("s").items():
            assert as_list(entry) == views[key].tolist()
            assert entry.address % views[key].itemsize == 0


def test_the_layout_depends_on_neither_order_nor_neighbours(c):
    flat = np.arange(12.0)
    a, b = np.zeros((2, 3)), np.zeros(6)
    c.publish("s", {"a": a, "b": b, "t": a.T})
    s = c.open_set("s")
    c.publish("s", {"t": flat[6:].reshape(2, 3).T, "b": flat[:6], "a": flat[6:].reshape(2, 3)})
    s.resume()
    assert as_list(s["t"]) == [[6, 9], [7, 10], [8, 11]]
    for other in a.T.copy(), a.copy().T:
        c.publish("s", {"a": a, "b": b, "t": other})
        with fails_with(errno.EXDEV):
            s.resume()


@pytest.mark.parametrize("strides", ["[2]", "[-1]", "[1,1]", "null", '"1"'])
def test_strides_that_lie_give_no_view(c, strides):
    draft = c.open_set("s", build=True)
    meta = f'{{"strided_dtype":"U8","shape":[8],"strides":{strides}}}'
    draft.add("liar", draft.alloc(64), 0, 8, meta)
    with pytest.raises(ValueError, match="liar"):
        np.asarray(draft["liar"])
