"""The summed cross-entropy as a function of the scores, which have one example a column.

Row k of `codes` turns an example's scores into the logit of class k.
"""

import numpy as np

from reference._arrays import Array
from reference.operations.activations import softplus
from reference.operations.probabilities import cross_entropy


class TwoClasses:
    """One score, the log-odds of class 1."""

    def __init__(self, members: Array) -> None:
        self.members, self.codes = members, np.array([[0.0], [1.0]])
        self._signs = 2.0 * members - 1

    def loss(self, scores: Array) -> float:
        return float(softplus(-self._signs * scores).sum())

    def slopes(self, scores: Array) -> Array:
        """p - y, as ∓ the probability of the other class, so that it keeps its digits."""
        return np.asarray(-self._signs / (1 + np.exp(self._signs * scores)))

    def curvature_roots(self, scores: Array) -> Array:
        """R with one matrix for each example, whose R'R is the Hessian in its scores."""
        return np.asarray(0.5 / np.cosh(scores.T[:, None] / 2))


class ManyClasses:
    """One score fewer than there are classes. The codes are orthonormal and sum to 0 (Helmert's
    contrasts), which leaves the penalty as it is and removes the logits' free constant."""

    def __init__(self, members: Array) -> None:
        classes = int(members.max()) + 1
        codes = np.triu(np.ones((classes, classes - 1))) - np.eye(
            classes, classes - 1, -1
        ) * np.arange(1, classes)
        self.members, self.codes = members, codes / np.linalg.norm(codes, axis=0)
        self._own = members, np.arange(len(members))

    def loss(self, scores: Array) -> float:
        return float(cross_entropy(scores.T @ self.codes.T, self.members).sum())

    def slopes(self, scores: Array) -> Array:
        """For the example's own class, p - 1 is minus the sum of the other probabilities."""
        p = self._probabilities(scores)
        p[self._own] = 0
        p[self._own] = -p.sum(axis=0)
        return np.asarray(self.codes.T @ p)

    def curvature_roots(self, scores: Array) -> Array:
        """The Hessian is the covariance of the codes under p."""
        deviations = self.codes - self.codes[self.members, None] - self.slopes(scores).T[:, None]
        return np.asarray(np.sqrt(self._probabilities(scores)).T[..., None] * deviations)

    def _probabilities(self, scores: Array) -> Array:
        p = self.codes @ scores
        p -= p.max(axis=0)
        np.exp(p, out=p)
        return np.asarray(p / p.sum(axis=0))
