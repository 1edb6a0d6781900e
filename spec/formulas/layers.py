"""Layers with parameters, on a matrix with one example a row, and the loss that trains them."""

from spec.arithmetic import Arithmetic, Array, Condition
from spec.formulas import norms
from spec.formulas.activations import sigmoid, silu
from spec.formulas.probabilities import log_softmax, softmax


def column_sums(m: Arithmetic, x: Array) -> Array:
    return m.sum(x.T)[:, 0]


def linear(m: Arithmetic, x: Array, weight: Array, bias: Array) -> Array:
    """x weight' + bias"""
    return x @ weight.T + bias


def linear_gradient(
    m: Arithmetic, w: Array, x: Array, weight: Array, bias: Array
) -> tuple[Array, Array, Array]:
    return w @ weight, w.T @ x, column_sums(m, w)


def affine_rms_norm(m: Arithmetic, x: Array, weight: Array, bias: Array, *, eps: float) -> Array:
    """x / sqrt(mean(x²) + eps) · weight + bias"""
    return norms.rms_norm(m, x, eps=eps) * weight + bias


def affine_rms_norm_gradient(
    m: Arithmetic, w: Array, x: Array, weight: Array, bias: Array, *, eps: float
) -> tuple[Array, Array, Array]:
    in_x = norms.rms_norm_gradient(m, w * weight, x, eps=eps)
    return in_x, column_sums(m, w * norms.rms_norm(m, x, eps=eps)), column_sums(m, w)


def affine_layer_norm(m: Arithmetic, x: Array, weight: Array, bias: Array, *, eps: float) -> Array:
    """(x - mean x) / sqrt(variance(x) + eps) · weight + bias"""
    return norms.layer_norm(m, x, eps=eps) * weight + bias


def affine_layer_norm_gradient(
    m: Arithmetic, w: Array, x: Array, weight: Array, bias: Array, *, eps: float
) -> tuple[Array, Array, Array]:
    in_x = norms.layer_norm_gradient(m, w * weight, x, eps=eps)
    return in_x, column_sums(m, w * norms.layer_norm(m, x, eps=eps)), column_sums(m, w)


def merged_moments(
    m: Arithmetic, first: tuple[int, Array, Array], second: tuple[int, Array, Array]
) -> tuple[int, Array, Array]:
    """The count, the mean and the sum of squared deviations of a row, from those of two parts."""
    (a, mean_a, squares_a), (b, mean_b, squares_b) = first, second
    gap = mean_b - mean_a
    return a + b, mean_a + gap * b / (a + b), squares_a + squares_b + gap * gap * a * b / (a + b)


def swiglu(m: Arithmetic, gate: Array, up: Array) -> Array:
    """gate sigmoid(gate) up"""
    return silu(m, gate) * up


def swiglu_gradient(m: Arithmetic, w: Array, gate: Array, up: Array) -> tuple[Array, Array]:
    return w * up * sigmoid(m, gate) * (1 + gate * sigmoid(m, -gate)), w * silu(m, gate)


def smoothed_cross_entropy(
    m: Arithmetic, logits: Array, labels: Condition, kept: Array, *, smoothing: float
) -> Array:
    """-(1 - s) log p[label] - s mean(log p) in each row that is kept, for p = softmax(logits)"""
    log_p = log_softmax(m, logits)
    return -kept * ((1 - smoothing) * m.sum(m.where(labels, log_p, 0)) + smoothing * m.mean(log_p))


def smoothed_cross_entropy_gradient(
    m: Arithmetic, w: Array, logits: Array, labels: Condition, kept: Array, *, smoothing: float
) -> Array:
    targets = m.where(labels, 1 - smoothing, 0) + smoothing / logits.shape[-1]
    return w * kept * (softmax(m, logits) - targets)
