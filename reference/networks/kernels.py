"""Kernel ridge regression. Its primal form is `ridge` on the kernel's features."""

import math
from collections import Counter
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    count,
    epsilon,
    float_dtype,
    nonempty,
    nonnegative,
    positive,
    rounded,
    square_matrix,
)
from reference._features import (
    feature_names,
    in_order,
)
from reference._wide import plain, widened
from reference.networks._primitives import finite

__all__ = ["gaussian_kernel", "kernel_ridge", "polynomial_kernel", "polynomial_kernel_features"]

_MOST_FEATURES = 100_000
_HIGHEST_DEGREE = 100


def kernel_ridge(K: ArrayLike, y: ArrayLike, penalty: float) -> Array:
    """The dual coefficients a = (K + penalty I)^-1 y, for the kernel matrix K of the examples.

    The prediction at new points Z is kernel(Z, X) @ a. If K = ΦΦ', then Φ'a is
    `ridge(Φ, y, penalty)`. There is no intercept. y is a vector, or has one column an output.
    A penalty that is lost in the rounding of a singular K is an error, as a would be noise.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> K = polynomial_kernel(X, X, 2)
    >>> abs(K @ kernel_ridge(K, y, 1e-9)).round(6)
    array([0., 1., 1., 0.])
    """
    gram, targets = square_matrix(K, "K"), nonempty(y, "y")
    penalty, size = positive(penalty, "penalty"), len(gram)
    if targets.ndim not in (1, 2) or len(targets) != size:
        raise ValueError(f"y has shape {targets.shape}, but K has {size} rows")
    with np.errstate(under="ignore", over="ignore"):
        # Powers of two bring both sides near 1, exactly, so that nothing overflows on the way.
        _, scale = np.frexp(max(abs(gram).max(), penalty))
        _, target_scale = np.frexp(abs(targets).max(axis=0))
        gram, penalty = np.ldexp(gram, -scale), np.ldexp(penalty, -scale)
        if abs(gram - gram.T).max() > math.sqrt(epsilon(float_dtype(K))) * abs(gram).max():
            raise ValueError("K must be symmetric: the kernel between the examples and themselves")
        system = (gram + gram.T) / 2 + penalty * np.eye(size)
        try:
            np.linalg.cholesky(system - np.diag(size * 2.0**-52 * abs(system.diagonal())))
        except np.linalg.LinAlgError:
            raise ValueError(
                "K + penalty I is not positive definite to float64's precision: K is not a kernel"
                " matrix, or the penalty is too small for it"
            ) from None
        solution = np.linalg.solve(system, np.ldexp(targets, -target_scale))
        return rounded(np.ldexp(solution, target_scale - scale), float_dtype(K, y))


def polynomial_kernel(U: ArrayLike, V: ArrayLike, degree: int, offset: float = 1.0) -> Array:
    """(u'v + offset)^degree, for each row u of U and each row v of V.

    >>> polynomial_kernel([[1, 2]], [[3, 0], [1, 1]], 2)
    array([[16., 16.]])
    """
    left, right = _two_sets(U, V)
    degree, offset = count(degree, "degree"), nonnegative(offset, "offset")
    with np.errstate(all="ignore"):
        values = finite((left @ right.T + offset) ** degree, "the kernel")
    return rounded(values, float_dtype(U, V))


def polynomial_kernel_features(X: ArrayLike, degree: int, offset: float = 1.0) -> Array:
    """Features of the rows of X, whose inner products are `polynomial_kernel`.

    They are the monomials of that degree in (√offset, x), in lexicographic order, each times the
    root of its multinomial coefficient. The limits are degree 100 and 100,000 features.

    >>> polynomial_kernel_features([[3]], 2, offset=2).round(12)
    array([[2., 6., 9.]])
    """
    points, degree = nonempty(X, "X", ndim=2), count(degree, "degree")
    if degree > _HIGHEST_DEGREE or math.comb(points.shape[1] + degree, degree) > _MOST_FEATURES:
        raise ValueError(f"degree {degree} is too high for explicit features; use the kernel")
    extended = np.insert(points, 0, math.sqrt(nonnegative(offset, "offset")), axis=1)
    columns = []
    with np.errstate(all="ignore"):
        for monomial in combinations_with_replacement(range(extended.shape[1]), degree):
            repeats = math.prod(map(math.factorial, Counter(monomial).values()))
            weight = math.sqrt(math.factorial(degree) // repeats)
            columns.append(weight * extended[:, monomial].prod(axis=1))
    return rounded(finite(np.column_stack(columns), "a feature"), float_dtype(X))


def gaussian_kernel(U: ArrayLike, V: ArrayLike, width: float) -> Array:
    """exp(-norm(u - v)²/(2 width²)), for each row u of U and each row v of V.

    The width is a standard deviation. `rbf` has no factor 2, so the same function there has a width
    √2 times as large. Differences are taken first; the faster u'u - 2u'v + v'v cancels far from
    the origin.

    >>> gaussian_kernel([[1e9]], [[1e9], [1e9 + 1]], 1).round(6)
    array([[1.      , 0.606531]])
    """
    left, right = _two_sets(U, V)
    unit = widened(positive(width, "width"))
    squares = np.zeros((len(left), len(right)))
    with np.errstate(over="ignore", under="ignore"):
        for u, v in zip(left.T, right.T, strict=True):  # by columns, to hold one matrix at a time
            squares += plain((widened(u[:, None]) - widened(v)) / unit) ** 2
        return rounded(np.exp(-squares / 2), float_dtype(U, V))


def _two_sets(U: ArrayLike, V: ArrayLike) -> tuple[Array, Array]:
    left, right = (
        nonempty(U, "U", ndim=2),
        nonempty(in_order(V, feature_names(U), "V"), "V", ndim=2),
    )
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"U has {left.shape[1]} columns, but V has {right.shape[1]}")
    return left, right
