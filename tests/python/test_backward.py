"""Autograd's gradients under `bench verify`, and backward kernels written in Python."""

import json
import subprocess

import h5py
import pytest
import tiny_models
import torch
import transformers
from transformers.models.llama import modeling_llama

import plumbline

PROMPTS = [[5, 9, 2, 7, 7, 7, 31, 4, 18, 3, 11, 26, 8], [12, 1, 30, 6, 22, 9, 14]]
LAYER = "model.layers.1."


@pytest.fixture
def llama(root):
    return root / "data/fixtures/llama-6x2"


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump.h5"


@pytest.fixture
def verify(build, dump, tmp_path):
    def run(model, *flags):
        report = tmp_path / "verify.json"
        report.unlink(missing_ok=True)
        flags = ["--model", model, "--dump", dump, "--out", tmp_path, "--isolated-only", *flags]
        done = subprocess.run(
            [build / "bin/bench", "verify", *flags], capture_output=True, text=True
        )
        done.json = json.loads(report.read_text()) if report.exists() else None
        return done

    return run


def load(folder, dtype, attention="eager"):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, dtype), attn_implementation=attention
    )


def statuses(done, side):
    tensors = done.json["tensors"]
    return {
        t["tensor"]: t["status"] for t in tensors if t["side"] == side and "grad" in t["tensor"]
    }


def assert_all_judged(done, model):
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.json["unknown_tensors"] == []
    judged = statuses(done, "dump")
    assert {name for name, status in judged.items() if status != "passed"} == {"loss.grad"}
    weights = {f"{name}.grad" for name, _ in model.named_parameters()}
    assert weights | {"model.embed_tokens.grad", "lm_head.grad"} <= judged.keys()
    summed = {"model.embed_tokens.weight.grad"} if model.config.tie_word_embeddings else set()
    assert weights - summed <= statuses(done, "backend").keys()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_autograds_gradients_pass(llama, dump, verify, dtype, attention):
    model = load(llama, dtype, attention)
    plumbline.export(model, PROMPTS, dump, gradients=True)
    assert_all_judged(verify(llama), model)
    assert all(weight.grad is None for weight in model.parameters())
    with h5py.File(dump) as file:
        running_sums = attention == "sdpa" and dtype != "float32"
        assert file.attrs.get("rounding") == ("eager+partial_sums" if running_sums else None)


@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3", "gemma2", "gemma3"])
def test_other_families_need_no_rules_of_their_own(family, dump, verify, tmp_path):
    folder = tiny_models.save(family, tmp_path / "model")
    model = load(folder, "bfloat16")
    plumbline.export(model, PROMPTS, dump, gradients=True)
    assert_all_judged(verify(folder), model)


def test_the_cuda_kernels_pass_on_a_models_gradients(root, dump, verify):
    folder = root / "data/fixtures/llama-d64"
    model = load(folder, "bfloat16")
    plumbline.export(model, PROMPTS, dump, gradients=True)
    done = verify(folder, "--backend", "cuda-emulated", "--cuda-arch", "80")
    assert_all_judged(done, model)
    assert "flash_backward_mma_bf16" in done.stdout


def test_a_training_step_of_ones_own_may_pad_on_the_right(llama, dump, verify):
    model = load(llama, "float32")
    ids = torch.tensor([PROMPTS[0], PROMPTS[1] + [0] * 6])
    with plumbline.record(model, dump, gradients=r"model\.(embed_tokens|layers\..*)"):
        model(ids, attention_mask=ids > 0, labels=ids.masked_fill(ids == 0, -100)).loss.backward()
    done = verify(llama)
    assert done.returncode == 0, done.stdout
    judged = statuses(done, "dump")
    assert judged[LAYER + "self_attn.k_rope.grad"] == "passed"
    assert "lm_head.grad" not in judged


def training_step(model, dump, scale=1.0):
    """Token 0 is Gemma's padding, whose row its lookup does not train."""
    ids = torch.tensor([[0, *PROMPTS[0]], [7, 0, *PROMPTS[0][:0:-1]]])
    with plumbline.record(model, dump, gradients=".*"):
        (scale * model(ids, labels=ids.masked_fill(ids == 9, -100)).loss).backward()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_every_gradient_of_a_training_step_is_judged(saved, dump, verify, family, dtype):
    model = load(saved(family), dtype)
    training_step(model, dump, scale=96)
    done = verify(saved(family))
    assert done.returncode == 0, done.stdout + done.stderr
    judged = statuses(done, "dump")
    assert {name for name, status in judged.items() if status != "passed"} == {"loss.grad"}
    assert {f"{name}.grad" for name, _ in model.named_parameters()} <= judged.keys()


def with_loss(change):
    def plant(model):
        own = model.loss_function
        model.loss_function = lambda logits, labels, *args, **kwargs: own(
            logits, change(labels), model.config.vocab_size
        )

    return plant


def mean_over_all_tokens(model):
    own = model.loss_function
    model.loss_function = lambda logits, labels, *args, **kwargs: own(
        logits, labels, model.config.vocab_size, num_items_in_batch=labels.numel()
    )


def repeats_overwritten(model):
    """Indexing with = where += belongs."""

    class Lookup(torch.autograd.Function):
        @staticmethod
        def forward(context, table, ids):
            context.ids, context.shape = ids.flatten(), table.shape
            return table[ids]

        @staticmethod
        def backward(context, dout):
            dtable = dout.new_zeros(context.shape)
            for row, gradient in zip(context.ids, dout.flatten(0, 1), strict=True):
                dtable[row] = gradient
            return dtable, None

    lookup = model.model.embed_tokens
    lookup.forward = lambda ids: Lookup.apply(lookup.weight, ids)


def head_not_trained(model):
    head = model.lm_head
    head.forward = lambda x: torch.nn.functional.linear(x, head.weight.detach())


def padding_row_trained(model):
    model.model.embed_tokens.padding_idx = None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("family", "plant", "tensor", "says"),
    [
        ("llama", with_loss(lambda labels: labels.clamp(min=0)), "lm_head", "[ignored_counted]"),
        ("llama", with_loss(lambda labels: labels.roll(1, 1)), "lm_head", "[labels_shifted]"),
        ("gemma2", mean_over_all_tokens, "logits", "0.857"),
        ("llama", repeats_overwritten, "model.embed_tokens.weight", "[repeats_not_summed]"),
        ("gemma2", head_not_trained, "model.embed_tokens.weight", "its terms lm_head.dweight"),
        ("gemma2", padding_row_trained, "model.embed_tokens.weight", "row 0"),
    ],
)
def test_a_fault_outside_the_layers_is_located(
    saved, dump, verify, dtype, family, plant, tensor, says
):
    model = load(saved(family), dtype)
    plant(model)
    training_step(model, dump)
    done = verify(saved(family))
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.json["first"]["tensor"] == f"{tensor}.grad"
    assert says in done.stdout


def group_not_summed(layer, patch):
    def repeat_kv(x, count):
        copies = torch.stack([x.detach()] * (count - 1) + [x], 2)
        return copies.flatten(1, 2)

    original = layer.self_attn.forward

    def forward(*args, **kwargs):
        with patch.context() as inner:
            inner.setattr(modeling_llama, "repeat_kv", repeat_kv)
            return original(*args, **kwargs)

    patch.setattr(layer.self_attn, "forward", forward)


def norm_taken_for_a_constant(layer, patch):
    norm = layer.post_attention_layernorm

    def forward(x):
        factor = torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + norm.variance_epsilon)
        return norm.weight * (x.float() * factor.detach()).to(x.dtype)

    patch.setattr(norm, "forward", forward)


def weight_gradient_off(layer, patch):
    layer.mlp.up_proj.weight.register_hook(lambda gradient: gradient * 1.03125)


def gradient_halved(layer, patch):
    layer.input_layernorm.weight.register_hook(lambda gradient: gradient / 2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("plant", "tensor", "says"),
    [
        (group_not_summed, "self_attn.k_rope.grad", "[gqa_group_sum]"),
        (norm_taken_for_a_constant, "self_attn.o_proj.grad", "post_attention_layernorm.dx"),
        (weight_gradient_off, "mlp.up_proj.weight.grad", "all rows; all channels"),
        (gradient_halved, "input_layernorm.weight.grad", "0.5 times the right gradient"),
    ],
)
def test_a_fault_in_the_backward_pass_alone_is_located(
    llama, dump, verify, monkeypatch, dtype, plant, tensor, says
):
    model = load(llama, dtype)
    plant(model.model.layers[1], monkeypatch)
    plumbline.export(model, PROMPTS, dump, gradients=True)
    done = verify(llama)
    assert done.returncode == 1
    assert (done.json["first"]["tensor"], done.json["first"]["side"]) == (LAYER + tensor, "dump")
    assert says in done.stdout
    wrong = [t["tensor"] for t in done.json["tensors"] if t["status"] == "wrong"]
    assert all(name.startswith(LAYER) and name.endswith(".grad") for name in wrong)


def test_a_diff_meets_gradients_after_activations_and_last_layer_first(
    llama, build, dump, tmp_path, monkeypatch
):
    model = load(llama, "float32")
    plumbline.export(model, PROMPTS, tmp_path / "honest.h5", gradients=True)
    group_not_summed(model.model.layers[1], monkeypatch)
    plumbline.export(model, PROMPTS, dump, gradients=True)
    diff = [build / "bin/bench", "diff", tmp_path / "honest.h5", dump, "--json", tmp_path / "diff"]
    assert subprocess.run(diff, capture_output=True).returncode == 1
    first = json.loads((tmp_path / "diff").read_text())["first"]
    assert first["tensor"] == LAYER + "self_attn.k_rope.grad"


def test_what_cannot_be_judged_is_unchecked_or_refused(llama, dump, verify):
    plumbline.export(load(llama, "float32"), PROMPTS, dump, gradients=True)
    with h5py.File(dump, "r+") as file:
        del file[f"steps/0/{LAYER}mlp.gated.grad"]
    judged = statuses(verify(llama), "dump")
    unchecked = {name for name, status in judged.items() if status == "unchecked"}
    assert {f"{LAYER}mlp.{name}.grad" for name in ("gated", "gate_proj", "up_proj")} <= unchecked
    assert judged[f"{LAYER}mlp.up_proj.weight.grad"] == "passed"

    with h5py.File(dump, "r+") as file:
        name = f"steps/0/{LAYER}mlp.up_proj.weight.grad"
        file[name] = file.pop(name)[:].T
    done = verify(llama)
    assert done.returncode == 2 and "up_proj.weight.grad has" in done.stderr

    with pytest.raises(plumbline.InputError, match="one step"):
        plumbline.export(llama, PROMPTS, dump, gradients=True, decode_steps=1)


def test_a_layer_without_gradient_rules_is_refused_by_name(dump, verify, tmp_path):
    folder = tiny_models.save("gemma4", tmp_path / "model")
    plumbline.export(folder, PROMPTS, dump, gradients=True)
    done = verify(folder)
    assert done.returncode == 2 and "no gradient rule for the op scale" in done.stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_cross_entropy_in_sixteen_bits_must_declare_its_log_softmax(dtype):
    generator = torch.Generator().manual_seed(0)
    logits = (3 * torch.randn(5, 999, generator=generator)).to(dtype).requires_grad_()
    targets = torch.tensor([3, -100, 998, 0, 77])
    torch.nn.functional.cross_entropy(logits, targets).backward()
    operands = {"logits": logits.detach(), "targets": targets, "dout": torch.full((5, 1), 0.25)}
    passes = [
        plumbline.judge(logits.grad, "cross_entropy_backward", rounding=rounding, **operands).ok
        for rounding in ("eager", "log_softmax")
    ]
    assert passes == [dtype == torch.float32, True]


def attention_backward(q, k, v, out, lse, dout, causal):
    group, scale = q.shape[2] // k.shape[2], q.shape[3] ** -0.5
    q, out, dout = (x.float().transpose(1, 2) for x in (q, out, dout))
    keys, values = (x.float().transpose(1, 2).repeat_interleave(group, 1) for x in (k, v))
    p = (q @ keys.mT * scale - lse.mT[..., None]).exp()
    p = p.tril(p.shape[3] - p.shape[2]) if causal else p
    ds = p * (dout @ values.mT - (dout * out).sum(-1, keepdim=True)) * scale
    dk, dv = (x.unflatten(1, (-1, group)).sum(2) for x in (ds.mT @ q, p.mT @ dout))
    return [x.transpose(1, 2).to(k.dtype) for x in (ds @ keys, dk, dv)]


def test_a_python_attention_backward_is_checked():
    kernel = plumbline.kernel("attention_backward", rounding="none")(attention_backward)
    result = plumbline.check(kernel, q_len=9, kv_len=20, dtype="bf16")
    assert result.ok, result
    unsupported = {case["reason"] for case in result.cases if case["status"] == "unsupported"}
    assert "it takes no window" in unsupported


@pytest.mark.parametrize(("direction", "causes"), [(-1, None), (1, ["rope_reversed"])])
def test_a_python_rope_backward_must_turn_back(direction, causes):
    @plumbline.kernel("rope_backward")
    def turn(dout, positions, inv_freq):
        angle = direction * (positions[..., None] * inv_freq)[:, :, None]
        low, high = dout.chunk(2, -1)
        cos, sin = angle.cos(), angle.sin()
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    result = plumbline.check(turn, dtype="fp32", variant="plain", tokens=9, head_dim=16)
    assert result.ok if causes is None else result.failures[0]["causes"] == causes, result
