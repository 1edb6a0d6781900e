"""What a loss on a sample says about the risk, the expected loss on new examples."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim
from spec.sampling import Law, expected, iid, mean
from spec.steps import AtMost, Below, Derived, Equal, Every, Let
from spec.symbols import array, i, j, k, n, same, total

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
    "If the clean label c is recorded as j with probability T_jc, the corrected losses l'T^-1 are"
    " unbiased for the clean loss l_c. Over finitely many inputs, weighting each loss by q(x)/p(x)"
    " makes the risk under the training law p equal to that under the test law q.",
    Status.PROVED,
    hypotheses=(
        "T is known and invertible, and the noise does not depend on the input.",
        "p(x) > 0 wherever q(x) > 0, and the law of y given x is the same under both.",
    ),
)
def weak_supervision() -> Steps:
    T, losses = sp.MatrixSymbol("T", n, n), sp.MatrixSymbol("l", n, 1)
    yield Equal(
        "Column c of T is the law of the recorded label, so T averages a row of losses over it.",
        sp.MatMul(losses.T * T.I, T),
        losses.T,
        given=sp.Q.invertible(T),
    )
    p, q, loss = array("p", positive=True), array("q", nonnegative=True), array("l")
    yield Equal(
        "With l_i the expected loss at input i, average the weighted loss over the inputs that p"
        " can give. Those include all that q can.",
        total(sp.Mul(p[i], q[i] / p[i], loss[i], evaluate=False)),
        total(q[i] * loss[i]),
    )


@claim(
    "learning.shared-representation",
    "If n tasks put their own heads on shared features, the shared weights get the sum of all the"
    " tasks' gradients, and each head only its own. Sharing a parameter divides its variance by n,"
    " at the price of a bias: it helps a task just when the squared bias is below the variance"
    " saved.",
    Status.PROVED,
    hypotheses=(
        "The criterion is the sum of the tasks' differentiable losses.",
        "Alone, task i would estimate its θ_i without bias, with variance v, independently of the"
        " others. The shared estimate is the mean of these.",
    ),
)
def shared_representation() -> Steps:
    x, W, V, y, own = map(array, ("x", "W", "V", "y", "theta"))
    c, d, h = sp.symbols("c d h", integer=True, positive=True)
    f, loss = sp.Function("f", real=True), sp.Function("l", real=True)

    def task(index: Any) -> Any:
        return loss(total(V[index, j] * f(total(W[j, c] * x[c], c, d)), j, h), y[index])

    shared, head = W[sp.symbols("a b", integer=True)], V[k, sp.Symbol("a", integer=True)]
    yield Let("Task i has the head V_i on the features f(Wx).", "L_i", task(i))
    yield Equal(
        "A shared weight learns from every task.",
        sp.Derivative(total(task(i)), shared),
        total(sp.Derivative(task(i), shared)),
    )
    yield Equal(
        "A head learns from its own.",
        sp.Derivative(total(task(i)), head),
        sp.Derivative(task(k), head),
    )
    v, bias = sp.Symbol("v", positive=True), sp.Symbol("b", real=True)
    center = total(own[j], j) / n
    yield Let("The shared estimate has this mean.", "m", center)
    moment = (own[i] - own[k]) * (own[j] - own[k]) + v * same(i, j)
    yield Equal(
        "Expand its squared error for task k into products of two tasks' errors, and take means.",
        total(total(moment, j)) / n**2,
        (center - own[k]) ** 2 + v / n,
    )
    saved = v - v / n
    yield Below("With a small bias b, sharing beats v.", bias**2 + v / n, v, given=bias**2 < saved)
    yield AtMost("With a larger one it does not.", v, bias**2 + v / n, given=bias**2 >= saved)
