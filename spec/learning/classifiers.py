"""Naive Bayes, and accuracy."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from math import prod
from operator import itemgetter

from spec.claim import Claim, Status, Steps, claim
from spec.sampling import Law, law_of
from spec.steps import Derived, Every, Let, Refute

accuracy = Claim(
    "learning.accuracy",
    "Accuracy is the fraction of outputs that are correct. It stays constant as the parameters"
    " move, until a prediction flips, so it supplies no gradient.",
)


def naive_posterior(joint: Law, x: tuple[int, ...]) -> Law:
    """p(y) Π p(x_i | y), normalized, from the marginals of a law of pairs (x, y)."""

    def score(label: int, prior: Fraction) -> Fraction:
        within = {seen: p / prior for (seen, y), p in joint.items() if y == label}
        marginals = (
            law_of(itemgetter(i), within).get(value, Fraction(0)) for i, value in enumerate(x)
        )
        return prod(marginals, start=prior)

    scores = {y: score(y, p) for y, p in law_of(lambda pair: pair[1], joint).items()}
    return {y: s / sum(scores.values()) for y, s in scores.items()}


def _comparisons(joint: Law) -> Iterator[Derived]:
    for x, total in law_of(lambda pair: pair[0], joint).items():
        conditioned = {y: p / total for (seen, y), p in joint.items() if seen == x}
        yield Derived("", f"p(y | x = {x})", conditioned, naive_posterior(joint, x))


@claim(
    "learning.naive-bayes",
    "p(y | x) is proportional to p(y) Π p(x_i | y). Enumerated for three classes and three binary"
    " features.",
    Status.ENUMERATED,
    hypotheses=("The features are independent given the class.", "x has positive probability."),
)
def naive_bayes() -> Steps:
    prior = {0: Fraction(1, 2), 1: Fraction(1, 3), 2: Fraction(1, 6)}
    limits = {0: (1, 2, 3), 1: (3, 1, 1), 2: (2, 3, 1)}
    yield Let("Draw a class.", "p(y)", prior)
    yield Let(
        "Roll a four-sided die for each feature. It is 1 if the roll is at most the class's limit.",
        "limits",
        limits,
    )
    rolls = {(r, y): p / 64 for y, p in prior.items() for r in product((1, 2, 3, 4), repeat=3)}

    def features(outcome: tuple[tuple[int, ...], int]) -> tuple[tuple[int, ...], int]:
        dice, y = outcome
        return tuple(int(roll <= most) for roll, most in zip(dice, limits[y], strict=True)), y

    joint = law_of(features, rolls)
    yield Every("Condition the joint law on each x, and compare.", _comparisons(joint))
    doubled = next(_comparisons(law_of(lambda pair: ((pair[0][0],) * 2, pair[1]), joint)))
    yield Refute(
        Derived(
            "The formula holds without independence too, say with one feature given twice.",
            doubled.name,
            doubled.found,
            doubled.stated,
        )
    )
