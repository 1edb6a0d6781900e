"""What a ledger keeps of its judgments, and the findings that it becomes."""

import math
from dataclasses import replace

import numpy as np
import pytest

import reference
import verify
from verify.diagnosis import conclusion
from verify.diagnosis.conclusion import Investigator, conclude
from verify.dtypes import DTYPES
from verify.grading.grader import Grader, ReferenceMismatch
from verify.grading.ledger import Ledger
from verify.operations.case import Case

INF, NAN = math.inf, math.nan
LIMIT = 32 * 2.0**-24
"""The relative error allowed of relu or maxout in float32, but for the terms summed."""


def case(operation, *inputs, upstream=None):
    operation = verify.OPERATIONS.get(operation, operation)
    return Case.from_inputs(operation, DTYPES["float32"], inputs, upstream)


def recorded(*calls, grader=None):
    ledger = Ledger(grader or Grader())
    for held, got in calls:
        ledger.record(held, np.reshape(got, (held.count, -1)).astype(float), lambda i: f"item {i}")
    return ledger


def section(*calls, **options):
    return conclude(recorded(*calls), "float32", "value", **options)


def relu(x, excess):
    """A call whose errors are these multiples of what is allowed."""
    return case("relu", x), np.maximum(x, 0) * (1 + LIMIT * np.asarray(excess))


def sigmoid(x, got):
    return case("sigmoid", x), got


def maxout(length, excess, largest=1.0, count=1):
    held = case("maxout", np.tile(np.eye(1, length) * largest, (count, 1)))
    allowed = Grader()(held, np.zeros((count, 1))).allowed
    return held, largest + excess * allowed


def test_a_clean_section():
    clean = section(relu([1, 2, 2.0**50], [0.5, -0.25, 0.75]), relu([4], [0.125]))
    assert (clean.status, clean.judged, clean.largest_excess) == ("pass", 4, 0.5)
    assert clean.findings == clean.regions == ()
    assert section(relu([1], [0])).largest_excess == 0
    empty = section()
    assert (empty.judged, empty.largest_excess, empty.samples) == (0, None, None)


def test_findings_are_counted_and_ordered():
    x = [-30, 2.0**50, 1, 2, -31, 3, 4]
    found = section(sigmoid(x, [0, NAN, NAN, INF, 0, 0, 0]), sigmoid([5], [0]))
    assert found.status == "fail"
    assert [(f.verdict, f.kind, f.count, f.origin) for f in found.findings] == [
        ("fail", "nan", 1, "item 2"),
        ("fail", "infinity", 1, "item 3"),
        ("fail", "inaccurate", 3, "item 5"),
        ("warn", "relative-accuracy", 2, "item 0"),
        ("warn", "outside-working-range", 1, "item 1"),
    ]
    assert found.findings[0].summary == "The result is NaN."
    assert found.findings[-1].summary == "Outside the working range, the result is NaN."


def test_findings_of_other_kinds_are_ranked_too_and_void_the_regions():
    (failure,) = section(relu([1], [9])).findings
    warning = replace(failure, verdict="warn", kind="nondeterministic")
    found = section(relu([1, 100], [0, 9]), others=[warning])
    assert [finding.kind for finding in found.findings] == ["inaccurate", "nondeterministic"]
    assert found.regions == ()
    assert section(relu([1], [0]), others=[warning]).status == "warn"


def test_an_infinite_slope_keeps_its_name_outside_the_working_range():
    held = case("entropy", [0, 1, 2.0**-60], upstream=1)
    (finding,) = section((held, [NAN, -1, 60 * math.log(2) - 1])).findings
    assert (finding.verdict, finding.kind) == ("warn", "infinite-slope")
    assert finding.summary.startswith("The gradient is NaN at a zero")


def test_the_broken_invariant_is_named():
    (finding,) = section((case("softmax", [0, -100]), [1, -1e-40])).findings
    assert finding.summary == "The result breaks the invariant that the result is not negative."


def test_a_cause_comes_with_its_remedy():
    (finding,) = section((case("softplus", [100, 200]), [INF, INF])).findings
    assert ("exp overflows" in finding.cause, "logaddexp" in finding.remedy) == (True, True)
    (finding,) = section(relu([1], [9]), investigator=Investigator("float16")).findings
    assert ("dtype float16" in finding.cause, finding.remedy) == (True, None)
    (finding,) = section(relu([1], [9])).findings
    assert finding.cause is None
    assert finding.reproducer is None


@pytest.mark.parametrize(
    ("calls", "regions"),
    [
        ([sigmoid([-1, -30], [reference.sigmoid(-1.0), 0])], ["no warning seen for |x| <= 29"]),
        (
            [sigmoid([0.25, -30, 50], [reference.sigmoid(0.25), 0, NAN])],
            ["no failure seen for |x| <= 49"],
        ),
        ([relu([1, 2.0**50], [0, 9])], ["no warning seen in the working range"]),
        ([relu([1, 2.0**-50, 50], [0, 9, 9])], ["no failure seen for |x| <= 49"]),
        ([relu([2.0**50], [9])], []),
        ([sigmoid([-30], [0])], []),
        ([maxout(3, 0), maxout(5, 9)], ["no failure seen on rows of up to 3 entries"]),
    ],
)
def test_regions(calls, regions):
    assert list(section(*calls).regions) == regions


def test_shrinking_narrows_a_region_and_adds_to_no_count():
    ledger = recorded(relu([1, 50], [0, 9]))
    held, got = relu([3, 20], [0, 9])
    ledger.revise(ledger.grader(held, got[:, None]))
    ledger.revise(ledger.grader(case("relu", [15]), np.array([[NAN]])))
    (group,) = ledger.faults.values()
    assert (group.extent.least, group.extent.count, ledger.count.judged) == (20, 1, 2)
    assert conclude(ledger, "float32", "value").regions == ("no failure seen for |x| <= 14",)


def examples(*calls):
    (finding,) = section(*calls).findings
    return finding, finding.worst


@pytest.mark.parametrize(
    ("x", "excess", "smallest", "worst"),
    [
        ([64, 2, 0.25, 1024], [9, 9, 9, 99], 2, 1024),
        ([4, 0.5, 1], [99, 99, 9], 1, 0.5),
        ([1, 8], [16, 32], 1, 1),
        ([1, 8], [16, 24], 1, 1),
        ([1, 8], [16, 33], 1, 8),
        # A clear error is worth a factor of 16 in magnitude.
        ([1, 12], [7.5, 8], 12, 12),
        ([1, 20], [7.5, 8], 1, 1),
        ([1, 12], [7.5, 9], 12, 12),
    ],
)
@pytest.mark.parametrize("apart", [False, True])
def test_the_examples_are_the_simplest_and_the_worst(x, excess, smallest, worst, apart):
    calls = map(relu, np.c_[x], np.c_[excess]) if apart else [relu(x, excess)]
    assert [example.inputs[0].item() for example in examples(*calls)] == [smallest, worst]


def test_zero_is_as_simple_as_one_and_a_mask_is_not():
    assert examples(sigmoid([1.5, 0], [9, 9]))[0].inputs[0] == 0
    assert examples(sigmoid([0, 1], [9, 9]), sigmoid([-1], [9]))[0].inputs[0] == 0
    rows = case("logsumexp", [[1, -INF], [1e9, 0]])
    assert examples((rows, [NAN, NAN]))[0].origin == "item 1"


@pytest.mark.parametrize(
    ("first", "second", "smallest", "worst"),
    [
        ((3, 9), (2, 9, 64), 1, 1),
        ((3, 99), (2, 9, 64), 1, 0),
        ((2, 9, 1, 101), (2, 9, 64, 100), 1, 1),
        ((3, 9, 1, 67), (3, 9, 64, 1), 1, 1),
        ((2, 9, 1, 100), (2, 9, 64, 1), 0, 0),
    ],
)
def test_short_rows_and_small_calls_come_first(first, second, smallest, worst):
    calls = maxout(*first), maxout(*second)
    for example, which in zip(examples(*calls), (smallest, worst), strict=True):
        assert np.array_equal(example.inputs[0], calls[which][0].inputs()[0][:1])


@pytest.mark.parametrize(("length", "excess"), [(10_000, 99), (10_001, 9)])
def test_the_longest_rows_are_the_last_resort(length, excess):
    (group,) = recorded(maxout(2, 9), maxout(length, 99)).faults.values()
    assert group.picks["worst"][1].excess == pytest.approx(excess)


def test_a_diagnosis_sees_both_examples(monkeypatch):
    seen = []
    monkeypatch.setattr(conclusion, "diagnose", lambda e: seen.append(e) or (None, None))
    section(relu([1, 8], [9, 99]))
    assert [seen[0].smallest.excess, seen[0].worst.excess] == [9, 99]


class Unreduced(Investigator):
    def __init__(self):
        super().__init__()
        self.asked = []

    def reduced(self, observation, kind, *, keep_excess):
        self.asked.append(keep_excess)
        return observation


def test_only_the_worst_example_must_keep_its_excess():
    investigator = Unreduced()
    section(relu([1, 8], [9, 99]), investigator=investigator)
    assert investigator.asked == [False, True]


@pytest.mark.parametrize(
    ("name", "shapes", "upstream", "which", "index"),
    [
        ("mean_squared_error", [(4, 3)] * 2, (4,), 0, (2, 2)),
        ("mean_squared_error", [(4, 3)] * 2, (4,), 1, (3, 0)),
        ("attention", [(2, 3), (4, 3), (4, 5)], (2, 5), 1, (1, 1)),
        ("attention", [(2, 3), (4, 3), (4, 5)], (2, 5), 2, (3, 1)),
    ],
)
def test_an_example_points_at_the_wrong_entry(name, shapes, upstream, which, index):
    rng = np.random.default_rng(0)
    inputs, upstream = [rng.normal(size=shape) for shape in shapes], rng.normal(size=upstream)
    held = case(name, *inputs, upstream=upstream)
    true = getattr(reference, f"{name}_vjp")(upstream, *inputs)
    got = [np.array(gradient) for gradient in true]
    got[which][index] += 1
    (finding,) = section((held, held.table(got)), investigator=Unreduced()).findings
    assert (finding.argument, finding.index) == (finding.arguments[which], index)
    assert np.array_equal(finding.got, got[which])
    assert np.allclose(finding.expected, true[which], 1e-9, 0)
    assert finding.excess == pytest.approx(1 / finding.allowed[index])


def test_no_finding_rests_on_the_reference_alone():
    misled = replace(verify.OPERATIONS["relu"], reference=lambda x: 2 * x)
    ledger = recorded((case(misled, [1]), [1]))
    with pytest.raises(ReferenceMismatch):
        conclude(ledger, "float32", "value")


def confirmed(*calls):
    """The first arguments that Arb was asked to confirm, call by call."""
    asked = []

    class Watched(Grader):
        def confirm(self, judgment):
            asked.append(judgment.case.args[0][:, 0].tolist())

    recorded(*calls, grader=Watched())
    return asked


def test_arb_confirms_a_spread_of_passes_and_the_closest():
    x = np.arange(1.0, 641)
    (asked,) = confirmed(relu(x, np.select([x == 7, x > 320], [0.5, 9])))
    assert asked == sorted([7, *range(1, 321, 10)])
    assert confirmed(relu([1, 2], [0, 0]), relu([3], [9])) == [[1, 2]]


def test_arb_confirms_about_130_values_of_a_call_and_at_least_one_row():
    rows = np.arange(40.0)[:, None] + np.zeros(26)
    got = rows[:, 0] * np.where(rows[:, 0] == 39, 1 + LIMIT / 2, 1)
    assert confirmed((case("maxout", rows), got)) == [[0, 8, 16, 24, 39]]
    assert confirmed(maxout(500, 0, 1), maxout(131, 0, 2), maxout(130, 0, 3)) == [[1], [3]]


def test_a_warning_of_another_kind_leaves_no_region():
    (failure,) = section(relu([1], [9])).findings
    other = replace(failure, verdict="warn", kind="wrong-dtype")
    assert section(relu([1], [0]), others=[other]).regions == ()


def test_samples_rank_errors_that_are_allowed():
    rows = case("softmax", [0, 0])
    assert section((rows, [0.5, 0.5 + 2.0**-24])).samples.error == 2.0**-24


def test_samples_show_each_item_by_its_worst_entry():
    samples = section(sigmoid([0, -30, 40], [0.5, 0, 3])).samples
    assert (samples.x.tolist(), samples.verdict.tolist()) == ([0, -30, 40], [0, 1, 2])
    assert samples.error == pytest.approx([0, math.exp(-30), 2], 1e-9, 0)
    rows = case("softmax", [[0, 0], [-20, 0]])
    got = reference.softmax(rows.args[0]) + np.array([[0, 1e-3], [1e-8, 1e-7]])
    samples = section((rows, got)).samples
    assert samples.x.tolist() == [0, 20]
    assert samples.error == pytest.approx([1e-3, 1e-8])
    assert np.array_equal(samples.allowed, Grader()(rows, got).allowed[[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("count", "stride"), [(400, 1), (401, 2), (2000, 5), (2001, 2), (4000, 2), (10_000, 5)]
)
def test_samples_are_thinned_but_keep_the_worst(count, stride):
    x = np.arange(1.0, count + 1)
    assert set(recorded(relu(x, 9 * (x == 2))).samples.x) == {2, *x[::stride]}


def test_samples_do_not_grow_without_limit():
    x = np.arange(1.0, 4001)
    wrong = relu(x, 9 + 90 * (x == 1))
    assert len(recorded(*[wrong] * 8).samples.x) == 16_000
    assert recorded(*[wrong] * 9).samples.x.tolist() == [*x[::4]] * 9


@pytest.mark.parametrize(("failures", "kept"), [(400, 400), (401, 201)])
def test_a_rare_verdict_is_not_thinned(failures, kept):
    x = np.arange(1.0, 4001)
    calls = relu(x[:400], 9), *[relu(x[:1], 9)] * (failures - 400), *[relu(x, 0)] * 8
    assert np.bincount(recorded(*calls).samples.verdict).tolist() == [8000, 0, kept]
