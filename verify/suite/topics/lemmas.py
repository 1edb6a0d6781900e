"""The lemmas that proofs cite, tested in exact arithmetic where they allow it."""

from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays

_integers = st.integers(-3, 3)
_pairs = st.lists(st.tuples(_integers, _integers), min_size=1, max_size=4)


@check("lemma.squared-norm", a=st.lists(_integers, min_size=1, max_size=4))
def squared_norm(a: list[int]) -> None:
    """a'a is positive, except at a = 0."""
    expect(np.sign(np.dot(a, a)) == any(a), "a'a > 0 unless a = 0", "rational")


@check("lemma.cauchy-schwarz", pairs=_pairs)
def cauchy_schwarz(pairs: list[tuple[int, int]]) -> None:
    """(a'a)(b'b) - (a'b)² is positive, except for parallel vectors."""
    a, b = np.transpose(pairs)
    parallel = np.array_equal(np.outer(a, b), np.outer(b, a))
    gap = (a @ a) * (b @ b) - (a @ b) ** 2
    expect(np.sign(gap) == (not parallel), "a gap unless parallel", "rational")


@check(
    "lemma.mean-value", pair=st.tuples(_integers, _integers), x=_integers, step=st.integers(1, 9)
)
def mean_value(pair: tuple[int, int], x: int, step: int) -> None:
    """A cubic whose derivative is (ax + b)² + 1 increases."""
    a, b = pair

    def cubic(x: Fraction) -> Fraction:
        return a * a * x**3 / 3 + a * b * x**2 + (b * b + 1) * x

    expect(cubic(Fraction(x)) < cubic(x + Fraction(1, step)), "an increase", "rational")


@check("lemma.triangle", pairs=_pairs)
def triangle(pairs: list[tuple[int, int]]) -> None:
    """|Σ z| falls short of Σ |z|, except when all terms point the same way."""
    z = np.array([complex(*pair) for pair in pairs])
    turns = np.outer(z, z.conj())
    aligned = bool(np.all((turns.imag == 0) & (turns.real >= 0)))
    gap = np.abs(z).sum() - abs(z.sum())
    rounding = 8 * U * np.abs(z).sum()  # at most four moduli and three additions
    expect(abs(gap) <= rounding if aligned else gap > rounding, "a gap unless aligned")


@check("lemma.spectral", A=arrays((3, 3)))
def spectral(A: Floats) -> None:
    """A symmetric matrix is rebuilt from real eigenvalues and orthonormal eigenvectors."""
    S = A + A.T
    eigenvalues, Q = np.linalg.eigh(S)
    # The solver is backward stable, with an error of a modest multiple of n² u: take 8 n² u.
    expect_close(Q.T @ Q, np.eye(3), 72 * U, "property")
    expect_close(Q * eigenvalues @ Q.T, S, 72 * U * np.linalg.norm(S), "property")
