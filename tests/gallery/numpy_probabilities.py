import numpy as np

from . import fails, imprecise, passes, warns


def top(x):
    return x.max(-1, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)


def softmax(x):
    e = np.exp(x - top(x))
    return e / total(e)


def log_softmax(x):
    return x - top(x) - np.log(total(np.exp(x - top(x))))


def blocks(x, size):
    return [x[..., start : start + size] for start in range(0, x.shape[-1], size)]


def padded(x, multiple, value):
    widths = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % multiple)]
    return np.pad(x, widths, constant_values=value)


def at(x, labels):
    return np.take_along_axis(x, labels[..., None], -1)[..., 0]


@fails("softmax", "float64", cause="exp(x) / Σ exp(x)")
def softmax_unshifted(x):
    return np.exp(x) / total(np.exp(x))


@fails("softmax", "float32", cause="maximum of the whole batch")
def softmax_shifted_by_the_batch_maximum(x):
    e = np.exp(x - x.max())
    return e / total(e)


@fails("softmax", "float32", cause="exp(x - mean x)")
def softmax_shifted_by_the_mean(x):
    e = np.exp(x - x.mean(-1, keepdims=True))
    return e / total(e)


@fails("softmax", "float32", cause="the maximum from 0")
def softmax_with_maximum_starting_at_zero(x):
    e = np.exp(x - np.maximum(top(x), 0))
    return e / total(e)


@fails("softmax", "float32", cause="the maximum from -1e+09")
def softmax_with_maximum_starting_at_minus_1e9(x):
    e = np.exp(x - np.maximum(top(x), -1e9))
    return e / total(e)


@fails("softmax", "float64", cause="adding 1e-12 to a sum")
def softmax_with_epsilon(x):
    e = np.exp(x - top(x))
    return e / (total(e) + 1e-12)


@fails("softmax", "float32", cause="with 0 to a multiple of 32")
def softmax_padded_with_zeros(x):
    return softmax(padded(x, 32, 0))[..., : x.shape[-1]]


@fails("softmax", "float32", cause="with -10000 to a multiple of 32")
def softmax_padded_with_minus_10000(x):
    return softmax(padded(x, 32, -1e4))[..., : x.shape[-1]]


@fails("softmax", "float32", cause="from length 1,025")
def softmax_with_maximum_of_the_first_block(x):
    e = np.exp(x - top(x[..., :1024]))
    return e / total(e)


@fails("softmax", "float32", cause="from length 65,537")
def softmax_summing_65536_entries(x):
    e = np.exp(x - top(x))
    return e / total(e[..., :65536])


@fails("softmax", "float32", cause="in place")
def softmax_shifting_in_place(x):
    x -= top(x)
    return softmax(x)


@fails("softmax", "float32", cause="along axis 1")
def softmax_on_axis_one(x):
    e = np.exp(x - x.max(min(1, x.ndim - 1), keepdims=True))
    return e / e.sum(min(1, x.ndim - 1), keepdims=True)


@fails("softmax", "float16")
def softmax_with_float16_accumulator(x):
    e = np.exp(x - top(x))
    return e / np.cumsum(e, -1)[..., -1:]


@fails("softmax", "float32")
def softmax_with_dropout_left_on(x):
    keep = np.random.default_rng().random(x.shape) > 0.1
    return softmax(x) * keep / np.float32(0.9)


def online(x, start, *, rescale=True):
    high, mass = np.full_like(x[..., :1], start), 0
    for block in blocks(x, 256):
        new = np.maximum(high, top(block))
        mass = mass * (np.exp(high - new) if rescale else 1) + total(np.exp(block - new))
        high = new
    return np.exp(x - high) / mass


@fails("softmax", "float32", cause="masks")
def online_softmax_with_a_masked_first_block(x):
    return online(x, -np.inf)


@fails("softmax", "float32", cause="from length 257")
def online_softmax_without_rescaling(x):
    return online(x, np.finfo(x.dtype).min, rescale=False)


@passes("softmax", "float32 float64")
def online_softmax(x):
    return online(x, np.finfo(x.dtype).min)


@passes("softmax", "float32", masks=False)
def online_softmax_declared_without_masks(x):
    return online(x, -np.inf)


@passes("softmax", "float32")
def softmax_padded_with_minus_infinity(x):
    return softmax(padded(x, 32, -np.inf))[..., : x.shape[-1]]


@passes("softmax", "float32 float64")
def softmax_summed_left_to_right(x):
    e = np.exp(x - top(x))
    return e * (1 / np.cumsum(e, -1)[..., -1:])


@passes("softmax", "float32")
def softmax_in_base_two(x):
    e = np.exp2((x - top(x)) * 1.4426950408889634)
    return e / total(e)


@passes("softmax", "float16")
def softmax_upcast(x):
    return softmax(x.astype(np.float32)).astype(x.dtype)


@fails("log_softmax", "float32", cause="log(softmax(x))")
def log_of_softmax(x):
    return np.log(softmax(x))


@fails("log_softmax", "float32", cause="x - (max x + log")
def log_softmax_adding_the_maximum_back(x):
    return x - (top(x) + np.log(total(np.exp(x - top(x)))))


@fails("log_softmax", "float64")
def log_softmax_clamped_at_minus_100(x):
    return np.maximum(log_softmax(x), -100)


@imprecise("log_softmax", "float32 float64", cause="nearly 1")
def log_softmax_without_log1p(x):
    return log_softmax(x)


@fails("logsumexp", "float32", cause="log Σ exp(x),")
def logsumexp_unshifted(x):
    return np.log(np.exp(x).sum(-1))


@fails("logsumexp", "float32", cause="max x + log Σ")
def logsumexp_of_a_masked_row(x):
    return (top(x) + np.log(total(np.exp(x - top(x)))))[..., 0]


@fails("logsumexp", "float32")
def logsumexp_keeping_the_axis(x):
    return np.logaddexp.reduce(x, -1, keepdims=True)


@fails("logsumexp", "float64")
def logsumexp_dropping_every_tied_maximum(x):
    rest = np.where(x == top(x), 0, np.exp(x - top(x)))
    return x.max(-1) + np.log1p(rest.sum(-1))


@warns("logsumexp", "float32 float64")
def logsumexp_guarded(x):
    shift = np.where(np.isfinite(top(x)), top(x), 0)
    return (shift + np.log(total(np.exp(x - shift))))[..., 0]


@passes("logsumexp", "float32")
def logsumexp_by_folding_in_float64(x):
    return np.logaddexp.reduce(x.astype(float), -1).astype(x.dtype)


@fails("maxout", "float32", cause="the maximum from 0")
def maxout_starting_at_zero(x):
    return x.max(-1, initial=0)


@fails("maxout", "float32", cause="the maximum from 0")
def maxout_starting_at_the_smallest_normal(x):
    return x.max(-1, initial=np.finfo(x.dtype).tiny)


@fails("maxout", "float32", cause="blocks of 128")
def maxout_dropping_the_tail_block(x):
    return x[..., : x.shape[-1] // 128 * 128 or None].max(-1)


@passes("maxout", "float32 float64")
def maxout_by_sorting(x):
    return np.sort(x, -1)[..., -1]


@fails("cross_entropy", "float32")
def cross_entropy_with_epsilon(x, labels):
    return -np.log(at(softmax(x), labels) + 1e-9)


@fails("cross_entropy", "float32", cause="one_hot")
def cross_entropy_by_one_hot_product(x, labels):
    return -(log_softmax(x) * (np.arange(x.shape[-1]) == labels[..., None])).sum(-1)


@fails("cross_entropy", "float32", cause="length")
def cross_entropy_with_16_bit_labels(x, labels):
    return -at(log_softmax(x), labels.astype(np.int16))


@fails("cross_entropy", "float32", cause="even on ordinary")
def cross_entropy_ignoring_label_zero(x, labels):
    return np.where(labels == 0, 0, -at(log_softmax(x), labels))


@fails("cross_entropy", "float32")
def cross_entropy_averaged(x, labels):
    return -at(log_softmax(x), labels).mean()


@warns("cross_entropy", "float32 float64")
def cross_entropy_by_gathering(x, labels):
    return -at(log_softmax(x), labels)


@fails("entropy", "float32", cause="no guard at 0")
def entropy_unguarded(p):
    return -(p * np.log(p)).sum(-1)


@fails("entropy", "float64", cause="1e-12 inside a log")
def entropy_with_epsilon(p):
    return -(p * np.log(p + 1e-12)).sum(-1)


@fails("entropy", "float32", cause="times the true")
def entropy_in_bits(p):
    return -(p * np.log2(np.where(p > 0, p, 1))).sum(-1)


@fails("entropy", "float32", cause="at least 1e-07")
def entropy_of_clipped_probabilities(p):
    p = np.maximum(p, 1e-7)
    return -(p * np.log(p)).sum(-1)


@passes("entropy", "float32 float64")
def entropy_guarded(p):
    return -np.cumsum(p * np.log(np.where(p > 0, p, 1)), -1)[..., -1]


@fails("kl_divergence", "float32", cause="e = 1e-10")
def kl_with_epsilon(p, q):
    return (p * np.log((p + 1e-10) / (q + 1e-10))).sum(-1)


@fails("kl_divergence", "float32", cause="least probability")
def kl_adding_q_where_p_is_zero(p, q):
    return np.where(p > 0, p * np.log(p / q), q).sum(-1)


@fails("kl_divergence", "float64", cause="least probability")
def kl_skipping_zeros_of_q(p, q):
    return np.where((p > 0) & (q > 0), p * (np.log(p) - np.log(q)), 0).sum(-1)


@warns("kl_divergence", "float32 float64")
def kl_by_ratio(p, q):
    return np.where(p > 0, p * np.log(p / q), 0).sum(-1)


@warns("kl_divergence", "float32")
def kl_by_difference_of_logarithms(p, q):
    return np.where(p > 0, p * (np.log(p) - np.log(q)), 0).sum(-1)
