"""Projections and equality-constrained quadratics."""

from contextlib import nullcontext

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reference import (
    IndefiniteCurvatureError,
    SingularCurvatureError,
    constrained_quadratic_minimum,
    newton_step,
    newton_update,
    project_ball,
    project_box,
    project_simplex,
)
from verify.suite.expect import U
from verify.suite.inputs import conditioned
from verify.suite.landscapes import symmetric

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def exactly(H, g, A, b):
    with mpmath.workdps(80):
        system = mpmath.matrix(np.block([[H, A.T], [A, np.zeros((len(A), len(A)))]]))
        return np.split(np.array(list(mpmath.lu_solve(system, [*-g, *b])), float), [len(g)])


def problem(seed, condition):
    rng = np.random.default_rng(seed)
    H, A = symmetric(rng, rng.uniform(1, 2, 5))[0], conditioned(rng, 5, 3, condition).T
    return H, rng.standard_normal(5), A, A @ rng.standard_normal(5)


def test_simplex_projection_agrees_with_a_root_found_by_scipy():
    optimize = pytest.importorskip("scipy.optimize")
    rows = np.random.default_rng(0).standard_normal((5, 30))
    for x, got in zip(rows, project_simplex(rows, 2), strict=True):
        shift = optimize.brentq(lambda t, x=x: np.maximum(x - t, 0).sum() - 2, -9, 9, xtol=1e-15)
        assert_allclose(got, np.maximum(x - shift, 0), rtol=0, atol=1e-14)  # the root's tolerance


def test_projections_at_extremes():
    assert_array_equal(project_simplex([1e308, -1e308, 1e308]), [0.5, 0, 0.5])
    assert_array_equal(project_simplex(2.0**50 + np.array([1, 0.5, -3])), [0.75, 0.25, 0])
    assert_array_equal(project_ball([1e308, 0], 1e308, center=[-1e308, 0]), [0, 0])
    assert_allclose(project_ball([3e-200, 4e-200], 1e-200), [6e-201, 8e-201], 8 * U)
    assert_array_equal(project_ball([3, 4], 0, center=1), [1, 1])
    assert_array_equal(project_box([-5, 5], -np.inf, [0, 1]), [-5, 1])


def test_a_long_simplex_projection_sums_to_one():
    x = np.random.default_rng(0).uniform(0, 1e-6, 100_000) - 0.5
    x[0] = 0
    assert abs(project_simplex(x).sum() - 1) <= 64 * U  # a few pairwise sums, 17 levels deep


@pytest.mark.parametrize("project", [project_ball, project_simplex, lambda x: project_box(x, 0, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_feasible_point_comes_back_as_a_copy(project, dtype):
    x = np.array([0.25, 0.75], dtype)
    assert_array_equal(project(x), x, strict=True)
    assert not np.shares_memory(project(x), x)


def test_constrained_minimum_agrees_with_scipy():
    optimize = pytest.importorskip("scipy.optimize")
    H, g, A, b = problem(0, 3)
    theirs = optimize.minimize(
        lambda x: g @ x + x @ H @ x / 2,
        np.zeros(5),
        jac=lambda x: g + H @ x,
        hess=lambda x: H,
        constraints=optimize.LinearConstraint(A, b, b),
        method="trust-constr",
        options={"gtol": 1e-10},
    )
    ours = constrained_quadratic_minimum(H, g, A, b)
    assert_allclose(ours.x, theirs.x, rtol=0, atol=1e-8)  # gtol, times a condition below 100
    assert_allclose(ours.multipliers, theirs.v[0], rtol=0, atol=1e-8)


@pytest.mark.parametrize("condition", [1, 1e2, 1e4, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("seed", range(3))
def test_nearly_dependent_constraints_cost_their_condition_number_once(seed, condition):
    arguments = problem(seed, condition)
    for got, true in zip(
        constrained_quadratic_minimum(*arguments), exactly(*arguments), strict=True
    ):
        assert np.linalg.norm(got - true) <= 4 * 8 * U * 2 * condition * np.linalg.norm(true)


@pytest.mark.parametrize("seed", range(20))
def test_units_of_variables_and_constraints_do_not_matter(seed):
    H, g, A, b = problem(seed, 3)
    units, rows = np.split(2.0 ** np.random.default_rng(seed).integers(-300, 300, 8), [5])
    x, multipliers = constrained_quadratic_minimum(
        H * units * units[:, None], g * units, A * units * rows[:, None], b * rows
    )
    true = np.concatenate(exactly(H, g, A, b))
    error = np.linalg.norm([*x * units, *multipliers * rows] - true)
    assert error <= 4 * 8 * U * 1000 * np.linalg.norm(true)  # 4 n u κ, for the κ that is accepted


def test_curvature_matters_only_along_the_constraints():
    saddle = [[1, 0], [0, -1]]
    assert_array_equal(constrained_quadratic_minimum(saddle, [0, 0], [[0, 1]], [2]).x, [0, 2])
    with pytest.raises(IndefiniteCurvatureError):
        constrained_quadratic_minimum(saddle, [0, 0], [[1, 0]], [2])
    with pytest.raises(SingularCurvatureError):
        constrained_quadratic_minimum(saddle, [0, 0], [[1, 1]], [2])
    pinned = constrained_quadratic_minimum(np.zeros((2, 2)), [1, 0], np.eye(2), [2, 4])
    assert_array_equal(pinned, [[2, 4], [-1, 0]])


@pytest.mark.parametrize(
    ("A", "b", "message"),
    [
        ([[1, 1], [2, 2]], [2, 4], "A must have independent rows"),
        ([[0.1, 0.3], [0.3, 0.9]], [2, 5], "A must have independent rows"),
        ([[1, 0], [0, 1], [1, 1]], [1, 1, 2], "A must have independent rows"),
        ([[0, 0]], [0], "A must have independent rows"),
        ([[1, 1, 1]], [1], "A has 3 columns"),
        ([[1, 1]], [1, 2], "b has 2 entries"),
        ([[1, 1]], [np.nan], "b must be finite"),
    ],
)
def test_bad_constraints_are_named(A, b, message):
    with pytest.raises(ValueError, match=message):
        constrained_quadratic_minimum(np.eye(2), [0, 0], A, b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: project_box([1], 1, 0), "lower and upper"),
        (lambda: project_box([1], np.nan, 0), "lower and upper"),
        (lambda: project_box([1], [0, 0], 1), "lower has shape"),
        (lambda: project_ball([1], -1), "radius"),
        (lambda: project_ball([1], 1, np.nan), "center"),
        (lambda: project_simplex([1], 0), "total"),
        (lambda: project_simplex([]), "x must not be empty"),
        (lambda: project_simplex(1), "x must have at least one axis"),
    ],
)
def test_bad_sets_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_verdict_on_small_integer_problems_is_the_exact_one_in_any_units():
    rng = np.random.default_rng(0)
    for _ in range(500):
        size = rng.integers(1, 5)
        rows = rng.integers(1, size + 1)
        upper = np.triu(rng.integers(-2, 3, (size, size)) * (rng.random((size, size)) < 0.5))
        H, A = upper + upper.T, rng.integers(-2, 3, (rows, size))
        # These are at most 24 and the non-zero ones multiply to an integer, so none is in doubt.
        eigenvalues = np.linalg.eigvalsh(np.block([[H, A.T], [A, np.zeros((rows, rows))]]))
        signs = np.sign(eigenvalues.round(11))
        units = 2.0 ** (rng.choice([0, 1, 30]) * rng.integers(-10, 10, size))
        arguments = H * units * units[:, None], units, A * units, np.ones(rows)
        if np.linalg.matrix_rank(A) < rows:
            expected = pytest.raises(ValueError, match="independent rows")
        elif (signs < 0).sum() > rows:
            expected = pytest.raises(IndefiniteCurvatureError)
        else:
            expected = nullcontext() if signs.all() else pytest.raises(SingularCurvatureError)
        with expected:
            constrained_quadratic_minimum(*arguments)


def test_every_entry_is_right_in_extreme_units():
    """Sparse problems, whose solutions have entries that a normwise solve would swamp."""
    rng, solved = np.random.default_rng(0), 0
    while solved < 300:
        upper = np.triu(rng.standard_normal((4, 4)) * (rng.random((4, 4)) < 0.5))
        H, A = upper + upper.T, rng.standard_normal((3, 4)) * (rng.random((3, 4)) < 0.6)
        eigenvalues = np.linalg.eigvalsh(np.block([[H, A.T], [A, np.zeros((3, 3))]]))
        if (eigenvalues > 1e-3).sum() == 4 and (eigenvalues < -1e-3).sum() == 3:
            g, b = np.split(rng.standard_normal(7), [4])
            units, rows = np.split(2.0 ** rng.integers(-480, 480, 7), [4])
            x, multipliers = constrained_quadratic_minimum(
                H * units * units[:, None], g * units, A * units * rows[:, None], b * rows
            )
            true = np.concatenate(exactly(H, g, A, b))
            assert_allclose([*x * units, *multipliers * rows], true, 4 * U, 1e-70)
            solved += 1


@pytest.mark.parametrize("seed", range(10))
def test_rank_is_judged_at_the_precision_of_the_input(seed):
    rows = np.random.default_rng(seed).standard_normal((2, 4))
    A, g = np.float32([*rows, rows.sum(axis=0)]), np.ones(4, np.float32)
    flat = np.float32(rows.T @ rows)
    with pytest.raises(ValueError, match="independent rows"):
        constrained_quadratic_minimum(np.diag(g), g, A, g[:3])
    with pytest.raises(SingularCurvatureError):
        constrained_quadratic_minimum(flat, g, A[:1], g[:1])
    with pytest.raises(SingularCurvatureError):
        newton_update(g, g, flat)
    with pytest.raises(ValueError, match="singular"):
        newton_step(flat, g)
