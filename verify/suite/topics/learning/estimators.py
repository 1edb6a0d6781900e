"""Sample moments and the errors of estimators, against symbolic, rational and mpmath values."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.learning import estimators as spec
from spec.sampling import expected, iid, variance_of
from verify.oracle.precise import precisely, to_fractions
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays, reals, seeds, vectors

_offsets = st.sampled_from([0.0, 1e3, -1e9, 1e15])
_scales = st.sampled_from([1.0, 2.0**-400, 2.0**400])
_sixteenths = st.integers(1, 15).map(lambda k: Fraction(k, 16))

ROUNDINGS = 64 * U
"""For up to 8 values: a weighted mean takes at most 20 roundings, counting those of the weights.
A deviation has two more, and errs in norm by at most 22 u of the spread. Squaring doubles that,
and the last mean adds its 20."""


def _expect_errors(got: reference.BiasVariance, true: Any, against: Any) -> None:
    bias, variance, mse = np.asarray(true, np.float64)
    # A bias is a mean of signed errors, so its rounding is relative to their size.
    expect_close(got.bias, bias, ROUNDINGS * math.sqrt(mse), against)
    expect_close(got.variance, variance, ROUNDINGS * variance, against)
    expect_close(got.mse, mse, ROUNDINGS * mse, against)
    expect_close(got.standard_error, variance**0.5, ROUNDINGS * variance**0.5, against)


def _exact_errors(estimator: Any, law: Any, truth: Fraction) -> list[Fraction]:
    mse = expected(lambda x: (estimator(x) - truth) ** 2, law)
    return [expected(estimator, law) - truth, variance_of(estimator, law), mse]


@check(
    "estimation.bias-variance",
    values=arrays(4),
    weights=arrays(4, reals(2.0**-20, 1)),
    truth=reals(),
    offset=_offsets,
)
def errors_are_the_derived_ones(
    values: Floats, weights: Floats, truth: float, offset: float
) -> None:
    """`bias_variance` equals the derived bias, variance, and bias² + variance, at any offset."""
    values, truth, p = values + offset, truth + offset, weights / weights.sum()
    exact = [(sp.Rational(x), sp.Rational(w)) for x, w in zip(values, p, strict=True)]
    mass, first, second = (sum(w * x**k for x, w in exact) for k in range(3))
    moments = {
        spec.FIRST_MOMENT: first / mass,
        spec.SECOND_MOMENT: second / mass,
        spec.theta: sp.Rational(truth),
    }
    derived = [formula.xreplace(moments) for formula in (spec.BIAS, spec.VARIANCE, spec.MSE)]
    _expect_errors(reference.bias_variance(values, truth, p), derived, "symbolic")


@check("estimation.bias-variance", values=vectors(1, 8), truth=reals(), scale=_scales)
def errors_are_the_defined_ones(values: Floats, truth: float, scale: float) -> None:
    """`bias_variance` equals the three definitions in mpmath, and mse = bias² + variance."""

    def definitions(m: Any, t: Any, theta: Any) -> Any:
        return [m.mean(t) - theta, m.mean((t - m.mean(t)) ** 2), m.mean((t - theta) ** 2)]

    got = reference.bias_variance(values * scale, truth * scale)
    _expect_errors(got, precisely(definitions, values * scale, truth * scale)[:, 0], "mpmath")
    # The errors allowed above: twice for the squared bias, once for each of the others.
    expect_close(got.bias**2 + got.variance, got.mse, 4 * ROUNDINGS * got.mse, "property")


@check("estimation.variance", values=vectors(1, 8), truth=reals(-1e12, 1e12))
def variance_ignores_the_truth(values: Floats, truth: float) -> None:
    """The variance is E[T²] - E[T]², however far off the truth is."""
    exact = [sp.Rational(x) for x in values]
    first, second = (sum(x**k for x in exact) / len(exact) for k in (1, 2))
    true = float(spec.VARIANCE.xreplace({spec.FIRST_MOMENT: first, spec.SECOND_MOMENT: second}))
    got = reference.bias_variance(values, truth)
    expect_close(got.variance, true, ROUNDINGS * true, "symbolic")
    expect_close(got.standard_error, true**0.5, ROUNDINGS * true**0.5, "symbolic")


@check("estimation.point-estimator", table=arrays((2, 2, 2)), chance=_sixteenths)
def any_function_is_an_estimator(table: Floats, chance: Fraction) -> None:
    """`enumerated_bias_variance` is exact for an arbitrary function of three coin flips."""
    p = [float(1 - chance), float(chance)]
    got = reference.enumerated_bias_variance(lambda x: table[tuple(x)], p[1], [0, 1], p, 3)
    samples = iid({0: 1 - chance, 1: chance}, 3)
    _expect_errors(
        got, _exact_errors(lambda x: Fraction(table.item(x)), samples, chance), "rational"
    )


@check("estimation.point-estimator", seed=seeds, trials=st.integers(2, 8), tries=10)
def simulation_summarizes_its_draws(seed: int, trials: int) -> None:
    """`simulated_bias_variance` gives the exact errors over the samples that it drew."""
    got = reference.simulated_bias_variance(
        np.max, 1, lambda rng: rng.random(3), trials, np.random.default_rng(seed)
    )
    drawn = np.random.default_rng(seed).random((trials, 3))
    law = dict.fromkeys(range(trials), Fraction(1, trials))
    true = _exact_errors(lambda trial: Fraction(max(drawn[trial])), law, Fraction(1))
    _expect_errors(got, true, "rational")


@check("estimation.bias", chance=_sixteenths, size=st.integers(1, 3), tries=12)
def enumerated_bias_is_the_derived_one(chance: Fraction, size: int) -> None:
    """Over all samples of a coin, `sample_mean` has no bias, and the plug-in variance -σ²/n."""
    p, variance = float(chance), float(chance * (1 - chance))
    coin = ([0, 1], [1 - p, p], size)
    # The estimates and the errors are at most 1; the estimator and the mean each round.
    allowed = 2 * ROUNDINGS
    got = reference.enumerated_bias_variance(reference.sample_mean, p, *coin)
    expect_close(got.bias, 0, allowed, "symbolic")
    got = reference.enumerated_bias_variance(
        lambda x: reference.sample_variance(x, ddof=0), variance, *coin
    )
    derived = evaluate(spec.PLUG_IN_VARIANCE_BIAS, {spec.sigma: variance**0.5, spec.n: size})
    expect_close(got.bias, derived, allowed, "symbolic")


@check("estimation.sample-moments", outcomes=arrays((2, 2)), chance=_sixteenths, tries=10)
def sample_covariance_is_unbiased(outcomes: Floats, chance: Fraction) -> None:
    """Over all samples of three from a two-point law, `sample_covariance` averages to the truth."""
    p, gap = float(chance), outcomes[1] - outcomes[0]
    true = p * (1 - p) * np.outer(gap, gap)
    got = reference.enumerated_bias_variance(
        reference.sample_covariance, true, outcomes, [1 - p, p], 3
    )
    expect_close(got.bias, np.zeros((2, 2)), 2 * ROUNDINGS * abs(np.outer(gap, gap)), "property")


@check("estimation.sample-moments", X=arrays((5, 2)), offset=_offsets, scale=_scales)
def moments_are_accurate(X: Floats, offset: float, scale: float) -> None:
    """The sample moments equal their definitions in rational arithmetic, at any offset."""
    X = (X + offset) * scale
    exact = to_fractions(X)
    means = exact.sum(axis=0) / 5
    d = exact - means
    covariance = np.asarray(d.T @ d / 4, np.float64)
    spread, x = np.sqrt(np.diag(covariance)), X[:, 0]
    expect(reference.sample_mean(x) == float(means[0]), "a correctly rounded mean", "rational")
    allowed = ROUNDINGS * np.outer(spread, spread)
    expect_close(reference.sample_covariance(X), covariance, allowed, "rational")
    expect_close(reference.sample_variance(x), covariance[0, 0], allowed[0, 0], "rational")
    got = reference.sample_standard_deviation(x)
    expect_close(got, spread[0], ROUNDINGS * spread[0], "rational")
    if spread[0]:
        true = d[1:, 0] @ d[:-1, 0] / (d[:, 0] @ d[:, 0])
        expect_close(reference.sample_autocorrelation(x), float(true), 2 * ROUNDINGS, "rational")
