"""Maximum likelihood, Bayes' rule, and what data do to a prior."""

from fractions import Fraction
from itertools import product
from math import prod
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.sampling import Law, expected, law_of, variance_of
from spec.steps import AtMost, Derived, Equal, Every, Let, Refute
from spec.symbols import array, i, j, total

mu, prior_mean, sample_mean = sp.symbols("μ m xbar", real=True)
prior_variance, noise_variance = sp.symbols("t v", positive=True)
alpha, beta = sp.symbols("α β", positive=True)
n = sp.Symbol("n", integer=True, positive=True)

POSTERIOR_VARIANCE = 1 / (1 / prior_variance + n / noise_variance)
POSTERIOR_MEAN = POSTERIOR_VARIANCE * (
    prior_mean / prior_variance + n * sample_mean / noise_variance
)
BETA_MEAN = alpha / (alpha + beta)
BETA_VARIANCE = alpha * beta / ((alpha + beta) ** 2 * (alpha + beta + 1))

COIN_PRIOR: Law = {
    Fraction(1, 10): Fraction(1, 2),
    Fraction(1, 2): Fraction(1, 3),
    Fraction(4, 5): Fraction(1, 6),
}
"""A prior over three coins, each named by its chance of a 1."""


def flips_likelihood(chance: Any, flips: tuple[int, ...]) -> Any:
    return prod(chance if flip else 1 - chance for flip in flips)


def coins_and_flips(size: int) -> Law:
    """The joint law of a coin drawn from `COIN_PRIOR` and its flips."""
    return {
        (coin, flips): prior * flips_likelihood(coin, flips)
        for coin, prior in COIN_PRIOR.items()
        for flips in product((0, 1), repeat=size)
    }


def posterior(flips: tuple[int, ...]) -> Law:
    """Bayes' rule."""
    evidence = expected(lambda coin: flips_likelihood(coin, flips), COIN_PRIOR)
    return {coin: flips_likelihood(coin, flips) * p / evidence for coin, p in COIN_PRIOR.items()}


@claim(
    "estimation.maximum-likelihood",
    "For n Gaussian observations, the likelihood is greatest at the sample mean and the variance"
    " with divisor n. For Bernoulli observations it is greatest at the fraction of ones.",
    Status.PROVED,
    hypotheses=("The observations are i.i.d., and not all equal.",),
)
def maximum_likelihood() -> Steps:
    x, (v, s, p, f) = array("x"), sp.symbols("v s p f", positive=True)
    average = total(x[j], j) / n

    def gaussian(variance: Any) -> Any:
        return -sp.log(variance) - s / variance

    def bernoulli(chance: Any) -> Any:
        return f * sp.log(chance) + (1 - f) * sp.log(1 - chance)

    yield Let(
        "With s = Σ (x_i - μ)²/n, the Gaussian log-likelihood is n/2 times this, plus a constant.",
        "L(μ, v)",
        gaussian(v),
    )
    yield Let("The sample mean.", "m", average)
    yield Equal(
        "For any v, L is greatest where s is least. Any μ but m adds a square to it.",
        total((x[i] - mu) ** 2) / n,
        total((x[i] - average) ** 2) / n + (mu - average) ** 2,
    )
    yield Derived("Solve for a zero slope in v.", "v*", sp.solve(gaussian(v).diff(v), v), [s])
    yield AtMost("No variance does better.", gaussian(v), gaussian(s))
    yield Let(
        "With a fraction f of ones, the Bernoulli log-likelihood is n times this.",
        "L(p)",
        bernoulli(p),
    )
    yield Every(
        "As log t ≤ t - 1, each part of L(p) - L(f) has a bound.",
        (
            AtMost("", b * sp.log(a / b), a - b, given=[p < 1, f < 1])
            for a, b in ((1 - p, 1 - f), (p, f))
        ),
    )
    yield Equal(
        "The parts make up L(p) - L(f), and their bounds f - p and p - f add up to 0.",
        f * sp.log(p / f) + (1 - f) * sp.log((1 - p) / (1 - f)),
        bernoulli(p) - bernoulli(f),
        given=[p < 1, f < 1],
    )


@claim(
    "estimation.bayes-rule",
    "Conditioning the joint law of a parameter and data on the data gives p(x | θ) p(θ) / p(x)."
    " Enumerated for three coins and every run of up to four flips.",
    Status.ENUMERATED,
    hypotheses=("The data have positive probability.",),
)
def bayes_rule() -> Steps:
    yield Let("Draw one of three coins, named by its chance of a 1.", "p(θ)", COIN_PRIOR)
    cases = []
    for size in range(1, 5):
        joint = coins_and_flips(size)
        for flips, evidence in law_of(lambda outcome: outcome[1], joint).items():
            conditioned = {coin: p / evidence for (coin, x), p in joint.items() if x == flips}
            cases.append(Derived("", f"p(θ | {flips})", conditioned, posterior(flips)))
    yield Every("Keep the outcomes that show the data, renormalize, and compare.", cases)


@claim(
    "estimation.bayes-rule-conjugate",
    "A Beta(α, β) prior with k ones and l zeros gives the posterior Beta(α + k, β + l). A prior"
    " N(m, t) on the mean of n Gaussian observations of variance v gives a Gaussian posterior of"
    " precision 1/t + n/v, centered on the precision-weighted average of m and the sample mean.",
    Status.PROVED,
    hypotheses=("The observations are independent given the parameter.",),
)
def conjugate_updates() -> Steps:
    p, q, ones, zeros = sp.symbols("p q k l", positive=True)
    yield Equal(
        "With q = 1 - p, likelihood × prior has the form of a Beta density.",
        sp.Mul(p**ones, q**zeros, p ** (alpha - 1), q ** (beta - 1), evaluate=False),
        p ** (alpha + ones - 1) * q ** (beta + zeros - 1),
    )
    sum_of_squares = sp.Symbol("Σx²", positive=True)
    energy = (mu - prior_mean) ** 2 / (2 * prior_variance) + (
        sum_of_squares - 2 * n * sample_mean * mu + n * mu**2
    ) / (2 * noise_variance)
    yield Let("In the Gaussian case, -log(likelihood × prior) is quadratic in μ.", "U(μ)", energy)
    yield Derived(
        "Its curvature is the precision.", "variance", 1 / energy.diff(mu, 2), POSTERIOR_VARIANCE
    )
    slope = energy.diff(mu)
    yield Derived(
        "Its slope is zero at the mean.",
        "mean",
        -slope.subs(mu, 0) / slope.diff(mu),
        POSTERIOR_MEAN,
    )


@claim(
    "estimation.posterior-concentration",
    "Averaged over the data, the posterior variance is the prior variance less the variance of the"
    " posterior mean, so it is no larger. Enumerated for three coins and up to five flips.",
    Status.ENUMERATED,
    hypotheses=("The data are drawn from the model, with the parameter drawn from the prior.",),
    pitfalls=("P29",),
)
def posterior_concentration() -> Steps:
    def chance(coin: Fraction) -> Fraction:
        return coin

    before = variance_of(chance, COIN_PRIOR)
    yield Let("Three coins, each named by its chance of a 1, have this prior.", "p(θ)", COIN_PRIOR)
    averages, totals = [before], []
    for size in range(1, 6):
        data = law_of(lambda outcome: outcome[1], coins_and_flips(size))
        averages.append(expected(lambda flips: variance_of(chance, posterior(flips)), data))
        explained = variance_of(lambda flips: expected(chance, posterior(flips)), data)
        totals.append(
            Derived("", "E[Var(θ | x)] + Var(E[θ | x])", averages[-1] + explained, before)
        )
    yield Every("The two parts add up to the prior variance.", totals)
    yield Every(
        "Each further flip lowers the average posterior variance.",
        (AtMost("", averages[size], averages[size - 1]) for size in range(5, 0, -1)),
    )


@pitfall(
    "P29",
    "Every observation makes the posterior narrower than the prior.",
    "It narrows on average. A surprising observation can widen it.",
)
def surprise_widens() -> Steps:
    p = sp.Symbol("p")

    def variance(density: Any) -> Any:
        mass, first, second = (sp.Poly(p**k * density, p).integrate().eval(1) for k in range(3))
        return second / mass - (first / mass) ** 2

    prior = (1 - p) ** 9
    before, after = variance(prior), variance(p * prior)
    yield Derived("Start from Beta(1, 10).", "Var(p)", before, sp.Rational(5, 726))
    yield Derived("See a single 1.", "Var(p | 1)", after, sp.Rational(5, 468))
    yield Refute(AtMost("The variance has not risen.", after, before))
