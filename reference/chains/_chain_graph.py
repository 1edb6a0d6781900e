"""Which states of a Markov chain lead to which. `moves[new, old]` is True for a possible move."""

import numpy as np

from reference._arrays import Array


def distances(moves: Array, start: int, blocked: Array | None = None) -> Array:
    """The fewest moves from `start` to each state, or -1 if there is no way."""
    distance = np.full(len(moves), -1)
    unseen = np.ones(len(moves), bool) if blocked is None else ~blocked
    frontier, steps = np.array([start]), 0
    while frontier.size:
        distance[frontier], unseen[frontier] = steps, False
        frontier, steps = np.flatnonzero(moves[:, frontier].any(axis=1) & unseen), steps + 1
    return distance


def recurrent_states(moves: Array) -> list[int]:
    """One recurrent state if the chain has one closed class; else two, from different classes.

    Search backward from each state not yet seen. The last search starts at a recurrent state:
    anything it leads to was unseen before, so was found by that search and leads back to it.
    """
    found: list[int] = []
    excluded = np.zeros(len(moves), bool)
    while len(found) < 2 and not excluded.all():
        seen = excluded.copy()
        while not seen.all():
            state = int(np.argmin(seen))
            seen |= distances(moves.T, state, seen) >= 0
        found.append(state)
        excluded |= distances(moves.T, state) >= 0
    return sorted(found)


def period_at(moves: Array, state: int) -> int:
    """The gcd of the lengths of the loops through a recurrent state.

    A loop's length is the sum, over its moves, of distance[old] + 1 - distance[new].
    """
    distance = distances(moves, state)
    new, old = np.nonzero(moves & (distance >= 0))
    return int(np.gcd.reduce(distance[old] + 1 - distance[new]))
