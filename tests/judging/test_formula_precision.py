"""Formulas that no precision can settle at some points, such as sin(exp(exp(x)))."""

import mpmath
import numpy as np
import pytest
from flint import ctx

from verify.formulas import graph, operation_for
from verify.oracle.arb import ARB, certified


def true_values(text, *points):
    formula, x = operation_for(text).formula, np.array(points)[:, None]
    return certified(lambda rows: formula(ARB, ARB.array(x[rows])), len(x), 2.0**-1050)[0][:, 0]


@pytest.mark.parametrize(
    "text",
    [
        "sin(exp(exp(x)))",
        "tan(cosh(x*x))",
        "cos(x*exp(exp(x))/exp(x))",
        "sin(-x**1000)",
        "exp(exp(x))/exp(exp(x) + 1)",
    ],
)
def test_no_high_precision_is_spent_on_a_hopeless_point(text, monkeypatch):
    precisions, evaluate = [], graph.evaluate

    def counted(roots, m, x):
        if m is ARB:
            precisions.extend([ctx.prec] * x.size)
        return evaluate(roots, m, x)

    monkeypatch.setattr(graph, "evaluate", counted)
    assert np.isnan(true_values(text, 5000.3, 1e30 / 3)).all()
    assert max(precisions) == 320


def test_a_phase_within_the_range_of_float64_is_still_found():
    with mpmath.workprec(2000):
        expected = [float(mpmath.sin(mpmath.exp(mpmath.exp(x)))) for x in (1, 6.5)]
    np.testing.assert_array_equal(true_values("sin(exp(exp(x)))", 1, 6.5, 9), [*expected, np.nan])


@pytest.mark.parametrize("text", ["x + exp(-x)*sin(exp(x))", "where(x < 5, sin(exp(exp(x))), x)"])
def test_a_wave_that_does_not_count_hides_no_value(text):
    assert true_values(text, 5000.0) == 5000


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("sqrt(x*x + 1) - x", 2.0**600, 2.0**-601),
        ("log(1 - exp(-exp(x)))", 5000.0, 0),
        ("exp(x/(exp(x) - 1))", 1e-200, np.e),
        ("cosh(x) - sinh(x)", 1000.0, 0),
    ],
)
def test_a_deep_cancellation_still_gets_its_precision(text, x, expected):
    assert true_values(text, x) == expected
