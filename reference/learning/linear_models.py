"""Linear and ridge regression with an intercept, the lasso and the elastic net."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    design_and_targets,
    example_rows,
    float_dtype,
    nonnegative,
    real_array,
    rounded,
)
from reference._summation import centered, column_exponents, times_power_of_two
from reference._wide import narrowed, widened
from reference.learning._active_set import ActiveSet
from reference.learning.regression import ridge

__all__ = [
    "LinearModel",
    "elastic_net",
    "lasso",
    "linear_regression",
    "soft_threshold",
]


@dataclass(frozen=True)
class LinearModel:
    """A fitted affine function of the features."""

    weights: Array
    intercept: Array

    def predict(self, X: ArrayLike) -> Array:
        """X weights + intercept, for X with one example a row."""
        examples = widened(example_rows(X, "X", len(self.weights)))
        w, b = real_array(self.weights, "weights"), real_array(self.intercept, "intercept")
        predictions = examples @ widened(w[:, None]) + widened(b)
        return narrowed(predictions[:, 0], float_dtype(X, self.weights))


def linear_regression(
    X: ArrayLike, y: ArrayLike, penalty: float = 0.0, *, intercept: bool = True
) -> LinearModel:
    """The w and b that minimize norm(Xw + b - y)² + penalty norm(w)². The intercept b is free.

    It has the accuracy of `ridge`, as the data are not centered, which would round them. Among
    many minimizers, it returns the one with the shortest w.

    >>> model = linear_regression([[0], [1], [2]], [1, 3, 5])
    >>> model.weights, float(model.intercept), model.predict([[10]])
    (array([2.]), 1.0, array([21.]))
    """
    dtype = float_dtype(X, y)
    X, y = design_and_targets(X, y)
    penalty = nonnegative(penalty, "penalty")
    if not intercept:
        return LinearModel(rounded(ridge(X, y, penalty), dtype), rounded(0.0, dtype))
    # A column this close to constant would pass for the intercept's. Its shift is exact.
    flat = X.max(axis=0) / 2 - X.min(axis=0) / 2 < 2.0**-26 * abs(X[0])
    offsets = np.where(flat, X[0], 0)
    w, b = _with_free_intercept(X - offsets, y, penalty)
    return LinearModel(rounded(w, dtype), rounded(b - offsets[flat] @ w[flat], dtype))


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

    An active-set method finds which weights are zero, and solves for the others by orthogonal
    factors. The zeros are exact, there is no tolerance to choose, and correlated columns do not
    slow it. With l2 = 0 and dependent columns, it returns a minimizer that uses independent ones.

    >>> elastic_net([[1, 0], [0, 1]], [3, 0.5], l1=2, l2=3, intercept=False).weights
    array([0.5, 0. ])
    """
    l1, l2 = nonnegative(l1, "l1"), nonnegative(l2, "l2")
    if l1 == 0:
        return linear_regression(X, y, l2, intercept=intercept)
    dtype = float_dtype(X, y)
    data = np.column_stack(design_and_targets(X, y))
    if intercept:
        data, means, units = centered(data)
    else:
        means, units = np.zeros(data.shape[1]), column_exponents(data)
        data = times_power_of_two(data, -units)
    if len(data) > data.shape[1]:
        data = np.asarray(np.linalg.qr(data, mode="r"))  # the same inner products, fewer rows
    sizes = units[:-1] + np.frexp(np.linalg.norm(data[:, :-1], axis=0))[1]
    if l2:
        sizes = np.maximum(sizes, np.frexp(np.sqrt(l2))[1])
    scaled, _ = ActiveSet(
        times_power_of_two(data[:, :-1], units[:-1] - sizes),
        data[:, -1],
        thresholds=times_power_of_two(l1, -1 - sizes - units[-1]),
        ridge=times_power_of_two(l2, -2 * sizes),
    ).solve()
    w = times_power_of_two(scaled, units[-1] - sizes)
    return LinearModel(rounded(w, dtype), rounded(means[-1] - means[:-1] @ w, dtype))


def _with_free_intercept(X: Array, y: Array, penalty: float) -> tuple[Array, Array]:
    """Append a constant column c so large that its weight, b/c, has no share in the norm."""
    largest = int(column_exponents(np.append(X, np.sqrt(penalty))))
    size = min(max(largest, 0) + 100, 1023)
    lift = max(size - int(column_exponents(y)) - 800, 0)  # keeps b/c from underflowing
    design = np.column_stack([X, np.full(len(X), 2.0**size)])
    solution = ridge(design, times_power_of_two(y, lift), penalty)
    w, last = solution[:-1], solution[-1]
    if size >= largest + 100:
        # That share moves w by at most norm(mean of X) |b|/c². A weight so small stands for 0.
        trace = times_power_of_two(abs(last), int(column_exponents(X.ravel())) + 1 - size)
        w = np.where(abs(w) <= np.sqrt(len(w)) * trace, 0.0, w)
    return times_power_of_two(w, -lift), times_power_of_two(last, size - lift)
