"""Least squares against the symbolic results, mpmath, autograd and finite differences."""

import mpmath
import numpy as np
from hypothesis import strategies as st

import reference
from spec.learning import regression as spec
from verify.oracle.precise import to_floats
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect_close, expect_gradient
from verify.suite.inputs import Floats, arrays, conditioned, seeds


@check("regression.mse-gradient", X=arrays((3, 2)), y=arrays(3), w=arrays(2))
def mse_gradient(X: Floats, y: Floats, w: Floats) -> None:
    """`mse_gradient` equals the derived gradient, and the derivative of the error itself."""
    got = reference.mse_gradient(X, y, w)
    # Inner products of n and m terms, a subtraction and the factor 2/m: m + n + 3 roundings.
    allowed = (sum(X.shape) + 3) * U * 2 / len(y) * (abs(X.T) @ (abs(X) @ abs(w) + abs(y)))
    derived = evaluate(spec.MSE_GRADIENT, {spec.X: X, spec.y: y, spec.w: w})
    expect_close(got, derived, allowed, "symbolic")
    expect_gradient(got, lambda m, w: m.mean((m.array(X) @ w - m.array(y)) ** 2), w, allowed)


def _one_ulp(true: Floats) -> Floats:
    """Two roundings of numbers that agree to 63 bits are equal, or neighbors."""
    return np.asarray(np.spacing(abs(true)))


@check("regression.normal-equations", seed=seeds, y=arrays(4), tries=10)
def least_squares_is_the_derived_solution(seed: int, y: Floats) -> None:
    """`least_squares` equals (X'X)^-1 X'y evaluated in rational arithmetic, to the last bit."""
    X = conditioned(np.random.default_rng(seed), 4, 2, 10)
    derived = evaluate(spec.SOLUTION, {spec.X: X, spec.y: y})
    expect_close(reference.least_squares(X, y), derived, _one_ulp(derived), "symbolic")


@check(
    "regression.normal-equations",
    seed=seeds,
    columns=st.integers(1, 5),
    log_condition=st.floats(0, 13),
    noise=st.sampled_from([0, 1e-8, 1]),
    examples=[{"seed": 0, "columns": 5, "log_condition": 13, "noise": 1}],
)
def ill_conditioned(seed: int, columns: int, log_condition: float, noise: float) -> None:
    """Every entry of `least_squares` matches mpmath to the last bit, at condition numbers up to
    1e13, with residuals small or large and columns of any scale."""
    rng = np.random.default_rng(seed)
    X = conditioned(rng, columns + 3, columns, 10**log_condition)
    y = X @ rng.standard_normal(columns) + noise * rng.standard_normal(len(X))
    scales = np.ldexp(1.0, rng.integers(-400, 400, columns))
    with mpmath.workdps(100):  # the normal equations cancel 26 digits
        A = mpmath.matrix(X)
        true = to_floats(mpmath.lu_solve(A.T * A, A.T * mpmath.matrix(y)))[:, 0] / scales
    expect_close(reference.least_squares(X * scales, y), true, _one_ulp(true), "mpmath")


@check(
    "regression.minimum-norm", seed=seeds, rows=st.integers(1, 3), log_condition=st.floats(0, 12)
)
def wide(seed: int, rows: int, log_condition: float) -> None:
    """For a wide X, every entry of `least_squares` matches X'(XX')^-1 y in mpmath to the last bit,
    and still does when the equations are repeated so that X is tall and of deficient rank."""
    rng = np.random.default_rng(seed)
    X, y = conditioned(rng, rows + 2, rows, 10**log_condition).T, rng.standard_normal(rows)
    with mpmath.workdps(100):  # XX' cancels 24 digits
        A = mpmath.matrix(X)
        true = to_floats(A.T * mpmath.lu_solve(A * A.T, mpmath.matrix(y)))[:, 0]
    for copies in (1, 4):
        got = reference.least_squares(np.tile(X, (copies, 1)), np.tile(y, copies))
        expect_close(got, true, _one_ulp(true), "mpmath")
