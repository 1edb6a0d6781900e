"""`--formula` with lgamma, digamma and erfinv."""

import mpmath
import numpy as np
import pytest

import verify
from verify.formulas import evaluation, operation_for, parsing
from verify.oracle.arithmetics import FLOATS
from verify.oracle.duals import derivative
from verify.oracle.intervals import INTERVALS, Interval

RNG = np.random.default_rng(0)
ROOTS = [1, 2, 1.4616321449683622, -0.5040830082644554, -2.4570247382208006]
GAMMA = np.concatenate(
    [
        RNG.uniform(-30, 30, 60),
        [1e-300, -1e-90, 1e-9, 1e15, 1e300, 0.25 - 2**20, -3 + 2**-51, 1 + 2**-52, *ROOTS],
    ]
)
UNIT = np.concatenate([RNG.uniform(-1, 1, 60), [0, 1e-300, -3e-17, 1e-9, 0.5, 2**-53 - 1]])


def polygamma(order, x):
    """mpmath steps to the right one at a time, so it is spared the far left by periodicity."""
    if x > -100:
        return mpmath.psi(order, x)
    poles = mpmath.diff(lambda t: -mpmath.pi * mpmath.cot(mpmath.pi * t), x % 1, order)
    return poles + (-1) ** order * mpmath.psi(order, 1 - x)


def true(name, order, x):
    if name == "erfinv":  # the derivatives of an inverse function
        y = mpmath.erfinv(x)
        first, second = (mpmath.diff(mpmath.erf, y, n) for n in (1, 2))
        return (y, 1 / first, -second / first**3 if abs(x) > 1e-20 else y * mpmath.pi / 2)[order]
    order -= name == "lgamma"
    return mpmath.re(mpmath.loggamma(x)) if order < 0 else polygamma(order, x)


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfinv"])
def test_values_and_two_derivatives_agree_with_mpmath(name):
    formula, points = parsing.parse(f"{name}(x)"), UNIT if name == "erfinv" else GAMMA
    for order in range(3):
        with mpmath.workdps(60):
            wanted = np.array([float(true(name, order, mpmath.mpf(x))) for x in points])
        exact = evaluation.values(formula, points, 0, 0)
        np.testing.assert_allclose(exact, wanted, rtol=2.0**-51, atol=1e-320)
        enclosure = formula(INTERVALS, Interval(points, points))
        assert not ((wanted < enclosure.low) | (wanted > enclosure.high)).any()
        assert np.mean(np.isnan(evaluation.screened(formula, points[:60]))) < 0.1
        formula = derivative(formula)


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfinv"])
def test_an_interval_encloses_all_its_points(name):
    low = RNG.uniform(-1, 1, 2000) * (1 if name == "erfinv" else 6)
    high = low + 10 ** RNG.uniform(-12, 0.5, 2000)
    inner, formula = low + RNG.random(2000) * (high - low), parsing.parse(f"{name}(x)")
    enclosure = formula(INTERVALS, Interval(low, high))
    values = evaluation.values(formula, inner, 0, 0)
    assert not ((values < enclosure.low) | (values > enclosure.high)).any()
    assert np.mean(np.isfinite(enclosure.high - enclosure.low)) > 0.8
    # In plain floats the terms are below 100 and have a few roundings each.
    np.testing.assert_allclose(FLOATS.apply(name, inner), values, 1e-13, 1e-13)


def test_poles_and_ends_are_not_sent():
    points = np.array([-1e30, -2, -1.5, -1, -1e-300, 0, 0.5, 1, 2])
    for name in ("lgamma", "gammaln", "digamma", "psi"):
        assert points[operation_for(f"{name}(x)").defined(points)].tolist() == [
            *(-1.5, -1e-300, 0.5, 1, 2)
        ]
    assert points[operation_for("erfinv(x)").defined(points)].tolist() == [-1e-300, 0, 0.5]


@pytest.mark.parametrize(("name", "least"), [("lgamma", -20), ("digamma", -3), ("erfinv", -1)])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.05, "fail")])
def test_verdicts_on_values_and_gradients(name, least, factor, verdict):
    torch = pytest.importorskip("torch")
    report = verify.audit(
        lambda x: (factor * getattr(torch, name)(x.double())).to(x.dtype),
        formula=f"{name}(x)",
        framework="torch",
        dtypes=["bfloat16"],
        range=(least, 9),
    )
    assert [section.status for section in report.sections] == [verdict, verdict]
