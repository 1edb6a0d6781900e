"""The prover says True only of what is so, False of what it can refute, and else None."""

from fractions import Fraction

import pytest
import sympy as sp

from spec.prover import decide
from spec.steps import AtMost, Below, Derived, Equal, Every, Refute

x, y = sp.symbols("x y", real=True)
z = sp.Symbol("z")
r = sp.Symbol("r", positive=True)
m, n = sp.symbols("m n", integer=True, positive=True)
A, B = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, n)
X, w = sp.MatrixSymbol("X", m, n), sp.MatrixSymbol("w", n, 1)
f = sp.Function("f")

TRUE = Equal("", (x + 1) ** 2, x**2 + 2 * x + 1)
FALSE = Equal("", (x + 1) ** 2, x**2 + 1)
UNDECIDED = Equal("", f(x), f(-x))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (1 / (1 + sp.exp(-x)), (1 + sp.tanh(x / 2)) / 2),
        (sp.log(1 + sp.exp(x)), x + sp.log(1 + sp.exp(-x))),
        (sp.log(sp.exp(x - r) + sp.exp(y - r)) + r, sp.log(sp.exp(x) + sp.exp(y))),
        (sp.sin(x) ** 2 + sp.cos(x) ** 2, 1),
        (sp.Derivative(x**3, x), 3 * x**2),
        (sp.Limit(sp.sin(x) / x, x, 0), 1),
        (sp.Matrix([[x, 1]]) * sp.Matrix([x - 1, x]), sp.Matrix([x**2])),
        ((A + B) * (A - B), A * A - A * B + B * A - B * B),
        (sp.Derivative(w.T * X.T * X * w, w), 2 * X.T * X * w),
    ],
)
def test_proves_identities(left, right):
    assert decide(Equal("", left, right)) is True


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (sp.log(1 + sp.exp(x)), x),
        (sp.sqrt(x**2), -sp.Abs(x)),
        (x, x + sp.Rational(1, 10**40)),
        (sp.oo, x),
        (sp.Matrix([x, y]), sp.Matrix([[x, y]])),
        (sp.Matrix([x]), x),
        (A * B, B * A),
        (X.T * X, X * X.T),
        (sp.Derivative(w.T * A * w, w), 2 * A * w),
    ],
)
def test_refutes_falsehoods(left, right):
    assert decide(Equal("", left, right)) is False


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (x * (1 + sp.Rational(1, 10**40)), x),
        (sp.Max(x, 100), 100),
        (sp.Abs(x + 100), x + 100),
        (sp.log(z**2), 2 * sp.log(z)),
        (sp.log(x * y), sp.log(x) + sp.log(y)),
        (sp.log(1 / (x + 100)), -sp.log(x + 100)),
        (f(x), f(-x)),
    ],
)
def test_agreement_at_the_sample_points_proves_nothing(left, right):
    assert decide(Equal("", left, right)) is not True


@pytest.mark.parametrize("value", [0.5 * x, sp.nan, sp.zoo])
def test_inexact_and_undefined_values_are_undecided(value):
    assert decide(Derived("", "y", value, value)) is None
    assert decide(AtMost("", value, value)) is None


@pytest.mark.parametrize("value", [x + 1, A * B, sp.Matrix([x, y])])
def test_an_expression_compared_with_itself_is_undecided(value):
    assert decide(Equal("", value, value)) is None


@pytest.mark.parametrize(
    ("step", "decision"),
    [
        (AtMost("", 2 * x * y, x**2 + y**2), True),
        (Below("", 1 / (1 + r), 1), True),
        (AtMost("", 0, x**2), True),
        (Below("", 0, x**2), False),
        (AtMost("", x, 100), False),
        (AtMost("", 1 + r, 1), False),
        (Below("", Fraction(1, 3), Fraction(1, 3)), False),
        (AtMost("", Fraction(1, 3), Fraction(1, 3)), True),
    ],
)
def test_inequalities(step, decision):
    assert decide(step) is decision


@pytest.mark.parametrize(
    ("found", "stated", "decision"),
    [
        ([x * (x + 1), 2], (x**2 + x, 2), True),
        ([1, 2], [1, 2, 3], False),
        ([1, 2], [1, 3], False),
        ({"a": Fraction(2, 4)}, {"a": Fraction(1, 2)}, True),
        ({"a": 1}, {"a": 1, "b": 2}, False),
        ({1, 2}, {2, 1}, True),
        (sp.true, False, False),
        (x > 0, True, None),
    ],
)
def test_derived_values_of_any_kind(found, stated, decision):
    assert decide(Derived("", "y", found, stated)) is decision


@pytest.mark.parametrize(
    ("step", "decision"),
    [
        (Every("", [TRUE, TRUE]), True),
        (Every("", [TRUE, UNDECIDED]), None),
        (Every("", [UNDECIDED, FALSE, TRUE]), False),
        (Every("", []), None),
        (Refute(FALSE), True),
        (Refute(TRUE), False),
        (Refute(UNDECIDED), None),
    ],
)
def test_compound_steps(step, decision):
    assert decide(step) is decision


@pytest.mark.parametrize(
    ("found", "stated", "decision"),
    [
        (sp.MatAdd(X, -X), sp.ZeroMatrix(m, n), True),
        (sp.MatMul(X, sp.ZeroMatrix(n, 1)), sp.ZeroMatrix(m, 1), True),
        (sp.MatMul(A, A.I), sp.Identity(n), True),
        (sp.ZeroMatrix(m, n), sp.ZeroMatrix(n, m), False),
        (sp.Identity(n), sp.ZeroMatrix(n, n), False),
    ],
)
def test_constant_matrices_of_symbolic_size(found, stated, decision):
    assert decide(Derived("", "M", found, stated)) is decision


def test_a_given_fact_is_used_and_needed():
    assert decide(Equal("", A + A.T, 2 * A, given=sp.Q.symmetric(A))) is True
    assert decide(Equal("", A + A.T, 2 * A)) is False


def test_a_singular_inverse_does_not_cancel():
    outer = w * w.T
    assert decide(Equal("", sp.MatMul(sp.Inverse(outer), outer, w), w)) is not True


def test_gram_matrices_are_not_both_invertible():
    """SymPy's `ask` calls X'X positive definite for a wide X of full rank."""
    both = sp.MatMul(sp.Inverse(X * X.T), X * X.T, X, sp.Inverse(X.T * X), X.T * X)
    assert decide(Equal("", both, X)) is not True


def test_a_symbolic_shape_mismatch_is_not_proved():
    product = sp.MatMul(X, X)
    assert decide(Equal("", sp.MatAdd(product, product), 2 * product)) is not True


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [(1, 2), (Fraction(1, 3), 1), (sp.Integer(1), 2), (x, x + r), (x - r, x), (1, sp.oo)],
)
def test_order_matters_only_where_it_should(smaller, larger):
    for kind in (AtMost, Below):
        assert decide(kind("", smaller, larger)) is True
        assert decide(kind("", larger, smaller)) is False
    assert decide(Equal("", smaller, larger)) is decide(Equal("", larger, smaller)) is False


@pytest.mark.parametrize(
    ("one", "other", "decision"),
    [
        ({1}, {1, 2}, False),
        ("a", "b", False),
        ("1", 1, False),
        (sp.Interval(0, 1), sp.Interval(0, 2), False),
        ([], [], True),
        ([], [1], False),
        ([1, f(x)], [1, x], None),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ({"a": 1}, {"a": 2}, False),
        ({"a": 1}, {"a": 1, "b": 2}, False),
        (x > 0, x > 0, True),
        (x > 0, x, None),
        (0.5 * x, x, None),
        (sp.Matrix([x]), x, False),
        (sp.Matrix([x, y]), sp.Matrix([x, y, 1]), False),
        (sp.Matrix([x, y]), sp.Matrix([x, x]), False),
        (A, sp.Identity(n), False),
        (A.T * sp.MatrixSymbol("C", n, m), X, False),
        (sp.Trace(A), 0, False),
        (sp.Trace(A + B), sp.Trace(A) + sp.Trace(B), True),
        (sp.oo, sp.oo, True),
    ],
)
def test_equality_is_symmetric(one, other, decision):
    assert decide(Derived("", "y", one, other)) is decide(Derived("", "y", other, one)) is decision


def test_one_inexact_side_is_enough_to_leave_an_inequality_undecided():
    assert decide(AtMost("", 0.5, 1)) is decide(AtMost("", 0, 0.5)) is None


def test_a_point_that_ignores_the_given_fact_refutes_no_inequality():
    assert decide(AtMost("", r, 1)) is False
    assert decide(AtMost("", r, r**2 / 100)) is False
    assert decide(AtMost("", r, r**2 / 100, given=sp.Q.positive(r - 100))) is True


def test_a_tiny_difference_refutes_and_rounding_does_not():
    assert decide(Equal("", (2 + sp.sin(x)) / 10**30, 0)) is False
    assert decide(Equal("", 10**80 * (sp.sin(r) ** 2 + sp.cos(r) ** 2), 10**80)) is True


def test_what_is_not_mathematics_is_refused():
    with pytest.raises(sp.SympifyError):
        decide(AtMost("", "1", 2))


def test_an_identity_must_hold_at_all_sizes_and_not_at_one_instance():
    """At n = 2 the Cayley-Hamilton theorem makes these equal."""
    square = sp.Trace(A) * A - sp.Determinant(A) * sp.Identity(n)
    assert decide(Equal("", A * A, square)) is False
