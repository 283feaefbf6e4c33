#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Times attaching to a model, loading it and publishing tensors, each against the usual way.

Host memory only. Needs torch, safetensors and shmclient, shmctl on PATH, a running shmd that holds
nothing else, and free memory for three times the model. The file is in the page cache throughout.
Each time in Python is taken in a new process, after its imports. Prints medians as JSON.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import mmap
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import shmclient
import shmclient.torch

NAME = "bench-model"
PUBLISHED_SHARE = 16  # of the model, so 256 MiB of 4 GiB
SPARE_SIZE = 512 << 20  # the kernel hands out the neighbours of freed pages too

Tensors = dict[str, torch.Tensor]


def make_tensors(size: int, n_tensors: int) -> Tensors:
    torch.manual_seed(0)
    noise = torch.randint(256, (size // n_tensors // 128 * 128,), dtype=torch.uint8)
    return {
        f"model.layers.{i}.weight": (noise + i % 256).view(torch.bfloat16).reshape(-1, 64)
        for i in range(n_tensors)
    }


def write_model(path: Path, size: int, n_tensors: int) -> None:
    save_file(make_tensors(size, n_tensors), path)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def attach(path: Path) -> Tensors:
    with shmclient.connect() as c:
        return shmclient.torch.state_dict(c.open_set(NAME))


def touch(tensors: Tensors) -> Iterator[torch.Tensor]:
    return (t.view(torch.uint8).reshape(-1)[:: mmap.PAGESIZE].sum() for t in tensors.values())


def time_touching(get: Callable[[Path], Tensors], path: Path) -> tuple[float, int]:
    """Also returns the sum of the bytes that it has read."""
    torch.ones(8, dtype=torch.uint8)[::2].sum()  # PyTorch sets itself up on first use
    start = time.perf_counter()
    tensors = get(path)
    for _ in touch(tensors):
        pass
    return time.perf_counter() - start, sum(map(int, touch(tensors)))


def publish(tensors: Tensors) -> object:
    with shmclient.connect() as c:
        return c.publish(NAME, tensors)


def clone(tensors: Tensors) -> object:
    return {key: tensor.clone() for key, tensor in tensors.items()}


def warm_up(size: int) -> None:
    """A hypervisor takes free pages back, and whoever used them next would be timed for that."""
    size += SPARE_SIZE
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


def time_copying(copy: Callable[[Tensors], object], size: int, n_tensors: int) -> float:
    tensors = make_tensors(size, n_tensors)
    warm_up(size)
    start = time.perf_counter()
    _kept = copy(tensors)  # freeing is not timed
    return time.perf_counter() - start


def time_command(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """This process has imported everything, and has never used PyTorch."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def unlink() -> None:
    """Waits until the memory has been given back, which would slow whatever is timed next."""
    subprocess.run(["shmctl", "unlink", NAME], check=True, stdout=subprocess.DEVNULL)
    while any(
        device["reserved"] + device["dying"]
        for device in json.loads(subprocess.check_output(["shmctl", "--json", "devices"]))
    ):
        time.sleep(0.05)


def measure_round(path: Path, size: int, n_tensors: int) -> dict[str, tuple[float, float]]:
    """For each row, shmd's seconds and those of the usual way."""
    warm_up(size)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as target:
        copied = time_command("cp", path, target)
    warm_up(size)
    loaded = time_command("shmctl", "load", NAME, path)
    attached, our_total = in_new_process(time_touching, attach, path)
    mapped, their_total = in_new_process(time_touching, load_file, path)
    if our_total != their_total:
        raise SystemExit("model.py: the set differs from the file")
    unlink()

    share = size // PUBLISHED_SHARE, max(n_tensors // PUBLISHED_SHARE, 1)
    cloned = in_new_process(time_copying, clone, *share)
    published = in_new_process(time_copying, publish, *share)
    unlink()
    return {"attach": (attached, mapped), "load": (loaded, copied), "publish": (published, cloned)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4 << 30, help="of the weights, in bytes")
    parser.add_argument("--tensors", type=int, default=1000, help="how many the model has")
    parser.add_argument("--folder", help="for the model's file")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    size, n_tensors = options.size, options.tensors
    if min(n_tensors, options.rounds) < 1 or size < n_tensors * 128 * PUBLISHED_SHARE:
        parser.error("give at least one round, one tensor, and 2 KiB for each tensor")

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "model.safetensors")
        in_new_process(write_model, path, size, n_tensors)
        rounds = [measure_round(path, size, n_tensors) for _ in range(options.rounds)]

    figures = {}
    for row in rounds[0]:
        ours, theirs = zip(*(times[row] for times in rounds))
        figures[row] = {
            "size": size // PUBLISHED_SHARE if row == "publish" else size,
            "ours": statistics.median(ours),
            "theirs": statistics.median(theirs),
            "rounds": [times[row] for times in rounds],
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
