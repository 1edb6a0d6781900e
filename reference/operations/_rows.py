"""Arguments of the elementwise and row operations, and of their gradients."""

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, real_array


def not_nan(value: ArrayLike, name: str) -> Array:
    """A float64 array that may hold infinities."""
    array = real_array(value, name, finite=False)
    if np.isnan(array).any():
        raise ValueError(f"{name} must not hold NaN")
    return array


def rows(value: ArrayLike, name: str, *, finite: bool = True) -> Array:
    """A float64 array whose last axis is not empty. With `finite=False`, NaN is not looked for."""
    array = real_array(value, name, finite=finite)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} must have a last axis that is not empty, not shape {array.shape}")
    # NumPy sums pairwise only along contiguous memory.
    return np.ascontiguousarray(array)


def same_shape(**arrays: Array) -> None:
    """Refuse to broadcast: a column against a vector is the classic silent mistake in a loss."""
    (first, shape), *others = ((name, array.shape) for name, array in arrays.items())
    for name, other in others:
        if other != shape:
            raise ValueError(f"{name} has shape {other}, but {first} has shape {shape}")


def paired_rows(a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
    a, b = rows(a, "a"), rows(b, "b")
    same_shape(a=a, b=b)
    return a, b


def upstream_for(upstream: ArrayLike, shape: tuple[int, ...]) -> Array:
    """The upstream gradient of a result of this shape. One number stands for all entries."""
    array = real_array(upstream, "upstream")
    if array.shape not in ((), shape):
        raise ValueError(f"upstream has shape {array.shape}, but the result has shape {shape}")
    return np.broadcast_to(array, shape)


def upstream_per_row(upstream: ArrayLike, x: Array) -> Array:
    """The upstream gradient of a reduction of x, as a column that broadcasts against x."""
    return upstream_for(upstream, x.shape[:-1])[..., None]
