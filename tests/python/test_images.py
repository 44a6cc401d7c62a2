"""Images in Gemma 3, T5Gemma 2, and embeddings as the input, against transformers."""

import copy
import json

import h5py
import numpy as np
import pytest
import tiny_models
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.gemma3 import modeling_gemma3
from transformers.models.t5gemma2 import modeling_t5gemma2

import plumbline

BEGIN, END, IMAGE = 93, 94, 95
PICTURE = [BEGIN, *[IMAGE] * 4, END]
PROMPTS = [[2, 7, *PICTURE, 11, 12, *PICTURE, 13], [2, 30, 31, 32, *PICTURE, 33]]
PIXELS = torch.randn(3, 3, 24, 24, generator=torch.Generator().manual_seed(0))
ANSWERS = torch.tensor([[2, 5, 6, END, 8, 9, 10, 11, 12], [2, 50, 51, 52, 53, 54, 55, 56, 57]])
VISION = {
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 24,
    "patch_size": 4,
    "vision_use_head": False,
}
TOWERS = {"vision_config": VISION, "mm_tokens_per_image": 4}
MARKS = {"boi_token_index": BEGIN, "eoi_token_index": END}
TEXT = tiny_models.GEMMA3
CONFIGS = {
    "gemma3": {"text_config": TEXT, **TOWERS, **MARKS},
    "t5gemma2": {
        "encoder": {"text_config": TEXT, **TOWERS, **MARKS},
        "decoder": TEXT | {"num_key_value_heads": 3, "final_logit_softcapping": 3.0},
    },
}
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
ENCODER, DECODER = "model.encoder.text_model.", "model.decoder."


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    models = tmp_path_factory.mktemp("images")
    for kind, settings in CONFIGS.items():
        config = transformers.AutoConfig.for_model(
            kind, **copy.deepcopy(settings), image_token_index=IMAGE
        )
        model = transformers.AutoModelForImageTextToText.from_config(config)
        tiny_models.randomise(model)
        model.save_pretrained(models / kind)
    return models


@pytest.fixture
def load(folders):
    return lambda kind, dtype=torch.float32: (
        transformers.AutoModelForImageTextToText.from_pretrained(
            folders / kind, dtype=dtype, attn_implementation="eager"
        )
    )


@pytest.fixture
def verify(bench, folders, tmp_path):
    def run(model, call, *flags, **options):
        with torch.no_grad(), plumbline.record(model, tmp_path / "dump.h5", **options):
            call(model)
        return again(model, *flags)

    def again(model, *flags):
        folder = folders / model.config.model_type
        return bench("verify", "--model", folder, "--dump=dump.h5", *flags)

    run.again = again
    return run


def inputs_of(model):
    """Gemma 3 pads on the left, and T5Gemma 2 on the right."""
    pads = [0] * (len(PROMPTS[0]) - len(PROMPTS[1]))
    left = not model.config.is_encoder_decoder
    ids = torch.tensor([PROMPTS[0], pads + PROMPTS[1] if left else PROMPTS[1] + pads])
    inputs = {"input_ids": ids, "attention_mask": (ids > 0).long()}
    inputs["pixel_values"] = PIXELS.to(model.dtype)
    return inputs | ({"token_type_ids": (ids == IMAGE).long()} if left else {})


def forward(model, **changes):
    answers = {"decoder_input_ids": ANSWERS} if model.config.is_encoder_decoder else {}
    return model(**inputs_of(model) | answers | changes)


def generate(model, tokens=9, **changes):
    return model.generate(
        **inputs_of(model) | changes,
        max_new_tokens=tokens,
        eos_token_id=None,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )


def assert_passes(outcome):
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("call", [forward, generate])
@pytest.mark.parametrize("kind", CONFIGS)
def test_every_stage_of_an_honest_recording_passes(load, verify, tmp_path, kind, call, dtype):
    outcome = verify(load(kind, dtype), call, "--min-coverage=1", "--out=page")
    assert_passes(outcome)
    assert "layers.1: " in (tmp_path / "page/verify.html").read_text()  # a point of the drift
    for side in ("dump", "backend"):
        judged = " ".join(t["tensor"] for t in outcome.json["tensors"] if t["side"] == side)
        assert "vision_tower.encoder.layers.1.mlp.fc2" in judged and "avg_pool" in judged
        assert ("layers.1.self_attn.k_norm'" in judged) == (kind == "t5gemma2")


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_cuda_kernels_run_every_stage(load, verify, kind):
    flags = ["--backend=cuda-emulated", "--cuda-arch=80"]
    assert_passes(verify(load(kind, torch.bfloat16), lambda model: generate(model, 2), *flags))


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("kind", CONFIGS)
def test_the_logits_alone_are_judged_through_all_stages(load, verify, kind, dtype):
    model = load(kind, dtype)
    assert_passes(verify(model, forward, "--isolated-only", names="lm_head.*"))
    projector = next(m for name, m in model.named_modules() if name.endswith("modal_projector"))
    projector.register_forward_hook(lambda *hooked: hooked[-1].flip(0))
    first = verify(model, forward, "--isolated-only", names="lm_head.*").json["first"]
    assert first["tensor"].startswith("lm_head")


@pytest.mark.parametrize(
    "changes",
    [
        {"decoder_input_ids": ANSWERS[:, :6]},  # as many tokens as heads
        {"decoder_input_ids": ANSWERS.repeat(1, 2)[:, :17]},  # as many as the encoder has
        {"decoder_input_ids": None, "labels": ANSWERS.masked_fill(ANSWERS > 55, -100)},
        {"decoder_attention_mask": (ANSWERS < 56).long()},
        {"input_ids": ANSWERS[:, :6], "attention_mask": None, "pixel_values": None},
        {"input_ids": None, "inputs_embeds": PIXELS.view(2, -1, 72)[:, :17], "pixel_values": None},
    ],
    ids=["square", "equal", "labels", "padded", "text", "embeddings"],
)
def test_other_ways_to_call_an_encoder_decoder(load, verify, changes):
    outcome = verify(load("t5gemma2"), lambda model: forward(model, **changes))
    assert_passes(outcome)
    assert outcome.json["coverage"]["share"] > 0.98


def test_an_encoder_that_ran_before_the_recording_is_taken_as_given(load, verify):
    model = load("t5gemma2")
    encoded = model.get_encoder()(**inputs_of(model))
    outcome = verify(
        model, lambda _: forward(model, input_ids=None, pixel_values=None, encoder_outputs=encoded)
    )
    assert_passes(outcome)
    assert outcome.json["coverage"]["share"] < 1
    assert f"Took {ENCODER}norm as it is" in outcome.stdout


def test_a_call_without_token_types_is_judged_as_transformers_runs_it(load, verify):
    outcome = verify(load("gemma3"), lambda model: forward(model, token_type_ids=None))
    assert_passes(outcome)
    assert "no token_type_ids" in outcome.stdout


@pytest.mark.parametrize("kind", CONFIGS)
def test_an_engines_own_dump_has_its_inputs_in_the_first_step(load, verify, tmp_path, kind):
    model = load(kind)
    verify(model, lambda _: forward(model), "--isolated-only", names=r".*(layers\.\d|norm)")
    with h5py.File(tmp_path / "dump.h5", "r+") as file:
        step = file["steps/0"]
        step["pixel_values"] = PIXELS
        for name in [name for name in step if "self_attn." in name]:
            del step[name]
        del file["calls"]
        if kind == "t5gemma2":
            for name in ("input_ids", "position_ids", "attention_mask"):
                step.move(name, f"encoder_{name}")
            step["input_ids"], step["position_ids"] = ANSWERS, [range(ANSWERS.shape[1])]
    assert_passes(verify.again(model))
    with h5py.File(tmp_path / "dump.h5", "r+") as file:
        file["steps/0/pixel_values"][...] = PIXELS.flip(0)
    assert "vision_tower" in verify.again(model).json["first"]["tensor"]


def module(model, end):
    return next(found for name, found in model.named_modules() if name.endswith(end))


def on_input(end, change):
    return lambda model, _: module(model, end).register_forward_pre_hook(
        lambda _, args: change(args[0])
    )


def positions_rolled(model, _):
    table = module(model, "position_embedding").weight
    table.data = table.data.roll(1, 0)


def pooled_by_maximum(model, _):
    module(model, "modal_projector").avg_pool = torch.nn.MaxPool2d(3)


def image_rows_scaled(model, _):
    """As if they were embeddings of tokens."""
    projector = module(model, "modal_projector")
    own = projector.__call__
    projector.__class__ = type("Scaled", (type(projector),), {})
    type(projector).__call__ = lambda _, x: own(x) * 72**0.5


def images_causal(model, patch):
    patch.setattr(
        modeling_gemma3, "get_block_sequence_ids_for_mask", lambda types, device: types * 0 - 1
    )


def end_of_image_from_the_table(model, _):
    model.model.encoder.text_model.embed_tokens.eoi_token_index = -1


def even_window_mirrored(model, patch):
    def mirrored(window, is_causal):
        return lambda b, h, q, k: (q - k <= window // 2) & (k - q < window // 2)

    patch.setattr(modeling_t5gemma2, "sliding_window_mask_function", mirrored)


def on_the_encoders_keys(change):
    def plant(model, patch):
        attention = model.model.decoder.layers[1].self_attn
        norm, encoded = attention.k_norm, len(PROMPTS[0])
        own = norm.__call__
        norm.__class__ = type("Changed", (type(norm),), {})
        type(norm).__call__ = lambda _, k: change(own, k) if k.shape[2] == encoded else own(k)

    return plant


def encoders_keys_rotated(model, patch):
    def rotated(norm, k):
        places = torch.arange(k.shape[2])[None]
        turns = model.model.decoder.rotary_emb(k, places, "full_attention")
        return rope(k, norm(k), *turns)[1]

    rope = modeling_t5gemma2.apply_rotary_pos_emb
    on_the_encoders_keys(rotated)(model, patch)


def encoder_hidden(model, _):
    def hide(_, args, kwargs):
        return args, kwargs | {"encoder_attention_mask": torch.zeros(2, len(PROMPTS[0]))}

    model.model.decoder.register_forward_pre_hook(hide, with_kwargs=True)


def encoders_padding_seen(model, _):
    model.model.decoder.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"encoder_attention_mask": None}), with_kwargs=True
    )


FAULTS = [
    ("gemma3", on_input("patch_embedding", torch.Tensor.mT.__get__), "patch_embedding", None),
    ("gemma3", positions_rolled, "vision_tower.embeddings", None),
    ("gemma3", pooled_by_maximum, "model.multi_modal_projector.avg_pool", None),
    ("gemma3", image_rows_scaled, "model.inputs_embeds", "term_factor"),
    ("gemma3", images_causal, "model.layers.0.self_attn.sdpa", "causal_mask"),
    ("t5gemma2", on_input("modal_projector", lambda x: x.flip(1)), "projector.avg_pool", None),
    ("t5gemma2", image_rows_scaled, ENCODER + "inputs_embeds", "term_factor"),
    ("t5gemma2", end_of_image_from_the_table, ENCODER + "embed_tokens", None),
    ("t5gemma2", even_window_mirrored, ENCODER + "layers.0.self_attn.sdpa", "sliding_window"),
    ("t5gemma2", on_the_encoders_keys(lambda norm, k: norm(k.roll(1, 2))), "k_norm'", None),
    ("t5gemma2", on_the_encoders_keys(lambda _, k: k), DECODER + "layers.1.self_attn.sdpa", None),
    ("t5gemma2", encoders_keys_rotated, DECODER + "layers.1.self_attn.sdpa", "encoder_keys"),
    ("t5gemma2", encoder_hidden, DECODER + "layers.0.self_attn.sdpa", "encoder_keys"),
    ("t5gemma2", encoders_padding_seen, DECODER + "layers.0.self_attn.sdpa", "padding_ignored"),
]


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize(("kind", "plant", "tensor", "cause"), FAULTS)
def test_a_fault_is_located(load, verify, monkeypatch, kind, plant, tensor, cause, dtype):
    model = load(kind, dtype)
    plant(model, monkeypatch)
    outcome = verify(model, forward, "--isolated-only")
    assert outcome.returncode == 1, outcome.stdout + outcome.stderr
    assert outcome.json["first"]["tensor"].endswith(tensor)
    assert cause is None or outcome.json["first"]["causes"] == [cause], outcome.stdout


def token_flags(prompts):
    return [f"--tokens={','.join(map(str, prompt))}" for prompt in prompts]


def assert_same_generation(outcome, theirs, tmp_path):
    assert_passes(outcome)
    logits = torch.stack(theirs.logits, 1)
    assert [own["tokens"] for own in outcome.json["sequences"]] == logits.argmax(-1).tolist()
    ours = load_file(tmp_path / "logits.safetensors")
    torch.testing.assert_close(torch.stack(list(ours.values())), logits, atol=2e-4, rtol=0)


GREEDY = ["--max-new-tokens=20", "--ignore-eos", "--no-roof", "--logits=logits.safetensors"]


@pytest.mark.parametrize(
    "flags", [[], ["--prefill-chunk=2"], ["--page-size=4"], ["--memory-budget=1GB"]], ids=str
)
@pytest.mark.parametrize("kind", CONFIGS)
def test_greedy_tokens_equal_transformers(load, folders, bench, tmp_path, kind, flags):
    np.savez(tmp_path / "images.npz", pixel_values=PIXELS)
    flags = [*token_flags(PROMPTS), "--pixels=images.npz", *GREEDY, *flags]
    outcome = bench("generate", "--model", folders / kind, *flags)
    assert_same_generation(outcome, generate(load(kind), 20), tmp_path)


def test_an_encoder_decoder_generates_from_text_alone(load, folders, bench, tmp_path):
    outcome = bench("generate", "--model", folders / "t5gemma2", *token_flags([[2, 7]]), *GREEDY)
    text = {"input_ids": torch.tensor([[2, 7]]), "attention_mask": None, "pixel_values": None}
    assert_same_generation(outcome, generate(load("t5gemma2"), 20, **text), tmp_path)


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_next", "t5gemma2"])
def test_embeddings_take_the_place_of_tokens(saved, folders, load, bench, tmp_path, name):
    folder = folders / name if name == "t5gemma2" else saved(name)
    loader = transformers.AutoModelForCausalLM.from_pretrained
    model = load(name) if name == "t5gemma2" else loader(folder, attn_implementation="eager")
    rows, mask = PIXELS.view(2, -1, 72)[:, :7].contiguous(), torch.ones(2, 7, dtype=torch.long)
    mask[1, :3] = 0
    save_file({"inputs_embeds": rows, "attention_mask": mask}, tmp_path / "rows.safetensors")
    for ids in (ANSWERS[:, :0], ANSWERS[:, 4:6]):
        flags = ["--embeddings=rows.safetensors", *token_flags(ids.tolist() if ids.numel() else [])]
        theirs = model.generate(
            inputs_embeds=torch.cat([rows, model.get_input_embeddings()(ids)], 1),
            attention_mask=torch.cat([mask, torch.ones_like(ids)], 1),
            max_new_tokens=20,
            eos_token_id=None,
            output_logits=True,
            return_dict_in_generate=True,
        )
        outcome = bench("generate", "--model", folder, *flags, *GREEDY)
        assert_same_generation(outcome, theirs, tmp_path)


def save_processor(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers

    marks = ["<start_of_image>", "<end_of_image>", "<image_soft_token>"]
    words = ["<pad>", "<eos>", "<bos>", *(f"w{i}" for i in range(3, BEGIN)), *marks]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "w3"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        extra_special_tokens=dict(
            zip(["boi_token", "eoi_token", "image_token"], marks, strict=True)
        ),
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 24, "width": 24})
    processor = transformers.Gemma3Processor(images, fast, image_seq_length=4)
    processor.save_pretrained(folder)
    return processor


@pytest.mark.parametrize("kind", CONFIGS)
def test_python_prepares_an_image_with_the_models_processor(load, folders, command, tmp_path, kind):
    from PIL import Image

    processor = save_processor(folders / kind)
    noise = np.random.default_rng(0).integers(0, 256, (31, 50, 4), np.uint8)
    Image.fromarray(noise).save(tmp_path / "photo.png")
    image = Image.fromarray(noise[..., :3])
    inputs = processor(images=image, text="<start_of_image>w7 w8", return_tensors="pt")
    theirs = generate(load(kind), 20, **{"attention_mask": None} | dict(inputs))
    if kind == "gemma3":
        flags = ["--model", folders / kind, "--prompt=w7 w8", "--image=photo.png", *GREEDY]
        return assert_same_generation(command("generate", *flags), theirs, tmp_path)
    flags = {"max_new_tokens": 20, "ignore_eos": True, "no_roof": True}
    logits = tmp_path / "logits.safetensors"
    plumbline.generate(folders / kind, "w7 w8", images=[image], logits=logits, **flags)
    torch.testing.assert_close(load_file(logits)["0"], torch.cat(theirs.logits), atol=2e-4, rtol=0)
    with pytest.raises(plumbline.InputError, match="cannot be read as an image"):
        plumbline.generate(folders / kind, "w7", images=logits)


def test_what_does_not_fit_is_refused(load, folders, saved, bench, verify, tmp_path):
    np.savez(tmp_path / "images.npz", pixel_values=PIXELS)
    np.savez(tmp_path / "rows.npz", inputs_embeds=np.ones((2, 3, 72), "float32"))
    gemma, t5, llama = folders / "gemma3", folders / "t5gemma2", saved("llama")
    one = token_flags(PROMPTS[:1])
    for folder, flags, says in [
        (gemma, one, "give the images to --pixels"),
        (t5, [*one, "--pixels=images.npz"], "take 12 tokens, 4 each, but the prompts have token"),
        (t5, ["--tokens=2", "--pixels=rows.npz"], "takes floats of [images, 3, 24, 24]"),
        (t5, ["--tokens=2", "--system-tokens=3"], "put its tokens in each prompt"),
        (t5, ["--tokens=2", "--kv-cache=int8"], "neither quantised nor rotated"),
        (llama, ["--tokens=2", "--pixels=images.npz"], "no vision tower"),
        (llama, ["--tokens=2", "--embeddings=rows.npz"], "2 sequences, and there are 1 prompts"),
        (llama, ["--embeddings=images.npz"], "takes floats of [batch, tokens, 72]"),
        (saved("gemma4"), ["--embeddings=rows.npz"], "look the token ids up too"),
    ]:
        outcome = bench("generate", "--model", folder, *flags)
        assert outcome.returncode == 2 and says in outcome.stderr, (flags, outcome.stderr)
    assert "cannot be audited" in bench("audit", "--model", t5, "--source", t5).stderr
    twice = verify(load("gemma3"), lambda model: (forward(model), forward(model)))
    assert twice.returncode == 2 and "both have images" in twice.stderr

    config = json.loads((gemma / "config.json").read_text()) | {"mm_tokens_per_image": 5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(gemma / "model.safetensors")
    assert_passes(bench("generate", "--model=.", "--tokens=2", *GREEDY))
    outcome = bench("generate", "--model=.", *one, "--pixels=images.npz")
    assert outcome.returncode == 2 and "do not pool into 5 squares" in outcome.stderr
