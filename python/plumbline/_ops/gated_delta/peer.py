"""The two functions that transformers runs where it has no Triton kernels."""

import functools
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.functional import softplus

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form
from plumbline._peers.peer_table import Peer

LACKS = ("lengths",)
NOT_COMPILED = "its loop over the tokens would be unrolled"

_RECURRENT_RACE_TOKENS = 16


def _delta(
    rule: Callable[..., Any],
    normalise: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    decay: Tensor,
    beta: Tensor,
    state: Any,
    log_rates: Any,
    decay_bias: Any,
) -> Any:
    if log_rates is not None:
        decay, beta = -log_rates.exp() * softplus(decay.float() + decay_bias), beta.sigmoid()
    return rule(
        q,
        k,
        v,
        g=decay,
        beta=beta,
        initial_state=state,
        output_final_state=True,
        use_qk_l2norm_in_kernel=normalise,
    )


def forms(operands: Operands) -> Forms:
    from transformers.models.qwen3_next import modeling_qwen3_next as source

    rules: dict[str, Any] = {"transformers_chunk": source.torch_chunk_gated_delta_rule}
    if operands["q"].shape[1] <= _RECURRENT_RACE_TOKENS:
        rules["transformers_recurrent"] = source.torch_recurrent_gated_delta_rule
    names = ["q", "k", "v", "decay", "beta", "state", "log_rates", "decay_bias"]
    arguments = [operands["normalise"], *map(operands.get, names)]
    outputs = [operands["out"], operands["state_out"]]
    return {
        name: dense_form(functools.partial(_delta, inspect.unwrap(rule)), arguments, outputs)
        for name, rule in rules.items()
    }


def refusal(peer: Peer, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
    return None if importlib.util.find_spec("transformers") else "it needs transformers"
