"""One step as a function of its tensors, which can be run again in any dtype."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from verify.dtypes import Dtype
from verify.following.tape import Kind
from verify.following.torch_steps import _kind, _named, format_of

Tensors = list[Any]
_HOLE = object()
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_SLOW_PRODUCT = 2**26
"""Multiplications. Most CPUs have no 16-bit arithmetic, and take 10 to 70 times as long in it."""
_DIFFERENCE = 2.0**-9
"""A relative step at which float32 still gives four digits of a slope."""
_COMPLEX = {torch.float32: torch.complex64, torch.float64: torch.complex128}


class Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # asking for that would import the compiler, which takes seconds


def is_real(tensor: Any) -> bool:
    """Whether it holds floating-point numbers, complex ones included."""
    return format_of(tensor.dtype) is not None


def like(dtype: Any, wide: Any) -> Any:
    """What stands for `dtype` in a run in `wide`."""
    return dtype if not format_of(dtype) else _COMPLEX[wide] if dtype.is_complex else wide


def tensors_in(value: Any) -> Tensors:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if is_dense(value) else []


def is_dense(value: Any) -> bool:
    """A sparse tensor is a constant of the step that takes it."""
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and value.layout == torch.strided and not (value.is_nested or value.is_meta)


def _changed(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return [_changed(item, change) for item in value]
    return change(value)


@contextmanager
def plainly(wide: Any = None) -> Iterator[None]:
    """Without autocast. A quotient of integers, or a new tensor of no stated dtype, is `wide`."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(wide or default)
    try:
        with torch._C._DisableAutocast():
            yield
    finally:
        torch.set_default_dtype(default)


class Call:
    """Its results are the new tensors, followed by the operands at `written`, which it changes."""

    name: str
    kind: Kind | None = None
    written: Sequence[int] = ()
    scalars: Sequence[Any] = ()
    is_custom = False
    adjoint: Callable[[Tensors, Tensors, Any], Tensors] | None = None
    """Takes the operands and the results' gradients, and gives the operands' without autograd."""
    opened: "Call | None" = None
    """The same without what hides its steps from autograd, for when it has no derivative."""

    def run(self, operands: Tensors, wide: Any = None) -> Tensors:
        """The operands are `wide` already. With None it runs as it did."""
        raise NotImplementedError

    def on(self, operands: Tensors, wide: Any = None) -> Tensors:
        """Leaves the operands as they are."""
        dtypes = [like(x.dtype, wide) if wide else x.dtype for x in operands]
        pairs = enumerate(zip(operands, dtypes, strict=True))
        return self.run([x.to(dtype, copy=n in self.written) for n, (x, dtype) in pairs], wide)


class Operator(Call):
    """One of PyTorch's own."""

    def __init__(self, operator: Any, args: Any, kwargs: Any) -> None:
        self.operator, self.name, self.kind = operator, _named(operator), _kind(operator)
        self.operands: Tensors = []
        self.scalars, self.written = [], []
        self._args, self._kwargs = [], {}
        for position, (name, is_written) in enumerate(_declared(operator)):
            start = len(self.operands)
            if position < len(args):
                self._args.append(_changed(args[position], self._blank))
            elif name in kwargs:
                self._kwargs[name] = _changed(kwargs[name], self._blank)
            if is_written:
                self.written += range(start, len(self.operands))
        if "reduce" in kwargs or ("index_put" in self.name and any(a is True for a in args[3:4])):
            self.kind = Kind.SUM

    def _blank(self, value: Any) -> Any:
        if is_dense(value):
            self.operands.append(value)
            return _HOLE
        if isinstance(value, float) or (type(value) is int and value < -1):
            self.scalars = [*self.scalars, value]
        return value

    def returned(self, operands: Tensors, wide: Any = None) -> Any:
        take = iter(operands).__next__

        def filled(value: Any) -> Any:
            if wide and isinstance(value, torch.dtype):
                return like(value, wide)
            if wide and isinstance(value, torch.Tensor):
                return value.to(like(value.dtype, wide))
            return take() if value is _HOLE else value

        args = _changed(self._args, filled)
        return self.operator(*args, **{k: _changed(v, filled) for k, v in self._kwargs.items()})

    def with_constants_in(self, dtype: Dtype) -> "Operator":
        def rounded(value: Any) -> Any:
            return float(dtype.round(value)) if isinstance(value, float) else value

        other = copy.copy(self)
        other._args = _changed(self._args, rounded)
        other._kwargs = {name: _changed(value, rounded) for name, value in self._kwargs.items()}
        return other

    def results(self, returned: Any, operands: Tensors) -> Tensors:
        written = [operands[n] for n in self.written]
        return [x for x in tensors_in(returned) if all(x is not y for y in written)] + written

    def run(self, operands: Tensors, wide: Any = None) -> Tensors:
        with plainly(wide):
            return self.results(self.returned(operands, wide), operands)


@cache
def _declared(operator: Any) -> list[tuple[str, bool]]:
    return [
        (a.name, bool(a.alias_info and a.alias_info.is_write)) for a in operator._schema.arguments
    ]


def is_slow_product(call: Call, operands: Tensors) -> bool:
    if call.name not in _PRODUCTS or call.written or len(operands) < 2:
        return False
    left, right = operands[-2:]
    is_narrow = left.is_cpu and left.itemsize == 2 and is_real(left) and left.dtype == right.dtype
    return bool(is_narrow and left.numel() * right.shape[-1] >= _SLOW_PRODUCT)


class Rounding(Call):
    """The cast of a weight or an argument to the dtype that is traced."""

    name, kind = "cast", Kind.EXACT

    def run(self, operands: Tensors, wide: Any = None) -> Tensors:
        return [operands[0].view_as(operands[0])]


class Narrow(Call):
    """A step that runs in its own dtypes alone. Errors pass through it, and its own stays in."""

    def __init__(self, call: Call, dtypes: Sequence[Any]) -> None:
        self.name, self.is_custom, self._call, self._dtypes = call.name, True, call, dtypes

    def run(self, operands: Tensors, wide: Any = None) -> Tensors:
        results = self._call.on([x.to(d) for x, d in zip(operands, self._dtypes, strict=True)])
        return [x.to(like(x.dtype, wide)) for x in results]


class Kernel(Call):
    """A function that counts as one step: a fused one of PyTorch's, or a custom one."""

    def __init__(
        self, name: str, function: Callable[[Tensors], Tensors], is_custom: bool, autocast: Any
    ) -> None:
        """`autocast` is the device type and dtype that it ran under, or None."""
        self.name, self.function = name, function
        self.is_custom, self.autocast = is_custom, autocast
        self.varying: Sequence[int] = ()
        """The operands that required a gradient. A custom kernel may ask, and act on it."""

    def backward(self, wanted: Sequence[int], count: int, used: Sequence[int]) -> "Kernel":
        """Takes the `count` operands and gradients at the `used` results. Gives those `wanted`."""

        def gradients(tensors: Tensors) -> Tensors:
            is_nested = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
            with torch.enable_grad():
                inputs = [x.clone() for x in tensors[:count]]
                leaves = [inputs[n].requires_grad_() for n in wanted]
                outputs = self.function([x.clone() for x in inputs])
                chosen = [outputs[n] for n in used]
                found = pulled_back(chosen, tensors[count:], leaves, create_graph=is_nested)
            pairs = zip(leaves, found, strict=True)
            return [torch.zeros_like(x) if g is None else g for x, g in pairs]

        def adjoint(tensors: Tensors, along: Tensors, wide: Any) -> Tensors:
            """A custom backward seldom has a derivative. But a Hessian is symmetric, so one
            central difference `along` the gradients' own gradients gives all that is needed."""
            moves = {n: v for n, v in zip(wanted, along, strict=True) if v is not None and v.any()}
            sizes = [
                float(tensors[n].nan_to_num(0, 0, 0).norm() / v.norm()) for n, v in moves.items()
            ]
            step = _DIFFERENCE * min(filter(None, sizes), default=1)

            def at(h: float) -> dict[int, Any]:
                moved = [x + h * moves[n] if n in moves else x for n, x in enumerate(tensors)]
                outputs = self.on(moved[:count], wide)
                values = [*kernel.on(moved, wide), *(outputs[n] for n in used)]
                return dict(zip([*wanted, *range(count, len(tensors))], values, strict=True))

            above, below = at(step), at(-step)
            return [
                (above[n] - below[n]) / (2 * step) if n in above else None
                for n in range(len(tensors))
            ]

        kernel = Kernel(f"{self.name} backward", gradients, self.is_custom, self.autocast)
        kernel.adjoint = adjoint if self.is_custom else None
        return kernel

    def run(self, operands: Tensors, wide: Any = None) -> Tensors:
        if self.is_custom:  # it may overwrite what it is given, in silence
            operands = [x if n in self.written else x.clone() for n, x in enumerate(operands)]
        with ExitStack() as stack:
            if wide:
                stack.enter_context(plainly(wide))
            elif self.autocast:
                stack.enter_context(torch.autocast(*self.autocast, cache_enabled=False))
            if wide and self.is_custom:
                stack.enter_context(Widening(wide))
            if wide and torch.is_grad_enabled():  # a fused backward has no derivative itself
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
                stack.enter_context(without_libraries())
            if not (self.is_custom and self.varying):
                return [*self.function(operands), *(operands[n] for n in self.written)]
            is_nested = torch.is_grad_enabled() and any(x.requires_grad for x in operands)
            with torch.enable_grad():
                operands = [
                    x.detach().requires_grad_().clone()
                    if n in self.varying and not x.requires_grad
                    else x
                    for n, x in enumerate(operands)
                ]
                results = [*self.function(operands), *(operands[n] for n in self.written)]
            return results if is_nested else [x.detach() for x in results]


@contextmanager
def without_libraries() -> Iterator[None]:
    """oneDNN and cuDNN run a whole recurrent layer as one operator, which has no float64 twin."""
    onednn, cudnn = torch.backends.mkldnn, torch.backends.cudnn
    before, onednn.enabled, cudnn.enabled = (onednn.enabled, cudnn.enabled), False, False
    try:
        yield
    finally:
        onednn.enabled, cudnn.enabled = before


def is_foreign(operator: Any) -> bool:
    return operator.namespace not in ("aten", "prims", "profiler")


def inside(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a custom operator so that modes and autograd see the steps that it takes."""
    device = next((x.device.type for x in tensors_in([*args, *kwargs.values()])), "cpu")
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, device.upper()))
    return operator.redispatch(keys, *args, **kwargs)


class Widening(Mode):
    """Runs any code in one wide dtype, whatever casts it makes. One to 8 bits is meant."""

    def __init__(self, wide: Any) -> None:
        super().__init__()
        self._wide = wide

    def _widened(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return like(value, self._wide) if value.itemsize > 1 else value
        if isinstance(value, torch.Tensor) and value.dtype.itemsize > 1:
            return value.to(like(value.dtype, self._wide))
        return value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.view.dtype and is_real(args[0]):
            raise TypeError("it reads the bits of a number")
        if func._can_decompose() and not is_foreign(func):  # as inside a custom operator
            with self:
                return func.decompose(*args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default:
            return self._widened(args[0])
        if not (func.is_view or func._schema.is_mutable):
            args = _changed(args, self._widened)
            kwargs = {name: _changed(value, self._widened) for name, value in kwargs.items()}
        if is_foreign(func):
            with self:
                return inside(func, *args, **kwargs)
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            if self._wide != torch.float64 or func.is_view or func._schema.is_mutable:
                raise
        call = Operator(func, args, kwargs)  # some have no kernel for float64
        operands = [x.to(like(x.dtype, torch.float32)) for x in call.operands]
        return _changed(call.returned(operands, torch.float32), self._widened)


def pulled_back(
    outputs: Tensors,
    upstreams: Tensors,
    inputs: Tensors,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> Tensors:
    """The gradients, which are None for an input that no output depends on."""
    pairs = [(y, g) for y, g in zip(outputs, upstreams, strict=True) if y.requires_grad]
    if not pairs or not inputs:
        return [None] * len(inputs)
    ys = tuple(y for y, _ in pairs)
    # The public function would hide the backward pass from the modes that are active.
    run = torch.autograd.graph._engine_run_backward
    keep = retain_graph or create_graph
    gs = tuple(g.to(y.dtype) for y, g in pairs)
    return list(run(ys, gs, keep, create_graph, tuple(inputs), True, accumulate_grad=False))


class _Alias(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return x.data

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        return upstream


def writable(leaf: Any) -> Any:
    """The same memory and gradient, in a tensor that autograd lets a function overwrite."""
    return _Alias.apply(leaf) if leaf.requires_grad else leaf
