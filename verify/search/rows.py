"""Rows built to provoke faults: a pattern of size about 1, then a scale, an offset and masks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from verify.dtypes import Array
from verify.operations.operation import Domain
from verify.search.source import Shape, Source

Pattern = Callable[[Source, Shape], Array | float]


def _noise(source: Source, shape: Shape) -> Array:
    return source.rng.standard_normal(shape)


def _ramp(source: Source, shape: Shape) -> Array:
    return np.linspace(-3, 3, shape[1])


def _one_hot(source: Source, shape: Shape) -> Array:
    return np.asarray(np.arange(shape[1]) == source.rng.integers(0, shape[1], (shape[0], 1)))


def _spike_height(length: int) -> float:
    return float(4 + 2 * np.sqrt(length))


def _spike_at(index: int) -> Pattern:
    """One entry outweighs all the others, so that losing it shows even in a long row."""

    def pattern(source: Source, shape: Shape) -> Array:
        rows = _noise(source, shape)
        rows[:, index] = _spike_height(shape[1])
        return rows

    return pattern


_PATTERNS: tuple[Pattern, ...] = (
    _spike_at(-1),
    lambda source, shape: 1,
    lambda source, shape: _noise(source, shape) / 2 - 8,  # padding with zeros would dominate
    lambda source, shape: _noise(source, shape) * 3,
    _noise,
    _ramp,
    lambda source, shape: -_ramp(source, shape),
    _spike_at(0),
    _one_hot,
    lambda source, shape: source.rng.integers(-2, 3, shape),  # ties and zeros
    lambda source, shape: (-1) ** np.arange(shape[1]),
    lambda source, shape: source.rng.random(shape),
    lambda source, shape: source.signs(shape) * source.spread(1e-4, 10, shape),
    lambda source, shape: 0,
    lambda source, shape: _noise(source, shape) + _ramp(source, shape),
)
_PLAIN_ROWS = 4
"""The first rows keep their pattern as it is. The longest lengths have no others."""


def _patterns(source: Source, shape: Shape) -> Array:
    rows = np.empty(shape)
    for first, pattern in enumerate(_PATTERNS[: shape[0]]):
        block = rows[first :: len(_PATTERNS)]
        block[:] = pattern(source, block.shape)
    return rows


def _placements(source: Source, count: int) -> tuple[Array, Array]:
    """A scale and an offset for each row."""
    column = (count, 1)
    anywhere, sign = source.magnitudes(column), source.signs(column)
    narrow = anywhere * source.spread(source.dtype.unit_roundoff, 0.25, column)
    modest, zero = source.spread(0.25, 8, column), np.zeros(column)
    choices = [(anywhere / 4, zero), (narrow, sign * anywhere)]
    if not source.outside:
        choices += [
            (source.rng.choice([1, 1, 2, 5, 10, 20], column), zero),
            (source.spread(1 / 16, 256, column), zero),
            (source.spread(1e-6, 0.1, column), zero),
            (modest, sign * source.spread(1, 1024, column)),
            (modest, sign * source.spread(16, source.dtype.working_range[1], column)),
        ]
    placed = source.mixed(*map(np.hstack, choices))
    if not source.outside:
        placed[:_PLAIN_ROWS] = 1, 0
    return placed[:, :1], placed[:, 1:]


def real_rows(source: Source, shape: Shape, domain: Domain) -> Array:
    is_plain = shape[0] <= _PLAIN_ROWS and not source.outside
    scale, offset = (1, 0) if is_plain else _placements(source, shape[0])
    rows = source.settled(_patterns(source, shape) * scale + offset, domain)
    if lone := _lone_entry(source, shape[1], domain):
        rows[0, :-1], rows[0, -1] = lone
        if domain is Domain.REAL:  # in a narrow range it takes many entries to show
            rows[3:4] = np.where(np.arange(shape[1]) < shape[1] * 7 // 8, *lone)
    if domain is Domain.LOGITS and source.contract.masks:
        some = rows[3::4]
        largest = source.dtype.largest
        finite = [-x for x in (1e30, 0.7 * largest, 1e20) if source.dtype.has_extremes]
        fills = source.dtype.round([-np.inf, -largest, *finite[:1], -np.inf, *finite[1:]])
        fill = np.resize(fills, (len(some), 1))
        some[:] = np.where(_hidden(source, some.shape), fill, some)
    return rows


def _lone_entry(source: Source, length: int, domain: Domain) -> tuple[float, float] | None:
    """Two numbers to stand for a spike that the contract's range cannot hold: the rest, and it.

    Squeezed into the range, a spike no longer outweighs the rest of a long row.
    """
    if source.outside or not source.contract.range or length < 64:
        return None
    (low, high), height = source.contract.range, _spike_height(length)
    if low <= -height and height <= high:
        return None
    rest = np.clip(0, low, high)
    lone = np.clip(rest + (height if high - rest >= rest - low else -height), low, high)
    if domain is Domain.LOGITS:
        lone = np.clip(height, low, high)
        rest = max(low, lone - height)
    inward = source.inward(low, 1), source.inward(high, -1)
    rest, lone = np.clip(source.dtype.round(np.array([rest, lone])), *inward)
    return rest, lone


def _hidden(source: Source, shape: Shape) -> Array:
    """Prefixes, suffixes, scattered entries or all but one. One entry of a row always stays."""
    if shape[0] == 1:
        return np.arange(shape[1]) < shape[1] * 7 // 8
    position, kept = np.arange(shape[1]), source.rng.integers(0, shape[1], (shape[0], 1))
    scattered = source.rng.random(shape) < 0.5
    hidden = source.mixed(position < kept, position > kept, scattered, True)
    hidden &= position != kept
    hidden[:1] = position < shape[1] * 7 // 8
    return hidden


def distributions(source: Source, shape: Shape, *, zeros: bool = True) -> Array:
    depth = -np.log(source.dtype.smallest_subnormal if source.outside else 2.0**-40)
    scale = source.spread(depth / 30 if source.outside else 0.01, depth / 3, (shape[0], 1))
    logits = _patterns(source, shape) * scale
    if zeros:
        logits[3::4] = np.where(_hidden(source, logits[3::4].shape), -np.inf, logits[3::4])
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    if not zeros:
        weights += source.dtype.working_range[0] * 2 * weights.sum(axis=1, keepdims=True)
    return _normalized(source, weights)


def _normalized(source: Source, weights: Array) -> Array:
    least = source.dtype.smallest_subnormal if source.outside else source.dtype.working_range[0]
    weights = np.where(weights / weights.sum(axis=1, keepdims=True) < least, 0, weights)
    return source.dtype.round(weights / weights.sum(axis=1, keepdims=True))


def leading(source: Source, shape: Shape, domain: Domain) -> Array:
    """Rows for an operation's first argument."""
    if domain is Domain.DISTRIBUTION:
        return distributions(source, shape)
    if domain is Domain.UNIT:
        return source.settled(source.units(shape), domain)
    return real_rows(source, shape, domain)


def companion(source: Source, first: Array, domain: Domain) -> Array:
    """Rows for a later argument: unrelated to the first, equal to it, or close."""
    shape = first.shape
    if domain is Domain.LABEL:
        return _labels(source, first)
    if domain is Domain.UNIT:
        return leading(replace(source, outside=False), shape, domain)
    nudge = source.spread(4 * source.dtype.unit_roundoff, 0.25, (shape[0], 1))
    near = first * (1 + nudge * source.rng.uniform(-1, 1, shape))
    if domain is Domain.DISTRIBUTION:
        positive = source.rng.permutation(distributions(source, shape, zeros=False))
        any_other = source.rng.permutation(distributions(source, shape))
        rows = source.mixed(positive, positive, any_other, first, _normalized(source, near))
        rows[:_PLAIN_ROWS] = positive[:_PLAIN_ROWS]
        return rows
    shifted = first + _noise(source, shape)
    unrelated = source.rng.permutation(real_rows(source, shape, domain))
    rows = source.mixed(unrelated, shifted, near, near, first, 0)
    rows[:_PLAIN_ROWS] = shifted[:_PLAIN_ROWS]
    rows[:_PLAIN_ROWS, -1] += 2 * np.sqrt(shape[1])
    settled = source.settled(rows, domain)
    if lone := _lone_entry(source, shape[1], domain):
        settled[:4:3] = lone[0]
    return np.where(rows == -np.inf, rows, settled)


def _labels(source: Source, logits: Array) -> Array:
    """The winner, the loser, the last class, or any. Only the last may be masked."""
    masked = logits <= -source.dtype.largest
    any_open = np.where(masked, -1, source.rng.random(logits.shape)).argmax(axis=1)
    loser = np.where(masked, np.inf, logits).argmin(axis=1)
    choices = (logits.argmax(axis=1), loser, any_open, any_open)
    labels = source.mixed(*(choice[:, None] for choice in choices), logits.shape[1] - 1)
    return np.asarray(labels == np.arange(logits.shape[1]))
