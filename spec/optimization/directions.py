"""The steepest direction and Newton's step, each derived from the problem that it solves."""

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import CAUCHY_SCHWARZ, SPECTRAL, SQUARED_NORM
from spec.optimization.quadratics import (
    DIAGONALIZED,
    ORTHOGONAL,
    SYMMETRIC,
    ZERO,
    H,
    Lambda,
    Q,
    as_number,
    d,
    g,
    in_scalars,
    n,
    rise,
    x,
    x0,
    z,
    zero_of,
)
from spec.steps import AtMost, Below, Derived, Equal, Let, Refute
from spec.symbols import array, i, k, same, total

r = sp.Symbol("r", positive=True)
STEEPEST = -g / r
"""The steepest direction, with r = norm(g)."""
NEWTON_STEP = -H.I * g


@claim(
    "optim.steepest-direction",
    "Among unit vectors u, the slope u'g = norm(g) cos θ is least at u = -g/norm(g) and only"
    " there, where it is -norm(g).",
    Status.PROVED,
    hypotheses=("g ≠ 0, and lengths are Euclidean.",),
)
def steepest_direction() -> Steps:
    u = sp.MatrixSymbol("u", n, 1)
    multiplier, angle = sp.symbols("λ θ", real=True)
    products = {g.T * g: r**2, u.T * u: sp.Integer(1), u.T * g: r * sp.cos(angle)}
    lagrangian = u.T * g + multiplier * (u.T * u - sp.Identity(1))
    yield Derived(
        "Write r for norm(g). For a unit u, |u'g| is at most this, so u'g/r is a cosine.",
        "norm(u) norm(g)",
        sp.sqrt(in_scalars(u.T * u, products) * in_scalars(g.T * g, products)),
        r,
        lemma=CAUCHY_SCHWARZ,
    )
    yield Let("Define the angle θ by", "u'g", products[u.T * g])
    yield Let("Minimize u'g subject to u'u = 1, with a multiplier λ.", "L(u)", lagrangian)
    yield Equal("Differentiate.", sp.Derivative(lagrangian, u), g + 2 * multiplier * u)
    stationary = zero_of(lagrangian.diff(u), u)
    yield Derived("Solve for the gradient's zero.", "u", stationary, -g / (2 * multiplier))
    roots = sp.solve(in_scalars(stationary.T * stationary, products) - 1, multiplier)
    yield Derived("Solve u'u = 1 for the multiplier.", "λ", set(roots), {-r / 2, r / 2})
    candidates = [stationary.subs(multiplier, root) for root in sorted(roots, key=lambda v: v / r)]
    slopes = [in_scalars(candidate.T * g, products) for candidate in candidates]
    yield Derived("Compare the slopes at the two stationary points.", "u'g", slopes, [r, -r])
    best = candidates[slopes.index(sp.Min(*slopes))]
    yield Derived("Keep the one with the lower slope.", "u*", best, STEEPEST)
    yield Derived(
        "For any unit u, this squared distance is the slope's excess over -r. So the excess is"
        " positive unless u = u*.",
        "(r/2) (u - u*)'(u - u*)",
        in_scalars(r / 2 * (u - best).T * (u - best), products),
        r * sp.cos(angle) + r,
        lemma=SQUARED_NORM,
    )


@claim(
    "optim.newton-step",
    "The quadratic model f(x0) + g'(x - x0) + (x - x0)'H(x - x0)/2 has one stationary point,"
    " x0 - H^-1 g. That point is its minimum exactly when H is positive definite.",
    Status.PROVED,
    hypotheses=("H is symmetric and invertible.",),
    pitfalls=("P27",),
)
def newton_step() -> Steps:
    yield Let("Write d = x - x0. The model exceeds f(x0) by", "m(d)", rise(d))
    yield Equal(
        "Differentiate, and use H' = H.", sp.Derivative(rise(d), d), g + H * d, given=SYMMETRIC
    )
    gradient = sp.refine(rise(d).diff(d), SYMMETRIC)
    step = zero_of(gradient, d)
    yield Derived(
        "The gradient is affine in d: solve for its one zero.", "x*", x0 + step, x0 + NEWTON_STEP
    )
    yield Equal("Substitute to confirm: Hd* cancels g.", sp.MatMul(H, step), -g)
    e = sp.MatrixSymbol("e", n, 1)
    excess = sp.refine(as_number(rise(step + e) - rise(step)).doit().expand(), SYMMETRIC)
    yield Derived(
        "Expand the model about that point: the linear terms cancel.",
        "m(d* + e) - m(d*)",
        excess,
        e.T * H * e / 2,
    )
    yield Equal(
        "Put H = QΛQ' and e = Qz. The excess is Σ λ_i z_i²/2, where no λ_i is 0.",
        sp.MatMul(sp.S.Half, sp.Transpose(Q * z), DIAGONALIZED, Q * z),
        z.T * Lambda * z / 2,
        given=ORTHOGONAL,
        lemma=SPECTRAL,
    )
    positive, spectrum, entries = array("lambda", positive=True), array("lambda"), array("z")
    yield AtMost(
        "If every λ_i is positive, each term is a lower bound, and is positive for some z_k ≠ 0.",
        positive[k] * entries[k] ** 2 / 2,
        total(positive[i] * entries[i] ** 2 / 2),
    )
    yield Below(
        "Otherwise the excess is negative along an axis.",
        total(spectrum[i] * same(i, k) ** 2 / 2),
        0,
        given=spectrum[k] < 0,
    )


@pitfall(
    "P27",
    "Newton's step always lands on the minimum of the quadratic model.",
    "It lands on the stationary point, which is a minimum only if H is positive definite.",
)
def newton_finds_a_saddle() -> Steps:
    point = sp.Matrix(sp.symbols("x y", real=True))
    f = point[0] ** 2 - point[1] ** 2
    start = sp.Matrix([1, 2])
    at_start = dict(zip(point, start, strict=True))
    yield Let("Start from (1, 2) on a function that is its own quadratic model.", "f", f)
    landing = start - (sp.hessian(f, point).inv() * f.diff(point)).subs(at_start)
    yield Derived("Newton's step lands on the saddle.", "x0 - H^-1 g", list(landing), [0, 0])
    after = f.subs(dict(zip(point, landing, strict=True)))
    yield Refute(AtMost("f is no higher there than at the start.", after, f.subs(at_start)))


@claim(
    "optim.least-squares-example",
    "norm(Ax - b)²/2 has the gradient A'(Ax - b) and the constant Hessian A'A.",
    Status.PROVED,
)
def least_squares_example() -> Steps:
    m = sp.Symbol("m", integer=True, positive=True)
    A, b = sp.MatrixSymbol("A", m, n), sp.MatrixSymbol("b", m, 1)
    f = (A * x - b).T * (A * x - b) / 2
    yield Equal("Differentiate.", sp.Derivative(f, x), A.T * (A * x - b))
    gradient = f.diff(x)
    yield Derived(
        "The gradient's change is linear in the step, so its matrix is the Hessian.",
        "∇f(x + d) - ∇f(x)",
        gradient.subs(x, x + d) - gradient,
        A.T * A * d,
    )


@claim(
    "optim.principal-axes",
    "About its minimum the quadratic model is the same at d and -d. In the orthonormal"
    " eigenvectors of H it is a sum of one parabola for each, so they are its axes.",
    Status.PROVED,
    hypotheses=("H is symmetric, and g = 0 at the minimum.",),
)
def principal_axes() -> Steps:
    yield Derived(
        "Only the gradient tells d from -d, and it is zero at the minimum.",
        "m(d) - m(-d)",
        rise(d) - rise(-d),
        2 * g.T * d,
    )
    yield Equal(
        "Put g = 0, H = QΛQ' and d = Qz: no term joins two coordinates of z.",
        rise(Q * z, DIAGONALIZED).subs(g, ZERO).doit(),
        z.T * Lambda * z / 2,
        given=ORTHOGONAL,
        lemma=SPECTRAL,
    )
