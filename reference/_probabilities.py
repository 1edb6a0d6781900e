"""Argument handling for probabilities, labels and counts."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, epsilon, float_dtype, nonempty, real_array


def nonnegative_array(value: ArrayLike, name: str, *, ndim: int | None = None) -> Array:
    array = nonempty(value, name, ndim=ndim)
    if (array < 0).any():
        raise ValueError(f"{name} must not be negative, but holds {array.min()}")
    return array


def distribution(
    value: ArrayLike, name: str, *, ndim: int | None = 1, axis: int | None = None
) -> Array:
    """Probabilities that sum to 1 up to rounding, in all or along `axis`; renormalized."""
    array = nonnegative_array(value, name, ndim=ndim)
    with np.errstate(over="ignore"):
        total = array.sum(axis=axis, keepdims=True)
    worst = total.flat[np.argmax(np.abs(total - 1))]
    # Half the digits: far more than rounding can take, and far less than a mistake does.
    if abs(worst - 1) > epsilon(float_dtype(value)) ** 0.5:
        what = name if axis is None else f"each column of {name}"
        raise ValueError(f"{what} must sum to 1, not {worst}")
    return np.asarray(array / total)


def binary(value: ArrayLike, name: str) -> Array:
    array = real_array(value, name, ndim=1)
    if not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only 0 and 1")
    return array


def class_labels(value: ArrayLike, name: str) -> Array:
    """A vector of numbers or strings."""
    array = np.asarray(value)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must be a vector with entries, but has shape {array.shape}")
    if array.dtype == object and not any(
        all(isinstance(label, kind) for label in array) for kind in (str, Real | np.bool_)
    ):
        raise ValueError(f"{name} must hold only strings, or only numbers")
    if (array != array).any():
        raise ValueError(f"{name} must not hold NaN")
    return array
