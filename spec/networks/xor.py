"""XOR: the smallest problem that needs a hidden layer."""

from typing import Any

import sympy as sp

from spec.claim import Claim, Status, Steps, claim, pitfall
from spec.steps import Below, Derived, Equal, Every, Let, Refute

X = sp.ImmutableMatrix([[0, 0], [0, 1], [1, 0], [1, 1]])
y = sp.ImmutableMatrix([0, 1, 1, 0])
w1, w2, b = sp.symbols("w1 w2 b", real=True)
AFFINE = X * sp.Matrix([w1, w2]) + b * sp.ones(4, 1)
LINEAR_FIT = {w1: sp.S.Zero, w2: sp.S.Zero, b: sp.S.Half}


def mse(outputs: Any) -> Any:
    return sum(error**2 for error in outputs - y) / 4


@claim(
    "xor.linear-fit",
    "On the four points of XOR, the affine function x'w + b with the least mean squared error is"
    " the constant 1/2, and its error is 1/4.",
    Status.ENUMERATED,
)
def linear_fit() -> Steps:
    loss, unknowns = mse(AFFINE), [w1, w2, b]
    yield Let("Average over the four points.", "MSE", loss)
    (solution,) = sp.linsolve([loss.diff(v) for v in unknowns], unknowns)
    found = dict(zip(unknowns, solution, strict=True))
    yield Derived("Solve for the zero of the gradient.", "solution", found, LINEAR_FIT)
    hessian = sp.hessian(loss, unknowns)
    yield Derived(
        "The Hessian's leading minors are positive, so this is the only minimum.",
        "minors",
        [hessian[:k, :k].det() for k in (1, 2, 3)],
        [1, sp.Rational(3, 4), sp.S.Half],
    )
    yield Derived("Substitute.", "MSE", loss.subs(found), sp.Rational(1, 4))


@claim(
    "xor.not-separable",
    "No affine function equals XOR, and no threshold on one separates its two classes.",
    Status.PROVED,
)
def not_separable() -> Steps:
    solutions = sp.linsolve(list(AFFINE - y), [w1, w2, b])
    yield Derived("Solve the four equations f(x) = y.", "number of solutions", len(solutions), 0)
    yield Let("At 00, 01, 10 and 11, an affine function takes the values", "f", list(AFFINE))
    yield Derived(
        "The two classes have the same total.",
        "f(01) + f(10) - f(00) - f(11)",
        AFFINE.dot(2 * y - sp.ones(4, 1)),
        0,
    )
    yield Below(
        "Take the threshold into b, and the sign into f. If 00, 01 and 10 are on their sides, 11 is"
        " on the wrong one.",
        0,
        AFFINE[3],
        given=[AFFINE[0] <= 0, AFFINE[1] > 0, AFFINE[2] > 0],
    )


W, c = sp.ImmutableMatrix([[1, 1], [1, 1]]), sp.ImmutableMatrix([0, -1])
w = sp.ImmutableMatrix([1, -2])
PREACTIVATIONS = sp.ImmutableMatrix([[0, -1], [1, 0], [1, 0], [2, 1]])
HIDDEN = sp.ImmutableMatrix([[0, 0], [1, 0], [1, 0], [2, 1]])


@claim(
    "xor.relu-solution",
    "The network w' max(0, W'x + c) with W = [[1, 1], [1, 1]], c = (0, -1) and w = (1, -2)"
    " computes XOR exactly.",
    Status.ENUMERATED,
)
def relu_solution() -> Steps:
    a = X * W + sp.ones(4, 1) * c.T
    h = a.applyfunc(lambda value: sp.Max(0, value))
    yield Derived("Apply the affine map to 00, 01, 10 and 11.", "XW + c", a, PREACTIVATIONS)
    yield Derived("Rectify: the four points no longer lie on a line.", "H", h, HIDDEN)
    yield Derived("Apply the output weights.", "Hw", h * w, y)


learned = Claim(
    "xor.learned",
    "From a random start, descent on the squared error teaches XOR to one hidden layer.",
    hypotheses=("The layer has 8 tanh units. Narrower ones can end in a local minimum.",),
    pitfalls=("P41",),
)


@pitfall(
    "P41",
    "Initial weights need only be small.",
    "They must also differ, as random ones do: from zeros, descent never tells the units apart.",
)
def zero_start() -> Steps:
    W, c = sp.Matrix(2, 2, sp.symbols("W:2:2")), sp.Matrix(sp.symbols("c:2"))
    w = sp.Matrix(sp.symbols("v:2"))
    hidden = (X * W + sp.ones(4, 1) * c.T).applyfunc(lambda value: sp.Max(0, value))
    loss = mse(hidden * w + b * sp.ones(4, 1))
    zeros = dict.fromkeys([*W, *c, *w], sp.S.Zero)
    yield Every(
        "In the rectifier network for XOR, zero weights have zero gradient whatever the output"
        " bias b is. So only b ever moves.",
        (Derived("", f"∂MSE/∂{v}", loss.diff(v).xreplace(zeros), 0) for v in zeros),
    )
    rest = loss.xreplace(zeros)
    quarter = sp.Rational(1, 4)
    yield Equal("The error that b alone can reach.", rest, (b - sp.S.Half) ** 2 + quarter)
    yield Refute(Derived("Descent from zeros fits XOR.", "least MSE", rest.subs(b, sp.S.Half), 0))
