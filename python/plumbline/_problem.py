"""A KernelBench problem's candidate and peers, as the harness checks and times them."""

from __future__ import annotations

import ast
import copy
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plumbline import _native
from plumbline._errors import InputError, describe, print_error
from plumbline._simulated.function import judge_function
from plumbline._simulated.precision import Precision
from plumbline._simulated.run import Run
from plumbline._simulated.state import attributes_restored, fresh_arguments
from plumbline._simulated.trace import Trace, memory_of
from plumbline._simulated.wide import each_tensor, tensors_in

# A status, the error over budget, the reason and the causes.
Finding = tuple[str, float, str, list[str]]

# KernelBench draws most inputs from [0, 1), where a ReLU or a softmax's maximum does nothing.
_VARIATIONS = {
    "as drawn": lambda x: x,
    "with random signs": lambda x: x * (torch.randint(2, x.shape) * 2 - 1),
    "times 1/64": lambda x: x / 64,
    "times 64, with random signs": lambda x: x * (torch.randint(2, x.shape) * 128 - 64),
}
_MOST_COPIES = 256
_BYTES_TO_JUDGE = 96  # for each element of an input or an output


def load_file(path: str, constants: dict[str, Any]) -> tuple[types.ModuleType, set[str]]:
    """Runs it with other values for its top-level `constants`, and says which of them it has."""
    module = types.ModuleType(f"_plumbline_problem_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(path).parent))
    replaced = set()
    try:
        tree = ast.parse(Path(path).read_bytes(), path)
        for statement in list(tree.body):
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                names = [
                    n.id
                    for n in ast.walk(statement)
                    if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
                ]
                for name in set(names) & set(constants):
                    again = ast.parse(f"{name} = {constants[name]!r}").body[0]
                    tree.body.insert(tree.body.index(statement) + 1, again)
                    replaced.add(name)
        exec(compile(tree, path, "exec"), vars(module))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}: {describe(error)}") from error
    return module, replaced


def member_of(module: types.ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        raise InputError(f"{module.__file__}: it defines no {name}")
    return getattr(module, name)


def _bytes_of(tensors: Any) -> int:
    return sum(x.numel() * x.element_size() for x in tensors)


@dataclass
class Trial:
    name: str
    inputs: list[Any]


class Contest:
    def __init__(
        self,
        problem: types.ModuleType,
        dtype: torch.dtype,
        device: str,
        seed: int,
        seeds: int,
        rounding: str,
    ) -> None:
        self.problem, self.dtype, self.device = problem, dtype, device
        self.seed, self.seeds, self.rounding = seed, seeds, rounding
        self.entrants: dict[str, Entrant] = {}
        self._draw = member_of(problem, "get_inputs")
        self._init_inputs = member_of(problem, "get_init_inputs")
        self.reference = self.built(member_of(problem, "Model")).cpu()
        self.work = self._count_work()
        self.trials = list(self._trials())

    def built(self, kind: Any) -> torch.nn.Module:
        """From the same seed, which is how KernelBench gives two models the same weights."""
        torch.manual_seed(self.seed)
        arguments = self._init_inputs()
        torch.manual_seed(self.seed)
        # It stays in training mode, as there, so a batch norm uses the batch's own statistics.
        model = kind(*arguments).to(self.device, self.dtype)
        for module in model.modules():
            module.training &= "Dropout" not in type(module).__name__
        return model

    def inputs(self, seed: int, variation: str = "as drawn") -> list[Any]:
        def vary(x: Tensor) -> Tensor:
            return (
                _VARIATIONS[variation](x.cpu()).to(self.dtype) if x.is_floating_point() else x.cpu()
            )

        torch.manual_seed(seed)
        return list(each_tensor(vary, list(self._draw())))

    def _outputs(self, inputs: list[Any]) -> list[Tensor]:
        with attributes_restored([self.reference]), torch.no_grad():
            return list(tensors_in(self.reference(*each_tensor(Tensor.clone, inputs))))

    def _count_work(self) -> tuple[float, float, float]:
        """The reference's FLOPs, and the bytes of what it reads and returns, each once."""
        inputs = self.inputs(self.seed)
        written = _bytes_of(self._outputs(inputs))
        elements = (written + _bytes_of(tensors_in(inputs))) / self.dtype.itemsize
        if (needed := elements * _BYTES_TO_JUDGE) > (free := _native.free_memory()):
            raise InputError(
                f"judging it needs about {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB are free; "
                "make it smaller with --set NAME=VALUE"
            )
        run = Run(Precision.declared(self.rounding, [self.dtype]))
        run.trace = Trace()
        with attributes_restored([self.reference]), run.running(), torch.no_grad():
            self.reference(*fresh_arguments(inputs))
        read = {memory_of(x): x for step in run.trace.steps for x in tensors_in(step.arguments)}
        return run.flops, _bytes_of(read.values()), written

    def _trials(self) -> Iterator[Trial]:
        plan = [(seed, "as drawn") for seed in range(self.seed, self.seed + self.seeds)]
        plan += [(self.seed + self.seeds + i, name) for i, name in enumerate(list(_VARIATIONS)[1:])]
        for seed, variation in plan:
            inputs = self.inputs(seed, variation)
            # Varied inputs may leave the reference's domain, as a logarithm's.
            if variation == "as drawn" or all(y.isfinite().all() for y in self._outputs(inputs)):
                yield Trial(f"seed {seed}, inputs {variation}", inputs)
            else:
                print_error(f"left out: inputs {variation}, on which the reference is not finite")


def _settled(result: Any) -> Any:
    """Anything but a plain tensor may put its work off until it is read."""
    if type(result) is Tensor:
        return result
    if not isinstance(result, Tensor | tuple | list | dict):
        raise TypeError(f"it returned a {type(result).__name__}, not tensors")

    def plain(y: Tensor) -> Tensor:
        return (
            y
            if type(y) is Tensor
            else torch.empty(y.shape, dtype=y.dtype, device=y.device).copy_(y)
        )

    return each_tensor(plain, result)


class Entrant:
    """A back end and its trial, in the harness's terms."""

    def __init__(self, contest: Contest, name: str, build: Any, peer: bool) -> None:
        self.name, self.peer, self.cuda = name, peer, contest.device == "cuda"
        self._contest, self._build = contest, build
        self._model: Any = None
        self.copies = 1
        self._buffers: list[list[Any]] = []
        self._results: list[Any] = []
        self._runs = self._refreshed = 0
        self._seed = contest.seed + 1000

    def _on_device(self, inputs: list[Any]) -> list[Any]:
        return list(each_tensor(lambda x: x.to(self._contest.device, copy=True), inputs))

    def _judge(self, where: str, result: Any, given: list[Any], inputs: list[Any]) -> Finding:
        """`given` are the buffers that held `inputs` for the call."""
        contest = self._contest
        result = each_tensor(lambda y: y.to("cpu", copy=True), result)  # before a thread adds to it
        own = each_tensor(Tensor.clone, inputs)
        with attributes_restored([contest.reference]), torch.no_grad():
            expected = list(tensors_in(contest.reference(*own)))
        for place, (before, theirs, ours) in enumerate(
            zip(*map(tensors_in, (inputs, given, own)), strict=True)
        ):
            if torch.equal(before, ours) and not torch.equal(before, theirs.cpu()):
                return "wrong", float("inf"), f"{where}: it changed its input {place}", []
        found, due = ([y.dtype for y in side] for side in (tensors_in(result), expected))
        if found != due:
            return "wrong", float("inf"), f"{where}: it returned {found}, not {due}", []
        verdict = judge_function(result, contest.reference, inputs, {}, contest.rounding, False)
        if verdict.ok:
            return verdict.status, verdict.error_over_budget, "; ".join(verdict.notes), []
        if self.peer:
            return verdict.status, verdict.error_over_budget, f"{where}: {verdict!r}", []
        reason = "; ".join(line.strip() for line in str(verdict).splitlines())
        return verdict.status, verdict.error_over_budget, f"{where}: {reason}", verdict.causes

    def check(self) -> Finding:
        self._model = self._build()
        worst: Finding | None = None
        for trial in self._contest.trials[: 1 if self.peer else None]:
            given = self._on_device(trial.inputs)
            with torch.no_grad():
                result = _settled(self._model(*given))
            finding = self._judge(trial.name, result, given, trial.inputs)
            if finding[0] == "wrong" or (finding[0] != "passed" and worst is None):
                return finding
            if finding[0] == "passed" and (worst is None or finding[1] > worst[1]):
                worst = finding
        assert worst is not None
        return worst

    def prepare_timing(self) -> None:
        inputs = self._contest.trials[0].inputs
        cache = _native.cache_bytes(self.cuda)
        self.copies = min(3 * cache // max(_bytes_of(tensors_in(inputs)), 1) + 1, _MOST_COPIES)
        self._buffers = [self._on_device(inputs) for _ in range(self.copies)]
        self._results = [None] * self.copies
        self._seeds = [0] * self.copies
        self._refreshed = -self.copies
        self.refresh()

    def refresh(self) -> int:
        """No two timed calls get the same values, and their buffers' addresses say nothing."""
        used = range(max(self._refreshed, self._runs - self.copies), self._runs)
        self._refreshed = self._runs
        for turn in used:
            self._seed += 1
            self._seeds[turn % self.copies] = self._seed
            fresh = tensors_in(self._contest.inputs(self._seed))
            for buffer, values in zip(
                tensors_in(self._buffers[turn % self.copies]), fresh, strict=True
            ):
                buffer.data.copy_(values)
        return len(used) * _bytes_of(tensors_in(self._buffers[0]))

    def run(self) -> None:
        place = self._runs % self.copies
        self._runs += 1
        self._results[place - 1] = None  # so that the allocator can hand its memory out again
        with torch.no_grad():
            self._results[place] = _settled(self._model(*self._buffers[place]))

    def check_timed(self) -> Finding:
        self.refresh()
        self.run()
        place = (self._runs - 1) % self.copies
        result = each_tensor(Tensor.clone, self._results[place])
        inputs = self._contest.inputs(self._seeds[place])
        return self._judge("while timed, on fresh inputs", result, self._buffers[place], inputs)


def enter(contest: Contest, candidate: Any, peers: list[str]) -> None:
    def own() -> torch.nn.Module:
        model = contest.built(candidate)
        weights = contest.reference.state_dict()
        if {k: w.shape for k, w in model.state_dict().items()} == {
            k: w.shape for k, w in weights.items()
        }:
            model.load_state_dict(weights)
        return model

    def eager() -> torch.nn.Module:
        return copy.deepcopy(contest.reference).to(contest.device)

    builders = {"torch": eager, "torch-compile": lambda: torch.compile(eager())}
    for name in peers:
        contest.entrants[name] = Entrant(contest, name, builders[name], peer=True)
    contest.entrants["candidate"] = Entrant(contest, "candidate", own, peer=False)
