# SPDX-License-Identifier: MIT
"""from_pretrained() with the models and pipelines of diffusers."""

import json
import shutil

import pytest
from support import block, script
from tiny_models import (
    LAYERS,
    as_bytes,
    assert_is_like,
    both_callers,
    erase_weights,
    randomise,
    torch,
    transformers,
    version_of,
)

import shmclient

diffusers = pytest.importorskip("diffusers")
pytestmark = pytest.mark.usefixtures("daemon")
Pipeline = diffusers.DiffusionPipeline
MODULES = ("unet", "vae", "text_encoder")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion")
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
    (folder / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
    )
    text = transformers.CLIPTextConfig(vocab_size=4, bos_token_id=0, eos_token_id=1, **LAYERS)
    diffusers.StableDiffusionPipeline(
        unet=randomise(unet, 0),
        vae=randomise(diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4), 0),
        text_encoder=randomise(transformers.CLIPTextModel(text), 0),
        tokenizer=transformers.CLIPTokenizer(
            folder / "vocab.json", folder / "merges.txt", model_max_length=8
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder / "pipeline")
    return folder / "pipeline"


@pytest.fixture
def path(saved, folder):
    return shutil.copytree(saved, folder / "pipeline")


def picture(pipeline):
    seeded = torch.Generator().manual_seed(0)
    return as_bytes(pipeline("a b", num_inference_steps=2, generator=seeded, output_type="pt")[0])


def assert_pipeline_is_like(pipeline, normal):
    assert (type(pipeline), pipeline.config) == (type(normal), normal.config)
    for key in MODULES:
        assert_is_like(getattr(pipeline, key), getattr(normal, key))
    assert picture(pipeline) == picture(normal)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
def test_a_pipeline_bit_for_bit(path, dtype):
    normal = Pipeline.from_pretrained(path, torch_dtype=dtype)
    for pipeline in both_callers(Pipeline, path, torch_dtype=dtype):
        assert_pipeline_is_like(pipeline, normal)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"torch_dtype": torch.bfloat16}, {"low_cpu_mem_usage": False}, {"variant": "shards"}],
    ids=str,
)
def test_a_model_bit_for_bit(path, keywords):
    cls = diffusers.UNet2DConditionModel
    other = randomise(cls.from_pretrained(path / "unet"), 1)
    other.save_pretrained(path / "unet", variant="shards", max_shard_size="100KB")
    keywords = {"subfolder": "unet", "output_loading_info": True, **keywords}
    normal, expected = cls.from_pretrained(path, **keywords)
    for model, report in both_callers(cls, path, **keywords):
        assert_is_like(model, normal)
        assert (model.config, report) == (normal.config, expected)


def test_another_process_attaches(path, monkeypatch):
    pipeline = shmclient.from_pretrained(diffusers.AutoPipelineForText2Image, path)
    erase_weights(path)
    monkeypatch.setenv("PYTHONHASHSEED", "1")  # it decides the order of the components
    with script(f"""
        import diffusers
        pipeline = shmclient.from_pretrained(diffusers.DiffusionPipeline, {str(path)!r})
        print(shmclient.torch.weights(pipeline).version)
    """) as process:
        assert process.stdout.readline() == f"{version_of(pipeline)}\n"


def test_components_that_the_caller_brings_stay_its_own(path):
    vae = randomise(diffusers.AutoencoderKL.from_pretrained(path / "vae"), 1)
    address = vae.decoder.conv_in.weight.data_ptr()
    scheduler = diffusers.EulerDiscreteScheduler.from_pretrained(path / "scheduler")
    normal = Pipeline.from_pretrained(path, vae=vae, scheduler=scheduler)
    for pipeline in both_callers(Pipeline, path, vae=vae, scheduler=scheduler):
        assert pipeline.vae.decoder.conv_in.weight.data_ptr() == address
        assert_is_like(pipeline.unet, normal.unet)
        assert picture(pipeline) == picture(normal)
    other = shmclient.from_pretrained(Pipeline, path, vae=vae, safety_checker=None)
    assert version_of(other.unet) == version_of(pipeline.unet)


def test_one_changed_component_is_another_pipeline(path):
    before = picture(shmclient.from_pretrained(Pipeline, path))
    randomise(diffusers.AutoencoderKL.from_pretrained(path / "vae"), 1).save_pretrained(
        path / "new"
    )
    shutil.rmtree(path / "vae")
    (path / "new").rename(path / "vae")
    pipeline = shmclient.from_pretrained(Pipeline, path)
    assert before != picture(pipeline) == picture(Pipeline.from_pretrained(path))


def test_workers_follow_a_trainer(c, path, folder):
    worker = shmclient.from_pretrained(Pipeline, path, name="painter")
    trained = Pipeline.from_pretrained(path)
    randomise(trained.unet, 1)
    assert picture(worker) != picture(trained)
    c.publish("painter", trained)
    shmclient.torch.weights(worker).resume()
    for pipeline in worker, shmclient.from_pretrained(Pipeline, path, name="painter"):
        assert_pipeline_is_like(pipeline, trained)
    worker.save_pretrained(folder / "saved")
    assert picture(Pipeline.from_pretrained(folder / "saved")) == picture(trained)


def test_the_guides_example(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    normal = Pipeline.from_pretrained(path.rename("stable-diffusion"), torch_dtype=torch.bfloat16)
    exec(block("docs/transformers.md", "DiffusionPipeline"), names := {"shmclient": shmclient})
    assert_is_like(names["pipeline"].unet, normal.unet)
