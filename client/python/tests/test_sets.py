# SPDX-License-Identifier: MIT
"""Sets, drafts and publishing."""

import errno

import numpy as np
import pytest
from support import MIB, fails_with, in_new_process, n_buffers

import shmclient

DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]


def test_a_set_is_a_mapping(c):
    version = c.publish("a/b", {"z": b"1", "é": bytearray(b"22")}, fingerprint="f")
    s = c.open_set("a/b")
    assert (s.name, s.version, s.fingerprint, s.is_draft) == ("a/b", version, "f", False)
    assert [(key, entry.read()) for key, entry in s.items()] == [("z", b"1"), ("é", b"22")]
    assert (s["z"].dtype, s["z"].shape, s["z"].meta, s.metadata, len(s)) == (None, None, "", {}, 2)
    assert not any(key in s for key in ("y", "z\0", 0, None, "\udc80"))
    with pytest.raises(TypeError):
        s["y"] = s["z"]
    with fails_with(errno.ERANGE):
        s["z"].read(0, 2)
    with fails_with(errno.EMEDIUMTYPE):
        c.open_set("a/b", fingerprint="g")
    with fails_with(errno.ENOENT):
        c.open_set("a/b", newer_than=version, wait=0.01)
    s.close()
    with fails_with(errno.EBADF):
        len(s)


def test_arrays_of_every_kind_come_back(c):
    block = np.arange(24).reshape(2, 3, 4)
    arrays = {dtype: block.astype(dtype) for dtype in DTYPES}
    arrays.update(
        scalar=np.float32(1.5),
        empty=np.zeros((0, 3)),
        transposed=block.T,
        strided=block[:, ::2, ::-1],
        every_other=np.arange(8)[::2],
        broadcast=np.broadcast_to(np.int8(7), (5, 5)),
        big_endian=block.astype(">i4"),
    )
    c.publish("s", arrays)
    s = c.open_set("s")
    for key, original in arrays.items():
        # Before 1.25, NumPy takes no booleans through DLPack.
        for array in np.asarray(s[key]), (np.array if key == "?" else np.from_dlpack)(s[key]):
            assert (array.shape, array.dtype.name) == (original.shape, original.dtype.name)
            np.testing.assert_array_equal(array, original)
        assert s[key].address % 64 == 0
    assert s["f2"].meta == '{"dtype":"F16","shape":[2,3,4]}'


def test_the_same_memory_is_stored_once(c):
    a = np.arange(16.0).reshape(4, 4)
    c.publish("s", {"a": a, "flat": a.ravel(), "t": a.T, "t2": a.T, "equal": a.copy()})
    s = c.open_set("s")
    assert s["a"].address == s["flat"].address == s["t"].address == s["t2"].address
    assert s["a"].buffer.size == 2 * a.nbytes


def test_values_that_are_made_on_demand_are_not_taken_for_tied(c):
    class Lazy(dict):
        def items(self):
            return ((str(i), np.full(4, i)) for i in range(8))

    c.publish("s", Lazy())
    assert [np.asarray(entry)[0] for entry in c.open_set("s").values()] == list(range(8))


@pytest.mark.parametrize("length", [1, 70000])
def test_a_set_with_metadata_can_be_published_again(c, length):
    metadata = {"note": "é" * length}
    c.publish("s", {"a": np.ones(3)}, metadata=metadata)
    c.publish("copy", c.open_set("s"))
    copied = c.open_set("copy")
    assert (copied.metadata, np.asarray(copied["a"]).tolist()) == (metadata, [1, 1, 1])


def test_sets_without_bytes(c):
    c.publish("none", {})
    c.publish("empty", {"a": b""})
    assert (len(c.open_set("none")), bytes(c.open_set("empty")["a"])) == (0, b"")


@pytest.mark.parametrize(
    ("tensors", "error"),
    [
        ({"bad": "text"}, TypeError),
        ({"bad": np.array([object()])}, TypeError),
        ({"long" * 256: b"x"}, shmclient.Error),
    ],
)
def test_a_failed_publish_leaves_nothing(c, tensors, error):
    version = c.publish("s", {"a": b"x"})
    with pytest.raises(error) as traceback_is_kept:
        c.publish("s", {"good": b"x", **tensors})
    assert c.open_set("s").version == version
    assert c.open_set("s", replace=True).is_draft
    assert traceback_is_kept


class Metres(np.ndarray):
    def __array_finalize__(self, other):
        self.unit = "m"


class MaskedOnDemand:
    def __array__(self, dtype=None, copy=None):
        return np.ma.masked_equal([1, 2], 2)


@pytest.mark.parametrize(
    ("value", "lost"),
    [
        (np.ma.masked_equal([1, 2], 2), "mask"),
        (np.ma.masked, "mask"),
        (MaskedOnDemand(), "mask"),
        (np.ones(2).view(Metres), "unit"),
    ],
    ids=["masked", "constant", "on demand", "unit"],
)
def test_an_array_that_would_lose_its_meaning_is_refused(c, value, lost):
    with pytest.raises(TypeError, match=f"'depth'.*would lose its {lost}"):
        c.publish("s", {"depth": value})


def test_subclasses_that_are_only_numbers_are_stored(c, folder):
    mapped = np.memmap(folder / "file", np.int64, "w+", shape=2)
    mapped[:] = 1, 2
    c.publish("s", {"mapped": mapped, "unmasked": np.ma.masked_equal([1, 2], 3)})
    assert [np.asarray(entry).tolist() for entry in c.open_set("s").values()] == [[1, 2]] * 2


def test_building_by_hand(c):
    with c.open_set("s", build=True) as draft:
        b = draft.alloc(1024)
        draft.add_tensor("t", b, 64, "I32", [2])
        draft.add("all", b, meta="free text")
        with pytest.raises(FileExistsError):
            draft.add("t", b)
        array = np.asarray(draft["t"])
        array[:] = 5, 6
        with fails_with(errno.EBUSY, "writable views"):
            draft.commit()
        del array

        unused = memoryview(draft.alloc(8))
        with fails_with(errno.EBUSY, "no entry"):
            draft.commit(keep_views=True)
        del unused

        with fails_with(errno.ENOENT):
            c.open_set("s")
        draft.commit()
        assert not draft.is_draft and b.read_only and memoryview(b).readonly
    s = c.open_set("s", build=True)
    assert (np.asarray(s["t"]).tolist(), s["all"].size, s["all"].dtype) == ([5, 6], 1024, None)


def test_views_can_be_kept_over_the_commit(c):
    draft = c.open_set("s", build=True)
    draft.add("a", draft.alloc(2))
    view = memoryview(draft["a"])
    view[:] = b"ok"
    draft.commit(keep_views=True)
    assert view == b"ok"


def test_closing_a_draft_discards_it(c):
    with c.open_set("s", build=True) as draft:
        b = draft.alloc(8)
        draft.add("a", b)
        with fails_with(errno.EBUSY):
            c.open_set("s", build=True)
    assert n_buffers(c) == 0
    with fails_with(errno.EBADF):
        b.read()


@pytest.mark.parametrize(
    "meta",
    [
        '{"dtype":"F32","shape":[3]}',
        '{"dtype":"F128","shape":[]}',
        '{"dtype":"U8","shape":[-8,-1]}',
    ],
)
def test_a_meta_that_lies_gives_no_view(c, meta):
    draft = c.open_set("s", build=True)
    draft.add("liar", draft.alloc(64), 0, 8, meta)
    for use in (np.asarray, np.from_dlpack):
        with pytest.raises(ValueError, match="liar"):
            use(draft["liar"])
    assert draft["liar"].read() == bytes(8)


def test_a_writable_set_is_found_again(c):
    c.publish("cache", {"k": np.zeros(4)}, writable=True)
    with c.open_set("cache", writable=True) as s:
        np.asarray(s["k"])[1] = 7
        with shmclient.connect() as other, fails_with(errno.EBUSY):
            other.open_set("cache", writable=True)
    assert np.asarray(c.open_set("cache", writable=True)["k"]).tolist() == [0, 7, 0, 0]


def test_views_follow_a_resume(c):
    c.publish("s", {"a": np.full(4, 1)})
    s = c.open_set("s")
    array = np.asarray(s["a"])
    version = c.publish("s", {"a": np.full(4, 2)})
    assert array[0] == 1
    s.resume(newer_than=s.version)
    assert (array[0], s.version) == (2, version)

    c.publish("s", {"a": np.full(5, 3)})
    with fails_with(errno.EXDEV):
        s.resume()
    assert (array[0], s.suspended) == (2, False)


def swap_weights(device):
    reader, writer = shmclient.connect(), shmclient.connect()
    writer.create_heap("small", device=device, max_size=8 * MIB)
    old, new = ({"a": np.full(6 * MIB, value, np.uint8)} for value in (1, 2))
    writer.publish("s", old, heap="small")
    s = reader.open_set("s", heap="small")
    entry, address = s["a"], s["a"].address
    with fails_with(errno.EDQUOT):
        writer.publish("s", new, heap="small")

    s.suspend()
    writer.unlink_set("s", heap="small")
    with fails_with(errno.ENOENT):
        s.resume()
    with pytest.raises(BufferError, match="suspended"):
        entry.__dlpack__()
    writer.publish("s", new, heap="small", wait=60)
    s.resume()
    assert (entry.address, entry.read(6 * MIB - 1), s.suspended) == (address, b"\2", False)


def test_swapping_without_room_for_two(daemon):
    swap_weights("host")


def test_swapping_on_a_simulated_card(card):
    in_new_process(swap_weights, card[1:])


@pytest.mark.parametrize("fingerprint", [None, "step-100"])
def test_a_restarted_worker_gets_the_trainers_version(c, fingerprint):
    running = c.open_or_publish("s", lambda: {"a": b"1"}, fingerprint="rev-1")
    trained = c.publish("s", {"a": b"2"}, fingerprint=fingerprint)
    restarted = c.open_or_publish("s", pytest.fail, fingerprint="rev-1")
    running.resume()
    assert [(s.version, s["a"].read()) for s in (restarted, running)] == [(trained, b"2")] * 2
    with fails_with(errno.EMEDIUMTYPE):
        c.open_or_publish("s", pytest.fail, fingerprint="rev-2")


def test_a_resume_takes_another_build_only_when_it_names_it(c):
    s = c.open_or_publish("s", lambda: {"a": b"1"}, fingerprint="rev-1")
    c.open_or_publish("s", lambda: {"a": b"2"}, fingerprint="rev-2")
    with fails_with(errno.EMEDIUMTYPE):
        s.resume()
    s.resume(fingerprint="rev-2")
    assert s["a"].read() == b"2"


def test_a_set_in_another_heap_is_named(c):
    c.create_heap("weights")
    with c.open_set("s", heap="weights", replace=True), fails_with(errno.ENOENT, "lists them"):
        c.open_set("s")
    c.publish("s", {}, heap="weights")
    with fails_with(errno.ENOENT, 'has no set "s", but heap weights has'):
        c.open_set("s", wait=0.01)


def test_a_failed_loader_lets_the_next_one_run(c):
    with pytest.raises(ZeroDivisionError) as traceback_is_kept:
        c.open_or_publish("s", lambda: 1 / 0)
    assert c.open_or_publish("s", lambda: {"a": b"1"}, wait=0)["a"].read() == b"1"
    assert c.open_or_publish("s", lambda: 1 / 0)["a"].read_only
    assert c.open_or_publish("s", lambda: {"a": b"2"}, fingerprint="new")["a"].read() == b"2"
    assert traceback_is_kept


def test_a_resume_names_the_cause_and_not_the_entries_that_it_moved(c):
    c.publish("net", {key: np.zeros(1000, "f4") for key in "abc"})
    s = c.open_set("net")
    c.publish("net", {key: np.zeros(1000, "f4") for key in "bc"})
    with fails_with(errno.EXDEV, 'it lacks "a"'):
        s.resume()


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (None, "module, or a mapping.* not NoneType"),
        (np.zeros(2), "module, or a mapping.* not ndarray"),
        ({"step": 3}, "'step': expected a tensor, an array or bytes, not int"),
    ],
)
def test_what_is_no_model_is_named(c, value, named):
    with pytest.raises(TypeError, match=named):
        c.publish("net", value)
    with pytest.raises(TypeError, match=named):
        c.open_or_publish("net", lambda: value)
