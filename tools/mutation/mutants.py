"""The mutants that cosmic-ray makes of a file, and a seeded sample of them."""

import ast
import difflib
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from typing import Any

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.operators.provider import OperatorProvider

_FAMILIES = (
    {"Add", "Sub", "Mul", "Div", "FloorDiv", "Mod", "Pow"},
    {"BitOr", "BitAnd", "BitXor"},
    {"LShift", "RShift"},
    {"Eq", "NotEq", "Lt", "LtE", "Gt", "GtE"},
    {"Is", "IsNot"},
)


@dataclass(frozen=True)
class Mutant:
    """`reach` holds the lines that a test must run to meet the change."""

    path: str
    source: str = field(repr=False)
    scope: str
    line: int
    reach: frozenset[int]
    operator: str
    occurrence: int
    name: str
    """Tells the mutant from all others, and survives edits to other lines."""

    @cached_property
    def code(self) -> str:
        return str(mutate_code(self.source, _operators()[self.operator], self.occurrence))

    @cached_property
    def diff(self) -> tuple[str, ...]:
        """The removed and the added lines, with runs of spaces closed up."""
        lines = difflib.unified_diff(self.source.splitlines(), self.code.splitlines(), n=0)
        return tuple(
            f"{line[0]} {' '.join(line[1:].split())}" for line in [*lines][2:] if line[0] != "@"
        )

    def __str__(self) -> str:
        return "\n".join([f"{self.path}:{self.line} in {self.scope}", *self.diff])


@cache
def _operators() -> dict[str, Any]:
    """An operator is swapped only within its family: `x << y` for `x * y` just raises TypeError,
    and such mutants would flatter the rate."""

    def wanted(name: str) -> bool:
        kind, *swap = name.split("_")
        swaps = kind in ("ReplaceBinaryOperator", "ReplaceComparisonOperator")
        return not swaps or any(family.issuperset(swap) for family in _FAMILIES)

    provider = OperatorProvider()
    return {n: provider[n]() for n in provider if wanted(n) and not provider[n].arguments()}


def mutants_of(path: str, source: str) -> Iterator[Mutant]:
    lines = source.splitlines()
    occurrences: Counter[str] = Counter()
    namesakes: Counter[str] = Counter()
    for node in ast_nodes(get_ast(source)):
        if node.type in ("name", "string", "newline"):
            continue
        for operator, mutator in _operators().items():
            for (line, _), _ in mutator.mutation_positions(node):
                occurrence = occurrences[operator]
                occurrences[operator] += 1
                if _is_annotation(node) or _marks_parameters(node):
                    continue
                scope = _scope(node)
                name = f"{path} {scope} {lines[line - 1].strip()} {operator}"
                namesakes[name] += 1
                name += f" {namesakes[name]}"
                yield Mutant(path, source, scope, line, _reach(node), operator, occurrence, name)


def sample(mutants: Iterable[Mutant], size: int | None, seed: int) -> list[Mutant]:
    """Ranked by a hash of the name, so that edits elsewhere leave a seed's sample as it was."""
    ranked = sorted(mutants, key=lambda m: hashlib.sha256(f"{seed} {m.name}".encode()).digest())
    return list(islice(filter(_is_another_program, ranked), size))


def _is_another_program(mutant: Mutant) -> bool:
    """1e300 + 1 is still 1e300, and a syntax error would be killed by any test."""
    try:
        return ast.dump(ast.parse(mutant.code)) != ast.dump(ast.parse(mutant.source))
    except SyntaxError:
        return False


def _lineage(node: Any) -> Iterator[Any]:
    while node.parent:
        yield node
        node = node.parent


def _is_annotation(node: Any) -> bool:
    return any(
        part.get_previous_sibling() == "->"
        or (part.parent.type in ("tfpdef", "annassign") and part.get_previous_sibling() == ":")
        for part in _lineage(node)
    )


def _marks_parameters(node: Any) -> bool:
    """cosmic-ray takes the `*` and `/` of a signature, and `**` in a dict, for arithmetic."""
    parents = ("parameters", "lambdef", "dictorsetmaker")
    return node.type == "operator" and node.parent.type in parents


def _scope(node: Any) -> str:
    definitions = [
        part.children[-1] if part.type == "decorated" else part for part in _lineage(node)
    ]
    names = [d.name.value for d in dict.fromkeys(definitions) if d.type in ("funcdef", "classdef")]
    return ".".join(reversed(names)) or "<module>"


def _reach(node: Any) -> frozenset[int]:
    """The innermost statement, which for a default or a decorator is the whole definition. For a
    constant of the module, also the statements that use it."""
    statement = next(p for p in _lineage(node) if p.parent.type in ("suite", "file_input"))
    lines = set(range(statement.start_pos[0], statement.end_pos[0] + bool(statement.end_pos[1])))
    module = statement.parent
    if module.type == "file_input" and statement.children[0].type == "expr_stmt":
        for name in statement.children[0].get_defined_names():
            for use in module.get_used_names()[name.value]:
                if use.start_pos >= statement.end_pos:
                    lines |= _reach(use)
    return frozenset(lines)
