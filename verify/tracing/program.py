"""A recorded run, as the analyses see it whatever the framework."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from verify.dtypes import Array, Dtype
from verify.findings import Verdict
from verify.tracing.results import Place, TraceFinding

MASKED = -9000.0
"""Constants that mask scores are -10,000 or lower, before they are rounded."""
SAMPLE = 2048
"""The entries of each step that are kept, to show how the error grows."""
_PIECE = 2**16
_COUNTING = ("arange", "iota", "cumsum", "cast", "_to_copy", "convert_element_type")

Edit = Callable[[int, Callable[[], Sequence[Array]], Array], Array | None]
"""Takes a step's number, a way to get its operands, and its result. May return another result."""
Visitor = Callable[[int, Mapping[Hashable, Array], Mapping[Hashable, Array]], None]
"""Takes a step's number, its operands and its results, each under a key for where it is held."""


@dataclass(slots=True)
class Entry:
    """One step. `dtype` is that of its first real result, and `size` their largest magnitude.

    It `rounds_integers` if it makes or moves whole numbers that 16 bits cannot all hold.
    """

    operator: str
    place: Place
    dtype: Dtype | None
    rounds: bool
    size: float = 0.0
    rounds_integers: bool = False

    @property
    def may_round_integers(self) -> bool:
        dtype = self.dtype
        is_large = (
            dtype and dtype.bits == 16 and 1 / dtype.unit_roundoff < self.size < dtype.largest
        )
        return bool(is_large) and self.operator in _COUNTING

    def finding(
        self, step: int, verdict: Verdict, kind: str, summary: str, **details: Any
    ) -> TraceFinding:
        where: dict[str, Any] = self.place._asdict() | {"step": step, "operator": self.operator}
        return TraceFinding(verdict=verdict, kind=kind, summary=summary, **where, **details)


class Output(NamedTuple):
    """What the run really returned. `origin` is where its NaN or infinities were made."""

    name: str
    values: Array
    dtype: Dtype
    is_gradient: bool
    origin: TraceFinding | None


class Program(Protocol):
    """Runs the steps again, with the same random numbers, indices and branches."""

    entries: list[Entry]
    outputs: list[Output]

    def truth(self) -> tuple[list[Array], dict[int, float]]:
        """The outputs of a wide run, and how far each step of the real one was from it."""

    def contributions(self, directions: Sequence[Array | None]) -> dict[int, float] | None:
        """After `truth`: how far each step's own error moved the outputs along `directions`."""

    def keeping(self, steps: Collection[int]) -> list[Array]:
        """The outputs when only these steps are wide."""

    def edited(self, edit: Edit) -> list[Array]:
        """The outputs of a wide run in which `edit` sees every result that would be rounded."""

    def visited(self, visit: Visitor) -> Sequence[Hashable]:
        """Shows each step of a wide run, and returns the keys of the outputs."""

    def in_float32(self, see: Callable[[Array], None] | None = None) -> dict[int, Array]:
        """Calls the model itself, and shows its tensors. Gives what outputs it can, by number."""

    def variation(self) -> float:
        """How far a second call's outputs are from the first's, as when it keeps a counter."""


def described(x: Array, dtype: str = "") -> str:
    """An operand: its shape and the magnitudes of its entries."""
    if x.size == 1:
        return f"{dtype} {x.item():.4g}".strip()
    size = np.abs(x[np.isfinite(x)])
    parts = [f"{dtype} {list(x.shape)}".strip()]
    if size.any():
        parts.append(f"magnitudes {size[size > 0].min():.3g} to {size.max():.3g}")
    special = {"negative": (x < 0) & (x > -np.inf), "zeros": x == 0, "NaN": np.isnan(x)}
    special |= {"inf": x == np.inf, "-inf": x == -np.inf}
    parts += [f"{n:,} {name}" for name, at in special.items() if (n := np.count_nonzero(at))]
    return ", ".join(parts)


def pieces(*arrays: Array) -> Iterator[list[Array]]:
    """Matching parts in float64, small enough for the cache."""
    flat = [x.reshape(-1) for x in arrays]
    for start in range(0, flat[0].size, _PIECE):
        yield [x[start : start + _PIECE].astype(np.float64) for x in flat]


def is_meant(truth: Array) -> Array:
    """Entries that count toward an error: neither masked nor undefined."""
    return np.asarray(np.isfinite(truth) & ~masks(truth))


def masks(x: Array) -> Array:
    """The entries of a result that a mask has set, which lie far below all that it has left."""
    low = x <= MASKED
    if low.any() and (x[low].max() > 100 * -np.abs(x[~low]).max(initial=0) or low.all()):
        return np.asarray(x == -np.inf)
    return np.asarray(low)


class Distance(NamedTuple):
    """The norms of an error and of the truth. The first is infinite if an entry is lost."""

    error: float
    size: float

    @classmethod
    def between(cls, values: Array, truth: Array) -> "Distance":
        error = size = 0.0
        if truth.size and not MASKED < truth.min() <= truth.max() < np.inf:
            meant = is_meant(truth)
            values, truth = values[meant], truth[meant]
        for x, y in pieces(values, truth):
            x -= y
            error, size = error + float(x @ x), size + float(y @ y)
        return cls(math.inf if math.isnan(error) else error**0.5, size**0.5)

    @classmethod
    def joint(cls, parts: Sequence["Distance"]) -> "Distance":
        return cls(math.hypot(*(p.error for p in parts)), math.hypot(*(p.size for p in parts)))

    @property
    def relative(self) -> float:
        return self.error / self.size if self.size else math.inf if self.error else 0.0
