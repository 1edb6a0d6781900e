"""Where a formula is defined, and where it branches."""

import sys
from functools import reduce

from verify.formulas.graph import ONE, ZERO, Node, X, by_sign, equals, fold, node, steps
from verify.formulas.parsing import parse
from verify.oracle.intervals import INTERVALS, Interval

_REQUIREMENTS = {
    "divide": "x != 0",
    "sqrt": "x >= 0",
    "log": "x > 0",
    "log1p": "x > -1",
    "acosh": "x >= 1",
    "asin": "-1 <= x <= 1",
    "acos": "-1 <= x <= 1",
    "atanh": "-1 < x < 1",
    "erfinv": "-1 < x < 1",
    "lgamma": "(x > 0) | (y != 0)",
    "digamma": "(x > 0) | (y != 0)",
}
"""What a step requires of its last argument x. y is sin(πx), which is 0 at the integers."""


def switches(root: Node) -> list[Node]:
    """The formula is smooth within its domain, except where one of these is 0."""
    found = dict.fromkeys(step.args[0] for step in steps([root]) if step.step == "by_sign")
    return [switch for switch in found if X in steps([switch]) and _may_vanish(switch)]


def _may_vanish(root: Node) -> bool:
    return bool(root(INTERVALS, Interval(-sys.float_info.max, sys.float_info.max)).holds_zero)


def _and(a: Node, b: Node) -> Node:
    return a if equals(b, 1) or a is b else by_sign(a, ZERO, ZERO, b)


def _defined(step: Node, *parts: Node) -> Node:
    if step.step == "by_sign":
        always = all(equals(branch, 1) for branch in parts[1:])
        return _and(parts[0], ONE if always else by_sign(step.args[0], *parts[1:]))
    needed = ONE
    if step.step in _REQUIREMENTS:
        needed = parse(_REQUIREMENTS[step.step], step.args[-1], node("sinpi", step.args[-1]))
    return reduce(_and, [*parts, needed if _may_vanish(needed) else ONE], ONE)


def domain(root: Node) -> Node:
    """1 where the formula is a finite real number, and 0 elsewhere."""
    return fold([root], _defined)[0]
