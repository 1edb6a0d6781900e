"""Where faults were seen, and the regions that may therefore be called clean."""

import math

import numpy as np
import pytest

import verify
from verify.dtypes import DTYPES
from verify.grading.extent import Extent, clean_regions
from verify.operations.case import Case

INF = math.inf


def extent(*calls, name="softmax"):
    found = Extent()
    for inputs in calls:
        case = Case.from_inputs(verify.OPERATIONS[name], DTYPES["float64"], inputs)
        found.add(case, np.arange(case.count))
    return found


def at(*magnitudes):
    return extent([magnitudes], name="relu")


def regions(bad, tried, on_rows=False):
    return list(clean_regions(bad, tried, on_rows=on_rows))


def test_an_extent_gathers_its_calls_in_any_order():
    calls = [[[0, 0], [0.25, 0], [-9, 1]]], [[-1, 0, -INF]], [[[0.5], [-0.125], [3]]]
    lengths, ranks = frozenset({1, 2, 3}), frozenset({1, 2})
    gathered = Extent(7, 0, 0.125, 0.5, 1, 9, lengths, ranks, 1, True, True)
    assert extent(*calls) == extent(*calls[::-1]) == gathered


def test_an_extent_holds_only_what_it_saw():
    one = frozenset({1})
    assert at(0.5) == Extent(1, 0.5, 0.5, 0.5, INF, 0.5, frozenset({0}), one, 1, False, True)
    assert extent([[-INF]]) == Extent(1, 0, INF, 0, INF, 0, one, one, 1, True, False)
    assert at(2).below_one == -INF
    problems = [(np.diag([1, small]), [1, 1]) for small in (0.125, 0.25, 0.0625)]
    assert extent(*problems, name="newton_step").least_condition == 4


def test_masks_are_blamed_only_if_every_fault_has_one():
    masked, plain = [[1, -INF]], [[1, 0]]
    assert regions(extent(masked), extent(masked, plain)) == ["without masks"]
    assert regions(extent(masked, plain), extent(masked, plain)) == []
    assert regions(extent(masked), extent(masked)) == []


@pytest.mark.parametrize(
    ("bad", "tried", "longest"),
    [
        ([9, 20], [1, 3, 8, 9, 10, 20], 8),
        ([4], [3, 4, 5], 3),
        ([3], [1, 2, 3], None),
    ],
)
def test_short_rows(bad, tried, longest):
    bad, tried = (extent(*([np.ones(n)] for n in lengths)) for lengths in (bad, tried))
    assert regions(bad, tried, True) == [f"on rows of up to {longest} entries"] * bool(longest)
    assert regions(bad, tried, False) == []


@pytest.mark.parametrize(
    ("bad", "tried", "limit"),
    [(1000, 1, 990), (30.5, 1, 30), (30, 1, None), (20, 1, None), (41, 10, 40), (40, 10, None),
     (35, 10, None), (1000, 0, None), (1000, 0.125, 990)],
)  # fmt: skip
def test_mild_condition_numbers(bad, tried, limit):
    bad, tried = (Extent(1, 1, 1, -INF, 1, 1, frozenset({2}), frozenset(), c) for c in (bad, tried))
    assert regions(bad, tried) == [f"for condition numbers up to {limit}"] * bool(limit)


@pytest.mark.parametrize(
    ("bad", "tried", "band"),
    [
        ([88.7, 1e4], [1e-3], "|x| <= 88"),
        ([100], [1e-3], "|x| <= 99"),
        ([1100], [1e-3], "|x| <= 1000"),
        ([1], [0.4], "|x| <= 0.99"),
        ([1.5], [0.7], "|x| <= 1.4"),
        ([6.1], [3], "|x| <= 6"),
        ([6], [3], None),
        ([5], [3], None),
        ([0.5], [0.2], None),
        ([0.00123, 1e-9, 456], [1e9], "0.0013 <= |x| <= 450"),
        ([0.07], [30], "0.071 <= |x| <= 29"),
        ([0.29], [0.29, 500], "0.3 <= |x| <= 490"),
        ([0.01], [0.5], "0.011 <= |x| <= 0.49"),
        ([0, 50], [0.002, 90], "0.0021 <= |x| <= 49"),
        ([0.5, 8.25], [], "0.51 <= |x| <= 8.2"),
        ([0.5, 8], [], None),
        ([0.5, 2], [0.03], "|x| <= 0.49"),
        ([0.5, 2], [0.03125], None),
        ([0, 1], [0.5], None),
        ([0, 0.5], [0.03], None),
    ],
)
def test_bands_of_magnitude(bad, tried, band):
    assert regions(at(*bad), at(*bad, *tried)) == [f"for {band}"] * bool(band)
