"""Softmax, its relatives, and the losses, with their error models.

Sensitivity to the logits is taken at z = x - max(x): a shift changes nothing, so a large common
offset excuses no error. Only the value of logsumexp does depend on the offset.
"""

from typing import NamedTuple

import numpy as np

from reference.operations import probabilities as unchecked
from spec.arithmetic import Arithmetic, Array, Condition
from spec.formulas import probabilities as formulas
from spec.formulas.activations import sigmoid
from verify.operations.common import NON_NEGATIVE, SUMS_TO_ONE, between, builtin
from verify.operations.operation import Bound, Domain, Layout
from verify.oracle.derived import Subgradients


def _size(m: Arithmetic, x: Array) -> Array:
    return m.where(x > -np.inf, -x, 0)


class _Softmax(NamedTuple):
    p: Array
    gap: Array
    """|z|, and 0 at a mask."""
    drift: Array
    """Σ_j |∂ log p_i/∂z_j| |z_j| = (1 - p_i)|z_i| + Σ_{j≠i} p_j|z_j|."""


def _softmax(m: Arithmetic, x: Array) -> _Softmax:
    p, gap = formulas.softmax(m, x), _size(m, x - m.max(x))
    return _Softmax(p, gap, gap * (1 - 2 * p) + m.sum(p * gap))


def _losers(m: Arithmetic, x: Array, p: Array) -> Array:
    """1 - max p, summed and not subtracted. It is the part of the sum that rounding can spoil."""
    lost = x < m.max(x)
    return m.sum(m.where(lost, p, 0)) + (m.sum(m.where(lost, 0, 1)) - 1) * m.max(p)


def _softmax_bound(m: Arithmetic, slack: float, y: Array, x: Array) -> Bound:
    """The sensitivity is taken at z = x - max(x), so a common offset excuses nothing: it is p_i ((1
    - p_i) |z_i| + Σ_{j≠i} p_j |z_j|). The terms are p_i. The natural scale is the row's largest p.
    """
    p, _, drift = _softmax(m, x)
    return Bound(p * drift, p, m.max(p))


def _softmax_gradient_bound(m: Arithmetic, slack: float, g: Array, w: Array, x: Array) -> Bound:
    """The terms are p (|w| + Σ p |w|). The sensitivity is that, for the upstream, plus the effect
    of rounding z = x - max(x). The natural scale is max|w| max p.
    """
    p, gap, _ = _softmax(m, x)
    g, w = m.abs(g), m.abs(w)
    terms = p * (w + m.sum(p * w))
    # ∂g_i/∂z_j = δ_ij g_i - p_j g_i - p_i g_j
    through_logits = g * (gap + m.sum(p * gap)) + p * m.sum(g * gap)
    return Bound(terms + through_logits, terms, m.max(w) * m.max(p))


def _log_softmax_bound(m: Arithmetic, slack: float, y: Array, x: Array) -> Bound:
    """With p = softmax(x) and z = x - max(x), the sensitivity is (1 - p_i) |z_i| + Σ_{j≠i} p_j
    |z_j|, so a common offset excuses nothing. The terms are 1 - max p, the part of the sum that
    rounding can spoil. The natural scale is 1.
    """
    p, _, drift = _softmax(m, x)
    return Bound(drift, _losers(m, x, p), 1)


def _log_softmax_gradient_bound(m: Arithmetic, slack: float, g: Array, w: Array, x: Array) -> Bound:
    """With p = softmax(x), the terms are p_i Σ|w|. The sensitivity is (1 - p_i) |w_i| + p_i Σ_{j≠i}
    |w_j|, plus softmax's own times |Σ w|. The natural scale is |w_i| + p_i Σ|w|.
    """
    p, _, drift = _softmax(m, x)
    terms = p * m.sum(m.abs(w))
    through_upstream = m.abs(w) * (1 - 2 * p) + terms
    return Bound(through_upstream + p * drift * m.abs(m.sum(w)), terms, m.abs(w) + terms)


def _logsumexp_bound(m: Arithmetic, slack: float, y: Array, x: Array) -> Bound:
    """With p = softmax(x), the sensitivity is Σ p |x|. The terms are 1 - max p, the part of the sum
    that rounding can spoil. The natural scale is 1.
    """
    p = formulas.softmax(m, x)
    return Bound(m.sum(p * m.abs(_size(m, x))), _losers(m, x, p), 1)


def _logsumexp_gradient_bound(m: Arithmetic, slack: float, g: Array, w: Array, x: Array) -> Bound:
    """The gradient is w softmax(x). Its sensitivity is |g| plus |w| times softmax's, which is taken
    at x - max(x), and the terms are |g|. The natural scale is |w| max p.
    """
    p, _, drift = _softmax(m, x)
    return Bound(m.abs(g) * (1 + drift), m.abs(g), m.abs(w) * m.max(p))


def _cross_entropy_bound(
    m: Arithmetic, slack: float, y: Array, x: Array, labels: Condition
) -> Bound:
    """With p = softmax(logits), z = logits - max(logits) and i the label, the sensitivity is (1 -
    p_i) |z_i| + Σ_{j≠i} p_j |z_j|. The terms are 1 - max p. The natural scale is 1.
    """
    drift, terms, scale = _log_softmax_bound(m, slack, y, x)
    return Bound(m.sum(m.where(labels, drift, 0)), terms, scale)


def _cross_entropy_gradient_bound(
    m: Arithmetic, slack: float, g: Array, w: Array, x: Array, labels: Condition
) -> Bound:
    """The sensitivity is |g| plus |w| times softmax's, which is taken at logits - max(logits), and
    the terms are |g|. The natural scale is |w|.
    """
    p, _, drift = _softmax(m, x)
    return Bound(m.abs(g) + m.abs(w) * p * drift, m.abs(g), m.abs(w))


def _binary_bound(m: Arithmetic, slack: float, y: Array, x: Array, t: Array) -> Bound:
    """For a logit x and a target t, the sensitivity is |x| (|sigmoid(x) - t| + t), and nothing is
    summed. The natural scale is 1 + |x|.
    """
    slope = (1 - t) * sigmoid(m, x) - t * sigmoid(m, -x)
    return Bound(m.abs(x) * (m.abs(slope) + t), 0, 1 + m.abs(x))


def _entropy_bound(m: Arithmetic, slack: float, y: Array, p: Array) -> Bound:
    """The sensitivity is Σ p |log p + 1|, and the terms are y. The natural scale is 1."""
    return Bound(m.sum(p * m.abs(formulas.log_where_positive(m, p) + 1)), m.abs(y), 1)


def _entropy_gradient_bound(m: Arithmetic, slack: float, g: Array, w: Array, p: Array) -> Bound:
    """The sensitivity is |w| (1 + |log p + 1|), and nothing is summed. The natural scale is |w|. At
    a zero the true slope is infinite: any number passes, and NaN warns.
    """
    return Bound(m.abs(w) * (1 + m.abs(formulas.log_where_positive(m, p) + 1)), 0, m.abs(w))


def _kl_bound(m: Arithmetic, slack: float, y: Array, p: Array, q: Array) -> Bound:
    """The sensitivity is Σ p (|log(p / q) + 1| + 1). The terms are Σ p (|log p| + |log q|), since
    the two logarithms may be summed apart. The natural scale is 1.
    """
    log_p, log_q = (formulas.log_where_positive(m, x) for x in (p, q))
    return Bound(m.sum(p * (m.abs(log_p - log_q + 1) + 1)), -m.sum(p * (log_p + log_q)), 1)


def _kl_gradient_bound(
    m: Arithmetic, slack: float, g: tuple[Array, Array], w: Array, p: Array, q: Array
) -> tuple[Bound, Bound]:
    """In p, the sensitivity is |w| (|log(p / q) + 1| + 2) and the natural scale is |w| (1 + |log p|
    + |log q|). In q they are 3 |g| and |w|. Nothing is summed. At a zero any number passes, and NaN
    warns.
    """
    log_p, log_q = (formulas.log_where_positive(m, x) for x in (p, q))
    w = m.abs(w)
    # Rounding log p and log q before they are subtracted is ordinary practice: it only warns.
    in_p = Bound(w * (m.abs(log_p - log_q + 1) + 2), 0, w * (1 - log_p - log_q))
    return in_p, Bound(3 * m.abs(g[1]), 0, w)


def _steep_at_zero(slack: float, w: np.ndarray, p: np.ndarray) -> Subgradients:
    return between(p == 0, -np.inf, np.inf)


def _kl_steep_at_zero(slack: float, w: np.ndarray, p: np.ndarray, q: np.ndarray) -> Subgradients:
    return between(np.concatenate([p == 0, q == 0], axis=-1), -np.inf, np.inf)


def _has_unmasked_entry(x: np.ndarray, *labels: np.ndarray) -> np.ndarray:
    return np.asarray(x.max(axis=-1) > -np.inf)


_LOGITS = {"x": Domain.LOGITS}
_SHIFT = "Subtract each row's maximum before anything else"
_ZERO_TERMS = "Put a safe value in place of each zero before the log, and add no epsilon."

OPERATIONS = (
    builtin(
        formulas.softmax,
        layout=Layout.ROW,
        arguments=_LOGITS,
        bound=_softmax_bound,
        gradient_bound=_softmax_gradient_bound,
        defined=_has_unmasked_entry,
        invariants=(NON_NEGATIVE, SUMS_TO_ONE),
        remedy=f"{_SHIFT}, and divide the exponentials by their sum.",
    ),
    builtin(
        formulas.log_softmax,
        layout=Layout.ROW,
        arguments=_LOGITS,
        bound=_log_softmax_bound,
        gradient_bound=_log_softmax_gradient_bound,
        defined=_has_unmasked_entry,
        edge_cases=(([25, 2, -1],),),
        remedy=f"{_SHIFT}, then subtract log1p of the other entries' exponentials.",
    ),
    builtin(
        formulas.logsumexp,
        layout=Layout.REDUCTION,
        arguments=_LOGITS,
        bound=_logsumexp_bound,
        gradient_bound=_logsumexp_gradient_bound,
        differentiable=_has_unmasked_entry,
        edge_cases=(([0, -45, -47],), ([-np.inf] * 3,)),
        remedy="Shift by the row's maximum if it is finite, and take log1p of the other entries'"
        " exponentials. Compute the gradient as softmax(x), not exp(x - result).",
    ),
    builtin(
        formulas.cross_entropy,
        layout=Layout.REDUCTION,
        arguments={"logits": Domain.LOGITS, "labels": Domain.LABEL},
        bound=_cross_entropy_bound,
        gradient_bound=_cross_entropy_gradient_bound,
        defined=_has_unmasked_entry,
        differentiable=lambda x, labels: ~labels | (x > -np.inf),
        edge_cases=(([44, 1, -2], 0),),
        remedy=f"{_SHIFT}, and pick the label's entry of log_softmax by index.",
    ),
    builtin(
        formulas.binary_cross_entropy,
        arguments={"logits": Domain.REAL, "targets": Domain.UNIT},
        bound=_binary_bound,
        remedy="Use t softplus(-x) + (1 - t) softplus(x), with sigmoid(x) - t as its gradient.",
    ),
    builtin(
        formulas.entropy,
        layout=Layout.REDUCTION,
        arguments={"p": Domain.DISTRIBUTION},
        bound=_entropy_bound,
        gradient_bound=_entropy_gradient_bound,
        # The public functions would reject a narrow dtype's rounded rows, once widened.
        reference=unchecked._entropy,
        reference_vjp=unchecked._entropy_vjp,
        subgradients=_steep_at_zero,
        remedy=_ZERO_TERMS,
    ),
    builtin(
        formulas.kl_divergence,
        layout=Layout.REDUCTION,
        arguments={"p": Domain.DISTRIBUTION, "q": Domain.DISTRIBUTION},
        differentiated=2,
        bound=_kl_bound,
        gradient_bound=_kl_gradient_bound,
        reference=unchecked._kl_divergence,
        reference_vjp=unchecked._kl_divergence_vjp,
        differentiable=lambda p, q: (p == 0) | (q > 0),
        subgradients=_kl_steep_at_zero,
        edge_cases=(([0, 0.25, 0.75], [0.5, 0.25, 0.25]),),
        remedy=_ZERO_TERMS,
    ),
)
