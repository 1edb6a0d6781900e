"""What the user says that the kernel takes. The search keeps within it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from verify.comparing.calls import UPSTREAM, Call, Tensor
from verify.errors import UsageError, unknown, whole_number


@dataclass(frozen=True)
class Contract:
    """See `verify.compare` for the fields."""

    shapes: Mapping[str, str] = field(default_factory=dict)
    multiples: Mapping[str, int] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fixed: tuple[str, ...] = ()
    overwrites: tuple[str, ...] = ()
    contiguous: bool = False

    def axes(self) -> Iterator[tuple[str, int, str]]:
        """Each described axis: its tensor, its number and the word for its size."""
        for name, words in self.shapes.items():
            for axis, word in enumerate(words.replace(",", " ").split()):
                yield name, axis, word

    def require_kept_by(self, example: Call) -> None:
        for option in "shapes", "multiples", "ranges":
            if not isinstance(given := getattr(self, option), Mapping):
                raise UsageError(f"{option} must be a dictionary, not {given!r}.")
        _require_known(self.shapes, example.tensors)
        _require_known([*self.ranges, *self.fixed], example.leaves)
        _require_known(self.overwrites, [*example.tensors, UPSTREAM])
        for name, words in self.shapes.items():
            shape = example.tensors[name].shape
            if not isinstance(words, str) or len(words.replace(",", " ").split()) != len(shape):
                raise UsageError(
                    f"The shape of {name} must be a string with a word or a number for each of"
                    f" its {len(shape)} axes, not {words!r}."
                )
        sizes: dict[str, int] = {}
        for name, axis, word in self.axes():
            size = example.tensors[name].shape[axis]
            stated = int(word) if word.isdecimal() else sizes.setdefault(word, size)
            if size != stated:
                raise UsageError(
                    f"Axis {axis} of {name} has size {size} in the example, but the shapes say"
                    f" {word}" + ("." if word.isdecimal() else f", which is {stated}.")
                )
        for word, multiple in self.multiples.items():
            if word not in sizes:
                raise UsageError(f"{word!r} has a multiple, but no shape has a size of that name.")
            whole_number(f"The multiple of {word}", multiple, least=1)
            if sizes[word] % multiple:
                raise UsageError(
                    f"{word} is {sizes[word]} in the example: no multiple of {multiple}."
                )
        for name, ends in self.ranges.items():
            is_pair = isinstance(ends, list | tuple) and len(ends) == 2
            if not (is_pair and all(isinstance(x, Real) for x in ends) and ends[0] <= ends[1]):
                raise UsageError(f"The range of {name} must be (lowest, highest), not {ends!r}.")
            if not self._is_within(example, name):
                raise UsageError(f"In the example, {name} lies outside its range {tuple(ends)}.")

    def _is_within(self, call: Call, name: str) -> bool:
        leaf, (low, high) = call.leaves[name], self.ranges[name]
        if isinstance(leaf, Tensor) and leaf.is_real:
            low, high = leaf.holding([low, high]).values
        x = np.asarray(getattr(leaf, "values", leaf))
        return x.dtype.kind in "fiub" and not ((x < low) | (x > high)).any()

    def applied(self, call: Call) -> Call:
        """With every value moved into its range."""
        for name in [name for name in self.ranges if not self._is_within(call, name)]:
            leaf, ends = call.leaves[name], self.ranges[name]
            if isinstance(leaf, Tensor):
                call = call.holding({name: np.clip(leaf.values, *ends)})
            else:
                call = call.having({name: type(leaf)(np.clip(leaf, *ends))})
        return call

    def exclusions(self) -> Iterator[str]:
        yield from (f"{name} of any shape but ({words})" for name, words in self.shapes.items())
        yield from (f"{word} that is no multiple of {n}" for word, n in self.multiples.items())
        yield from (f"{name} outside [{a:g}, {b:g}]" for name, (a, b) in self.ranges.items())
        yield from (f"other values of {name}" for name in self.fixed)
        yield from (f"what the kernel leaves in {name}" for name in self.overwrites)
        if self.contiguous:
            yield "other layouts"


def _require_known(names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown("argument", str(name), known)
