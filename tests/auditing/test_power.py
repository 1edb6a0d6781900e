"""`assert_accurate` never passes garbage, and says so where it cannot tell."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

import verify
from verify import Domain, Layout
from verify.dtypes import DTYPES
from verify.grading.long_rows import LONGEST_HELD
from verify.judging.power import COARSE


def cast(x, dtype):
    return np.asarray(x, np.float64).astype(DTYPES[dtype].numpy)


def normal(shape, dtype, offset=0.0, seed=0):
    return cast(np.random.default_rng(seed).standard_normal(shape) + offset, dtype)


def truth(name, args):
    wide = [x if isinstance(x, float) or x.dtype.kind == "i" else x.astype(float) for x in args]
    operation = verify.OPERATIONS[name]
    return np.asarray(operation.reference(*wide, **operation.parameters))


def outcome(name, args, result, **options):
    try:
        return verify.assert_accurate(name, args, result, **options).verdict
    except AssertionError:
        return "fail"
    except verify.UsageError as error:
        return "cannot judge" if "rounding could explain" in str(error) else error


def ordinary(operation, dtype, size):
    rng = np.random.default_rng(size)
    if operation.name == "attention":
        return list(normal((3, size // 16, 64), dtype))
    if operation.problems:
        X = rng.standard_normal((size, 8))
        y = X @ rng.standard_normal(8) + rng.standard_normal(size)
        T = rng.multinomial(256, np.full(size // 64, 64 / size), size // 64).T / 256
        problems = {
            "least_squares": [X, y],
            "ridge": [X, y, 0.5],
            "newton_step": [(X.T @ X + (X.T @ X).T) / size, y[:8]],
            "pca_variances": [X],
            "stationary_distribution": [T],
        }
        return [x if isinstance(x, float) else cast(x, dtype) for x in problems[operation.name]]
    shape = (2, size)

    def argument(domain):
        x = rng.standard_normal(shape)
        return {
            Domain.SCALAR: lambda: 1.0,
            Domain.LABEL: lambda: rng.integers(size, size=2),
            Domain.UNIT: lambda: cast(rng.random(shape), dtype),
            Domain.DISTRIBUTION: lambda: cast(np.exp(x) / np.exp(x).sum(1, keepdims=True), dtype),
        }.get(domain, lambda: cast(x, dtype))()

    return list(map(argument, operation.domains))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", verify.OPERATIONS)
def test_on_ordinary_data_the_truth_passes_and_garbage_never_does(name, dtype):
    operation = verify.OPERATIONS[name]
    sizes = {Layout.ELEMENTWISE: [64], Layout.MATRIX: [256, 2048]}
    for size in sizes.get(operation.layout, [768, 50257]):
        args = ordinary(operation, dtype, size)
        true = truth(name, args)
        assert outcome(name, args, cast(true, dtype)) == "pass"
        for factor in 0, np.nan:
            assert outcome(name, args, cast(true * factor, dtype)) == "fail"
        factor = 1.1 if DTYPES[dtype].bits == 16 else 1.001
        assert outcome(name, args, cast(true * factor, dtype)) in ("fail", "cannot judge")


def people():
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(20, 70, 500), rng.normal(5e4, 2e4, 500), np.ones(500)]
    return [cast(X, "float32"), cast(X @ [0.5, 1e-4, 3] + rng.standard_normal(500), "float32")]


@pytest.mark.parametrize(
    ("name", "dtype", "args", "factors"),
    [
        ("attention", "bfloat16", lambda d: list(normal((3, 128, 128), d)), [0, 0.5, 0.97]),
        ("layer_norm", "bfloat16", lambda d: [normal((4, 768), d, 50)], [0, 0.5]),
        ("variance", "bfloat16", lambda d: [normal((4, 768), d, 50)], [0, 0.5]),
        ("l2_norm", "float32", lambda d: [normal(10**6, d)], [1.05, 1.001]),
        ("l2_norm", "float32", lambda d: [normal(2 * 10**7, d)], [0]),
        ("l2_norm", "float32", lambda d: [cast([1e13, 1], d)], [np.nan, np.inf, 1.001]),
        ("least_squares", "float32", lambda d: people(), [np.nan, 0, [1, 2, 1]]),
        ("ridge", "float32", lambda d: [*people(), 1.0], [np.nan]),
        ("entropy", "float16", lambda d: [cast(np.full(50000, 2e-5), d)], [np.nan, 0]),
    ],
)
def test_what_a_worst_case_bound_would_allow_fails(name, dtype, args, factors):
    args = args(dtype)
    true = truth(name, args)
    assert outcome(name, args, cast(true, dtype)) == "pass"
    for factor in factors:
        assert outcome(name, args, cast(true * factor, dtype)) == "fail"


def test_a_sum_in_order_is_sound_only_up_to_a_length():
    def in_order(length):
        x = np.full((length, 2), 777, np.float32)
        return outcome("variance", [x.T], x.var(axis=0))

    assert list(map(in_order, (2**17, 2**18, 300_000))) == ["pass", "fail", "fail"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("sharpness", [1, 3, 10])
def test_attention_that_rounds_every_step_passes(dtype, sharpness):
    def r(x):
        return DTYPES[dtype].round(x)

    q, k, v = r(normal((3, 192, 96), "float64") * np.c_[[sharpness, 1, 1]][:, None])
    scores = r(r(q * 96**-0.5) @ k.T)
    weights = r(np.exp(r(scores - scores.max(axis=1, keepdims=True))))
    result = r(r(weights / r(weights.sum(axis=1, keepdims=True))) @ v)
    assert outcome("attention", [q, k, v], result, dtype=dtype) == "pass"


def test_a_logarithm_of_a_rounded_quotient_passes():
    p, q = np.float16([[[0, 1]], [[0.0674, 0.9326]]])
    assert outcome("kl_divergence", [p, q], np.log(p[:, 1] / q[:, 1])) == "pass"


def test_a_backward_pass_that_kept_its_mean_in_16_bits_does_not_fail():
    def backward(w, x):
        x, w = x.astype(float), w.astype(float)
        divisor = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        y = (x - DTYPES["float16"].round(x.mean(-1, keepdims=True))) / divisor
        centered = w - w.mean(-1, keepdims=True)
        return cast((centered - y * (w * y).mean(-1, keepdims=True)) / divisor, "float16")

    options = {"dtypes": "float16", "checks": "gradient", "range": (-100, 100), "max_length": 4}
    report = verify.audit("layer_norm", np.copy, vjp=backward, **options)
    assert report.verdict != "fail"


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "l2_norm", "variance"])
def test_an_error_that_one_row_may_have_fails_in_every_row(name):
    x = normal((64, 1024), "bfloat16")
    result = cast(truth(name, [x]) * 1.022, "bfloat16")
    assert outcome(name, [x[:1]], result[:1]) == "pass"
    assert outcome(name, [x], result) == "fail"


def test_a_small_divergence_is_told_from_its_reverse():
    logits = normal((2, 4, 32000), "float64") * [[[1]], [[0.1]]]
    p, q = cast(truth("softmax", [logits.cumsum(axis=0)]), "float32")
    assert outcome("kl_divergence", [p, q], np.sum(p * np.log(p / q), axis=-1)) == "pass"
    assert outcome("kl_divergence", [p, q], np.sum(q * np.log(q / p), axis=-1)) == "fail"


HOPELESS = cast([[256, 258, 256, 256]], "bfloat16")


def test_where_rounding_could_explain_anything_nothing_is_judged():
    for result in 0, 0.75, 1.5:
        assert outcome("variance", [HOPELESS], cast([result], "bfloat16")) == "cannot judge"


def test_a_result_that_only_warns_everywhere_is_no_pass():
    x = np.float32([-30, -40])
    assert outcome("sigmoid", [x], np.zeros(2, np.float32)) == "cannot judge"
    assert outcome("sigmoid", [x], np.zeros(2, np.float32), strict=True) == "fail"
    assert outcome("sigmoid", [x], np.exp(x)) == "pass"


def test_rows_that_show_nothing_are_not_counted():
    x = np.vstack([HOPELESS, normal((2, 4), "bfloat16")])
    report = verify.assert_accurate("variance", [x], cast(truth("variance", [x]), "bfloat16"))
    assert report.judged == 2


def test_hypothesis_discards_an_example_that_cannot_be_judged():
    def run(rows):
        @settings(max_examples=5, database=None)
        @given(st.sampled_from(rows))
        def test(x):
            verify.assert_accurate("variance", [x], cast(truth("variance", [x]), "bfloat16"))

        test()

    run([HOPELESS, normal((1, 4), "bfloat16")])
    with pytest.raises(Unsatisfiable):
        run([HOPELESS])


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [("attention", "bfloat16", (3, 64, 32)), ("rms_norm", "float32", (1, 2, 20000))],
)
def test_the_stated_resolution_is_caught(name, dtype, shape):
    args = list(normal(shape, dtype))
    true = truth(name, args)
    (section,) = verify.assert_accurate(name, args, true, dtype=dtype).sections
    assert section.resolution < COARSE[DTYPES[dtype].bits]
    assert outcome(name, args, true * (1 + 1.1 * section.resolution), dtype=dtype) == "fail"


@pytest.mark.parametrize("name", [n for n, op in verify.OPERATIONS.items() if op.acts_on_rows])
def test_rows_too_long_to_hold_are_judged_to_their_end(name):
    args = ordinary(verify.OPERATIONS[name], "float32", LONGEST_HELD + 5)
    result = cast(truth(name, args), "float32")
    assert outcome(name, args, result) == "pass"
    result.flat[-1] += np.abs(result).max() / 64
    with pytest.raises(AssertionError, match=rf"at \[1(, {LONGEST_HELD + 4})?\]"):
        verify.assert_accurate(name, args, result)


@pytest.mark.parametrize("name", ["l2_norm", "softmax"])
def test_a_row_of_40_megabytes_adds_less_than_itself(name):
    x = normal(10**7, "float32")
    result = cast(truth(name, [x]), "float32")
    tracemalloc.start()
    try:
        assert outcome(name, [x], result) == "pass"
        assert tracemalloc.get_traced_memory()[1] < x.nbytes
    finally:
        tracemalloc.stop()
