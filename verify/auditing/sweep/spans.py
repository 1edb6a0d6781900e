"""The finite float32 numbers, as runs of consecutive bit patterns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from verify.dtypes import DTYPES, Array

FLOAT32 = DTYPES["float32"]
_SIGN = 2**31
_BINADE = 2**23


def _bits(size: float) -> int:
    return int(np.float32(size).view(np.uint32))


@dataclass(frozen=True)
class Span:
    """The numbers with bit patterns from `start` up to `stop`, which grow in magnitude."""

    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def numbers(self, step: int = 1) -> Array:
        return np.arange(self.start, self.stop, step, dtype=np.uint32).view(np.float32)

    def pieces(self, length: int) -> Iterator["Span"]:
        for start in range(self.start, self.stop, length):
            yield Span(start, min(start + length, self.stop))

    @property
    def is_subnormal(self) -> bool:
        return 0 < self.start % _SIGN < _BINADE

    @property
    def in_working_range(self) -> bool:
        low, high = map(_bits, FLOAT32.working_range)
        return self.start % _SIGN == 0 or low <= self.start % _SIGN <= high


def spans_between(low: float, high: float) -> list[Span]:
    """Every finite number from `low` to `high`, the smallest magnitudes first.

    A span has one sign and one exponent, and lies wholly in or out of the working range.
    """
    cuts = sorted({*range(0, _SIGN, _BINADE), 1, _bits(FLOAT32.working_range[1]) + 1})
    sides = [(0, *_patterns(low, high)), (_SIGN, *_patterns(-high, -low))]
    return [
        Span(sign + max(start, first), sign + min(stop, end))
        for start, stop in pairwise(cuts)
        for sign, first, end in sides
        if max(start, first) < min(stop, end)
    ]


def evenly_spaced(spans: list[Span], step: int) -> Array:
    """Every `step`th number of each span."""
    return np.concatenate([span.numbers(step) for span in spans])


def _patterns(low: float, high: float) -> tuple[int, int]:
    """The first bit pattern of a non-negative number in [low, high], and one past the last."""
    if high < 0 or low > FLOAT32.largest:
        return 0, 0
    low, high = abs(max(low, 0)), abs(min(high, FLOAT32.largest))
    first, last = _bits(low), _bits(high)
    return first + int(FLOAT32.round(low) < low), last + int(FLOAT32.round(high) <= high)
