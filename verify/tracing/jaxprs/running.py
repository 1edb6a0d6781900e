"""Traces a JAX function through its jaxpr."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from verify.dtypes import DTYPES, Array, Dtype
from verify.errors import UsageError
from verify.following import jax_steps
from verify.following.expectation import real
from verify.following.tape import Tape, format_of, widened
from verify.subjects.host.frameworks import Jax
from verify.tracing.analysis import Progress, Request, analyzed, failure, working_dtype
from verify.tracing.jaxprs.program import Recorded, any_numbers
from verify.tracing.jaxprs.recording import Recorder
from verify.tracing.program import Distance, Entry, Output
from verify.tracing.results import Place, TraceResult, percent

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
        narrow = {n: _cast(x, request.dtype) for n, x in arrays.items()}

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
    recorder = Recorder(request.max_memory, lambda n: progress(n / (n + len(closed.eqns))))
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
        given = {n: _cast(x, DTYPES["float32"]) for n, x in arrays.items()}
        other, slots = jax_steps.Recorder(), []
        with suppress(Exception):
            slots = other.follow(
                jax.make_jaxpr(function)(given), [*map(other.give, given.values())]
            )
        for x in other.values.values() if see else ():
            see(any_numbers(x))  # type: ignore[misc]
        return [real(other.values[i]) for i in slots if other.tape.slots[i].dtype]

    program = Recorded(recorder, outputs, in_float32)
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


def _cast(x: Any, dtype: Dtype | None) -> Any:
    is_real = jax.dtypes.issubdtype(x.dtype, np.floating)
    return jax.numpy.asarray(x, dtype.name if dtype and is_real else None)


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
