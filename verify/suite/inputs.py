"""Hypothesis strategies that several topics share. Drawing a seed is far cheaper than drawing
every entry, so large or structured inputs are built from `seeds`."""

from typing import TypeAlias

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from verify.operations.problems import conditioned, orthonormal

__all__ = ["Floats", "arrays", "conditioned", "orthonormal", "reals", "seeds", "vectors"]

Floats: TypeAlias = NDArray[np.float64]

seeds = st.integers(0, 2**32 - 1)


def reals(low: float = -4.0, high: float = 4.0) -> st.SearchStrategy[float]:
    """Floats in a range, with magnitudes below 2^-40 made zero: bounds stated in terms of the
    unit roundoff assume that no product underflows."""
    return st.floats(low, high).map(lambda x: x if abs(x) >= 2.0**-40 or low > 0 else 0.0)


def arrays(
    shape: int | tuple[int, ...], elements: st.SearchStrategy[float] | None = None
) -> st.SearchStrategy[Floats]:
    """float64 arrays of one shape, by default with entries from `reals()`."""
    size = int(np.prod(shape))
    entries = st.lists(reals() if elements is None else elements, min_size=size, max_size=size)
    return entries.map(lambda values: np.array(values, np.float64).reshape(shape))


def vectors(
    least: int = 1, most: int = 5, elements: st.SearchStrategy[float] | None = None
) -> st.SearchStrategy[Floats]:
    return st.integers(least, most).flatmap(lambda length: arrays(length, elements))
