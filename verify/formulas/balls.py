"""A graph in Arb, at the precision that is current."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from spec.arithmetic import Array
from verify.formulas.graph import Node, fold, steps
from verify.formulas.intervals import Interval, enclose
from verify.oracle.arb import PRECISIONS

_AMPLIFYING = ("exp", "expm1", "sinh", "cosh", "sin", "cos")
"""Each turns an absolute error in its argument into a relative one."""
_HUGE = 2.0**1000


def _by_sign(switch: Any, negative: Any, zero: Any, positive: Any) -> Any:
    """Where the sign is not certain, a ball that holds every branch."""
    if switch > 0:
        return positive
    if switch < 0:
        return negative
    if switch.is_zero():
        return zero
    finite = negative.is_finite() and zero.is_finite() and positive.is_finite()
    return negative.union(zero).union(positive) if finite else arb.nan()


def _sigmoid(u: Any) -> Any:
    if u > 0:
        return 1 / (1 + (-u).exp())
    growth = u.exp()
    return growth / (1 + growth)


def _softplus(u: Any) -> Any:
    return u + (-u).exp().log1p() if u > 0 else u.exp().log1p()


def _log_cosh(u: Any) -> Any:
    if abs(u) > 1:
        return _softplus(2 * abs(u)) - abs(u) - arb.const_log2()
    half = (u / 2).sinh()
    return (2 * half * half).log1p()


def _power(u: Any, exponent: Fraction) -> Any:
    if exponent.denominator > 1:
        return u.sqrt() if 2 * exponent == 1 else u ** _number(exponent)
    if not u.contains(0) or not exponent:
        return u**exponent.numerator
    return arb(0, (u.abs_upper() ** exponent.numerator).abs_upper())


def _number(value: Fraction) -> Any:
    return arb(fmpq(value.numerator, value.denominator))


_STEPS: dict[str, Callable[..., Any]] = {
    "negate": operator.neg,
    "add": operator.add,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "by_sign": _by_sign,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "log_cosh": _log_cosh,
}


def evaluate(root: Node, x: Array, blur: Array = None) -> Array:
    """For an array of balls. Constants that are not exact are uncertain by `blur`.

    At a high precision, where time is dear, a hopeless point is NaN at once. It is not judged.
    """
    if ctx.prec <= PRECISIONS[1]:
        return _evaluate(root, x, blur)
    kept, result = ~_hopeless(root, x), np.full(x.shape, arb.nan(), object)
    result[kept] = _evaluate(root, x[kept], None if blur is None else blur[kept])
    return result


def _hopeless(root: Node, x: Array) -> Array:
    """Where an exponent or an angle leaves float64's range, and that blurs the whole result.

    A function of such an argument needs as many bits as the argument has before its point: for
    sin(exp(exp(22))), five billion.
    """
    inner = steps([step.args[0] for step in steps([root]) if step.step in _AMPLIFYING])
    points, found = np.asarray(x, np.float64), np.zeros(x.shape, bool)
    for step, (low, high) in zip(inner, enclose(inner, Interval(points, points)), strict=True):
        found |= (low > _HUGE) | (high < -_HUGE) | ((step.step == "exp") & (high < 1 / _HUGE))
    with ctx.workprec(PRECISIONS[0]):
        found[found] = [not ball.rad() < 1 for ball in _evaluate(root, x[found], None)]
    return found


def _evaluate(root: Node, x: Array, blur: Array) -> Array:
    def rule(step: Node, *args: Array) -> Array:
        if step.step == "power":
            return np.frompyfunc(lambda u: _power(u, step.number), 1, 1)(*args)
        if args:
            function = _STEPS.get(step.step) or getattr(arb, step.step)
            return np.frompyfunc(function, len(args), 1)(*args)
        if step.step == "x":
            return x
        value = arb.pi() if step.step == "pi" else _number(step.number)
        if blur is None or value.is_exact():
            return value
        return np.frompyfunc(lambda radius: value * arb(1, radius), 1, 1)(blur)

    return np.broadcast_to(np.asarray(fold([root], rule)[0], object), x.shape)
