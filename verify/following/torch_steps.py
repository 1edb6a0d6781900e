"""Follows a PyTorch function through the dispatcher, its backward pass included."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from torch._C._dynamo import eval_frame
from torch._ops import HigherOrderOperator
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from verify.dtypes import Array
from verify.following import tape as tapes
from verify.following.tape import Kind, Medium, Step, Tape, Unfollowed
from verify.following.torch_decompositions import HIGHER_ORDER, INTERPOLATIONS, steps_of

_NAMES = {
    Kind.EXACT: """clone _to_copy copy cat stack index _unsafe_index index_select gather take
        embedding where masked_fill masked_select masked_scatter flip roll repeat repeat_interleave
        tril triu constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d
        replication_pad2d neg abs sign sgn relu clamp clamp_min clamp_max maximum minimum amax amin
        aminmax threshold threshold_backward hardtanh hardtanh_backward floor ceil round trunc fill
        zero zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full empty
        empty_like new_empty empty_strided new_empty_strided empty_permuted scalar_tensor eye
        diag_embed slice_backward select_backward diagonal_backward slice_scatter select_scatter
        _unsafe_view unsafe_split lift_fresh_copy scatter index_copy index_fill index_put
        _index_put_impl im2col nan_to_num convert_element_type view_as_real view_as_complex complex
        upsample_nearest1d upsample_nearest2d eq ne lt le gt ge resize mode put lu_unpack _unique
        _unique2 unique_dim unique_consecutive hardshrink_backward softshrink_backward
        masked_scatter_backward _efficientzerotensor _conj_physical""",
    Kind.ORDER: """topk sort argmax argmin max min kthvalue median nanmedian cummax cummin
        max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d""",
    Kind.ARITHMETIC: "add sub rsub mul div sqrt reciprocal arange linspace",
    Kind.FUNCTION: """exp exp2 expm1 log log2 log10 log1p pow rsqrt sin cos tan tanh erf erfc
        sigmoid polar""",
    Kind.SUM: """sum mean var std var_mean std_mean prod cumsum cumprod norm linalg_vector_norm
        index_add scatter_add scatter_reduce embedding_dense_backward col2im fft_r2c fft_c2r fft_c2c
        _fft_r2c _fft_c2r _fft_c2c _adaptive_avg_pool2d max_pool2d_with_indices_backward svd""",
    Kind.PRODUCT: "mm bmm addmm baddbmm addbmm mv addmv dot convolution convolution_backward",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_BY_BITS = ("view_of_dtype", "frexp", "nextafter")
_BY_MASK = ("index", "index_put", "_index_put_impl", "masked_select", "masked_scatter")
_OWN = ("aten", "prims", "torch_nn")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_WAYS_OUT = ("numpy", "__array__", "tolist", "data_ptr", "__dlpack__")

format_of = cache(tapes.format_of)


def wide_dtype(dtype: Any) -> Any:
    if not format_of(dtype):
        return dtype
    return torch.complex128 if dtype.is_complex else torch.float64


def widened(tensor: Any) -> Array:
    """A copy in float64, with the axes in the same order. Integers stay."""
    return np.asarray(
        tensor.detach().to("cpu", wide_dtype(tensor.dtype), copy=True).numpy(force=True)
    )


class Tensors(Medium):
    def tensor(self, numbers: Array) -> Any:
        return torch.from_numpy(numbers)

    def numbers(self, tensor: Any) -> Array:
        return np.asarray(tensor.numpy(force=True))

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """A quotient of integers, or a new tensor of no stated dtype, has the default one."""
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(default)


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


_TENSOR, _SCALAR = object(), object()


class _Call:
    """An operator with its arguments, whose tensors and scalars can be exchanged for others."""

    def __init__(self, operator: Any, args: Any, kwargs: Any, *, by_bits: bool) -> None:
        self.tensors: list[Any] = []
        self.scalars: list[Any] = []
        self.written: list[int] = []
        self._operator, self._by_bits = operator, by_bits
        self._is_range = _named(operator) == "arange"  # its scalars decide its length
        self._args, self._kwargs = [], {}
        for position, declared in enumerate(operator._schema.arguments):
            start = len(self.tensors)
            if position < len(args):
                self._args.append(self._blank(args[position]))
            elif declared.name in kwargs:
                self._kwargs[declared.name] = self._blank(kwargs[declared.name])
            if declared.alias_info and declared.alias_info.is_write:
                self.written += range(start, len(self.tensors))
        self._dtypes = [tensor.dtype for tensor in self.tensors]
        self._is_unset = "empty" in operator.__name__

    def _blank(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            return _TENSOR
        if isinstance(value, list | tuple):
            return [self._blank(item) for item in value] if _tensors(value) else tuple(value)
        if isinstance(value, int | float) and not isinstance(value, bool) and not self._is_range:
            self.scalars.append(value)
            return _SCALAR
        if isinstance(value, torch.dtype) and not self._by_bits:
            return wide_dtype(value)
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def __call__(self, tensors: list[Any], scalars: Sequence[Any]) -> list[Any]:
        if self._by_bits:
            tensors = [t.to(dtype) for t, dtype in zip(tensors, self._dtypes, strict=True)]
        tensor, scalar = iter(tensors).__next__, iter(scalars).__next__

        def filled(blank: Any) -> Any:
            if type(blank) is list:
                return [filled(item) for item in blank]
            return tensor() if blank is _TENSOR else scalar() if blank is _SCALAR else blank

        args = [filled(blank) for blank in self._args]
        returned = self._operator(*args, **{k: filled(v) for k, v in self._kwargs.items()})
        results = _tensors(returned) or [tensors[n] for n in self.written]
        if self._is_unset:
            results[0].fill_(math.nan if results[0].is_floating_point() else 0)
        if self._by_bits:
            return [result.to(wide_dtype(result.dtype)) for result in results]
        if any(result.dtype != wide_dtype(result.dtype) for result in results):
            raise TypeError("its result is narrower than its operands")
        return results


@cache
def _named(operator: Any) -> str:
    """Without what only says that it works in place, or on a list."""
    if operator is torch.ops.aten.view.dtype:
        return "view_of_dtype"
    return str(operator.overloadpacket.__name__).removeprefix("_foreach_").removesuffix("_")


@cache
def _kind(operator: Any) -> Kind | None:
    if operator.is_view or torch.Tag.inplace_view in operator.tags or _named(operator) in _BY_BITS:
        return Kind.EXACT
    return _KINDS.get(_named(operator), Kind.FUNCTION if operator.namespace == "prims" else None)


@cache
def _is_composite(operator: Any) -> bool:
    """Such an operator arrives whole only in inference mode."""
    return bool(operator._can_decompose())


def _terms(name: str, operands: list[Any], results: list[Any]) -> int:
    """About how many numbers are added for each result. Only the square root matters."""
    if name == "convolution":
        return int(operands[1][0].numel())
    if name == "convolution_backward":
        return int(max(t.numel() // t.shape[1] for t in operands))
    if _KINDS.get(name) is Kind.PRODUCT:
        return int(operands[-2].shape[-1])
    largest = max(operands, key=torch.numel)
    ratio = largest.numel() // max(1, results[0].numel())
    return int(ratio if ratio > 1 else max(largest.shape, default=1))


@contextmanager
def _unfused() -> Iterator[None]:
    """The vendors' recurrent layers are one step, and keep their state in an opaque buffer."""
    with torch.backends.mkldnn.flags(False, allow_tf32=None), torch.backends.cudnn.flags(False):
        yield


class _Guard(TorchFunctionMode):  # type: ignore[misc]
    """Sees what never reaches the dispatcher."""

    def __init__(self, rebind: Callable[[Any, Any], None]) -> None:
        super().__init__()
        self._rebind = rebind

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _WAYS_OUT and format_of(args[0].dtype):
            raise Unfollowed(f"Tensor.{name}", "it takes the numbers out of PyTorch.")
        if func == torch.Tensor.data.__set__:
            self._rebind(*args)
        with _unfused() if name in _RECURRENT else nullcontext():
            return func(*args, **(kwargs or {}))


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Inside `with recorder.following():`, every operator goes on `recorder.tape`.

    A fused operator is recorded as the steps that it stands for. One from outside PyTorch is an
    error, unless `foreign` says to trust what it does in float64.
    """

    supports_higher_order_operators = True

    def __init__(self, *, foreign: bool = False) -> None:
        super().__init__()
        self.tape = Tape(Tensors())
        self.has_captured_parameters = False
        self._foreign = foreign
        self._slots: dict[int, tuple[Any, int]] = {}  # holding a tensor keeps its id its own
        self._opened: list[Any] = []

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as stack:
            if sys.modules.keys() & {"torch._dynamo", "torch.nn.attention.flex_attention"}:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            stack.enter_context(_Guard(self._rebind))
            stack.enter_context(self)
            yield

    def give(self, tensor: Any, wide: Array | None = None, *, is_gradient: bool = False) -> int:
        """Call it outside `following`. A tensor that is not given is a constant."""
        wide = widened(tensor) if wide is None else wide
        slot = self.tape.give(wide, format_of(tensor.dtype), is_gradient=is_gradient)
        self._slots[id(tensor)] = tensor, slot
        return slot

    def slot(self, tensor: Any) -> int:
        if id(tensor) in self._slots:
            return self._slots[id(tensor)][1]
        self.has_captured_parameters |= isinstance(tensor, torch.nn.Parameter)
        return self.give(tensor)

    def _rebind(self, tensor: Any, data: Any) -> None:
        with _disable_current_modes():
            self._slots[id(tensor)] = tensor, self.slot(data)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # asking for that would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, HigherOrderOperator):
            if func.name() not in HIGHER_ORDER:
                raise Unfollowed(func.name(), "it takes a function. Write it out in Python.")
            with self:
                return HIGHER_ORDER[func.name()](func, *args, **(kwargs or {}))
        with torch._C.DisableTorchFunction():
            return self._follow(func, args, kwargs or {})

    def _follow(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name, kind = _named(operator), _kind(operator)
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        if operator.namespace not in _OWN and not self._foreign:
            raise Unfollowed(operator.name(), "it is not one of PyTorch's own operators.")
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        if (kind is None and not is_random) or _is_composite(operator) or "rounding_mode" in kwargs:
            opened = self._open(operator, args, kwargs)
            if opened is not NotImplemented:
                return opened
        call = _Call(operator, args, kwargs, by_bits=name in _BY_BITS)
        tensors, call.tensors = call.tensors, []
        # What a mask selects decides later shapes, which are recorded. So the mask is a constant.
        operands = [
            self.tape.give(widened(t), None)
            if name in _BY_MASK and t.dtype == torch.bool and n
            else self.slot(t)
            for n, t in enumerate(tensors)
        ]
        returned = operator(*args, **kwargs)
        results = _tensors(returned) or [tensors[n] for n in call.written]
        if any(x.layout != torch.strided for x in results):
            raise Unfollowed(name, "its result is not a dense tensor.")
        is_real = any(format_of(result.dtype) for result in results)
        if is_random:
            self.tape.draws.append(name)
        if is_random or (torch.Tag.dynamic_output_shape in operator.tags and not is_real):
            for result in results:
                self.give(result)
        elif isinstance(returned, float):
            self.tape.add(Step(name, Kind.READ, lambda *_: (), operands, [returned]), ())
        elif results:
            accumulates = "put" in name.split("_") and any(a is True for a in args[3:4])
            if accumulates or "reduce" in kwargs:
                name, kind = f"{name}_add", Kind.SUM
            if kind is None:
                is_pointwise = torch.Tag.pointwise in operator.tags or "_foreach" in operator.name()
                kind = Kind.FUNCTION if is_pointwise or not tensors else Kind.SUM
            if not is_real and kind is not Kind.ORDER:
                kind = Kind.EXACT
            elif name == "_to_copy" and not format_of(tensors[0].dtype):
                kind = Kind.ARITHMETIC
            elif kind is Kind.ORDER and len(results) == 1 and is_real:
                kind = Kind.EXACT  # its backward pass looks for the entry that equals the result
            terms = _terms(name, tensors, results) if kind in (Kind.SUM, Kind.PRODUCT) else 1
            if name == "mul" and len(tensors) == 2 and is_real and self._interpolates():
                kind = Kind.PRODUCT
            step = Step(name, kind, call, operands, call.scalars, terms, call.written)
            slots = self.tape.add(step, [(tuple(r.shape), format_of(r.dtype)) for r in results])
            self._slots.update({id(r): (r, i) for r, i in zip(results, slots, strict=True)})
        return returned

    def _interpolates(self) -> bool:
        """That is a product with a matrix of weights, which may be held in the working dtype."""
        return any(_named(operator) in INTERPOLATIONS for operator in self._opened)

    def _open(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Records a fused operator's own steps, or returns NotImplemented."""
        steps = operator.decompose if _is_composite(operator) else steps_of(operator)
        if not steps or operator in self._opened:
            return NotImplemented
        self._opened.append(operator)
        try:
            with self:
                return steps(*args, **kwargs)
        except Unfollowed:
            raise
        except Exception:  # the operator itself will say if the call was wrong
            return NotImplemented
        finally:
            self._opened.pop()


# `torch.cond` loads the compiler when it is first called, which must not trace these.
_skipped = eval_frame._FrameExecStrategy(*[eval_frame._FrameAction.SKIP] * 2)
for _method in Recorder.__torch_dispatch__, _Guard.__torch_function__:
    eval_frame.set_code_exec_strategy(_method.__code__, _skipped)
