"""Maximum likelihood and Bayesian updates, against the derived formulas and exact arithmetic."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import reference
from spec.learning import likelihood as spec
from spec.sampling import expected
from verify.oracle.derivatives import autograd_gradient, difference_gradient
from verify.oracle.precise import precisely, to_floats
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, reals, vectors

_flips = st.lists(st.integers(0, 1), min_size=1, max_size=8)
_positive = reals(2.0**-20, 2.0**20)
_COINS, _PRIOR = to_floats(list(spec.COIN_PRIOR)), to_floats(list(spec.COIN_PRIOR.values()))


@check("estimation.maximum-likelihood", x=vectors(2, 5), tries=12)
def gaussian_fit_is_stationary(x: Floats) -> None:
    """At `gaussian_mle`, the log-likelihood is flat in the mean and in the log of the variance."""
    assume(np.ptp(x) > 0)
    fit = reference.gaussian_mle(x)
    spread = math.sqrt(fit.variance)

    def log_likelihood(m: Any, step: Any) -> Any:
        """Per observation, a step of unit size away from the fit."""
        deviations = m.array(x) - m.array(fit.mean) - step[0] * spread
        return -m.mean(step[1] + deviations**2 / (m.exp(step[1]) * float(fit.variance))) / 2

    # Rounding the mean tilts the likelihood by `shift`, and adds its square to the variance.
    # The variance has under 32 roundings, and so has autograd's own evaluation.
    shift = U * abs(fit.mean) / spread
    allowed = [shift + 64 * U, shift**2 + 64 * U]
    expect_close(difference_gradient(log_likelihood, [0, 0]), [0, 0], allowed, "differences")
    expect_close(autograd_gradient(log_likelihood, [0, 0]), [0, 0], allowed, "autograd")


@check("estimation.maximum-likelihood", flips=_flips)
def bernoulli_fit_is_likeliest(flips: list[int]) -> None:
    """`bernoulli_mle` is the likeliest chance among the multiples of 1/(3n)."""
    grid = [Fraction(k, 3 * len(flips)) for k in range(3 * len(flips) + 1)]
    best = max(grid, key=lambda chance: spec.flips_likelihood(chance, tuple(flips)))
    expect(reference.bernoulli_mle(flips) == float(best), "the likeliest chance", "rational")


@check("estimation.bayes-rule", flips=_flips, repeats=st.sampled_from([1, 100]), tries=12)
def posterior_is_exact(flips: list[int], repeats: int) -> None:
    """`bayes_update` equals Bayes' rule in rational arithmetic, for up to 800 flips."""
    data = tuple(flips * repeats)
    got = reference.bayes_update(_PRIOR, np.where(np.array(data)[:, None], _COINS, 1 - _COINS))
    true = to_floats(list(spec.posterior(data).values()))
    # A factor is off by at most 4 u (it is 1 - 4/5) and its product by 1 more. Normalizing
    # doubles that. An underflowing probability is off by the smallest subnormal.
    relative = 10 * (len(data) + 2) * U
    expect_close(got.probabilities, true, relative * true + 5e-324, "rational")
    evidence = expected(lambda coin: spec.flips_likelihood(coin, data), spec.COIN_PRIOR)
    above, below = map(math.log, evidence.as_integer_ratio())
    expect_close(got.log_evidence, above - below, relative + 8 * U * below, "rational")


@check("estimation.bayes-rule-conjugate", a=_positive, b=_positive, flips=_flips, tries=10)
def beta_update_is_the_derived_one(a: float, b: float, flips: list[int]) -> None:
    """`beta_bernoulli_update` has the mean and variance of Beta(α + ones, β + zeros)."""
    got = reference.beta_bernoulli_update(a, b, flips)
    parameters = {spec.alpha: a + flips.count(1), spec.beta: b + flips.count(0)}
    true = np.array([evaluate(f, parameters) for f in (spec.BETA_MEAN, spec.BETA_VARIANCE)])
    expect_close([got.mean, got.variance], true, 2 * U * true, "symbolic")  # one rounding each


@check(
    "estimation.bayes-rule-conjugate", m=reals(), t=_positive, x=vectors(), v=_positive, tries=10
)
def gaussian_update_is_the_derived_one(m: float, t: float, x: Floats, v: float) -> None:
    """`gaussian_mean_update` equals the derived posterior mean and variance."""
    values = {
        spec.prior_mean: m,
        spec.prior_variance: t,
        spec.noise_variance: v,
        spec.n: len(x),
        spec.sample_mean: precisely(lambda m, x: m.mean(x), x)[0],
    }
    true = np.array([evaluate(f, values) for f in (spec.POSTERIOR_MEAN, spec.POSTERIOR_VARIANCE)])
    # Both sides round the sample mean once, and the result once.
    allowed = 4 * U * np.array([abs(m) + abs(x).max(), true[1]])
    expect_close(reference.gaussian_mean_update(m, t, x, v), true, allowed, "symbolic")


@check("estimation.posterior-concentration", a=_positive, b=_positive)
def one_flip_narrows_on_average(a: float, b: float) -> None:
    """Weighted by the chance of each flip, the Beta posterior variance is below the prior's."""
    after = [reference.beta_bernoulli_update(a, b, [flip]).variance for flip in (0, 1)]
    before = reference.beta_bernoulli_update(a, b, []).variance
    # The ratio is (a + b)/(a + b + 1), which is below 1 by at least 2^-22, far above rounding.
    expect((b * after[0] + a * after[1]) / (a + b) < before, "a smaller average variance")


@check("estimation.posterior-concentration")
def posterior_narrows_in_simulation(seed: int) -> None:
    """With coins drawn uniformly and flipped 4 times, the posterior variance averages 1/36."""
    rng, trials = np.random.default_rng(seed), 400
    flips = rng.random((trials, 4)) < rng.random((trials, 1))
    average = np.mean([reference.beta_bernoulli_update(1, 1, x).variance for x in flips])
    # The variances lie in a range of 4/252. By Hoeffding's inequality this fails once in 1e9.
    allowed = 4 / 252 * math.sqrt(math.log(2e9) / (2 * trials))
    expect_close(average, 1 / 36, allowed, "experiment")
