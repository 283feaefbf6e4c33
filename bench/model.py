#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Times loading a model into shmd, and attaching to it, against the usual ways. Host memory only.

Needs torch, safetensors and shmclient, shmd and shmctl on PATH, and free memory for three times the
model. It starts a daemon of its own. The file is in the page cache throughout. Each time in Python
is taken in a new process, after its imports, and ends with a dictionary of PyTorch tensors.
"""

import argparse
import json
import mmap
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import shmclient

MIB = 1 << 20


def attach(path, populate=False):
    with shmclient.connect() as c:
        return shmclient.torch.state_dict(c.open_set("model", populate=populate))


def attach_populated(path):
    return attach(path, populate=True)


def clone(path):
    return {key: tensor.clone() for key, tensor in load_file(path).items()}


def read(path):
    """The least that a private copy can cost: it does not even look at the header."""
    data = torch.empty(path.stat().st_size, dtype=torch.uint8)
    with path.open("rb") as file:
        file.readinto(data.numpy())
    return {"file": data}


# The way to get the tensors, and whether to read a byte of each page then.
CASES = {
    "attach": (attach, False),
    "attach, touch every page": (attach, True),
    "attach with populate, touch every page": (attach_populated, True),
    "safetensors' mapped open": (load_file, False),
    "safetensors' mapped open, touch every page": (load_file, True),
    "private copy: mapped open and clone()": (clone, False),
    "private copy: one read() of the file": (read, False),
}


def time_case(name, path):
    function, touches = CASES[name]
    torch.ones(8, dtype=torch.uint8)[::2].sum()  # PyTorch sets itself up on first use
    start = time.perf_counter()
    tensors = function(path)
    for tensor in tensors.values() if touches else ():
        tensor.view(torch.uint8).reshape(-1)[:: mmap.PAGESIZE].sum()
    return time.perf_counter() - start


def time_command(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def write_model(path, size, n_tensors):
    generator = torch.Generator().manual_seed(0)
    n_bytes = size // n_tensors // 128 * 128
    tensors = {}
    for i in range(n_tensors):
        data = torch.randint(256, (n_bytes,), dtype=torch.uint8, generator=generator)
        tensors[f"model.layers.{i}.weight"] = data.view(torch.bfloat16).reshape(-1, 64)
    save_file(tensors, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def connect_to(daemon):
    while True:
        try:
            return shmclient.connect()
        except FileNotFoundError:
            if daemon.poll() is not None:
                raise
            time.sleep(0.02)


def bytes_in_daemon():
    """With what is still being given back, which would slow the next round's first case."""
    devices = json.loads(subprocess.check_output(["shmctl", "--json", "devices"]))
    return sum(d["reserved"] + d["dying"] for d in devices if d["name"] == "host")


def measure(c, path, n_rounds):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "safetensors.torch", "shmclient"])
    times = defaultdict(list)
    for _ in range(n_rounds):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as target:
            times["cp to /dev/shm"].append(time_command("cp", path, target))
        times["shmctl load"].append(time_command("shmctl", "load", "model", path))
        for name in CASES:
            with ProcessPoolExecutor(1, context) as pool:
                times[name].append(pool.submit(time_case, name, path).result())
        c.unlink_set("model")
        while bytes_in_daemon() > 0:
            time.sleep(0.05)
    return times


def report(times):
    """One JSON object a line, in milliseconds, which `./run bench` makes a table of."""
    median = {name: statistics.median(values) for name, values in times.items()}
    private = min(value for name, value in median.items() if name.startswith("private copy"))
    for name, values in times.items():
        against = speed = None
        if name == "shmctl load":
            against, speed = "cp", median["cp to /dev/shm"] / median[name]
        elif name.startswith("attach"):
            against, speed = "the faster private copy", private / median[name]
        figures = {"median": median[name], "least": min(values), "most": max(values)}
        line = {key: seconds * 1000 for key, seconds in figures.items()}
        print(json.dumps({"work": name, **line, "speed": speed, "against": against}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=4096, help="the model's size (4096)")
    parser.add_argument("--tensors", type=int, default=1000, help="how many it has (1000)")
    parser.add_argument("--rounds", type=int, default=5, help="how often to measure (5)")
    options = parser.parse_args()
    if min(options.tensors, options.rounds) < 1 or options.mib * MIB < options.tensors * 128:
        parser.error("give at least one round, one tensor, and 128 bytes for each tensor")

    with tempfile.TemporaryDirectory() as name:
        path, config = Path(name, "model.safetensors"), Path(name, "shmd.conf")
        write_model(path, options.mib * MIB, options.tensors)
        config.write_text("[Device host]\nCapacity=100%\nUserQuota=100%\n")
        os.environ["SHMD_SOCKET"] = socket = f"{name}/shmd.sock"
        daemon = subprocess.Popen(
            ["shmd", f"--socket={socket}", f"--config={config}", "--log-level=warning"]
        )
        try:
            times = measure(connect_to(daemon), path, options.rounds)
        finally:
            daemon.terminate()
            daemon.wait()

    report(times)


if __name__ == "__main__":
    main()
