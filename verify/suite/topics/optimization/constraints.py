"""Projections against their optimality conditions, and multipliers against the derived ones."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from spec.optimization import constraints as spec
from spec.optimization import quadratics
from verify.oracle.precise import precisely, to_floats
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, conditioned, seeds, vectors
from verify.suite.landscapes import symmetric


@check("optim.projected-gradient", x=vectors(), size=st.floats(0.1, 4))
def nearest_points(x: Floats, size: float) -> None:
    """The projections onto a box, a ball and a simplex equal the exact nearest points."""
    box = [sorted([-size, entry, size])[1] for entry in x]
    expect_close(reference.project_box(x, -size, size), box, 0, "property")
    ball = precisely(lambda m, x: x * size / max(size, m.sqrt(m.sum(x * x))[0]), x)
    # Normalizing takes n/2 + 2 roundings, the radius and the oracle one each.
    expect_close(reference.project_ball(x, size), ball, 7 * U * np.abs(ball), "mpmath")
    # Michelot's method: project onto the plane, drop what is negative, and repeat.
    kept = entries = list(map(Fraction, x))
    for _ in entries:
        shift = (sum(kept) - Fraction(size)) / len(kept)
        kept = [entry for entry in kept if entry > shift]
    simplex = to_floats([max(entry - shift, Fraction(0)) for entry in entries])
    # Under 2n + 6 roundings, on gaps of at most the total.
    expect_close(reference.project_simplex(x, size), simplex, 16 * U * size, "rational")


def _set(name: str) -> tuple[Callable[[Floats], Floats], Callable[[Floats], float]]:
    """A projection onto a set within the unit box, and the least value of g'y over that set."""
    if name == "box":
        return partial(reference.project_box, lower=0, upper=1), lambda g: np.minimum(g, 0).sum()
    if name == "ball":
        return reference.project_ball, lambda g: -float(np.linalg.norm(g))
    return reference.project_simplex, lambda g: g.min()


@check(
    "optim.projected-gradient",
    seed=seeds,
    name=st.sampled_from(["box", "ball", "simplex"]),
    tries=9,
)
def projected_descent(seed: int, name: str) -> None:
    """Projected steps of 1/L never raise f, and converge to where no feasible point is downhill. A
    projected line search is feasible and does no worse than one of them."""
    rng = np.random.default_rng(seed)
    H, center = symmetric(rng, [1, 1.5, 2])[0], rng.uniform(-2, 2, 3)
    project, least = _set(name)

    def f(x: Floats) -> float:
        return float((x - center) @ H @ (x - center) / 2)

    step = partial(reference.projected_gradient_step, step_size=0.5, project=project)
    run = reference.minimize(f, lambda x: H @ (x - center), np.zeros(3), step, project=project)
    # f is at most 27, and it and the projection take under 16 roundings, at each of two points.
    expect(np.diff([*run.values, run.values[-1]]) <= 32 * 27 * U, "f never rises")
    g = H @ (run.x - center)
    # The gap is at most the tolerance times norm(g) plus the set's diameter: 1e-8 (11 + 2).
    expect(run.converged and g @ run.x - least(g) <= 13e-8, "nothing feasible is downhill")
    x = run.path[0]
    g = H @ (x - center)
    stepped = step(x, g)
    searched = reference.line_search_step(x, g, f, [0.1, 0.5, 3], project=project)
    expect(f(searched) <= f(stepped), "the search does as well as a step that it tries")
    expect_close(stepped, project(x - g / 2), 0, "property")
    expect_close(searched, project(searched), 16 * U, "property")


@check("optim.reparametrization", start=st.floats(-2, 0), tries=5)
def descent_in_the_angle(start: float) -> None:
    """Unconstrained descent in t on 3 cos t + 4 sin t ends at `steepest_direction` of (3, 4)."""

    def slope(t: Floats) -> Floats:
        return np.asarray(4 * np.cos(t) - 3 * np.sin(t))

    t = np.array([start])
    expect_gradient(slope(t), lambda m, t: 3 * m.cos(t) + 4 * m.sin(t), t, 4 * 7 * U)
    step = partial(reference.gradient_step, step_size=0.2)
    (angle,) = reference.minimize(lambda t: 3 * np.cos(t) + 4 * np.sin(t), slope, t, step).x
    # The slope is at most 1e-8, and the curvature near 5.
    point = [np.cos(angle), np.sin(angle)]
    expect_close(point, reference.steepest_direction([3, 4]), 1e-8 / 4.9, "property")


@check("optim.lagrange", seed=seeds, rows=st.integers(1, 2), tries=10)
def multipliers(seed: int, rows: int) -> None:
    """`constrained_quadratic_minimum` matches mpmath, its multipliers are the derived ones, and the
    Lagrangian is stationary there."""
    rng = np.random.default_rng(seed)
    H, A = symmetric(rng, [0.5, 0.75, 1])[0], conditioned(rng, 3, rows, 2).T
    g, b = rng.standard_normal(3), rng.standard_normal(rows)
    x, found = reference.constrained_quadratic_minimum(H, g, A, b)
    with mpmath.workdps(40):
        system = mpmath.matrix(np.block([[H, A.T], [A, np.zeros((rows, rows))]]))
        true = to_floats(mpmath.lu_solve(system, [*-g, *b]))[:, 0]
    # The system has 5 rows at most, and a condition number below 8: allow 4 n u κ.
    allowed = 160 * U * np.linalg.norm(true)
    expect_close([*x, *found], true, allowed, "mpmath")
    derived = evaluate(spec.MULTIPLIERS, {spec.J: A, quadratics.g: g + H @ x})
    expect_close(found, derived, 4 * allowed, "symbolic")  # the formula doubles an error in x
    expect_gradient(
        np.zeros(3),
        lambda m, x: x * (m.array(g) + m.array(H) @ x / 2 + m.array(A.T) @ m.array(found)),
        x,
        2 * allowed,
    )
