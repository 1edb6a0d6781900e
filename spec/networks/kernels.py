"""Models that are linear in their parameters: convexity, fixed features and kernels."""

from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import matrix

s, t = sp.symbols("s t", real=True)


def _curvature_along_a_line(scores: Any, parameters: list[Any]) -> tuple[Any, Any]:
    """d²/dt² of Σ l_i(score_i) at θ + td, and Σ l_i'' (change of score_i along d)².

    The slope and curvature of each unknown loss at its score become the symbols p_i and q_i ≥ 0.
    """
    direction = sp.symbols(f"d:{len(parameters)}", real=True)
    found = stated = sp.S.Zero
    for i, score in enumerate(scores):
        loss = sp.Function(f"l{i}")
        moved = score.xreplace({v: v + t * d for v, d in zip(parameters, direction, strict=True)})
        path = sp.Function("s")(t)
        slope, curvature = sp.Symbol(f"p{i}", real=True), sp.Symbol(f"q{i}", nonnegative=True)
        by_chain_rule = (
            loss(path)
            .diff(t, 2)
            .xreplace(
                {
                    loss(path).diff(path, 2): curvature,
                    loss(path).diff(path): slope,
                    path.diff(t, 2): moved.diff(t, 2),
                    path.diff(t): moved.diff(t),
                }
            )
        )
        found += by_chain_rule
        stated += curvature * score.xreplace(dict(zip(parameters, direction, strict=True))) ** 2
    return found, stated


def _convex(features: Any) -> Every:
    w, b = sp.symbols(f"w:{features.cols}", real=True), sp.Symbol("b", real=True)
    scores = features * sp.Matrix(w) + b * sp.ones(features.rows, 1)
    found, stated = _curvature_along_a_line(scores, [*w, b])
    return Every(
        f"For {features.rows} example(s) and {features.cols} feature(s), the curvature along any"
        " direction d is a sum of squares, weighted by the losses' curvatures q ≥ 0.",
        [Derived("", "d'Hd", found, stated), AtMost("", 0, stated)],
    )


@claim(
    "network.convex-shallow",
    "A sum of losses that are convex in an affine score x'w + b, plus a convex regularizer, is"
    " convex in (w, b), so a local minimum is global. Squared, logistic and hinge losses qualify."
    " A minimum need not exist. Shown for up to 3 features.",
    Status.PROVED_AT_SIZE,
    pitfalls=("P32",),
)
def convex_shallow() -> Steps:
    share = sp.Symbol("a", real=True)
    cases = []
    for n in (1, 2, 3):
        x = sp.Matrix([*sp.symbols(f"x:{n}"), 1])
        u, v = sp.Matrix(sp.symbols(f"u:{n + 1}")), sp.Matrix(sp.symbols(f"v:{n + 1}"))
        mixed = x.dot(share * u + (1 - share) * v)
        cases.append(Equal("", mixed, share * x.dot(u) + (1 - share) * x.dot(v)))
    yield Every(
        "The score of a mixture of parameters u and v is the mixture of their scores. So each"
        " loss's chord inequality carries over to the parameters, and such inequalities add.",
        cases,
    )
    for rows, columns in (1, 1), (2, 2):
        yield _convex(matrix("x", rows, columns))
    yield Below("The squared error is convex in the score.", 0, sp.Derivative((s - t) ** 2, s, 2))
    yield Below("So is the logistic loss.", 0, sp.Derivative(sp.log(1 + sp.exp(-s)), s, 2))
    gap = sp.Symbol("g", positive=True)
    hinge = sp.Max(0, 1 - s)
    yield Below(
        "The hinge loss has two linear pieces, and its slope rises at the corner.",
        *(sp.Derivative(hinge.subs(s, 1 + side * gap) / side, gap) for side in (-1, 1)),
    )
    here, part = sp.Symbol("L", real=True), sp.Symbol("a", positive=True)
    yield Below(
        "If some point is lower by g, the chord toward it, and so the loss, falls at once: only a"
        " global minimum can be a local one.",
        (1 - part) * here + part * (here - gap),
        here,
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
    " b), so a loss that is convex in its output is convex in its parameters. Shown for (examples,"
    " features) = (1, 3), (2, 1) and (2, 2).",
    Status.PROVED_AT_SIZE,
    hypotheses=("The losses are twice differentiable.",),
)
def fixed_features() -> Steps:
    x, b, w0, w1 = sp.symbols("x b w0 w1", real=True)
    yield Equal(
        "With φ = (x, x²) the model curves in x.",
        sp.Derivative(b + w0 * x + w1 * x**2, x, 2),
        2 * w1,
    )
    for rows, columns in (1, 3), (2, 1), (2, 2):
        points = sp.symbols(f"x:{rows}", real=True)
        features = [[sp.Function(f"φ{j}", real=True)(p) for j in range(columns)] for p in points]
        yield _convex(sp.Matrix(features))


m, n = sp.symbols("m n", integer=True, positive=True)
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
