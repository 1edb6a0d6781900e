"""Three ways to honor a constraint: project onto it, parametrize it, or price it."""

import sympy as sp

from spec.claim import Claim, Status, Steps, claim
from spec.lemmas import SQUARED_NORM
from spec.optimization.quadratics import g, n, zero_of
from spec.steps import Derived, Equal, Let

k = sp.Symbol("k", integer=True, positive=True)
J = sp.MatrixSymbol("J", k, n)
MULTIPLIERS = -(J * J.T).I * J * g

projected_gradient = Claim(
    "optim.projected-gradient",
    "Projecting each gradient step onto a set S, or searching only among projected steps, keeps x"
    " in S. With eps ≤ 1/L a projected step never raises f, and for convex f its fixed points are"
    " the minima over S.",
    ("S is closed and convex, and x starts in it.", "The gradient of f is L-Lipschitz."),
)


@claim(
    "optim.reparametrization",
    "The angle t maps the real line onto the unit circle, so minimizing over the circle is"
    " minimizing over t without constraint. For 3x + 4y this finds (-3/5, -4/5).",
    Status.PROVED_AT_SIZE,
)
def reparametrization() -> Steps:
    t, a, b = sp.symbols("t x y", real=True)
    circle = sp.Matrix([sp.cos(t), sp.sin(t)])
    yield Equal("Every angle gives a point of the circle.", circle.dot(circle), 1)
    yield Derived(
        "Every point of the circle, where x² + y² = 1, has an angle.",
        "the point at t = atan2(y, x)",
        list(circle.subs(t, sp.atan2(b, a))),
        [a / sp.sqrt(a**2 + b**2), b / sp.sqrt(a**2 + b**2)],
    )
    f = circle.dot([3, 4])
    yield Let("Minimize 3x + 4y as a function of the angle.", "f(t)", f)
    (angle,) = sp.solve(sp.expand(f.diff(t) / sp.cos(t)).subs(sp.sin(t), a * sp.cos(t)), a)
    yield Derived("Solve f'(t) = 0, which cos t = 0 does not.", "tan t", angle, sp.Rational(4, 3))
    best = min((sp.atan(angle), sp.atan(angle) + sp.pi), key=lambda root: f.subs(t, root))
    yield Derived(
        "Of the two roots in a period, keep the lower.",
        "(x, y)",
        list(circle.subs(t, best)),
        [sp.Rational(-3, 5), sp.Rational(-4, 5)],
    )


@claim(
    "optim.lagrange",
    "At an optimum of f subject to c(x) = 0, f + λ'c is stationary for λ = -(JJ')^-1 J g, where g"
    " is the gradient of f and J is the Jacobian of c.",
    Status.PROVED,
    hypotheses=(
        "The constraints' gradients, the rows of J, are independent.",
        "Each d with Jd = 0 is tangent to a feasible curve, so g'd = 0 at an optimum. For affine"
        " c the curve is a line. For C¹ c this is the implicit function theorem, not proved here.",
    ),
)
def lagrange() -> Steps:
    multipliers, d = sp.MatrixSymbol("λ", k, 1), sp.MatrixSymbol("d", n, 1)
    linear = g.T * d + multipliers.T * J * d
    yield Equal(
        "To first order in a step d, f + λ'c has this gradient; call it r.",
        sp.Derivative(linear, d),
        g + J.T * multipliers,
    )
    solved = zero_of(J * linear.diff(d), multipliers)
    yield Derived("Choose λ so that r is a tangent: solve Jr = 0.", "λ", solved, MULTIPLIERS)
    residual = g + J.T * solved
    yield Derived("Substitute to confirm.", "Jr", J * residual, sp.ZeroMatrix(k, 1))
    yield Derived(
        "The slope g'r along this tangent is 0 at an optimum. It equals r'r, so r = 0.",
        "g'r - r'r",
        g.T * residual - residual.T * residual,
        sp.ZeroMatrix(1, 1),
        lemma=SQUARED_NORM,
    )
