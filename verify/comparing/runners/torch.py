"""PyTorch: modules, autograd, random numbers and uninitialized memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from verify.comparing.calls import Call, Tensor, attributes
from verify.comparing.runners.base import (
    Followed,
    Outcome,
    Pair,
    Runner,
    Value,
    gradient_of,
    is_float,
    laid_like,
    slot_of_number,
    upstreams,
)
from verify.dtypes import Array, name_of
from verify.errors import UsageError
from verify.following.tape import widened as widened_array
from verify.following.torch_steps import Recorder, widened


def _state(function: Any) -> dict[str, Any]:
    return attributes(function) if isinstance(function, torch.nn.Module) else {}


def _matched(kernel: dict[str, Any], plain: dict[str, Any]) -> dict[str, str]:
    """For the kernel's parameters and buffers, the plain module's: by name, or else by value."""
    bare = {name.replace("_orig_mod.", ""): name for name in plain}
    matches = {}
    for name, own in kernel.items():
        twin = bare.get(name.replace("_orig_mod.", ""))
        if twin and plain[twin].shape == own.shape:
            matches[name] = twin
    for name in [name for name in kernel if name not in matches]:
        free = (twin for twin in plain if twin not in matches.values())
        equal = (twin for twin in free if _is_equal(plain[twin], kernel[name]))
        if twin := next(equal, None):
            matches[name] = twin
    return matches


def _is_equal(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and a.dtype == b.dtype and torch.equal(a.cpu(), b.cpu()))


class _OnCpu(TorchFunctionMode):  # type: ignore[misc]
    """Every tensor and device that a function is given is taken to be the CPU's."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(x: Any) -> Any:
            is_device = isinstance(x, torch.device) or (isinstance(x, str) and x[:4] == "cuda")
            return x.cpu() if isinstance(x, torch.Tensor) else "cpu" if is_device else x

        args, kwargs = tree_map(moved, (args, kwargs or {}))
        return args[0] if func is torch.Tensor.cuda else func(*args, **kwargs)


class _GradWatch(TorchFunctionMode):  # type: ignore[misc]
    was_read = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.was_read |= func == torch.Tensor.grad.__get__
        return func(*args, **(kwargs or {}))


class TorchRunner(Runner):
    """Both modules are called with the plain one's parameters in the places of their own."""

    framework = "torch"

    def __init__(self, pair: Pair, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        super().__init__(pair, args, kwargs)
        self.asks_for_gradients = torch.is_grad_enabled()
        kernel, plain = _state(pair.kernel), _state(pair.plain)
        matches = _matched(kernel, plain)
        label = {n: f"self.{n}" if n in self.originals else n for n in plain}
        label = {n: text.replace("_orig_mod.", "") for n, text in label.items()}
        self.shared = {
            id(pair.plain): {twin: label[twin] for twin in matches.values()},
            id(pair.kernel): {name: label[twin] for name, twin in matches.items()},
        }
        """For each module, the leaves that stand for its parameters and buffers."""
        self.originals |= {label[twin]: plain[twin] for twin in plain if twin in matches.values()}
        self.owned |= {label[twin] for twin in matches.values()}
        buffers = (k for k in self.owned if not isinstance(self.originals[k], torch.nn.Parameter))
        self.constants = {name for name in buffers if "running" not in name}
        if alone := [label[n] for n in plain if n not in matches.values()]:
            self.notes.append(
                f"The kernel has no counterpart of {', '.join(alone)}, so these were neither"
                " varied nor differentiated."
            )
        if other := [label[t] for n, t in matches.items() if not _is_equal(kernel[n], plain[t])]:
            self.notes.append(f"The kernel was given the plain module's {', '.join(other)}.")
        devices = [x.device for x in self.originals.values() if self.is_tensor(x)]
        self.device = torch.device(
            pair.device or next((d for d in devices if d.type != "cpu"), "cpu")
        )
        self.with_grads: list[str] = []
        """The tensors whose `grad` is an argument too, as it is for an optimizer."""

    def example(self) -> Call:
        """A `grad` that the plain function never reads is left over from an earlier test."""
        call = super().example()
        tensors = {name: self.originals[name] for name in call.tensors}
        grads = {name: x.grad for name, x in tensors.items() if x.is_leaf and x.grad is not None}
        if not grads or self.with_grads:
            return call
        watch, passed = _GradWatch(), self.natives(call)
        with suppress(Exception), self.running(call), watch:
            self._forward(self.pair.plain, passed, call)
        if not watch.was_read:
            return call
        self.with_grads = list(grads)
        self.originals |= {f"{name}.grad": grad for name, grad in grads.items()}
        return super().example()

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def tensor(self, name: str, original: Any) -> Tensor:
        if original.layout != torch.strided or original.is_nested or original.is_meta:
            raise UsageError(f"{name} is not a dense tensor with values.")
        is_parameter = name in self.owned or isinstance(original, torch.nn.Parameter)
        wanted = self.is_differentiated(name, original.requires_grad) and is_float(original.dtype)
        tensor = Tensor(widened(original), name_of(original.dtype), wanted, is_parameter)
        return laid_like(tensor, original.stride(), original.storage_offset())

    def value(self, native: Any) -> Value:
        if not self.is_tensor(native):
            return Value(widened_array(native.__array__()), name_of(native.dtype))
        return Value(widened(native), name_of(native.dtype))

    def native(self, tensor: Tensor, *, placed: bool = False) -> Any:
        at = tensor.placement if placed else None
        made = torch.from_numpy(tensor.memory() if at else tensor.dense)
        made = made.to(self.device, getattr(torch, tensor.dtype), copy=True)
        made = made.as_strided(tensor.shape, *at[:2]).detach() if at else made
        if tensor.is_parameter and is_float(tensor.dtype):
            return torch.nn.Parameter(made, tensor.has_gradient)
        return made.requires_grad_(tensor.has_gradient)

    def memory_of(self, native: Any, tensor: Tensor) -> Array:
        assert tensor.placement
        return widened(native.detach().as_strided([tensor.placement[2]], [1], 0))

    def refill(self, native: Any, tensor: Tensor) -> Any:
        with torch.no_grad():
            return native.copy_(torch.from_numpy(tensor.values))

    @contextmanager
    def running(self, call: Call) -> Iterator[None]:
        """In deterministic mode, PyTorch fills the memory of `empty` with NaN."""
        devices = [self.device] if self.device.type != "cpu" else []
        mode = torch.are_deterministic_algorithms_enabled()
        warns = torch.is_deterministic_algorithms_warn_only_enabled()
        with super().running(call), torch.random.fork_rng(devices), torch.enable_grad():
            # The public switch would import the compiler, which takes seconds.
            torch._C._set_deterministic_algorithms(True, warn_only=True)
            try:
                yield
            finally:
                torch._C._set_deterministic_algorithms(mode, warn_only=warns)

    def glance(self, call: Call) -> list[Array]:
        """On the CPU, since an index out of range would leave a GPU unusable."""
        with _OnCpu() if self.device.type != "cpu" else nullcontext():
            return super().glance(call)

    def screen(self, call: Call) -> None:
        if self.device.type != "cpu":
            self.glance(call)

    def _generator(self) -> Any:
        if self.device.type == "cuda":
            return torch.cuda.default_generators[self.device.index or torch.cuda.current_device()]
        return torch.default_generator

    def _forward(self, function: Any, passed: dict[str, Any], call: Call) -> dict[str, Any]:
        """Puts in `passed` what the function was really given, and whatever it replaced."""
        for name, tensor in call.tensors.items():
            if tensor.has_gradient and not self.originals[name].is_leaf and not tensor.placement:
                passed[name] = passed[name].clone()  # which may be changed in place
        holders = {f"{name}.grad": passed[name] for name in self.with_grads}
        for name, holder in holders.items():
            holder.grad = passed[name]
        self._generator().manual_seed(call.upstream.seed)
        shared = self.shared[id(function)]
        state = {
            n: passed[shared[n]] if n in shared else self._kept(x, call)
            for n, x in _state(function).items()
        }

        def with_state(*args: Any, **kwargs: Any) -> Any:
            return torch.func.functional_call(function, state, args, kwargs)

        returned = self.signature.call(with_state if state else function, passed)
        passed.update({leaf: state[name] for name, leaf in shared.items()})
        passed.update({name: x.grad for name, x in holders.items() if x.grad is not None})
        return self.results(returned)

    def _kept(self, own: Any, call: Call) -> Any:
        """A copy of a module's own tensor, in the dtype that the call has made of its old one."""
        now = {self.originals[name].dtype: t.dtype for name, t in call.tensors.items()}
        dtype = getattr(torch, now.get(own.dtype, name_of(own.dtype)))
        return own.detach().to(self.device, dtype, copy=True)

    def _backward(
        self, results: dict[str, Any], leaves: dict[str, Any], upstream: dict[str, Any]
    ) -> dict[str, Any]:
        gradients = torch.autograd.grad(
            [results[name] for name in upstream],
            list(leaves.values()),
            list(upstream.values()),
            materialize_grads=True,
        )
        return dict(zip(map(gradient_of, leaves), gradients, strict=True))

    def call(self, function: Any, passed: dict[str, Any], call: Call) -> Outcome:
        leaves = {name: passed[name] for name, t in call.tensors.items() if t.has_gradient}
        given = {name: passed[name].detach() for name in call.tensors}
        results = self._forward(function, passed := dict(passed), call)
        return Outcome(
            lambda: self.values(results),
            passed,
            [name for name, x in results.items() if leaves and getattr(x, "requires_grad", False)],
            lambda upstream: self.values(self._backward(results, leaves, upstream)),
            self._generator().get_state().numpy().tobytes(),
            given,
        )

    def follow(self, call: Call) -> Followed:
        recorder, passed = Recorder(), self.natives(call)
        leaves = {name: passed[name] for name, t in call.tensors.items() if t.has_gradient}
        for name, tensor in call.tensors.items():
            recorder.give(passed[name], tensor.dense)
        with self.running(call), recorder.following():
            results = self._forward(self.pair.plain, passed, call)
            random_state = self._generator().get_state()
        followed = self.described(recorder.tape, call, self.values(results))
        followed.random_state = random_state.numpy().tobytes()
        self.note_updates(call, passed)
        others = self.updates(passed)
        names = [name for name, x in results.items() if getattr(x, "requires_grad", False)]
        if leaves and (names := [name for name in names if name not in self.inert]):
            followed.upstream = upstreams(call, followed, names)
            upstream = {name: self.native(tensor) for name, tensor in followed.upstream.items()}
            for name, native in upstream.items():
                recorder.give(native, followed.upstream[name].dense, is_gradient=True)
            with self.running(call), recorder.following():
                others |= self._backward(results, leaves, upstream)
        followed.outputs |= self.values(others)
        recorder.tape.outputs = [
            recorder.slot(x) if self.is_tensor(x) else slot_of_number(recorder.tape, x)
            for x in (results | others).values()
        ]
        is_function = not _state(self.pair.plain)
        if recorder.has_captured_parameters and is_function and self.pair.gradients is True:
            followed.notes = (
                "The plain function uses parameters that are not among its arguments, whose"
                " gradients were not judged. Pass the module itself to have them judged.",
            )
        return followed
