"""Methods that use curvature: Newton's, the natural gradient, and coordinate descent."""

import sympy as sp

from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.optimization.directions import NEWTON_STEP
from spec.optimization.quadratics import SYMMETRIC, H, g, n, rise, x, zero_of
from spec.steps import AtMost, Derived, Equal, Every, Let, Refute
from spec.symbols import column

F = sp.MatrixSymbol("F", n, n)
NATURAL_STEP = -F.I * g
coupling = sp.Symbol("c", real=True)
SWEEP_RATE = coupling**2


@claim(
    "optim.newton-speed",
    "From any start, one Newton step reaches the minimum of a positive definite quadratic.",
    Status.PROVED,
    hypotheses=("The stationary point is the minimum, by optim.newton-step.",),
)
def newton_speed() -> Steps:
    yield Let("Take a quadratic with symmetric, positive definite H.", "f(x)", rise(x))
    gradient = sp.refine(rise(x).diff(x), SYMMETRIC)
    yield Derived("Solve for its stationary point.", "x*", zero_of(gradient, x), -H.I * g)
    yield Derived(
        "Take Newton's step from x, which cancels.",
        "x - H^-1 ∇f(x)",
        x + NEWTON_STEP.subs(g, gradient),
        -H.I * g,
    )


newton_speed_local = Claim(
    "optim.newton-speed-local",
    "Near a minimum, a Newton step squares the error up to a constant factor, while a gradient step"
    " of any fixed size only scales it.",
    (
        "f is C³, and its Hessian at the minimum is positive definite.",
        "That Hessian is no multiple of the identity, for which a gradient step can be Newton's.",
    ),
)


@claim(
    "optim.natural-gradient",
    "To first order, the step -F^-1 g moves the model in the same way under any parametrization.",
    Status.PROVED,
    hypotheses=(
        "The Fisher matrix F = E[ss'], with s the gradient of the log-likelihood, is invertible.",
        "The parameters θ are a function of φ with an invertible Jacobian J.",
    ),
)
def natural_gradient() -> Steps:
    J, phi = sp.MatrixSymbol("J", n, n), sp.MatrixSymbol("φ", n, 1)
    s = sp.MatrixSymbol("s", n, 1)
    linear = g.T * J * phi
    yield Equal(
        "To first order θ moves by Jφ, so a gradient g in θ is J'g in φ.",
        sp.Derivative(linear, phi),
        J.T * g,
    )
    score = (s.T * J * phi).diff(phi)
    yield Derived(
        "The score s is a gradient too. Averaging this makes J'FJ the Fisher matrix in φ.",
        "s_φ s_φ'",
        score * score.T,
        J.T * s * s.T * J,
    )
    yield Equal(
        "Take the natural step in φ, and carry it back to θ.",
        sp.MatMul(-1, J, sp.Inverse(J.T * F * J), linear.diff(phi)),
        NATURAL_STEP,
    )


def sweep(f: sp.Expr, point: sp.Matrix) -> sp.Matrix:
    """One sweep of coordinate descent on a quadratic: zero each partial derivative in turn."""
    reached = list(point)
    for i, coordinate in enumerate(point):
        (best,) = sp.solve(f.diff(coordinate), coordinate)
        reached[i] = best.xreplace(dict(zip(point, reached, strict=True)))
    return sp.Matrix(reached)


coordinate_descent = Claim(
    "optim.coordinate-descent",
    "Minimizing exactly over one coordinate or block at a time never raises f. On a positive"
    " definite quadratic it converges to the minimum.",
    ("Every coordinate is visited in each sweep.",),
    ("P15",),
)


@claim(
    "optim.coordinate-coupling",
    "One sweep of coordinate descent solves a separable positive definite quadratic in 2, 3 or 4"
    " variables. On (x1² + x2²)/2 + c x1 x2, each sweep after the first scales the error by c², so"
    " progress slows without limit as |c| nears 1.",
    Status.PROVED_AT_SIZE,
    hypotheses=("|c| < 1.",),
)
def coordinate_coupling() -> Steps:
    def separable(size: int) -> Derived:
        point, center = column("x", size), column("a", size)
        curvatures = sp.diag(*sp.symbols(f"h1:{size + 1}", positive=True))
        f = ((point - center).T * curvatures * (point - center))[0] / 2
        return Derived("", "x after one sweep", list(sweep(f, point)), list(center))

    yield Every("Sweep Σ h_i (x_i - a_i)²/2 from any start.", map(separable, (2, 3, 4)))
    point = column("x", 2)
    f = point.dot(point) / 2 + coupling * point[0] * point[1]
    yield Let("Now couple two variables. The minimum is at 0.", "f", f)
    once = sweep(f, point)
    yield Derived("Sweep once.", "x", list(once), [-coupling * point[1], coupling**2 * point[1]])
    twice = once.xreplace(dict(zip(point, once, strict=True)))
    ratios = [after / before for after, before in zip(twice, once, strict=True)]
    yield Derived("Sweep again.", "the factor on each coordinate", ratios, [SWEEP_RATE] * 2)


@pitfall(
    "P15",
    "Coordinate descent always ends at a local minimum.",
    "It can rest wherever no single coordinate helps. For smooth convex f, that is a minimum.",
)
def stuck_between_axes() -> Steps:
    a, b = sp.symbols("x y", real=True)
    t = sp.Symbol("t", positive=True)
    f = a**2 + b**2 - 3 * a * b + a**4 + b**4
    yield Let("Start at the origin, where f = 0.", "f", f)
    yield Every(
        "No move along an axis lowers f, so coordinate descent stays.",
        [AtMost("", 0, f.subs(other, 0)) for other in (a, b)],
    )
    curvature = sp.limit(f.subs({a: t, b: t}) / t**2, t, 0)
    yield Refute(AtMost("f(t, t)/t² has a limit of at least 0, as at a minimum.", 0, curvature))
