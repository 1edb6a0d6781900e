"""Polynomial regression in one variable."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from reference._arrays import Array, count, float_dtype, nonempty, real_array, rounded
from reference._dyadic import Dyadic
from reference._refinement import Estimate, PositiveSystem, converged
from reference._summation import exponents, times_power_of_two
from reference.regression import least_squares

__all__ = ["PolynomialModel", "polynomial_regression"]

_HIGHEST_DEGREE = 40


@dataclass(frozen=True)
class PolynomialModel:
    coefficients: Array
    """Entry k multiplies x^k."""
    domain: tuple[float, float]
    """The least and the greatest x of the fit."""
    chebyshev_coefficients: Array
    """The same polynomial in the Chebyshev basis of `domain`, where its terms do not cancel."""

    def predict(self, x: ArrayLike) -> Array:
        t = _on_unit_interval(real_array(x, "x"), self.domain)
        predictions = chebyshev.chebval(t, self.chebyshev_coefficients)
        return rounded(predictions, float_dtype(x, self.coefficients))


def polynomial_regression(x: ArrayLike, y: ArrayLike, degree: int) -> PolynomialModel:
    """The polynomial of at most this degree with the least squared error Σ (p(x_i) - y_i)².

    The powers of x are never rounded, so each coefficient is that of the exact solution, rounded.
    Far from x = 0 even those cancel badly, so `predict` uses Chebyshev polynomials instead.
    x needs more distinct values than the degree, which is at most 40.

    >>> model = polynomial_regression([0, 1, 2, 3], [1, 2, 5, 10], degree=2)
    >>> model.coefficients, round(float(model.predict(4)), 12)
    (array([1., 0., 1.]), 17.0)
    """
    dtype = float_dtype(x, y)
    x, y = nonempty(x, "x", ndim=1), nonempty(y, "y", ndim=1)
    if len(y) != len(x):
        raise ValueError(f"y has {len(y)} entries, but x has {len(x)}")
    if count(degree, "degree", least=0) > _HIGHEST_DEGREE:
        raise ValueError(f"degree must be at most {_HIGHEST_DEGREE}, but is {degree}")
    if degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"degree must be below the {distinct} distinct values of x, not {degree}")
    domain = float(x.min()), float(x.max())
    series = least_squares(chebyshev.chebvander(_on_unit_interval(x, domain), degree), y)
    return PolynomialModel(rounded(_exact_coefficients(x, y, int(degree)), dtype), domain, series)


def _on_unit_interval(x: Array, domain: tuple[float, float]) -> Array:
    """x in the coordinate that takes the domain to [-1, 1], with no intermediate overflow."""
    unit = exponents(np.array(domain))
    low, high = times_power_of_two(np.array(domain), -unit)
    x = times_power_of_two(x, -unit)
    return np.asarray(((x - low) + (x - high)) / (high - low or 1.0))


def _exact_coefficients(x: Array, y: Array, degree: int) -> Array:
    """Solve the normal equations, whose entries Σ x^(j+k) and Σ y x^j are summed as integers."""
    inputs, targets = Dyadic.of(x), Dyadic.of(y)
    sums, moments = np.zeros(2 * degree + 1, object), np.zeros(degree + 1, object)
    powers = np.ones(len(x), object)
    for k in range(len(sums)):
        sums[k] = powers.sum()
        if k <= degree:
            moments[k] = powers @ targets.integers
        powers *= inputs.integers
    orders = np.arange(degree + 1)
    pairs = np.add.outer(orders, orders)
    system = PositiveSystem(Dyadic(sums[pairs], 0).scaled(pairs * inputs.exponent))
    right = Dyadic(moments, targets.exponent).scaled(orders * inputs.exponent)

    def estimate(bits: int) -> Estimate:
        coefficients, error = system.solve(right, bits)
        return coefficients, error - system.scales

    return converged(estimate)
