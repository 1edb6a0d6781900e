"""Whole runs: their answers against SciPy, and each reason for stopping."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from reference import MomentumState, minimize
from verify.suite.landscapes import on_quadratic, symmetric

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def descent(step_size):
    return partial(reference.gradient_step, step_size=step_size)


def heavy_ball(step_size, momentum):
    return partial(reference.momentum_step, step_size=step_size, momentum=momentum)


def newton(hessian):
    return partial(reference.newton_update, hessian=hessian)


def test_newton_and_scipy_find_the_same_minimum_of_rosenbrocks_function():
    optimize = pytest.importorskip("scipy.optimize")
    f, gradient, hessian = optimize.rosen, optimize.rosen_der, optimize.rosen_hess
    run = minimize(f, gradient, [-1.2, 1], newton(hessian))
    theirs = optimize.minimize(
        f, [-1.2, 1], jac=gradient, hess=hessian, method="trust-exact", tol=1e-8
    )
    assert run.converged and run.steps < 10
    assert_allclose(run.x, theirs.x, 0, 2 * 1e-8 / 0.39)  # norm(g) over the least eigenvalue, each


def test_projected_descent_agrees_with_scipys_bounded_least_squares():
    optimize = pytest.importorskip("scipy.optimize")
    rng = np.random.default_rng(0)
    A, b = symmetric(rng, [1, 1.5, 2, 2])[0], 2 * rng.standard_normal(4)
    run = minimize(
        lambda x: np.sum((A @ x - b) ** 2) / 2,
        lambda x: A @ (A @ x - b),
        np.full(4, 9),
        descent(1 / 4),
        project=partial(reference.project_box, lower=0, upper=1),
    )
    assert run.converged and ((run.path >= 0) & (run.path <= 1)).all()
    theirs = optimize.lsq_linear(A, b, (0, 1), method="bvls").x
    assert_allclose(run.x, theirs, 0, 5e-8)  # (1 + L)/μ times the tolerance


DIVERGING = {
    "overflow": lambda: on_quadratic(np.eye(1), [1], descent(1e3)),
    "float32 overflow": lambda: on_quadratic(np.eye(1), np.float32([1]), descent(1e3)),
    "barely unstable": lambda: on_quadratic(np.eye(1), [1], descent(2.0001)),
    "barely unstable, with no tolerance": lambda: on_quadratic(
        np.eye(1), [1], descent(2.0001), tolerance=None
    ),
    "still below its start": lambda: on_quadratic(
        np.diag([1, 100]), [100, 1e-6], descent(0.0201), max_steps=1500
    ),
    "hidden by an offset": lambda: minimize(
        lambda x: x @ x + 1e12, lambda x: 2 * x, [1], descent(1.001)
    ),
    "unstable momentum": lambda: on_quadratic(np.eye(1), MomentumState([1]), heavy_ball(3.1, 0.5)),
    "no minimum": lambda: on_quadratic(-np.eye(1), [1], descent(0.1)),
    "sweeps on a saddle": lambda: on_quadratic(
        np.array([[1, 2], [2, 1]]),
        [1, 2],
        partial(reference.coordinate_sweep, hessian=[[1, 2], [2, 1]]),
        max_steps=50,
    ),
    "out of the domain": lambda: minimize(
        lambda x: x - np.log(x), lambda x: 1 - 1 / x, [2], descent(10)
    ),
    "Python's overflow": lambda: minimize(lambda x: math.cosh(x[0]), np.sinh, [5], descent(1)),
    "a Hessian that turns NaN": lambda: minimize(
        lambda x: np.logaddexp(x, -x),
        np.tanh,
        [2],
        newton(lambda x: [4 * np.exp(2 * x) / (1 + np.exp(2 * x)) ** 2]),
    ),
}


@pytest.mark.parametrize("name", DIVERGING)
def test_divergence_is_reported_and_has_no_answer(name):
    run = DIVERGING[name]()
    assert run.reason == "diverged" and not run.converged
    assert np.isfinite(run.path).all() and np.isfinite(run.values).all()
    with pytest.raises(reference.DivergenceError):
        _ = run.x


def noisy_run(seed, start, step_size):
    rng = np.random.default_rng(seed)
    return minimize(
        lambda x: x @ x / 2,
        lambda x: x * rng.uniform(0, 2) + rng.standard_normal(3),
        start,
        descent(step_size),
        max_steps=100,
        tolerance=None,
    )


@pytest.mark.parametrize("seed", range(20))
def test_noise_is_not_divergence_and_does_not_hide_it(seed):
    assert noisy_run(seed, np.zeros(3), 0.1).reason == "step-limit"
    assert noisy_run(seed, np.ones(3), 5).reason == "diverged"


@pytest.mark.parametrize("steps", [20, 40, 50, 60, 80])
def test_momentum_that_coasts_uphill_has_not_diverged(steps):
    run = on_quadratic(np.eye(1), MomentumState([1]), heavy_ball(0.002, 0.995), max_steps=steps)
    assert run.reason == "step-limit"


def test_leaving_a_saddle_is_not_divergence():
    run = minimize(lambda x: np.cos(x), lambda x: -np.sin(x), [1e-4], descent(0.1), max_steps=80)
    assert run.reason == "step-limit"


@pytest.mark.parametrize(
    ("curvature", "reason", "error"),
    [
        (-1, "indefinite", reference.IndefiniteCurvatureError),
        (0, "singular", reference.SingularCurvatureError),
    ],
)
def test_newton_says_why_it_cannot_go_on(curvature, reason, error):
    H = np.diag([1, curvature])
    run = on_quadratic(H, [1, 2], newton(H))
    assert (run.reason, run.path.tolist()) == (reason, [[1, 2]])
    with pytest.raises(error):
        _ = run.x


def test_a_step_lost_in_rounding_is_a_stall_and_not_convergence():
    run = minimize(lambda x: x, lambda x: [1], [1e20], descent(1), project=lambda x: x.clip(0))
    assert run.reason == "stalled"


def test_a_run_resumes_from_its_state():
    run = partial(on_quadratic, np.diag([1, 10]), step=heavy_ball(0.05, 0.5))
    whole, half = (run(MomentumState([1, 1]), max_steps=steps) for steps in (10, 5))
    rest = run(half.state, max_steps=5, keep_path=False)
    assert_array_equal(rest.path, whole.path[-1:])
    assert_array_equal(rest.values, whole.values[5:])


def test_a_step_that_works_in_place_spoils_neither_the_start_nor_the_path():
    def halve(x, g):
        x -= g / 2
        return x

    start = np.ones(1)
    assert on_quadratic(np.eye(1), start, halve, max_steps=2).path.tolist() == [[1], [0.5], [0.25]]
    assert start == 1


@pytest.mark.parametrize("start", [np.float32(3), np.ones((2, 3), np.float32)])
def test_shape_and_dtype_are_kept(start):
    run = minimize(lambda x: np.sum(x * x), lambda x: 2 * x, start, descent(0.25))
    assert run.converged and (run.x.shape, run.x.dtype) == (start.shape, start.dtype)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"start": [np.nan]}, "start"),
        ({"objective": lambda x: np.inf}, "objective"),
        ({"objective": lambda x: [1, 2]}, "objective"),
        ({"gradient": None}, "gradient"),
        ({"gradient": lambda x: [1, 2]}, "gradient"),
        ({"step": 0.1}, "step"),
        ({"step": lambda x, g: [1, 2]}, "step"),
        ({"step": newton([[np.nan]])}, "hessian"),
        ({"project": "box"}, "project"),
        ({"max_steps": -1}, "max_steps"),
        ({"tolerance": -1}, "tolerance"),
        ({"patience": 3}, "patience"),
        ({"patience": 0, "validation": np.sum}, "patience"),
        ({"validation": lambda x: np.nan}, "validation"),
    ],
)
def test_bad_arguments_are_named(options, name):
    sound = {
        "objective": np.square,
        "gradient": lambda x: 2 * x,
        "start": [1],
        "step": descent(0.1),
    }
    with pytest.raises(ValueError, match=name):
        minimize(**sound | options)
