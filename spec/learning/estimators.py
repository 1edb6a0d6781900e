"""Estimators: their bias, their variance, and how the two make up the mean squared error."""

from fractions import Fraction
from typing import Any

import sympy as sp
from sympy.stats import Expectation
from sympy.stats.rv import RandomSymbol

from spec.claim import Status, Steps, claim, pitfall
from spec.sampling import COIN, expected, expected_polynomial, iid, law_of, mean, variance_of
from spec.steps import Derived, Equal, Every, Let, Refute

T = RandomSymbol(sp.Symbol("T", real=True))
"""Any estimator. It has no distribution, so SymPy can use only the linearity of expectation."""

theta, mu = sp.symbols("θ μ", real=True)
sigma = sp.Symbol("σ", positive=True)
n = sp.Symbol("n", integer=True, positive=True)

FIRST_MOMENT, SECOND_MOMENT = Expectation(T), Expectation(T**2)
BIAS = FIRST_MOMENT - theta
VARIANCE = SECOND_MOMENT - FIRST_MOMENT**2
MSE = BIAS**2 + VARIANCE
PLUG_IN_VARIANCE_BIAS = -(sigma**2) / n

SECOND_MOMENT_EXISTS = "The estimator T has a finite second moment."
TWO_COINS = iid(COIN, 2)
HALF = Fraction(1, 2)


def by_linearity(polynomial: Any) -> Any:
    """The expectation of a polynomial in T, term by term. E[T] in it is a constant."""
    constant = sp.Dummy()
    terms = sp.Poly(polynomial.xreplace({FIRST_MOMENT: constant}), T).terms()
    total = sp.Add(*(coefficient * Expectation(T**power) for (power,), coefficient in terms))
    return sp.expand(total.doit().xreplace({constant: FIRST_MOMENT}))


@claim(
    "estimation.bias-variance",
    "The mean squared error of any estimator T of θ is its squared bias plus its variance:"
    " E[(T - θ)²] = (E[T] - θ)² + E[(T - E[T])²].",
    Status.PROVED,
    hypotheses=("θ is a fixed number.", SECOND_MOMENT_EXISTS),
    pitfalls=("P2",),
)
def bias_variance() -> Steps:
    noise = T - FIRST_MOMENT
    yield Let("T has no assumed distribution. Its systematic error is a constant.", "bias", BIAS)
    yield Let("The rest of its error is random.", "noise", noise)
    yield Equal(
        "The error is noise + bias. Square it.",
        (T - theta) ** 2,
        noise**2 + 2 * BIAS * noise + BIAS**2,
    )
    yield Derived(
        "Take expectations term by term. The cross term vanishes.",
        "E[2 bias noise]",
        by_linearity(2 * BIAS * noise),
        0,
    )
    variance = by_linearity(noise**2)
    yield Derived("The squared noise gives the variance.", "Var(T) = E[noise²]", variance, VARIANCE)
    mse = by_linearity((T - theta) ** 2)
    yield Derived(
        "To confirm, expand the mean squared error without splitting it.",
        "MSE",
        mse,
        SECOND_MOMENT - 2 * theta * FIRST_MOMENT + theta**2,
    )
    yield Derived(
        "Subtract the variance and factor: the squared bias is left.",
        "MSE - Var(T)",
        sp.factor(mse - variance),
        BIAS**2,
    )


@pitfall(
    "P2",
    "The mean squared error is (E[T - θ])², squared after averaging.",
    "That is only the squared bias. Square first: E[(T - θ)²].",
)
def square_outside() -> Steps:
    yield Let("T is the mean of two fair coins, and θ = 1/2.", "law of T", law_of(mean, TWO_COINS))
    mse = expected(lambda flips: (mean(flips) - HALF) ** 2, TWO_COINS)
    outside = expected(lambda flips: mean(flips) - HALF, TWO_COINS) ** 2
    yield Derived("Average the squared error.", "E[(T - θ)²]", mse, Fraction(1, 8))
    yield Refute(Derived("Squaring the average gives the same.", "(E[T - θ])²", outside, mse))


@claim(
    "estimation.variance",
    "The variance of an estimator, its mean squared distance from its own mean, is"
    " E[T²] - E[T]², whatever it estimates. Its standard error is the root of that.",
    Status.PROVED,
    hypotheses=(SECOND_MOMENT_EXISTS,),
    pitfalls=("P3", "P8"),
)
def variance() -> Steps:
    square = (T - FIRST_MOMENT) ** 2
    yield Equal("Expand the square.", square, T**2 - 2 * T * FIRST_MOMENT + FIRST_MOMENT**2)
    yield Derived("Take expectations term by term.", "Var(T)", by_linearity(square), VARIANCE)
    yield Let("The standard error has the units of T.", "se(T)", sp.sqrt(VARIANCE))


@pitfall(
    "P3",
    "The standard error is the root of the variance of the parameter θ.",
    "θ is a constant and does not vary. It is the root of the variance of the estimator.",
)
def variance_of_the_parameter() -> Steps:
    error = sp.sqrt(variance_of(mean, TWO_COINS))
    yield Derived("T is the mean of two fair coins.", "se(T)", error, sp.sqrt(2) / 4)
    of_theta = sp.sqrt(variance_of(lambda _: HALF, TWO_COINS))
    yield Refute(Derived("The spread of θ = 1/2 is the same.", "sqrt(Var(θ))", of_theta, error))


@pitfall(
    "P8",
    "An estimator's variance says how far it strays from the true value.",
    "It says how far the estimator strays from its own mean.",
)
def variance_about_the_truth() -> Steps:
    def always_zero(_: Any) -> int:
        return 0

    strays = expected(lambda flips: (always_zero(flips) - HALF) ** 2, TWO_COINS)
    yield Derived("Estimate θ = 1/2 by T = 0, always.", "E[(T - θ)²]", strays, Fraction(1, 4))
    yield Refute(
        Derived("That is its variance.", "Var(T)", variance_of(always_zero, TWO_COINS), strays)
    )


@claim(
    "estimation.point-estimator",
    "Any function of an i.i.d. sample is an estimator, and so a random variable with a law of its"
    " own. The target may be a function too. Enumerated for coin flips.",
    Status.ENUMERATED,
)
def point_estimator() -> Steps:
    quarter = Fraction(1, 4)
    yield Derived(
        "The mean of two fair coins estimates the chance of a 1.",
        "law of the mean",
        law_of(mean, TWO_COINS),
        {Fraction(0): quarter, HALF: HALF, Fraction(1): quarter},
    )
    yield Derived(
        "So does their maximum, less well.",
        "law of the maximum",
        law_of(max, TWO_COINS),
        {0: quarter, 1: 3 * quarter},
    )
    examples = iid(law_of(lambda x: (x, x), COIN), 2)
    yield Derived(
        "Estimate f(x) = x on {0, 1} from two examples (x, f(x)), guessing 0 at an unseen x.",
        "law of the estimate of (f(0), f(1))",
        law_of(lambda seen: tuple(dict(seen).get(x, 0) for x in (0, 1)), examples),
        {(0, 0): quarter, (0, 1): 3 * quarter},
    )


@claim(
    "estimation.bias",
    "The bias of T is E[T] - θ. For samples of n = 1 to 5 from any distribution, the sample mean"
    " has none, and the variance with divisor n has bias -σ²/n, a formula that tends to 0.",
    Status.PROVED_AT_SIZE,
    hypotheses=("The observations are i.i.d., with mean μ and finite variance σ².",),
)
def bias() -> Steps:
    moments = {(1,): mu, (2,): mu**2 + sigma**2}
    of_mean, of_variance = [], []
    for size in range(1, 6):
        x = sp.symbols(f"x1:{size + 1}")
        sample = [(observation,) for observation in x]
        found = expected_polynomial(mean(x), sample, moments) - mu
        of_mean.append(Derived("", f"bias of the mean of {size}", found, 0))
        plug_in = mean([(observation - mean(x)) ** 2 for observation in x])
        found = expected_polynomial(plug_in, sample, moments) - sigma**2
        stated = PLUG_IN_VARIANCE_BIAS.subs(n, size)
        of_variance.append(Derived("", f"bias of the variance of {size}", found, stated))
    yield Every("Average the sample mean, with E[x_i] = μ.", of_mean)
    yield Every(
        "Expand Σ (x_i - mean)²/n, with E[x_i²] = μ² + σ², and E[x_i x_j] = μ² for i ≠ j.",
        of_variance,
    )
    yield Equal(
        "A bias that vanishes as n grows is called asymptotically zero.",
        sp.Limit(PLUG_IN_VARIANCE_BIAS, n, sp.oo),
        0,
    )


@claim(
    "estimation.sample-moments",
    "For n = 2 to 4 pairs (x, y), the summed product of deviations is unbiased for the covariance"
    " with divisor n about the true means, and n - 1 about the sample means. With y = x this is"
    " the variance.",
    Status.PROVED_AT_SIZE,
    hypotheses=("The pairs are i.i.d., with means μ and ν and a finite covariance c.",),
)
def sample_moments() -> Steps:
    nu, c = sp.symbols("ν c", real=True)
    moments = {(1, 0): mu, (0, 1): nu, (1, 1): mu * nu + c}

    def expected_products(size: int, *, true_means: bool) -> Any:
        x, y = sp.symbols(f"x1:{size + 1}"), sp.symbols(f"y1:{size + 1}")
        a, b = (mu, nu) if true_means else (mean(x), mean(y))
        pairs = list(zip(x, y, strict=True))
        return expected_polynomial(sum((x - a) * (y - b) for x, y in pairs), pairs, moments)

    yield Every(
        "About the true means, each of the n products contributes c.",
        (
            Derived("", f"E[sum of {k} products]", expected_products(k, true_means=True), k * c)
            for k in range(2, 5)
        ),
    )
    yield Every(
        "The sample means follow the data, which takes one c away.",
        (
            Derived(
                "", f"E[sum of {k} products]", expected_products(k, true_means=False), (k - 1) * c
            )
            for k in range(2, 5)
        ),
    )
