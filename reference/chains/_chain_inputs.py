"""Validation and upkeep of transition matrices."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, square_matrix
from reference._probabilities import PRINTED, sum_rounding
from reference.chains._chain_graph import distances, recurrent_states


def transition_matrix(T: ArrayLike) -> Array:
    """T in float64, once it is seen to be column-stochastic. Never write to the result."""
    matrix, dtype = square_matrix(T, "T"), float_dtype(T)
    if matrix.min() < 0:
        new, old = np.argwhere(matrix < 0)[0]
        raise ValueError(f"T must not be negative, but T[{new}, {old}] is {matrix[new, old]}")
    with np.errstate(over="ignore"):
        sums, row_miss = matrix.sum(axis=0), abs(matrix.sum(axis=1) - 1).max()
    worst = np.argmax(abs(sums - 1))
    rounding = sum_rounding(len(matrix), dtype)
    # Where moves are rare, a transposed matrix misses by little: give it no more than rounding.
    allowed = rounding if row_miss <= rounding else max(rounding, PRINTED)
    if abs(sums[worst] - 1) > allowed:
        raise ValueError(
            f"each column of T must sum to 1, but column {worst} sums to {sums[worst]}"
            + ("; its rows sum to 1, so pass the transpose, T.T" if row_miss <= allowed else "")
        )
    return matrix


def closed_class(T: Array) -> Array:
    """A mask of the recurrent states, if they form one class."""
    moves = T > 0
    first, *others = recurrent_states(moves)
    if others:
        raise ValueError(
            f"T has several stationary distributions, not a unique one: it is reducible, and"
            f" states {first} and {others[0]} lie in different closed classes"
        )
    return distances(moves, first) >= 0


def rescaled(columns: Array) -> Array:
    with np.errstate(under="ignore"):
        return np.asarray(columns / columns.sum(axis=0))


def squared(T: Array) -> Array:
    with np.errstate(under="ignore"):
        return rescaled(T @ T)
