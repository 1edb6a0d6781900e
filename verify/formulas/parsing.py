"""From text to a graph. Python's parser reads the text; none of it is executed."""

import ast
import difflib
import warnings
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce

from verify.errors import UsageError
from verify.formulas import graph
from verify.formulas.graph import ONE, ZERO, Node, by_sign, call, constant, negate, subtract
from verify.oracle.elementary import ELEMENTARY

LONGEST = 2000
DEEPEST = 64

Condition = Callable[[Node, Node], Node]
"""Chooses the first node where it holds, and the second elsewhere."""

_COMPOSITE = {
    "sqrt": "x^(1/2)",
    "rsqrt": "1/sqrt(x)",
    "cbrt": "where(x < 0, -(-x)^(1/3), x^(1/3))",
    "square": "x^2",
    "exp2": "2^x",
    "log2": "log(x)/log(2)",
    "log10": "log(x)/log(10)",
    "tan": "sin(x)/cos(x)",
    "sech": "1/cosh(x)",
    "abs": "where(x < 0, -x, x)",
    "relu": "where(x > 0, x, 0)",
    "log_sigmoid": "log(sigmoid(x))",
    "logit": "log(x) - log(1 - x)",
    "sign": "where(x < 0, -1, x > 0)",
    "max": "where(x < y, y, x)",
    "min": "where(x > y, y, x)",
    "clip": "min(max(x, y), z)",
    "pow": "x^y",
    "logaddexp": "where(x < y, y + softplus(x - y), x + softplus(y - x))",
}
"""In the arguments x, y and z. These come before `ELEMENTARY`, so that their kinks are seen."""
_ARGUMENTS = {"max": 2, "min": 2, "clip": 3, "pow": 2, "logaddexp": 2}
_INTERNAL = {"log_cosh", "sinpi", "cospi", "trigamma", "tetragamma"}
FUNCTIONS = tuple(sorted({*ELEMENTARY, *_COMPOSITE, "where", "Piecewise"} - _INTERNAL))
_ALIASES = {
    "Abs": "abs", "fabs": "abs", "absolute": "abs", "Max": "max", "maximum": "max", "Min": "min",
    "minimum": "min", "clamp": "clip", "power": "pow", "ln": "log", "expit": "sigmoid",
    "logsigmoid": "log_sigmoid", "gammaln": "lgamma", "psi": "digamma",
    **{f"arc{name[1:]}": name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
}  # fmt: skip
_MODULES = ("math", "np", "numpy", "jnp", "torch")
_CONSTANTS = {"pi": graph.PI, "e": call("exp", ONE), "E": call("exp", ONE)}
_OPERATORS = {
    ast.Add: graph.add,
    ast.Sub: subtract,
    ast.Mult: graph.multiply,
    ast.Div: graph.divide,
    ast.Pow: graph.power,
}
# Whether each comparison holds where left - right is negative, zero and positive.
_COMPARISONS = {
    ast.Lt: (True, False, False),
    ast.LtE: (True, True, False),
    ast.Eq: (False, True, False),
    ast.NotEq: (True, False, True),
    ast.GtE: (False, True, True),
    ast.Gt: (False, False, True),
}


def parse(text: str, x: Node = graph.X, *others: Node) -> Node:
    """The graph of the formula, applied to `x` and to any `others`, which it calls y and z."""
    if len(text) > LONGEST:
        raise UsageError(f"The formula has {len(text):,} characters; the limit is {LONGEST:,}.")
    source = " ".join(text.replace("^", "**").split())
    too_deep = UsageError(f"The formula nests or chains more than {DEEPEST} operations.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise UsageError(
            f"Cannot read the formula {text!r}: {error.args[0]}. Write an expression in x, as in"
            " Python, such as 2*x/(1 + exp(-x))."
        ) from error
    except (RecursionError, MemoryError) as error:
        raise too_deep from error
    level: list[ast.AST] = [tree]
    for _ in range(DEEPEST + 2):
        level = [child for parent in level for child in ast.iter_child_nodes(parent)]
    if level:
        raise too_deep
    return _Reader(source, dict(zip("xyz", (x, *others), strict=False))).value(tree)


def _name(tree: ast.expr) -> str:
    if isinstance(tree, ast.Attribute) and ast.unparse(tree.value) in _MODULES:
        return tree.attr
    return ast.unparse(tree)


def _all(conditions: list[Condition]) -> Condition:
    return lambda yes, no: reduce(lambda inner, test: test(inner, no), reversed(conditions), yes)


def _any(conditions: list[Condition]) -> Condition:
    return lambda yes, no: reduce(lambda inner, test: test(yes, inner), reversed(conditions), no)


def _compared(difference: Node, holds: tuple[bool, ...], yes: Node, no: Node) -> Node:
    return by_sign(difference, *(yes if here else no for here in holds))


class _Reader:
    def __init__(self, source: str, variables: dict[str, Node]) -> None:
        self._source, self._symbols = source, variables | _CONSTANTS

    def _text(self, tree: ast.expr) -> str:
        return ast.get_source_segment(self._source, tree) or ""

    def value(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(number) if type(number) is int:
                return constant(number)
            case ast.Constant(float()):
                return self._decimal(self._text(tree))
            case ast.Name() | ast.Attribute():
                return self._symbol(_name(tree))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return negate(self.value(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](self.value(left), self.value(right))
            case ast.IfExp(test, yes, no):
                return self._condition(test)(self.value(yes), self.value(no))
            case ast.Compare() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                return self._condition(tree)(ONE, ZERO)
            case ast.Call(function, args, []):
                return self._call(_name(function), args)
            case ast.Call(function):
                raise UsageError(f"In a formula, {_name(function)} takes no keywords.")
        raise UsageError(f"A formula cannot contain {self._text(tree)!r}.")

    def _decimal(self, digits: str) -> Node:
        """Exactly as written: 0.1 is a tenth."""
        if len(digits.lower().partition("e")[2].lstrip("+-0")) > 3:
            raise UsageError(f"The exponent of {digits} in the formula is beyond ±999.")
        return constant(Fraction(Decimal(digits)))

    def _symbol(self, name: str) -> Node:
        if name in self._symbols:
            return self._symbols[name]
        if _ALIASES.get(name, name) in FUNCTIONS:
            raise UsageError(f"{name} is a function: write {name}(x).")
        raise UsageError(
            f"Unknown symbol {name!r} in the formula. The variable is x, and the constants are pi"
            " and e; write any other as a number."
        )

    def _call(self, written: str, args: list[ast.expr]) -> Node:
        name = _ALIASES.get(written, written)
        if name not in FUNCTIONS:
            nearest = difflib.get_close_matches(name, FUNCTIONS, n=1, cutoff=0.75)
            hint = f"Did you mean {nearest[0]}? " if nearest else ""
            raise UsageError(
                f"Unsupported function {written!r} in the formula. {hint}The functions are"
                f" {', '.join(FUNCTIONS)}."
            )
        if name == "Piecewise":
            return self._pieces(args)
        if name == "where":
            if len(args) != 3:
                raise UsageError("where takes a condition and two values.")
            return self._condition(args[0])(self.value(args[1]), self.value(args[2]))
        if name in ("max", "min") and len(args) > 2:
            return reduce(partial(parse, _COMPOSITE[name]), map(self.value, args))
        if len(args) != _ARGUMENTS.get(name, 1):
            count = f"{len(args)} argument{'s' * (len(args) != 1)}"
            raise UsageError(f"In a formula, {written} cannot take {count}.")
        values = map(self.value, args)
        return parse(_COMPOSITE[name], *values) if name in _COMPOSITE else call(name, *values)

    def _pieces(self, pieces: list[ast.expr]) -> Node:
        """Where no condition holds, the formula is undefined."""
        result = graph.UNDEFINED
        for piece in reversed(pieces):
            if not (isinstance(piece, ast.Tuple) and len(piece.elts) == 2):
                raise UsageError("Piecewise takes pairs, as in Piecewise((x, x > 0), (0, True)).")
            result = self._condition(piece.elts[1])(self.value(piece.elts[0]), result)
        return result

    def _condition(self, tree: ast.expr) -> Condition:
        match tree:
            case ast.Constant(bool(holds)):
                return lambda yes, no: yes if holds else no
            case ast.Compare(left, tests, rest) if all(type(t) in _COMPARISONS for t in tests):
                sides = [self.value(side) for side in (left, *rest)]
                links: list[Condition] = [
                    partial(_compared, subtract(a, b), _COMPARISONS[type(test)])
                    for a, test, b in zip(sides, tests, sides[1:], strict=False)
                ]
                return _all(links)
            case ast.BoolOp(ast.And(), parts):
                return _all(list(map(self._condition, parts)))
            case ast.BoolOp(ast.Or(), parts):
                return _any(list(map(self._condition, parts)))
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as operator, right):
                join = _all if isinstance(operator, ast.BitAnd) else _any
                return join([self._condition(left), self._condition(right)])
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                opposite = self._condition(operand)
                return lambda yes, no: opposite(no, yes)
        raise UsageError(
            f"Expected a comparison in the formula, not {self._text(tree)!r}. Beside & and |,"
            " put each comparison in parentheses."
        )
