# SPDX-License-Identifier: MIT
"""Tensors in shmd go through multiprocessing without a copy, and through pickle with one."""

import copy
import errno
import io
import multiprocessing
import os
import pickle
import signal
from multiprocessing.reduction import ForkingPickler

import pytest
from support import PATIENCE, fails_with, n_buffers, n_tokens, script, shmctl, wait_until

import shmclient

numpy = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")


def send(value):
    return pickle.loads(ForkingPickler.dumps(value))


class Tagged(torch.Tensor):
    pass


def tagged(tensor):
    result = tensor.as_subclass(Tagged)
    result.tag = "frame"
    return result


def floats(b):
    return shmclient.torch.tensor(b).view(torch.float32)


MAKERS = {
    "tensor": shmclient.torch.tensor,
    "from_dlpack": torch.from_dlpack,
    "from_numpy": lambda b: torch.from_numpy(numpy.asarray(b)[8:]),
    "frombuffer": lambda b: torch.frombuffer(b, dtype=torch.int16, offset=4),
    "strided": lambda b: floats(b).reshape(4, 4).T[1:, ::2],
    "scalar": lambda b: floats(b)[3],
    "bfloat16": lambda b: floats(b).view(torch.bfloat16),
    "conjugate": lambda b: floats(b).view(torch.complex64).conj(),
    "negative": lambda b: floats(b).view(torch.complex64).conj().imag,
    "parameter": lambda b: torch.nn.Parameter(floats(b)),
    "frozen": lambda b: torch.nn.Parameter(shmclient.torch.tensor(b), requires_grad=False),
    "subclass": lambda b: tagged(floats(b)),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_both_sides_stay_in_shmd(c, make):
    b = c.alloc(64, zero=True)
    sent = make(b)
    received = send(sent)
    b.write(0, bytes(range(64)))
    for tensor in (sent, received):
        assert torch.equal(tensor, make(b))
    for name in ("__class__", "__dict__", "dtype", "requires_grad"):
        assert getattr(received, name) == getattr(sent, name)
    del b, sent, received, tensor
    wait_until(lambda: n_buffers(c) == 0)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_storages_and_parts_of_tensors_stay_too(c):
    b = c.alloc(8, zero=True)
    sparse = torch.sparse_coo_tensor([[0, 2]], floats(b), (3,))
    storage, received = send((floats(b).untyped_storage(), sparse))
    floats(b).fill_(2)
    assert bytes(storage.tolist()) == b.read()
    assert sparse.to_dense().tolist() == received.to_dense().tolist() == [2, 0, 2]


def test_other_tensors_are_left_to_pytorch(c):
    c.publish("s", {"w": torch.ones(2)})
    for private in (torch.ones(2), shmclient.torch.tensor(c.open_set("s")["w"]).clone()):
        received = send(private)
        private += 1
        assert received.tolist() == [2, 2]


def test_a_model_that_was_sent_still_follows_a_resume(c):
    model = torch.nn.Linear(2, 2)
    c.publish("s", model.state_dict())
    weights = c.open_set("s")
    model.load_state_dict(shmclient.torch.state_dict(weights), assign=True)
    old, received = model.bias.tolist(), send(model)
    c.publish("s", {key: torch.ones_like(w) for key, w in model.state_dict().items()})
    weights.resume()
    assert (model.bias.tolist(), received.bias.tolist()) == ([1, 1], old)


def through_a_file(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "duplicate", [through_a_file, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_everything_else_copies_the_bytes(c, duplicate):
    c.publish("s", {"w": torch.ones(2)})
    tensor = shmclient.torch.tensor(c.open_set("s")["w"])
    assert (duplicate(tensor).add_(1).tolist(), tensor.tolist(), n_tokens()) == ([2, 2], [1, 1], 0)


def fill(tensor):
    return tensor.fill_(7)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_writes_in_place(c, method):
    b = c.alloc(4, zero=True)
    with multiprocessing.get_context(method).Pool(1) as pool:
        result = pool.apply_async(fill, (torch.from_dlpack(b)[2:],)).get(PATIENCE)
    result[0] = 9
    assert b.read() == bytes([0, 0, 9, 7])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_workers_send_what_they_were_given(c, method):
    b = c.alloc(6, zero=True)
    rows = shmclient.torch.tensor(b).reshape(3, 2)
    options = {"num_workers": 1, "multiprocessing_context": method, "timeout": PATIENCE}
    items = list(torch.utils.data.DataLoader(rows, batch_size=None, **options))
    b.write(0, bytes(range(6)))
    assert torch.stack(items).tolist() == rows.tolist() == [[0, 1], [2, 3], [4, 5]]


def test_a_worker_sends_a_version_that_its_parent_has_left(c):
    context = multiprocessing.get_context("fork")
    queue, gate = context.SimpleQueue(), context.Event()
    c.publish("s", {"w": torch.ones(2)})
    weights = c.open_set("s")
    tensor = shmclient.torch.tensor(weights["w"])
    worker = context.Process(target=lambda: gate.wait(PATIENCE) and queue.put(tensor))
    worker.start()
    c.publish("s", {"w": torch.zeros(2)})
    weights.resume()
    gate.set()
    worker.join(PATIENCE)
    assert worker.exitcode == 0
    assert (queue.get().tolist(), tensor.tolist()) == ([1, 1], [0, 0])


def test_a_fork_does_not_depend_on_the_daemon(daemon):
    tensor = torch.from_dlpack(shmclient.connect(timeout=shmclient.FOREVER).alloc(1, zero=True))
    worker = multiprocessing.get_context("fork").Process(target=tensor.numpy().fill, args=(7,))
    daemon.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(daemon.pid, os.WUNTRACED)
        worker.start()
        worker.join(PATIENCE)
    finally:
        daemon.send_signal(signal.SIGCONT)
    assert tensor.tolist() == [7]


def test_a_data_loader_makes_batches_from_a_set(c):
    c.publish("s", {"rows": torch.arange(4)})
    rows = shmclient.torch.tensor(c.open_set("s")["rows"])
    loader = torch.utils.data.DataLoader(
        rows, batch_size=2, num_workers=1, multiprocessing_context="fork", timeout=PATIENCE
    )
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    assert n_tokens() == 1


def test_a_tensor_that_cannot_be_imported_raises_when_it_is_used(c):
    b = c.alloc(4)
    data = ForkingPickler.dumps(torch.from_dlpack(b))
    shmctl("drop", str(b.id))
    tensor = pickle.loads(data)
    for use in (len, torch.sum, numpy.asarray, send, lambda t: torch.cat([torch.ones(1), t])):
        with fails_with(errno.ESTALE):
            use(tensor)


def test_pytorch_may_be_imported_last(daemon):
    text = """
        import multiprocessing, torch.multiprocessing
        b, queue = shmclient.connect().alloc(1), multiprocessing.SimpleQueue()
        queue.put(torch.from_dlpack(b))
        queue.get().fill_(65)
        print(b.read())
    """
    with script(text) as process:
        assert process.communicate(timeout=PATIENCE)[0] == "b'A'\n"
