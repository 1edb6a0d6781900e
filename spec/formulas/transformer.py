"""Scaled dot-product attention, for one head."""

from spec.arithmetic import Arithmetic, Array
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
