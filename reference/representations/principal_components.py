"""Principal component analysis, by the singular value decomposition of the centered data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, example_rows, float_dtype, nonempty, rounded
from reference._features import (
    HasFeatures,
    aligned,
    feature_names,
    with_features,
)
from reference._summation import column_exponents

__all__ = ["PrincipalComponents", "pca", "pca_decode", "pca_encode", "pca_variances"]


class _PrincipalComponents(NamedTuple):
    mean: Array
    components: Array
    variances: Array


class PrincipalComponents(HasFeatures, _PrincipalComponents):
    """The `mean` (d,), orthonormal rows `components` (k, d), and `variances` (k,) along them."""


def pca_variances(X: ArrayLike) -> Array:
    """All d eigenvalues, largest first, of the covariance of the n rows of X, with divisor n - 1.

    They are the squared singular values of the centered data, over n - 1. The covariance is never
    formed, so each standard deviation is right to a few roundoffs of the largest one, whatever the
    offset. A variance is infinite only if it, or that error squared, overflows.

    >>> pca_variances([[1e8 + 2, 0], [1e8 - 2, 0], [1e8, 1e-9], [1e8, -1e-9]]) * 3
    array([8.e+00, 2.e-18])
    """
    _, centered, exponent = center(X)
    singular = np.linalg.svd(centered[:, _largest_first(centered)], compute_uv=False)
    return rounded(_variances(singular, exponent, *centered.shape), float_dtype(X))


def pca(X: ArrayLike, components: int | None = None) -> PrincipalComponents:
    """The directions along which the n rows of X vary most: by default, min(n, d) of them.

    Variances are as in `pca_variances`. In each component the entry of largest magnitude is
    positive; if several tie, the first. Equal variances fix only the span of their components.

    >>> fit = pca([[0, 0], [-3, 4], [3, -4]], 1)
    >>> fit.components.round(12), fit.variances.round(12)
    (array([[-0.6,  0.8]]), array([25.]))
    """
    mean, centered, exponent = center(X)
    most, dtype = min(centered.shape), float_dtype(X)
    k = most if components is None else count(components, "components")
    if k > most:
        raise ValueError(f"components is {k}, but X of shape {centered.shape} has at most {most}")
    order = _largest_first(centered)
    triangle = np.linalg.qr(centered[:, order], mode="r")  # spares the n left singular vectors
    _, singular, directions = np.linalg.svd(triangle, full_matrices=False)
    axes = rounded(directions[:k, np.argsort(order)], dtype)  # rounding can create ties
    leading = axes[np.arange(k), np.abs(axes).argmax(axis=1)]
    axes[leading < 0] *= -1
    variances = _variances(singular, exponent, *centered.shape)[:k]
    fit = PrincipalComponents(rounded(mean, dtype), axes, rounded(variances, dtype))
    return with_features(fit, feature_names(X))


@np.errstate(over="ignore", under="ignore")
def pca_encode(fit: PrincipalComponents, X: ArrayLike) -> Array:
    """The coordinates (X - mean) components' of each row of X.

    >>> pca_encode(pca([[0, 0], [-3, 4], [3, -4]], 1), [[-6, 8]]).round(12)
    array([[10.]])
    """
    mean, components = _unpack(fit)
    points = example_rows(aligned(X, fit), "X", len(mean))
    scale = _headroom(points, mean)
    centered = points / scale - mean / scale
    return rounded(centered @ components.T * scale, float_dtype(X, fit.components))


@np.errstate(over="ignore", under="ignore")
def pca_decode(fit: PrincipalComponents, codes: ArrayLike) -> Array:
    """The points `codes components + mean` that have these coordinates, one a row.

    >>> pca_decode(pca([[0, 0], [-3, 4], [3, -4]], 1), [[10]]).round(12)
    array([[-6.,  8.]])
    """
    mean, components = _unpack(fit)
    coordinates = example_rows(codes, "codes", len(components))
    scale = _headroom(coordinates, mean)
    points = (coordinates / scale @ components + mean / scale) * scale
    return rounded(points, float_dtype(codes, fit.components))


def _headroom(points: Array, mean: Array) -> Array:
    """For each row, a power of two to divide by, so that only a result can overflow."""
    largest = np.maximum(np.abs(points).max(axis=1, keepdims=True), np.abs(mean).max())
    return np.where(largest > 2.0**960, 2.0**64, 1.0)


def _unpack(fit: PrincipalComponents) -> tuple[Array, Array]:
    if not isinstance(fit, PrincipalComponents):
        raise ValueError(f"fit must be the result of pca, not {type(fit).__name__}")
    mean = nonempty(fit.mean, "mean", ndim=1)
    return mean, example_rows(fit.components, "components", len(mean))


def center(X: ArrayLike) -> tuple[Array, Array, int]:
    """(mean, C, e) with X - mean = C 2^e and the largest entry of C near 1."""
    X = nonempty(X, "X", ndim=2)
    if len(X) < 2:
        raise ValueError("X must have at least 2 rows to have a variance")
    with np.errstate(under="ignore"):
        # Each column has its own scale at first, or a huge constant one would erase the others.
        exponents = column_exponents(X)
        centered = np.ldexp(X, -exponents, order="F")  # NumPy sums pairwise along contiguous axes
        mean = centered.mean(axis=0)
        centered -= mean
        correction = centered.mean(axis=0)  # what rounding the mean left behind
        centered -= correction
        spread = np.abs(centered).max(axis=0)
        varying = (exponents + np.frexp(spread)[1])[spread > 0]
        exponent = int(varying.max()) if varying.size else 0
        mean = np.ldexp(mean + correction, exponents)
        return mean, np.ldexp(centered, exponents - exponent), exponent


def _largest_first(centered: Array) -> Array:
    """A column order in which reflections do not swamp the small features with the large ones."""
    return np.argsort(-np.abs(centered).max(axis=0), kind="stable")


def _variances(singular: Array, exponent: int, n: int, d: int) -> Array:
    variances = np.zeros(d)
    fraction, power = np.frexp(singular[: n - 1])  # centering leaves rank n - 1 at most
    with np.errstate(over="ignore", under="ignore"):
        variances[: len(power)] = np.ldexp(fraction**2 / (n - 1), 2 * (power + exponent))
    return variances
