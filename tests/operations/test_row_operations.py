"""Row operations on hard inputs, against the textbook formulas in 7000-bit arithmetic.

That many bits hold any sum of products of three float64 numbers, so the formulas may cancel.
"""

import mpmath as mp
import numpy as np
import pytest

import reference

U, TINY, HUGE = 2.0**-53, 5e-324, np.finfo(float).max
exact = np.frompyfunc(mp.mpf, 1, 1)
EPS = mp.mpf(1e-5)
UPSTREAM = np.array([8.0, -7.0, 5.0])  # no entry is near the mean, where a gradient has a root


@pytest.fixture(autouse=True)
def precise():
    with mp.workprec(7000):
        yield


def call(name, *args):
    with np.errstate(all="raise"):
        return getattr(reference, name)(*args)


def assert_accurate(got, true, scale=None):
    """Within 16 roundings of each true entry, or of `scale`: no path here rounds more often."""
    assert np.shape(got) == np.shape(true)
    scales = np.broadcast_to(np.abs(true) if scale is None else scale, np.shape(true))
    for a, b, size in zip(np.ravel(got), np.ravel(true), scales.ravel(), strict=True):
        allowed = 16 * U * size + 2 * TINY if mp.isfinite(size) else 0
        assert a == float(b) or abs(a - b) <= allowed, (a, float(b))


def softmax(x):
    terms = np.array([mp.exp(d) if d > -9000 else mp.mpf(0) for d in x - max(x)])
    return terms / sum(terms)


def log_softmax(x):
    return x - max(x) + mp.log(max(softmax(x)))


def norm(x):
    return mp.sqrt(x @ x)


def centered(x):
    return x - sum(x) / len(x)


def rms_norm(x):
    return x / mp.sqrt(x @ x / len(x) + EPS)


def rms_norm_vjp(w, x):
    y = rms_norm(x)
    return (w - y * (w @ y) / len(x)) / mp.sqrt(x @ x / len(x) + EPS)


LOGITS = [
    [3.0],
    [1, 2, 4],
    [0, -45, -47],
    [-47, 0, -700],
    [0, -740, -1300],
    [1e15, 1e15 + 1, 1e15 - 40],
    [HUGE, HUGE, -HUGE],
    [-HUGE, -np.inf, -HUGE],
    [-np.inf, 2, -HUGE],
    [TINY, 0, -TINY],
]


@pytest.mark.parametrize("row", LOGITS, ids=str)
@pytest.mark.parametrize("size", [1.0, 1e-300, 2e307])
def test_softmax_family(row, size):
    upstream = size * UPSTREAM[: len(row)]
    x, w = exact(np.array(row, float)), exact(upstream)
    p = softmax(x)
    assert_accurate(call("softmax", row), p)
    assert_accurate(call("log_softmax", row), log_softmax(x))
    assert_accurate(call("logsumexp", row), max(x) - max(log_softmax(x)))
    assert_accurate(call("softmax_vjp", upstream, row), p * (w - p @ w))
    # w (1 - p) and p Σ(other w) can cancel, and the gradient has a true root where they do.
    terms = abs(w) * (1 - p) + p * abs(sum(w) - w)
    assert_accurate(call("log_softmax_vjp", upstream, row), w - p * sum(w), terms)
    assert_accurate(call("logsumexp_vjp", size, row), size * p)
    for label, onehot in enumerate(np.eye(len(row))):
        assert_accurate(call("cross_entropy", row, label), -log_softmax(x)[label])
        assert_accurate(call("cross_entropy_vjp", size, row, label), size * (p - onehot))


ROWS = [[3.0], [1, 4], [1, -2, 7], [1e15 + 1, 1e15 + 2, 1e15 + 6], [1e12, 1, -3], [0.1] * 3]


@pytest.mark.parametrize("row", ROWS, ids=str)
@pytest.mark.parametrize("twos", [-1074, -600, -140, 0, 90, 520, 973])
@pytest.mark.parametrize("size", [1.0, 1e-300, 2e307])
def test_sums_of_squares(row, twos, size):
    row = np.ldexp(row, twos)
    upstream = size * UPSTREAM[: len(row)]
    x, w, n = exact(row), exact(upstream), len(row)
    d = centered(x)
    assert_accurate(call("variance", row), d @ d / n)
    assert_accurate(call("variance_vjp", size, row), 2 * d * size / n)
    assert_accurate(call("l2_norm", row), norm(x))
    assert_accurate(call("rms_norm", row), rms_norm(x))
    assert_accurate(call("layer_norm", row), rms_norm(d))
    assert_accurate(call("rms_norm_vjp", upstream, row), rms_norm_vjp(w, x))
    # Centering the upstream mixes its entries, so the error is relative to the largest.
    through_layer_norm = rms_norm_vjp(centered(w), d)
    largest = max(abs(through_layer_norm))
    assert_accurate(call("layer_norm_vjp", upstream, row), through_layer_norm, largest)
    assert_accurate(call("mean_squared_error", row, upstream), (x - w) @ (x - w) / n)
    assert_accurate(call("mean_squared_error_vjp", size, row, upstream)[1], 2 * (w - x) * size / n)
    assert_accurate(call("mean_absolute_error", row, upstream), sum(abs(x - w)) / n)
    assert_accurate(call("l1_penalty", row, size), sum(abs(x)) * size)
    assert_accurate(call("l2_penalty", row, size), x @ x * size / 2)
    if row.any():
        assert_accurate(call("l2_norm_vjp", size, row), x / norm(x) * size)
        factor = min(1, size / norm(x))
        across = w - x * (x @ w) / (x @ x) if factor < 1 else w
        assert_accurate(call("clip_by_norm", row, size), x * factor)
        if n > 1:  # else the true 0 comes out of the oracle as rounding noise
            assert_accurate(call("clip_by_norm_vjp", upstream, row, size), across * factor)


def test_entries_far_below_the_largest_survive():
    assert_accurate(call("l2_norm_vjp", 1e300, [1e300, 1e-200]), [1e300, 1e-200])
    assert call("clip_by_norm", [1e300, TINY], HUGE).tolist() == [1e300, TINY]


def test_rows_of_zeros():
    zeros, w = np.zeros(2), np.array([3.0, 1.0])
    assert call("clip_by_norm_vjp", w, zeros, 0.5).tolist() == [3, 1]
    assert call("clip_by_norm", zeros, 0.5).tolist() == [0, 0]
    assert reference.rms_norm_vjp(w, zeros, eps=4).tolist() == [1.5, 0.5]
    assert reference.layer_norm_vjp(w, zeros + HUGE, eps=4).tolist() == [0.5, -0.5]


def test_clipping_starts_beyond_the_limit():
    assert call("clip_by_norm_vjp", [1, 1], [4, 0], 4).tolist() == [1, 1]
    assert call("clip_by_norm_vjp", [1, 1], [4, 0], 3).tolist() == [0, 0.75]


def test_one_large_upstream_entry_does_not_pollute_a_flat_row():
    n = 1000
    w, row = np.r_[1.0, np.zeros(n - 1)], np.ones(n)
    assert_accurate(call("softmax_vjp", w, row)[1], mp.mpf(-1) / n**2)
    assert_accurate(call("clip_by_norm_vjp", w, row, 1)[1], -(mp.mpf(n) ** -1.5))


def test_a_long_row_is_summed_pairwise_in_any_memory_order():
    columns = np.full((2**16, 2), 0.1)
    assert_accurate(call("l2_norm", columns.T), [mp.mpf(0.1) * 256] * 2)


def test_logsumexp_of_infinite_rows():
    rows = [[-np.inf, -np.inf], [np.inf, 1000], [np.inf, np.inf], [-np.inf, 2]]
    assert call("logsumexp", rows).tolist() == [-np.inf, np.inf, np.inf, 2]


@pytest.mark.parametrize("z", [-HUGE, -1300, -40, -1.5, -0.5, 0, TINY, 1e-9, 1e-7, 1, 40, HUGE])
@pytest.mark.parametrize("t", [0, 1e-300, 0.5, 0.875, 1])
def test_binary_cross_entropy(z, t):
    logits, target = np.array([mp.mpf(z), mp.mpf(0)]), mp.mpf(t)
    loss = -(log_softmax(logits) @ [target, 1 - target])
    assert_accurate(call("binary_cross_entropy", z, t), loss)
    gradient = 1e300 * (softmax(logits)[0] - target)
    assert_accurate(call("binary_cross_entropy_vjp", 1e300, z, t), gradient)


def test_binary_cross_entropy_of_infinite_logits():
    logits, targets = [-np.inf, -np.inf, np.inf, np.inf], [0, 1, 0, 1]
    assert call("binary_cross_entropy", logits, targets).tolist() == [0, np.inf, np.inf, 0]
    assert call("binary_cross_entropy_vjp", 1, logits, targets).tolist() == [0, -1, 1, 0]


DISTRIBUTIONS = [[0.5, 0.5], [0.5 + 2**-40, 0.5 - 2**-40], [1, TINY], [1e-305, 1], [0.125, 0.875]]


@pytest.mark.parametrize("p", DISTRIBUTIONS, ids=str)
@pytest.mark.parametrize("q", DISTRIBUTIONS, ids=str)
@mp.workprec(200)
def test_entropy_and_divergence(p, q):
    log, a, b = np.frompyfunc(mp.log, 1, 1), exact(np.array(p)), exact(np.array(q))
    assert_accurate(call("entropy", p), -(a @ log(a)))
    assert_accurate(call("entropy_vjp", 2, p), -2 * (log(a) + 1))
    assert_accurate(call("kl_divergence", p, q), a @ log(a / b), a @ abs(log(a / b)))
    in_p, in_q = call("kl_divergence_vjp", 1e-30, p, q)
    assert_accurate(in_p, 1e-30 * (log(a / b) + 1))
    assert_accurate(in_q, -1e-30 * a / b)


def test_divergence_at_zeros():
    p, q = [0, 0, 0.5, 0.5], [0, 0.5, 0, 0.5]
    assert call("kl_divergence", p, q) == np.inf
    assert call("kl_divergence", p, p) == 0
    in_p, in_q = call("kl_divergence_vjp", 2, p, q)
    assert in_p.tolist() == [np.inf, -np.inf, np.inf, 2]
    assert in_q.tolist() == [0, 0, -np.inf, -2]
    assert not np.any(call("kl_divergence_vjp", 0, p, q))


@pytest.mark.parametrize(
    "twos", [(0, 0, 0, 0), (900, -900, 900, -900), (-600, -600, 1000, 600), (600, 600, 0, 0)]
)
@pytest.mark.parametrize("sharpness", [1, 256])
def test_attention(twos, sharpness):
    # Small integers and d = 4 make the scores exact, so only the later roundings count.
    unscaled = (
        sharpness * np.array([[1.0, 2, 0, 1], [-2, 0, 0, 1]]),
        [[1.0, 0, 1, 0], [0, 2, 3, 1], [3, -4, 1, 0]],
        [[1.0, 2], [5, 3], [2, 9]],
        [[1.0, 3], [2, 1]],
    )
    floats = [np.ldexp(array, power) for array, power in zip(unscaled, twos, strict=True)]
    q, k, v, w = map(exact, floats)
    p = np.array([softmax(row) for row in q @ k.T / 2])
    s = p * (w @ v.T - (p * (w @ v.T)).sum(axis=1, keepdims=True)) / 2
    assert_accurate(call("attention", *floats[:3]), p @ v)
    gradients = call("attention_vjp", floats[3], *floats[:3])
    for got, (left, right) in zip(gradients, [(s, k), (s.T, q), (p.T, w)], strict=True):
        for got_row, row in zip(got, left, strict=True):
            assert_accurate(got_row, row @ right, max(abs(row) @ abs(right)))


def test_attention_finds_the_largest_of_scores_that_differ_by_hundreds_of_binades():
    keys = [[-1e300], [-3e-200], [-2e-200]]
    assert call("attention", [[1e300]], keys, [[1], [2], [3]]).tolist() == [[3]]


def test_a_constant_upstream_gives_layer_norm_no_gradient():
    assert not call("layer_norm_vjp", 0.1, [[1, -2, 7, 3], [1e9, 1, 2, 4]]).any()
