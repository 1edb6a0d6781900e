"""Sums of squares along an axis: variance, norms, normalization and the squared error.

No square overflows or underflows, as extreme inputs are carried with a separate exponent. Each
`NAME_vjp(upstream, *args)` is the gradient of sum(upstream * NAME(*args)).
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonnegative, positive, rounded, with_shape
from reference._wide import (
    Real,
    is_top,
    narrowed,
    plain,
    row_mean,
    row_sum,
    sqrt,
    summed_to,
    where,
    widened,
)
from reference.operations._rows import (
    Axis,
    along_axis,
    paired_rows,
    rows,
    upstream_for,
    upstream_per_row,
)

__all__ = [
    "clip_by_norm",
    "clip_by_norm_vjp",
    "l2_norm",
    "l2_norm_vjp",
    "layer_norm",
    "layer_norm_vjp",
    "mean_squared_error",
    "mean_squared_error_vjp",
    "rms_norm",
    "rms_norm_vjp",
    "variance",
    "variance_vjp",
]


@along_axis("x")
def variance(x: ArrayLike, *, axis: Axis = -1) -> Array:
    """mean((x - mean x)²), with divisor n.

    The mean is removed twice, so a large offset costs nothing and a constant row gives 0.

    >>> print(variance([1e15 + 1, 1e15 + 2, 1e15 + 6]))
    4.666666666666667
    """
    d = _centered(widened(rows(x, "x")))
    return narrowed(row_mean(d * d)[..., 0], float_dtype(x))


@along_axis("x")
def variance_vjp(upstream: ArrayLike, x: ArrayLike, *, axis: Axis = -1) -> Array:
    """upstream · 2 (x - mean x) / n.

    >>> variance_vjp(1, [1, 3])
    array([-1.,  1.])
    """
    values = rows(x, "x")
    w = widened(upstream_per_row(upstream, values))
    gradient = w * _centered(widened(values)) / (values.shape[-1] / 2)
    return narrowed(gradient, float_dtype(upstream, x))


@along_axis("x")
def l2_norm(x: ArrayLike, *, axis: Axis = -1) -> Array:
    """sqrt(Σ x_i²).

    >>> l2_norm([[3e-200, 4e-200], [3e200, 4e200]])
    array([5.e-200, 5.e+200])
    """
    v = widened(rows(x, "x"))
    return narrowed(sqrt(row_sum(v * v))[..., 0], float_dtype(x))


@along_axis("x")
def l2_norm_vjp(upstream: ArrayLike, x: ArrayLike, *, axis: Axis = -1) -> Array:
    """upstream · x / norm(x), and the subgradient 0 for a row of zeros.

    >>> l2_norm_vjp(1, [[3, 4], [0, 0]])
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    values = rows(x, "x")
    w, v = widened(upstream_per_row(upstream, values)), widened(values)
    return narrowed(w * v / sqrt(_squares_or_one(v)), float_dtype(upstream, x))


@along_axis("x", shared=("weight", "bias"))
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    axis: Axis = -1,
) -> Array:
    """(x - mean x) / sqrt(variance(x) + eps) · weight + bias.

    `weight` and `bias` have the shape of one row, and either may be left out.

    >>> layer_norm([1e15, 1e15 + 2], eps=0)
    array([-1.,  1.])
    >>> layer_norm([0, 2], [3, 4], [10, 20], eps=0)
    array([ 7., 24.])
    """
    d = _centered(widened(rows(x, "x")))
    return narrowed(_affine(_normalized(d, eps), weight, bias), float_dtype(x, weight, bias))


@along_axis("x", shared=("weight", "bias"))
def layer_norm_vjp(
    upstream: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    axis: Axis = -1,
) -> Any:
    """(g - mean g - y mean(g y)) / sqrt(variance(x) + eps), for y = layer_norm(x) and
    g = upstream · weight.

    With a weight or a bias, the result is a tuple: this gradient in x, and then one for each that
    was given. Those are the sums over all rows of upstream · y, and of the upstream.

    >>> layer_norm_vjp([1, 0], [0, 2000])
    array([ 5.e-15, -5.e-15])
    >>> layer_norm_vjp([1, 5], [0, 2], [3, 4], [10, 20], eps=0)
    (array([0., 0.]), array([-1.,  5.]), array([1., 5.]))
    """
    values = rows(x, "x")
    w, v = widened(upstream_for(upstream, values.shape)), widened(values)
    g, d = _affine(w, weight, None), _centered(v)
    in_x = _through_rms_norm(_centered(g), _across_centered(g, v, d), d, eps)
    return _with_affine(in_x, w, d, eps, weight, bias, float_dtype(upstream, x, weight, bias))


@along_axis("x", shared=("weight", "bias"))
def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    axis: Axis = -1,
) -> Array:
    """x / sqrt(mean(x²) + eps) · weight + bias.

    `weight` and `bias` have the shape of one row, and either may be left out.

    >>> rms_norm([1e300, -1e300])
    array([ 1., -1.])
    >>> rms_norm([5, -5], [3, 4], eps=0)
    array([ 3., -4.])
    """
    y = _normalized(widened(rows(x, "x")), eps)
    return narrowed(_affine(y, weight, bias), float_dtype(x, weight, bias))


@along_axis("x", shared=("weight", "bias"))
def rms_norm_vjp(
    upstream: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    axis: Axis = -1,
) -> Any:
    """(g - y mean(g y)) / sqrt(mean(x²) + eps), for y = rms_norm(x) and g = upstream · weight.

    With a weight or a bias the result is a tuple, as that of `layer_norm_vjp` is.

    >>> rms_norm_vjp([1], [1e5])
    array([1.e-20])
    """
    values = rows(x, "x")
    w, v = widened(upstream_for(upstream, values.shape)), widened(values)
    g = _affine(w, weight, None)
    in_x = _through_rms_norm(g, _across(g, v), v, eps)
    return _with_affine(in_x, w, v, eps, weight, bias, float_dtype(upstream, x, weight, bias))


@along_axis("g")
def clip_by_norm(g: ArrayLike, max_norm: float, *, axis: Axis = -1) -> Array:
    """g · min(1, max_norm / norm(g)) for each row. A row within the limit is returned exactly.

    >>> clip_by_norm([[3e200, 4e200], [0.3, 0.1]], 1.0)
    array([[0.6, 0.8],
           [0.3, 0.1]])
    """
    values = rows(g, "g")
    clips, factor = _clipping(values, max_norm)
    return rounded(np.where(clips, plain(widened(values) * factor), values), float_dtype(g))


@along_axis("g")
def clip_by_norm_vjp(
    upstream: ArrayLike, g: ArrayLike, max_norm: float, *, axis: Axis = -1
) -> Array:
    """The gradient in g: the upstream itself up to the limit, and beyond it the upstream's part
    across g, times max_norm / norm(g).

    >>> clip_by_norm_vjp([1, 1], [4, 0], 1.0)
    array([0.  , 0.25])
    """
    values = rows(g, "g")
    w = upstream_for(upstream, values.shape)
    clips, factor = _clipping(values, max_norm)
    across = _across(widened(w), widened(values))
    return rounded(np.where(clips, plain(across * factor), w), float_dtype(upstream, g))


@along_axis("a")
def mean_squared_error(a: ArrayLike, b: ArrayLike, *, axis: Axis = -1) -> Array:
    """mean((a - b)²) over `axis`. The shapes must be equal.

    >>> print(mean_squared_error([1, 2], [1, 5]))
    4.5
    """
    d = _difference(a, b)
    return narrowed(row_mean(d * d)[..., 0], float_dtype(a, b))


@along_axis("a")
def mean_squared_error_vjp(
    upstream: ArrayLike, a: ArrayLike, b: ArrayLike, *, axis: Axis = -1
) -> tuple[Array, Array]:
    """upstream · 2 (a - b) / n and its negative, the gradients in a and in b.

    >>> mean_squared_error_vjp(1, [2, 2], [1, 5])
    (array([ 1., -3.]), array([-1.,  3.]))
    """
    d = _difference(a, b)
    in_a = widened(upstream_per_row(upstream, d)) * d / (d.shape[-1] / 2)
    dtype = float_dtype(upstream, a, b)
    return narrowed(in_a, dtype), narrowed(-in_a, dtype)


def _difference(a: ArrayLike, b: ArrayLike) -> Real:
    a, b = paired_rows(a, b)
    return widened(a) - widened(b)


def _centered(v: Real) -> Real:
    """v - mean v. The second pass removes the rounding error of the first mean."""
    d = v - row_mean(v)
    return d - row_mean(d)


def _is_zero(v: Real) -> Array:
    """Whether each row is all zero, as a column."""
    return np.asarray(~np.any(getattr(v, "mantissa", v), axis=-1, keepdims=True))


def _squares_or_one(v: Real) -> Real:
    """Σ v², or 1 for a row of zeros, so that v can be divided by it."""
    return row_sum(v * v) + _is_zero(v)


def _mean_square_plus(v: Real, eps: float) -> Real:
    eps = nonnegative(eps, "eps")
    if eps == 0 and _is_zero(v).any():
        raise ValueError("eps is 0 and a row of x has no spread to divide by")
    return row_mean(v * v) + widened(eps)


def _normalized(v: Real, eps: float) -> Real:
    return v / sqrt(_mean_square_plus(v, eps))


def _affine(y: Real, weight: ArrayLike | None, bias: ArrayLike | None) -> Real:
    if weight is not None:
        y = y * widened(with_shape(weight, "weight", y.shape[-1:]))
    return y if bias is None else y + widened(with_shape(bias, "bias", y.shape[-1:]))


def _with_affine(
    in_x: Real,
    w: Real,
    v: Real,
    eps: float,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    dtype: np.dtype[Any],
) -> Array | tuple[Array, ...]:
    """The gradient in x, followed by those in the weight and the bias, if they are given."""
    others, row = [], w.shape[-1:]
    if weight is not None:
        others.append(summed_to(w * _normalized(v, eps), row))
    if bias is not None:
        others.append(summed_to(w, with_shape(bias, "bias", row).shape))
    gradients = tuple(narrowed(gradient, dtype) for gradient in (in_x, *others))
    return gradients if others else gradients[0]


def _along(w: Real, v: Real) -> Real:
    """The projection of w on v."""
    return v * (row_sum(w * v) / _squares_or_one(v))


def _across(w: Real, v: Real) -> Real:
    """w minus its projection on v.

    Where one entry dominates v, that entry of the result would cancel. Subtracting a multiple of v
    changes nothing across v, so the entry is first eliminated from w exactly.
    """
    top = is_top(abs(v))
    peak = row_sum(v * top) + _is_zero(v)
    dominates = plain(peak * peak / _squares_or_one(v)) > 0.25
    reduced = w - row_sum(w * (top & dominates)) * (v / peak)
    return reduced - _along(reduced, v)


def _across_centered(w: Real, v: Real, d: Real) -> Real:
    """The part of w that is orthogonal to both the constants and v, given d = v - mean v.

    Beside an outlier, centering rounds the other entries of v away. They survive as offsets from
    one of them. These eliminate the outlier's entry from w, and then give it back by orthogonality.
    """
    if v.shape[-1] <= 2:  # no direction is left
        return np.zeros(v.shape)
    top, base = is_top(abs(d)), is_top(-abs(d))
    offsets = v - row_sum(v * base)
    peak = row_sum(offsets * top)
    ratios = offsets * ~top / (peak + _is_zero(peak))
    outlier = top & ~_is_zero(peak) & (plain(row_sum(abs(ratios))) < 0.5)
    level = row_sum(w * base)
    reduced = _centered(where(outlier, level, w - row_sum((w - level) * outlier) * ratios))
    across = reduced - _along(reduced, d)
    return where(outlier, -row_sum(across * ratios), across)


def _through_rms_norm(w: Real, across: Real, v: Real, eps: float) -> Real:
    """(w - share · its projection on v) / divisor, where v makes up `share` of divisor².

    A share near 1 would cancel, so there the part along v is kept as a product with eps.
    """
    along, divisor_squared = _along(w, v), _mean_square_plus(v, eps)
    share, rest = row_mean(v * v) / divisor_squared, widened(float(eps)) / divisor_squared
    kept = where(plain(share) < 0.5, w - along * share, across + along * rest)
    return kept / sqrt(divisor_squared)


def _clipping(g: Array, max_norm: float) -> tuple[Array, Real]:
    """Which rows exceed the limit, and the factor that brings each to it."""
    v = widened(g)
    factor = widened(positive(max_norm, "max_norm")) / sqrt(_squares_or_one(v))
    return (plain(factor) < 1) & ~_is_zero(g), factor
