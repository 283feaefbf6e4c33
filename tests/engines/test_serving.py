# SPDX-License-Identifier: MIT
"""The documents' commands, with every engine in processes of its own. Each start checks much."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checkpoints
import psutil
import pytest
import support
from rig import N_TOKENS, PROMPT, ask, engine, expected, set_names, unreadable
from support import TOP, block, shmctl, wait_until

import shmclient

GUIDE = "docs/vllm.md"
KEY = "a-key"
# Never through a proxy.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(autouse=True)
def patience_for_a_start(monkeypatch):
    monkeypatch.setattr(support, "PATIENCE", 900)


@contextlib.contextmanager
def running(*command, **options):
    """Ends with SIGKILL to all its processes, but for those that then tidy /dev/shm."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for member in psutil.process_iter():
                with contextlib.suppress(ProcessLookupError, psutil.Error):
                    is_ours = os.getsid(member.pid) == process.pid
                    if is_ours and "resource_tracker" not in " ".join(member.cmdline()):
                        member.kill()
    wait_until(lambda: not any(row["holders"] for row in own_sets()))


def own_sets():
    return [row for row in shmctl("sets") if row["state"] == "newest" and row["name"] != "policy"]


class Server:
    def __init__(self, port):
        self.address = f"127.0.0.1:{port}"

    def open(self, path, body=None, key=KEY):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{self.address}{path}", data, headers)
        return OPENER.open(request, timeout=support.PATIENCE)

    def call(self, path, body=None, key=KEY):
        with self.open(path, body, key) as response:
            return json.load(response)

    def refusal(self, path, body, key=KEY):
        with pytest.raises(urllib.error.HTTPError) as caught:
            self.call(path, body, key)
        return f"{caught.value.code} {caught.value.read().decode()}"

    def question(self, **changes):
        sampling = {"temperature": 0, "max_tokens": N_TOKENS, "logprobs": 0, "ignore_eos": True}
        return {"prompt": PROMPT, **sampling, **changes}

    def ask(self):
        (choice,) = self.call("/v1/completions", self.question())["choices"]
        return choice["logprobs"]["token_logprobs"]

    def stream(self, n_tokens):
        with self.open("/v1/completions", self.question(max_tokens=n_tokens, stream=True)) as lines:
            for line in lines:
                if line.startswith(b"data: {"):
                    yield from json.loads(line[6:])["choices"][0]["logprobs"]["token_logprobs"]

    def ranks(self, field):
        return [rank[field] for rank in self.call("/v1/shmd/status")["ranks"]]


@contextlib.contextmanager
def serving(command, *more):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = f"{command.strip()} --host 127.0.0.1 --port {port} {' '.join(more)}"
    with running("bash", "-c", line, env={**os.environ, "KEY": KEY}) as process:
        server = Server(port)

        def is_up():
            assert process.poll() is None, "vLLM has ended"
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        wait_until(is_up)
        yield server


def opening_command(document):
    return re.search(r"^vllm serve .*", (TOP / document).read_text(), re.M)[0]


def test_the_first_command_survives_each_kill(daemon, base):
    reference = expected(base)
    with serving(opening_command("README.md")) as server:
        assert server.ask() == reference
        daemon.kill_front_end()
        assert server.ask() == reference
        daemon.start_front_end()
    (first,) = own_sets()
    daemon.kill_front_end()
    daemon.start_front_end()
    with unreadable(base), serving(opening_command(GUIDE)) as server:
        assert server.ask() == reference
        assert [(row["version"], len(row["holders"])) for row in own_sets()] == [
            (first["version"], 1)
        ]


def references_on_two_ranks(base, tuned):
    shutil.copytree(base, "reference")
    llm = engine("reference", "auto", tensor_parallel_size=2)
    old = ask(llm)
    shutil.copy(Path(tuned, "model.safetensors"), "reference")
    llm.collective_rpc("reload_weights")
    llm.reset_prefix_cache()
    new = ask(llm)
    llm.llm_engine.engine_core.shutdown()
    assert old != new
    return old, new


def train(seed):
    exec(block(GUIDE, ".publish("), {"shmclient": shmclient, "model": checkpoints.model(seed)})


def check_llm(new):
    """The first engine, which loads, and takes the trainer's weights."""
    script = f"""
{block(GUIDE, "llm = LLM(")}
import json, rig
json.dump([rig.ask(llm), shmclient.vllm.status(llm)], open("answer", "w"))
"""
    settings = {**os.environ, "PYTHONPATH": f"{Path(__file__).parent}:{os.environ['PYTHONPATH']}"}
    with running(sys.executable, "-c", script, env=settings) as process:
        assert process.wait() == 0
    answer, ranks = json.loads(Path("answer").read_text())
    assert answer == new
    assert [rank["attached"] for rank in ranks] == [False, False]
    assert ranks[0]["version"] == ranks[1]["version"]


def check_an_update_waits_for_requests(server):
    whole = list(server.stream(200))
    running_request = server.stream(200)
    first = next(running_request)
    command = block(GUIDE, "curl").replace("localhost:8000", server.address)
    settings = {**os.environ, "KEY": KEY, "no_proxy": "*"}
    with subprocess.Popen(command, shell=True, env=settings) as curl:
        assert [first, *running_request] == whole
    assert curl.returncode == 0


def check_one_rank_stops_both(c, server, before, after):
    """Rank 1's set has the layout of no model, so rank 0 moves and must come back."""
    versions, names = server.ranks("version"), server.ranks("set")
    source = f"version {c.open_set('policy').version} of set policy in heap @host"
    for rank, name in enumerate(names):
        with c.open_set(name) as now:
            tensors = {key: entry for key, entry in now.items() if entry.dtype}
            metadata = {**now.metadata, "source": source}
            c.publish(name, {} if rank else tensors, metadata=metadata, fingerprint=now.fingerprint)
    assert "rank 1" in server.refusal("/v1/shmd/update", {"name": "policy"})
    assert server.ranks("version") == versions and server.ask() == before

    server.call("/v1/shmd/sleep", {})
    assert "rank 1" in server.refusal("/v1/shmd/wake_up", {})
    assert server.ranks("asleep") == [True, True]
    assert server.refusal("/v1/completions", server.question()).startswith("503")
    train(seed=1)
    server.call("/v1/shmd/update", {"name": "policy"})
    server.call("/v1/shmd/wake_up", {})
    assert server.ask() == after and server.ranks("version") > versions


def check_refusals(c, server, answer):
    versions = server.ranks("version")
    assert server.refusal("/v1/shmd/update", {"name": "policy"}, key="other").startswith("401")
    assert server.refusal("/v1/shmd/update", {"name": 1}).startswith("400")
    assert server.refusal("/v1/shmd/update", {"set": "policy"}).startswith("400")
    tensors, key = checkpoints.model(3).state_dict(), "model.layers.0.mlp.up_proj.weight"
    c.publish("policy", {**tensors, key: tensors[key][:-1]})
    assert server.refusal("/v1/shmd/update", {"name": "policy"}).startswith("409")
    assert server.ranks("version") == versions == [row["version"] for row in own_sets()]
    assert server.ask() == answer


def test_two_ranks_follow_a_trainer(c, daemon, base, tuned):
    old, new = references_on_two_ranks(base, tuned)
    train(seed=2)
    check_llm(new)
    assert len(set_names()) == 3

    with unreadable(base), serving(block(GUIDE, "--middleware"), "--enforce-eager") as server:
        assert server.ranks("attached") == [True, True]
        assert server.ask() == new

        daemon.kill_front_end()
        assert server.ask() == new
        daemon.start_front_end()
        train(seed=1)
        check_an_update_waits_for_requests(server)
        assert server.ask() == old

        with ThreadPoolExecutor(1) as pool:
            update = pool.submit(server.call, "/v1/shmd/update", {"path": tuned})
            while not update.done():
                assert server.ask() in (old, new)
        assert update.result() and server.ask() == new

        check_refusals(c, server, new)
        check_one_rank_stops_both(c, server, new, old)
