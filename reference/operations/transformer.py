"""Scaled dot-product attention."""

import math

from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype
from reference._wide import Real, is_top, narrowed, plain, row_sum, widened
from reference.operations._rows import rows, upstream_for
from reference.operations.probabilities import _probabilities, _through_softmax

__all__ = ["attention", "attention_vjp"]


def attention(q: ArrayLike, k: ArrayLike, v: ArrayLike) -> Array:
    """softmax(q k' / sqrt(d)) v, for q of shape (..., m, d), k (..., n, d) and v (..., n, e).

    The leading axes must be equal, and there is no mask. Scores beyond float64's range are
    carried with a separate exponent until their row's maximum has been subtracted.

    >>> attention([[1e200], [0]], [[1e200], [-1e200]], [[1], [3]])
    array([[1.],
           [2.]])
    """
    queries, keys, values = _operands(q, k, v)
    return narrowed(_weights(queries, keys) @ values, float_dtype(q, k, v))


def attention_vjp(
    upstream: ArrayLike, q: ArrayLike, k: ArrayLike, v: ArrayLike
) -> tuple[Array, Array, Array]:
    """The gradients of sum(upstream * attention(q, k, v)) in q, k and v.

    With weights P, and S the gradient w v' taken back through the softmax, they are
    S k / sqrt(d), S' q / sqrt(d) and P' w.

    >>> in_q, in_k, in_v = attention_vjp([[1]], [[0]], [[1], [-1]], [[1], [3]])
    >>> in_q, in_v.T
    (array([[-1.]]), array([[0.5, 0.5]]))
    """
    queries, keys, values = _operands(q, k, v)
    w = widened(upstream_for(upstream, (*queries.shape[:-1], values.shape[-1])))
    weights = _weights(queries, keys)
    in_scores = _through_softmax(w @ values.mT, weights) / math.sqrt(keys.shape[-1])
    dtype = float_dtype(upstream, q, k, v)
    return (
        narrowed(in_scores @ keys, dtype),
        narrowed(in_scores.mT @ queries, dtype),
        narrowed(weights.mT @ w, dtype),
    )


def _weights(queries: Real, keys: Real) -> Real:
    scores = queries @ keys.mT
    shifted = scores - row_sum(scores * is_top(scores))
    return _probabilities(plain(shifted / math.sqrt(keys.shape[-1])))


def _operands(q: ArrayLike, k: ArrayLike, v: ArrayLike) -> tuple[Real, Real, Real]:
    q, k, v = rows(q, "q"), rows(k, "k"), rows(v, "v")
    if not (
        q.ndim == k.ndim >= 2
        and k.shape == (*q.shape[:-2], k.shape[-2], q.shape[-1])
        and v.shape[:-1] == k.shape[:-1]
        and k.shape[-2] > 0
    ):
        raise ValueError(
            "q, k and v must have shapes (..., m, d), (..., n, d) and (..., n, e) with n ≥ 1,"
            f" but have {q.shape}, {k.shape} and {v.shape}"
        )
    return widened(q), widened(k), widened(v)
