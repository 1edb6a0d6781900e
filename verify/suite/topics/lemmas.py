"""The lemmas that proofs cite, tested in exact arithmetic where they allow it."""

from fractions import Fraction

import numpy as np
import sympy as sp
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


_squares = st.integers(1, 3).flatmap(
    lambda n: st.lists(st.lists(st.integers(-1, 1), min_size=n, max_size=n), min_size=n, max_size=n)
)
_polynomials = st.lists(_integers, min_size=1, max_size=4)


@check("lemma.rank", rows=_squares, examples=[{"rows": [[0, 1], [0, 0]]}], tries=10)
def rank(rows: list[list[int]]) -> None:
    """Elimination finds as many independent solutions for A as for its transpose."""
    A = sp.Matrix(rows)
    expect(len(A.nullspace()) == len(A.T.nullspace()), "equal dimensions", "rational")


@check("lemma.adjugate", rows=_squares, examples=[{"rows": [[1, -1], [-1, 1]]}], tries=10)
def adjugate(rows: list[list[int]]) -> None:
    """The transposed cofactors multiply A to det(A) I, and are not all 0 at rank n - 1."""
    A, n = sp.Matrix(rows), len(rows)
    B = sp.Matrix(n, n, lambda i, j: (-1) ** (i + j) * A.minor_submatrix(j, i).det())
    expect(A * B == B * A == A.det() * sp.eye(n), "AB = BA = det(A) I", "rational")
    expect(any(B) or A.rank() < n - 1, "an adjugate that is not 0", "rational")


@check("lemma.operator-norm", A=arrays((2, 3)), d=arrays(3), e=arrays(2))
def operator_norm(A: Floats, d: Floats, e: Floats) -> None:
    """The root of the sum of the squared entries of A is such a K."""
    norm = np.linalg.norm
    # Each side has fewer than 16 roundings, relative to the right side.
    expect(norm(A @ d + e) <= (norm(A) * norm(d) + norm(e)) * (1 + 32 * U), "the bound")


@check("lemma.taylor", x=_integers, d=_integers.filter(bool))
def taylor(x: int, d: int) -> None:
    """For |x|³, which is C² but not C³, |r| is at most |d| as d is halved again and again."""
    for step in (Fraction(d, 2**k) for k in range(12)):
        model = abs(x) ** 3 + 3 * x * abs(x) * step + 3 * abs(x) * step**2
        expect(abs(abs(x + step) ** 3 - model) <= abs(step) ** 3, "|r| ≤ |d|", "rational")


@check(
    "lemma.convexity", pair=st.tuples(_integers, _integers), ends=st.tuples(_integers, _integers)
)
def convexity(pair: tuple[int, int], ends: tuple[int, int]) -> None:
    """A quartic whose second derivative is (ax + b)² lies on or below its chords."""
    (a, b), (u, v) = pair, map(Fraction, ends)

    def quartic(x: Fraction) -> Fraction:
        return a * a * x**4 / 12 + a * b * x**3 / 3 + b * b * x**2 / 2

    for t in (Fraction(k, 4) for k in range(5)):
        chord = t * quartic(u) + (1 - t) * quartic(v)
        expect(quartic(t * u + (1 - t) * v) <= chord, "a point below the chord", "rational")


@check("lemma.variations", g=_polynomials)
def variations(g: list[int]) -> None:
    """With η = g x (1 - x) on [0, 1], the integral of g η is positive for a polynomial g ≠ 0."""
    product = np.convolve(np.convolve(g, g), [0, 1, -1])
    integral = sum(Fraction(int(c), power + 1) for power, c in enumerate(product))
    expect((integral > 0) == any(g), "a positive integral unless g = 0", "rational")
