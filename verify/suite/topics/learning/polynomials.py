"""Polynomial fits against exact arithmetic, and experiments on their capacity."""

import math

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.learning import polynomials as spec
from verify.oracle.precise import to_floats
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays, seeds

_INPUTS = np.linspace(-1, 1, 20)


def _cubic(x: Floats) -> Floats:
    return 4 * x**3 + 2 * x**2 - x


@check(
    "learning.capacity",
    inputs=st.lists(st.integers(-8, 8), min_size=1, max_size=4, unique=True),
    targets=arrays(4),
    offset=st.sampled_from([0.0, 1e6]),
    tries=12,
)
def fit_interpolates(inputs: list[int], targets: Floats, offset: float) -> None:
    """With d + 1 points, `polynomial_regression` gives the exact solution of Vc = y."""
    x, y, degree = np.add(inputs, offset), targets[: len(inputs)], len(inputs) - 1
    V = spec.powers(tuple(map(sp.Rational, x)), degree)
    true = to_floats(V.LUsolve(sp.Matrix(list(map(sp.Rational, y)))))[:, 0]
    model = reference.polynomial_regression(x, y, degree)
    expect_close(model.coefficients, true, 2 * U * abs(true), "symbolic")  # one rounding each
    # A prediction is within 2^-64 max|y| before its one rounding.
    expect_close(model.predict(x), y, U * abs(y) + 2.0**-64 * abs(y).max(), "property")


@check("learning.under-overfitting", seed=seeds, tries=6)
def training_error_never_rises(seed: int) -> None:
    """The training error of `polynomial_regression` does not rise with the degree."""
    y = np.random.default_rng(seed).standard_normal(len(_INPUTS))
    fits = (reference.polynomial_regression(_INPUTS, y, degree) for degree in range(6))
    errors = np.array([np.linalg.norm(fit.predict(_INPUTS) - y) for fit in fits])
    # Each of two errors takes under 16 roundings, in the predictions and their norm.
    expect(np.diff(errors) <= 32 * U * np.linalg.norm(y), "no rise beyond rounding")


@check("learning.under-overfitting")
def held_out_error_is_u_shaped(seed: int) -> None:
    """On 20 noisy points of a cubic, degree 3 predicts new inputs better than degrees 1 and 19."""
    # With noise within s = 0.1, degree 3 errs by under 2s everywhere, and no line comes within 8s
    # in root mean square. Degree 19 can only win if all 6 trials err by under 22s at the first new
    # input. There one noise term has a factor of 690, so the chance is (22/690)^6, about 1e-9.
    rng, between = np.random.default_rng(seed), (_INPUTS[1:] + _INPUTS[:-1]) / 2
    samples = _cubic(_INPUTS) + rng.uniform(-0.1, 0.1, (6, len(_INPUTS)))

    def error(degree: int) -> float:
        fits = [reference.polynomial_regression(_INPUTS, y, degree) for y in samples]
        return float(np.mean([(fit.predict(between) - _cubic(between)) ** 2 for fit in fits]))

    expect(error(1) > error(3) < error(19), "the least error in the middle", "experiment")


@check("estimation.capacity-tradeoff")
def bias_falls_and_variance_rises(seed: int) -> None:
    """From degree 0 to 3 on a noisy cubic, the bias falls and the variance grows as (d + 1) σ²."""
    sigma, trials, truth = 0.1, 25, _cubic(_INPUTS)

    def errors(degree: int) -> tuple[float, float]:
        found = reference.simulated_bias_variance(
            lambda y: reference.polynomial_regression(_INPUTS, y, degree).predict(_INPUTS),
            truth,
            lambda rng: rng.normal(truth, sigma),
            trials,
            np.random.default_rng(seed),
        )
        return np.sum(found.bias**2), np.sum(found.variance)

    biases, variances = np.transpose([errors(degree) for degree in range(4)])
    # A fit is a projection, and all degrees see the same noise. So the variance must rise, and
    # the bias falls unless the mean noise is over 100 of its standard deviations.
    expect(np.diff(biases) < 0, "a falling bias", "experiment")
    expect(np.diff(variances) > 0, "a rising variance", "experiment")
    # The scaled variance is chi-squared. By the Laurent-Massart bounds, each of the four strays
    # this far with a chance of 2 exp(-17), which makes 4e-7 in all.
    freedom = (trials - 1) * np.arange(1, 5)
    allowed = 2 * math.sqrt(17) * np.sqrt(freedom) + 2 * 17
    expect_close(variances * trials / sigma**2, freedom, allowed, "experiment")
