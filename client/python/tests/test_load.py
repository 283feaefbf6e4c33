# SPDX-License-Identifier: MIT
"""shmctl load takes the weights that transformers does, from the folders that it leaves."""

import json
import shutil
import subprocess

import pytest
from support import shmctl

import shmclient

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors_torch = pytest.importorskip("safetensors.torch")

SHARDED = {"max_shard_size": "2KB"}


def save(path, seed, **options):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(path, **options)


def assert_loads_alike(c, path, source=None, variant=None, **options):
    model = transformers.LlamaForCausalLM.from_pretrained(
        source or path, variant=variant, **options
    )
    shmctl("load", "m", path, *([f"--variant={variant}"] if variant else []))
    with c.open_set("m") as loaded:
        actual = shmclient.torch.state_dict(loaded)
        torch.testing.assert_close(actual, dict(model.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, SHARDED], ids=["whole", "sharded"])
def test_variants(c, folder, options):
    save(folder / "m", 1, variant="ema", **options)
    only = shmctl("load", "m", folder / "m")
    save(folder / "plain", 2, **options)
    shutil.copytree(folder / "plain", folder / "m", dirs_exist_ok=True)

    assert only["variant"] == "ema" and (len(only["files"]) > 1) == bool(options)
    assert shmctl("load", "m", folder / "m", "--variant=ema")["files"] == only["files"]
    assert_loads_alike(c, folder / "m")
    assert_loads_alike(c, folder / "m", variant="ema")


def test_one_file_saved_over_shards(c, folder):
    save(folder / "m", 1, **SHARDED)
    save(folder / "m", 2)
    assert_loads_alike(c, folder / "m")


def test_shards_saved_over_one_file_are_refused(c, folder):
    """transformers would go on loading the older weights."""
    save(folder / "m", 1)
    save(folder / "m", 2, **SHARDED)
    load = subprocess.run(["shmctl", "load", "m", folder / "m"], capture_output=True, text=True)
    assert load.returncode == 1
    assert "model.safetensors and model.safetensors.index.json" in load.stderr


@pytest.mark.parametrize("name", ["tuned.safetensors", "sub/tuned.safetensors.index.json"])
def test_weights_that_the_configuration_names(c, folder, name):
    path = folder / "m"
    save(path, 1)
    (path / "model.safetensors").rename(path / "tuned.safetensors")
    save(path, 2)
    keys = safetensors_torch.load_file(path / "tuned.safetensors")
    (path / "sub").mkdir()
    (path / "sub/tuned.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": dict.fromkeys(keys, "tuned.safetensors")})
    )
    config = json.loads((path / "config.json").read_text())
    config.update(transformers_weights=name, time_step_limit=[0.0, float("inf")])
    (path / "config.json").write_text(json.dumps(config))
    assert_loads_alike(c, path)


def test_repository_in_the_cache(c, folder):
    repository = folder / "cache/models--org--m"
    (repository / "blobs").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("2" * 40)
    for seed in (1, 2, 3):
        snapshot = repository / "snapshots" / (str(seed) * 40)
        save(snapshot, seed, **SHARDED)
        for i, file in enumerate(sorted(snapshot.iterdir())):
            file.rename(repository / f"blobs/{seed}{i}")
            file.symlink_to(f"../../blobs/{seed}{i}")
    assert_loads_alike(c, repository, "org/m", cache_dir=folder / "cache", local_files_only=True)


def test_any_name_that_safetensors_writes(c, folder):
    tensors = {key: torch.tensor([len(key)]) for key in ("", "\t", "a\n", "\x1b[2J")}
    safetensors_torch.save_file(tensors, folder / "odd")
    shmctl("load", "m", folder / "odd")
    with c.open_set("m") as loaded:
        torch.testing.assert_close(shmclient.torch.state_dict(loaded), tensors)
