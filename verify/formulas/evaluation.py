"""Values of a formula at floats: from the intervals where those are narrow, and else from Arb."""

from typing import Any

import numpy as np
from flint import arb, ctx

from verify.dtypes import DTYPES, Array
from verify.formulas.graph import Node, equals, evaluate, steps
from verify.oracle.arb import ARB, PRECISIONS, certified
from verify.oracle.arithmetics import Floats, Formula
from verify.oracle.intervals import INTERVALS, Interval

SCREENING = 2.0**-36
"""A relative error that no verdict in float32 or a narrower dtype can feel."""
NEGLIGIBLE = 2.0**-170
"""An absolute error that none can feel: they all allow 2^-126 or more."""
_RESOLUTION = 2.0**-1050
_BLOCK = 2**13
"""Few enough values for the temporaries to stay in the cache."""
_AMPLIFYING = ("exp", "expm1", "sinh", "cosh", "sin", "cos")
"""Each turns an absolute error in its argument into a relative one."""
_HUGE = 2.0**1000


def with_early_exit(formula: Formula, root: Node) -> Formula:
    """`root` or a derivative of it, made NaN at once where Arb's high precisions are hopeless.

    That is where an exponent or an angle leaves float64's range, and this blurs the whole result.
    A function of such an argument needs as many bits as the argument has before its point: for
    sin(exp(exp(22))), five billion.
    """
    inner = steps([step.args[0] for step in steps([root]) if step.step in _AMPLIFYING])

    def in_arb(x: Array, kept: Array) -> Array:
        result = np.full(x.shape, arb.nan(), object)
        result[kept] = formula(ARB, x[kept])
        return result

    def hopeless(x: Array) -> Array:
        found = np.zeros(x.shape, bool)
        if ctx.prec > PRECISIONS[1]:
            points = Interval(*[np.asarray(x, np.float64)] * 2)
            for step, u in zip(inner, evaluate(inner, INTERVALS, points), strict=True):
                found |= (u.magnitude.low > _HUGE) | ((step.step == "exp") & (u.high < 1 / _HUGE))
            with ctx.workprec(PRECISIONS[0]):
                found[found] = [not ball.rad() < 1 for ball in in_arb(x, found)[found]]
        return found

    return lambda m, x: in_arb(x, ~hopeless(x)) if m is ARB else formula(m, x)


def screened(
    formula: Formula, x: Array, relative: float = SCREENING, absolute: Array | float = NEGLIGIBLE
) -> Array:
    """NaN wherever float64 is not shown to be within the relative plus the absolute error."""
    points, result = np.ravel(x), np.empty(np.size(x))
    absolute = np.broadcast_to(absolute, np.shape(x)).reshape(-1)
    for start in range(0, len(points), _BLOCK):
        part = slice(start, start + _BLOCK)
        y = formula(INTERVALS, Interval(*[points[part]] * 2))
        with np.errstate(all="ignore"):
            width, least = y.high - y.low, y.magnitude.low
            middle = np.where(least > 0, y.low + width / 2, 0)
            result[part] = np.where(width <= relative * least + absolute[part], middle, np.nan)
            np.copyto(result[part], y.high * np.inf, where=np.isinf(width) & (least > _HUGE))
    return result.reshape(np.shape(x))


def values(formula: Formula, x: Array, relative: float, absolute: Array | float) -> Array:
    """As `screened`, with Arb for the rest. NaN is left where no precision settles the value."""
    result = screened(formula, x, relative, absolute)
    unknown = np.isnan(result) & np.isfinite(x)
    if unknown.any():
        resolution = max(_RESOLUTION, np.broadcast_to(absolute, x.shape)[unknown].min())
        result[unknown] = _certified(formula, x[unknown], resolution)
    return result


def _certified(formula: Formula, x: Array, resolution: float) -> Array:
    found, _ = certified(lambda rows: formula(ARB, ARB.array(x[rows, None])), len(x), resolution)
    return found[:, 0]


def at_infinity(formula: Formula, x: Array) -> Array:
    """The limits at infinite x; NaN where intervals cannot show one, as for inf - inf."""
    ends = np.copysign(2.0**500, x), x
    y = formula(INTERVALS, Interval(np.minimum(*ends), np.maximum(*ends)))
    low, high = y.low, y.high
    with np.errstate(invalid="ignore"):
        is_narrow = high - low <= SCREENING * np.abs(low) + NEGLIGIBLE
        limits = [(low > 0) & (high == np.inf), (high < 0) & (low == -np.inf), is_narrow]
    return np.asarray(np.select(limits, [high, low, np.where(low * high > 0, low, 0)], np.nan))


def inside(domain: Node, x: Array) -> Array:
    """Where `domain` is surely 1, even if the formula's constants are rounded as x may have been.

    In float32, x - 0.1 is 0 at the number nearest to 0.1, so log(x - 0.1) is not asked for there.
    """
    if equals(domain, 1):
        return np.ones(x.shape, bool)
    coarsest = 4 * max(dtype.unit_roundoff for dtype in DTYPES.values())
    (y,) = evaluate([domain], INTERVALS, Interval(x, x), Interval(1 - coarsest, 1 + coarsest))
    result, unknown = np.full(x.shape, y.low > 0), y.holds_zero & (y.high > 0) & np.isfinite(x)

    def blurred(m: Floats, balls: Array) -> Any:
        points = np.asarray(balls, np.float64)
        units = [(dtype.round(points) == points) * dtype.unit_roundoff for dtype in DTYPES.values()]
        return evaluate([domain], m, balls, np.frompyfunc(arb, 2, 1)(1, 4 * np.max(units, 0)))[0]

    if unknown.any():
        result[unknown] = _certified(with_early_exit(blurred, domain), x[unknown], 0) == 1
    return result
