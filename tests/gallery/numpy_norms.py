import numpy as np

from . import fails, passes, warns
from .numpy_probabilities import blocks, padded


def mean(x):
    return x.mean(-1, keepdims=True)


def norm(x):
    return np.sqrt((x * x).sum(-1, keepdims=True))


def running_mean(x):
    return np.cumsum(x, -1)[..., -1:] / x.shape[-1]


@fails("variance", "float32 float64", cause="mean(x²) - mean(x)²")
def variance_in_one_pass(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


@fails("variance", "float32", cause="mean(x²) - mean(x)²")
def variance_in_one_pass_clamped(x):
    return np.maximum((x * x).mean(-1) - x.mean(-1) ** 2, 0)


@fails("variance", "float32", cause="n - 1, not n")
def variance_unbiased(x):
    return ((x - mean(x)) ** 2).sum(-1) / max(x.shape[-1] - 1, 1)


@fails("variance", "float32", cause="from length 513")
def variance_averaged_over_blocks(x):
    return sum(block.var(-1) * block.shape[-1] for block in blocks(x, 512)) / x.shape[-1]


@fails("variance", "float32", cause="with 0 to a multiple of 4")
def variance_counting_the_padding(x):
    return ((padded(x, 4, 0) - mean(x)) ** 2).sum(-1) / x.shape[-1]


@warns("variance", "float32 float64")
def variance_in_two_passes(x):
    return x.var(-1)


@warns("variance", "float32")
def variance_summed_left_to_right(x):
    return running_mean((x - running_mean(x)) ** 2)[..., 0]


@warns("variance", "float32", max_length=1100)
def variance_by_welford(x):
    center = squares = np.zeros_like(x[..., 0])
    for count, entry in enumerate(np.moveaxis(x, -1, 0), 1):
        step = entry - center
        center = center + step / count
        squares = squares + step * (entry - center)
    return squares / x.shape[-1]


@warns("variance", "float32")
def variance_by_merging_blocks(x):
    count = center = squares = 0
    for block in blocks(x, 512):
        size, step = block.shape[-1], block.mean(-1) - center
        squares = squares + block.var(-1) * size + step**2 * (count * size / (count + size))
        count += size
        center = center + step * (size / count)
    return squares / count


@passes("variance", "float16")
def variance_upcast(x):
    return x.astype(np.float32).var(-1).astype(x.dtype)


@fails("l2_norm", "float16", cause="overflows")
def l2_norm_squaring_in_float16(x):
    return norm(x)[..., 0]


@fails("l2_norm", "float32", cause="adding 1e-12")
def l2_norm_with_epsilon(x):
    return np.sqrt((x * x).sum(-1) + 1e-12)


@fails("l2_norm", "float64", cause="unguarded")
def l2_norm_scaled_without_a_guard(x):
    scale = np.abs(x).max(-1, keepdims=True)
    return (scale * norm(x / scale))[..., 0]


@warns("l2_norm", "float32 float64")
def l2_norm_of_the_textbook(x):
    return norm(x)[..., 0]


@warns("l2_norm", "float32 float64")
def l2_norm_scaled(x):
    scale = np.abs(x).max(-1, keepdims=True)
    return (scale * norm(x / np.where(scale > 0, scale, 1)))[..., 0]


@fails("layer_norm", "float32", cause="std(x) + eps")
def layer_norm_with_epsilon_outside_the_root(x):
    return (x - mean(x)) / (x.std(-1, keepdims=True) + 1e-5)


@fails("layer_norm", "float32", cause="eps = 1e-06")
def layer_norm_with_another_epsilon(x):
    return (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)


@fails("layer_norm", "float32 float64", cause="mean(x²) - mean(x)²")
def layer_norm_in_one_pass(x):
    return (x - mean(x)) / np.sqrt(np.maximum(mean(x * x) - mean(x) ** 2, 0) + 1e-5)


@fails("layer_norm", "float32", cause="max(variance, eps)")
def layer_norm_with_epsilon_as_a_floor(x):
    return (x - mean(x)) / np.sqrt(np.maximum(x.var(-1, keepdims=True), 1e-5))


@fails("layer_norm", "float32", cause="the whole batch")
def layer_norm_over_the_whole_batch(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


@warns("layer_norm", "float32 float64")
def layer_norm_in_two_passes(x):
    return (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@warns("layer_norm", "float32")
def layer_norm_summed_left_to_right(x):
    centered = x - running_mean(x)
    return centered * (1 / np.sqrt(running_mean(centered**2) + 1e-5))


@warns("layer_norm", "float32", params={"eps": 1e-6})
def layer_norm_with_its_epsilon_declared(x):
    return (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)


@fails("rms_norm", "float32")
def rms_norm_dividing_by_the_padded_length(x):
    return x / np.sqrt(mean(padded(x, 8, 0) ** 2) + 1e-5)


@fails("rms_norm", "float32", cause="eps to the sum of squares")
def rms_norm_with_epsilon_on_the_sum(x):
    return x * x.shape[-1] ** 0.5 / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-5)


@fails("rms_norm", "float64", cause="even on ordinary")
def rms_norm_with_float32_statistics(x):
    return x / np.sqrt(mean(x.astype(np.float32) ** 2) + 1e-5)


@warns("rms_norm", "float32 float64")
def rms_norm_of_the_textbook(x):
    return x / np.sqrt(mean(x * x) + 1e-5)


@fails("clip_by_norm", "float32", cause="adding 1e-06 to a root")
def clip_with_epsilon(g, max_norm):
    return g * np.minimum(1, max_norm / (norm(g) + 1e-6))


@fails("clip_by_norm", "float32", cause="the whole batch")
def clip_by_the_norm_of_the_batch(g, max_norm):
    return g * max_norm / max(np.linalg.norm(g), max_norm)


@fails("clip_by_norm", "float32")
def clip_each_entry(g, max_norm):
    return np.clip(g, -max_norm, max_norm)


@fails("clip_by_norm", "float64", cause="g / norm(g)")
def clip_by_normalizing_first(g, max_norm):
    return g / norm(g) * np.minimum(norm(g), max_norm)


@warns("clip_by_norm", "float32 float64")
def clip_by_maximum(g, max_norm):
    return g * (max_norm / np.maximum(norm(g), max_norm))


@fails("mean_squared_error", "float32", cause="a² - 2ab + b²")
def mse_expanded(a, b):
    return (a * a - 2 * a * b + b * b).mean(-1)


@fails("mean_squared_error", "float32", cause="times the true")
def mse_halved(a, b):
    return 0.5 * ((a - b) ** 2).mean(-1)


@fails("mean_squared_error", "float32", cause="in place")
def mse_reusing_its_second_argument(a, b):
    b -= a
    return (b * b).mean(-1)


@warns("mean_squared_error", "float32")
def mse_by_dot_product(a, b):
    return np.einsum("...i,...i", a - b, a - b) / a.shape[-1]
