"""A JAX run as a `Program`."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from verify.dtypes import Array
from verify.following.expectation import real
from verify.following.rounding import Nearest
from verify.following.tape import Step, format_of
from verify.tracing.jaxprs.recording import Recorder, Unrounded
from verify.tracing.program import Distance, Edit, Output, Visitor


def any_numbers(x: Array) -> Array:
    return real(x) if format_of(x.dtype) else np.asarray(x)


class Recorded:
    """A `Program`. Integers are computed anew in each run, so a choice may fall differently."""

    def __init__(
        self, recorder: Recorder, outputs: list[Output], in_float32: Callable[[Any], list[Array]]
    ) -> None:
        self.entries, self.outputs, self._in_float32 = recorder.entries, outputs, in_float32
        self._recorder, self._tape = recorder, recorder.tape
        self._values: dict[int, Any] = {}
        self.wide: list[Array] = []

    def _run(self, change: Callable[[int, Step, int, dict[int, Any]], None]) -> dict[int, Any]:
        values = dict(self._tape.given)
        for number, step in enumerate(self._tape.steps):
            self._tape.perform(step, values, Unrounded())
            for slot in step.results:
                if self.entries[number].rounds and self._tape.slots[slot].dtype:
                    change(number, step, slot, values)
        return values

    def _outputs(self, values: dict[int, Any]) -> list[Array]:
        return [real(values[slot]) for slot in self._tape.outputs]

    def truth(self) -> tuple[list[Array], dict[int, float]]:
        errors: dict[int, float] = {}

        def compare(number: int, step: Step, slot: int, values: dict[int, Any]) -> None:
            narrow = real(self._recorder.samples.pop(slot))
            errors[number] = Distance.between(narrow, real(values[slot])).relative

        self._values = self._run(compare)
        self.wide = self._outputs(self._values)
        return self.wide, errors

    def contributions(self, directions: Sequence[Array | None]) -> dict[int, float] | None:
        adjoints: dict[int, Array] = {}
        for slot, direction in zip(self._tape.outputs, directions, strict=True):
            if direction is not None and direction.shape == self._values[slot].shape:
                adjoints[slot] = adjoints.get(slot, 0) + direction
        moved = {}
        for number, step in reversed(list(enumerate(self._tape.steps))):
            taken = {slot: adjoints.pop(slot) for slot in step.results if slot in adjoints}
            errors = self._recorder.errors
            moved[number] = sum(
                float((g * errors[i]).sum().real) for i, g in taken.items() if i in errors
            )
            if taken:
                for slot, gradient in self._pulled_back(number, step, taken):
                    adjoints[slot] = adjoints.get(slot, 0) + np.nan_to_num(
                        gradient, nan=0, posinf=0, neginf=0
                    )
        return moved

    def _pulled_back(
        self, number: int, step: Step, taken: dict[int, Array]
    ) -> list[tuple[int, Array]]:
        equation, slots = self._recorder.equations[number], self._tape.slots
        operands = [self._values[i] for i in step.operands]
        varying = [
            n for n, i in enumerate(step.operands) if slots[i].dtype and i not in self._tape.given
        ]
        if not varying:
            return []
        gradient = next(iter(taken.values()))
        if step.name == "stop_gradient" or step.name == "convert_element_type":
            return [(step.operands[0], gradient)]  # an error passes where no gradient does
        if not equation and step.name == "stack":
            return list(zip(step.operands, gradient, strict=True))
        if not equation:  # a row of a scan's operand
            whole = np.zeros_like(operands[0])
            whole[step.run.args[0]] = gradient  # type: ignore[attr-defined]
            return [(step.operands[0], whole)]
        params = {
            k: np.dtype(float) if isinstance(v, np.dtype) and format_of(v) else v
            for k, v in equation.params.items()
        }

        def function(*given: Any) -> list[Any]:
            changed = dict(zip(varying, given, strict=True))
            results = equation.primitive.bind(
                *(changed.get(n, x) for n, x in enumerate(operands)), **params
            )
            listed = results if equation.primitive.multiple_results else [results]
            return [y for slot, y in zip(step.results, listed, strict=True) if slot in taken]

        try:
            with jax.enable_x64(True):
                _, pull_back = jax.vjp(function, *(operands[n] for n in varying))
                gradients = pull_back([np.asarray(g) for g in taken.values()])
        except Exception:  # it has no derivative, and what reaches it stays unexplained
            return []
        return [(step.operands[n], np.asarray(g)) for n, g in zip(varying, gradients, strict=True)]

    def keeping(self, steps: Collection[int]) -> list[Array]:
        def change(number: int, step: Step, slot: int, values: dict[int, Any]) -> None:
            if number not in steps:
                Nearest().result(step, values[slot], self._tape.slots[slot], self._tape)

        return self._outputs(self._run(change))

    def edited(self, edit: Edit) -> list[Array]:
        def change(number: int, step: Step, slot: int, values: dict[int, Any]) -> None:
            def operands() -> list[Array]:
                return [real(values[i]) for i in step.operands if self._tape.slots[i].dtype]

            if (new := edit(number, operands, values[slot])) is not None:
                values[slot] = new

        return self._outputs(self._run(change))

    def visited(self, visit: Visitor) -> Sequence[Hashable]:
        def held(slots: Sequence[int]) -> dict[Hashable, Array]:
            return {i: any_numbers(self._values[i]) for i in slots}

        for number, step in enumerate(self._tape.steps):
            visit(number, held(step.operands), held(step.results))
        return self._tape.outputs

    def in_float32(self, see: Callable[[Array], None] | None = None) -> dict[int, Array]:
        pairs = enumerate(zip(self._in_float32(see), self.outputs, strict=False))
        return {n: x for n, (x, output) in pairs if x.shape == output.values.shape}

    def variation(self) -> float:
        return 0
