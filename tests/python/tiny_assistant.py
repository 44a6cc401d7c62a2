"""A small random Gemma 4 and its assistant."""

import copy

import tiny_models
import torch
import transformers

VOCAB = 16
ORDERING = torch.arange(VOCAB) * 5 % VOCAB


def favour(matrix, rows):
    """Makes each pair of these rows large and opposite, so that one of them nearly always wins.

    With the same four tokens favoured in both models, a fair share of random drafts is right.
    """
    with torch.no_grad():
        matrix[rows[0::2]] *= 4
        matrix[rows[1::2]] = -matrix[rows[0::2]]


def save_target(folder):
    """Its head is untied: a random model with tied embeddings repeats one token for ever."""
    model_type, own = tiny_models.FAMILIES["gemma4"]
    settings = {"vocab_size": VOCAB, "tie_word_embeddings": False, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(own | settings))
    model = transformers.AutoModelForCausalLM.from_config(config)
    tiny_models.randomise(model)
    favour(model.lm_head.weight, ORDERING[:4])
    model.save_pretrained(folder)
    return folder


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
    favour(model.lm_head.weight, ORDERING[:4])
    if ordered:
        model.masked_embedding.token_ordering.copy_(ORDERING)
        favour(model.masked_embedding.centroids.weight, [0, 1])
    model.save_pretrained(folder)
    return folder
