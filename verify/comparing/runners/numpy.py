"""NumPy, which has no gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from verify.comparing.calls import Call, Tensor
from verify.comparing.runners.base import (
    Followed,
    Outcome,
    Runner,
    Value,
    is_float,
    laid_like,
    slot_of_number,
)
from verify.dtypes import Array, name_of
from verify.errors import UsageError
from verify.following import numpy_steps
from verify.following.numpy_steps import numpy_with, unset
from verify.following.tape import widened

_UNSET = {
    "empty": lambda *args, **kwargs: unset(np.empty(*args, **kwargs)),
    "empty_like": lambda *args, **kwargs: unset(np.empty_like(*args, **kwargs)),
}


class NumPyRunner(Runner):
    framework = "numpy"
    has_gradients = False

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, np.ndarray | numpy_steps.Followed)

    def tensor(self, name: str, original: Any) -> Tensor:
        if original.dtype.kind not in "iub" and not is_float(original.dtype):
            raise UsageError(f"{name} has the dtype {original.dtype}, which cannot be judged.")
        tensor = Tensor(widened(np.asarray(original)), name_of(original.dtype))
        return laid_like(tensor, tuple(step // original.itemsize for step in original.strides), 0)

    def value(self, native: Any) -> Value:
        return Value(widened(np.asarray(getattr(native, "array", native))), name_of(native.dtype))

    def native(self, tensor: Tensor, *, placed: bool = False) -> Any:
        if not (placed and tensor.placement):
            return tensor.dense.astype(tensor.dtype)
        strides, offset, _ = tensor.placement
        memory = tensor.memory().astype(tensor.dtype)
        steps = [stride * memory.itemsize for stride in strides]
        return np.ndarray(
            tensor.shape, memory.dtype, memory.view("u1"), offset * memory.itemsize, steps
        )

    def memory_of(self, native: Any, tensor: Tensor) -> Array:
        return widened(native.base)

    def refill(self, native: Any, tensor: Tensor) -> Any:
        native[...] = tensor.values
        return native

    def call(self, function: Any, passed: dict[str, Any], call: Call) -> Outcome:
        now = dict(passed)
        with numpy_with(function, _UNSET), _seeded(call) as drawn:
            results = self.results(self.signature.call(function, now))
            return Outcome(lambda: self.values(results), now, random_state=drawn(), given=passed)

    def follow(self, call: Call) -> Followed:
        recorder = numpy_steps.Recorder()
        arrays = {name: recorder.give(self.native(t)) for name, t in call.tensors.items()}
        passed = {**call.leaves, **arrays}
        with (
            self.running(call),
            recorder.following(self.pair.plain) as plain,
            _seeded(call) as drawn,
        ):
            untouched = drawn()
            results = self.results(self.signature.call(plain, passed))
            followed = self.described(recorder.tape, call, self.values(results))
            followed.random_state = drawn()
        recorder.tape.draws += ["numpy.random"] * (followed.random_state != untouched)
        self.note_updates(call, passed)
        others = self.updates(passed)
        followed.outputs |= self.values(others)
        for x in (results | others).values():
            if isinstance(x, np.ndarray | np.generic):
                x = recorder.give(np.asarray(x))
            is_array = isinstance(x, numpy_steps.Followed)
            recorder.tape.outputs.append(x.slot if is_array else slot_of_number(recorder.tape, x))
        return followed


@contextmanager
def _seeded(call: Call) -> Iterator[Callable[[], Any]]:
    """Seeds the global generator for a while. Yields a function that tells how far it has got."""
    generator: Any = np.random.mtrand._rand
    state = generator.get_state()
    generator.seed(call.upstream.seed)
    try:
        yield lambda: (generator.get_state()[2], int(generator.get_state()[1][1]))
    finally:
        generator.set_state(state)
