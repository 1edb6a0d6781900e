"""Sample moments, accurate at any offset and scale."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, float_dtype, nonempty, rounded
from reference._summation import centered, exact_mean, times_power_of_two

__all__ = [
    "sample_autocorrelation",
    "sample_covariance",
    "sample_mean",
    "sample_standard_deviation",
    "sample_variance",
]


def sample_mean(x: ArrayLike) -> Array:
    """The mean of a vector, Σ x_i / n.

    The sum is carried exactly, so nothing is lost to cancellation or overflow.

    >>> float(sample_mean([1e100, 3, -1e100]))
    1.0
    """
    return rounded(exact_mean(nonempty(x, "x", ndim=1)), float_dtype(x))


def sample_variance(x: ArrayLike, *, ddof: int = 1) -> Array:
    """Σ (x_i - mean)² / (n - ddof) for a vector. The default divisor, n - 1, makes it unbiased.

    Deviations are formed before they are squared, and the rounding of the mean is taken out of
    them, so an offset costs no digits.

    >>> float(sample_variance([1e15 + 1, 1e15 + 2, 1e15 + 3]))
    1.0
    """
    scaled, exponent = _scaled_variance(x, ddof)
    return rounded(times_power_of_two(scaled, 2 * exponent), float_dtype(x))


def sample_standard_deviation(x: ArrayLike, *, ddof: int = 1) -> Array:
    """The root of `sample_variance`, right even where the variance overflows or underflows.

    >>> float(sample_standard_deviation([-1e200, 0, 1e200]))
    1e+200
    """
    scaled, exponent = _scaled_variance(x, ddof)
    return rounded(times_power_of_two(np.sqrt(scaled), exponent), float_dtype(x))


def sample_covariance(X: ArrayLike, *, ddof: int = 1) -> Array:
    """The matrix Σ (x_i - mean)(x_i - mean)' / (n - ddof), for X with one observation a row.

    Each column is centered and scaled on its own, so the error of an entry is small beside the
    product of the two standard deviations.

    >>> sample_covariance([[0, 4], [1, 2], [2, 0]])
    array([[ 1., -2.],
           [-2.,  4.]])
    """
    deviations, _, exponent = centered(nonempty(X, "X", ndim=2))
    divisor = _divisor(len(deviations), ddof, "X")
    scaled = deviations.T @ deviations / divisor
    return rounded(times_power_of_two(scaled, np.add.outer(exponent, exponent)), float_dtype(X))


def sample_autocorrelation(x: ArrayLike, lag: int = 1) -> Array:
    """Σ d_i d_(i+lag) / Σ d_i², with d the deviations from the mean of the whole vector.

    >>> float(sample_autocorrelation([1, -1, 1, -1]))
    -0.75
    """
    d = centered(nonempty(x, "x", ndim=1))[0]
    lag = count(lag, "lag", least=0)
    if lag >= len(d):
        raise ValueError(f"lag must be below the {len(d)} entries of x, but is {lag}")
    if not d.any():
        raise ValueError("x is constant, so it has no autocorrelation")
    return rounded(exact_mean(d * np.pad(d[lag:], (0, lag))) / exact_mean(d * d), float_dtype(x))


def _scaled_variance(x: ArrayLike, ddof: int) -> tuple[float, Array]:
    """(v, k) such that the variance is v 4^k."""
    deviations, _, exponent = centered(nonempty(x, "x", ndim=1))
    return np.sum(deviations**2) / _divisor(len(deviations), ddof, "x"), exponent


def _divisor(observations: int, ddof: int, name: str) -> int:
    if observations <= count(ddof, "ddof", least=0):
        raise ValueError(f"{name} needs more than ddof={ddof} observations, but has {observations}")
    return observations - ddof
