# SPDX-License-Identifier: MIT
"""Real models of transformers at a tiny size, and what a shared one must have of a normal one."""

import os

import pytest

# The hub's library reads this as it is imported.
os.environ["HF_HUB_OFFLINE"] = "1"
# A normal load may map its file, and MKL's sums would then depend on the length of the header.
os.environ["MKL_CBWR"] = "AUTO"
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import shmclient  # noqa: E402

LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = {**LAYERS, "vocab_size": 64}
GPT2 = {"vocab_size": 64, "n_embd": 32, "n_layer": 2, "n_head": 4}
T5 = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
# The Auto class's suffix, the type of model, and its configuration.
MODELS = {
    "llama": ("CausalLM", "llama", TEXT),
    "tied llama": ("CausalLM", "llama", {**TEXT, "tie_word_embeddings": True}),
    "gpt2": ("CausalLM", "gpt2", {**GPT2, "bos_token_id": 1, "eos_token_id": 2}),
    "mixtral": ("CausalLM", "mixtral", {**TEXT, "num_key_value_heads": 2, "num_local_experts": 4}),
    "bert": ("MaskedLM", "bert", TEXT),
    "t5": ("Seq2SeqLM", "t5", {**T5, "decoder_start_token_id": 0}),
    "vit": ("ImageClassification", "vit", {**LAYERS, "image_size": 16, "patch_size": 8}),
    "resnet": ("ImageClassification", "resnet", RESNET),
}
PROMPT = torch.tensor([[1, 5, 9, 13, 40]])


def auto_class(kind):
    return getattr(transformers, f"AutoModelFor{MODELS[kind][0]}")


def randomise(model, seed):
    """Also what starts as all ones or zeroes, so that a weight that is not loaded shows."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor.add_(torch.rand_like(tensor) / 20)
    return model


def make(kind="llama", seed=0, **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(MODELS[kind][1], **{**MODELS[kind][2], **changes})
    return randomise(auto_class(kind).from_config(config), seed).eval()


def save(path, kind="llama", seed=0, **changes):
    make(kind, seed, **changes).save_pretrained(path)
    return path


def as_bytes(tensor):
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def answers(model, prompt=PROMPT):
    """The logits, and what generate() samples with the model's own settings."""
    torch.manual_seed(0)
    with torch.no_grad():
        if model.main_input_name == "pixel_values":
            return [as_bytes(model(torch.rand(1, 3, 16, 16).to(model.dtype)).logits)]
        more = {"decoder_input_ids": prompt} if model.config.is_encoder_decoder else {}
        logits = as_bytes(model(prompt, **more).logits)
        if not model.can_generate():
            return [logits]
        options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
        output = model.generate(prompt, pad_token_id=0, **options)
        return [logits, output.sequences.tolist(), *map(as_bytes, output.logits)]


def tensors_of(model):
    return {
        f"{prefix}.{key}": value
        for prefix, layer in model.named_modules()
        for key, value in {**vars(layer), **layer._parameters, **layer._buffers}.items()
        if isinstance(value, torch.Tensor)
    }


def assert_is_shared(model):
    ranges = [(e.address, e.address + e.size) for e in shmclient.torch.weights(model).values()]
    for key, tensor in tensors_of(model).items():
        assert any(start <= tensor.data_ptr() < end for start, end in ranges), f"{key} is private"


def assert_is_like(model, normal):
    def ties(module):
        first = {}
        named = module.named_parameters(remove_duplicate=False)
        return {key: first.setdefault(id(parameter), key) for key, parameter in named}

    def contents(module):
        items = tensors_of(module).items()
        return {key: (type(t), t.dtype, t.shape, t.requires_grad, as_bytes(t)) for key, t in items}

    def layers(module):
        return [(key, type(layer), layer.training) for key, layer in module.named_modules()]

    assert layers(model) == layers(normal)
    assert contents(model) == contents(normal)
    assert ties(model) == ties(normal)
    assert_is_shared(model)


def erase_weights(folder):
    """Leaves names, sizes and times. Whoever reads a byte now fails, or gets other results."""
    files = [file for file in folder.rglob("*") if file.suffix in (".safetensors", ".bin")]
    assert files
    for file in {file.resolve() for file in files}:
        status = file.stat()
        file.unlink()
        file.write_bytes(b"\xff" * status.st_size)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def both_callers(cls, path, files=None, **keywords):
    """The one that loads, and one that finds nothing to load in the files."""
    first = shmclient.from_pretrained(cls, path, **keywords)
    erase_weights(files or path)
    return first, shmclient.from_pretrained(cls, path, **keywords)


def version_of(model):
    return shmclient.torch.weights(model).version
