"""Decides steps with SymPy: True, False, or None when it cannot tell.

Only exact symbolic work gives True. Evaluation at a point can only give False.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from fractions import Fraction
from typing import Any

import sympy as sp

from spec.steps import Assertion, Below, Comparison, Derived, Equal, Every, Refute
from spec.witnesses import matrix_instance, points

Decision = bool | None

_NOISE = sp.Rational(1, 10**12)
"""A true zero can come back this large from functions whose error evalf does not track."""


def decide(step: Assertion) -> Decision:
    match step:
        case Refute():
            tempting = decide(step.tempting)
            return None if tempting is None else not tempting
        case Every():
            return _all(map(decide, step.cases))
        case Derived():
            return _same(step.found, step.stated)
        case Equal():
            return None if step.left == step.right else _same(step.left, step.right, step.given)
        case Comparison():
            return _ordered(step.left, step.right, isinstance(step, Below), step.given)


def _all(decisions: Iterable[Decision]) -> Decision:
    seen = set()
    for decision in decisions:
        if decision is False:
            return False
        seen.add(decision)
    return True if seen == {True} else None


def _same(left: Any, right: Any, given: Any = None) -> Decision:
    if isinstance(left, int | Fraction) and isinstance(right, int | Fraction):
        return left == right
    if isinstance(left, str | Set | sp.Set) or isinstance(right, str | Set | sp.Set):
        return bool(left == right)
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        keys = list(left)
        return left.keys() == right.keys() and _same(
            [left[key] for key in keys], [right[key] for key in keys], given
        )
    if isinstance(left, Sequence) and isinstance(right, Sequence):
        pairs = (_same(a, b, given) for a, b in zip(left, right, strict=True))
        return len(left) == len(right) and (not left or _all(pairs))
    if not _inverses_can_exist(left, right, given):
        return None
    left, right = _evaluated(left, given), _evaluated(right, given)
    if left is None or right is None:
        return None
    if not (isinstance(left, sp.Expr) and isinstance(right, sp.Expr)):
        return _same_truth(left, right)
    if left.is_Matrix != right.is_Matrix:
        return False
    if left.has(sp.MatrixSymbol) or right.has(sp.MatrixSymbol):
        return _same_at_all_sizes(left, right, given)
    if left.is_Matrix:
        return _same_matrix(left, right)
    return _same_scalar(left, right)


def _same_matrix(left: Any, right: Any) -> Decision:
    if left.shape != right.shape:
        return False
    if sp.Tuple(*left.shape).free_symbols:  # such as zero or identity matrices of any size
        return True if left == right or (left - right).doit().is_ZeroMatrix else None
    return _all(map(_same_scalar, left.as_explicit(), right.as_explicit()))


def _inverses_can_exist(left: Any, right: Any, given: Any) -> bool:
    """Asked before evaluating, which cancels an inverse against its matrix, singular or not."""
    sides = sp.Tuple(*(side for side in (left, right) if isinstance(side, sp.Basic)))
    inverses = [sp.Inverse(inverse.arg.doit()) for inverse in sides.atoms(sp.Inverse)]
    return not inverses or matrix_instance(sp.Tuple(*inverses), sp.Tuple(), given) is not None


def _evaluated(value: Any, given: Any) -> Any:
    """The value with derivatives, limits and sums carried out; None if it is not exact."""
    value = sp.sympify(value, strict=not isinstance(value, sp.MatrixBase))
    if isinstance(value, sp.MatrixBase):
        value = sp.ImmutableMatrix(value)
    if isinstance(value, sp.Derivative) and value.expr.is_Matrix:
        value = value.expr.diff(*value.variables)  # doit() applies the scalar product rule
    value = value.doit()
    if value.has(sp.Float, sp.nan, sp.zoo):
        return None
    return value if given is None else sp.refine(value, given)


def _same_truth(left: Any, right: Any) -> Decision:
    if left == right:
        return True
    return False if {left, right} == {sp.true, sp.false} else None


def _same_at_all_sizes(left: Any, right: Any, given: Any) -> Decision:
    """SymPy lets symbolic shape mismatches pass and cancels singular inverses, so the identity
    must also hold for rational matrices whose sizes all differ."""
    if left.is_Matrix and left.shape != right.shape:
        return False
    instance = matrix_instance(left, right, given)
    if instance is None:
        return None
    if _same(*instance) is False:
        return False
    difference = _evaluated((left - right).doit().expand(), given).doit().expand().doit()
    return True if difference == 0 or getattr(difference, "is_ZeroMatrix", False) else None


def _same_scalar(left: Any, right: Any) -> Decision:
    if left == right:
        return True
    difference = left - right
    if difference.is_Rational or difference.is_infinite:
        return False
    if any(sign != 0 for sign in _signs(difference)):
        return False
    for rewrite in (sp.expand, _cancel, _cancel_exponentials, _split_logarithms, sp.simplify):
        if rewrite(difference) == 0:
            return True
    return None


def _cancel(expression: Any) -> Any:
    return sp.expand(sp.together(expression).as_numer_denom()[0])


def _cancel_exponentials(expression: Any) -> Any:
    return _cancel(sp.expand_log(expression.rewrite(sp.exp)))


def _split_logarithms(expression: Any) -> Any:
    """Take common factors out of each logarithm. Only those known to be positive are split off."""
    return _cancel(
        expression.replace(sp.log, lambda x: sp.expand_log(sp.log(sp.together(sp.expand(x)))))
    )


def _ordered(left: Any, right: Any, strict: bool, given: Any) -> Decision:
    if isinstance(left, int | Fraction) and isinstance(right, int | Fraction):
        return left < right if strict else left <= right
    left, right = _evaluated(left, given), _evaluated(right, given)
    if left is None or right is None:
        return None
    gap = right - left
    if given is None and any(sign < 0 for sign in _signs(gap)):
        return False
    for rewrite in (sp.sympify, sp.together, sp.factor, sp.expand, sp.simplify):
        form = rewrite(gap)
        decision: Decision = form.is_extended_positive if strict else form.is_extended_nonnegative
        if decision is not None:
            return decision
    return None


def _signs(expression: Any) -> Iterable[int]:
    """The sign at each sample point where evaluation is certain of it."""
    if expression.has(sp.core.function.AppliedUndef, sp.Indexed, sp.Sum, sp.Integral):
        return
    for point in points(expression):
        try:
            rough = expression.xreplace({x: at.evalf(40) for x, at in point.items()}).evalf(40)
            if rough.is_Number and abs(rough) < _NOISE:
                continue  # strict evaluation is slowest at a true zero
            value = expression.xreplace(point).evalf(15, strict=True, maxn=60)
        except (sp.PrecisionExhausted, TypeError, ValueError):
            continue
        if value.is_Float and abs(value) > _NOISE:
            yield 1 if value > 0 else -1
