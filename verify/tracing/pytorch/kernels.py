"""Functions that count as one step, forward and backward.

They are custom operators, `autograd.Function`s, and those of PyTorch's fused functions whose
operators differ by device or hide state. Each is judged against a wide run of itself.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd.function import _SingleLevelFunction
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils.checkpoint import CheckpointFunction

from verify.following.torch_steps import format_of
from verify.tracing.analysis import working_dtype
from verify.tracing.pytorch import derivatives
from verify.tracing.pytorch.calls import (
    Kernel,
    Tensors,
    inside,
    is_dense,
    is_foreign,
    is_real,
    pulled_back,
    without_libraries,
    writable,
)
from verify.tracing.pytorch.examiner import shown
from verify.tracing.pytorch.observer import Observer
from verify.tracing.pytorch.places import definition
from verify.tracing.pytorch.storages import is_changed
from verify.tracing.pytorch.structures import flattened
from verify.tracing.results import Place, Unjudged, percent

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_NORMS = ("layer_norm", "group_norm", "batch_norm", "instance_norm", "rms_norm")
_FUSED = {_ATTENTION, *_RECURRENT, *(getattr(torch, name) for name in _NORMS)}
_OPENED = {getattr(torch.nn.functional, n) for n in (*_NORMS, "multi_head_attention_forward")}
"""Written in Python around a fused function, which a mode would not see by itself."""
_WAYS_OUT = ("numpy", "__array__", "tolist", "data_ptr", "__dlpack__")
_CHECKS = 2
"""How often a custom backward's formula is checked in one module."""


def _drops(func: Any, args: Any, kwargs: Any) -> bool:
    """Such a call is followed operator by operator, so that the mask is seen."""
    if func is _ATTENTION:
        return bool(args[4] if len(args) > 4 else kwargs.get("dropout_p"))
    rates = (n for n, value in enumerate(args) if isinstance(value, float))
    return func in _RECURRENT and any(args[n] and args[n + 1] for n in rates)


def _with_statistics(
    norm: Any, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
) -> Any:
    """The shares need the derivative in the running statistics, which PyTorch does not offer."""
    if mean is None or not (mean.requires_grad or variance.requires_grad):
        return norm(x, weight, bias, mean, variance, *rest)
    is_training, _, eps = rest[:3]
    if is_training:
        return norm(x, weight, bias, mean.detach(), variance.detach(), *rest)
    y = (x.movedim(1, -1) - mean) * torch.rsqrt(variance + eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).movedim(-1, 1)


class Kernels(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self.observer = observer
        self.checked: dict[tuple[str, Place], int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.observer.is_paused:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in _WAYS_OUT and is_dense(args[0]) and is_real(args[0]):
            self.observer.escape(args[0], name)
        elif isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            if is_foreign(
                overload := func if hasattr(func, "_schema") else getattr(func, func.overloads()[0])
            ):
                return self.whole(
                    overload.name(), func, args, kwargs, opened=partial(inside, overload)
                )
        elif func in _FUSED and _drops(func, args, kwargs):
            with without_libraries():
                return func(*args, **kwargs)
        elif func in (torch.batch_norm, torch.instance_norm) and not kwargs:
            return self.whole(name, partial(_with_statistics, func), args, {}, is_custom=False)
        elif func in _FUSED:
            return self.whole(name, func, args, kwargs, is_custom=False)
        elif func in _OPENED:
            with self:
                return redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)

    @contextmanager
    def active(self) -> Iterator[None]:
        """No mode sees `autograd.Function.apply`, so it is replaced for the time."""
        plain = vars(torch._C._FunctionBase)["apply"]

        def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
            original = plain.__get__(None, kind)
            modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
            if self.observer not in modes or self.observer.is_paused or kind is _Whole:
                return original(*args, **kwargs)
            if kind is CheckpointFunction:  # it saves memory, and changes no number
                return args[0](*args[2:])
            if any(map(callable, args)) or kind.__module__.startswith("torch."):
                return original(*args, **kwargs)
            line = definition(kind.backward)
            return self.whole(kind.__name__, original, args, kwargs, backward=line)

        _SingleLevelFunction.apply = classmethod(apply)
        try:
            with self, self.observer:
                yield
        finally:
            del _SingleLevelFunction.apply

    def whole(
        self,
        name: str,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        *,
        is_custom: bool = True,
        line: str | None = None,
        backward: str | None = None,
        opened: Callable[..., Any] | None = None,
    ) -> Any:
        """Calls the function as one step. `line` and `backward` replace the line of the call."""
        with torch._C.DisableTorchFunction():
            tensors, rebuilt = flattened((args, kwargs))
            is_plain = all(
                is_dense(x) and type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors
            )
            is_plain = is_plain and any(map(is_real, tensors))
        if not is_plain or torch._C._are_functorch_transforms_active():
            return function(*args, **kwargs)

        def returned(operands: Tensors, function: Callable[..., Any] = function) -> Any:
            args, kwargs = rebuilt(operands)
            return function(*args, **kwargs)

        device = tensors[0].device.type
        autocast = (
            (device, torch.get_autocast_dtype(device))
            if torch.is_autocast_enabled(device)
            else None
        )
        kernel = Kernel(
            name, lambda operands: flattened(returned(operands))[0], is_custom, autocast
        )
        if opened:
            kernel.opened = Kernel(name, lambda xs: flattened(returned(xs, opened))[0], True, None)
        place = self.observer.places.here()
        place = place._replace(line=line or place.line)
        job = _Job(
            self,
            kernel,
            returned,
            place,
            place._replace(line=backward or place.line, is_backward=True),
        )
        job.is_differentiated = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        # The backward step needs the operands as they are now, and a custom kernel may change them.
        job.kept = [x.clone() for x in tensors] if job.is_differentiated and is_custom else tensors
        outputs = _Whole.apply(job, *tensors)
        return job.rebuilt(list(outputs))


class _Job:
    """One call of a kernel. It runs unobserved, in an autograd graph of its own."""

    def __init__(
        self,
        kernels: Kernels,
        kernel: Kernel,
        returned: Callable[[Tensors], Any],
        place: Place,
        back: Place,
    ) -> None:
        self._kernels, self._kernel, self._returned = kernels, kernel, returned
        self._place, self._back = place, back
        self.observer, self._recording = kernels.observer, kernels.observer.recording
        self.is_differentiated = False
        self.kept: Tensors = []
        self._is_random = False

    def forward(self, ctx: Any, tensors: Tensors) -> Tensors:
        kernel, recording, storages = self._kernel, self._recording, self._recording.storages
        regions = [recording.read(x, self._place) for x in tensors]
        may_write = kernel.is_custom or kernel.name in ("batch_norm", "instance_norm")
        operands = [x.detach().clone() if may_write else x.detach() for x in tensors]
        needs = [self.is_differentiated and x.requires_grad for x in tensors]
        kernel.varying = [n for n, is_needed in enumerate(needs) if is_needed]
        self._leaves = [x.detach().requires_grad_(n) for x, n in zip(tensors, needs, strict=True)]
        state = _random_state(tensors[0])
        same = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x)
        with torch.set_grad_enabled(self.is_differentiated), same:
            inner = [writable(x) for x in self._leaves]
            self._outputs, self.rebuilt = flattened(self._returned(inner))
        self._is_random = not torch.equal(state, _random_state(tensors[0]))
        kernel.written = [
            n for n, x in enumerate(tensors) if may_write and is_changed(operands[n], x)
        ]
        for n in kernel.written:  # the old contents must be there to be protected
            new = tensors[n].data.clone()
            tensors[n].data.copy_(operands[n])
            storages.protect(tensors[n])
            tensors[n].data.copy_(new)
        shared = {x.untyped_storage() for x in tensors}
        results = [
            y.detach().clone() if y.untyped_storage() in shared else y.detach()
            for y in self._outputs
        ]
        for result in results:
            storages.state(result).is_new = True
        everything = [*results, *(tensors[n].detach() for n in kernel.written)]
        if self._is_random:
            recording.cut(everything, kernel.name, self._place, "it draws random numbers")
        else:
            recording.step(kernel, operands, regions, everything, self._place, originals=tensors)
        dirty = {id(inner[n]): tensors[n] for n in kernel.written}
        results = [dirty.get(id(y), x) for x, y in zip(results, self._outputs, strict=True)]
        ctx.mark_dirty(*(dirty[id(y)] for y in self._outputs if id(y) in dirty))
        pairs = zip(results, self._outputs, strict=True)
        ctx.mark_non_differentiable(*(x for x, y in pairs if not y.requires_grad))
        ctx.set_materialize_grads(False)
        return results

    def backward(self, upstreams: Tensors) -> Tensors:
        used = [n for n, upstream in enumerate(upstreams) if upstream is not None]
        wanted = [n for n, leaf in enumerate(self._leaves) if leaf.requires_grad]
        kernel = self._kernel.backward(wanted, len(self._leaves), used)
        tensors = [*self.kept, *(upstreams[n] for n in used)]
        if torch.is_grad_enabled():  # the model differentiates twice
            with torch._C.DisableTorchFunction():
                found = kernel.function(tensors)
        else:
            with self.observer.paused():
                found = self._observed(kernel, [x.detach() for x in tensors], wanted, used)
        gradients = dict(zip(wanted, found, strict=True))
        return [gradients.get(n) for n in range(len(self._leaves))]

    def _observed(
        self, kernel: Kernel, tensors: Tensors, wanted: list[int], used: list[int]
    ) -> Tensors:
        recording, leaves = self._recording, [self._leaves[n] for n in wanted]
        regions = [recording.read(x, self._back) for x in tensors]
        upstreams = [x.clone() for x in tensors[-len(used) :]]
        found = pulled_back([self._outputs[n] for n in used], upstreams, leaves, retain_graph=True)
        results = [
            torch.zeros_like(x) if g is None else g.clone()
            for x, g in zip(leaves, found, strict=True)
        ]
        for result in results:
            recording.storages.state(result).is_new = True
        if self._is_random:
            recording.cut(results, kernel.name, self._back, "it draws random numbers")
            return results
        recording.step(kernel, tensors, regions, results, self._back)
        key, checked = (kernel.name, self._back), self._kernels.checked
        if kernel.is_custom and checked.get(key, 0) < _CHECKS:
            checked[key] = checked.get(key, 0) + 1
            self._check(kernel, tensors, wanted, used)
        return results

    def _check(
        self, backward: Kernel, tensors: Tensors, wanted: list[int], used: list[int]
    ) -> None:
        seen, graph, name = self._recording.seen, self._recording.graph, self._kernel.name
        reason = "its formula cannot be checked, since it does not run in a wider dtype"
        slopes: list[derivatives.Slope] = []
        for wide in (torch.float64, torch.float32):
            try:
                slopes = derivatives.slopes(self._kernel, backward, tensors, wanted, used, wide)
                reason = "its forward is too rough to check its formula by differences"
            except derivatives.Meant:
                reason = "its forward is flat or the identity, so its gradient is taken as meant"
            except Exception:
                continue
            break
        dtype = working_dtype(format_of(x.dtype) for x in tensors)
        wrong = [slope for slope in slopes if slope.off > slope.doubt + derivatives.FINEST]
        if wrong and dtype:
            slope = max(wrong, key=lambda slope: slope.off)
            is_slight = slope.off < dtype.unit_roundoff
            summary = (
                f"The backward of `{name}` is not the derivative of its forward: the gradient of"
                f" tensor argument {slope.operand + 1} is off by about {percent(slope.off)}"
                + f", which is less than a rounding in {dtype.name}"
                * is_slight
            )
            details = {"operands": shown(tensors), "got": slope.claimed, "wide": slope.true}
            seen.findings.append(
                graph.entries[-1].finding(
                    len(graph.nodes) - 1,
                    "warn" if is_slight else "fail",
                    "backward",
                    f"{summary}.",
                    **details,
                )
            )
        elif not slopes or any(slope.doubt > 1 / 4 for slope in slopes):
            seen.unjudged.append(Unjudged(*self._back[:2], backward.name, reason))


def _random_state(tensor: Any) -> Any:
    if tensor.is_cpu:
        return torch.get_rng_state()
    return torch.get_device_module(tensor.device).get_rng_state(tensor.device)


class _Whole(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, job: _Job, *tensors: Any) -> Any:
        ctx.job = job
        with job.observer.paused():
            return tuple(job.forward(ctx, list(tensors)))

    @staticmethod
    def backward(ctx: Any, *upstreams: Any) -> Any:
        return None, *ctx.job.backward(list(upstreams))
