# SPDX-License-Identifier: MIT
"""After a resume, a model has all the new weights, or the resume was refused and it has the old."""

import copy
import errno

import pytest
from support import fails_with, shmctl

import shmclient
from shmclient.torch import state_dict

torch = pytest.importorskip("torch")
nn = torch.nn


def make_model():
    model = nn.Sequential(nn.Embedding(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    return model.eval()


def publish(c, value):
    tensors = {key: w.fill_(value) for key, w in make_model().state_dict().items()}
    return c.publish("net", {**tensors, "unused": torch.full((4,), value)})


def values_in(model):
    return {int(value) for w in model.state_dict().values() for value in w.flatten()}


@pytest.fixture
def weights(c):
    publish(c, 1)
    return c.open_set("net")


def assigned(tensors):
    model = make_model()
    model.load_state_dict(tensors, assign=True, strict=False)
    return model


def copied(tensors):
    model = make_model()
    model.load_state_dict(tensors, strict=False)
    return model


def copied_through_data(tensors):
    model = assigned(tensors)
    model[2].bias = nn.Parameter(torch.empty(4))
    model[2].bias.data[:] = tensors["2.bias"]
    return model


def holder(**members):
    model = nn.Module()
    for name, member in members.items():
        setattr(model, name, member)
    return model


def past_the_hooks(tensor):
    model = nn.Module()
    model._parameters["w"] = nn.Parameter(tensor)
    return model


COPIERS = {
    "without assign": copied,
    "without assign, then cast": lambda t: copied(t).double(),
    "cast afterwards": lambda t: assigned(t).to(torch.bfloat16),
    "cast before": lambda t: assigned({key: w.double() for key, w in t.items()}),
    "one buffer": lambda t: assigned({**t, "1.running_var": t["1.running_var"].clone()}),
    "through data": copied_through_data,
    "share_memory": lambda t: assigned(t).share_memory(),
    "fused": lambda t: holder(w=nn.Parameter(torch.cat([t["1.bias"].half(), t["2.bias"].half()]))),
    "merged": lambda t: holder(w=nn.Parameter(t["0.weight"] + torch.zeros(4, 4))),
    "attribute": lambda t: holder(w=t["0.weight"].T.contiguous()),
    "past the hooks": lambda t: past_the_hooks(t["0.weight"].half()),
    "past the hooks, then cast": lambda t: past_the_hooks(t["0.weight"]).half(),
}


@pytest.mark.parametrize("keeps_tensors", [False, True])
@pytest.mark.parametrize("build", COPIERS.values(), ids=COPIERS)
def test_a_model_with_copies_stops_the_resume(c, weights, build, keeps_tensors):
    tensors, old = state_dict(weights), weights.version
    model = build(tensors)
    if not keeps_tensors:
        del tensors
    new = publish(c, 2)
    with fails_with(errno.EXDEV, r"would stay old \(\w+\.\w+"):
        weights.resume()
    assert (weights.version, weights.suspended) == (old, False)
    assert values_in(model) <= {1} and weights["unused"].read(0, 1) == b"\1"

    model.cycle = [model]
    del model
    weights.resume()
    assert weights.version == new


def test_a_cast_is_seen_however_the_tensors_were_made(c, weights):
    model = assigned({key: torch.from_dlpack(entry) for key, entry in weights.items()}).half()
    publish(c, 2)
    with fails_with(errno.EXDEV):
        weights.resume()
    assert values_in(model) == {1}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("quantises", [False, True])
def test_a_layer_that_was_replaced_by_a_copy_stops_the_resume(c, weights, quantises):
    model = assigned(state_dict(weights))
    if quantises:
        torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True)
    else:
        model[2] = copy.deepcopy(model[2])
    publish(c, 2)
    with fails_with(errno.EXDEV, "Linear"):
        weights.resume()

    del model[2]
    weights.resume()
    assert values_in(model) == {2}


def test_what_is_no_copy_in_a_model_does_not_stop_it(c, weights):
    tensors = state_dict(weights)
    model, unrelated = assigned(tensors).to("cpu").float(), make_model()
    model.head = nn.Linear(4, 4)
    model.head.bias = nn.Parameter(torch.zeros_like(tensors["2.bias"]))
    snapshot, staging = tensors["0.weight"].clone(), torch.empty(4).copy_(tensors["unused"])
    output = torch.ones(2, 4) @ tensors["0.weight"]
    assert {type(w) for w in model.parameters()} == {nn.Parameter}
    assert {type(w) for w in (*model.buffers(), output, model(torch.arange(4)))} == {torch.Tensor}

    other = c.open_set("net")
    copy_of_other = copied(state_dict(other))
    publish(c, 2)
    weights.resume()
    del model.head
    assert (values_in(model), values_in(copy_of_other)) == ({2}, {1})
    assert (snapshot[0, 0], staging[0], len(unrelated)) == (1, 1, 3)


def test_the_caller_may_see_to_the_copies(c, weights):
    model = copied(state_dict(weights))
    publish(c, 2)
    weights.resume(keep_copies=True)
    model.load_state_dict(state_dict(weights), strict=False)
    assert values_in(model) == {2}


def test_copies_wake_only_with_their_own_version(c, weights):
    model, old = copied_through_data(state_dict(weights)), weights.version
    weights.suspend()
    weights.resume()
    assert values_in(model) == {1}

    weights.suspend()
    publish(c, 2)
    for newer_than in (0, 0, old):
        with fails_with(errno.EXDEV):
            weights.resume(newer_than=newer_than)
        assert (weights.version, weights.suspended) == (old, True)


def test_a_traced_tensor_behaves_as_a_plain_one(weights):
    class Sharded(nn.Parameter):
        pass

    class Other(torch.Tensor):
        pass

    traced, plain = state_dict(weights)["2.bias"], torch.from_dlpack(weights["2.bias"])
    uses = (
        repr,
        lambda t: f"{t[0]:.2f}",
        lambda t: type(Sharded(t)),
        lambda t: vars(nn.Parameter(t)),
    )
    for use in (*uses, lambda t: (t + torch.ones(4).as_subclass(Other)).tolist()):
        assert use(traced) == use(plain)


def test_parameters_can_still_be_swapped(weights):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        models = assigned(state_dict(weights)), copied(state_dict(weights))
        assert [values_in(model.double()) for model in models] == [{1}, {1}]
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


def test_compiling_is_not_disturbed(weights):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x, w):
            self.total = self.total + x @ w
            return self.total

    step = torch.compile(Counter(), backend="aot_eager", fullgraph=True)
    assert step(torch.ones(4), state_dict(weights)["0.weight"]).tolist() == [4] * 4


@pytest.mark.parametrize(
    ("family", "options", "dtype", "must_follow"),
    [
        ("Llama", {}, torch.float32, True),
        ("Llama", {"tie_word_embeddings": True}, torch.float32, True),
        ("Llama", {}, torch.bfloat16, False),
        ("Mixtral", {"num_local_experts": 2}, torch.float32, False),
    ],
)
def test_transformers(c, folder, family, options, dtype, must_follow):
    transformers = pytest.importorskip("transformers")
    kind = getattr(transformers, f"{family}ForCausalLM")
    config = kind.config_class(
        vocab_size=16, hidden_size=16, intermediate_size=16, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=2, **options,
    )  # fmt: skip
    for name in ("old", "new"):
        kind(config).save_pretrained(folder / name)
    shmctl("load", "m", folder / "old")
    weights = c.open_set("m")
    model = kind.from_pretrained(None, config=config, state_dict=state_dict(weights), dtype=dtype)
    shmctl("load", "m", folder / "new")

    try:
        weights.resume()
        shown = "new"
    except shmclient.Error as error:
        assert error.errno == errno.EXDEV and not must_follow
        shown = "old"
    expected = kind.from_pretrained(folder / shown, dtype=dtype).state_dict()
    assert [k for k, w in model.state_dict().items() if not torch.equal(w, expected[k])] == []
