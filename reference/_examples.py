"""Argument handling that the models of representations share."""

from numpy.typing import ArrayLike

from reference._arrays import Array, nonempty


def rows(value: ArrayLike, name: str, width: int) -> Array:
    """A finite matrix with one example a row, of the width that a model expects."""
    matrix = nonempty(value, name, ndim=2)
    if matrix.shape[1] != width:
        raise ValueError(f"{name} must have {width} columns, but has shape {matrix.shape}")
    return matrix
