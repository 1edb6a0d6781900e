"""Limits, integrals and series, taken from SymPy only where its answer has no exceptions."""

from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from spec.prover.decision import Unsupported

_CONTINUOUS = (sp.exp, sp.sin, sp.cos, sp.tanh, sp.atan, sp.erf, sp.Abs, sp.Max, sp.Min)


def limit(function: Any, x: Any, point: Any, side: str) -> Any:
    """SymPy's default direction cannot be told from "+", so both sides must agree on it."""
    if point.is_infinite or side == "-" or (point == 0 and x.is_nonpositive):
        sides = "-"
    else:
        sides = "+" if point == 0 and x.is_nonnegative else "+-"
    found = {_from_one_side(function, x, point, each) for each in sides}
    if len(found) > 1:
        raise Unsupported(
            "The limits from the left and from the right differ. For a limit from the right, let"
            " a positive symbol tend to 0."
        )
    return found.pop()


def _from_one_side(function: Any, x: Any, point: Any, side: str) -> Any:
    t = sp.Dummy("t", positive=True)
    near = sp.sign(point) / t if point.is_infinite else point + (t if side == "+" else -t)
    if function.has(AppliedUndef):
        raise Unsupported("The prover takes no limit of an unknown function.")
    if function.free_symbols | point.free_symbols > {x}:
        moved = function.xreplace({x: near})
        moved = sp.cancel(moved) if moved.is_rational_function(t) else moved
        if _is_continuous_at_zero(moved, t):
            return moved.xreplace({t: sp.S.Zero})
        if not _has_one_behavior(moved, t):
            raise Unsupported(
                "The limit may be another at special values of its parameters. Give each a sign."
            )
    if function.has(sp.Piecewise, sp.Heaviside, sp.Max, sp.Min):
        function, x, point, side = function.xreplace({x: near}), t, sp.S.Zero, "+"
        if function.has(sp.Piecewise, sp.Heaviside):  # SymPy picks the branch at the point itself
            raise Unsupported("The prover cannot tell which branch holds near the limit.")
    return closed_form(sp.Limit(function, x, point, side))


def _is_continuous_at_zero(node: Any, t: Any) -> bool:
    if node.is_Atom or not node.has(t):
        return True
    if not all(_is_continuous_at_zero(part, t) for part in node.args):
        return False
    if isinstance(node, sp.Pow | sp.log):
        base = node.args[0].xreplace({t: sp.S.Zero})
        if node.is_Pow and node.exp.is_Integer:
            return bool(node.exp > 0 or base.is_nonzero)
        return bool(base.is_positive)
    return isinstance(node, (sp.Add, sp.Mul, *_CONTINUOUS))


def _has_one_behavior(node: Any, t: Any) -> bool:
    """Whether no value of the parameters can make a coefficient vanish, or two terms cancel."""
    if node.free_symbols <= {t}:
        return True
    if not node.has(t):
        return bool(node.is_positive or node.is_negative)
    if node.is_Add and not (
        all(term.is_positive for term in node.args) or all(term.is_negative for term in node.args)
    ):
        return False
    if node.is_Pow and node.exp.has(t) and not node.base.has(t):
        return _has_one_behavior(node.exp, t) and _has_one_behavior(sp.log(node.base), t)
    if isinstance(node, sp.log):  # it vanishes where its argument is 1
        return bool((node.args[0] - 1).is_positive) and _has_one_behavior(node.args[0], t)
    return isinstance(node, sp.Add | sp.Mul | sp.Pow | sp.exp) and all(
        _has_one_behavior(part, t) for part in node.args
    )


def integral(integrand: Any, x: Any, ends: list[Any]) -> Any:
    if len(ends) != 2:
        raise Unsupported("An integral needs both its limits.")
    has_parameters = sp.Tuple(integrand, *ends).free_symbols - {x}
    if has_parameters and not _has_no_pole(integrand, x):
        raise Unsupported("At some values of its parameters, the integral may run through a pole.")
    same = sp.Symbol("_x", **x.assumptions0)  # so that the cache knows the integral again
    return closed_form(sp.Integral(integrand.xreplace({x: same}), (same, *ends)))


def _has_no_pole(node: Any, x: Any) -> bool:
    if node.is_Atom or not node.has(x):
        return True
    if isinstance(node, sp.Pow | sp.log):
        whole = node.is_Pow and node.exp.is_Integer
        if not (node.args[0].is_positive or (whole and (node.exp > 0 or node.base.is_nonzero))):
            return False
    elif not isinstance(node, (sp.Add, sp.Mul, *_CONTINUOUS)):
        return False
    return all(_has_no_pole(part, x) for part in node.args)


@lru_cache(maxsize=256)
def closed_form(node: Any) -> Any:
    try:
        value = node.doit()
    except NotImplementedError:  # such as a limit that depends on the sign of a difference
        value = node
    if value.has(sp.Limit, sp.Integral, sp.Sum, sp.Product, sp.AccumBounds, sp.nan, sp.zoo):
        raise Unsupported(f"SymPy finds no value for this {type(node).__name__.lower()}.")
    return value
