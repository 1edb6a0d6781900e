"""Integer tensors: the structure that the example's have, and others with the same."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from verify.dtypes import Array
from verify.following.tape import Shape

Random = np.random.Generator


class Unfit(Exception):
    """No such variation keeps the example's structure, or the plain function does not mean it."""


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def is_distinct(x: Array) -> bool:
    """Whether no row has a number twice."""
    rows = _rows(x)
    return rows.shape[1] > 1 and bool(np.diff(np.sort(rows)).all())


@dataclass(frozen=True, eq=False)
class Integers:
    """`limit` is the size of the axis that they index or measure, if any.

    Then `highest` is `limit` for lengths and one less for indices, whatever the size is.
    """

    example: Array
    lowest: int
    highest: int
    limit: int | None
    must_differ: bool

    @property
    def _valid(self) -> Array:
        return np.asarray(self.example[self.example >= self.lowest])

    @property
    def is_sorted(self) -> bool:
        steps = np.diff(_rows(self.example))
        # Three random numbers are too often in order by chance.
        by_chance = steps.size < 4 and not (steps.size and self.example.flat[0] == 0)
        return not by_chance and bool((steps >= 0).all() and steps.any())

    @property
    def is_offsets(self) -> bool:
        return self.example.ndim == 1 and self.is_sorted and self.example[0] == 0

    @property
    def is_run(self) -> bool:
        return _rows(self.example).shape[1] > 1 and bool((np.diff(_rows(self.example)) == 1).all())

    @property
    def is_counts(self) -> bool:
        return self.example.ndim == 1 and len(self.example) > 1 and self.example.sum() == self.limit

    @property
    def is_permutation(self) -> bool:
        rows = _rows(self.example)
        return any(
            x.shape[1] > 2 and (np.sort(x) == np.arange(x.shape[1])).all()
            for x in (rows, rows.reshape(1, -1))
        )

    def top(self, limit: int | None) -> int:
        return self.highest + (limit - self.limit if limit and self.limit else 0)

    def draw(self, shape: Shape, limit: int | None, rng: Random) -> Array:
        low, top = min(self.lowest, self.top(limit)), self.top(limit)
        rows, width = _rows(np.empty(shape, bool)).shape
        if self.is_run and (not self.is_offsets or top != self.highest or self.limit is None):
            start = self.example.flat[0] if self.limit is None else min(self.example.flat[0], top)
            return np.broadcast_to(start + np.arange(width), (rows, width)).reshape(shape).copy()
        if self.is_counts or self.is_offsets:
            return self._cuts(width, limit, rng)
        whole = is_distinct(self.example.ravel())
        has_room = top - low >= (rows * width if whole else width)
        if (
            self.is_permutation
            or self.must_differ
            or (has_room and self.limit and is_distinct(self.example))
        ):
            rows, width = (1, rows * width) if whole else (rows, width)
            choices = np.arange(width) if self.is_permutation else np.arange(low, top + 1)
            if len(choices) < width:
                raise Unfit
            x = np.stack([rng.choice(choices, width, replace=False) for _ in range(rows)])
            if not self.is_permutation and top not in x[-1]:
                x[-1, -1] = top
        elif self.limit is None:
            x = rng.choice(self._valid, (rows, width))
        else:
            x = rng.integers(low, top + 1, (rows, width))
            x.flat[0], x.flat[-1] = low, top
        if self.is_sorted:
            return np.sort(x).reshape(shape)
        marked = self.example < self.lowest
        if marked.any() and self.example.ndim == 1:  # in a table, their places have a meaning
            x = np.where(rng.random(x.shape) < marked.mean(), self.example.min(), x)
        return x.reshape(shape)

    def _cuts(self, count: int, limit: int | None, rng: Random) -> Array:
        """Offsets from 0, or the sizes of groups. None is empty unless one in the example is."""
        sizes = self.example if self.is_counts else np.diff(self.example)
        is_closed = self.is_counts or self.example[-1] == self.highest
        groups = count - 1 if is_closed and not self.is_counts else count
        total = (limit or self.limit or 0) if self.is_counts else self.top(limit) + (not is_closed)
        least = int(sizes.min() > 0)
        if groups < 1 or total < groups * least:
            raise Unfit
        drawn = least + rng.multinomial(total - groups * least, rng.dirichlet(np.ones(groups)))
        return drawn if self.is_counts else np.append(0, drawn.cumsum())[:count]

    def variations(self, x: Array, limit: int | None, rng: Random) -> Iterator[tuple[str, Array]]:
        """Always the same ones, in the same order, whatever the shape."""
        top, flat = self.top(limit), x.ravel()
        if self.is_run and (not self.is_offsets or self.limit is None):
            yield "starts at 3", x + 3
            yield "starts at 5000", x + 5000
            if x.ndim > 1:
                yield (
                    "starts elsewhere in each row",
                    x + np.arange(x.size).reshape(x.shape) // x.shape[-1] % 5,
                )
            if self.limit is None or self.limit > x.shape[-1]:
                yield "skips ahead midway", x + 2 * (np.arange(x.shape[-1]) > x.shape[-1] // 2)
        elif self.is_offsets:
            yield "has an empty segment", np.where(np.arange(x.size) == min(1, x.size - 2), 0, x)
        elif self.is_counts:
            yield (
                "has an empty group",
                np.concatenate([[0], flat[:2].sum()[None], flat[2:]])[: x.size],
            )
            yield "puts all in one group", np.where(np.arange(x.size) == x.size - 1, x.sum(), 0)
        elif not (self.is_permutation or self.must_differ):
            if self.example.min() == self.example.max():
                steps = rng.integers(1, 4, x.shape) * (
                    -1 if self.example.max() == self.limit else 1
                )
                yield "differs by 1 to 3", np.minimum(x + steps, top if self.limit else x + 3)
            if self.example.itemsize == 1 and self.highest - self.lowest > 100:  # quantized numbers
                ends = (0, 255) if self.example.dtype.kind == "u" else (-127, 127)
                yield "is at both ends of its dtype's range", rng.choice(ends, x.shape)
            few = rng.choice(flat[:3], x.shape)
            yield "has repeated entries", np.sort(few) if self.is_sorted else few
            yield "is at its largest throughout", np.full_like(x, top)
            yield "is at its smallest throughout", np.full_like(x, min(self.lowest, top))
            if self.lowest > 0 or self.limit is None:  # lengths and positions end within a tile
                round_ = 2 ** np.log2(np.maximum(x, 1)).astype(int)
                yield "holds powers of two", np.where(x > 0, round_, x)
                yield "holds powers of two plus 1", np.where(x > 0, np.minimum(round_ + 1, top), x)
            if self.lowest == 1 and self.highest == self.limit:
                yield "has a 0", np.where(np.arange(x.size).reshape(x.shape) == 0, 0, x)
            if self.limit is None and self.lowest >= 0 and self.example.itemsize > 2:
                yield "is 5000 larger", x + 5000
