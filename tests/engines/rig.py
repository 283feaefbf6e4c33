# SPDX-License-Identifier: MIT
"""Engines in this process, and one question to put to them."""

import contextlib
import os
from pathlib import Path
from unittest import mock

import vllm
from support import shmctl

# Two whole blocks, so that the prefix cache answers for most of it the second time.
PROMPT = list(range(3, 40))
N_TOKENS = 4


def engine(model, load_format="shmd", extra=None, **options):
    options = {"enforce_eager": True, "num_gpu_blocks_override": 64, **options}
    with mock.patch.dict(os.environ, VLLM_ENABLE_V1_MULTIPROCESSING="0"):
        return vllm.LLM(
            model, load_format=load_format, model_loader_extra_config=extra or {}, **options
        )


def model_of(llm):
    return llm.llm_engine.model_executor.driver_worker.get_model()


def ask(llm, **options):
    """The greedy tokens' log-probabilities."""
    sampling = vllm.SamplingParams(temperature=0, max_tokens=N_TOKENS, logprobs=0, ignore_eos=True)
    (result,) = llm.generate({"prompt_token_ids": PROMPT}, sampling, use_tqdm=False, **options)
    return [choice.logprob for step in result.outputs[0].logprobs for choice in step.values()]


def expected(model, **options):
    return ask(engine(model, "auto", **options))


@contextlib.contextmanager
def unreadable(folder):
    """Fills the weight files with zeroes, and keeps their sizes and times."""
    files = {path: (path.read_bytes(), path.stat()) for path in Path(folder).glob("*.safetensors")}
    assert files

    def write(change):
        for path, (data, status) in files.items():
            path.write_bytes(change(data))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    write(lambda data: bytes(len(data)))
    yield
    write(lambda data: data)


def set_names():
    """vLLM's caches keep some layers of earlier tests' models, and so their unlinked sets."""
    return sorted(row["name"] for row in shmctl("sets") if row["state"] == "newest")
