"""Which oracle judges an item, and what is allowed when a bound cannot be evaluated."""

import math
from dataclasses import replace

import numpy as np
import pytest

import verify
from verify.dtypes import DTYPES
from verify.grading import grader as judging
from verify.grading.grader import Grader, ReferenceMismatch
from verify.grading.judgments import excused, grade
from verify.grading.truth import Allowance, Rule, Truth, exact_truth, screened_truth
from verify.judging.judge import Symptom
from verify.operations.case import Case
from verify.operations.operation import Bound

INF, NAN = math.inf, math.nan
RELU, MAXOUT = verify.OPERATIONS["relu"], verify.OPERATIONS["maxout"]


def case(operation, *inputs, dtype="float32", upstream=None):
    operation = verify.OPERATIONS.get(operation, operation)
    return Case.from_inputs(operation, DTYPES[dtype], inputs, upstream)


def flat(allowed, lenient, trusted=True, residue=0.0):
    """An allowance that the typical-error tests leave as it is."""
    return Allowance(allowed, lenient, np.array([trusted]), residue, 0, lenient, 0)


@pytest.fixture
def exact(monkeypatch):
    """The first entry of each item whose truth came from Arb."""
    seen = []
    spy = lambda held: seen.extend(held.args[0][:, 0]) or exact_truth(held)  # noqa: E731
    monkeypatch.setattr(judging, "exact_truth", spy)
    return seen


@pytest.mark.parametrize("budget", [0, -1, NAN])
def test_a_budget_must_be_positive(budget):
    with pytest.raises(verify.UsageError, match="budget"):
        Grader(budget)


@pytest.mark.parametrize(
    ("dtype", "length", "screens"),
    [("float32", 1, True), ("float64", 63, False), ("float64", 64, True), ("float64", 65, True)],
)
def test_float64_is_screened_on_long_rows_alone(dtype, length, screens):
    held = case(MAXOUT, np.ones(length), dtype=dtype)
    assert Grader().may_screen(held) is screens
    assert not Grader(screens=False).may_screen(held)


def test_each_check_needs_its_own_reference():
    for missing, upstream, other in (("reference", None, [1]), ("reference_vjp", [1], None)):
        operation = replace(RELU, **{missing: None})
        assert not Grader().may_screen(case(operation, [1], upstream=upstream))
        assert Grader().may_screen(case(operation, [1], upstream=other))
    assert screened_truth(case(RELU, [1, -1], upstream=[3, 3])).high.tolist() == [[3], [0]]


def test_arb_takes_over_where_the_reference_declines(exact):
    def declining(x):
        raise ValueError

    partial = lambda x: np.where(x == 2, NAN, x)  # noqa: E731
    for reference in (declining, partial):
        judged = Grader()(case(replace(RELU, reference=reference), [1, 2]), np.array([[1.0], [5]]))
        assert judged.symptom.tolist() == [Symptom.NONE, Symptom.INACCURATE]
    assert exact == [1, 2, 2]


@pytest.mark.parametrize(
    ("dtype", "excess", "doubted"),
    [
        ("float32", [0, 1 - 2.0**-19.5, 1 - 2.0**-20.5, 1 + 2.0**-20.5, 1 + 2.0**-19.5, 9], [3, 4]),
        ("float64", [0, 0.45, 0.55, 1.9, 2.1, 9], [3, 4]),
    ],
)
def test_arb_decides_close_calls_and_no_others(dtype, excess, doubted, exact):
    x = np.arange(1.0, 7)[:, None]
    held = case(MAXOUT, x * np.eye(1, 64), dtype=dtype)
    allowed = Rule(held, 16).allowance(x).allowed
    judged = Grader()(held, x + np.c_[excess] * allowed)
    assert exact == doubted
    assert (judged.symptom > 0).tolist() == [e > 1 for e in excess]


@pytest.mark.parametrize(("dtype", "doubted"), [("float64", [2.0**51]), ("float32", [])])
def test_arb_decides_float64_faults_outside_the_working_range(dtype, doubted, exact):
    x = np.c_[[1, 2, 2.0**50, 2.0**51]]
    Grader()(case(MAXOUT, x * np.eye(1, 64), dtype=dtype), x * np.c_[[1, 2, 1, 2]])
    assert exact == doubted


def test_a_misleading_reference_is_dismissed():
    held = case(replace(RELU, reference=lambda x: 2 * x), [1])

    def work(grader):
        return grader.confirm(grader(held, np.array([[2.0]]))).symptom[0]

    with pytest.raises(ReferenceMismatch):
        work(Grader())
    assert Grader().with_fallback(work) == Symptom.INACCURATE


def test_the_error_is_measured_from_the_unrounded_truth():
    judged = Grader()(case("sigmoid", [2.0**-60], dtype="float64"), np.array([[0.5 + 2.0**-53]]))
    assert judged.error[0, 0] == 2.0**-53 - 2.0**-62


def test_truth_is_resolved_far_below_the_floor():
    def noisy(m, x):
        return x + type(x.flat[0])(0, radius)

    for ratio, known in ((0.9, True), (1.1, False)):
        radius = ratio * 2.0**-44
        truth = exact_truth(case(replace(RELU, formula=noisy), [1], dtype="float16"))
        assert np.isfinite(truth.high).all() == known


def bounded_by(bound, operation=MAXOUT):
    return replace(operation, bound=lambda m, slack, y, x: bound(m, y))


@pytest.mark.parametrize("wide", [False, True])
def test_the_parts_of_the_allowance(wide):
    operation = bounded_by(lambda m, y: Bound(y * 0 + 5, y * 0 + 7, y * 0 + 11))
    rule, u = Rule(case(operation, [[3, 0], [3, 0]], dtype="float16"), 4), 2.0**-11
    allowed, lenient, trusted, *_ = rule.allowance(np.c_[[-3, INF]], wide=wide)
    assert allowed[:, 0].tolist() == [4 * u * (y + 5) + (2 * 7 + 1) * 2.0**-24 for y in (3, 0)]
    assert (lenient - allowed == 11 * (2 * u + 2 * 2.0**-24)).all()
    assert trusted.all()


def singular(m, y):
    raise np.linalg.LinAlgError


@pytest.mark.parametrize(
    "bound",
    [
        singular,
        lambda m, y: Bound(INF),
        lambda m, y: Bound(-1),
        lambda m, y: Bound(1, NAN),
        lambda m, y: Bound(1, 1, INF),
    ],
)
def test_a_broken_bound_allows_only_what_is_sure(bound):
    rule = Rule(case(bounded_by(bound), [[3], [3]], dtype="float16"), 4)
    allowed, lenient, trusted, *_ = rule.allowance(np.c_[[3, INF]])
    assert allowed.tolist() == lenient.tolist() == [[12 * 2.0**-11 + 2.0**-24], [2.0**-24]]
    assert trusted.tolist() == [False, True]


def test_a_bound_of_zero_is_sound():
    assert Rule(case(bounded_by(lambda m, y: Bound(0)), [3]), 4).allowance(np.c_[[3]]).trusted


def test_the_floor_grows_with_each_items_largest_upstream():
    held = case("softmax", np.zeros((2, 2)), upstream=[[0.5, 0.25], [2, -8]])
    assert (Rule(held, 16).floor / 2.0**-126).tolist() == [[1], [8]]


@pytest.mark.parametrize(
    ("dtype", "x", "lost", "excess", "symptom"),
    [
        ("float32", 1, INF, 0.5, Symptom.NONE),
        ("float32", 1, INF, 1.5, Symptom.INACCURATE),
        ("float64", 2.0**50, 0, 0.5, Symptom.NONE),
        ("float64", 2.0**50, 0, 1.5, Symptom.INACCURATE),
        ("float64", 1, 0, 0.5, Symptom.INACCURATE),
        ("float32", 2.0**50, 0, 0.5, Symptom.INACCURATE),
    ],
)
@pytest.mark.parametrize("screens", [True, False])
def test_a_bound_that_float64_may_have_lost_is_taken_in_arb(
    dtype, x, lost, excess, symptom, screens
):
    operation = bounded_by(lambda m, y: Bound(y * 99 if y.dtype == object else y * 0 + lost))
    got = x * (1 + np.c_[[0, excess * 100 * 16 * DTYPES[dtype].unit_roundoff]])
    judged = Grader(screens=screens)(case(operation, [[x], [x]], dtype=dtype), got)
    assert judged.symptom.tolist() == [Symptom.NONE, symptom]


@pytest.mark.parametrize(
    ("errors", "trusted", "symptom", "settled"),
    [
        ([0.5, 0], False, Symptom.NONE, True),
        ([0.75, 0], True, Symptom.NONE, False),
        ([1, 0], True, Symptom.NONE, False),
        ([2, 0], True, Symptom.RELATIVE_ACCURACY, False),
        ([0, 4], True, Symptom.RELATIVE_ACCURACY, True),
        ([0, 4], False, Symptom.RELATIVE_ACCURACY, False),
        ([8, 3], True, Symptom.RELATIVE_ACCURACY, False),
        ([9, 3], True, Symptom.INACCURATE, False),
        ([16, 0], True, Symptom.INACCURATE, False),
        ([3, 17], True, Symptom.INACCURATE, True),
        ([INF, 17], True, Symptom.INFINITY, True),
        ([INF, NAN], True, Symptom.NAN, True),
    ],
)
def test_an_error_near_either_limit_is_unsettled(errors, trusted, symptom, settled):
    """1 is allowed, or 8 with the natural scale, and the doubt is a factor of 2."""
    rule, ones = Rule(case("log_softmax", [0, 0]), 16), np.ones((1, 2))
    allowance = flat(ones, 8 * ones, trusted)
    judged = grade(rule, np.array([errors], float), Truth(0 * ones), allowance, 2)
    assert (judged.symptom[0], judged.settled[0]) == (symptom, settled)


@pytest.mark.parametrize("error", [0, 99])
def test_an_unknown_truth_is_neither_blamed_nor_settled(error):
    rule, ones = Rule(case("log_softmax", [0, 0]), 16), np.ones((1, 2))
    allowance = flat(ones, ones)
    judged = grade(rule, np.array([[INF, error]]), Truth(np.array([[NAN, 0]])), allowance, 2)
    assert (judged.error.tolist(), judged.settled[0]) == ([[0, error]], False)


@pytest.mark.parametrize("upstream", [2, -2])
@pytest.mark.parametrize("beyond", [0.99, 1.01])
def test_a_subgradient_may_be_rounded(upstream, beyond):
    """Past the end of the interval at 0, the slack is taken of its other end."""
    held = case(RELU, [0], upstream=[upstream])
    judged = Grader()(held, np.array([[-upstream * beyond * 16 * 2.0**-24]]))
    assert (judged.expected[0, 0], judged.excess[0]) == (0, pytest.approx(beyond))
    assert judged.symptom[0] == (Symptom.INACCURATE if beyond > 1 else Symptom.NONE)


def test_a_flushed_input_excuses_only_its_own_item():
    x = [1, 2.0**-130, 2.0**50, 2.0**-131, 2.0**-132, 2]
    judged = Grader()(case("absolute", x, upstream=np.ones(6)), np.c_[[1.0, -1, -1, 3, 0, -1]])
    assert (judged.symptom > 0).tolist() == (judged.excess > 0).tolist() == [0, 0, 1, 1, 0, 1]


def test_an_input_that_flushing_takes_out_of_the_domain_is_excused():
    held = case(
        "kl_divergence", [[0.5, 0.5]] * 2, [[1, 2.0**-130], [1, 2.0**-100]], upstream=[1, 1]
    )
    assert (Grader()(held, np.full((2, 4), NAN)).symptom > 0).tolist() == [False, True]


def test_judgments_are_changed_only_in_copies():
    wrong = Grader()(case(RELU, [1, 2]), np.c_[[5.0, 5]])
    right = Grader()(case(RELU, [2]), np.c_[[2.0]])
    for mended in (wrong.updated([1], right), excused(wrong, [1])):
        assert (mended.symptom.tolist(), mended.excess[1]) == ([Symptom.INACCURATE, 0], 0)
    assert (wrong.symptom == Symptom.INACCURATE).all()


@pytest.mark.parametrize(
    ("name", "upstream", "true", "forgiven"),
    [
        ("tanh", 0.25, 16400, True),
        ("tanh", -0.25, 16400, True),
        ("tanh", 0.25, 16300, False),
        ("tanh", 4, 65503.5, True),
        ("tanh", 4, 65503, False),
        ("tanh", None, 65503, False),
        ("layer_norm", 0.25, 16400, False),
    ],
)
def test_an_elementwise_slope_may_overflow_before_the_upstream_scales_it(
    name, upstream, true, forgiven
):
    held = case(name, [1], dtype="float16", upstream=upstream and [upstream])
    one = np.ones((1, 1))
    allowance = flat(one, one)
    judged = grade(Rule(held, 4), INF * one, Truth(true * one), allowance, 1)
    assert (judged.error.item() == 0) == forgiven


@pytest.mark.parametrize(
    ("errors", "symptom"),
    [
        ([10], Symptom.RELATIVE_ACCURACY),
        ([10.5], Symptom.INACCURATE),
        ([5, 5, 2, 2], Symptom.RELATIVE_ACCURACY),
        ([5, 6], Symptom.INACCURATE),
        ([3, 3, 3], Symptom.INACCURATE),
        ([0, 0, 0, 5, 5], Symptom.RELATIVE_ACCURACY),
        ([0, 0, 0, 5, 0, 3], Symptom.INACCURATE),
        ([NAN], Symptom.NAN),
    ],
)
def test_a_few_extreme_entries_may_share_the_residue(errors, symptom):
    ones = np.ones((1, 16))
    rule = Rule(case("variance", [[1, 1, 1, 2, -1] + [0] * 11], upstream=[1]), 16)
    got = np.pad(errors, (0, 16 - len(errors)))[None].astype(float)
    allowance = flat(ones, 2 * ones, residue=np.array([10.0]))
    assert grade(rule, got, Truth(0 * ones), allowance, 1).symptom.tolist() == [symptom]


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(("dtype", "u"), [("float64", 2.0**-53), ("bfloat16", 2.0**-24)])
def test_the_residue_adds_up_a_gradient_row(dtype, u, wide):
    def residue(operation, x, true, **options):
        rule = Rule(case(operation, x, dtype=dtype, **options), 5)
        return rule.allowance(np.array(true), wide=wide).residue

    # The terms of a norm's gradient are its own size.
    assert (
        residue("l2_norm", [[3, -4, 0, 0]], [[0.5, -0.75, 0, 0]], upstream=[1]) == 13 * u * 2 * 1.25
    )
    assert residue("l2_norm", [[3, -4]], [[5.0]]) == 0
    assert residue("tanh", [3], [[0.5]], upstream=[1]) == 0
