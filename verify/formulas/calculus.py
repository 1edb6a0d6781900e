"""A graph's derivative, its domain, and where it branches.

SymPy differentiates each elementary function, and the chain rule joins the results. Handing it
the whole formula would let it simplify, which can change the domain: exp(log(x)) becomes x.
"""

from functools import cache, reduce

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from verify.formulas import graph, intervals
from verify.formulas.graph import ONE, ZERO, Node, add, by_sign, constant, equals, negate, subtract
from verify.formulas.parsing import parse

x = sp.Symbol("x", real=True)

STABLE_SLOPES = {
    "tanh": "4*sigmoid(2*x)*sigmoid(-2*x)",
    "sigmoid": "sigmoid(x)*sigmoid(-x)",
    "softplus": "sigmoid(x)",
    "log_cosh": "tanh(x)",
}
"""SymPy's own forms of these cancel or overflow in the tails. The tests prove them equal."""


@cache
def _slope_text(function: str) -> str:
    if function in STABLE_SLOPES:
        return STABLE_SLOPES[function]
    symbolic = {"expm1": expm1, "log1p": log1p}.get(function) or getattr(sp, function)
    return str(sp.diff(symbolic(x), x))


def _times(a: Node, b: Node) -> Node:
    return ZERO if equals(a, 0) or equals(b, 0) else graph.multiply(a, b)


def _is_root(step: Node) -> bool:
    return step.step == "power" and step.number.denominator > 1


def _chain_rule(step: Node, *slopes: Node) -> Node:
    if all(equals(slope, 0) for slope in slopes):
        return ONE if step.step == "x" else ZERO
    u, du = step.args[0], slopes[0]
    match step.step:
        case "negate":
            return negate(du)
        case "add":
            return add(*slopes)
        case "multiply":
            return add(_times(du, step.args[1]), _times(u, slopes[1]))
        case "divide":
            return graph.divide(subtract(du, _times(step, slopes[1])), step.args[1])
        case "by_sign":
            return ZERO if all(equals(s, 0) for s in slopes[1:]) else by_sign(u, *slopes[1:])
        case "power" if not step.number:
            return ZERO
        case "power":
            slope = _times(
                _times(constant(step.number), du), graph.power(u, constant(step.number - 1))
            )
            # Where u stays at 0 so does its root, and an isolated zero is treated as a kink.
            return by_sign(u, slope, ZERO, slope) if _is_root(step) else slope
    return _times(parse(_slope_text(step.step), u), du)


def derivative(root: Node) -> Node:
    """Right wherever the formula is defined and none of its `switches` has an isolated zero."""
    return graph.fold([root], _chain_rule)[0]


def switches(root: Node) -> list[Node]:
    """The formula is smooth within its domain, except where one of these is 0."""
    found = (s.args[0] for s in graph.steps([root]) if s.step == "by_sign" or _is_root(s))
    return [s for s in dict.fromkeys(found) if depends_on_x(s) and _may_vanish(s)]


def depends_on_x(root: Node) -> bool:
    return any(step.step == "x" for step in graph.steps([root]))


def _may_vanish(root: Node) -> bool:
    return bool(intervals.enclose([root], intervals.EVERYWHERE)[0].holds_zero)


def _requirements(step: Node) -> list[Node]:
    """Graphs that are 1 where the step accepts its arguments, and 0 elsewhere."""

    def positive(u: Node, *, or_zero: bool = False) -> Node:
        return by_sign(u, ZERO, ONE if or_zero else ZERO, ONE)

    match step.step, step.args:
        case "divide", (_, v):
            return [by_sign(v, ONE, ZERO, ONE)]
        case "power", (u,) if _is_root(step):
            return [positive(u, or_zero=True)]
        case "log", (u,):
            return [positive(u)]
        case "log1p", (u,):
            return [positive(add(ONE, u))]
        case "acosh", (u,):
            return [positive(subtract(u, ONE), or_zero=True)]
        case "asin" | "acos" | "atanh", (u,):
            return [positive(add(ONE, v), or_zero=step.step != "atanh") for v in (u, negate(u))]
    return []


def _and(a: Node, b: Node) -> Node:
    return a if equals(b, 1) or a is b else by_sign(a, ZERO, ZERO, b)


def _defined(step: Node, *parts: Node) -> Node:
    if step.step == "by_sign":
        always = all(equals(branch, 1) for branch in parts[1:])
        return _and(parts[0], ONE if always else by_sign(step.args[0], *parts[1:]))
    needed = [r for r in _requirements(step) if _may_vanish(r)]
    return reduce(_and, [*parts, *needed], ONE)


def domain(root: Node) -> Node:
    """1 where the formula is a finite real number, and 0 elsewhere."""
    return graph.fold([root], _defined)[0]
