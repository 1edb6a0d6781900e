"""The rank of a matrix, and which of its rows and columns carry it."""

from dataclasses import dataclass

import numpy as np

from reference._arrays import Array
from reference._dyadic import Dyadic
from reference._summation import column_exponents

# Singular values, relative to the largest, of a matrix whose columns have unit length:
_CUTOFF = 2.0**-47  # below this they count as zero; 14 times below 1 / 1e13
_ROUNDING = 2.0**-50  # below this they can come from rounding a matrix of lower rank
_CLEAR = 2.0**-26  # above this they stand clear of those that count as zero

_PRIMES = (1_999_999_973, 1_899_999_979)


@dataclass(frozen=True)
class Basis:
    """Independent rows and columns, as many of each as the numerical rank."""

    rows: Array
    columns: Array
    exact: bool
    """The other rows and columns depend on them exactly, not only to working precision."""
    clear: bool
    """The singular values that were dropped look like rounding, far below those kept."""


def basis_of(X: Array, gram: Dyadic) -> Basis | None:
    """A basis of X, or None if it has full rank. `gram` is the smaller of X'X and XX'."""
    full = min(X.shape)
    exact_rank = max(_rank_modulo(gram.integers, prime) for prime in _PRIMES)
    with np.errstate(under="ignore"):
        scaled = _unit_columns(X, -column_exponents(X))
        singular = _relative_singular_values(scaled)
        rank = min(exact_rank, int(np.sum(singular > _CUTOFF)))
        if rank < exact_rank:  # heavy rows may be hiding light ones
            balanced = _balanced(X)
            if _relative_singular_values(balanced)[exact_rank - 1] > _CUTOFF:
                scaled, rank = balanced, exact_rank
        if rank == full:
            return None
        left, _, right = np.linalg.svd(scaled, full_matrices=False)
        rows, columns = pivots(left[:, :rank]), pivots(right[:rank].T)
    unseen = np.any((abs(scaled) < _ROUNDING) & (X != 0))
    clear = singular[rank - 1] > _CLEAR and singular[rank] < _ROUNDING and not unseen
    return Basis(rows, columns, rank == exact_rank, bool(clear))


def _unit_columns(X: Array, exponents: Array) -> Array:
    scaled = np.ldexp(X, exponents)
    return np.asarray(scaled / np.linalg.norm(scaled, axis=0))


def _balanced(X: Array) -> Array:
    """X with its columns scaled and then its rows, in one step so that nothing underflows."""
    columns = column_exponents(X)
    relative = np.frexp(X)[1] - columns
    rows = relative.max(axis=1, keepdims=True, where=X != 0, initial=-(2**12))
    return _unit_columns(X, -columns - rows)


def _relative_singular_values(A: Array) -> Array:
    singular = np.linalg.svd(A, compute_uv=False)
    return np.asarray(singular / singular[0])


def pivots(Q: Array) -> Array:
    """Rows of Q, whose columns are orthonormal, each the farthest from the span of the earlier."""
    rank = Q.shape[1]
    distances = np.sum(Q**2, axis=1)
    chosen, span = np.zeros(rank, np.intp), np.zeros((rank, rank))
    for k in range(rank):
        chosen[k] = np.argmax(distances)
        new = Q[chosen[k]] - span[:k] @ Q[chosen[k]] @ span[:k]
        span[k] = new / np.linalg.norm(new)
        distances -= (Q @ span[k]) ** 2
    return chosen


def _rank_modulo(integers: Array, prime: int) -> int:
    """The rank of an integer matrix, unless the prime divides every minor of that size."""
    rest, rank = (integers % prime).astype(np.int64), 0
    while rest.size:
        pivot = np.argmax(rest[:, 0])
        if rest[pivot, 0]:
            row = rest[pivot] * pow(int(rest[pivot, 0]), -1, prime) % prime
            rest[pivot] = rest[0]
            rest = rest[1:] - np.outer(rest[1:, 0], row)
            rest -= rest // prime * prime  # several times faster than %
            rank += 1
        rest = rest[:, 1:]
    return rank
