# SPDX-License-Identifier: MIT
"""The steps that need transformers. They also run on the CPU, to be tested."""

import tempfile
import time

import torch
import transformers
from rig import MIB
from torch_steps import CARD, in_new_process

import shmclient

CausalLM = transformers.AutoModelForCausalLM


def write_model(folder, width):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=8 * width,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=8,
        num_attention_heads=width // 32,
        tie_word_embeddings=True,
    )
    CausalLM.from_config(config).save_pretrained(folder)


def load_normally(place, folder):
    return CausalLM.from_pretrained(folder, dtype="bfloat16").to(place.device)


def load_shared(place, folder, name):
    model = shmclient.from_pretrained(
        CausalLM, folder, name=name, device=place.device, dtype="bfloat16"
    )
    assert model.device.type == place.device
    return model


def prompt(place):
    return torch.tensor([[1, 5, 9, 13, 40]], device=place.device)


def predict(place, model):
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    return [step.tolist() for step in model.generate(prompt(place), **options).logits]


def serve(place, folder, name):
    """What a new worker gets, and how many milliseconds its from_pretrained() takes."""
    place.start()
    before, start = torch.cuda.memory_allocated(), time.perf_counter()
    model = load_shared(place, folder, name)
    took = time.perf_counter() - start
    assert torch.cuda.max_memory_allocated() <= before + MIB, "PyTorch has had a copy of its own"
    return shmclient.torch.weights(model).version, predict(place, model), 1000 * took


def pretrained(daemon, place=CARD, width=1024):
    """The worker that loads and the one that attaches give the logits of a normal load."""
    place.start()
    print(f"transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        write_model(folder, width)
        expected = predict(place, load_normally(place, folder))
        first, second = (in_new_process(serve, place, folder, "served") for _ in range(2))
    assert first[0] == second[0], "the second worker has loaded the model again"
    assert first[1] == second[1] == expected, "the logits differ from a normal load's"
    print(f"from_pretrained(): {first[2]:.0f} ms at first, then {second[2]:.0f} ms")


def update(daemon, place=CARD, width=1024):
    """A running worker and a new one get what a trainer on the same card publishes."""
    place.start()
    with tempfile.TemporaryDirectory() as folder:
        write_model(folder, width)
        worker, trainer = load_shared(place, folder, "trained"), load_normally(place, folder)
        before = predict(place, worker)
        trainer.train()(prompt(place), labels=prompt(place)).loss.backward()
        torch.optim.SGD(trainer.parameters(), lr=0.1).step()

        start = time.perf_counter()
        version = shmclient.connect().publish("trained", trainer, heap=place.heap)
        shmclient.torch.weights(worker).resume()
        print(f"publish() and resume(): {1000 * (time.perf_counter() - start):.0f} ms")
        expected = predict(place, trainer.eval())
        assert before != predict(place, worker) == expected, "the worker has not moved"
        assert in_new_process(serve, place, folder, "trained")[:2] == (version, expected)
