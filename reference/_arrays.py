"""Argument handling that all references share."""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator


def any_array(value: ArrayLike, name: str) -> Array:
    """`value` as an array of whatever it holds."""
    # The first two tests spare plain input the import of numpy.ma.
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise ValueError(f"{name} must have no masked entries: remove or fill them first")
    if hasattr(type(value), "todense"):
        raise ValueError(f"{name} must be dense, but is sparse: pass {name}.toarray() instead")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array") from error


def real_array(
    value: ArrayLike, name: str, *, ndim: int | None = None, finite: bool = True
) -> Array:
    """`value` as a float64 array. It may be the caller's own, so never write to it."""
    array = any_array(value, name)
    if array.dtype.kind == "O":  # Python integers beyond int64, or fractions
        try:
            array = np.asarray(np.frompyfunc(lambda x: float(x + 0), 1, 1)(array), np.float64)
        except (TypeError, OverflowError) as error:
            raise ValueError(f"{name} must hold real numbers: {error}") from error
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    array = array.astype(np.float64, copy=False)
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional, but has shape {array.shape}")
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return array


def nonempty(value: ArrayLike, name: str, *, ndim: int | None = None) -> Array:
    """A finite float64 array with at least one entry."""
    array = real_array(value, name, ndim=ndim)
    if array.size == 0:
        raise ValueError(f"{name} must not be empty, but has shape {array.shape}")
    return array


def square_matrix(value: ArrayLike, name: str) -> Array:
    matrix = nonempty(value, name, ndim=2)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, but has shape {matrix.shape}")
    return matrix


def example_rows(value: ArrayLike, name: str, width: int) -> Array:
    """A finite matrix with one example a row, of the width that a model expects."""
    matrix = nonempty(value, name, ndim=2)
    if matrix.shape[1] != width:
        raise ValueError(f"{name} must have {width} columns, but has shape {matrix.shape}")
    return matrix


def with_shape(
    value: ArrayLike, name: str, shape: tuple[int, ...], *, finite: bool = True
) -> Array:
    array = real_array(value, name, finite=finite)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}")
    return array


def design_and_targets(X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """A matrix X with one example a row, and a vector y with one entry an example."""
    X, y = nonempty(X, "X", ndim=2), nonempty(y, "y", ndim=1)
    if len(y) != len(X):
        raise ValueError(f"y has {len(y)} entries, but X has {len(X)} rows")
    return X, y


def design_and_target_columns(X: ArrayLike, y: ArrayLike) -> tuple[Array, Array, tuple[int, ...]]:
    """X; y as a matrix with one target a column; and the shape of one example's y."""
    X, y = nonempty(X, "X", ndim=2), nonempty(y, "y")
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be a vector or have one target a column, not shape {y.shape}")
    if len(y) != len(X):
        raise ValueError(f"y has {len(y)} entries, but X has {len(X)} rows")
    return X, y.reshape(len(y), -1), y.shape[1:]


def number(value: float, name: str) -> float:
    return float(real_array(value, name, ndim=0))


def positive(value: float, name: str) -> float:
    if number(value, name) <= 0:
        raise ValueError(f"{name} must be positive, but is {value}")
    return float(value)


def nonnegative(value: float, name: str) -> float:
    if number(value, name) < 0:
        raise ValueError(f"{name} must not be negative, but is {value}")
    return float(value)


def flag(value: bool, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but is {value!r}")
    return bool(value)


def count(value: int, name: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}")
    return int(value)


def generator(rng: Seed) -> np.random.Generator:
    """The caller's generator, or a new one from an integer seed. Call it once in a function."""
    seed = isinstance(rng, int | np.integer) and not isinstance(rng, bool) and rng >= 0
    if not (seed or isinstance(rng, np.random.Generator)):
        raise ValueError(
            f"rng must be a seed (an integer from 0 up) or a numpy.random.Generator, not {rng!r}"
        )
    return np.random.default_rng(rng)


def require_functions(**arguments: object) -> None:
    for name, value in arguments.items():
        if not callable(value):
            raise ValueError(f"{name} must be a function, not {type(value).__name__}")


def float_dtype(*values: ArrayLike | None) -> np.dtype[Any]:
    """The dtype of a result: the widest floating dtype among the values, or else float64.

    Python scalars do not count, as in NumPy. bfloat16 is known by name, to spare an import.
    """
    dtypes = set()
    for value in values:
        if type(value) not in (int, float):
            with suppress(ValueError):  # a ragged list is for `real_array` to refuse, by name
                dtypes.add(np.asarray(value).dtype)
    floating = {dtype for dtype in dtypes if dtype.kind == "f" or dtype.name == "bfloat16"}
    if len(floating) > 1:
        return np.dtype(np.float64 if max(d.itemsize for d in floating) > 4 else np.float32)
    return floating.pop() if floating else np.dtype(np.float64)


def epsilon(dtype: np.dtype[Any]) -> float:
    """The spacing of the dtype at 1, for tolerances on inputs that were rounded to it."""
    return 2.0**-7 if dtype.name == "bfloat16" else float(np.finfo(dtype).eps)


def rounded(result: ArrayLike, dtype: np.dtype[Any]) -> Array:
    """Round a float64 result to the caller's dtype. Overflow to infinity is the right answer."""
    with np.errstate(over="ignore", under="ignore"):
        narrow: Array = np.asarray(result).astype(dtype, copy=False)[()]
    return narrow
