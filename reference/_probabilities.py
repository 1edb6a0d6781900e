"""Argument handling for probabilities, labels and counts."""

from collections.abc import Hashable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, any_array, epsilon, float_dtype, nonempty, real_array

PRINTED = 1e-6
"""How far a sum may be from 1 in any dtype, since published tables are printed to seven places."""


def _refuse_negative(array: Array, name: str) -> None:
    if (array < 0).any():
        raise ValueError(f"{name} must not be negative, but holds {array.min()}")


def nonnegative_array(value: ArrayLike, name: str, *, ndim: int | None = None) -> Array:
    array = nonempty(value, name, ndim=ndim)
    _refuse_negative(array, name)
    return array


@np.errstate(over="ignore")
def unit_totals(p: Array, dtype: np.dtype[np.generic], name: str, axis: int | None) -> Array:
    """The sums of p, in all, by column (axis 0) or by row (axis -1), once p is seen to hold
    probabilities that sum to 1 up to the rounding of the dtype that they came in."""
    _refuse_negative(p, name)
    # A few roundings of each entry, and a float32 accumulator in whatever normalized them.
    # float64 gets float32's allowance, as it often holds what a float32 model produced.
    single, terms = epsilon(np.dtype(np.float32)), p.size if axis is None else p.shape[axis]
    tolerance = 4 * max(epsilon(dtype), single) + terms * single / 2
    totals = np.asarray(p.sum(axis=axis, keepdims=True))
    if (wrong := totals[abs(totals - 1) > min(tolerance, 1 / 8)]).size:
        what = name if axis is None else f"each {'row' if axis else 'column'} of {name}"
        which = "it" if axis is None else "one"
        raise ValueError(f"{what} must sum to 1, but {which} sums to {wrong[0]}")
    return totals


def distribution(
    value: ArrayLike, name: str, *, ndim: int | None = 1, axis: int | None = None
) -> Array:
    """Probabilities that sum to 1 up to rounding, in all or along `axis`; renormalized."""
    array = nonempty(value, name, ndim=ndim)
    return np.asarray(array / unit_totals(array, float_dtype(value), name, axis))


def sum_rounding(terms: int, dtype: np.dtype[np.generic]) -> float:
    """How far rounding can take a sum from 1: 2 eps for the entries and their divisor, and eps a
    term for adding them up, in float32 at the least."""
    eps = epsilon(dtype)
    return 2 * eps + terms * min(eps, 2.0**-23)


def state_distribution(p: ArrayLike, name: str, *, ndim: int | None = None) -> Array:
    """p in float64, once it is seen to hold distributions on its last axis."""
    array = nonempty(p, name, ndim=ndim)
    if array.ndim == 0 or array.min() < 0:
        raise ValueError(f"{name} must be an array of probabilities, none of them negative")
    with np.errstate(over="ignore"):
        sums = array.sum(axis=-1, keepdims=True)
    wrong = sums[abs(sums - 1) > max(sum_rounding(array.shape[-1], float_dtype(p)), PRINTED)]
    if wrong.size:
        raise ValueError(f"{name} must sum to 1, but sums to {wrong[0]}")
    return array


def binary(value: ArrayLike, name: str) -> Array:
    array = real_array(value, name, ndim=1)
    if not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only 0 and 1")
    return array


def class_labels(value: ArrayLike, name: str) -> Array:
    """A vector of numbers or strings."""
    array = any_array(value, name)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must be a vector with entries, but has shape {array.shape}")
    if array.dtype == object and not any(
        all(isinstance(label, kind) for label in array) for kind in (str, Real | np.bool_)
    ):
        raise ValueError(f"{name} must hold only strings, or only numbers")
    if (array != array).any():
        raise ValueError(f"{name} must not hold NaN")
    return array


def declared_order(values: object) -> dict[Hashable, int] | None:
    """The rank of each category, if the values are an ordered categorical."""
    dtype = getattr(values, "dtype", None)
    if dtype is None or not getattr(dtype, "ordered", False):
        return None
    return {category: rank for rank, category in enumerate(dtype.categories)}


def classes_of(value: ArrayLike, name: str, examples: int) -> tuple[Array, Array]:
    """The distinct labels, sorted or in their declared order, and each example's position there."""
    labels = class_labels(value, name)
    if len(labels) != examples:
        raise ValueError(f"{name} has {len(labels)} entries, but X has {examples} rows")
    classes, members = np.unique(labels, return_inverse=True)
    if ranks := declared_order(value):
        order = np.argsort([ranks[label] for label in classes])
        return classes[order], np.argsort(order)[members]
    return classes, members
