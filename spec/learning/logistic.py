"""Logistic regression: its gradient, its boundary, and data on which it has no solution."""

from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim
from spec.lemmas import MEAN_VALUE
from spec.operations.units import sigmoid
from spec.steps import Below, Derived, Equal, Let
from spec.symbols import array, i, j, k, m, total


def bernoulli_loss(score: Any, label: Any) -> Any:
    return -label * sp.log(sigmoid(score)) - (1 - label) * sp.log(1 - sigmoid(score))


def gradient(X: sp.Matrix, y: sp.Matrix, w: sp.Matrix) -> sp.Matrix:
    return X.T * ((X * w).applyfunc(sigmoid) - y)


@claim(
    "learning.logistic-regression",
    "With p = sigmoid(Xw), the summed Bernoulli loss has gradient X'(p - y). Each example's loss"
    " is convex in its score. The log-odds are the score, so the decision boundary is the"
    " hyperplane x'w = 0.",
    Status.PROVED,
    hypotheses=("An intercept is the weight of a constant column of X.",),
)
def logistic_regression() -> Steps:
    s, label = sp.symbols("s y", real=True)
    loss = bernoulli_loss(s, label)
    yield Let("An example with score s and label y has this loss.", "l(s, y)", loss)
    yield Equal("Differentiate: the slope is p - y.", sp.Derivative(loss, s), sigmoid(s) - label)
    slope, (X, y, w) = sigmoid(s) - label, map(array, "Xyw")
    score = total(X[i, j] * w[j], j)
    yield Equal(
        "Add up the losses of m examples, and differentiate in one weight.",
        sp.Derivative(total(bernoulli_loss(score, y[i]), i, m), w[k]),
        total(X[i, k] * (sigmoid(score) - y[i]), i, m),
    )
    yield Below("The slope rises with the score, so the loss is convex.", 0, slope.diff(s))
    yield Equal(
        "The odds of class 1 are e^s, which exceeds 1 just where s = x'w > 0.",
        sigmoid(s) / (1 - sigmoid(s)),
        sp.exp(s),
    )


@claim(
    "learning.logistic-separable",
    "If a direction d in weight space raises some example's margin and lowers none, the loss falls"
    " along d from every w, so no weights minimize it.",
    Status.PROVED,
    hypotheses=("There is no penalty.", "A margin is the score x'w, negated if the label is 0."),
)
def separable() -> Steps:
    margin, t = sp.symbols("a t", real=True)
    rate = sp.Symbol("b", positive=True)
    loss = sp.log(1 + sp.exp(-margin))
    yield Derived(
        "For either label, the probability given to it is the sigmoid of the margin a.",
        "exp(-loss) for y = 0 and 1",
        [sp.exp(-bernoulli_loss(-margin, 0)), sp.exp(-bernoulli_loss(margin, 1))],
        [sp.exp(-loss)] * 2,
    )
    along = loss.subs(margin, margin + t * rate)
    yield Let("At w + td the margin is a + tb. If b = 0, the loss stays as it is.", "l(t)", along)
    yield Below("If b > 0 it falls, for all t.", sp.Derivative(along, t), 0, lemma=MEAN_VALUE)
