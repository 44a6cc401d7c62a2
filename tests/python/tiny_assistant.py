"""A small random Gemma 4 and its assistant."""

import copy

import tiny_models
import torch
import transformers

# So few tokens that some random drafts are right.
VOCAB = 16


def save_target(folder):
    """Its head is untied: a random model with tied embeddings repeats one token for ever."""
    settings = {"vocab_size": VOCAB, "tie_word_embeddings": False, "eos_token_id": None}
    return tiny_models.save("gemma4", folder, **settings)


def save_assistant(folder, ordered, **settings):
    text = copy.deepcopy(tiny_models.GEMMA4) | {
        "vocab_size": VOCAB,
        "hidden_size": 24,
        "num_attention_heads": 4,
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", *tiny_models.ALTERNATING],
        "vocab_size_per_layer_input": 0,
    }
    config = transformers.AutoConfig.for_model(
        "gemma4_assistant",
        text_config=text | settings,
        backbone_hidden_size=tiny_models.SHAPE["hidden_size"],
        use_ordered_embeddings=ordered,
        num_centroids=8,
        centroid_intermediate_top_k=3,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    tiny_models.randomise(model, seed=1)
    if ordered:
        model.masked_embedding.token_ordering.copy_(torch.arange(VOCAB) * 5 % VOCAB)
    model.save_pretrained(folder)
    return folder
