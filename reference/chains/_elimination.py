"""The stationary weights of an irreducible chain, by Grassmann-Taksar-Heyman elimination.

States are removed one by one, and the moves through each are added to the moves that remain.
The chance of leaving a state is summed from its moves, never taken from 1, so nothing cancels.
The diagonal of T is not read. In the Crout order used here, row and column k are brought up to
date only when state k is removed.
"""

from typing import NamedTuple

import numpy as np

from reference._arrays import Array

_PANEL = 64
"""Rows and columns brought up to date together, by one matrix product."""

_ZERO = -(2**29)
"""The exponent of zero: below any real one, and two of them add without overflow in int32."""


class Unbounded(NamedTuple):
    """Numbers fraction * 2^exponent. A path through a thousand states can be less likely than
    2^-1000000, which is past the range of `reference._wide`."""

    fraction: Array
    exponent: Array

    def normalized(self) -> Array:
        """These weights divided by their sum, as floats."""
        total = _sum(*self)
        with np.errstate(under="ignore"):
            return np.asarray(
                np.ldexp(self.fraction / total.fraction, self.exponent - total.exponent)
            )


def stationary_weights(T: Array) -> Unbounded:
    with np.errstate(all="ignore"):
        weights = _in_floats(T)
        return _in_unbounded(T) if weights is None else _split(weights)


def _in_floats(T: Array) -> Array | None:
    """The weights, or None if underflow may have harmed any."""
    A, n = T.copy(), len(T)
    leaving = np.ones(n)
    for start in range(0, n - 1, _PANEL):
        end = start + _PANEL
        A[start:, start:end] += A[start:, :start] @ A[:start, start:end]
        A[start:end, end:] += A[start:end, :start] @ A[:start, end:]
        for k in range(start, min(end, n - 1)):
            out = A[k + 1 :, k] + A[k + 1 :, start:k] @ A[start:k, k]
            leaving[k] = out.sum()
            A[k + 1 :, k] = out / leaving[k]
            A[k, k + 1 :] += A[k, start:k] @ A[start:k, k + 1 :]
    weights, wait = np.ones(n), np.zeros(n)
    for k in range(n - 1):  # the mean time from state k to a later state
        wait[k] = (1 + wait[:k] @ A[:k, k]) / leaving[k]
    for k in reversed(range(n - 1)):
        weights[k] = A[k, k + 1 :] @ weights[k + 1 :] / leaving[k]
        wait[k] += wait[k + 1 :] @ A[k + 1 :, k]  # now the mean time to the last state
    # Underflow changes the moves out of a state by less than n² 2^-1022 in all. That moves π by
    # at most twice as much times the longest wait, which must vanish beside its smallest entry.
    harmless = 2.0**-960 * n**2 * wait.max() < weights.min() / weights.sum()
    return weights if harmless else None


def _in_unbounded(T: Array) -> Unbounded:
    """The same elimination, with an exponent of its own for every number."""
    n = len(T)
    fraction, exponent = _split(T)
    leaving = _split(np.ones(n))
    for k in range(n - 1):
        out = _updated(fraction.T, exponent.T, k)
        leaving.fraction[k], leaving.exponent[k] = total = _sum(*out)
        fraction[k + 1 :, k], exponent[k + 1 :, k] = _split(
            out.fraction / total.fraction, out.exponent - total.exponent
        )
        fraction[k, k + 1 :], exponent[k, k + 1 :] = _updated(fraction, exponent, k)
    weights = _split(np.ones(n))
    for k in reversed(range(n - 1)):
        inflow = _sum(
            fraction[k, k + 1 :] * weights.fraction[k + 1 :],
            exponent[k, k + 1 :] + weights.exponent[k + 1 :],
        )
        weights.fraction[k], weights.exponent[k] = _split(
            inflow.fraction / leaving.fraction[k], inflow.exponent - leaving.exponent[k]
        )
    return weights


def _updated(fraction: Array, exponent: Array, k: int) -> Unbounded:
    """A[k, k+1:] + A[k, :k] @ A[:k, k+1:], skipping the terms that are zero."""
    via = np.append(np.flatnonzero(fraction[k, :k]), k)
    fractions, exponents = fraction[via, k + 1 :], exponent[via, k + 1 :]
    fractions[:-1] *= fraction[k, via[:-1], None]
    exponents[:-1] += exponent[k, via[:-1], None]
    return _sum(fractions, exponents)


def _split(values: Array, shift: Array | int = 0) -> Unbounded:
    fraction, exponent = np.frexp(values)
    return Unbounded(fraction, np.where(fraction == 0, _ZERO, exponent + shift))


def _sum(fraction: Array, exponent: Array) -> Unbounded:
    """The sum over the first axis. Terms 2^200 below the largest are raised to that size, which
    is as negligible and avoids slow subnormal arithmetic."""
    top = exponent.max(axis=0)
    return _split(np.ldexp(fraction, np.maximum(exponent - top, -200)).sum(axis=0), top)
