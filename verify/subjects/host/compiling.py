"""Keeps what `torch.compile` was given from running eagerly.

PyTorch compiles a function for at most 8 kinds of input, and then runs it as plain Python in
silence. An audit sends many more kinds, so it would judge code that the user never ships.
"""

import inspect
import sys
from contextlib import AbstractContextManager, nullcontext
from types import CodeType
from typing import Any, cast

_ALWAYS_COMPILE = {
    "recompile_limit": sys.maxsize,
    "accumulated_recompile_limit": sys.maxsize,
    "suppress_errors": False,
    "fail_on_recompile_limit_hit": True,  # a function may have a limit of its own
}


def _dynamo() -> Any:
    """None until something has been given to the compiler, which is slow to import."""
    return sys.modules.get("torch._dynamo")


def _versions() -> list[tuple[CodeType, int]]:
    """Each function's code, and how many compiled versions it has."""
    if not (dynamo := _dynamo()):
        return []
    codes = filter(None, (weak() for weak in dynamo.convert_frame.input_codes.seen))
    return [(code, len(dynamo.eval_frame._debug_get_cache_entry_list(code))) for code in codes]


class CompileCache:
    """Touches only the functions that an audit fills up, so others need not be compiled again."""

    def __init__(self) -> None:
        for code, count in _versions():
            if count >= _dynamo().config.recompile_limit:  # it may already be marked as eager
                _dynamo().reset_code(code)
        # By identity, since the code of two functions with the same text is equal.
        self._before = {id(code): count for code, count in _versions()}

    def unlimited(self) -> AbstractContextManager[Any]:
        dynamo = _dynamo()
        patch = dynamo.config.patch(_ALWAYS_COMPILE) if dynamo else nullcontext()
        return cast(AbstractContextManager[Any], patch)

    def release(self) -> bool:
        """Otherwise the user's next new shape would be the one over the limit."""
        grown = [code for code, n in _versions() if n > self._before.get(id(code), 0)]
        for code in grown:
            _dynamo().reset_code(code)
            self._before[id(code)] = 0
        return bool(grown)


def graphs_compiled() -> int:
    dynamo = _dynamo()
    return int(dynamo.utils.counters["stats"]["unique_graphs"]) if dynamo else 0


def was_compiling(traceback: str) -> bool:
    return any(place in traceback for place in ("_dynamo/convert_frame", "_inductor/compile_fx"))


def hit_the_limit(error: BaseException) -> bool:
    dynamo = _dynamo()
    return bool(dynamo) and isinstance(error, dynamo.exc.FailOnRecompileLimitHit)


def compile_like(original: Any, copy: Any) -> None:
    """A copy loses `module.compile()`, and a compiled `forward` stays bound to the original."""
    for module, twin in zip(original.modules(), copy.modules(), strict=True):
        for name, value in vars(module).items():
            method = inspect.isfunction(value) and vars(value).get("_torchdynamo_orig_callable")
            if inspect.ismethod(method) and method.__self__ is module:
                compiler = inspect.getclosurevars(value).nonlocals["self"]
                setattr(twin, name, compiler(method.__func__.__get__(twin)))
