"""Exact least squares with an intercept that is neither penalized nor counted in the norm."""

import numpy as np

from reference._arrays import Array
from reference._summation import column_exponents, times_power_of_two
from reference.learning._normal_equations import minimizers


def affine_minimizers(X: Array, Y: Array, penalty: float, intercept: bool) -> tuple[Array, Array]:
    """A column of weights and an intercept for each column of Y."""
    if not intercept:
        return minimizers(X, Y, penalty), np.zeros(Y.shape[1])
    # A column this close to constant would pass for the intercept's. Its shift is exact.
    flat = X.max(axis=0) / 2 - X.min(axis=0) / 2 < 2.0**-26 * abs(X[0])
    W, b = _with_free_intercept(X - np.where(flat, X[0], 0) if flat.any() else X, Y, penalty)
    return W, b - X[0, flat] @ W[flat]


def _with_free_intercept(X: Array, Y: Array, penalty: float) -> tuple[Array, Array]:
    """Append a constant column c so large that its weight, b/c, has no share in the norm."""
    of_data = int(column_exponents(X.ravel())) if X.size else 0
    largest = max(of_data, int(np.frexp(np.sqrt(penalty))[1])) if penalty else of_data
    size = min(max(largest, 0) + 100, 1023)
    lift = np.maximum(size - column_exponents(Y) - 800, 0)  # keeps b/c from underflowing
    design = np.column_stack([X, np.full(len(X), 2.0**size)])
    solution = minimizers(design, times_power_of_two(Y, lift), penalty)
    W, last = solution[:-1], solution[-1]
    if size >= largest + 100:
        # That share moves w by at most norm(mean of X) |b|/c². A weight so small stands for 0.
        trace = times_power_of_two(abs(last), of_data + 1 - size)
        W = np.where(abs(W) <= np.sqrt(len(W)) * trace, 0.0, W)
    return times_power_of_two(W, -lift), times_power_of_two(last, size - lift)
