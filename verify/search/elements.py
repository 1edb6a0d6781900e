"""Arguments of elementwise operations: landmarks, every magnitude, and in 16 bits every number."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from verify.dtypes import Array, Dtype
from verify.operations.operation import Domain
from verify.search.source import Shape, Source

_BANDS = ((1e-9, 1e-3), (1e-3, 1), (1, 10), (10, 100), (100, 1e4))


def _landmarks(dtype: Dtype) -> Array:
    """Where code branches: zero, round numbers, powers of two, and their neighbors."""
    decimals = np.outer(10.0 ** np.arange(-12, 13), [1, 2, 5]).ravel()
    parts = (np.arange(0, 10, 0.25), np.arange(10, 111), 2.0 ** np.arange(-40, 41), decimals)
    step = 2 * dtype.unit_roundoff
    around = np.outer(np.concatenate(parts), [1, 1 - step / 2, 1 + step]).ravel()
    return np.concatenate([around, -around])


def _every_number(dtype: Dtype) -> Array:
    numbers = np.arange(2**16, dtype=np.uint16).view(dtype.numpy).astype(np.float64)
    return numbers[np.isfinite(numbers)]


def batches(source: Source, domain: Domain, count: int) -> Iterator[tuple[Array, Shape]]:
    """Columns of values, each with the shape that the subject sees. Small ones come first.

    `count` is the size of the main sample.
    """
    rng, dtype = source.rng, source.dtype

    def column(values: Array | list[Any], drawn_from: Source = source) -> Array:
        table = np.reshape(values, (-1, 1))
        return drawn_from.settled(table if domain.is_unbounded else np.abs(table) % 1, domain)

    yield column([1, -2, 0, 0.5, 3]), (5,)
    yield column(rng.standard_normal(24) * 2), (2, 3, 4)
    # Code may branch on a whole array, so some arrays hold one sign and one size alone.
    for low, high in _BANDS:
        for sign in (1, -1):
            yield column(sign * source.spread(low, high, (24,))), (2, 3, 4)
    # A branch taken for the first entry, the last or the majority must suit an outlier too.
    for sign in (1, -1):
        for low, high in _BANDS[0], _BANDS[2]:
            values = sign * source.spread(low, high, (24,))
            values[[7, 12]] = -sign * 1000, -sign * 3
            yield column(values), (2, 3, 4)
    yield column(np.tile(rng.standard_normal(43) * 3, 3)), (3, 43)
    landmarks = column(_landmarks(dtype))
    yield landmarks, (len(landmarks),)
    if dtype.bits == 16:
        numbers = _every_number(dtype)[:, None]
        yield numbers, (len(numbers),)
        return
    part = (count // 4 + 1, 1)
    sizes = (source.magnitudes(part), source.spread(2**-6, 2**10, part))
    steps = [np.linspace(-1, 1, part[0])[:, None] + rng.random(part) / part[0] for _ in range(2)]
    sample = column(
        np.stack([*(source.signs(part) * x for x in sizes), steps[0] * 8, steps[1] * 128])
    )
    yield sample, (len(sample),)
    beyond = replace(source, outside=True)
    limits = [dtype.largest, dtype.smallest_normal, dtype.smallest_subnormal]
    extremes = np.append(beyond.magnitudes((count // 16, 1)), limits)
    yield column([extremes, -extremes], beyond), (2 * len(extremes),)
