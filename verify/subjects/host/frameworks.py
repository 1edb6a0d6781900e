"""How each framework takes arrays, differentiates and gives arrays back."""

import copy
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, cast

import ml_dtypes
import numpy as np

from . import Refusal, compiling

Function = Callable[..., Any]


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Refusal(f"Cannot import {name}: {error}.") from error


class NumPy:
    differentiates = False

    def __init__(self, device: str | None) -> None:
        if device not in (None, "cpu"):
            raise Refusal("A device can be chosen only for PyTorch and JAX subjects.")

    def release(self) -> bool:
        """Gives up what the calls left in the framework's caches, and says if there was any."""
        return False

    def working_in(self, dtype: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def full_precision(self) -> AbstractContextManager[Any] | None:
        """A mode without TF32 in products of matrices, or None if that is the mode already."""
        return None

    def adapted(self, function: Function, dtype: str) -> Function:
        return function

    def array(self, values: Any) -> Any:
        """A copy of a NumPy array, in the framework's type."""
        return values.copy()

    def view(self, memory: Any, shape: Any, strides: Any, offset: int) -> Any:
        """Part of a flat array. Strides and the offset count entries."""
        steps = [stride * memory.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(memory[offset:], shape, steps, writeable=all(steps))

    def owns(self, result: Any) -> bool:
        return True

    def traced(self, function: Function, args: list[Any], count: int) -> tuple[Any, Function]:
        """The value as training computes it, and the map from an upstream to the gradients.

        These are in the first `count` arguments. May put in `args` what it passed on.
        """
        raise NotImplementedError


class Autograd(NumPy):
    differentiates = True

    def __init__(self, device: str | None) -> None:
        super().__init__(device)
        self._make_vjp = _imported("autograd").make_vjp

    def traced(self, function: Function, args: list[Any], count: int) -> tuple[Any, Function]:
        pull_back, result = self._make_vjp(function, tuple(range(count)))(*args)
        return result, pull_back


class Torch(NumPy):
    differentiates = True

    def __init__(self, device: str | None) -> None:
        self._torch = _imported("torch")
        self._device = device or "cpu"
        try:
            self._torch.zeros(1, device=self._device).cpu()
        except Exception as error:
            reason = str(error).splitlines()[0]
            raise Refusal(f"PyTorch cannot use the device {device!r}: {reason}") from error
        self._compiled = compiling.CompileCache()

    def release(self) -> bool:
        return self._compiled.release()

    @contextmanager
    def working_in(self, dtype: str) -> Iterator[None]:
        """The caller's inference mode would rule gradients out."""
        with self._torch.inference_mode(False), self._compiled.unlimited():
            yield

    def full_precision(self) -> AbstractContextManager[Any] | None:
        torch = self._torch
        try:
            now, full = torch.get_float32_matmul_precision(), "highest"
            choose = torch.set_float32_matmul_precision
        except RuntimeError:  # it was set through the newer interface, and the two do not mix
            now, full = torch.backends.cuda.matmul.fp32_precision, "ieee"
            choose = partial(setattr, torch.backends.cuda.matmul, "fp32_precision")
        return None if now == full else self._choosing(choose, full, now)

    @contextmanager
    def _choosing(self, choose: Function, during: str, after: str) -> Iterator[None]:
        on_cpu = self._torch.backends.mkldnn.matmul
        before = on_cpu.fp32_precision  # the older interface sets this one too
        choose(during)
        try:
            yield
        finally:
            choose(after)
            on_cpu.fp32_precision = before

    def adapted(self, function: Function, dtype: str) -> Function:
        if not is_torch_module(function):
            return function
        try:
            module: Any = copy.deepcopy(function)
        except Exception as error:
            raise Refusal(
                f"The module cannot be copied: {error} To audit it as it is, wrap it in a function."
            ) from error
        compiling.compile_like(function, module)
        return cast(Function, module.to(self._device, getattr(self._torch, dtype)))

    def array(self, values: Any) -> Any:
        if values.dtype != ml_dtypes.bfloat16:
            return self._torch.from_numpy(values.copy()).to(self._device)
        return self.array(values.view(np.int16)).view(self._torch.bfloat16)

    def view(self, memory: Any, shape: Any, strides: Any, offset: int) -> Any:
        return memory.as_strided(shape, strides, offset)

    def owns(self, result: Any) -> bool:
        return isinstance(result, self._torch.Tensor)

    def traced(self, function: Function, args: list[Any], count: int) -> tuple[Any, Function]:
        leaves = [x.requires_grad_() for x in args[:count]]
        for index, leaf in enumerate(leaves):
            # A leaf refuses a write in place, which must show as one. But a clone closes gaps.
            clone = leaf.clone()
            if (clone.stride(), 0) == (leaf.stride(), leaf.storage_offset()):
                args[index] = clone
        result = function(*args)
        return result, partial(self._torch.autograd.grad, result, leaves, materialize_grads=True)


class Jax(NumPy):
    """Calls are eager. Compiling would change the arithmetic, so that is the subject's choice."""

    differentiates = True

    def __init__(self, device: str | None) -> None:
        self._jax = _imported("jax")
        platform, _, index = (device or "").partition(":")
        try:
            self._device = self._jax.devices(platform or None)[int(index or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise Refusal(f"JAX cannot use the device {device!r}: {error}") from error

    def working_in(self, dtype: str) -> AbstractContextManager[Any]:
        """JAX would silently round float64 to float32."""
        return self._jax.enable_x64(True) if dtype == "float64" else nullcontext()

    def full_precision(self) -> AbstractContextManager[Any] | None:
        default = "highest" if self._device.platform == "cpu" else "default"
        now = self._jax.config.jax_default_matmul_precision or default
        is_full = now in ("highest", "float32")
        return None if is_full else self._jax.default_matmul_precision("highest")

    def array(self, values: Any) -> Any:
        return self._jax.device_put(values.copy(), self._device)

    def owns(self, result: Any) -> bool:
        return isinstance(result, self._jax.Array)

    def traced(self, function: Function, args: list[Any], count: int) -> tuple[Any, Function]:
        result, pull_back = self._jax.vjp(lambda *x: function(*x, *args[count:]), *args[:count])
        return result, lambda upstream: pull_back(upstream.astype(result.dtype))


FRAMEWORKS: dict[str, type[NumPy]] = {
    "numpy": NumPy,
    "autograd": Autograd,
    "torch": Torch,
    "jax": Jax,
}


def as_numpy(value: Any) -> Any:
    """A tensor or array of any framework as a NumPy array of the same dtype; perhaps a view."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().cpu()
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return value.numpy(force=True)


def is_torch_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def is_real(array: Any) -> bool:
    return bool(array.dtype.kind in "fiub" or array.dtype == ml_dtypes.bfloat16)


def laid_out(library: NumPy, values: Any, placement: Any) -> Any:
    """A copy in the framework's type. The gaps of a placement hold NaN, or for labels 0."""
    if placement is None:
        return library.array(values)
    strides, offset, size = placement
    memory = np.full(size, 0 if values.dtype.kind == "i" else np.nan, values.dtype)
    memory[NumPy(None).view(np.arange(size), values.shape, strides, offset)] = values
    return library.view(library.array(memory), values.shape, strides, offset)


def first_changed(originals: Sequence[Any], passed: Sequence[Any]) -> int | None:
    """The index of the first array that no longer has the shape and the bits that it had."""
    for index, (original, array) in enumerate(zip(originals, passed, strict=True)):
        if isinstance(original, np.ndarray):
            if getattr(array, "is_deleted", bool)():  # a donated JAX buffer
                return index
            now = as_numpy(array)
            if original.dtype.kind == "i":  # JAX narrows labels to int32
                now = now.astype(original.dtype)
            if now.shape != original.shape or now.tobytes() != original.tobytes():
                return index
    return None
