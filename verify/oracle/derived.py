"""The gradient and the error model of an operation that states only its formula.

Each entry of a row is perturbed in turn, along a new leading axis, so a row of length n costs
n² for the gradient and the value's sensitivity, and n³ for the gradient's.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from spec.arithmetic import Array
from verify.errors import UsageError
from verify.oracle.arithmetics import FLOATS, Floats
from verify.oracle.duals import Dual, Duals, OneSided, Unsigned

Formula = Callable[..., Array]

LONGEST_ROW = 2**13
_PERTURBED = 2**16
"""About how many entries the copies of the rows hold at once, which bounds the memory."""


def _perturbed(
    m: Floats,
    formula: Formula,
    args: Sequence[Any],
    index: int,
    entries: slice = slice(None),
    kind: type[Dual] = Dual,
    direction: int = 1,
) -> Dual:
    """y with slope[..., j, i] = ∂y_i/∂x_j, for these entries j of the argument at `index`."""
    positions = np.arange(args[index].shape[-1])
    steps = direction * (positions[entries, None] == positions)
    spread = [a[..., None, :] if getattr(a, "shape", ()) else a for a in args]
    x = spread[index] + np.zeros((len(steps), 1), int)
    # Every dual argument is lifted, or the formula would mix two levels of nesting.
    lifted = [kind(a, _zero(m, a)) if isinstance(a, Dual) else a for a in spread]
    lifted[index] = kind(x, _zero(m, x) + steps)
    y = formula(Duals(m), *lifted)
    return y if isinstance(y, Dual) else Dual(y, _zero(m, y + _zero(m, x[..., :1])))


def _zero(m: Floats, like: Array) -> Array:
    return m.where(np.zeros(like.shape, bool), like, 0)


def _pulled_back(m: Floats, jacobian: Array, w: Array) -> Array:
    return m.sum(jacobian * w[..., None, :])[..., 0]


def gradient(m: Floats, formula: Formula, w: Array, args: Sequence[Any], index: int) -> Array:
    """The vector-Jacobian product in the argument at `index`."""
    y = _perturbed(m, formula, args, index)
    if isinstance(m, Duals):
        return _pulled_back(m, y.slope, w)
    # The slope of log is 1/x at negative x too, so an undefined value must spoil its slope.
    defined = (y.value < np.inf) | (y.value > -np.inf)
    return _pulled_back(m, m.where(defined, y.slope, np.nan), w)


def gradient_terms(m: Floats, formula: Formula, w: Array, args: Sequence[Any], index: int) -> Array:
    """The gradient with every term of the chain rule taken by its size."""
    return _pulled_back(m, _perturbed(m, formula, args, index, kind=Unsigned).slope, m.abs(w))


def moved_by_sums(m: Floats, formula: Formula, args: Sequence[Any], slack: float) -> Array:
    """How far the result moves, in units of `slack`, when each of the formula's sums is rounded.

    A rounded mean can move a result more than any rounding of the inputs does. The sums are moved
    all one way and then alternately, since either could cancel, and by two amounts, since the
    effect can fade as the error grows.
    """
    exact, furthest = formula(m, *args), None
    for pattern in ((1,), (1, -1), (1 / 16,), (1 / 16, -1 / 16)):
        signs, rounding = itertools.cycle(pattern), copy.copy(m)

        def rounded_sum(x: Array, signs: Iterator[float] = signs) -> Array:
            return m.sum(x) + m.sum(m.abs(x)) * (next(signs) * slack)

        rounding.sum = rounded_sum  # type: ignore[method-assign]
        moved = m.abs(formula(rounding, *args) - exact) / slack
        moved = m.where(moved < np.inf, moved, 0)
        furthest = moved if furthest is None else m.where(moved > furthest, moved, furthest)
    return furthest


def subgradients(
    formula: Formula, w: Array, args: Sequence[Any], count: int
) -> tuple[Array, Array]:
    """The lesser and the greater one-sided derivative where they differ, and NaN elsewhere.

    The columns of the first `count` arguments stand side by side.
    """

    def side(direction: int) -> Array:
        found = (
            _perturbed(FLOATS, formula, args, index, kind=OneSided, direction=direction)
            for index in range(count)
        )
        return direction * np.hstack([_pulled_back(FLOATS, y.slope, w) for y in found])

    low, high = np.sort([side(-1), side(1)], axis=0)
    # Two branches that meet smoothly may still round differently.
    at_kink = high - low > 2.0**-40 * (np.abs(low) + np.abs(high))
    return np.where(at_kink, low, np.nan), np.where(at_kink, high, np.nan)


def sensitivity(m: Floats, formula: Formula, args: Sequence[Any], indices: Sequence[int]) -> Array:
    """Σ_j |∂y/∂x_j| |x_j| over the entries of the listed arguments; a masked entry adds 0."""
    if (length := args[0].shape[-1]) > LONGEST_ROW:
        raise UsageError(
            f"A bound is derived for rows of up to {LONGEST_ROW:,} entries, not {length:,}."
            " Give the operation a `bound`."
        )
    return sum(_weighted(m, formula, args, indices))


def _weighted(
    m: Floats, formula: Formula, args: Sequence[Any], indices: Sequence[int]
) -> Iterator[Array]:
    for index in indices:
        size = m.abs(m.where(args[index] > -np.inf, args[index], 0))
        step = max(1, _PERTURBED // max(size.size, 1))
        for start in range(0, size.shape[-1], step):
            entries = slice(start, start + step)
            slopes = _perturbed(m, formula, args, index, entries).slope
            yield (m.abs(slopes) * size[..., entries, None]).sum(axis=-2)
