# SPDX-License-Identifier: MIT
"""The real PyTorch, and files written by the real safetensors."""

import pytest
from support import in_new_process, n_buffers, read_everything, shmctl

import shmclient

numpy = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors")
safetensors_torch = pytest.importorskip("safetensors.torch")


def bytes_of(tensor):
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def random_tensor(dtype, *shape):
    size = torch.Size(shape).numel() * dtype.itemsize
    limit = 2 if dtype == torch.bool else 256
    return torch.randint(limit, (size,), dtype=torch.uint8).view(dtype).reshape(shape)


def assert_same(tensor, original):
    assert (tensor.dtype, tensor.shape) == (original.dtype, original.shape)
    assert bytes_of(tensor) == bytes_of(original)


@pytest.fixture(scope="module")
def every_dtype():
    """Tensors of each dtype of PyTorch's that safetensors agrees to write."""
    torch.manual_seed(0)
    tensors = {}
    for dtype in sorted({v for v in vars(torch).values() if isinstance(v, torch.dtype)}, key=str):
        try:
            safetensors_torch.save({"trial": torch.empty(2, dtype=dtype)})
        except (KeyError, RuntimeError, safetensors.SafetensorError):
            continue
        tensors[f"{dtype}.odd"] = random_tensor(dtype, 3, 5, 7)
        tensors[f"{dtype}.empty"] = torch.empty(0, 4, dtype=dtype)
        if "float4" not in str(dtype):
            tensors[f"{dtype}.scalar"] = random_tensor(dtype)
    assert {"torch.bfloat16.odd", "torch.float8_e4m3fn.odd", "torch.uint64.odd"} <= set(tensors)
    return tensors


@pytest.fixture
def model_file(folder, every_dtype):
    path = folder / "model.safetensors"
    safetensors_torch.save_file(every_dtype, path, {"format": "pt", "née": 'a "quote"\n'})
    return path


def assert_is_the_file(entries, metadata, path):
    expected = {
        key: (fields["dtype"], tuple(fields["shape"]), bytes(fields["data"]))
        for key, fields in safetensors.deserialize(path.read_bytes())
    }
    assert entries == {**expected, "__metadata__": (None, None, b"")}
    with safetensors.safe_open(path, "pt") as file:
        assert metadata == file.metadata()


def test_every_dtype_is_loaded_on_host(c, model_file, every_dtype):
    shmctl("load", "m", model_file)
    assert_is_the_file(*read_everything("m", None), model_file)

    weights = c.open_set("m")
    tensors = shmclient.torch.state_dict(weights)
    assert set(tensors) == set(every_dtype)
    for key, original in every_dtype.items():
        for tensor in (tensors[key], torch.from_dlpack(weights[key])):
            assert_same(tensor, original)
            assert tensor.data_ptr() == weights[key].address or tensor.numel() == 0
        assert bytes(weights[key]) == bytes_of(original)


def test_every_dtype_is_loaded_on_a_simulated_card(ascend, model_file):
    shmctl("load", "m", model_file, f"--heap={ascend}")
    assert_is_the_file(*in_new_process(read_everything, "m", ascend), model_file)


def test_every_dtype_is_published_as_safetensors_would(c, model_file, every_dtype):
    with safetensors.safe_open(model_file, "pt") as file:
        c.publish("m", every_dtype, metadata=file.metadata())
    assert_is_the_file(*read_everything("m", None), model_file)


def test_a_model_with_tied_weights(c):
    def make_model():
        model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
        model[1].weight = model[0].weight
        return model

    original, words = make_model(), torch.arange(9)
    c.publish("net", original.state_dict())
    with torch.device("meta"):
        model = make_model()
    with c.open_set("net") as weights:
        model.load_state_dict(shmclient.torch.state_dict(weights), assign=True)
        assert model[0].weight.data_ptr() == model[1].weight.data_ptr()
        assert model[0].weight.data_ptr() == weights["0.weight"].address
    c.unlink_set("net")

    assert torch.equal(model(words), original(words))
    del model
    assert n_buffers(c) == 0


def test_tensors_that_are_not_plain(c):
    square = torch.randn(4, 4, dtype=torch.complex64)
    tensors = {
        "plain": square,
        "transposed": square.T,
        "conjugate": square.conj(),
        "negative": square.conj().imag,
        "imaginary": square.imag,
        "column": square[:, 1],
        "row": square[2],
        "expanded": torch.ones(1, dtype=torch.bfloat16).expand(3, 3),
        "parameter": torch.nn.Parameter(torch.randn(3)),
    }
    c.publish("s", tensors)
    for key, tensor in shmclient.torch.state_dict(c.open_set("s")).items():
        assert torch.equal(tensor, tensors[key]), key


class Scaled(torch.Tensor):
    def with_scale(self):
        self.scale = 0.5
        return self


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.empty(1, device="meta"),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.eye(2).to_sparse_csr(),
        lambda: torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8),
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
        lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])),
        lambda: torch.ones(2).as_subclass(Scaled).with_scale(),
    ],
    ids=["meta", "coo", "csr", "quantised", "nested", "masked", "scaled"],
)
def test_a_tensor_that_would_lose_its_meaning_is_refused(c, make):
    bad = make()
    with pytest.raises(TypeError, match="'bad'"):
        c.publish("s", {"bad": bad})


def test_a_tensor_without_memory_of_its_own_is_refused_by_key(c):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            raise NotImplementedError

    with pytest.raises(TypeError, match=r"sharded.*no memory of its own"):
        c.publish("net", {"sharded": torch.Tensor._make_wrapper_subclass(Wrapper, (4,))})


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_64_bit_entries_pass_from_numpy_to_torch(c):
    tensors = {"u": torch.tensor([7], dtype=torch.uint64), "i": torch.tensor([-7])}
    c.publish("net", tensors)
    for key, entry in c.open_set("net").items():
        assert torch.from_numpy(numpy.asarray(entry)).tolist() == tensors[key].tolist()


def test_tensors_write_to_a_buffer_and_keep_it(c):
    for make in (torch.from_dlpack, shmclient.torch.tensor, frombuffer):
        with c.alloc(4, dedicated=True) as b:
            tensor, token = make(b), b.export()
        tensor.fill_(65)
        assert c.import_buffer(token).read() == b"AAAA"
        del tensor
        assert n_buffers(c) == 0


def frombuffer(b):
    return torch.frombuffer(b, dtype=torch.uint8)
