"""Masks, whether boolean, of zeros and ones, or additive."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from verify.comparing.varying.integers import Random
from verify.dtypes import Array
from verify.following.tape import Shape

HUGE = 1e4
"""Adding minus this, or less, hides an entry."""


@dataclass(frozen=True, eq=False)
class Mask:
    """`pattern` is true where the example has the value `on`."""

    pattern: Array
    on: float
    off: float
    may_be_soft: bool = False

    @classmethod
    def of(cls, x: Array, name: str) -> "Mask | None":
        is_named = "mask" in name.lower()
        if x.dtype.kind == "f" and ((x == 0) | (x <= -HUGE)).all() and (x.any() or is_named):
            return cls(x == 0, 0, x.min() if x.any() else -np.inf)
        is_mixed = x.size > 3 and x.any() and not x.all()
        if x.dtype == bool or (((x == 0) | (x == 1)).all() and (is_mixed or is_named)):
            is_target = any(word in name.lower() for word in ("target", "label", "prob"))
            return cls(x == 1, 1, 0, is_target and x.dtype.kind == "f" and not is_named)
        return None

    def _values(self, pattern: Array) -> Array:
        return np.where(pattern, self.on, self.off)

    @property
    def is_one_hot(self) -> bool:
        return self.pattern.ndim > 1 and bool((self.pattern.sum(-1) == 1).all())

    def draw(self, shape: Shape, rng: Random) -> Array:
        return self._values(np.broadcast_to(self._pattern(shape, rng), shape))

    def _pattern(self, shape: Shape, rng: Random) -> Array:
        old = self.pattern
        if old.all() or not old.any() or not shape:
            return np.asarray(old.flat[0])
        if old.ndim > 1 and min(old.shape[-2:]) > 1:
            rows, columns = old.shape[-2:]
            for flip in False, True:
                if (old == np.tri(rows, columns, columns - rows, bool) ^ flip).all():
                    return np.asarray(
                        np.tri(shape[-2], shape[-1], shape[-1] - shape[-2], bool) ^ flip
                    )
        place = np.arange(shape[-1])
        chosen = rng.integers(shape[-1], size=(*shape[:-1], 1))
        if self.is_one_hot:
            return np.asarray(place == chosen)
        for first in True, False:  # padding at the end
            if (old[..., 0] == first).all() and (
                np.diff(old.astype(int)) * (1 - 2 * first) >= 0
            ).all():
                return np.asarray((place <= chosen) == first)
        common = old.mean() >= 0.5
        chosen = chosen * (old[..., 0] != common).any()  # a causal row may have no other entry
        return np.asarray(np.where(place == chosen, common, rng.random(shape) < old.mean()))

    def variations(self, x: Array, rng: Random) -> Iterator[tuple[str, Array]]:
        """Which value hides an entry is not known, so each is tried both ways."""
        if self.may_be_soft:
            yield "is smoothed", x * 0.75 + 0.25 / (x.shape[-1] if self.is_one_hot else 2)
        now, width = x == self.on, x.shape[-1] if x.ndim else 1
        place = np.arange(x.size).reshape(x.shape)
        if self.is_one_hot:
            ends = (16 * (place // width) + 15) % width
            yield "has its ones at the ends of tiles", self._values(place % width == ends)
            return
        parts = {
            "at random": (rng.random(x.shape) < 0.4) & (place % width != rng.integers(width)),
            "at the start of each row": place % width < min(width * 3 // 4, width - 1),
            "at the end of each row": place % width > width // 3,
            "throughout": place >= 0,
        }
        for is_on in False, True:
            value = self.on if is_on else self.off
            said = bool(value) if x.dtype == bool else f"{value:g}"
            for where, part in parts.items():
                yield f"is {said} {where}", self._values(part == is_on)
            if self.pattern.ndim > 1:
                yield f"has a row of {said}", self._values(np.where(place < width, is_on, now))
