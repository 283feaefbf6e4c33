# SPDX-License-Identifier: MIT
"""from_pretrained() gives what a normal load does, with transformers 4 and 5."""

import ctypes
import errno
import gc
import os
import re
from pathlib import Path

import pytest
from support import MIB, block, fails_with
from tiny_models import (
    MODELS,
    PROMPT,
    answers,
    assert_is_like,
    assert_is_shared,
    auto_class,
    both_callers,
    erase_weights,
    make,
    save,
    torch,
    transformers,
    version_of,
)

import shmclient

pytestmark = pytest.mark.usefixtures("daemon")
CausalLM = transformers.AutoModelForCausalLM


def check_both_callers(cls, path, **keywords):
    normal = cls.from_pretrained(path, **keywords)
    models = both_callers(cls, path, **keywords)
    assert version_of(models[0]) == version_of(models[1])
    for model in models:
        assert_is_like(model, normal)
        assert model.config.to_dict() == normal.config.to_dict()
        assert model.config._attn_implementation == normal.config._attn_implementation
        assert (model.name_or_path, model.dtype) == (normal.name_or_path, normal.dtype)
        assert getattr(model, "generation_config", 0) == getattr(normal, "generation_config", 0)
        assert answers(model) == answers(normal)
    return models[1], normal


@pytest.mark.parametrize("dtype", ["auto", "bfloat16"])
@pytest.mark.parametrize("kind", MODELS)
def test_bit_for_bit(folder, kind, dtype):
    check_both_callers(auto_class(kind), save(folder / "model", kind), dtype=dtype)


@pytest.mark.parametrize("keywords", [{}, {"torch_dtype": torch.float32}])
def test_shards_in_half_precision(folder, keywords):
    make().to(torch.bfloat16).save_pretrained(folder / "model", max_shard_size="20KB")
    assert len(list(folder.glob("model/*.safetensors"))) > 1
    check_both_callers(transformers.LlamaForCausalLM, folder / "model", **keywords)


def test_layers_that_are_kept_in_float32(folder):
    path = save(folder / "model", "t5")
    model, _ = check_both_callers(auto_class("t5"), path, dtype=torch.float16)
    assert {each.dtype for each in model.parameters()} == {torch.float16, torch.float32}


def test_a_pickled_checkpoint_that_unties_its_embeddings(folder):
    make("tied llama").config.save_pretrained(folder / "model")
    torch.save(make().state_dict(), folder / "model/pytorch_model.bin")
    model, normal = check_both_callers(CausalLM, folder / "model", dtype="float32")
    assert getattr(model, "all_tied_weights_keys", 0) == getattr(normal, "all_tied_weights_keys", 0)


def test_generation_settings_and_keywords_are_kept(folder):
    model = make()
    model.generation_config.update(do_sample=True, temperature=3.0, top_k=7)
    model.save_pretrained(folder / "model")
    keywords = {"attn_implementation": "eager", "rms_norm_eps": 0.25}
    model, _ = check_both_callers(CausalLM, folder / "model", **keywords)
    assert (model.generation_config.top_k, model.config.rms_norm_eps) == (7, 0.25)
    assert model.config._attn_implementation == "eager"

    own = transformers.GenerationConfig(do_sample=True, top_k=3)
    other = shmclient.from_pretrained(CausalLM, folder / "model", generation_config=own, **keywords)
    assert (other.generation_config.top_k, version_of(other)) == (3, version_of(model))


def test_the_report_and_new_layers_are_the_first_callers(folder):
    cls, path = transformers.AutoModelForSequenceClassification, save(folder / "model", "bert")
    keywords = {"output_loading_info": True, "ignore_mismatched_sizes": True, "vocab_size": 70}
    _, expected = cls.from_pretrained(path, **keywords)
    assert all(expected[f"{kind}_keys"] for kind in ("missing", "unexpected", "mismatched"))
    (first, first_report), (second, report) = both_callers(cls, path, **keywords)
    assert first_report == report == expected
    assert_is_like(second, first)


@pytest.mark.parametrize("kind", ["tied llama", "mixtral", "bert", "t5"])
def test_saving(folder, kind):
    model, normal = check_both_callers(auto_class(kind), save(folder / "model", kind))
    saved = []
    for each, path in (model, folder / "shared"), (normal, folder / "normal"):
        each.save_pretrained(path)
        saved.append({file.name: file.read_bytes() for file in path.iterdir()})
    assert saved[0] == saved[1]


def test_a_model_can_be_built_around_it(folder):
    encoder = shmclient.from_pretrained(transformers.AutoModel, save(folder / "model", "bert"))
    decoder = transformers.BertLMHeadModel(
        make("bert", is_decoder=True, add_cross_attention=True).config
    )
    transformers.EncoderDecoderModel(encoder=encoder, decoder=decoder).init_weights()
    assert_is_shared(encoder)


def train(model, prompt=PROMPT):
    optimiser = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.5)
    torch.manual_seed(0)
    model.train()(prompt, labels=prompt).loss.backward()
    optimiser.step()
    return model


@pytest.mark.parametrize(
    ("kind", "dtype"), [("tied llama", "bfloat16"), ("mixtral", "auto"), ("t5", "float16")]
)
def test_workers_follow_a_trainer(c, folder, kind, dtype):
    cls, path = auto_class(kind), save(folder / "model", kind)
    worker = shmclient.from_pretrained(cls, path, name="net", dtype=dtype)
    before = answers(worker)
    trained = train(cls.from_pretrained(path, dtype=dtype))
    version = c.publish("net", trained)
    assert answers(worker) == before != answers(trained.eval())

    shmclient.torch.weights(worker).resume()
    erase_weights(path)
    for model in worker, shmclient.from_pretrained(cls, path, name="net", dtype=dtype):
        assert version_of(model) == version
        assert_is_like(model, trained)
        assert answers(model) == answers(trained)


def test_a_trainers_version_in_another_dtype_is_refused(c, folder):
    path = save(folder / "model")
    shmclient.from_pretrained(CausalLM, path, name="net", dtype="bfloat16")
    c.publish("net", CausalLM.from_pretrained(path))
    with pytest.raises(shmclient.Error, match=r"in torch.float32, not in torch.bfloat16"):
        shmclient.from_pretrained(CausalLM, path, name="net", dtype="bfloat16")


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "dynamic"},
        {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4},
    ],
    ids=lambda rope: rope["rope_type"],
)
def test_rotary_tables_that_follow_the_input(c, folder, rope):
    path = save(folder / "model", rope_scaling={**rope, "factor": 4.0}, max_position_embeddings=16)
    long = torch.arange(3, 40)[None]
    normal = CausalLM.from_pretrained(path)
    idle, busy = (shmclient.from_pretrained(CausalLM, path, name="net") for _ in range(2))
    for prompt in PROMPT, long, PROMPT, long:
        assert answers(busy, prompt) == answers(normal, prompt)

    # Only the weights may move, whatever the trainer's tables are.
    for prompt in long, PROMPT:
        c.publish("net", train(normal, prompt))
        normal.save_pretrained(trained := folder / f"trained-{prompt.numel()}")
        expected = answers(CausalLM.from_pretrained(trained))
        for worker in idle, busy:
            shmclient.torch.weights(worker).resume()
        for worker in idle, busy, shmclient.from_pretrained(CausalLM, path, name="net"):
            assert answers(worker) == expected


def test_an_adapter_trains_on_top(folder):
    peft = pytest.importorskip("peft")
    path, trained = save(folder / "model", "tied llama"), []
    shared = shmclient.from_pretrained(CausalLM, path)
    before = answers(shared)
    for base in shared, CausalLM.from_pretrained(path):
        torch.manual_seed(0)
        trained.append(train(peft.get_peft_model(base, peft.LoraConfig(r=2))).eval())
    assert answers(trained[0]) == answers(trained[1]) != before
    assert answers(shmclient.from_pretrained(CausalLM, path)) == before


def test_an_adapters_folder(folder):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, init_lora_weights=False)
    seen = []
    for base_seed, seed in (0, 0), (0, 1), (1, 1):
        if seed == 0 or base_seed == 1:
            save(folder / "base", seed=base_seed)
        if base_seed == 0:
            base = CausalLM.from_pretrained(folder / "base")
            torch.manual_seed(seed)
            peft.get_peft_model(base, config).save_pretrained(folder / "adapter")
        normal = CausalLM.from_pretrained(folder / "adapter")
        assert_is_like(shmclient.from_pretrained(CausalLM, folder / "adapter"), normal)
        assert answers(normal) not in seen
        seen.append(answers(normal))

    with pytest.raises(shmclient.Error, match="cannot share what AutoPeftModelForCausalLM loads"):
        shmclient.from_pretrained(peft.AutoPeftModelForCausalLM, folder / "adapter")
    erase_weights(folder)
    assert answers(shmclient.from_pretrained(CausalLM, folder / "adapter")) == seen[-1]


def test_the_readmes_call(folder, monkeypatch):
    monkeypatch.chdir(folder)
    normal = CausalLM.from_pretrained(save("Llama-3.1-8B", "tied llama"), dtype="bfloat16")
    exec(block("README.md", "shmclient.from_pretrained("), names := {})
    assert_is_like(names["model"], normal)


def test_the_guides_examples(folder, monkeypatch):
    monkeypatch.chdir(folder)
    trained = train(CausalLM.from_pretrained(save("Llama-3.1-8B"), dtype="bfloat16"))
    names = {"trained": trained.eval()}
    for text in "from_pretrained(Auto", "publish(", "resume(":
        exec(block("docs/transformers.md", text), names)
    assert_is_like(names["model"], trained)


def private_memory():
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def test_the_first_caller_keeps_no_copy(folder):
    shmclient.from_pretrained(CausalLM, save(folder / "small"), dtype="bfloat16")
    path = save(folder / "model", hidden_size=512, intermediate_size=2048, num_hidden_layers=6)
    torch.empty(30 * MIB, dtype=torch.uint8)  # having freed this, malloc() keeps the most
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    before = private_memory()
    model = shmclient.from_pretrained(CausalLM, path, dtype="bfloat16")
    assert model.get_memory_footprint() > 48 * MIB
    assert private_memory() - before < 12 * MIB
    assert os.fspath(path) not in Path("/proc/self/maps").read_text()


def test_a_worker_unlike_the_trainer_is_told_what_to_change(c, folder):
    path = save(folder / "model")
    shmclient.from_pretrained(CausalLM, path, name="llama", dtype="bfloat16")
    c.publish("llama", CausalLM.from_pretrained(path, dtype="bfloat16"))
    with fails_with(errno.EMEDIUMTYPE, "dtype.*another name="):
        shmclient.from_pretrained(CausalLM, path, name="llama", dtype="float32")


def test_a_worker_after_an_early_trainer_is_told_the_order(c, folder):
    path = save(folder / "model")
    c.publish("llama", CausalLM.from_pretrained(path))
    with fails_with(errno.EMEDIUMTYPE, "a worker must load it before a trainer publishes"):
        shmclient.from_pretrained(CausalLM, path, name="llama")


@pytest.mark.parametrize("wrong", [lambda model: model.state_dict(), lambda model: model.model])
def test_a_trainers_mistake_gets_a_remedy_that_the_caller_has(c, folder, wrong):
    path = save(folder / "model")
    shmclient.from_pretrained(CausalLM, path, name="llama")
    c.publish("llama", wrong(CausalLM.from_pretrained(path)))
    with fails_with(errno.EXDEV, r"^(?!.*(private|unused)=).*publish the model itself"):
        shmclient.from_pretrained(CausalLM, path, name="llama")
