"""Forward-mode differentiation over any arithmetic. Nest it for second derivatives."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
        return type(self)(value, self.slope * factor)

    def __getitem__(self, index: Any) -> "Dual":
        return type(self)(self.value[index], self.slope[index])

    def __neg__(self) -> "Dual":
        return type(self)(-self.value, -self.slope)

    def __add__(self, other: Array) -> "Dual":
        if isinstance(other, Dual):
            return type(self)(self.value + other.value, self.slope + other.slope)
        value = self.value + other
        if value.shape == self.shape:
            return type(self)(value, self.slope)
        return type(self)(value, self.slope + np.zeros(value.shape, int))

    def __sub__(self, other: Array) -> "Dual":
        return self.__add__(-other)

    def __rsub__(self, other: Array) -> "Dual":
        return (-self).__add__(other)

    def __mul__(self, other: Array) -> "Dual":
        if isinstance(other, Dual):
            slope = self.slope * other.value + self.value * other.slope
            return type(self)(self.value * other.value, slope)
        return self.chained(self.value * other, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Array) -> "Dual":
        if isinstance(other, Dual):
            quotient = self.value / other.value
            return type(self)(quotient, (self.slope - quotient * other.slope) / other.value)
        return type(self)(self.value / other, self.slope / other)

    def __rtruediv__(self, other: Array) -> "Dual":
        quotient = other / self.value
        return type(self)(quotient, -quotient * self.slope / self.value)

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


class Unsigned(Dual):
    """The slope adds up the chain rule's terms by their sizes, so that nothing cancels."""

    def chained(self, value: Array, factor: Array) -> Dual:
        return Unsigned(value, self.slope * abs(factor))

    def __neg__(self) -> Dual:
        return Unsigned(-self.value, self.slope)

    def __mul__(self, other: Array) -> Dual:
        product = self.chained(self.value * primal(other), primal(other))
        return product + other.chained(0, self.value) if isinstance(other, Dual) else product

    __rmul__ = __mul__

    def __truediv__(self, other: Array) -> Dual:
        return self.__mul__(1 / other)

    def __rtruediv__(self, other: Array) -> Dual:
        return self.chained(other / self.value, other / self.value / self.value)


class OneSided(Dual):
    """Compares as if ε were positive, so that at a kink the slope is that of the side ahead."""

    def compared(self, test: Callable[[Array, Array], Array], other: Array) -> Array:
        value, slope = _parts(other)
        return np.where(self.value == value, test(self.slope, slope), test(self.value, value))


def primal(x: Array) -> Array:
    return primal(x.value) if isinstance(x, Dual) else x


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
        if name == "abs" and isinstance(x, OneSided):
            return self.where(x < 0, -x, x)
        y = self._base.apply(name, x.value)
        return x.chained(y, _derivative(self._base, name, x.value, y))

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if not (isinstance(a, Dual) or isinstance(b, Dual)):
            return self._base.where(condition, a, b)
        values, slopes = zip(_parts(a), _parts(b), strict=True)
        kind = type(a if isinstance(a, Dual) else b)
        return kind(self._base.where(condition, *values), self._base.where(condition, *slopes))

    def sum(self, x: Array) -> Array:
        if not isinstance(x, Dual):
            return self._base.sum(x)
        return type(x)(self._base.sum(x.value), self._base.sum(x.slope))

    def max(self, x: Array) -> Array:
        ranks = primal(x)
        if isinstance(x, OneSided):
            ranks = np.where(ranks == ranks.max(axis=-1, keepdims=True), x.slope, -np.inf)
        first_winner = np.argmax(ranks, axis=-1, keepdims=True) == np.arange(x.shape[-1])
        return self.sum(self.where(first_winner, x, 0))


def _derivative(m: Floats, name: str, x: Array, y: Array) -> Array:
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
