# SPDX-License-Identifier: MIT
"""Whole modules are published, and others attached to them."""

import copy
import dataclasses
import enum
import errno
import io

import pytest
from support import fails_with, in_new_process, n_buffers, shmctl

import shmclient
from shmclient.torch import attach

torch = pytest.importorskip("torch")
nn = torch.nn


class Sharded(nn.Parameter):
    """Like vLLM's, it cannot be made from data alone."""

    def __new__(cls, data, loader):
        return super().__new__(cls, data, requires_grad=False)

    def __init__(self, data, loader):
        self.loader, self.output_dim, self.scale = loader, 0, 1.0


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(6, 4), nn.Linear(4, 6, bias=False)
        self.head.weight = self.embed.weight
        self.fused = nn.Parameter(torch.randn(12, 4))
        self.transposed = nn.Parameter(torch.randn(4, 4).T)
        self.point = nn.Conv2d(4, 4, 1).to(memory_format=torch.channels_last)
        self.sharded = Sharded(torch.randn(4), self.forward)
        self.sharded.zeros = torch.randn(4)
        self.register_buffer("mean", torch.randn(4))
        self.register_buffer("table", torch.randn(4), persistent=False)
        self.rows, self.columns = self.fused.data[4:8], self.fused.data[:4, 1:3]
        self.nested = [3, {"a": torch.randn(4), 7: (torch.randn(4), "text")}]
        self.nothing = torch.empty(0, 2)

    def forward(self, words):
        x = self.embed(words) @ self.transposed @ self.rows + self.mean + self.table
        x = x * (self.sharded - self.sharded.zeros) * self.sharded.scale
        x = x + self.nested[1]["a"] + self.nested[1][7][0] + (x @ self.columns).sum()
        return self.head(self.point(x[:, :, None, None]).flatten(1))

    def tensors(self):
        others = self.rows, self.columns, self.nested[1]["a"], self.nested[1][7][0]
        return [*self.parameters(), *self.buffers(), self.sharded.zeros, *others]


WORDS = torch.arange(6)


def on_meta(make):
    with torch.device("meta"):
        return make()


def holder(**members):
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def attached(c, original, module, **options):
    c.publish("net", original)
    attach(module, c.open_set("net"), **options)
    return module


def is_in(weights, tensor):
    buffer = next(iter(weights.values())).buffer
    return 0 <= tensor.data_ptr() - buffer.address < buffer.size


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_everything_comes_back(c, device):
    original = Everything()
    original.sharded.scale = 0.5
    with torch.device(device):
        model = attached(c, original, Everything())
    weights = shmclient.torch.weights(model)

    assert torch.equal(model(WORDS), original(WORDS))
    for own, theirs in zip(model.tensors(), original.tensors()):
        assert is_in(weights, own) and torch.equal(own, theirs)
        assert type(own) is type(theirs)
        assert (own.stride(), own.requires_grad) == (theirs.stride(), theirs.requires_grad)
    assert model.head.weight is model.embed.weight
    assert model.rows.untyped_storage() is model.fused.untyped_storage()
    assert model.mean.untyped_storage().nbytes() == 16
    assert model.sharded.loader.__self__ is model
    assert (model.nested[0], model.nested[1][7][1], model.nothing.shape) == (3, "text", (0, 2))
    assert list(model.state_dict()) == list(original.state_dict())
    assert weights.metadata == {} and shmclient.torch.weights(model.head) is weights


def test_slices_without_their_whole_cannot_reach_each_other(c):
    def make():
        return holder(**dict(zip("qkv", torch.randn(12, 4).chunk(3))))

    original = make()
    model = attached(c, original, on_meta(make))
    assert all(torch.equal(getattr(model, name), getattr(original, name)) for name in "qkv")
    with pytest.raises(RuntimeError, match="out of bounds"):
        model.q.as_strided((12, 4), (4, 1))


def logits_in_a_worker():
    model = on_meta(Everything)
    attach(model, shmclient.connect().open_or_publish("net", pytest.fail))
    return model(WORDS).tolist()


def test_another_process_attaches_to_what_a_loader_returned(c):
    original = Everything()
    c.open_or_publish("net", lambda: original)
    assert in_new_process(logits_in_a_worker) == original(WORDS).tolist()


def test_a_resume_moves_all_of_it(c):
    model, trained = attached(c, Everything(), on_meta(Everything)), Everything()
    trained(WORDS).sum().backward()
    trained.sharded.scale = 3.0
    c.publish("net", trained, metadata={"step": "1"})
    shmclient.torch.weights(model).resume()
    assert torch.equal(model(WORDS), trained(WORDS))


def test_a_cast_stops_the_resume_but_a_new_table_does_not(c):
    model = attached(c, Everything(), on_meta(Everything))
    for table in model.table, torch.zeros(4):
        model.register_buffer("table", table, persistent=False)
    c.publish("net", Everything())
    shmclient.torch.weights(model).resume()
    model.point.double()
    with fails_with(errno.EXDEV, "Conv2d.weight"):
        shmclient.torch.weights(model).resume()


def test_a_replaced_layer_stops_the_resume_but_an_added_one_does_not(c):
    model = attached(c, Everything(), on_meta(Everything))
    model.adapter = nn.Linear(4, 4)
    c.publish("net", Everything())
    shmclient.torch.weights(model).resume()
    model.point = copy.deepcopy(model.point)
    with fails_with(errno.EXDEV, "Conv2d"):
        shmclient.torch.weights(model).resume()


def test_an_attached_model_and_its_set_are_published_again(c):
    original = Everything()
    model = attached(c, original, on_meta(Everything), private=["fused"])
    c.publish("net", model)
    shmclient.torch.weights(model).resume()
    c.publish("copy", c.open_set("net"), metadata={"note": "text"})
    bare = on_meta(Everything)
    del bare.rows, bare.nested
    attach(bare, c.open_set("copy"))
    assert torch.equal(bare(WORDS), original(WORDS))


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module(c):
    original, model = (torch.jit.script(nn.Sequential(nn.Linear(2, 2))) for _ in range(2))
    assert torch.equal(attached(c, original, model)(torch.ones(2)), original(torch.ones(2)))


def test_the_set_goes_with_the_model(c):
    model = attached(c, nn.BatchNorm1d(2), nn.BatchNorm1d(2))
    c.unlink_set("net")
    assert n_buffers(c) == 1
    del model
    assert n_buffers(c) == 0


def test_the_set_decides_the_ties(c):
    def pair(tie=None):
        module = holder(a=nn.Parameter(torch.randn(2)), b=nn.Parameter(torch.randn(2)))
        module.b = tie(module.a) if tie else module.b
        return module

    model = attached(c, pair(lambda a: a), on_meta(pair))
    assert model.a is model.b
    model = attached(c, pair(), pair(lambda a: a))
    assert not torch.equal(model.a, model.b)
    model = attached(c, pair(nn.Parameter), on_meta(pair))
    assert model.a is not model.b and model.a.data_ptr() == model.b.data_ptr()
    model = attached(c, {"b": torch.ones(2)}, pair(lambda a: a))
    assert model.a is model.b and model.a.tolist() == [1, 1]


def test_what_does_not_fit_is_named_and_nothing_changes(c):
    original, model = Everything(), Everything()
    original.extra = nn.Linear(1, 1)
    model.mean, model.table = torch.zeros(5), torch.zeros(4, dtype=torch.int32)
    model.nested[1]["b"] = torch.zeros(1)
    before = model.tensors()
    with pytest.raises(shmclient.Error) as refusal:
        attached(c, original, model)
    for text in (
        "'mean' has the shape [5], but [4] in the set",
        "'table' is torch.int32, but torch.float32 in the set",
        "'nested.1.b' is not in the set",
        "'extra.weight' is only in the set",
    ):
        assert text in str(refusal.value)
    assert all(a is b for a, b in zip(before, model.tensors()))
    with fails_with(errno.ENOENT, "has not been attached"):
        shmclient.torch.weights(model)
    attached(c, original, Everything(), unused=["extra"])


def test_attributes_that_only_the_set_has_are_made(c):
    original = holder(cos=torch.randn(2), lazy=torch.randn(2), scales=[1, {"k": torch.randn(2)}])
    original.register_buffer("mask", torch.randn(2), persistent=False)
    model = attached(c, original, holder(lazy=None, scales=[]))
    assert torch.equal(model.cos, original.cos) and torch.equal(model.lazy, original.lazy)
    assert model.scales[0] == 1 and torch.equal(model.scales[1]["k"], original.scales[1]["k"])
    assert [name for name, _ in model.named_buffers()] == ["mask"] and not model.state_dict()


def test_a_module_adapts_to_processed_weights(c):
    original = nn.Linear(2, 4)
    original.weight = nn.Parameter(original.weight.to(torch.float8_e4m3fn).T, requires_grad=False)
    original.scale = Sharded(torch.ones(1), print)
    del original.bias
    with fails_with(errno.EXDEV, "'weight' has the shape.*'bias' is not in.*'scale' is only in"):
        attached(c, original, nn.Linear(2, 4))
    model = attached(c, original, on_meta(lambda: nn.Linear(2, 4)), adapt=True)
    assert (model.weight.dtype, model.weight.stride()) == (torch.float8_e4m3fn, (1, 2))
    assert (type(model.scale), model.scale.output_dim) == (Sharded, 0)
    assert list(model.state_dict()) == ["weight", "scale"]


def test_a_module_without_data_takes_the_precision(c):
    model = attached(c, nn.Linear(2, 2).bfloat16(), on_meta(lambda: nn.Linear(2, 2)))
    assert model.weight.dtype == torch.bfloat16
    assert attached(c, nn.Linear(3, 2), nn.LazyLinear(2))(torch.ones(3)).shape == (2,)


def with_workspace(value=0.0):
    module = holder(weight=nn.Parameter(torch.full((2,), value)), space=torch.full((4,), value))
    module.half_of_it = module.space[2:]
    return module


@pytest.mark.parametrize("named_by", ["publish", "attach"])
def test_private_tensors_are_each_modules_own(c, named_by):
    private = {"publish": (), "attach": (), named_by: ["sp*"]}
    c.publish("net", with_workspace(1.0), private=private["publish"])
    weights, models = c.open_set("net"), [on_meta(with_workspace) for _ in range(2)]
    for model in models:
        attach(model, weights, private=private["attach"])
    models[0].space.add_(4)

    c.publish("net", with_workspace(2.0))
    weights.resume()
    assert [m.half_of_it.tolist() for m in models] == [[5, 5], [1, 1]]
    assert [m.weight.tolist() for m in models] == [[2, 2]] * 2


def test_a_mapping_can_name_private_tensors(c):
    c.publish("net", {"weight": torch.ones(2), "bias": torch.ones(2)}, private=["bias"])
    model = nn.LayerNorm(2)
    attach(model, weights := c.open_set("net"))
    assert is_in(weights, model.weight) and not is_in(weights, model.bias)


def test_private_keeps_what_a_file_lacks(c):
    c.publish("net", {"weight": torch.ones(2)})
    weights, model = c.open_set("net"), with_workspace()
    space = model.space
    attach(model, weights, private=["space", "half_of_it"])
    assert model.space is space
    with fails_with(errno.EXDEV, "'space' is not in the set"):
        attach(on_meta(with_workspace), weights, private=["space", "half_of_it"])
    with fails_with(errno.EINVAL, "'spice'"):
        c.publish("net", model, private=["spice"])


def test_views_of_every_width_come_back(c):
    numbers, pairs = torch.randn(4, 4), torch.randn(3, 3, dtype=torch.complex64)
    views = {
        "complex": pairs,
        "real": pairs.real,
        "conjugate": pairs.conj(),
        "expanded": torch.ones(1).expand(3, 3),
        "flags": (numbers > 0)[:, ::2],
        "float8": numbers.to(torch.float8_e4m3fn)[:, 1:3],
        "channels_last": torch.randn(1, 3, 4, 4).to(memory_format=torch.channels_last),
    }
    float4 = torch.randint(256, (3, 4), dtype=torch.uint8).T
    model = attached(c, holder(**views, float4=float4.view(torch.float4_e2m1fn_x2)), holder())
    for name, view in views.items():
        own = getattr(model, name)
        assert (own.dtype, own.stride(), own.tolist()) == (view.dtype, view.stride(), view.tolist())
    assert torch.equal(model.float4.view(torch.uint8), float4)


def test_values_that_contain_themselves(c):
    def make():
        module = holder(weight=nn.Parameter(torch.randn(2)), loop=[torch.randn(2)])
        module.weight.owner = module.weight
        module.loop.append(module.loop)
        return module

    model = attached(c, original := make(), make())
    assert model.weight.owner is model.weight and torch.equal(model.loop[0], original.loop[0])


def test_a_recurrent_layer_keeps_its_list_of_weights(c):
    original, x = nn.LSTM(2, 3), torch.randn(4, 2)
    model = attached(c, original, on_meta(lambda: nn.LSTM(2, 3)))
    assert model._flat_weights[0] is model.weight_ih_l0
    assert torch.equal(model(x)[0], original(x)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "quantise",
    [
        lambda w: torch.quantize_per_tensor(w, 0.1, 3, torch.quint8).t(),
        lambda w: torch.quantize_per_tensor(w, 0.1, 3, torch.qint32),
        lambda w: torch.quantize_per_tensor(w, 0.3, 3, torch.quint4x2),
        lambda w: torch.quantize_per_channel(w, torch.rand(4), torch.arange(4), 1, torch.qint8),
    ],
    ids=["transposed", "32 bits", "4 bits", "per channel"],
)
def test_quantised_tensors_are_shared(c, quantise):
    original = holder(w=quantise(torch.randn(4, 4)))
    model = attached(c, original, holder(w=torch.empty(4, 4, device="meta")))
    assert is_in(shmclient.torch.weights(model), model.w) and model.w.dtype == original.w.dtype
    assert torch.equal(model.w.dequantize(), original.w.dequantize())


@pytest.mark.filterwarnings("ignore")
def test_another_scale_is_another_layout(c):
    old, new = (torch.quantize_per_tensor(torch.ones(2), s, 0, torch.qint8) for s in (0.5, 0.25))
    model = attached(c, holder(w=old), holder())
    c.publish("net", holder(w=new))
    with fails_with(errno.EXDEV):
        shmclient.torch.weights(model).resume()
    assert model.w.dequantize().tolist() == [1, 1]


def dynamic():
    layers = nn.Sequential(nn.Linear(4, 4), nn.LSTM(4, 4))
    return torch.ao.quantization.quantize_dynamic(layers, {nn.Linear, nn.LSTM})


def static():
    stubs = torch.ao.quantization.QuantStub(), torch.ao.quantization.DeQuantStub()
    layers = nn.Sequential(stubs[0], nn.Conv1d(4, 4, 1), nn.Linear(4, 4), stubs[1]).eval()
    layers.qconfig = torch.ao.quantization.get_default_qconfig()
    layers = torch.ao.quantization.prepare(layers)
    layers(torch.randn(1, 4, 4))
    return torch.ao.quantization.convert(layers)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [dynamic, static])
def test_packed_layers_are_packed_again_and_stop_a_resume(c, make):
    original, model, x = make(), make(), torch.randn(1, 4, 4)
    assert not torch.equal(model(x)[0], original(x)[0])
    attached(c, original, model)
    assert torch.equal(model(x)[0], original(x)[0])
    c.publish("net", original)
    with fails_with(errno.EXDEV, "would stay old"):
        shmclient.torch.weights(model).resume()


class Rounding(enum.Enum):
    DOWN, UP = 0, 1


@dataclasses.dataclass(frozen=True)
class Scheme:
    rounding: Rounding
    dtype: torch.dtype


class Int8(torch.Tensor):
    """Like torchao's."""

    def __new__(cls, values, scale, scheme):
        return cls._make_wrapper_subclass(cls, values.shape, dtype=scheme.dtype)

    def __init__(self, values, scale, scheme):
        self.numbers, self.scale, self.scheme = values, scale, scheme

    def __tensor_flatten__(self):
        return ["numbers", "scale"], [self.scheme]

    @classmethod
    def __tensor_unflatten__(cls, parts, context, shape, strides):
        return cls(parts["numbers"], parts["scale"], *context)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.detach.default:
            return cls(args[0].numbers, args[0].scale, args[0].scheme)
        return func(*(a.numbers * a.scale if type(a) is cls else a for a in args), **kwargs or {})


def with_int8():
    layer, scheme = nn.Linear(4, 4), Scheme(Rounding.UP, torch.float32)
    weight = Int8(torch.randint(99, (4, 4), dtype=torch.int8), torch.rand(4, 1), scheme)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


def test_wrapper_subclasses_share_their_parts(c):
    original, trained, x = with_int8(), with_int8(), torch.randn(4, 4)
    model = attached(c, original, on_meta(lambda: nn.Linear(4, 4).requires_grad_(False)))
    assert isinstance(model.weight, nn.Parameter) and model.weight.scheme == original.weight.scheme
    assert torch.equal(model(x), original(x))
    c.publish("net", trained)
    shmclient.torch.weights(model).resume()
    assert torch.equal(model(x), trained(x))


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def get_extra_state(self):
        return {"step": self.step}

    def set_extra_state(self, state):
        self.step = state["step"]


def test_extra_state_is_kept(c):
    assert attached(c, Stateful(7), Stateful(0)).step == 7


class QuantState:
    def __init__(self):
        self.absmax = torch.ones(1)


def with_hidden_tensors():
    weight = nn.Parameter(torch.ones(1))
    weight.state = QuantState()
    return weight


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.empty(1, device="meta"),
        lambda: torch.eye(2).to_sparse(),
        lambda: {1: torch.ones(1), "1": torch.ones(1)},
        with_hidden_tensors,
    ],
    ids=["meta", "sparse", "one key for two", "hidden tensors"],
)
def test_what_cannot_be_stored_is_refused_by_key(c, make):
    with pytest.raises(TypeError, match=r"cannot publish 'inner\.bad"):
        c.publish("net", holder(inner=holder(bad=make())))


def test_an_attached_model_is_copied_and_saved_as_any_other(c):
    model, file = attached(c, nn.BatchNorm1d(2), nn.BatchNorm1d(2)), io.BytesIO()
    torch.save(model.eval(), file)
    assert b"shmclient" not in file.getvalue()
    own = copy.deepcopy(model.train())
    own.load_state_dict(model.state_dict())
    own(torch.randn(4, 2))
    assert (own.num_batches_tracked, model.num_batches_tracked) == (1, 0)


def test_a_module_and_its_file_have_one_layout(c, folder):
    def make():
        return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5)).eval()

    save_file = pytest.importorskip("safetensors.torch").save_file
    versions, model, x = [make() for _ in range(3)], on_meta(make), torch.randn(2, 3)
    save_file(versions[0].state_dict(), folder / "m.safetensors", {"format": "pt"})
    shmctl("load", "net", folder / "m.safetensors")
    attach(model, c.open_set("net"))
    backwards = dict(reversed(versions[2].state_dict().items()))
    for value, expected in ((versions[1], versions[1]), (backwards, versions[2])):
        c.publish("net", value)
        shmclient.torch.weights(model).resume()
        assert torch.equal(model(x), expected(x))
