import math

import numpy as np

from . import fails, imprecise, passes, warns

ROOT_2_OVER_PI = math.sqrt(2 / math.pi)
erf, erfc = (np.vectorize(f, otypes=[float]) for f in (math.erf, math.erfc))


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


@fails("sigmoid", "float32", cause="exp overflows")
def sigmoid_as_ratio(x):
    return np.exp(x) / (1 + np.exp(x))


@fails("sigmoid", "float32", cause="exp overflows")
def sigmoid_blending_branches_by_mask(x):
    return (x >= 0) / (1 + np.exp(-x)) + (x < 0) * np.exp(x) / (1 + np.exp(x))


@fails("sigmoid", "float32", cause="clamping the input to [-10, 10]")
def sigmoid_clipped_at_ten(x):
    return 1 / (1 + np.exp(-np.clip(x, -10, 10)))


@fails("sigmoid", "float64", cause="computing in float32")
def sigmoid_through_float32(x):
    return sigmoid(x.astype(np.float32)).astype(x.dtype)


@fails("sigmoid", "float32", cause="even on ordinary")
def sigmoid_from_table(x):
    knots = np.linspace(-20, 20, 1025)
    return np.interp(x, knots, sigmoid(knots)).astype(x.dtype)


@imprecise("sigmoid", "float32", cause="(1 + tanh(x / 2)) / 2")
def sigmoid_from_tanh(x):
    return 0.5 * (1 + np.tanh(x / 2))


@passes("sigmoid", "float32 float64")
def sigmoid_of_the_textbook(x):
    return 1 / (1 + np.exp(-x))


@passes("sigmoid", "float16 float64")
def sigmoid_by_sign(x):
    return sigmoid(x)


@fails("softplus", "float64", cause="exp overflows")
def softplus_of_the_textbook(x):
    return np.log(1 + np.exp(x))


@fails("softplus", "float32", cause="only for 8 < x <")
def softplus_linear_past_eight(x):
    return np.where(x > 8, x, np.log1p(np.exp(x)))


@fails("softplus", "float64", cause="only for 20 < x <")
def softplus_linear_past_twenty(x):
    return np.where(x > 20, x, np.log1p(np.exp(x)))


@passes("softplus", "float32")
def softplus_with_threshold_fit_for_float32(x):
    return np.where(x > 20, x, np.log1p(np.exp(x)))


@imprecise("softplus", "float32", cause="log(1 + exp(-|x|))")
def softplus_without_log1p(x):
    return np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x)))


@passes("softplus", "float16 float64")
def softplus_by_logaddexp(x):
    return np.logaddexp(x, 0)


@fails("log_sigmoid", "float32", cause="log(sigmoid(x))")
def log_of_sigmoid(x):
    return np.log(sigmoid(x))


@fails("log_sigmoid", "float64", cause="log(sigmoid(x) + 1e-12)")
def log_sigmoid_with_epsilon(x):
    return np.log(sigmoid(x) + 1e-12)


@passes("log_sigmoid", "float32")
def log_sigmoid_by_minimum(x):
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


@fails("tanh", "float32", cause="exp overflows")
def tanh_as_ratio(x):
    return (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x))


@fails("tanh", "float32", cause="and for 5 < x <")
def tanh_saturating_at_five(x):
    return np.where(np.abs(x) > 5, np.sign(x), np.tanh(x))


@fails("tanh", "float32", cause="< x < 0.15")
def tanh_series_used_too_far(x):
    return np.where(np.abs(x) < 0.15, x - x**3 / 3, np.tanh(x))


@imprecise("tanh", "float64", cause="2 sigmoid(2x) - 1")
def tanh_from_sigmoid(x):
    return 2 * sigmoid(2 * x) - 1


@passes("tanh", "float32 float64")
def tanh_by_expm1(x):
    small = np.expm1(-2 * np.abs(x))
    return np.sign(x) * -small / (2 + small)


@fails("relu", "float32", cause="in place")
def relu_in_place(x):
    x[x < 0] = 0
    return x


@fails("relu", "float16", cause="Each wrong result is inf")
def relu_as_average(x):
    return (x + np.abs(x)) / 2


@fails("relu", "float32", cause="only for x > 6")
def relu_capped_at_six(x):
    return np.clip(x, 0, 6)


@fails("relu", "float32", cause="from element 128 on")
def relu_skipping_the_vector_tail(x):
    out, whole = np.zeros(x.size, x.dtype), x.size // 8 * 8
    out[:whole] = np.maximum(x.ravel()[:whole], 0)
    return out.reshape(x.shape)


@fails("relu", "float32")
def relu_flattening(x):
    return np.array([max(entry, 0) for entry in x.ravel()], x.dtype)


@warns("relu", "float16 float32")
def relu_by_mask(x):
    return x * (x > 0)


@fails("hard_tanh", "float32", cause="wrong only for")
def hard_tanh_from_absolute_values(x):
    return (np.abs(x + 1) - np.abs(x - 1)) / 2


@passes("hard_tanh", "float64")
def hard_tanh_by_clip(x):
    return np.clip(x, -1, 1)


@fails("absolute", "float32", cause="< x < 0.00")
def absolute_smoothed(x):
    return np.sqrt(x * x + 1e-12)


@warns("absolute", "float32")
def absolute_as_root_of_square(x):
    return np.sqrt(x * x)


@fails("silu", "float32", cause="x exp(x) / (1 + exp(x))")
def silu_as_ratio(x):
    return x * np.exp(x) / (1 + np.exp(x))


@fails("silu", "float32", cause="only for x < -")
def silu_with_clipped_gate(x):
    return x * sigmoid(np.clip(x, -30, 30))


@passes("silu", "float64")
def silu_as_product(x):
    return x * sigmoid(x)


@fails("gelu", "float32", cause="gelu_tanh, not gelu")
def gelu_by_the_tanh_approximation(x):
    return 0.5 * x * (1 + np.tanh(ROOT_2_OVER_PI * (x + 0.044715 * x**3)))


@fails("gelu", "float64", cause="even on ordinary")
def gelu_with_truncated_root_of_two(x):
    return 0.5 * x * erfc(-x / 1.41421356)


@fails("gelu", "float16", cause="x sigmoid(1.702 x)")
def gelu_by_sigmoid(x):
    return x * sigmoid(1.702 * x)


@passes("gelu", "float64")
def gelu_by_erfc(x):
    return 0.5 * x * erfc(-x / math.sqrt(2))


@imprecise("gelu", "float64", cause="1 + erf")
def gelu_by_erf(x):
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


@fails("gelu_tanh", "float32", cause="even on ordinary")
def gelu_tanh_with_truncated_coefficient(x):
    return x * sigmoid(2 * ROOT_2_OVER_PI * (x + 0.0447 * x**3))


@fails("gelu_tanh", "float64", cause="even on ordinary")
def gelu_tanh_with_ten_digits(x):
    return x * sigmoid(2 * 0.7978845608 * (x + 0.044715 * x**3))


@passes("gelu_tanh", "float32")
def gelu_tanh_with_digits_enough_for_float32(x):
    return x * sigmoid(2 * 0.7978845608 * (x + 0.044715 * x**3))


@fails("binary_cross_entropy", "float32", cause="log(1 - p)")
def bce_from_probabilities(z, t):
    p = sigmoid(z)
    return -t * np.log(p) - (1 - t) * np.log(1 - p)


@fails("binary_cross_entropy", "float64", cause="clamped to within 1e-07")
def bce_with_clipped_probabilities(z, t):
    p = np.clip(sigmoid(z), 1e-7, 1 - 1e-7)
    return -t * np.log(p) - (1 - t) * np.log1p(-p)


@fails("binary_cross_entropy", "float32", cause="even on ordinary")
def bce_for_hard_targets_only(z, t):
    return np.logaddexp(0, np.where(t > 0.5, -z, z))


@warns("binary_cross_entropy", "float32 float64")
def bce_by_maximum(z, t):
    return np.maximum(z, 0) - z * t + np.log1p(np.exp(-np.abs(z)))


@passes("binary_cross_entropy", "float32")
def bce_by_two_softpluses(z, t):
    return t * np.logaddexp(0, -z) + (1 - t) * np.logaddexp(0, z)
