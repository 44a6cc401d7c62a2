"""Gemma 4's assistant: its dumps, faults planted in it, and drafting with it."""

import json
import shutil

import h5py
import pytest
import tiny_assistant
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM
from transformers.generation.candidate_generator import SinglePositionMultiTokenCandidateGenerator

import plumbline

PROMPTS = [[3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9], [2, 7, 1, 8]]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assistant")
    return {
        "target": tiny_assistant.save_target(folder / "target"),
        "dense": tiny_assistant.save_assistant(folder / "dense", ordered=False),
        "ordered": tiny_assistant.save_assistant(folder / "ordered", ordered=True),
    }


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("kind", "logits"), [("dense", "lm_head"), ("ordered", "masked_embedding")]
)
def test_three_draft_steps_verify(kind, logits, dtype, folders, bench, tmp_path):
    dump = tmp_path / "dump.h5"
    plumbline.export(folders["target"], PROMPTS, dump, assistant=folders[kind], dtype=dtype)
    report = bench("verify", "--model", folders[kind], "--dump", dump, "--out", tmp_path).json
    assert (report["first"], report["unknown_tensors"]) == (None, [])
    assert {check["status"] for check in report["tensors"]} == {"passed"}
    of_logits = [c for c in report["tensors"] if (c["tensor"], c["side"]) == (logits, "dump")]
    assert [(c["step"], c["basis"]) for c in of_logits] == [(1, "op"), (2, "op"), (3, "op")]
    assert any(check["basis"] == "chained" for check in report["tensors"])


def narrow_the_window(assistant):
    """To the target's W keys, which is what a port would naturally do."""
    assistant.config.text_config.sliding_window -= 1


def ignore_the_ordering(assistant):
    assistant.masked_embedding.token_ordering.copy_(torch.arange(tiny_assistant.VOCAB))


def take_another_cluster(assistant):
    assistant.masked_embedding.centroid_intermediate_top_k += 1


def advance_the_position(assistant):
    steps = iter(range(3))

    def advance(_module, args, kwargs):
        return args, kwargs | {"position_ids": kwargs["position_ids"] + next(steps)}

    assistant.model.register_forward_pre_hook(advance, with_kwargs=True)


def swap_the_halves(assistant):
    assistant.pre_projection.register_forward_pre_hook(
        lambda _module, args: args[0].roll(assistant.backbone_hidden_size, -1)
    )


@pytest.mark.parametrize(
    ("plant", "step", "tensor", "cause"),
    [
        (narrow_the_window, 1, "model.layers.0.self_attn.sdpa", "sliding_window"),
        (advance_the_position, 2, "model.layers.0.self_attn.q_rope", "rope_position_offset"),
        (ignore_the_ordering, 1, "masked_embedding", "token_ordering_ignored"),
        (take_another_cluster, 1, "masked_embedding", None),
        (swap_the_halves, 1, "pre_projection", None),
    ],
)
def test_a_planted_fault_is_located(plant, step, tensor, cause, folders, bench, tmp_path):
    assistant = load(folders["ordered"])
    plant(assistant)
    plumbline.export(folders["target"], PROMPTS, tmp_path / "dump.h5", assistant=assistant)
    outcome = bench("verify", "--model", folders["ordered"], "--dump", "dump.h5", "--out", ".")
    first = outcome.json["first"]
    assert (outcome.returncode, first["step"], first["tensor"]) == (1, step, tensor)
    assert first["side"] == "dump"
    assert first["causes"][:1] == ([cause] if cause else [])


def test_a_dump_without_the_targets_cache_is_refused(folders, bench, tmp_path):
    plumbline.export(folders["target"], PROMPTS, tmp_path / "dump.h5", assistant=folders["dense"])
    with h5py.File(tmp_path / "dump.h5", "r+") as dump:
        del dump["steps/0/shared_kv.full_attention.v"]
    outcome = bench("verify", "--model", folders["dense"], "--dump", "dump.h5")
    assert outcome.returncode == 2
    assert "step 0 has no shared_kv.full_attention.v" in outcome.stderr


def hf_drafts(target, assistant, tokens, count):
    """Those of transformers' own drafter, once the target has run all tokens but the last."""
    assistant.generation_config.num_assistant_tokens = count
    target.generation_config.max_length = 1000
    drafter = SinglePositionMultiTokenCandidateGenerator(
        assistant, target.get_input_embeddings(), target.generation_config
    )
    ids = torch.tensor([tokens])
    with torch.no_grad():
        outputs = target(input_ids=ids[:, :-1], **drafter.model_kwargs_overrides)
    return drafter.get_candidates(ids, {}, outputs, False, 0)[0][0, len(tokens) :].tolist()


def generate(bench, folders, prompts, *flags):
    tokens = [f"--tokens={prompt}" for prompt in prompts]
    common = ["--model", folders["target"], "--max-new-tokens=40", "--prefill-chunk=2", "--no-roof"]
    return bench("generate", *common, *tokens, *flags)


@pytest.mark.parametrize("kind", ["dense", "ordered"])
def test_the_drafts_are_transformers_and_change_no_token(kind, folders, bench):
    plain = generate(bench, folders, PROMPTS).json["sequences"]
    flags = ["--assistant", folders[kind], "--draft-tokens=3"]
    batch = generate(bench, folders, PROMPTS, *flags).json["sequences"]
    assert [each["tokens"] for each in batch] == [each["tokens"] for each in plain]

    report = generate(bench, folders, PROMPTS[1:], *flags).json
    sequence = report["sequences"][0]
    assert sequence["tokens"] == plain[1]["tokens"]
    assert sequence["drafts"][0] == batch[1]["drafts"][0]
    assert "rings" in report["cache"]
    assert 0 < report["drafts"]["accepted"] < report["drafts"]["drafted"]

    target, assistant = load(folders["target"]), load(folders[kind])
    made = 1
    for drafts in sequence["drafts"]:
        known = PROMPTS[1] + sequence["tokens"][:made]
        assert drafts == hf_drafts(target, assistant, known, len(drafts))
        right = [a == b for a, b in zip(drafts, sequence["tokens"][made:], strict=False)]
        made += [*right, False].index(False) + 1
    assert made >= 40


def test_an_assistant_of_another_model_is_refused(folders, bench, tmp_path):
    other = tiny_assistant.save_assistant(tmp_path / "other", False, global_head_dim=16)
    outcome = generate(bench, folders, PROMPTS, "--assistant", other)
    assert outcome.returncode == 2
    assert "its full_attention has 2 KV heads of 16, the model's 2 KV heads of 32" in outcome.stderr
    outcome = bench("generate", "--model", other, "--tokens", "1")
    assert (outcome.returncode, "is an assistant" in outcome.stderr) == (2, True)


def test_a_broken_assistant_is_refused_by_name(folders, bench, tmp_path):
    folder = shutil.copytree(folders["ordered"], tmp_path / "broken")
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    weights["masked_embedding.token_ordering"][3] = tiny_assistant.VOCAB
    save_file(weights, folder / "model.safetensors")
    outcome = generate(bench, folders, PROMPTS, "--assistant", folder)
    assert outcome.returncode == 2
    assert "token_ordering' must be 16 integers from 0 to 15" in outcome.stderr

    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_centroids": 5}))
    outcome = generate(bench, folders, PROMPTS, "--assistant", folder)
    assert (outcome.returncode, "num_centroids: must divide" in outcome.stderr) == (2, True)
