"""The gradient and the error model of an operation that states only its formula.

Each entry of a row is perturbed in turn, along a new leading axis, so a row of length n costs
n² for the gradient and the value's sensitivity, and n³ for the gradient's.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from spec.arithmetic import Array
from verify.oracle.arithmetics import Floats
from verify.oracle.duals import Dual, Duals

Formula = Callable[..., Array]


def _jacobian(m: Floats, formula: Formula, args: Sequence[Any], index: int) -> Array:
    """J[..., j, i] = ∂y_i/∂x_j, for x the argument at `index`."""
    n = args[index].shape[-1]
    spread = [a[..., None, :] if getattr(a, "shape", ()) else a for a in args]
    x = spread[index] + np.zeros((n, 1), int)
    # Every dual argument is lifted, or the formula would mix two levels of nesting.
    lifted = [Dual(a, _zero(m, a)) if isinstance(a, Dual) else a for a in spread]
    lifted[index] = Dual(x, _zero(m, x) + np.eye(n, dtype=int))
    y = formula(Duals(m), *lifted)
    return y.slope if isinstance(y, Dual) else _zero(m, x)


def _zero(m: Floats, like: Array) -> Array:
    return m.where(np.zeros(like.shape, bool), like, 0)


def gradient(m: Floats, formula: Formula, w: Array, args: Sequence[Any], index: int) -> Array:
    """The vector-Jacobian product in the argument at `index`."""
    return m.sum(_jacobian(m, formula, args, index) * w[..., None, :])[..., 0]


def sensitivity(m: Floats, formula: Formula, args: Sequence[Any], indices: Sequence[int]) -> Array:
    """Σ_j |∂y/∂x_j| |x_j| over the entries of the listed arguments; a masked entry adds 0."""
    return sum(_weighted(m, formula, args, indices))


def _weighted(
    m: Floats, formula: Formula, args: Sequence[Any], indices: Sequence[int]
) -> Iterator[Array]:
    for index in indices:
        size = m.abs(m.where(args[index] > -np.inf, args[index], 0))
        yield (m.abs(_jacobian(m, formula, args, index)) * size[..., None]).sum(axis=-2)
