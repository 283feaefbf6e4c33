# SPDX-License-Identifier: MIT
"""publish() and shmctl load place entries alike, so that a reader resumes from one to the other."""

import errno
import json
import random
import struct
import threading

import pytest
from support import MIB, fails_with, in_new_process, output_of, shmctl

import shmclient

numpy = pytest.importorskip("numpy")

# Sizes around the alignments and Ascend's padding, and keys whose order differs in UTF-16.
SHAPES = {
    "b": ("U8", (481,)),
    "a.10": ("F32", (3, 1, 40)),
    "a.2": ("F16", (256,)),
    "": ("I64", ()),
    "empty": ("F32", (2, 0)),
    "\U0001f600": ("U8", (63,)),
    "\uffee": ("U8", (65,)),
    "\U0001f600 is empty and last": ("U8", (0,)),
}
DTYPES = {"U8": "u1", "F16": "f2", "F32": "f4", "I64": "i8"}
METADATA = [None, {"step": "9"}, {"notes": "x" * 70000}, {"step": "10"}, {"notes": "y" * 90000}]


def make_arrays(seed, shapes=SHAPES):
    """In another order for each seed."""
    generator = numpy.random.default_rng(seed)
    keys = random.Random(seed).sample(sorted(shapes), len(shapes))
    return {
        key: numpy.array(generator.integers(100, size=shapes[key][1]), DTYPES[shapes[key][0]])
        for key in keys
    }


def write_file(path, arrays, metadata):
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for key, array in arrays.items():
        offsets = [end, end := end + array.nbytes]
        header[key] = {"dtype": SHAPES[key][0], "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    data = b"".join(array.tobytes() for array in arrays.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def load(folder, heap, arrays, metadata, n_shards):
    folder.mkdir()
    names = {key: f"model-{i % n_shards}.safetensors" for i, key in enumerate(arrays)}
    for name in set(names.values()):
        write_file(folder / name, {k: a for k, a in arrays.items() if names[k] == name}, metadata)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    shmctl("load", "net", folder, f"--heap={heap}")


def follow_both_tools(folder, heap):
    with shmclient.connect() as c:
        c.publish("net", make_arrays(0), heap=heap)
        s = c.open_set("net", heap=heap)
        addresses = {key: s[key].address for key in s}

        for seed in range(1, 2 * len(METADATA) + 1):
            arrays, metadata = make_arrays(seed), METADATA[seed % len(METADATA)]
            if seed % 2:
                load(folder / str(seed), heap, arrays, metadata, 1 + seed % 3)
            else:
                c.publish("net", arrays, metadata=metadata, heap=heap)
            s.resume(newer_than=s.version)
            assert s.metadata == (metadata or {})
            assert list(s) == [*addresses] + ["__metadata__"] * bool(metadata)
            for key, array in arrays.items():
                assert (s[key].address, s[key].read()) == (addresses[key], array.tobytes())


def test_a_reader_follows_both_tools_on_the_host(daemon, folder):
    follow_both_tools(folder, "@host")


def test_a_reader_follows_both_tools_on_a_card(card, folder):
    in_new_process(follow_both_tools, folder, card)


@pytest.mark.parametrize(
    "change",
    [
        {"b": ("U8", (482,))},
        {"a.2": ("F16", (2, 128))},
        {"empty": ("F16", (2, 0))},
        {"c": ("U8", 0)},
    ],
)
def test_any_other_placement_is_refused(c, folder, change):
    load(folder / "net", "@host", make_arrays(0), {"step": "1"}, 2)
    s = c.open_set("net")
    c.publish("net", make_arrays(1, SHAPES | change), metadata={"step": "2"})
    with fails_with(errno.EXDEV):
        s.resume()
    assert (s.metadata, s["b"].read()) == ({"step": "1"}, make_arrays(0)["b"].tobytes())


def test_slices_of_one_array_lie_as_separate_arrays_do(c):
    """So a worker follows a trainer that keeps its parameters in one flat buffer."""
    flat = numpy.arange(30, dtype="f4")
    slices = {"q": flat[:10], "k": flat[10:20], "v": flat[20:]}
    c.publish("net", {key: numpy.zeros(10, "f4") for key in slices})
    s = c.open_set("net")
    c.publish("net", slices)
    s.resume(newer_than=s.version)
    assert all(s[key].read() == part.tobytes() for key, part in slices.items())


def test_slices_keep_their_distances_beside_the_whole(c):
    flat = numpy.arange(MIB, dtype="f4")
    starts = {"q": 0, "k": 1001, "v": MIB // 2}
    c.publish("net", {"whole": flat, **{key: flat[at : at + 1001] for key, at in starts.items()}})
    s = c.open_set("net")
    assert {key: (s[key].address - s["whole"].address) / 4 for key in starts} == starts
    assert s["whole"].buffer.size < flat.nbytes + 64


def test_entries_with_one_start_and_two_sizes_are_stored_once(c):
    with c.open_set("raw", replace=True) as raw:
        buffer = raw.alloc(2 * MIB)
        buffer.write(0, b"header")
        raw.add("file", buffer)
        raw.add("header", buffer, size=6)
        raw.commit()
        c.publish("net", raw)
    s = c.open_set("net")
    assert (s["header"].address, s["header"].read()) == (s["file"].address, b"header")


def make_large_arrays():
    """Each lies across the pieces that threads take, and two overlap."""
    data = numpy.frombuffer(random.Random(0).randbytes(30 * MIB), "u1")
    return {"a": data[: 9 * MIB + 1], "b": data[10 * MIB : 20 * MIB], "c": data[19 * MIB + 3 :]}


def publish_large_arrays(heap):
    arrays = make_large_arrays()
    with shmclient.connect() as c:
        c.publish("net", arrays, heap=heap)
        s = c.open_set("net", heap=heap)
        return [key for key, array in arrays.items() if s[key].read() != array.tobytes()]


def test_threads_copy_every_byte(card):
    assert publish_large_arrays("@host") == []
    assert in_new_process(publish_large_arrays, card) == []


def test_publish_does_without_threads(daemon, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert publish_large_arrays("@host") == []


def test_a_failed_copy_publishes_nothing(c, cuda):
    output_of("cuda-simctl", "fail", "cuMemcpyHtoDAsync_v2:nth=2")
    with fails_with(errno.EIO, r"buffer of \d{8} bytes: cuMemcpyHtoDAsync"):
        in_new_process(publish_large_arrays, cuda)
    with fails_with(errno.ENOENT):
        c.open_set("net", heap=cuda, no_map=True)
