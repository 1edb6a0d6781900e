"""Judging needs subnormal numbers, which the processor may have been told to flush to zero.

`torch.set_flush_denormal(True)` tells it so, as does loading a library built with -ffast-math.
The mode belongs to a thread, and governs NumPy and Python's own floats too.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_callers = threading.local()
"""Its `environment` is the flushing one that was set aside, if any."""


def _is_flushing() -> bool:
    return sys.float_info.min / 2 == 0


def _set_aside() -> bytes | None:
    """If subnormals are flushed, restores C's default environment and returns the old one."""
    if not _is_flushing():
        return None
    libm, saved = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libm.fegetenv(saved)
    if sys.platform == "darwin":
        libm.fesetenv(ctypes.byref(ctypes.c_char.in_dll(libm, "_FE_DFL_ENV")))
    else:
        libm.fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV
    return saved.raw


def _restore(environment: bytes | None) -> None:
    if environment:
        ctypes.CDLL(None).fesetenv(environment)


@contextmanager
def _gradual_underflow() -> Iterator[None]:
    """Keeps subnormals within the block."""
    outer, environment = getattr(_callers, "environment", None), _set_aside()
    _callers.environment = environment or outer
    try:
        yield
    finally:
        _callers.environment = outer
        _restore(environment)


def with_gradual_underflow(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True  # pytest then points at the caller of an assertion
        with _gradual_underflow():
            return function(*args, **kwargs)

    return wrapper


@contextmanager
def callers_underflow() -> Iterator[None]:
    """Within `with_gradual_underflow`, runs the user's code in the mode that the user chose."""
    _restore(getattr(_callers, "environment", None))
    try:
        yield
    finally:
        _callers.environment = _set_aside()
