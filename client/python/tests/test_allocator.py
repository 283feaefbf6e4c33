# SPDX-License-Identifier: MIT
"""allocate_in() on the simulated drivers, under a stand-in for PyTorch. tests/gpu has the real."""

import contextlib
import errno
import gc
import pickle
import threading

import pytest
import stand_in
from support import MIB, fails_with, in_new_process, n_buffers, read_everything, shmctl, wait_until

import shmclient
from shmclient.torch import allocate_in, empty_cache


def play(scenario, heap, is_old):
    card = stand_in.install(heap[1:].partition(":")[0], 2, is_old)
    with shmclient.connect() as c:
        scenario(c, heap, card)
        gc.collect()  # pytest.raises() leaves the scenario's frame in a cycle
        empty_cache()
        with contextlib.suppress(FileNotFoundError):
            c.unlink_set("net", heap=heap)
        wait_until(lambda: n_buffers(c, heap) == 0)


def contents(tensor):
    return tensor.cpu().data.raw


def a_model_is_published_where_it_lies(c, heap, card):
    outsider = card.empty(100).fill_(4)
    with c.open_set("net", heap=heap, replace=True) as draft:
        with allocate_in(draft):
            model = {"bias": card.empty(100).fill_(1), "weight": card.empty(12 * MIB).fill_(2)}
            card.empty(30 * MIB)
            scratch = card.empty(14 * MIB)
            with fails_with(errno.EBUSY, "after the with block"):
                draft.add_all(model)
        model = {"outsider": outsider, **model, "tied": model["bias"]}
        draft.add_all(model, metadata={"by": "test"})
        draft.commit()
        assert [draft[key].address == model[key].data_ptr() for key in model] == [0, 1, 1, 1]

    entries, metadata = in_new_process(read_everything, "net", heap)
    assert list(entries) == [*model, "__metadata__"]
    assert all(entries[k] == ("U8", t.shape, contents(t)) for k, t in model.items())
    assert metadata == {"by": "test"}
    assert shmctl("sets")[0]["size"] == 14 * MIB + 100

    # What is free in a published segment is read-only now, and must not be handed out.
    with allocate_in(c, heap=heap):
        assert contents(card.empty(100).fill_(5)) == b"\5" * 100

    # The tensors outlive the set's close and its unlink, and what was not published stays writable.
    c.unlink_set("net", heap=heap)
    assert contents(model["weight"]) == b"\2" * 12 * MIB
    assert set(contents(scratch.fill_(3))) == {3}


def idle_segments_go_at_the_end_of_the_block(c, heap, card):
    with allocate_in(c, heap=heap, label="activations"):
        kept = card.empty(10 * MIB)
        card.empty(12 * MIB)
        empty_cache()
        assert n_buffers(c, heap) == 3
    c.sync()
    assert [(b["label"], b["size"]) for b in shmctl("buffers")] == [("activations", 10 * MIB)]
    assert card.empty(1).data is not None
    del kept


def a_loop_of_blocks_does_not_fill_the_heap(c, heap, card):
    c.create_heap("small", device=heap[1:], max_size=28 * MIB)  # two frames, padded
    for i in range(6):
        with allocate_in(c, heap="small"):
            frame = card.empty(10 * MIB).fill_(i)
        assert set(contents(frame)) == {i}


def read_pickled(data):
    entry = pickle.loads(data)
    return entry.dtype, entry.shape, entry.read()


def a_tensor_reaches_another_process(c, heap, card):
    with allocate_in(c, heap=heap):
        tensors = [card.empty(10).fill_(1), card.empty(20).fill_(2)]
    entry = shmclient.torch.entry(c, tensors[1])
    entry.write(0, b"x")
    assert contents(tensors[1]) == b"x" + b"\2" * 19
    del tensors
    empty_cache()
    assert in_new_process(read_pickled, pickle.dumps(entry)) == ("U8", (20,), b"x" + b"\2" * 19)
    with fails_with(errno.ENOENT, "not in memory that PyTorch got from shmd"):
        shmclient.torch.entry(c, card.empty(1))


def a_failed_builder_makes_way(c, heap, card):
    with pytest.raises(KeyError), c.open_set("net", heap=heap, replace=True) as draft:
        with allocate_in(draft):
            added, loose = card.empty(10).fill_(1), card.empty(10 * MIB)
        draft.add_all({"added": added})
        with allocate_in(draft):
            card.empty(12 * MIB)
            raise KeyError
    assert c.open_set("net", heap=heap, build=True).is_draft
    assert n_buffers(c, heap) == 2
    assert contents(added) == b"\1" * 10
    assert set(contents(loose.fill_(2))) == {2}


def reserving_makes_one_buffer(c, heap, card):
    with c.open_set("net", heap=heap, replace=True) as draft:
        with allocate_in(draft, reserve=60 * MIB):
            model = {str(i): card.empty(12 * MIB) for i in range(5)}
        draft.add_all(model)
        draft.commit()
        assert len({entry.buffer.id for entry in draft.values()}) == n_buffers(c, heap) == 1


def refusals_give_their_cause(c, heap, card):
    c.create_heap("small", device=heap[1:], max_size=4 * MIB)
    with fails_with(errno.EDQUOT, "small"), allocate_in(c, heap="small"):
        card.empty(10 * MIB)
    with pytest.raises(RuntimeError, match="mine"), allocate_in(c, heap="small"):
        with pytest.raises(stand_in.OutOfMemoryError):
            card.empty(10 * MIB)
        raise RuntimeError("mine")

    def refuses(code, words, place=c, **options):
        with fails_with(code, words), allocate_in(place, **options):
            pytest.fail("the block was entered")

    with allocate_in(c, heap=heap):
        refuses(errno.EBUSY, "already", heap=heap)
        assert card.empty(1).data is None
    refuses(errno.EOPNOTSUPP, "no pluggable allocator for host")
    c.publish("net", {}, heap=heap)
    refuses(errno.EINVAL, "is not a draft", c.open_set("net", heap=heap))

    own = card.device
    card.device = own._replace(index=own.index ^ 1)
    sentence = f"its device {own.index ^ 1}, but .* is on {heap[1:]}, which it calls {own.index}"
    refuses(errno.EINVAL, sentence, heap=heap)
    card.device, card.expandable_segments = own, True
    refuses(errno.EOPNOTSUPP, "expandable_segments", heap=heap)


def threads_have_a_block_each(c, heap, card):
    def work():
        assert card.empty(1).data is not None
        with allocate_in(c, heap=heap, label="second"):
            tensors.append(card.empty(1))

    with allocate_in(c, heap=heap, label="first"):
        tensors = [card.empty(1)]
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert sorted(b["label"] for b in shmctl("buffers")) == ["first", "second"]


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
@pytest.mark.parametrize(
    "scenario",
    [
        a_model_is_published_where_it_lies,
        idle_segments_go_at_the_end_of_the_block,
        a_loop_of_blocks_does_not_fill_the_heap,
        a_tensor_reaches_another_process,
        a_failed_builder_makes_way,
        reserving_makes_one_buffer,
        refusals_give_their_cause,
        threads_have_a_block_each,
    ],
)
def test_scenario(card, scenario, is_old):
    in_new_process(play, scenario, card, is_old)


def a_private_format_is_copied(c, heap, card):
    with c.open_set("net", heap=heap, replace=True) as draft:
        with allocate_in(draft):
            weight = card.empty(10).fill_(1)
        weight.npu_format = 29
        draft.add_all({"weight": weight})
        assert draft["weight"].address != weight.data_ptr()
        assert draft["weight"].read() == contents(weight)


def test_a_private_format_of_torch_npu_is_copied(ascend):
    in_new_process(play, a_private_format_is_copied, ascend, True)


def enter_with_the_real_pytorch(heap):
    with fails_with(errno.EOPNOTSUPP, "torch.cuda of PyTorch .* is not available"):  # noqa: SIM117
        with allocate_in(shmclient.connect(), heap=heap):
            pass


def test_a_pytorch_without_cuda_is_refused(cuda):
    if pytest.importorskip("torch").version.cuda:
        pytest.skip("this PyTorch has CUDA")
    in_new_process(enter_with_the_real_pytorch, cuda)
