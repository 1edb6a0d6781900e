"""Logistic regression against its derived gradient, mpmath, and an exact test of separability."""

from itertools import combinations
from typing import Any

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.learning import logistic as spec
from verify.oracle.precise import precisely, to_floats
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close, expect_gradient
from verify.suite.inputs import Floats, arrays, reals, seeds

_bits = st.sampled_from([0.0, 1.0])


@check("learning.logistic-regression", X=arrays((3, 2)), y=arrays(3, _bits), w=arrays(2), tries=10)
def gradient_is_the_derived_one(X: Floats, y: Floats, w: Floats) -> None:
    """`logistic_gradient` equals X'(p - y), and the derivative of the loss itself."""
    got = reference.logistic_gradient(X, y, w)

    def losses(m: Any, w: Any) -> Any:
        return m.log1p(m.exp(m.array((1 - 2 * y)[:, None] * X) @ w))

    # A score has 2 roundings, which |p - y| feels at most in proportion. The sigmoid and the sum
    # over the examples add under 8.
    misses = -np.expm1(-precisely(losses, w))
    allowed = U * (misses * (8 + 2 * abs(X) @ abs(w))) @ abs(X)
    exact = (sp.Matrix(a.tolist()).applyfunc(sp.Rational) for a in (X, y, w))
    expect_close(got, to_floats(spec.gradient(*exact).evalf(40))[:, 0], allowed, "symbolic")
    expect_gradient(got, losses, w, allowed)


@check("learning.logistic-regression", seed=seeds, penalty=st.just(0.0) | reals(0.01, 4), tries=8)
def fit_is_the_minimizer(seed: int, penalty: float) -> None:
    """The gradient in mpmath vanishes at `logistic_regression`, whose log-odds are affine."""
    rng = np.random.default_rng(seed)
    # Three points come with both labels, so that no line separates the classes.
    X = np.vstack([[[0, 0], [1, 0], [0, 1]] * 2, rng.uniform(-1, 1, (6, 2))])
    y = np.concatenate([[0, 0, 0, 1, 1, 1], rng.integers(0, 2, 6)])
    model = reference.logistic_regression(X, y, penalty)
    A, fit = np.column_stack([X, np.ones(len(X))]), np.append(model.weights, model.intercept)
    decay = 2 * penalty * np.array([1, 1, 0])

    def chances(m: Any, A: Any, fit: Any) -> Any:
        return 1 / (1 + m.exp(-A @ fit))

    def gradient(m: Any, A: Any, fit: Any) -> Any:
        return (chances(m, A, fit) - y) @ A + decay * fit

    # A probability is at most 1 and feels at most a quarter of its score's error. With centering,
    # the sigmoid and the sum of 12 terms, each term takes under 32 roundings.
    each = 32 * U * (1 + abs(fit).sum())
    allowed = each * (len(X) + decay)
    expect_close(precisely(gradient, A, fit), np.zeros(3), allowed, "mpmath")
    expect_close(model.probabilities(X), precisely(chances, A, fit), each, "mpmath")
    expect(model.predict(X) == (model.scores(X) > 0), "class 1 on one side of the hyperplane")


@check(
    "learning.logistic-separable",
    X=arrays((6, 2), st.integers(-2, 2).map(float)),
    y=arrays(6, _bits),
    tries=30,
)
def separable_data_are_reported(X: Floats, y: Floats) -> None:
    """`logistic_regression` raises just when an exact search finds a separating direction."""
    Z = (np.column_stack([X, np.ones(len(X))]) * (2 * y - 1)[:, None]).astype(int)
    # An edge of the cone Zd ≥ 0 is orthogonal to two rows; unit vectors stand in if rank is short.
    edges = [np.cross(a, b) for a, b in combinations([*Z, *np.eye(3, dtype=int)], 2)]
    margins = np.vstack([edges, np.negative(edges)]) @ Z.T
    separable = ((margins >= 0).all(axis=1) & margins.any(axis=1)).any()
    try:
        reference.logistic_regression(X, y)
    except reference.SeparableDataError:
        expect(separable, "a fit, since no direction separates the classes", "rational")
    else:
        expect(not separable, "an error, since a direction separates the classes", "rational")
