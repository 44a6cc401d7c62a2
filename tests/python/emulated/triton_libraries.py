"""Liger's and flash-linear-attention's kernels, as pip installs them, against PyTorch in fp64.

They are known to be right on GPUs, so they show that the emulator reads PTX as a GPU does.
    python triton_libraries.py 90a|80 [CASE...]
"""

import importlib
import sys

import torch
import torch.nn.functional as F

import plumbline

# Of the error's RMS over the result's. fp32 products run in tf32.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
TF32 = 3e-3
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def liger(name):
    return getattr(importlib.import_module("liger_kernel.transformers.functional"), f"liger_{name}")


def fla(module, name):
    return getattr(importlib.import_module(f"fla.{module}"), name)


def normal(*shapes, dtype=torch.float32):
    return [torch.randn(shape).to(dtype) for shape in shapes]


def compare(kernel, reference, inputs, tolerance=None):
    """The worst error of the results and gradients, over the tolerance."""
    sides = []
    for function, cast in ((kernel, torch.clone), (reference, torch.Tensor.double)):
        own = [cast(x).detach().requires_grad_() for x in inputs]
        results = function(*(x.clone() for x in own))
        results = [
            y for y in (results if isinstance(results, tuple) else [results]) if y is not None
        ]
        values = [y.detach().double() for y in results]
        torch.manual_seed(2)
        weights = [torch.randn(y.shape).bfloat16().to(y.dtype) for y in results]
        sides.append([*values, *torch.autograd.grad(results, own, weights)])
    errors = [((a - b).norm() / b.norm()).item() for a, b in zip(*sides, strict=True)]
    worst = max(errors, key=lambda error: (error != error, error))
    return worst / (tolerance or TOLERANCES[inputs[0].dtype])


@case
def rms_norm():
    return compare(
        lambda x, w: liger("rms_norm")(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        normal((2, 5, 1000), 1000, dtype=torch.bfloat16),
    )


@case
def fused_add_rms_norm():
    return compare(
        lambda x, r, w: liger("fused_add_rms_norm")(x, r, w, 1e-6),
        lambda x, r, w: (F.rms_norm(x + r, w.shape, w, 1e-6), x + r),
        normal((7, 300), (7, 300), 300),
    )


@case
def layer_norm():
    return compare(
        lambda x, w, b: liger("layer_norm")(x, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5),
        normal((9, 777), 777, 777),
    )


@case
def group_norm():
    return compare(
        lambda x, w, b: liger("group_norm")(x, w, b, 6, 3, 1e-5),
        lambda x, w, b: F.group_norm(x, 3, w, b, 1e-5),
        normal((2, 6, 50), 6, 6),
    )


@case
def swiglu():
    inputs = normal((5, 900), (5, 900), dtype=torch.float16)
    return compare(liger("swiglu"), lambda a, b: F.silu(a) * b, inputs)


@case
def geglu():
    inputs = normal((5, 900), (5, 900))
    return compare(liger("geglu"), lambda a, b: F.gelu(a, approximate="tanh") * b, inputs)


@case
def softmax():
    return compare(liger("softmax"), lambda x: x.softmax(-1), normal((6, 333)))


@case
def rope():
    angles = torch.randn(1, 11, 32).repeat(1, 1, 2)
    cos, sin = angles.cos(), angles.sin()

    def rotated(x):
        return x * cos + torch.cat([-x[..., 32:], x[..., :32]], -1) * sin

    return compare(
        lambda q, k: liger("rope")(q, k, cos, sin),
        lambda q, k: (rotated(q), rotated(k)),
        normal((2, 6, 11, 64), (2, 2, 11, 64)),
    )


@case
def cross_entropy():
    labels = torch.tensor([3, 4999, -100, 0, 77])
    return compare(
        lambda x: liger("cross_entropy")(x, labels, label_smoothing=0.1),
        lambda x: F.cross_entropy(x, labels, label_smoothing=0.1),
        normal((5, 5000)),
    )


@case
def kl_div():
    target = torch.randn(4, 500).softmax(-1)
    return compare(
        lambda x: liger("kl_div")(x.log_softmax(-1), target, reduction="batchmean"),
        lambda x: F.kl_div(x.log_softmax(-1), target.double(), reduction="batchmean"),
        normal((4, 500)),
    )


@case
def sparsemax():
    def reference(x):
        ordered = x.sort(-1, descending=True).values
        thresholds = (ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)
        return (x - thresholds.max(-1, keepdim=True).values).clamp(min=0)

    return compare(liger("sparsemax"), reference, [torch.randn(4, 100) / 4])


def recurrence(step, *inputs):
    """Gives each token's inputs and the state to `step`, and returns all outputs and the state."""
    state, outputs = inputs[-1], []
    for token in zip(*(x.unbind(1) for x in inputs[:-1]), strict=True):
        state = step(state, *token[1:])
        outputs.append(torch.einsum("bhk,bhkv->bhv", token[0], state) * token[0].shape[-1] ** -0.5)
    return torch.stack(outputs, 1), state


def delta_step(state, k, v, g, beta):
    state = state * g.exp()[..., None, None]
    change = beta[..., None] * (v - torch.einsum("bhk,bhkv->bhv", k, state))
    return state + k[..., None] * change[..., None, :]


def delta_inputs(tokens, dtype):
    q, k, v, g, beta, state = normal(
        *[(1, tokens, 2, 64)] * 3, *[(1, tokens, 2)] * 2, (1, 2, 64, 64)
    )
    q, k, v, beta = (x.to(dtype) for x in (q, F.normalize(k, dim=-1), v, beta.sigmoid()))
    return [q, k, v, F.logsigmoid(g) / 8, beta, state]


@case
def chunk_gated_delta_rule():
    kernel = fla("ops.gated_delta_rule", "chunk_gated_delta_rule")
    return compare(
        lambda *x: kernel(*x[:-1], initial_state=x[-1], output_final_state=True),
        lambda *x: recurrence(delta_step, *x),
        delta_inputs(100, torch.bfloat16),
    )


@case
def recurrent_gated_delta_rule():
    """It has no backward pass."""
    kernel = fla("ops.gated_delta_rule", "fused_recurrent_gated_delta_rule")
    q, k, v, g, beta, state = inputs = delta_inputs(9, torch.float32)
    results = kernel(q, k, v, g=g, beta=beta, initial_state=state, output_final_state=True)
    expected = recurrence(delta_step, *(x.double() for x in inputs))
    errors = (((a - b).norm() / b.norm()).item() for a, b in zip(results, expected, strict=True))
    return sum(errors) / TOLERANCES[torch.float32]


def gla(name, tokens, tolerance=None):
    q, k, v, g, state = normal(*[(1, tokens, 2, 32)] * 4, (1, 2, 32, 32))
    return compare(
        lambda *x: fla("ops.gla", name)(*x[:-1], initial_state=x[-1], output_final_state=True),
        lambda *x: recurrence(
            lambda s, k, v, g: s * g.exp()[..., None] + k[..., None] * v[..., None, :], *x
        ),
        [q, k, v, F.logsigmoid(g) / 8, state],
        tolerance,
    )


@case
def chunk_gla():
    return gla("chunk_gla", 90, TF32)


@case
def recurrent_gla():
    return gla("fused_recurrent_gla", 12)


@case
def parallel_attention():
    def reference(*inputs):
        heads_first = (x.transpose(1, 2) for x in inputs)
        out = F.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True)
        return out.transpose(1, 2)

    inputs = normal((1, 150, 4, 64), (1, 150, 2, 64), (1, 150, 2, 64), dtype=torch.float16)
    return compare(fla("ops.attn", "parallel_attn"), reference, inputs)


def main(arch, *names):
    kernels, failures = set(), 0
    for name in names or CASES:
        torch.manual_seed(1)
        with plumbline.emulate(arch) as run:
            share = CASES[name]()
        own = [counts["kernel"] for counts in run.counts]
        kernels.update(own)
        failures += not (share <= 1 and own)
        print(f"{name}: {share:.2f} of its tolerance, in {', '.join(own)}", flush=True)
    print(f"{len(kernels)} kernels ran on sm_{arch}, and {failures} cases failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
