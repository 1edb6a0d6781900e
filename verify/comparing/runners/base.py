"""What every framework's runner does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from verify.comparing.calls import Call, Signature, Tensor, leaves_of
from verify.dtypes import Array, Dtype
from verify.errors import UsageError
from verify.following.expectation import working_dtype
from verify.following.tape import Kind, Shape, Tape, format_of
from verify.subjects.host.frameworks import FRAMEWORKS
from verify.subjects.host.triton_interpreter import repaired_interpreter
from verify.system.underflow import callers_underflow

RESULT = "result"


def gradient_of(name: str) -> str:
    return f"gradient of {name}"


def after(name: str) -> str:
    return f"{name} after the call"


class Pair(NamedTuple):
    """`gradients` names the arguments to differentiate in, or says all that ask for it, or none."""

    kernel: Any
    plain: Any
    device: str | None = None
    gradients: bool | tuple[str, ...] = True
    is_alone: bool = False
    """The plain function's own error then excuses nothing. Its steps, each rounded once, do."""


class Value(NamedTuple):
    """Floating-point `numbers` are float64. A Python number has no `dtype`."""

    numbers: Array
    dtype: str | None


@dataclass
class Outcome:
    """What a call gave. `pull_back` is the backward pass, which has not been run.

    It maps the upstream gradients of some `differentiable` results to the arguments' gradients.
    `passed` is what the arguments hold afterwards, and `given` the memory that they came in.
    """

    read: Callable[[], dict[str, Value]]
    passed: dict[str, Any]
    differentiable: list[str] = field(default_factory=list)
    pull_back: Callable[[dict[str, Any]], dict[str, Value]] = lambda _: {}
    random_state: Any = None
    given: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Followed:
    """The plain function's `outputs`, in the order of the tape's. `forward` counts its steps."""

    tape: Tape
    outputs: dict[str, Value]
    results: list[str]
    working: Dtype
    forward: int
    upstream: dict[str, Tensor] = field(default_factory=dict)
    random_state: Any = None
    notes: tuple[str, ...] = ()


class Runner(ABC):
    framework: str
    has_layouts = True
    has_gradients = True
    asks_for_gradients = False
    """Whether an argument that has a gradient has one by the user's choice."""

    def __init__(self, pair: Pair, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.pair, self.library = pair, FRAMEWORKS[self.framework](pair.device)
        self.signature = Signature(pair[:2], args, kwargs, self.is_tensor)
        self.originals = self.signature.originals | self.signature.defaults
        self.notes: list[str] = []
        self.owned = {
            name
            for argument, value in self.signature.given.items()
            if hasattr(value, "named_parameters")
            for name in self.originals
            if name.startswith(f"{argument}.")
        }
        """The tensors of modules, whose shapes and layouts are the module's own affair."""
        self.constants: set[str] = set()
        """Those among them that training does not change."""
        self.inert: set[str] = set()
        """The results that get no upstream gradient, since the kernel passes none back."""
        self.updated: set[str] = set()
        """What the plain function has been seen to change in its arguments, or to add to them."""

    def example(self) -> Call:
        leaves = {
            name: self.tensor(name, leaf) if self.is_tensor(leaf) else leaf
            for name, leaf in self.originals.items()
        }
        chosen = self.pair.gradients
        for name in () if isinstance(chosen, bool) else chosen:
            if not (self.has_gradients and getattr(leaves.get(name), "has_gradient", False)):
                raise UsageError(f"{name!r} is not an argument that can have a gradient.")
        return Call(leaves)

    def is_differentiated(self, name: str, asks: bool) -> bool:
        chosen = self.pair.gradients
        return asks and chosen if isinstance(chosen, bool) else name in chosen

    @abstractmethod
    def is_tensor(self, value: Any) -> bool: ...

    @abstractmethod
    def tensor(self, name: str, original: Any) -> Tensor: ...

    @abstractmethod
    def value(self, native: Any) -> Value:
        """A copy of a tensor's numbers."""

    @abstractmethod
    def native(self, tensor: Tensor, *, placed: bool = False) -> Any:
        """A new tensor of the framework."""

    @abstractmethod
    def call(self, function: Any, passed: dict[str, Any], call: Call) -> Outcome:
        """`passed` has a native value for each of the call's leaves."""

    @abstractmethod
    def follow(self, call: Call) -> Followed: ...

    def screen(self, call: Call) -> None:  # noqa: B027
        """Raises if following the call could harm the device."""

    def memory_of(self, native: Any, tensor: Tensor) -> Array:
        """All of the memory that a placed tensor lies in."""
        raise NotImplementedError

    def refill(self, native: Any, tensor: Tensor) -> Any:
        """The same object with other values, where the framework allows that."""
        return self.native(tensor)

    def natives(self, call: Call, *, placed: bool = False) -> dict[str, Any]:
        return {
            name: self.native(leaf, placed=placed) if isinstance(leaf, Tensor) else leaf
            for name, leaf in call.leaves.items()
        }

    def results(self, returned: Any) -> dict[str, Any]:
        def is_leaf(x: Any) -> bool:
            return self.is_tensor(x) or isinstance(x, np.ndarray | np.generic)

        return {k: x for k, x in leaves_of(returned, RESULT, is_leaf) if not isinstance(x, str)}

    def values(self, natives: Mapping[str, Any]) -> dict[str, Value]:
        return {
            name: Value(np.asarray(x), None) if type(x) in (bool, int, float) else self.value(x)
            for name, x in natives.items()
        }

    def updates(self, passed: Mapping[str, Any]) -> dict[str, Any]:
        return {after(name): passed[name] for name in sorted(self.updated) if name in passed}

    def note_updates(self, call: Call, passed: Mapping[str, Any]) -> None:
        for name, now in passed.items():
            if name not in self.updated and now is not (old := call.leaves.get(name)):
                numbers = self.values({name: now})[name].numbers
                if old is None or not same(numbers, np.asarray(getattr(old, "values", old))):
                    self.updated.add(name)

    def glance(self, call: Call) -> list[Array]:
        """What the plain function returns and updates, with no record and no backward pass."""
        bare = call.without_gradients()
        with self.running(bare):
            outcome = self.call(self.pair.plain, self.natives(bare), bare)
        updated = self.values(self.updates(outcome.passed))
        return [value.numbers for value in (*outcome.read().values(), *updated.values())]

    @contextmanager
    def running(self, call: Call) -> Iterator[None]:
        is_double = any(tensor.dtype.endswith("64") for tensor in call.tensors.values())
        with (
            self.library.working_in("float64" if is_double else "float32"),
            callers_underflow(),
            repaired_interpreter(),
            np.errstate(all="ignore"),
        ):
            yield

    def described(self, tape: Tape, call: Call, results: dict[str, Value]) -> Followed:
        """The forward pass, to which the caller adds the other outputs."""
        working = working_dtype(tape, [tensor.format for tensor in call.tensors.values()])
        return Followed(tape, results, list(results), working, len(tape.steps))


def slot_of_number(tape: Tape, number: Any) -> int:
    """A Python number that was read from a tensor is that tensor."""
    for step in reversed(tape.steps):
        if step.kind is Kind.READ and step.scalars[0] == number and isinstance(number, float):
            return step.operands[0]
    if isinstance(number, float) and any(step.kind is Kind.READ for step in tape.steps):
        raise UsageError(
            "The step `item` cannot be followed: a result is computed from it in Python numbers."
            " Keep it a tensor."
        )
    return tape.give(np.asarray(number), None)


def upstreams(call: Call, followed: Followed, names: list[str]) -> dict[str, Tensor]:
    """For the named results. They fit the working dtype, in case the kernel returns that."""
    style, made = call.upstream.style, {}
    rng = np.random.default_rng(call.upstream.seed)
    for name in {"first": names[:1], "last": names[-1:]}.get(style, names):
        numbers, dtype = followed.outputs[name]
        x = np.asarray(rng.standard_normal(numbers.shape))
        if x.size == 1:  # neither 1, which hides a missing factor, nor near 0
            x = np.copysign(1.25 + np.abs(x), x)
        x = {"ones": np.ones_like(x), "large": x * 64, "small": x / 1024}.get(style, x)
        assert dtype
        blank = Tensor(np.zeros(0, numbers.dtype), dtype)
        made[name] = blank.holding(followed.working.round(x))
        if call.upstream.layout:  # it may repeat values
            made[name] = replace(call.upstream.layout(made[name]), placement=None)
    return made


def order_of(strides: Shape, shape: Shape) -> Shape:
    """The axes from the slowest to the fastest. Empty for the usual order."""
    long = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    slowest = iter(sorted(long, key=lambda axis: -abs(strides[axis])))
    order = tuple(next(slowest) if axis in long else axis for axis in range(len(shape)))
    return () if order == tuple(range(len(shape))) else order


def laid_like(tensor: Tensor, strides: Shape, offset: int) -> Tensor:
    """With the example's own strides, counted in entries."""
    ordered = replace(tensor, order=order_of(strides, tensor.shape))
    dense = [stride // ordered.dense.itemsize for stride in ordered.dense.strides]
    is_dense = all(a == b or n < 2 for a, b, n in zip(strides, dense, tensor.shape, strict=True))
    if not tensor.values.size or (is_dense and not offset):
        return ordered
    reaches = [stride * (size - 1) for stride, size in zip(strides, tensor.shape, strict=True)]
    offset = offset % 64 - sum(reach for reach in reaches if reach < 0)
    size = max(tensor.values.size, sum(map(abs, reaches)) + 1) + offset
    return replace(ordered, placement=(strides, offset, size))


def same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool((a == b).all() or np.array_equal(a, b, equal_nan=True))


def is_float(dtype: Any) -> bool:
    return format_of(dtype) is not None
