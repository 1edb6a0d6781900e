"""Penalties on the weights: their minimizers, and the priors that they stand for."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy as sp
from sympy.stats.crv_types import LaplaceDistribution, NormalDistribution

from spec.claim import Status, Steps, claim, pitfall
from spec.learning.regression import X, n, squared_error, w, y
from spec.lemmas import SQUARED_NORM
from spec.steps import Below, Derived, Equal, Every, Let, Refute
from spec.symbols import column, matrix

penalty, l1, l2 = sp.symbols("λ λ1 λ2", positive=True)
noise, prior_scale = sp.symbols("σ τ", positive=True)
z = sp.Symbol("z", real=True)

RIDGE_MATRIX = X.T * X + penalty * sp.Identity(n)
RIDGE_SOLUTION = sp.Inverse(RIDGE_MATRIX) * X.T * y
GAUSSIAN_PENALTY = noise**2 / prior_scale**2
LAPLACE_PENALTY = 2 * noise**2 / prior_scale


def soft_threshold(z: Any, threshold: Any) -> Any:
    return sp.sign(z) * sp.Max(abs(z) - threshold, 0)


def elastic_net_solution(z: Any) -> Any:
    """The w that minimizes (w - z)² + λ1 |w| + λ2 w²."""
    return soft_threshold(z, l1 / 2) / (1 + l2)


@claim(
    "regularization.weight-decay",
    "For X of any size and rank, norm(Xw - y)² + λ norm(w)² has the unique minimizer"
    " w = (X'X + λI)^-1 X'y.",
    Status.PROVED,
    hypotheses=("λ > 0.",),
)
def weight_decay() -> Steps:
    d, A = sp.MatrixSymbol("d", n, 1), sp.MatrixSymbol("A", n, n)

    def criterion(w: Any) -> Any:
        return squared_error(X, y, w) + penalty * w.T * w

    def half_gradient(A: Any) -> Any:
        return A * w - X.T * y

    g = half_gradient(RIDGE_MATRIX)
    yield Let("Add the penalty to the squared error.", "L(w)", criterion(w))
    yield Equal("Differentiate.", sp.Derivative(criterion(w), w), 2 * g)
    yield Equal(
        "Write A = X'X + λI. For d ≠ 0, d'Ad = norm(Xd)² + λ norm(d)² > 0, so A is invertible.",
        d.T * RIDGE_MATRIX * d,
        (X * d).T * (X * d) + penalty * d.T * d,
        lemma=SQUARED_NORM,
    )
    solved = -A.I * half_gradient(A).subs(w, sp.ZeroMatrix(n, 1)).doit()
    yield Derived("The gradient is 2(Aw - X'y): solve for its zero.", "w*", solved, A.I * X.T * y)
    yield Derived("Substitute to confirm.", "Aw*", A * solved, X.T * y)
    yield Derived(
        "Beyond the gradient's term, a step d adds d'Ad. So every other point is worse than w*.",
        "L(w + d) - L(w) - d'∇L(w)",
        criterion(w + d) - criterion(w) - d.T * g - g.T * d,
        d.T * RIDGE_MATRIX * d,
    )


@claim(
    "regularization.prior",
    "For X of size 1×1, 2×3 and 3×2, the most probable weights have the least penalized"
    " squared error. A Gaussian prior of standard deviation τ gives the penalty (σ²/τ²) Σ w_j²,"
    " and a Laplace prior of scale τ gives (2σ²/τ) Σ |w_j|.",
    Status.PROVED_AT_SIZE,
    hypotheses=(
        "y = Xw + noise, with independent Gaussian noise of standard deviation σ.",
        "Under the prior the weights are independent and centered on 0.",
    ),
)
def prior() -> Steps:
    def case(rows: int, columns: int, density: Any, cost: Callable[[Any], Any]) -> Derived:
        weights = column("w", columns)
        residuals = matrix("x", rows, columns) * weights - column("y", rows)
        factors = [*map(NormalDistribution(0, noise).pdf, residuals), *map(density, weights)]
        peak = NormalDistribution(0, noise).pdf(0) ** rows * density(0) ** columns
        found = -2 * noise**2 * sp.expand_log(sp.log(sp.Mul(*factors) / peak))
        stated = sum(r**2 for r in residuals) + sum(map(cost, weights))
        return Derived("", "-2σ² log p(w | y) + constant", found, stated)

    sizes = ((3, 2), (2, 3), (1, 1))
    gaussian, laplace = NormalDistribution(0, prior_scale), LaplaceDistribution(0, prior_scale)
    yield Every(
        "The posterior is proportional to likelihood × prior. Take its log, with a Gaussian prior.",
        (case(*size, gaussian.pdf, lambda w: GAUSSIAN_PENALTY * w**2) for size in sizes),
    )
    yield Every(
        "Do the same with a Laplace prior.",
        (case(*size, laplace.pdf, lambda w: LAPLACE_PENALTY * abs(w)) for size in sizes),
    )


@claim(
    "regularization.l1-sparsity",
    "The term λ|w| of an L1 penalty pulls a nonzero weight toward 0 with constant force λ, while"
    " the pull of λw² fades near 0. So (w - z)²/2 + λ|w| is least at sign(z) max(|z| - λ, 0),"
    " exactly 0 for |z| ≤ λ, while (w - z)²/2 + λw² is least at z/(1 + 2λ), 0 only for z = 0.",
    Status.PROVED,
    hypotheses=("λ > 0.",),
    pitfalls=("P30",),
)
def l1_sparsity() -> Steps:
    v, size = sp.Symbol("w", real=True), sp.Symbol("t", positive=True)
    excess = sp.Symbol("s", positive=True)
    a, b = sp.symbols("a b", nonnegative=True)

    def criterion(v: Any, z: Any, strength: Any) -> Any:
        return (v - z) ** 2 / 2 + strength * abs(v)

    slope = (penalty * abs(v)).diff(v)
    yield Derived(
        "The slope of λ|w| does not depend on the size t > 0 of the weight.",
        "slopes at w = -t and t",
        [slope.subs(v, -size), slope.subs(v, size)],
        [-penalty, penalty],
    )
    yield Equal("That of λw² vanishes at 0.", sp.Limit((penalty * v**2).diff(v), v, 0, "+-"), 0)
    yield Let("Add a squared error.", "F(w)", criterion(v, z, penalty))
    yield Derived(
        "|z| ≤ λ means z = a - b and λ = a + b, with a, b ≥ 0. Then leaving 0 raises F.",
        "F(w) - F(0) at w = -t and t",
        [criterion(u, a - b, a + b) - criterion(0, a - b, a + b) for u in (-size, size)],
        [size**2 / 2 + 2 * a * size, size**2 / 2 + 2 * b * size],
    )
    gaps = []
    for sign in (-1, 1):
        target = sign * (penalty + excess)
        best = soft_threshold(target, penalty)
        gap = criterion(v, target, penalty) - criterion(best, target, penalty)
        stated = (v - sign * excess) ** 2 / 2 + penalty * (abs(v) - sign * v)
        gaps.append(Derived("", "F(w) - F(w*)", gap, stated))
    yield Every(
        "Otherwise z = ±(λ + s) with s > 0. Any w but w* = ±s adds a square, and a term that is"
        " not negative.",
        gaps,
    )
    smooth = (v - z) ** 2 / 2 + penalty * v**2
    (least,) = sp.solve(smooth.diff(v), v)
    yield Derived("With λw² instead, solve for a zero slope.", "w*", least, z / (1 + 2 * penalty))
    yield Below("The curvature is positive, so that is the minimum.", 0, smooth.diff(v, 2))


@pitfall(
    "P30",
    "The constant gradient of an L1 penalty drives weights to exactly 0 in gradient descent.",
    "The minimizer has exact zeros, and proximal steps reach them. Subgradient steps of a fixed"
    " size keep jumping across 0.",
)
def subgradient_steps_miss_zero() -> Steps:
    rate, target = Fraction(1, 10), Fraction(3, 10)

    def path(step: Callable[[Fraction], Fraction]) -> list[Fraction]:
        points = [Fraction(1)]
        for _ in range(1000):
            points.append(step(points[-1]))
        return points

    def subgradient(w: Fraction) -> Fraction:
        return w - rate * (w - target + (w > 0) - (w < 0))

    def proximal(w: Fraction) -> Fraction:
        moved = w - rate * (w - target)
        return moved - max(-rate, min(moved, rate))

    v = sp.Symbol("w", real=True)
    yield Let(
        "Take 1000 steps of size 1/10 from w = 1, in rational arithmetic.",
        "F(w)",
        (v - target) ** 2 / 2 + abs(v),
    )
    yield Derived("Proximal steps end at the minimizer.", "w", path(proximal)[-1], 0)
    points = path(subgradient)
    yield Derived(
        "Subgradient steps do not.", "w to four places", round(points[-1], 4), Fraction("0.1015")
    )
    yield Refute(Derived("They touch 0 on the way.", "some w is 0", 0 in points, True))


@claim(
    "regularization.l1-vs-l2",
    "λ2 w² exceeds λ1 |w| just when |w| > λ1/λ2: L2 is harder on large weights, and L1 on small"
    " ones. Their sum, the elastic net, both zeroes and shrinks: (w - z)² + λ1 |w| + λ2 w² is least"
    " at sign(z) max(|z| - λ1/2, 0) / (1 + λ2).",
    Status.PROVED,
    hypotheses=("λ1 > 0 and λ2 > 0.",),
)
def l1_vs_l2() -> Steps:
    v = sp.Symbol("w", real=True)
    size, excess = sp.symbols("t s", positive=True)
    yield Equal(
        "For a weight of size t > 0, the difference has the sign of t - λ1/λ2.",
        l2 * size**2 - l1 * size,
        l2 * size * (size - l1 / l2),
    )
    yield Equal(
        "The ratio grows without bound.", sp.Limit(l2 * size**2 / (l1 * size), size, sp.oo), sp.oo
    )
    criterion = (v - z) ** 2 + l1 * abs(v) + l2 * v**2
    yield Let("Add both penalties to a squared error.", "F(w)", criterion)
    yield Derived(
        "For |z| ≤ λ1/2, λ1 |w| is at least 2zw, so leaving 0 raises F.",
        "F(w) - F(0)",
        criterion - criterion.subs(v, 0),
        (1 + l2) * v**2 + (l1 * abs(v) - 2 * z * v),
    )
    gaps = []
    for sign in (-1, 1):
        target = sign * (l1 / 2 + excess)
        at_target, best = criterion.subs(z, target), elastic_net_solution(target)
        stated = (1 + l2) * (v - sign * excess / (1 + l2)) ** 2 + l1 * (abs(v) - sign * v)
        gaps.append(Derived("", "F(w) - F(w*)", at_target - at_target.subs(v, best), stated))
    yield Every(
        "Otherwise z = ±(λ1/2 + s) with s > 0. Any w but w* = ±s/(1 + λ2) adds a square, and a"
        " term that is not negative.",
        gaps,
    )
