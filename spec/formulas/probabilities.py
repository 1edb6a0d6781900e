"""Distributions from logits, and the losses between them. Labels arrive as one-hot booleans.

`NAME_gradient(m, w, ...)` is the vector-Jacobian product with the upstream gradient w.
"""

from math import inf

from spec.arithmetic import Arithmetic, Array, Condition
from spec.formulas.activations import softplus


def softmax(m: Arithmetic, x: Array) -> Array:
    """exp(x_i) / Σ exp(x_j)"""
    weights = m.exp(x - m.max(x))
    return weights / m.sum(weights)


def softmax_gradient(m: Arithmetic, w: Array, x: Array) -> Array:
    p = softmax(m, x)
    return p * (w - m.sum(p * w))


def log_softmax(m: Arithmetic, x: Array) -> Array:
    """x_i - log Σ exp(x_j)"""
    z = x - m.max(x)
    return z - m.log(m.sum(m.exp(z)))


def log_softmax_gradient(m: Arithmetic, w: Array, x: Array) -> Array:
    return w - softmax(m, x) * m.sum(w)


def logsumexp(m: Arithmetic, x: Array) -> Array:
    """log Σ exp(x_j)"""
    largest = m.max(x)
    shift = m.where(largest > -inf, m.where(largest < inf, largest, 0), 0)
    return shift + m.log(m.sum(m.exp(x - shift)))


def logsumexp_gradient(m: Arithmetic, w: Array, x: Array) -> Array:
    return w * softmax(m, x)


def cross_entropy(m: Arithmetic, logits: Array, labels: Condition) -> Array:
    """-log softmax(logits)[label]"""
    return -m.sum(m.where(labels, log_softmax(m, logits), 0))


def cross_entropy_gradient(m: Arithmetic, w: Array, logits: Array, labels: Condition) -> Array:
    return w * (softmax(m, logits) - m.where(labels, 1, 0))


def binary_cross_entropy(m: Arithmetic, logits: Array, targets: Array) -> Array:
    """-t log sigmoid(x) - (1 - t) log sigmoid(-x), for logit x and target t"""
    return targets * softplus(m, -logits) + (1 - targets) * softplus(m, logits)


def log_where_positive(m: Arithmetic, p: Array) -> Array:
    """log p, and 0 at p = 0, where a factor p removes the term."""
    return m.log(m.where(p > 0, p, 1))


def entropy(m: Arithmetic, p: Array) -> Array:
    """-Σ p_i log p_i, with 0 log 0 = 0"""
    return -m.sum(p * log_where_positive(m, p))


def entropy_gradient(m: Arithmetic, w: Array, p: Array) -> Array:
    return -w * (m.log(p) + 1)


def kl_divergence(m: Arithmetic, p: Array, q: Array) -> Array:
    """Σ p_i log(p_i / q_i), with 0 log 0 = 0"""
    terms = p * (log_where_positive(m, p) - log_where_positive(m, q))
    return m.sum(m.where((p > 0) & (q <= 0), inf, terms))


def kl_divergence_gradient(m: Arithmetic, w: Array, p: Array, q: Array) -> tuple[Array, Array]:
    nonzero = m.where(q > 0, q, 1)
    return w * (m.log(p) - m.log(nonzero) + 1), -w * p / nonzero
