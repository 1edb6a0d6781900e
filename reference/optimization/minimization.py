"""The one loop that runs every optimizer step, and early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    count,
    epsilon,
    float_dtype,
    nonempty,
    nonnegative,
    number,
    require_functions,
    rounded,
)
from reference.operations.norms import l2_norm
from reference.optimization._iterates import (
    NonFiniteCurvatureError,
    Objective,
    Projection,
    evaluated,
    projected,
    shaped,
)
from reference.optimization.optimizers import MomentumState
from reference.optimization.second_order import IndefiniteCurvatureError, SingularCurvatureError

__all__ = [
    "DivergenceError",
    "EarlyStoppingState",
    "Minimization",
    "StopReason",
    "early_stopping_step",
    "minimize",
]

_TREND = 10  # steps of unbroken growth; independent noise gives them once in 11! = 4e7 runs
_RUNAWAY = 1e6  # growth in the step length, beyond what leaving a saddle or plateau usually takes


class StopReason(StrEnum):
    """Why `minimize` stopped."""

    CONVERGED = "converged"
    """The gradient met the tolerance: a critical point, though not always a minimum."""
    STALLED = "stalled"
    """A step changed nothing, although the gradient had not met the tolerance."""
    STEP_LIMIT = "step-limit"
    EARLY_STOPPED = "early-stopped"
    DIVERGED = "diverged"
    """A number ceased to be finite, or the steps ran out on a run that was climbing or fleeing."""
    INDEFINITE = "indefinite"
    """The Hessian or Fisher matrix at the last iterate has a negative eigenvalue."""
    SINGULAR = "singular"
    """It has a zero eigenvalue, and no negative one."""


class DivergenceError(ArithmeticError):
    """The answer of a run that diverged was asked for."""


@dataclass(frozen=True)
class EarlyStoppingState:
    """The best iterate so far, its validation loss, and how many iterates have followed it."""

    x: Array
    loss: float
    waited: int = 0


def early_stopping_step(
    best: EarlyStoppingState | None, x: ArrayLike, loss: float
) -> EarlyStoppingState:
    """Keep a copy of x if its validation loss is the least so far; a tie keeps the earlier one.

    Start from None, and stop training once `waited` reaches your patience.

    >>> best = early_stopping_step(None, [1.0], 0.25)
    >>> early_stopping_step(best, [2.0], 0.5)
    EarlyStoppingState(x=array([1.]), loss=0.25, waited=1)
    """
    point, loss = nonempty(x, "x"), number(loss, "loss")
    if not isinstance(best, EarlyStoppingState | None):
        raise ValueError(f"best must be an EarlyStoppingState or None, not {type(best).__name__}")
    if best is None or loss < best.loss:
        return EarlyStoppingState(rounded(point.copy(), float_dtype(x)), loss)
    return replace(best, waited=best.waited + 1)


@dataclass(frozen=True)
class Minimization:
    """A run of `minimize`.

    `values[t]` is the objective after t steps, and `path[t]` the iterate (only the last one, with
    `keep_path=False`); all are finite. `state` is the last state, from which a run can resume.
    `best` is set if there was a validation loss.
    """

    reason: StopReason
    steps: int
    path: Array = field(repr=False)
    values: Array = field(repr=False)
    state: Array | MomentumState = field(repr=False)
    best: EarlyStoppingState | None = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.reason is StopReason.CONVERGED

    @property
    def x(self) -> Array:
        """The last iterate, or the one with the least validation loss.

        A run that diverged or met unusable curvature has no answer, and raises. `path[-1]` is
        where it stopped.
        """
        if self.reason in (StopReason.INDEFINITE, StopReason.SINGULAR):
            singular = self.reason is StopReason.SINGULAR
            raise (SingularCurvatureError if singular else IndefiniteCurvatureError)(
                f"the curvature was {self.reason} after {self.steps} steps; try damping"
            )
        if self.reason is StopReason.DIVERGED:
            raise DivergenceError(
                f"the run diverged: the objective went from {self.values[0]:g} to"
                f" {self.values[-1]:g} in {self.steps} steps; try a smaller step size, and check"
                " that the objective has a minimum"
            )
        return self.path[-1] if self.best is None else self.best.x


def minimize(
    objective: Objective,
    gradient: Callable[[Array], ArrayLike],
    start: ArrayLike | MomentumState,
    step: Callable[[Any, Array], Array | MomentumState],
    *,
    max_steps: int = 1000,
    tolerance: float | None = 1e-8,
    project: Projection | None = None,
    validation: Objective | None = None,
    patience: int | None = None,
    keep_path: bool = True,
) -> Minimization:
    """Repeat `state = step(state, gradient(x))` from `start`, and say why it stopped.

    The state is the point x itself, of any shape, or a `MomentumState`. The run has converged once
    norm(g) ≤ tolerance. Pass `tolerance=None` when g says nothing about convergence: for minibatch
    gradients, and when the step adds weight decay. Then the run ends only by the other reasons.

    With `project`, the start and every iterate are projected onto the feasible set, and
    x - project(x - g) replaces g in the test. With `validation`, a loss that leaves out any
    regularizer, the answer is the iterate where it was least, and the run stops after `patience`
    steps without a new best. `keep_path=False` holds one iterate in memory instead of all.

    The run has diverged if a number ceases to be finite, or if the steps run out and:

    - the objective is above its start (with `tolerance=None`, by far more than its noise); or
    - the last 10 steps each grew longer and raised the objective; or
    - they each grew longer, to a million times the first, as when there is no minimum.

    So the objective must include any penalty that the step applies.

    >>> from functools import partial
    >>> run = minimize(lambda x: x @ x, lambda x: 2 * x, [1], partial(gradient_step, step_size=0.5))
    >>> run.reason.value, run.steps, run.x
    ('converged', 1, array([0.]))
    >>> run = minimize(lambda x: x @ x, lambda x: 2 * x, [1], partial(gradient_step, step_size=1.1))
    >>> run.reason.value
    'diverged'
    """
    require_functions(objective=objective, gradient=gradient, step=step)
    max_steps = count(max_steps, "max_steps", least=0)
    tolerance = None if tolerance is None else nonnegative(tolerance, "tolerance")
    if patience is not None and validation is None:
        raise ValueError("patience needs a validation loss to watch")
    limit = math.inf if patience is None else count(patience, "patience")
    first = start.x if isinstance(start, MomentumState) else start
    x = projected(rounded(nonempty(first, "start").copy(), float_dtype(first)), project)
    state = _placed(start, x)
    path: list[Array] = []
    values: list[float] = []
    lengths: list[float] = []
    best = None

    def ended(reason: StopReason) -> Minimization:
        return Minimization(reason, len(values) - 1, np.array(path), np.array(values), kept, best)

    while True:
        measured = _measure(objective, gradient, validation, x)
        if isinstance(measured, str):
            if not values:
                raise ValueError(f"{measured} must be finite at start")
            return ended(StopReason.DIVERGED)
        value, g, loss = measured
        kept = state
        if not keep_path:
            path.clear()
        path.append(x.copy())  # a caller's step may update x in place
        values.append(value)
        best = None if loss is None else early_stopping_step(best, x, loss)
        if tolerance is not None and _slope(x, g, project) <= tolerance:
            return ended(StopReason.CONVERGED)
        if best is not None and best.waited >= limit:
            return ended(StopReason.EARLY_STOPPED)
        if len(values) > max_steps:
            lost = _ended_higher(values, x.dtype, tolerance is None) or _fleeing(values, lengths)
            return ended(StopReason.DIVERGED if lost else StopReason.STEP_LIMIT)
        try:
            with np.errstate(all="ignore"):
                state = step(state, g)
        except IndefiniteCurvatureError:
            return ended(StopReason.INDEFINITE)
        except SingularCurvatureError:
            return ended(StopReason.SINGULAR)
        except (NonFiniteCurvatureError, OverflowError):
            if not lengths:
                raise
            return ended(StopReason.DIVERGED)
        reached = state.x if isinstance(state, MomentumState) else state
        x = projected(rounded(shaped(reached, "step's result", x, finite=False), x.dtype), project)
        state = _placed(state, x)
        with np.errstate(over="ignore", under="ignore"):
            move = x.astype(np.float64) - path[-1]
            lengths.append(float(np.hypot.reduce(move.ravel(), initial=0.0)))
        if tolerance is not None and np.array_equal(x, path[-1]) and _same_velocity(state, kept):
            return ended(StopReason.STALLED)


def _ended_higher(values: list[float], dtype: np.dtype[Any], noisy: bool) -> bool:
    """Whether the objective rose by more than its rounding, or its noise, can explain."""
    start, rise = values[0], values[-1] - values[0]
    if not noisy:
        return rise > math.sqrt(epsilon(dtype)) * abs(start)
    # A stochastic run that starts at its noise floor ends above its start half of the time.
    noise = max(abs(value - start) for value in values[: len(values) // 2 + 1])
    return rise > max(abs(start), 10 * noise)


def _fleeing(values: list[float], lengths: list[float]) -> bool:
    """Whether the steps keep growing, uphill or without bound. Stable momentum climbs too, but
    slows as it does."""

    def growing(series: list[float]) -> bool:
        return len(series) > _TREND and all(a < b for a, b in pairwise(series[-_TREND - 1 :]))

    return growing(lengths) and (growing(values) or lengths[-1] > _RUNAWAY * lengths[0])


def _placed(state: ArrayLike | MomentumState, x: Array) -> Array | MomentumState:
    return replace(state, x=x) if isinstance(state, MomentumState) else x


def _same_velocity(state: Array | MomentumState, before: Array | MomentumState) -> bool:
    return np.array_equal(getattr(state, "velocity", 0), getattr(before, "velocity", 0))


def _measure(
    objective: Objective,
    gradient: Callable[[Array], ArrayLike],
    validation: Objective | None,
    x: Array,
) -> tuple[float, Array, float | None] | str:
    """The objective, gradient and validation loss at x, or the name of one that is not finite."""
    if not np.isfinite(x).all():
        return "x"
    if not math.isfinite(value := evaluated(objective, x, "objective")):
        return "objective"
    try:
        with np.errstate(all="ignore"):
            g = shaped(gradient(x), "gradient(x)", x, finite=False)
    except OverflowError:
        return "gradient"
    if not np.isfinite(g).all():
        return "gradient"
    loss = None if validation is None else evaluated(validation, x, "validation")
    return (value, g, loss) if loss is None or math.isfinite(loss) else "validation"


def _slope(x: Array, g: Array, project: Projection | None) -> float:
    """norm(g), or the smaller part of it that the constraints leave free."""
    slope = float(l2_norm(g.ravel()))
    with np.errstate(over="ignore", under="ignore"):
        point = x.astype(np.float64)
        target = point - g
        if project is None or not np.isfinite(target).all():
            return slope
        # What rounding took from g is put back, or a large x would hide a small gradient.
        free = np.abs(point - projected(target, project)) + np.abs(g - (point - target))
    return min(slope, float(l2_norm(free.ravel())))
