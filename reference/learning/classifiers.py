"""Naive Bayes classifiers, and accuracy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    count,
    example_rows,
    float_dtype,
    nonempty,
    nonnegative,
    rounded,
)
from reference._features import (
    HasFeatures,
    aligned,
    feature_names,
    with_features,
)
from reference._probabilities import class_labels, classes_of
from reference._summation import centered, column_sums, times_power_of_two
from reference.operations.probabilities import log_softmax, softmax

__all__ = [
    "CategoricalNaiveBayes",
    "GaussianNaiveBayes",
    "categorical_naive_bayes",
    "classification_accuracy",
    "gaussian_naive_bayes",
]

_MOST_CATEGORIES = 2**20


@dataclass(frozen=True)
class _NaiveBayes(HasFeatures, ABC):
    classes: Array
    """The distinct labels, sorted or as an ordered categorical has them. Every other axis over
    classes has this order."""
    prior: Array

    def probabilities(self, X: ArrayLike) -> Array:
        """p(class | x), with a row for each row of X and a column for each class."""
        return rounded(softmax(self._scores(X)), float_dtype(X))

    def log_probabilities(self, X: ArrayLike) -> Array:
        return rounded(log_softmax(self._scores(X)), float_dtype(X))

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest label for each row of X; the first of them on a tie."""
        return np.asarray(self.classes[np.argmax(self._scores(X), axis=1)])

    def _scores(self, X: ArrayLike) -> Array:
        scores = np.log(self.prior)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            for term in self._log_likelihoods(aligned(X, self)):
                # A feature that is far out for every class would otherwise drown the others.
                scores = scores + (term - term.max(axis=1, keepdims=True))
        possible = (scores > -np.inf).any(axis=1)
        if not possible.all():
            raise ValueError(f"row {np.argmin(possible)} of X has probability 0 in every class")
        return np.asarray(scores)

    @abstractmethod
    def _log_likelihoods(self, X: ArrayLike) -> Iterator[Array]:
        """For each feature, its log-likelihood in each row and class, up to a constant."""


@dataclass(frozen=True)
class CategoricalNaiveBayes(_NaiveBayes):
    """A fitted naive Bayes classifier for features with integer codes."""

    tables: tuple[Array, ...]
    """tables[i][c, v] is the probability that feature i has the value v in class c."""

    def _log_likelihoods(self, X: ArrayLike) -> Iterator[Array]:
        codes = _codes(
            example_rows(X, "X", len(self.tables)), [table.shape[1] for table in self.tables]
        )
        return (np.log(table.T[code]) for table, code in zip(self.tables, codes.T, strict=True))


@dataclass(frozen=True)
class GaussianNaiveBayes(_NaiveBayes):
    """A fitted naive Bayes classifier whose features are Gaussian within each class."""

    means: Array
    """One row a class, and one column a feature."""
    standard_deviations: Array

    def _log_likelihoods(self, X: ArrayLike) -> Iterator[Array]:
        features = example_rows(X, "X", self.means.shape[1]).T
        for x, mean, spread in zip(features, self.means.T, self.standard_deviations.T, strict=True):
            yield -(((x[:, None] - mean) / spread) ** 2) / 2 - np.log(spread / spread.min())


def categorical_naive_bayes(
    X: ArrayLike,
    labels: ArrayLike,
    smoothing: float = 1.0,
    *,
    categories: int | Sequence[int] | None = None,
) -> CategoricalNaiveBayes:
    """Fit p(y | x) ∝ p(y) Π p(x_i | y), for features that take the values 0, 1, 2, ...

    p(y) is the frequency of the class. p(x_i | y) is the frequency within it, after `smoothing` is
    added to every count. `categories` is how many values a feature can take, at most 2^20: one
    number for all, or one for each. By default it is one more than the feature's largest in X.
    Products are summed as logs, so none underflows.

    >>> model = categorical_naive_bayes([[0], [0], [1], [1]], ["a", "a", "a", "b"], smoothing=0)
    >>> model.probabilities([[0], [1]])
    array([[1. , 0. ],
           [0.5, 0.5]])
    """
    features, X = feature_names(X), nonempty(X, "X", ndim=2)
    classes, members = classes_of(labels, "labels", len(X))
    smoothing = nonnegative(smoothing, "smoothing")
    if categories is None:
        sizes = _codes(X, [_MOST_CATEGORIES] * X.shape[1]).max(axis=0) + 1
    else:
        listed = categories if np.iterable(categories) else [categories] * X.shape[1]
        sizes = np.array([count(size, "each entry of categories") for size in listed])
    if len(sizes) != X.shape[1] or sizes.max() > _MOST_CATEGORIES:
        raise ValueError(f"categories must have {X.shape[1]} entries, each at most 2^20")
    tables = []
    for code, size in zip(_codes(X, sizes).T, sizes, strict=True):
        counts = np.bincount(members * size + code, minlength=len(classes) * size)
        smoothed = (counts.reshape(-1, size) + smoothing) / _MOST_CATEGORIES  # cannot overflow
        tables.append(smoothed / smoothed.sum(axis=1, keepdims=True))
    model = CategoricalNaiveBayes(classes, np.bincount(members) / len(X), tuple(tables))
    return with_features(model, features)


def gaussian_naive_bayes(
    X: ArrayLike, labels: ArrayLike, added_variance: float = 0.0
) -> GaussianNaiveBayes:
    """Fit p(y | x) ∝ p(y) Π p(x_i | y), with a Gaussian for each feature in each class.

    The estimates are those of maximum likelihood, and then each variance gets `added_variance`.
    Without it, a feature that is constant within a class is an error.

    >>> model = gaussian_naive_bayes([[0], [2], [10], [12]], ["low", "low", "high", "high"])
    >>> model.predict([[3], [9]]).tolist()
    ['low', 'high']
    """
    features, X = feature_names(X), nonempty(X, "X", ndim=2)
    classes, members = classes_of(labels, "labels", len(X))
    added = np.sqrt(nonnegative(added_variance, "added_variance"))
    means, spreads = np.empty((2, len(classes), X.shape[1]))
    for c, label in enumerate(classes):
        deviations, means[c], units = centered(X[members == c])
        spread = times_power_of_two(np.sqrt(column_sums(deviations**2) / len(deviations)), units)
        spreads[c] = np.hypot(spread, added)
        if not spreads[c].all():
            raise ValueError(
                f"column {np.argmin(spreads[c])} of X is constant in class {label}."
                " Pass a positive added_variance"
            )
    model = GaussianNaiveBayes(classes, np.bincount(members) / len(X), means, spreads)
    return with_features(model, features)


def classification_accuracy(predicted: ArrayLike, labels: ArrayLike) -> float:
    """The fraction of predicted labels that are right.

    >>> classification_accuracy(["a", "b", "b", "b"], ["a", "b", "a", "b"])
    0.75
    """
    predicted, labels = class_labels(predicted, "predicted"), class_labels(labels, "labels")
    if len(predicted) != len(labels):
        raise ValueError(f"predicted has {len(predicted)} entries, but labels has {len(labels)}")
    if isinstance(predicted[0], str) != isinstance(labels[0], str):
        raise ValueError("predicted and labels must both hold strings, or both hold numbers")
    return float(np.mean(predicted == labels))


def _codes(X: Array, sizes: Sequence[int] | Array) -> Array:
    wrong = np.argwhere((X < 0) | (np.asarray(sizes) <= X) | (X % 1 != 0))
    if len(wrong):
        row, column = wrong[0]
        raise ValueError(
            f"column {column} of X must hold category numbers from 0 to {sizes[column] - 1},"
            f" but holds {X[row, column]}"
        )
    return X.astype(np.intp)
