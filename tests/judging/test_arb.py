"""Arb's answers are certified, or are NaN."""

import math

import numpy as np
import pytest
from flint import arb, ctx

from verify.oracle.arb import ARB, certified, estimated

INF, NAN = math.inf, math.nan


def settled(ball, resolution=0.0):
    high, low = certified(lambda rows: np.array([[ball()]], object), 1, resolution)
    return high[0, 0], low[0, 0]


def test_high_and_low_hold_twice_the_digits():
    assert settled(lambda: arb(1) / 3) == (1 / 3, 2.0**-54 / 3)
    assert settled(lambda: 1 - arb(2) ** -80) == (1, -(2.0**-80))
    assert settled(lambda: 2) == (2, 0)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_radius_must_be_small_beside_the_value_or_under_the_resolution(sign):
    assert settled(lambda: arb(8 * sign, 0.9 * 2.0**-67))[0] == 8 * sign
    assert math.isnan(settled(lambda: arb(8 * sign, 1.1 * 2.0**-67))[0])
    assert settled(lambda: arb(sign, 0.24), 0.25)[0] == sign
    assert math.isnan(settled(lambda: arb(sign, 0.26), 0.25)[0])
    assert settled(lambda: arb(0)) == (0, 0)


def test_an_overflow_counts_only_if_it_is_certain():
    huge = arb(2) ** 2000
    assert settled(lambda: -huge / 3) == (-INF, 0)
    assert settled(lambda: arb(huge, huge * 2.0**-60)) == (INF, 0)
    assert math.isnan(settled(lambda: arb(huge, 2 * huge))[0])
    assert settled(lambda: ARB.log(ARB.array([0]))[0]) == (-INF, 0)
    assert math.isnan(settled(lambda: ARB.log(ARB.array([-1]))[0])[0])


def test_only_unsettled_rows_are_tried_again():
    asked, before = [], ctx.prec

    def canceling(rows):
        asked.append(rows.tolist())
        offsets = [arb(2) ** (0, 4300, 200, 1000)[row] for row in rows]
        return np.array([[arb(1), offset + arb(1) / 3 - offset] for offset in offsets], object)

    assert certified(canceling, 4, 0)[0].tolist() == [[1, 1 / 3]] * 4
    assert asked == [[0, 1, 2, 3], [1, 2, 3], [1, 3], [1]]
    certified(canceling, 1, 0)
    assert (asked[4:], ctx.prec) == ([[0]], before)


def test_an_estimate_is_capped_or_unknown():
    balls = lambda: np.array([arb(2) ** 200 + 3 - arb(2) ** 200, arb(2) ** 2000, 1 / arb(0)])  # noqa: E731
    np.testing.assert_array_equal(estimated(balls), [3, np.finfo(float).max, NAN])


@pytest.mark.parametrize(
    ("matrix", "singular"),
    [
        ([[0.75, 0], [1, 1.25]], [math.sqrt(45) / 4, math.sqrt(5) / 4]),
        ([[0, 6], [-6, 0], [0, 0]], [6, 6]),
        ([[3, 4]], [5, 0]),
    ],
)
def test_singular_values(matrix, singular):
    high, _ = certified(lambda _: ARB.singular_values(ARB.array(matrix))[None], 1, 1e-300)
    assert high[0].tolist() == singular


def test_singular_values_enclose_those_of_every_matrix_in_the_ball():
    (value,) = ARB.singular_values(np.array([[arb(3, 0.25)]], object))
    assert [value.contains(x) for x in (2.5, 2.75, 3.25, 3.5)] == [False, True, True, False]


def test_a_singular_system_has_no_certified_solution():
    def solution(matrix):
        return certified(lambda _: ARB.solve(ARB.array(matrix), ARB.array([4, 6]))[None], 1, 0)[0]

    assert solution([[2, 1], [0, 3]]).tolist() == [[1, 2]]
    assert np.isnan(solution([[1, 1], [1, 1]])).all()
