"""The elementary functions: the value of each in float64 and in Arb, its derivative and shape."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from spec.arithmetic import Arithmetic, Array
from verify.oracle import special


class Function(NamedTuple):
    """`slope(m, x, y)` is the derivative at x, where the value is y, in any arithmetic.

    A function that is "positive" increases, and one that is "even" increases with |x|. They and
    the "decreasing" ones are never negative. `ball` is needed where Arb has no method of the name.
    One of the shape "steps" is computed from others: its `floats` takes an arithmetic, then x.
    """

    floats: Callable[..., np.ndarray]
    shape: Literal["increasing", "positive", "even", "decreasing", "wave", "turns", "steps"]
    slope: Callable[[Any, Array, Array], Array]
    ball: Callable[[Any], Any] | None = None


def _each(function: Callable[[float], float]) -> Callable[[Any], np.ndarray]:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), np.float64)


def _tanh_slope(m: Any, x: Array, y: Array) -> Array:
    decay: Array = m.exp(2 * m.by_sign(x, x, x, -x))  # 1 - y² would cancel in the tails
    return 4 * decay / ((1 + decay) * (1 + decay))


def _erf_slope(m: Arithmetic, x: Array, y: Array) -> Array:
    return m.exp(-x * x) * (2 / m.sqrt(m.pi))


def _softplus(x: Any) -> Any:
    return x + (-x).exp().log1p() if x > 0 else x.exp().log1p()


def _log_cosh(x: Any) -> Any:
    if abs(x) > 1:
        return abs(x) + ((-2 * abs(x)).expm1() / 2).log1p()
    half = (x / 2).sinh()
    return (2 * half * half).log1p()


def _no_slope(m: Any, x: Array, y: Array) -> Array:
    raise TypeError("the gamma functions have no derivative beyond the third of lgamma")


ELEMENTARY = {
    "abs": Function(np.abs, "even", lambda m, x, y: m.where(x < 0, -1, 1), abs),
    "square": Function(np.square, "even", lambda m, x, y: 2 * x, lambda x: x * x),
    "sqrt": Function(np.sqrt, "positive", lambda m, x, y: 1 / (2 * y)),
    "exp": Function(np.exp, "positive", lambda m, x, y: y),
    "expm1": Function(np.expm1, "increasing", lambda m, x, y: m.exp(x)),
    "log": Function(np.log, "increasing", lambda m, x, y: 1 / x),
    "log1p": Function(np.log1p, "increasing", lambda m, x, y: 1 / (1 + x)),
    "sin": Function(np.sin, "wave", lambda m, x, y: m.cos(x)),
    "cos": Function(np.cos, "wave", lambda m, x, y: -m.sin(x)),
    "asin": Function(np.arcsin, "increasing", lambda m, x, y: 1 / m.sqrt(1 - x * x)),
    "acos": Function(np.arccos, "decreasing", lambda m, x, y: -1 / m.sqrt(1 - x * x)),
    "atan": Function(np.arctan, "increasing", lambda m, x, y: 1 / (1 + x * x)),
    "sinh": Function(np.sinh, "increasing", lambda m, x, y: m.apply("cosh", x)),
    "cosh": Function(np.cosh, "even", lambda m, x, y: m.apply("sinh", x)),
    "tanh": Function(np.tanh, "increasing", _tanh_slope),
    "asinh": Function(np.arcsinh, "increasing", lambda m, x, y: 1 / m.sqrt(x * x + 1)),
    "acosh": Function(np.arccosh, "increasing", lambda m, x, y: 1 / m.sqrt(x * x - 1)),
    "atanh": Function(np.arctanh, "increasing", lambda m, x, y: 1 / (1 - x * x)),
    "erf": Function(_each(math.erf), "increasing", _erf_slope),
    "erfc": Function(_each(math.erfc), "decreasing", lambda m, x, y: -_erf_slope(m, x, y)),
    "erfinv": Function(
        _each(special.erfinv), "increasing", lambda m, x, y: m.exp(y * y) * (m.sqrt(m.pi) / 2)
    ),
    "sinpi": Function(
        special.sinpi, "turns", lambda m, x, y: m.apply("cospi", x) * m.pi, lambda x: x.sin_pi()
    ),
    "cospi": Function(
        special.cospi, "turns", lambda m, x, y: -m.apply("sinpi", x) * m.pi, lambda x: x.cos_pi()
    ),
    "lgamma": Function(
        special.lgamma, "steps", lambda m, x, y: m.apply("digamma", x), special.lgamma_ball
    ),
    "digamma": Function(
        partial(special.polygamma, 0), "steps", lambda m, x, y: m.apply("trigamma", x)
    ),
    "trigamma": Function(
        partial(special.polygamma, 1),
        "steps",
        lambda m, x, y: m.apply("tetragamma", x),
        partial(special.polygamma_ball, 1),
    ),
    "tetragamma": Function(
        partial(special.polygamma, 2), "steps", _no_slope, partial(special.polygamma_ball, 2)
    ),
    "sigmoid": Function(
        lambda x: 1 / (1 + np.exp(-x)),
        "positive",
        lambda m, x, y: y * m.apply("sigmoid", -x),
        lambda x: 1 / (1 + (-x).exp()) if x > 0 else (growth := x.exp()) / (1 + growth),
    ),
    "softplus": Function(
        lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
        "positive",
        lambda m, x, y: m.apply("sigmoid", x),
        _softplus,
    ),
    "log_cosh": Function(
        lambda x: np.where(abs(x) < 20, np.log1p(2 * np.sinh(x / 2) ** 2), abs(x) - math.log(2)),
        "even",
        lambda m, x, y: m.tanh(x),
        _log_cosh,
    ),
}
