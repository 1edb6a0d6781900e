"""Softmax, entropies and the losses built on them, in nats, along `axis`: by default, the last.

A logit of -inf is a mask. Each `NAME_vjp(upstream, *args)` is the gradient of
sum(upstream * NAME(*args)).
"""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, any_array, float_dtype, nonnegative, real_array, rounded
from reference._probabilities import unit_totals
from reference._wide import Real, exp, is_top, narrowed, plain, row_sum, where, widened
from reference.operations._rows import (
    Axis,
    along_axis,
    not_nan,
    rows,
    same_shape,
    upstream_for,
    upstream_per_row,
)
from reference.operations.activations import softplus, softplus_vjp

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_vjp",
    "cross_entropy",
    "cross_entropy_vjp",
    "entropy",
    "entropy_vjp",
    "kl_divergence",
    "kl_divergence_vjp",
    "log_softmax",
    "log_softmax_vjp",
    "logsumexp",
    "logsumexp_vjp",
    "softmax",
    "softmax_vjp",
]

_BLOCK = 2**16


@along_axis("x")
@np.errstate(under="ignore")
def softmax(x: ArrayLike, *, axis: Axis = -1) -> Array:
    """exp(x_i) / Σ_j exp(x_j). A row that is all -inf, or holds +inf, is an error.

    The row's maximum is subtracted first, so no exponent is positive and the sum is in [1, n].

    >>> softmax([1000, 1000, -float("inf")])
    array([0.5, 0.5, 0. ])
    """
    p, _ = _shifted(x, "x")
    np.exp(p, out=p)
    p *= 1 / row_sum(p)
    return rounded(p, float_dtype(x))


@along_axis("x")
def softmax_vjp(upstream: ArrayLike, x: ArrayLike, *, axis: Axis = -1) -> Array:
    """p_i (w_i - Σ_j p_j w_j), for p = softmax(x) and upstream w.

    It keeps its digits where one class takes nearly all the probability.

    >>> softmax_vjp([1, 0], [50, 0])
    array([ 1.92874985e-22, -1.92874985e-22])
    """
    shifted, _ = _shifted(x, "x")
    w = widened(upstream_for(upstream, shifted.shape))
    return narrowed(_through_softmax(w, _probabilities(shifted)), float_dtype(upstream, x))


@along_axis("x")
def log_softmax(x: ArrayLike, *, axis: Axis = -1) -> Array:
    """x_i - log Σ_j exp(x_j).

    The largest term is left out of the sum, so that log1p keeps the small ones.

    >>> log_softmax([50, 0])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    return rounded(_log_softmax(x, "x"), float_dtype(x))


@along_axis("x")
def log_softmax_vjp(upstream: ArrayLike, x: ArrayLike, *, axis: Axis = -1) -> Array:
    """w_i - p_i Σ_j w_j, for p = softmax(x) and upstream w.

    For the likeliest class, 1 - p_i is taken as the sum of the other probabilities.

    >>> log_softmax_vjp([1, 0], [50, 0])
    array([ 1.92874985e-22, -1.92874985e-22])
    """
    shifted, _ = _shifted(x, "x")
    w = widened(upstream_for(upstream, shifted.shape))
    p, top = _probabilities(shifted), is_top(shifted)
    at_top = w * row_sum(p * ~top) - p * row_sum(w * ~top)
    return narrowed(where(top, at_top, w - p * row_sum(w)), float_dtype(upstream, x))


@along_axis("x")
@np.errstate(over="ignore")
def logsumexp(x: ArrayLike, *, axis: Axis = -1) -> Array:
    """log Σ_j exp(x_j), computed as max x + log1p(the other terms). All -inf gives -inf.

    >>> logsumexp([[0, -50], [1000, 1000]])
    array([1.92874985e-22, 1.00069315e+03])
    """
    logits = rows(x, "x", finite=False)
    top, peak = _peak(logits, "x")
    # An infinite peak is the answer whatever is added to it, but inf - inf must not be formed.
    shifted = logits - np.where(np.isfinite(peak), peak, 0)
    return rounded((peak + _log_total(shifted, top, out=shifted))[..., 0], float_dtype(x))


@along_axis("x")
def logsumexp_vjp(upstream: ArrayLike, x: ArrayLike, *, axis: Axis = -1) -> Array:
    """upstream · softmax(x). It is never rebuilt from the rounded logsumexp.

    >>> logsumexp_vjp(1, [1e20, 1e20])
    array([0.5, 0.5])
    """
    shifted, _ = _shifted(x, "x")
    w = widened(upstream_per_row(upstream, shifted))
    return narrowed(w * _probabilities(shifted), float_dtype(upstream, x))


@along_axis("logits")
@np.errstate(over="ignore", under="ignore")
def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "none",
    axis: Axis = -1,
) -> Array:
    """-log p[label] for each row, where p = softmax(logits). A masked label costs infinity.

    `labels` holds one integer from 0 to n - 1 for each row of n logits. A row whose label is
    `ignore_index` costs 0. With `label_smoothing` s, a row costs
    -(1 - s) log p[label] - s mean(log p). `reduction` is "none", "sum", or "mean", which divides
    by the number of rows that are not ignored.

    >>> cross_entropy([[50, 0], [50, 0]], [0, 1])
    array([1.92874985e-22, 5.00000000e+01])
    >>> print(cross_entropy([[50, 0], [50, 0]], [-100, 1], ignore_index=-100, reduction="mean"))
    50.0
    """
    log_p = _log_softmax(logits, "logits")
    column, kept = _label_column(labels, log_p, ignore_index)
    losses = 0 - np.take_along_axis(log_p, column, axis=-1)
    if smoothing := _smoothing(label_smoothing):
        losses = _weighted(1 - smoothing, losses) - smoothing * row_sum(log_p / log_p.shape[-1])
    losses = np.where(kept, losses, 0)[..., 0] / _divisor(reduction, kept)
    return rounded(losses if reduction == "none" else losses.sum(), float_dtype(logits))


@along_axis("logits")
def cross_entropy_vjp(
    upstream: ArrayLike,
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "none",
    axis: Axis = -1,
) -> Array:
    """upstream · (softmax(logits) - (1 - s) onehot(label) - s / n), the gradient in the logits.

    It is 0 in an ignored row. The label's entry is minus the sum of the others, since p - 1 would
    cancel.

    >>> cross_entropy_vjp(1, [50, 0], 0)
    array([-1.92874985e-22,  1.92874985e-22])
    """
    shifted, _ = _shifted(logits, "logits")
    n = shifted.shape[-1]
    column, kept = _label_column(labels, shifted, ignore_index)
    is_label, divisor = np.arange(n) == column, _divisor(reduction, kept)
    w = upstream_per_row(upstream, shifted) if reduction == "none" else upstream_for(upstream, ())
    others = (_probabilities(shifted) - _smoothing(label_smoothing) / n) * ~is_label
    gradient = widened(w * kept) / divisor * (others - row_sum(others) * is_label)
    return narrowed(gradient, float_dtype(upstream, logits))


@np.errstate(under="ignore")
def binary_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Array:
    """-t log sigmoid(z) - (1 - t) log sigmoid(-z), entry by entry, for targets t in [0, 1].

    It is computed as softplus(-|z|) + |z| · (the target's mass on the class that z disfavors):
    two terms that are never negative.

    >>> binary_cross_entropy([50, 50], [1, 0])
    array([1.92874985e-22, 5.00000000e+01])
    """
    z, t = _logits_and_targets(logits, targets)
    loss = softplus(-abs(z)) + _weighted(np.where(z > 0, 1 - t, t), abs(z))
    return rounded(loss, float_dtype(logits, targets))


@np.errstate(under="ignore")
def binary_cross_entropy_vjp(upstream: ArrayLike, logits: ArrayLike, targets: ArrayLike) -> Array:
    """upstream · (sigmoid(z) - t), the gradient in the logits z.

    Both terms are measured from the nearest of 0, 1/2 and 1, so t at one of these cancels nothing.

    >>> binary_cross_entropy_vjp(1, [50, 0], [1, 0.25])
    array([-1.92874985e-22,  2.50000000e-01])
    """
    z, t = _logits_and_targets(logits, targets)
    w = upstream_for(upstream, z.shape)
    tail = softplus_vjp(w, -abs(z))
    outer = np.where(z > 0, w * (1 - t) - tail, tail - w * t)
    # Below 1e-8, tanh(z/2) rounds to z/2, which must not underflow before it meets w.
    rise = np.where(abs(z) < 1e-8, z, 2 * np.tanh(z / 2))
    central = plain(widened(w) * (widened(rise) / 4 + (0.5 - t)))
    return rounded(np.where(abs(z) < 1, central, outer), float_dtype(upstream, logits, targets))


@along_axis("p")
def entropy(p: ArrayLike, *, axis: Axis = -1) -> Array:
    """-Σ p_i log p_i, with 0 log 0 = 0.

    Each row must sum to 1 up to rounding, and is used as it is, without renormalizing.

    >>> print(entropy([0.5, 0.5, 0]))
    0.6931471805599453
    """
    return rounded(_entropy(_distributions(p, "p")), float_dtype(p))


@along_axis("p")
def entropy_vjp(upstream: ArrayLike, p: ArrayLike, *, axis: Axis = -1) -> Array:
    """-upstream · (log p_i + 1), with each p_i free. It is infinite at p_i = 0.

    >>> entropy_vjp(1, [1, 0])
    array([-1., inf])
    """
    return rounded(_entropy_vjp(upstream, _distributions(p, "p")), float_dtype(upstream, p))


@along_axis("p")
def kl_divergence(p: ArrayLike, q: ArrayLike, *, axis: Axis = -1) -> Array:
    """Σ p_i log(p_i / q_i). A zero in p adds nothing; a zero in q alone gives infinity.

    Rows are not renormalized, so the result can fall below 0 by as much as their sums differ.
    Where p_i is near q_i the logarithm is log1p((p_i - q_i) / q_i), whose difference is exact.

    >>> kl_divergence([[1, 0], [0.5, 0.5]], [[0.5, 0.5], [1, 0]])
    array([0.69314718,        inf])
    """
    return rounded(_kl_divergence(*_distribution_pair(p, q)), float_dtype(p, q))


@along_axis("p")
def kl_divergence_vjp(
    upstream: ArrayLike, p: ArrayLike, q: ArrayLike, *, axis: Axis = -1
) -> tuple[Array, Array]:
    """upstream · (log(p_i / q_i) + 1) and -upstream · p_i / q_i, the gradients in p and in q.

    At a zero they are the one-sided derivatives, which may be infinite.

    >>> kl_divergence_vjp(1, [0.5, 0.5], [0.5, 0.5])
    (array([1., 1.]), array([-1., -1.]))
    """
    in_p, in_q = _kl_divergence_vjp(upstream, *_distribution_pair(p, q))
    dtype = float_dtype(upstream, p, q)
    return rounded(in_p, dtype), rounded(in_q, dtype)


# The next four take any non-negative float64 rows, whatever their sums.


@np.errstate(divide="ignore")
def _entropy(p: Array) -> Array:
    return np.asarray(0 - _weighted(p, np.log(p)).sum(axis=-1))


@np.errstate(divide="ignore")
def _entropy_vjp(upstream: ArrayLike, p: Array) -> Array:
    return _weighted(upstream_per_row(upstream, p), -1 - np.log(p))


def _kl_divergence(p: Array, q: Array) -> Array:
    return np.asarray(_weighted(p, _log_ratio(p, q)).sum(axis=-1))


def _kl_divergence_vjp(upstream: ArrayLike, p: Array, q: Array) -> tuple[Array, Array]:
    w = upstream_per_row(upstream, p)
    in_q = plain(widened(-w) * widened(p) / widened(np.where(q > 0, q, 1)))
    in_q = np.where((q == 0) & (p > 0), _weighted(w, -np.inf), in_q)
    return _weighted(w, _log_ratio(p, q) + 1), in_q


@np.errstate(all="ignore")
def _log_ratio(p: Array, q: Array) -> Array:
    """log(p / q), and +inf wherever q is 0."""
    ratio = p / q
    in_range = (ratio > 1e-300) & (ratio < 1e300)
    far = np.where(in_range, np.log(ratio), np.log(p) - np.log(q))
    return np.select([q == 0, ratio > 2, ratio > 0.5], [np.inf, far, np.log1p((p - q) / q)], far)


@np.errstate(over="ignore", under="ignore")
def _weighted(weights: Array | float, values: ArrayLike) -> Array:
    """The product, with 0 · inf = 0."""
    return np.asarray(weights * np.where(weights == 0, 0, values))


def _peak(logits: Array, name: str) -> tuple[Array, Array]:
    """The index and the value of each row's maximum, as columns."""
    top = logits.argmax(axis=-1, keepdims=True)  # NaN counts as the largest
    return top, not_nan(np.take_along_axis(logits, top, axis=-1), name)


@np.errstate(over="ignore")
def _shifted(value: ArrayLike, name: str) -> tuple[Array, Array]:
    """A new array of the logits minus their row's maximum, and the index of that maximum."""
    logits = rows(value, name, finite=False)
    top, peak = _peak(logits, name)
    if np.isinf(peak).any():
        raise ValueError(f"{name} has a row that is all -inf or holds +inf: softmax is undefined")
    return logits - peak, top


@np.errstate(under="ignore")
def _log_total(shifted: Array, top: Array, out: Array | None = None) -> Array:
    """log Σ exp(shifted), where the entry at `top` is 0."""
    terms = np.exp(shifted, out=out)
    np.put_along_axis(terms, top, 0, axis=-1)
    return np.asarray(np.log1p(row_sum(terms)))


def _log_softmax(value: ArrayLike, name: str) -> Array:
    shifted, top = _shifted(value, name)
    n = shifted.shape[-1]
    table, top, step = shifted.reshape(-1, n), top.reshape(-1, 1), -(-_BLOCK // n)
    for start in range(0, len(table), step):  # the exponentials of a block stay in the cache
        block = table[start : start + step]
        block -= _log_total(block, top[start : start + step])
    return shifted


def _probabilities(shifted: Array) -> Real:
    """The softmax of rows whose maximum is 0, with its tail kept from underflow."""
    terms = exp(shifted)
    return terms / row_sum(terms)


def _through_softmax(w: Real, p: Real) -> Real:
    """p (w - Σ p w). Adding a constant to w changes nothing, so w is measured from its entry
    nearest the mean: that entry's own term, which would cancel, is then exactly zero."""
    nearest = is_top(-abs(w - row_sum(p * w)))
    w = w - row_sum(w * nearest)
    return p * (w - row_sum(p * w))


def _smoothing(value: float) -> float:
    if nonnegative(value, "label_smoothing") > 1:
        raise ValueError(f"label_smoothing must be at most 1, but is {value}")
    return float(value)


def _divisor(reduction: str, kept: Array) -> int:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f'reduction must be "none", "sum" or "mean", but is {reduction!r}')
    if reduction == "mean" and not kept.any():
        raise ValueError("labels must have an entry that is not ignored, or the mean is 0/0")
    return int(kept.sum()) if reduction == "mean" else 1


def _label_column(
    labels: ArrayLike, logits: Array, ignore_index: int | None = None
) -> tuple[Array, Array]:
    """As columns: each row's label (0 if it is ignored), and whether the row is kept."""
    if isinstance(ignore_index, bool) or not isinstance(ignore_index, int | np.integer | None):
        raise ValueError(f"ignore_index must be an integer or None, but is {ignore_index!r}")
    labels = any_array(labels, "labels")
    if labels.dtype.kind not in "iu" and labels.size:  # NumPy takes an empty list for floats
        raise ValueError(f"labels must be integers, not {labels.dtype}")
    if labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"labels must have shape {logits.shape[:-1]}, one for each row of logits,"
            f" but has shape {labels.shape}"
        )
    kept = np.asarray(labels != ignore_index)
    if (kept & ((labels < 0) | (labels >= logits.shape[-1]))).any():
        raise ValueError(f"labels must lie between 0 and {logits.shape[-1] - 1}")
    return np.where(kept, labels, 0).astype(np.intp)[..., None], kept[..., None]


def _logits_and_targets(logits: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    z, t = not_nan(logits, "logits"), real_array(targets, "targets")
    same_shape(logits=z, targets=t)
    if ((t < 0) | (t > 1)).any():
        raise ValueError("targets must lie between 0 and 1")
    return z, t


def _distributions(value: ArrayLike, name: str) -> Array:
    p = rows(value, name)
    unit_totals(p, float_dtype(value), name, axis=-1)
    return p


def _distribution_pair(p: ArrayLike, q: ArrayLike) -> tuple[Array, Array]:
    p, q = _distributions(p, "p"), _distributions(q, "q")
    same_shape(p=p, q=q)
    return p, q
