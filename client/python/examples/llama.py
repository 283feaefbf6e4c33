#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Four workers serve one copy of a small Llama, survive a crash and move to new weights.

Needs torch and transformers, and shmd and shmctl on PATH. It starts a daemon of its own, downloads
nothing, and checks each thing that it claims.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.utils import logging

import shmclient

N_WORKERS = 4
MIB = 1 << 20
PROMPT = [[1, 306, 4966, 29, 871, 590, 1024]]


def logits_of(model):
    with torch.inference_mode():
        return model(torch.tensor(PROMPT)).logits.numpy().tobytes()


def serve(pipe, folder):
    """A worker. Of the model's files it reads only config.json."""
    be_quiet()
    config = LlamaConfig.from_pretrained(folder)
    with shmclient.connect(name="worker") as c:
        weights = c.open_set("llama", wait=60, populate=True)
    tensors = shmclient.torch.state_dict(weights)
    model = LlamaForCausalLM.from_pretrained(None, config=config, state_dict=tensors)

    for name, parameter in model.named_parameters():
        demand(parameter.data_ptr() == weights[name].address, f"{name} was copied")
    while True:
        pipe.send((weights.version, logits_of(model)))
        pipe.recv()
        # The new version appears at the same addresses, so the model needs no change.
        weights.resume(newer_than=weights.version, wait=60, populate=True)


def be_quiet():
    logging.disable_progress_bar()
    torch.set_num_threads(1)  # the order of a sum depends on it


def demand(condition, complaint):
    if not condition:
        sys.exit(f"llama.py: {complaint}")


def shmctl(*arguments):
    print("$ shmctl", *arguments, flush=True)
    subprocess.run(["shmctl", *arguments], check=True)


def write_and_load(folder, seed):
    """Returns the logits of a copy that is loaded in the usual way."""
    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=8000,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=4,
        num_attention_heads=8,
    )
    LlamaForCausalLM(config).save_pretrained(folder, max_shard_size="20MB")
    print(f"transformers wrote {len(list(folder.glob('*.safetensors')))} shards of random weights")
    shmctl("load", "llama", str(folder))
    return logits_of(LlamaForCausalLM.from_pretrained(folder))


class Worker:
    def __init__(self, context, folder):
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(other_end, folder), daemon=True)
        self.process.start()
        other_end.close()

    def check_answer(self, expected):
        version, logits = self.pipe.recv()
        demand(logits == expected, f"worker {self.process.pid} has other logits")
        print(f"worker {self.process.pid}: version {version}, the same logits, bit for bit")

    def kill(self):
        self.process.kill()
        self.process.join()

    def weights_in_memory(self, field):
        """In bytes. Rss counts a page in each process that maps it; Pss divides it among them."""
        total, is_weights = 0, False
        for line in Path(f"/proc/{self.process.pid}/smaps").read_text().splitlines():
            name, value, *_ = line.split()
            if not name.endswith(":"):
                is_weights = "/memfd:shmd" in line
            elif is_weights and name == f"{field}:":
                total += int(value) * 1024
        return total


def show_memory(workers):
    with shmclient.connect() as c:
        size = c.heap_info().used
    total = 0
    for worker in workers:
        rss, pss = worker.weights_in_memory("Rss"), worker.weights_in_memory("Pss")
        print(f"worker {worker.process.pid}: RSS {rss / MIB:.1f} MiB, PSS {pss / MIB:.1f} MiB")
        demand(rss >= size, "a worker does not map all of the weights")
        total += pss
    print(f"PSS in all: {total / MIB:.1f} MiB; copies of the weights: {total / size:.2f}")
    demand(total < 1.01 * size, "the weights are held more than once")


def tell_story(folder):
    # Workers start from a process that has imported PyTorch and has no weights.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["transformers.models.llama.modeling_llama"])

    print("\n== A model is loaded once")
    expected = write_and_load(folder / "first", seed=1)

    print(f"\n== {N_WORKERS} workers attach, and are compared with a normally loaded copy")
    workers = [Worker(context, folder / "first") for _ in range(N_WORKERS)]
    for worker in workers:
        worker.check_answer(expected)
    show_memory(workers)

    print(f"\n== Worker {workers[0].process.pid} is killed, and another takes its place")
    workers[0].kill()
    workers[0] = Worker(context, folder / "first")
    workers[0].check_answer(expected)

    print("\n== New weights are published, and the same processes move to them")
    earlier, expected = expected, write_and_load(folder / "second", seed=2)
    demand(earlier != expected, "the new weights make no difference")
    shmctl("sets")
    for worker in workers:
        worker.pipe.send("move")
        worker.check_answer(expected)
    shmctl("sets")
    for worker in workers:
        worker.kill()


def is_listening():
    try:
        shmclient.connect().close()
    except FileNotFoundError:
        return False
    return True


def main():
    be_quiet()
    with tempfile.TemporaryDirectory() as name:
        os.environ["SHMD_SOCKET"] = socket = f"{name}/shmd.sock"
        command = ["shmd", f"--socket={socket}", "--config=/dev/null", "--log-level=warning"]
        with subprocess.Popen(command) as daemon:
            try:
                while not is_listening():
                    demand(daemon.poll() is None, "shmd did not start")
                    time.sleep(0.02)
                tell_story(Path(name))
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
