"""Numbers whose sign can be trusted: fractions, intervals around the rest, and dual numbers."""

from fractions import Fraction
from typing import Any

import mpmath
import sympy as sp
from mpmath.ctx_iv import MPIntervalContext

from spec.prover.decision import Unsupported

_BITS = 200
_iv = MPIntervalContext()
_iv.prec = _BITS
_wide = mpmath.MPContext()
_wide.prec = 2 * _BITS
_LARGEST_EXPONENT = 10**6
_LARGEST_BITS = 10**5

_EXACT = {("exp", 0): 1, ("log", 1): 0, ("cos", 0): 1, ("erfc", 0): 1} | {
    (odd, 0): 0 for odd in ("sin", "tan", "tanh", "sinh", "asinh", "atan", "erf")
}
_ENCLOSED = ("exp", "log", "sin", "cos", "tan")
_MONOTONE = ("tanh", "sinh", "asinh", "atan", "erf", "erfc")
ELEMENTARY = (*_ENCLOSED, *_MONOTONE)


class Undefined(Exception):
    """There is no value at this point, or rounding hides whether there is one."""


class _Arithmetic:
    """What follows from `+`, `*` and `reciprocal`."""

    def __add__(self, other: Any) -> Any:
        raise NotImplementedError

    def __mul__(self, other: Any) -> Any:
        raise NotImplementedError

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __rmul__(self, other: Any) -> Any:
        return self * other

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other


class Interval(_Arithmetic):
    """An enclosure of a real or complex number, rounded outward at each operation."""

    def __init__(self, bounds: Any) -> None:
        self.bounds = bounds

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Dual):
            return other + self
        return Interval(self.bounds + _bounds(other))

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Dual):
            return other * self
        return other if other == 0 else Interval(self.bounds * _bounds(other))


class Dual(_Arithmetic):
    """value + slope ε. Each derivative has its own ε, and one of higher `level` lies outside."""

    def __init__(self, level: int, value: Any, slope: Any) -> None:
        self.level, self.value, self.slope = level, value, slope

    def __add__(self, other: Any) -> Any:
        level = max(self.level, level_of(other))
        (a, da), (b, db) = parts(self, level), parts(other, level)
        return Dual(level, a + b, da + db)

    def __mul__(self, other: Any) -> Any:
        level = max(self.level, level_of(other))
        (a, da), (b, db) = parts(self, level), parts(other, level)
        return Dual(level, a * b, a * db + da * b)


PI, E, IMAGINARY = Interval(+_iv.pi), Interval(+_iv.e), Interval(_iv.mpc(0, 1))


def level_of(x: Any) -> int:
    return x.level if isinstance(x, Dual) else 0


def parts(x: Any, level: int) -> tuple[Any, Any]:
    """The value, and the slope along the ε of this level."""
    return (x.value, x.slope) if level_of(x) == level else (x, Fraction(0))


def _bounds(x: Any) -> Any:
    return x.bounds if isinstance(x, Interval) else _iv.mpf(x.numerator) / x.denominator


def _ends(bounds: Any) -> list[Any]:
    if isinstance(bounds, _iv.mpc):
        raise Unsupported("A complex number has no sign.")
    return [_wide.mpf(end) for end in bounds._mpi_]


def sign(x: Any) -> int:
    """A branch cannot be differentiated at its kink, so a dual zero has no sign."""
    if isinstance(x, Dual):
        if found := sign(x.value):
            return found
    elif not isinstance(x, Interval):
        return int(x > 0) - int(x < 0)
    else:
        low, high = _ends(x.bounds)
        if low > 0 or high < 0 or low == high:
            return int(low > 0) - int(high < 0)
    raise Undefined


def surely_nonzero(x: Any) -> bool:
    if isinstance(x, Dual):
        return surely_nonzero(x.value)
    if isinstance(x, Interval):
        return 0 not in x.bounds.real or 0 not in x.bounds.imag
    return bool(x)


def reciprocal(x: Any) -> Any:
    if not surely_nonzero(x):
        raise Undefined
    if isinstance(x, Dual):
        inverse = reciprocal(x.value)
        return Dual(x.level, inverse, -x.slope * inverse * inverse)
    return Interval(1 / x.bounds) if isinstance(x, Interval) else 1 / Fraction(x)


def power(base: Any, exponent: Any) -> Any:
    """The real power. Unless the exponent is whole, a negative base has none."""
    if isinstance(exponent, Fraction) and exponent.denominator == 1:
        return _whole_power(base if exponent >= 0 else reciprocal(base), abs(int(exponent)))
    if sign(base) == 0 and sign(exponent) > 0:
        return Fraction(0)
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and base > 0:
        roots = [sp.integer_nthroot(k, exponent.denominator) for k in base.as_integer_ratio()]
        if all(exact for _, exact in roots):
            root = Fraction(int(roots[0][0]), int(roots[1][0]))
            return power(root, Fraction(exponent.numerator))
    return elementary("exp", exponent * elementary("log", base))


def _whole_power(base: Any, count: int) -> Any:
    if isinstance(base, Fraction):
        if count * (max(map(abs, base.as_integer_ratio())).bit_length() - 1) <= _LARGEST_BITS:
            return base**count
        base = Interval(_bounds(base))
    if count == 0:
        return Fraction(1)
    if isinstance(base, Interval):
        return Interval(base.bounds**count)
    lower = _whole_power(base.value, count - 1)
    return Dual(base.level, lower * base.value, count * lower * base.slope)


def elementary(name: str, x: Any) -> Any:
    if isinstance(x, Dual):
        return Dual(x.level, elementary(name, x.value), _slope(name, x.value) * x.slope)
    if (name, x) in _EXACT:
        return Fraction(_EXACT[name, x])
    bounds = _bounds(x)
    if sign(x) <= 0 if name == "log" else not abs(bounds) < _LARGEST_EXPONENT:
        raise Undefined
    if name in _ENCLOSED:
        return Interval(getattr(_iv, name)(bounds))
    return around(*sorted(map(getattr(_wide, name), _ends(bounds))))


def _slope(name: str, x: Any) -> Any:
    match name:
        case "exp":
            return elementary("exp", x)
        case "log":
            return reciprocal(x)
        case "sin":
            return elementary("cos", x)
        case "cos":
            return -elementary("sin", x)
        case "tan":
            return 1 + power(elementary("tan", x), Fraction(2))
        case "tanh":
            return 1 - power(elementary("tanh", x), Fraction(2))
        case "sinh":
            return (elementary("exp", x) + elementary("exp", -x)) * Fraction(1, 2)
        case "asinh":
            return power(1 + x * x, Fraction(-1, 2))
        case "atan":
            return reciprocal(1 + x * x)
    return (2 if name == "erf" else -2) * elementary("exp", -x * x) * power(PI, Fraction(-1, 2))


def around(low: Any, high: Any) -> Interval:
    """An interval for values that were computed with at least 60 digits."""
    return Interval(_iv.mpf([low, high]) * (1 + _iv.mpf([-1, 1]) / 10**50))


def as_sympy(x: Any) -> Any:
    """A fraction as it is, and an interval as the digits of its middle."""
    if not isinstance(x, Interval):
        return sp.sympify(x)
    real, imaginary = (sum(_ends(part)) / 2 for part in (x.bounds.real, x.bounds.imag))
    return sp.Float(real, 15) + sp.I * sp.Float(imaginary, 15) if surely_nonzero(x) else sp.S.Zero
