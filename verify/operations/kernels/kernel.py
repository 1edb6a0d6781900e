"""An operation with its real signature, which is audited by comparison with a plain form."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Draw = Callable[..., np.ndarray]
"""Gives standard normal numbers of a shape."""


@dataclass(frozen=True)
class Kernel:
    """The arguments of `plain` that have no default are passed in order, and the rest by name.

    `examples(draw, size, params)` yields arguments by name, where `size` gives the size for a word
    of `shapes`. Every kernel must take the first example. Of those that it takes and that pass it
    the same options, the last is used. `aliases` are other names that an argument has in people's
    code, and `constants` are the arrays whose gradients are not judged.
    `choices` are what `params` may set beyond the arguments, each with its values.
    `conventions(results)` reads settings of `plain` off a kernel's first answer.
    """

    plain: Callable[..., Any]
    formula: Callable[..., Any]
    claim: str
    shapes: Mapping[str, str]
    sizes: Mapping[str, int]
    examples: Callable[[Draw, Mapping[str, int], Mapping[str, Any]], Iterator[dict[str, Any]]]
    backward: Callable[..., Any] | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    constants: tuple[str, ...] = ()
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    conventions: Callable[[list[Any]], dict[str, Any]] = lambda _: {}
    results: tuple[str, ...] = ()
    updates: tuple[str, ...] = ()
    any_rank: bool = False
    remarks: str = ""

    @property
    def name(self) -> str:
        return self.plain.__name__

    @property
    def definition(self) -> str:
        return self.formula.__doc__ or ""

    @property
    def required(self) -> list[str]:
        return [
            name for name in inspect.signature(self.plain).parameters if name not in self.options
        ]

    @property
    def options(self) -> dict[str, Any]:
        """Each with its default."""
        parameters = inspect.signature(self.plain).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    @property
    def signature(self) -> str:
        options = (f"{name}={default!r}" for name, default in self.options.items())
        return f"{self.name}({', '.join([*self.required, *options])})"

    def spellings(self, argument: str) -> list[str]:
        return [argument, *self.aliases.get(argument, "").split()]
