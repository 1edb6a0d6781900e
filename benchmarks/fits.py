"""The lasso and logistic regression against scikit-learn, solved to the same accuracy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import Lasso, LogisticRegression

import reference
from benchmarks.timing import Comparison, compare

SHAPES = ((1000, 20), (10_000, 100), (100_000, 50), (5000, 500), (1000, 1000), (200, 2000))
TOLERANCE = 1e-12
AGREEMENT = 1e-9
"""A peer counts only if its weights are this near ours. L-BFGS stops short of it."""


def against_the_fastest(work: str, ours: Callable[[], Any], peers: dict[str, Any]) -> Comparison:
    weights = ours().weights
    results = [
        compare(work, ours, name, fit, target=2, repeats=3)
        for name, fit in peers.items()
        if abs(fit().coef_.T.reshape(weights.shape) - weights).max() <= AGREEMENT
    ]
    return min(results, key=lambda result: result.peer_seconds)


def logistic(X: np.ndarray, labels: np.ndarray) -> Comparison:
    peers = {
        f"LogisticRegression, {solver}": partial(
            LogisticRegression(solver=solver, tol=TOLERANCE, max_iter=1000).fit, X, labels
        )
        for solver in ("lbfgs", "newton-cg", "newton-cholesky")
    }
    work = f"logistic_regression, {len(X):,} x {X.shape[1]:,}, {labels.max() + 1} classes"
    return against_the_fastest(work, partial(reference.logistic_regression, X, labels, 0.5), peers)


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    for rows, columns in SHAPES:
        # Independent features are the best case of the peer's coordinate descent.
        X, used = rng.standard_normal((rows, columns)), min(rows, columns) // 5
        signal = X[:, :used] @ rng.standard_normal(used)
        y = signal + rng.standard_normal(rows)
        for fraction in (0.3, 0.03):  # of the penalty that makes every weight zero
            penalty = 2 * fraction * abs((y - y.mean()) @ X).max()
            ours = partial(reference.lasso, X, y, penalty)
            peer = Lasso(penalty / 2 / rows, tol=TOLERANCE, max_iter=10**5)
            work = f"lasso, {rows:,} x {columns:,}, {np.count_nonzero(ours().weights)} weights"
            yield against_the_fastest(work, ours, {"Lasso": partial(peer.fit, X, y)})
        yield logistic(X, 1 * (2 * signal / used**0.5 + rng.logistic(size=rows) > 0))
    X = rng.standard_normal((5000, 50))
    yield logistic(X, np.argmax(X[:, :10] + rng.gumbel(size=(5000, 10)), axis=1))
