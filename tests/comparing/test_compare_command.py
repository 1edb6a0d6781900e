"""`dlverify compare`, on files as users lay them out."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from verify.cli import main

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 4)

    def forward(self, x):
        return self.linear(x.relu())

def get_inputs():
    return [torch.rand(16, 8)]

def get_init_inputs():
    return [8]
"""
SOLUTION = """
import torch
import reference

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gemm = reference.Model(width).linear

    @torch.no_grad()
    def forward(self, x):
        return self.gemm(x)
"""
KERNELS = """
import ctypes, time
import numpy as np

def plain(x, scale=2.0):
    return x * scale

def crashes(x):
    return ctypes.string_at(0) if len(x) == 3 else x * 2

def hangs(x):
    return time.sleep(60) if len(x) == 3 else x * 2

def needs_16(x):
    return x * 2 * (len(x) % 16 == 0)

def example():
    return (np.linspace(-1, 1, 32, dtype="float32"),)
"""


def compare(*args):
    return CliRunner().invoke(main, ["compare", *args])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in ("reference", PROBLEM), ("solution", SOLUTION), ("k", KERNELS):
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def test_kernelbench_files_need_no_flags_and_the_script_runs_alone(folder):
    pytest.importorskip("torch")
    result = compare("solution.py:ModelNew", "reference.py:Model", "--json", "r.json")
    assert result.exit_code == 1 and "x is shifted by -" in result.output
    (finding,) = json.loads((folder / "r.json").read_text())["findings"]
    run = subprocess.run([sys.executable, "-c", finding["reproducer"]], capture_output=True)
    assert b"AssertionError" in run.stderr and "verify" not in finding["reproducer"]


@pytest.mark.parametrize(("name", "told"), [("crashes", "SIGSEGV"), ("hangs", "within 3 s")])
def test_a_crash_or_a_hang_is_a_finding(name, told):
    result = compare(f"k.py:{name}", "k.py:plain", "--inputs", "k.py:example", "--timeout", "3")
    assert result.exit_code == 1
    assert told in result.output and "x has 3 entries" in result.output


def test_a_contract_on_the_command_line():
    args = "k.py:needs_16", "k.py:plain", "--inputs", "k.py:example"
    assert compare(*args).exit_code == 1
    result = compare(*args, "--shape", "x=n", "--multiple", "n=16", "--range", "x=-9,9")
    assert result.exit_code == 0 and "n that is no multiple of 16" in result.output


@pytest.mark.parametrize(
    ("args", "told"),
    [
        ("k.py:hangs k.py:plain", "--inputs"),
        ("k.py:plan k.py:plain", "Did you mean plain?"),
        ("k.py:plain k.py:plain --range x", "ARG=LO,HI"),
        ("k.py:plain k.py:plain --inputs k.py:plain", "plain raised TypeError"),
        ("k.py:plain k.py:crashes --inputs k.py:example", "in the plain function"),
        ("k.py:plain k.py:plain --inputs k.py:example --json k.py", "k.py"),
    ],
)
def test_wrong_calls(args, told):
    result = compare(*args.split())
    assert result.exit_code == 2 and told in result.output and "Traceback" not in result.output
