"""Forward-mode differentiation of an elementwise formula, over any arithmetic."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spec.arithmetic import Array
from verify.oracle.arithmetics import Floats


@dataclass(frozen=True, eq=False)
class Dual:
    """value + slope ε, with ε² = 0. Both parts have one shape."""

    value: Array
    slope: Array

    __array_ufunc__ = None  # makes NumPy arrays defer to the operators below

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    def chained(self, value: Array, factor: Array) -> "Dual":
        """A function of this number, given its value and its derivative."""
        slope = self.slope * factor
        # What does not move stays put, even where the derivative is infinite, as at sqrt(0).
        return Dual(value, np.where(self.slope == 0, self.slope, slope))

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.slope)

    def __add__(self, other: Array) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope + other.slope)
        value = self.value + other
        if value.shape == self.shape:
            return Dual(value, self.slope)
        return Dual(value, self.slope + np.zeros(value.shape, int))

    def __sub__(self, other: Array) -> "Dual":
        return self.__add__(-other)

    def __rsub__(self, other: Array) -> "Dual":
        return (-self).__add__(other)

    def __mul__(self, other: Array) -> "Dual":
        if isinstance(other, Dual):
            slope = self.slope * other.value + self.value * other.slope
            return Dual(self.value * other.value, slope)
        return Dual(self.value * other, self.slope * other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Array) -> "Dual":
        if isinstance(other, Dual):
            quotient = self.value / other.value
            return Dual(quotient, (self.slope - quotient * other.slope) / other.value)
        return Dual(self.value / other, self.slope / other)

    def __rtruediv__(self, other: Array) -> "Dual":
        quotient = other / self.value
        return Dual(quotient, -quotient * self.slope / self.value)

    def __pow__(self, power: float) -> "Dual":
        if power == 0:
            return self * 0 + 1
        return self.chained(self.value**power, self.value ** (power - 1) * power)

    def compared(self, test: Callable[[Array, Array], Array], other: Array) -> Array:
        return test(self.value, primal(other))

    def __eq__(self, other: Array) -> Array:
        return self.compared(operator.eq, other)

    def __ne__(self, other: Array) -> Array:
        return self.compared(operator.ne, other)

    def __lt__(self, other: Array) -> Array:
        return self.compared(operator.lt, other)

    def __le__(self, other: Array) -> Array:
        return self.compared(operator.le, other)

    def __gt__(self, other: Array) -> Array:
        return self.compared(operator.gt, other)

    def __ge__(self, other: Array) -> Array:
        return self.compared(operator.ge, other)


def primal(x: Array) -> Array:
    return x.value if isinstance(x, Dual) else x


def _parts(x: Array) -> tuple[Array, Array]:
    return (x.value, x.slope) if isinstance(x, Dual) else (x, 0)


class Duals(Floats):
    """The arithmetic of dual numbers whose parts belong to `base`."""

    def __init__(self, base: Floats) -> None:
        super().__init__()
        self._base = base

    @property
    def pi(self) -> Array:
        return self._base.pi

    def number(self, value: float) -> Array:
        return self._base.number(value)

    def apply(self, name: str, x: Array) -> Array:
        if not isinstance(x, Dual):
            return self._base.apply(name, x)
        y = self._base.apply(name, x.value)
        return x.chained(y, derivative(self._base, name, x.value, y))

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if not (isinstance(a, Dual) or isinstance(b, Dual)):
            return self._base.where(condition, a, b)
        values, slopes = zip(_parts(a), _parts(b), strict=True)
        return Dual(self._base.where(condition, *values), self._base.where(condition, *slopes))


def derivative(m: Floats, name: str, x: Array, y: Array) -> Array:
    """The derivative of the named function at x, where it has the value y."""
    match name:
        case "exp":
            return y
        case "expm1":
            return m.exp(x)
        case "log":
            return 1 / x
        case "log1p":
            return 1 / (1 + x)
        case "sqrt":
            return 1 / (2 * y)
        case "tanh":  # 1 - y² would cancel in the tails
            decay = m.exp(2 * m.where(x < 0, x, -x))
            return 4 * decay / ((1 + decay) * (1 + decay))
        case "erfc":
            return m.exp(-x * x) * (-2 / m.sqrt(m.pi))
        case "sin":
            return m.cos(x)
        case "cos":
            return -m.sin(x)
        case "abs":
            return m.where(x < 0, -1, 1)
    raise NotImplementedError(name)
