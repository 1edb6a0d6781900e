"""Whole runs of `minimize`: where they slow, where they end, and which iterate they return."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

import reference
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, seeds


@check("optim.plateaus", halvings=st.integers(5, 25), tries=6)
def slow_near_a_saddle(halvings: int) -> None:
    """On (x² - y²)/2 with eps = 1/2, starting 2^-k from the saddle's ridge costs k log 2 / log 1.5
    steps before |y| reaches 1."""
    step, signs = partial(reference.gradient_step, step_size=0.5), np.array([1, -1])
    run = reference.minimize(
        lambda x: signs @ x**2 / 2, lambda x: signs * x, [1, 2.0**-halvings], step, max_steps=45
    )
    escape = np.argmax(run.path[:, 1] >= 1)
    expect(escape == np.ceil(halvings * np.log(2) / np.log(1.5)), "the predicted delay")


@check("optim.plateaus", start=st.floats(0.5, 1), tries=5)
def slow_where_flat(start: float) -> None:
    """After 30 steps of 1/4, the error on x²/2 is below 1e-3, but on x⁴/4 still above 0.2."""
    run = partial(reference.minimize, start=[start], max_steps=30)
    step = partial(reference.gradient_step, step_size=0.25)
    expect(run(lambda x: x**2 / 2, lambda x: x, step=step).x < 1e-3, "fast on a parabola")
    expect(run(lambda x: x**4 / 4, lambda x: x**3, step=step).x > 0.2, "slow on a flat floor")


@check("optim.plateaus", start=st.floats(-1.5, -0.5), tries=5)
def caught_in_the_higher_well(start: float) -> None:
    """Started in the higher of two wells, descent converges there."""

    def f(x: Floats) -> Floats:
        return x**4 / 4 - x**3 / 3 - x**2

    step = partial(reference.gradient_step, step_size=0.2)
    run = reference.minimize(f, lambda x: x * (x + 1) * (x - 2), [start], step)
    expect(run.converged and f(run.x) > f(np.array([2.0])), "convergence above the lowest point")
    expect_close(run.x, [-1], 1e-8 / 2.9, "property")  # |g| ≤ 1e-8, and f'' is near 3


@check(
    "learning.early-stopping",
    losses=st.lists(st.integers(1, 6), min_size=1, max_size=8),
    patience=st.integers(1, 4),
)
def keeps_the_best_iterate(losses: list[int], patience: int) -> None:
    """For any sequence of validation losses, the run returns the first iterate with the least, and
    stops once `patience` iterates have failed to improve on it."""
    waits = [t - int(np.argmin(losses[: t + 1])) for t in range(len(losses))]
    stop = waits.index(patience) if patience in waits else len(losses) - 1
    run = reference.minimize(
        lambda x: -x,
        lambda x: [-1],
        [0],
        partial(reference.gradient_step, step_size=1),
        max_steps=len(losses) - 1,
        validation=lambda x: losses[round(x[0])],
        patience=patience,
    )
    expect(run.steps == stop, f"a stop after {stop} steps")
    expect((run.reason == "early-stopped") == (patience in waits), "the right reason")
    expect_close(run.x, [stop - waits[stop]], 0, "property")
    best = None
    for t, loss in enumerate(losses):
        best = reference.early_stopping_step(best, [t], loss)
        expect_close([best.x[0], best.loss], [t - waits[t], min(losses[: t + 1])], 0, "property")


@check("learning.early-stopping", seed=seeds, tries=5)
def stops_before_the_training_minimum(seed: int) -> None:
    """Trained with weight decay toward a noisy target, the answer is the iterate nearest the true
    one: the penalty plays no part in the choice."""
    truth = np.random.default_rng(seed).uniform(1, 2, 3)
    run = reference.minimize(
        lambda w: np.sum((w - 3 * truth) ** 2) / 2 + w @ w / 4,
        lambda w: w - 3 * truth,
        np.zeros(3),
        partial(reference.sgd_step, step_size=0.1, weight_decay=0.5),
        tolerance=None,
        validation=lambda w: np.sum((w - truth) ** 2),
        patience=3,
    )
    # The iterate is 2 (1 - 0.85^t) truth, nearest at t = 4. Each step rounds on terms below 6.
    expect_close(run.x, 2 * (1 - 0.85**4) * truth, 4 * 4 * 6 * U, "property")
    expect(run.steps == 7 and np.all(np.diff(run.values) < 0), "a stop while training improves")
