"""A graph in float64 with a running error bound: each step encloses its true value.

Overflow is an enclosure too, from the largest float to infinity. An end that is NaN is unknown.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from spec.arithmetic import Array
from verify.formulas.graph import Node, fold

_LARGEST = float(np.finfo(np.float64).max)
_ROUNDING = 2.0**-51
"""Covers an operation's own rounding, and that of the widening."""
_LIBRARY = 2.0**-48
"""16 ulps or more, where NumPy's and the C library's functions keep within 5."""
_UNDERFLOW = 2.0**-1020


class Interval(NamedTuple):
    low: Array
    high: Array

    @property
    def holds_zero(self) -> Array:
        return np.logical_not((self.low > 0) | (self.high < 0))


EVERYWHERE = Interval(np.float64(-_LARGEST), np.float64(_LARGEST))


def _widened(low: Array, high: Array, relative: Array, absolute: float = _UNDERFLOW) -> Interval:
    low, high = np.minimum(low, _LARGEST), np.maximum(high, -_LARGEST)
    return Interval(
        low - (np.abs(low) * relative + absolute), high + (np.abs(high) * relative + absolute)
    )


def _constant(value: Fraction, blur: Array) -> Interval:
    if abs(value) > _LARGEST:
        return Interval(*np.sort(np.array([_LARGEST, np.inf]) * (1 if value > 0 else -1)))
    nearest = np.float64(value)
    if Fraction(nearest) == value:
        return Interval(nearest, nearest)
    return _widened(nearest, nearest, _ROUNDING + blur)


def _ends(a: Interval) -> Sequence[Array]:
    return a[:1] if a.low is a.high else a


def _hull(values: Sequence[Array]) -> Interval:
    return _widened(reduce(np.minimum, values), reduce(np.maximum, values), _ROUNDING)


def _magnitude(a: Interval) -> Interval:
    if a.low is a.high:
        return Interval(*[np.abs(a.low)] * 2)
    return Interval(np.maximum(np.maximum(a.low, -a.high), 0), np.maximum(-a.low, a.high))


def _increasing(
    function: Callable[[Array], Array], a: Interval, error: Array = _LIBRARY
) -> Interval:
    ends = [function(end) for end in _ends(a)]
    return _widened(ends[0], ends[-1], error)


def _not_negative(a: Interval) -> Interval:
    return Interval(np.maximum(a.low, 0), a.high)


def _negated(a: Interval) -> Interval:
    ends = [-end for end in _ends(a)]
    return Interval(ends[-1], ends[0])


def _power(a: Interval, exponent: Fraction) -> Interval:
    p = float(exponent)
    if exponent.denominator > 1:  # rounding the exponent counts up to |log(result)| < 745 times
        error = _LIBRARY if Fraction(p) == exponent else 2.0**-43
        return _not_negative(_increasing(lambda u: np.power(u, p), a, error))
    if exponent % 2:  # np.power is slow on negative numbers
        return _increasing(lambda u: u * np.abs(u) ** (p - 1), a)
    return _not_negative(_increasing(lambda u: u**p, _magnitude(a)))


def _wave(function: Callable[[Array], Array], a: Interval) -> Interval:
    """Sine and cosine move no faster than their argument."""
    start, width = _increasing(function, Interval(a.low, a.low)), a.high - a.low
    return _widened(np.fmax(start.low - width, -1), np.fmin(start.high + width, 1), _LIBRARY)


def _by_sign(switch: Interval, *branches: Interval) -> Interval:
    possible = (
        np.logical_not(switch.low >= 0),
        switch.holds_zero,
        np.logical_not(switch.high <= 0),
    )
    taken: dict[int, tuple[Array, Interval]] = {}
    for where, branch in zip(possible, branches, strict=True):
        taken[id(branch)] = (where | taken[id(branch)][0] if id(branch) in taken else where, branch)
    return Interval(
        reduce(np.minimum, (np.where(where, b.low, np.inf) for where, b in taken.values())),
        reduce(np.maximum, (np.where(where, b.high, -np.inf) for where, b in taken.values())),
    )


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda u: np.asarray(np.frompyfunc(function, 1, 1)(u), np.float64)


def _log_cosh(u: Array) -> Array:
    return np.where(u < 20, np.log1p(2 * np.sinh(u / 2) ** 2), u - math.log(2))


_SIGNED: dict[str, Callable[[Array], Array]] = {
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "asin": np.arcsin,
    "atan": np.arctan,
    "sinh": np.sinh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": _each(math.erf),
}
# Each is an increasing function, never negative, of the argument or of a transform of it.
_POSITIVE: dict[str, tuple[Callable[[Array], Array], Callable[[Interval], Interval] | None]] = {
    "exp": (np.exp, None),
    "sigmoid": (lambda u: 1 / (1 + np.exp(-u)), None),
    "softplus": (lambda u: np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u))), None),
    "cosh": (np.cosh, _magnitude),
    "log_cosh": (_log_cosh, _magnitude),
    "acos": (lambda u: np.arccos(-u), _negated),
    "erfc": (lambda u: _each(math.erfc)(-u), _negated),
}


def _applied(step: Node, a: Interval, *others: Interval) -> Interval:
    match step.step, others:
        case "negate", _:
            return _negated(a)
        case "add", (b,):  # a sum cannot underflow, so an exact zero stays one
            return _widened(a.low + b.low, a.high + b.high, _ROUNDING, 0)
        case "multiply", (b,):
            return _hull([u * v for u in _ends(a) for v in _ends(b)])
        case "divide", (b,):
            divisors = [np.where(b.holds_zero, np.nan, v) for v in _ends(b)]
            return _hull([u / v for u in _ends(a) for v in divisors])
        case "power", _:
            return _power(a, step.number)
        case "by_sign", _:
            return _by_sign(a, *others)
        case "sin" | "cos", _:
            return _wave(getattr(np, step.step), a)
    if step.step in _SIGNED:
        return _increasing(_SIGNED[step.step], a)
    function, transform = _POSITIVE[step.step]
    return _not_negative(_increasing(function, transform(a) if transform else a))


def enclose(roots: Sequence[Node], x: Interval, blur: Array = 0.0) -> list[Interval]:
    """Each root's values over `x`. Constants that no float holds are uncertain by `blur`."""

    def rule(step: Node, *args: Interval) -> Interval:
        if args:
            return _applied(step, *args)
        if step.step == "pi":
            return _widened(math.pi, math.pi, _ROUNDING + blur)
        return x if step.step == "x" else _constant(step.number, blur)

    with np.errstate(all="ignore"):
        found = fold(roots, rule)
    return [Interval(*np.broadcast_arrays(low, high, x.low)[:2]) for low, high in found]
