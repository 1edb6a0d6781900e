"""Attention for one head, the rotary embedding, and the steps of fused kernels.

The query heads that share one head of keys and values are stacked, as rows of one q.
"""

from math import inf

from spec.arithmetic import Arithmetic, Array, Condition
from spec.formulas.probabilities import softmax, softmax_gradient


def scores(m: Arithmetic, q: Array, k: Array) -> Array:
    return q @ k.T / m.sqrt(m.number(q.shape[-1]))


def attention(m: Arithmetic, q: Array, k: Array, v: Array) -> Array:
    """softmax(q k' / sqrt(d)) v, with d the length of a query"""
    return softmax(m, scores(m, q, k)) @ v


def attention_gradient(
    m: Arithmetic, w: Array, q: Array, k: Array, v: Array
) -> tuple[Array, Array, Array]:
    logits = scores(m, q, k)
    pulled_back = softmax_gradient(m, w @ v.T, logits) / m.sqrt(m.number(q.shape[-1]))
    return pulled_back @ k, pulled_back.T @ q, softmax(m, logits).T @ w


def masked_weights(
    m: Arithmetic, q: Array, k: Array, mask: Array, seen: Condition, scale: float
) -> Array:
    logits = q @ k.T * scale + mask
    terms = m.where(seen, m.exp(logits - m.max(m.where(seen, logits, -inf))), 0)
    return terms / m.sum(terms)


def masked_attention(
    m: Arithmetic, q: Array, k: Array, v: Array, mask: Array, seen: Condition, *, scale: float
) -> Array:
    """softmax(scale q k' + mask) v, over the keys that each query sees"""
    return masked_weights(m, q, k, mask, seen, scale) @ v


def masked_attention_gradient(
    m: Arithmetic,
    w: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Array,
    seen: Condition,
    *,
    scale: float,
) -> tuple[Array, Array, Array, Array]:
    """As fused kernels have it: the softmax's row term is taken from the result."""
    p = masked_weights(m, q, k, mask, seen, scale)
    in_scores = p * (w @ v.T - m.sum(w * (p @ v)))
    return in_scores @ k * scale, in_scores.T @ q * scale, p.T @ w, in_scores


def rotary_embedding(
    m: Arithmetic, a: Array, b: Array, cos: Array, sin: Array
) -> tuple[Array, Array]:
    """(a cos - b sin, a sin + b cos), for each pair (a, b) of entries of a row"""
    return a * cos - b * sin, a * sin + b * cos


def rotary_embedding_gradient(
    m: Arithmetic, wa: Array, wb: Array, a: Array, b: Array, cos: Array, sin: Array
) -> tuple[Array, Array, Array, Array]:
    return *rotary_embedding(m, wa, wb, cos, -sin), wa * a + wb * b, wb * a - wa * b


def online_step(
    m: Arithmetic, total: Array, output: Array, old: Array, new: Array, scores: Array, v: Array
) -> tuple[Array, Array]:
    """The running sums of exp(score - shift) and of its products with the values, after one more
    block of keys, as the shift moves from `old` to `new`."""
    terms, rescale = m.exp(scores - new), m.exp(old - new)
    return total * rescale + m.sum(terms), output * rescale + terms @ v


def merged_attention(
    m: Arithmetic, first: tuple[Array, Array], second: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Attention and the logsumexp of its scores, from those over two parts of the keys."""
    (a, log_a), (b, log_b) = first, second
    log_total = m.log(m.exp(log_a) + m.exp(log_b))
    return a * m.exp(log_a - log_total) + b * m.exp(log_b - log_total), log_total
