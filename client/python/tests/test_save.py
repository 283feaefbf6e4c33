# SPDX-License-Identifier: MIT
"""shmctl save: safetensors reads the right values, and load makes the same layout again."""

import os
import resource
import subprocess

import pytest
from support import in_new_process, shmctl

import shmclient

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")


def make_tensors(seed):
    generator = torch.Generator().manual_seed(seed)

    def random(*shape, dtype=torch.float32):
        return (100 * torch.rand(shape, generator=generator)).to(dtype)

    embedding, fused, raw = random(50, 7), random(6, 12), random(64, dtype=torch.uint8)
    return {
        "embedding": embedding,
        "head": embedding,
        "rows": embedding[3:9],
        "transposed": random(1500, 1100).t(),
        "query": fused[:, :4],
        "value": fused[:, 8:],
        "channels last": random(2, 3, 4, 5, dtype=torch.bfloat16).permute(0, 3, 1, 2),
        "expanded": random(5, 1).expand(5, 3),
        "odd bytes": raw[3:21],
        "words": raw[8:24].view(torch.int64),
        'a "plain"\none': random(3, dtype=torch.float16),
        "scalar": random(),
        "empty": random(2, 0),
    }


def layout_of(name, heap):
    entries = shmctl("show", name, f"--heap={heap}")
    return {e["key"]: (e["offset"], e["size"], e["meta"]) for e in entries}


def contents_of(weights):
    return {key: entry.read() for key, entry in weights.items()}


def attempt(*arguments, **options):
    return subprocess.run(["shmctl", *arguments], capture_output=True, text=True, **options)


def go_round(folder, heap, metadata):
    c = shmclient.connect()
    path, tensors = folder / "net.safetensors", make_tensors(1)
    c.publish("net", tensors, heap=heap, metadata=metadata)
    with c.open_set("net", heap=heap) as weights:
        contents = contents_of(weights)
    shmctl("save", "net", path, f"--heap={heap}")

    read = safetensors.load_file(path)
    assert read.keys() == tensors.keys()
    for key, tensor in tensors.items():
        assert read[key].dtype == tensor.dtype and torch.equal(read[key], tensor), key

    c.publish("net", make_tensors(2), heap=heap)
    with c.open_set("net", heap=heap) as weights:
        shmctl("load", "net", path, f"--heap={heap}")
        weights.suspend()
        weights.resume()
        assert contents_of(weights) == contents
        assert weights.metadata == (metadata or {})
    assert not shmctl("load", "net", path, f"--heap={heap}")["changed"]


@pytest.mark.parametrize("metadata", [None, {"notes": "x" * 70000, "step": "9"}])
def test_round_trip(daemon, folder, metadata):
    go_round(folder, "@host", metadata)


def test_round_trip_on_a_card(card, folder):
    in_new_process(go_round, folder, card, {"notes": "x" * 70000})


def publish_in(*heaps):
    for heap in heaps:
        shmclient.connect().publish("net", make_tensors(1), heap=heap)


def test_another_kind_of_device_gets_its_own_placement(folder, ascend):
    in_new_process(publish_in, "@host", ascend)
    shmctl("save", "net", folder / "file", "--heap=@host")
    shmctl("load", "loaded", folder / "file", f"--heap={ascend}")
    assert layout_of("loaded", ascend) == layout_of("net", ascend) != layout_of("net", "@host")


def test_plain_tensors_give_the_file_that_safetensors_writes(c, folder):
    tensors = {"b": torch.arange(3, dtype=torch.uint8), "c": torch.ones(2, 2), "a": torch.ones(1)}
    c.publish("net", tensors, metadata={"format": "pt"})
    shmctl("save", "net", folder / "file")
    assert (folder / "file").read_bytes() == safetensors.save(tensors, {"format": "pt"})


def test_a_layout_of_the_builders_own_is_kept(c, folder):
    with c.open_set("net", replace=True) as weights:
        first, second = weights.alloc(1000), weights.alloc(77)
        first.write(0, os.urandom(1000))
        second.write(0, os.urandom(77))
        weights.add("text", second, offset=5, size=9, meta="not a tensor")
        weights.add("z", first, offset=16, size=32, meta='{"dtype":"C128","shape":[2]}')
        weights.add("a", first, offset=500, size=8, meta='{"shape": [2], "dtype": "I32"}')
        weights.add("nothing", second, offset=70, size=0)
        weights.commit()
        contents = contents_of(weights)
        shmctl("save", "net", folder / "file")
        shmctl("load", "net", folder / "file")
        weights.suspend()
        weights.resume()
        assert contents_of(weights) == contents

    read = safetensors.load_file(folder / "file")
    assert {key: tensor.numpy().tobytes() for key, tensor in read.items()} == contents
    assert (read["z"].dtype, read["z"].shape) == (torch.float64, (2, 2))
    assert read["a"].dtype == torch.int32


def test_a_module_attaches_to_what_was_loaded(c, folder):
    def make():
        net = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
        net[1].weight = net[0].weight
        net.register_buffer("table", torch.rand(3, 5).t(), persistent=False)
        return net

    built, attached = make(), make()
    c.publish("net", built)
    shmctl("save", "net", folder / "file")
    shmctl("load", "loaded", folder / "file")
    pytest.importorskip("shmclient.torch").attach(attached, c.open_set("loaded"))
    assert attached[1].weight is attached[0].weight
    assert attached.table.stride() == (1, 5) and torch.equal(attached.table, built.table)
    assert torch.equal(attached(torch.arange(9)), built(torch.arange(9)))


@pytest.mark.parametrize(
    "key, value, complaint",
    [
        ("head", torch.zeros(50, 7), "other values than what it shares memory with"),
        ("expanded", torch.arange(15.0).view(5, 3), "other values than what it shares memory with"),
        ("query", torch.zeros(6, 5), 'does not fit tensor "query"'),
    ],
)
def test_a_file_that_no_longer_fits_its_record_is_refused(c, folder, key, value, complaint):
    path = folder / "net.safetensors"
    c.publish("net", make_tensors(1))
    shmctl("save", "net", path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    edited = folder / "edited.safetensors"
    safetensors.save_file({**safetensors.load_file(path), key: value}, edited, metadata)
    result = attempt("load", "edited", edited)
    assert result.returncode == 1 and complaint in result.stderr
    with pytest.raises(shmclient.Error):
        c.open_set("edited")


def test_a_failure_leaves_the_old_file(c, folder):
    c.publish("net", make_tensors(1))
    (folder / "out").mkdir()
    path = folder / "out" / "file"
    path.write_text("old")
    result = attempt(
        "save",
        "net",
        path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    assert result.returncode == 1 and "cannot write" in result.stderr
    assert attempt("save", "missing", path).returncode == 1
    assert os.listdir(folder / "out") == ["file"] and path.read_text() == "old"
