"""Activation functions. Each docstring is the definition that users are shown."""

from spec.arithmetic import Arithmetic, Array


def _decay(m: Arithmetic, x: Array) -> Array:
    """exp(-|x|), by branches, so that differentiating at 0 gives one side's slope and not 0."""
    return m.exp(m.where(x < 0, x, -x))


def sigmoid(m: Arithmetic, x: Array) -> Array:
    """1 / (1 + exp(-x))"""
    decay = _decay(m, x)
    return m.where(x < 0, decay, 1) / (1 + decay)


def softplus(m: Arithmetic, x: Array) -> Array:
    """log(1 + exp(x))"""
    return m.where(x < 0, 0, x) + m.log1p(_decay(m, x))


def log_sigmoid(m: Arithmetic, x: Array) -> Array:
    """-log(1 + exp(-x))"""
    return -softplus(m, -x)


def tanh(m: Arithmetic, x: Array) -> Array:
    """(exp(x) - exp(-x)) / (exp(x) + exp(-x))"""
    return m.tanh(x)


def relu(m: Arithmetic, x: Array) -> Array:
    """max(0, x)"""
    return m.where(x > 0, x, 0)


def hard_tanh(m: Arithmetic, x: Array) -> Array:
    """max(-1, min(1, x))"""
    return m.where(x > 1, 1, m.where(x < -1, -1, x))


def absolute(m: Arithmetic, x: Array) -> Array:
    """|x|"""
    return m.abs(x)


def silu(m: Arithmetic, x: Array) -> Array:
    """x sigmoid(x)"""
    return x * sigmoid(m, x)


def gelu(m: Arithmetic, x: Array) -> Array:
    """x Φ(x), with Φ the standard normal distribution function"""
    return x * (m.erfc(-x / m.sqrt(m.number(2))) / 2)


def gelu_tanh(m: Arithmetic, x: Array) -> Array:
    """x (1 + tanh(sqrt(2/π) (x + 0.044715 x³))) / 2"""
    inner = (x + x * x * x * (m.number(44715) / 10**6)) * m.sqrt(2 / m.pi)
    return x * sigmoid(m, 2 * inner)  # (1 + tanh z) / 2 = sigmoid(2z)


def maxout(m: Arithmetic, x: Array) -> Array:
    """the largest entry of the row"""
    return m.max(x)


def maxout_gradient(m: Arithmetic, w: Array, x: Array) -> Array:
    winners = m.where(x < m.max(x), 0, 1)
    return w * winners / m.sum(winners)
