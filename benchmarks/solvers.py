"""Least squares against NumPy, and the stationary distribution against QuantEcon."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from quantecon import gth_solve

import reference
from benchmarks.timing import Comparison, compare

# Rows, columns, target and repeats.
SHAPES = (
    (100_000, 50, 1.5, 7),
    (1_000_000, 50, 1.5, 2),
    (1_000_000, 5, 1.5, 3),
    (100, 100, 3, 7),
    (1000, 1000, 3, 3),
    (50, 2000, 3, 7),
    (500, 5000, 3, 3),
)


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    for rows, columns, target, repeats in SHAPES:
        X = rng.standard_normal((rows, columns))
        y = X @ rng.standard_normal(columns) + rng.standard_normal(rows)
        yield compare(
            f"least_squares, {rows:,} x {columns:,}",
            partial(reference.least_squares, X, y),
            "numpy.linalg.lstsq",
            partial(np.linalg.lstsq, X, y),
            target=target,
            repeats=repeats,
        )
    # The larger chain has ten times as many entries.
    for states, target, repeats in ((1000, 0.5, 7), (3163, None, 1)):
        T = rng.random((states, states))
        T /= T.sum(axis=0)
        yield compare(
            f"stationary_distribution, {states:,} states",
            partial(reference.stationary_distribution, T),
            "quantecon.gth_solve",
            partial(gth_solve, np.ascontiguousarray(T.T)),
            target=target,
            repeats=repeats,
        )
