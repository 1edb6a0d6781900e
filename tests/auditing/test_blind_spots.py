"""Faults that hide in a warning, in a size that is seldom sent, or in an infinity or a NaN."""

import numpy as np
import pytest

import reference
import verify
from verify.dtypes import DTYPES
from verify.operations.contract import Contract
from verify.search.cases import cases


def audit(name, function, dtype="float32", **options):
    return verify.audit(name, function, dtypes=[dtype], framework="numpy", **options)


def kinds(*args, **options):
    return {(finding.verdict, finding.kind) for finding in audit(*args, **options).findings}


def narrowed(function):
    """Computed in float32 or better, and rounded once."""
    return lambda x: function(x.astype(np.result_type(x.dtype, np.float32))).astype(x.dtype)


@narrowed
def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x.astype(float))).astype(x.dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_a_sigmoid_that_overshoots_by_a_hundredth_fails(dtype):
    assert audit("sigmoid", narrowed(lambda x: 1.02 * sigmoid(x) - 0.01), dtype).verdict == "fail"
    assert audit("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, dtype).verdict == "warn"


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_finite_mask_is_in_the_working_range(dtype):
    def spoiled(x):
        is_near = (x < -5e29) & (x > -2e30)
        return np.where(is_near.any(axis=-1, keepdims=True), np.nan, softmax(x)).astype(x.dtype)

    assert ("fail", "nan") in kinds("softmax", spoiled, dtype, max_length=16)


@pytest.mark.parametrize(("name", "right"), [("tanh", np.tanh), ("softmax", softmax)])
def test_float16_subnormals_are_in_the_working_range(name, right):
    def spoiled(x):
        return np.where((x != 0) & (abs(x) < 2.0**-14), np.nan, right(x)).astype(x.dtype)

    assert ("fail", "nan") in kinds(name, spoiled, "float16", max_length=16)


def lengths(seed, **limits):
    operation, dtype = verify.OPERATIONS["maxout"], DTYPES["float32"]
    found = cases(operation, dtype, "value", Contract(**limits), seed, thin=True)
    return {case.length for case in found}


def test_every_quarter_of_an_octave_is_sent_and_the_seed_adds_more():
    first, second = lengths(0), lengths(1)
    for low in (
        octave * quarters // 4
        for octave in (256, 512, 1024, 2048, 4096)
        for quarters in (4, 5, 6, 7)
    ):
        assert any(low < n <= low * 5 // 4 for n in first & second)
    assert len(first - second) >= 3


def test_a_limit_on_rows_leaves_every_width_and_masks():
    operation, dtype = verify.OPERATIONS["softmax"], DTYPES["float32"]
    found = list(cases(operation, dtype, "value", Contract(max_rows=2), 0, thin=True))
    assert {case.length for case in found} == lengths(0)
    assert any(case.masked.any() for case in found)


def test_a_fault_in_a_band_of_widths_fails():
    def padded(x):
        return softmax(x) * x.dtype.type(0.99 if 640 < x.shape[-1] <= 768 else 1)

    assert audit("softmax", padded, max_length=1000).verdict == "fail"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fault_past_the_rows_of_a_grid_fails(dtype):
    def wraps(x):
        rows = x.reshape(-1, x.shape[-1])
        return softmax(rows[np.arange(len(rows)) % 65536]).reshape(x.shape)

    assert audit("softmax", wraps, dtype, max_length=8).verdict == "fail"


@pytest.mark.parametrize(
    "wrong",
    [
        lambda q, k, v: reference.attention(q * (np.arange(q.shape[1]) < 64), k, v),
        lambda q, k, v: reference.attention(q * (np.arange(q.shape[1]) < 128), k, v),
        lambda q, k, v: reference.attention(q, k, v * (np.arange(v.shape[1]) < 64)),
        lambda q, k, v: reference.attention(q[np.arange(len(q)) % 128], k, v),
        lambda q, k, v: reference.attention(q[np.arange(len(q)) % 1024], k, v),
    ],
)
def test_attention_is_tried_past_the_usual_tiles(wrong):
    assert audit("attention", wrong).verdict == "fail"


@pytest.mark.parametrize("columns", [16, 64])
def test_least_squares_is_tried_on_many_columns(columns):
    def cut_short(X, y):
        return np.linalg.lstsq(X * (np.arange(X.shape[1]) < columns), y, rcond=1e-14)[0]

    assert audit("least_squares", cut_short).verdict == "fail"


@pytest.mark.parametrize(
    ("name", "function", "kind"),
    [
        ("relu", lambda x: np.maximum(x, 0), None),
        ("relu", lambda x: np.where(x > 0, x, 0), "swallowed-nan"),
        ("relu", lambda x: x * (x > 0), "infinite-input"),
        ("tanh", lambda x: np.tanh(x) + 0 * x, "infinite-input"),
        ("silu", lambda x: x * sigmoid(x), None),  # -inf times 0: libraries differ
        ("maxout", lambda x: np.fmax.reduce(x, axis=-1), "swallowed-nan"),
        ("softmax", lambda x: np.nan_to_num(softmax(x)), "swallowed-nan"),
        ("softmax", lambda x: softmax(x) * (1 + 0 * np.tanh(x).sum()), "spreading-nan"),
        ("softmax", softmax, None),
    ],
)
def test_infinities_and_nan(name, function, kind):
    assert kinds(name, function, max_length=8) == ({("warn", kind)} if kind else set())


def test_the_limit_of_a_formula_or_a_row_is_asked_for():
    assert ("warn", "infinite-input") in kinds(
        None, lambda x: np.arctan(x) + 0 * x, formula="atan(x)"
    )

    def shifted(x):
        shift = x.max(axis=-1, keepdims=True)
        return np.where(np.isposinf(shift[..., 0]), np.nan, np.logaddexp.reduce(x, axis=-1))

    assert ("warn", "infinite-input") in kinds("logsumexp", shifted, max_length=4)


def test_a_refusal_or_a_stated_range_spares_the_special_values():
    def refuses(x):
        return np.maximum(np.asarray_chkfinite(x), 0)

    assert not kinds("relu", refuses)
    assert not kinds("relu", lambda x: np.where(x > 0, x, 0), range=(-9, 9))
