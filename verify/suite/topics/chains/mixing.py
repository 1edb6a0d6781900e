"""Autocorrelation, spectral gap and mixing time against closed forms, rationals and simulation."""

from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

import reference
from spec.chains import mixing as spec
from verify.oracle.precise import to_floats, to_fractions
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, seeds
from verify.suite.topics.chains.markov import elimination_error, exact_chain, sizes


def lazy_walk(rng: np.random.Generator, n: int) -> tuple[Floats, Floats]:
    """A reversible chain and its π. It stays put half the time, so no eigenvalue is negative."""
    flows = rng.uniform(0.05, 1, (n, n)) ** 3
    flows += flows.T
    return (np.eye(n) + flows / flows.sum(axis=0)) / 2, flows.sum(axis=0) / flows.sum()


@check("markov.thinning", seed=seeds, n=sizes, tries=15)
def autocorrelation_falls(seed: int, n: int) -> None:
    """`chain_autocorrelation` equals the correlation in the joint distribution of two states,
    and does not rise with the lag in a lazy reversible chain."""
    rng = np.random.default_rng(seed)
    T, pi = lazy_walk(rng, n)
    values = rng.permutation(n)
    got = reference.chain_autocorrelation(T, values, 4)
    weights = to_fractions(pi) / to_fractions(pi).sum()
    f = values - weights @ values
    flow, covariances = weights * f, []
    for _ in got:
        covariances.append(f @ flow)
        flow = to_fractions(T) @ flow
    # Relative errors in π and in the 4 products reach the covariance and the variance alike, and
    # by Cauchy-Schwarz the terms of each sum to at most the variance. T and π as built here are
    # a further 2n roundings from an exactly reversible pair, which moves π by 2n times that.
    allowed = 2 * (elimination_error(n) + 4 * n**2 * U + 16 * n * U)
    expect_close(got, to_floats(np.array(covariances) / covariances[0]), allowed, "rational")
    expect(np.diff(got) <= 2 * allowed, "no rise with the lag")


@check("markov.thinning", series=st.lists(st.integers(-9, 9), min_size=4, max_size=8), tries=15)
def correlogram(series: list[int]) -> None:
    """`correlogram` equals its sums in rational arithmetic, under an offset of 1e15."""
    series = [10, *series]
    d = np.array(series) - Fraction(sum(series), len(series))
    true = to_floats([d[lag:] @ d[: len(d) - lag] / (d @ d) for lag in range(4)])
    # Two FFTs of length 16 cost 4 stages of 6 roundings each, the first counted twice, and the
    # mean n roundings of numbers at most 2 sqrt(n) deviations in size: under 200, above and below.
    got = reference.correlogram(np.add(series, 1e15), 3)
    expect_close(got, true, 400 * U, "rational")


@check("markov.thinning")
def thinning_a_sticky_chain(seed: int) -> None:
    """A simulated sticky chain has the correlation 0.8 between neighbors, and 0.8^10 once it is
    thinned to every tenth state."""
    steps = 200_000
    path = reference.simulate_chain([[0.9, 0.1], [0.1, 0.9]], 0, steps, np.random.default_rng(seed))
    for every in (1, 10):
        kept = path[::every]
        # With states as ±1, products of neighbors are independent: by Hoeffding's inequality
        # their mean is this close but for a chance of 1e-9. Centering adds at most the squared
        # mean of the states, which the same bound for chains puts below 0.004.
        allowed = np.sqrt(2 * np.log(2e9) / (len(kept) - 1)) + 0.004
        got = reference.correlogram(kept, 1)[1]
        expect_close(got, 0.8**every, allowed, "experiment")


@check("markov.mixing", a=st.integers(1, 1023), b=st.integers(1, 1023), tries=12)
def two_states(a: int, b: int) -> None:
    """On two states, the spectral gap and the distance from π follow the derived eigenvalue."""
    at = {spec.a: a / 1024, spec.b: b / 1024}
    T, pi = evaluate(spec.TWO_STATES, at), evaluate(spec.TWO_STATE_PI, at)
    rate = abs(evaluate(spec.TWO_STATE_RATE, at))
    # A symmetric 2×2 eigenproblem of norm at most 2, whose entries carry a few roundings each.
    expect_close(reference.spectral_gap(T), 1 - rate, 32 * U, "symbolic")
    # T is exact; π, the difference and the sum round once each.
    got = reference.total_variation_distance(T[:, 0], pi)
    expect_close(got, rate * pi[1], 4 * U, "symbolic")


@check("markov.mixing", rarity=st.integers(2, 30), tries=8)
def two_modes(rarity: int) -> None:
    """`mixing_time` of the chain with two modes is the first t with (1 - 2ε)^t / 2 ≤ 1/5."""
    eps = 2.0**-rarity
    T = evaluate(spec.TWO_MODES, {spec.eps: eps})
    # For these ε the quotient is over 1e-3 from an integer, and is computed to within 1e-6.
    true = np.ceil(np.log(0.4) / np.log1p(-2 * eps))
    expect_close(reference.mixing_time(T, 0.2), true, 0, "symbolic")


@check("markov.mixing")
def lingering(seed: int) -> None:
    """A simulated chain crosses between its modes on a fraction ε of its steps."""
    eps, steps = 0.05, 100_000
    T = evaluate(spec.TWO_MODES, {spec.eps: eps})
    modes = reference.simulate_chain(T, 0, steps, np.random.default_rng(seed)) // 2
    # Crossings are independent, so Chernoff's bound holds this but for a chance of 1e-9.
    allowed = np.sqrt(3 * eps * np.log(2e9) / steps)
    expect_close(np.mean(np.diff(modes) != 0), eps, allowed, "experiment")


@check("markov.mixing-rate", seed=seeds, n=sizes, reversible=st.booleans(), tries=15)
def rate_bounds_the_distance(seed: int, n: int, reversible: bool) -> None:
    """The worst distance from π obeys both bounds, and first reaches 0.01 at `mixing_time`."""
    rng = np.random.default_rng(seed)
    T = lazy_walk(rng, n)[0] if reversible else (np.eye(n) + exact_chain(rng, n)) / 2
    pi, rate = reference.stationary_distribution(T), 1 - reference.spectral_gap(T)
    mixed = reference.mixing_time(T, 0.01)
    for t in {mixed - 1, mixed, 2 * mixed}:
        worst = reference.total_variation_distance(np.linalg.matrix_power(T, t).T, pi).max()
        rounding = 16 * n**2 * t * U + elimination_error(n)  # t factors of T, or of the rate
        expect(worst >= rate**t / 2 - rounding, "a distance of at least |λ|^t / 2")
        if reversible:
            expect(worst <= rate**t / (2 * np.sqrt(pi.min())) + rounding, "the upper bound")
        near = worst <= 0.01 + rounding if t >= mixed else worst > 0.01 - rounding
        expect(near, "a distance within 0.01 from the mixing time on, and not before")
