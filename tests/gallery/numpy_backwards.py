"""Hand-written vector-Jacobian products."""

import numpy as np

from . import fails, imprecise, passes, warns
from .numpy_elementwise import ROOT_2_OVER_PI, sigmoid
from .numpy_norms import mean, norm
from .numpy_probabilities import softmax, top, total


def one_hot(x, labels):
    return (np.arange(x.shape[-1]) == labels[..., None]).astype(x.dtype)


def standardized(x):
    scale = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - mean(x)) * scale, scale


@fails("sigmoid", "float32", "vjp", cause="ignoring the upstream")
def sigmoid_ignoring_the_upstream(w, x):
    return sigmoid(x) * sigmoid(-x)


@fails("sigmoid", "float32", "vjp", cause="exp overflows")
def sigmoid_by_the_quotient_rule(w, x):
    return w * np.exp(-x) / (1 + np.exp(-x)) ** 2


@imprecise("sigmoid", "float32", "vjp", cause="y (1 - y)")
def sigmoid_from_its_output(w, x):
    return w * sigmoid(x) * (1 - sigmoid(x))


@passes("sigmoid", "float64", "vjp")
def sigmoid_symmetric(w, x):
    return w * sigmoid(x) * sigmoid(-x)


@fails("tanh", "float32", "vjp", cause="even on ordinary")
def tanh_taking_its_input_for_its_output(w, x):
    return w * (1 - x * x)


@fails("relu", "float32", "vjp", cause="in place")
def relu_masking_the_upstream_in_place(w, x):
    w[x <= 0] = 0
    return w


@fails("relu", "float32", "vjp", cause="negative part of the upstream")
def relu_guided(w, x):
    return np.maximum(w, 0) * (x > 0)


@passes("relu", "float32", "vjp")
def relu_with_slope_one_half_at_zero(w, x):
    return w * np.heaviside(x, 0.5).astype(x.dtype)


@fails("absolute", "float64", "vjp", cause="only for x = 0")
def absolute_by_division(w, x):
    return w * (x / np.abs(x))


@fails("hard_tanh", "float32", "vjp", cause="even on ordinary")
def hard_tanh_straight_through(w, x):
    return w.copy()


@passes("hard_tanh", "float16", "vjp")
def hard_tanh_closed_interval(w, x):
    return w * (np.abs(x) <= 1)


@passes("silu", "float32", "vjp")
def silu_by_the_product_rule(w, x):
    return w * (sigmoid(x) * (1 + x * sigmoid(-x)))


@fails("gelu_tanh", "float32", "vjp", cause="even on ordinary")
def gelu_tanh_missing_the_factor_three(w, x):
    t = np.tanh(ROOT_2_OVER_PI * (x + 0.044715 * x**3))
    return w * 0.5 * (1 + t + x * (1 - t * t) * ROOT_2_OVER_PI * (1 + 0.044715 * x * x))


@warns("gelu_tanh", "float32", "vjp")
def gelu_tanh_by_the_chain_rule(w, x):
    t = np.tanh(ROOT_2_OVER_PI * (x + 0.044715 * x**3))
    return w * 0.5 * (1 + t + x * (1 - t * t) * ROOT_2_OVER_PI * (1 + 0.134145 * x * x))


@passes("binary_cross_entropy", "float32", "vjp")
def bce_as_difference(w, z, t):
    return w * (sigmoid(z) - t)


@fails("softmax", "float32", "vjp", cause="diagonal alone")
def softmax_diagonal_only(w, x):
    return w * softmax(x) * (1 - softmax(x))


@fails("softmax", "float32", "vjp", cause="other rows")
def softmax_with_the_first_upstream_row(w, x):
    w, p = w.reshape(-1, w.shape[-1])[0], softmax(x)
    return p * (w - total(p * w))


@passes("softmax", "float32 float64", "vjp")
def softmax_of_the_textbook(w, x):
    p = softmax(x)
    return p * (w - total(p * w))


@fails("log_softmax", "float32", "vjp", cause="batch")
def log_softmax_summing_over_the_batch(w, x):
    return w - softmax(x) * w.sum()


@passes("log_softmax", "float32", "vjp")
def log_softmax_of_the_textbook(w, x):
    return w - softmax(x) * total(w)


@fails("logsumexp", "float32", "vjp", cause="exp(x - logsumexp(x))")
def logsumexp_from_its_rounded_result(w, x):
    return w[..., None] * np.exp(x - (top(x) + np.log(total(np.exp(x - top(x))))))


@passes("logsumexp", "float32", "vjp")
def logsumexp_by_softmax(w, x):
    return w[..., None] * softmax(x)


@fails("maxout", "float32", "vjp")
def maxout_paying_every_tie_in_full(w, x):
    return w[..., None] * (x == top(x))


@passes("maxout", "float32", "vjp")
def maxout_paying_the_first(w, x):
    return w[..., None] * one_hot(x, x.argmax(-1))


@fails("cross_entropy", "float32", "vjp", cause="other rows")
def cross_entropy_with_the_mean_upstream(w, x, labels):
    return w.mean() * (softmax(x) - one_hot(x, labels))


@imprecise("cross_entropy", "float64", "vjp")
def cross_entropy_subtracting_one(w, x, labels):
    return w[..., None] * (softmax(x) - one_hot(x, labels))


@fails("layer_norm", "float32", "vjp", cause="second sum or mean as a constant")
def layer_norm_with_constant_variance(w, x):
    return (w - mean(w)) * standardized(x)[1]


@warns("layer_norm", "float32 float64", "vjp")
def layer_norm_fused(w, x):
    y, scale = standardized(x)
    return scale * (w - mean(w) - y * mean(w * y))


@fails("rms_norm", "float32", "vjp", cause="scaled up")
def rms_norm_forgetting_epsilon_in_the_projection(w, x):
    squares = mean(x * x)
    return (w - x * mean(w * x) / np.maximum(squares, 1e-30)) / np.sqrt(squares + 1e-5)


@warns("rms_norm", "float32", "vjp")
def rms_norm_fused(w, x):
    scale = 1 / np.sqrt(mean(x * x) + 1e-5)
    return scale * (w - x * scale * mean(w * x * scale))


@warns("variance", "float32", "vjp")
def variance_of_the_textbook(w, x):
    return w[..., None] * 2 * (x - mean(x)) / x.shape[-1]


@fails("l2_norm", "float32", "vjp", cause="divides by 0")
def l2_norm_unguarded(w, x):
    return w[..., None] * (x / norm(x))


@fails("clip_by_norm", "float32", "vjp", cause="as a constant")
def clip_with_a_constant_factor(w, g, max_norm):
    return w * (max_norm / np.maximum(norm(g), max_norm))


@fails("mean_squared_error", "float32", "vjp", cause="wrong for b, and right for a")
def mse_with_one_sign_for_both(w, a, b):
    slope = w[..., None] * 2 * (a - b) / a.shape[-1]
    return slope, slope


@fails("entropy", "float64", "vjp", cause="even on ordinary")
def entropy_missing_the_one(w, p):
    return -w[..., None] * np.log(p)


def attention_backward(w, q, k, v, key_scale):
    scale = q.shape[-1] ** -0.5
    p = softmax(q @ k.mT * scale)
    in_scores = p * (w @ v.mT - total(w * (p @ v)))
    return in_scores @ k * scale, in_scores.mT @ q * key_scale, p.mT @ w


@fails("attention", "float32", "vjp", cause="wrong for k, and right for q and v")
def attention_not_scaling_the_keys_gradient(w, q, k, v):
    return attention_backward(w, q, k, v, 1)


@warns("attention", "float32", "vjp")
def attention_as_flash_attention_does(w, q, k, v):
    return attention_backward(w, q, k, v, q.shape[-1] ** -0.5)
