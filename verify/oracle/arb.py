"""Arb balls: true values with a rigorous radius, at a precision raised until it is small."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

from verify.dtypes import Array
from verify.oracle.arithmetics import Objects
from verify.oracle.elementary import ELEMENTARY

PRECISIONS = (128, 320, 1280, 5120)
"""In bits. The last resolves a cancellation across the square of float64's whole range."""

_precision_lock = threading.RLock()


@contextmanager
def _working_at(precision: int) -> Iterator[None]:
    """Arb's precision is shared by all threads."""
    with _precision_lock, ctx.workprec(precision), np.errstate(all="ignore"):
        yield


def _log(x: Any) -> Any:
    return arb("-inf") if x.is_zero() else x.log()


def _by_sign(switch: Any, negative: Any, zero: Any, positive: Any) -> Any:
    """Where the sign is not certain, a ball that holds every branch."""
    if switch > 0:
        return positive
    if switch < 0:
        return negative
    if switch.is_zero():
        return zero
    finite = negative.is_finite() and zero.is_finite() and positive.is_finite()
    return negative.union(zero).union(positive) if finite else arb.nan()


def _rational(x: Any) -> Any:
    mantissa, exponent = x.mid().man_exp()
    return mantissa * fmpq(2) ** int(exponent)


class _Arb(Objects):
    def balls(self, values: Any) -> Any:
        """The array with any plain numbers, left by a constant formula, made balls."""
        return np.frompyfunc(arb, 1, 1)(values)

    def number(self, value: Any) -> Any:
        return arb(fmpq(*value.as_integer_ratio()) if isinstance(value, Fraction) else value)

    def by_sign(self, switch: Any, *branches: Any) -> Any:
        return np.frompyfunc(_by_sign, 4, 1)(switch, *branches)

    def solve(self, A: Array, b: Array) -> Array:
        column = arb_mat([[entry] for entry in b])
        return np.array(arb_mat(A.tolist()).solve(column, nonstop=True).entries(), object)

    def singular_values(self, A: Array) -> Array:
        """From the exact characteristic polynomial of the midpoint of A'A, which copes with
        repeated roots. By Weyl's inequality, the radii move no root by more than their sum."""
        gram = A.T @ A
        midpoint = fmpq_mat([[_rational(entry) for entry in row] for row in gram])
        radius = arb(0, sum(entry.rad() for entry in gram.flat))
        roots = [z.real for z, times in midpoint.charpoly().complex_roots() for _ in range(times)]
        roots.sort(key=arb.mid, reverse=True)
        return np.array([(root + radius).nonnegative_part().sqrt() for root in roots], object)


_FUNCTIONS = {name: function.ball or getattr(arb, name) for name, function in ELEMENTARY.items()}
ARB = _Arb(arb, arb.pi, _FUNCTIONS | {"log": _log})


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), np.float64)


def certified(
    evaluate: Callable[[Array], Array], count: int, resolution: float
) -> tuple[Array, Array]:
    """Each entry of `evaluate(rows)` as an unevaluated sum of two floats, high and low.

    `evaluate` gives a 2-D array of balls for the listed rows, of which there are `count`. A row
    is done when every radius is under 2^-70 of its entry or under `resolution`. An entry that no
    precision settles is NaN.
    """
    rows = np.arange(count)
    high = low = np.empty((0, 0))
    for precision in PRECISIONS:
        with _working_at(precision):
            balls = ARB.balls(evaluate(rows))
            leading = _each(float, balls)
            remainder = np.where(np.isfinite(leading), _each(_remainder, balls, leading), 0)
            radius = _each(_radius, balls)
            settled = radius <= np.maximum(2.0**-70 * np.abs(leading), resolution)
            overflowed = np.isinf(leading)
            settled[overflowed] = _each(_certainly_nonzero, balls[overflowed])
        if precision == PRECISIONS[0]:
            high, low = np.empty(balls.shape), np.empty(balls.shape)
        high[rows], low[rows] = np.where(settled, leading, np.nan), remainder
        rows = rows[~settled.all(axis=1)]
        if not rows.size:
            break
    return high, low


def _remainder(ball: Any, leading: float) -> float:
    return float(ball - leading)


def _radius(ball: Any) -> float:
    return float(ball.rad())


def _certainly_nonzero(ball: Any) -> bool:
    return bool(ball.rel_accuracy_bits() > 53 or not ball.mid().is_finite())


def estimated(evaluate: Callable[[], Array]) -> Array:
    """A bound evaluated beyond the reach of float64's overflow, and then capped to its range."""
    with _working_at(PRECISIONS[1]):
        balls = ARB.balls(evaluate())
        capped = np.minimum(_each(float, balls), np.finfo(np.float64).max)
        return np.where(_each(arb.is_finite, balls), capped, np.nan)
