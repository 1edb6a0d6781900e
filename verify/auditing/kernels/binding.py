"""Fits a kernel's plain form to the way that the user's function is called."""

import inspect
from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np

from verify.errors import UsageError
from verify.operations.kernels.arrays import cast
from verify.operations.kernels.kernel import Kernel

Function = Callable[..., Any]


@dataclass
class Binding:
    """`positional` are the arguments passed in order, and `keywords` has the function's own name
    for each option that it takes. `held` are the options that keep one value.

    The function may update arguments `in_place`, and return them or not. Its first result may be
    held in a `wider` dtype than float8. A backward may give only the first `count` gradients.
    """

    kernel: Kernel
    positional: list[str]
    keywords: dict[str, str]
    extra: Mapping[str, Any]
    held: dict[str, Any] = field(default_factory=dict)
    in_place: bool = False
    returns: bool = True
    wider: bool = False
    count: int | None = None

    def call(self, example: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = {**example, **self.held}
        options = {own: given[name] for name, own in self.keywords.items() if name in given}
        return tuple(given[name] for name in self.positional), {**options, **self.extra}

    @property
    def fixed(self) -> tuple[str, ...]:
        """The keywords that the search must leave alone."""
        own = {self.keywords[name]: x for name, x in self.held.items() if name in self.keywords}
        return tuple(
            k for k, x in {**own, **self.extra}.items() if isinstance(x, int | float | str)
        )

    def plain(self, form: Function, results: tuple[str, ...]) -> Function:
        """`form` with the function's own keywords. Several `results` are named for the report."""
        names = {own: name for name, own in self.keywords.items()}

        @wraps(form)
        def fitted(*args: Any, **keywords: Any) -> Any:
            options = {names[own]: x for own, x in keywords.items() if own in names}
            found = form(*args, **{**self.held, **options})
            if self.wider:
                found = cast(found[0], args[0].dtype), *found[1:]
            for name, new in zip(self.kernel.updates, found, strict=True) if self.in_place else ():
                args[self.positional.index(name)][...] = new
            if not self.returns:
                return None
            if not isinstance(found, tuple):
                return found
            found = found[: self.count]
            return namedtuple("Results", results[: len(found)])(*found)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in self.positional]
        fitted.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return fitted


def bound(
    kernel: Kernel,
    function: Function,
    positional: list[str],
    extra: Mapping[str, Any],
    params: Mapping[str, Any],
    takes: Callable[[str, str], bool],
) -> Binding:
    """`takes(option, keyword)` is asked of a built-in, which declares no parameters."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):
        signature = None
    declared = list(signature.parameters.values()) if signature else []
    is_opaque = all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in declared)
    others = [p.name for p in declared[len(positional) :] if p.kind is not p.POSITIONAL_ONLY]
    keywords = {}
    for name in kernel.options:
        for own in kernel.spellings(name):
            if own in (*others, *extra) or (is_opaque and takes(name, own)):
                keywords[name] = own
                break
    try:
        if signature:
            signature.bind(*positional, **dict.fromkeys([*keywords.values(), *extra]))
    except TypeError as error:
        raise UsageError(
            f"{getattr(function, '__name__', 'The function')} cannot be called with"
            f" ({', '.join(positional)}) and options by name: {error}. The operation is"
            f" {kernel.signature}. Pass what else it needs with --kwarg, or wrap it in a function."
        ) from None
    held = {name: params[name] for name in kernel.options if name in params.keys() - kernel.choices}
    for name, own in keywords.items():
        if own in extra:
            if isinstance(extra[own], np.ndarray) or hasattr(extra[own], "device"):
                raise UsageError(f"The audit makes {own} itself, in each size. Leave it out.")
            held.setdefault(name, extra[own])
    return Binding(kernel, positional, keywords, extra, held)
