"""`bench generate` against transformers' `generate`."""

import json
import shutil

import pytest
import tiny_models
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

import plumbline

# Longer than the window, and of other lengths than a chunk.
PROMPTS = [list(range(3, 20)), [40, 41, 42], list(range(50, 60))]
SYSTEM = list(range(70, 83))
NEW = 20
TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>model\n{% endif %}"
)


def listed(ids):
    return ",".join(map(str, ids))


@pytest.fixture
def bench(command, build):
    def run(model, *flags, prompts=PROMPTS, code=0):
        tokens = [f"--tokens={listed(prompt)}" for prompt in prompts]
        common = [f"--model={model}", f"--max-new-tokens={NEW}", "--prefill-chunk=4", *tokens]
        outcome = command("generate", *common, *flags, program=[build / "bin/bench"])
        assert outcome.returncode == code, outcome.stderr
        outcome.tokens = outcome.json and [each["tokens"] for each in outcome.json["sequences"]]
        return outcome

    return run


@pytest.fixture(scope="module")
def sliding(tmp_path_factory):
    return tiny_models.save("qwen2", tmp_path_factory.mktemp("sliding"))


def hf_generate(folder, prompt, **options):
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    options = {"max_new_tokens": NEW, "eos_token_id": None} | options
    output = model.generate(
        torch.tensor([prompt]), return_dict_in_generate=True, output_logits=True, **options
    )
    return output.sequences[0, len(prompt) :].tolist(), torch.cat(output.logits)


@pytest.mark.parametrize("family", ["mistral", "gemma2", "gemma4", "gpt_oss"])
def test_a_batch_has_the_tokens_and_logits_of_transformers(family, bench, tmp_path):
    folder = tiny_models.save(family, tmp_path / family, tie_word_embeddings=False)
    flags = ["--no-roof", "--ignore-eos", "--logits=logits", "--repetition-penalty=1.2"]
    outcome = bench(folder, *flags)
    assert "rings" in outcome.json["cache"]
    for index, prompt in enumerate(PROMPTS):
        tokens, logits = hf_generate(folder, prompt, repetition_penalty=1.2)
        assert outcome.tokens[index] == tokens
        ours = load_file(tmp_path / "logits")[str(index)]
        torch.testing.assert_close(ours, logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["deepseek_v3", "qwen3_next", "qwen3_5_moe"])
def test_latents_and_recurrent_states_are_carried_paged_and_saved(family, bench, tmp_path):
    folder = tiny_models.save(family, tmp_path / family)
    flags = ["--no-roof", "--ignore-eos"]
    assert bench(folder, *flags).tokens == [hf_generate(folder, prompt)[0] for prompt in PROMPTS]
    system = f"--system-tokens={listed(SYSTEM)}"
    saving = bench(folder, *flags, system, "--page-size=8", "--save-cache=cache")
    assert saving.tokens == [hf_generate(folder, SYSTEM + prompt)[0] for prompt in PROMPTS]
    assert bench(folder, *flags, "--load-cache=cache").tokens == saving.tokens


def test_a_recurrent_state_takes_no_drafts(bench, tmp_path):
    folder = tiny_models.save("qwen3_5", tmp_path / "model")
    assert "recurrent" in bench(folder, f"--assistant={folder}", code=2).stderr


def test_rings_are_saved_loaded_and_rewound(sliding, bench, tmp_path):
    flags = ["--no-roof", "--ignore-eos"]
    system = f"--system-tokens={listed(SYSTEM)}"
    saving = bench(sliding, *flags, system, "--save-cache=cache", "--logits=saving")
    assert saving.tokens == [hf_generate(sliding, SYSTEM + prompt)[0] for prompt in PROMPTS]
    saved = load_file(tmp_path / "cache")
    assert [saved[f"{n}.keys"].shape[2] for n in (0, 1)] == [len(SYSTEM), tiny_models.WINDOW]
    bench(sliding, *flags, "--load-cache=cache", "--logits=loading")
    assert (tmp_path / "loading").read_bytes() == (tmp_path / "saving").read_bytes()

    # The same weights with a narrower window agree now and then.
    drafter = tiny_models.save("qwen2", tmp_path / "drafter", sliding_window=4)
    drafting = bench(sliding, *flags, "--load-cache=cache", f"--assistant={drafter}")
    assert drafting.tokens == saving.tokens
    assert 0 < drafting.json["drafts"]["acceptance_rate"] < 1


def test_a_cache_knows_the_weights_of_each_expert(bench, tmp_path):
    folder = tiny_models.save("qwen3_moe", tmp_path / "model")
    saving = bench(folder, "--no-roof", "--system-tokens=1,2,3", "--save-cache=cache")
    assert bench(folder, "--no-roof", "--load-cache=cache").tokens == saving.tokens
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    weights["model.layers.1.mlp.experts.7.up_proj.weight"][-1, -1] += 1
    save_file(weights, folder / "model.safetensors")
    assert "the weights differ" in bench(folder, "--load-cache=cache", code=2).stderr


def test_the_models_generation_config_is_the_default(sliding, bench, tmp_path):
    folder = shutil.copytree(sliding, tmp_path / "model")
    greedy = bench(folder, "--no-roof").tokens
    config = {"do_sample": True, "temperature": 0.7, "top_p": 0.9, "min_p": 0.1}
    (folder / "generation_config.json").write_text(
        json.dumps(config | {"eos_token_id": [95, greedy[0][1]]})
    )
    sampled = bench(folder, "--no-roof", "--ignore-eos", "--seed=3")
    assert sampled.tokens != greedy
    assert sampled.json["sampling"] == {
        "temperature": 0.7,
        "top_k": 50,
        "top_p": 0.9,
        "repetition_penalty": 1,
        "seed": 3,
    }
    assert "ignoring the model's min_p" in sampled.stderr
    first = bench(folder, "--no-roof", "--greedy").json["sequences"][0]
    assert (first["tokens"], first["ended_by"]) == (greedy[0][:2], "eos")


def test_the_report_has_speed_memory_and_the_share_of_the_roof(sliding, bench):
    outcome = bench(sliding)
    report = outcome.json
    assert outcome.stdout.startswith(listed(outcome.tokens[0]) + "\n")
    assert (report["prefill"]["tokens"], report["decode"]["tokens"]) == (30, 3 * (NEW - 1))
    assert report["time_to_first_token_s"] == report["prefill"]["seconds"]
    assert 0 < report["cache_bytes"] < report["peak_memory_bytes"]
    for phase in (report["prefill"], report["decode"]):
        assert phase["tokens_per_s"] == pytest.approx(phase["tokens"] / phase["seconds"])
        for_memory = phase["bytes"] / report["roofs"]["bytes_per_s"]
        for_compute = phase["flops"] / report["roofs"]["flops_per_s"]
        least = phase["roofline_fraction"] * phase["seconds"]
        assert max(for_memory, for_compute) * 0.999 <= least <= for_memory + for_compute


@pytest.mark.parametrize("backend", ["reference", "cuda-emulated"])
def test_other_back_ends_give_the_same_tokens(backend, bench, build, root):
    if backend != "reference" and not list(build.glob("lib/plumbline/*emulated*")):
        pytest.skip("built without the emulator")
    model, prompts = root / "data/fixtures/llama-d64", [[5, 6, 7], [8]]
    flags = ["--no-roof", "--dtype=fp16", "--eos=" + listed(range(0, 96, 3))]
    outcome = bench(model, *flags, f"--backend={backend}", prompts=prompts)
    assert outcome.tokens == bench(model, *flags, prompts=prompts).tokens
    assert (outcome.json["prefill"]["seconds"] is None) == (backend == "cuda-emulated")


def test_steps_that_are_replayed_as_graphs_give_the_same_tokens(bench, build, root):
    if not list(build.glob("lib/plumbline/*emulated*")):
        pytest.skip("built without the emulator")
    model, flags = root / "data/fixtures/llama-d64", ["--no-roof", "--dtype=fp32"]
    outcome = bench(model, *flags, "--backend=cuda-emulated", prompts=[[5, 6, 7]])
    assert len(outcome.tokens[0]) > 7  # steps 3, 5, 6 and 7 are replays
    assert outcome.tokens == bench(model, *flags, prompts=[[5, 6, 7]]).tokens


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--temperature=nan"], "--temperature"),
        (["--greedy", "--top-k=3"], "excludes"),
        (["--draft-tokens=2"], "--assistant"),
        (["--backend=cpu,reference"], "one back end"),
        (["--load-cache=absent"], "absent"),
    ],
)
def test_bad_flags_are_named(flags, message, sliding, bench):
    assert message in bench(sliding, *flags, code=2).stderr


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A model with a byte-level tokenizer, so that a character may span tokens."""
    folder = tiny_models.save("llama", tmp_path_factory.mktemp("chat"), vocab_size=259)
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"]
    core = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [("Ċ", "Ċ")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<turn>", "<end>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    return folder, tokenizer


def test_text_goes_through_the_chat_template_and_is_streamed(chat, tmp_path):
    folder, tokenizer = chat
    prompts, pieces = ["Grüße", "\nnew line"], [[], []]
    options = {"max_new_tokens": NEW, "ignore_eos": True, "no_roof": True}
    report = plumbline.generate(
        folder,
        prompts,
        system="Be kind.",
        save_cache=tmp_path / "cache",
        on_text=lambda sequence, piece: pieces[sequence].append(piece),
        **options,
    )
    for prompt, sequence, streamed in zip(prompts, report["sequences"], pieces, strict=True):
        text = f"<turn>system\nBe kind.<end><turn>user\n{prompt}<end><turn>model\n"
        tokens, _ = hf_generate(folder, tokenizer(text)["input_ids"])
        assert sequence["tokens"] == tokens
        assert sequence["text"] == tokenizer.decode(tokens, skip_special_tokens=True)
        assert "".join(streamed) == sequence["text"]
    assert sum(map(len, pieces)) > 2

    loaded = plumbline.generate(folder, prompts, load_cache=tmp_path / "cache", **options)
    assert loaded["sequences"] == report["sequences"]
    with pytest.raises(plumbline.InputError, match="another system prompt"):
        plumbline.generate(folder, "Hi", system="Be rude.", load_cache=tmp_path / "cache")


def test_the_command_prints_the_text_alone(chat, command):
    folder, tokenizer = chat
    flags = ["--max-new-tokens", NEW, "--ignore-eos", "--no-roof"]
    outcome = command("generate", "--model", folder, "--raw", "--prompt", "Once", *flags)
    tokens, _ = hf_generate(folder, tokenizer("Once")["input_ids"])
    assert outcome.json["sequences"][0]["tokens"] == tokens
    text = tokenizer.decode(tokens, skip_special_tokens=True) + "\n"
    assert outcome.stdout.splitlines() == text.splitlines()
    assert "tokens/s" in outcome.stderr
