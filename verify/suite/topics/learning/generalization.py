"""Estimates of risk against exact arithmetic, and in seeded experiments.

Each experiment averages independent terms of bounded range, and allows what Hoeffding's
inequality says they exceed once in 1e9 runs.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

import reference
from spec.learning import generalization as spec
from spec.sampling import expected, iid, mean
from verify.oracle.precise import to_floats, to_fractions
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays, reals, seeds, vectors

_DRAWS = 50_000
_TARGETS, _CHANCES = to_floats(list(spec.TARGETS)), to_floats(list(spec.TARGETS.values()))


def _hoeffding(width: float, terms: int) -> float:
    return width * math.sqrt(math.log(2e9) / (2 * terms))


def _fit_mean(_: Floats, y: Floats) -> Callable[[Floats], Floats]:
    return lambda X: np.full(len(X), y.mean())


def _squared(predictions: Floats, y: Floats) -> Floats:
    return (predictions - y) ** 2


@check("learning.empirical-risk", y=vectors(1, 6), theta=reals(), penalty=reals(0, 4))
def criterion_is_the_mean_loss(y: Floats, theta: float, penalty: float) -> None:
    """`empirical_risk` equals the mean loss plus the penalty, in rational arithmetic."""
    true = float(spec.mean_loss(Fraction(theta), to_fractions(y)) + Fraction(penalty))
    got = reference.empirical_risk((theta - y) ** 2, penalty=penalty)
    # 3 roundings in a loss, and one each in the mean, the sum and the truth.
    expect_close(got, true, 6 * U * true, "rational")


@check("learning.empirical-risk")
def mean_loss_nears_the_risk(seed: int) -> None:
    """For fixed θ, the mean loss of 50,000 draws is the risk, within sampling error."""
    y = np.random.default_rng(seed).choice(_TARGETS, _DRAWS, p=_CHANCES)
    got = reference.empirical_risk((2 - y) ** 2)
    expect_close(got, float(spec.risk(2)), _hoeffding(3, _DRAWS), "experiment")


@check("learning.cross-validation", folds=st.integers(2, 9), more=st.integers(0, 20), seed=seeds)
def each_example_is_held_out_once(folds: int, more: int, seed: int) -> None:
    """`k_fold_splits` gives the specified folds. Shuffled, they still partition the examples."""
    examples = folds + more
    specified = [list(fold) for fold in spec.held_out(examples, folds)]
    plain = [fold.test.tolist() for fold in reference.k_fold_splits(examples, folds, shuffle=False)]
    expect(plain == specified, "the specified folds", "rational")
    splits = list(reference.k_fold_splits(examples, folds, np.random.default_rng(seed)))
    everything = list(range(examples))
    expect(sorted(i for _, test in splits for i in test) == everything, "each held out once")
    for (train, test), fold in zip(splits, specified, strict=True):
        expect(sorted([*train, *test]) == everything, "training on all the others")
        expect(len(test) == len(fold), "the specified sizes")


@check("learning.cross-validation", y=vectors(3, 7), folds=st.integers(2, 3), tries=12)
def estimate_is_the_specified_one(y: Floats, folds: int) -> None:
    """`cross_validate` equals the k-fold estimate in rational arithmetic."""
    got = reference.cross_validate(_fit_mean, _squared, y, y, folds, shuffle=False).risk
    # A residual is at most 2 max|y|, with an error of 7 u max|y|. Three roundings follow.
    allowed = (28 + 3 * 4) * U * abs(y).max() ** 2
    expect_close(got, float(spec.cross_validated(to_fractions(y), folds)), allowed, "rational")


@check("learning.cross-validation")
def estimate_nears_the_expected_risk(seed: int) -> None:
    """Over 1000 samples of two, the 2-fold estimate averages to the risk after one example."""
    rng, trials = np.random.default_rng(seed), 1000
    samples = rng.choice(_TARGETS, (trials, 2), p=_CHANCES)
    got = np.mean(
        [reference.cross_validate(_fit_mean, _squared, y, y, 2, rng).risk for y in samples]
    )
    true = expected(lambda train: spec.risk(mean(train)), iid(spec.TARGETS, 1))
    expect_close(got, float(true), _hoeffding(9, trials), "experiment")


@check(
    "learning.weak-supervision",
    losses=arrays(3),
    flips=arrays((3, 3), st.integers(0, 8).map(lambda k: k / 64)),
    tries=12,
)
def corrected_loss_is_unbiased(losses: Floats, flips: Floats) -> None:
    """Averaged exactly over the noise, `noise_corrected_losses` gives back the clean losses."""
    T = flips + np.diag(1 - flips.sum(axis=0))
    averages = to_fractions(reference.noise_corrected_losses(losses, T)) @ to_fractions(T)
    # The diagonal dominates, so corrected losses are at most twice the largest, and elimination
    # leaves a residual under 3n u times twice that.
    expect_close(to_floats(averages), losses, 36 * U * abs(losses).max(), "rational")


@check("learning.weak-supervision")
def corrections_remove_the_bias(seed: int) -> None:
    """In 50,000 draws, noisy labels and shifted inputs bias the mean loss until it is corrected."""
    rng, losses = np.random.default_rng(seed), np.array([0.0, 1.0])
    T = np.array([[0.7, 0.1], [0.3, 0.9]])
    clean = (rng.random(_DRAWS) < 0.25).astype(int)
    noisy = (rng.random(_DRAWS) < T[1, clean]).astype(int)
    corrected = reference.noise_corrected_losses(losses, T)
    allowed = _hoeffding(5 / 3, _DRAWS)  # the corrected losses are -1/2 and 7/6
    expect_close(reference.empirical_risk(corrected[noisy]), 0.25, allowed, "experiment")
    expect_close(reference.empirical_risk(losses[noisy]), 0.45, allowed, "experiment")
    importance = np.array([0.5 / 0.75, 0.5 / 0.25])  # at test time both are equally likely
    shifted = reference.empirical_risk(losses[clean], importance=importance[clean])
    expect_close(shifted, 0.5, _hoeffding(2, _DRAWS), "experiment")
