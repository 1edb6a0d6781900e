"""Runs the kernel, and follows the plain function, in each framework."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from verify.comparing.calls import leaves_of
from verify.comparing.runners.base import Pair, Runner
from verify.errors import UsageError
from verify.subjects.host import Refusal
from verify.subjects.host.frameworks import is_torch_module


def _framework_of(value: Any) -> str | None:
    for name, kind in ("torch", "Tensor"), ("jax", "Array"):
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], kind)):
            return name
    return "numpy" if isinstance(value, np.ndarray) else None


def _returns_jax(plain: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """JAX functions are often given NumPy arrays."""
    if "jax" in sys.modules:
        with suppress(Exception), np.errstate(all="ignore"):
            args, kwargs = deepcopy((args, kwargs))
            return "jax" in _frameworks_in(plain(*args, **kwargs))
    return False


def _frameworks_in(value: Any) -> set[str | None]:
    return {_framework_of(x) for _, x in leaves_of(value, "", lambda x: bool(_framework_of(x)))}


def runner_for(pair: Pair, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Runner:
    """The framework is that of the example's tensors."""
    found = _frameworks_in([args, kwargs])
    try:
        if "torch" in found or is_torch_module(pair.plain):
            from verify.comparing.runners.torch import TorchRunner

            return TorchRunner(pair, args, kwargs)
        if "jax" in found or _returns_jax(pair.plain, args, kwargs):
            from verify.comparing.runners.jax import JaxRunner

            return JaxRunner(pair, args, kwargs)
        if "numpy" in found:
            from verify.comparing.runners.numpy import NumPyRunner

            return NumPyRunner(pair, args, kwargs)
    except Refusal as refusal:
        raise UsageError(str(refusal)) from refusal
    raise UsageError("The example has no PyTorch tensor, JAX array or NumPy array.")
