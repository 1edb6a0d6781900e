"""Validation and upkeep of transition matrices and distributions over states."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, epsilon, float_dtype, nonempty, square_matrix
from reference._chain_graph import distances, recurrent_states

_PRINTED = 1e-6
"""How far a sum may be from 1 in any dtype, since published tables are printed to seven places."""


def _rounding(terms: int, dtype: np.dtype[np.generic]) -> float:
    """How far rounding can take a sum from 1: 2 eps for the entries and their divisor, and eps a
    term for adding them up, in float32 at the least."""
    eps = epsilon(dtype)
    return 2 * eps + terms * min(eps, 2.0**-23)


def transition_matrix(T: ArrayLike) -> Array:
    """T in float64, once it is seen to be column-stochastic. Never write to the result."""
    matrix, dtype = square_matrix(T, "T"), float_dtype(T)
    if matrix.min() < 0:
        new, old = np.argwhere(matrix < 0)[0]
        raise ValueError(f"T must not be negative, but T[{new}, {old}] is {matrix[new, old]}")
    with np.errstate(over="ignore"):
        sums, row_miss = matrix.sum(axis=0), abs(matrix.sum(axis=1) - 1).max()
    worst = np.argmax(abs(sums - 1))
    rounding = _rounding(len(matrix), dtype)
    # Where moves are rare, a transposed matrix misses by little: give it no more than rounding.
    allowed = rounding if row_miss <= rounding else max(rounding, _PRINTED)
    if abs(sums[worst] - 1) > allowed:
        raise ValueError(
            f"each column of T must sum to 1, but column {worst} sums to {sums[worst]}"
            + ("; its rows sum to 1, so pass the transpose, T.T" if row_miss <= allowed else "")
        )
    return matrix


def state_distribution(p: ArrayLike, name: str) -> Array:
    """p in float64, once it is seen to hold distributions on its last axis."""
    array = nonempty(p, name)
    if array.ndim == 0 or array.min() < 0:
        raise ValueError(f"{name} must be an array of probabilities, none of them negative")
    with np.errstate(over="ignore"):
        sums = array.sum(axis=-1, keepdims=True)
    wrong = sums[abs(sums - 1) > max(_rounding(array.shape[-1], float_dtype(p)), _PRINTED)]
    if wrong.size:
        raise ValueError(f"{name} must sum to 1, but sums to {wrong[0]}")
    return array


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
