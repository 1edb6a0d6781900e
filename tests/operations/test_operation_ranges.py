"""Every value and gradient against its formula in Arb, on random inputs of a dtype's whole range.

A result must be the rounding to its dtype of a number that is stable in float64: no further from
the truth than 16 roundings of the result and of each input, the upstream included, can move it.
"""

import numpy as np
import pytest

import reference
from spec.formulas import activations, layers, norms, probabilities, transformer
from verify.dtypes import DTYPES
from verify.oracle import reverse
from verify.oracle.arb import ARB, certified
from verify.oracle.arithmetics import FLOATS

U, TINY = 2.0**-53, 5e-324
TRIES = 50

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def more_precision(monkeypatch):
    """Attention's gradient multiplies up to five of the largest floats, and may cancel them all."""
    monkeypatch.setattr("verify.oracle.arb.PRECISIONS", (128, 1280, 10_240))


def rbf(m, x, center, width):
    return m.exp(-m.sum((x - center) * (x - center)) / (width * width))


def gaussian_nll(m, mean, targets, variance):
    return ((mean - targets) * (mean - targets) / variance + m.log(variance * 2 * m.pi)) / 2


FORMULAS = {
    **vars(activations),
    **vars(probabilities),
    **vars(norms),
    **vars(transformer),
    "swiglu": layers.swiglu,
    "linear": layers.linear,
    "linear_gradient": layers.linear_gradient,
    "rbf": rbf,
    "gaussian_nll": gaussian_nll,
    "mean_absolute_error": lambda m, a, b: m.mean(m.abs(a - b)),
    "l1_penalty": lambda m, weights, strength: m.sum(m.abs(weights)) * strength,
    "l2_penalty": lambda m, weights, strength: m.sum(weights * weights) * strength / 2,
}
ELEMENTWISE = "sigmoid log_sigmoid softplus tanh relu hard_tanh absolute silu gelu gelu_tanh"
ROWS = "softmax log_softmax logsumexp maxout variance l2_norm layer_norm rms_norm"
KINDS = {
    **dict.fromkeys(f"{ELEMENTWISE} {ROWS}".split(), "real"),
    "binary_cross_entropy": "real unit",
    "cross_entropy": "real label",
    "entropy": "distribution",
    "kl_divergence": "distribution distribution",
    "clip_by_norm": "real scalar",
    "mean_squared_error": "real real",
    "mean_absolute_error": "real real",
    "attention": "matrix matrix matrix",
    "swiglu": "real real",
    "linear": "matrix matrix real",
    "rbf": "real real scalar",
    "gaussian_nll": "real real positive",
    "l1_penalty": "real scalar",
    "l2_penalty": "real scalar",
}


def reals(rng, dtype, shape):
    """Moderate numbers, tails of exponentials, one random scale, an offset, or every scale."""
    low, high = np.log2([dtype.smallest_subnormal, dtype.largest])
    noise = rng.uniform(-1, 1, shape)
    anywhere = np.exp2(rng.uniform(low, high - 1, shape))
    choices = (
        4 * noise,
        2 ** rng.uniform(3, 11) * noise,
        anywhere.flat[0] * noise,
        anywhere.flat[0] * (1 + 64 * dtype.unit_roundoff * noise),
        anywhere * np.sign(noise),
        dtype.largest * noise,
    )
    values = dtype.round(choices[rng.integers(len(choices))])
    return np.where(values == 0, dtype.smallest_subnormal, values)  # 0 is a kink of several


def draw(kind, rng, dtype, n):
    if kind == "label":
        return int(rng.integers(n))
    values = reals(rng, dtype, (n, n) if kind == "matrix" else n)
    if kind == "scalar":
        return float(abs(values[0]))
    if kind == "positive":
        values = abs(values)
    elif kind in ("unit", "distribution"):
        values = abs(values) / abs(values).max()
        values = np.maximum(values / values.sum(), dtype.smallest_subnormal)
    return values.astype(dtype.numpy)


def true_results(name, w, *args, gradients):
    options = {"eps": 1e-5} if name in ("layer_norm", "rms_norm") else {}
    formula = FORMULAS[name]
    if f"{name}_gradient" in FORMULAS:
        slopes = FORMULAS[f"{name}_gradient"](ARB, w, *args, **options)
    else:
        slopes = reverse.gradients(ARB, formula, w, args, gradients)
    return np.concatenate([formula(ARB, *args, **options), *slopes], axis=None)


def truth_and_movement(name, inputs, gradients):
    """The true results, and the sum of their changes when each input moves by one rounding."""

    def evaluate(_):
        balls = [
            np.arange(len(inputs[1])) == x if isinstance(x, int) else ARB.array(np.atleast_1d(x))
            for x in inputs
        ]
        true = true_results(name, *balls, gradients=gradients)
        movement = 0
        for array in (array for array in balls if array.dtype == object):
            for index, entry in np.ndenumerate(array.copy()):
                array[index] = entry - entry * U
                movement = movement + abs(true_results(name, *balls, gradients=gradients) - true)
                array[index] = entry
        return np.concatenate([true, movement])[None]

    rounded, _ = certified(evaluate, 1, TINY)
    return np.split(rounded[0], 2)


def assert_rounding_of(got, true, error, dtype):
    """`got` is the rounding of a number within `error` of the truth."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.name == "bfloat16":  # ml_dtypes rounds through float32
            error = error + np.maximum(2.0**-24 * abs(true), 2.0**-150)
        within = (dtype.round(true - error) <= got) & (got <= dtype.round(true + error))
    wrong = ~(within | (got == true))
    assert not wrong.any(), (got[wrong], true[wrong])


def assert_stable(name, upstream, args, dtype):
    slopes = getattr(reference, f"{name}_vjp")(upstream, *args)
    slopes = slopes if isinstance(slopes, tuple) else (slopes,)
    parts = (getattr(reference, name)(*args), *slopes)
    got = np.concatenate([np.ravel(part) for part in parts]).astype(np.float64)
    true, movement = truth_and_movement(name, [upstream, *args], len(slopes))
    with np.errstate(over="ignore"):
        assert_rounding_of(got, true, 16 * (U * abs(true) + movement) + 2 * TINY, dtype)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
@pytest.mark.parametrize("name", KINDS)
def test_stable_over_the_whole_range(name, dtype):
    rng = np.random.default_rng(0)
    for _ in range(TRIES):
        n = int(rng.integers(1, 3 if name in ("attention", "linear") else 5))
        args = [draw(kind, rng, dtype, n) for kind in KINDS[name].split()]
        shape = getattr(reference, name)(*args).shape
        upstream = reals(rng, dtype, shape or 1).astype(dtype.numpy).reshape(shape)
        assert_stable(name, upstream, args, dtype)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize(
    ("upstream", "x"),
    [
        ([1, 1e-30], [1e-12, 1e-12]),  # eps makes up nearly all of the divisor
        ([1, 2, -4, 3], [1e-9, -1e30, 1e7, 5]),  # an outlier
        ([1e-4, 2e-3, 7e20], [5e-4, 1e-20, -3e7]),  # the upstream has one too
        ([1, 3], [1e8, 1.7e-8]),  # centering leaves the pair lopsided
    ],
)
def test_small_entries_of_a_normalization_gradient_keep_their_digits(name, upstream, x):
    assert_stable(name, np.array(upstream, float), [np.array(x)], DTYPES["float64"])


@pytest.mark.parametrize("dtype", [DTYPES["float16"], DTYPES["bfloat16"]], ids=lambda d: d.name)
@pytest.mark.parametrize("name", ELEMENTWISE.split())
def test_every_finite_16_bit_input(name, dtype):
    infinity = int(np.array(np.inf, dtype.numpy).view(np.uint16))
    positive = np.arange(infinity, dtype=np.uint16).view(dtype.numpy)
    x = np.concatenate([positive, -positive])
    true = FORMULAS[name](FLOATS, x.astype(np.float64))
    # Both sides work in float64. No exponent of a result that is not 0 in 16 bits passes 100,
    # and it is rounded at most eight times.
    error = 2 * 8 * 100 * U * abs(true)
    assert_rounding_of(getattr(reference, name)(x).astype(np.float64), true, error, dtype)
