"""A status is earned, a failure says how to reproduce it, and no check passes by saying nothing."""

import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.claim import Claim, Pitfall, Status
from spec.lemmas import SQUARED_NORM
from spec.steps import Equal, Every, Let, Refute
from verify.reports.code import call_as_code
from verify.reports.steps import as_text
from verify.suite import catalog, runner
from verify.suite.check import check
from verify.suite.expect import expect, expect_close, expect_gradient

x = sp.Symbol("x", real=True)
TRUE = Equal("Expand.", (x + 1) ** 2, x**2 + 2 * x + 1)
FALSE = Equal("Drop a term.", (x + 1) ** 2, x**2 + 1)
UNDECIDED = Equal("Guess.", sp.Function("f")(x), x)
DEFINITION = Let("Name it.", "y", x)


def proof(*steps):
    return Claim("toy", "A toy.", status=Status.PROVED, derivation=lambda: iter(steps))


def counterexample(*steps):
    return Pitfall("P0", "Tempting.", "True.", lambda: iter(steps))


def result(body, **options):
    return check("toy", **options)(body).run()


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        (proof(DEFINITION, TRUE), Status.PROVED),
        (proof(TRUE, FALSE), Status.FAILED),
        (proof(UNDECIDED, FALSE), Status.FAILED),
        (proof(TRUE, UNDECIDED), Status.UNDECIDED),
        (proof(DEFINITION), Status.UNDECIDED),
        (proof(), Status.UNDECIDED),
        (Claim("toy", "No derivation.", status=Status.PROVED), Status.UNDECIDED),
        (Claim("toy", "No check."), Status.UNDECIDED),
        (counterexample(Refute(FALSE)), Status.REFUTED),
        (counterexample(Refute(TRUE)), Status.FAILED),
        (counterexample(Refute(UNDECIDED)), Status.UNDECIDED),
        (counterexample(TRUE), Status.UNDECIDED),
    ],
)
def test_status(entry, status):
    outcome = runner.settle(entry, [])
    assert outcome.status is status
    assert outcome.holds == (status in (Status.PROVED, Status.REFUTED)) == (not outcome.problems)


def test_a_failing_check_overrules_a_proof():
    failing = result(lambda: expect(False, "the impossible"))
    assert runner.settle(proof(TRUE), [failing]).status is Status.FAILED


def test_a_derivation_that_raises_is_undecided():
    outcome = runner.settle(Claim("toy", "", status=Status.PROVED, derivation=lambda: 1 / 0), [])
    assert outcome.status is Status.UNDECIDED
    assert "ZeroDivisionError" in outcome.problems[0]


def test_a_step_that_cannot_be_shown_is_undecided():
    class Unprintable:
        def __str__(self):
            raise RuntimeError("no text")

    outcome = runner.settle(proof(Let("", "y", Unprintable()), TRUE), [])
    assert outcome.status is Status.UNDECIDED
    assert "no text" in outcome.problems[0]


def test_lemmas_are_found_inside_cases():
    cited = Equal("", TRUE.left, TRUE.right, lemma=SQUARED_NORM)
    assert runner.settle(proof(Every("", [TRUE, cited])), []).lemmas == (SQUARED_NORM.id,)


@pytest.mark.parametrize(
    "body",
    [
        lambda: None,
        lambda: expect(np.array([], bool), "nothing"),
        lambda: expect([True, False], "both"),
        lambda: expect(np.log(np.zeros(1)) < 0, "no warning"),
        lambda: expect_close(1.5, 1, 0.4, "mpmath"),
        lambda: expect_close(np.nan, np.nan, 1, "mpmath"),
        lambda: expect_close([1, np.nan], [1, 1], 1, "mpmath"),
        lambda: expect_close(np.inf, 1e308, 1e308, "mpmath"),
        lambda: expect_close(2, 1, np.inf, "mpmath"),
        lambda: expect_close(2, 1, -1, "mpmath"),
        lambda: expect_close([1, 1], 1, 1, "mpmath"),
        lambda: expect_close([], [], 1, "mpmath"),
        lambda: expect_gradient([-2e-9], lambda m, x: x * x, [1e-9], 1e-24),
    ],
)
def test_a_wrong_or_empty_check_fails(body):
    assert result(body).failure


def test_a_passing_check_reports_its_evidence_and_worst_error():
    passed = result(lambda: expect_close([1.25, np.inf], [1, np.inf], 1, "mpmath"))
    assert (passed.failure, passed.evidence, passed.worst_error) == (None, ("mpmath",), 0.25)


def test_the_failing_input_is_shrunk():
    failed = result(lambda n: expect(n < 100, "a small n"), n=st.integers(0, 10**6))
    assert "n=100," in failed.reproducer


def test_the_seed_decides_the_inputs_and_thorough_tries_more():
    def drawn(seed, **options):
        seen = []
        check("toy", n=st.integers(), tries=5)(lambda n: seen.append(n)).run(seed, **options)
        return seen

    assert drawn(1) == drawn(1) != drawn(2)
    assert len(drawn(1, thorough=True)) == 10 * len(drawn(1))


@pytest.mark.parametrize(
    ("id", "name"), [("regression.mse-gradient", "mse_gradient"), ("operation.softmax", "softmax")]
)
def test_a_reproducer_fails_with_the_fault_and_passes_without(id, name, monkeypatch):
    original = getattr(reference, name)
    with monkeypatch.context() as patch:
        patch.setattr(reference, name, lambda *args: original(*args) + 1e-6)
        failed = catalog.checks_of(id)[0].run()
        with pytest.raises(AssertionError) as raised:
            exec(failed.reproducer, {})
    assert str(raised.value) == failed.failure
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", failed.reproducer], cwd=root, check=True, timeout=120)


Pair = namedtuple("Pair", "first second")


@dataclass
class Box:
    content: object


@pytest.mark.parametrize(
    "value",
    [
        np.array([[0.1, -np.inf], [np.nan, 5e-324]]),
        np.array([0.1], np.float32),
        np.empty((0, 3)),
        np.array([True, False]),
        {"a": [(1,), (), -0.0, None]},
        Fraction(1, 3),
        Pair(Box(np.arange(2)), float("inf")),
    ],
    ids=repr,
)
def test_code_rebuilds_a_value_exactly(value):
    imports, _, call = call_as_code("builtins", "dict", {"value": value}).rpartition("\n\n")
    scope = {}
    exec(imports, scope)
    with np.printoptions(floatmode="unique"):
        assert repr(eval(call, scope)["value"]) == repr(value)


def test_a_long_formula_is_shown_with_its_repeated_parts_named():
    total = sum(sp.exp(k * x) for k in range(1, 9))
    row = sp.ImmutableMatrix([[k / total for k in range(1, 9)]])
    formula, _, where = as_text(row).partition(", where ")
    assert "exp" not in formula
    assert where.count("exp") == 8
    assert as_text(row[0]).startswith("1/(exp(8 x)")
