"""What a loss on a sample says about the risk, the expected loss on new examples."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim
from spec.sampling import Law, expected, iid, mean
from spec.steps import Below, Derived, Every, Let
from spec.symbols import matrix

TARGETS: Law = {0: Fraction(1, 2), 1: Fraction(1, 4), 3: Fraction(1, 4)}
"""The targets that a constant θ is to predict, with loss (θ - y)²."""

theta, penalty = sp.symbols("θ Ω", real=True)


def risk(prediction: Any) -> Any:
    return expected(lambda y: (prediction - y) ** 2, TARGETS)


def mean_loss(prediction: Any, sample: Sequence[Any]) -> Any:
    return mean([(prediction - y) ** 2 for y in sample])


def held_out(examples: int, folds: int) -> list[range]:
    """Consecutive folds, of which the first `examples % folds` have one example more."""
    size, larger = divmod(examples, folds)
    starts = [fold * size + min(fold, larger) for fold in range(folds + 1)]
    return [range(starts[fold], starts[fold + 1]) for fold in range(folds)]


def cross_validated(sample: Sequence[Any], folds: int) -> Any:
    """The k-fold estimate of the risk of predicting the mean of the training targets."""
    losses = []
    for test in held_out(len(sample), folds):
        fitted = mean([y for i, y in enumerate(sample) if i not in test])
        losses += [(fitted - sample[i]) ** 2 for i in test]
    return mean(losses)


@claim(
    "learning.empirical-risk",
    "The training criterion is the mean loss over n examples, plus any regularizer Ω. For fixed θ"
    " the mean is unbiased for the risk; for θ fitted to the same examples it is too low."
    " Enumerated for squared error and up to four draws from three targets.",
    Status.ENUMERATED,
    hypotheses=("The examples are i.i.d.",),
)
def empirical_risk() -> Steps:
    yield Let("A constant θ predicts y, with loss (θ - y)².", "p(y)", TARGETS)
    yield Derived(
        "The risk is the expected loss.", "R(θ)", risk(theta), (theta - 1) ** 2 + Fraction(3, 2)
    )
    samples = [iid(TARGETS, size) for size in range(1, 5)]
    criteria = (expected(lambda s: mean_loss(theta, s) + penalty, law) for law in samples)
    yield Every(
        "Average the criterion over all samples of each size.",
        (
            Derived("", "E[mean loss + Ω]", found, sp.expand(risk(theta)) + penalty)
            for found in criteria
        ),
    )
    yield Every(
        "With θ the mean of the sample, the expected training loss is below the expected risk.",
        (
            Below(
                "",
                expected(lambda s: mean_loss(mean(s), s), law),
                expected(lambda s: risk(mean(s)), law),
            )
            for law in samples
        ),
    )


@claim(
    "learning.cross-validation",
    "The loss on held-out examples is unbiased for the risk of the trained model. k-fold splitting"
    " holds each example out exactly once, and with equal folds it is unbiased for the expected"
    " risk after training on n - n/k examples. Enumerated for splits of up to 12 examples, and"
    " samples of up to 4.",
    Status.ENUMERATED,
    hypotheses=("The examples are i.i.d., and the held-out ones play no part in training.",),
)
def cross_validation() -> Steps:
    yield Let("Predict y by the mean of the training targets, with squared loss.", "p(y)", TARGETS)
    unbiased = []
    for train in iid(TARGETS, 2):
        found = sum(p * mean_loss(mean(train), test) for test, p in iid(TARGETS, 2).items())
        unbiased.append(Derived("", f"E[held-out loss | {train}]", found, risk(mean(train))))
    yield Every("Whatever the training pair, two held-out examples average to the risk.", unbiased)
    yield Every(
        "For each n and k, the folds together list every example once.",
        (
            Derived("", "held out", [i for fold in held_out(n, k) for i in fold], list(range(n)))
            for n in range(12, 1, -1)
            for k in range(2, n + 1)
        ),
    )
    yield Every(
        "Average the k-fold estimate over all samples, and compare with the expected risk.",
        (
            Derived(
                "",
                f"E[{k}-fold estimate from {n}]",
                sum(p * cross_validated(sample, k) for sample, p in iid(TARGETS, n).items()),
                expected(lambda train: risk(mean(train)), iid(TARGETS, n - n // k)),
            )
            for n, k in ((2, 2), (3, 3), (4, 4), (4, 2))
        ),
    )


@claim(
    "learning.weak-supervision",
    "For 2 or 3 classes, if the clean label c is recorded as j with probability T_jc, the corrected"
    " losses l'T^-1 are unbiased for the clean loss l_c. For 2 or 3 inputs, weighting each loss by"
    " q(x)/p(x) makes the risk under the training law p equal to that under the test law q.",
    Status.PROVED_AT_SIZE,
    hypotheses=(
        "T is known and invertible, and the noise does not depend on the input.",
        "p(x) > 0 wherever q(x) > 0, and the law of y given x is the same under both.",
    ),
)
def weak_supervision() -> Steps:
    corrections, reweightings = [], []
    for size in (3, 2):
        losses = sp.symbols(f"l1:{size + 1}")
        T = matrix("T", size, size)
        corrected = sp.Matrix([losses]) * T.adjugate("laplace") / T.det("laplace")
        averages = [sum(T[j, c] * corrected[j] for j in range(size)) for c in range(size)]
        corrections.append(Derived("", "E[corrected loss | c]", averages, list(losses)))
        p, q = sp.symbols(f"p1:{size + 1}", positive=True), sp.symbols(f"q1:{size + 1}")
        weighted = sum(p[x] * (q[x] / p[x] * losses[x]) for x in range(size))
        test_risk = sp.Matrix(q).dot(losses)
        reweightings.append(Derived("", "E_p[l q/p]", weighted, test_risk))
    yield Every("For each clean label, average the corrected loss over the noise.", corrections)
    yield Every("With l_x the expected loss at x, average the weighted loss under p.", reweightings)
