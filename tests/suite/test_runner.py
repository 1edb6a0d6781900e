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
from hypothesis import reject
from hypothesis import strategies as st

import reference
from spec.claim import Claim, Pitfall, Status
from spec.lemmas import SQUARED_NORM
from spec.steps import Equal, Every, Let, Refute
from verify.suite import catalog, runner
from verify.suite.board import as_text
from verify.suite.check import check
from verify.suite.code import call_as_code
from verify.suite.expect import U, expect, expect_close, expect_gradient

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


def test_checks_alone_earn_no_proof():
    passed = [result(lambda: expect(True, "the obvious"))]
    assert runner.settle(Claim("toy", ""), passed).status is Status.TESTED
    assert runner.settle(SQUARED_NORM, passed).status is Status.TESTED
    assert runner.settle(Pitfall("P0", "Tempting.", "True."), passed).status is Status.REFUTED
    assert runner.settle(proof(), passed).status is Status.UNDECIDED
    assert runner.settle(counterexample(TRUE), passed).status is Status.UNDECIDED
    assert runner.settle(SQUARED_NORM, []).status is Status.UNDECIDED


def test_an_outcome_gathers_its_evidence_and_numbers_its_problems():
    checks = [
        result(lambda: expect_close(1, 0, 4, "mpmath")),
        result(lambda: expect(True, "the obvious")),
        result(lambda: expect_close(1, 0, 2, "arb")),
    ]
    outcome = runner.settle(proof(DEFINITION, UNDECIDED, FALSE), checks)
    assert outcome.evidence == ["derivation", "arb", "mpmath", "property"]
    assert (outcome.worst_error, outcome.seconds) == (0.5, 0)
    assert outcome.problems == (
        "Step 3 is false: Drop a term.",
        "SymPy could not settle step 2: Guess.",
    )
    outcome = runner.settle(Claim("toy", ""), checks[1:2])
    assert (outcome.evidence, outcome.worst_error) == (["property"], None)


@pytest.fixture
def toy(monkeypatch):
    """A catalog of a claim and the lemma that it cites, and the numbers that its check drew."""
    claim, drawn = proof(Equal("", TRUE.left, TRUE.right, lemma=SQUARED_NORM)), []
    drawing = check("toy", n=st.integers(), tries=3)(lambda n: expect(not drawn.append(n), "so"))
    monkeypatch.setattr(catalog, "entries", lambda: {"toy": claim, SQUARED_NORM.id: SQUARED_NORM})
    monkeypatch.setattr(catalog, "checks", lambda: [drawing])
    return claim, drawn


def test_a_run_verifies_each_cited_lemma_once(toy):
    announced, both = [], ["toy", SQUARED_NORM.id]
    outcomes = runner.run([toy[0]], on_outcome=announced.append)
    assert ([outcome.id for outcome in outcomes], announced) == (both, outcomes[:1])
    assert [outcome.id for outcome in runner.run([toy[0], SQUARED_NORM])] == both
    assert [outcome.id for outcome in runner.run([SQUARED_NORM])] == both[1:]


def test_a_run_is_plain_unless_asked(toy):
    claim, drawn = toy
    plain = runner.settle(claim, []).steps
    assert runner.verify_entry("toy").steps == runner.run([claim])[0].steps == plain
    runner.run([claim], seed=0)
    assert drawn == drawn[:3] * 3
    assert runner.run([claim], thorough=True, typeset=True)[0].steps != plain
    assert len(drawn) == 9 + 30


def test_an_entry_is_timed(toy, monkeypatch):
    monkeypatch.setattr(runner, "perf_counter", iter([3, 10]).__next__)
    assert runner.verify_entry("toy").seconds == 7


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


def test_the_unit_roundoff():
    assert np.finfo(np.float64).eps == 2 * U


def test_closeness_is_sharp_and_the_worst_error_is_kept():
    def errors(*values):
        return result(lambda: [expect_close(value, 2, 0.5, "arb") for value in values])

    assert [errors(2).worst_error, errors(2.25, 1.5, 2.125).worst_error] == [0, 1]
    assert errors(np.nextafter(2.5, 3)).failure
    assert result(lambda: expect_close(3, 3, 0, "arb")).failure is None
    assert result(lambda: expect_close(3, 3, -0.5, "arb")).failure
    assert result(lambda: expect_close([[1]], [1], 1, "arb")).failure.startswith("expected: shape")
    assert result(lambda: expect_close([1], [[1]], 1, "arb")).failure.startswith("expected: shape")


def test_a_failure_names_the_entry_furthest_off():
    failed = result(lambda: expect_close([[9, 5]], [[1, 2]], [4, 1], "arb"))
    assert failed.failure == "got 5.0 at index [0, 1], but arb gives 2.0 (allowed error 1)"
    assert result(lambda: expect_close(5, 2, 1, "arb")).failure.startswith("got 5.0, but")


def test_each_oracle_of_a_gradient_has_its_own_bound():
    def off_by(got, autograd):
        def formula(m, x):
            return x * (1 if x.dtype == object else 1 + autograd)

        return result(lambda: expect_gradient([1 + got], formula, [1.0], 0.25)).failure

    assert off_by(0.24, 0) is off_by(0, 0.49) is None
    assert "differences" in off_by(0.26, 0)
    assert "autograd" in off_by(0, 0.51)


def test_the_failing_input_is_shrunk():
    small = check("toy", n=st.integers(0, 10**6))(lambda n: expect(n < 100, "a small n"))
    assert "n=100," in small.run().reproducer
    assert "n=100," not in small.run(shrink=False).reproducer


def test_every_input_that_was_tried_is_counted():
    seen = []

    def body(n):
        """Odd numbers
        are odd.

        Not shown.
        """
        if n % 2 == 0:
            reject()
        seen.append(n)
        expect(n % 2, "an odd number")

    passed = result(body, n=st.integers(), examples=[{"n": 7}, {"n": 5}])
    assert (passed.description, passed.examples, seen[:2]) == ("Odd numbers are odd.", 22, [7, 5])
    assert len(seen) == 22
    passed = result(body, examples=[{"n": 7}])
    assert (passed.failure, passed.reproducer, passed.examples) == (None, None, 1)


def test_a_check_without_inputs_may_ask_for_the_seed():
    seeds = []
    seeded = check("toy")(lambda seed: seeds.append(seed))
    assert (seeded.run().examples, seeded.run(5).examples, seeds) == (1, 1, [0, 5])


def test_two_faults_in_one_check_still_give_a_plain_failure():
    failed = result(lambda n: expect(1 / n < 0, "a negative n"), n=st.integers(0, 9))
    assert failed.failure.startswith("ZeroDivisionError")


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
    root = Path(__file__).parents[2]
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
