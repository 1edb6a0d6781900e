"""Polynomial regression in one variable."""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, float_dtype, nonempty, real_array, rounded
from reference._dyadic import Dyadic
from reference._summation import column_exponents
from reference.learning._refinement import Estimate, PositiveSystem, converged

__all__ = ["PolynomialModel", "polynomial_regression"]

_HIGHEST_DEGREE = 40
_MOST_BITS = 20480
_WIDEST_POWERS = 2**14  # bits spanned by the integers that hold x^degree


@dataclass(frozen=True)
class PolynomialModel:
    """A fitted polynomial in one variable."""

    coefficients: Array
    """Entry k multiplies x^k."""
    _unrounded: Dyadic = field(repr=False)

    def predict(self, x: ArrayLike) -> Array:
        """p(x) for each entry, by Horner's rule in integers, so that no cancellation shows."""
        points = real_array(x, "x")
        values = np.zeros(points.size)
        if points.size:
            inputs, total = Dyadic.of(points.ravel()), Dyadic.of(values)
            for k in reversed(range(len(self.coefficients))):
                total = Dyadic(total.integers * inputs.integers, total.exponent + inputs.exponent)
                total += self._unrounded[k : k + 1]
            values = total.floats() + 0.0  # no negative zeros
        return rounded(values.reshape(points.shape), float_dtype(x, self.coefficients))


def polynomial_regression(x: ArrayLike, y: ArrayLike, degree: int) -> PolynomialModel:
    """The polynomial of at most this degree with the least squared error Σ (p(x_i) - y_i)².

    The powers of x are never rounded, so each coefficient is that of the exact solution, rounded.
    Far from x = 0 even those cancel badly, so `predict` keeps more of their digits: over the range
    of the data it is within 2^-64 max|y| of the exact fit, before it rounds.
    x needs more distinct values than the degree, which is at most 40, and less if the nonzero
    magnitudes in x differ by a factor above 1e107.

    >>> model = polynomial_regression([0, 1, 2, 3], [1, 2, 5, 10], degree=2)
    >>> model.coefficients, float(model.predict(4))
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
    span = int(np.ptp(np.frexp(x[x != 0])[1])) + 53 if x.any() else 0
    if span * int(degree) > _WIDEST_POWERS:
        raise ValueError(
            f"the magnitudes in x span {span} bits, so degree must be at most"
            f" {_WIDEST_POWERS // span}. Round its tiniest entries to 0"
        )
    system, right = _normal_equations(x, y, int(degree))
    solve = cache(partial(system.solve, right))

    def estimate(bits: int) -> Estimate:
        coefficients, error = solve(bits)
        return coefficients, error - system.scales

    # Since |x|^k < 2^scales[k] over the data, `error` bounds that of each term of a prediction.
    unrounded, error = solve(bits := 80)
    while error > column_exponents(y) - 72 and bits < _MOST_BITS:
        unrounded, error = solve(bits := 4 * bits)
    return PolynomialModel(rounded(converged(estimate), dtype), unrounded)


def _normal_equations(x: Array, y: Array, degree: int) -> tuple[PositiveSystem, Dyadic]:
    """The matrix of Σ x^(j+k) and the vector of Σ y x^j, summed as integers."""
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
    return system, Dyadic(moments, targets.exponent).scaled(orders * inputs.exponent)
