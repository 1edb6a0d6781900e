"""A quick sample of `breadth`, and how it outlives a crash and resumes."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import verify
from verify.cli import main
from verify.surveying.breadth import cases, running
from verify.surveying.breadth.cases import Case
from verify.surveying.breadth.results import Entry, Failure, Outcome
from verify.surveying.defects import known_defects

X = np.linspace(0.1, 2, 40, dtype=np.float32)
RIGHT, WRONG = Case(np.exp, np.exp, (X,)), Case(np.exp2, np.exp, (X,), label="the other")
REFUSED = Case(np.exp, np.exp, (X[:0],))
TOYS = {"right": [RIGHT], "crash": [], "wrong": [REFUSED, RIGHT, WRONG], "empty": [REFUSED]}


def offer(group):
    return [(name, "float32") for name in TOYS] if group == "jit" else "torch"


def toy(entry):
    return cases.outcome_of(entry, TOYS[entry.name])


def serve_toys(connection):
    """Stands in for the groups, which take seconds to import."""
    while True:
        request = connection.recv()
        if isinstance(request, str):
            connection.send(offer(request))
        elif request.name == "crash":
            os._exit(3)
        else:
            connection.send(toy(request))


@pytest.fixture
def toys(monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.setattr(running, "serve", serve_toys)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(__file__), prepend=os.pathsep)


SAMPLE = """addmm cumprod logsumexp sort var_mean fft.rfft linalg.solve div.trunc_rounding
    nn.functional.conv2d nn.functional.cross_entropy nn.functional.gelu nn.functional.layer_norm
    nn.functional.interpolate.bilinear nn.functional.scaled_dot_product_attention"""


def test_a_sample_of_the_operators_passes():
    """In a worker, since importing the database changes PyTorch's global settings."""
    pytest.importorskip("torch")
    pytest.importorskip("expecttest")
    entries = [Entry("opinfo", name, "float32", 2) for name in SAMPLE.split()]
    entries += [Entry("opinfo", name, "bfloat16", 2) for name in SAMPLE.split()[:5]]
    outcomes = running.judge_batch([*entries, Entry("opinfo", "no such", "float32")], 600)
    assert [x for x in outcomes[:-1] if x.status not in ("pass", "warn") or not x.judged] == []
    assert (outcomes[-1].status, outcomes[-1].problem) == ("error", "KeyError: 'no such'")


def test_each_fused_operation_matches_its_plain_form_on_the_example():
    pytest.importorskip("torch")
    from verify.surveying.breadth import fused

    for name in fused.FUSED:
        (case,) = fused.cases(entry := Entry("fused", name, "float32"))
        case = replace(case, search=False)
        assert cases.outcome_of(entry, [case]).status in ("pass", "warn"), name


def test_a_jitted_function_matches_its_eager_form():
    pytest.importorskip("jax")
    assert cases.judged(Entry("jit", "swiglu", "bfloat16", 1)).status == "pass"


def test_a_crash_ends_one_entry_and_a_second_run_resumes(toys, tmp_path, monkeypatch):
    done, folder, path = [], tmp_path / "kept", tmp_path / "breadth.json"
    first = verify.breadth(resume=folder, json=path, on_progress=done.append)
    told = [(x.status, x.judged, x.refused) for x in first.outcomes]
    assert told == [("pass", 1, 0), ("error", 0, 0), ("fail", 2, 1), ("refused", 0, 1)]
    assert (done, first.conforms) == ([0.25, 0.5, 0.75, 1], False)
    assert json.loads(path.read_text())["outcomes"][2]["failures"][0]["kind"] == "inaccurate"
    for words in "exited with status 3", "the other: result", "opinfo, which needs torch", "2 of 4":
        assert words in str(first)

    asked = []

    def judge_batch(entries, timeout):
        asked.extend(entry.name for entry in entries)
        return [Outcome(entry, "pass", 1) for entry in entries]

    monkeypatch.setattr(running, "judge_batch", judge_batch)
    with ThreadPoolExecutor(1) as executor:
        second = verify.breadth(resume=folder, executor=executor)
    assert asked == ["crash"]
    assert second.outcomes[2:] == first.outcomes[2:]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("jit --entry r*", 0, "failure: 0 of 1."),
        ("jit --entry wrong", 1, "FAIL     jit wrong in float32"),
        ("jit --entry empty", 2, "Nothing was judged."),
        ("jit --entry rihgt", 2, "Did you mean right?"),
        ("jit --dtype float64", 2, "no entry of that name has that dtype"),
        ("opinfo", 2, "The group opinfo needs torch."),
        ("opinf", 2, "Did you mean opinfo?"),
        ("--samples 0", 2, "samples must be an integer of at least 1"),
    ],
)
def test_the_command(monkeypatch, arguments, status, words):
    pytest.importorskip("jax")
    monkeypatch.setattr("verify.api.breadth.offered", lambda asked, _: {g: offer(g) for g in asked})
    monkeypatch.setattr(running, "judge_batch", lambda entries, *_, **__: list(map(toy, entries)))
    result = CliRunner().invoke(main, ["breadth", *arguments.split()])
    assert (result.exit_code, words in result.output) == (status, True), result.output


def test_a_defect_explains_only_its_own_failure_in_its_own_version():
    (defect,) = (x for x in known_defects() if x.name == "torch-fused-sgd-skips")
    version = defect.versions["torch"]
    failed = Outcome(Entry("fused", "sgd_fused", "bfloat16"), "fail", 1)
    failed = replace(failed, failures=(Failure("value", "inaccurate", ""),))
    assert running.explained(failed, version).failures[0].defect == defect.name
    assert not running.explained(failed, version).is_unexplained
    assert running.explained(failed, "99").is_unexplained
    other = replace(failed, entry=replace(failed.entry, name="rms_norm"))
    assert running.explained(other, version).is_unexplained
