"""The elastic net, in units in which its solvers meet neither offsets nor extreme scales."""

import numpy as np

from reference._arrays import Array
from reference._summation import column_exponents, times_power_of_two
from reference.learning._active_set import ActiveSet
from reference.learning._block_pivoting import pivoted_minimizer


@np.errstate(under="ignore")
def sparse_minimizers(
    X: Array, Y: Array, l1: float, l2: float, intercept: bool
) -> tuple[Array, Array]:
    """A column of weights and an intercept for each column of Y."""
    least = np.frexp(np.sqrt(l2))[1] if l2 else -(2**12)
    A, x_means, x_units = _unit_columns(X, intercept, least)
    B, y_means, y_units = _unit_columns(Y, intercept, -(2**12))
    ridge, W = times_power_of_two(l2, -2 * x_units), np.zeros((X.shape[1], Y.shape[1]))
    for target, (b, unit) in enumerate(zip(B.T, y_units, strict=True)):
        thresholds = times_power_of_two(l1, -1 - x_units - unit)
        v = pivoted_minimizer(A, b, thresholds, ridge)
        v = _one_at_a_time(A, b, thresholds, ridge) if v is None else v
        W[:, target] = times_power_of_two(v, unit - x_units)
    return W, y_means - x_means @ W


def _unit_columns(X: Array, centered: bool, least: int) -> tuple[Array, Array, Array]:
    """(A, means, k) with X - means = A 2^k, and columns of length near 1 unless k is `least`."""
    ones, units = np.ones(len(X)), np.zeros(X.shape[1], int)
    for rescaled in (False, True):  # ordinary data are spared the passes that rescaling takes
        if rescaled:
            X = times_power_of_two(X, -(units := column_exponents(X)))
        with np.errstate(over="ignore", invalid="ignore"):
            A = X - (means := ones @ X / len(X) if centered else np.zeros(X.shape[1]))
            if centered:  # again, to remove the rounding of the first mean
                A -= (shift := ones @ A / len(X))
                means += shift
            lengths = np.sqrt(np.einsum("ij,ij->j", A, A))
        if ((lengths > 2.0**-400) & (lengths < 2.0**400)).all():
            break
    sizes = np.maximum(units + np.frexp(lengths)[1], least)
    A *= times_power_of_two(1.0, units - sizes)
    return A, times_power_of_two(means, units), sizes


def _one_at_a_time(A: Array, b: Array, thresholds: Array, ridge: Array) -> Array:
    data = np.column_stack([A, b])
    if len(data) > data.shape[1]:
        data = np.asarray(np.linalg.qr(data, mode="r"))  # the same inner products, fewer rows
    return ActiveSet(data[:, :-1], data[:, -1], thresholds, ridge).solve()[0]
