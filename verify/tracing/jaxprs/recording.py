"""Follows a jaxpr, computing each step wide and then rounding it."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from verify.dtypes import Array
from verify.errors import UsageError
from verify.following import jax_steps
from verify.following.expectation import real
from verify.following.rounding import Nearest, is_whole
from verify.following.tape import Kind, Run, Slot, Step, Tape, format_of
from verify.tracing.analysis import Observed
from verify.tracing.program import Entry
from verify.tracing.ranges import Details, Marks
from verify.tracing.results import INPUTS, Place

_BYTES_PER_ENTRY = 28
"""A step's rounded value, its wide one and its gradient in float64, and its error in float32."""


def _line(traceback: Any) -> str | None:
    """The innermost frame of the user's."""
    for frame in traceback.frames if traceback else ():
        if frame.file_name.startswith(os.path.dirname(__file__)):
            break
        if not frame.file_name.startswith(jax.__path__[0]) and "contextlib" not in frame.file_name:
            return f"{frame.file_name}:{frame.line_num}"
    return None


class Recorder(jax_steps.Recorder):
    """Also keeps each step's place, equation and error, and watches its range."""

    def __init__(self, max_memory: float, progress: Callable[[int], None]) -> None:
        super().__init__()
        self.seen = Observed()
        self.entries: list[Entry] = []
        self.equations: list[Any] = []
        self.errors: dict[int, Array] = {}
        self.samples: dict[int, Array] = {}
        self._marks: dict[int, Marks] = {}
        self._place, self._present = Place("", "(JAX)"), None
        self._room, self._progress = max_memory * 1e9 / _BYTES_PER_ENTRY, progress

    def marks(self, slot: int) -> Marks:
        if slot not in self._marks:
            x = self.values[slot]
            is_real = self.tape.slots[slot].dtype and x.size
            self._marks[slot] = Marks.of_constant(*_extremes(x)) if is_real else Marks()
        return self._marks[slot]

    def argument(self, original: Any, narrow: Any, label: str) -> int:
        slot = self.give(original)
        if original.dtype == narrow.dtype or not format_of(narrow.dtype):
            return slot
        self._place = Place(label.partition(".")[2].rpartition(".")[0], INPUTS)
        step = Step("cast", Kind.EXACT, lambda x, _: [x[0].copy()], [slot])
        return self._add(step, [(narrow.shape, format_of(narrow.dtype))])[0]

    def _equation(self, equation: Any, operands: list[int]) -> Sequence[int]:
        """An inner jaxpr's scopes go on from those of its equation."""
        outer, info = self._place, equation.source_info
        parts = [(type(part).__name__, part.name) for part in info.name_stack.stack]
        scopes = [name for kind, name in parts if kind == "Scope"]
        is_inner = self._present is not None
        module = ".".join(filter(None, [outer.module * is_inner, *scopes]))
        is_backward = ("Transform", "transpose") in parts or (is_inner and outer.is_backward)
        line = _line(info.traceback)
        # JAX reuses the jaxpr of one of its own functions, whose lines are those of the first call.
        if is_inner and self._is_library(self._present):
            line = outer.line
        present, self._present = self._present, equation
        self._place = Place(module, line or (outer.line if is_inner else "(JAX)"), is_backward)
        try:
            return super()._equation(equation, operands)
        finally:
            self._place, self._present = outer, present

    @staticmethod
    def _is_library(equation: Any) -> bool:
        inner = equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
        source = getattr(
            getattr(getattr(inner, "jaxpr", inner), "debug_info", None), "func_src_info", ""
        )
        return jax.__path__[0] in (source or "")

    def _add(self, step: Step, results: Any) -> Sequence[int]:
        tape, number = self.tape, len(self.entries)
        tape.add(step, results)
        slots = {i: dtype for i in step.results if (dtype := tape.slots[i].dtype)}
        rounds = any(tape.rounds(step, tape.slots[i]) for i in slots)
        entry = Entry(step.name, self._place, next(iter(slots.values()), None), rounds)
        self.entries.append(entry)
        self.equations.append(
            self._present
            if isinstance(step.run, partial) and step.run.args[0] is self._present
            else None
        )
        self._progress(number)
        with np.errstate(all="ignore"):
            tape.perform(step, self.values, Run() if not rounds else Unrounded())
            for i, dtype in slots.items():
                wide = self.values[i]
                if rounds:
                    self.values[i] = wide.copy()
                    Nearest().result(step, self.values[i], tape.slots[i], tape)
                    self.errors[i] = np.nan_to_num(self.values[i] - wide, nan=0, posinf=0, neginf=0)
                    self.samples[i] = self.values[i]
                    self._room -= wide.size
                if wide.size:
                    given = [self.marks(j) for j in step.operands]
                    details = partial(self._details, step, self.values[i], wide)
                    self._marks[i] = self.seen.watch.marks(
                        number,
                        entry,
                        dtype,
                        _extremes(self.values[i]),
                        given,
                        step.scalars,
                        details,
                    )
                if rounds and entry.may_round_integers and self.errors[i].any():
                    entry.rounds_integers = is_whole(wide)
        if self._room < 0:
            raise UsageError(
                "The function needs more memory than `max_memory`. Give it smaller arguments."
            )
        return step.results

    def _details(self, step: Step, result: Array, wide: Array) -> Details:
        slots = ((i, self.tape.slots[i].dtype) for i in step.operands)
        return Details(
            [(real(self.values[i]), d.name) for i, d in slots if d], real(result), real(wide)
        )


class Unrounded(Run):
    def result(self, step: Step, value: Any, slot: Slot, tape: Tape) -> None:
        pass


def _extremes(x: Array) -> tuple[float, float]:
    return float(real(x).min()), float(real(x).max())
