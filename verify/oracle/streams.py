"""An arithmetic for one very long row, which computes it a block at a time and never holds it."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from verify.oracle.arithmetics import Wrapping
from verify.oracle.rounding import BLOCK, plain
from verify.oracle.wrapped import Step, Wrapped


class Stream(Wrapped):
    """`block(start)` gives the entries from `start` on. Each sum computes them anew."""

    def __init__(self, length: int, block: Callable[[int], Any]) -> None:
        self.length, self.block = length, lru_cache(maxsize=1)(block)

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, self.length

    def combine(self, step: Step, *operands: Any) -> Any:
        return _mapped(step, *operands)

    def __and__(self, other: Any) -> Any:
        return _mapped(np.logical_and, self, other)

    def __or__(self, other: Any) -> Any:
        return _mapped(np.logical_or, self, other)

    def __invert__(self) -> Any:
        return _mapped(np.logical_not, self)

    def blocks(self) -> Iterator[Any]:
        return map(self.block, range(0, self.length, BLOCK))


def block_of(x: Any, start: int) -> Any:
    """What is not a stream is the same for the whole row."""
    return x.block(start) if isinstance(x, Stream) else x


def _mapped(step: Step, *operands: Any) -> Any:
    stream = next((x for x in operands if isinstance(x, Stream)), None)
    if stream is None:
        return step(*operands)
    return Stream(stream.length, lambda start: step(*(block_of(x, start) for x in operands)))


class Streams(Wrapping):
    """Streams whose blocks are arrays of `base`."""

    def apply(self, name: str, x: Any) -> Any:
        return _mapped(partial(self._base.apply, name), x)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return _mapped(self._base.where, condition, a, b)

    def sum(self, x: Any) -> Any:
        return self._base.total(x.blocks(), x.length) if isinstance(x, Stream) else x

    def mean(self, x: Any) -> Any:
        return self._base.total(x.blocks(), x.length, x.length) if isinstance(x, Stream) else x

    def max(self, x: Any) -> Any:
        if not isinstance(x, Stream):
            return x
        return self._base.max(reduce(np.maximum, (plain(self._base.max(b)) for b in x.blocks())))
