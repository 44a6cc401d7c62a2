"""ONNX Runtime's GroupQueryAttention, appending in place to a cache that is bound to it."""

import functools

import numpy as np
import onnxruntime
import torch
from onnx import helper

from plumbline._backend import Call, Operands
from plumbline._peers.library_backend import Settings

ACCEPTS = ("window", "softcap")
_MAX_SCORES = 1 << 29
_DOMAIN = "com.microsoft"


def refusal(shapes: Operands) -> str | None:
    batch, tokens, heads, width = shapes["q"]
    slots = shapes["k"][1]
    if tokens > slots or (tokens > 1 and not shapes["causal"]):
        return "GroupQueryAttention is causal"
    if batch > 1 and tokens not in (1, slots):
        return "GroupQueryAttention continues only one prompt at a time"
    if width % 8:
        return "GroupQueryAttention's head size is a multiple of 8"
    if batch * heads * tokens * slots > _MAX_SCORES:
        return "its score matrix would be too large"
    return None


def _call(operands: Operands, dtype: torch.dtype) -> Call:
    q, k, v = (operands[name].to(dtype) for name in "qkv")
    tokens, slots = q.shape[1], k.shape[1]
    tensors = {
        "query": q.flatten(2),
        "key": k[:, -tokens:].flatten(2),
        "value": v[:, -tokens:].flatten(2),
        "past_key": k.transpose(1, 2).clone(memory_format=torch.contiguous_format),
        "past_value": v.transpose(1, 2).clone(memory_format=torch.contiguous_format),
        "last_slots": torch.full((len(q),), slots - 1, dtype=torch.int32),
        "slots": torch.tensor([slots], dtype=torch.int32),
    }
    inputs = {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
    outputs = {
        "out": np.ones_like(inputs["query"]),
        "present_key": inputs["past_key"],
        "present_value": inputs["past_value"],
    }
    node = helper.make_node(
        "GroupQueryAttention",
        list(inputs),
        list(outputs),
        domain=_DOMAIN,
        num_heads=q.shape[2],
        kv_num_heads=k.shape[2],
        scale=float(operands["scale"]),
        softcap=float(operands["softcap"]),
        local_window_size=operands["window"] or -1,
    )
    ports = [
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]
        for arrays in (inputs, outputs)
    ]
    model = helper.make_model(
        helper.make_graph([node], "attention", ports[0], ports[1]),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(_DOMAIN, 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def run() -> object:
        session.run_with_iobinding(binding)
        return inputs, outputs  # which the binding does not keep alive

    def finish() -> None:
        operands["out"].copy_(torch.from_numpy(outputs["out"]).view(q.shape))

    return Call(run, (), finish=finish)


def settings(operands: Operands) -> Settings:
    """It has no bf16 on a CPU."""
    dtypes = {"gqa_fp32": torch.float32}
    if operands["q"].element_size() == 2:
        dtypes["gqa_fp16"] = torch.float16
    return {name: functools.partial(_call, operands, dtype) for name, dtype in dtypes.items()}
