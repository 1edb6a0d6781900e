"""Argument handling that the optimizers share."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, nonempty, real_array, require_functions, rounded

Objective: TypeAlias = Callable[[Array], ArrayLike]
Projection: TypeAlias = Callable[[Array], ArrayLike]


class NonFiniteCurvatureError(ValueError):
    """A Hessian or Fisher matrix is not finite. In the middle of a run, that is divergence."""


def shaped(value: ArrayLike, name: str, x: Array, *, finite: bool = True) -> Array:
    array = real_array(value, name, finite=finite)
    if array.shape != x.shape:
        raise ValueError(f"{name} has shape {array.shape}, but x has shape {x.shape}")
    return array


def point_and_gradient(x: ArrayLike, g: ArrayLike) -> tuple[Array, Array, np.dtype[Any]]:
    """Both in float64, and the dtype of x."""
    point = nonempty(x, "x")
    return point, shaped(g, "g", point), float_dtype(x)


def moved(x: Array, g: Array, step_size: float, dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return rounded(x - step_size * g, dtype)


def projected(x: Array, project: Projection | None) -> Array:
    """A point that overflowed is left as it is, for the driver to report."""
    if project is None or not np.isfinite(x).all():
        return x
    require_functions(project=project)
    return rounded(shaped(project(x), "project(x)", x).copy(), x.dtype)


def evaluated(objective: Objective, x: Array, name: str) -> float:
    """objective(x), which may be NaN or infinite: optimizers try points that are no good."""
    require_functions(**{name: objective})
    try:
        with np.errstate(all="ignore"):
            value = real_array(objective(x), f"{name}(x)", finite=False)
    except OverflowError:  # Python's own floats raise where NumPy's give infinity
        return math.inf
    if value.size != 1:
        raise ValueError(f"{name}(x) must be one number, but has shape {value.shape}")
    return float(value.item())
