"""Problems for the matrix operations, from easy to nearly as hard as the dtype can pose."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verify.dtypes import Array, Dtype

Generator = np.random.Generator
Problems = Iterator[tuple[Any, ...]]

_WIDE = ((130, 33), (150, 70))
"""More columns than one or two blocks of a blocked factorization."""


def orthonormal(rng: Generator, rows: int, columns: int) -> NDArray[np.float64]:
    """A random matrix with orthonormal columns."""
    return np.asarray(np.linalg.qr(rng.standard_normal((rows, columns)))[0], np.float64)


def conditioned(rng: Generator, rows: int, columns: int, condition: float) -> NDArray[np.float64]:
    """A random tall matrix whose singular values fall evenly in log scale from 1 to 1/condition."""
    singular = np.geomspace(1, 1 / condition, columns)
    return orthonormal(rng, rows, columns) * singular @ orthonormal(rng, columns, columns)


def _conditions(dtype: Dtype, size: int, count: int) -> Array:
    """They stop 32 times short of where libraries, by default, call a matrix rank deficient."""
    return np.geomspace(1.5, max(2, 1 / (64 * size * dtype.unit_roundoff)), count)


def regressions(rng: Generator, dtype: Dtype) -> Problems:
    yield np.array([[2.0]]), np.array([3.0])
    for rows, columns, count in ((3, 2, 6), (3, 3, 3), (12, 4, 6), (70, 9, 2), (4099, 2, 1)):
        for condition in _conditions(dtype, rows, count):
            X = conditioned(rng, rows, columns, condition) * np.sqrt(rows)
            fitted = X @ rng.standard_normal(columns)
            # Only a small residual tells the normal equations from a stable method.
            yield X, fitted
            yield X, fitted + rng.standard_normal(rows)
    for condition in _conditions(dtype, 12, 4):  # features in unlike units
        X = orthonormal(rng, 12, 4) * np.geomspace(1, 1 / condition, 4)
        yield X, X @ rng.standard_normal(4)
    for rows, columns in _WIDE:
        X = conditioned(rng, rows, columns, 1.5) * np.sqrt(rows)
        yield X, X @ rng.standard_normal(columns) + rng.standard_normal(rows) / 8
    yield np.array([[0.0, 1], [1, 0], [0, 0]]), np.array([1.0, 2, 3])
    yield np.array([[1.0, 1], [1, 2], [1, 3]]), np.zeros(3)


def penalized_regressions(rng: Generator, dtype: Dtype) -> Problems:
    penalties = (0.5, 2.0**-6, 3.0, 2.0 ** -(dtype.bits // 3), 48.0)
    for index, (X, y) in enumerate(regressions(rng, dtype)):
        yield X, y, penalties[index % len(penalties)]
    yield np.array([[1.0, 1], [2, 2], [3, 3]]), np.array([1.0, 2, 4]), 0.5


def symmetric_systems(rng: Generator, dtype: Dtype) -> Problems:
    yield np.array([[2.0]]), np.array([3.0])
    for size, count in ((2, 6), (5, 6), (24, 3), (70, 1)):
        for condition in _conditions(dtype, size, count):
            for signs in (1, (-1) ** np.arange(size)):
                basis = orthonormal(rng, size, size)
                H = basis * (signs * np.geomspace(1, 1 / condition, size)) @ basis.T
                yield (H + H.T) / 2, rng.standard_normal(size)
    for corner in (0, dtype.unit_roundoff**0.75):  # elimination must pivot
        yield np.array([[corner, 1], [1, 0.75]]), rng.standard_normal(2)


def samples(rng: Generator, dtype: Dtype) -> Problems:
    yield (np.array([[1.0], [2], [6]]),)
    for rows, columns, count in ((4, 2, 4), (12, 4, 4), (70, 9, 2), (4099, 2, 1)):
        for condition in np.sqrt(_conditions(dtype, rows, count)):
            X = conditioned(rng, rows, columns, condition) * np.sqrt(rows)
            for offset in (0, 3, dtype.unit_roundoff**-0.5):
                yield (X + offset * rng.uniform(0.5, 1, columns),)
    yield (conditioned(rng, *_WIDE[0], 4) * np.sqrt(_WIDE[0][0]),)


def chains(rng: Generator, dtype: Dtype) -> Problems:
    """Irreducible chains whose columns sum to exactly 1 in the dtype."""

    def completed(moves: Array) -> tuple[Array]:
        grid = 2 * dtype.unit_roundoff
        moves = np.floor(moves * (1 - np.eye(len(moves))) / grid) * grid
        return (moves + np.diag(1 - moves.sum(axis=0)),)

    yield (np.ones((1, 1)),)
    for size in (2, 3, 6, 24):
        for _ in range(3):
            yield completed(rng.uniform(0.2, 1, (size, size)) / size)
    yield completed(rng.uniform(0.5, 1, (70, 70)) / 70)
    yield (np.array([[0, 0.5, 0], [1, 0, 1], [0, 0.5, 0]]),)  # periodic, and π is not uniform
    for size in (3, 6):
        yield (np.roll(np.eye(size), 1, axis=0),)
        yield completed(np.eye(size, k=1) * 0.5 + np.eye(size, k=-1) * 0.375)
    for size in (2, 6):
        side = np.arange(size) < size // 2
        for coupling in np.geomspace(0.1, min(0.05, 2**13 * dtype.unit_roundoff), 5):
            weights = np.where(side[:, None] == side, 1, coupling * (1 + side))
            yield completed(weights * rng.uniform(0.5, 1, (size, size)) / size)
