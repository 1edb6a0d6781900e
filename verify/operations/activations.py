"""Activations. The elementwise ones have their gradients and error models derived."""

import numpy as np

from spec.arithmetic import Arithmetic, Array
from spec.formulas import activations as formulas
from verify.operation import Bound, Invariant, Layout
from verify.operations.common import adds_up, between, builtin


def _selection_bound(m: Arithmetic, slack: float, y: Array, *args: Array) -> Bound:
    """Picking an entry sums nothing, and passes on the entry's own relative error."""
    return Bound(m.abs(y))


def _tied_winners(slack: float, w: Array, x: Array) -> tuple[Array, Array]:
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
    builtin(formulas.gelu, remedy="Use x erfc(-x/√2) / 2, since 1 + erf cancels for negative x."),
    builtin(formulas.gelu_tanh, remedy="Use x sigmoid(2z), with z the argument of tanh."),
    builtin(
        formulas.maxout,
        layout=Layout.REDUCTION,
        gradient=formulas.maxout_gradient,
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
