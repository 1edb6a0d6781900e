"""Arguments of the elementwise and row operations, and of their gradients."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from reference._arrays import Array, any_array, real_array, with_shape

Axis: TypeAlias = int | tuple[int, ...] | None
"""Which axis holds a row. As in NumPy, a tuple joins several into one row, and None joins all."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def along_axis(leading: str, *, shared: tuple[str, ...] = ()) -> Callable[[_Function], _Function]:
    """Gives meaning to the `axis` parameter of an operation whose body works on the last axis.

    Every argument with as many axes as the `leading` one has its rows moved to the end, and results
    that hold rows are moved back. Arrays with one number a row need no moving. The `shared`
    arguments have the shape of one row, as do their gradients, which follow the first result.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)

        @wraps(function)
        def on_any_axis(*args: Any, axis: Axis = -1, **kwargs: Any) -> Any:
            if type(axis) is int and axis == -1:
                return function(*args, **kwargs)
            arguments = signature.bind(*args, **kwargs).arguments
            model = any_array(arguments[leading], leading)
            axes = _axes(axis, model.ndim, leading)
            order = [other for other in range(model.ndim) if other not in axes] + axes
            moved = [model.shape[index] for index in order]
            flat = (*moved[: -len(axes)], math.prod(moved[-len(axes) :]))
            row = tuple(moved[-len(axes) :])
            for name, value in arguments.items():
                if name in shared:
                    if value is not None:
                        with_shape(value, name, row)
                        arguments[name] = np.ravel(value)
                elif (array := any_array(value, name)).ndim == model.ndim:
                    same_shape(**{leading: model, name: array})
                    arguments[name] = array.transpose(order).reshape(flat)

            def restored(part: Array) -> Array:
                holds_rows = part.ndim == len(flat)
                return part.reshape(moved).transpose(np.argsort(order)) if holds_rows else part

            result = function(**arguments)
            if shared and isinstance(result, tuple):
                return restored(result[0]), *(part.reshape(row) for part in result[1:])
            return tuple(map(restored, result)) if isinstance(result, tuple) else restored(result)

        return cast(_Function, on_any_axis)

    return decorate


def _axes(axis: Axis, ndim: int, name: str) -> list[int]:
    try:
        if axes := normalize_axis_tuple(tuple(range(ndim)) if axis is None else axis, ndim):
            return sorted(axes)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"axis must name distinct axes among the {ndim} of {name}, but is {axis!r}")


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


def broadcast(array: Array, name: str, shape: tuple[int, ...], of: str) -> Array:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} must broadcast to {shape}, the shape of {of}, but has shape {array.shape}"
        ) from None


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
