"""Columns that are dependent but for rounding to float32 or a 16-bit dtype.

Taken as exact they have full rank, and a fit gives them huge weights that cancel, to put their
rounding errors to use.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, epsilon, float_dtype
from reference._summation import column_exponents, times_power_of_two
from reference.learning._normal_equations import minimizers, warn_of_rank
from reference.learning._rank import pivots

_ARITHMETIC = 2.0**-19  # 32 float32 roundings of a column's spread, for whatever computed it
_FINEST = 2.0**-40  # the noise of a float64 column among narrow ones, which the SVD must resolve
_CLEAR = 8.0  # a singular value this many times the noise is not in doubt


@dataclass(frozen=True)
class Dependence:
    """X[:, ~kept] is X[:, kept] coefficients + offsets, up to rounding."""

    kept: Array
    coefficients: Array
    offsets: Array

    def shortest(self, W: Array) -> tuple[Array, Array]:
        """The shortest weights that predict as W does on the kept columns, and what they add to
        the intercept."""
        full = np.zeros((len(self.kept), W.shape[1]))
        if len(W):
            system = np.zeros((len(W), len(self.kept)))
            system[:, self.kept], system[:, ~self.kept] = np.eye(len(W)), self.coefficients
            full = minimizers(system, W, 0.0)
        return full, -self.offsets @ full[~self.kept]


@np.errstate(under="ignore")
def rounded_dependence(X: Array, given: ArrayLike, *, intercept: bool) -> Dependence | None:
    """Of the float64 matrix X, which came as `given`. None if its dtype adds to no dependence."""
    roundoffs = _roundoffs(given, X.shape[1])
    if roundoffs.max() < _FINEST:
        return None
    units = column_exponents(X)
    scaled = times_power_of_two(X, -units)
    means = scaled.mean(axis=0)
    centered = scaled - means
    noise = np.maximum(1.5 * roundoffs, _FINEST) * np.linalg.norm(scaled, axis=0)
    noise += _ARITHMETIC * np.linalg.norm(centered, axis=0) * (roundoffs > _FINEST)
    noise[noise == 0] = 1
    # In these units, rounding explains any singular value below 1.
    A = (centered if intercept else scaled) / noise
    if _clearly_independent(A):
        return None
    _, singular, directions = np.linalg.svd(A, full_matrices=False)
    rank = int(np.sum(singular > 1))
    terms = np.linalg.norm(directions * np.linalg.norm(A, axis=0), axis=1)
    exact = (singular <= 2.0**-47 * terms)[rank:].all()  # which float64 sees for itself
    if exact or _rank_by_rows(scaled, roundoffs, intercept) > rank:
        return None
    if rank and singular[rank - 1] < _CLEAR:
        warn_of_rank(rank + intercept)
    kept = np.isin(np.arange(X.shape[1]), pivots(directions[:rank].T))
    T = _sparse_fit(A[:, kept], A[:, ~kept]) * noise[~kept] / noise[kept, None]
    offsets = times_power_of_two(means[~kept] - means[kept] @ T, units[~kept]) * intercept
    return Dependence(kept, times_power_of_two(T, units[~kept] - units[kept, None]), offsets)


def _roundoffs(given: ArrayLike, columns: int) -> Array:
    """One for each column, since those of a data frame may differ in dtype."""
    dtypes = list(getattr(given, "dtypes", ()))
    if len(dtypes) == columns and all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return np.array([epsilon(float_dtype(np.empty(0, dtype))) / 2 for dtype in dtypes])
    return np.full(columns, epsilon(float_dtype(given)) / 2)


def _clearly_independent(A: Array) -> bool:
    """A quick test that no singular value is near 1."""
    gram = A.T @ A if len(A) >= A.shape[1] else A @ A.T
    try:
        np.linalg.cholesky(gram - np.diag(2 + sum(A.shape) * 2.0**-50 * gram.diagonal()))
    except np.linalg.LinAlgError:
        return False
    return True


def _rank_by_rows(X: Array, roundoffs: Array, intercept: bool) -> int:
    """The rank with every row scaled to the same size, since heavy rows can hide light ones."""
    A = np.column_stack([X, np.ones(len(X))]) if intercept else X
    A = times_power_of_two(A.T, -column_exponents(A.T)).T
    lengths = np.linalg.norm(A, axis=0)
    singular = np.linalg.svd(A / np.where(lengths, lengths, 1), compute_uv=False)
    return int(np.sum(singular > _CLEAR * (roundoffs.max() + _ARITHMETIC))) - intercept


def _sparse_fit(kept: Array, others: Array) -> Array:
    """T with kept T near others, and zero wherever a coefficient would only fit rounding errors.
    In the data's own units, such a coefficient can be the largest."""
    inverse = np.linalg.inv(np.linalg.qr(kept, mode="r"))
    T = np.linalg.lstsq(kept, others, rcond=2.0**-53)[0] if kept.size else kept.T @ others
    for t in T.T:
        noise = np.sqrt(1 + t @ t)
        if (idle := abs(t) <= noise * np.linalg.norm(inverse, axis=1)).any():
            misfit = np.linalg.lstsq(inverse[idle], t[idle])[0]
            if np.linalg.norm(misfit) <= noise:
                t[:] = np.where(idle, 0, t - inverse @ misfit)
    return T
