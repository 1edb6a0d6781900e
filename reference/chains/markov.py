"""Finite Markov chains. T[new, old] is the probability of a move, so each column sums to 1."""

from bisect import bisect_right

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, Seed, any_array, count, float_dtype, generator, rounded
from reference._probabilities import state_distribution
from reference.chains._chain_graph import distances, period_at
from reference.chains._chain_inputs import (
    closed_class,
    rescaled,
    squared,
    transition_matrix,
)
from reference.chains._elimination import stationary_weights

__all__ = [
    "chain_period",
    "evolve_distribution",
    "is_irreducible",
    "simulate_chain",
    "stationary_distribution",
]


def stationary_distribution(T: ArrayLike) -> Array:
    """The distribution π with Tπ = π, where T[new, old] is the probability of a move.

    Every entry has a small relative error, however nearly the chain falls apart: the
    Grassmann-Taksar-Heyman elimination never subtracts. Where underflow could matter, it runs
    again with exponents of unlimited range. Each diagonal entry of T is taken to be 1 minus the
    rest of its column.

    The chain may be periodic, and transient states get 0. If it has several stationary
    distributions, that is a `ValueError`.

    >>> stationary_distribution([[0.9, 0.3], [0.1, 0.7]])
    array([0.75, 0.25])
    >>> stationary_distribution([[1, 3e-200], [1e-200, 1]])
    array([0.75, 0.25])
    """
    matrix = transition_matrix(T)
    states = closed_class(matrix)
    pi = np.zeros(len(matrix))
    recurrent = matrix if states.all() else matrix[np.ix_(states, states)]
    pi[states] = stationary_weights(recurrent).normalized()
    return rounded(pi, float_dtype(T))


def evolve_distribution(T: ArrayLike, p: ArrayLike, steps: int = 1) -> Array:
    """T^steps p: the distribution of the state, that many steps after it was p.

    A long run takes about log2(steps) squarings of T. Each product is scaled to sum to 1, since
    a sum of 1 + 1e-16 would otherwise grow with the power.

    >>> evolve_distribution([[0.9, 0.2], [0.1, 0.8]], [1, 0], 2)
    array([0.83, 0.17])
    """
    power = rescaled(transition_matrix(T))
    current = state_distribution(p, "p")
    if current.shape != (len(power),):
        raise ValueError(f"p has shape {current.shape}, but T has {len(power)} states")
    steps = count(steps, "steps", least=0)
    with np.errstate(under="ignore"):
        while steps > len(power):  # up to here, single steps cost less than one squaring
            steps, odd = divmod(steps, 2)
            current = power @ current if odd else current
            power = squared(power)
        for _ in range(steps):
            current = power @ current
    return rounded(rescaled(current), float_dtype(T, p))


def simulate_chain(T: ArrayLike, start: ArrayLike, steps: int, rng: Seed) -> Array:
    """A random path of the chain: the state `start`, then one state for each step.

    An array of starts gives independent paths, with time on a new last axis. Each move inverts
    the cumulative distribution of a column, so one of probability 0 is never made.

    >>> import numpy as np
    >>> simulate_chain([[0, 1], [1, 0]], 0, 4, rng=0)
    array([0, 1, 0, 1, 0])
    """
    cumulative = transition_matrix(T).T.cumsum(axis=1)
    starts = any_array(start, "start")
    if starts.dtype.kind not in "iu" or np.any((starts < 0) | (starts >= len(cumulative))):
        raise ValueError(f"start must hold states, integers from 0 to {len(cumulative) - 1}")
    steps, rng = count(steps, "steps", least=0), generator(rng)
    # Dividing by the last entry makes it exactly 1, which no draw reaches.
    tables = [row.data for row in cumulative / cumulative[:, -1:]]
    paths = np.empty((starts.size, steps + 1), np.int64)
    for path, state in zip(paths, starts.ravel().tolist(), strict=True):
        path[0] = state
        path[1:] = [state := bisect_right(tables[state], draw) for draw in rng.random(steps).data]
    return paths.reshape(*starts.shape, steps + 1)


def is_irreducible(T: ArrayLike) -> bool:
    """Whether every state leads to every other. Any positive entry is a possible move.

    >>> is_irreducible([[0, 1], [1, 0]]), is_irreducible([[1, 0.5], [0, 0.5]])
    (True, False)
    """
    moves = transition_matrix(T) > 0
    return bool(distances(moves, 0).min() >= 0 and distances(moves.T, 0).min() >= 0)


def chain_period(T: ArrayLike) -> int:
    """The greatest common divisor of the times at which a recurrent state can return to itself.

    A period of 1 means aperiodic. Transient states do not count, and a chain with several closed
    classes, which may differ in period, is a `ValueError`.

    >>> chain_period([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    3
    """
    matrix = transition_matrix(T)
    return period_at(matrix > 0, int(np.argmax(closed_class(matrix))))
