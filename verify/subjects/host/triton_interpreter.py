"""Corrects Triton's interpreter, so that a kernel is not blamed for the interpreter's faults.

With TRITON_INTERPRET=1, Triton 3.9 runs kernels in NumPy. It holds bfloat16 and float8 as unsigned
integers, and mostly computes on those integers. It also truncates casts to them, keeps Python
floats in double precision and has no libdevice. The repairs do what an NVIDIA GPU does instead.
"""

import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from . import triton_libdevice

_PACKED: dict[str, Any] = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}
"""The formats that the interpreter holds as bits, by Triton's names."""

_lock = threading.Lock()
_entered = 0


@contextmanager
def repaired_interpreter() -> Iterator[None]:
    """Does nothing unless Triton is imported and TRITON_INTERPRET=1. May be nested."""
    is_asked = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
    if not is_asked or "triton" not in sys.modules:
        yield
        return
    _count(+1)
    try:
        yield
    finally:
        _count(-1)


def _count(step: int) -> None:
    global _entered
    with _lock:
        if 0 in (_entered, _entered + step):
            for owner, name, original, repair in _patches():
                setattr(owner, name, repair if step > 0 else original)
        _entered += step


@cache
def _interpreter() -> Any:
    return importlib.import_module("triton.runtime.interpreter")


@cache
def _patches() -> list[tuple[Any, str, Any, Any]]:
    """Each attribute to replace: its owner, its name, what it is and what it becomes."""
    module = _interpreter()
    builder = module.InterpreterBuilder
    repairs: list[tuple[Any, str, Callable[..., Any]]] = [
        (builder, "cast_impl", _cast),
        (builder, "create_fp_to_fp", _cast),
        (builder, "binary_op", _elementwise),
        (builder, "unary_op", _elementwise),
        (builder, "ternary_op", _elementwise),
        (builder, "create_fma", _fma),
        (builder, "create_dot", _dot),
        (builder, "create_atomic_rmw", _atomic),
        (module.ReduceOps, "sum", _sum),
        (module.ReduceOps, "min_max", _extremum),
        (module.ScanOps, "cumsum", partial(_scan, np.add)),
        (module.ScanOps, "cumprod", partial(_scan, np.multiply)),
        (module, "_mxfp_value_handle_to_float32", _scaled_operand),
        (module, "_implicit_cvt", _argument),
        (module.GridExecutor, "_init_args_hst", _annotated_arguments),
        (module.triton.JITFunction, "__call__", _device_function),
    ]
    changes = [
        (owner, name, _given_original(repair, getattr(owner, name)))
        for owner, name, repair in repairs
        if hasattr(owner, name)  # these are private names, and older versions lack some
    ]
    changes += triton_libdevice.changes(module)
    return [(owner, name, getattr(owner, name), new) for owner, name, new in changes]


def _given_original(repair: Callable[..., Any], original: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: repair(original, *args, **kwargs)


def _is_packed(handle: Any) -> bool:
    return handle.dtype.scalar.name in _PACKED and handle.data.dtype.kind == "u"


def _values(handle: Any) -> Any:
    if not _is_packed(handle):
        return handle.data
    return handle.data.view(_PACKED[handle.dtype.scalar.name]).astype(np.float32)


def _widened(handle: Any) -> Any:
    module = _interpreter()
    return module.TensorHandle(_values(handle), module.tl.float32) if _is_packed(handle) else handle


def _rounded(values: Any, dtype: Any, toward_zero: bool = False) -> Any:
    """A handle of the nearest values. Casts to float8 saturate, as `cvt.satfinite` does."""
    module, values = _interpreter(), np.asarray(values)
    stored = module._get_np_dtype(dtype)
    form = _PACKED.get(dtype.name, stored)
    if dtype.name in _PACKED and stored.itemsize == 1:
        largest = float(ml_dtypes.finfo(form).max)  # type: ignore[no-untyped-call]
        values = np.clip(values.astype(np.float64), -largest, largest)
    result = values.astype(form)
    if toward_zero:
        is_beyond = np.abs(result.astype(np.float64)) > np.abs(values)
        result = np.where(is_beyond, np.nextafter(result, np.zeros_like(result)), result)
    return module.TensorHandle(result.view(stored), dtype)


def _cast(original: Any, builder: Any, source: Any, target: Any, *rounding: Any) -> Any:
    if "fp8e4b15" in (source.dtype.scalar.name, target.scalar.name):  # ml_dtypes lacks it
        return original(builder, source, target, *rounding)
    toward_zero = any(getattr(mode, "name", "") == "RTZ" for mode in rounding)
    return _rounded(_values(source), target.scalar, toward_zero)


def _elementwise(original: Any, builder: Any, *args: Any) -> Any:
    """float32 has over twice the digits of bfloat16, so rounding twice is rounding once."""
    *handles, operation = args
    if not any(map(_is_packed, handles)):
        return original(builder, *args)
    result = operation(*map(_values, handles))
    return _rounded(result, _interpreter().tl.int1 if result.dtype == bool else handles[-1].dtype)


def _fma(original: Any, builder: Any, x: Any, y: Any, z: Any) -> Any:
    if not _is_packed(z):
        return original(builder, x, y, z)
    return _rounded(_values(x).astype(np.float64) * _values(y) + _values(z), z.dtype.scalar)


def _dot(original: Any, builder: Any, a: Any, b: Any, *rest: Any) -> Any:
    return original(builder, _widened(a), _widened(b), *rest)


def _scaled_operand(original: Any, handle: Any) -> Any:
    return _values(handle) if _is_packed(handle) else original(handle)


def _atomic(
    original: Any, builder: Any, kind: Any, pointers: Any, terms: Any, mask: Any, *rest: Any
) -> Any:
    if not _is_packed(terms) or kind.name != "FADD":
        return original(builder, kind, pointers, terms, mask, *rest)
    module = _interpreter()
    before = np.zeros(pointers.data.shape, terms.data.dtype)
    waiting = np.broadcast_to(mask.data, before.shape).copy()
    while waiting.any():  # one round for each time that an address is repeated
        places = np.flatnonzero(waiting)
        turn = np.zeros_like(waiting)
        turn.flat[places[np.unique(pointers.data.flat[places], return_index=True)[1]]] = True
        old = module._interpreter.load(pointers.data, turn, before, before.dtype)
        total = _values(module.TensorHandle(old, terms.dtype)) + _values(terms)
        module._interpreter.store(pointers.data, _rounded(total, terms.dtype).data, turn)
        before, waiting = old, waiting & ~turn
    return module.TensorHandle(before, terms.dtype)


def _is_narrow(block: Any) -> bool:
    return bool(block.dtype.name in (*_PACKED, "fp16"))


def _sum(original: Any, reduction: Any, block: Any) -> Any:
    """A GPU adds in a tree, and rounds each partial sum to the block's own dtype."""
    if not _is_narrow(block):
        return original(reduction, block)
    values, axis = _values(block.handle), reduction.axis
    shape = values.sum(axis, keepdims=reduction.keep_dims).shape
    values = values.ravel() if axis is None else np.moveaxis(values, axis, 0)
    while len(values) > 1:  # the sides of a block are powers of two
        values = _values(_rounded(values[::2] + values[1::2], block.dtype))
    return reduction.to_tensor(_rounded(values, block.dtype).data.reshape(shape), block.dtype)


def _scan(operation: Any, original: Any, scan: Any, block: Any) -> Any:
    """By doubling, as the threads of a warp do it."""
    if not _is_narrow(block):
        return original(scan, block)
    values, step = np.moveaxis(_values(block.handle), scan.axis, 0).copy(), 1
    while step < len(values):
        values[step:] = _values(_rounded(operation(values[step:], values[:-step]), block.dtype))
        step *= 2
    values = np.ascontiguousarray(np.moveaxis(values, 0, scan.axis))
    return [scan.to_tensor(_rounded(values, block.dtype).data, block.dtype)]


def _extremum(original: Any, reduction: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_packed(block.handle):
        return original(reduction, block, *args, **kwargs)
    wide = reduction.to_tensor(_values(block.handle), _interpreter().tl.float32)
    found = original(reduction, wide, *args, **kwargs)
    value = found[0] if isinstance(found, tuple) else found
    bits = _rounded(value.handle.data, block.dtype).data
    value = reduction.to_tensor(bits if value.shape else bits[0], block.dtype)
    return (value, found[1]) if isinstance(found, tuple) else value


def _scalar(value: float, dtype: Any) -> Any:
    return _interpreter().tl.tensor(_rounded([value], dtype), dtype)


def _argument(original: Any, value: Any) -> Any:
    """A float that is passed to a kernel is a float32, so a 16-bit block times it is widened."""
    is_float = isinstance(value, float)
    return _scalar(value, _interpreter().tl.float32) if is_float else original(value)


def _annotated_arguments(original: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    """Unless its parameter is annotated with another dtype."""
    args, kwargs = original(executor, args, kwargs)
    annotations = inspect.get_annotations(executor.fn)
    normalized = importlib.import_module("triton.runtime.jit")._normalize_ty

    def typed(name: str, value: Any) -> Any:
        kind = normalized(annotations.get(name, "")) if isinstance(value, float) else ""
        is_named = kind in ("fp64", "fp16", "bf16")
        return _scalar(value, _interpreter().tl.dtype(kind)) if is_named else value

    args = [*map(typed, executor.arg_names, args), *args[len(executor.arg_names) :]]
    return args, {name: typed(name, value) for name, value in kwargs.items()}


def _device_function(original: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    """If Triton was imported before TRITON_INTERPRET was set, `tl.sum` awaits compiling."""
    return _interpreted(function.fn)(*args, **kwargs)


@cache
def _interpreted(function: Any) -> Any:
    return _interpreter().InterpretedFunction(function)
