"""The test for data on which logistic regression has no solution."""

import numpy as np

from reference._arrays import Array
from reference._summation import column_exponents, times_power_of_two
from reference.learning._active_set import ActiveSet

_RANK_CUTOFF = 2.0**-46  # a singular value this far below the largest may be rounding alone


class SeparableDataError(ValueError):
    """The likelihood keeps rising as the parameters grow, so it has no maximum."""

    __module__ = "reference.learning.logistic"


def separable(Z: Array) -> bool:
    """Whether Zd ≥ 0 and Zd ≠ 0 for some d.

    By Stiemke's alternative, it is so unless Z'a = 0 for some a ≥ 1. Take the columns of Z to be
    orthonormal. Then the least norm(Z'a) is either 0 or at least 1, because a unit d gives
    d'Z'a ≥ Σ (Zd)_i ≥ norm(Zd) = 1. So nonnegative least squares decides with a wide margin.
    """
    Z = Z[Z.any(axis=1)][:, Z.any(axis=0)]
    if not Z.size:
        return False
    # Scaling rows and columns changes nothing in theory, and keeps outliers from hiding the rest.
    powers = np.frexp(Z)[1]
    powers -= np.nanmedian(np.where(Z != 0, powers, np.nan), axis=0).astype(powers.dtype)
    powers -= powers.max(axis=1, keepdims=True, where=Z != 0, initial=-(2**12))
    Z = times_power_of_two(np.frexp(Z)[0], powers)
    Z = times_power_of_two(Z, -column_exponents(Z))
    whitening = whitener(Z)
    condition = np.linalg.cond(whitening)
    A = (Z @ whitening).T
    unused = np.zeros(len(Z))
    _, residual = ActiveSet(
        A / np.linalg.norm(A, axis=0),
        -A.sum(axis=1),
        thresholds=unused,
        ridge=unused,
        nonnegative=True,
        slack=min(_RANK_CUTOFF * condition, 2.0**-10),
    ).solve()
    return bool(np.linalg.norm(residual) > 1 / 2)


def whitener(A: Array) -> Array:
    """M such that AM is an orthonormal basis of A's numerical range. MM' then inverts A'A."""
    gram = A.T @ A
    eigenvalues = np.linalg.eigvalsh(gram)
    if eigenvalues[0] > 2.0**-20 * eigenvalues[-1]:
        return np.linalg.inv(np.linalg.cholesky(gram).T)
    # Forming A'A squared a large condition number, so factor A itself.
    _, singular, directions = np.linalg.svd(np.linalg.qr(A, mode="r"), full_matrices=False)
    kept = singular > _RANK_CUTOFF * singular[0]
    return np.asarray(directions[kept].T / singular[kept])
