"""Records the activations of a torch.nn.Module as a dump."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plumbline._calls import CALL, CallWriter
from plumbline._errors import InputError, require
from plumbline._families.blocks.decoder import LOGITS, ROW_PER_HEAD, caps_logits, has_stages
from plumbline._families.blocks.hooks import watch_module
from plumbline._families.blocks.loss import loss_terms
from plumbline._families.blocks.stages import EARLY_STAGE, watch_stage
from plumbline._families.blocks.stepping import past_tokens
from plumbline._files import model_files, refuse_overwrites, replacing
from plumbline._outputs import PART, ROOT, map_outputs
from plumbline._seen_rounding import autocast_points, quantiser_points

if TYPE_CHECKING:
    import torch

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

_OTHER_SPELLINGS = {"f32": "fp32", "float": "fp32", "f16": "fp16", "half": "fp16"}
_CHUNK_TOKENS = 64
_EARLY = "before"
_LARGEST_PART = 4  # times the size of an output's first tensor


def dtype_name(dtype: object) -> str:
    """The dump's spelling of "bf16", "bfloat16" or torch.bfloat16."""
    name = str(dtype).strip().lower().removeprefix("torch.")
    name = DTYPES.get(_OTHER_SPELLINGS.get(name, name), name)
    if name not in DTYPES.values():
        raise InputError(f"unknown dtype '{name}' (known: {', '.join(DTYPES)})")
    return name


def _fits(values: Any, batch: int, tokens: int) -> bool:
    return getattr(values, "shape", None) in ((tokens,), (1, tokens), (batch, tokens))


class _Recorder:
    """Writes each tensor as it appears, so memory does not grow with depth."""

    def __init__(self, file: Any, names: str, gradients: str | None, compress: bool) -> None:
        self._file = file
        self._steps = file.create_group("steps")
        self._calls = file.create_group("calls")
        self._writer = CallWriter()
        self._names = re.compile(names)
        self._gradients = None if gradients is None else re.compile(gradients)
        self._hooks = contextlib.ExitStack()
        self._compress = compress
        self._step: Any = None
        self._call: Any = None
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._tokens_seen = 0
        self._has_stages = False
        self._loss: tuple[Any, Any] | None = None
        self.has_activations = False
        self.rounding: set[str] = set()  # the points that the calls were seen to have

    def attach(
        self, root: torch.nn.Module, hooks: contextlib.ExitStack, rename: Callable[[str], str]
    ) -> None:
        begin = root.register_forward_pre_hook(self._begin_step, with_kwargs=True, prepend=True)
        hooks.enter_context(begin)
        hooks.enter_context(self._hooks)
        for name, weight in root.named_parameters():
            self._watch_gradient(rename(name), weight, self._write_weight_gradient)
        self._has_stages = has_stages(root)
        hooks.callback(self._file.pop, _EARLY, None)
        save_rows = functools.partial(self._save, heads_first=False)
        for path, module in root.named_modules():
            if self._has_stages:
                watch_stage(rename(path), module, save_rows, self._write_early, hooks)
            watch_module(rename(path), module, self._save, hooks)
            save_parts = functools.partial(self._save_parts, rename(path) or ROOT)
            hooks.enter_context(module.register_forward_hook(save_parts))
        hooks.enter_context(root.register_forward_hook(self._end_step, always_call=True))

    def _begin_step(self, root: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        import torch

        self.rounding |= autocast_points()
        given = inspect.signature(root.forward).bind_partial(*args, **kwargs).arguments | kwargs
        if args and isinstance(args[0], Mapping) and "input_ids" in args[0]:
            given |= args[0]
        tensors = [given.get("input_ids"), given.get("inputs_embeds")]
        tensors += [given.get("decoder_input_ids")] if given.get("encoder_outputs") else []
        tensors += [*args, *kwargs.values()]
        first = next((tensor for tensor in tensors if torch.is_tensor(tensor)), None)
        if first is None or first.ndim < 2 or first.numel() == 0:
            first = torch.zeros(1, 1)
        batch, tokens = first.shape[:2]
        by_axis: Any = given.get("position_ids")
        positions = by_axis
        has_axes = getattr(by_axis, "shape", ())[::2] in ((3, tokens), (4, tokens))
        if not _fits(positions, batch, tokens):
            positions = torch.arange(tokens) + self._past_tokens(root, given)
        self._tokens_seen += tokens

        are_ids = first.ndim == 2 and not first.is_floating_point()
        inputs = {"input_ids": first if are_ids else torch.zeros(()), "position_ids": positions}
        mask: Any = given.get("attention_mask")
        if torch.is_tensor(mask) and mask.ndim == 2 and _fits(mask[:, -tokens:], batch, tokens):
            inputs["attention_mask"] = mask[:, -tokens:]
        self._step = self._steps.create_group(str(len(self._steps)))
        self._call = self._calls.create_group(str(len(self._calls)))
        if _EARLY in self._file:
            self._file.move(_EARLY, f"{self._call.name}/{_EARLY}")
        self._loss = loss_terms(root, given)
        for name, values in inputs.items():
            self._step[name] = values.expand(batch, tokens).to("cpu", torch.int32).numpy()
        if has_axes and by_axis.ndim == 3:
            self._step["axis_position_ids"] = (
                by_axis[-3:].expand(3, batch, tokens).to("cpu", torch.int32).numpy()
            )
        self._writer.begin(root, args, kwargs, functools.partial(self._write, self._call))
        if first is given.get("inputs_embeds"):
            self._write_tokens(self._step, False, "inputs_embeds", first)

    def _past_tokens(self, root: torch.nn.Module, given: dict[str, Any]) -> int:
        """A transformers model goes on from the cache that it is given, and else starts afresh."""
        for argument in given.values():
            if hasattr(argument, "get_seq_length"):
                return past_tokens(argument)
        return 0 if hasattr(root, "generation_config") else self._tokens_seen

    def _end_step(self, root: torch.nn.Module, _args: object, output: object) -> None:
        if caps_logits(root):
            self._save("logits", getattr(output, "logits", None), False)
        self._watch_loss(getattr(output, "loss", None))
        if self._step is not None:
            self._call[CALL] = memoryview(self._writer.end(output))
        self._step = None

    def _watch_loss(self, loss: Any) -> None:
        if self._loss is None or loss is None or self._step is None:
            return
        step, (targets, count) = self._step, self._loss

        def write(name: str, gradient: Any) -> None:
            self._write(step, "loss.targets", targets)
            self._write(step, name, (gradient.float() / count).expand(targets.shape))

        self._watch_gradient("loss", loss, write)

    def _write_early(self, name: str, tensor: Any) -> None:
        """Of a stage that runs outside the model's calls. It goes with the next of them."""
        if self._step is None and hasattr(tensor, "shape"):
            group = self._file.require_group(_EARLY)
            if name not in group:
                self._write(group, name, tensor)

    def _save_parts(self, path: str, _module: object, _args: object, output: object) -> None:
        """The tensors of an output besides its first. Maps of scores grow too fast to keep."""
        sizes: list[int] = []

        def save(name: str, tensor: Any) -> Any:
            sizes.append(tensor.numel())
            is_map = tensor.ndim == 4 and sizes[-1] > _LARGEST_PART * sizes[0] and path != ROOT
            if PART in name and not is_map:
                self._write(self._call, name, tensor)
                self.has_activations = True
            return tensor

        if self._step is not None and self._names.fullmatch(path):
            map_outputs(save, path, output)

    def _save(self, name: str, tensor: object, heads_first: bool) -> None:
        import torch

        if not self._names.fullmatch(name) or not isinstance(tensor, torch.Tensor):
            return
        if self._step is None:
            if self._has_stages and EARLY_STAGE.match(name):
                self._write_early(name, tensor)
            return
        self.has_activations = True
        write = functools.partial(self._write_tokens, self._step, heads_first)
        write(name, tensor)
        self._watch_gradient(name, tensor, write)

    def _watch_gradient(self, name: str, tensor: Any, write: Callable[[str, Any], None]) -> None:
        if self._gradients and self._gradients.fullmatch(name) and tensor.requires_grad:
            self._hooks.enter_context(
                tensor.register_hook(functools.partial(write, f"{name}.grad"))
            )

    def _write_weight_gradient(self, name: str, gradient: Any) -> None:
        if len(self._steps):
            self._write(self._steps[str(len(self._steps) - 1)], name, gradient)

    def _write_tokens(self, step: Any, heads_first: bool, name: str, tensor: Any) -> None:
        batch, tokens = step["input_ids"].shape
        one_head = tensor.ndim == 4 and tensor.shape[1:3] == (1, tokens)  # its strides tell nothing
        turned = (heads_first or one_head) and tensor.ndim == 4 and tensor.shape[2] == tokens
        rows = tensor.transpose(1, 2) if turned else tensor
        flat = rows.ndim == 2 and len(rows) == batch * tokens  # as a router works
        flat |= (
            name.removesuffix(".grad").endswith(ROW_PER_HEAD) and len(rows) % (batch * tokens) == 0
        )
        if (rows.shape[:2] == (batch, tokens) or flat) and rows.numel() and not rows.is_complex():
            rows = rows.reshape(batch, tokens, -1)
            self._write(step, name, rows, (1, min(tokens, _CHUNK_TOKENS), rows.shape[2]))
        elif name not in LOGITS or tensor.ndim != 3 or not 1 < tensor.shape[1] < tokens:
            self._write(step, name, tensor)  # a built-in family refuses the logits of a few tokens

    def _write(self, group: Any, name: str, tensor: Any, chunks: object = True) -> None:
        import torch

        tensor = tensor.detach()
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        # NumPy has no bfloat16 or fp8; float32 holds them exactly.
        stored = tensor.dtype if tensor.dtype in (torch.float16, torch.float64) else torch.float32
        values = tensor.to("cpu", stored if tensor.is_floating_point() else torch.int64).numpy()
        repeats = self._repeats[group.name, name]  # a module may run more than once in a step
        self._repeats[group.name, name] += 1
        name += "'" * repeats if name in group else ""
        packing = {"compression": "gzip", "shuffle": True, "chunks": chunks}
        packs = self._compress and values.size > 1
        group.create_dataset(name, data=values, **(packing if packs else {}))


@contextlib.contextmanager
def record(
    module: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    names: str = ".*",
    dtype: str | torch.dtype | None = None,
    rounding: str | Sequence[str] | None = None,
    producer: str | None = None,
    compress: bool = False,
    tensor_parallel: int = 1,
    gradients: str | None = None,
    _rename: Callable[[str], str] = str,
) -> Iterator[None]:
    """Makes each call of `module` inside the block one step of the dump at `path`.

    It keeps the call's inputs, and the outputs of each submodule whose path matches the regular
    expression `names`. `dtype` is what the module computes in; by default, that of its first
    parameter. `rounding` is by default "eager", with the points of autocast and of torchao's int8
    where they are in use. `tensor_parallel` counts the ranks that the module is split among. The
    file appears when the block ends, and not at all if the block raises.

    A backward pass inside the block adds NAME.grad for each kept tensor, and each parameter, whose
    name matches the regular expression `gradients`. "loss" is that of a decoder's `labels`.
    """
    require("torch", "h5py")
    if any(type(part).__module__.startswith("transformers.") for part in module.modules()):
        require("transformers")
    refuse_overwrites([path], model_files(module))
    import h5py
    import torch

    floats = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    attributes = {
        "format": "plumbline-dump",
        "version": 1,
        "dtype": dtype_name(dtype or next(floats, torch.float32)),
        "producer": producer or f"{type(module).__name__}, torch {torch.__version__}",
    }
    if rounding is not None:
        attributes["rounding"] = rounding if isinstance(rounding, str) else "+".join(rounding)
    if tensor_parallel != 1:
        attributes["tensor_parallel"] = tensor_parallel
    with (
        replacing(Path(path)) as partial,
        h5py.File(partial, "w", libver=("v110", "v110")) as file,  # the oldest HDF5 we build with
        contextlib.ExitStack() as hooks,
    ):
        file.attrs.update(attributes)
        recorder = _Recorder(file, names, gradients, compress)
        recorder.attach(module, hooks, _rename)
        yield
        if not len(file["steps"]):
            raise InputError(f"{path}: nothing was recorded; call the module, not its forward()")
        if rounding is None and (seen := recorder.rounding | quantiser_points(module)):
            file.attrs["rounding"] = "+".join(["eager", *sorted(seen)])
        if not recorder.has_activations:
            raise InputError(
                f"{path}: no activation was recorded; no module's path matches `names`"
            )
