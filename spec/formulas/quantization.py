"""Quantization to float8, with one block a row."""

from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from spec.arithmetic import Arithmetic, Array


class Format(NamedTuple):
    """`bits` follow the point. Of the 128 codes without a sign, the first `finite` are numbers."""

    bits: int
    bias: int
    finite: int


FORMATS = {"e4m3": Format(3, 7, 127), "e5m2": Format(2, 15, 124)}


@cache
def numbers(format: str) -> tuple[Fraction, ...]:
    """The format's numbers from 0 up, in the order of their codes."""
    bits, bias, finite = FORMATS[format]
    codes = (divmod(code, 2**bits) for code in range(finite))
    return tuple(
        (bool(exponent) + Fraction(fraction, 2**bits)) * Fraction(2) ** (max(exponent, 1) - bias)
        for exponent, fraction in codes
    )


def nearest(m: Arithmetic, y: Array, format: str) -> Array:
    """The format's nearest number. A tie goes to the even code."""
    size, result = m.abs(y), 0 * y
    for code, (low, high) in enumerate(pairwise(numbers(format)), 1):
        middle = float(low + high) / 2
        result = m.where(size > middle if code % 2 else size >= middle, float(high), result)
    return m.where(y < 0, -result, result)


def block_scale(m: Arithmetic, x: Array, *, format: str, eps: float) -> Array:
    peak = m.max(m.abs(x))
    return m.where(peak > eps, peak, eps) / float(numbers(format)[-1])


def quantize_float8(m: Arithmetic, x: Array, *, format: str, eps: float) -> tuple[Array, Array]:
    """x / scale rounded to float8, and scale = max(max |x|, eps) / the largest float8, by blocks"""
    scale = block_scale(m, x, format=format, eps=eps)
    return nearest(m, x / scale, format), scale
