"""A record of the steps of one call, which can be run again in float64."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from verify.dtypes import DTYPES, FORMATS, Array, Dtype, name_of
from verify.errors import UsageError

Shape = tuple[int, ...]
Described = tuple[Shape, Dtype | None]
_STEP_COST = 5000
_FORMATS = FORMATS | {f"complex{2 * bits}": DTYPES[f"float{bits}"] for bits in (16, 32, 64)}


class Unfollowed(UsageError):
    """A step that cannot be run in float64."""

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(f"The step `{step}` cannot be followed: {reason}")


class Kind(Enum):
    """How a sound kernel may round in a step."""

    EXACT = auto()
    """It moves or chooses numbers. Only a narrower dtype rounds them."""
    ORDER = auto()
    """The same, by their order, as `topk` does. Either side of a tie is right."""
    ARITHMETIC = auto()
    FUNCTION = auto()
    """As `exp`: it may be the exact function of a slightly different argument."""
    SUM = auto()
    PRODUCT = auto()
    """A sum of products, such as a convolution. Its factors may be held in the working dtype."""
    READ = auto()
    """A number leaves the tensors, and may come back in a scalar."""


class Slot(NamedTuple):
    """A tensor. Its `dtype` is None for integers. Its numbers are those of the format `held`."""

    shape: Shape
    dtype: Dtype | None
    held: Dtype | None
    is_gradient: bool = False


@dataclass(slots=True)
class Step:
    """`run(operands, scalars)` gives the results. `written` indexes operands changed in place."""

    name: str
    kind: Kind
    run: Callable[[list[Any], Sequence[Any]], Sequence[Any]]
    operands: Sequence[int]
    scalars: Sequence[Any] = ()
    terms: int = 1
    written: Sequence[int] = ()
    results: Sequence[int] = ()


class Medium:
    """The kind of tensor that the steps take."""

    def tensor(self, numbers: Array) -> Any:
        return numbers

    def numbers(self, tensor: Any) -> Array:
        """A view, through which the tensor can be changed."""
        return np.asarray(tensor)

    def replaying(self) -> AbstractContextManager[Any]:
        return nullcontext()


class Run:
    """Computes the truth. Only a cast to 8 bits rounds, since that one is meant."""

    def start(self, tape: "Tape") -> None:
        pass

    def given(self, x: Array, slot: Slot) -> Array:
        return x

    def operands(self, step: Step, values: list[Any], tape: "Tape") -> list[Any]:
        return values

    def scalars(self, step: Step) -> Sequence[Any]:
        return step.scalars

    def result(self, step: Step, value: Any, slot: Slot, tape: "Tape") -> None:
        """Changes the value in place."""
        if slot.dtype and slot.dtype.bits == 8 and tape.rounds(step, slot):
            x = tape.medium.numbers(value)
            x[...] = slot.dtype.round(np.clip(x, -slot.dtype.largest, slot.dtype.largest))


def format_of(dtype: Any) -> Dtype | None:
    """Of a framework's dtype, or of the parts of a complex one. None for an integer's."""
    return _FORMATS.get(name_of(dtype))


def widened(x: Array) -> Array:
    """A copy in float64, or complex128, with the axes in the same order. Integers stay."""
    wide = np.complex128 if x.dtype.kind == "c" else np.float64
    return x.astype(wide if format_of(x.dtype) else x.dtype)


class Tape:
    def __init__(self, medium: Medium) -> None:
        self.medium = medium
        self.slots: list[Slot] = []
        self.steps: list[Step] = []
        self.given: dict[int, Array] = {}
        self.outputs: list[int] = []
        self.replays = 0
        self.draws: list[str] = []
        """The steps that drew random numbers. What they drew is among the given."""

    def give(self, wide: Array, dtype: Dtype | None, *, is_gradient: bool = False) -> int:
        """Adds an argument or a constant, and returns its slot."""
        self.given[len(self.slots)] = wide
        self.slots.append(Slot(wide.shape, dtype, dtype, is_gradient))
        return len(self.slots) - 1

    def add(self, step: Step, results: Iterable[Described]) -> Sequence[int]:
        operands, start = [self.slots[i] for i in step.operands], len(self.slots)
        is_gradient = any(slot.is_gradient for slot in operands)
        sources = [slot.held for slot in operands if slot.held]
        for shape, dtype in results:
            held = dtype
            if dtype and sources and step.kind in (Kind.EXACT, Kind.ORDER):
                finest = min(sources, key=lambda source: source.unit_roundoff)
                held = finest if finest.bits < dtype.bits else dtype
            self.slots.append(Slot(shape, dtype, held, is_gradient))
        step.results = range(start, len(self.slots))
        self.steps.append(step)
        return step.results

    def rounds(self, step: Step, result: Slot) -> bool:
        if result.dtype is None:
            return False
        if step.kind not in (Kind.EXACT, Kind.ORDER):
            return True
        sources = (self.slots[i].held for i in step.operands)
        return any(s and s is not result.dtype and s.bits >= result.dtype.bits for s in sources)

    @cached_property
    def _last_uses(self) -> list[list[int]]:
        """For each step, the slots that no later one needs."""
        last = {i: n for n, s in enumerate(self.steps) for i in (*s.results, *s.operands)}
        done: list[list[int]] = [[] for _ in self.steps]
        for slot in last.keys() - set(self.outputs):
            done[last[slot]].append(slot)
        return done

    def peak_entries(self) -> int:
        """The most entries that a run holds at once, if no tensor were a view of another."""
        sizes = [math.prod(slot.shape) for slot in self.slots]
        peak = now = sum(sizes[i] for i in self.given)
        for step, done in zip(self.steps, self._last_uses, strict=True):
            now += sum(sizes[i] for i in step.results)
            peak, now = max(peak, now), now - sum(sizes[i] for i in done)
        return peak

    @cached_property
    def work(self) -> int:
        """The cost of a run, in entries. It stands for time, which would not be reproducible."""
        total = _STEP_COST * len(self.steps)
        for step in self.steps:
            entries = sum(math.prod(self.slots[i].shape) for i in step.results)
            if step.kind is Kind.PRODUCT:
                entries += entries * step.terms // 64
            if step.kind in (Kind.SUM, Kind.PRODUCT):
                entries += sum(math.prod(self.slots[i].shape) for i in step.operands)
            total += entries // 4 if step.kind is Kind.EXACT else entries
        # A step may read a few entries of a large argument, which must still be made and held.
        return max(1, total, sum(x.size for x in self.given.values()))

    def replay(self, run: Run) -> list[Array]:
        """The outputs."""
        values: dict[int, Any] = {}
        self.replays += 1
        run.start(self)
        writes = any(step.written for step in self.steps)
        with np.errstate(all="ignore"), self.medium.replaying():
            for slot, wide in self.given.items():
                x = run.given(wide, self.slots[slot])
                values[slot] = self.medium.tensor(x.copy("K") if writes and x is wide else x)
            for step, done in zip(self.steps, self._last_uses, strict=True):
                self.perform(step, values, run)
                for slot in done:
                    del values[slot]
            return [self.medium.numbers(values[slot]) for slot in self.outputs]

    def perform(self, step: Step, values: dict[int, Any], run: Run) -> None:
        operands = run.operands(step, [values[i] for i in step.operands], self)
        try:
            results = list(zip(step.results, step.run(operands, run.scalars(step)), strict=True))
        except Exception as error:
            reason = f"in float64 it raised {type(error).__name__}: {error}".splitlines()[0]
            raise Unfollowed(step.name, reason) from error
        for slot, value in results:
            run.result(step, value, self.slots[slot], self)
            values[slot] = value
