"""Finite Markov chains. T[new, old] is the probability of a move, so columns sum to 1."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, rounded, square_matrix

__all__ = ["stationary_distribution"]


def stationary_distribution(T: ArrayLike) -> Array:
    """The distribution π with Tπ = π, for an irreducible chain, by subtraction-free elimination.

    >>> stationary_distribution([[0.9, 0.3], [0.1, 0.7]])
    array([0.75, 0.25])
    """
    dtype = float_dtype(T)
    A = square_matrix(T, "T").copy()
    for k in range(len(A) - 1, 0, -1):
        A[k, :k] /= A[:k, k].sum()
        A[:k, :k] += np.outer(A[:k, k], A[k, :k])
    weights = np.ones(len(A))
    for k in range(1, len(A)):
        weights[k] = A[k, :k] @ weights[:k]
    return rounded(weights / weights.sum(), dtype)
