"""Conditionals, conditional means and conditional medians, against exact arithmetic."""

from fractions import Fraction
from itertools import product

import numpy as np
from hypothesis import strategies as st

import reference
from spec.learning import conditionals as spec
from spec.sampling import expected, law_of
from verify.oracle.precise import to_floats, to_fractions
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays

_counts = st.integers(1, 9).map(float)


def _law(counts: Floats) -> dict[tuple[int, ...], Fraction]:
    return {i: Fraction(int(c), int(counts.sum())) for i, c in np.ndenumerate(counts)}


@check(
    "learning.density-queries",
    counts=arrays((2, 2, 2), _counts),
    observed=st.dictionaries(st.integers(0, 2), st.integers(0, 1)),
)
def conditioning_is_exact(counts: Floats, observed: dict[int, int]) -> None:
    """`condition_joint` equals conditioning in rational arithmetic, for any observed subset."""
    got = reference.condition_joint(counts / counts.sum(), observed)
    true = to_floats(list(spec.given(_law(counts), observed).values()))
    true = true.reshape((2,) * (3 - len(observed)))
    # Two roundings in an entry and in each term of its total, 7 in the sum, and 2 at the end.
    expect_close(got, true, 13 * U * true, "rational")


@check("learning.task-types", seen=st.sets(st.integers(0, 2)), tries=8)
def one_joint_gives_every_classifier(seen: set[int]) -> None:
    """`condition_joint` gives the class probability from whichever of three inputs are seen."""
    chance = np.reshape([x @ np.array([1, 2, 4]) / 8 for x in product((0, 1), repeat=3)], (2, 2, 2))
    joint = np.stack([1 - chance, chance], axis=-1) / 8
    got = reference.condition_joint(joint, dict.fromkeys(seen, 1))[..., 1].sum()
    true = sum(2**i * (1 if i in seen else 0.5) for i in range(3)) / 8
    expect(got == true, "each missing bit counts as 1/2; these floats are exact", "rational")


@check("estimation.conditional-mean", counts=arrays((2, 3), _counts), values=arrays((3, 2)))
def mean_has_least_squared_error(counts: Floats, values: Floats) -> None:
    """`conditional_mean` equals Σ_j p_ij y_j / Σ_j p_ij, for vector values."""
    exact, law = to_fractions(values), _law(counts)
    true = [expected(lambda ij: exact[ij[1]], spec.given(law, {0: i})) for i in range(2)]
    got = reference.conditional_mean(counts / counts.sum(), values)
    # 7 roundings in a conditional probability, 3 in the inner product and 1 in the truth.
    expect_close(got, to_floats(true), 11 * U * abs(values).max(axis=0), "rational")


@check("estimation.conditional-median", counts=arrays((2, 4), _counts), values=arrays(4))
def median_has_least_absolute_error(counts: Floats, values: Floats) -> None:
    """No value of Y, and so no number, has less absolute error than `conditional_median`."""
    exact, law = [Fraction(y) for y in values], _law(counts)
    for i, got in enumerate(reference.conditional_median(counts / counts.sum(), values)):
        of_y = law_of(lambda ij: exact[ij[1]], spec.given(law, {0: i}))
        least = min(spec.absolute_error(y, of_y) for y in exact)
        expect(spec.absolute_error(Fraction(got), of_y) == least, "least error", "rational")
