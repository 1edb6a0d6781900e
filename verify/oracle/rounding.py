"""An arithmetic that rounds each step at random, to show how far honest rounding moves a result."""

import operator
from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from verify.dtypes import Dtype
from verify.oracle.arithmetics import FLOATS, Floats, Wrapping
from verify.oracle.wrapped import COMPARISONS, Step, Wrapped, transpose

LONGEST_IN_ORDER = 2**17
"""A sound sum may add this many terms one after another. A longer one must work in blocks."""
BLOCK = 2**15
_MOST_TERMS = 2**22
"""No sum is allowed more error than one of this many terms, however long it is."""
_FINEST = 2.0**-52
"""float64 cannot hold a smaller disturbance."""
_STARTS = 2**17
_EXACT = (operator.neg, operator.getitem, transpose)


@lru_cache(maxsize=4)
def _pool(center: float, reach: float) -> np.ndarray:
    """Uniform numbers within `reach` of `center`. Drawing anew would be most of a run's cost."""
    return center + reach * np.random.default_rng(0).uniform(-1, 1, 2**20 + _STARTS)


class Rounded(Wrapped):
    def __init__(self, m: "Rounding", value: Any) -> None:
        self._m, self.value = m, value

    def combine(self, step: Step, *operands: Any) -> Any:
        values = list(map(plain, operands))
        if step in COMPARISONS:
            return step(*values)
        if step is operator.matmul:
            return self._m.product(*values)
        result = step(*values)
        return Rounded(self._m, result) if step in _EXACT else self._m.rounded(result)


def plain(x: Any) -> Any:
    return x.value if isinstance(x, Rounded) else x


def sum_error(dtype: Dtype, terms: int) -> float:
    """The typical error of a sum, over the size of its partial sums: a random walk."""
    return float(dtype.accumulator_roundoff * min(terms, _MOST_TERMS) ** 0.5 / 2)


def error_in_order(x: np.ndarray, dtype: Dtype, dither: float, terms: int) -> np.ndarray:
    """The error of really adding along the last axis in order, as part of a sum of `terms`.

    Equal or tiny terms all round the same way, which no random walk shows. How they round depends
    on their exact values, so they are first multiplied by `dither`.
    """
    size = np.maximum(x.max(axis=-1, keepdims=True), -x.min(axis=-1, keepdims=True))
    size = np.where((size > 0) & (size < np.inf), size, 1)
    narrow = np.empty(x.shape, np.float32 if dtype.bits < 64 else np.float64)
    np.multiply(x, dither / size, out=narrow, casting="unsafe")
    block = terms if terms <= LONGEST_IN_ORDER else BLOCK
    error = 0.0
    for start in range(0, x.shape[-1], block):
        part = narrow[..., start : start + block]
        error += np.cumsum(part, axis=-1)[..., -1:] - part.sum(-1, np.float64, keepdims=True)
    return np.asarray(np.where(np.isfinite(error), error, 0) * size / dither)


class Rounding(Wrapping):
    """One run over `base`, in which each step is off by up to `gain` roundings of `dtype`.

    With `by_value`, the error depends on the number rounded, as a real one does. Equal entries then
    err alike, so their errors do not average out, and no row's result depends on its batch.
    """

    def __init__(
        self,
        dtype: Dtype,
        rng: np.random.Generator,
        *,
        gain: float = 1,
        by_value: bool = False,
        base: Floats = FLOATS,
    ) -> None:
        super().__init__(base)
        self._dtype, self._rng, self._gain = dtype, rng, gain
        self._by_value = by_value
        self._unit = gain * max(dtype.unit_roundoff, _FINEST)

    def _noise(self, x: Any, center: float = 0, reach: float = 1) -> Any:
        """Uniform numbers within `reach` of `center`, one for each entry."""
        if self._by_value and self._base is FLOATS:
            # A sawtooth of the bits, with a random phase and a period of 1.5 to 3 roundings.
            slope = int(2.0**11 / self._dtype.unit_roundoff * self._rng.uniform(1 / 3, 2 / 3)) | 1
            bits = np.asarray(x, np.float64).view(np.uint64) * np.uint64(slope)
            bits += self._rng.integers(2**64, dtype=np.uint64)
            return bits.view(np.int64) * (reach / 2**63) + center
        shape = np.shape(x)[-1:] if self._by_value else np.shape(x)
        drawn = _pool(center, reach)[self._rng.integers(_STARTS) :][: prod(shape)]
        return drawn.reshape(shape) if drawn.size == prod(shape) else np.resize(drawn, shape)

    def rounded(self, x: Any) -> Rounded:
        result = x * self._noise(x, 1, self._unit)
        if self._dtype.floor < self._dtype.smallest_normal and self._base is FLOATS:
            # Subnormal numbers are evenly spaced. Rounding never changes a sign.
            result += np.minimum(np.abs(result), self._dtype.floor / 2) * self._noise(x)
        return Rounded(self, result)

    def given(self, x: Any, *, normwise: bool = False) -> Rounded:
        """An argument. A sound method may give the exact answer for a slightly different one.

        That difference is a rounding of float32 or finer: in 16 bits it would excuse too much
        under an offset. A solver's is `normwise`, so it is as large in every entry.
        """
        change = self._gain * max(self._dtype.accumulator_roundoff, _FINEST) * self._noise(x)
        if normwise:
            return Rounded(self, x + change * 2 * self._base.sqrt((x * x).sum()))
        return Rounded(self, x * (1 + change))

    def _with_sum_error(self, total: Any, squares: Any, terms: int) -> Any:
        """`squares` is the sum of the terms' squares."""
        error = self._base.sqrt(self._base.abs(squares + total * total))
        error *= self._noise(total) * (self._gain * sum_error(self._dtype, terms) * 3**0.5)
        return total + error

    def product(self, a: Any, b: Any) -> Rounded:
        """The operands are rounded too, since a factor such as 1/√d may be applied to either."""
        a, b = (self.rounded(x).value for x in (a, b))
        return self.rounded(self._with_sum_error(a @ b, (a * a) @ (b * b), a.shape[-1]))

    def total(self, blocks: Iterable[Any], terms: int, divisor: int = 1) -> Any:
        exact = squares = in_order = 0
        direction, dither = self._rng.choice([1, -1]), self._rng.uniform(1, 2)
        for x in map(plain, blocks):
            exact, squares = exact + self._base.sum(x), squares + self._base.sum(x * x)
            if self._base is FLOATS:
                in_order += error_in_order(x[..., ::direction], self._dtype, dither, terms)
        return self.rounded((self._with_sum_error(exact, squares, terms) + in_order) / divisor)

    def sum(self, x: Any) -> Any:
        return self.total([x], x.shape[-1])

    def mean(self, x: Any) -> Any:
        return self.total([x], x.shape[-1], x.shape[-1])

    def apply(self, name: str, x: Any) -> Any:
        if not isinstance(x, Rounded):
            return self._base.apply(name, x)
        if name == "log":  # log p - log q may be computed as log(p / q), whose quotient is rounded
            x = self.rounded(x.value)
        y = self._base.apply(name, x.value)
        return Rounded(self, y) if name == "abs" else self.rounded(y)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return Rounded(self, self._base.where(condition, plain(a), plain(b)))

    def max(self, x: Any) -> Any:
        return Rounded(self, self._base.max(plain(x)))

    def solve(self, A: Any, b: Any) -> Any:
        return self.rounded(self._base.solve(plain(A), plain(b)))

    def singular_values(self, A: Any) -> Any:
        return self.rounded(self._base.singular_values(plain(A)))
