"""The verdict rule at its limits, worked by hand, through `assert_accurate` and the judge."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import reference
import verify
from verify.dtypes import DTYPES
from verify.grading.grader import Grader
from verify.grading.ledger import kinds_of
from verify.judging.judge import KINDS
from verify.operations.case import Case

U = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
INF, NAN = math.inf, math.nan


def judged(name, dtype, inputs, got, upstream=None, **options):
    case = Case.from_inputs(verify.OPERATIONS[name], DTYPES[dtype], inputs, upstream)
    return Grader(**options)(case, np.array([got], float).reshape(1, -1))


def kind(*args, **options):
    return KINDS[kinds_of(judged(*args, **options))[0]][0] or "pass"


@pytest.mark.parametrize("screens", [True, False])
@pytest.mark.parametrize(("dtype", "budget"), list(zip(U, (16, 16, 4, 4), strict=True)))
def test_the_limit_is_sharp(dtype, budget, screens):
    """For relu at 1, |y| and the sensitivity are both 1, and there is no natural scale."""
    limit = 2 * budget * U[dtype]
    for sign in (1, -1):
        assert kind("relu", dtype, [[1]], 1 + sign * limit, screens=screens) == "pass"
        beyond = 1 + sign * limit * 17 / 16
        assert kind("relu", dtype, [[1]], beyond, screens=screens) == "inaccurate"
    assert kind("relu", dtype, [[1]], 1 + 2 * limit, budget=2 * budget) == "pass"


@pytest.mark.parametrize(
    ("dtype", "floor"),
    [
        ("float64", 2.0**-1022),
        ("float32", 2.0**-126),
        ("bfloat16", 2.0**-126),
        ("float16", 2.0**-24),
    ],
)
def test_the_floor(dtype, floor):
    assert judged("relu", dtype, [[-1]], 0).allowed == floor
    assert kind("relu", dtype, [[-1]], floor) == "pass"
    assert kind("relu", dtype, [[-1]], 2 * floor) == "inaccurate"
    assert judged("relu", dtype, [[-1]], 0, [-4]).allowed == 4 * floor


@pytest.mark.parametrize("dtype", U)
def test_terms_are_summed_in_at_least_float32(dtype):
    """The norm of 1,024 ones is 32, and so are its sensitivity and its terms."""
    budget = 4 if "16" in dtype else 16
    by_hand = 32 * (2 * budget * U[dtype] + 1024 * min(U[dtype], 2**-24)) + DTYPES[dtype].floor
    assert judged("l2_norm", dtype, [np.ones(1024)], 32).allowed == pytest.approx(by_hand, 1e-12, 0)


def test_the_natural_scale_separates_warning_from_failure():
    true, u = 1 / (1 + math.exp(30)), U["float32"]
    assert kind("sigmoid", "float32", [[-30]], true * (1 + 31 * 15.9 * u)) == "pass"
    assert kind("sigmoid", "float32", [[-30]], true * (1 + 31 * 16.1 * u)) == "relative-accuracy"
    assert kind("sigmoid", "float32", [[-30]], 15.9 * u) == "relative-accuracy"
    assert kind("sigmoid", "float32", [[-30]], 16.1 * u) == "inaccurate"


def test_an_offset_excuses_nothing_in_softmax():
    plain, shifted = (judged("softmax", "float32", [[c, c + 1]], [0, 1]) for c in (0, 1e6))
    assert np.array_equal(plain.allowed, shifted.allowed)


@pytest.mark.parametrize(
    ("name", "dtype", "inputs", "got", "upstream", "expected"),
    [
        ("tanh", "float32", [[1]], NAN, None, "nan"),
        ("tanh", "float32", [[1]], INF, None, "infinity"),
        ("tanh", "float32", [[2.0**40]], NAN, None, "nan"),
        ("tanh", "float32", [[2.0**41]], NAN, None, "outside-working-range"),
        ("tanh", "float32", [[2.0**-40]], NAN, None, "nan"),
        ("tanh", "float32", [[2.0**-41]], NAN, None, "outside-working-range"),
        ("tanh", "float16", [[2.0**-15]], NAN, None, "nan"),
        # Masks are in the working range, and an infinite truth must be matched.
        ("log_softmax", "float32", [[0, -INF]], [0, -INF], None, "pass"),
        ("log_softmax", "float32", [[0, -INF]], [0, -3e38], None, "inaccurate"),
        ("log_softmax", "float32", [[0, -INF]], [0, INF], None, "infinity"),
        ("softmax", "float32", [[0, -DTYPES["float32"].largest]], [NAN, 0], None, "nan"),
        ("logsumexp", "float64", [[-INF, -INF]], -INF, None, "pass"),
        ("logsumexp", "float64", [[-INF, -INF]], NAN, None, "nan"),
        # Infinity is right only where |y| + allowed overflows, and with the right sign.
        ("variance", "float16", [[-256, 256]], INF, None, "pass"),
        ("variance", "float16", [[-255.5, 255.5]], INF, None, "pass"),
        ("variance", "float16", [[-250, 250]], INF, None, "infinity"),
        ("variance", "float16", [[-256, 256]], -INF, None, "infinity"),
        ("variance", "float16", [[-300, 300]], 65504, None, "inaccurate"),
        ("variance", "float64", [[-1e200, 1e200]], INF, None, "pass"),
        # A bound that overflows float64 passes nothing, and one that is finite in Arb counts.
        ("variance", "float64", [[1e300, 1e300]], NAN, None, "outside-working-range"),
        ("layer_norm", "float64", [[-1e300, 1e300]], [0, 0], None, "outside-working-range"),
        ("layer_norm", "float64", [[-1e300, 1e300]], [-1, 1 + 30 * 2**-53], None, "pass"),
        ("variance", "float32", [[1e4, 1e4]], 1e-6, None, "pass"),
        ("variance", "float32", [[1e4, 1e4]], -1e-6, None, "invariant"),
        ("softmax", "float32", [[0, -100]], [1, -1e-40], None, "invariant"),
        ("softmax", "bfloat16", [[0, 0]], [0.5, 0.5], None, "pass"),
        ("softmax", "bfloat16", [[0, -1]], [0.745, 0.274], None, "invariant"),
        # Any subgradient passes at a kink, and nothing else does.
        ("relu", "float32", [[0]], 0, [-2], "pass"),
        ("relu", "float32", [[0]], -0.7, [-2], "pass"),
        ("relu", "float32", [[0]], -2, [-2], "pass"),
        ("relu", "float32", [[0]], 0.01, [-2], "inaccurate"),
        ("relu", "float32", [[0]], -2.01, [-2], "inaccurate"),
        ("relu", "float32", [[0]], NAN, [-2], "nan"),
        ("maxout", "float32", [[1, 1, 0]], [0.25, 0.75, 0], 1, "pass"),
        ("maxout", "float32", [[1, 1, 0]], [1, 1, 0], 1, "invariant"),
        ("l2_norm", "float32", [[0, 0]], [0.6, 0.8], 1, "pass"),
        ("l2_norm", "float32", [[0, 0]], [1, 1], 1, "invariant"),
        ("entropy", "float32", [[0, 1]], [INF, -1], 1, "pass"),
        ("entropy", "float32", [[0, 1]], [0, -1], 1, "pass"),
        ("entropy", "float32", [[0, 1]], [NAN, -1], 1, "infinite-slope"),
        ("entropy", "float32", [[0, 1]], [NAN, NAN], 1, "nan"),
        # A subnormal input may be read as zero, except in float16.
        ("absolute", "float32", [[2.0**-130]], 0, [1], "pass"),
        ("absolute", "float32", [[2.0**-130]], 3, [1], "outside-working-range"),
        ("absolute", "float16", [[2.0**-20]], 0, [1], "inaccurate"),
        # A singular matrix, to the dtype's precision, is outside the working range.
        ("newton_step", "float32", [np.diag([1, 1e-3]), [1, 1]], [0, 0], None, "inaccurate"),
        (
            "newton_step",
            "float32",
            [np.diag([1, 2**-23]), [1, 1]],
            [NAN, 0],
            None,
            "outside-working-range",
        ),
    ],
)
@pytest.mark.parametrize("screens", [True, False])
def test_the_table(name, dtype, inputs, got, upstream, expected, screens):
    assert kind(name, dtype, inputs, got, upstream, screens=screens) == expected


def test_arb_is_not_fooled_by_two_precisions_that_agree():
    winner = judged("log_softmax", "float64", [[0, -600]], [0, -600])
    assert winner.expected[0, 0] == pytest.approx(-math.exp(-600), 1e-15, 0)


def test_assert_accurate_names_the_place():
    x = np.random.default_rng(0).standard_normal((3, 50, 600)).astype(np.float32)
    y = reference.softmax(x)
    assert verify.assert_accurate("softmax", [x], y).judged == x.size
    y[2, 47, 5] *= 1.01
    with pytest.raises(AssertionError, match=r"(?s)at \[2, 47\].*at \[0, 5\]"):
        verify.assert_accurate("softmax", [x], y)


def test_assert_accurate_takes_its_precision_from_the_inputs():
    x = np.linspace(-3, 3, 7)
    with pytest.raises(AssertionError, match="float64"):
        verify.assert_accurate("tanh", [x], np.tanh(x).astype(np.float32))
    verify.assert_accurate("tanh", [x], np.tanh(x).astype(np.float32), dtype="float32")
    verify.assert_accurate("tanh", [[0.1, 2]], np.tanh(np.float32([0.1, 2])))
    verify.assert_accurate("tanh", [0.5], math.tanh(0.5))
    narrow = x.astype(ml_dtypes.bfloat16)
    assert verify.assert_accurate("tanh", [narrow], np.tanh(narrow)).sections[0].dtype == "bfloat16"


def test_assert_accurate_takes_tensors():
    torch = pytest.importorskip("torch")
    x = torch.linspace(-9, 9, 24, dtype=torch.bfloat16).reshape(4, 6).requires_grad_()
    labels = torch.tensor([0, 1, 2, 3])
    losses = torch.nn.functional.cross_entropy(x, labels, reduction="none")
    assert verify.assert_accurate("cross_entropy", [x, labels], losses).judged == 4
    assert verify.assert_accurate("softmax", [x.T], x.T.softmax(-1)).judged == 24


def test_assert_accurate_says_what_it_did_not_judge():
    report = verify.assert_accurate("relu", [np.array([NAN, 1])], np.array([5, 1.0]))
    assert "1 values were not judged" in str(report)
    with pytest.warns(UserWarning, match="2 values were not judged"):
        verify.assert_accurate("entropy", [[[1, 1], [1, 1], [0, 1]]], [9, 9, 0])
    with pytest.raises(AssertionError, match="shape"):
        verify.assert_accurate("relu", [np.ones(3)], np.ones((1, 3)))


@pytest.mark.parametrize(
    ("name", "inputs", "result", "words"),
    [
        ("relu", np.ones(1), [1], "must be a list"),
        ("relu", [[NAN]], [1], "Nothing was judged"),
        ("relu", [[]], [], "Nothing was judged"),
        ("relu", [["a"]], [1], "real numbers"),
        ("softmax", [1.0], 1.0, "needs rows"),
        ("softmax", [[-INF]], [1], "Nothing was judged"),
        ("cross_entropy", [[1, 2], 2], 0, "from 0 to 1"),
        ("mean_squared_error", [[1, 2], [1]], 0, "b must have shape"),
        ("least_squares", [[[1, 2]], [1]], [0, 0], "at least as many rows"),
    ],
)
def test_assert_accurate_refuses_bad_input(name, inputs, result, words):
    with pytest.raises(verify.UsageError, match=words):
        verify.assert_accurate(name, inputs, result)


def test_assert_accurate_needs_less_memory_than_its_input():
    x = np.random.default_rng(0).standard_normal((512, 32768), np.float32)
    y = reference.softmax(x)
    tracemalloc.start()
    try:
        verify.assert_accurate("softmax", [x], y)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes
    finally:
        tracemalloc.stop()
