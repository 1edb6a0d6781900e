"""Values of a graph at floats: from the intervals where those are narrow, and else from Arb."""

import numpy as np

from spec.arithmetic import Array
from verify.dtypes import DTYPES
from verify.formulas import balls
from verify.formulas.graph import Node, equals
from verify.formulas.intervals import Interval, enclose
from verify.oracle.arb import ARB, certified

SCREENING = 2.0**-36
"""A relative error that no verdict in float32 or a narrower dtype can feel."""
NEGLIGIBLE = 2.0**-170
"""An absolute error that none can feel: they all allow 2^-126 or more."""
_RESOLUTION = 2.0**-1050
_BLOCK = 2**13
"""Few enough values for the temporaries to stay in the cache."""


def screened(
    root: Node, x: Array, relative: float = SCREENING, absolute: Array = NEGLIGIBLE
) -> Array:
    """NaN wherever float64 is not shown to be within the relative plus the absolute error."""
    points, result = np.ravel(x), np.empty(np.size(x))
    absolute = np.broadcast_to(absolute, np.shape(x)).reshape(-1)
    for start in range(0, len(points), _BLOCK):
        part = slice(start, start + _BLOCK)
        low, high = enclose([root], Interval(*[points[part]] * 2))[0]
        with np.errstate(all="ignore"):
            width = high - low
            least = np.maximum(np.maximum(low, -high), 0)
            middle = np.where(least > 0, low + width / 2, 0)
            result[part] = np.where(width <= relative * least + absolute[part], middle, np.nan)
        overflowed = np.isinf(width) & (least > 2.0**1000)
        result[part][overflowed] = np.sign(high[overflowed]) * np.inf
    return result.reshape(np.shape(x))


def values(root: Node, x: Array, relative: float, absolute: Array) -> Array:
    """As `screened`, with Arb for the rest. NaN is left where no precision settles the value."""
    result = screened(root, x, relative, absolute)
    unknown = np.isnan(result) & np.isfinite(x)
    if unknown.any():
        rest = x[unknown][:, None]
        resolution = max(_RESOLUTION, np.broadcast_to(absolute, x.shape)[unknown].min())
        found, _ = certified(
            lambda rows: balls.evaluate(root, ARB.array(rest[rows])), len(rest), resolution
        )
        result[unknown] = found[:, 0]
    return result


def at_infinity(root: Node, x: Array) -> Array:
    """The limits at infinite x; NaN where intervals cannot show one, as for inf - inf."""
    ends = np.copysign(2.0**500, x), x
    low, high = enclose([root], Interval(np.minimum(*ends), np.maximum(*ends)))[0]
    with np.errstate(invalid="ignore"):
        is_narrow = high - low <= SCREENING * np.abs(low) + NEGLIGIBLE
        limits = [(low > 0) & (high == np.inf), (high < 0) & (low == -np.inf), is_narrow]
    return np.select(limits, [high, low, np.where(low * high > 0, low, 0)], np.nan)


def inside(domain: Node, x: Array) -> Array:
    """Where `domain` is surely 1, even if the formula's constants are rounded as x may have been.

    In float32, x - 0.1 is 0 at the number nearest to 0.1, so log(x - 0.1) is not asked for there.
    """
    if equals(domain, 1):
        return np.ones(x.shape, bool)
    coarsest = max(dtype.unit_roundoff for dtype in DTYPES.values())
    low, high = enclose([domain], Interval(x, x), 4 * coarsest)[0]
    result, unknown = low > 0, np.logical_not((low > 0) | (high < 1)) & np.isfinite(x)
    if not unknown.any():
        return result
    rest = x[unknown][:, None]
    blur = 4 * np.max([(d.round(rest) == rest) * d.unit_roundoff for d in DTYPES.values()], axis=0)
    found, _ = certified(
        lambda rows: balls.evaluate(domain, ARB.array(rest[rows]), blur[rows]), len(rest), 0
    )
    result[unknown] = found[:, 0] == 1
    return result
