"""Functions written the way that low-level kernels are: blocks, lanes, bit tricks and shortcuts."""

import math

import numpy as np

from . import fails, passes, warns
from .numpy_elementwise import erfc, sigmoid
from .numpy_matrices import identity
from .numpy_norms import mean, norm
from .numpy_probabilities import at, blocks, log_softmax, padded, softmax, top, total


def lane_sum(x):
    lanes = padded(x, 32, 0).reshape(*x.shape[:-1], -1, 32)
    return total(np.cumsum(lanes, -2)[..., -1, :])


def fast_inverse_root(x, steps):
    y = (0x5F3759DF - (x.view(np.int32) >> 1)).view(np.float32)
    for _ in range(steps):
        y = y * (1.5 - 0.5 * x * y * y)
    return y


@fails("sigmoid", "float32", cause="x > 88")
def sigmoid_with_a_wrapping_exponent(x):
    whole = np.rint(-x.astype(float) / math.log(2))
    rest = np.exp(-x - whole * math.log(2)).astype(np.float32)
    return 1 / (1 + rest * ((whole.astype(np.int32) + 127) << 23).view(np.float32))


@fails("sigmoid", "float32")
def sigmoid_branching_on_the_first_entry(x):
    return 1 / (1 + np.exp(-x)) if x.flat[0] >= 0 else np.exp(x) / (1 + np.exp(x))


@fails("softplus", "float32", cause="x = 20")
def softplus_with_a_gap_between_branches(x):
    return np.select([x < -20, abs(x) < 20, x > 20], [np.exp(x), np.log1p(np.exp(x)), x])


@fails("softplus", "float32", cause="< x < -5")
def softplus_exponential_from_minus_five(x):
    return np.where(x < -5, np.exp(x), np.logaddexp(x, 0))


@passes("softplus", "float64")
def softplus_in_four_regimes(x):
    regimes = [np.exp(x), np.log1p(np.exp(x)), x + np.exp(-x)]
    return np.select([x <= -37, x <= 18, x <= 33.3], regimes, x)


@passes("tanh", "float32")
def tanh_saturating_at_nine(x):
    return np.tanh(np.clip(x, -9, 9))


@warns("gelu", "float32")
def gelu_cut_off_at_six(x):
    return np.where(x < -6, 0, 0.5 * x * erfc(-x / math.sqrt(2))).astype(x.dtype)


@fails("gelu", "float32", cause="< x < -4")
def gelu_cut_off_at_four(x):
    return np.where(x < -4, 0, 0.5 * x * erfc(-x / math.sqrt(2))).astype(x.dtype)


@warns("silu", "float32")
def silu_as_quotient(x):
    return x / (1 + np.exp(-x))


@fails("silu", "float32", cause="only for x < -")
def silu_from_tanh_clamped_too_early(x):
    return 0.5 * x * (1 + np.tanh(np.clip(x / 2, -7.9, 7.9)))


@fails("softmax", "float32")
def softmax_clamping_the_shifted_logits(x):
    e = np.exp(np.maximum(x - top(x), -15))
    return e / total(e)


@fails("softmax", "float32", cause="exp underflows")
def softmax_skipping_the_shift_for_small_maxima(x):
    e = np.exp(x - np.where(top(x) > 80, top(x), 0))
    return e / total(e)


@fails("softmax", "float32", cause="offset")
def softmax_scaling_before_the_shift(x):
    scaled = x * 1.4426950408889634
    e = np.exp2(scaled - top(scaled))
    return e / total(e)


@fails("softmax", "float32", cause="not a power of two")
def softmax_reducing_a_power_of_two(x):
    e = np.exp(x - top(x))
    whole = 1 << x.shape[-1].bit_length() - 1
    return e / total(e[..., :whole] if whole >= 512 else e)


@fails("softmax", "float32", cause="from row 1,024 on")
def softmax_on_a_grid_of_1024_rows(x):
    rows = x.reshape(-1, x.shape[-1])
    out = np.zeros_like(rows)
    out[:1024] = softmax(rows[:1024])
    return out.reshape(x.shape)


@fails("softmax", "float32", cause="lengths 33 to 64")
def softmax_with_a_wrong_kernel_for_64(x):
    e = np.exp(x - top(x))
    return e / total(e[..., :32] if 32 < x.shape[-1] <= 64 else e)


@passes("softmax", "float32")
def softmax_summed_in_lanes(x):
    e = np.exp(x - top(x))
    return e / lane_sum(e)


@passes("softmax", "float32")
def softmax_in_two_stages(x):
    parts = blocks(x, 2048)
    highs = [np.maximum(top(part), np.finfo(x.dtype).min) for part in parts]
    local = [np.exp(part - high) for part, high in zip(parts, highs, strict=True)]
    scaled = [e * np.exp(high - top(x)) for e, high in zip(local, highs, strict=True)]
    return np.concatenate(scaled, -1) / sum(map(total, scaled))


@passes("log_softmax", "float64")
def log_softmax_with_log1p(x):
    z = x - top(x)
    others = np.arange(x.shape[-1]) != x.argmax(-1, keepdims=True)
    return z - np.log1p(total(np.exp(z) * others))


@warns("logsumexp", "float32")
def logsumexp_of_blocks(x):
    def plain(x):
        shift = np.where(np.isfinite(top(x)), top(x), 0)
        return shift + np.log(total(np.exp(x - shift)))

    return plain(np.concatenate([plain(block) for block in blocks(x, 1024)], -1))[..., 0]


@fails("logsumexp", "float32")
def logsumexp_dropping_small_terms(x):
    shift = np.where(np.isfinite(top(x)), top(x), 0)
    return (shift + np.log(total(np.where(x - shift < -12, 0, np.exp(x - shift)))))[..., 0]


@fails("cross_entropy", "float32", cause="max x + log Σ")
def cross_entropy_adding_the_maximum_back(x, labels):
    return (top(x) + np.log(total(np.exp(x - top(x)))))[..., 0] - at(x, labels)


@fails("cross_entropy", "float32", cause="length")
def cross_entropy_losing_labels_at_block_edges(x, labels):
    picked = np.where((labels % 1024 > 0) | (labels == 0), at(x - top(x), labels), 0)
    return picked * -1 - top(log_softmax(x))[..., 0]


@fails("maxout", "float32", cause="length")
def maxout_skipping_the_last_of_each_block(x):
    return np.where(np.arange(x.shape[-1]) % 1024 == 1023, -np.inf, x).max(-1)


@fails("rms_norm", "float32")
def rms_norm_with_two_newton_steps(x):
    return x * fast_inverse_root(mean(x * x) + np.float32(1e-5), 2)


@warns("rms_norm", "float32")
def rms_norm_with_three_newton_steps(x):
    return x * fast_inverse_root(mean(x * x) + np.float32(1e-5), 3)


@warns("rms_norm", "float32")
def rms_norm_by_hypot(x):
    return x / np.hypot(norm(x) / x.shape[-1] ** 0.5, np.float32(1e-5**0.5))


@warns("layer_norm", "float32")
def layer_norm_as_scale_and_shift(x):
    scale = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * scale - mean(x) * scale


@fails("layer_norm", "float32")
def layer_norm_with_a_float16_mean(x):
    centered = x - mean(x).astype(np.float16)
    return centered / np.sqrt(mean(centered**2) + 1e-5)


@fails("layer_norm", "float32", cause="n - 1, not n")
def layer_norm_unbiased(x):
    centered = x - mean(x)
    return centered / np.sqrt(total(centered**2) / max(x.shape[-1] - 1, 1) + 1e-5)


@warns("variance", "float32")
def variance_by_corrected_two_passes(x):
    centered = x - mean(x)
    return np.maximum(mean(centered**2) - mean(centered) ** 2, 0)[..., 0]


@fails("variance", "float32")
def variance_in_one_float64_pass_from_float32_squares(x):
    wide = np.maximum((x * x).mean(-1, dtype=float) - x.mean(-1, dtype=float) ** 2, 0)
    return wide.astype(x.dtype)


@passes("l2_norm", "float32")
def l2_norm_by_folding_hypot(x):
    return np.hypot.reduce(np.abs(x), -1)


@passes("entropy", "float32")
def entropy_with_the_smallest_normal_as_a_floor(p):
    return -lane_sum(p * np.log(np.maximum(p, np.finfo(p.dtype).tiny)))[..., 0]


@fails("kl_divergence", "float32", cause="1e-30")
def kl_with_a_floor_under_q(p, q):
    return np.where(p > 0, p * np.log(p / np.maximum(q, 1e-30)), 0).sum(-1)


@warns("clip_by_norm", "float32")
def clip_by_branching(g, max_norm):
    return np.where(norm(g) > max_norm, g / norm(g) * max_norm, g)


@fails("clip_by_norm", "float32")
def clip_comparing_the_squared_norm(g, max_norm):
    return np.where(total(g * g) > max_norm, g / norm(g) * max_norm, g)


@warns("newton_step", "float64")
def newton_step_by_inverse(H, g):
    return -np.linalg.inv(H) @ g


@fails("newton_step", "float64")
def newton_step_saddle_free(H, g):
    values, vectors = np.linalg.eigh(H)
    return -vectors @ (vectors.T @ g / np.abs(values))


@fails("ridge", "float64", cause="even on ordinary")
def ridge_sparing_the_first_weight(X, y, penalty):
    stacked = np.vstack([X, penalty**0.5 * identity(X)[1:]])
    return np.linalg.lstsq(stacked, np.pad(y, (0, X.shape[1] - 1)))[0]


@warns("least_squares", "float64")
def least_squares_by_modified_gram_schmidt(X, y):
    rest, r = np.column_stack([X, y]), np.zeros((X.shape[1], X.shape[1] + 1))
    for j in range(X.shape[1]):
        direction = rest[:, j] / np.linalg.norm(rest[:, j])
        r[j, j:] = direction @ rest[:, j:]
        rest[:, j:] -= np.outer(direction, r[j, j:])
    return np.linalg.solve(r[:, :-1], r[:, -1])


@warns("stationary_distribution", "float64")
def stationary_from_the_null_space(T):
    vector = np.abs(np.linalg.svd(T - identity(T))[2][-1])
    return vector / vector.sum()


@fails("attention", "float32", cause="rows in k and v")
def attention_with_zero_padded_keys(q, k, v):
    if len(k) > 16:
        k, v = (padded(x.T, 16, 0).T for x in (k, v))
    return softmax(q @ k.T / q.shape[-1] ** 0.5) @ v


@fails("attention", "float32", cause="even on ordinary")
def attention_with_float16_weights(q, k, v):
    return softmax(q @ k.mT / q.shape[-1] ** 0.5).astype(np.float16) @ v


@fails("log_sigmoid", "float32", "vjp", cause="x < -88")
def log_sigmoid_backward_by_division(w, x):
    return w / sigmoid(x) * sigmoid(x) * sigmoid(-x)


@fails("relu", "float32", "vjp", cause="rounding the input to float16")
def relu_backward_through_float16(w, x):
    return w * (x.astype(np.float16) > 0)


@fails("maxout", "float32", "vjp", cause="from length 257")
def maxout_backward_with_an_8_bit_index(w, x):
    return w[..., None] * (np.arange(x.shape[-1]) == x.argmax(-1, keepdims=True).astype(np.uint8))


@warns("softplus", "float32", "vjp")
def softplus_backward_from_its_output(w, x):
    return w * (1 - np.exp(-np.logaddexp(x, 0)))
