"""The judge on its own: tensors, limits and simulated runs, with no operation in sight."""

import numpy as np
import pytest

from verify.dtypes import DTYPES
from verify.judging.judge import judge
from verify.judging.typical import Limits, Spread
from verify.oracle.rounding import Rounded, Rounding

FLOAT32 = DTYPES["float32"]


def test_a_tensor_of_any_shape_gives_findings_gravest_first():
    truth = np.arange(1.0, 25).reshape(2, 1, 3, 4)
    result, ones = truth.copy(), np.ones(truth.shape)
    result[0, 0, 0, :2] += 1.5, -1.75
    result[1, 0, 2, 3] += 3
    result[1, 0, 1, 0] = np.nan
    found = judge(result, truth, FLOAT32, Limits(ones, 2 * ones, 2 * ones))
    assert [(f.verdict, f.kind, f.count, f.index, f.excess) for f in found.findings("f", {})] == [
        ("fail", "nan", 1, (1, 0, 1, 0), np.inf),
        ("fail", "inaccurate", 1, (1, 0, 2, 3), 3),
        ("warn", "relative-accuracy", 2, (0, 0, 0, 1), 1.75),
    ]


def test_an_overflow_of_the_right_sign_and_an_unknown_truth_are_no_errors():
    truth, ones = np.array([1e39, -1e39, np.nan, 1e38]), np.ones(4)
    found = judge(np.full(4, np.inf), truth, FLOAT32, Limits(ones, ones, ones))
    assert found.error.tolist() == [0, np.inf, 0, np.inf]


def fails(spread, error, truth, sure=0.0):
    with np.errstate(all="ignore"):
        return bool((np.abs(error) > spread.limit(error, truth, sure)).any())


COUNT = 400
ONES, SIGNS = np.ones((1, COUNT)), np.resize([1.0, -1.0], (1, COUNT))


@pytest.mark.parametrize(
    ("pattern", "independent", "limit"),
    [
        (np.eye(1, COUNT), COUNT, 16),  # one entry
        (SIGNS, COUNT, 2 + 8 / 20),  # the root mean square
        (SIGNS, 1, 10),  # the same, where the entries err together
        (ONES, COUNT, 10 / 20),  # the bias
    ],
)
def test_each_limit_from_both_sides(pattern, independent, limit):
    spread = Spread(ONES, np.array([[1 / 20]]), np.array([[independent]]))
    for sure in 0, 3:
        assert not fails(spread, pattern * (sure + 0.99 * limit), ONES, sure)
        assert fails(spread, pattern * (sure + 1.01 * limit), ONES, sure)


def test_runs_show_whether_entries_err_together():
    """With 32 runs the estimate for independent entries averages 496 pairs, so it is within a
    factor of 2 but for a chance under 1e-12."""
    noise = np.random.default_rng(0).standard_normal((32, 1, COUNT))
    assert Spread.of(noise, ONES).independent > COUNT / 2
    assert Spread.of(np.sign(noise[..., :1]) * ONES, ONES).independent == 1


@pytest.mark.parametrize("by_value", [False, True])
def test_a_simulated_rounding_is_uniform_within_the_unit_roundoff(by_value):
    """The mean square of 10^5 such errors has a relative deviation of 0.003, so 0.03 is 10."""
    x = np.random.default_rng(0).uniform(1, 100, 10**5)
    m = Rounding(FLOAT32, np.random.default_rng(1), by_value=by_value)
    errors = ((Rounded(m, x) * 3).value / (3 * x) - 1) / FLOAT32.unit_roundoff
    assert np.abs(errors).max() <= 1 + 1e-8
    assert np.mean(errors**2) == pytest.approx(1 / 3, rel=0.03)


def test_in_a_row_equal_numbers_round_alike_and_selection_is_exact():
    m = Rounding(FLOAT32, np.random.default_rng(0), by_value=True)
    x = Rounded(m, np.array([[0.1, 0.1, -0.3]]))
    first, second, _ = m.exp(x).value[0]
    assert first == second != np.exp(0.1)
    assert m.max(m.where(x < 0, m.abs(x), -x)).value == 0.3
