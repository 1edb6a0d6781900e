"""Least squares against the symbolic results, mpmath, autograd and finite differences."""

import numpy as np

import reference
from spec import regression as spec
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


@check("regression.normal-equations", seed=seeds, y=arrays(4))
def least_squares_is_the_derived_solution(seed: int, y: Floats) -> None:
    """`least_squares` equals (X'X)^-1 X'y evaluated in rational arithmetic."""
    X = conditioned(np.random.default_rng(seed), 4, 2, 10)
    derived = evaluate(spec.SOLUTION, {spec.X: X, spec.y: y})
    # A backward stable solver errs by a modest multiple of u κ² norm(y) / norm(X).
    allowed = 16 * U * 100 * np.linalg.norm(y)
    expect_close(reference.least_squares(X, y), derived, allowed, "symbolic")
