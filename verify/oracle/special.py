"""log |Γ| with its derivatives, and the inverse of erf, which NumPy lacks.

The gamma functions are written as steps, so that in interval arithmetic they enclose their own
error, even where they cancel at a root.
"""

import math
from fractions import Fraction
from functools import reduce
from statistics import NormalDist
from typing import Any

import numpy as np

_SHIFT = 12
"""The asymptotic series is summed this far to the right. Its error is less than its first omitted
term, which is then under 2^-60 of the first: far less than the spare width of one interval step."""
_BERNOULLI = "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510 43867/798 -174611/330"
"""B_2 to B_20."""


def _tail(m: Any, order: int, inverse: Any) -> Any:
    """Σ B_2k (2k + order - 1)! / (2k)! · inverse^(2k - 2), by Horner's rule."""
    factors = [
        m.number(Fraction(B) * math.factorial(2 * k + order - 1) / math.factorial(2 * k))
        for k, B in enumerate(_BERNOULLI.split(), 1)
    ]
    square = inverse * inverse
    return reduce(lambda inner, factor: inner * square + factor, reversed(factors))


def lgamma(m: Any, x: Any) -> Any:
    """Stirling's series at y = z + 12, brought back by Γ(z + 1) = z Γ(z), and reflected."""
    z = m.by_sign(x, 1 - x, x, x)
    inverse = 1 / (z + _SHIFT)
    # The product of the (z + k) / y, in a form that stays narrow as z grows without bound.
    product = math.prod((1 - k * inverse for k in range(1, _SHIFT)), start=1 / (1 + _SHIFT / z))
    leading = (z - 0.5) * (m.log(z + _SHIFT) - 1) - (_SHIFT + 0.5) + m.log(2 * m.pi) / 2
    right = leading + _tail(m, -1, inverse) * inverse - m.log(product)
    return m.by_sign(x, m.log(m.pi / m.abs(m.apply("sinpi", x))) - right, right, right)


def polygamma(order: int, m: Any, x: Any) -> Any:
    """The derivative of lgamma of order 1 + `order`, which is 0, 1 or 2, by the same route."""

    def power(base: Any, exponent: int) -> Any:
        return math.prod([base] * exponent, start=m.number(1))

    z = m.by_sign(x, 1 - x, x, x)
    inverse = 1 / (z + _SHIFT)
    steps = sum(power(1 / (z + k), order + 1) for k in reversed(range(_SHIFT)))
    size = (steps + power(inverse, order + 1) / 2) * math.factorial(order)
    size = size + _tail(m, order, inverse) * power(inverse, order + 2)
    size = size + (power(inverse, order) if order else -m.log(z + _SHIFT))
    right = size if order % 2 else -size
    pole = _poles(order, m.pi / m.apply("sinpi", x), m.apply("cospi", x))
    return m.by_sign(x, pole - size, right, right)


def _poles(order: int, cosecant: Any, cosine: Any) -> Any:
    """The derivative of this order of -π cot(πx), given π / sin(πx) and cos(πx)."""
    if order == 1:
        return cosecant * cosecant
    return -cosecant * cosine * (2 * cosecant * cosecant if order else 1)


def lgamma_ball(x: Any) -> Any:
    return (x.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma() if x < 0 else x.lgamma()


def polygamma_ball(order: int, x: Any) -> Any:
    """Of order 1 or 2, from the Hurwitz zeta function."""
    size = order * type(x)(order + 1).zeta(1 - x if x < 0 else x)
    if x < 0:
        return _poles(order, x.pi() / x.sin_pi(), x.cos_pi()) - size
    return size if order % 2 else -size


def sinpi(x: Any) -> Any:
    """sin(πx), from the exact distance to the nearest integer."""
    nearest = np.rint(x)
    return np.sin(np.pi * (x - nearest)) * (1 - 2 * (nearest % 2))


def cospi(x: Any) -> Any:
    return sinpi(0.5 - abs(x - 2 * np.rint(x / 2)))


def erfinv(x: float) -> float:
    """From the normal quantile of (1 - |x|) / 2, which is exact from |x| = 1/2 on. Below that,
    one step of Newton's method restores the digits that its rounding lost."""
    size = abs(x)
    if math.isnan(x) or size >= 1:
        return x * math.inf if size == 1 else math.nan
    y = -NormalDist().inv_cdf((1 - size) / 2) / math.sqrt(2)
    if size < 0.5:
        y -= (math.erf(y) - size) * math.exp(y * y) * (math.sqrt(math.pi) / 2)
    return math.copysign(y, x)
