"""Ops that Plumbline has no budget for, with honest rewrites and planted faults.

Each op's keywords plant its faults. A fault comes with a pattern that any true cause matches, and
with whether it is a single change that the search should name. Those are model-labelled.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import randn


@dataclass
class Fault:
    keywords: dict
    true_cause: str
    single_change: bool


def change(true_cause, **keywords):
    return Fault(keywords, true_cause, True)


def bug(true_cause="(?!)", **keywords):
    return Fault(keywords, true_cause, False)


@dataclass
class Op:
    reference: Callable
    draw: Callable
    faults: tuple
    rewrites: list
    held_out: bool

    def inputs(self, dtype, seed):
        torch.manual_seed(seed)
        return [x.to(dtype) if x.is_floating_point() else x for x in self.draw()]

    def rewrite(self, function):
        self.rewrites.append(function)
        return function


OPS = {}


def op(draw, *faults, held_out=False):
    def add(function):
        OPS[function.__name__] = Op(function, draw, faults, [], held_out)
        return OPS[function.__name__]

    return add


held_out = functools.partial(op, held_out=True)


def fused(function):
    """As one kernel would: in fp32 from the inputs to the outputs."""

    def run(*inputs, **keywords):
        dtype = next(x.dtype for x in inputs if x.is_floating_point())
        result = function(*(x.float() if x.is_floating_point() else x for x in inputs), **keywords)

        def narrow(y):
            return y.to(dtype) if y.dtype == torch.float32 else y

        return tuple(map(narrow, result)) if isinstance(result, tuple) else narrow(result)

    return run


def normal(*shapes):
    return lambda: [randn(shape) for shape in shapes]


def rows_with_weights():
    return [randn(48, 192) * torch.logspace(-2, 1, 48)[:, None], 1 + randn(192) / 4, randn(192) / 4]


def logits_and_targets():
    return [3 * randn(64, 500), torch.randint(500, (64,))]


def heads():
    return [randn(2, 4, 40, 32) for _ in range(3)]


@op(
    rows_with_weights,
    change(r"eps = 1e-06", eps=1e-6),
    change(r"correction = 1|output times", correction=1),
    change(r"no add", bias=False),
)
def layer_norm(x, w, b, eps=1e-5, correction=0, bias=True):
    variance, mean = torch.var_mean(x.float(), -1, correction=correction, keepdim=True)
    y = ((x - mean) * torch.rsqrt(variance + eps) * w).to(x.dtype)
    return y + b if bias else y


layer_norm.rewrite(lambda x, w, b: F.layer_norm(x, w.shape, w, b))


@op(rows_with_weights, change(r"eps = 1e-05", eps=1e-5), bug(r"output times", offset=1))
def rms_norm(x, w, _b, eps=1e-6, offset=0):
    h = x.float()
    h = (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)
    return h * (w + offset) if offset else h * w


rms_norm.rewrite(lambda x, w, _: F.rms_norm(x, w.shape, w, 1e-6))


@op(
    lambda: [4 * randn(64, 300)],
    change(r"temperature = 0\.7[12]", temperature=0.72),
    change(r"dim = 0", dim=0),
)
def softmax(x, temperature=0.7, dim=-1):
    return torch.softmax(x.float() / temperature, dim).to(x.dtype)


@softmax.rewrite
def online_softmax(x):
    s = x.float() * (math.log2(math.e) / 0.7)
    top, total = torch.full((len(x), 1), -torch.inf), torch.zeros(len(x), 1)
    for block in s.split(64, -1):
        new = top.maximum(block.amax(-1, keepdim=True))
        total = total * (top - new).exp2() + (block - new).exp2().sum(-1, keepdim=True)
        top = new
    return ((s - top).exp2() * total.reciprocal()).to(x.dtype)


@op(logits_and_targets, bug(smoothing=0.1), bug(r"last 20 of the 500", classes=480))
def cross_entropy(x, targets, smoothing=0.0, classes=None):
    if classes:
        return x[:, :classes].logsumexp(-1) - x.gather(1, targets[:, None])[:, 0]
    return F.cross_entropy(x, targets, reduction="none", label_smoothing=smoothing)


cross_entropy.rewrite(fused(lambda x, t: x.logsumexp(-1) - x.gather(1, t[:, None])[:, 0]))


@op(
    normal((48, 256), (48, 256)),
    change(r"gelu in place of silu", activation=F.gelu),
    change(r"gate and up swapped", swap=True),
)
def swiglu(gate, up, activation=F.silu, swap=False):
    return activation(up) * gate if swap else activation(gate) * up


swiglu.rewrite(lambda gate, up: gate * up * torch.sigmoid(gate))


@op(
    lambda: [randn(32, 200), randn(96, 200) / 14, randn(96)],
    change(r"last 8 of the 200", terms=192),
    change(r"no bias", bias=False),
    change(r"silu in place of gelu", activation=F.silu),
)
def linear_gelu(x, w, b, terms=None, bias=True, activation=F.gelu):
    x, w = (x[:, :terms], w[:, :terms]) if terms else (x, w)
    return activation(F.linear(x, w, b if bias else None))


@linear_gelu.rewrite
@fused
def split_k(x, w, b):
    y = sum(p @ q.T for p, q in zip(x.split(32, 1), w.split(32, 1), strict=True)) + b
    return y * (1 + torch.erf(y / math.sqrt(2))) / 2


@op(heads, change(r"scale = 0\.1[78]", scale=0.184), change(r"is_causal = False", causal=False))
def sdpa(q, k, v, scale=None, causal=True):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)


@sdpa.rewrite
def flash(q, k, v):
    top = torch.full((*q.shape[:-1], 1), -torch.inf)
    total, out = torch.zeros_like(top), torch.zeros(q.shape)
    for first in range(0, 40, 16):
        keys = slice(first, first + 16)
        s = q.float() @ k[..., keys, :].float().mT / math.sqrt(32)
        s = s.masked_fill(torch.arange(40)[keys] > torch.arange(40)[:, None], -torch.inf)
        new = top.maximum(s.amax(-1, keepdim=True))
        p, shrink = (s - new).exp(), (top - new).exp()
        total = total * shrink + p.sum(-1, keepdim=True)
        out, top = out * shrink + p.to(q.dtype).float() @ v[..., keys, :].float(), new
    return (out / total).to(q.dtype)


@op(
    heads,
    change(r"window = 9|le in place of lt", window=9),
    bug(r"cap = 6|constant of", cap=6.0),
    change(r"no tanh", squash=lambda x: x),
)
def windowed_capped(q, k, v, window=8, cap=4.0, squash=torch.tanh):
    distance = torch.arange(40)[:, None] - torch.arange(40)
    s = squash(q @ k.mT / 3 / cap) * cap
    s = s.masked_fill(~((distance >= 0) & (distance < window)), -torch.inf)
    return s.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


@op(
    normal((3, 50, 64)),
    change(r"theta = 12000", theta=12000.0),
    change(r"no neg", sign=False),
    change(r"cat in reverse", swap=True),
)
def rotary(x, theta=10000.0, sign=True, swap=False):
    angles = torch.arange(50.0)[:, None] / theta ** (torch.arange(64) % 32 / 32)
    a, b = x.chunk(2, -1)
    b = -b if sign else b
    turned = torch.cat([a, b] if swap else [b, a], -1)
    return x * angles.cos().to(x.dtype) + turned * angles.sin().to(x.dtype)


@rotary.rewrite
def complex_rotary(x):
    angles = torch.outer(torch.arange(50.0), 10000.0 ** -(torch.arange(32) / 32))
    z = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones(()), angles)
    return torch.cat([z.real, z.imag], -1).to(x.dtype)


@op(
    normal((96, 32)),
    change(r"no div", normalise=False),
    change(r"largest = False", largest=False),
    change(r"log_softmax in place of softmax", score=F.log_softmax),
)
def router(logits, normalise=True, largest=True, score=F.softmax):
    weights, choices = score(logits.float(), -1).topk(4, largest=largest)
    weights = weights / weights.sum(-1, keepdim=True) if normalise else weights
    return weights.to(logits.dtype), choices


@router.rewrite
def choose_first(logits):
    top, choices = logits.flip(-1).sort(descending=True)
    return top[:, :4].float().softmax(-1).to(logits.dtype), 31 - choices[:, :4]


@op(
    normal((48, 256)),
    change(r"trunc in place of round|no round", rounding=torch.trunc),
    change(r"= 12[56]", levels=126.0),
)
def int8_quantise(x, rounding=torch.round, levels=127.0):
    scale = x.abs().amax(-1, keepdim=True) / levels
    return scale, rounding(x / scale).clamp(-127, 127).to(torch.int8)


@int8_quantise.rewrite
def by_reciprocal(x):
    top = x.float().abs().amax(-1, keepdim=True)
    return (top / 127).to(x.dtype), (x.float() * (127 / top)).round().to(torch.int8)


@op(normal((48, 256)), change(r"= 240|output times", largest=240.0), bug(block=64))
def fp8_quantise(x, largest=448.0, block=128):
    blocks = x.float().view(48, -1, block)
    scale = blocks.abs().amax(-1, keepdim=True) / largest
    return (blocks / scale).to(torch.float8_e4m3fn).view(x.shape)


@op(
    lambda: [
        *(F.normalize(randn(2, 24, 16), dim=-1) for _ in range(3)),
        randn(2, 24),
        randn(2, 24),
    ],
    change(r"add in place of sub", subtract=torch.add),
    change(r"no sigmoid", gate=lambda x: x),
    bug(reset=16),
)
def gated_delta(q, k, v, g, beta, subtract=torch.sub, gate=torch.sigmoid, reset=None):
    dtype = q.dtype
    q, k, v, g, beta = (x.float() for x in (q, k, v, g, beta))
    decay, beta = (-F.softplus(g) / 4).exp(), gate(beta)
    state, outs = torch.zeros(2, 16, 16), []
    for t in range(24):
        state = state * (0 if t == reset else decay[:, t, None, None])
        delta = subtract(v[:, t], (state * k[:, t, :, None]).sum(1)) * beta[:, t, None]
        state = state + k[:, t, :, None] * delta[:, None]
        outs.append((state * q[:, t, :, None]).sum(1))
    return torch.stack(outs, 1).to(dtype)


@gated_delta.rewrite
@fused
def chunked_delta(q, k, v, g, beta):
    total, beta = (-F.softplus(g) / 4).cumsum(1), beta.sigmoid()[..., None]
    decay = (total[:, :, None] - total[:, None]).exp().tril()
    system = torch.eye(24) + (beta * k @ k.mT * decay).tril(-1)
    return q @ k.mT * decay @ torch.linalg.solve_triangular(system, beta * v, upper=False)


@op(
    lambda: [randn(4, 8, 32), randn(4, 60, 48), randn(8, 32, 48) / 7, randn(8, 32, 48) / 7],
    change(r"scale = 0\.14", scale=48**-0.5),
    change(r"w_k and w_v swapped", swap=True),
)
def latent_decode(q, latent, w_k, w_v, scale=32**-0.5, swap=False):
    w_k, w_v = (w_v, w_k) if swap else (w_k, w_v)
    k = torch.einsum("bsc,hdc->bhsd", latent, w_k)
    v = torch.einsum("bsc,hdc->bhsd", latent, w_v)
    p = (torch.einsum("bhd,bhsd->bhs", q, k) * scale).softmax(-1)
    return torch.einsum("bhs,bhsd->bhd", p, v)


@latent_decode.rewrite
def absorbed(q, latent, w_k, w_v):
    s = torch.einsum("bhd,hdc->bhc", q, w_k).float() @ latent.float().mT * 32**-0.5
    return torch.einsum("bhc,hdc->bhd", s.softmax(-1).to(q.dtype) @ latent, w_v)


@op(
    lambda: [randn(2, 16, 12, 12), randn(24, 16, 3, 3) / 12, randn(24)],
    change(r"no bias", bias=False),
    bug(flip=True),
)
def conv_relu(x, w, b, bias=True, flip=False):
    return F.conv2d(x, w.flip(2, 3) if flip else w, b if bias else None, padding=1).relu()


@conv_relu.rewrite
def im2col(x, w, b):
    return (w.flatten(1) @ F.unfold(x, 3, padding=1) + b[:, None]).relu().view(2, 24, 12, 12)


@op(
    lambda: [randn(4, 32, 50) / 8 + 1, 1 + randn(32) / 4, randn(32)],
    change(r"eps = 0\.001", eps=1e-3),
    bug(groups=4),
)
def group_norm(x, w, b, eps=1e-5, groups=8):
    return F.group_norm(x, groups, w, b, eps)


@op(normal((32, 400)), change(r"dim = 0", dim=0), bug(exclusive=True))
def prefix_sum(x, dim=-1, exclusive=False):
    return x.cumsum(dim) - x if exclusive else x.cumsum(dim)


prefix_sum.rewrite(lambda x: x @ torch.ones(400, 400, dtype=x.dtype).triu())


@op(
    lambda: [randn(4000) / 50, randn(4000), randn(4000) / 4, randn(4000).square()],
    change(r"beta1 = 0\.8", beta1=0.8),
    change(r"no sqrt", root=lambda x: x),
    change(r"add in place of sub|lr = -0\.01", step=torch.add),
)
def adam(p, g, m, v, beta1=0.9, lr=0.01, root=torch.sqrt, step=torch.sub):
    m = torch.lerp(g, m, beta1)
    v = v * 0.99 + g * g * 0.01
    return step(p, lr * m / (root(v) + 1e-3)), m, v


@op(
    normal((48, 300), (48, 300)),
    change(r"p and q swapped", swap=True),
    change(r"mean in place of sum|output times", reduce=torch.mean),
)
def kl_divergence(p, q, swap=False, reduce=torch.sum):
    p, q = (q, p) if swap else (p, q)
    log_p, log_q = p.log_softmax(-1), q.log_softmax(-1)
    return reduce(log_p.exp() * (log_p - log_q), -1)


@op(
    lambda: [randn(40, 32), randn(32, 8) / 4, randn(8, 32, 32) / 6],
    change(r"second operand of mm transposed", transposed=True),
    bug(top=1),
)
def mixture(x, gate, experts, transposed=False, top=2):
    weights, choices = (x @ gate).softmax(-1).topk(top)
    out = torch.zeros_like(x)
    for e, w in enumerate(experts):
        tokens, places = torch.where(choices == e)
        y = x[tokens] @ (w.T if transposed else w)
        out.index_add_(0, tokens, y * weights[tokens, places, None])
    return out


@mixture.rewrite
def dense_mixture(x, gate, experts):
    weights, choices = (x.float() @ gate.float()).softmax(-1).topk(2)
    return torch.einsum("nk,nf,nkfg->ng", weights, x.float(), experts.float()[choices]).to(x.dtype)


@op(
    lambda: [*rows_with_weights()[:2], randn(48, 192)],
    change(r"eps = 0\.0001", eps=1e-4),
    bug(r"no add", detach=True),
)
def norm_gradients(x, w, dout, eps=1e-6, detach=False):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    y = (x * (scale.detach() if detach else scale)).to(x.dtype) * w
    return torch.autograd.grad(y, (x, w), dout)


@op(
    lambda: [*heads(), randn(2, 4, 40, 32)], bug(r"scale", scale=0.19), bug(r"causal", causal=False)
)
def sdpa_gradients(q, k, v, dout, scale=None, causal=True):
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    out = F.scaled_dot_product_attention(*leaves, is_causal=causal, scale=scale)
    return torch.autograd.grad(out, leaves, dout)


@op(
    lambda: [randn(48, 3000) + 1],
    change(r"last 56 of the 3000", terms=2944),
    bug(r"no abs", size=lambda x: x),
)
def mean_size(x, terms=None, size=torch.abs):
    return size(x[:, :terms]).sum(-1) / 3000 if terms else size(x).mean(-1)


@mean_size.rewrite
def running_sum(x):
    total = torch.zeros(48)
    for column in x.float().abs().T:
        total += column
    return (total / 3000).to(x.dtype)


@op(normal((4, 16, 10, 10)), bug(corners=True), bug(mode="bicubic"))
def upsample(x, corners=False, mode="bilinear"):
    return F.interpolate(x, size=(23, 23), mode=mode, align_corners=corners)


# The method was fixed before any of the rest had run.


@held_out(
    lambda: [
        randn(16, 24, 20) / 4,
        randn(24),
        randn(24).square() / 50 + 0.01,
        randn(24),
        randn(24),
    ],
    change(r"eps = 0\.001", eps=1e-3),
    change(r"w and b swapped|weight and bias of", swap=True),
)
def batch_norm(x, mean, variance, w, b, eps=1e-5, swap=False):
    return F.batch_norm(x, mean, variance, *((b, w) if swap else (w, b)), eps=eps)


@batch_norm.rewrite
@fused
def folded(x, mean, variance, w, b):
    scale = w * torch.rsqrt(variance + 1e-5)
    return x * scale[:, None] + (b - mean * scale)[:, None]


@held_out(
    normal((48, 128), (48, 128)),
    change(r"limit = 1\.[45]|max = 1\.[45]", limit=1.5),
    change(r"alpha = 1,|no mul", alpha=1.0),
    change(r"no add|= 0, not 1", offset=0),
)
def clamped_glu(gate, up, limit=2.0, alpha=1.702, offset=1):
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (up + offset)


@held_out(
    lambda: [randn(2, 32, 40), randn(32, 1, 4) / 2, randn(32)],
    bug(shift=1),
    change(r"relu in place of silu", activation=F.relu),
)
def causal_conv(x, w, b, shift=0, activation=F.silu):
    return activation(F.conv1d(x, w, b, padding=3, groups=32)[..., shift : 40 + shift])


@causal_conv.rewrite
@fused
def shifted_sums(x, w, b):
    padded = F.pad(x, (3, 0))
    return F.silu(sum(padded[..., i : i + 40] * w[:, 0, i, None] for i in range(4)) + b[:, None])


@held_out(
    lambda: [randn(20, 16), randn(20, 16), -torch.rand(16, 8) - 0.2, randn(20, 8), randn(20, 8)],
    change(r"relu in place of softplus", positive=F.relu),
    change(r"b and c swapped", swap=True),
)
def selective_scan(x, dt, a, b, c, positive=F.softplus, swap=False):
    b, c = (c, b) if swap else (b, c)
    dt = positive(dt.float())
    state, outs = torch.zeros(16, 8), []
    for t in range(20):
        state = state * (dt[t, :, None] * a).exp() + (dt[t] * x[t])[:, None] * b[t]
        outs.append((state * c[t]).sum(-1))
    return torch.stack(outs).to(x.dtype)


@held_out(
    lambda: [randn(32, 48), randn(32, 48), randn(96, 192) / 10],
    change(r"parts 0 and 1 of split swapped", swap=True),
    change(r"sigmoid in place of tanh", squash=torch.sigmoid),
)
def lstm_cell(h, c, w, swap=False, squash=torch.tanh):
    i, f, g, o = (torch.cat([h, c], 1) @ w).chunk(4, 1)
    i, f = (f, i) if swap else (i, f)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * squash(c), c


@held_out(
    normal((64, 96), (64, 96)),
    change(r"temperature = 0\.1", temperature=0.1),
    change(r"a and b swapped|dim = 0", swap=True),
)
def contrastive(a, b, temperature=0.07, swap=False):
    a, b = (b, a) if swap else (a, b)
    scores = F.normalize(a, dim=-1) @ F.normalize(b, dim=-1).T / temperature
    return -scores.log_softmax(-1).diagonal()


@held_out(
    lambda: [randn(32, 128), randn(96, 128) / 11, randn(8, 128) / 11, randn(96, 8) / 3],
    change(r"scaling = 2\.2", scaling=2.2),
    change(r"no add|scaling = 0", scaling=0.0),
)
def lora(x, w, a, b, scaling=2.0):
    return F.linear(x, w) + F.linear(F.linear(x, a), b) * scaling


lora.rewrite(fused(lambda x, w, a, b: x @ (w + 2 * b @ a).T))


@held_out(
    lambda: [randn(16, 128), torch.randint(16, (64, 128)), torch.rand(64, 4) / 20 + 0.01],
    change(r"zero = 7", zero=7),
    bug(shift=1),
)
def int4_product(x, codes, scales, zero=8, shift=0):
    scales = scales.roll(shift, 1) if shift else scales
    return x @ ((codes.to(x.dtype) - zero) * scales.repeat_interleave(32, 1)).T


@int4_product.rewrite
@fused
def by_groups(x, codes, scales):
    parts = torch.einsum("ngk,mgk->nmg", x.view(16, 4, 32), codes.view(64, 4, 32) - 8.0)
    return (parts * scales).sum(-1)


@held_out(
    heads,
    change(r"diagonal = -1", diagonal=-1),
    change(r"relu in place of elu", feature=F.relu),
)
def linear_attention(q, k, v, diagonal=0, feature=F.elu):
    q, k = (feature(x) + 1 for x in (q, k))
    scores = (q @ k.mT).tril(diagonal)
    return scores @ v / (scores.sum(-1, keepdim=True) + 1)


@linear_attention.rewrite
@fused
def recurrent(q, k, v):
    q, k = F.elu(q) + 1, F.elu(k) + 1
    states = (k[..., None] * v[..., None, :]).cumsum(2)
    return (q[..., None] * states).sum(-2) / ((q * k.cumsum(2)).sum(-1, keepdim=True) + 1)


@held_out(
    lambda: [2 * randn(48, 200)],
    change(r"p = 0\.4|constant of", p=0.45),
    change(r"descending = False", descending=False),
)
def nucleus_size(logits, p=0.9, descending=True):
    sorted_logits = logits.float().sort(descending=descending).values
    return (sorted_logits.softmax(-1).cumsum(-1) < p).sum(-1)


@held_out(
    lambda: [randn(64, 100), torch.randint(2, (64, 100)).float()],
    change(r"gamma = 1\.5|exponent = 1\.5", gamma=1.5),
    change(r"weight = 0\.3|output times 1\.2", weight=0.3),
)
def focal_loss(x, targets, gamma=2.0, weight=0.25):
    entropy = F.binary_cross_entropy_with_logits(x, targets, reduction="none")
    return (weight * (1 - (-entropy).exp()) ** gamma * entropy).sum(-1)


@held_out(
    normal((16, 128), (16, 128)),
    bug(size=128),
    change(r"add in place of mul", combine=torch.add),
)
def fft_convolution(x, kernel, size=256, combine=torch.mul):
    spectra = [torch.fft.rfft(each.float(), size) for each in (x, kernel)]
    return torch.fft.irfft(combine(*spectra), size)[:, :128].to(x.dtype)


@fft_convolution.rewrite
@fused
def direct_convolution(x, kernel):
    return F.conv1d(F.pad(x, (127, 0))[None], kernel.flip(-1)[:, None], groups=16)[0]


@held_out(normal((4, 8, 18, 18)), bug(counts_padding=False), bug(largest=F.avg_pool2d))
def pooling(x, counts_padding=True, largest=F.max_pool2d):
    return largest(F.avg_pool2d(x, 3, 1, 1, count_include_pad=counts_padding), 2)
