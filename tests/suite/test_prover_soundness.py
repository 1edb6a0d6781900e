"""Where SymPy alone goes wrong, what deep-learning derivations need, and generated steps."""

import threading

import pytest
import sympy as sp

from spec.prover import decide, examine, proof
from spec.prover.deadline import OutOfTime, time_limit
from spec.steps import AtMost, Below, Derived, Equal, Every, Refute
from tools.prover_trial.judging import trial

x, y = sp.symbols("x y", real=True)
p, q = sp.symbols("p q", positive=True)
i, j, k, m, n = sp.symbols("i j k m n", integer=True, positive=True)
A, B = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, n)
X, w, t = sp.MatrixSymbol("X", m, n), sp.MatrixSymbol("w", n, 1), sp.MatrixSymbol("t", m, 1)
a, b = sp.IndexedBase("a", real=True), sp.IndexedBase("b", real=True)
P, R = sp.IndexedBase("P", positive=True), sp.IndexedBase("R", positive=True)
D, tr, det = sp.Derivative, sp.Trace, sp.Determinant
NOUGHT = (x + 1) ** 2 - x**2 - 2 * x - 1
HIDDEN_NOUGHT = sp.sin(x) ** 2 + sp.cos(x) ** 2 - 1


def total(term, index=i):
    return sp.Sum(term, (index, 1, n))


def softmax(index):
    return sp.exp(a[index]) / total(sp.exp(a[j]), j)


def sigmoid(z):
    return 1 / (1 + sp.exp(-z))


def name(step):
    return f"{step.left} {type(step).__name__} {step.right}"[:70]


@pytest.mark.parametrize(
    ("step", "values"),
    [
        (Equal("", det(A), 1, given=sp.Q.orthogonal(A)), {n: 1, A: sp.Matrix([-1])}),
        (Equal("", sp.Limit(1 / (1 + n * x**2), n, sp.oo), 0), {x: 0}),
        (Equal("", sp.Sum(1, (i, 3, k)), k - 2), {k: 1}),
        (Equal("", sp.Max(x, 100), 100), {x: 101}),
        (Equal("", sp.Max(0, x), x, given=x > -5), {x: -1}),
        (Below("", 0, x**2), {x: 0}),
        (AtMost("", p, p**2 / 100, given=p > 99), None),
        (AtMost("", 1 / x, 1 / y, given=x > y), None),
        (Equal("", D(tr(A * B), A), B), None),
        (Equal("", D(tr(A * B), A), (B + B.T) / 2, given=sp.Q.symmetric(A)), None),
        (Equal("", tr(A * B), tr(A) * tr(B)), None),
        (Equal("", total(a[i] * b[i]), total(a[i]) * total(b[i])), None),
        (Equal("", total(sp.KroneckerDelta(i, k)), 1), {n: 1, k: 2}),
        (Equal("", D(-total(b[i] * sp.log(softmax(i))), a[k]), softmax(k) - b[k]), None),
    ],
    ids=lambda part: name(part) if isinstance(part, Equal | AtMost | Below) else "",
)
def test_a_false_step_has_a_counterexample(step, values):
    decision = examine(step)
    assert decision.holds is False
    assert values in (None, decision.counterexample.values)
    assert examine(Refute(step)).counterexample == decision.counterexample


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (Equal("", sp.MatPow(sp.MatPow(A, 2), sp.S.Half), A), "whole number"),
        (Equal("", sp.Limit(abs(x) / x, x, 0), 1), "from the left and from the right"),
        (Equal("", sp.Limit(1 / (1 + n * (17 * x - 1234) ** 2), n, sp.oo), 0), "special values"),
        (Equal("", sp.Limit((y - 77) / (y - 77 + p), p, 0), 1), "special values"),
        (
            Equal(
                "",
                sp.Integral((x - 77) ** -2, (x, 0, sp.sqrt(p))),
                sp.sqrt(p) / (77 * (77 - sp.sqrt(p))),
            ),
            "a pole",
        ),
        (Below("", sp.I, sp.I + 1), "no order"),
        (AtMost("", 0, sp.Symbol("z") ** 2), "real=True"),
        (Equal("", sp.Mul(NOUGHT, 1 / (2 * NOUGHT).together(), evaluate=False), 0), "No point"),
        (Equal("", NOUGHT / HIDDEN_NOUGHT, 0), "No point"),
        (Equal("", x, x + 1, given=(x > 1) & (x < 0)), "No point"),
        (Equal("", sp.Subs(D(abs(x), x), x, 0), 0), "No point"),
        (Equal("", sp.log(x**2), 2 * sp.log(x)), "may need the hypothesis"),
        (Equal("", D(A * w, w), A), "no agreed layout"),
        (Equal("", x / 2, 0.5 * x), 'Rational("0.5")'),
        (Equal("", sp.Function("f")(x), x), "every f"),
        (Equal("", A + A, 2 * A.T, given=sp.Q.upper_triangular(A)), "cannot use the hypothesis"),
        (AtMost("", A, A + B), "not matrices"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_an_undecided_step_says_why(step, reason):
    for asked in (step, Refute(step), Every("", [step])):
        decision = examine(asked)
        assert decision.holds is None
        assert reason in decision.reason


@pytest.mark.parametrize(
    "step",
    [
        Equal("", sp.Max(0, x), x, given=x > 0),
        Equal("", sp.Max(0, x), x, given=sp.Q.positive(x)),
        Equal("", sp.Limit(abs(p) / p + p, p, 0), 1),
        Equal("", sp.Sum(1, (i, 3, k)), k - 2, given=k >= 2),
        Equal("", sp.Limit(1 / (1 + n * x**2), n, sp.oo), 0, given=sp.Ne(x, 0)),
        Equal("", total(a[i + 1] - a[i]), a[n + 1] - a[1]),
        Equal("", D(sp.asin(x), x), 1 / sp.sqrt(1 - x**2)),
        AtMost("", 0, w.T * A * w, given=sp.Q.positive_definite(A)),
        AtMost("", -sp.exp(-1), p * sp.log(p)),
        Equal("", tr(A * B), tr(B * A)),
        Equal("", det(A) ** 2, 1, given=sp.Q.orthogonal(A)),
        Equal("", D(tr(A * B), A), B.T),
        Equal("", D(sp.log(det(A)), A), A.I.T),
        Equal("", D(tr(A.I * B), A), -(A.I * B * A.I).T),
        Equal("", D(tr(sp.HadamardProduct(A, A) * B), A), 2 * sp.HadamardProduct(A, B.T)),
        Equal(
            "",
            D(t.T * (X * w).applyfunc(sp.exp), w),
            X.T * sp.HadamardProduct(t, (X * w).applyfunc(sp.exp)),
        ),
        Equal("", D(softmax(i), a[k]), softmax(i) * (sp.KroneckerDelta(i, k) - softmax(k))),
        Equal(
            "",
            D(-total(b[i] * sp.log(softmax(i))), a[k]),
            softmax(k) - b[k],
            given=sp.Eq(total(b[i]), 1),
        ),
        Equal("", D(total(sp.Max(0, a[i]) * b[i]), a[k]), sp.Heaviside(a[k]) * b[k]),
        Equal("", D(total(sp.log(1 + sp.exp(x * a[i]))), x), total(a[i] * sigmoid(x * a[i]))),
        AtMost("", sp.log(1 + x), x),
        AtMost("", sp.log(1 + x), x, given=x > -1),
        AtMost("", 1 + x, sp.exp(x)),
        AtMost("", sigmoid(x) * sigmoid(-x), sp.Rational(1, 4)),
        AtMost("", sp.exp((x + y) / 2), (sp.exp(x) + sp.exp(y)) / 2),
        AtMost("", p, p**2 / 100, given=p > 100),
        AtMost("", total(P[i] - R[i]), total(P[i] * sp.log(P[i] / R[i]))),
        AtMost("", 0, (X * w - t).T * (X * w - t)),
        AtMost("", total(a[i] ** 2), total(a[i]), given=(a[k] >= 0) & (a[k] <= 1)),
    ],
    ids=name,
)
def test_a_true_step_is_proved(step):
    assert (decide(step), decide(Refute(step))) == (True, False)


@pytest.mark.parametrize(
    ("step", "assumed"),
    [
        (Equal("", (x**2 - 1) / (x - 1), x + 1), {sp.Ne(x - 1, 0)}),
        (Equal("", (x**2 - 1) / (x - 1), x + 1, given=x > 1), set()),
        (Equal("", D(sp.log(det(A)), A), A.I.T), {det(A) > 0, sp.Q.invertible(A)}),
        (Equal("", D(sp.log(det(A)), A), A.I, given=sp.Q.positive_definite(A)), set()),
        (Equal("", D(abs(x), x), sp.sign(x)), {sp.Ne(x, 0)}),
        (Equal("", D(total(a[i] ** 2), a[k]), 2 * a[k]), {k <= n}),
        (Equal("", total(softmax(i)), 1), set()),
        (AtMost("", sp.log(1 + x), x), {x + 1 > 0}),
    ],
)
def test_a_side_condition_follows_or_is_shown(step, assumed):
    decision = examine(step)
    assert (decision.holds, set(decision.assumed)) == (True, assumed)


def test_a_wrong_symbolic_argument_does_not_survive_evaluation(monkeypatch):
    monkeypatch.setattr(proof.Proof, "succeeds", lambda *_, **__: True)
    assert decide(Equal("", sp.sign(x) ** 2, 1)) is False
    assert decide(Equal("", A * B, B * A)) is False


def test_a_series_may_start_at_zero_whatever_its_index_declares():
    assert (
        decide(Equal("", sp.Sum(x**i, (i, 0, sp.oo)), 1 / (1 - x), given=abs(x) < 1)) is not False
    )


def test_a_branch_that_is_not_taken_lends_no_side_condition():
    pieces = sp.Piecewise((sp.log(x), x > 0), (0, 17 * x < -1234), (x, True))
    assert decide(AtMost("", pieces, x)) is not True
    gap = 17 * x - 1234
    pieces = sp.Piecewise((sp.sign(1 / gap, evaluate=False) ** 2, sp.Ne(gap, 0)), (0, True))
    assert decide(Equal("", pieces, 1)) is not True


def test_sets_that_differ_only_in_form_are_not_refuted():
    assert decide(Derived("", "roots", {x * (x + 1)}, {x**2 + x})) is None


class Endless(sp.Function):
    @classmethod
    def eval(cls, argument):
        while argument.is_Number:
            pass


def test_a_step_that_runs_too_long_is_undecided_in_any_thread():
    found = []

    def ask():
        found.append(examine(Equal("", Endless(x), x), seconds=0.1))

    ask()
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(120)
    assert [(d.holds, d.reason) for d in found] == [(None, "It was stopped after 0.1 s.")] * 2


def test_an_outer_time_limit_is_not_swallowed_by_an_inner_one():
    with pytest.raises(OutOfTime), time_limit(0.1):
        examine(Equal("", Endless(x), x), seconds=60)


def test_a_huge_degree_is_never_factored(monkeypatch):
    """That would run for minutes in compiled code, out of reach of the time limit."""
    factored = []
    monkeypatch.setattr(sp, "factor", lambda value: factored.append(value) or value)
    assert decide(AtMost("", sp.tanh(p + 1009), p + 1009)) is not False
    assert factored == []


def test_generated_steps():
    """The first of the 10,000 that `python -m tools.prover_trial` runs."""
    results = [trial(seed) for seed in range(84)]
    assert [result.fault for result in results if result.fault] == []
    settled = [result.is_true for result in results if result.answer is not None]
    assert min(settled.count(True), settled.count(False)) >= 20
