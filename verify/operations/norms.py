"""Norms and normalizations, with their error models.

Where a first derivative can vanish, as on a constant row, the bound has a second-order term:
slack times a square, in both the sensitivity and the terms, which allows slack² mean(x²). The
largest entry in place of the mean would let one spike excuse any result in a long bfloat16 row.
"""

import numpy as np

from spec.arithmetic import Arithmetic, Array
from spec.formulas import norms as formulas
from verify.operations.common import NON_NEGATIVE, between, builtin
from verify.operations.operation import Bound, Domain, Invariant, Layout
from verify.oracle.derived import Subgradients


def _mean_square_bound(m: Arithmetic, slack: float, y: Array, d: Array, size: Array) -> Bound:
    """For the mean of d², where d is a difference of numbers of the given size."""
    second_order = m.mean(size * slack * size)
    return Bound(2 * m.mean(m.abs(d) * size) + second_order, y + second_order)


def _variance_bound(m: Arithmetic, slack: float, y: Array, x: Array) -> Bound:
    """With d = x - mean(x), the sensitivity is 2 mean(|d| |x|) and the terms are y + mean(|d| |x|).
    Both have a second-order part that allows for a rounded mean on a constant row. The natural
    scale is 0.

    The second term is for Welford's update. After k entries its running mean can be off by k u |x|
    / 2, which moves the next square by 2 |d| times that: n u mean(|d| |x|) in all.
    """
    d, size = m.abs(x - m.mean(x)), m.abs(x)
    sensitivity, terms, _ = _mean_square_bound(m, slack, y, d, size)
    return Bound(sensitivity, terms + m.mean(d * size))


def _variance_gradient_bound(m: Arithmetic, slack: float, g: Array, w: Array, x: Array) -> Bound:
    """The sensitivity is |g| + 2 |w| (|x| + mean|x|) / n, and the terms are those of the mean, 2
    |w| mean|x| / n. The natural scale is the row's largest gradient entry.
    """
    factor, mean = 2 * m.abs(w) / x.shape[-1], m.mean(m.abs(x))
    return Bound(m.abs(g) + factor * (m.abs(x) + mean), factor * mean, m.max(m.abs(g)))


def _error_bound(m: Arithmetic, slack: float, y: Array, a: Array, b: Array) -> Bound:
    """The sensitivity is 2 mean(|a - b| (|a| + |b|)), with a second-order part for equal rows. The
    terms are y, since no square is negative. The natural scale is 0.
    """
    # No rounded sum enters a - b, so only the inputs' own rounding counts at second order.
    sensitivity, _, _ = _mean_square_bound(m, slack, y, a - b, m.abs(a) + m.abs(b))
    return Bound(sensitivity, y)


def _error_gradient_bound(
    m: Arithmetic, slack: float, g: tuple[Array, Array], w: Array, a: Array, b: Array
) -> tuple[Bound, Bound]:
    """The sensitivity is |g| + 2 |w| (|a| + |b|) / n, and nothing is summed. The natural scale is
    the row's largest gradient entry.
    """
    size = m.abs(g[0])
    bound = Bound(size + 2 * m.abs(w) * (m.abs(a) + m.abs(b)) / a.shape[-1], 0, m.max(size))
    return bound, bound


def _norm_bound(m: Arithmetic, slack: float, y: Array, x: Array) -> Bound:
    """The sensitivity and the terms are both y, since nothing cancels. The natural scale is 0."""
    return Bound(y, y)


def _norm_gradient_bound(m: Arithmetic, slack: float, g: Array, w: Array, x: Array) -> Bound:
    """The sensitivity is 3 |g|, for the entry, the norm and the upstream, and the terms are |g|.
    The natural scale is the row's largest gradient entry. At the zero row, any gradient no longer
    than |w| passes.
    """
    return Bound(3 * m.abs(g), m.abs(g), m.max(m.abs(g)))


def _cone_tip(slack: float, w: np.ndarray, x: np.ndarray) -> Subgradients:
    return between(np.broadcast_to(~x.any(axis=-1, keepdims=True), x.shape), -w, w)


def _rms_bound(m: Arithmetic, slack: float, y: Array, x: Array, *, eps: float) -> Bound:
    """The sensitivity is |y| (1 + mean(y²)), and the terms are |y|. The natural scale is the row's
    largest output.
    """
    size = m.abs(y)
    return Bound(size * (1 + m.mean(y * y)), size, m.max(size))


def _rms_gradient_bound(
    m: Arithmetic, slack: float, g: Array, w: Array, x: Array, *, eps: float
) -> Bound:
    """With r the row's divisor, the terms are those of the projection, |y| mean|w y| / r. The
    sensitivity is |g| + |w| / r plus five times the terms. The natural scale is max|w| / r.
    """
    divisor = formulas.root_mean_square(m, x, eps)
    return _projection_bound(m, g, w, x / divisor, x.shape[-1], 1 / divisor)


def _projection_bound(m: Arithmetic, g: Array, w: Array, y: Array, n: int, factor: Array) -> Bound:
    """For g = factor (w - y y'w / n), where each of y and factor is x over a norm of x.

    Rounding x moves each y twice, and the factor once; rounding w adds one more of each term.
    """
    w, y = m.abs(w), m.abs(y)
    terms = y * m.sum(w * y) / n * factor
    return Bound(m.abs(g) + w * factor + 5 * terms, terms, m.max(w) * factor)


def _standardized(m: Arithmetic, x: Array, eps: float) -> tuple[Array, Array, Array]:
    """|y| and |x| in units of the row's divisor, and that divisor."""
    centered = x - m.mean(x)
    divisor = formulas.root_mean_square(m, centered, eps)
    # An overflowed divisor must spoil the bound (0 · inf), not shrink it, so that Arb takes over.
    return m.abs(centered) / divisor, m.abs(x) / divisor + 0 * divisor, divisor


def _layer_sensitivity(m: Arithmetic, y: Array, x: Array) -> Array:
    """From ∂y_i/∂x_j = (δ_ij - 1/n - y_i y_j / n) / divisor, term by term."""
    return x + m.mean(x) + y * m.mean(y * x)


def _layer_bound(m: Arithmetic, slack: float, y: Array, x: Array, *, eps: float) -> Bound:
    """With s = |x| over the row's divisor, the sensitivity is s + mean(s) + |y| mean(|y| s), and
    the terms are |y| + mean(s) + |y| mean(|y| s) / 2. The natural scale is 1.

    The last term carries the error of Welford's variance to the output: see `_variance_bound`.
    """
    y, x, _ = _standardized(m, x, eps)
    return Bound(_layer_sensitivity(m, y, x), y + m.mean(x) + y * m.mean(y * x) / 2, 1)


def _layer_gradient_bound(
    m: Arithmetic, slack: float, g: Array, w: Array, x: Array, *, eps: float
) -> Bound:
    """The gradient is (w - mean(w) - y mean(w y)) / r, with r the row's divisor. The sensitivity
    carries the rounding of x and w through y, r and both means. The terms are those means over
    absolute values, plus what summing the mean and variance of x adds. Both have a second-order
    part for constant rows. The natural scale is max|w| / r.
    """
    y, x, divisor = _standardized(m, x, eps)
    w, moved = m.abs(w), _layer_sensitivity(m, y, x)
    summed = m.mean(w) + y * m.mean(w * y)
    through_y = moved * m.mean(w * y) + y * m.mean(w * moved)
    through_mean = m.mean(x) * (m.mean(w * y) + y * m.mean(w))
    through_divisor = (m.abs(g) / 2 + y * m.mean(w * y) / divisor) * m.mean(y * x)
    second_order = 3 * m.max(w) * m.max(x) * slack * m.max(x)
    return Bound(
        m.abs(g) * m.mean(y * x) + (w + summed + through_y + second_order) / divisor,
        m.abs(g) + through_divisor + (summed + through_mean + second_order) / divisor,
        m.max(w) / divisor,
    )


def _clip_bound(m: Arithmetic, slack: float, y: Array, g: Array, max_norm: Array) -> Bound:
    """For a row that is clipped, or within rounding of it, the sensitivity is 2 |y| and the terms
    are |y|. For any other they are |y| and 0. The natural scale is 0.
    """
    near_or_over = formulas.l2_norm(m, g) > max_norm * (1 - slack)
    size = m.abs(y)
    return Bound(m.where(near_or_over, 2 * size, size), m.where(near_or_over, size, 0))


def _clip_gradient_bound(
    m: Arithmetic, slack: float, gradient: Array, w: Array, g: Array, max_norm: Array
) -> Bound:
    """With c the clipping factor and e the unit vector along a clipped row (0 for any other), the
    terms are c |e| sum|w e|. The sensitivity is the gradient's size plus c |w| plus five times the
    terms. The natural scale is c max|w|. Within rounding of the threshold, either branch passes.
    """
    norm = formulas.l2_norm(m, g)
    divisor = m.where(norm > max_norm, norm, max_norm)
    direction = m.where(norm > max_norm * (1 - slack), g / divisor, 0)
    return _projection_bound(m, gradient, w, direction, 1, max_norm / divisor)


def _on_the_sphere(slack: float, w: np.ndarray, g: np.ndarray, max_norm: float) -> Subgradients:
    """Within rounding of the threshold, either branch or anything between them is right."""
    direction = g / max_norm
    near = np.abs(np.linalg.norm(direction, axis=-1, keepdims=True) - 1) <= slack
    return between(near, w, w - direction * np.sum(w * direction, axis=-1, keepdims=True))


_SCALE_FIRST = "Divide by the largest |x| before squaring, and sum in at least float32."
_TWO_PASSES = "Subtract the mean first and then square, summing in at least float32."

OPERATIONS = (
    builtin(
        formulas.variance,
        layout=Layout.REDUCTION,
        bound=_variance_bound,
        gradient_bound=_variance_gradient_bound,
        invariants=(NON_NEGATIVE,),
        edge_cases=(([20001, 20002, 20006],),),
        remedy=_TWO_PASSES,
    ),
    builtin(
        formulas.l2_norm,
        layout=Layout.REDUCTION,
        bound=_norm_bound,
        gradient_bound=_norm_gradient_bound,
        subgradients=_cone_tip,
        invariants=(NON_NEGATIVE,),
        gradient_invariants=(
            Invariant(
                "the gradient is no longer than the upstream",
                lambda g, slack, floor, w, x: (
                    x.any(axis=-1) | (np.linalg.norm(g, axis=-1) <= abs(w[:, 0]) * (1 + slack))
                ),
            ),
        ),
        edge_cases=(([3e-170, 4e-170],),),
        remedy=f"{_SCALE_FIRST} Give the zero row the gradient 0.",
    ),
    builtin(
        formulas.layer_norm,
        layout=Layout.ROW,
        parameters={"eps": 1e-5},
        bound=_layer_bound,
        gradient_bound=_layer_gradient_bound,
        edge_cases=(([30001, 30002, 30006],),),
        remedy=f"{_TWO_PASSES} Put eps under the root.",
    ),
    builtin(
        formulas.rms_norm,
        layout=Layout.ROW,
        parameters={"eps": 1e-5},
        bound=_rms_bound,
        gradient_bound=_rms_gradient_bound,
        remedy="Square and sum in at least float32, and put eps under the root.",
    ),
    builtin(
        formulas.clip_by_norm,
        layout=Layout.ROW,
        arguments={"g": Domain.REAL, "max_norm": Domain.SCALAR},
        bound=_clip_bound,
        gradient_bound=_clip_gradient_bound,
        subgradients=_on_the_sphere,
        remedy="Multiply by max_norm / max(norm, max_norm), which needs no epsilon.",
    ),
    builtin(
        formulas.mean_squared_error,
        layout=Layout.REDUCTION,
        arguments={"a": Domain.REAL, "b": Domain.REAL},
        differentiated=2,
        bound=_error_bound,
        gradient_bound=_error_gradient_bound,
        invariants=(NON_NEGATIVE,),
        remedy="Subtract first and then square, summing in at least float32.",
    ),
)
