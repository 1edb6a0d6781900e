"""The steepest direction and Newton's step, against the derived closed forms and mpmath."""

from typing import Any

import mpmath
import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.optimization import directions as spec
from spec.optimization import quadratics
from verify.oracle.precise import precisely, to_floats
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, arrays, seeds, vectors
from verify.suite.landscapes import Waves, symmetric

_nonzero = vectors().filter(np.any)
_signs = st.lists(st.sampled_from([-1, 1]), min_size=1, max_size=4)


@check("optim.steepest-direction", g=_nonzero, exponent=st.integers(-980, 1020))
def steepest_direction(g: Floats, exponent: int) -> None:
    """`steepest_direction` equals the derived -g/norm(g) and mpmath's, at every scale of g."""
    g = np.ldexp(g, exponent)
    got = reference.steepest_direction(g)
    # n roundings in the sum of squares, halved by the root; the root, the quotient, the oracle.
    allowed = (len(g) / 2 + 3) * U * np.abs(got)
    expect_close(got, precisely(lambda m, g: -g / m.sqrt(m.sum(g * g)), g), allowed, "mpmath")
    norm = sp.sqrt(sum(sp.Rational(entry) ** 2 for entry in g), evaluate=False).evalf(40)
    derived = evaluate(spec.STEEPEST.subs(spec.r, norm), {quadratics.g: g})
    expect_close(got, derived, allowed, "symbolic")


@check("optim.steepest-direction", seed=seeds, tries=10)
def nothing_is_steeper(seed: int) -> None:
    """The slope of f along it is -norm(g), and no random unit vector has a lower one."""
    rng = np.random.default_rng(seed)
    f, x = Waves.at_a_point(rng)
    g = f.gradient(x)
    u, norm = reference.steepest_direction(g), np.linalg.norm(g)
    # Each entry of g is computed to 66 u, like f, and u and the norm add a few more.
    expect_gradient([-norm], lambda m, a: f.formula(m, m.array(x) + a * m.array(u)), [0.0], 200 * U)
    others = rng.standard_normal((100, 3))
    slopes = others @ g / np.linalg.norm(others, axis=1)
    expect(slopes >= u @ g - 16 * U * norm, "no lower slope")


def _system(seed: int, signs: list[int], condition: float) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(seed)
    H, _ = symmetric(rng, signs * np.geomspace(1, 1 / condition, len(signs)))
    return H, rng.standard_normal(len(signs))


def _solve_error(d: Floats, condition: float) -> float:
    """A backward stable solve errs by a modest multiple of n u κ norm(d): take 4."""
    return float(4 * len(d) * U * condition * np.linalg.norm(d))


@check("optim.newton-step", seed=seeds, signs=_signs, condition=st.floats(1, 100), tries=10)
def newton_step(seed: int, signs: list[int], condition: float) -> None:
    """`newton_step` equals the derived -H^-1 g in rational arithmetic, definite H or not. The model
    is stationary there, and least there only if every eigenvalue is positive."""
    H, g = _system(seed, signs, condition)
    d = reference.newton_step(H, g)
    derived = evaluate(spec.NEWTON_STEP, {quadratics.H: H, quadratics.g: g})
    allowed = _solve_error(derived, condition)
    expect_close(d, derived, allowed, "symbolic")

    def model(m: Any, d: Any) -> Any:
        return m.sum(m.array(g) * d + d * (m.array(H) @ d) / 2)

    expect_gradient(np.zeros_like(d), model, d, allowed)  # norm(H) = 1
    lowest = np.linalg.eigh(H)[1][:, 0]
    rises = precisely(model, d + lowest) > precisely(model, d)
    expect(rises == (min(signs) > 0), "a minimum exactly when H is positive definite")


@check("optim.newton-step", seed=seeds, signs=_signs, digits=st.integers(0, 12))
def newton_step_in_any_units(seed: int, signs: list[int], digits: int) -> None:
    """It matches mpmath for condition numbers up to 1e12, and with the variables in units that
    spread the entries of H from 1e-290 to 1e290."""
    H, g = _system(seed, signs, 10.0**digits)
    with mpmath.workdps(50):
        true = -to_floats(mpmath.lu_solve(mpmath.matrix(H), mpmath.matrix(g)))[:, 0]
    allowed = _solve_error(true, 10.0**digits)
    expect_close(reference.newton_step(H, g), true, allowed, "mpmath")
    units = 2.0 ** np.random.default_rng(seed).integers(-480, 480, len(g))
    rescaled = reference.newton_step(H * units * units[:, None], g * units)
    expect_close(rescaled * units, true, allowed, "mpmath")


@check("optim.least-squares-example", A=arrays((3, 2)), b=arrays(3), x=arrays(2), tries=10)
def least_squares_derivatives(A: Floats, b: Floats, x: Floats) -> None:
    """m/2 times `mse_gradient` is the gradient, and its Jacobian is A'A."""

    def gradient(x: Floats) -> Floats:
        return np.asarray(reference.mse_gradient(A, b, x) * len(b) / 2)

    # Inner products of 2 and 3 terms, a subtraction and three factors, at x or within 1 of it.
    allowed = 10 * U * (abs(A.T) @ (abs(A) @ (abs(x) + 1) + abs(b)))
    expect_gradient(gradient(x), lambda m, x: (m.array(A) @ x - m.array(b)) ** 2 / 2, x, allowed)
    H = reference.finite_difference_jacobian(gradient, x)
    expect_close(H, A.T @ A, allowed[:, None] * 2.0**18, "differences")  # h is at least 2^-18


@check("optim.principal-axes", seed=seeds, z=arrays(3))
def principal_axes(seed: int, z: Floats) -> None:
    """About the point that `newton_step` finds, the model rises by Σ λ_i z_i²/2 at ±Qz."""
    rng = np.random.default_rng(seed)
    eigenvalues = rng.uniform(1, 4, 3)
    (H, axes), g = symmetric(rng, eigenvalues), rng.uniform(-1, 1, 3)
    center = reference.newton_step(H, g)
    values = [g @ x + x @ H @ x / 2 for x in (center + axes @ z, center - axes @ z, center)]
    # H, its axes and the products each err by a few n u, on terms up to norm(H) (norm(z) + 2)².
    allowed = 32 * U * 4 * (np.linalg.norm(z) + 2) ** 2
    rise = eigenvalues @ z**2 / 2
    expect_close(np.subtract(values[:2], values[2]), [rise, rise], allowed, "property")
