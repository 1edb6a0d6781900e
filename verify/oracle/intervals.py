"""An arithmetic in float64 with a running error bound: each step encloses its true value.

Overflow is an enclosure too, from the largest float to infinity. An end that is NaN is unknown.
"""

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, cast

import numpy as np

from verify.dtypes import Array
from verify.oracle.arithmetics import Floats
from verify.oracle.elementary import ELEMENTARY
from verify.oracle.wrapped import Step, Wrapped

_LARGEST = float(np.finfo(np.float64).max)
_ROUNDING = 2.0**-51
"""Covers an operation's own rounding, and that of the widening."""
_LIBRARY = 2.0**-48
"""16 ulps or more, where NumPy's and the C library's functions keep within 5."""
_UNDERFLOW = 2.0**-1020


class Interval(Wrapped):
    def __init__(self, low: Any, high: Any) -> None:
        """Each end is a float64 array, or one number."""
        self.low, self.high = low, high

    @property
    def ends(self) -> Sequence[Array]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    @property
    def holds_zero(self) -> Any:
        return np.logical_not((self.low > 0) | (self.high < 0))

    @property
    def magnitude(self) -> "Interval":
        if self.low is self.high:
            return Interval(*[np.abs(self.low)] * 2)
        least = np.maximum(np.maximum(self.low, -self.high), 0)
        return Interval(least, np.maximum(-self.low, self.high))

    @np.errstate(all="ignore")
    def combine(self, step: Step, *operands: Any) -> Any:
        if any(isinstance(x, Wrapped) and not isinstance(x, Interval) for x in operands):
            return NotImplemented  # what wraps intervals takes the step
        match step, [x if isinstance(x, Interval) else INTERVALS.number(x) for x in operands]:
            case operator.neg, [a]:
                ends = [-end for end in a.ends]
                return Interval(ends[-1], ends[0])
            case operator.add, [a, b]:  # a sum cannot underflow, so an exact zero stays one
                return _widened(a.low + b.low, a.high + b.high, _ROUNDING, 0)
            case operator.sub, [a, b]:
                return a + -b
            case operator.mul, [a, b]:
                if a is _ONE or b is _ONE:  # as the slope of x is
                    return b if a is _ONE else a
                return _hull([u * v for u in a.ends for v in b.ends])
            case operator.truediv, [a, b]:
                divisors = [np.where(b.holds_zero, np.nan, v) for v in b.ends]
                return _hull([u / v for u in a.ends for v in divisors])
        raise TypeError(f"intervals have no {step.__name__}")


_ONE = Interval(*[np.float64(1)] * 2)


def _widened(low: Any, high: Any, relative: float, absolute: float = _UNDERFLOW) -> Interval:
    low, high = np.minimum(low, _LARGEST), np.maximum(high, -_LARGEST)
    return Interval(
        low - (np.abs(low) * relative + absolute), high + (np.abs(high) * relative + absolute)
    )


def _hull(values: Sequence[Array]) -> Interval:
    return _widened(reduce(np.minimum, values), reduce(np.maximum, values), _ROUNDING)


class _Intervals(Floats):
    """For elementwise formulas. An interval cannot be compared, so they branch with `by_sign`."""

    @property
    def pi(self) -> Interval:
        return _widened(math.pi, math.pi, _ROUNDING)

    def number(self, value: Any) -> Interval:
        if abs(value) > _LARGEST:
            return Interval(_LARGEST, np.inf) if value > 0 else -self.number(-value)
        nearest = np.float64(value)
        if Fraction(nearest) != value:
            return _widened(nearest, nearest, _ROUNDING)
        return _ONE if value == 1 else Interval(nearest, nearest)

    @np.errstate(all="ignore")
    def apply(self, name: str, x: Interval) -> Interval:
        function, shape = ELEMENTARY[name][:2]
        if shape == "steps":
            return cast(Interval, function(self, x))
        if shape in ("wave", "turns"):  # it moves no faster than its argument, or π times that
            first, width = function(x.low), (x.high - x.low) * (1 if shape == "wave" else 4)
            start = _widened(first, first, _LIBRARY)
            low, high = np.fmax(start.low - width, -1), np.fmin(start.high + width, 1)
            y = _widened(low, high, _LIBRARY)
            if shape == "wave":
                return y
            # The roots are exact, so that the poles of the gamma functions cost no call of Arb.
            return Interval(*(np.where((first == 0) & (width == 0), 0, e) for e in (y.low, y.high)))
        ends = [function(end) for end in (x.magnitude if shape == "even" else x).ends]
        if shape == "decreasing":
            ends.reverse()
        y = _widened(ends[0], ends[-1], _LIBRARY)
        return y if shape == "increasing" else Interval(np.maximum(y.low, 0), y.high)

    def by_sign(self, switch: Interval, *branches: Interval) -> Interval:
        possible = (
            np.logical_not(switch.low >= 0),
            switch.holds_zero,
            np.logical_not(switch.high <= 0),
        )
        taken: dict[int, tuple[Array, Interval]] = {}
        for where, b in zip(possible, branches, strict=True):
            taken[id(b)] = (where | taken[id(b)][0] if id(b) in taken else where, b)
        return Interval(
            reduce(np.minimum, (np.where(where, b.low, np.inf) for where, b in taken.values())),
            reduce(np.maximum, (np.where(where, b.high, -np.inf) for where, b in taken.values())),
        )


INTERVALS = _Intervals()
