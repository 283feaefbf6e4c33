#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Compares vLLM's --load-format shmd with its default loader, on the CPU, and prints JSON.

Run it through tools/with-python.sh --engines, beside a daemon. Each engine is a new process, and
the file is in the page cache throughout.

restart   the seconds of the loader's load_model(): building, loading and processing the model
memory    what the processes gained in that call and still have, with shared pages counted once
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import shmclient

N_ENGINES = 4
SHIM = Path(__file__).resolve().parents[1] / "tests/engines/shim"
# TinyLlama's, with as many layers as give the size.
WIDTH, INNER, VOCABULARY, N_HEADS, N_KV_HEADS = 2048, 5632, 32000, 32, 4
_engines: list[Any] = []


class Start(NamedTuple):
    seconds: float
    private: int
    answer: float


def save_model(folder: Path, size: int) -> int:
    import torch
    import transformers
    from safetensors.torch import save_file

    layer = 2 * WIDTH * (3 * INNER + 2 * WIDTH + 2 * WIDTH * N_KV_HEADS // N_HEADS)
    config: Any = transformers.AutoConfig.for_model(
        "llama",
        architectures=["LlamaForCausalLM"],
        dtype="bfloat16",
        hidden_size=WIDTH,
        intermediate_size=INNER,
        num_attention_heads=N_HEADS,
        num_hidden_layers=max(1, -((4 * VOCABULARY * WIDTH - size) // layer)),
        num_key_value_heads=N_KV_HEADS,
        vocab_size=VOCABULARY,
    )
    config.save_pretrained(folder)
    model_class = transformers.LlamaModel  # which cannot be imported on "meta"
    with torch.device("meta"):
        shapes = model_class(config).state_dict(prefix="model.")
    shapes["lm_head.weight"] = shapes["model.embed_tokens.weight"]
    torch.manual_seed(0)
    pool = (torch.randn(VOCABULARY * WIDTH) * 0.02).bfloat16()
    tensors = {key: pool[: t.numel()].view(t.shape).clone() for key, t in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    return sum(tensor.nbytes for tensor in tensors.values())


def memory(field: str) -> int:
    (kib,) = re.findall(rf"^{field}:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text(), re.M)
    return int(kib) * 1024


def start(folder: str, load_format: str) -> Start:
    """The engine stays, in this process."""
    os.dup2(2, 1)
    import vllm
    from vllm.v1.worker import cpu_model_runner

    get_model, costs = cpu_model_runner.get_model, []

    def measured(**arguments: Any) -> Any:
        before, began = memory("Anonymous"), time.perf_counter()
        model = get_model(**arguments)
        costs.append((time.perf_counter() - began, memory("Anonymous") - before))
        return model

    cpu_model_runner.get_model = measured
    llm = vllm.LLM(
        folder,
        load_format=load_format,
        enforce_eager=True,
        max_num_seqs=1,
        num_gpu_blocks_override=256,
        skip_tokenizer_init=True,
        use_tqdm_on_load=False,
    )
    _engines.append(llm)
    sampling = vllm.SamplingParams(temperature=0, max_tokens=1, logprobs=0)
    (result,) = llm.generate({"prompt_token_ids": [3, 4]}, sampling, use_tqdm=False)
    return Start(*costs[0], result.outputs[0].cumulative_logprob)


def unlink_sets() -> None:
    from shmclient.vllm import status

    for rank in status(_engines[0]):
        shmclient.connect().unlink_set(rank["set"], heap=rank["heap"])


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def compare(folder: str) -> dict[str, Any]:
    ours, theirs = [], []
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in range(N_ENGINES)]
        first = processes[0].submit(start, folder, "shmd").result()
        stack.callback(lambda: processes[0].submit(unlink_sets).result())
        for process in processes[1:]:
            with new_process() as usual:
                theirs.append(usual.submit(start, folder, "auto").result())
            ours.append(process.submit(start, folder, "shmd").result())
        shared = sum(process.submit(memory, "Pss_Shmem").result() for process in processes)
    if len({each.answer for each in (first, *ours, *theirs)}) != 1:
        raise SystemExit("the engines' answers differ")
    return {
        "first": {"ours": first.seconds},
        "restart": {
            "ours": statistics.median(each.seconds for each in ours),
            "theirs": statistics.median(each.seconds for each in theirs),
        },
        "memory": {
            "ours": shared + sum(max(each.private, 0) for each in (first, *ours)),
            "theirs": min(each.private for each in theirs),
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1 << 30, help="at least this many bytes")
    parser.add_argument("--folder", help="where to make a folder for the model")
    arguments = parser.parse_args()
    paths = filter(None, (str(SHIM), os.environ.get("PYTHONPATH")))
    os.environ.update(
        PYTHONPATH=os.pathsep.join(paths),
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_LOGGING_LEVEL="ERROR",
    )
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        os.environ["TMPDIR"] = folder
        size = save_model(Path(folder), arguments.size)
        print(json.dumps({"size": size, **compare(folder)}))


if __name__ == "__main__":
    main()
