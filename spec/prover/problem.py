"""One comparison with all that bears on it: its hypotheses, side conditions and variables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import sympy as sp
from sympy.assumptions import AppliedPredicate
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from spec.prover.decision import Unsupported
from spec.prover.indices import is_random
from spec.prover.signs import kinks

_RELATIONS = {
    "positive": sp.Gt,
    "nonnegative": sp.Ge,
    "negative": sp.Lt,
    "nonpositive": sp.Le,
    "zero": sp.Eq,
    "nonzero": sp.Ne,
}
_KINDS = {
    "symmetric": {"symmetric"},
    "diagonal": {"diagonal", "symmetric"},
    "invertible": {"invertible"},
    "orthogonal": {"orthogonal", "invertible"},
    "positive_definite": {"positive_definite", "symmetric", "invertible"},
}

Ranges = Mapping[Any, tuple[Any, Any]]


@dataclass(frozen=True)
class Condition:
    """A statement for all values of the indices in `ranges`."""

    statement: Any
    ranges: Ranges = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class _Scope:
    ranges: Ranges = field(default_factory=dict)
    moving: frozenset[Any] = frozenset()
    """The variables of the enclosing derivatives."""
    hidden: frozenset[Any] = frozenset()
    """Those of the enclosing limits and integrals."""
    reached: Any = sp.true
    """When the enclosing branches are taken."""


class Problem:
    """`relation` is "==", "<=" or "<"."""

    def __init__(self, left: Any, relation: str, right: Any, given: Any) -> None:
        self.left, self.relation, self.right = left, relation, right
        stated = [_as_relation(fact) for fact in _conjuncts(given)]
        sides = [*_walk(left, _Scope()), *_walk(right, _Scope())]
        self.nodes = sides + [pair for fact in stated for pair in _walk(fact, _Scope())]
        self.free = _free(sides)
        self.sizes: set[Any] = set()
        self.extents: dict[tuple[Any, int], set[tuple[Any, Any]]] = defaultdict(set)
        self.symbols: dict[Any, Any] = {}
        """What stands for a symbol whose sign or kind is known only from the step."""
        self.implied: list[Condition] = []
        """What is taken for granted of sizes and indices."""
        self._read_sizes()
        self._read_indices()
        self.hypotheses = [self._for_all(fact) for fact in stated]
        self.kinds: dict[Any, set[str]] = defaultdict(set)
        for fact in stated:
            if isinstance(fact, AppliedPredicate):
                if fact.function.name not in _KINDS:
                    raise Unsupported(f"The prover cannot use the hypothesis {fact}.")
                self.kinds[fact.arguments[0]] |= _KINDS[fact.function.name]
            elif isinstance(fact, sp.Rel) and fact.rel_op not in ("==", "!="):
                for symbol in _free(list(_walk(fact, _Scope()))):
                    if self.symbols.get(symbol, symbol).is_real is None:
                        self._declare(symbol, real=True)
        self._read_signs(stated)
        self.conditions = list(dict.fromkeys(c for pair in sides for c in _conditions(*pair)))
        self.smoothness = list(dict.fromkeys(c for pair in sides for c in _smoothness(*pair)))

    def has(self, *kinds: type) -> bool:
        return any(isinstance(node, kinds) for node, _ in self.nodes)

    def _declare(self, symbol: Any, **facts: bool) -> None:
        known = self.symbols.get(symbol, symbol)
        missing = {fact: True for fact in facts if getattr(known, f"is_{fact}") is None}
        if missing:
            self.symbols[symbol] = sp.Dummy(symbol.name, **known.assumptions0, **missing)

    def _read_signs(self, stated: list[Any]) -> None:
        """Limits and integrals can use only the signs that the symbols themselves carry."""
        for fact in (fact.canonical for fact in stated if isinstance(fact, sp.Rel)):
            x = fact.lhs
            if isinstance(x, sp.Symbol) and fact.rhs == 0 and self.symbols.get(x, x).is_real:
                name = next(name for name, kind in _RELATIONS.items() if isinstance(fact, kind))
                self._declare(x, **({} if name == "zero" else {name: True}))

    def _read_sizes(self) -> None:
        for node, scope in self.nodes:
            if isinstance(node, sp.MatrixSymbol | sp.Identity | sp.ZeroMatrix | sp.OneMatrix):
                for size in sp.Tuple(*node.shape).free_symbols:
                    self.sizes.add(size)
                    self._declare(size, integer=True, positive=True)
            elif isinstance(node, sp.Sum | sp.Product):
                ends = sp.Tuple(*(limit[1:] for limit in node.limits)).free_symbols
                for size in sorted(ends - {*scope.ranges, *node.variables}, key=str):
                    self.sizes.add(size)
                    if not self.symbols.get(size, size).is_integer:
                        self._declare(size, integer=True, positive=True)
                        self.implied.append(Condition(sp.Ge(size, 1, evaluate=False)))
            for axis, index in enumerate(_indices(node)):
                if isinstance(node, MatrixElement):
                    self.extents[node.parent, axis] = {(sp.S.Zero, node.parent.shape[axis] - 1)}
                elif index in scope.ranges:
                    self.extents[node.base, axis].add(scope.ranges[index])

    def _read_indices(self) -> None:
        """An array reaches as far as its sums do, and a free index is taken to lie within it."""
        for node, scope in self.nodes:
            for axis, index in enumerate(_indices(node)):
                if not index.free_symbols <= {*self.free, *self.sizes, *scope.ranges}:
                    continue
                for symbol in index.free_symbols - set(scope.ranges):
                    self._declare(symbol, integer=True)
                extent = self.extents[node.args[0], axis]
                free = index.is_Symbol and index not in self.sizes
                if index.has(*scope.ranges) or len(extent) != 1:
                    continue
                ((first, last),) = extent
                if (free and first in (0, 1)) or isinstance(node, MatrixElement):
                    bounds = (Condition(sp.Le(a, b)) for a, b in ((first, index), (index, last)))
                    self.implied += [c for c in bounds if c.statement != sp.true]
        self.implied = list(dict.fromkeys(self.implied))

    def _for_all(self, fact: Any) -> Condition:
        """An index that only the hypothesis has ranges over its whole array."""
        ranges = {}
        for node, scope in _walk(fact, _Scope()):
            for axis, index in enumerate(_indices(node)):
                if index.is_Symbol and index not in {*scope.ranges, *self.free, *self.sizes}:
                    if len(extent := self.extents[node.args[0], axis]) != 1:
                        raise Unsupported(f"No one sum gives the range of {index} in {fact}.")
                    (ranges[index],) = extent
        return Condition(fact, ranges)


def _conjuncts(given: Any) -> list[Any]:
    if isinstance(given, list | tuple):
        return [fact for part in given for fact in _conjuncts(part)]
    facts = () if given is None else sp.And.make_args(sp.sympify(given, strict=True))
    return sorted((fact for fact in facts if fact != sp.true), key=sp.default_sort_key)


def _as_relation(fact: Any) -> Any:
    if isinstance(fact, AppliedPredicate) and fact.function.name in _RELATIONS:
        return _RELATIONS[fact.function.name](fact.arguments[0], 0)
    return fact


def _indices(node: Any) -> tuple[Any, ...]:
    return tuple(node.args[1:]) if isinstance(node, sp.Indexed | MatrixElement) else ()


def _free(nodes: list[tuple[Any, _Scope]]) -> set[Any]:
    symbols = ((node, scope) for node, scope in nodes if isinstance(node, sp.Symbol))
    return {node for node, scope in symbols if node not in {*scope.ranges, *scope.hidden}}


def _walk(node: Any, scope: _Scope) -> Iterator[tuple[Any, _Scope]]:
    """Each part, once for each scope that it is in."""
    stack, seen = [(node, scope)], {}
    while stack:
        node, scope = stack.pop()
        if (node, id(scope)) not in seen:
            seen[node, id(scope)] = scope  # kept, so that its id is not used again
            yield node, scope
            stack += _parts(node, scope)


def _parts(node: Any, scope: _Scope) -> list[tuple[Any, _Scope]]:
    ranges, moving, hidden = scope.ranges, scope.moving, scope.hidden
    match node:
        case sp.Sum() | sp.Product():
            own = {index: tuple(ends) for index, *ends in node.limits}
            inner = replace(scope, ranges={**ranges, **own})
            return [(part, inner) for part in (node.function, *sp.flatten(own.values()))]
        case sp.Derivative():
            names = {x.args[0] if _indices(x) else x for x in node.variables}
            names |= {y for x in names if isinstance(x, sp.MatrixBase) for y in x}
            inner = replace(scope, moving=moving | names)
            return [(node.expr, inner), *((x, scope) for x in node.variables)]
        case sp.Integral() | sp.Subs() | sp.Limit():
            variables = node.args[1:2] if isinstance(node, sp.Limit) else node.variables
            inner = replace(scope, hidden=hidden | set(variables))
            return [
                (part, inner) for part in node.args[: 3 if isinstance(node, sp.Limit) else None]
            ]
        case ElementwiseApplyFunction() | sp.HadamardPower():
            inside = node.args[1] if isinstance(node, ElementwiseApplyFunction) else node.base
            at = [sp.Dummy(name, integer=True, nonnegative=True) for name in "ij"]
            own = {index: (sp.S.Zero, size - 1) for index, size in zip(at, node.shape, strict=True)}
            entry = sp.Expr.__new__(MatrixElement, inside, *at)
            if isinstance(node, sp.HadamardPower):
                value = entry**node.exp
            else:
                value = node.function(entry)
            return [(inside, scope), (value, replace(scope, ranges={**ranges, **own}))]
        case sp.Piecewise():
            found, rest = [], scope.reached
            for value, case in node.args:
                found += [
                    (case, replace(scope, reached=rest)),
                    (value, replace(scope, reached=rest & case)),
                ]
                rest &= ~case
            return found
        case sp.Indexed():
            return [(index, scope) for index in node.indices]
        case sp.MatrixBase():
            return [(entry, scope) for entry in node]
        case _ if is_random(node):
            return []
    parts = node.arguments if isinstance(node, AppliedPredicate) else node.args
    return [(part, scope) for part in parts if isinstance(part, sp.Basic)]


def _stated(kind: Any, value: Any, scope: _Scope) -> Iterator[Condition]:
    if scope.reached != sp.true:
        value = sp.Piecewise((value, scope.reached), (1, True))
    if not value.has(*scope.hidden) and not (value.is_Rational and kind(value, 0)):
        ranges = {index: ends for index, ends in scope.ranges.items() if value.has(index)}
        yield Condition(kind(value, 0, evaluate=False), ranges)


def _conditions(node: Any, scope: _Scope) -> Iterator[Condition]:
    """What it takes for this node to have a real value."""
    if isinstance(node, sp.MatPow) and node.exp.is_negative:
        matrix = node.base.arg if isinstance(node.base, sp.Transpose) else node.base
        yield Condition(sp.Q.invertible(matrix))
    elif isinstance(node, sp.log):
        yield from _stated(sp.Gt, node.args[0], scope)
    elif isinstance(node, sp.tan):
        yield from _stated(sp.Ne, sp.cos(node.args[0]), scope)
    elif isinstance(node, sp.Pow) and not node.exp.is_integer:
        may_vanish = node.exp.is_positive and not node.has(*scope.moving)
        yield from _stated(sp.Ge if may_vanish else sp.Gt, node.base, scope)
    elif isinstance(node, sp.Pow) and not node.exp.is_nonnegative:
        yield from _stated(sp.Ne, node.base, scope)


def _smoothness(node: Any, scope: _Scope) -> Iterator[Condition]:
    """A derivative is taken away from kinks."""
    for switch in kinks(node):
        if switch.has(*scope.moving):
            yield from _stated(
                sp.Ne, -switch if switch.could_extract_minus_sign() else switch, scope
            )
