"""Logistic regression, and the test for data on which it has no solution."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import (
    Array,
    design_and_targets,
    float_dtype,
    nonnegative,
    real_array,
    rounded,
)
from reference._probabilities import binary
from reference._summation import column_exponents, times_power_of_two
from reference._wide import narrowed, plain, row_sum, widened
from reference.learning._active_set import ActiveSet
from reference.learning.linear_models import LinearModel
from reference.operations.activations import sigmoid, softplus

__all__ = ["LogisticModel", "SeparableDataError", "logistic_gradient", "logistic_regression"]

_EPS = 2.0**-52
_RANK_CUTOFF = 2.0**-46  # a singular value this far below the largest may be rounding alone
_USUAL_STEPS = 100
_MOST_STEPS = 1000  # a step adds about 1 to a growing margin, and e^-margin underflows at 745


class SeparableDataError(ValueError):
    """The likelihood keeps rising as the parameters grow, so it has no maximum."""


@dataclass(frozen=True)
class LogisticModel:
    """A fitted two-class model whose log-odds are affine in the features."""

    weights: Array
    intercept: Array

    def scores(self, X: ArrayLike) -> Array:
        """The log-odds of class 1, X weights + intercept."""
        return LinearModel(self.weights, self.intercept).predict(X)

    def probabilities(self, X: ArrayLike) -> Array:
        """The probability of class 1, for each row of X."""
        return sigmoid(self.scores(X))

    def predict(self, X: ArrayLike) -> Array:
        """The likelier class, 0 or 1; 0 on the boundary."""
        return (self.scores(X) > 0).astype(np.int64)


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
    """The w and b that minimize the summed Bernoulli loss of sigmoid(Xw + b), + penalty norm(w)².

    y holds zeros and ones. Newton's method runs until the gradient is down to its own rounding.
    With no penalty and dependent columns there are many minimizers, and one is returned.

    Without a penalty there is no minimizer if a hyperplane has no example on its wrong side and
    some off it. A separate test decides that, and `SeparableDataError` reports it.

    >>> model = logistic_regression([[0], [0], [1], [1], [1], [1]], [0, 1, 0, 1, 1, 1])
    >>> model.probabilities([[0], [1]]).round(12)
    array([0.5 , 0.75])
    """
    dtype = float_dtype(X, y)
    X, y = design_and_targets(X, y)
    signs, penalty = 2 * binary(y, "y") - 1, nonnegative(penalty, "penalty")
    if intercept and (y == y[0]).all():
        raise SeparableDataError("y holds only one class, so the best intercept is infinite")
    units = column_exponents(X)
    if penalty:
        units = np.maximum(units, np.frexp(np.sqrt(penalty))[1])
    design = times_power_of_two(X, -units)
    # The median removes an offset, and unlike the mean it is not carried off by an outlier.
    center = np.median(design, axis=0) * intercept
    design -= center
    roots = times_power_of_two(np.sqrt(penalty), -units)
    span = None
    if penalty and X.shape[1] > len(X):  # the weights lie in the span of the rows
        design, span = _in_row_span(times_power_of_two(design, units - units.max()))
        roots = np.full(len(X), roots.min())
    signed = np.column_stack([design, np.full(len(X), float(intercept))]) * signs[:, None]
    if not penalty and _separable(signed):
        raise SeparableDataError(
            "the classes in y are linearly separable in X, perhaps with examples on the boundary,"
            " so the best weights are infinite. Pass a positive penalty"
        )
    parameters, used = np.zeros(signed.shape[1]), signed.any(axis=0)
    if used.any():
        parameters[used] = _newton(signed[:, used], np.append(roots, 0)[used])
    if span is None:
        w = times_power_of_two(parameters[:-1], -units)
    else:
        w = times_power_of_two(span @ parameters[:-1], -units.max())
    offset = parameters[-1] - times_power_of_two(center, units) @ w if intercept else 0.0
    return LogisticModel(rounded(w, dtype), rounded(offset, dtype))


def _in_row_span(X: Array) -> tuple[Array, Array]:
    """(L, Q) with X = LQ' and Q'Q = I. Large columns go first, so small ones keep their digits."""
    order = np.argsort(-abs(X).max(axis=0))
    Q, R = np.linalg.qr(X.T[order])
    return R.T, Q[np.argsort(order)]


def _separable(Z: Array) -> bool:
    """Whether Zd ≥ 0 and Zd ≠ 0 for some d.

    By Stiemke's alternative, it is so unless Z'a = 0 for some a ≥ 1. Take the columns of Z to be
    orthonormal. Then the least norm(Z'a) is either 0 or at least 1, because a unit d gives
    d'Z'a ≥ Σ (Zd)_i ≥ norm(Zd) = 1. So nonnegative least squares decides with a wide margin.
    """
    Z = Z[Z.any(axis=1)][:, Z.any(axis=0)]
    if not Z.size:
        return False
    # Scaling rows and columns changes nothing in theory, and keeps outliers from hiding the rest.
    powers = np.frexp(Z)[1]
    powers -= np.nanmedian(np.where(Z != 0, powers, np.nan), axis=0).astype(powers.dtype)
    powers -= powers.max(axis=1, keepdims=True, where=Z != 0, initial=-(2**12))
    Z = times_power_of_two(np.frexp(Z)[0], powers)
    Z = times_power_of_two(Z, -column_exponents(Z))
    whitening = _whitening(Z)
    condition = np.linalg.cond(whitening)
    A = (Z @ whitening).T
    unused = np.zeros(len(Z))
    _, residual = ActiveSet(
        A / np.linalg.norm(A, axis=0),
        -A.sum(axis=1),
        thresholds=unused,
        ridge=unused,
        nonnegative=True,
        slack=min(_RANK_CUTOFF * condition, 2.0**-10),
    ).solve()
    return bool(np.linalg.norm(residual) > 1 / 2)


def _whitening(A: Array) -> Array:
    """M such that AM is an orthonormal basis of A's numerical range. MM' then inverts A'A."""
    gram = A.T @ A
    eigenvalues = np.linalg.eigvalsh(gram)
    if eigenvalues[0] > 2.0**-20 * eigenvalues[-1]:
        return np.linalg.inv(np.linalg.cholesky(gram).T)
    # Forming A'A squared a large condition number, so factor A itself.
    _, singular, directions = np.linalg.svd(np.linalg.qr(A, mode="r"), full_matrices=False)
    kept = singular > _RANK_CUTOFF * singular[0]
    return np.asarray(directions[kept].T / singular[kept])


def _newton(Z: Array, roots: Array) -> Array:
    """The θ that minimizes Σ softplus(-Zθ) + norm(roots θ)²."""

    def loss(theta: Array) -> float:
        return float(softplus(-Z @ theta).sum() + np.sum((roots * theta) ** 2))

    theta, sizes = np.zeros(Z.shape[1]), abs(Z)
    rounding = (8 + np.sqrt(len(Z))) * _EPS
    for steps in range(_MOST_STEPS):
        margins, margin_errors = Z @ theta, rounding * (sizes @ abs(theta))
        misses = sigmoid(-margins)
        if misses.max() < 2.0**-900:
            break
        curvatures, decay = misses * sigmoid(margins), 2 * roots * (roots * theta)
        gradient = decay - misses @ Z
        # The Hessian is A'A.
        A = np.vstack([np.sqrt(curvatures)[:, None] * Z, np.diag(np.sqrt(2) * roots)])
        units = column_exponents(A)
        M = times_power_of_two(_whitening(times_power_of_two(A, -units)), -units[:, None])
        step = -M @ (gradient @ M)
        moves = abs(Z @ step)
        noise = (rounding * misses + curvatures * margin_errors) @ sizes + rounding * abs(decay)
        idle = rounding + margin_errors
        if steps >= _USUAL_STEPS:  # noise in one weight's gradient may keep moving the others
            idle = idle + abs(Z @ M @ M.T) @ noise
        if (abs(gradient) <= noise).all() or (moves <= idle).all():
            return np.asarray(theta + step if moves.max() <= 1 else theta)
        # A step that moves no margin by more than 1 changes each curvature by less than a factor
        # e, so it lowers the loss even where rounding would hide that.
        length, before = 1.0, loss(theta)
        while (
            length * moves.max() > 1
            and loss(theta + length * step) > before + length * (gradient @ step) / 4
        ):
            length /= 2
        theta = theta + length * step
    raise SeparableDataError(
        "the weights keep growing: the data are separable or nearly so, and penalty is too small"
    )
