"""The units against the symbolic results, and softmax as floats evaluate it."""

import math

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.operations import units as spec
from verify.oracle.precise import precisely
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, arrays, reals, vectors

SCORES = reals(-40, 40)
FEW = 8 * U
"""An exponential and a logarithm within an ulp each, and up to four other roundings."""


@check("units.relu", z=SCORES, examples=[{"z": 3.0}, {"z": -3.0}])
def rectifier(z: float) -> None:
    """`relu` is max(0, z) exactly, and away from 0 `relu_vjp` is its slope."""
    expect_close(reference.relu(z), evaluate(spec.relu(spec.z), {spec.z: z}), 0, "symbolic")
    if z != 0:
        expect_gradient(reference.relu_vjp(1, [z]), lambda m, z: m.where(z > 0, z, 0), [z], 0)


@check("units.sigmoid-tanh", z=SCORES)
def sigmoid_and_tanh(z: float) -> None:
    """`sigmoid` is 1/(1 + e^-z), and `tanh` is 2 sigmoid(2z) - 1, both evaluated exactly."""
    for got, formula in (
        (reference.sigmoid(z), spec.sigmoid(spec.z)),
        (reference.tanh(z), 2 * spec.sigmoid(2 * spec.z) - 1),
    ):
        true = evaluate(formula, {spec.z: z})
        expect_close(got, true, FEW * abs(true), "symbolic")


@check("units.softmax", a=arrays(3, SCORES), tries=12)
def softmax_is_a_distribution(a: Floats) -> None:
    """`softmax` equals the symbolic one, is positive and sums to 1."""
    p, symbols = reference.softmax(a), spec.scores(len(a))
    true = evaluate(spec.softmax(symbols), dict(zip(symbols, a, strict=True)))
    # Rounding a - max a moves the numerator and the sum by up to u times the spread each.
    expect_close(p, true, (FEW + 2 * U * np.ptp(a)) * true, "symbolic")
    expect(p > 0, "positive probabilities")
    expect_close(math.fsum(p), 1, (len(a) + 2) * U, "property")


@check("units.rbf", x=arrays(3), center=arrays(3), width=reals(1, 8), tries=15)
def radial_basis(x: Floats, center: Floats, width: float) -> None:
    """`rbf` equals the formula and peaks at its center, and `rbf_vjp` is its gradient."""
    true = precisely(lambda m, x, c, s: m.exp(-m.sum((x - c) ** 2) / s**2)[0], x, center, width)
    # The exponent is rounded n + 5 times, and its absolute error is the result's relative error.
    relative = FEW + (len(x) + 5) * U * abs(math.log(true))
    response = reference.rbf(x, center, width)
    expect_close(response, true, relative * true, "mpmath")
    expect(0 < response <= reference.rbf(center, center, width) == 1, "0 < h(x) ≤ h(w) = 1")
    expect_gradient(
        reference.rbf_vjp(3, x, center, width),
        lambda m, x: 3 * m.exp(-m.sum((x - m.array(center)) ** 2) / m.number(width) ** 2),
        x,
        relative * true * 6 * abs(x - center) / width**2,
    )


@check("units.softplus", z=SCORES, examples=[{"z": 0.0}])
def smooth_rectifier(z: float) -> None:
    """`softplus` is log(1 + e^z) with slope sigmoid(z), and stays within log 2 above `relu`."""
    true = precisely(lambda m, z: m.log(1 + m.exp(z)), z)  # 1 + e^-40 loses 18 of 60 digits
    expect_close(reference.softplus(z), true, FEW * true, "mpmath")
    gap = reference.softplus(z) - reference.relu(z)
    expect(0 <= gap <= math.log(2) * (1 + FEW), "a gap between 0 and log 2")
    slope, derived = reference.softplus_vjp(1, [z]), evaluate(spec.sigmoid(spec.z), {spec.z: z})
    expect_close(slope[0], derived, FEW * derived, "symbolic")
    expect_gradient(slope, lambda m, z: m.log(1 + m.exp(z)), [z], FEW * derived)


@check("units.hard-tanh", z=reals(), examples=[{"z": 0.5}, {"z": 1e300}, {"z": -1e300}])
def hard_tanh_is_bounded(z: float) -> None:
    """`hard_tanh` is max(-1, min(1, z)) exactly."""
    true = evaluate(spec.hard_tanh(spec.z), {spec.z: z})
    expect_close(reference.hard_tanh(z), true, 0, "symbolic")


@check("units.abs", z=vectors())
def absolute_value(z: Floats) -> None:
    """`absolute` is exactly the sum of two rectifiers, and its gradient the sum of theirs."""
    expect_close(reference.absolute(z), reference.relu(z) + reference.relu(-z), 0, "property")
    slopes = reference.relu_vjp(1, z) - reference.relu_vjp(1, -z)
    expect_close(reference.absolute_vjp(1, z), slopes, 0, "property")


@check("units.maxout", filters=arrays((3, 2)), biases=arrays(3), x=arrays(2), tries=15)
def maxout(filters: Floats, biases: Floats, x: Floats) -> None:
    """`maxout` picks the largest response, and beside a zero filter it is `relu`."""
    responses = biases + filters @ x
    largest = float(sp.Max(*map(sp.Rational, responses)))
    expect_close(reference.maxout(responses), largest, 0, "rational")
    beside_zero = np.column_stack([responses, np.zeros(len(responses))])
    expect_close(reference.maxout(beside_zero), reference.relu(responses), 0, "property")


@np.errstate(all="ignore")
def naive_softmax(x: Floats) -> Floats:
    return np.asarray(np.exp(x) / np.exp(x).sum())


@check(
    "numerics.softmax-naive-failure",
    c=st.floats(710, 1e308) | st.floats(-1e308, -746),
    n=st.integers(1, 9),
    examples=[{"c": 710.0, "n": 2}, {"c": -746.0, "n": 2}],
)
def equal_scores(c: float, n: int) -> None:
    """Where exp(c) leaves float64's range the direct formula gives NaN, and `softmax` gives 1/n."""
    x = np.full(n, c)
    expect(np.isnan(naive_softmax(x)), "NaN from the direct formula")
    expect_close(reference.softmax(x), np.full(n, 1 / n), U / n, "rational")


@check("P23")
def shift_is_not_enough() -> None:
    """The direct formula survives (-1000, 0) but not (-1000, -1000), and the logarithm of the
    shifted softmax of (-1000, 0) is -inf where the truth is -1000."""
    one_low, both_low = np.array([-1000.0, 0]), np.array([-1000.0, -1000])
    expect(naive_softmax(one_low) == [0, 1], "one low score does no harm")
    expect(np.isnan(naive_softmax(both_low)), "two low scores give NaN")
    with np.errstate(divide="ignore"):
        expect(np.log(reference.softmax(one_low)) == [-np.inf, 0], "the logarithm is -inf")
    true = precisely(lambda m, x: x - m.log(m.sum(m.exp(x))), one_low)
    expect_close(reference.log_softmax(one_low), true, FEW * abs(true), "mpmath")


@check(
    "numerics.softmax-shift",
    x=vectors(elements=st.integers(-8000, 8000).map(lambda eighths: eighths / 8)),
    c=st.integers(-(2**48), 2**48),
)
def shift_changes_nothing(x: Floats, c: int) -> None:
    """A shift that rounds nothing changes no bit of `softmax`, whose largest entry, the
    reciprocal of the shifted denominator, lies in [1/n, 1]."""
    p = reference.softmax(x + c)
    expect_close(p, reference.softmax(x), 0, "property")
    expect(1 / len(x) <= p.max() <= 1, "a denominator between 1 and n")
