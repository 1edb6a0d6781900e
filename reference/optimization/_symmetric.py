"""Symmetric matrices, scaled so that neither units nor magnitudes affect a solve."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, epsilon, float_dtype, nonempty, square_matrix

WELL_CONDITIONED = 1e3
"""Below this condition number, a better form of a problem could gain at most three digits."""

_NO_EXPONENT = -(2**20)  # stands for the exponent of zero
_BAND = 512  # binary orders of magnitude that one right-hand side may span


def exponents(values: Array) -> Array:
    """The e with 2^(e-1) ≤ |value| < 2^e; far below every float's for zero."""
    return np.where(values == 0, _NO_EXPONENT, np.frexp(values)[1])


def unit_scaled(values: Array) -> tuple[Array, int]:
    """(values / 2^e, e), with the largest magnitude brought into [1/2, 1)."""
    exponent = int(np.frexp(np.abs(values).max())[1])
    with np.errstate(under="ignore"):
        return np.ldexp(values, -exponent), exponent


def vector_for(matrix: Array, matrix_name: str, value: ArrayLike, name: str) -> Array:
    vector = nonempty(value, name, ndim=1)
    if len(vector) != len(matrix):
        raise ValueError(
            f"{name} has {len(vector)} entries, but {matrix_name} has {len(matrix)} rows"
        )
    return vector


@dataclass(frozen=True)
class Balanced:
    """The symmetric matrix D S D, where D = diag(2^scales) and each row of S has size near 1.

    Scaling by powers of two is exact, and keeps the signs of the eigenvalues (Sylvester's law).
    """

    S: Array
    scales: Array
    roundoff: float = 0.0
    """The relative uncertainty of each entry, from the dtype that it came in."""

    @cached_property
    def eigenvalues(self) -> Array:
        """Those of S."""
        return np.linalg.eigvalsh(self.S)

    @property
    def signs(self) -> Array:
        """The signs of the eigenvalues, with 0 for those that rounding may have moved from zero."""
        sizes = np.abs(self.eigenvalues)
        rounding = len(self.S) * np.finfo(np.float64).eps * sizes.max()
        rounding = max(rounding, self.roundoff * np.abs(self.S).sum(axis=1).max())
        return np.where(sizes > rounding, np.sign(self.eigenvalues), 0)

    @property
    def condition(self) -> float:
        """That of S, and infinite if it is singular to working precision."""
        sizes = np.abs(self.eigenvalues)
        return float(sizes.max() / sizes.min()) if self.signs.all() else np.inf

    def solve(self, b: Array) -> Array:
        """The x with D S D x = b, for invertible S.

        D^-1 b may span more than float64 does, so it is split by magnitude into several
        right-hand sides, each with an exponent of its own.
        """
        if not b.any():
            return np.zeros_like(b)
        sizes = exponents(b) - self.scales
        largest = sizes[b != 0].max()
        bands = np.where(b == 0, 0, (largest - sizes) // _BAND)
        shifts = largest - _BAND * bands
        used = np.unique(shifts)
        parts = np.ldexp(b, -self.scales - shifts)[:, None] * (shifts[:, None] == used)
        solved = np.linalg.solve(self.S, parts)
        with np.errstate(under="ignore"):  # one refinement makes the error independent of D
            solved += np.linalg.solve(self.S, parts - self.S @ solved)
        top = (exponents(solved) + used).max(axis=1)
        with np.errstate(over="ignore", under="ignore"):
            total = np.ldexp(solved, used - top[:, None]).sum(axis=1)
            return np.asarray(np.ldexp(total, top - self.scales))


def balanced(value: ArrayLike, name: str) -> Balanced:
    """The symmetric part of a matrix that is symmetric to half of its dtype's digits.

    A matrix has many balanced forms, so a second is tried if the first is poorly conditioned.
    """
    matrix = square_matrix(value, name)
    sizes = _sizes(matrix)
    if _diagonal_dominates(sizes):  # a unit diagonal is then nearly optimal (van der Sluis)
        form = balanced_from(matrix, sizes.diagonal() // 2)
    else:
        form = balanced_from(matrix, np.zeros(len(matrix), int))
        if form.condition > WELL_CONDITIONED:
            form = min(
                form, balanced_from(matrix, fitted_scales(matrix)), key=lambda f: f.condition
            )
    with np.errstate(under="ignore"):
        scaled = np.ldexp(matrix, -form.scales - form.scales[:, None])
    asymmetry = np.abs(scaled - scaled.T)
    if asymmetry.max() > epsilon(float_dtype(value)) ** 0.5:
        i, j = np.unravel_index(asymmetry.argmax(), matrix.shape)
        raise ValueError(
            f"{name} must be symmetric, but {name}[{i}, {j}] = {matrix[i, j]}"
            f" and {name}[{j}, {i}] = {matrix[j, i]}"
        )
    return replace(form, roundoff=roundoff_of(value))


def roundoff_of(*matrices: ArrayLike) -> float:
    return epsilon(float_dtype(*matrices)) / 2


def balanced_from(matrix: Array, scales: Array) -> Balanced:
    """The symmetric part of the matrix, balanced by Ruiz's iteration from a first guess."""
    sizes, occupied = _sizes(matrix), matrix.any(axis=0) | matrix.any(axis=1)
    for _ in range(64):  # every pass halves the imbalance, which is at most 2^12
        excess = np.where(occupied, (sizes - scales - scales[:, None]).max(axis=1) // 2, 0)
        if not excess.any():
            break
        scales = scales + excess
    with np.errstate(under="ignore"):
        S = np.ldexp(matrix, -scales - scales[:, None])
        return Balanced((S + S.T) / 2, scales)


def fitted_scales(matrix: Array) -> Array:
    """The s that fits s_i + s_j to the exponents of the non-zero entries, by least squares (Curtis
    and Reid). Unlike Ruiz's iteration, it undoes any change of units."""
    sizes = _sizes(matrix)
    present = sizes > _NO_EXPONENT
    normal = np.diag(present.sum(axis=1)) + present
    fitted = np.linalg.lstsq(normal, (sizes * present).sum(axis=1))[0]
    return np.asarray(np.rint(fitted), int)


def _sizes(matrix: Array) -> Array:
    return exponents(np.maximum(np.abs(matrix), np.abs(matrix.T)))


def _diagonal_dominates(sizes: Array) -> bool:
    """Whether |a_ij|² ≤ |a_ii a_jj| up to the exponents' rounding, as in a definite matrix."""
    diagonal = sizes.diagonal()
    full = diagonal.min() > _NO_EXPONENT
    return bool(full and (2 * sizes <= diagonal + diagonal[:, None] + 1).all())
