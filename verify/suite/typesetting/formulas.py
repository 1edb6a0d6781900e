"""One step's formula as HTML, with names for the parts that a long one repeats."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import sympy as sp

from verify.suite.typesetting.mathml import typeset_value, typeset_words

_NAMES = "①②③④⑤⑥⑦⑧⑨"
_LONG = 120
"""A value with more nodes than this is abbreviated."""
_WORTH_NAMING = 7
_BINDERS = (sp.Derivative, sp.Sum, sp.Product, sp.Integral, sp.Limit, sp.Subs, sp.MatrixSymbol)


class Formula:
    """Call `value` for each side of the step, and then `where` for the names that they used."""

    def __init__(self) -> None:
        self.parts: dict[Any, Any] = {}

    def value(self, value: Any) -> str:
        return typeset_value(self.abbreviated(value))

    def where(self) -> str:
        lines = (
            typeset_words(f"{'and' if at else 'where'} {name} = ") + typeset_value(part)
            for at, (name, part) in enumerate(self.parts.items())
        )
        return "".join(f"<br>{line}" for line in lines)

    def abbreviated(self, value: Any) -> Any:
        """A name would hide a bound variable, so a value that has one is left as it is."""
        nodes = list(_nodes(value))
        if len(nodes) <= _LONG or any(isinstance(node, _BINDERS) for node in nodes):
            return value
        for name in map(sp.Symbol, _NAMES[len(self.parts) :]):
            counts = Counter(_nodes([value, *self.parts.values()]))
            sizes = {node: len(list(_nodes(node))) for node, count in counts.items() if count > 1}
            repeated = [node for node, size in sizes.items() if size >= _WORTH_NAMING]
            if not repeated:
                break
            part = max(repeated, key=lambda node: (counts[node] - 1) * sizes[node])
            value = _replaced(value, {part: name})
            self.parts = {
                known: meaning.xreplace({part: name}) for known, meaning in self.parts.items()
            } | {name: part}
        return value


def _nodes(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple) or isinstance(value, sp.MatrixBase):
        for item in value:
            yield from _nodes(item)
    elif isinstance(value, sp.Expr):
        yield from (node for node in sp.preorder_traversal(value) if isinstance(node, sp.Expr))


def _replaced(value: Any, rule: dict[Any, Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, rule) for item in value)
    return value.xreplace(rule) if isinstance(value, sp.Expr | sp.MatrixBase) else value
