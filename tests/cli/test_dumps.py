"""Dumps as users save them: what `verify` and `diff` make of each."""

import json
import re
import sqlite3

import h5py
import ml_dtypes
import numpy as np
import pytest
from bench_helpers import MODEL, bench
from dump_helpers import INPUTS, arrays_of, in_steps, saved, verify, with_noise

HEADS, HEAD_DIM = 6, json.loads((MODEL / "config.json").read_text())["head_dim"]


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump.h5"


@pytest.fixture
def prefill():
    return in_steps(arrays_of(), 0)


def test_coverage_is_stated_and_can_be_demanded(dump):
    saved(dump, arrays_of(keep=r"layers\.[01]$"))
    done = verify(dump, "--min-coverage", "0.01")
    coverage = done.json["coverage"]
    assert coverage["judged"] == 8 and "in 2 of its 3 layers" in done.stdout
    assert coverage["share"] == 8 / (8 + coverage["unchecked"])
    assert "NOT JUDGED" in verify(dump, "--min-coverage", "1", code=2).stdout
    verify(saved(dump, arrays_of()), "--min-coverage", "100%")
    assert "not a share" in verify(dump, "--min-coverage", "90", code=2).stderr


def test_every_skipped_name_is_listed(dump, prefill):
    row = prefill["steps/0/model.norm"]
    odd = [f"steps/0/extra_{letter}" for letter in "abcdefghijklmnop"]
    odd += ["steps/0/model/layers/0/mlp", "activations/logits"]
    early = "steps/0/model.layers.0.mlp"
    done = verify(saved(dump, prefill | dict.fromkeys(odd, row) | {early: row[:, -1:]}))
    names = [name.removeprefix("steps/0/") for name in [*odd, f"{early} (last token only)"]]
    assert done.json["unknown_tensors"] == sorted(names)
    assert all(name in done.stdout for name in names)


@pytest.mark.parametrize(
    ("keep", "cut", "basis"),
    [
        (".*", "lm_head", "op"),
        (".*", r"lm_head|model\.norm|layers\.2($|\.mlp|\.post)", "op"),
        ("lm_head", "lm_head", "span"),
    ],
)
def test_logits_of_the_last_token_are_judged(dump, keep, cut, basis):
    arrays = {n: v[:, -1] if re.search(cut, n) else v for n, v in arrays_of(keep=keep).items()}
    report = verify(saved(dump, arrays)).json
    logits = [t for t in report["tensors"] if t["tensor"] == "lm_head" and t["side"] == "dump"]
    assert [(t["status"], t["basis"]) for t in logits] == [("passed", basis)] * 4
    assert report["unknown_tensors"] == []
    bench("diff", MODEL / "bf16.h5", dump)

    arrays["steps/0/lm_head"][0] = with_noise(arrays["steps/0/lm_head"][0])
    first = verify(saved(dump, arrays), code=1).json["first"]
    assert (first["step"], first["tensor"]) == (0, "lm_head")
    assert first["worst"]["token"] == arrays["steps/0/input_ids"].shape[1] - 1
    assert "diverge at lm_head" in bench("diff", MODEL / "bf16.h5", dump, code=1).stdout


def test_a_missing_step_is_named(dump):
    assert "step 2 is missing" in verify(saved(dump, in_steps(arrays_of(), 0, 1, 3)), code=2).stderr
    assert "step 2\n" in bench("diff", MODEL / "bf16.h5", dump).stdout
    done = verify(saved(dump, in_steps(arrays_of(), 2, 3)), code=1)
    assert "a step is missing from the dump" in done.stdout


def test_diff_names_the_steps_that_one_dump_lacks(dump, prefill):
    assert (
        "Missing from B, and so not compared: steps 1, 2, 3"
        in bench("diff", MODEL / "bf16.h5", saved(dump, prefill)).stdout
    )
    report = json.loads(bench("diff", dump, MODEL / "bf16.h5", "--json", "/dev/stdout").stdout)
    assert (report["steps_only_in_a"], report["steps_only_in_b"]) == ([], [1, 2, 3])


def test_diff_has_a_ceiling_for_a_difference_that_grows_slowly(dump):
    arrays = arrays_of(keep=r"layers\.\d$")
    for layer, level in enumerate([0.02, 0.06, 0.2]):
        name = f"steps/0/model.layers.{layer}"
        arrays[name] = with_noise(arrays[name], level)
    said = bench("diff", MODEL / "bf16.h5", saved(dump, arrays), code=1).stdout
    assert "diverge at model.layers.2, step 0" in said and "may grow to" in said


def test_the_last_hidden_state_is_read_as_the_final_norm(dump):
    whole = arrays_of()
    arrays = arrays_of(keep=r"embed|layers\.\d$")
    for step in range(4):
        arrays[f"steps/{step}/model.layers.2"] = whole[f"steps/{step}/model.norm"]
    assert "Read model.layers.2 as model.norm" in verify(saved(dump, arrays)).stdout

    # Beside a right final norm, a wrong last layer stays wrong.
    whole["steps/0/model.layers.2"] *= 2
    assert verify(saved(dump, whole), code=1).json["first"]["tensor"] == "model.layers.2"


@pytest.mark.parametrize("tokens", [HEADS - 1, HEADS])
def test_heads_may_come_before_tokens(dump, prefill, tokens):
    arrays = {name: values[:1, :tokens] for name, values in prefill.items()}
    for name, values in arrays.items():
        if name.endswith(("_rope", "sdpa")):
            by_head = values.reshape(1, tokens, -1, HEAD_DIM)
            arrays[name] = by_head.swapaxes(1, 2) if name.endswith("_rope") else by_head
    assert verify(saved(dump, arrays)).json["coverage"]["share"] == 1
    arrays["steps/0/model.layers.1.self_attn.q_rope"] *= 2
    verify(saved(dump, arrays), code=1)


def test_a_wrong_dtype_label_is_named(dump):
    said = verify(saved(dump, arrays_of("fp32"), "bfloat16"), code=2).stderr
    assert "says bf16, but it is a right run in fp32" in said
    said = verify(saved(dump, arrays_of("bf16"), "float32"), code=1).stdout
    assert "says fp32, but it is a right run in bf16" in said


def test_transformers_own_mask_and_positions_are_read(dump, prefill):
    arrays = arrays_of()
    expected = verify(saved(dump, arrays)).json["tensors"]
    for step in (1, 2, 3):
        masks = [arrays[f"steps/{each}/attention_mask"] for each in (step - 1, step)]
        arrays[f"steps/{step}/attention_mask"] = np.concatenate(masks, axis=1)
    assert verify(saved(dump, arrays)).json["tensors"] == expected

    twice = {name: np.repeat(values[:1], 2, axis=0) for name, values in prefill.items()}
    verify(saved(dump, twice | {"steps/0/position_ids": twice["steps/0/position_ids"][:1]}))


@pytest.mark.parametrize("container", ["h5", "npz", "compressed npz"])
def test_bf16_of_ml_dtypes_and_a_list_for_rounding(tmp_path, dump, prefill, container):
    arrays = {
        n: v if n.endswith(INPUTS) else v.astype(ml_dtypes.bfloat16) for n, v in prefill.items()
    }

    def written(rounding):
        if container == "h5":
            return saved(dump, arrays, "BF16", rounding=rounding)
        save = np.savez if container == "npz" else np.savez_compressed
        attributes = {"format": "plumbline-dump", "version": 1, "dtype": "torch.bfloat16"}
        save(tmp_path / "dump.npz", rounding=rounding, **attributes, **arrays)
        return tmp_path / "dump.npz"

    ours = verify(written(["fused", "eager"])).json["tensors"]
    assert (
        ours
        == verify(saved(tmp_path / "plain.h5", prefill, rounding="fused, eager")).json["tensors"]
    )
    verify(written(["none"]), code=1)
    assert "unknown rounding 'eagre'" in verify(written(["fused", "eagre"]), code=2).stderr


def test_an_npz_without_attributes_says_how_to_add_them(tmp_path, prefill):
    np.savez(tmp_path / "dump.npz", **prefill)
    assert "numpy.savez(file, format=" in verify(tmp_path / "dump.npz", code=2).stderr


def test_an_hdf5_file_that_is_open_or_too_new_is_not_called_damaged(dump, prefill):
    with h5py.File(saved(dump, prefill), "a"):
        assert "open for writing" in verify(dump, code=2).stderr

    # Whether this is too new depends on the two libraries.
    with h5py.File(dump, "w", libver="latest") as file:
        file.attrs.update(format="plumbline-dump", version=1, dtype="bfloat16")
        for name, values in prefill.items():
            file.create_dataset(name, data=values, compression="gzip")
    done = bench("diff", dump, dump, code=None)
    assert done.returncode == 0 or "too new" in done.stderr


def test_unknown_keys_of_a_name_map_are_named(tmp_path, dump, prefill):
    (tmp_path / "names.json").write_text('{"version": 1, "names": {}, "interleave": []}')
    done = verify(saved(dump, prefill), "--names", tmp_path / "names.json")
    assert "unknown key 'interleave'; the nearest is 'interleaved'" in done.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare dump.h5 dump.h5", "it is an HDF5 file, not a result"),
        ("compare verdict.json verdict.json", "the result of `verify`"),
        ("merge runs.db", "it is an SQLite database"),
        ("report page.html", "it is an HTML page"),
        ("history dump.h5", "it is an HDF5 file"),
        ("list --suite dump.h5", "it is an HDF5 file, not a suite"),
        ("verify --model dump.h5 --dump dump.h5", "it is an HDF5 file, not a model's folder"),
        ("verify --model model --dump verdict.json", "it is a JSON file, not a dump"),
        ("verify --model model --dump model", "a model's folder, not a dump"),
        ("verify --model model --dump dump.h5 --names dump.h5", "not a name map"),
        ("generate --model model --tokens @dump.h5", "not a list of token ids"),
    ],
)
def test_the_wrong_kind_of_file_is_named(tmp_path, dump, line, message):
    dump.symlink_to(MODEL / "bf16.h5")
    (tmp_path / "model").symlink_to(MODEL)
    (tmp_path / "verdict.json").write_text('{"plumbline_version": 1, "dump": "dump.h5"}')
    (tmp_path / "page.html").write_text("<!DOCTYPE html>")
    sqlite3.connect(tmp_path / "runs.db").execute("CREATE TABLE runs (id)")
    assert message in bench(*line.split(), code=2, cwd=tmp_path).stderr


def test_a_dumps_text_cannot_steer_a_terminal_or_break_a_page(tmp_path, dump, prefill):
    said = verify(saved(dump, prefill, "x\x1b[31m\x9b\nPASS"), code=2).stderr
    assert said.count("\n") == 1 and said.strip().isprintable()
    verify(saved(dump, prefill, producer=np.bytes_(b"caf\xe9")), "--out", tmp_path)
    assert "caf\ufffd" in (tmp_path / "verify.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("level", [0, 0.5])
def test_report_draws_a_verify_result_again(tmp_path, dump, level):
    arrays = arrays_of()
    name = "steps/1/model.layers.1.self_attn.sdpa"
    arrays[name] = with_noise(arrays[name], level)
    first, again = tmp_path / "first", tmp_path / "again"
    done = verify(saved(dump, arrays), "--out", first, code=1 if level else 0)
    assert bench("report", first, "--out", again).stdout == done.stdout
    for page in ("verify.html", "verify.json"):
        assert (again / page).read_text() == (first / page).read_text()
