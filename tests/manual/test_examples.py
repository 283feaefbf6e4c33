# SPDX-License-Identifier: MIT
"""Runs the Python examples of the README and the guides, taken from their text.

tests/tools/python-stage.sh puts the package, the programs and the libraries within reach.
"""

import math
import os
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest

import shmclient

TOP = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(TOP / "client/python/tests"))

import stand_in  # noqa: E402
from conftest import cuda, daemon, folder  # noqa: E402, F401
from support import PATIENCE, block, in_new_process, n_buffers, output_of  # noqa: E402


def run(document, text, **names):
    names |= {"shmclient": shmclient, "math": math}
    exec(compile(block(document, text), document, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def beside_a_daemon(daemon, folder, monkeypatch):  # noqa: F811
    monkeypatch.chdir(folder)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def load(document):
    """Runs the document's first shmctl load."""
    command = re.search(r"^shmctl load llama .*", (TOP / document).read_text(), re.M)[0]
    subprocess.run(command, shell=True, check=True)


def save_and_load(torch, document):
    model = torch.nn.Linear(4, 4)
    Path("Llama-3.1-8B").mkdir(exist_ok=True)
    pytest.importorskip("safetensors.torch").save_file(
        model.state_dict(), "Llama-3.1-8B/model.safetensors"
    )
    load(document)
    return model


@pytest.mark.parametrize("in_c", [(), ("camera", "meter"), ("invert",)])
def test_channels(in_c):
    command = block("docs/channels.md", "python3 camera.py")
    libraries = [f"-L{path}" for path in os.environ["LD_LIBRARY_PATH"].split(":")]
    for stage in "camera", "invert", "meter":
        Path(f"{stage}.py").write_text(block("docs/channels.md", f"# {stage}.py"))
    for stage in in_c:
        Path("stage.c").write_text(block("docs/channels.md", f"/* {stage}.c */"))
        output_of("cc", "stage.c", "-o", stage, f"-I{TOP}/client", *libraries, "-lshmclient")
        command = command.replace(f"python3 {stage}.py", f"./{stage}")

    printed = output_of("sh", "-c", command.replace("python3", sys.executable))
    assert printed == re.sub(r"(?m)^\$ .*\n", "", block("docs/channels.md", "./camera &"))


def test_streaming_in_the_readme():
    image, shown = numpy.arange(6).reshape(2, 3), []
    with ThreadPoolExecutor() as threads:
        c = shmclient.connect()
        names = {"c": c, "numpy": numpy, "show": shown.append}
        receiving = threads.submit(run, "README.md", "for frame in", **names)
        run("README.md", "out.send(", c=c, images=[image])
        receiving.result(PATIENCE)
    assert numpy.array_equal(shown, [image])


def test_sharing(capsys):
    run("docs/sharing.md", "import_buffer")
    assert capsys.readouterr().out == "b'hello'\n"


def test_attaching_and_moving_on(torch):
    document = "docs/models.md"
    model = torch.nn.Linear(4, 4, device="meta")
    saved = save_and_load(torch, document)
    weights = run(document, 'open_set("llama"', model=model)["weights"]
    assert model.weight.data_ptr() == weights["weight"].address
    assert torch.equal(model.weight, saved.weight)

    saved = save_and_load(torch, document)
    run("docs/models.md", "weights.resume(newer_than", weights=weights)
    assert torch.equal(model.weight, saved.weight)


def test_transformers():
    transformers = pytest.importorskip("transformers")
    llama = transformers.LlamaForCausalLM
    config = transformers.LlamaConfig(
        vocab_size=16, hidden_size=32, intermediate_size=32, num_hidden_layers=1,
        num_attention_heads=2,
    )  # fmt: skip
    llama(config).save_pretrained("Llama-3.1-8B")
    load("docs/models.md")
    weights = shmclient.connect().open_set("llama")
    names = {"LlamaForCausalLM": llama, "config": config, "weights": weights}
    model = run("docs/models.md", "None, config=config", **names)["model"]
    assert model.lm_head.weight.data_ptr() == weights["lm_head.weight"].address


def test_publishing(torch):
    c, model = shmclient.connect(), torch.nn.Linear(4, 4)
    run("docs/models.md", 'c.publish("net"', c=c, model=model)
    names = {"c": c, "torch": torch, "make_model": lambda: torch.nn.Linear(4, 4)}
    names = run("docs/models.md", 'torch.device("meta")', **names)
    assert names["model"].bias.data_ptr() == names["weights"]["bias"].address
    assert torch.equal(names["model"].bias, model.bias)

    c.unlink_set("net")
    for load_and_quantise in lambda: {"w": b"quantised"}, pytest.fail:
        names = run("docs/models.md", "open_or_publish(", c=c, load_and_quantise=load_and_quantise)
        assert names["weights"]["w"].read() == b"quantised"


def test_ranks_move_together():
    c, barrier = shmclient.connect(), threading.Barrier(2)

    def update(rank):
        c.publish(f"llama/{rank}", {"w": b"old"})
        names = {"c": c, "rank": rank, "step": 1, "n_ranks": 2, "shard": {"w": b"new"}}
        names |= {"weights": c.open_set(f"llama/{rank}"), "barrier": barrier.wait}
        names = run("docs/models.md", "group_size=n_ranks", **names)
        return run("docs/models.md", "barrier()", **names)["weights"]

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(update, range(2))
    assert first.version == second.version
    assert first["w"].read() == second["w"].read() == b"new"


def test_a_cache_outlives_its_engine(torch):
    for start in range(2):
        names = run("docs/models.md", 'open_set("kv"', c=shmclient.connect(), layers=2, blocks=3)
        assert names["keys"][1, 2, 127] == start
        names["keys"] += 1
        names.clear()


def build_and_share_on_a_card():
    card, c, model, sent = stand_in.install("cuda", 0, False), shmclient.connect(), {}, []

    def move(device):
        model["weight"] = card.empty(100).fill_(7)
        return model

    run("docs/models.md", "allocate_in(draft)", c=c, make_model=lambda: SimpleNamespace(to=move))
    assert c.open_set("net", heap="@cuda:local:0")["weight"].read() == b"\7" * 100
    assert n_buffers(c, "@cuda:local:0") == 1  # the tensor's own, and no copy

    torch = SimpleNamespace(zeros=lambda *shape, device: card.empty(math.prod(shape)).fill_(0))
    queue = SimpleNamespace(put=lambda entry: sent.append(pickle.dumps(entry)))
    names = run("docs/models.md", "queue.put(", c=c, torch=torch, queue=queue)
    names["frame"].fill_(5)
    assert pickle.loads(sent[0]).read() == b"\5" * (3 * 1080 * 1920)


def test_the_allocator_under_a_stand_in_for_pytorch(cuda):  # noqa: F811
    in_new_process(build_and_share_on_a_card)
