"""Least squares and ridge regression."""

import warnings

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
from reference._dyadic import Dyadic, column_exponents, inner_products
from reference._rank import Basis, basis_of
from reference._refinement import AccuracyWarning, Estimate, PositiveSystem, converged

__all__ = ["AccuracyWarning", "least_squares", "mse_gradient", "ridge"]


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
    dtype = float_dtype(X, y)
    return rounded(_minimizer(*design_and_targets(X, y), 0.0), dtype)


def ridge(X: ArrayLike, y: ArrayLike, penalty: float) -> Array:
    """The w that minimizes norm(Xw - y)² + penalty norm(w)², which is (X'X + penalty I)^-1 X'y.

    The error is a sum, not a mean, and no intercept is added. The method is that of
    `least_squares`. With a positive penalty every entry is that of the exact solution, rounded,
    whatever the condition number; a penalty of 0 gives `least_squares`.

    >>> ridge([[1], [1]], [1, 2], 1)
    array([1.])
    """
    dtype = float_dtype(X, y)
    return rounded(_minimizer(*design_and_targets(X, y), nonnegative(penalty, "penalty")), dtype)


@np.errstate(under="ignore")
def _minimizer(X: Array, y: Array, penalty: float) -> Array:
    w = np.zeros(X.shape[1])
    used = (X != 0).any(axis=0)
    if not (used.any() and y.any()):
        return w
    X = X if used.all() else X[:, used]
    tall = len(X) >= X.shape[1]
    if tall:
        data = np.column_stack([X, y])
        products = inner_products(data, data)
        gram, moments = products[:-1, :-1], products[:-1, -1]
    else:
        gram = _gram_of_rows(X)
    if penalty:
        gram += Dyadic.of(penalty * np.eye(min(X.shape)))
    system = PositiveSystem(gram)
    basis = None if penalty or system.well_conditioned else basis_of(X, gram)
    if basis is not None:
        w[used] = _of_lower_rank(X, y, basis)
    elif tall:
        w[used] = converged(lambda bits: _primal(system, moments, bits))
    else:
        w[used] = converged(lambda bits: _dual(system, X, Dyadic.of(y), bits))
    return w


def _gram_of_rows(X: Array) -> Dyadic:
    transposed = np.ascontiguousarray(X.T)
    return inner_products(transposed, transposed)


def _primal(system: PositiveSystem, moments: Dyadic, bits: int) -> Estimate:
    """The w with (X'X + penalty I) w = X'y."""
    w, error = system.solve(moments, bits)
    return w, error - system.scales


def _dual(
    system: PositiveSystem, X: Array, y: Dyadic, bits: int, y_error: float = -np.inf
) -> Estimate:
    """w = X'z, where (XX' + penalty I) z = y. Row i of X is no longer than 2^scales[i]."""
    z, error = system.solve(y, bits, y_error)
    return inner_products(X, z[:, None])[:, 0], error + np.log2(len(X))


def _of_lower_rank(X: Array, y: Array, basis: Basis) -> Array:
    """Fit y with independent columns, then find the shortest w that gives the same fit on
    independent rows. Both problems have full rank."""
    data = np.column_stack([X[:, basis.columns], y])
    products = inner_products(data, data)
    fitting = PositiveSystem(products[:-1, :-1])
    rows = X[basis.rows]
    shortest = PositiveSystem(_gram_of_rows(rows))
    core = Dyadic.of(rows[:, basis.columns])

    def estimate(bits: int) -> Estimate:
        weights, error = fitting.solve(products[:-1, -1], bits)
        return _dual(shortest, rows, core @ weights, bits, error + np.log2(len(rows)))

    w = converged(estimate)
    # Terms of Xw that dwarf y mean that rounding errors in X have been put to use in the fit.
    terms = np.frexp(w)[1] + column_exponents(X) - column_exponents(y)
    if not basis.exact and (not basis.clear or np.any(terms[w != 0] > 32)):
        warnings.warn(
            f"X is too ill conditioned for its rank to be clear; it was taken to be {len(rows)}."
            " The result is not the exact solution: consider ridge, or fewer columns",
            AccuracyWarning,
            stacklevel=5,
        )
    return w
