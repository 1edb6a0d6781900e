"""Follows a NumPy function through the array protocols."""

import math
import operator
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from inspect import isfunction, ismodule, unwrap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from verify.dtypes import Array
from verify.following.tape import Kind, Medium, Step, Tape, Unfollowed, format_of, widened

_NAMES = {
    Kind.EXACT: """getitem setitem astype copy reshape ravel flatten transpose swapaxes moveaxis
        squeeze expand_dims broadcast_to broadcast_arrays concatenate stack hstack vstack split
        array_split where select take take_along_axis put_along_axis flip roll repeat tile pad tril
        triu diag diagonal negative positive absolute abs sign maximum minimum fmax fmin max min
        amax amin clip floor ceil rint round around trunc zeros_like ones_like full_like empty_like
        nan_to_num real imag conjugate sliding_window_view atleast_1d atleast_2d fill copyto
        matrix_transpose permute_dims maximum.reduce minimum.reduce maximum.accumulate""",
    Kind.ORDER: "argmax argmin sort argsort partition argpartition",
    Kind.ARITHMETIC: "add subtract multiply divide sqrt square reciprocal outer",
    Kind.PRODUCT: "matmul dot einsum tensordot inner vecdot convolve correlate",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_WRITERS = ("setitem", "put_along_axis", "fill", "copyto", "fill_diagonal", "putmask", "put")
_MAKERS = "asarray array asanyarray ascontiguousarray zeros ones empty full arange linspace eye"
_TENSOR, _SCALAR = object(), object()


class Followed(NDArrayOperatorsMixin):
    """Stands for an array, and records what is done with it."""

    def __init__(self, recorder: "Recorder", array: Array, slot: int) -> None:
        self._recorder, self.array, self.slot = recorder, array, slot

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._recorder.call(name, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._recorder.call(function.__name__, function, args, kwargs)

    def __array__(self, *_: Any, **__: Any) -> Array:
        step, frame = "numpy.asarray", sys._getframe(1)
        while _is_library(frame.f_code.co_filename) and frame.f_back:
            step, frame = frame.f_code.co_qualname, frame.f_back
        raise Unfollowed(
            step,
            f"at {frame.f_code.co_filename}:{frame.f_lineno} it converts an array, or stores it in"
            " one from another file. Write it with NumPy, in the plain function's own file.",
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype", "itemsize", "strides", "flags", "nbytes"):
            return getattr(self.array, name)
        if name in ("tolist", "tobytes", "ctypes", "data", "flat", "view"):
            raise Unfollowed(f"ndarray.{name}", "it reads the numbers' memory.")
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(getattr(self.array, name)):
            return self._recorder.call("transpose", operator.attrgetter(name), (self,), {})
        return lambda *a, **k: self._recorder.call(name, partial(_method, name), (self, *a), k)

    def __getitem__(self, key: Any) -> Any:
        return self._recorder.call("getitem", operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, Followed) and value.dtype != self.dtype:
            value = value.astype(self.dtype)
        self._recorder.call("setitem", operator.setitem, (self, key, value), {})

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return (self[n] for n in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.array)

    def __index__(self) -> int:
        return operator.index(self.array[()])

    def __int__(self) -> int:
        return int(self.array.item())

    def __float__(self) -> float:
        return float(self.item())


def _is_library(file: str) -> bool:
    return "site-packages" in file and not file.startswith(str(Path(__file__).parents[1]))


def _method(name: str, array: Array, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _arrays(returned: Any) -> list[Array]:
    items = returned if isinstance(returned, list | tuple) else [returned]
    return [np.asarray(x) for x in items if isinstance(x, np.ndarray | np.generic)]


def _filled(blank: Any, tensors: Iterator[Any], scalars: Iterator[Any], wide: bool) -> Any:
    if isinstance(blank, dict):
        return {key: _filled(item, tensors, scalars, wide) for key, item in blank.items()}
    if type(blank) in (list, tuple):
        return type(blank)(_filled(item, tensors, scalars, wide) for item in blank)
    if blank is _TENSOR or blank is _SCALAR:
        return next(tensors if blank is _TENSOR else scalars)
    is_code = isinstance(blank, str) and re.fullmatch(r"[<=]?[fc]\d+|half|single", blank)
    if wide and (is_code or (isinstance(blank, np.dtype | type | str) and format_of(blank))):
        return widened(np.zeros(0, blank)).dtype
    return blank


def _terms(operands: list[Array], result: Array, kind: Kind) -> int:
    """About how many numbers are added for each result. Only the square root matters."""
    sizes, results = [x.size for x in operands], max(1, result.size)
    if kind is Kind.PRODUCT:  # exact for two matrices, and too large for a batch of them
        return max(1, int(min(math.sqrt(math.prod(sizes) / results), max(sizes))))
    ratio = max(sizes) // results
    return ratio if ratio > 1 else max(result.shape, default=1)


class Recorder:
    def __init__(self) -> None:
        self.tape = Tape(Medium())

    def give(self, array: Array) -> Followed:
        return Followed(self, array, self.tape.give(widened(array), format_of(array.dtype)))

    def call(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        followed: list[Followed] = []
        scalars: list[Any] = []

        def blanked(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: blanked(item) for key, item in value.items()}
            if type(value) in (list, tuple):
                return type(value)(map(blanked, value))
            is_key = (
                name.endswith("etitem")
                and value is not args[0]
                and all(value is not x for x in args[2:])
            )
            if is_key and isinstance(value, Followed) and value.dtype == bool:
                return value.array.copy()  # what a mask selects decides later shapes
            if isinstance(value, np.ndarray | np.floating):
                value = self.give(np.asarray(value))
            if isinstance(value, Followed):
                followed.append(value)
                return _TENSOR
            if type(value) in (int, float):
                scalars.append(value)
                return _SCALAR
            return value

        blank = blanked((args, kwargs))
        changes = name in _WRITERS or name.endswith(".at")
        targets = [args[0]] if changes else _listed(kwargs.get("out"))
        if not all(isinstance(target, Followed) for target in targets):
            raise Unfollowed(name, "it writes to an array that was made in another file.")
        written = [n for n, x in enumerate(followed) if any(x is target for target in targets)]

        def run(tensors: list[Any], numbers: Sequence[Any], wide: bool = True) -> Any:
            args, kwargs = _filled(blank, iter(tensors), iter(numbers), wide)
            return function(*args, **kwargs)

        def replay(tensors: list[Any], numbers: Sequence[Any]) -> list[Array]:
            results = _arrays(run(tensors, numbers)) or [tensors[n] for n in written[:1]]
            return [widened(x) if format_of(x.dtype) and x.itemsize < 8 else x for x in results]

        returned = run([x.array for x in followed], scalars, wide=False)
        results = _arrays(returned) or [target.array for target in targets]
        operands = [x.slot for x in followed]
        if isinstance(returned, float) and not results:
            self.tape.add(Step(name, Kind.READ, lambda *_: (), operands, [returned]), ())
        if not results:
            return returned
        if name in ("nonzero", "flatnonzero", "argwhere") or (name == "where" and len(args) == 1):
            return returned
        kind = _KINDS.get(name)
        if kind is None:
            is_ufunc = isinstance(getattr(function, "__self__", None), np.ufunc)
            kind = Kind.FUNCTION if is_ufunc and "." not in name else Kind.SUM
        if kind is not Kind.ORDER and not any(format_of(x.dtype) for x in results):
            kind = Kind.EXACT
        terms = _terms([x.array for x in followed], results[0], kind)
        step = Step(name, kind, replay, operands, scalars, terms, written)
        slots = self.tape.add(step, [(x.shape, format_of(x.dtype)) for x in results])
        made = [Followed(self, x, slot) for x, slot in zip(results, slots, strict=True)]
        for target, successor in zip(targets, made, strict=False):
            target.slot = successor.slot
        if returned is None:
            return None
        if not isinstance(returned, list | tuple):
            return targets[0] if targets else made[0]
        return type(returned)(*made) if hasattr(returned, "_fields") else type(returned)(made)

    def _made(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy has no protocol for the functions that make or convert an array."""
        function = getattr(np, name)
        if "array" in name and args and any(isinstance(x, Followed) for x in _listed(args[0])):
            return self.call("astype", function, args, kwargs)
        if any(isinstance(x, Followed) and format_of(x.dtype) for x in args):
            return self.call("copy", function, args, kwargs)
        array = function(*(x.array if isinstance(x, Followed) else x for x in args), **kwargs)
        return self.give(unset(array) if name == "empty" else array)

    @contextmanager
    def following(self, function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
        """Yields what to call in the function's place."""
        makers = {name: partial(self._made, name) for name in _MAKERS.split()}
        scope = {} if _is_scipys(function) else _scope_of(function)
        foreign = {name: self._whole(x) for name, x in scope.items() if _is_scipys(x)}
        with numpy_with(function, makers), _replacing(scope, foreign):
            yield self._whole(function)

    def _whole(self, value: Any) -> Any:
        """SciPy converts its arguments to arrays, so each of its functions counts as one step."""
        if not _is_scipys(value):
            return value
        if ismodule(value):
            return _Namespace(lambda name: self._whole(getattr(value, name)))
        return lambda *args, **kwargs: self.call(value.__name__, value, args, kwargs)


def _is_scipys(value: Any) -> bool:
    home = value.__name__ if ismodule(value) else isfunction(value) and value.__module__
    return str(home).partition(".")[0] == "scipy"


def _listed(value: Any) -> list[Any]:
    return [*value] if isinstance(value, list | tuple) else [] if value is None else [value]


def unset(array: Array) -> Array:
    """Fills new memory with something that no result should depend on."""
    array[...] = np.nan if format_of(array.dtype) else 0
    return array


class _Namespace:
    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        return self._find(name)


def _scope_of(function: Callable[..., Any]) -> dict[str, Any]:
    inner = unwrap(getattr(function, "func", function))
    return getattr(inner, "__globals__", None) or getattr(type(inner).__call__, "__globals__", {})


@contextmanager
def _replacing(scope: dict[str, Any], changed: dict[str, Any]) -> Iterator[None]:
    before = {name: scope[name] for name in changed}
    scope.update(changed)
    try:
        yield
    finally:
        scope.update(before)


def numpy_with(
    function: Callable[..., Any], replaced: dict[str, Any]
) -> AbstractContextManager[None]:
    """For a while, the function's own module sees a NumPy in which some names are replaced."""
    scope = _scope_of(function)
    stand_ins = {id(getattr(np, name)): other for name, other in replaced.items()}
    stand_ins[id(np)] = _Namespace(lambda name: replaced.get(name) or getattr(np, name))
    return _replacing(scope, {k: stand_ins[id(x)] for k, x in scope.items() if id(x) in stand_ins})
