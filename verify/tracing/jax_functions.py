"""Traces a JAX function through its jaxpr, computing each step wide and then rounding it."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from verify.dtypes import Array
from verify.errors import UsageError
from verify.following import jax_steps
from verify.following.expectation import real
from verify.following.rounding import Nearest
from verify.following.tape import Kind, Run, Slot, Step, Tape, format_of, widened
from verify.subjects.host.frameworks import Jax
from verify.tracing.analysis import Observed, Progress, Request, analyzed, failure, working_dtype
from verify.tracing.program import Distance, Edit, Entry, Output, Visitor
from verify.tracing.ranges import Details, Marks
from verify.tracing.results import INPUTS, Place, TraceResult, percent

_BYTES_PER_ENTRY = 28
"""A step's rounded value, its wide one and its gradient in float64, and its error in float32."""
SIMULATED = (
    "Each JAX step was computed wide and rounded to its dtype, as without `jit`, so no step was"
    " judged."
)


def trace_jax(request: Request, progress: Progress) -> TraceResult:
    if request.against is not None or request.device:
        raise UsageError("`against` and `device` need a PyTorch model. For JAX, use `compare`.")
    progress.until(0.5)
    paths, tree = jax.tree_util.tree_flatten_with_path((request.args, request.kwargs))
    arrays = {n: x for n, (_, x) in enumerate(paths) if isinstance(x, jax.Array | np.ndarray)}
    labels = {n: _dotted(paths[n][0][1:]) for n in arrays}
    is_double = request.dtype and request.dtype.bits == 64
    with Jax(None).working_in("float64" if is_double else ""):
        narrow = {n: _cast(x, request) for n, x in arrays.items()}

        def function(given: dict[int, Any]) -> Any:
            args, kwargs = tree.unflatten([given.get(n, x) for n, (_, x) in enumerate(paths)])
            return request.model(*args, **kwargs)

        whole = partial(_with_gradients, function, request, labels)
        try:
            closed, shapes = jax.make_jaxpr(whole, return_shape=True)(narrow)
            actual = jax.tree_util.tree_leaves(whole(narrow))
        except UsageError:
            raise
        except Exception as error:
            raise failure(request.name, error) from error
    recorder = _Recorder(request.max_memory, lambda n: progress(n / (n + len(closed.eqns))))
    slots = [recorder.argument(arrays[n], narrow[n], labels[n]) for n in narrow]
    named = jax.tree_util.tree_flatten_with_path(shapes)[0]
    outputs, recorder.tape.outputs, gaps = [], [], []
    for (path, _), slot, value in zip(named, recorder.follow(closed, slots), actual, strict=True):
        if dtype := recorder.tape.slots[slot].dtype:
            is_gradient = path[0].idx == 1
            name = (
                f"the gradient of {_dotted(path[1:])}"
                if is_gradient
                else f"output.{_dotted(path[1:])}"
            )
            values, origin = real(recorder.values[slot]), recorder.marks(slot).origin
            outputs.append(Output(name.rstrip("."), values, dtype, is_gradient, origin))
            recorder.tape.outputs.append(slot)
            gaps.append(real(widened(np.asarray(value))))
    dtype = working_dtype(entry.dtype for entry in recorder.entries if entry.rounds)
    if not dtype:
        raise UsageError(f"{request.name} computes nothing in floating point with JAX.")
    recorder.values.clear()

    def in_float32(see: Callable[[Array], None] | None) -> list[Array]:
        is_real = {n: jax.dtypes.issubdtype(x.dtype, np.floating) for n, x in arrays.items()}
        given = {
            n: jax.numpy.asarray(x, "float32" if is_real[n] else None) for n, x in arrays.items()
        }
        other, slots = jax_steps.Recorder(), []
        with suppress(Exception):
            slots = other.follow(
                jax.make_jaxpr(function)(given), [*map(other.give, given.values())]
            )
        for x in other.values.values() if see else ():
            see(_any_numbers(x))  # type: ignore[misc]
        return [real(other.values[i]) for i in slots if other.tape.slots[i].dtype]

    program = _Recorded(recorder, outputs, in_float32)
    result = analyzed(program, recorder.seen, request.name, "jax", dtype, progress)
    # JAX computes a step's slope beside its value, and does not mark that as backward.
    needed = {i for i, o in zip(recorder.tape.outputs, outputs, strict=True) if not o.is_gradient}
    forward = _steps_toward(recorder.tape, needed)
    findings = [
        replace(f, is_backward=request.backward and f.step not in forward) for f in result.findings
    ]
    result = replace(result, findings=findings)
    pairs = zip(gaps, program.wide, outputs, strict=True)
    own = Distance.joint(
        [Distance.between(x, y) for x, y, o in pairs if not o.is_gradient]
    ).relative
    told = f"has an error of {percent(own)}" if own < math.inf else "has NaN or infinities"
    if own == math.inf and result.verdict != "fail":
        summary = "JAX's own output is not finite, though no step leaves its range when simulated."
        last = Entry("jit", Place("", "(JAX)"), dtype, rounds=True)
        found = last.finding(len(recorder.entries), "fail", "nan", summary)
        result = replace(result, findings=[*result.findings, found])
    return replace(result, notes=(f"{SIMULATED} JAX's own output {told}.", *result.notes))


def _steps_toward(tape: Tape, slots: set[int]) -> set[int]:
    needed, steps = set(slots), set()
    for number, step in reversed(list(enumerate(tape.steps))):
        if needed.intersection(step.results):
            needed.update(step.operands)
            steps.add(number)
    return steps


def _dotted(path: Sequence[Any]) -> str:
    """The place of an array in the arguments. It stands for the module that owns it."""
    return str(jax.tree_util.keystr(tuple(path), simple=True, separator="."))


def _cast(x: Any, request: Request) -> Any:
    is_cast = request.dtype and jax.dtypes.issubdtype(x.dtype, np.floating)
    return jax.numpy.asarray(x, request.dtype.name if request.dtype and is_cast else None)


def _with_gradients(
    function: Callable[[dict[int, Any]], Any],
    request: Request,
    labels: dict[int, str],
    given: dict[int, Any],
) -> tuple[Any, dict[str, Any]]:
    """Of the loss, or else of the outputs' sum with fixed random weights."""
    if not request.backward:
        return function(given), {}

    def ends(varying: dict[int, Any]) -> tuple[list[Any], Any]:
        result = function(given | varying)
        loss = request.loss(result) if request.loss else result
        loss = loss.get("loss", loss) if isinstance(loss, dict) else loss
        return [y for y in jax.tree_util.tree_leaves(loss) if format_of(y.dtype)], result

    varying = {n: x for n, x in given.items() if format_of(x.dtype)}
    ys, pull_back, result = jax.vjp(ends, varying, has_aux=True)
    rng, is_loss = np.random.default_rng(request.seed), sum(y.size for y in ys) == 1
    upstreams = [np.ones(y.shape) if is_loss else rng.standard_normal(y.shape) for y in ys]
    (gradients,) = pull_back(
        [np.asarray(g).astype(y.dtype) for g, y in zip(upstreams, ys, strict=True)]
    )
    return result, {f"argument {labels[n]}": gradient for n, gradient in gradients.items()}


def _line(traceback: Any) -> str | None:
    """The innermost frame of the user's."""
    for frame in traceback.frames if traceback else ():
        if frame.file_name == __file__:
            break
        if not frame.file_name.startswith(jax.__path__[0]) and "contextlib" not in frame.file_name:
            return f"{frame.file_name}:{frame.line_num}"
    return None


class _Recorder(jax_steps.Recorder):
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
            tape.perform(step, self.values, Run() if not rounds else _Unrounded())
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


class _Unrounded(Run):
    def result(self, step: Step, value: Any, slot: Slot, tape: Tape) -> None:
        pass


def _extremes(x: Array) -> tuple[float, float]:
    return float(real(x).min()), float(real(x).max())


def _any_numbers(x: Array) -> Array:
    return real(x) if format_of(x.dtype) else np.asarray(x)


class _Recorded:
    """A `Program`. Integers are computed anew in each run, so a choice may fall differently."""

    def __init__(
        self, recorder: _Recorder, outputs: list[Output], in_float32: Callable[[Any], list[Array]]
    ) -> None:
        self.entries, self.outputs, self._in_float32 = recorder.entries, outputs, in_float32
        self._recorder, self._tape = recorder, recorder.tape
        self._values: dict[int, Any] = {}
        self.wide: list[Array] = []

    def _run(self, change: Callable[[int, Step, int, dict[int, Any]], None]) -> dict[int, Any]:
        values = dict(self._tape.given)
        for number, step in enumerate(self._tape.steps):
            self._tape.perform(step, values, _Unrounded())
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
        for number, step in enumerate(self._tape.steps):
            sides = step.operands, step.results
            visit(number, *({i: _any_numbers(self._values[i]) for i in side} for side in sides))
        return self._tape.outputs

    def in_float32(self, see: Callable[[Array], None] | None = None) -> dict[int, Array]:
        pairs = enumerate(zip(self._in_float32(see), self.outputs, strict=False))
        return {n: x for n, (x, output) in pairs if x.shape == output.values.shape}

    def variation(self) -> float:
        return 0
