"""Gradient descent, its step size, and what momentum, clipping and weight decay do to it."""

import sympy as sp

from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.lemmas import SPECTRAL
from spec.optimization.quadratics import (
    DIAGONALIZED,
    ORTHOGONAL,
    H,
    Lambda,
    Q,
    eps,
    g,
    in_scalars,
    n,
    rise,
    x,
)
from spec.steps import AtMost, Below, Derived, Equal, Let, Refute

mu, L = sp.symbols("μ L", positive=True)
"""The least and the greatest eigenvalue of the Hessian."""
eigenvalue, beta = sp.symbols("λ β", positive=True)
decay = sp.Symbol("λ", nonnegative=True)
theta = sp.MatrixSymbol("θ", n, 1)

EXACT_STEP = g.T * g * (g.T * H * g).I
BEST_STEP, DESCENT_RATE = 2 / (L + mu), (L - mu) / (L + mu)
MOMENTUM_STEP = 4 / (sp.sqrt(L) + sp.sqrt(mu)) ** 2
MOMENTUM_RATE = (sp.sqrt(L) - sp.sqrt(mu)) / (sp.sqrt(L) + sp.sqrt(mu))
DECAY_STEP = theta - eps * g - eps * decay * theta

gradient_descent = Claim(
    "optim.gradient-descent",
    "Where g ≠ 0, the step from x to x - eps g lowers f for all small enough eps > 0, though a"
    " longer step may raise it. The step leaves x in place exactly where g = 0.",
    ("f is C¹.",),
)

line_search_grid = Claim(
    "optim.line-search-grid",
    "Trying several step sizes and keeping the best point, x among them, never raises f and does at"
    " least as well as each of those sizes.",
)

clipping = Claim(
    "optim.clipping",
    "At a cliff, one gradient step can throw the parameters far away. Replacing g by"
    " g min(1, v/norm(g)) keeps its direction and limits the step's length to eps v.",
    pitfalls=("P28",),
)


@claim(
    "optim.line-search",
    "On a positive definite quadratic, f(x - eps g) is least at eps = g'g / g'Hg.",
    Status.PROVED,
    hypotheses=("g ≠ 0 is the gradient at x, so g'g and g'Hg are positive.",),
)
def line_search() -> Steps:
    a, b = sp.symbols("(g'g) (g'Hg)", positive=True)
    change = in_scalars(rise(-eps * g), {g.T * g: a, g.T * H * g: b})
    yield Derived(
        "Expand along the line.", "f(x - eps g) - f(x)", change, -eps * a + eps**2 * b / 2
    )
    (best,) = sp.solve(change.diff(eps), eps)
    yield Derived("Solve for a zero derivative in eps.", "eps*", best, a / b)
    yield Below("The parabola opens upward.", 0, sp.Derivative(change, eps, 2))


@claim(
    "optim.ill-conditioned-zigzag",
    "On a quadratic, a gradient step scales the error along eigenvector i by 1 - eps λ_i. With"
    " eigenvalues 5 and 1 and eps = 1/3, every step overshoots across the valley.",
    Status.PROVED,
    hypotheses=("H is symmetric, and x is measured from the stationary point.",),
    pitfalls=("P7",),
)
def zigzag() -> Steps:
    yield Equal(
        "Put H = QΛQ', step along the gradient Hx, and read the result in the eigenvectors.",
        Q.T * (x - eps * DIAGONALIZED * x),
        (sp.Identity(n) - eps * Lambda) * Q.T * x,
        given=ORTHOGONAL,
        lemma=SPECTRAL,
    )
    point = sp.Matrix(sp.symbols("x y", real=True))
    f = (5 * point[0] ** 2 + point[1] ** 2) / 2
    yield Let("Take a valley with condition number 5.", "f", f)
    yield Derived(
        "With eps = 1/3, x changes sign at each step while y shrinks.",
        "(x, y) - eps g",
        list(point - f.diff(point) / 3),
        [-2 * point[0] / 3, 2 * point[1] / 3],
    )


@claim(
    "optim.descent-rate",
    "For eigenvalues from μ to L, the largest factor |1 - eps λ| is least at eps = 2/(L + μ), where"
    " it is (L - μ)/(L + μ). It exceeds 1 once eps > 2/L.",
    Status.PROVED,
    hypotheses=("0 < μ ≤ L, and both are eigenvalues.",),
)
def descent_rate() -> Steps:
    slow, fast, extra = 1 - eps * mu, eps * L - 1, sp.Symbol("δ", positive=True)
    (best,) = sp.solve(slow - fast, eps)
    between = [mu <= eigenvalue, eigenvalue <= L]
    yield AtMost(
        "The largest factor is at an end: upward at μ,", 1 - eps * eigenvalue, slow, given=between
    )
    yield AtMost("and downward at L.", eps * eigenvalue - 1, fast, given=between)
    yield Derived("Equate the two.", "eps*", best, BEST_STEP)
    yield Derived("Substitute.", "the rate", slow.subs(eps, best), DESCENT_RATE)
    yield Below("A shorter step is worse at μ.", DESCENT_RATE, slow.subs(eps, best - extra))
    yield Below("A longer step is worse at L.", DESCENT_RATE, fast.subs(eps, best + extra))
    yield Below("Beyond 2/L the error at L grows.", 1, fast.subs(eps, 2 / L + extra))


@pitfall(
    "P7",
    "f falls fastest along the Hessian's top eigenvector.",
    "f curves most along that eigenvector. It falls fastest along -g.",
)
def curvature_is_not_slope() -> Steps:
    point = sp.Matrix(sp.symbols("x y", real=True))
    f = (5 * point[0] ** 2 + point[1] ** 2) / 2
    gradient = f.diff(point).subs({point[0]: 0, point[1]: 1})
    _, _, (top,) = max(sp.hessian(f, point).eigenvects(), key=lambda found: found[0])
    yield Let("Stand at (0, 1).", "f", f)
    yield Derived("The top eigenvector is across the valley.", "v", list(top), [1, 0])
    yield Refute(
        AtMost(
            "The slope along v or -v is as low as along -g.",
            -abs(top.dot(gradient)),
            -gradient.norm(),
        )
    )


@claim(
    "optim.momentum",
    "With v <- β v - eps g and x <- x + v, a constant gradient (along a valley) settles to steps"
    " 1/(1 - β) times as long as plain ones, and an alternating one (across it) to 1/(1 + β) times."
    " On a quadratic, tuned momentum has the asymptotic rate (√L - √μ)/(√L + √μ), below plain"
    " descent's best of (L - μ)/(L + μ).",
    Status.PROVED,
    hypotheses=(
        "0 ≤ β < 1.",
        "The Hessian's eigenvalues lie from μ to L, with 0 < μ < L. Each eigenvector has a"
        " recurrence of its own, as in optim.ill-conditioned-zigzag.",
    ),
)
def momentum() -> Steps:
    slope, v, position, root = sp.symbols("g v x z", real=True)
    update = beta * v - eps * slope
    (along,), (across,) = sp.solve(update - v, v), sp.solve(update + v, v)
    yield Derived("Solve for a velocity that repeats.", "v", along, -eps * slope / (1 - beta))
    yield Derived("Solve for one that flips with g.", "v", across, eps * slope / (1 + beta))
    yield Equal("Any other velocity nears these by a factor.", sp.Derivative(update, v), beta)
    velocity = update.subs(slope, eigenvalue * position)
    transition = sp.Matrix([position + velocity, velocity]).jacobian([position, v])
    characteristic = sp.expand((root * sp.eye(2) - transition).det())
    yield Derived(
        "Along an eigenvector, where g = λx, a step is a linear map M of (x, v).",
        "det(zI - M)",
        characteristic,
        root**2 - (1 + beta - eps * eigenvalue) * root + beta,
    )
    tuning = {eps: MOMENTUM_STEP, beta: MOMENTUM_RATE**2}
    yield Let("Tune the step and the momentum.", "(eps, β)", tuple(tuning.values()))
    yield Derived(
        "Put them into the characteristic polynomial.",
        "the discriminant",
        sp.discriminant(characteristic, root).subs(tuning),
        MOMENTUM_STEP**2 * (eigenvalue - mu) * (eigenvalue - L),
    )
    yield AtMost(
        "It is not positive, so the roots are conjugate. With product β, each has modulus √β.",
        MOMENTUM_STEP**2 * (eigenvalue - mu) * (eigenvalue - L),
        0,
        given=[mu <= eigenvalue, eigenvalue <= L],
    )
    low, gap = sp.symbols("s δ", positive=True)
    spread = {mu: low**2, L: (low + gap) ** 2}
    yield Below(
        "With √μ = s and √L = s + δ, √β is below plain descent's best rate.",
        MOMENTUM_RATE.subs(spread),
        DESCENT_RATE.subs(spread),
    )


@pitfall(
    "P28",
    "Clipping keeps the gradient's direction only while the gradient is below the threshold.",
    "Clipping the norm always keeps the direction. Clipping each entry may turn it.",
)
def clipping_and_direction() -> Steps:
    gradient = sp.Matrix([3, 4])
    by_norm = gradient * sp.Min(1, 1 / gradient.norm())
    by_entry = gradient.applyfunc(lambda entry: sp.Min(1, sp.Max(-1, entry)))

    def cosine(clipped: sp.Matrix) -> sp.Expr:
        return clipped.normalized().dot(gradient.normalized())

    yield Let("Clip this gradient, of norm 5, at 1.", "g", list(gradient))
    yield Refute(Below("Clipping the norm turns it: the cosine is below 1.", cosine(by_norm), 1))
    yield Below("Clipping each entry, to (1, 1), does turn it.", cosine(by_entry), 1)


@claim(
    "regularization.decay-step",
    "With the penalty (λ/2) norm(θ)² added to a loss whose gradient on the minibatch is g, a"
    " gradient step takes θ to θ - eps g - eps λ θ: it shrinks θ by the factor 1 - eps λ.",
    Status.PROVED,
)
def decay_step() -> Steps:
    penalty = decay / 2 * theta.T * theta
    yield Equal("Differentiate the penalty.", sp.Derivative(penalty, theta), decay * theta)
    stepped = theta - eps * (g + penalty.diff(theta))
    yield Derived("Add the loss's gradient, step, and collect θ.", "the new θ", stepped, DECAY_STEP)
