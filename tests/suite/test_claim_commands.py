"""`dlverify run`, `list` and `show`, for claims and pitfalls."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sympy as sp
from click.testing import CliRunner

import reference
from spec.steps import Equal
from verify.cli import main
from verify.suite import catalog

ID = "regression.mse-gradient"


def dlverify(*args):
    # The runner puts back the variables that it is given, and the command sets this one.
    environment = {"COLUMNS": "200", "HYPOTHESIS_STORAGE_DIRECTORY": None}
    return CliRunner().invoke(main, list(map(str, args)), env=environment, catch_exceptions=False)


def strict_json(path):
    return json.loads(path.read_text(encoding="utf-8"), parse_constant=pytest.fail)


@pytest.fixture
def faulty_reference(monkeypatch):
    original = reference.mse_gradient
    monkeypatch.setattr(reference, "mse_gradient", lambda *args: original(*args) + 1)


@pytest.fixture
def undecided_derivation(monkeypatch):
    step = Equal("Guess.", sp.Function("f")(1), 1)
    claim = dataclasses.replace(catalog.entries()[ID], derivation=lambda: iter([step]))
    monkeypatch.setitem(catalog.entries(), ID, claim)


def test_run_prints_a_table_and_writes_json(tmp_path):
    result = dlverify("run", "regression.normal", "--seed", 7, "--json", tmp_path / "run.json")
    assert result.exit_code == 0
    assert result.stdout.rstrip().endswith("PASS")
    assert "regression.normal-equations proved derivation" in " ".join(result.stdout.split())
    report = strict_json(tmp_path / "run.json")
    assert (report["schema"], report["verdict"], report["seed"]) == (1, "pass", 7)
    assert {"dlverify", "numpy", "sympy"} <= set(report["versions"])
    statuses = {
        section: {record["id"]: record["status"] for record in report[section]}
        for section in ("claims", "pitfalls", "lemmas")
    }
    assert statuses == {
        "claims": {"regression.normal-equations": "proved"},
        "pitfalls": {"P1": "refuted"},
        "lemmas": {"lemma.squared-norm": "tested"},
    }


def test_one_seed_gives_one_report_on_any_number_of_processes(tmp_path):
    folder = tmp_path / "empty"
    folder.mkdir()
    names = ["operation.s", "operation.l", "operation.relu"]
    command = [sys.executable, "-m", "verify", "run", *names, "-j", "2", "--json", "../two.json"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=300)
    assert dlverify("run", *names, "-j", 1, "--json", tmp_path / "one.json").exit_code == 0
    assert strict_json(tmp_path / "one.json") == strict_json(tmp_path / "two.json")
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        (
            "faulty_reference",
            "failed",
            "from verify.suite.topics.learning.regression import mse_gradient",
        ),
        ("undecided_derivation", "undecided", "SymPy could not settle step 1: Guess."),
    ],
)
def test_a_claim_that_does_not_hold_fails_the_run(fault, status, said, tmp_path, request):
    request.getfixturevalue(fault)
    ran, shown = dlverify("run", ID, "--json", tmp_path / "run.json"), dlverify("show", ID)
    assert ran.stdout.rstrip().endswith("FAIL")
    for result in (ran, shown):
        assert result.exit_code == 1
        assert f"{ID}: {status}" in result.stdout
        assert said in result.stdout
    report = strict_json(tmp_path / "run.json")
    assert (report["verdict"], report["claims"][0]["status"]) == ("fail", status)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["run", "regresion"], "Did you mean regression"),
        (["run", ID, "regression.normal-equatoins"], "Did you mean regression.normal-equations"),
        (["show", "regression.mse-gradeint"], f"Did you mean {ID}"),
        (["list", "pitfals"], "Did you mean pitfalls"),
        (["rnu"], "Did you mean run"),
        (["run", "--seed", "-1"], "--seed"),
        (["run", "-j", "0"], "--jobs"),
        (["run", "--json", "."], "names a folder"),
        (["show"], "NAME"),
    ],
)
def test_a_wrong_call_exits_with_2_and_says_why(args, said):
    result = dlverify(*args)
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


@pytest.mark.parametrize(
    ("args", "entries"),
    [([], catalog.claims), (["claims"], catalog.claims), (["pitfalls"], catalog.pitfalls)],
)
def test_list_names_every_entry(args, entries):
    result = dlverify("list", *args)
    assert result.exit_code == 0
    listed = [line.split()[0] for line in result.stdout.splitlines() if line[:1].strip()]
    assert listed == [entry.id for entry in sorted(entries(), key=catalog.chapter)]
    assert "Chapter 17. Monte Carlo Methods" in result.stdout


@pytest.mark.parametrize(
    ("id", "parts"),
    [
        (
            "regression.normal-equations",
            ["Assuming: X has full", "w* = (X' X)^-1 X' y", "[checked]", "Rests on lemma.squared"],
        ),
        ("P1", ["P1: refuted", "Tempting, but false", "≠"]),
        ("lemma.triangle", ["lemma.triangle: tested", "Numerical checks:"]),
    ],
)
def test_show(id, parts):
    result = dlverify("show", id)
    assert result.exit_code == 0
    assert [part for part in parts if part not in result.stdout] == []


def test_a_whole_id_is_not_taken_as_a_prefix():
    assert [entry.id for entry in catalog.select(["P1"])] == ["P1"]
