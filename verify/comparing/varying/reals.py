"""Real tensors: what the example's values keep to, and others that keep to the same."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np

from verify.comparing.varying.integers import Random, Unfit
from verify.comparing.varying.masks import HUGE, Mask
from verify.dtypes import Array, Dtype
from verify.following.tape import Shape

Variation = tuple[str, Callable[[], Array]]
"""What it does to a tensor, in words, and how to make the values."""


def _halves(x: Array) -> Array:
    if x.shape[-1] % 2:
        raise Unfit
    return np.tile(x[..., : x.shape[-1] // 2], 2)


def _pairs(x: Array) -> Array:
    if x.shape[-1] % 2:
        raise Unfit
    return np.repeat(x[..., ::2], 2, axis=-1)


def _log_normalized(x: Array) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, axis=-1, keepdims=True))


def _symmetric(x: Array) -> Array:
    if x.shape[-1] != x.shape[-2]:
        raise Unfit
    return np.asarray((x + np.swapaxes(x, -1, -2)) / 2)


_INVARIANTS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "rows that repeat their first half": (1, _halves),
    "rows of equal pairs": (1, _pairs),
    "sorted rows": (1, np.sort),
    "powers of two": (1, lambda x: 2 ** np.rint(np.log2(x))),
    "rows that sum to 1": (1, lambda x: np.abs(x) / np.abs(x).sum(-1, keepdims=True)),
    "log-probabilities": (1, _log_normalized),
    "rows of norm 1": (1, lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True)),
    "symmetry": (2, _symmetric),
    "a lower triangle": (2, np.tril),
    "an upper triangle": (2, np.triu),
}
"""What a kernel may rely on if the example has it: the axes that it takes, and how to impose it."""
_SAMPLE = 2**14


def _put(places: Array, value: float, x: Array) -> Array:
    return np.where(places, value, x)


def _has(x: Array, axes: int, impose: Callable[[Array], Array], dtype: Dtype) -> bool:
    if x.ndim < axes or x.size < 6 or min(x.shape[-axes:]) < 2:
        return False
    part = x.reshape(-1, *x.shape[-axes:])[: 1 + _SAMPLE // x.shape[-1] ** axes]
    # The example was rounded once at least, and normalizing in float32 rounds a few times more.
    slack = 2 * dtype.unit_roundoff + 2.0**-20
    try:
        with np.errstate(all="ignore"):
            return bool(np.allclose(impose(part), part, slack, slack * (impose is _log_normalized)))
    except Unfit:
        return False


@dataclass(frozen=True, eq=False)
class Reals:
    """`sample` is sorted. Values stay from `lowest` to `highest`. `hidden` marks masked entries."""

    sample: Array
    dtype: Dtype
    lowest: float
    highest: float
    invariants: tuple[str, ...]
    hidden: Mask | None

    @classmethod
    def of(cls, x: Array, dtype: Dtype, *, is_free: bool) -> "Reals":
        """Unless it `is_free`, a tensor of one sign keeps it, and one within [0, 1] stays there."""
        is_hidden = (x <= -HUGE) & (np.median(np.abs(x.flat[:_SAMPLE])) < HUGE / 64) | (
            x == -np.inf
        )
        shown = x[np.isfinite(x) & ~is_hidden]
        sample = np.sort(shown[:: 1 + shown.size // _SAMPLE]) if shown.size else np.zeros(1)
        low, high = sample[0], sample[-1]
        found = [n for n, rule in _INVARIANTS.items() if low < high and _has(x, *rule, dtype)]
        is_free = (is_free and not found) or low == high == 0 or (low == high == 1 and x.size > 1)
        lowest = 0 if low >= 0 and not is_free else -np.inf
        highest = np.inf if is_free or high > 1 or (low < 0 < high) else 0 if high <= 0 else 1
        hidden = Mask(~is_hidden, 0, x.min()) if is_hidden.any() else None
        return cls(sample, dtype, lowest, highest, tuple(found), hidden)

    @property
    def is_flat(self) -> bool:
        return bool(self.sample[0] == self.sample[-1])

    @property
    def size(self) -> float:
        return float(np.sqrt(np.mean(self.sample**2))) or 1.0

    def draw(self, shape: Shape, rng: Random) -> Array:
        share, index = np.modf(rng.random(shape) * (len(self.sample) - 1))
        below = np.asarray(index, int)
        gaps = np.diff(self.sample, append=self.sample[-1])
        x = self.kept(np.asarray(self.sample[below] + share * gaps[below]))
        return x + self.hidden.draw(shape, rng) if self.hidden else x

    def kept(self, x: Array) -> Array:
        """With the example's invariants."""
        for name in self.invariants:
            x = _INVARIANTS[name][1](x)
        return x

    def allows(self, x: Array) -> bool:
        return not ((x < self.lowest) | (x > self.highest)).any()

    def variations(self, x: Array, rng: Random, reach: Iterable[float]) -> Iterator[Variation]:
        """The likeliest to show a fault come first. `reach` has further sizes to scale to."""
        if self.is_flat and self.lowest < 0:
            yield "is random", lambda: x + rng.standard_normal(x.shape) / 2
            yield "is random and positive", lambda: x + rng.random(x.shape)
            return
        kinds = self._scaled(x, reach), self._shifted(x), self._uneven(x, rng)
        yield from (found for turn in zip_longest(*kinds) for found in turn if found)

    def _scaled(self, x: Array, reach: Iterable[float]) -> Iterator[Variation]:
        needed = [2 ** np.rint(np.log2(target / self.size)) for target in reach]
        for scale in dict.fromkeys([64, 2**-12, *needed[:1], 8, 1024, 2**-6, *needed]):
            is_undone = "rows that sum to 1" in self.invariants
            if not is_undone and (self.highest != 1 or scale * self.sample[-1] <= 1):
                yield f"is scaled by {scale:.4g}", partial(np.multiply, x, scale)

    def _shifted(self, x: Array) -> Iterator[Variation]:
        if self.highest == 1:
            yield "is near 1", lambda: 1 - (1 - x) / 64
            yield "is raised to the power 8", lambda: x**8
        # Beyond this shift the dtype could no longer tell the entries apart.
        far = self.size * min(1000, 1 / (16 * self.dtype.unit_roundoff))
        for shift in -12, 4 * self.size, -100, far, 100, -4 * self.size:
            if self.allows(self.sample + shift) and not self.invariants and self.dtype.bits > 8:
                yield f"is shifted by {shift:+.4g}", partial(np.add, x, shift)

    def _uneven(self, x: Array, rng: Random) -> Iterator[Variation]:
        place, width = np.arange(x.size).reshape(x.shape), x.shape[-1] if x.ndim else 1
        has_both_signs = self.lowest < 0 < self.highest
        if has_both_signs or self.sample[0] == 0:
            yield "has a row of zeros", partial(_put, place < width, 0, x)
        if has_both_signs or "rows that sum to 1" in self.invariants:
            is_zero = (rng.random(x.shape) < 0.3) & (place % width > 0)
            yield "has zeros", partial(_put, is_zero, 0, x)
        for end, at, times in ("last", x.size - 1, 200), ("first", 0, -200):
            outlier = self.size * (times if self.allows(np.sign([times])) else -times)
            if self.highest != 1:
                yield (
                    f"has {outlier:.4g} as its {end} entry",
                    partial(_put, place == at, outlier, x),
                )
        if has_both_signs and x.ndim > 1:
            yield "is 0 throughout", partial(np.zeros_like, x)
            yield "has a constant row", partial(_put, place < width, x.flat[-1], x)
