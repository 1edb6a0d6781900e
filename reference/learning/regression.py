"""Least squares and ridge regression."""

from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    design_and_targets,
    float_dtype,
    nonnegative,
    real_array,
    rounded,
)
from reference._wide import narrowed, widened
from reference.learning._normal_equations import minimizer
from reference.learning._refinement import AccuracyWarning

__all__ = ["AccuracyWarning", "least_squares", "mse_gradient", "ridge"]


def mse_gradient(X: ArrayLike, y: ArrayLike, w: ArrayLike) -> Array:
    """The gradient in w of the mean squared error, (2/m) X'(Xw - y), for X with m rows.

    The residual is formed first; X'Xw - X'y would cancel near the solution.

    >>> mse_gradient([[1, 0], [0, 2]], [1, 1], [0, 0])
    array([-1., -2.])
    """
    design, targets = design_and_targets(X, y)
    weights = real_array(w, "w", ndim=1)
    if len(weights) != design.shape[1]:
        raise ValueError(f"w has {len(weights)} entries, but X has {design.shape[1]} columns")
    A = widened(design)
    residual = A @ widened(weights[:, None]) - widened(targets[:, None])
    return narrowed(2 / len(targets) * (A.mT @ residual)[:, 0], float_dtype(X, y, w))


def least_squares(X: ArrayLike, y: ArrayLike) -> Array:
    """The w of least norm among those that minimize norm(Xw - y). No intercept is added.

    Every entry is that of the exact solution, rounded. The normal equations X'Xw = X'y are
    formed without rounding, so squaring the condition number costs nothing, and are solved by
    refinement with exact residuals.

    Past a condition number of 1.4e14, with the columns scaled to unit length, X is taken to have
    lower rank. An `AccuracyWarning` says when that rank is doubtful or refinement fails.

    >>> least_squares([[1, 1], [0, 1]], [1, 2])
    array([-1.,  2.])
    >>> least_squares([[1, 2], [2, 4]], [5, 10])  # many solutions: this is the shortest
    array([1., 2.])
    """
    return rounded(minimizer(*design_and_targets(X, y), 0.0), float_dtype(X, y))


def ridge(X: ArrayLike, y: ArrayLike, penalty: float) -> Array:
    """The w that minimizes norm(Xw - y)² + penalty norm(w)², which is (X'X + penalty I)^-1 X'y.

    The error is a sum, not a mean, and no intercept is added. The method is that of
    `least_squares`. With a positive penalty every entry is that of the exact solution, rounded,
    whatever the condition number; a penalty of 0 gives `least_squares`.

    >>> ridge([[1], [1]], [1, 2], 1)
    array([1.])
    """
    w = minimizer(*design_and_targets(X, y), nonnegative(penalty, "penalty"))
    return rounded(w, float_dtype(X, y))
