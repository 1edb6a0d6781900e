"""Positive definite systems, given exactly, solved to any precision by iterative refinement.

Sizes and errors are passed around as base-2 logarithms, since they leave the range of floats.
"""

import warnings
from collections.abc import Callable
from functools import cached_property
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

import numpy as np

from reference._arrays import Array
from reference._dyadic import Dyadic, inner_products

Estimate = tuple[Dyadic, Array | float]
"""A vector, and the logarithm of a bound on the error of its entries."""

_CONDITION_LIMIT = 2.0**36
"""Up to this condition number, one float64 solve gains about 17 bits or more."""


class AccuracyWarning(RuntimeWarning):
    """A result was returned that may fall short of the accuracy its function promises."""

    __module__ = "reference.learning.regression"


def warn(message: str) -> None:
    """An `AccuracyWarning`, at the line that called into this package."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe())]
    ours = takewhile(lambda name: name.startswith(("reference.", "numpy.")), modules)
    warnings.warn(message, AccuracyWarning, stacklevel=len([*ours]) + 1)


class PositiveSystem:
    """Solves Gx = b, with residuals that are exact and corrections found in float64.

    G is scaled by powers of two to a diagonal near 1. If it is still ill conditioned, the
    variables are turned to its computed eigenvectors P. The small eigenvalues then stand on the
    diagonal of P'GP, which is formed exactly, and the next scaling removes them.
    """

    def __init__(self, G: Dyadic, turns: int | None = None) -> None:
        diagonal = G[np.diag_indices(len(G.integers))].magnitudes()
        self.scales = np.ceil(np.nan_to_num(diagonal, neginf=0) / 2).astype(np.int64)
        """Logarithms of bounds on the square roots of the diagonal."""
        self._G = G.scaled(-self.scales[:, None] - self.scales)
        self._eigenvalues, self._vectors = np.linalg.eigh(self._G.floats())
        self._floor = self._eigenvalues[-1] / _CONDITION_LIMIT
        self.well_conditioned = bool(self._eigenvalues[0] > self._floor)
        # A turn gains over 32 bits. The limit is for a singular G, which would turn forever.
        self._turns = 6 - self._G.exponent // 32 if turns is None else turns
        self._log_size = np.log2(len(diagonal))

    def solve(self, b: Dyadic, bits: int, b_error: float = -np.inf) -> tuple[Dyadic, float]:
        """x and e, with x[j] off by at most 2^(e - scales[j]), once the residual has shrunk by
        2^bits. The entries of b may themselves be off by 2^b_error."""
        b, b_error = b.scaled(-self.scales), b_error - self.scales.min()
        if self.well_conditioned or not self._turns:
            x, residual = self._refine(b, bits)
            # One bit for adding the two errors, and one for the error of the eigenvalue.
            gain = 2 - np.log2(self._eigenvalues[0]) if self.well_conditioned else 2.0**40
            error = max(residual, b_error) + gain
        else:
            P, turned = self._turned
            x, error = turned.solve(P.T @ b, bits, b_error + self._log_size)
            x, error = P @ x, error - turned.scales.min()
        return x.scaled(-self.scales), error + self._log_size

    @cached_property
    def log_inverse_norm(self) -> float:
        """The logarithm of a bound on the norm of G^-1, with G scaled to a diagonal near 1."""
        if self.well_conditioned:
            return float(1 - np.log2(self._eigenvalues[0]))
        if not self._turns:
            return np.inf
        turned = self._turned[1]
        return float(1 + turned.log_inverse_norm - 2 * turned.scales.min())

    @cached_property
    def _turned(self) -> tuple[Dyadic, "PositiveSystem"]:
        P = Dyadic.fixed(self._vectors, 40)  # eigenvalues feel only the square of this rounding
        return P, PositiveSystem(inner_products(inner_products(self._G, P), P), self._turns - 1)

    def _refine(self, residual: Dyadic, bits: int) -> tuple[Dyadic, float]:
        x = Dyadic(np.zeros_like(residual.integers), 0)
        size = residual.magnitudes().max()
        goal = size - bits
        while size > goal:
            along = residual.floats(-int(size)) @ self._vectors
            correction = self._vectors @ (along / np.maximum(self._eigenvalues, self._floor))
            step = Dyadic.fixed(correction, 53 - int(np.frexp(abs(correction).max())[1]))
            step = Dyadic(step.integers, step.exponent + int(size))
            x, residual = x + step, residual - self._G @ step
            previous, size = size, residual.magnitudes().max()
            if size >= previous:
                break
        return x, size


def settled(x: Dyadic, error: Array | float) -> bool:
    """Whether every entry is known to 63 bits. An error of 2^-1080 rounds to zero, so an entry
    that is exactly zero comes out so."""
    return bool(np.all(error <= np.maximum(x.magnitudes() - 64, -1080)))


def converged(estimate: Callable[[int], Estimate]) -> Array:
    """`estimate(bits)` in float64, at a precision that settles every entry, however small."""
    for bits in (80, 320, 1280, 5120, 20480):
        x, error = estimate(bits)
        if settled(x, error):
            break
    else:
        warn("refinement did not converge, so the solution may be inaccurate")
    return x.floats() + 0.0  # no negative zeros
