"""Least squares."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    design_and_targets,
    float_dtype,
    nonnegative,
    real_array,
    rounded,
)

__all__ = ["least_squares", "mse_gradient", "ridge"]


def mse_gradient(X: ArrayLike, y: ArrayLike, w: ArrayLike) -> Array:
    """The gradient in w of the mean squared error, (2/m) X'(Xw - y), for X with m rows.

    The residual is formed first; X'Xw - X'y would cancel near the solution.

    >>> mse_gradient([[1, 0], [0, 2]], [1, 1], [0, 0])
    array([-1., -2.])
    """
    dtype = float_dtype(X, y, w)
    X, y = design_and_targets(X, y)
    w = real_array(w, "w", ndim=1)
    if len(w) != X.shape[1]:
        raise ValueError(f"w has {len(w)} entries, but X has {X.shape[1]} columns")
    return rounded(2 / len(y) * (X.T @ (X @ w - y)), dtype)


def least_squares(X: ArrayLike, y: ArrayLike) -> Array:
    """The w of least norm among those that minimize norm(Xw - y).

    >>> least_squares([[1, 1], [0, 1]], [1, 2]).round(12)
    array([-1.,  2.])
    """
    dtype = float_dtype(X, y)
    X, y = design_and_targets(X, y)
    return rounded(np.linalg.lstsq(X, y)[0], dtype)


def ridge(X: ArrayLike, y: ArrayLike, penalty: float) -> Array:
    """The w that minimizes norm(Xw - y)² + penalty norm(w)².

    >>> ridge([[1], [1]], [1, 2], 1).round(12)
    array([1.])
    """
    dtype = float_dtype(X, y)
    X, y = design_and_targets(X, y)
    prior = np.sqrt(nonnegative(penalty, "penalty")) * np.eye(X.shape[1])
    return rounded(least_squares(np.vstack([X, prior]), np.pad(y, (0, len(prior)))), dtype)
