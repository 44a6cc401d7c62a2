import math

from plumbline._arguments import FINITE, Arguments
from plumbline._backend import Operands
from plumbline._layouts import heads_first
from plumbline._ops.attention.packed import PACKED

CACHES = {"page_table": "page_table", "int8": "k_scales v_scales", "fp8": "k_scales v_scales"}


def needs(shapes: Operands) -> list[str]:
    _, tokens, _, head_dim = shapes["q"]
    masked = shapes["causal"] and tokens > 1  # a lone query is the last, and sees every key
    usual = math.isclose(shapes["scale"], head_dim**-0.5, rel_tol=1e-7)
    return (["causal"] if masked else []) + ([] if usual else ["scale"])


def with_usual_scale(given: Operands) -> Operands:
    return ({"scale": given["q"].shape[-1] ** -0.5} if "q" in given else {}) | given


def slots_of(op: Operands, cache: str) -> int:
    return int(op[cache].shape[1] * (op["page_table"].shape[1] if "page_table" in op else 1))


def ranges(op: Operands) -> dict[str, tuple[int, int]]:
    slots = (0, slots_of(op, "k"))
    pages = (0, len(op["k"]) - 1)
    return {
        "kv_lens": slots,
        "kv_starts": slots,
        "q_lens": (0, op["q"].shape[1]),
        "page_table": pages,
    }


ARGUMENTS = Arguments(
    "q k v",
    "scale causal window softcap sinks mask kv_lens kv_starts vanilla lse",
    "out lse",
    accepts=CACHES
    | {"q_lens": "q_lens", "alibi_slopes": "alibi_slopes", "value_dim": "", FINITE: ""},
    suites="gqa_decode gqa_prefill flash_sdpa",
    opt_in_suites="kv_cache",
    needs=needs,
    layouts={"bhtd": heads_first("q k v", "out lse"), "packed": PACKED},
    from_keywords=with_usual_scale,
    ranges=ranges,
    token_axes=None,
)
