# SPDX-License-Identifier: MIT
"""New weights, sleeping and waking, for vllm.LLM."""

import errno
import shutil
from pathlib import Path

import checkpoints
import methods  # noqa: F401
import pytest
import vllm
from rig import PROMPT, ask, engine, expected, model_of, unreadable
from support import fails_with, shmctl

from shmclient.vllm import status, update


def addresses(llm):
    return [parameter.data_ptr() for parameter in model_of(llm).parameters()]


@pytest.mark.parametrize("options", [{}, {"quantization": "reversed"}], ids=["plain", "quantised"])
def test_replicas_follow_a_trainer_and_so_does_a_restart(c, base, tuned, options):
    old, new = expected(base, **options), expected(tuned, **options)
    one, other = engine(base, **options), engine(base, **options)
    assert ask(one) == ask(other) == old != new
    before = addresses(one)

    c.publish("policy", checkpoints.model(2), heap="@host")
    (moved,) = update(one, name="policy")
    assert (ask(one), ask(other), addresses(one)) == (new, old, before)
    assert update(other, name="policy")[0]["version"] == moved["version"]
    with unreadable(base):
        assert ask(other) == ask(engine(base, **options)) == new

    update(one, path=Path(base))
    assert ask(one) == old


def test_without_the_reset_the_prefix_cache_would_answer(base, tuned):
    llm = engine(base)
    ask(llm)
    llm.collective_rpc("shmd_update", kwargs={"path": tuned})
    assert ask(llm) != expected(tuned)


def test_a_bad_update_changes_nothing(c, base, tuned):
    llm = engine(base)
    before = status(llm), ask(llm)
    tensors = checkpoints.model(2).state_dict()
    c.publish("partial", {k: v for k, v in tensors.items() if "1.self_attn.k_proj" not in k})
    c.publish("wider", checkpoints.model(2, intermediate_size=512).state_dict())
    c.publish("foreign", {"weight": tensors["lm_head.weight"]})
    for source, code, named in [
        ({"name": "partial"}, errno.EXDEV, "do not fill model.layers.1.self_attn.qkv_proj"),
        ({"name": "wider"}, errno.EXDEV, "other shapes in model.layers.0.mlp"),
        ({"name": "foreign"}, errno.EINVAL, "weight"),
        ({"name": "absent"}, errno.ENOENT, "absent"),
        ({"path": "org/model"}, errno.ENOENT, "not a folder"),
        ({"name": "wider", "path": tuned}, errno.EINVAL, "or a path"),
        ({}, errno.EINVAL, "or a path"),
    ]:
        with fails_with(code, named):
            update(llm, **source)
    for write in (lambda: llm.collective_rpc("reload_weights"), model_of(llm).load_weights):
        with fails_with(errno.EOPNOTSUPP, "shmclient.vllm.update"):
            write()
    llm.reset_prefix_cache()
    assert (status(llm), ask(llm)) == before
    assert status(engine(base))[0]["version"] == before[0][0]["version"]

    llm.llm_engine.add_request("0", {"prompt_token_ids": PROMPT}, vllm.SamplingParams())
    with fails_with(errno.EBUSY, "unfinished requests"):
        update(llm, path=tuned)


@pytest.mark.parametrize(
    "part, setting, value, named",
    [
        ("parallel_config", "data_parallel_size", 2, "--data-parallel-size"),
        ("compilation_config", "inductor_compile_config", {"max_autotune": True}, "max_autotune"),
        ("model_config", "multimodal_config", object(), "reset_encoder_cache"),
        (None, "kv_transfer_config", object(), "--kv-transfer-config"),
    ],
)
def test_updates_are_refused_by_name(base, tuned, monkeypatch, part, setting, value, named):
    llm = engine(base)
    config = llm.llm_engine.vllm_config
    monkeypatch.setattr(getattr(config, part) if part else config, setting, value)
    with fails_with(errno.EOPNOTSUPP, named):
        update(llm, path=tuned)


def test_a_weight_that_the_engine_has_copied_stops_an_update(base, tuned):
    llm = engine(base)
    weight = model_of(llm).lm_head.weight
    weight.data = weight.clone()
    with fails_with(errno.EXDEV, "copied lm_head.weight"):
        update(llm, path=tuned)


def test_other_files_do_not_replace_a_trainers_weights(base, tuned):
    update(engine(base), path=tuned)
    shutil.copy(Path(tuned, "model.safetensors"), base)
    with fails_with(errno.EMEDIUMTYPE, "nlink"):
        engine(base)


def test_sleeping_lets_go_and_waking_takes_the_newest(c, base, tuned):
    llm = engine(base, extra={"name": "sleeper"})
    before, old = addresses(llm), ask(llm)
    llm.sleep()
    assert status(llm)[0]["asleep"]
    llm.wake_up()
    assert ask(llm) == old

    llm.sleep(level=2)
    c.unlink_set("sleeper.0")
    assert "sleeper.0" not in [row["name"] for row in shmctl("sets")]
    with fails_with(errno.ENOENT, "sleeper.0"):
        llm.wake_up()
    assert update(llm, path=tuned)[0]["asleep"]
    llm.wake_up(["kv_cache"])
    assert status(llm)[0]["asleep"]
    llm.wake_up(["weights"])
    assert (ask(llm), addresses(llm)) == (expected(tuned), before)

    llm.sleep()
    with fails_with(errno.EINVAL, "asleep"):
        ask(llm)
