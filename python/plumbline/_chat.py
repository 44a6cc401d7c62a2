"""From text to token ids, with the system prompt apart so that its cache can be saved."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from plumbline._errors import InputError

# What follows the system prompt does not depend on its words, so any will do for a loaded cache.
_ANY_SYSTEM = "Be brief."
_UNLIKE_PROMPTS = ("a", "Z")


def _render(tokenizer: Any, system: str | None, prompt: str) -> list[int]:
    messages = [{"role": "user", "content": prompt}]
    if system is not None:
        messages.insert(0, {"role": "system", "content": system})
    try:
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    except Exception as error:  # a template raises what it likes, as for a role that it lacks
        raise InputError(f"the model's chat template refuses this: {error}") from error
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def _system_part(tokenizer: Any, system: str) -> list[int]:
    """What a chat begins with whatever the user says.

    Some templates put the system prompt inside the user's turn, so it cannot be rendered alone.
    The last common token is left out: it may merge with a prompt's leading white space.
    """
    pairs = zip(*(_render(tokenizer, system, prompt) for prompt in _UNLIKE_PROMPTS), strict=False)
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)][:-1]


def encode(
    tokenizer: Any, prompts: Sequence[str], system: str | None, *, raw: bool, cached: bool
) -> tuple[list[int], list[list[int]]]:
    """The ids of the system prompt, if one is given, and of what follows it in each sequence."""
    follows = system is not None or cached
    if raw or not tokenizer.chat_template:
        start = [] if system is None else tokenizer(system)["input_ids"]
        return start, [tokenizer(p, add_special_tokens=not follows)["input_ids"] for p in prompts]
    if not follows:
        return [], [_render(tokenizer, None, prompt) for prompt in prompts]

    words = _ANY_SYSTEM if system is None else system
    start = _system_part(tokenizer, words)
    chats = [_render(tokenizer, words, prompt) for prompt in prompts]
    if any(chat[: len(start)] != start for chat in chats):
        raise InputError("a prompt's first characters merge with the system prompt; remove them")
    return [] if system is None else start, [chat[len(start) :] for chat in chats]
