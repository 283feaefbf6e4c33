#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Times a second shmclient.from_pretrained() against a normal load, each with its first token.

The model is a Llama with random weights, stored in float16 and loaded in bfloat16. Its files are
in the page cache. Each time is taken in a new process, after its imports. Needs
transformers, a running shmd, and free memory for four times the model. Prints medians as JSON.
"""

from __future__ import annotations

import argparse
import gc
import json
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Callable

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.utils import logging

import shmclient

NAME = "bench-pretrained"
STORED, LOADED = torch.float16, torch.bfloat16
N_LAYERS = 32


def write_model(folder: str, size: int) -> None:
    # A layer has 12 squares of the width, and the two embeddings have 32 together.
    width = max(round((size / LOADED.itemsize / (12 * N_LAYERS + 32)) ** 0.5 / 32), 1) * 32
    settings: dict[str, Any] = {
        "hidden_size": width,
        "intermediate_size": width * 8 // 3 // 32 * 32,
        "vocab_size": 16 * width,
        "num_hidden_layers": N_LAYERS,
        "num_attention_heads": width // 32,
    }
    with torch.device("meta"):
        model: Any = LlamaForCausalLM(LlamaConfig(**settings))  # type: ignore[no-untyped-call]
    model = model.to(STORED).to_empty(device="cpu").requires_grad_(False)
    torch.manual_seed(0)
    noise = (torch.randn(3 * width) / 50).to(STORED)
    for parameter in model.parameters():
        parameter.copy_(noise[: parameter.shape[-1]])
    model.save_pretrained(folder)


def first_token(folder: str, is_shared: bool) -> tuple[float, float, int, list[float]]:
    """The seconds until there is a model, and until the token; the weights' size; the logits."""
    gc.collect()  # the first one after a fork copies the pages of every object
    start = time.perf_counter()
    if is_shared:
        model = shmclient.from_pretrained(AutoModelForCausalLM, folder, name=NAME, dtype=LOADED)
    else:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=LOADED)
    loaded = time.perf_counter()
    with torch.inference_mode():
        logits = model(torch.tensor([[1]])).logits[0, -1]
        logits.argmax().item()
    return (
        loaded - start,
        time.perf_counter() - start,
        model.get_memory_footprint(),
        logits.tolist(),
    )


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """This process has imported everything, and has never run a model."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4 << 30, help="of the weights, in bytes")
    parser.add_argument("--folder", help="for the model's files")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    runs: dict[str, list[Any]] = {"ours": [], "theirs": []}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        in_new_process(write_model, folder, options.size)
        _, _, size, logits = in_new_process(first_token, folder, True)
        try:
            for _ in range(options.rounds):
                for side, results in runs.items():
                    results.append(in_new_process(first_token, folder, side == "ours"))
                    if results[-1][3] != logits:
                        raise SystemExit("pretrained.py: the logits differ")
        finally:
            shmclient.connect().unlink_set(NAME)

    figures = {"size": size}
    for side, results in runs.items():
        figures[f"{side}_load"] = statistics.median(result[0] for result in results)
        figures[side] = statistics.median(result[1] for result in results)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
