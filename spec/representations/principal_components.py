"""Principal components: what they decorrelate, and what they leave dependent."""

from collections import Counter
from fractions import Fraction

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import SPECTRAL
from spec.steps import Derived, Equal, Let, Refute

PARABOLA = ((-2, 1), (0, -2), (2, 1))
"""Three points whose coordinates are uncorrelated, though the first determines the second."""


def covariance(X: sp.Matrix) -> sp.Matrix:
    """The covariance of the rows of X, with divisor n - 1."""
    centered = X - sp.ones(X.rows, X.rows) * X / X.rows
    return centered.T * centered / (X.rows - 1)


@claim(
    "pca.decorrelation",
    "Let centered data C have covariance QΛQ', with Q orthogonal and Λ diagonal. The coordinates CQ"
    " have covariance Λ, and the map to them preserves lengths.",
    Status.PROVED,
    hypotheses=("C has n ≥ 2 rows, one an example, and each of its columns sums to zero.",),
    pitfalls=("P42",),
)
def decorrelation() -> Steps:
    n, d = sp.symbols("n d", integer=True, positive=True)
    C, x = sp.MatrixSymbol("C", n, d), sp.MatrixSymbol("x", d, 1)
    Q, spectrum = sp.MatrixSymbol("Q", d, d), sp.MatrixSymbol("Lambda", d, d)
    ones, S = sp.OneMatrix(1, n), sp.MatMul(1 / (n - 1), C.T, C)
    yield Equal(
        "The columns of CQ are centered too.",
        ones * C * Q,
        sp.ZeroMatrix(1, d),
        given=sp.Eq(ones * C, sp.ZeroMatrix(1, d)),
    )
    yield Equal(
        "So their covariance is Q'SQ, where S is that of C.",
        sp.MatMul(1 / (n - 1), sp.Transpose(C * Q), C * Q),
        sp.MatMul(Q.T, S, Q),
        given=n >= 2,
    )
    yield Equal(
        "S is symmetric, so it has the form QΛQ'.",
        sp.MatMul(Q.T, Q * spectrum * Q.T, Q),
        spectrum,
        given=sp.Q.orthogonal(Q),
        lemma=SPECTRAL,
    )
    yield Equal("Lengths are kept.", (Q.T * x).T * (Q.T * x), x.T * x, given=sp.Q.orthogonal(Q))


@claim(
    "pca.representation-kinds",
    "Principal coordinates are uncorrelated, but can be dependent: one may determine another.",
    Status.ENUMERATED,
)
def representation_kinds() -> Steps:
    yield Let("Take three equally likely points.", "(a, b)", PARABOLA)
    yield Derived(
        "Their covariance is diagonal, so a and b are the principal coordinates.",
        "covariance",
        covariance(sp.Matrix(PARABOLA)),
        sp.diag(4, 3),
    )
    yield Derived(
        "Yet b = 3a²/4 - 2.",
        "b",
        [Fraction(3 * a * a, 4) - 2 for a, _ in PARABOLA],
        [b for _, b in PARABOLA],
    )
    first, second = (Counter(values) for values in zip(*PARABOLA, strict=True))
    joint, product = Fraction(PARABOLA.count((0, 1)), 3), Fraction(first[0] * second[1], 9)
    yield Refute(Derived("P(a = 0, b = 1) is P(a = 0) P(b = 1).", "P(0, 1)", joint, product))


@pitfall(
    "P42",
    "The singular vectors of any data decorrelate it, and a linear auto-encoder learns PCA's code.",
    "The data must be centered first, and the auto-encoder shares only PCA's subspace.",
)
def uncentered_or_sheared() -> Steps:
    X = sp.Matrix([[1, 0], [2, 0], [3, 3]])
    yield Let("Take data that are not centered.", "X", X)
    directions = sp.Matrix.hstack(*(space[0] for _, _, space in (X.T * X).eigenvects()))
    yield Let("Its right singular vectors, up to length.", "V", directions)
    between = sp.expand(covariance(X * directions)[0, 1])
    yield Refute(Derived("The columns of XV are uncorrelated.", "covariance", between, 0))
    axes = sp.diag(3, 2, 1)
    C, keep, shear = axes.col_join(-axes), sp.eye(3)[:, :2], sp.Matrix([[1, 1], [0, 1]])
    yield Let("Now take centered data, and shear the code of its first two components.", "C", C)
    codes, decoder = C * keep * shear, shear.inv() * keep.T
    errors = [(C - C * keep * keep.T).norm() ** 2, (C - codes * decoder).norm() ** 2]
    yield Derived("PCA and the sheared auto-encoder are equally good.", "errors", errors, [2, 2])
    yield Refute(
        Derived("The sheared code is uncorrelated.", "covariance", covariance(codes)[0, 1], 0)
    )
