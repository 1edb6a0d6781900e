"""Users' own operations, which state only a formula, and the pages that teach them."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import verify
from verify import Domain, Layout, Operation
from verify.formulas import operation_for
from verify.formulas.parsing import FUNCTIONS
from verify.oracle.arithmetics import FLOATS

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAIR = {"arguments": {"a": Domain.REAL, "b": Domain.REAL}, "differentiated": 2}

DOT = Operation("dot", lambda m, a, b: m.sum(a * b), Layout.REDUCTION, **PAIR)
UNIT = Operation(
    "unit", lambda m, x, eps: x / m.sqrt(m.sum(x**2) + eps), Layout.ROW, parameters={"eps": 1e-6}
)
L1 = Operation("l1", lambda m, x: m.sum(m.abs(x)), Layout.REDUCTION)
LARGEST = Operation("largest", lambda m, x: m.max(x), Layout.REDUCTION)


def verdict(operation, function, vjp=None, **options):
    limits = {"dtypes": ["float32"], "range": (-1e6, 1e6), "max_length": 4} | options
    return verify.audit(operation, function, vjp=vjp, framework="numpy", **limits).verdict


def length(x, eps=1e-6):
    return np.sqrt(np.sum(x * x, axis=-1, keepdims=True) + eps)


def unit_vjp(w, x):
    y = x / length(x)
    return (w - y * np.sum(w * y, axis=-1, keepdims=True)) / length(x)


@pytest.mark.parametrize("page", ["custom-operations.md", "other-languages.md"])
def test_the_pages_examples(page):
    result = doctest.testfile(str(DOCS / page), module_relative=False, encoding="utf-8")
    assert result.attempted
    assert not result.failed


def test_the_page_lists_every_function():
    listed = re.findall(r"`(\w+)", (DOCS / "custom-operations.md").read_text(encoding="utf-8"))
    assert set(FUNCTIONS) <= set(listed)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_two_arguments(dtype):
    def dot(a, b):
        return np.sum(a.astype(float) * b.astype(float), axis=-1).astype(a.dtype)

    def vjp(w, a, b):
        return w[..., None] * b, w[..., None] * a

    assert verdict(DOT, dot, vjp, dtypes=[dtype]) == "pass"
    assert verdict(DOT, dot, lambda w, a, b: vjp(w, a, b)[::-1], dtypes=[dtype]) == "fail"


def test_a_gradient_that_cancels_in_every_implementation_passes():
    assert verdict(UNIT, lambda x: x / length(x), unit_vjp) == "pass"
    assert verdict(UNIT, lambda x: x / length(x), lambda w, x: w / length(x)) == "fail"
    assert verdict(UNIT, lambda x: x / length(x), lambda w, x: 1.0001 * unit_vjp(w, x)) == "fail"


def test_parameters():
    assert verdict(UNIT, lambda x: x / length(x, 0.5)) == "fail"
    assert verdict(UNIT, lambda x: x / length(x, 0.5), params={"eps": 0.5}) == "pass"


def test_labels_and_scalars():
    arguments = {"x": Domain.REAL, "label": Domain.LABEL, "t": Domain.SCALAR}
    picked = Operation(
        "picked",
        lambda m, x, label, t: m.sum(m.where(label, x, 0)) / t,
        Layout.REDUCTION,
        arguments,
    )

    def pick(x, label, t):
        return np.take_along_axis(x, label[..., None], -1)[..., 0] / t

    def vjp(w, x, label, t):
        return w[..., None] * (label[..., None] == np.arange(x.shape[-1])) / t

    assert verdict(picked, pick, vjp) == "pass"
    assert verdict(picked, lambda x, label, t: pick(x, label, 1)) == "fail"


@pytest.mark.parametrize(
    ("at_zero", "expected"), [(-1, "pass"), (0, "pass"), (1, "pass"), (2, "fail"), (np.nan, "fail")]
)
def test_kinks_are_found_from_the_formula(at_zero, expected):
    def slope(x):
        return np.where(x == 0, at_zero, np.sign(x)).astype(x.dtype)

    absolute = Operation("absolute", lambda m, x: m.where(x < 0, -x, x))
    assert verdict(absolute, np.abs, lambda w, x: w * slope(x)) == expected
    assert verdict(L1, lambda x: abs(x).sum(-1), lambda w, x: w[..., None] * slope(x)) == expected


def test_tied_winners_may_share_the_gradient():
    def shared(w, x):
        winners = (x == x.max(-1, keepdims=True)).astype(x.dtype)
        return w[..., None] * winners / winners.sum(-1, keepdims=True)

    assert verdict(LARGEST, lambda x: x.max(-1), shared) == "pass"


def test_equality_takes_the_same_branch_in_the_gradient():
    filled = Operation("filled", lambda m, x: m.where(x == 0, 1, m.sin(x) / x))
    with np.errstate(invalid="ignore"):
        assert filled.results(FLOATS, np.ones((1, 1)), [np.zeros((1, 1))]) == (0,)


def test_no_gradient_is_asked_for_where_the_value_is_undefined():
    logarithm = Operation("log", lambda m, x: m.log(x))
    assert verdict(logarithm, np.log, lambda w, x: w / np.where(x > 0, x, np.nan)) == "pass"


@settings(max_examples=15)
@given(verify.strategies.inputs(DOT, "float32", max_length=8))
def test_strategies_and_assert_accurate(args):
    a, b = (x.astype(float) for x in args)
    verify.assert_accurate(DOT, args, np.sum(a * b, axis=-1))
    with pytest.raises(AssertionError):
        verify.assert_accurate(DOT, args, np.sum(abs(a * b), axis=-1) * 2 + 1)


def test_rows_of_any_length_are_judged():
    for length in 9000, 300_000:
        x = np.random.default_rng(0).standard_normal(length, np.float32)
        verify.assert_accurate(L1, [x], abs(x).sum())
        with pytest.raises(AssertionError):
            verify.assert_accurate(L1, [x], abs(x).sum() * np.float32(1.001))


def test_a_gradient_is_judged_past_the_first_columns():
    def cut_short(w, x):
        return unit_vjp(w, x) * (np.arange(x.shape[-1]) < 64)

    options = {"max_length": 128, "checks": ["gradient"]}
    assert verdict(UNIT, lambda x: x / length(x), unit_vjp, **options) == "pass"
    assert verdict(UNIT, lambda x: x / length(x), cut_short, **options) == "fail"


def test_a_16_bit_accumulator_fails():
    mean = Operation("mean", lambda m, x: m.mean(x), Layout.REDUCTION)
    x = np.random.default_rng(0).standard_normal((4, 4096)).astype("bfloat16")

    def in_order(x, dtype):
        return (np.cumsum(x.astype(dtype), axis=-1)[..., -1] / x.shape[-1]).astype(x.dtype)

    verify.assert_accurate(mean, [x], in_order(x, np.float32))
    with pytest.raises(AssertionError):
        verify.assert_accurate(mean, [x], in_order(x, x.dtype))
    options = {"dtypes": ["bfloat16"], "max_length": 4096}
    assert verdict(mean, lambda x: in_order(x, np.float32), **options) == "pass"
    assert verdict(mean, lambda x: in_order(x, x.dtype), **options) == "fail"


def test_a_root_of_zero_does_not_lose_the_sensitivity():
    arguments = {"p": Domain.REAL, "a": Domain.REAL, "v": Domain.UNIT}
    step = Operation("step", lambda m, p, a, v: p - a / (m.sqrt(v) + 3), arguments=arguments)
    p, a, v = np.float32([[1], [2.9901], [0]])
    assert verify.assert_accurate(step, [p, a, v], p - a / (np.sqrt(v) + 3)).verdict == "pass"
    assert verdict(step, lambda p, a, v: p - a / (np.sqrt(v) + 3), range=None) != "fail"


@pytest.mark.parametrize("factor", [1e-6, 1e-3, 1, 1e4])
def test_the_natural_scale_follows_the_function(factor):
    options = {"dtypes": ["bfloat16"], "framework": "numpy"}
    custom = Operation("scaled", lambda m, x: factor * (2 / (1 + m.exp(-2 * x)) - 1))
    for operation in custom, operation_for(f"{factor}*tanh(x)"):
        assert verify.audit(operation, np.zeros_like, **options).verdict == "fail"

        def cancels(x):
            return (factor * (2 / (1 + np.exp(-2 * x.astype(np.float32))) - 1)).astype(x.dtype)

        assert verify.audit(operation, cancels, **options).verdict == "warn"


def products(rng, dtype):
    for rows, inner in (1, 1), (3, 2), (40, 70):
        yield rng.standard_normal((rows, inner)), rng.standard_normal(inner)


def product_shape(A, x):
    """It takes only the sizes above, and refuses those of a shrunken problem with a KeyError."""
    return {(1, 1, 1): (1,), (3, 2, 2): (3,), (40, 70, 70): (40,)}[(*A.shape, *x.shape)]


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_matrix_operation_needs_only_its_formula_and_problems(dtype):
    problems = verify.Problems(products, product_shape)
    layer = Operation(
        "layer", lambda m, a, b: m.tanh(a @ b), Layout.MATRIX, **PAIR, problems=problems
    )

    def forward(A, x):
        return np.tanh(A @ x)

    def vjp(w, A, x):
        slope = w * (1 - forward(A, x) ** 2)
        return np.outer(slope, x), slope @ A

    options = {"dtypes": [dtype], "max_length": None}
    assert verdict(layer, forward, vjp, **options) != "fail"
    assert verdict(layer, lambda A, x: forward(A[:, :64], x[:64]), **options) == "fail"
    assert verdict(layer, forward, lambda w, A, x: (np.outer(w, x), w @ A), **options) == "fail"


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (Operation("f", lambda x: x), r"is called as \(m, x\)"),
        (Operation("f", lambda m, x: np.exp(x)), "functions from m"),
        (Operation("f", lambda m, x: m.sigmoid(x)), "m has no sigmoid"),
        (Operation("f", lambda m, x: np.concatenate([x, x], -1)[:, :3], Layout.ROW), "from m"),
        (Operation("f", lambda m, x: x[:, 5]), "IndexError"),
        (Operation("f", lambda m, x: x, defined=lambda x: 1 / 0), "The domain of f failed"),
        (Operation("f", lambda m, x: x, bound=lambda m: 0), "The bound of f failed"),
        (Operation("f", lambda m, x: m.sum(x), Layout.ROW), "maps each row .* to a row"),
        (Operation("f", lambda m, x: x, Layout.REDUCTION), "maps each row .* to a number"),
    ],
)
def test_mistakes_in_a_formula_are_explained(operation, message):
    x = np.ones((2, 3))
    with pytest.raises(verify.UsageError, match=message):
        verify.assert_accurate(
            operation, [x], x[:, 0] if operation.layout is Layout.REDUCTION else x
        )


def centered_and_scaled(m, x):
    centered = x - m.mean(x)
    return centered / m.sqrt(m.mean(centered * centered) + 2.0**-16)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rounded_mean_is_no_failure_but_one_pass_is(dtype):
    def normalize(x, variance):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(variance[..., None] + 2.0**-16)

    def spread(m, x):
        return m.mean((x - m.mean(x)) ** 2)

    def one_pass(x):
        return np.abs((x * x).mean(-1) - x.mean(-1) ** 2)

    norm = verify.Operation("norm", centered_and_scaled, layout=verify.Layout.ROW)
    variance = verify.Operation("spread", spread, layout=verify.Layout.REDUCTION)
    options = {"dtypes": [dtype], "max_length": 40}
    assert verify.audit(norm, lambda x: normalize(x, x.var(-1)), **options).conforms
    assert verify.audit(variance, np.var, **options).conforms
    assert not verify.audit(norm, lambda x: normalize(x, one_pass(x)), **options).conforms
    assert not verify.audit(variance, one_pass, **options).conforms
