"""Models that are linear in their parameters: convexity, fixed features and kernels."""

from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import CONVEXITY
from spec.steps import AtMost, Below, Equal, Let, Refute
from spec.symbols import array, every, i, j, m, n, total

s, t = sp.symbols("s t", real=True)


@claim(
    "network.convex-shallow",
    "A sum of losses that are convex in an affine score x'w + b, plus a convex regularizer, is"
    " convex in (w, b), so a local minimum is global. Squared, logistic and hinge losses qualify."
    " A minimum need not exist.",
    Status.PROVED,
    pitfalls=("P32",),
)
def convex_shallow() -> Steps:
    x, u, v, share = *map(array, "xuv"), sp.Symbol("a", nonnegative=True)

    def chord(first: Any, second: Any) -> Any:
        return share * first + (1 - share) * second

    yield Equal(
        "Take b as the weight of a constant input. The score of a mixture of parameters u and v is"
        " the mixture of their scores.",
        total(x[j] * chord(u[j], v[j]), j),
        chord(total(x[j] * u[j], j), total(x[j] * v[j], j)),
    )
    mixed, at_u, at_v = map(array, "MUV")
    yield AtMost(
        "So each loss at the mixture, M, is on or below the chord between its values U and V. Count"
        " the regularizer as one more loss, and add.",
        total(mixed[i], i, m),
        chord(total(at_u[i], i, m), total(at_v[i], i, m)),
        given=mixed[every] <= chord(at_u[every], at_v[every]),
    )
    here, lower, between = sp.symbols("U V M", real=True)
    yield Below(
        "If v is lower than u, so is every point between: only a global minimum is a local one.",
        between,
        here,
        given=[between <= chord(here, lower), lower < here, share < 1],
    )
    logistic = sp.log(1 + sp.exp(-s))
    for name, loss in (("squared error", (s - t) ** 2), ("logistic loss", logistic)):
        yield Below(
            f"The {name} is convex in the score.", 0, sp.Derivative(loss, s, 2), lemma=CONVEXITY
        )
    yield AtMost(
        "So is the hinge loss max(0, s), where s is 1 less the margin.",
        sp.Max(0, chord(s, t)),
        chord(sp.Max(0, s), sp.Max(0, t)),
        given=share <= 1,
    )
    yield Below(
        "The logistic loss falls everywhere, so it has no minimum.", sp.Derivative(logistic, s), 0
    )


@pitfall(
    "P32",
    "Without a hidden layer, a convex loss guarantees a global optimum.",
    "There is no minimum but a global one, yet there may be none at all; and the loss must be"
    " convex in the affine score, not in a squashed output.",
)
def optimum_guaranteed() -> Steps:
    slope = sp.log(1 + sp.exp(-s)).diff(s)
    yield Let("Logistic regression on one example has this slope.", "L'(s)", slope)
    yield Refute(AtMost("Somewhere the loss stops falling.", 0, slope))
    yield Below("It falls everywhere.", slope, 0)
    curvature = ((1 / (1 + sp.exp(-s)) - 1) ** 2).diff(s, 2).subs(s, -2)
    yield Refute(AtMost("(sigmoid(s) - 1)² curves upward at s = -2.", 0, sp.factor(curvature)))


@claim(
    "network.fixed-features",
    "With fixed features φ, the model b + w'φ(x) can be nonlinear in x, but it is linear in (w,"
    " b), so a loss that is convex in its output is convex in its parameters.",
    Status.PROVED,
    hypotheses=("The losses are twice differentiable.",),
)
def fixed_features() -> Steps:
    x, b, w0, w1 = sp.symbols("x b w0 w1", real=True)
    yield Equal(
        "With φ = (x, x²) the model curves in x.",
        sp.Derivative(b + w0 * x + w1 * x**2, x, 2),
        2 * w1,
    )
    phi, w, d, loss = *map(array, ("phi", "w", "d")), sp.Function("l", real=True)
    score, change = total(phi[j] * (w[j] + t * d[j]), j), total(phi[j] * d[j], j)
    yield Let("Take b as the weight of a constant feature, and move w along a line.", "y", score)
    yield Equal(
        "Along it, an example's loss has its own curvature times a square.",
        sp.Derivative(loss(score), t, 2),
        sp.Subs(sp.Derivative(loss(s), s, 2), s, score) * change**2,
    )
    yield AtMost(
        "With those curvatures q ≥ 0, the sum over the examples is convex along every line.",
        0,
        total(array("q", nonnegative=True)[i] * total(phi[i, j] * d[j], j) ** 2, i, m),
        lemma=CONVEXITY,
    )


FEATURES, y = sp.MatrixSymbol("Φ", m, n), sp.MatrixSymbol("y", m, 1)
penalty = sp.Symbol("λ", positive=True)
PRIMAL = (FEATURES.T * FEATURES + penalty * sp.Identity(n)).I * FEATURES.T * y
DUAL = (FEATURES * FEATURES.T + penalty * sp.Identity(m)).I * y


@claim(
    "network.kernel-trick",
    "Ridge regression on features φ needs only the kernel K(u, v) = φ(u)'φ(v): if"
    " (ΦΦ' + λI)a = y, then w = Φ'a solves (Φ'Φ + λI)w = Φ'y, and both predict Σ a_i K(x_i, x).",
    Status.PROVED,
    hypotheses=("λ > 0, so that both systems have exactly one solution.",),
)
def kernel_trick() -> Steps:
    a, new = sp.MatrixSymbol("a", m, 1), sp.MatrixSymbol("φ", n, 1)
    F = FEATURES
    yield Equal(
        "Put w = Φ'a into the primal system. What appears is Φ' times the left side of the dual"
        " system, that is Φ'y.",
        (F.T * F + penalty * sp.Identity(n)) * F.T * a,
        F.T * (F * F.T + penalty * sp.Identity(m)) * a,
    )
    yield Equal(
        "At a new point with features φ, the prediction φ'w weighs the kernel values Φφ by a.",
        new.T * F.T * a,
        sp.MatMul(sp.Transpose(F * new), a),
    )


@claim(
    "network.kernel-trick-features",
    "For scalars u and v, the kernel (uv + 1)² comes from three features, and the Gaussian kernel"
    " exp(-(u - v)²/2) from infinitely many, exp(-u²/2) u^k/√k!.",
    Status.PROVED,
)
def kernel_features() -> Steps:
    u, v = sp.symbols("u v", real=True)
    k = sp.Symbol("k", integer=True, nonnegative=True)
    features = sp.Matrix([1, sp.sqrt(2) * u, u**2])
    yield Equal("Multiply out.", features.dot(features.subs(u, v)), (u * v + 1) ** 2)
    feature = sp.exp(-(u**2) / 2) * u**k / sp.sqrt(sp.factorial(k))
    yield Equal(
        "Sum the series.",
        sp.Sum(feature * feature.subs(u, v), (k, 0, sp.oo)),
        sp.exp(-((u - v) ** 2) / 2),
    )
