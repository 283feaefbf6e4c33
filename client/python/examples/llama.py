#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Four workers serve one copy of a small Llama, survive a crash and follow a trainer.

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
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.utils import logging

import shmclient

N_WORKERS = 4
MIB = 1 << 20
PROMPT = [[1, 306, 4966, 29, 871, 590, 1024]]


def logits_of(model):
    with torch.inference_mode():
        return model(torch.tensor(PROMPT)).logits.float().numpy().tobytes()


def serve(pipe, folder):
    """A worker. The first to get here loads the model, and the others read no weights."""
    be_quiet()
    model = shmclient.from_pretrained(AutoModelForCausalLM, folder, name="llama", dtype="bfloat16")
    weights = shmclient.torch.weights(model)
    while True:
        pipe.send((weights.version, logits_of(model)))
        pipe.recv()
        # The new version appears at the same addresses, so the model needs no change.
        weights.resume(newer_than=weights.version, wait=60, populate=True)


def train_and_publish(model):
    """The trainer has a copy of its own, which it loaded in the usual way."""
    prompt = torch.tensor(PROMPT)
    model.train()(prompt, labels=prompt).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    with shmclient.connect() as c:
        c.publish("llama", model.eval())


def be_quiet():
    logging.disable_progress_bar()
    torch.set_num_threads(1)  # the order of a sum depends on it


def demand(condition, complaint):
    if not condition:
        sys.exit(f"llama.py: {complaint}")


def shmctl(*arguments):
    print("$ shmctl", *arguments, flush=True)
    subprocess.run(["shmctl", *arguments], check=True)


def write_model(folder):
    torch.manual_seed(1)
    config = LlamaConfig(
        vocab_size=8000,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=4,
        num_attention_heads=8,
        tie_word_embeddings=True,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder, max_shard_size="20MB")
    print(f"transformers wrote {len(list(folder.glob('*.safetensors')))} shards of random weights")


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

    write_model(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="bfloat16")
    expected = logits_of(model)

    print(f"\n== {N_WORKERS} workers start at once, and are compared with a normally loaded copy")
    workers = [Worker(context, folder) for _ in range(N_WORKERS)]
    for worker in workers:
        worker.check_answer(expected)
    show_memory(workers)

    print("\n== A trainer publishes new weights, and the same processes move to them")
    train_and_publish(model)
    earlier, expected = expected, logits_of(model)
    demand(earlier != expected, "the new weights make no difference")
    shmctl("sets")
    for worker in workers:
        worker.pipe.send("move")
        worker.check_answer(expected)
    shmctl("sets")

    print(
        f"\n== Worker {workers[0].process.pid} is killed. Its successor has the trainer's weights"
    )
    workers[0].kill()
    workers[0] = Worker(context, folder)
    workers[0].check_answer(expected)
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
                tell_story(Path(name, "model"))
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
