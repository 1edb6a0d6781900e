"""Markov chains against the derived closed form, exact rationals and simulation."""

from math import gcd

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from spec.chains import markov as spec
from verify.oracle.precise import to_floats, to_fractions
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, seeds

sizes = st.integers(2, 5)


def exact_chain(rng: np.random.Generator, n: int) -> Floats:
    """A chain whose entries are positive multiples of 2^-10, so columns sum to exactly 1."""
    return (1 + rng.multinomial(1024 - n, rng.dirichlet(np.ones(n), n)).T) / 1024


def elimination_error(n: int) -> float:
    """A bound on the relative error of each entry of π.

    Removing a state with r others left rounds each remaining move at most r + 2 times, and the
    weights are ratios of products of r moves. Summed over r, with the back substitution and the
    normalization, that is less than n³ + 4n² roundings.
    """
    return (n**3 + 4 * n**2) * U


@check("markov.evolution", seed=seeds, n=sizes, steps=st.integers(0, 20), tries=15)
def evolution(seed: int, n: int, steps: int) -> None:
    """`evolve_distribution` equals T^t p in rational arithmetic."""
    rng = np.random.default_rng(seed)
    T, p = exact_chain(rng, n), exact_chain(rng, n)[:, 0]
    true = to_fractions(p)
    for _ in range(steps):
        true = to_fractions(T) @ true
    # Nothing is subtracted. A step or a squaring costs n roundings, and its rescaling as many
    # again on top of the error of the sum; squaring doubles what came before, as steps do.
    allowed = 6 * n * (steps + 1) * U * to_floats(true)
    expect_close(reference.evolve_distribution(T, p, steps), to_floats(true), allowed, "rational")


@check("markov.evolution")
def simulation(seed: int) -> None:
    """Simulated paths end in each state as often as T^t p says."""
    rng, paths = np.random.default_rng(seed), 4000
    T = np.array([[3, 0, 1], [2, 4, 5], [1, 2, 0]]) / 6
    states = reference.simulate_chain(T, np.zeros(paths, int), 3, rng)
    # By Hoeffding's inequality, 9 frequencies all stay this close but for a chance of 1e-9.
    allowed = np.sqrt(np.log(2 * 9 / 1e-9) / (2 * paths))
    for t in (1, 2, 3):
        seen = np.bincount(states[:, t], minlength=3) / paths
        expect_close(seen, np.linalg.matrix_power(T, t)[:, 0], allowed, "experiment")


@check("markov.stationary", seed=seeds, n=st.integers(2, 3), tries=10)
def stationary_is_the_derived_solution(seed: int, n: int) -> None:
    """`stationary_distribution` equals the derived formula, with moves as rare as 1e-100."""
    rng = np.random.default_rng(seed)
    T = _with_diagonal(10 ** rng.uniform(-100, -1, (n, n)))
    symbols = spec.chain(n, positive=True)
    moves = {symbols[i, j]: T[i, j] for i in range(n) for j in range(n) if i != j}
    true = evaluate(spec.stationary_formula(n), moves)
    expect_close(
        reference.stationary_distribution(T), true, elimination_error(n) * true, "symbolic"
    )


@check("markov.stationary", seed=seeds, n=sizes, rarest=st.sampled_from([3, 30, 300]), tries=15)
def stationary_when_nearly_decoupled(seed: int, n: int, rarest: int) -> None:
    """Every entry of `stationary_distribution` matches a linear solve in mpmath, on sparse chains
    whose paths can be far less likely than the smallest float."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(n)
    possible = rng.random((n, n)) < 0.3
    possible[order, np.roll(order, 1)] = True  # a loop through every state
    T = _with_diagonal(possible * 10 ** rng.uniform(-rarest, -1, (n, n)))
    # The solve cancels at most the digits of a product of n moves, twice over.
    with mpmath.workdps(30 + 2 * n * rarest):
        A = mpmath.matrix(T - np.diag(np.diag(T)))
        A -= mpmath.diag(mpmath.ones(1, n) * A)
        A[0, :] = mpmath.ones(1, n)
        true = to_floats(mpmath.lu_solve(A, mpmath.eye(n)[:, 0]))[:, 0]
    allowed = elimination_error(n) * true + 2.0**-1074
    expect_close(reference.stationary_distribution(T), true, allowed, "mpmath")


def _with_diagonal(moves: Floats) -> Floats:
    np.fill_diagonal(moves, 0)
    return np.asarray(moves + np.diag(1 - moves.sum(axis=0)))


@check("markov.perron-frobenius", seed=seeds, n=st.integers(2, 12), tries=15)
def positive_chain(seed: int, n: int) -> None:
    """For a positive chain of up to 12 states, π is positive and fixed by T, and the other
    eigenvalues have modulus at most 1 - nδ, where δ is the least entry."""
    T = exact_chain(np.random.default_rng(seed), n)
    pi = reference.stationary_distribution(T)
    expect(pi > 0, "a positive stationary distribution")
    expect_close(
        to_floats(to_fractions(T) @ to_fractions(pi)), pi, 2 * elimination_error(n) * pi, "rational"
    )
    expect_close(pi.sum(), 1, 2 * n * U, "property")
    # The bound is attained only if a δ stands in every row and the rest of T has an eigenvalue as
    # large as its norm. That eigenvalue is then semisimple, and computed to about n² u.
    expect(reference.spectral_gap(T) >= n * T.min() - 16 * n**2 * U, "a gap of at least nδ")


@check("markov.convergence", seed=seeds, n=sizes, tries=30)
def converges_if_aperiodic(seed: int, n: int) -> None:
    """Irreducibility and period agree with the zeros of the powers of T. An irreducible chain
    reaches π from every start if it is aperiodic, and from none if it is not."""
    rng = np.random.default_rng(seed)
    possible = rng.random((n, n)) < 0.15
    order = rng.permutation(n)
    # Usually a loop through every state, as few chains this sparse are irreducible by chance.
    possible[np.roll(order, 1) if rng.random() < 0.7 else rng.permutation(n), order] = True
    T = possible / possible.sum(axis=0)
    powers = {t: np.linalg.matrix_power(T, t) > 0 for t in range(1, n + 1)}
    irreducible = np.any(list(powers.values()), axis=0).all()
    expect(reference.is_irreducible(T) == irreducible, f"irreducible: {irreducible}")
    if not irreducible:
        return
    period = gcd(*(t for t, power in powers.items() if power.trace()))
    expect(reference.chain_period(T) == period, f"period {period}")
    pi = reference.stationary_distribution(T)
    # T^17 has no entry below 5^-17 if the chain is aperiodic, so 2^60 steps leave only rounding:
    # at most 6n roundings in each of 60 squarings, each moving π by 2n times as much.
    late = reference.evolve_distribution(T, np.eye(n)[rng.integers(n)], 2**60)
    if period == 1:
        expect_close(late, pi, (720 * n**2 * U + elimination_error(n)) * pi, "property")
    else:
        expect(late.min() == 0 < pi.min(), "states that are out of phase")
