"""float64 with an unbounded exponent, for formulas whose intermediates leave float64's range.

A formula is written once over `Real`. `widened` keeps moderate arrays as they are, at NumPy's
speed, and wraps the others in `Wide`; the two mix freely and round alike.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, rounded

Real: TypeAlias = Any
"""A finite float64 array, or a `Wide`."""

_MODERATE = 2.0**150  # covers float32; five such factors, with cancellation, stay in range
_EXPONENT_OF_ZERO = -(2**20)  # below all others, so that zero never sets the scale of a sum
_BAND = 900  # products of numbers within 2^±450 of 1, and their sums, stay in range
_NEGLIGIBLE = -3000.0  # exp of this, times three of the largest floats, still underflows
# log 2 in two parts; the first has 32 bits, so its small multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 2977044471 / 2**32, 1.9082149292705877e-10


class Wide:
    """The finite numbers mantissa · 2^exponent."""

    __array_ufunc__ = None  # an array on the left defers to the reflected operators

    def __init__(self, value: ArrayLike, exponent: ArrayLike = 0) -> None:
        self.mantissa, own = np.frexp(np.asarray(value, np.float64))
        self.exponent: Array = np.where(self.mantissa == 0, _EXPONENT_OF_ZERO, own + exponent)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.exponent.shape

    @property
    def mT(self) -> "Wide":
        return Wide(self.mantissa.mT, self.exponent.mT)

    def reshape(self, shape: tuple[int, ...]) -> "Wide":
        return Wide(self.mantissa.reshape(shape), self.exponent.reshape(shape))

    def in_units_of(self, exponent: ArrayLike) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(np.ldexp(self.mantissa, self.exponent - exponent))

    def __getitem__(self, index: Any) -> "Wide":
        return Wide(self.mantissa[index], self.exponent[index])

    def __neg__(self) -> "Wide":
        return Wide(-self.mantissa, self.exponent)

    def __abs__(self) -> "Wide":
        return Wide(abs(self.mantissa), self.exponent)

    def __add__(self, other: Real) -> "Wide":
        other = _wide(other)
        unit = np.maximum(self.exponent, other.exponent)
        return Wide(self.in_units_of(unit) + other.in_units_of(unit), unit)

    def __sub__(self, other: Real) -> "Wide":
        return self + -_wide(other)

    def __rsub__(self, other: Real) -> "Wide":
        return -self + _wide(other)

    def __mul__(self, other: Real) -> "Wide":
        other = _wide(other)
        return Wide(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: Real) -> "Wide":
        other = _wide(other)
        return Wide(self.mantissa / other.mantissa, self.exponent - other.exponent)

    def __rtruediv__(self, other: Real) -> "Wide":
        return _wide(other) / self

    def __matmul__(self, other: Real) -> Real:
        bands = list(_wide(other)._bands())
        return sum(Wide(a @ b, i + j) for a, i in self._bands() for b, j in bands)

    def __rmatmul__(self, other: Real) -> Real:
        return _wide(other) @ self

    def _bands(self) -> Iterator[tuple[Array, int]]:
        """Pairs (array, exponent) that add up to these numbers, each array safe to multiply."""
        band = np.where(self.mantissa == 0, 0, (self.exponent + _BAND // 2) // _BAND)
        for index in range(band.min(initial=0), band.max(initial=0) + 1):
            members = band == index
            if index == 0 or members.any():
                shift = (self.exponent - index * _BAND) * members
                yield np.ldexp(self.mantissa * members, shift), index * _BAND

    __radd__ = __add__
    __rmul__ = __mul__


def _wide(x: Real) -> Wide:
    return x if isinstance(x, Wide) else Wide(x)


def widened(x: ArrayLike) -> Real:
    """Finite float64 values, in a form whose products neither overflow nor underflow."""
    size = np.abs(x)
    extreme = (size > _MODERATE) | ((size < 1 / _MODERATE) & (size > 0))
    return Wide(x) if extreme.any() else x


def plain(x: Real) -> Array:
    """Back to float64: infinite where too large, and zero where too small."""
    return x.in_units_of(0) if isinstance(x, Wide) else np.asarray(x)


def narrowed(x: Real, dtype: np.dtype[Any]) -> Array:
    return rounded(plain(x), dtype)


def where(condition: Array, a: Real, b: Real) -> Real:
    if not (isinstance(a, Wide) or isinstance(b, Wide)):
        return np.where(condition, a, b)
    a, b = _wide(a), _wide(b)
    return Wide(
        np.where(condition, a.mantissa, b.mantissa), np.where(condition, a.exponent, b.exponent)
    )


def row_sum(x: Real) -> Real:
    """The sum over the last axis, which is kept with length 1."""
    if not isinstance(x, Wide):
        return x.sum(axis=-1, keepdims=True)
    unit = x.exponent.max(axis=-1, keepdims=True, initial=_EXPONENT_OF_ZERO)
    return Wide(row_sum(x.in_units_of(unit)), unit)


def row_mean(x: Real) -> Real:
    return row_sum(x) / x.shape[-1]


def summed_to(x: Real, shape: tuple[int, ...]) -> Real:
    """x summed over the axes along which an array of this shape was broadcast to it."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    if not isinstance(x, Wide):
        return x.sum(axis=axes).reshape(shape)
    unit = x.exponent.max(axis=axes, keepdims=True, initial=_EXPONENT_OF_ZERO)
    return Wide(summed_to(x.in_units_of(unit), shape), unit.reshape(shape))


def is_top(x: Real, among: Array | None = None) -> Array:
    """True at the first largest entry of each row, or of those that `among` marks."""
    if isinstance(x, Wide):
        binade = np.sign(x.mantissa) * (x.exponent - _EXPONENT_OF_ZERO)
        binade = binade if among is None else np.where(among, binade, -np.inf)
        x = np.where(binade == binade.max(axis=-1, keepdims=True), x.mantissa, -np.inf)
    elif among is not None:
        x = np.where(among, x, -np.inf)
    return np.asarray(np.arange(x.shape[-1]) == x.argmax(axis=-1, keepdims=True))


def sqrt(x: Real) -> Real:
    if not isinstance(x, Wide):
        return np.sqrt(x)
    half = x.exponent // 2
    return Wide(np.sqrt(x.in_units_of(2 * half)), half)


def exp(x: Array) -> Real:
    """e^x for x in [-inf, 0]. It does not underflow while a large factor could bring it back."""
    matters = x > _NEGLIGIBLE
    x = np.where(matters, x, 0.0)
    if x.min(initial=0.0) > -np.log(_MODERATE):
        return np.exp(x) * matters
    twos = np.rint(x / np.log(2))
    rest = x - twos * _LOG2_HIGH - twos * _LOG2_LOW
    return Wide(np.exp(rest) * matters, twos.astype(np.int32))
