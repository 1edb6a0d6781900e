"""Maximum likelihood and Bayesian updates."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonempty, number, positive, real_array, rounded
from reference._probabilities import binary, distribution, nonnegative_array
from reference._summation import exact_mean, times_power_of_two
from reference.learning.moments import sample_mean, sample_variance

__all__ = [
    "BetaParameters",
    "GaussianParameters",
    "Posterior",
    "bayes_update",
    "bernoulli_mle",
    "beta_bernoulli_update",
    "gaussian_mean_update",
    "gaussian_mle",
]

_RUN = 512  # a product of this many mantissas, each at least 1/2, cannot underflow


class GaussianParameters(NamedTuple):
    """A Gaussian distribution, given by its variance and not its standard deviation."""

    mean: Array
    variance: Array


class BetaParameters(NamedTuple):
    """A beta distribution, with density proportional to p^(alpha - 1) (1 - p)^(beta - 1)."""

    alpha: float
    beta: float

    @property
    def mean(self) -> float:
        return float(Fraction(self.alpha) / (Fraction(self.alpha) + Fraction(self.beta)))

    @property
    def variance(self) -> float:
        a, b = Fraction(self.alpha), Fraction(self.beta)
        return float(a * b / ((a + b) ** 2 * (a + b + 1)))


class Posterior(NamedTuple):
    """The probability of each hypothesis given the data, and the evidence."""

    probabilities: Array
    log_evidence: Array
    """The log of the probability of the data, in nats."""


def gaussian_mle(x: ArrayLike) -> GaussianParameters:
    """The Gaussian of greatest likelihood: the sample mean, and the variance with divisor n.

    Constant data are an error, as their likelihood grows without bound when the variance falls.

    >>> fit = gaussian_mle([1, 2, 3, 6])
    >>> float(fit.mean), float(fit.variance)
    (3.0, 3.5)
    """
    values = nonempty(x, "x", ndim=1)
    if (values == values[0]).all():
        raise ValueError("x is constant, so its Gaussian likelihood has no maximum")
    return GaussianParameters(sample_mean(x), sample_variance(x, ddof=0))


def bernoulli_mle(x: ArrayLike) -> Array:
    """The chance of a 1 that makes these zeros and ones likeliest: the fraction of ones.

    >>> float(bernoulli_mle([1, 0, 1, 1]))
    0.75
    """
    return rounded(np.mean(binary(nonempty(x, "x"), "x")), float_dtype(x))


def bayes_update(prior: ArrayLike, likelihood: ArrayLike) -> Posterior:
    """Bayes' rule over finitely many hypotheses: the posterior is prior × likelihood, normalized.

    `likelihood[j]` is the probability or density of the data under hypothesis j. A matrix has one
    such row for each of several observations, independent given the hypothesis. Exponents are
    kept apart from mantissas, so no number of observations makes the product underflow.

    >>> bayes_update([0.5, 0.5], [[0.25, 0.5], [0.25, 0.5]]).probabilities
    array([0.2, 0.8])
    """
    p, factors = distribution(prior, "prior"), nonnegative_array(likelihood, "likelihood")
    if factors.ndim > 2 or factors.shape[-1:] != p.shape:
        raise ValueError(
            f"likelihood must have shape ({len(p)},) or (observations, {len(p)}) to match prior,"
            f" but has shape {factors.shape}"
        )
    mantissas, powers = np.frexp(np.vstack([p, factors]))
    exponent = powers.sum(axis=0, dtype=np.int64)
    while len(mantissas) > 1:
        runs = np.arange(0, len(mantissas), _RUN)
        mantissas, powers = np.frexp(np.multiply.reduceat(mantissas, runs))
        exponent += powers.sum(axis=0)
    if not mantissas.any():
        raise ValueError("likelihood is 0 wherever prior is not, so the data are impossible")
    largest = exponent[mantissas[0] > 0].max()
    joint = times_power_of_two(mantissas[0], exponent - largest)
    log_evidence = math.log(joint.sum()) + largest * math.log(2)
    dtype = float_dtype(prior, likelihood)
    return Posterior(rounded(joint / joint.sum(), dtype), rounded(log_evidence, dtype))


def beta_bernoulli_update(alpha: float, beta: float, x: ArrayLike) -> BetaParameters:
    """The posterior for the chance of a 1, from a Beta(alpha, beta) prior and zeros and ones x.

    It is Beta(alpha + ones, beta + zeros). With no data it is the prior.

    >>> posterior = beta_bernoulli_update(1, 1, [1, 1, 0])
    >>> posterior, posterior.mean
    (BetaParameters(alpha=3.0, beta=2.0), 0.6)
    """
    flips = binary(x, "x")
    ones = int(flips.sum())
    zeros = len(flips) - ones
    return BetaParameters(positive(alpha, "alpha") + ones, positive(beta, "beta") + zeros)


def gaussian_mean_update(
    prior_mean: float, prior_variance: float, x: ArrayLike, noise_variance: float
) -> GaussianParameters:
    """The posterior for the mean of Gaussian data x of known variance, from a Gaussian prior.

    Precisions add, 1/variance = 1/prior_variance + n/noise_variance, and the mean is the average
    of the prior mean and the sample mean, weighted by them. With no data it is the prior. The
    weights are rational numbers, so no ratio of the variances overflows.

    >>> posterior = gaussian_mean_update(0, 1, [3, 4, 5], noise_variance=1)
    >>> float(posterior.mean), float(posterior.variance)
    (3.0, 0.25)
    """
    values = real_array(x, "x", ndim=1)
    from_prior = 1 / Fraction(positive(prior_variance, "prior_variance"))
    from_data = len(values) / Fraction(positive(noise_variance, "noise_variance"))
    weighted = from_prior * Fraction(number(prior_mean, "prior_mean"))
    if len(values):
        weighted += from_data * Fraction(exact_mean(values))
    variance, dtype = 1 / (from_prior + from_data), float_dtype(x)
    return GaussianParameters(
        rounded(float(weighted * variance), dtype), rounded(float(variance), dtype)
    )
