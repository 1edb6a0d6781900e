"""Estimators: their bias, their variance, and how the two make up the mean squared error."""

from fractions import Fraction
from typing import Any

import sympy as sp
from sympy.stats import Expectation
from sympy.stats.rv import RandomSymbol

from spec.claim import Status, Steps, claim, pitfall
from spec.sampling import COIN, expected, iid, law_of, mean, variance_of
from spec.steps import Derived, Equal, Let, Refute
from spec.symbols import array, i, j, same, total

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
    whole = sp.Add(*(coefficient * Expectation(T**power) for (power,), coefficient in terms))
    return sp.expand(whole.doit().xreplace({constant: FIRST_MOMENT}))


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


def _double_sum(term: Any) -> Any:
    return total(total(term, j))


@claim(
    "estimation.bias",
    "The bias of T is E[T] - θ. For a sample of any size n from any distribution, the sample mean"
    " has none, and the variance with divisor n has bias -σ²/n, which tends to 0.",
    Status.PROVED,
    hypotheses=("The observations are i.i.d., with mean μ and finite variance σ².",),
)
def bias() -> Steps:
    x, weight = array("x"), (same(i, j) - 1 / n) / n
    average = total(x[j], j) / n
    yield Let("The sample mean.", "m", average)
    yield Equal("Take its expectation term by term, with E[x_j] = μ.", total(mu, j) / n, mu)
    yield Equal(
        "The variance with divisor n is a weighted sum of products.",
        total((x[i] - average) ** 2) / n,
        _double_sum(weight * x[i] * x[j]),
    )
    yield Equal(
        "By independence E[x_i x_j] is μ², plus σ² where i = j. Subtract the target.",
        _double_sum(weight * (mu**2 + sigma**2 * same(i, j))) - sigma**2,
        PLUG_IN_VARIANCE_BIAS,
    )
    yield Equal(
        "A bias that vanishes as n grows is called asymptotically zero.",
        sp.Limit(PLUG_IN_VARIANCE_BIAS, n, sp.oo),
        0,
    )


@claim(
    "estimation.sample-moments",
    "For n pairs (x, y), the summed product of deviations is unbiased for the covariance with"
    " divisor n about the true means, and n - 1 about the sample means. With y = x this is the"
    " variance.",
    Status.PROVED,
    hypotheses=("The pairs are i.i.d., with means μ and ν and a finite covariance c.",),
)
def sample_moments() -> Steps:
    x, y, (nu, c) = array("x"), array("y"), sp.symbols("ν c", real=True)
    moment, weight = mu * nu + c * same(i, j), same(i, j) - 1 / n
    yield Let("Different pairs are independent.", "E[x_i y_j]", moment)
    product = sp.expand((x[i] - mu) * (y[i] - nu)).subs(x[i] * y[i], moment.subs(j, i))
    yield Derived(
        "About the true means, expand each product and take expectations.",
        "E[Σ (x_i - μ)(y_i - ν)]",
        total(product.subs({x[i]: mu, y[i]: nu})),
        n * c,
    )
    yield Equal(
        "About the sample means, the products make a double sum.",
        total((x[i] - total(x[j], j) / n) * (y[i] - total(y[j], j) / n)),
        _double_sum(weight * x[i] * y[j]),
    )
    yield Equal("Its expectation has one c fewer.", _double_sum(weight * moment), (n - 1) * c)
