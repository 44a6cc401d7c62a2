"""llama.cpp's own converter, for models that have no tokenizer.

python convert.py SOURCE FOLDER...    writes FOLDER.gguf for each, in fp32
"""

import json
import sys
from pathlib import Path

source, *folders = map(Path, sys.argv[1:])
sys.path[:0] = [str(source), str(source / "gguf-py")]

import conversion  # noqa: E402
import gguf  # noqa: E402


def without_tokenizer(self):
    self.gguf_writer.add_tokenizer_model("none")
    self.gguf_writer.add_vocab_size(self.hparams["vocab_size"])


for folder in folders:
    config = json.loads((folder / "config.json").read_text())
    # Gemma's conversion counts the tokens.
    tokens = dict.fromkeys(map(str, range(config.get("text_config", config)["vocab_size"])), 0)
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": tokens}, "added_tokens": []})
    )
    converter = conversion.get_model_class(config["architectures"][0])
    converter.set_vocab = without_tokenizer
    converter(folder, gguf.LlamaFileType.ALL_F32, folder.with_suffix(".gguf")).write()
