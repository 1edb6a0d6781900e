"""What a joint table says of one variable, given others."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, float_dtype, nonempty, rounded
from reference._probabilities import distribution

__all__ = ["condition_joint", "conditional_mean", "conditional_median"]


def condition_joint(joint: ArrayLike, observed: Mapping[int, int]) -> Array:
    """The distribution of the other variables, given that variable i has the value observed[i].

    `joint` has one axis a variable. The result keeps the unobserved axes, in their order.

    >>> condition_joint([[0.125, 0.375], [0.25, 0.25]], {0: 0})
    array([0.25, 0.75])
    """
    table = distribution(joint, "joint", ndim=None)
    if not isinstance(observed, Mapping):
        raise ValueError(f"observed must map axes to values, not be {type(observed).__name__}")
    for axis, value in observed.items():
        if count(axis, "each key of observed", least=0) >= table.ndim:
            raise ValueError(f"observed names axis {axis}, but joint has shape {table.shape}")
        if count(value, "each value of observed", least=0) >= table.shape[axis]:
            raise ValueError(f"observed[{axis}] must be below {table.shape[axis]}, but is {value}")
    section = table[tuple(observed.get(axis, slice(None)) for axis in range(table.ndim))]
    if not section.any():
        raise ValueError("observed has probability 0 under joint")
    return rounded(section / section.sum(), float_dtype(joint))


def conditional_mean(joint: ArrayLike, values: ArrayLike) -> Array:
    """E[Y | X = i] for each i, the prediction of least squared error.

    joint[i, j] is the probability that X = i and Y = values[j]. A value is a number or a vector.

    >>> conditional_mean([[0.25, 0.25], [0.125, 0.375]], [0, 4])
    array([2., 3.])
    """
    conditional, y = _conditional_and_values(joint, values)
    with np.errstate(over="ignore"):  # rounding alone can carry an average past the largest value
        mean = np.clip(conditional @ y, y.min(axis=0), y.max(axis=0))
    return rounded(mean, float_dtype(joint, values))


def conditional_median(joint: ArrayLike, values: ArrayLike) -> Array:
    """A median of Y given X = i for each i, a prediction of least absolute error.

    The arguments are those of `conditional_mean`. Vectors get a median in each coordinate. Where
    a whole interval is optimal, the result is its lower end. The mass up to a value is compared
    with the mass above it, not with 1/2, so equal probabilities tie exactly.

    >>> conditional_median([[0.4, 0.3, 0.3]], [0, 1, 100])
    array([1.])
    """
    conditional, y = _conditional_and_values(joint, values)

    def medians(coordinate: Array) -> Array:
        order = np.argsort(coordinate)
        mass = conditional[:, order]
        up_to = np.cumsum(mass[:, :-1], axis=1)
        above = np.cumsum(mass[:, :0:-1], axis=1)[:, ::-1]
        return np.asarray(coordinate[order][np.sum(up_to < above, axis=1)])

    return rounded(np.apply_along_axis(medians, 0, y), float_dtype(joint, values))


def _conditional_and_values(joint: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
    table, y = distribution(joint, "joint", ndim=2), nonempty(values, "values")
    if y.ndim > 2 or y.shape[:1] != table.shape[1:]:
        raise ValueError(
            f"values must list a number or a vector for each of the {table.shape[1]} columns"
            f" of joint, but has shape {y.shape}"
        )
    marginal = table.sum(axis=1, keepdims=True)
    if not marginal.all():
        raise ValueError(f"row {np.argmin(marginal)} of joint has probability 0")
    return table / marginal, y
