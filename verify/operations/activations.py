"""Activations. The elementwise ones have their gradients and error models derived."""

import math
from dataclasses import replace

import numpy as np

from spec.arithmetic import Arithmetic, Array
from spec.formulas import activations as formulas
from verify.operations.common import adds_up, between, builtin
from verify.operations.operation import Bound, Invariant, Layout
from verify.oracle.arithmetics import Floats
from verify.oracle.derived import Subgradients

_ROOT_TWO_OVER_PI = math.sqrt(2 / math.pi)


def _selection_bound(m: Arithmetic, slack: float, y: Array, *args: Array) -> Bound:
    """Picking an entry passes on that entry's own relative error, so the sensitivity is the
    result's size. Nothing is summed, and the natural scale is 0.
    """
    return Bound(m.abs(y))


# The usual x (1 + erf) / 2 and x (1 + tanh) / 2 cancel for negative x, and multiply the error of
# erf or tanh (up to 7 u in libraries) by |x| / 2 (up to 4 before they saturate). That is 28 u.
_GELU_SCALE = 2
_GELU_TANH = builtin(
    formulas.gelu_tanh, scale=_GELU_SCALE, remedy="Use x sigmoid(2z), with z the argument of tanh."
)


def _gelu_tanh_gradient_bound(m: Floats, slack: float, g: Array, w: Array, x: Array) -> Bound:
    """The sensitivity is derived from the formula. The natural scale is |w| (1 + |x| z' / 2), with
    z the argument of tanh, and falls back to |w| where tanh has saturated.

    The chain rule has the term x z' (1 - t²) / 2, which multiplies the rounding of t = tanh(z) by
    |x| z'. In float32 that reaches 20 roundings before t is 1, so a scale of |w| would fail
    PyTorch's backward. A tanh that is right to one ulp may stay below 1 until 1 - |t| is about
    u / 16, as NumPy's does; the extra scale fades from there.
    """
    size = m.where(m.abs(x) < 10, m.abs(x), 10)  # tanh has saturated by then in every dtype
    linear, cubic = _ROOT_TWO_OVER_PI * size, _ROOT_TWO_OVER_PI * 0.044715 * size * size * size
    unsaturated = 256 * m.exp(-2 * (linear + cubic)) / slack
    gain = (linear + 3 * cubic) * m.where(unsaturated < 0.5, unsaturated, 0.5)
    (derived,) = _GELU_TANH.bounds(m, slack, [g], w, [x])
    return derived._replace(scale=m.abs(w) * (1 + gain))


def _tied_winners(slack: float, w: np.ndarray, x: np.ndarray) -> Subgradients:
    winners = x == x.max(axis=-1, keepdims=True)
    return between(winners & (np.sum(winners, axis=-1, keepdims=True) > 1), 0, w)


_BY_SIGN = "Take exp of -|x| only, and choose the form by the sign of x."

OPERATIONS = (
    builtin(formulas.sigmoid, remedy=_BY_SIGN),
    builtin(formulas.log_sigmoid, remedy="Use min(x, 0) - log1p(exp(-|x|))."),
    builtin(formulas.softplus, remedy="Use max(x, 0) + log1p(exp(-|x|)), or logaddexp(x, 0)."),
    builtin(formulas.tanh, remedy="Use the library's tanh, or expm1(-2|x|) and the sign of x."),
    builtin(formulas.relu, scale=0, subgradients=lambda _, w, x: between(x == 0, 0, w)),
    builtin(formulas.hard_tanh, scale=0, subgradients=lambda _, w, x: between(abs(x) == 1, 0, w)),
    builtin(formulas.absolute, scale=0, subgradients=lambda _, w, x: between(x == 0, -w, w)),
    builtin(formulas.silu, remedy="Multiply x by a stable sigmoid."),
    builtin(
        formulas.gelu,
        scale=_GELU_SCALE,
        remedy="Use x erfc(-x/√2) / 2, since 1 + erf cancels for negative x.",
    ),
    replace(_GELU_TANH, gradient_bound=_gelu_tanh_gradient_bound),
    builtin(
        formulas.maxout,
        layout=Layout.REDUCTION,
        bound=_selection_bound,
        gradient_bound=_selection_bound,
        subgradients=_tied_winners,
        gradient_invariants=(
            Invariant(
                "the gradient sums to the upstream",
                lambda g, slack, floor, w, x: adds_up(g, w, 2 * slack, floor),
            ),
        ),
    ),
)
