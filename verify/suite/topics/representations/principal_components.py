"""Principal components against an eigendecomposition of the covariance in mpmath."""

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from spec.representations import principal_components as spec
from verify.oracle.precise import MPMATH, precisely, to_floats
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, orthonormal, reals, seeds

BACKWARD = 64 * U
"""The normwise backward error granted to centering and factorizing a matrix of under 30 entries:
a few roundoffs for each of the reflections and rotations that touch an entry."""


def with_deviations(rng: np.random.Generator, n: int, deviations: list[float]) -> Floats:
    """n centered rows with these standard deviations (divisor n - 1) along random directions."""
    d = len(deviations)
    basis = np.linalg.qr(np.column_stack([np.ones(n), rng.standard_normal((n, d))]))[0][:, 1:]
    return np.asarray(basis * deviations @ orthonormal(rng, d, d) * np.sqrt(n - 1))


def principal_axes(X: Floats) -> tuple[Floats, Floats]:
    """The covariance's eigenvalues, largest first, and its eigenvectors as rows, of either sign.

    The checks lose at most 8 of the 60 digits to an offset, and 18 to the ratio of the variances.
    """
    with mpmath.workdps(60):
        exact = MPMATH.array(X)
        centered = exact - exact.sum(axis=0) / len(X)
        values, vectors = mpmath.eigsy(mpmath.matrix(centered.T @ centered / (len(X) - 1)))
        return to_floats(values)[::-1, 0], to_floats(vectors).T[::-1]


@check(
    "pca.decorrelation",
    tries=12,
    examples=[{"seed": 0, "offset": 1e8, "least": 0.1}, {"seed": 0, "offset": 0.0, "least": 1e-9}],
    seed=seeds,
    offset=st.sampled_from([0.0, 1.0, 1e4, 1e8]),
    least=st.sampled_from([0.1, 1e-4, 1e-9]),
)
def pca_is_the_eigendecomposition(seed: int, offset: float, least: float) -> None:
    """`pca` and `pca_variances` diagonalize the covariance, under offsets up to 1e8 and for
    variances up to 1e18 apart."""
    X = with_deviations(np.random.default_rng(seed), 6, [1, 0.5, least]) + offset
    fit, (variances, axes) = reference.pca(X), principal_axes(X)
    # Weyl: a singular value moves by no more than the backward error.
    for got in (fit.variances, reference.pca_variances(X)):
        expect_close(np.sqrt(got), np.sqrt(variances), BACKWARD, "mpmath")
    # Wedin: a singular vector moves by the backward error over the gap, here 0.4 or more.
    axes *= np.sign(np.sum(axes * fit.components, axis=1, keepdims=True))
    expect_close(fit.components, axes, BACKWARD / 0.4, "mpmath")
    expect(fit.components.max(axis=1) >= -fit.components.min(axis=1), "the sign convention")
    mean = precisely(lambda m, X: m.mean(X.T)[:, 0], X)
    expect_close(fit.mean, mean, len(X) * U * abs(X).max(), "mpmath")


@check("pca.decorrelation", seed=seeds, offset=reals())
def codes_are_uncorrelated(seed: int, offset: float) -> None:
    """`pca_encode` gives uncorrelated coordinates, and `pca_decode` undoes it."""
    X = with_deviations(np.random.default_rng(seed), 6, [1, 0.5, 0.1]) + offset
    fit = reference.pca(X)
    codes = reference.pca_encode(fit, X)
    # Each result is a product of two factors, each within the backward error of its true value.
    allowed = 2 * BACKWARD * (1 + abs(X).max())
    expect_close(codes.T @ codes / 5, np.diag([1, 0.25, 0.01]), allowed, "property")
    expect_close(reference.pca_decode(fit, codes), X, allowed, "property")


@check("pca.representation-kinds", tries=10, seed=seeds)
def one_coordinate_determines_the_other(seed: int) -> None:
    """However the parabola is rotated, `pca` finds coordinates with |b| = |3a²/4 - 2|."""
    X = np.array(spec.PARABOLA) @ orthonormal(np.random.default_rng(seed), 2, 2)
    a, b = reference.pca_encode(reference.pca(X), X).T
    # The axes turn by the backward error times 2 / (2 - √3) < 8; points are within 3 of the
    # origin, and the two sides have slopes 1 and at most 3.
    expect_close(abs(b), abs(0.75 * a**2 - 2), BACKWARD * 8 * 3 * 4, "property")
