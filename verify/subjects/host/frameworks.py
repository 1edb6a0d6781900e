"""How each framework takes arrays, differentiates and gives arrays back."""

import copy
import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import ml_dtypes
import numpy as np

from . import Refusal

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

    def working_in(self, dtype: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def adapted(self, function: Function, dtype: str) -> Function:
        return function

    def array(self, values: Any) -> Any:
        """A copy of a NumPy array, in the framework's type."""
        return values.copy()

    def owns(self, result: Any) -> bool:
        return True

    def gradients(self, function: Function, upstream: Any, args: list[Any], count: int) -> Any:
        """The gradients in the first `count` arguments. May put in `args` what it passed on."""
        raise NotImplementedError


class Autograd(NumPy):
    differentiates = True

    def __init__(self, device: str | None) -> None:
        super().__init__(device)
        self._make_vjp = _imported("autograd").make_vjp

    def gradients(self, function: Function, upstream: Any, args: list[Any], count: int) -> Any:
        return self._make_vjp(function, tuple(range(count)))(*args)[0](upstream)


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

    def working_in(self, dtype: str) -> Any:
        """The caller's inference mode would rule gradients out."""
        return self._torch.inference_mode(False)

    def adapted(self, function: Any, dtype: str) -> Function:
        if is_torch_module(function):
            function = copy.deepcopy(function).to(self._device, getattr(self._torch, dtype))
        return cast(Function, function)

    def array(self, values: Any) -> Any:
        if values.dtype != ml_dtypes.bfloat16:
            return self._torch.from_numpy(values.copy()).to(self._device)
        return self.array(values.view(np.int16)).view(self._torch.bfloat16)

    def owns(self, result: Any) -> bool:
        return isinstance(result, self._torch.Tensor)

    def gradients(self, function: Function, upstream: Any, args: list[Any], count: int) -> Any:
        torch = self._torch
        with torch.enable_grad():
            leaves = [x.requires_grad_() for x in args[:count]]
            args[:count] = [x.clone() for x in leaves]  # so that a write in place shows as one
            result = function(*args)
            return torch.autograd.grad(result, leaves, upstream, materialize_grads=True)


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

    def array(self, values: Any) -> Any:
        return self._jax.device_put(values.copy(), self._device)

    def owns(self, result: Any) -> bool:
        return isinstance(result, self._jax.Array)

    def gradients(self, function: Function, upstream: Any, args: list[Any], count: int) -> Any:
        result, pull_back = self._jax.vjp(lambda *x: function(*x, *args[count:]), *args[:count])
        return pull_back(upstream.astype(result.dtype))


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
