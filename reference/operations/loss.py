"""Regression losses beyond the squared error, and penalties on weights.

Each `NAME_vjp(upstream, *args)` is the gradient of sum(upstream * NAME(*args)).
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonempty, nonnegative, real_array, rounded
from reference._wide import Real, narrowed, plain, row_mean, row_sum, widened
from reference.operations._rows import (
    Axis,
    along_axis,
    paired_rows,
    same_shape,
    upstream_for,
    upstream_per_row,
)

__all__ = [
    "gaussian_nll",
    "gaussian_nll_vjp",
    "l1_penalty",
    "l1_penalty_vjp",
    "l2_penalty",
    "l2_penalty_vjp",
    "mean_absolute_error",
    "mean_absolute_error_vjp",
]


def gaussian_nll(mean: ArrayLike, targets: ArrayLike, variance: ArrayLike) -> Array:
    """-log N(target; mean, variance) = ((mean - target)²/variance + log(2π variance)) / 2.

    It is taken entry by entry, with the constant, and with no floor under the variance, which is
    one number or an array shaped like the mean.

    >>> gaussian_nll([0, 0], [0, 2], 1)
    array([0.91893853, 2.91893853])
    """
    residual, spread = _residual_and_variance(mean, targets, variance)
    misfit = plain(residual * residual / widened(spread) / 2)
    loss = misfit + (np.log(spread) + math.log(2 * math.pi)) / 2
    return rounded(loss, float_dtype(mean, targets, variance))


def gaussian_nll_vjp(
    upstream: ArrayLike, mean: ArrayLike, targets: ArrayLike, variance: ArrayLike
) -> tuple[Array, Array, Array]:
    """The gradients in the mean, the targets and the variance, each shaped like its argument.

    With r = mean - target and variance v, they are upstream times r/v, -r/v and (v - r²)/(2v²).

    >>> in_mean, _, in_variance = gaussian_nll_vjp(1, [0, 0], [0, 2], [1, 1])
    >>> in_mean, in_variance
    (array([ 0., -2.]), array([ 0.5, -1.5]))
    """
    residual, spread = _residual_and_variance(mean, targets, variance)
    w, v = widened(upstream_for(upstream, residual.shape)), widened(spread)
    in_mean = w * residual / v
    in_variance = w * (v - residual * residual) / (v * v * 2)
    if spread.ndim == 0:
        for _ in residual.shape:
            in_variance = row_sum(in_variance)[..., 0]
    dtype = float_dtype(upstream, mean, targets, variance)
    return narrowed(in_mean, dtype), narrowed(-in_mean, dtype), narrowed(in_variance, dtype)


@along_axis("a")
def mean_absolute_error(a: ArrayLike, b: ArrayLike, *, axis: Axis = -1) -> Array:
    """mean(|a - b|) over `axis`. The shapes must be equal.

    >>> print(mean_absolute_error([1, 2], [1, 5]))
    1.5
    """
    first, second = paired_rows(a, b)
    return narrowed(row_mean(abs(widened(first) - widened(second)))[..., 0], float_dtype(a, b))


@along_axis("a")
@np.errstate(over="ignore", under="ignore")
def mean_absolute_error_vjp(
    upstream: ArrayLike, a: ArrayLike, b: ArrayLike, *, axis: Axis = -1
) -> tuple[Array, Array]:
    """upstream · sign(a - b) / n and its negative, the gradients in a and in b; 0 where a = b.

    >>> mean_absolute_error_vjp(1, [2, 2], [1, 5])
    (array([ 0.5, -0.5]), array([-0.5,  0.5]))
    """
    first, second = paired_rows(a, b)
    in_a = upstream_per_row(upstream, first) / first.shape[-1] * np.sign(first - second)
    dtype = float_dtype(upstream, a, b)
    return rounded(in_a, dtype), rounded(-in_a, dtype)


def l1_penalty(weights: ArrayLike, strength: float = 1.0) -> Array:
    """strength · Σ |w|, over all entries of an array of any shape.

    >>> print(l1_penalty([[1, -2], [0, 3]], 0.5))
    3.0
    """
    w = widened(nonempty(weights, "weights").ravel())
    return narrowed(_strength(strength) * row_sum(abs(w))[0], float_dtype(weights))


def l1_penalty_vjp(upstream: ArrayLike, weights: ArrayLike, strength: float = 1.0) -> Array:
    """upstream · strength · sign(w), with the subgradient 0 at w = 0.

    >>> l1_penalty_vjp(1, [3, -2, 0], 0.5)
    array([ 0.5, -0.5,  0. ])
    """
    factor = widened(upstream_for(upstream, ())) * _strength(strength)
    return narrowed(factor * np.sign(nonempty(weights, "weights")), float_dtype(upstream, weights))


def l2_penalty(weights: ArrayLike, strength: float = 1.0) -> Array:
    """(strength / 2) · Σ w², over all entries. The half makes `strength` the weight decay.

    >>> print(l2_penalty([3, 4], 0.5))
    6.25
    """
    w = widened(nonempty(weights, "weights").ravel())
    return narrowed(_strength(strength) * row_sum(w * w)[0] / 2, float_dtype(weights))


def l2_penalty_vjp(upstream: ArrayLike, weights: ArrayLike, strength: float = 1.0) -> Array:
    """upstream · strength · w.

    >>> l2_penalty_vjp(1, [3, 4], 0.5)
    array([1.5, 2. ])
    """
    factor = widened(upstream_for(upstream, ())) * _strength(strength)
    return narrowed(factor * widened(nonempty(weights, "weights")), float_dtype(upstream, weights))


def _strength(strength: float) -> Real:
    return widened(nonnegative(strength, "strength"))


def _residual_and_variance(
    mean: ArrayLike, targets: ArrayLike, variance: ArrayLike
) -> tuple[Real, Array]:
    mean, targets = real_array(mean, "mean"), real_array(targets, "targets")
    variance = real_array(variance, "variance")
    same_shape(mean=mean, targets=targets)
    if variance.ndim > 0:
        same_shape(mean=mean, variance=variance)
    if (variance <= 0).any():
        raise ValueError("variance must be positive")
    return widened(mean) - widened(targets), variance
