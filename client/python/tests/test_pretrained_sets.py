# SPDX-License-Identifier: MIT
"""Which set from_pretrained() takes, when it builds one, and what it refuses."""

import errno
import gc
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB, PATIENCE, fails_with, n_buffers, script, shmctl, wait_until
from tiny_models import (
    answers,
    as_bytes,
    assert_is_like,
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


def shared(path, **keywords):
    return shmclient.from_pretrained(CausalLM, path, **keywords)


def fingerprint(path, **keywords):
    return shmclient.torch.weights(shared(path, **keywords)).fingerprint


def set_names():
    return sorted(row["name"] for row in shmctl("sets"))


@pytest.fixture
def path(folder):
    return save(folder / "model")


def test_another_process_attaches_under_another_mount_point(folder, path):
    model = shared(path, name="net", dtype=torch.bfloat16)
    moved = shutil.copytree(path, folder / "mnt/weights")
    erase_weights(moved)
    with script(f"""
        import torch, transformers
        cls = transformers.LlamaForCausalLM
        model = shmclient.from_pretrained(cls, {str(moved)!r}, name="net", dtype="bfloat16")
        print(shmclient.torch.weights(model).version, model.lm_head.weight[3, 4].item())
    """) as process:
        expected = f"{version_of(model)} {model.lm_head.weight[3, 4].item()}\n"
        assert process.stdout.readline() == expected


@pytest.mark.parametrize("has_times", [True, False])
def test_a_fine_tune_is_not_its_base(folder, has_times):
    paths = [save(folder / f"{seed}/model", seed=seed) for seed in (1, 2)]
    for file in () if has_times else folder.glob("*/model/*"):
        os.utime(file, (1, 1))
    models = [shared(each) for each in paths]
    for model, each in zip(models, paths):
        assert_is_like(model, CausalLM.from_pretrained(each))
    assert len({shmclient.torch.weights(model).fingerprint for model in models}) == 2


def test_the_default_name(folder, path):
    first = shared(path)
    assert version_of(shared(f"{path}/", dtype="float32", token="secret")) == version_of(first)
    shared(path, dtype="bfloat16")
    shmclient.from_pretrained(transformers.AutoModel, path)
    shared(save(folder / "tuned", seed=1))
    names = set_names()
    assert [name.rpartition("-")[0] for name in names] == ["model", "model", "model", "tuned"]

    del first
    save(path, seed=2)
    assert answers(shared(path)) == answers(make(seed=2))
    assert sorted(set(set_names())) == names


@pytest.mark.parametrize("meta_max", [shmclient._publish.META_MAX, 10])
def test_folders_of_one_name_keep_a_set_each(folder, monkeypatch, meta_max):
    monkeypatch.setattr(shmclient._publish, "META_MAX", meta_max)
    paths = [save(folder / f"{seed}/final", seed=seed) for seed in (1, 2, 3)]
    versions = [version_of(shared(each)) for each in paths]
    assert [version_of(shared(each)) for each in paths] == versions
    assert version_of(shared(shutil.copytree(paths[0], folder / "mnt/final"))) == versions[0]
    gc.collect()
    names = set_names()
    assert len(names) == 3

    for seed, each in enumerate(paths[:2], 4):
        shutil.rmtree(each)
        assert answers(shared(save(each, seed=seed))) == answers(make(seed=seed))
    assert sorted(set(set_names())) == names
    assert version_of(shared(paths[2])) == versions[2]


def test_a_trainer_reaches_only_its_own_folders_workers(c, folder):
    paths = [save(folder / f"{seed}/final", seed=seed) for seed in (1, 2, 3)]
    first, second = shared(paths[0]), shared(paths[1])
    c.publish(shmclient.torch.weights(second).name, CausalLM.from_pretrained(paths[2]))
    for model, seed in (first, 1), (second, 3):
        shmclient.torch.weights(model).resume()
        assert answers(model) == answers(make(seed=seed))

    c.publish(shmclient.torch.weights(first).name, CausalLM.from_pretrained(paths[1]))
    for each, seed in zip(paths, (2, 3, 3)):
        assert answers(shared(each)) == answers(make(seed=seed))


def test_what_the_fingerprint_covers(folder, path, monkeypatch):
    seen = [fingerprint(path)]
    (path / "trainer.log").touch()
    save(path / "checkpoint-1")
    assert fingerprint(path, local_files_only=True) == seen[0]

    for name in "config.json", "model.safetensors":
        os.utime(path / name, (1000, 1000))
        seen.append(fingerprint(path))
    for epsilon in 0.1, 0.2:
        config = transformers.AutoConfig.from_pretrained(path, rms_norm_eps=epsilon)
        seen += fingerprint(path, rms_norm_eps=epsilon), fingerprint(path, config=config)
    moved = shutil.copytree(path, folder / "moved")
    config = transformers.AutoConfig.from_pretrained(moved, rms_norm_eps=epsilon)
    assert fingerprint(moved, config=config) == seen[-1]
    monkeypatch.setattr("transformers.__version__", f"{transformers.__version__}.post1")
    seen.append(fingerprint(path))
    assert len(set(seen)) == len(seen)

    with pytest.raises(TypeError, match=r"hidden_act= cannot be part of a fingerprint.* function"):
        shmclient._fingerprint.fingerprint([], {"hidden_act": lambda x: x}, [])


def test_variants_and_subfolders(path):
    make(seed=1).save_pretrained(path, variant="fp16")
    save(path / "inner", seed=2)
    for seed, keywords in enumerate(({}, {"variant": "fp16"}, {"subfolder": "inner"})):
        assert answers(shared(path, name="net", **keywords)) == answers(make(seed=seed))


def test_the_hubs_cache(folder):
    cache = folder / "hub"
    repository = cache / "models--someone--tiny"
    for part in "blobs", "refs":
        (repository / part).mkdir(parents=True)
    for seed, branch in enumerate(("main", "tuned")):
        commit = str(seed) * 40
        (repository / "refs" / branch).write_text(commit)
        for file in list(save(repository / "snapshots" / commit, seed=seed).iterdir()):
            blob = file.rename(repository / "blobs" / f"{seed}{file.stem}")
            os.utime(blob, (1000, 1000))
            file.symlink_to(os.path.relpath(blob, file.parent))

    base = shared("someone/tiny", cache_dir=cache)
    assert answers(base) == answers(make(seed=0))
    assert base.name_or_path == "someone/tiny"
    assert set_names()[0].startswith("someone/tiny-")
    # The branch moves on, to files with the same names, sizes and times.
    (repository / "refs/main").write_text("1" * 40)
    assert answers(shared("someone/tiny", cache_dir=cache)) == answers(make(seed=1))
    for model in both_callers(CausalLM, "someone/tiny", cache, cache_dir=cache, revision="0" * 40):
        assert answers(model) == answers(base)


def test_code_that_comes_with_the_model(folder, path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder / "code"))
    monkeypatch.syspath_prepend(folder / "code")
    make(auto_map={"AutoModelForCausalLM": "own.Own"}).config.save_pretrained(path)
    for scale in 2, 30:
        (path / "own.py").write_text(
            "import torch, transformers\n"
            "class Own(transformers.LlamaForCausalLM):\n"
            "    def __init__(self, config):\n"
            "        super().__init__(config)\n"
            f"        self.scale = torch.full([1], {scale}, device='cpu')\n"
        )
        assert shared(path, trust_remote_code=True).scale == scale


class Watched(transformers.LlamaForCausalLM):
    """Calls back after each load that has read weights."""

    after_load = None

    @classmethod
    def from_pretrained(cls, *args, **kwargs):
        result = super().from_pretrained(*args, **kwargs)
        model = result[0] if isinstance(result, tuple) else result
        if not model.lm_head.weight.is_meta:
            cls.after_load(model)
        return result


def test_of_threads_that_race_one_loads(path, monkeypatch):
    loads = []
    monkeypatch.setattr(Watched, "after_load", loads.append)
    with ThreadPoolExecutor(4) as pool:
        calls = [
            pool.submit(shmclient.from_pretrained, Watched, path, dtype=dtype)
            for dtype in ("bfloat16", "float16") * 2
        ]
    assert len(loads) == 2
    assert torch.get_default_dtype() == torch.float32
    for call in calls:
        (loaded,) = (each for each in loads if each.dtype == call.result().dtype)
        assert_is_like(call.result(), loaded)


def test_another_threads_normal_load_reads_its_weights(path):
    normal = []

    class Slow(transformers.LlamaForCausalLM):
        @classmethod
        def from_pretrained(cls, *args, **kwargs):
            thread = threading.Thread(target=lambda: normal.append(CausalLM.from_pretrained(path)))
            thread.start()
            thread.join(PATIENCE)
            return super().from_pretrained(*args, **kwargs)

    shmclient.from_pretrained(Slow, path)
    assert answers(normal[0]) == answers(make())


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda path, _: os.utime(path / "model.safetensors", (9, 9)), errno.ESTALE, "changed as"),
        (lambda _, model: model.model.layers.pop(1), errno.EOPNOTSUPP, r"\(model.layers.1,"),
    ],
)
def test_a_load_that_goes_wrong_publishes_nothing(path, monkeypatch, change, code, words):
    monkeypatch.setattr(Watched, "after_load", lambda model: change(path, model))
    with fails_with(code, words):
        shmclient.from_pretrained(Watched, path, name="net")
    assert set_names() == []
    assert answers(shared(path, name="net", wait=0)) == answers(make())


def test_waiting_for_another_builder(c, path, monkeypatch):
    monkeypatch.setattr("shmclient._shared_model._ROOM_SECONDS", 0.01)
    tries, open_set = threading.Semaphore(0), shmclient.Connection.open_set
    with ThreadPoolExecutor(1) as pool, c.open_set("net", build=True):
        with fails_with(errno.EBUSY):
            shared(path, name="net", wait=0.01)
        monkeypatch.setattr(
            shmclient.Connection, "open_set", lambda *a, **k: tries.release() or open_set(*a, **k)
        )
        call = pool.submit(shared, path, name="net")
        assert all(tries.acquire(timeout=PATIENCE) for _ in range(3))
    assert answers(call.result()) == answers(make())


def test_a_full_heap_is_not_waited_for_without_end(c, path, monkeypatch):
    monkeypatch.setattr("shmclient._shared_model._ROOM_SECONDS", 0.01)
    c.create_heap("small", device="host", max_size=16 * MIB)
    with c.alloc(16 * MIB, heap="small"), fails_with(errno.EDQUOT):
        shared(path, heap="small")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_the_first_callers_weights(path):
    weight, expected = shared(path).lm_head.weight, as_bytes(make().lm_head.weight)
    if (child := os.fork()) == 0:
        try:
            os._exit(as_bytes(weight) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_memory_goes_with_the_last_model(c, path):
    models = both_callers(CausalLM, path, name="net")
    c.unlink_set("net")
    assert n_buffers(c) > 0
    del models
    gc.collect()
    wait_until(lambda: n_buffers(c) == 0)


def test_heaps_and_devices(c, path):
    c.create_heap("models", device="host")
    model = shared(path, name="net", heap="models", device="cpu")
    assert c.open_set("net", heap="models").version == version_of(model)
    same = [{"device": torch.device("cpu")}, {"device_map": "cpu"}, {"device_map": {"": "cpu"}}]
    assert {version_of(shared(path, name="net", **each)) for each in same} == {
        c.open_set("net", heap="@host").version
    }
    with fails_with(errno.EINVAL, "device='mps' is none of"):
        shared(path, device="mps")


def test_a_card_is_numbered_as_in_pytorch(c, cuda, path):
    c.create_heap("models", device="host")
    with fails_with(errno.EINVAL, f"several devices: {cuda[1:]}, host"):
        shared(path, heap="models", device="cuda:2")


@pytest.mark.parametrize(
    "keywords",
    [
        {"device_map": "auto"},
        {"device_map": {"model": "cpu", "lm_head": 0}},
        {"device_map": {"": "disk"}},
        {"offload_folder": "offload"},
        {"tp_plan": "auto"},
        {"gguf_file": "model.gguf"},
        {"quantization_config": {"quant_method": "fp8"}},
    ],
    ids=str,
)
def test_what_cannot_be_shared_is_named(path, keywords):
    with fails_with(errno.EOPNOTSUPP, f"cannot share .* {next(iter(keywords))}="):
        shared(path, **keywords)


def test_a_quantised_checkpoint_is_refused(path):
    from transformers import quantizers
    from transformers.utils.quantization_config import QuantizationConfigMixin

    @quantizers.register_quantization_config("plain")
    class Config(QuantizationConfigMixin):
        def __init__(self, **kwargs):
            self.quant_method = "plain"

    @quantizers.register_quantizer("plain")
    class Quantizer(quantizers.HfQuantizer):
        is_trainable = is_serializable = False
        _process_model_before_weight_loading = lambda *args, **kwargs: None  # noqa: E731
        _process_model_after_weight_loading = _process_model_before_weight_loading

    make(quantization_config={"quant_method": "plain"}).config.save_pretrained(path)
    with fails_with(errno.EOPNOTSUPP, r"quantization_config \(plain\)"):
        shared(path, dtype="bfloat16")
    assert torch.get_default_dtype() == torch.float32


def test_a_model_that_writes_to_its_weights_is_refused(folder):
    config = transformers.RwkvConfig(vocab_size=64, hidden_size=32, num_hidden_layers=2)
    CausalLM.from_config(config).save_pretrained(folder / "rwkv")
    with fails_with(errno.EOPNOTSUPP, "RWKV.* rescale_every=0"):
        shared(folder / "rwkv")
    normal = CausalLM.from_pretrained(folder / "rwkv", rescale_every=0)
    assert answers(shared(folder / "rwkv", rescale_every=0)) == answers(normal)


def test_mistakes(folder, path):
    with pytest.raises(TypeError, match="not a class with from_pretrained"):
        shmclient.from_pretrained(path, CausalLM)
    with pytest.raises(TypeError, match=r"^an instance of LlamaForCausalLM is not a class"):
        shmclient.from_pretrained(make(), path)
    with fails_with(errno.EOPNOTSUPP, "cannot share what AutoConfig loads"):
        shmclient.from_pretrained(transformers.AutoConfig, path)
    (path / "model.safetensors").unlink()
    with pytest.raises(OSError, match="no file named"):
        shared(path)
    assert set_names() == []
