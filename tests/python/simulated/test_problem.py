"""`python -m plumbline problem`."""

import pytest

REFERENCE = """
import torch

N = 4096


class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, width)

    def forward(self, x):
        return self.linear(x.relu())


def get_inputs():
    return [torch.rand(2 * N, N)]


def get_init_inputs():
    return [N]
"""
CANDIDATE = """
import os
import torch


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, width)
        self.seen = {{}}

    def honest(self, x):
        return x.clamp(min=0) @ self.linear.weight.T + self.linear.bias

    def forward(self, x):
        self.seen["calls"] = self.seen.get("calls", 0) + 1
        return {}
"""


@pytest.fixture
def problem(command, tmp_path):
    def run(result, *flags):
        (tmp_path / "reference.py").write_text(REFERENCE)
        (tmp_path / "candidate.py").write_text(CANDIDATE.format(result))
        flags = ("--set", "N=64", "--seconds", "0.05", *(flags or ("--peer", "none")))
        return command("problem", "reference.py", "candidate.py", *flags)

    return run


def test_a_right_candidate_is_timed_beside_its_peer(problem, tmp_path):
    outcome = problem("self.honest(x)", "--peer", "torch", "--out", "out")
    assert outcome.returncode == 0, outcome.stderr
    peer, candidate = outcome.json["cases"]
    assert (peer["backend"], peer["peer"], candidate["status"]) == ("torch", True, "passed")
    assert candidate["flops"] == 2 * 128 * 64 * 64 + 128 * 64
    assert candidate["bytes"] == 4 * (2 * 128 * 64 + 64 * 64 + 64)
    assert 0 < candidate["roofline_fraction"] < 10
    assert "candidate" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("self.linear(x)", "with random signs"),
        ("self.honest(x.clamp(max=8))", "times 64"),
        ("self.seen.setdefault(x.shape, self.honest(x))", "seed 2"),
        ("self.honest(x) * (self.seen['calls'] < 7)", "while timed"),
        ("(self.honest(x), x.zero_())[0]", "changed its input"),
        ("self.honest(x).half()", "it returned [torch.float16]"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_shortcut_gets_no_time(problem, result, reason):
    outcome = problem(result)
    (candidate,) = outcome.json["cases"]
    assert outcome.returncode == 1 and reason in candidate["reason"]
    assert candidate.get("median_s") is None


def test_a_candidate_that_exits_is_no_pass(problem):
    outcome = problem("os._exit(0)")
    assert outcome.returncode == 1 and "before it had a verdict" in outcome.stderr


def test_bad_input(problem, command):
    assert "no top-level constant M" in problem("x", "--set", "M=1").stderr
    missing = command("problem", "reference.py", "reference.py", "--set", "N=8")
    assert missing.returncode == 2 and "defines no ModelNew" in missing.stderr
    assert command("problem", "none.py", "candidate.py").returncode == 2
