"""Naive Bayes against exact arithmetic and mpmath, and the flatness of accuracy."""

from collections import Counter
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.learning import classifiers as spec
from verify.oracle.precise import precisely, to_floats
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import seeds

_bit, _label = st.integers(0, 1), st.integers(0, 2)


@check("learning.accuracy", pairs=st.lists(st.tuples(_label, _label), min_size=1, max_size=9))
def accuracy_is_the_fraction_correct(pairs: list[tuple[int, int]]) -> None:
    """`classification_accuracy` is the number of matches over the number of examples."""
    true = Fraction(sum(a == b for a, b in pairs), len(pairs))
    got = reference.classification_accuracy(*np.transpose(pairs))
    expect(got == float(true), "the fraction of matches, correctly rounded", "rational")


@check("learning.accuracy", seed=seeds)
def accuracy_is_flat_between_flips(seed: int) -> None:
    """Along a line in weight space, accuracy moves only where a score crosses 0, and by 1/n."""
    rng = np.random.default_rng(seed)
    X, y, (w, d) = rng.standard_normal((4, 2)), rng.integers(0, 2, 4), rng.standard_normal((2, 2))
    crossings = np.sort(-(X @ w) / (X @ d))
    inside = crossings[:-1, None] + np.diff(crossings)[:, None] * [0.1, 0.5, 0.9]

    def correct(t: float) -> float:
        model = reference.LogisticModel(w + t * d, np.asarray(0.0))
        return 4 * reference.classification_accuracy(model.predict(X), y)

    counts = np.array([[correct(t) for t in interval] for interval in inside])
    expect(counts == counts[:, :1], "a constant accuracy between crossings")
    expect(abs(np.diff(counts[:, 0])) == 1, "a jump of one example at each crossing")


@check("learning.naive-bayes", more=st.lists(st.tuples(_bit, _bit, _label), max_size=12), tries=12)
def categorical_posterior_is_exact(more: list[tuple[int, int, int]]) -> None:
    """`categorical_naive_bayes` equals p(y) Π p(x_i | y), normalized, in rational arithmetic."""
    data = [*((v, v, y) for v in range(2) for y in range(3)), *more]
    joint = {((a, b), y): Fraction(n, len(data)) for (a, b, y), n in Counter(data).items()}
    inputs, table = list(product((0, 1), repeat=2)), np.array(data)
    true = to_floats([[spec.naive_posterior(joint, x)[y] for y in range(3)] for x in inputs])
    model = reference.categorical_naive_bayes(table[:, :2], table[:, 2], smoothing=0)
    # A score sums three logs, each under 3 in size, with 24 u of error in all. A probability
    # feels that twice, and the softmax rounds under 16 times more.
    expect_close(model.probabilities(inputs), true, 64 * U * true, "rational")
    prior = np.bincount(table[:, 2]) / len(data)
    expect(model.prior == prior, "the class frequencies, correctly rounded", "rational")


@check("learning.naive-bayes", seed=seeds, tries=10)
def gaussian_posterior_is_accurate(seed: int) -> None:
    """`gaussian_naive_bayes` equals the normalized product of Gaussian densities in mpmath."""
    rng = np.random.default_rng(seed)
    labels = np.array([0, 0, 0, 0, 1, 1])
    X = rng.uniform(-1, 1, (6, 2)) + np.array([[-2], [2]] * 3)
    x = rng.uniform(-1, 1, 2)

    def posterior(m: Any, X: Any, x: Any) -> Any:
        joint = []
        for label in (0, 1):
            members = X[labels == label].T
            mean = m.mean(members)
            variance = m.mean((members - mean) ** 2)
            densities = m.exp(-((x[:, None] - mean) ** 2) / (2 * variance)) / m.sqrt(variance)
            joint.append(np.prod(densities) * members.shape[1])
        return np.array(joint) / sum(joint)

    true = precisely(posterior, X, x)
    got = reference.gaussian_naive_bayes(X, labels).probabilities([x])[0]
    # Spreads are at least 1 and deviations at most 2, so each of the four log-densities is under
    # 4 in size, with under 16 roundings.
    expect_close(got, true, 4 * 4 * 16 * U * true, "mpmath")
