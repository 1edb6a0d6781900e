"""Logistic regression, and the test for data on which it has no solution."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    design_and_targets,
    float_dtype,
    nonempty,
    nonnegative,
    real_array,
    rounded,
)
from reference._features import HasFeatures, aligned, feature_names, with_features
from reference._probabilities import binary, classes_of, declared_order
from reference._wide import narrowed, plain, row_sum, widened
from reference.learning._dependence import rounded_dependence
from reference.learning._logistic_fit import logistic_minimizer
from reference.learning._separability import SeparableDataError
from reference.learning.linear_models import LinearModel
from reference.operations.activations import sigmoid
from reference.operations.probabilities import softmax

__all__ = ["LogisticModel", "SeparableDataError", "logistic_gradient", "logistic_regression"]


@dataclass(frozen=True)
class LogisticModel(HasFeatures):
    """A fitted classifier whose log-odds are affine in the features.

    With two `classes`, `weights` is a vector for the second against the first. With more, it has a
    column for each class, and `intercept` an entry.
    """

    weights: Array
    intercept: Array
    classes: Array = field(default_factory=lambda: np.arange(2))

    def scores(self, X: ArrayLike) -> Array:
        """X weights + intercept: the log-odds of the second class, or the logit of every class."""
        return LinearModel(self.weights, self.intercept).predict(aligned(X, self))

    def probabilities(self, X: ArrayLike) -> Array:
        """For each row of X, the probability of the second of two classes, or of each of more."""
        scores = self.scores(X)
        return sigmoid(scores) if scores.ndim == 1 else softmax(scores)

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest class for each row of X; the first of them on a tie."""
        scores = self.scores(X)
        return self.classes[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]


def logistic_gradient(X: ArrayLike, y: ArrayLike, w: ArrayLike) -> Array:
    """X'(p - y) with p = sigmoid(Xw): the gradient in w of the summed Bernoulli loss.

    For y = 1 the factor is taken as -sigmoid(-score), so a confident example keeps its digits.

    >>> logistic_gradient([[1, 0], [1, 2]], [0, 1], [0, 0])
    array([ 0., -1.])
    """
    dtype = float_dtype(X, y, w)
    X, y = design_and_targets(X, y)
    signs, w = 2 * binary(y, "y") - 1, real_array(w, "w", ndim=1)
    if len(w) != X.shape[1]:
        raise ValueError(f"w has {len(w)} entries, but X has {X.shape[1]} columns")
    scores = plain(widened(X) @ widened(w[:, None]))[:, 0]
    slopes = -signs * sigmoid(-signs * scores)
    return narrowed(row_sum(widened(X.T) * widened(slopes))[:, 0], dtype)


def logistic_regression(
    X: ArrayLike, y: ArrayLike, penalty: float = 0.0, *, intercept: bool = True
) -> LogisticModel:
    """The w and b that minimize the summed cross-entropy of the labels y, + penalty norm(w)².

    For two classes, the probability of the second is sigmoid(Xw + b). For more, the probabilities
    are softmax(Xw + b), and the weights and intercepts sum to 0 over the classes. Labels are whole
    numbers or strings. The fit goes on until the gradient is down to its own rounding. With no
    penalty and dependent columns there are many minimizers, and one is returned.

    Without a penalty there is no minimizer if some weights put no example on the wrong side of a
    boundary, and some off it. `SeparableDataError` reports that.

    >>> model = logistic_regression([[0], [0], [1], [1], [1], [1]], [0, 1, 0, 1, 1, 1])
    >>> model.probabilities([[0], [1]]).round(12)
    array([0.5 , 0.75])
    """
    design, penalty = nonempty(X, "X", ndim=2), nonnegative(penalty, "penalty")
    classes, members = _classes(y, len(design))
    if len(classes) == 1 or (intercept and (members == members[0]).all()):
        raise SeparableDataError("y holds only one class, so the best intercept is infinite")
    if not penalty and (dependence := rounded_dependence(design, X, intercept=intercept)):
        W, b = logistic_minimizer(design[:, dependence.kept], members, 0.0, intercept)
        W, shift = dependence.shortest(W)
        b = b + shift
    else:
        W, b = logistic_minimizer(design, members, penalty, intercept)
    W, b = (W[:, 0], b[0]) if len(classes) == 2 else (W, b)
    dtype = float_dtype(X, y)
    model = LogisticModel(rounded(W, dtype), rounded(b, dtype), classes)
    return with_features(model, feature_names(X))


def _classes(y: ArrayLike, examples: int) -> tuple[Array, Array]:
    """Zeros and ones of any dtype are the classes 0 and 1, even if only one of them occurs."""
    classes, members = classes_of(y, "y", examples)
    if isinstance(classes[0], str) or declared_order(y):
        return classes, members
    numbers = real_array(classes, "y")
    if (numbers % 1).any():
        raise ValueError(f"y must hold classes, but holds {numbers[numbers % 1 != 0][0]}")
    if np.isin(numbers, (0, 1)).all():
        return np.arange(2), numbers.astype(np.intp)[members]
    return classes, members
