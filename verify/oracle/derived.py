"""What is derived for an operation that states only its formula: kinks, sensitivity and scale."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from verify.dtypes import Array
from verify.oracle.arithmetics import FLOATS, Floats, Formula
from verify.oracle.duals import Dual, Duals
from verify.oracle.reverse import gradients

Subgradients = tuple[Array, Array]


def subgradients(formula: Formula, w: Array, args: Sequence[Any], count: int) -> Subgradients:
    """The lesser and the greater one-sided derivative where they differ, and NaN elsewhere.

    The columns of the first `count` arguments stand side by side.
    """
    sides = [np.hstack(gradients(FLOATS, formula, w, args, count, tie)) for tie in (-1, 1)]
    low, high = np.minimum(*sides), np.maximum(*sides)
    # Two branches that meet smoothly may still round differently.
    at_kink = high - low > 2.0**-40 * (np.abs(low) + np.abs(high))
    return np.where(at_kink, low, np.nan), np.where(at_kink, high, np.nan)


def sensitivity(m: Floats, formula: Formula, args: Sequence[Any], indices: Sequence[int]) -> Any:
    """Σ |x ∂y/∂x| over the listed arguments of an elementwise formula. A mask adds 0."""
    total: Any = 0
    for index in indices:
        x = args[index]
        moving = Dual(x, m.where(x > -np.inf, x, 0))
        y = formula(Duals(m), *args[:index], moving, *args[index + 1 :])
        total = total + (m.abs(y.slope) if isinstance(y, Dual) else 0)
    return total


def natural_scale(results: Callable[[float], Array]) -> float:
    """The size of a function's ordinary results. `results(r)` gives them for inputs within ±r.

    It is 1 if some result is at least that and half are at most that. Otherwise it is the nearer
    of the largest and the median, rounded up to a power of two.
    """
    for reach in 2.0, 2.0**5, 2.0**10:
        with np.errstate(all="ignore"):
            sizes = np.abs(results(reach))
        if (sizes := sizes[(sizes > 0) & (sizes < 2.0**1000)]).size:
            return float(2 ** np.ceil(np.log2(np.clip(1, np.median(sizes), sizes.max()))))
    return 0.0
