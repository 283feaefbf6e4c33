# SPDX-License-Identifier: MIT
"""--load-format shmd in one process: what is shared, what is loaded again, and what is refused."""

import errno
import itertools
import json
import os
import shutil
import time
from pathlib import Path
from unittest import mock

import checkpoints
import methods
import pytest
import safetensors.torch
import torch
from rig import ask, engine, expected, model_of, set_names, unreadable
from support import fails_with
from vllm import EngineArgs, _custom_ops
from vllm.model_executor.model_loader import get_model

import shmclient.vllm
from shmclient.vllm import _conversion, _loader, _settings, _survey, _weights


def is_shared(tensor):
    return shmclient._native.buffer_at(tensor.data_ptr()) is not None


def attached(llm):
    (rank,) = shmclient.vllm.status(llm)
    return rank["attached"]


def configuration(model, load_format="shmd", **options):
    options = {"enforce_eager": True, **options}
    return EngineArgs(model, load_format=load_format, **options).create_engine_config()


@pytest.fixture
def load(base):
    """Only the model, for what cannot run on this CPU. An engine has set the ranks up."""
    engine(base, "auto")
    return lambda *arguments, **options: get_model(vllm_config=configuration(*arguments, **options))


def assert_same_state(ours, theirs):
    ours, theirs = _survey.survey(ours), _survey.survey(theirs)
    del ours["load_weights"], ours["load_weights.__self__"]
    for path, value in theirs.items():
        assert _survey.describe(ours[path]) == _survey.describe(value), path
        if isinstance(value, torch.Tensor):
            assert _conversion._is_same(ours[path], value), path
            assert value.numel() < 2 or ours[path].stride() == value.stride(), path
            assert is_shared(ours[path]) or not isinstance(value, torch.nn.Parameter), path


@pytest.mark.parametrize(
    "kind, changes, options",
    [
        ("llama", {}, {"dtype": "float32"}),
        ("llama", {"tie_word_embeddings": True}, {}),
        ("qwen2", {}, {}),
        ("opt", {"ffn_dim": 256}, {}),
        ("llama", {}, {"quantization": "reversed"}),
    ],
    ids=["cast", "tied", "biases", "opt", "quantised"],
)
def test_a_second_engine_attaches_and_answers_alike(kind, changes, options):
    model = checkpoints.save("model", 1, kind, **changes)
    first = engine(model, **options)
    with unreadable(model):
        second = engine(model, max_model_len=128, max_num_seqs=3, **options)
    assert (attached(first), attached(second)) == (False, True)
    assert ask(first) == ask(second) == expected(model, **options)
    for name, parameter in model_of(second).named_parameters():
        assert is_shared(parameter) != name.endswith("scratch_locks")
    assert len(set_names()) == 1


def test_a_model_goes_in_steps_into_no_more_than_its_size(c, monkeypatch):
    monkeypatch.setattr(_conversion, "_STEP", 100_000)
    model = checkpoints.save("model", 1, tie_word_embeddings=True)
    llm = engine(model, extra={"name": "steps"})
    buffers = {entry.buffer.id: entry.buffer.size for entry in c.open_set("steps.0").values()}
    assert len(buffers) > 3
    assert sum(buffers.values()) < 1.05 * Path(model, "model.safetensors").stat().st_size
    assert ask(llm) == expected(model)


def test_views_and_closures_are_shared_and_a_workspace_is_not(base):
    engine(base, quantization="reversed")
    layer = model_of(engine(base, quantization="reversed")).model.layers[0].mlp.down_proj
    assert layer.quant_method.kernel.halves[0].data_ptr() == layer.codes.data_ptr()
    assert is_shared(layer.add_rest.__closure__[0].cell_contents)
    assert not is_shared(layer.workspace) and not is_shared(layer.scale)


def save_fp8(folder, seed, kv_scale):
    checkpoints.save(folder, seed)
    file, config = Path(folder, "model.safetensors"), Path(folder, "config.json")
    tensors = safetensors.torch.load(file.read_bytes())
    for key in [key for key in tensors if key.endswith("_proj.weight")]:
        scale = tensors[key].abs().max().float() / 448
        tensors[key] = (tensors[key] / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
        tensors[f"{key}_scale"] = scale
        tensors[key.replace("weight", "input_scale")] = scale * 3
        if "k_proj" in key or "v_proj" in key:
            tensors[key.replace("weight", "output_scale")] = torch.tensor(kv_scale)
    safetensors.torch.save_file(tensors, file)
    settings = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


@pytest.fixture
def load_fp8(load, monkeypatch):
    """vLLM's own FP8 method as on a card that has the type, with its one kernel in PyTorch."""
    from vllm.model_executor.layers.quantization import fp8

    def quantise(tensor, scale):
        return (tensor / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale

    monkeypatch.setattr(_custom_ops, "scaled_fp8_quant", quantise)
    monkeypatch.setattr("vllm.v1.attention.backends.cpu_attn._use_ipex", True)
    monkeypatch.setattr(type(fp8.current_platform), "has_device_capability", lambda *_: True)

    def load_with_scales(model, load_format="shmd"):
        config = configuration(model, load_format)
        config.cache_config.cache_dtype = "fp8"
        return get_model(vllm_config=config)

    return load_with_scales


def test_fp8_weights_and_kv_scales(load_fp8):
    model = save_fp8("fp8", 1, kv_scale=0.25)
    theirs = load_fp8(model, "auto")
    load_fp8(model)
    with unreadable(model):
        ours = load_fp8(model)
    assert_same_state(ours, theirs)
    attention = ours.model.layers[1].self_attn
    assert attention.attn._k_scale_float == 0.25 and not hasattr(attention.attn, "k_scale")
    assert not attention.qkv_proj.weight.is_contiguous()


def test_an_update_cannot_change_a_number_outside_the_tensors(load_fp8):
    from shmclient.vllm import _ranks

    token = _loader.loaded.set([])
    load_fp8(save_fp8("fp8", 1, kv_scale=0.25))
    (weights,) = _loader.loaded.get()
    _loader.loaded.reset(token)
    with fails_with(errno.EXDEV, "_k_scale_float"):
        _ranks.publish(weights, None, None, save_fp8("other-scale", 2, kv_scale=0.5))
    _ranks.publish(weights, None, None, save_fp8("same-scale", 2, kv_scale=0.25))
    _ranks.move_to_newest(weights)
    assert_same_state(weights.model, load_fp8("same-scale", "auto"))


def test_experts(load, monkeypatch):
    from vllm.model_executor.layers.fused_moe import cpu_fused_moe

    monkeypatch.setattr(cpu_fused_moe, "IPEXFusedMOE", cpu_fused_moe.CPUFusedMOE)
    model = checkpoints.save("mixtral", 1, "mixtral", num_local_experts=4, head_dim=32)
    theirs = load(model, "auto")
    load(model)
    with unreadable(model):
        assert_same_state(load(model), theirs)


def test_onednn_does_not_take_the_weights(base, monkeypatch):
    reference = expected(base)
    monkeypatch.setattr(_custom_ops, "_supports_onednn", True)
    assert ask(engine(base)) == reference
    assert _custom_ops._supports_onednn


def peak_of(function):
    """The most that PyTorch had allocated at once, whether touched or not."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


@pytest.mark.parametrize("quantization", [None, "reversed"])
def test_attaching_never_holds_a_copy(load, quantization):
    model = checkpoints.save("deep", 1, num_hidden_layers=20)
    size = Path(model, "model.safetensors").stat().st_size
    load(model, quantization=quantization)
    assert peak_of(lambda: load(model, "auto", quantization=quantization)) > 0.99 * size
    assert peak_of(lambda: load(model, quantization=quantization)) < 0.3 * size


def test_an_engine_waits_for_one_that_loads_and_takes_over_if_that_dies(c, base, monkeypatch):
    draft = c.open_set("busy.0", build=True)
    log = mock.Mock(**{"info.side_effect": lambda *_: draft.close()})
    monkeypatch.setattr(_weights, "_log", log)
    monkeypatch.setattr(_weights, "_WAIT", 0.01)
    assert not attached(engine(base, extra={"name": "busy"}))
    assert "Waiting for another engine" in log.info.call_args_list[0].args[0]


def test_a_fine_tune_in_the_same_place_is_loaded(base, tuned):
    first, before = engine(base), expected(base)
    shutil.copy(Path(tuned, "model.safetensors"), base)
    second = engine(base)
    assert not attached(second)
    assert ask(second) == expected(tuned) != before == ask(first)


def test_files_that_change_as_they_are_loaded_are_not_published(load, base, tuned, monkeypatch):
    read = _conversion.Recipe.read

    def read_others(*arguments, **keywords):
        shutil.copy(Path(tuned, "model.safetensors"), base)
        return read(*arguments, **keywords)

    monkeypatch.setattr(_conversion.Recipe, "read", read_others)
    with fails_with(errno.ESTALE, "changed as they were loaded"):
        load(base)
    assert not set_names()


def test_folders_of_one_name_keep_a_set_each(tmp_path):
    def name_for(folder):
        config = configuration(folder)
        return _settings.Options(config.load_config).name(config, config.model_config)

    first, second = (checkpoints.save(tmp_path / f"{seed}/final", seed=seed) for seed in (1, 2))
    assert name_for("./1/final/") == name_for(first) != name_for(second)


def test_what_the_fingerprint_covers(base, tmp_path, monkeypatch):
    def is_shared_with(model=base, **options):
        engine(base, extra={"name": "one"})
        return attached(engine(model, extra={"name": "one"}, **options))

    assert is_shared_with(str(shutil.copytree(base, tmp_path / "mounted")), seed=7)
    assert not is_shared_with(dtype="float16")
    assert not is_shared_with(hf_overrides={"rope_theta": 5000.0})
    assert not is_shared_with(quantization="reversed")
    for change, is_harmless in [
        (lambda patch: patch.setenv("VLLM_LOGGING_PREFIX", "x"), True),
        (lambda patch: patch.setenv("VLLM_ROCM_USE_AITER", "0"), False),
        (lambda patch: patch.setattr("vllm.__version__", "0.10.3"), False),
    ]:
        engine(base)
        with monkeypatch.context() as patch:
            change(patch)
            assert attached(engine(base)) == is_harmless


def test_a_draft_model_has_a_set_of_its_own(load, base, tuned):
    config = configuration(base, model_loader_extra_config={"name": "target"})
    draft = configuration(tuned).model_config
    draft.runner_type = "draft"
    get_model(vllm_config=config)
    config.compilation_config.static_forward_context.clear()
    assert_same_state(get_model(vllm_config=config, model_config=draft), load(tuned, "auto"))
    assert [name[:6] for name in set_names()] == ["target", "tuned-"]


def test_lora_and_private_tensors_can_be_written(base, tuned):
    options = {"enable_lora": True, "max_lora_rank": 8}
    llm = engine(base, extra={"private": ["*.0.input_layernorm"]}, **options)
    own = {name for name, p in model_of(llm).named_parameters() if not is_shared(p)}
    assert own == {
        "model.embed_tokens.base_layer.weight",
        "model.layers.0.input_layernorm.weight",
    }
    assert ask(llm) == expected(base, **options)
    added = model_of(llm).model.embed_tokens.embeddings_weights.fill_(3)
    shmclient.vllm.update(llm, path=tuned)
    assert added.eq(3).all() and ask(llm) == expected(tuned, **options)


@pytest.mark.parametrize(
    "trick, named",
    [
        (methods.leave_a_handle, "handle, a Handle"),
        (methods.leave_addresses, "table, which holds the addresses"),
        (methods.leave_a_number_from_the_weights, "total.* cannot be made again"),
        (methods.leave_a_sparse_tensor, "sparse, a Tensor"),
    ],
)
def test_the_first_engine_refuses_what_a_second_would_get_wrong(base, monkeypatch, trick, named):
    monkeypatch.setattr(methods, "trick", trick)
    with fails_with(errno.EOPNOTSUPP, named):
        engine(base, quantization="reversed")
    assert not set_names()
    monkeypatch.setattr(methods, "trick", None)
    assert not attached(engine(base, quantization="reversed"))


@pytest.mark.parametrize(
    "part, setting, value, named",
    [
        ("parallel_config", "enable_eplb", True, "--enable-eplb"),
        ("cache_config", "cpu_offload_gb", 1, "--cpu-offload-gb"),
        ("device_config", "device_type", "xpu", "no device for"),
    ],
)
def test_settings_are_refused_by_name(base, part, setting, value, named):
    config = configuration(base)
    setattr(getattr(config, part), setting, value)
    with fails_with(errno.EOPNOTSUPP, named):
        get_model(vllm_config=config)


def test_bad_options_and_no_daemon(load, base, monkeypatch):
    for extra, named in [
        ({"nam": "x"}, "nam"),
        ({"name": 1}, "string"),
        ({"private": "x"}, "list"),
    ]:
        with pytest.raises(ValueError, match=named):
            load(base, model_loader_extra_config=extra)
    with fails_with(errno.EOPNOTSUPP, "on cuda:1, with a rank on host"):
        load(base, model_loader_extra_config={"heap": "@cuda:1"})
    with monkeypatch.context() as patch:
        patch.setenv("SHMD_SOCKET", os.path.abspath("nobody.sock"))
        with fails_with(errno.ENOENT, "nobody.sock"):
            load(base)
        assert ask(engine(base, "auto"))


def test_the_log_has_the_time_that_the_load_took(base):
    start = time.perf_counter()
    with mock.patch("vllm.model_executor.model_loader.default_loader.logger") as logger:
        engine(base)
    (seconds,) = (call.args[1] for call in logger.info.call_args_list if "took" in call.args[0])
    assert 0 <= seconds <= time.perf_counter() - start
