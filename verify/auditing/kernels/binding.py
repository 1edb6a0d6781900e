"""Fits a kernel's plain form to the way that the user's function is called."""

import inspect
from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np

from verify.comparing.calls import leaves_of
from verify.errors import UsageError
from verify.operations.kernels.arrays import cast
from verify.operations.kernels.kernel import Kernel

Function = Callable[..., Any]


@dataclass
class Binding:
    """`positional` are the arguments passed in order, and `keywords` has the function's own name
    for each other that it takes. Those that share a name, as `betas`, are passed as a tuple. `held`
    are the options that keep one value, and `unknown` the function's parameters that get none.

    The function may update arguments `in_place`, and return them or not. Its first result may be
    held in a `wider` dtype than float8. A backward may give only the first `count` gradients.
    """

    kernel: Kernel
    positional: list[str]
    keywords: dict[str, str]
    extra: Mapping[str, Any]
    held: dict[str, Any] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()
    in_place: bool = False
    returns: bool = True
    wider: bool = False
    count: int | None = None

    @property
    def _names(self) -> dict[str, list[str]]:
        keywords = self.keywords
        return {own: [k for k in keywords if keywords[k] == own] for own in keywords.values()}

    def call(self, example: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = {**example, **self.held}
        options = {
            own: tuple(given[name] for name in names) if names[1:] else given[names[0]]
            for own, names in self._names.items()
            if names[0] in given
        }
        return tuple(given[name] for name in self.positional), {**options, **self.extra}

    @property
    def fixed(self) -> tuple[str, ...]:
        """The keywords that the search must leave alone."""
        own = {
            f"{own}[{n}]" if names[1:] else own: self.held[name]
            for own, names in self._names.items()
            for n, name in enumerate(names)
            if name in self.held
        }
        leaves = (pair for k, x in self.extra.items() for pair in leaves_of(x, k, lambda _: False))
        return tuple(k for k, x in (own | dict(leaves)).items() if isinstance(x, int | float | str))

    def plain(self, form: Function, results: tuple[str, ...]) -> Function:
        """`form` with the function's own keywords. Several `results` are named for the report."""

        @wraps(form)
        def fitted(*args: Any, **keywords: Any) -> Any:
            options: dict[str, Any] = {}
            for own, names in self._names.items():
                if own in keywords:
                    options |= zip(
                        names, keywords[own] if names[1:] else [keywords[own]], strict=True
                    )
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
    keywords = {}
    if positional[-1] in [p.name for p in declared[len(positional) :]]:  # it comes later there
        *positional, last = positional
        keywords[last] = last
    by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    others = [p.name for p in declared[len(positional) :] if p.kind in by_name]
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
            sharing = [k for k in keywords if keywords[k] == own]
            held.setdefault(name, extra[own][sharing.index(name)] if sharing[1:] else extra[own])
    unknown = tuple(name for name in others if name not in (*keywords.values(), *extra))
    return Binding(kernel, positional, keywords, extra, held, unknown)
