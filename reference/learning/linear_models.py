"""Linear and ridge regression with an intercept, the lasso and the elastic net."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    design_and_target_columns,
    example_rows,
    float_dtype,
    nonnegative,
    real_array,
    rounded,
)
from reference._features import HasFeatures, aligned, feature_names, with_features
from reference._wide import narrowed, widened
from reference.learning._dependence import rounded_dependence
from reference.learning._intercept import affine_minimizers
from reference.learning._sparse_fit import sparse_minimizers

__all__ = [
    "LinearModel",
    "elastic_net",
    "lasso",
    "linear_regression",
    "soft_threshold",
]


@dataclass(frozen=True)
class LinearModel(HasFeatures):
    """A fitted affine function of the features. With several targets, `weights` has a column and
    `intercept` an entry for each."""

    weights: Array
    intercept: Array

    def predict(self, X: ArrayLike) -> Array:
        """X weights + intercept, for X with one example a row."""
        examples = widened(example_rows(aligned(X, self), "X", len(self.weights)))
        w, b = real_array(self.weights, "weights"), real_array(self.intercept, "intercept")
        predictions = examples @ widened(w.reshape(len(w), -1)) + widened(b)
        return narrowed(predictions, float_dtype(X, self.weights)).reshape(-1, *w.shape[1:])


def linear_regression(
    X: ArrayLike, y: ArrayLike, penalty: float = 0.0, *, intercept: bool = True
) -> LinearModel:
    """The w and b that minimize norm(Xw + b - y)² + penalty norm(w)². The intercept b is free.

    It has the accuracy of `ridge`, as the data are not centered, which would round them. Among
    many minimizers, it returns the one with the shortest w; columns that are dependent but for
    rounding to their dtype count as dependent. y may have a column for each of several targets.

    >>> model = linear_regression([[0], [1], [2]], [1, 3, 5])
    >>> model.weights, float(model.intercept), model.predict([[10]])
    (array([2.]), 1.0, array([21.]))
    """
    design, targets, each = design_and_target_columns(X, y)
    penalty = nonnegative(penalty, "penalty")
    if not penalty and (dependence := rounded_dependence(design, X, intercept=intercept)):
        W, b = affine_minimizers(design[:, dependence.kept], targets, 0.0, intercept)
        W, shift = dependence.shortest(W)
        return _model(W, b + shift, each, X, y)
    return _model(*affine_minimizers(design, targets, penalty, intercept), each, X, y)


def soft_threshold(z: ArrayLike, threshold: float) -> Array:
    """Each entry moved toward 0 by `threshold`, stopping there: sign(z) max(|z| - threshold, 0).

    It minimizes (w - z)²/2 + threshold |w|, which makes it the proximal step of an L1 penalty.

    >>> soft_threshold([-3, 0.5, 2], 1)
    array([-2.,  0.,  1.])
    """
    values, threshold = real_array(z, "z"), nonnegative(threshold, "threshold")
    return rounded(values - np.clip(values, -threshold, threshold), float_dtype(z))


def lasso(X: ArrayLike, y: ArrayLike, penalty: float, *, intercept: bool = True) -> LinearModel:
    """The w and b that minimize norm(Xw + b - y)² + penalty Σ |w_j|. See `elastic_net`.

    >>> lasso([[1, 0], [0, 1]], [3, 0.5], penalty=2, intercept=False).weights
    array([2., 0.])
    """
    return elastic_net(X, y, nonnegative(penalty, "penalty"), 0.0, intercept=intercept)


def elastic_net(
    X: ArrayLike, y: ArrayLike, l1: float, l2: float, *, intercept: bool = True
) -> LinearModel:
    """The w and b that minimize norm(Xw + b - y)² + l1 Σ |w_j| + l2 norm(w)².

    Once it is known which weights are zero and what signs the others have, they solve a linear
    system, and an active-set method finds those. So the zeros are exact, and there is no tolerance
    to choose. With l2 = 0 and dependent columns, it returns a minimizer that uses independent ones.
    If y has a column for each of several targets, each is fitted on its own.

    >>> elastic_net([[1, 0], [0, 1]], [3, 0.5], l1=2, l2=3, intercept=False).weights
    array([0.5, 0. ])
    """
    l1, l2 = nonnegative(l1, "l1"), nonnegative(l2, "l2")
    if l1 == 0:
        return linear_regression(X, y, l2, intercept=intercept)
    design, targets, each = design_and_target_columns(X, y)
    return _model(*sparse_minimizers(design, targets, l1, l2, intercept), each, X, y)


def _model(W: Array, b: Array, each: tuple[int, ...], X: ArrayLike, y: ArrayLike) -> LinearModel:
    """With the shapes, dtype and names of the caller's data."""
    dtype = float_dtype(X, y)
    model = LinearModel(rounded(W.reshape(-1, *each), dtype), rounded(b.reshape(each), dtype))
    return with_features(model, feature_names(X))
