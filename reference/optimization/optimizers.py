"""First-order optimizers, as pure steps from a point x and the gradient g there.

x may have any shape, and a step keeps its dtype. A step that overflows returns infinity, which
`minimize` reports as divergence.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    Seed,
    count,
    generator,
    nonempty,
    nonnegative,
    positive,
    require_functions,
    rounded,
)
from reference.operations.norms import clip_by_norm
from reference.optimization._iterates import (
    Objective,
    Projection,
    evaluated,
    moved,
    point_and_gradient,
    projected,
    shaped,
)

__all__ = [
    "MomentumState",
    "backtracking_step",
    "gradient_step",
    "line_search_step",
    "minibatch_indices",
    "momentum_step",
    "projected_gradient_step",
    "sgd_step",
]


def gradient_step(x: ArrayLike, g: ArrayLike, step_size: float) -> Array:
    """One step of gradient descent: x - step_size g.

    >>> gradient_step([1, 1], [2, -4], 0.25)
    array([0.5, 2. ])
    """
    x, g, dtype = point_and_gradient(x, g)
    return moved(x, g, positive(step_size, "step_size"), dtype)


def sgd_step(
    x: ArrayLike,
    g: ArrayLike,
    step_size: float,
    *,
    weight_decay: float = 0.0,
    max_norm: float | None = None,
) -> Array:
    """One step of stochastic gradient descent: x - step_size (clip(g) + weight_decay x).

    g is the gradient of the loss on a minibatch, without the penalty (weight_decay/2) norm(x)².
    With `max_norm`, g is clipped by its norm over all entries. The decay is never clipped.

    >>> sgd_step([1, 1], [30, 40], 0.5, weight_decay=0.2, max_norm=1)
    array([0.6, 0.5])
    """
    x, g, dtype = point_and_gradient(x, g)
    step_size = positive(step_size, "step_size")
    weight_decay = nonnegative(weight_decay, "weight_decay")
    if max_norm is not None:
        g = clip_by_norm(g.ravel(), positive(max_norm, "max_norm")).reshape(g.shape)
    with np.errstate(over="ignore", under="ignore"):
        return moved(x, g + weight_decay * x, step_size, dtype)


def minibatch_indices(examples: int, batch_size: int, rng: Seed) -> Iterator[Array]:
    """Endless minibatches of the indices below `examples`, reshuffled for every epoch.

    An epoch holds each index once, so its last batch may be short.

    >>> batches = minibatch_indices(5, 2, rng=0)
    >>> [len(next(batches)) for _ in range(4)]
    [2, 2, 1, 2]
    """
    examples, batch_size = count(examples, "examples"), count(batch_size, "batch_size")
    rng = generator(rng)

    def batches() -> Iterator[Array]:  # nested, so that bad arguments raise at the call
        while True:
            yield from np.split(rng.permutation(examples), range(batch_size, examples, batch_size))

    return batches()


@dataclass(frozen=True)
class MomentumState:
    """A point and the last step taken to reach it. `MomentumState(x)` starts at rest."""

    x: ArrayLike
    velocity: ArrayLike | None = None


def momentum_step(
    state: MomentumState, g: ArrayLike, step_size: float, momentum: float
) -> MomentumState:
    """One heavy-ball step: v <- momentum v - step_size g, then x <- x + v; 0 ≤ momentum < 1.

    >>> state = momentum_step(MomentumState([0.0]), [1.0], 1.0, 0.5)
    >>> momentum_step(state, [1.0], 1.0, 0.5)
    MomentumState(x=array([-2.5]), velocity=array([-1.5]))
    """
    if not isinstance(state, MomentumState):
        raise ValueError("state must be a MomentumState; start from MomentumState(x)")
    x, g, dtype = point_and_gradient(state.x, g)
    step_size = positive(step_size, "step_size")
    if nonnegative(momentum, "momentum") >= 1:
        raise ValueError(f"momentum must be below 1, but is {momentum}")
    last = np.zeros_like(x) if state.velocity is None else shaped(state.velocity, "velocity", x)
    with np.errstate(over="ignore", under="ignore"):
        velocity = float(momentum) * last - step_size * g
        return MomentumState(rounded(x + velocity, dtype), rounded(velocity, dtype))


def projected_gradient_step(
    x: ArrayLike, g: ArrayLike, step_size: float, project: Projection
) -> Array:
    """A gradient step, then the nearest feasible point: project(x - step_size g).

    >>> projected_gradient_step([0.5, 0.5], [1, -0.25], 1, lambda x: x.clip(0, 1))
    array([0.  , 0.75])
    """
    require_functions(project=project)
    return projected(gradient_step(x, g, step_size), project)


def line_search_step(
    x: ArrayLike,
    g: ArrayLike,
    objective: Objective,
    step_sizes: ArrayLike,
    *,
    project: Projection | None = None,
) -> Array:
    """The point with the least objective among x - eps g, for eps in `step_sizes`.

    With `project`, each candidate is projected first. A candidate whose objective is NaN is passed
    over, and if none improves on x, a copy of x is returned.

    >>> line_search_step([1.0], [2.0], lambda x: x @ x, [0.125, 0.5, 2])
    array([0.])
    """
    x, g, dtype = point_and_gradient(x, g)
    sizes = [positive(size, "step_sizes") for size in nonempty(step_sizes, "step_sizes", ndim=1)]
    best = projected(rounded(x.copy(), dtype), project)
    least = _starting_value(objective, best)
    for size in sizes:
        candidate = projected(moved(x, g, size, dtype), project)
        if (value := _trial_value(objective, candidate)) < least:
            best, least = candidate, value
    return best


def backtracking_step(
    x: ArrayLike, g: ArrayLike, objective: Objective, step_size: float = 1.0
) -> Array:
    """The first x - eps g, for eps = step_size, step_size/2, ..., that lowers the objective by
    at least 1e-4 eps norm(g)² (Armijo's condition).

    When eps g has become too small to change x, a copy of x is returned.

    >>> backtracking_step([1.0], [2.0], lambda x: x @ x)
    array([0.])
    """
    x, g, dtype = point_and_gradient(x, g)
    size, start = positive(step_size, "step_size"), rounded(x.copy(), dtype)
    value = _starting_value(objective, start)
    while not np.array_equal(candidate := moved(x, g, size, dtype), start):
        with np.errstate(over="ignore", under="ignore"):
            required = np.sum(1e-4 * size * g * g)
        fall = value - _trial_value(objective, candidate)
        if fall > 0 and fall >= required:
            return candidate
        size /= 2
    return start


def _starting_value(objective: Objective, x: Array) -> float:
    value = _trial_value(objective, x)
    if not math.isfinite(value):
        raise ValueError(f"objective must be finite at x, but is {value}")
    return value


def _trial_value(objective: Objective, x: Array) -> float:
    return evaluated(objective, x, "objective") if np.isfinite(x).all() else math.nan
