"""Arithmetic on arrays, with gradients. The flow graph sums a gradient over broadcast axes."""

from functools import reduce
from typing import Any

import numpy as np

from reference._arrays import Array
from reference.networks._primitives import Primitive


def _matmul_vjp(upstream: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """A vector is a row on the left of a product, and a column on its right."""
    w = upstream[..., None] if b.ndim == 1 else upstream
    w = w[..., None, :] if a.ndim == 1 else w
    left, right = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    in_a, in_b = w @ right.mT, left.mT @ w
    return in_a, in_b[..., 0] if b.ndim == 1 else in_b


def _sum_vjp(upstream: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    kept = upstream if keepdims or axis is None else np.expand_dims(upstream, axis)
    return np.broadcast_to(kept, x.shape)


def _mean_vjp(upstream: Array, x: Array, **options: Any) -> Array:
    return _sum_vjp(upstream / (x.size // upstream.size), x, **options)


def _power_vjp(upstream: Array, x: Array, *, exponent: Any) -> Array:
    """x^0 has slope 0 even at x = 0, where x^-1 is infinite."""
    p = np.asarray(exponent, np.float64)
    slope: Array = p * x ** np.where(p == 0, 0, p - 1)
    return upstream * slope


# The lambdas fix each signature: NumPy would take a surplus parent as the array to write to.
ARITHMETIC = {
    "add": Primitive(lambda *terms: reduce(np.add, terms), lambda w, *terms: (w,) * len(terms)),
    "subtract": Primitive(lambda a, b: a - b, lambda w, a, b: (w, -w)),
    "multiply": Primitive(lambda a, b: a * b, lambda w, a, b: (w * b, w * a)),
    "divide": Primitive(lambda a, b: a / b, lambda w, a, b: (w / b, -(w / b) * (a / b))),
    "matmul": Primitive(lambda a, b: a @ b, _matmul_vjp),
    "negative": Primitive(lambda x: -x, lambda w, x: -w),
    "power": Primitive(lambda x, *, exponent: x ** np.asarray(exponent, np.float64), _power_vjp),
    "exp": Primitive(lambda x: np.exp(x), lambda w, x: w * np.exp(x)),
    "log": Primitive(lambda x: np.log(x), lambda w, x: w / x),
    "sin": Primitive(lambda x: np.sin(x), lambda w, x: w * np.cos(x)),
    "cos": Primitive(lambda x: np.cos(x), lambda w, x: -w * np.sin(x)),
    "transpose": Primitive(lambda x: x.mT, lambda w, x: w.mT),
    "reshape": Primitive(
        lambda x, *, shape: x.reshape(shape), lambda w, x, *, shape: w.reshape(x.shape)
    ),
    "sum": Primitive(
        lambda x, *, axis=None, keepdims=False: x.sum(axis, keepdims=keepdims), _sum_vjp
    ),
    "mean": Primitive(
        lambda x, *, axis=None, keepdims=False: x.mean(axis, keepdims=keepdims), _mean_vjp
    ),
}
