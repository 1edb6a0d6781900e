"""Least squares and ridge regression."""

from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    design_and_target_columns,
    float_dtype,
    nonnegative,
    real_array,
    rounded,
)
from reference._wide import narrowed, widened
from reference.learning._dependence import rounded_dependence
from reference.learning._normal_equations import minimizers
from reference.learning._refinement import AccuracyWarning

__all__ = ["AccuracyWarning", "least_squares", "mse_gradient", "ridge"]


def mse_gradient(X: ArrayLike, y: ArrayLike, w: ArrayLike) -> Array:
    """The gradient in w of the mean squared error, (2/m) X'(Xw - y), for X with m rows.

    The residual is formed first; X'Xw - X'y would cancel near the solution. With a column of y and
    of w for each of several targets, it is the gradient of the sum of their errors.

    >>> mse_gradient([[1, 0], [0, 2]], [1, 1], [0, 0])
    array([-1., -2.])
    """
    design, targets, each = design_and_target_columns(X, y)
    weights = real_array(w, "w", ndim=1 + len(each))
    if len(weights) != design.shape[1]:
        raise ValueError(f"w has {len(weights)} entries, but X has {design.shape[1]} columns")
    if weights.shape[1:] != each:
        raise ValueError(f"w has {weights.shape[1]} columns, but y has {each[0]}")
    A = widened(design)
    residual = A @ widened(weights.reshape(len(weights), -1)) - widened(targets)
    return narrowed(2 / len(targets) * (A.mT @ residual), float_dtype(X, y, w)).reshape(
        weights.shape
    )


def least_squares(X: ArrayLike, y: ArrayLike) -> Array:
    """The w of least norm among those that minimize norm(Xw - y). No intercept is added.

    y is a vector, or has a column for each of several targets, and then w has one too. Every entry
    is that of the exact solution, rounded: the normal equations X'Xw = X'y are refined with
    residuals of as many digits as it takes, so squaring the condition number costs nothing.

    X is taken to have lower rank if its columns are dependent but for rounding to its dtype. In
    float64 that is past a condition number of 1.4e14, with the columns scaled to unit length. An
    `AccuracyWarning` says when the rank is doubtful or refinement fails.

    >>> least_squares([[1, 1], [0, 1]], [1, 2])
    array([-1.,  2.])
    >>> least_squares([[1, 2], [2, 4]], [5, 10])  # many solutions: this is the shortest
    array([1., 2.])
    """
    return ridge(X, y, 0.0)


def ridge(X: ArrayLike, y: ArrayLike, penalty: float) -> Array:
    """The w that minimizes norm(Xw - y)² + penalty norm(w)², which is (X'X + penalty I)^-1 X'y.

    The error is a sum, not a mean, and no intercept is added. The method is that of
    `least_squares`. With a positive penalty every entry is that of the exact solution, rounded,
    whatever the condition number; a penalty of 0 gives `least_squares`.

    >>> ridge([[1], [1]], [1, 2], 1)
    array([1.])
    """
    design, targets, each = design_and_target_columns(X, y)
    penalty = nonnegative(penalty, "penalty")
    if not penalty and (dependence := rounded_dependence(design, X, intercept=False)):
        W, _ = dependence.shortest(minimizers(design[:, dependence.kept], targets, 0.0))
    else:
        W = minimizers(design, targets, penalty)
    return rounded(W.reshape(-1, *each), float_dtype(X, y))
