"""Ridge, lasso and elastic-net fits, against the derived solutions and exhaustive search."""

from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.learning import linear_models as spec
from spec.learning.regression import X as design
from spec.learning.regression import y as targets
from verify.oracle.derivatives import autograd_gradient, difference_gradient
from verify.oracle.precise import precisely
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays, conditioned, reals, seeds

_strengths = reals(2.0**-6, 8)
_scales = reals(0.5, 2)


@check(
    "regularization.weight-decay",
    X=st.sampled_from([(3, 2), (2, 3)]).flatmap(arrays),
    y=arrays(3),
    penalty=_strengths,
    tries=8,
)
def ridge_is_the_derived_solution(X: Floats, y: Floats, penalty: float) -> None:
    """`ridge` equals (X'X + λI)^-1 X'y in rational arithmetic, for tall and wide X of any rank."""
    y = y[: len(X)]
    true = evaluate(spec.RIDGE_SOLUTION, {design: X, targets: y, spec.penalty: penalty})
    allowed = 2 * U * abs(true)  # each side rounds the exact solution once
    expect_close(reference.ridge(X, y, penalty), true, allowed, "symbolic")
    model = reference.linear_regression(X, y, penalty, intercept=False)
    expect_close(model.weights, true, allowed, "symbolic")


@check("regularization.prior", X=arrays((4, 2)), y=arrays(4), sigma=_scales, tau=_scales, tries=10)
def ridge_fit_is_the_posterior_mode(X: Floats, y: Floats, sigma: float, tau: float) -> None:
    """At `linear_regression` with penalty σ²/τ², the log-posterior of a Gaussian prior is flat."""
    penalty = float(evaluate(spec.GAUSSIAN_PENALTY, {spec.noise: sigma, spec.prior_scale: tau}))
    model = reference.linear_regression(X, y, penalty)
    A, fit = np.column_stack([X, np.ones(4)]), np.append(model.weights, model.intercept)

    def log_posterior(m: Any, theta: Any) -> Any:
        misfit = m.sum(((m.array(A) @ theta - m.array(y)) / sigma) ** 2)
        return -(misfit + m.sum((theta[:2] / tau) ** 2)) / 2

    # The fit and the penalty round once each, and autograd's own evaluation under 14 times.
    terms = abs(A.T) @ (abs(A) @ abs(fit) + abs(y)) / sigma**2 + abs(fit) / tau**2
    allowed = 16 * U * terms + 1e-40
    expect_close(difference_gradient(log_posterior, fit), np.zeros(3), allowed, "differences")
    expect_close(autograd_gradient(log_posterior, fit), np.zeros(3), allowed, "autograd")


def _searched(m: Any, X: Any, y: Any, l1: Any, l2: Any) -> Any:
    """The elastic net's minimizer: the best of the stationary points of all patterns of signs."""
    gram, moments = X.T @ X + l2 * m.identity(X.shape[1]), X.T @ y
    candidates = []
    for signs in map(np.array, product((0, -1, 1), repeat=X.shape[1])):
        w, used = m.array(np.zeros(len(signs))), signs != 0
        if used.any():
            w[used] = m.solve(gram[used][:, used], (moments - signs * l1 / 2)[used])
        candidates.append(w)
    return min(candidates, key=lambda w: w @ gram @ w - 2 * w @ moments + l1 * abs(w).sum())


def _expect_minimizer(got: Floats, X: Floats, y: Floats, l1: float, l2: float) -> None:
    """For X of norm 1 and condition number 4."""
    true = precisely(_searched, X, y, l1, l2)
    # A backward stable solver errs by a modest multiple of u κ² norm(y).
    expect_close(got, true, 64 * U * 4**2 * np.linalg.norm(y), "mpmath")
    expect(np.array_equal(got == 0, true == 0), "exact zeros, in the same places", "mpmath")


def _problem(seed: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(seed)
    return conditioned(rng, 5, 3, 4), 8 * rng.standard_normal(5)


@check("regularization.prior", seed=seeds, sigma=_scales, tau=_scales, tries=6)
def lasso_fit_is_the_posterior_mode(seed: int, sigma: float, tau: float) -> None:
    """No step in one weight from `lasso` with penalty 2σ²/τ raises the Laplace posterior."""
    X, y = _problem(seed)
    penalty = float(evaluate(spec.LAPLACE_PENALTY, {spec.noise: sigma, spec.prior_scale: tau}))
    fit = reference.lasso(X, y, penalty, intercept=False).weights

    def gains(m: Any, X: Any, y: Any, w: Any) -> Any:
        # The step is far above the error of the fit. For a convex cost with a separable kink, a
        # point that no single weight can improve is the minimizer.
        points = w + m.array(1e-10 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]))
        cost = m.sum(((points @ X.T - y) / sigma) ** 2) / 2 + m.sum(m.abs(points)) / tau
        return cost[0] - cost[1:]

    expect(precisely(gains, X, y, fit) < 0, "a lower posterior on every side", "mpmath")


@check("regularization.l1-sparsity", z=reals(), threshold=_strengths)
def soft_threshold_is_the_derived_minimizer(z: float, threshold: float) -> None:
    """`soft_threshold` equals the derived minimizer, and is exactly 0 where that is."""
    true = float(spec.soft_threshold(sp.Rational(z), sp.Rational(threshold)))
    expect_close(reference.soft_threshold(z, threshold), true, 2 * U * abs(true), "symbolic")


@check("regularization.l1-sparsity", seed=seeds, penalty=_strengths, tries=10)
def lasso_has_exact_zeros(seed: int, penalty: float) -> None:
    """`lasso` finds the minimizer, and its zeros, that a search of all 27 sign patterns does."""
    X, y = _problem(seed)
    _expect_minimizer(reference.lasso(X, y, penalty, intercept=False).weights, X, y, penalty, 0)


@check("regularization.l1-vs-l2", seed=seeds, l1=_strengths, l2=_strengths, tries=8)
def elastic_net_is_the_minimizer(seed: int, l1: float, l2: float) -> None:
    """`elastic_net` finds the minimizer that a search of all 27 sign patterns does."""
    X, y = _problem(seed)
    _expect_minimizer(reference.elastic_net(X, y, l1, l2, intercept=False).weights, X, y, l1, l2)


@check("regularization.l1-vs-l2", z=reals(), l1=_strengths, l2=_strengths, tries=10)
def elastic_net_is_the_derived_minimizer(z: float, l1: float, l2: float) -> None:
    """With one weight, `elastic_net` equals the derived minimizer."""
    true = evaluate(spec.elastic_net_solution(sp.Rational(z)), {spec.l1: l1, spec.l2: l2})
    got = reference.elastic_net([[1]], [z], l1, l2, intercept=False).weights[0]
    # The threshold is subtracted from z, and a pull within 16 roundings of it counts as a tie.
    expect_close(got, true, 32 * U * abs(z), "symbolic")


@check("regularization.l1-vs-l2", w=st.integers(-64, 64), l1=st.integers(1, 64))
def penalties_cross(w: int, l1: int) -> None:
    """The L2 penalty exceeds the L1 penalty just when |w| > λ1/λ2. These integers are exact."""
    heavier = reference.l2_penalty([w], strength=2 * 3) > reference.l1_penalty([w], l1)
    expect(heavier == (abs(w) > Fraction(l1, 3)), "a crossing at λ1/λ2", "rational")
