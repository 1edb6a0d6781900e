"""Activation functions, with relative accuracy in their tails. At ±inf they give their limits.

Each `NAME_vjp(upstream, x)` is the gradient of sum(upstream * NAME(x)). A factor e^-t is applied
as two factors e^(-t/2), so that it does not underflow while the product is representable.
Branches are written with `maximum` and products, which cost a fraction of `np.where`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, rounded
from reference.operations._rows import (
    Axis,
    along_axis,
    not_nan,
    rows,
    upstream_for,
    upstream_per_row,
)

__all__ = [
    "absolute",
    "absolute_vjp",
    "gelu",
    "gelu_tanh",
    "gelu_tanh_vjp",
    "gelu_vjp",
    "hard_tanh",
    "hard_tanh_vjp",
    "log_sigmoid",
    "log_sigmoid_vjp",
    "maxout",
    "maxout_vjp",
    "relu",
    "relu_vjp",
    "sigmoid",
    "sigmoid_vjp",
    "silu",
    "silu_vjp",
    "softplus",
    "softplus_vjp",
    "tanh",
    "tanh_vjp",
]

_UNDERFLOW = 746.0  # exp(-t) rounds to 0 from here on
_NORMAL_END = 56.0  # likewise for exp(-t²/4), and for the sigmoid inside gelu_tanh
_CUBIC = 0.044715
_GELU_TANH_SCALE = math.sqrt(8 / math.pi)

# Φ(-t) exp(t²/2) on [0, 56] as a ratio of polynomials, lowest degree first. It interpolates at
# Chebyshev nodes in t / (t + 4), and the tests derive the coefficients again.
# All are positive, so nothing cancels.
_TAIL_NUMERATOR = (
    0.5,
    0.8258125882576078,
    0.6760779434112532,
    0.35445456091280964,
    0.13054697981971783,
    0.03512847447888213,
    0.006983631885690891,
    0.0010138742931243166,
    0.00010323056870832293,
    6.6996884307315325e-06,
    2.1282203909606696e-07,
)
_TAIL_DENOMINATOR = (
    1.0,
    2.4495097373180807,
    2.806581887764885,
    1.9894441303107675,
    0.9716251055592329,
    0.34422592693131515,
    0.09056184632662713,
    0.017763062868305125,
    0.0025581995986581046,
    0.00025929412806927386,
    1.679362845170541e-05,
    5.334657406627692e-07,
)


@np.errstate(under="ignore")
def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + e^-x), computed from e^-|x| so that nothing overflows.

    >>> sigmoid([-100, 0, 100])
    array([3.72007598e-44, 5.00000000e-01, 1.00000000e+00])
    """
    return rounded(_sigmoid(not_nan(x, "x")), float_dtype(x))


@np.errstate(under="ignore")
def sigmoid_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream · sigmoid(x) sigmoid(-x). The usual s (1 - s) is 0 once s rounds to 1.

    >>> sigmoid_vjp(1, [0, 100])
    array([2.50000000e-01, 3.72007598e-44])
    """
    w, z = _upstream_and_input(upstream, x)
    half = _decay(abs(z) / 2)
    root = half / (1 + half * half)
    return rounded(w * root * root, float_dtype(upstream, x))


@np.errstate(under="ignore")
def log_sigmoid(x: ArrayLike) -> Array:
    """log sigmoid(x), computed as min(x, 0) - log1p(e^-|x|).

    >>> log_sigmoid([-1000, 100])
    array([-1.00000000e+03, -3.72007598e-44])
    """
    z = not_nan(x, "x")
    return rounded(np.minimum(z, 0) - np.log1p(_decay(abs(z))), float_dtype(x))


@np.errstate(under="ignore")
def log_sigmoid_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream · sigmoid(-x).

    >>> log_sigmoid_vjp(1, [-1000, 0])
    array([1. , 0.5])
    """
    w, z = _upstream_and_input(upstream, x)
    return rounded(_times_sigmoid(w, -z), float_dtype(upstream, x))


@np.errstate(under="ignore")
def softplus(x: ArrayLike) -> Array:
    """log(1 + e^x), computed as max(x, 0) + log1p(e^-|x|).

    >>> softplus([-100, 1000])
    array([3.72007598e-44, 1.00000000e+03])
    """
    z = not_nan(x, "x")
    return rounded(np.log1p(_decay(abs(z))) + np.maximum(z, 0), float_dtype(x))


@np.errstate(under="ignore")
def softplus_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream · sigmoid(x).

    >>> softplus_vjp(1, [0, 1000])
    array([0.5, 1. ])
    """
    return rounded(_times_sigmoid(*_upstream_and_input(upstream, x)), float_dtype(upstream, x))


@np.errstate(under="ignore")
def tanh(x: ArrayLike) -> Array:
    """(e^x - e^-x) / (e^x + e^-x).

    >>> tanh([1e-20, 1000])
    array([1.e-20, 1.e+00])
    """
    return rounded(np.tanh(not_nan(x, "x")), float_dtype(x))


@np.errstate(under="ignore")
def tanh_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream / cosh(x)². The usual 1 - tanh(x)² is 0 once tanh rounds to ±1.

    >>> tanh_vjp(1, [0, 50])
    array([1.00000000e+00, 1.48803039e-43])
    """
    w, z = _upstream_and_input(upstream, x)
    decay = _decay(abs(z))
    sech = 2 * decay / (1 + decay * decay)
    return rounded(w * sech * sech, float_dtype(upstream, x))


def relu(x: ArrayLike) -> Array:
    """max(0, x).

    >>> relu([-2, 3])
    array([0., 3.])
    """
    return rounded(np.maximum(not_nan(x, "x"), 0), float_dtype(x))


def relu_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """The upstream where x > 0, and 0 elsewhere, the kink included.

    >>> relu_vjp(5, [-2, 0, 3])
    array([0., 0., 5.])
    """
    w, z = _upstream_and_input(upstream, x)
    return rounded(w * (z > 0), float_dtype(upstream, x))


def hard_tanh(x: ArrayLike) -> Array:
    """max(-1, min(1, x)).

    >>> hard_tanh([-2, 0.5, 3])
    array([-1. ,  0.5,  1. ])
    """
    return rounded(np.clip(not_nan(x, "x"), -1, 1), float_dtype(x))


def hard_tanh_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """The upstream where |x| < 1, and 0 elsewhere, the kinks included.

    >>> hard_tanh_vjp(5, [-2, 0.5, 1])
    array([0., 5., 0.])
    """
    w, z = _upstream_and_input(upstream, x)
    return rounded(w * (abs(z) < 1), float_dtype(upstream, x))


def absolute(x: ArrayLike) -> Array:
    """|x|.

    >>> absolute([-2, 3])
    array([2., 3.])
    """
    return rounded(abs(not_nan(x, "x")), float_dtype(x))


def absolute_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream · sign(x), which is 0 at the kink.

    >>> absolute_vjp(5, [-2, 0, 3])
    array([-5.,  0.,  5.])
    """
    w, z = _upstream_and_input(upstream, x)
    return rounded(w * np.sign(z), float_dtype(upstream, x))


@np.errstate(under="ignore")
def silu(x: ArrayLike) -> Array:
    """x sigmoid(x).

    >>> silu([-100, 1000])
    array([-3.72007598e-42,  1.00000000e+03])
    """
    z = np.maximum(not_nan(x, "x"), -2 * _UNDERFLOW)
    return rounded(_times_sigmoid(z, z), float_dtype(x))


@np.errstate(over="ignore", under="ignore")
def silu_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream · sigmoid(x) (1 + x sigmoid(-x)).

    >>> silu_vjp(1, [0, 1000])
    array([0.5, 1. ])
    """
    w, z = _upstream_and_input(upstream, x)
    z = np.clip(z, -2 * _UNDERFLOW, 2 * _UNDERFLOW)
    return rounded(_through_gate(w, z, z), float_dtype(upstream, x))


@np.errstate(under="ignore")
def gelu(x: ArrayLike) -> Array:
    """x Φ(x), where Φ is the standard normal distribution function.

    It is computed as max(x, 0) - |x| Φ(-|x|); the usual 1 + erf cancels for negative x.

    >>> gelu([-20, 1])
    array([-5.50724824e-88,  8.41344746e-01])
    """
    z = not_nan(x, "x")
    t = np.minimum(abs(z), _NORMAL_END)
    first, second = _gaussian_factors(t)
    tail = t * _scaled_normal_tail(t) * first * second
    return rounded(np.maximum(z, 0) - tail, float_dtype(x))


@np.errstate(over="ignore", under="ignore")
def gelu_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream · (Φ(x) + x φ(x)), where φ is the standard normal density.

    >>> gelu_vjp(1, [0, 100])
    array([0.5, 1. ])
    """
    w, z = _upstream_and_input(upstream, x)
    t = np.minimum(abs(z), _NORMAL_END)
    first, second = _gaussian_factors(t)
    on_left = w * first * (second * (_scaled_normal_tail(t) - t / math.sqrt(2 * math.pi)))
    right = z > 0  # the slopes at x and -x add up to 1
    return rounded(w * right + on_left * (1.0 - 2.0 * right), float_dtype(upstream, x))


@np.errstate(under="ignore")
def gelu_tanh(x: ArrayLike) -> Array:
    """x (1 + tanh(s)) / 2 with s = sqrt(2/π) (x + 0.044715 x³), computed as x sigmoid(2s).

    >>> gelu_tanh([-10, 1])
    array([-1.20409235e-37,  8.41191991e-01])
    """
    z = np.maximum(not_nan(x, "x"), -_NORMAL_END)
    bounded = np.minimum(z, _NORMAL_END)
    gate = _GELU_TANH_SCALE * bounded * (1 + _CUBIC * bounded * bounded)
    return rounded(_times_sigmoid(z, gate), float_dtype(x))


@np.errstate(over="ignore", under="ignore")
def gelu_tanh_vjp(upstream: ArrayLike, x: ArrayLike) -> Array:
    """upstream · sigmoid(2s) (1 + 2 x s' sigmoid(-2s)), with s as in `gelu_tanh`.

    >>> gelu_tanh_vjp(1, [0, 100])
    array([0.5, 1. ])
    """
    w, z = _upstream_and_input(upstream, x)
    z = np.clip(z, -_NORMAL_END, _NORMAL_END)
    linear, cubic = _GELU_TANH_SCALE * z, _CUBIC * z * z
    gradient = _through_gate(w, linear * (1 + cubic), linear * (1 + 3 * cubic))
    return rounded(gradient, float_dtype(upstream, x))


@along_axis("x")
def maxout(x: ArrayLike, *, axis: Axis = -1) -> Array:
    """The largest entry along `axis`, which holds the responses of one unit's filters.

    >>> maxout([[1, 5, 2], [-3, -1, -2]])
    array([ 5., -1.])
    """
    return rounded(not_nan(rows(x, "x", finite=False).max(axis=-1), "x"), float_dtype(x))


@along_axis("x")
@np.errstate(under="ignore")
def maxout_vjp(upstream: ArrayLike, x: ArrayLike, *, axis: Axis = -1) -> Array:
    """The upstream at the largest entry. Tied entries share it equally.

    >>> maxout_vjp(1, [5, 2, 5])
    array([0.5, 0. , 0.5])
    """
    z = rows(x, "x", finite=False)
    wins = z == maxout(z)[..., None]
    share = upstream_per_row(upstream, z) / wins.sum(axis=-1, keepdims=True)
    return rounded(share * wins, float_dtype(upstream, x))


def _upstream_and_input(upstream: ArrayLike, x: ArrayLike) -> tuple[Array, Array]:
    z = not_nan(x, "x")
    return upstream_for(upstream, z.shape), z


def _decay(t: Array) -> Array:
    """e^-t for t ≥ 0. NumPy's exp is many times slower where it underflows, so it is spared."""
    if t.max(initial=0) < _UNDERFLOW:
        return np.exp(-t)
    nonzero = t < _UNDERFLOW
    return np.asarray(np.exp(-np.minimum(t, _UNDERFLOW) * nonzero) * nonzero)


def _sigmoid(z: Array) -> Array:
    decay = _decay(abs(z))
    return np.asarray(np.maximum(decay, z >= 0) / (1 + decay))


def _times_sigmoid(factor: Array, z: Array) -> Array:
    half = _decay(abs(z) / 2)
    root = np.maximum(half, z >= 0)
    return np.asarray(factor * root * (root / (1 + half * half)))


def _through_gate(w: Array, gate: Array, stretch: Array) -> Array:
    """w times the derivative of x sigmoid(gate), where `stretch` is x times that of the gate."""
    half = _decay(abs(gate) / 2)
    decay, root = half * half, np.maximum(half, gate >= 0)
    total = 1 + decay
    closed = np.maximum(decay, gate < 0) / total
    return np.asarray(w * root * (root * (1 + stretch * closed) / total))


def _gaussian_factors(t: Array) -> tuple[Array, Array]:
    """Two factors of exp(-t²/2), each near its square root.

    Rounding t² would cost up to t²/2 units of roundoff, so t is split into a head, whose square is
    exact, and a small rest.
    """
    head = (t + 2.0**32) - 2.0**32  # a multiple of 2^-20 below 2^6 has 26 bits
    root = _decay(head * head / 4)
    return root, root * np.exp((head - t) * (head + t) / 2)


def _scaled_normal_tail(t: Array) -> Array:
    return _polynomial(_TAIL_NUMERATOR, t) / _polynomial(_TAIL_DENOMINATOR, t)


def _polynomial(coefficients: tuple[float, ...], t: Array) -> Array:
    """Horner's rule in place, which is twice as fast as `np.polyval`."""
    value = coefficients[-1] * t
    for coefficient in coefficients[-2:0:-1]:
        value += coefficient
        value *= t
    return value + coefficients[0]
