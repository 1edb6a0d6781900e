"""Formulas as one would write them on a board, in one line of text."""

import re
from collections.abc import Mapping
from typing import Any

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pretty.pretty_symbology import greek_unicode
from sympy.printing.str import StrPrinter

_LONG = 300
_LETTERS = {**greek_unicode, "eps": "ε", "lambda": "λ", "Lambda": "Λ"}
RELATIONS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥", "<": "<", ">": ">"}


class _Board(StrPrinter):  # type: ignore[misc]
    """In the notation of the statements: ' for transpose, ^ for powers and _ for indices."""

    printmethod = "_on_a_board"  # or an indexed entry would print itself

    def _print_list(self, expr: Any) -> str:
        return f"[{', '.join(map(self._print, expr))}]"  # SymPy's own fails on a Fraction

    def _print_tuple(self, expr: Any) -> str:
        return f"({', '.join(map(self._print, expr))}{',' * (len(expr) == 1)})"

    def _print_Symbol(self, expr: Any) -> str:
        return re.sub("^[A-Za-z]+", lambda word: _LETTERS.get(word[0], word[0]), expr.name)

    _print_MatrixSymbol = _print_Dummy = _print_IndexedBase = _print_RandomSymbol = _print_Symbol

    def _print_Pi(self, _: Any) -> str:
        return "π"

    def _print_Exp1(self, _: Any) -> str:
        return "e"

    def _print_Infinity(self, _: Any) -> str:
        return "∞"

    def _print_NegativeInfinity(self, _: Any) -> str:
        return "-∞"

    def _script(self, *indices: Any) -> str:
        texts = [self._print(index) for index in indices]
        return "".join(texts) if all(len(t) == 1 for t in texts) else f"({', '.join(texts)})"

    def _base(self, expr: Any) -> str:
        return str(self.parenthesize(expr, PRECEDENCE["Pow"]))

    def _operand(self, expr: Any) -> str:
        text = self._print(expr)
        return f"({text})" if expr.is_Add or text.startswith("-") else text

    def _print_Indexed(self, expr: Any) -> str:
        return f"{self._print(expr.base)}_{self._script(*expr.indices)}"

    def _print_MatrixElement(self, expr: Any) -> str:
        return f"{self._base(expr.parent)}_{self._script(expr.i, expr.j)}"

    def _print_KroneckerDelta(self, expr: Any) -> str:
        return f"[{' = '.join(map(self._print, expr.args))}]"

    def _print_Transpose(self, expr: Any) -> str:
        return f"{self._base(expr.arg)}'"

    def _print_Inverse(self, expr: Any) -> str:
        return f"{self._base(expr.arg)}^-1"

    def _print_HadamardProduct(self, expr: Any) -> str:
        parts = (self.parenthesize(part, PRECEDENCE["Mul"]) for part in expr.args)
        return f"({' ⊙ '.join(parts)})"

    def _print_ElementwiseApplyFunction(self, expr: Any) -> str:
        (x,), inside = expr.function.variables, self._print(expr.expr)
        body = expr.function.expr
        if body.args == (x,):
            return f"{body.func.__name__}({inside})"
        return f"({self._print(body.xreplace({x: sp.Symbol('·')}))})({inside})"

    def _print_DiagMatrix(self, expr: Any) -> str:
        return f"diag({self._print(expr.args[0])})"

    def _print_Trace(self, expr: Any) -> str:
        return f"tr({self._print(expr.arg)})"

    def _print_Determinant(self, expr: Any) -> str:
        return f"det({self._print(expr.arg)})"

    def _print_Abs(self, expr: Any) -> str:
        return f"|{self._print(expr.args[0])}|"

    def _print_Max(self, expr: Any) -> str:
        return f"{type(expr).__name__.lower()}({self.stringify(list(sp.ordered(expr.args)), ', ')})"

    _print_Min = _print_Max

    def _print_Function(self, expr: Any) -> str:
        name = expr.func.__name__
        return f"{_LETTERS.get(name, name)}({self.stringify(expr.args, ', ')})"

    def _print_Derivative(self, expr: Any) -> str:
        orders = (f"∂/∂{self._print(x)} " * n for x, n in expr.variable_count if n.is_Integer)
        return f"{''.join(orders)}[{self._print(expr.expr)}]"

    def _print_Sum(self, expr: Any) -> str:
        sign = "Σ" if isinstance(expr, sp.Sum) else "Π"
        signs = (f"{sign}_({self._range(*limit)})" for limit in reversed(expr.limits))
        return f"{''.join(signs)}[{self._print(expr.function)}]"

    def _range(self, index: Any, first: Any, last: Any) -> str:
        """i≤n runs from 1 to n, and i<n from 0 to n - 1."""
        if first == 0 and (last + 1).is_Symbol:
            return f"{self._print(index)}<{self._print(last + 1)}"
        return "≤".join(map(self._print, (index, last) if first == 1 else (first, index, last)))

    _print_Product = _print_Sum

    def _print_Limit(self, expr: Any) -> str:
        function, x, point, side = expr.args
        mark = "-" if side.name == "-" and point.is_finite else ""
        return f"lim_({self._print(x)}→{self._print(point)}{mark}) [{self._print(function)}]"

    def _print_Integral(self, expr: Any) -> str:
        text = self._operand(expr.function)
        for x, *ends in expr.limits:
            text = f"∫_({'..'.join(map(self._print, ends))}) {text} d{self._print(x)}"
        return text

    def _print_MatrixBase(self, expr: Any) -> str:
        return str(self._print(expr.tolist()))

    def _print_Expectation(self, expr: Any) -> str:
        return f"E[{self._print(expr.args[0])}]"

    def _print_Subs(self, expr: Any) -> str:
        pairs = zip(expr.variables, expr.point, strict=True)
        point = ", ".join(f"{self._print(x)} = {self._print(value)}" for x, value in pairs)
        return f"({self._print(expr.expr)} at {point})"

    def _print_Piecewise(self, expr: Any) -> str:
        cases = (
            self._print(value) + ("" if case == sp.true else f" if {self._print(case)}")
            for value, case in expr.args
        )
        return f"({', else '.join(cases)})"

    def _print_Relational(self, expr: Any) -> str:
        return f"{self._print(expr.lhs)} {RELATIONS[expr.rel_op]} {self._print(expr.rhs)}"

    def _print_AppliedPredicate(self, expr: Any) -> str:
        return f"{self._print(expr.arguments[0])} is {expr.function.name.replace('_', ' ')}"


def as_text(value: Any) -> str:
    """A long formula has its repeated parts named, if that halves it."""
    text, parts = _line(value), value if isinstance(value, list) else [value]
    plain = all(isinstance(part, sp.Expr) and not part.has(sp.Sum) for part in parts)
    if len(text) < _LONG or not plain:
        return text
    named, short = sp.cse(parts, sp.numbered_symbols("u", start=1), order="none")
    where = ", ".join(f"{name} = {_line(part)}" for name, part in named)
    brief = f"{_line(short if parts is value else short[0])}, where {where}"
    return brief if 2 * len(brief) < len(text) else text


def _line(value: Any) -> str:
    return str(_Board().doprint(value)).replace("**", "^").replace("*", " ")


class Names:
    """What a derivation has named so far. Later steps show a name in place of its sum."""

    def __init__(self) -> None:
        self.rules: list[Mapping[Any, Any]] = []

    def learn(self, name: str, value: Any) -> None:
        if not (name.isidentifier() and isinstance(value, sp.Expr)) or value.is_Matrix:
            return
        factor, core = self.put_in(value).as_independent(sp.Sum, as_Add=False)
        if not core.has(sp.Sum) or _has_free_index(core):
            return
        if core.is_Pow and core.exp == sp.S.Half and factor == 1:
            self.rules.append({core.base: sp.Symbol(name, positive=True) ** 2})
        else:
            self.rules.append({core: sp.Symbol(name) / factor})

    def put_in(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.put_in, value))
        for rule in self.rules if isinstance(value, sp.Basic) else ():
            value = value.xreplace(rule)
        return value


def _has_free_index(value: Any) -> bool:
    indices = {index for entry in value.atoms(sp.Indexed) for index in entry.indices}
    return bool(indices & value.free_symbols)
