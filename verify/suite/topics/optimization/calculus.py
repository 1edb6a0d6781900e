"""Finite differences and the second-derivative test, against autograd, mpmath and SymPy."""

from typing import Any

import autograd
import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from verify.oracle.derivatives import AUTOGRAD
from verify.oracle.precise import precisely, to_floats
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, seeds
from verify.suite.landscapes import Waves, symmetric

# On `Waves`, derivatives are at most 3 and a value errs by 66 u, or 84 u once its argument is
# rounded. A first difference has h from 2^-18 to 2^-17, and a second one from 2^-13 to 2^-12.
FIRST_ERROR = 3 * 2.0**-34 / 6 + 84 * U / 2.0**-18
SECOND_ERROR = 3 * 2.0**-24 / 3 + 4 * 84 * U / 2.0**-26


def _hessian(f: Waves, x: Floats) -> Floats:
    return np.asarray(autograd.hessian(lambda x: f.formula(AUTOGRAD, x)[0])(x))


@check("calculus.first-order", seed=seeds, tries=10)
def linear_model(seed: int) -> None:
    """`finite_difference_gradient` is the gradient, and its linear model errs by O(norm(d)²)."""
    rng = np.random.default_rng(seed)
    f, x = Waves.at_a_point(rng)
    g = reference.finite_difference_gradient(f, x)
    expect_gradient(g, f.formula, x, FIRST_ERROR)
    direction = rng.uniform(-1, 1, 3)
    for d in (direction * 10.0**-power for power in range(1, 7)):
        length = np.abs(d).sum()
        allowed = 3 * length**2 / 2 + FIRST_ERROR * length + 150 * U  # Taylor's bound, and rounding
        expect_close(f(x) + g @ d, f(x + d), allowed, "property")


@check("calculus.directional-derivative", seed=seeds, tries=10)
def slope_along_a_line(seed: int) -> None:
    """`directional_derivative` is the derivative in a of f(x + a u), and equals u'g."""
    rng = np.random.default_rng(seed)
    f, x = Waves.at_a_point(rng)
    u = rng.uniform(-1, 1, 3)
    got = reference.directional_derivative(f, x, u)
    # Three entries move at once, the farthest by 2^-19 to 2^-17.
    allowed = 27 * 3 * 2.0**-34 / 6 + 84 * U / 2.0**-19
    expect_gradient([got], lambda m, a: f.formula(m, m.array(x) + a * m.array(u)), [0.0], allowed)
    expect_close(got, u @ f.gradient(x), allowed, "property")


@check("calculus.taylor-2", seed=seeds, tries=8)
def exact_on_quadratics(seed: int) -> None:
    """On a quadratic with small integer coefficients, the differences are SymPy's derivatives and
    the second-order model is f, with no error at all: every step is a power of two."""
    rng = np.random.default_rng(seed)
    A, (b, x, d) = rng.integers(-4, 5, (2, 2)), rng.integers(-4, 5, (3, 2))

    def f(x: Any) -> Any:
        return x @ A @ x + b @ x

    symbols = sp.symbols("x y")
    polynomial, at_x = f(np.array(symbols)), dict(zip(symbols, map(sp.Integer, x), strict=True))
    true_g = to_floats([polynomial.diff(symbol).xreplace(at_x) for symbol in symbols])
    g, H = reference.finite_difference_gradient(f, x), reference.finite_difference_hessian(f, x)
    expect_close(g, true_g, 0, "symbolic")
    expect_close(H, to_floats(sp.hessian(polynomial, symbols)), 0, "symbolic")
    expect_close(reference.directional_derivative(f, x, d), d @ true_g, 0, "symbolic")
    expect_close(f(x) + d @ g + d @ H @ d / 2, f(x + d), 0, "rational")


@check("calculus.taylor-2-smooth", seed=seeds, tries=10)
def quadratic_model(seed: int) -> None:
    """The model built from `finite_difference_hessian` is within Taylor's cubic bound of f."""
    rng = np.random.default_rng(seed)
    f, x = Waves.at_a_point(rng)
    g, H = reference.finite_difference_gradient(f, x), reference.finite_difference_hessian(f, x)
    direction = rng.uniform(-1, 1, 3)
    for d in (direction * 10.0**-power for power in range(1, 5)):
        length = np.abs(d).sum()
        allowed = 3 * length**3 / 6 + SECOND_ERROR * length**2 + FIRST_ERROR * length + 150 * U
        true = precisely(f.formula, x + d)[0]
        expect_close(f(x) + d @ g + d @ H @ d / 2, true, allowed, "mpmath")


@check("calculus.hessian", seed=seeds, tries=10)
def jacobian_of_a_polynomial_gradient(seed: int) -> None:
    """On the cubic (a'x)³, the Hessian and the gradient's Jacobian both equal 6 (a'x) aa'."""
    a, x = np.random.default_rng(seed).integers(-2, 3, (2, 3))
    true = 6 * (a @ x) * np.outer(a, a)
    # Values stay below 2^11 and are multiples of 2^-39, so nothing is rounded.
    H = reference.finite_difference_hessian(lambda x: (a @ x) * (a @ x) * (a @ x), x)
    jacobian = reference.finite_difference_jacobian(lambda x: 3 * (a @ x) * (a @ x) * a, x)
    expect_close([H, jacobian], [true, true], 0, "rational")


@check("calculus.hessian-smooth", seed=seeds, tries=8)
def jacobian_of_the_gradient(seed: int) -> None:
    """The gradient's Jacobian is symmetric, and equals the Hessian by differences and autograd."""
    f, x = Waves.at_a_point(np.random.default_rng(seed))
    jacobian = reference.finite_difference_jacobian(f.gradient, x)
    for column, row in zip(f.W.T, jacobian, strict=True):
        expect_gradient(
            row, lambda m, x, w=column: m.array(w) * m.cos(m.array(f.W) @ x), x, FIRST_ERROR
        )
    expect_close(jacobian, jacobian.T, 2 * FIRST_ERROR, "property")
    H = reference.finite_difference_hessian(f, x)
    expect_close(H, _hessian(f, x), SECOND_ERROR, "autograd")


@check("calculus.critical-point", start=st.floats(-0.1, 0.1), tries=8)
def critical_points_of_two_wells(start: float) -> None:
    """Solving g = 0 by `newton_step` finds both minima and the saddle that SymPy found."""
    for center, kind in [(-1, "minimum"), (0, "saddle"), (2, "minimum")]:
        point = np.array([center + start, start])
        for _ in range(6):  # the error, at most 0.1, is squared and at most doubled each time
            x, y = point
            H = np.diag([3 * x * x - 2 * x - 2, 1])
            point += reference.newton_step(H, [x * (x + 1) * (x - 2), y])
        expect_close(point, [center, 0], 4 * U, "property")
        expect(reference.classify_critical_point(H) == kind, f"a {kind} at x = {center}")


@check(
    "calculus.second-derivative-test",
    second=st.integers(-3, 3),
    higher=st.lists(st.integers(-3, 3), min_size=4, max_size=4),
)
def one_variable(second: int, higher: list[int]) -> None:
    """`classify_critical_point` names the side of f(0) on which a polynomial lies nearby."""
    # At |x| ≤ 1/8 the higher terms total at most 3 x²/7, so a non-zero x² term prevails.
    nearby = np.polyval([*higher, second, 0, 0], [-1 / 8, -1 / 1024, 1 / 1024, 1 / 8])
    kind = reference.classify_critical_point(2 * second)
    if second == 0:
        expect(kind == "inconclusive", "no conclusion from f'' = 0")
    else:
        expect(nearby > 0 if kind == "minimum" else nearby < 0, f"f agrees with {kind}")
        expect(kind in ("minimum", "maximum"), "an extremum")


@check(
    "calculus.second-derivative-test-smooth",
    seed=seeds,
    signs=st.lists(st.sampled_from([-1, 1]), min_size=1, max_size=4),
)
def several_variables(seed: int, signs: list[int]) -> None:
    """The kind read from a finite-difference Hessian is how f behaves on a small sphere."""
    rng = np.random.default_rng(seed)
    H, axes = symmetric(rng, signs * rng.uniform(0.5, 2, len(signs)))

    def f(x: Floats) -> float:
        return float(np.sin(x) @ H @ np.sin(x) / 2 + np.sum(np.abs(x) ** 3))  # C², but not C³

    # The cubic term adds 2h = 2^-12 to the estimate's diagonal, and at most 1e-6 on the sphere.
    estimate = reference.finite_difference_hessian(f, np.zeros(len(signs)))
    kind = reference.classify_critical_point(estimate, tolerance=1e-3)
    directions = [*axes.T, *rng.standard_normal((8, len(signs)))]
    seen = {np.sign(f(u / np.linalg.norm(u) / 100)) for u in directions}
    expected = {"minimum": {1}, "maximum": {-1}, "saddle": {-1, 1}}
    expect(seen == expected.get(kind), f"f agrees with {kind}")


@check("calculus.saddle", seed=seeds)
def saddle(seed: int) -> None:
    """With eigenvalues of both signs, a cubic rises both ways along one eigenvector and falls both
    ways along another, and `classify_critical_point` says saddle."""
    rng = np.random.default_rng(seed)
    H, axes = symmetric(rng, rng.uniform([1, -2, -2], [2, -1, 2]))
    expect(reference.classify_critical_point(H) == "saddle", "a saddle")
    for axis, sign in [(axes[:, 0], 1), (axes[:, 1], -1)]:
        for x in (axis / 4, -axis / 4):
            # The quadratic term is at least 1/32, and the cubic at most 1/64.
            expect(sign * (x @ H @ x / 2 + np.sum(x**3)) > 0, "f has the eigenvalue's sign")
