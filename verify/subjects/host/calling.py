"""Calls a subject once, and reports what came of it."""

import dis
import inspect
import os
import traceback
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from . import Refusal, compiling, inference, loading
from .frameworks import (
    FRAMEWORKS,
    Function,
    NumPy,
    as_numpy,
    first_changed,
    is_real,
    is_torch_module,
    laid_out,
)
from .triton_interpreter import repaired_interpreter

_AXIS_NAMES = ("axis", "dim")
_LONGEST_MESSAGE = 4000


class _NotAnArray(Exception):
    pass


class Host:
    """`function` and `vjp` are callables or targets. `arguments` names what they are given.

    `overwrites` names the arguments, and perhaps "upstream", that they may change.
    """

    def __init__(
        self,
        function: Any,
        vjp: Any,
        kwargs: Mapping[str, Any],
        arguments: Sequence[str],
        acts_on_rows: bool,
        device: str | None,
        overwrites: Sequence[str],
    ) -> None:
        function, vjp = (loading.load(f) if isinstance(f, str) else f for f in (function, vjp))
        self._names, self._device = [*arguments, "upstream"], device
        self._overwrites = overwrites
        self._keywords = _with_axis(function, kwargs) if acts_on_rows else dict(kwargs)
        self._is_class = isinstance(function, type)
        self._function = _built(function, self._keywords) if self._is_class else function
        self._vjp = vjp
        if not self._is_class:
            _check_call(function, arguments, self._keywords, "The subject")
        if vjp:
            given = _with_axis(vjp, kwargs) if acts_on_rows else kwargs
            self._vjp_keywords = {k: v for k, v in given.items() if _accepts(vjp, k)}
            _check_call(vjp, ["upstream", *arguments], self._vjp_keywords, "The vjp")
        self._frameworks: dict[str, NumPy] = {}
        self._adapted: dict[tuple[str, str], Function] = {}

    def release(self) -> None:
        for library in self._frameworks.values():
            library.release()

    def forget(self) -> None:
        """A module is copied once for each dtype, and keeps its state until this is called."""
        self._adapted.clear()

    def candidates(self) -> tuple[list[str], bool]:
        return inference.candidates(self._function)

    def describe(self) -> dict[str, Any]:
        return {
            "keywords": {name: repr(value) for name, value in self._keywords.items()},
            "vjp_keywords": {k: repr(v) for k, v in self._vjp_keywords.items()}
            if self._vjp
            else {},
            "is_class": self._is_class,
            "is_torch_module": is_torch_module(self._function),
            "has_signature": self._is_class or _signature(self._function) is not None,
            "files": [inference.source_file(f) for f in (self._function, self._vjp) if f],
        }

    def sizes(self) -> list[int]:
        return inference.sizes(self._function)

    def has_tf32(self, framework: str) -> bool:
        return self._frameworks[framework].full_precision() is not None

    def supply(self, keywords: Mapping[str, Any]) -> None:
        """For a built-in with no signature, whose axis keyword is found by trying."""
        self._keywords = dict(keywords)

    def prepare(self, framework: str) -> None:
        """Imports the framework, which may take longer than a call is given."""
        if framework not in self._frameworks:
            self._frameworks[framework] = FRAMEWORKS[framework](self._device)

    def call(
        self,
        framework: str,
        dtype: str,
        given: Sequence[Any],
        count: int,
        placements: Sequence[Any],
        mode: str | None,
    ) -> dict[str, Any]:
        """The value, or with an upstream the gradients in the first `count` arguments.

        `given` is the arguments and then the upstream, and `placements` says where each lies in
        memory. `mode` may be "requires-grad" or "full-precision".
        """
        library = self._frameworks[framework]
        graphs = compiling.graphs_compiled()
        precision = library.full_precision() if mode == "full-precision" else None
        with (
            library.working_in(dtype),
            repaired_interpreter(),
            precision or nullcontext(),
            np.errstate(all="ignore"),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            try:
                if (framework, dtype) not in self._adapted:
                    self._adapted[framework, dtype] = library.adapted(self._function, dtype)
                *args, w = (
                    laid_out(library, x, placement) if isinstance(x, np.ndarray) else x
                    for x, placement in zip(given, placements, strict=True)
                )
            except Refusal:
                raise
            except Exception as error:
                message = f"The device did not take the {dtype} input: {error}"
                return _checked(library, raised(error) | {"kind": "transfer", "message": message})
            keywords = {} if self._is_class else self._keywords
            function = partial(self._adapted[framework, dtype], **keywords)
            try:
                results = self._results(library, function, w, args, count, mode)
                reply = {"results": list(map(_copied, results)), "own": library.owns(results[0])}
            except _NotAnArray as error:
                reply = {"kind": "wrong-shape", "message": str(error)}
            except (Exception, SystemExit) as error:
                if compiling.hit_the_limit(error) and library.release():
                    return self.call(framework, dtype, given, count, placements, mode)
                reply = _checked(library, raised(error))
            reply["compiled"] = compiling.graphs_compiled() > graphs
            return self._with_changes(reply, given, [*args, w])

    def _with_changes(
        self, reply: dict[str, Any], given: Sequence[Any], passed: Sequence[Any]
    ) -> dict[str, Any]:
        kept = [
            None if n in self._overwrites else x for n, x in zip(self._names, given, strict=True)
        ]
        try:
            changed = first_changed(kept, passed)
        except Exception as error:  # a device may report a kernel's fault only at the next transfer
            return _device_lost(reply if "exception" in reply else raised(error))
        return reply if changed is None else reply | {"changed": self._names[changed]}

    def _results(
        self,
        library: NumPy,
        function: Function,
        w: Any,
        args: list[Any],
        count: int,
        mode: str | None,
    ) -> list[Any]:
        if w is None:
            is_traced = mode == "requires-grad"
            return [library.traced(function, args, count)[0] if is_traced else function(*args)]
        if not self._vjp:
            return list(library.traced(function, args, count)[1](w))
        found = self._vjp(w, *args, **self._vjp_keywords)
        # A backward may also return gradients, or None, for the arguments that are not judged.
        if isinstance(found, tuple) or (isinstance(found, list) and count > 1):
            if count <= len(found) <= len(args):
                return list(found[:count])
        elif count == 1:
            return [found]
        raise _NotAnArray(f"It must return a tuple with a gradient for each of {count} arguments.")


def raised(error: BaseException) -> dict[str, Any]:
    """The reply for an exception, with the subject's own part of the traceback."""
    trace = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(ours)]
    message = f"{type(error).__name__}: {_abridged(str(trace))}"
    # Formatting goes through a message line by line, and an audit makes hundreds of calls.
    lines = [*trace.stack.format(), f"{message}\n"] if _is_verbose(trace) else trace.format()
    return {
        "kind": "crash" if isinstance(error, SystemExit) else "exception",
        "message": f"It raised {message}",
        "traceback": _abridged("".join(lines), 5 * _LONGEST_MESSAGE),
        "exception": [kind.__name__ for kind in type(error).__mro__],
        "deliberate": _is_deliberate(error),
    }


def _is_verbose(trace: traceback.TracebackException) -> bool:
    """Whether a message or a note is long, in this exception or any that it carries."""
    carried = [trace]
    for link in carried:
        notes = link.__notes__ if isinstance(link.__notes__, list) else []
        if sum(len(str(text)) for text in (link, *notes)) > _LONGEST_MESSAGE:
            return True
        carried += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])
    return False


def _abridged(text: str, limit: int = _LONGEST_MESSAGE) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"


def _is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` statement made it, in code that is not a numerical library's."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None or inference.is_library(trace.tb_frame.f_globals.get("__name__")):
        return False
    instruction = trace.tb_frame.f_code.co_code[trace.tb_lasti :][:1]
    return instruction == bytes([dis.opmap["RAISE_VARARGS"]])


def _checked(library: NumPy, reply: dict[str, Any]) -> dict[str, Any]:
    """After some errors, such as a CUDA kernel's illegal access, every later transfer fails."""
    try:
        as_numpy(library.array(np.zeros(1, np.float32)))
    except Exception:
        return _device_lost(reply)
    return reply


def _device_lost(reply: dict[str, Any]) -> dict[str, Any]:
    if reply.get("device_lost"):
        return reply
    message = f"It left the device unusable. {reply['message']}"
    return reply | {"kind": "crash", "message": message, "device_lost": True}


def _copied(result: Any) -> Any:
    """A subject may reuse its output buffer."""
    try:
        array = None if isinstance(result, tuple) else as_numpy(result)
    except (TypeError, ValueError):
        array = None
    if array is None or not is_real(array):
        what = getattr(result, "dtype", None) or type(result).__name__
        raise _NotAnArray(f"It returned {'None' if result is None else what}, not a real array.")
    return array.copy()


def _signature(function: Function) -> inspect.Signature | None:
    if not isinstance(function, type):
        function = getattr(function, "forward", function)
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _accepts(function: Function, keyword: str) -> bool:
    signature = _signature(function)
    parameters = signature.parameters.values() if signature else ()
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)


def _with_axis(function: Function, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Adds axis=-1 or dim=-1, if the function has that parameter and nobody has set it."""
    signature = _signature(function)
    chosen = {*kwargs, *(function.keywords if isinstance(function, partial) else ())}
    if signature and not chosen.intersection(_AXIS_NAMES):
        for name in _AXIS_NAMES:
            parameter = signature.parameters.get(name)
            if parameter and parameter.kind is not parameter.POSITIONAL_ONLY:
                # Passing what is already the default would make `jax.jit` trace it.
                is_default = isinstance(parameter.default, int) and parameter.default == -1
                return dict(kwargs) if is_default else {name: -1, **kwargs}
    return dict(kwargs)


def _check_call(
    function: Function, arguments: Sequence[str], keywords: Mapping[str, Any], who: str
) -> None:
    signature = _signature(function)
    try:
        if signature:
            signature.bind(*arguments, **keywords)
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{k}={v!r}" for k, v in keywords.items())])
        raise Refusal(
            f"{who} cannot be called with ({call}): {error}."
            " Pass what it needs with --kwarg, or wrap it in a function."
        ) from error


def _built(layer: type, keywords: Mapping[str, Any]) -> Any:
    try:
        return layer(**keywords)
    except Exception as error:
        raise Refusal(f"Cannot build a {layer.__name__}: {error}. See --kwarg.") from error
