"""A formula as a graph of elementary steps. A node is called as `(m, x)`, like any formula.

The constructors rewrite only where both the value and the domain stay the same: x / x is kept,
since it is undefined at 0, while log(1 + exp(x)) becomes a step that float64 computes accurately.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeVar

from verify.errors import UsageError
from verify.oracle.arithmetics import Floats

T = TypeVar("T")

_MOST_BITS = 4096
"""Of a constant's numerator or denominator."""
_LARGEST_EXPONENT = 1000
_OPERATORS: dict[str, Callable[..., Any]] = {
    "negate": operator.neg,
    "add": operator.add,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    step: str
    args: tuple["Node", ...] = ()
    number: Fraction = Fraction(0)

    def __call__(self, m: Floats, x: Any) -> Any:
        return evaluate([self], m, x)[0]


@lru_cache(maxsize=2**14)
def node(step: str, *args: Node, number: Fraction = Fraction(0)) -> Node:
    """Equal steps are one object, and so are computed once."""
    return Node(step, args, number)


def constant(value: Fraction | int) -> Node:
    value = Fraction(value)
    if max(abs(value.numerator), value.denominator).bit_length() > _MOST_BITS:
        raise UsageError(f"A constant in the formula needs more than {_MOST_BITS} bits.")
    return node("number", number=value)


X, PI = node("x"), node("pi")
ZERO, ONE, TWO = map(constant, range(3))
UNDEFINED = node("divide", ONE, ZERO)


def equals(a: Node, value: int) -> bool:
    return a.step == "number" and a.number == value


def _are_numbers(*nodes: Node) -> bool:
    return all(a.step == "number" for a in nodes)


def negate(a: Node) -> Node:
    if _are_numbers(a):
        return constant(-a.number)
    return a.args[0] if a.step == "negate" else node("negate", a)


def add(a: Node, b: Node) -> Node:
    if _are_numbers(a, b):
        return constant(a.number + b.number)
    if _are_numbers(b):
        a, b = b, a
    if equals(a, 0):
        return b
    if equals(a, -1) and (opposite := _one_plus(negate(b))):
        return negate(opposite)
    return (equals(a, 1) and _one_plus(b)) or node("add", a, b)


def _one_plus(a: Node) -> Node | None:
    """1 + a in a form that does not cancel, if one is known."""
    match a:
        case Node("erf", (u,)):
            return node("erfc", negate(u))
        case Node("tanh", (u,)):
            return multiply(TWO, node("sigmoid", multiply(TWO, u)))
        case Node("negate", (Node("erf" | "tanh" as odd, (u,)),)):
            return _one_plus(node(odd, negate(u)))
        case Node("negate", (Node("exp", (u,)),)):
            return negate(node("expm1", u))
        case Node("negate", (Node("sigmoid", (u,)),)):
            return node("sigmoid", negate(u))
    return None


def subtract(a: Node, b: Node) -> Node:
    return add(a, negate(b))


def multiply(a: Node, b: Node) -> Node:
    if _are_numbers(a, b):
        return constant(a.number * b.number)
    if equals(a, 1) or equals(b, 1):
        return b if equals(a, 1) else a
    return node("square", a) if a is b else node("multiply", a, b)


def divide(a: Node, b: Node) -> Node:
    if _are_numbers(a, b) and b.number:
        return constant(a.number / b.number)
    match b:
        case Node("add", (one, Node("exp", (u,)) as growth)) if equals(one, 1):
            return node("sigmoid", u) if a is growth else multiply(a, node("sigmoid", negate(u)))
    return node("divide", a, b)


def power(a: Node, b: Node) -> Node:
    """A fractional or varying power of a negative number is undefined, as in NumPy."""
    if a.step == "exp" and equals(a.args[0], 1):
        return node("exp", b)
    if not _are_numbers(b):
        return node("exp", multiply(b, call("log", a)))
    if abs(b.number) > _LARGEST_EXPONENT:
        raise UsageError(f"A constant exponent in the formula is beyond ±{_LARGEST_EXPONENT}.")
    if b.number < 0:
        return divide(ONE, power(a, negate(b)))
    if _are_numbers(a) and b.number.denominator == 1:
        return constant(a.number**b.number.numerator)
    if b.number.denominator > 1:
        if b.number.denominator == 2 and b.number.numerator < _LARGEST_EXPONENT:  # exact at squares
            root = power(node("sqrt", a), multiply(TWO, b))
        else:
            root = node("exp", multiply(b, call("log", a)))
        # Where `a` stays at 0 so does its root, and an isolated zero is treated as a kink.
        return by_sign(a, root, ZERO, root)
    if b.number < 2:
        return a if b.number else by_sign(a, ONE, ONE, ONE)
    even = node("square", power(a, constant(b.number // 2)))
    return multiply(a, even) if b.number % 2 else even


def call(function: str, a: Node) -> Node:
    match function, a:
        case "log", Node("add", (one, u)) if equals(one, 1):
            return call("log1p", u)
        case "log1p", Node("exp", (u,)):
            return node("softplus", u)
        case "log", Node("sigmoid", (u,)):
            return negate(node("softplus", negate(u)))
        case "log", Node("cosh", (u,)):
            return node("log_cosh", u)
    return node(function, a)


def by_sign(switch: Node, negative: Node, zero: Node, positive: Node) -> Node:
    """The one step that branches. A branch need be defined only where it is taken."""
    if _are_numbers(switch):
        return zero if not switch.number else positive if switch.number > 0 else negative
    return node("by_sign", switch, negative, zero, positive)


def steps(roots: Sequence[Node]) -> list[Node]:
    """Every step that the roots need, each after its arguments."""
    ordered: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        if waiting := [a for a in stack[-1].args if a not in ordered]:
            stack += waiting
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def fold(roots: Sequence[Node], rule: Callable[..., T]) -> list[T]:
    """`rule(step, *results for its arguments)` for each root. Results are freed after last use."""
    ordered = steps(roots)
    last_use = {a: step for step in ordered for a in step.args if a not in roots}
    results: dict[Node, Any] = {}
    for step in ordered:
        results[step] = rule(step, *(results[a] for a in step.args))
        for a in step.args:
            if last_use.get(a) is step:
                results.pop(a, None)
    return [results[root] for root in roots]


def evaluate(roots: Sequence[Node], m: Floats, x: Any, blur: Any = None) -> list[Any]:
    """Each root in the arithmetic `m`. `blur` multiplies constants that binary cannot hold."""

    def rule(step: Node, *args: Any) -> Any:
        if step.step in _OPERATORS:
            return _OPERATORS[step.step](*args)
        if args:
            return m.by_sign(*args) if step.step == "by_sign" else m.apply(step.step, *args)
        if step is X:
            return x
        value = m.pi if step is PI else m.number(step.number)
        is_exact = step is not PI and step.number.denominator.bit_count() == 1
        return value if blur is None or is_exact else value * blur

    return fold(roots, rule)
