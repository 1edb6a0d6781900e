"""Penalties on the weights: their minimizers, and the priors that they stand for."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy as sp
from sympy.stats.crv_types import LaplaceDistribution, NormalDistribution

from spec.claim import Status, Steps, claim, pitfall
from spec.learning.regression import X, n, squared_error, w, y
from spec.lemmas import SQUARED_NORM
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, i, j, m, total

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
    "The most probable weights of a linear model have the least penalized"
    " squared error. A Gaussian prior of standard deviation τ gives the penalty (σ²/τ²) Σ w_j²,"
    " and a Laplace prior of scale τ gives (2σ²/τ) Σ |w_j|.",
    Status.PROVED,
    hypotheses=(
        "y = Xw + noise, with independent Gaussian noise of standard deviation σ.",
        "Under the prior the weights are independent and centered on 0.",
    ),
)
def prior() -> Steps:
    features, targets, weights = map(array, "Xyw")
    residual = total(features[i, j] * weights[j], j) - targets[i]
    error = sp.Symbol("e", real=True)

    def relative(law: Any, value: Any) -> Any:
        """The density over its peak, which does not depend on the weights."""
        return (law.pdf(error) / law.pdf(0)).subs(error, value)

    likelihood = sp.Product(relative(NormalDistribution(0, noise), residual), (i, 1, m))
    priors = (
        ("Gaussian", NormalDistribution, GAUSSIAN_PENALTY * total(weights[j] ** 2, j)),
        ("Laplace", LaplaceDistribution, LAPLACE_PENALTY * total(abs(weights[j]), j)),
    )
    for name, family, cost in priors:
        belief = sp.Product(relative(family(0, prior_scale), weights[j]), (j, 1, n))
        yield Equal(
            f"Take the log of likelihood × prior, the unscaled posterior, with a {name} prior.",
            -2 * noise**2 * sp.log(likelihood * belief),
            total(residual**2, i, m) + cost,
        )


def _least_at(F: Callable[[Any], Any], v: Any, best: Any, curvature: Any, threshold: Any) -> Steps:
    """Steps that show `best` to be the only minimizer, for z within the threshold and beyond it."""
    excess = sp.Symbol("s", positive=True)
    yield Equal("For a small z it is exactly 0.", best, 0, given=[-threshold <= z, z <= threshold])
    yield AtMost(
        "Then any other w raises F by at least a square.",
        F(0) + curvature * v**2,
        F(v),
        given=[-threshold <= z, z <= threshold],
    )
    beyond = ({z: sign * (threshold + excess)} for sign in (-1, 1))
    yield Every(
        "Otherwise z lies s > 0 beyond the threshold, on either side. Again any other w raises F.",
        (
            AtMost("", (F(best) + curvature * (v - best) ** 2).subs(at), F(v).subs(at))
            for at in beyond
        ),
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
    best = soft_threshold(z, penalty)
    yield Let("Take this candidate.", "w*", best)
    yield from _least_at(lambda u: criterion(u, z, penalty), v, best, sp.S.Half, penalty)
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
    yield Below("L2 is harder on a large weight.", l1 * abs(v), l2 * v**2, given=abs(v) > l1 / l2)
    yield AtMost("On any other it is not.", l2 * v**2, l1 * abs(v), given=abs(v) <= l1 / l2)

    def criterion(u: Any) -> Any:
        return (u - z) ** 2 + l1 * abs(u) + l2 * u**2

    yield Let("Add both penalties to a squared error.", "F(w)", criterion(v))
    yield Let("Take this candidate.", "w*", elastic_net_solution(z))
    yield from _least_at(criterion, v, elastic_net_solution(z), 1 + l2, l1 / 2)
