"""JAX, whose arrays have no layouts and are never changed."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from verify.comparing.calls import Call, Tensor
from verify.comparing.runners.base import (
    Followed,
    Outcome,
    Runner,
    Value,
    gradient_of,
    is_float,
    upstreams,
)
from verify.dtypes import Array, name_of
from verify.following.jax_steps import Recorder, is_key
from verify.following.tape import Unfollowed, widened

_CONSTANTS = ("mask", "cos", "sin", "freq", "label", "target", "position")
"""No array asks for a gradient in JAX. A backward pass often gives none for arguments so named."""


class JaxRunner(Runner):
    framework = "jax"
    has_layouts = False

    def is_tensor(self, value: Any) -> bool:
        """A random key is passed on as it is."""
        if not isinstance(value, jax.Array | np.ndarray):
            return False
        return not is_key(value) and not (value.shape == (2,) and value.dtype == np.uint32)

    def tensor(self, name: str, original: Any) -> Tensor:
        numbers, dtype = self.value(jax.numpy.asarray(original))
        assert dtype
        # A scale is a norm's weight, unless it is one number or there is something to dequantize.
        arrays = [x for x in self.originals.values() if self.is_tensor(x)]
        is_quantized = any(x.dtype.itemsize == 1 and x.dtype != bool for x in arrays)
        words = _CONSTANTS + ("scale",) * (is_quantized or numbers.size == 1)
        stem = name.lower().removesuffix("s")
        is_table = any(stem.endswith(word.removesuffix("s")) for word in words)
        is_table &= name != next(iter(self.originals))
        wanted = self.is_differentiated(name, not is_table and not dtype.startswith("float8"))
        if is_table and is_float(dtype) and self.pair.gradients is True:
            self.notes.append(
                f"By its name {name} is a constant, so its gradient was not judged. `gradients`"
                " can ask for it."
            )
        return Tensor(numbers, dtype, wanted and is_float(dtype))

    def value(self, native: Any) -> Value:
        if getattr(native, "is_deleted", bool)():  # it was donated, which is no fault
            return Value(np.zeros(0), None)
        return Value(widened(np.asarray(native)), name_of(native.dtype))

    def native(self, tensor: Tensor, *, placed: bool = False) -> Any:
        with self.library.working_in(tensor.dtype):
            return self.library.array(tensor.values.astype(tensor.dtype))

    def _split(
        self, function: Any, passed: dict[str, Any], call: Call
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        """A function of the differentiated arrays alone, and those."""

        def of_leaves(leaves: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
            args, kwargs = self.signature.arguments(passed | leaves)
            results = self.results(function(*args, **kwargs))
            self._order = list(results)
            return {
                k: x for k, x in results.items() if is_float(getattr(x, "dtype", None))
            }, results

        return of_leaves, {name: passed[name] for name, t in call.tensors.items() if t.has_gradient}

    def _ordered(self, results: dict[str, Any]) -> dict[str, Any]:
        """JAX sorts the keys of a dictionary."""
        return {name: results[name] for name in self._order if name in results}

    def call(self, function: Any, passed: dict[str, Any], call: Call) -> Outcome:
        of_leaves, leaves = self._split(function, passed, call)
        if not leaves:
            values = self.values(of_leaves({})[1])
            return Outcome(lambda: values, passed)
        real, pull_back, results = jax.vjp(of_leaves, leaves, has_aux=True)
        values = self.values(self._ordered(results))

        def backward(upstream: dict[str, Any]) -> dict[str, Value]:
            given = {k: np.asarray(upstream.get(k, np.zeros(x.shape))) for k, x in real.items()}
            (gradients,) = pull_back({k: x.astype(real[k].dtype) for k, x in given.items()})
            return self.values({gradient_of(name): gradients[name] for name in leaves})

        return Outcome(lambda: values, passed, list(self._ordered(real)), backward)

    def glance(self, call: Call) -> list[Array]:
        """Following compiles nothing, so it is quicker than calling."""
        return [value.numbers for value in self.follow(call.without_gradients()).outputs.values()]

    def follow(self, call: Call) -> Followed:
        recorder = Recorder()
        arrays = {name: t.values.astype(t.dtype) for name, t in sorted(call.tensors.items())}

        def forward(traced: dict[str, Any]) -> Any:
            of_leaves, leaves = self._split(self.pair.plain, {**call.leaves, **traced}, call)
            return (
                jax.vjp(of_leaves, leaves, has_aux=True) if leaves else ({}, (), of_leaves({})[1])
            )

        def slots_of(function: Any, slots: list[int], *shaped: Any) -> tuple[Any, Any]:
            try:
                with self.running(call):
                    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*shaped)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
                reason = str(error).splitlines()[0]
                raise Unfollowed(
                    "jax.make_jaxpr", f"it needs an array's values. {reason}"
                ) from error
            return jax.tree.unflatten(
                jax.tree.structure(shapes), recorder.follow(jaxpr, slots)
            ), shapes

        def values(slots: dict[str, int], shapes: dict[str, Any]) -> dict[str, Value]:
            recorder.tape.outputs += slots.values()
            return {
                k: Value(recorder.values[i], name_of(shapes[k].dtype)) for k, i in slots.items()
            }

        (_, saved, results), (real, pull_back, shapes) = slots_of(
            forward, [recorder.give(array) for array in arrays.values()], arrays
        )
        followed = self.described(recorder.tape, call, values(self._ordered(results), shapes))
        if real:
            followed.upstream = upstreams(call, followed, list(self._ordered(real)))
            given = {k: np.zeros(x.shape, x.dtype) for k, x in real.items()}
            given |= {k: t.values.astype(t.dtype) for k, t in followed.upstream.items()}
            slots = [recorder.give(given[name], is_gradient=True) for name in sorted(given)]
            (gradients,), (shapes,) = slots_of(
                lambda f, g: f(g), [*jax.tree.leaves(saved), *slots], pull_back, given
            )
            ordered = {name: gradients[name] for name in call.tensors if name in gradients}
            followed.outputs |= {gradient_of(k): x for k, x in values(ordered, shapes).items()}
        return followed
