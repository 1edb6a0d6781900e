"""What NumPy, PyTorch and JAX spell differently, so that a plain form is written once."""

import sys
from typing import Any

import ml_dtypes
import numpy as np


def library(x: Any) -> Any:
    """`torch`, `jax.numpy` or `numpy`. JAX's arrays are tracers while they are differentiated."""
    if "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor):
        return sys.modules["torch"]
    if "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array):
        return sys.modules["jax"].numpy
    return np


def _is_torch(x: Any) -> bool:
    return bool(library(x).__name__ == "torch")


def cast(x: Any, dtype: Any) -> Any:
    """To a dtype of x's library, or to one by name."""
    if isinstance(dtype, str):
        dtype = getattr(library(x), dtype, None) or getattr(ml_dtypes, dtype)
    return x.to(dtype) if _is_torch(x) else x.astype(dtype)


def wide(x: Any) -> Any:
    """In at least float32, as statistics and sums are kept."""
    return x if x.dtype.itemsize > 2 else cast(x, "float32")


def constant(x: Any) -> Any:
    """With no gradient through it."""
    if library(x) is np:
        return x
    return x.detach() if _is_torch(x) else sys.modules["jax"].lax.stop_gradient(x)


def positions(count: int, like: Any) -> Any:
    return library(like).arange(count, **({"device": like.device} if _is_torch(like) else {}))


def is_boolean(x: Any) -> bool:
    return str(x.dtype).endswith("bool")


def product(a: Any, b: Any) -> Any:
    """a @ b, summed in at least float32, which NumPy does not do in 16 bits by itself."""
    return cast(wide(a) @ wide(b), a.dtype) if library(a) is np else a @ b


def summed_like(x: Any, like: Any) -> Any:
    """x summed over the axes along which `like` is broadcast to it."""
    padded = (1,) * (x.ndim - like.ndim) + tuple(like.shape)
    if any(own not in (1, size) for own, size in zip(padded, x.shape, strict=True)):
        raise ValueError(f"{tuple(like.shape)} does not broadcast to {tuple(x.shape)}")
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    return cast((wide(x).sum(axis=axes) if axes else x).reshape(like.shape), like.dtype)


def row_sums(x: Any) -> Any:
    return x.sum(axis=-1, keepdims=True)


def row_means(x: Any) -> Any:
    return x.mean(axis=-1, keepdims=True)


def row_maxima(x: Any) -> Any:
    return library(x).amax(x, axis=-1, keepdims=True)
