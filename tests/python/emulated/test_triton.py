import linecache
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import plumbline

ARCHITECTURES = ["80", "90a"]


@triton.jit
def doubled(x, out, count, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    value = tl.load(x + at, mask=inside | (FAULT == "unmasked_load"))  # unmasked_load
    if FAULT == "failed_assertion":
        tl.device_assert(value < 0, "negative")  # failed_assertion
    while (FAULT == "endless_loop") & (count != 1):  # endless_loop
        count = count // 3 * 2
    tl.store(out + at, 2 * value, mask=inside | (FAULT == "unmasked_store"))  # unmasked_store


@triton.jit
def last_row(table, out, row, stride, FAULTY: tl.constexpr):
    offset = row * stride if FAULTY else row.to(tl.int64) * stride
    tl.store(out, tl.load(table + offset))  # offset_of_32_bits


@triton.jit
def shifted(x, out, shift):
    at = tl.max_contiguous(tl.multiple_of(shift + tl.arange(0, 512), 512), 512)
    tl.store(out + tl.arange(0, 512), tl.load(x + at))  # false_alignment


def assert_reported(launch, mark, text):
    with pytest.raises(RuntimeError, match=text) as raised:
        launch()
    file, line = re.match(r"(.+?):(\d+): ", str(raised.value)).groups()
    assert file == __file__ and linecache.getline(file, int(line)).endswith(f"# {mark}\n")


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("unmasked_load", "4 bytes at offset 4000 of x, which has 4000"),
        ("unmasked_store", "of out, which has 4000"),
        ("failed_assertion", "negative"),
        ("endless_loop", "endless loop"),
    ],
)
def test_a_fault_is_reported_at_its_line(fault, text, monkeypatch):
    monkeypatch.setenv("PLUMBLINE_EMULATOR_STEPS", "1e5")
    x, out = torch.rand(1000), torch.zeros(1000)
    with plumbline.emulate():
        assert_reported(lambda: doubled[(8,)](x, out, 1000, fault, 128, debug=True), fault, text)
        doubled[(8,)](x, out.zero_(), 1000, "", 128)
    assert torch.equal(out, 2 * x)


def test_an_offset_of_32_bits_and_a_false_alignment():
    table, out = torch.empty(2**31 + 1, dtype=torch.int8), torch.zeros(1, dtype=torch.int8)
    table[-1] = 7
    x, copy = torch.rand(1024), torch.zeros(512)
    with plumbline.emulate("80"):
        wrapped = lambda: last_row[(1,)](table, out, 2**16, 2**15, True)  # noqa: E731
        assert_reported(wrapped, "offset_of_32_bits", "a 32-bit offset may have wrapped")
        last_row[(1,)](table, out, 2**16, 2**15, False)
        assert_reported(lambda: shifted[(1,)](x, copy, 3), "false_alignment", "misaligned")
        shifted[(1,)](x, copy, 512)
    assert out.item() == 7 and torch.equal(copy, x[512:])


@triton.jit
def product(a, b, out, depth, N: tl.constexpr, K: tl.constexpr):
    """a and b are [N, depth]."""
    rows, columns = tl.arange(0, N)[:, None], tl.arange(0, K)[None, :]
    sums = tl.zeros([N, N], out.dtype.element_ty)
    for first in range(0, depth, K):
        at = rows * depth + first + columns
        sums = tl.dot(tl.load(a + at), tl.load(b + at).T, sums, out_dtype=out.dtype.element_ty)
    tl.store(out + rows * N + tl.arange(0, N)[None, :], sums)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "float8_e5m2"])
def test_products_of_small_integers_are_exact(arch, dtype):
    a, b = torch.randint(-4, 5, (2, 64, 256)).to(getattr(torch, dtype))
    out = torch.zeros(64, 64, dtype=torch.int32 if dtype == "int8" else torch.float32)
    with plumbline.emulate(arch) as run:
        product[(1,)](a, b, out, 256, 64, 64)
    assert torch.equal(out.float(), a.float() @ b.float().T)
    (counts,) = run.counts
    assert counts["tensor_flops"] == 2 * 64 * 64 * 256
    assert counts["global_bytes"] == counts["distinct_bytes"] == 2 * a.nbytes + out.nbytes
    assert 16 < counts["registers"] < 256 and 0 < counts["occupancy"] < 1
    assert re.search(r"product +1 +1 ", str(run))


def test_fp8_on_mma_and_the_narrow_adder_of_wgmma():
    """Hopper's wgmma keeps 14 bits of an fp8 product's sum, and its mma keeps all."""
    a = torch.full((64, 32), 2.0**-4)
    a[:, 0] = 16
    a = a.to(torch.float8_e4m3fn)
    narrow, wide = torch.zeros(64, 64), torch.zeros(32, 32)
    with plumbline.emulate("90a"):
        product[(1,)](a, a, narrow, 32, 64, 32)
        product[(1,)](a, a, wide, 32, 32, 32)
    assert narrow.unique().tolist() == [256] and wide.unique().tolist() == [256 + 31 / 256]


@triton.jit
def described_product(a, b, out, size, N: tl.constexpr):
    sums = tl.zeros([N, N], tl.float32)
    row, column = tl.program_id(0) * N, tl.program_id(1) * N
    for first in range(0, size, N):
        sums = tl.dot(a.load([row, first]), b.load([first, column]), sums)
    own = tl.make_tensor_descriptor(out, [size, size], [size, 1], [N, N])
    own.store([row, column], sums.to(tl.bfloat16))


@pytest.mark.parametrize(("arch", "blocks"), [("80", 1), ("90a", 1), ("90a", 2)])
def test_tensor_descriptors_and_clusters_under_the_judge(arch, blocks):
    a, b, out = torch.randn(3, 144, 144).bfloat16()
    described = [TensorDescriptor.from_tensor(each, [128, 128]) for each in (a, b)]
    with plumbline.emulate(arch):
        described_product[(2, 2)](*described, out, 144, 128, num_ctas=blocks, num_stages=2)
    plumbline.assert_matches(out, torch.matmul, a, b)


@triton.jit
def gathered(addresses, out, factor):
    row = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.atomic_add(out + tl.arange(0, 8), factor * tl.load(row + tl.arange(0, 8)))


def test_a_table_of_pointers():
    rows, out = [torch.ones(8), torch.arange(8.0), torch.ones(7)], torch.zeros(8)
    addresses = torch.tensor([row.data_ptr() for row in rows])
    with plumbline.emulate():
        gathered[(2,)](addresses, out, 0.5)
        assert torch.equal(out, (rows[0] + rows[1]) / 2)
        with pytest.raises(RuntimeError, match=r"is not a device address \(block 2"):
            gathered[(3,)](addresses, out, 0.5)


def test_autotuning_runs_every_config_and_leaves_no_choice_behind(monkeypatch):
    def tuned(*faults):
        configs = [triton.Config({"FAULT": fault, "BLOCK": 128}) for fault in faults]
        return triton.autotune(configs, key=["count"], cache_results=True)(doubled)

    x, out, honest = torch.rand(100), torch.zeros(100), tuned("", "none")
    with plumbline.emulate() as run:
        honest[(1,)](x, out, 100)
        assert torch.equal(out, 2 * x) and run.counts[0]["launches"] == 1
        with pytest.raises(RuntimeError, match="overrun"):
            tuned("", "unmasked_load")[(1,)](x, out, 100)
        monkeypatch.setenv("PLUMBLINE_EMULATOR_CONFIGS", "1")
        tuned("", "unmasked_load")[(1,)](x, out, 100)
    assert not honest.cache


@triton.jit
def video_minimum(out):
    value = tl.inline_asm_elementwise(
        "vmin.u32.u32.u32 $0, $1, $1;", "=r,r", [tl.arange(0, 32)], tl.int32, True, 1
    )
    tl.store(out + tl.arange(0, 32), value)


def test_what_cannot_run_is_refused_by_name(monkeypatch):
    out = torch.zeros(32, dtype=torch.int32)
    with plumbline.emulate(), pytest.raises(NotImplementedError, match=r"vmin\.u32\.u32\.u32"):
        video_minimum[(1,)](out)
    assert not out.any()
    with pytest.raises(plumbline.InputError, match="'100'"), plumbline.emulate("100"):
        pass
    monkeypatch.setattr(triton, "__version__", "3.2.0")
    with pytest.raises(plumbline.InputError, match=r"not 3\.2\.0"), plumbline.emulate():
        pass


@triton.jit
def gated(gates, ups, out, gate_stride, up_stride, out_stride, width, UNMASKED: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * 256 + tl.arange(0, 256)
    g = tl.load(gates + row * gate_stride + at, mask=(at < width) | UNMASKED).to(tl.float32)
    u = tl.load(ups + row * up_stride + at, mask=at < width)
    tl.store(out + row * out_stride + at, g * tl.sigmoid(g) * u, mask=at < width)


def gating(unmasked):
    @plumbline.kernel("gated_activation", name="gate", device="cuda-emulated")
    def kernel(gate, up, out):
        grid = (gate.shape[0], triton.cdiv(gate.shape[1], 256))
        strides = (each.stride(0) for each in (gate, up, out))
        gated[grid](gate, up, out, *strides, gate.shape[1], unmasked)

    return kernel


def test_check_and_sweep():
    assert plumbline.check(gating(False), dtype="bf16").ok
    assert "global memory overrun" in str(plumbline.check(gating(True), dtype="bf16"))
    with plumbline.emulate("80"):
        (case,) = plumbline.sweep(
            gating(False), "decoder_layer", dtype="bf16", batch=1, q_len=1, kv_len=4, hidden=64,
            intermediate=256, heads=2, kv_heads=1, head_dim=32,
        )  # fmt: skip
    assert (case["status"], case["device"], case["median_s"]) == ("passed", "emulated sm_80", None)
    assert [counts["kernel"] for counts in case["counts"]] == ["gated"]


def test_the_guides_kernel_under_check_and_verify(command, root):
    plugin = ["--plugin", root / "examples/triton_attention/attention.py", "--emulate"]
    plugin += ["--backend", "flash"]
    done = command(
        "check", "--suite", "gqa_decode", "--set", "dtype=bf16", "--shard", "1/5", *plugin
    )
    assert done.returncode == 0, done.stdout + done.stderr
    model = root / "data/fixtures/llama-d64"
    done = command("verify", "--model", model, "--dump", model / "bf16.h5", *plugin)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "cases",
    [
        ["90a", "rms_norm", "group_norm", "cross_entropy", "rope", "parallel_attention"],
        ["80", "recurrent_gla", "recurrent_gated_delta_rule"],
    ],
)
def test_a_sample_of_other_peoples_kernels(cases, build, monkeypatch):
    """In a process of its own, since these libraries patch Triton as they are imported."""
    monkeypatch.setenv("PYTHONPATH", str(build / "python"))
    monkeypatch.setenv("PLUMBLINE_EMULATOR_CONFIGS", "1")
    script = Path(__file__).with_name("triton_libraries.py")
    subprocess.run([sys.executable, script, *cases], check=True)
