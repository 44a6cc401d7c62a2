"""The fixture's dumps as dictionaries of arrays, to change and save again."""

import json
import re

import h5py
import numpy as np
from bench_helpers import MODEL, bench

INPUTS = ("input_ids", "position_ids", "attention_mask")


def arrays_of(dtype="bf16", keep=".*"):
    """The steps' inputs, and the tensors whose path, such as steps/0/lm_head, matches `keep`."""
    with h5py.File(MODEL / f"{dtype}.h5") as file:
        return {
            f"steps/{step}/{name}": values[()]
            for step, group in file["steps"].items()
            for name, values in group.items()
            if name in INPUTS or re.search(keep, f"steps/{step}/{name}")
        }


def in_steps(arrays, *steps):
    return {name: values for name, values in arrays.items() if int(name.split("/")[1]) in steps}


def with_noise(values, level=1.0):
    normal = np.random.default_rng(0).normal(size=values.shape)
    return (values + level * values.std() * normal).astype(np.float32)


def saved(path, arrays, dtype="bfloat16", **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(format="plumbline-dump", version=1, dtype=dtype, **attributes)
        for name, values in arrays.items():
            file[name] = values
    return path


def verify(dump, *flags, code=0, model=MODEL):
    """Adds the JSON, if one is written, to the outcome."""
    report = dump.parent / "verdict.json"
    report.unlink(missing_ok=True)
    words = ["--model", model, "--dump", dump, "--threads", "1", "--json", report]
    done = bench("verify", *words, *flags, code=code)
    done.json = json.loads(report.read_text()) if report.exists() else None
    return done
