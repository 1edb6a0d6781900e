"""Exact arithmetic on matrices of floats, with the large products done by BLAS.

Every float is an integer times a power of two. Cut into digits of about 21 bits, two matrices
have digit products that float64 sums without rounding, in any order.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from reference._arrays import Array
from reference._summation import column_exponents

_bit_length = np.frompyfunc(int.bit_length, 1, 1)


@dataclass(frozen=True)
class Dyadic:
    """The array `integers` * 2^`exponent`, where `integers` holds Python integers."""

    integers: Array
    exponent: int

    @staticmethod
    def of(values: Array) -> "Dyadic":
        fraction, exponents = np.frexp(values)
        return Dyadic.fixed(fraction, 53).scaled(exponents)

    @staticmethod
    def fixed(values: Array, places: int) -> "Dyadic":
        """Values below 2^(63 - places), rounded to this many binary places."""
        return Dyadic(np.rint(np.ldexp(values, places)).astype(np.int64).astype(object), -places)

    def __getitem__(self, index: Any) -> "Dyadic":
        return Dyadic(self.integers[index], self.exponent)

    def __add__(self, other: "Dyadic") -> "Dyadic":
        low, high = (self, other) if self.exponent < other.exponent else (other, self)
        return Dyadic(low.integers + (high.integers << high.exponent - low.exponent), low.exponent)

    def __sub__(self, other: "Dyadic") -> "Dyadic":
        return self + Dyadic(-other.integers, other.exponent)

    def __matmul__(self, other: "Dyadic") -> "Dyadic":
        """The product in Python integers. For two large matrices, use `inner_products`."""
        return Dyadic(self.integers @ other.integers, self.exponent + other.exponent)

    @property
    def T(self) -> "Dyadic":
        return Dyadic(self.integers.T, self.exponent)

    def scaled(self, exponents: Array) -> "Dyadic":
        """Each entry times its own power of two, on the shortest integers that can hold them."""
        least = int(exponents.min())
        integers = self.integers << (exponents - least).astype(object)
        used = np.bitwise_or.reduce(integers, axis=None)
        spare = max((used & -used).bit_length() - 1, 0)
        return Dyadic(integers >> spare, self.exponent + least + spare)

    def magnitudes(self) -> Array:
        """The least integer e with |entry| < 2^e, as a float that is -inf for zero."""
        bits = np.asarray(_bit_length(self.integers), np.float64)
        return np.where(bits > 0, bits + self.exponent, -np.inf)

    def floats(self, shift: int = 0) -> Array:
        """The entries times 2^shift, correctly rounded. Those too large become infinite."""
        power = self.exponent + shift
        nearest = np.frompyfunc(_quotient, 2, 1)
        with np.errstate(all="ignore"):
            return np.asarray(nearest(self.integers << max(power, 0), 1 << max(-power, 0)), float)


def _quotient(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return np.inf if numerator > 0 else -np.inf


def inner_products(A: Array | Dyadic, B: Array | Dyadic) -> Dyadic:
    """A'B without rounding. Pass one object twice to have the work halved by symmetry."""
    left = _Digits(A)
    right = left if A is B else _Digits(B)
    length, columns = left.values.shape
    # Blocks of about 2^15 entries stay in cache. A block's sums must fit in 53 bits.
    block = min(length, max(512, 2**15 // columns))
    width = (53 - (block - 1).bit_length()) // 2
    shape = columns, right.values.shape[1]
    places: dict[int, Array] = defaultdict(lambda: np.zeros(shape, np.int64))
    for start in range(0, length, block):
        rows = slice(start, start + block)
        ours = left.cut(rows, width)
        theirs = ours if A is B else right.cut(rows, width)
        for i, a in ours:
            for j, b in theirs:
                if A is B and j < i:
                    continue
                product = (a.T @ b).astype(np.int64)
                if A is B and j > i:
                    product = product + product.T
                # Carrying at once keeps the totals far from overflow.
                places[i + j] += product & (2**width - 1)
                places[i + j - 1] += product >> width
    last = max(places, default=0)
    total = np.zeros(shape, object)
    for place, digits in places.items():
        total += digits.astype(object) << width * (last - place)
    return Dyadic(total, -width * last).scaled(left.exponents[:, None] + right.exponents)


class _Digits:
    """A matrix whose column j is 2^exponents[j] Σ_k digit_k 2^(-width k)."""

    def __init__(self, matrix: Array | Dyadic) -> None:
        if isinstance(matrix, Dyadic):
            self.values = matrix.integers
            self.exponents = np.full(self.values.shape[1], matrix.exponent)
        else:
            self.values = matrix
            self.exponents = column_exponents(matrix)

    def cut(self, rows: slice, width: int) -> list[tuple[int, Array]]:
        """The pairs (k, digit_k) for these rows. Digits are integers below 2^width in size."""
        digits: list[tuple[int, Array]] = []
        if self.values.dtype == object:
            rest, sign = abs(self.values[rows]), np.where(self.values[rows] < 0, -1.0, 1.0)
            while rest.any():
                digits.append((-len(digits), sign * (rest & (2**width - 1)).astype(np.float64)))
                rest = np.right_shift(rest, width)
            return digits
        # Scaling up to the top of the range, never down, loses no bit to underflow.
        rest = np.ldexp(self.values[rows], 1024 - self.exponents)
        with np.errstate(under="ignore"):
            while (rest != 0).any():
                digit = rest * 2.0 ** (width - 1024)
                np.trunc(digit, out=digit)
                rest -= digit * 2.0 ** (1024 - width)
                rest *= 2.0**width
                digits.append((len(digits) + 1, digit))
        return [(place, digit) for place, digit in digits if (digit != 0).any()]
