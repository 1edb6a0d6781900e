"""Capacity, with polynomials of rising degree as the nested families."""

from itertools import combinations
from math import prod

import sympy as sp

from spec.claim import Claim, Status, Steps, claim
from spec.steps import Derived, Every


def powers(inputs: tuple[sp.Expr, ...], degree: int) -> sp.Matrix:
    """The design matrix V, with V c the values of the polynomial with coefficients c."""
    return sp.Matrix([[x**k for k in range(degree + 1)] for x in inputs])


@claim(
    "learning.capacity",
    "For d = 0 to 3, polynomials of degree at most d fit any d + 1 points, but no d + 2 inputs"
    " with every choice of targets. Their capacity, so measured, is d + 1.",
    Status.PROVED_AT_SIZE,
    hypotheses=("The inputs are distinct.",),
)
def capacity() -> Steps:
    enough, too_many = [], []
    for degree in range(4):
        x = sp.symbols(f"x0:{degree + 2}", real=True)
        gaps = prod(b - a for a, b in combinations(x[:-1], 2))
        enough.append(Derived("", "det V", powers(x[:-1], degree).det("laplace"), gaps))
        targets = sp.Matrix([0] * (degree + 1) + [1])
        augmented = powers(x, degree).row_join(targets)
        too_many.append(Derived("", "det [V y]", augmented.det("laplace"), gaps))
    yield Every(
        "A fit solves Vc = y, where V holds the powers of the inputs. With d + 1 inputs no factor"
        " of its determinant is 0, so there is a solution for any y.",
        enough,
    )
    yield Every(
        "Add an input, and take y = (0, ..., 0, 1). It is independent of the columns of V, so no"
        " polynomial fits it.",
        too_many,
    )


under_overfitting = Claim(
    "learning.under-overfitting",
    "Over nested families the least training error never rises with capacity. The test error is"
    " typically U-shaped: too simple a family misses the signal, and too rich a one fits noise.",
)

capacity_tradeoff = Claim(
    "estimation.capacity-tradeoff",
    "More capacity tends to lower the bias of a fit and to raise its variance. This is a tendency,"
    " tested on polynomial fits, and not a theorem.",
)
