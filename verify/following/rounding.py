"""Runs of a tape in which each step is off by what honest rounding could do to it."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from verify.dtypes import DTYPES, Array, Dtype
from verify.following.softmaxes import row_terms, shifts
from verify.following.tape import Kind, Run, Shape, Slot, Step, Tape
from verify.oracle.rounding import sum_error

_PIECE = 2**14
"""Entries disturbed at a time, so that the temporaries stay in the cache."""
_FINEST = 3 * 2.0**-53
"""For float64: the truth is itself rounded, and cannot hold a much smaller disturbance."""
_COMPARISONS = ("lt", "le", "gt", "ge")
_FOUND = WeakKeyDictionary[Tape, tuple[dict[int, int], dict[int, int]]]()
"""What `softmaxes` found on each tape, which is run many times."""


@cache
def _pool() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, 16 * _PIECE)


def _pieces(x: Array) -> Iterator[Array]:
    """Flat parts of an array. What is written to them reaches it."""
    if x.dtype.kind == "c":
        yield from _pieces(x.real)
        yield from _pieces(x.imag)
    elif x.size <= _PIECE and x.flags.c_contiguous:
        yield x.reshape(-1)
    else:
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        pieces: Any = np.nditer(x, flags, ["readwrite"], buffersize=_PIECE)
        with pieces:
            yield from pieces


def is_whole(x: Array) -> bool:
    """Masks, counts and positions are exact in any sound kernel, whatever their dtype."""
    return x.dtype.kind != "c" and all((np.rint(y) == y).all() for y in (x.flat[:32], x))


class Nearest(Run):
    """Really rounds each step, as running it in its own dtype would."""

    def result(self, step: Step, value: Any, slot: Slot, tape: Tape) -> None:
        if slot.dtype and tape.rounds(step, slot):
            for x in _pieces(tape.medium.numbers(value)):
                x[...] = slot.dtype.round(x)


class Disturbed(Run):
    """Each step is off by up to `gain` roundings.

    As with real rounding, the error depends on the number: equal entries err alike, and one that
    fits its dtype does not err. With `untied`, equal arguments are moved apart instead, so that
    every tie falls at random.
    """

    def __init__(self, working: Dtype, seed: int, *, gain: float = 1, untied: bool = False) -> None:
        self._working, self._gain, self._untied = working, gain, untied
        # A kernel need not follow the plain function into float64.
        self._accumulator = working if working.bits == 64 else DTYPES["float32"]
        self._fine = gain * max(self._accumulator.unit_roundoff, _FINEST)
        self._random = random.Random(seed)
        self._phase = np.uint64(self._random.getrandbits(64))
        self._period = self._random.uniform(1.5, 3) * (2.0**-20 if untied else 1)
        self._read: set[float] = set()
        self._read_error = 0.0
        self._compared: Dtype | None = None
        self._softmaxes: dict[int, int] = {}
        self._row_terms: dict[int, int] = {}
        self._peaks: dict[int, Array] = {}
        self._score_errors: dict[Shape, Array] = {}
        self._row_errors: dict[int, Any] = {}

    def start(self, tape: Tape) -> None:
        if tape not in _FOUND:
            _FOUND[tape] = shifts(tape), row_terms(tape)
        self._softmaxes, self._row_terms = _FOUND[tape]

    def _round(self, array: Array, dtype: Dtype, *, exact_too: bool = False) -> None:
        """Multiplies by 1 plus a sawtooth of the bits, whose period is a few roundings."""
        dtype = dtype if dtype.bits <= self._accumulator.bits else self._accumulator
        reach = self._gain * max(dtype.unit_roundoff, _FINEST)
        slope = np.uint64(int(2.0**11 / dtype.unit_roundoff / self._period) % 2**64 | 1)
        dropped = np.uint64(int(2.0**53 * max(dtype.unit_roundoff, 2.0**-24)) - 1)
        for x in _pieces(array):
            bits = x.view(np.uint64)
            teeth = bits * slope
            teeth += self._phase
            factor = teeth.view(np.int64) * (reach / 2**63)
            if not exact_too:
                factor *= (bits & dropped).astype(bool)
            factor += 1
            x *= factor
            if dtype.floor < dtype.smallest_normal:  # subnormal numbers are evenly spaced
                small = np.abs(x) < dtype.smallest_normal
                spacing = dtype.floor * self._random.uniform(1, 2)
                x[small] = np.rint(x[small] / spacing) * spacing

    def _scatter(self, array: Array, reach: float, at_zero: float = 0) -> None:
        """Moves each entry on its own, by up to `reach` of its size."""
        for x in _pieces(array):
            noise = _pool()[self._random.randrange(15 * _PIECE) :][: x.size]
            x *= noise * reach + 1
            if at_zero:
                x += noise * at_zero

    def given(self, x: Array, slot: Slot) -> Array:
        """A sound method may give the exact answer for a slightly different argument.

        The difference is never a rounding in 16 bits, which would excuse too much under an offset.
        """
        if not slot.dtype or is_whole(x) or (slot.dtype.bits < 32 and not self._untied):
            return x
        x = x.copy("K")
        if self._untied:
            self._scatter(x, self._fine, 2.0**-100)
        else:
            self._round(x, self._accumulator, exact_too=True)
        return x

    def scalars(self, step: Step) -> Sequence[Any]:
        if step.name in _COMPARISONS and self._compared:
            return [float(self._compared.round(np.float64(s))) for s in step.scalars]
        if step.kind is Kind.EXACT:
            return step.scalars
        reach = max(self._fine, self._read_error) * self._random.uniform(-1, 1)
        return [
            s * (1 + reach) if isinstance(s, float) and (s % 1 > 0 or s in self._read) else s
            for s in step.scalars
        ]

    def operands(self, step: Step, values: list[Any], tape: Tape) -> list[Any]:
        kind, medium = step.kind, tape.medium
        if step.name in _COMPARISONS and self._untied:
            # An entry that is the threshold, as nearly as its 16 bits can say, is a tie.
            own = tape.slots[step.operands[0]].held
            self._compared = own if own and own.bits == 16 and self._random.random() < 0.5 else None
        if step.results and step.results[0] in self._row_terms:
            self._carry_row_error(step, values, tape)
        if kind is Kind.EXACT or (kind is Kind.ORDER and not self._untied):
            return values
        slots = [tape.slots[i] for i in step.operands]
        if step.name in ("sub", "subtract"):
            self._note_peaks(step, values, tape)
        if kind is Kind.READ:
            seen, now = step.scalars[0], medium.numbers(values[0]).item()
            self._read.add(seen)
            self._read_error = max(self._read_error, 2 * abs(now / seen - 1) if seen else 0)
            return values
        # A kernel may hold in the working dtype what it multiplies, and what its backward reads.
        is_stored = kind is Kind.PRODUCT or any(slot.is_gradient for slot in slots)
        free = [n for n, slot in enumerate(slots) if slot.dtype and n not in step.written]
        moved = [] if kind is Kind.ARITHMETIC else free
        if kind is Kind.PRODUCT:  # moving one factor moves every term
            factors = [n for n in free if len(slots[n].shape) > 1 or len(free) == 2]
            moved = sorted(factors[-2:], key=lambda n: math.prod(slots[n].shape))[:1]
            moved = free[:1] if step.name.endswith("backward") else moved
        for n in free:
            held = slots[n].held
            stores = is_stored and held is not None and held.bits > self._working.bits == 16
            if not stores and n not in moved:
                continue
            x = medium.numbers(values[n])
            if kind is not Kind.ORDER and not stores and is_whole(x):
                continue
            x = x.copy("K" if all(x.strides) else "C")
            if stores and kind is not Kind.ORDER:
                self._round(x, self._working)
            elif kind is Kind.FUNCTION:
                self._round(x, self._accumulator, exact_too=True)
            elif kind is Kind.ORDER:
                self._scatter(x, self._fine, 2.0**-100)
            else:
                self._scatter(x, self._sum_reach(step.terms))
            values[n] = medium.tensor(x)
        return values

    def _note_peaks(self, step: Step, values: list[Any], tape: Tape) -> None:
        """For a softmax, how far each row may be off in scale. See `softmaxes`."""
        for softmax, shifted in self._softmaxes.items():
            if shifted == step.results[0]:
                reach = np.abs(tape.medium.numbers(values[1])) * self._fine
                # Past this the row is masked, and a kernel that loses its sum there is wrong.
                self._peaks[softmax] = np.where(reach < self._gain / 256, reach, 0)
                self._score_errors[tape.slots[softmax].shape] = self._peaks[softmax]

    def _carry_row_error(self, step: Step, values: list[Any], tape: Tape) -> None:
        """An error in dO that reaches only the row sums is as one in O. See `softmaxes`."""
        n = self._row_terms[step.results[0]]
        if step.kind is Kind.PRODUCT:
            moved = (upstream := tape.medium.numbers(values[n])).copy()
            self._scatter(
                moved, self._gain * self._working.unit_roundoff + self._sum_reach(step.terms)
            )
            error = tape.medium.tensor(moved - upstream)
        else:
            error = self._row_errors[step.operands[n]]
        if step.kind is Kind.SUM:
            # The backward pass computes the scores anew, and need not round them as before.
            terms = tape.medium.numbers(values[n])
            self._scatter(moved := terms.copy(), 1)
            reach = self._score_errors.get(terms.shape, 0)
            values[n] = tape.medium.tensor(terms + (moved - terms) * reach) + error
        else:
            given = [*values[:n], error, *values[n + 1 :]]
            self._row_errors[step.results[0]] = step.run(given, step.scalars)[0]

    def _sum_reach(self, terms: int) -> float:
        """Applied to the terms and to the total, this is the random walk of the partial sums."""
        return self._gain * 3**0.5 * sum_error(self._accumulator, terms)

    def result(self, step: Step, value: Any, slot: Slot, tape: Tape) -> None:
        if not slot.dtype or not tape.rounds(step, slot):
            return
        if slot.dtype.bits == 8:
            super().result(step, value, slot, tape)
            return
        x = tape.medium.numbers(value)
        if (reach := self._peaks.pop(step.results[0], None)) is not None:
            factors = np.ones(reach.shape)
            self._scatter(factors, 1)
            x *= 1 + (factors - 1) * reach
        if step.kind in (Kind.SUM, Kind.PRODUCT) and not is_whole(x):
            self._scatter(x, self._sum_reach(step.terms))
        self._round(x, slot.dtype)
