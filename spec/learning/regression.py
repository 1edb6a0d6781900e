"""Least squares, from the squared error to the normal equations."""

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import SQUARED_NORM
from spec.steps import Derived, Equal, Let, Refute

m, n = sp.symbols("m n", integer=True, positive=True)
X = sp.MatrixSymbol("X", m, n)
y = sp.MatrixSymbol("y", m, 1)
w = sp.MatrixSymbol("w", n, 1)


def squared_error(X: sp.MatrixExpr, y: sp.MatrixExpr, w: sp.MatrixExpr) -> sp.MatrixExpr:
    """norm(Xw - y)², as a 1×1 matrix."""
    return (X * w - y).T * (X * w - y)


SOLUTION = (X.T * X).I * X.T * y
MSE_GRADIENT = 2 / m * X.T * (X * w - y)


@claim(
    "regression.mse-gradient",
    "For X of size m×n, the mean squared error norm(Xw - y)²/m has gradient (2/m) X'(Xw - y).",
    Status.PROVED,
    pitfalls=("P1",),
)
def mse_gradient() -> Steps:
    expanded = w.T * X.T * X * w - w.T * X.T * y - y.T * X * w + y.T * y
    yield Equal("Expand the squared error.", squared_error(X, y, w), expanded)
    yield Equal(
        "The two cross terms are one number, so together they are -2 w'X'y.",
        sp.Transpose(y.T * X * w),
        w.T * X.T * y,
    )
    yield Equal("Differentiate the mean.", sp.Derivative(expanded / m, w), MSE_GRADIENT)


@claim(
    "regression.normal-equations",
    "The squared error norm(Xw - y)² has the unique minimizer w = (X'X)^-1 X'y.",
    Status.PROVED,
    hypotheses=("X has full column rank, so X'X is invertible and Xd = 0 only for d = 0.",),
    pitfalls=("P1",),
)
def normal_equations() -> Steps:
    d = sp.MatrixSymbol("d", n, 1)
    error = squared_error(X, y, w)
    gradient = error.diff(w)
    yield Let("Minimize the squared error.", "L(w)", error)
    yield Equal("Differentiate.", sp.Derivative(error, w), 2 * X.T * X * w - 2 * X.T * y)
    half = (gradient / 2).doit().expand()
    at_zero = half.subs(w, sp.ZeroMatrix(n, 1)).doit()
    slope = sp.MatMul(*(half - at_zero).doit().args[:-1])  # what multiplies w
    solved = -slope.I * at_zero
    yield Derived("The gradient is affine in w: solve for its zero.", "w*", solved, SOLUTION)
    yield Derived(
        "Substitute to confirm.", "∇L(w*)", gradient.subs(w, SOLUTION), sp.ZeroMatrix(n, 1)
    )
    yield Derived(
        "Any other point is worse by norm(Xd)², which is positive for d ≠ 0.",
        "L(w* + d) - L(w*)",
        squared_error(X, y, SOLUTION + d) - squared_error(X, y, SOLUTION),
        d.T * X.T * X * d,
        lemma=SQUARED_NORM,
    )


@claim(
    "regression.minimum-norm",
    "Of all the solutions of Xw = y, the shortest is w = X'(XX')^-1 y.",
    Status.PROVED,
    hypotheses=("X has full row rank, so XX' is invertible.",),
)
def minimum_norm() -> Steps:
    z = sp.MatrixSymbol("z", n, 1)
    shortest = X.T * (X * X.T).I * y
    d = z - X.T * (X * X.T).I * X * z
    yield Equal("It is a solution.", sp.MatMul(X, shortest), y)
    yield Let("Any other is w + d with Xd = 0, so d has this form, with z = d.", "d", d)
    yield Derived("Such a d is orthogonal to w.", "d'w", d.T * shortest, sp.ZeroMatrix(1, 1))
    yield Equal(
        "So w + d is longer, unless d = 0.",
        (shortest + d).T * (shortest + d) - shortest.T * shortest,
        d.T * d,
        lemma=SQUARED_NORM,
    )


@pitfall(
    "P1",
    "The least-squares solution is (X'X)^-1 X y, the quadratic term is w'XXw, and any X will do.",
    "They are (X'X)^-1 X'y and w'X'Xw, and X needs full column rank.",
)
def missing_transpose() -> Steps:
    X, y, w = sp.Matrix([[1, 1], [0, 1]]), sp.Matrix([1, 2]), sp.Matrix([0, 1])
    yield Let("Take this design and these targets.", "(X, y)", (X, y))
    right, tempting = (X.T * X).inv() * X.T * y, (X.T * X).inv() * X * y
    yield Derived("The true solution fits exactly.", "error", squared_error(X, y, right)[0], 0)
    yield Refute(
        Derived("The tempting one does as well.", "error", squared_error(X, y, tempting)[0], 0)
    )
    yield Refute(Equal("At w = (0, 1), w'XXw is w'X'Xw.", w.T * X * X * w, w.T * X.T * X * w))
    repeated = sp.Matrix([[1, 1], [2, 2], [3, 3]])
    yield Refute(
        Derived(
            "With two equal columns X'X is invertible.", "rank", (repeated.T * repeated).rank(), 2
        )
    )
