# SPDX-License-Identifier: MIT
"""Small checkpoints with seeded weights, in the layout of the Hugging Face hub."""

import tokenizers
import torch
import transformers

VOCABULARY = 512
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}


def model(seed, kind="llama", **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **{**SIZES, **changes})
    made = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Norms and biases too, which would be the same for every seed.
        for parameter in made.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return made.to(torch.bfloat16)


def save(folder, seed, kind="llama", **changes):
    model(seed, kind, **changes).save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.save_pretrained(folder)
    return str(folder)
