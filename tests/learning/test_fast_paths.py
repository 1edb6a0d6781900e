"""Each fast solver against the slow one behind it, on problems large or hard enough to differ."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from reference.learning import _logistic_fit, _normal_equations, _sparse_fit
from reference.learning._certified import CertifiedSolver
from verify.suite.inputs import conditioned

pytestmark = pytest.mark.filterwarnings("error")


def exact(X, y, penalty):
    solve = _normal_equations._tall if len(X) >= X.shape[1] else _normal_equations._wide
    return solve(X, y, penalty)


@pytest.mark.parametrize("shape", [(20_000, 4), (1500, 70), (70, 70), (12, 6000), (3, 2)])
@pytest.mark.parametrize("penalty", [0, 0.3])
def test_ordinary_problems_are_certified(shape, penalty):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape) + 1, rng.standard_normal(shape[0])
    assert_array_equal(CertifiedSolver(X, penalty).solve(y), exact(X, y, penalty))


@pytest.mark.parametrize("seed", range(150))
def test_a_certified_answer_is_the_exact_one(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 9)
    X = conditioned(rng, n + rng.choice([0, 3, 900]), n, 10 ** rng.uniform(0, 13))
    X = np.ldexp(X, rng.integers(-40, 40, n) * (seed % 3 == 0))
    X = X.T if seed % 2 else X
    w = rng.standard_normal(X.shape[1]) * 10.0 ** -rng.choice([0, 0, 8, 30], X.shape[1])
    y = X @ w + rng.choice([0, 1e-9, 1, 1e6]) * rng.standard_normal(len(X))
    penalty = rng.choice([0, 0, 1e-20, 2.7])
    with np.errstate(under="ignore"):
        got = CertifiedSolver(X, penalty).solve(y)
    assert got is None or np.array_equal(got, exact(X, y, penalty))


@pytest.mark.parametrize("nudge", [-(2.0**-200), 0, 2.0**-200, 2.0**-70])
def test_a_near_tie_is_not_guessed(nudge):
    """The mean lies halfway between two floats, but for the nudge."""
    X, y = np.ones((4, 1)), np.array([2, 2, 2.0**-51, nudge])
    got = CertifiedSolver(X, 0).solve(y)
    assert got == 1 + 2.0**-52 if nudge > 2.0**-100 else got is None


@pytest.mark.parametrize("shape", [(600, 300), (60, 400), (200, 200)])
@pytest.mark.parametrize(("fraction", "l2"), [(0.3, 0), (0.02, 0), (0.02, 5)])
def test_block_pivoting_finds_the_active_set(shape, fraction, l2, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape) + 0.5 * rng.standard_normal((shape[0], 1))
    y = X[:, :30] @ rng.standard_normal(30) + rng.standard_normal(len(X))
    l1 = 2 * fraction * abs((y - y.mean()) @ X).max()
    with monkeypatch.context() as patch:
        patch.setattr(_sparse_fit, "ActiveSet", None)
        fast = reference.elastic_net(X, y, l1, l2).weights
    monkeypatch.setattr(_sparse_fit, "pivoted_minimizer", lambda *_: None)
    slow = reference.elastic_net(X, y, l1, l2).weights
    assert_array_equal(fast == 0, slow == 0)
    assert_allclose(fast, slow, 0, 1e-12)  # u κ², for columns in use with κ below 100


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("shape", "penalty"), [((900, 40), 0), ((900, 40), 1), ((40, 90), 1)])
def test_quasi_newton_ends_where_newton_does(shape, penalty, classes, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape) * rng.uniform(0.5, 2, shape[1]) + 3
    y = np.argmax(X[:, :classes] + 2 * rng.gumbel(size=(len(X), classes)), axis=1)
    fast = reference.logistic_regression(X, y, penalty)
    monkeypatch.setattr(_logistic_fit._Problem, "quasi_newton", lambda self: (self.origin, False))
    slow = reference.logistic_regression(X, y, penalty)
    # Gradients within 1e-15 of their terms, and Hessians with a condition number below 1e3.
    assert_allclose(fast.weights, slow.weights, 0, 1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_one_separating_feature_among_many_is_found(classes):
    """The gradient vanishes to rounding as one weight grows, which must not pass for a fit."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((300, 35)), rng.integers(classes, size=300)
    reference.logistic_regression(X, y)
    X[:, 0] = (y == 1) & (rng.random(300) < 0.05)
    with pytest.raises(reference.SeparableDataError):
        reference.logistic_regression(X, y)
