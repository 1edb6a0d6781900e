"""The functions of libdevice for Triton's interpreter, where each is a stub that returns None.

Each is computed in float64 and rounded once. A GPU's are off by a few units in the last place.
"""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        torch = importlib.import_module("torch")
        return getattr(torch.special, name)(torch.from_numpy(x)).numpy()

    return function


_AS_IN_NUMPY = (
    "abs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh"
    " tanh asin acos atan atan2 asinh acosh atanh hypot pow fmod copysign isnan isinf signbit"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{f"fast_{name}f": getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "exp", "pow")},
    **{f"fast_{name}f": getattr(np, name) for name in ("log", "log2", "log10")},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **dict.fromkeys(["rsqrt", "rsqrt_rn"], lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(["exp10", "fast_exp10f"], lambda x: 10.0**x),
    **dict.fromkeys(["div_rn", "fast_dividef"], np.divide),
    **dict.fromkeys(["finitef", "isfinited"], np.isfinite),
    "lgamma": _special("gammaln"),
    "normcdf": lambda x: _special("erfc")(-x / np.sqrt(2)) / 2,
    "normcdfinv": _special("ndtri"),
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0]),  # ties go away from zero
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
}


def changes(interpreter: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each attribute to set: its owner, its name and its value."""
    stubs = importlib.import_module("triton.language.extra.libdevice")
    cuda = importlib.import_module("triton.language.extra.cuda.libdevice")
    for name in filter(partial(hasattr, stubs), _FUNCTIONS):
        implementation = partial(_evaluated, interpreter, name)
        # Kernels import a stub by name, so the function itself has to change.
        yield getattr(stubs, name), "__code__", _forward.__code__
        yield getattr(stubs, name), "__kwdefaults__", {"implementation": implementation}
        if hasattr(cuda, name):
            yield cuda, name, implementation


def _forward(*args: Any, implementation: Any) -> Any:
    return implementation(*args)


def _evaluated(interpreter: Any, name: str, *args: Any) -> Any:
    tl = interpreter.tl
    blocks = [interpreter.interpreter_semantic.to_tensor(x) for x in args]
    dtype = blocks[0].dtype
    if name == "abs" and dtype.is_int():
        return tl.abs(blocks[0])
    if dtype not in (tl.float32, tl.float64):
        raise TypeError(f"libdevice.{name} takes float32 or float64, not {dtype}, on a GPU too")
    result = _FUNCTIONS[name](*(block.handle.data.astype(np.float64) for block in blocks))
    dtype = tl.int1 if result.dtype == bool else dtype
    handle = interpreter.TensorHandle(result.astype(interpreter._get_np_dtype(dtype)), dtype)
    is_block = any(block.type.is_block() for block in blocks)
    return tl.tensor(handle, tl.block_type(dtype, list(result.shape)) if is_block else dtype)
