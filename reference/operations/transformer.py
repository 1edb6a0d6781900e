"""Scaled dot-product attention, and the rotary embedding of its queries and keys."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, any_array, count, flag, float_dtype, positive, real_array
from reference._wide import Real, is_top, narrowed, plain, row_sum, summed_to, widened
from reference.operations._rows import broadcast, not_nan, rows, same_shape, upstream_for
from reference.operations.probabilities import _probabilities, _through_softmax

__all__ = [
    "attention",
    "attention_vjp",
    "rotary_embedding",
    "rotary_embedding_vjp",
    "rotary_tables",
]


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Array:
    """softmax(scale · q k' + mask) v, where the scale is 1 / sqrt(d) unless it is given.

    q has shape (..., m, d), k (..., n, d) and v (..., n, e). The leading axes must be equal, except
    that in (batch, heads, length, width), k and v may have fewer heads: each then serves a group
    of consecutive query heads.

    The mask broadcasts to (..., m, n). A boolean one is True where a query may see a key. A
    floating one is added to the scores, and -inf hides a key. With `causal`, query i sees no key
    after key i, both counted from the start. Every query must see some key.

    Scores beyond float64's range are carried with a separate exponent until their row's maximum
    has been subtracted.

    >>> attention([[1e200], [0]], [[1e200], [-1e200]], [[1], [3]])
    array([[1.],
           [2.]])
    >>> attention([[0], [0]], [[0], [0]], [[1], [3]], causal=True)
    array([[1.],
           [2.]])
    """
    heads = _Heads(q, k, v, mask, causal, scale)
    result = (heads.weights @ heads.values).reshape(heads.result_shape)
    return narrowed(result, float_dtype(q, k, v))


def attention_vjp(
    upstream: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Array, ...]:
    """The gradients of sum(upstream * attention(...)) in q, k, v and a mask that is added.

    With weights P, and S the gradient w v' taken back through the softmax, they are
    scale · S k, scale · S' q, P' w and S. What several heads share gets the sum over them.

    >>> in_q, in_k, in_v = attention_vjp([[1]], [[0]], [[1], [-1]], [[1], [3]])
    >>> in_q, in_v.T
    (array([[-1.]]), array([[0.5, 0.5]]))
    """
    heads = _Heads(q, k, v, mask, causal, scale)
    w = widened(heads.stacked(upstream_for(upstream, heads.result_shape)))
    in_scores = _through_softmax(w @ heads.values.mT, heads.weights)
    in_products = in_scores / heads.divisor
    gradients = [
        (in_products @ heads.keys).reshape(np.shape(q)),
        in_products.mT @ heads.queries,
        heads.weights.mT @ w,
    ]
    if heads.bias is not None:
        gradients.append(summed_to(in_scores.reshape(heads.score_shape), heads.bias.shape))
    return tuple(narrowed(gradient, float_dtype(upstream, q, k, v)) for gradient in gradients)


def rotary_tables(positions: ArrayLike, width: int, base: float = 10_000.0) -> tuple[Array, Array]:
    """The cosines and sines of the angles position · base^(-2i / width), for i below width / 2.

    They are float64 whatever the positions are, since an angle's error grows with its position.

    >>> cos, sin = rotary_tables([0, 1], 4)
    >>> sin
    array([[0.        , 0.        ],
           [0.84147098, 0.00999983]])
    """
    if count(width, "width") % 2:
        raise ValueError(f"width must be even, but is {width}")
    if positive(base, "base") < 1:
        raise ValueError(f"base must be at least 1, but is {base}")
    frequencies = float(base) ** (-np.arange(0, width, 2) / width)
    angles = real_array(positions, "positions")[..., None] * frequencies
    return np.cos(angles), np.sin(angles)


def rotary_embedding(
    x: ArrayLike, cos: ArrayLike, sin: ArrayLike, *, interleaved: bool = False
) -> Array:
    """Turns each pair (a, b) of a row of x into (a cos - b sin, a sin + b cos).

    In a row of width d, entry i is paired with entry i + d/2, or with `interleaved`, entry 2i with
    entry 2i + 1. The tables have a column for each pair, and their other axes broadcast to x's.
    The result has x's dtype.

    >>> rotary_embedding([1, 2, 3, 4], cos=[0, 1], sin=[1, 0])
    array([-3.,  2.,  1.,  4.])
    >>> rotary_embedding([1, 2, 3, 4], cos=[0, 1], sin=[1, 0], interleaved=True)
    array([-2.,  1.,  3.,  4.])
    """
    a, b, c, s = _pairs_and_tables(x, cos, sin, interleaved)
    return _joined(a * c - b * s, a * s + b * c, interleaved, float_dtype(x))


def rotary_embedding_vjp(
    upstream: ArrayLike, x: ArrayLike, cos: ArrayLike, sin: ArrayLike, *, interleaved: bool = False
) -> tuple[Array, Array, Array]:
    """The gradients in x, cos and sin. The first is the upstream, turned back.

    >>> rotary_embedding_vjp([1, 0], [3, 4], cos=[0], sin=[1])
    (array([ 0., -1.]), array([3.]), array([-4.]))
    """
    a, b, c, s = _pairs_and_tables(x, cos, sin, interleaved)
    wa, wb = _pairs(upstream_for(upstream, np.shape(x)), interleaved)
    dtype = float_dtype(upstream, x)
    return (
        _joined(wa * c + wb * s, wb * c - wa * s, interleaved, dtype),
        narrowed(summed_to(wa * a + wb * b, c.shape), dtype),
        narrowed(summed_to(wb * a - wa * b, s.shape), dtype),
    )


class _Heads:
    """The operands and the weights. A group's queries are stacked, as if of one long head."""

    def __init__(
        self,
        q: ArrayLike,
        k: ArrayLike,
        v: ArrayLike,
        mask: ArrayLike | None,
        causal: bool,
        scale: float | None,
    ) -> None:
        q, k, v = rows(q, "q"), rows(k, "k"), rows(v, "v")
        self._rows = (*k.shape[:-2], _group_size(q, k, v) * q.shape[-2])
        self.score_shape = (*q.shape[:-1], k.shape[-2])
        self.result_shape = (*q.shape[:-1], v.shape[-1])
        self.queries, self.keys, self.values = widened(self.stacked(q)), widened(k), widened(v)
        self.divisor = (
            math.sqrt(q.shape[-1]) if scale is None else 1 / widened(positive(scale, "scale"))
        )
        seen, self.bias = _seen_and_bias(mask, causal, self.score_shape)
        seen, scores = self.stacked(seen), self.queries @ self.keys.mT
        if self.bias is not None:
            bias = self.stacked(np.broadcast_to(self.bias, self.score_shape))
            scores = scores + widened(bias) * self.divisor
        shifted = plain((scores - row_sum(scores * is_top(scores, seen))) / self.divisor)
        self.weights = _probabilities(np.where(seen, shifted, -np.inf))

    def stacked(self, per_query: Array) -> Array:
        return per_query.reshape(*self._rows, per_query.shape[-1])


def _group_size(q: Array, k: Array, v: Array) -> int:
    if q.ndim == k.ndim >= 2 and v.shape[:-1] == k.shape[:-1] and k.shape[-2] > 0:
        if k.shape == (*q.shape[:-2], k.shape[-2], q.shape[-1]):
            return 1
        grouped = q.ndim >= 4 and k.shape == (*q.shape[:-3], *k.shape[-3:-1], q.shape[-1])
        if grouped and k.shape[-3] and q.shape[-3] % k.shape[-3] == 0:
            return int(q.shape[-3] // k.shape[-3])
    raise ValueError(
        "q, k and v must have shapes (..., m, d), (..., n, d) and (..., n, e) with n ≥ 1,"
        f" but have {q.shape}, {k.shape} and {v.shape}. With an axis for the batch and one for"
        " heads, q may have a multiple of the heads of k and v."
    )


def _seen_and_bias(
    mask: ArrayLike | None, causal: bool, shape: tuple[int, ...]
) -> tuple[Array, Array | None]:
    """Which keys each query sees, and the finite part of a mask that is added."""
    seen, bias = any_array(True if mask is None else mask, "mask"), None
    if seen.dtype.kind in "iu":  # ones and zeros could be meant either way
        raise ValueError("mask must hold booleans, or floats to add to the scores, not integers")
    if seen.dtype != bool:
        added = not_nan(seen, "mask")
        if (added == np.inf).any():
            raise ValueError("mask must not hold +inf")
        seen = added > -np.inf
        bias = np.where(seen, added, 0)
    seen = broadcast(seen, "mask", shape, "the scores")
    if flag(causal, "causal"):
        seen = seen & np.tri(shape[-2], shape[-1], dtype=bool)
    if not seen.any(axis=-1).all():
        raise ValueError("mask must leave each query a key to see: softmax is undefined otherwise")
    return seen, bias


def _pairs(x: Array, interleaved: bool) -> tuple[Real, Real]:
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, axis=-1)
    return widened(a), widened(b)


def _joined(a: Real, b: Real, interleaved: bool, dtype: np.dtype[Any]) -> Array:
    pairs = np.stack([narrowed(a, dtype), narrowed(b, dtype)], axis=-1 if interleaved else -2)
    return pairs.reshape(*a.shape[:-1], 2 * a.shape[-1])


def _pairs_and_tables(
    x: ArrayLike, cos: ArrayLike, sin: ArrayLike, interleaved: bool
) -> tuple[Real, Real, Real, Real]:
    x, cos, sin = rows(x, "x"), rows(cos, "cos"), rows(sin, "sin")
    same_shape(cos=cos, sin=sin)
    if x.shape[-1] != 2 * cos.shape[-1]:
        raise ValueError(
            f"x must be twice as wide as cos and sin, but the widths are {x.shape[-1]} and"
            f" {cos.shape[-1]}"
        )
    broadcast(cos, "cos", (*x.shape[:-1], cos.shape[-1]), "the pairs of x")
    return *_pairs(x, flag(interleaved, "interleaved")), widened(cos), widened(sin)
