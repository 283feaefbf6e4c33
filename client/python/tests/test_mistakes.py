# SPDX-License-Identifier: MIT
"""Writing to shared weights raises, or at least says where. What only reads them is unhindered."""

import copy
import signal

import pytest
from support import script

import shmclient

torch = pytest.importorskip("torch")
nn = torch.nn


def attach(model, weights):
    shmclient.torch.attach(model, weights)


def assign(model, weights):
    model.load_state_dict(shmclient.torch.state_dict(weights), assign=True, strict=False)


@pytest.fixture(params=[attach, assign])
def share(request, c):
    def share(model):
        c.publish("net", model)
        request.param(model, c.open_set("net"))
        return model

    torch.manual_seed(0)
    return share


def refused(key):
    return pytest.raises(PermissionError, match=f'would write to .*"{key}" of set "net": ')


def test_loading_needs_assign(share):
    model, other = share(nn.Linear(2, 2)), nn.Linear(2, 2)
    with refused("bias"):
        model.load_state_dict(other.state_dict())
    model.own = nn.Parameter(torch.zeros(1))
    model.load_state_dict({"own": torch.ones(1)}, strict=False)
    model.load_state_dict(other.state_dict(), assign=True, strict=False)
    assert model.own == 1 and torch.equal(model.bias, other.bias)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW, torch.optim.LBFGS])
def test_an_optimiser_refuses_before_it_changes_anything(share, kind):
    model = nn.Sequential(nn.Linear(2, 2), share(nn.Linear(2, 2)))
    optimiser, before = kind(model.parameters()), model[0].weight.clone()

    def loss():
        value = model(torch.ones(2)).sum()
        value.backward()
        return value

    with refused("weight"):
        optimiser.step(loss) if kind is torch.optim.LBFGS else (loss(), optimiser.step())
    assert torch.equal(model[0].weight, before)


NORMS = {
    "batch": (lambda: nn.BatchNorm1d(2), "running_mean"),
    "spectral": (lambda: nn.utils.spectral_norm(nn.Linear(3, 3)), "weight_u"),
    "parametrised": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)), ".*_u"),
}


@pytest.mark.parametrize(("make", "key"), NORMS.values(), ids=NORMS)
def test_statistics_are_kept_only_in_evaluation_mode(share, make, key):
    model, x = share(nn.Sequential(make())), torch.randn(4, 2, 3)
    for _ in range(2):
        with refused(f"0.{key}"):
            model(x)
        model.eval()(x)
        hooks = (hook for m in model.modules() for hook in m._forward_pre_hooks.values())
        assert not any(hook.__module__.startswith("shmclient") for hook in hooks)
        model.train()


def test_instance_norm_has_statistics_of_its_own_that_follow(c):
    model, trained = (nn.InstanceNorm1d(2, track_running_stats=True) for _ in range(2))
    x = torch.randn(4, 2, 3)
    c.publish("net", model)
    attach(model, c.open_set("net"))
    with refused("num_batches_tracked"):
        model(x)
    trained(x)
    c.publish("net", trained)
    shmclient.torch.weights(model).resume()
    assert torch.equal(model.eval()(x), trained.eval()(x))


def test_other_layers_that_write_as_they_run(share):
    with refused("weight"):
        share(nn.Embedding(2, 2, max_norm=0.1)).eval()(torch.arange(2))
    with refused("min_val"):
        share(torch.ao.quantization.MinMaxObserver()).eval()(torch.ones(2))


def test_private_and_writable_statistics_are_written(c):
    private, writable = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    c.publish("net", private, private=["running_*", "num_batches_tracked"])
    attach(private, c.open_set("net"))
    c.publish("cache", writable, writable=True)
    attach(writable, c.open_set("cache", writable=True))
    for model in private, writable:
        model(torch.randn(4, 2))
        assert model.num_batches_tracked == 1


def test_an_adapter_trains_on_frozen_weights(share):
    base = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LayerNorm(4), nn.Linear(4, 1))
    own = nn.Sequential(nn.Linear(4, 4), base.eval().requires_grad_(False))
    shared, x = copy.deepcopy(own), torch.randn(8, 4)
    share(shared[1])
    before = own[0].weight.clone()
    for model in own, shared:
        optimiser = torch.optim.Adam(model.parameters())
        for _ in range(3):
            optimiser.zero_grad()
            model(x).square().mean().backward()
            optimiser.step()
    assert torch.equal(shared[0].weight, own[0].weight) and not torch.equal(own[0].weight, before)


def test_what_was_attached_in_inference_mode_has_a_backward_pass(c):
    model, x = nn.Linear(2, 1), torch.ones(2, requires_grad=True)
    c.publish("net", model)
    with torch.inference_mode():
        attach(model, c.open_set("net"))
    model(x).backward()
    assert torch.equal(x.grad, model.weight[0])


@pytest.mark.filterwarnings("ignore")
def test_an_attached_model_compiles(c):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).eval(), torch.randn(4, 2)
    expected = model(x)
    c.publish("net", model)
    attach(model, c.open_set("net"))
    for compiled in torch.compile(model, backend="eager", fullgraph=True), torch.jit.script(model):
        assert torch.equal(compiled.eval()(x), expected)


def test_any_other_write_names_the_key_and_kills_only_the_writer(c):
    c.publish("s", {"before": torch.ones(4), "w": torch.zeros(4)})
    text = """
        import faulthandler, os, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(1, 2)
        faulthandler.enable()
        shmclient.torch.tensor(shmclient.connect().open_set("s")["w"]).add_(1)
    """
    with script(text) as process:
        output = process.communicate()[0]
    assert process.returncode == -signal.SIGSEGV
    assert 'in "w" of set "s"\nFatal Python error' in output and "shmclient: write to" in output
    assert c.open_set("s")["w"].read() == bytes(16)
