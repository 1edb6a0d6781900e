"""Steps of a derivation as a person reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from spec.steps import AtMost, Below, Comparison, Derived, Equal, Every, Let, Refute, Step

_LONG = 300
_SIGNS: dict[type, str] = {Equal: " = ", AtMost: " ≤ ", Below: " < "}
_OPPOSITES: dict[type, str] = {Equal: " ≠ ", AtMost: " > ", Below: " ≥ "}


@dataclass(frozen=True)
class ShownStep:
    reason: str
    text: str
    holds: bool | None
    definition: bool
    lemma: str | None
    mathml: str | None = None


class _Textbook(StrPrinter):  # type: ignore[misc]
    """One line, in the notation of the statements: ' for transpose and ^ for powers."""

    def _print_list(self, expr: Any) -> str:
        return f"[{', '.join(map(self._print, expr))}]"  # SymPy's own fails on a Fraction

    def _print_tuple(self, expr: Any) -> str:
        return f"({', '.join(map(self._print, expr))}{',' * (len(expr) == 1)})"

    def _print_Transpose(self, expr: Any) -> str:
        return f"{self.parenthesize(expr.arg, PRECEDENCE['Pow'])}'"

    def _print_Inverse(self, expr: Any) -> str:
        return f"{self.parenthesize(expr.arg, PRECEDENCE['Pow'])}^-1"

    def _print_Derivative(self, expr: Any) -> str:
        orders = (f"∂/∂{self._print(x)} " * n for x, n in expr.variable_count if n.is_Integer)
        return f"{''.join(orders)}[{self._print(expr.expr)}]"

    def _print_MatrixBase(self, expr: Any) -> str:
        return str(self._print(expr.tolist()))

    def _print_Expectation(self, expr: Any) -> str:
        return f"E[{self._print(expr.args[0])}]"

    def _print_Subs(self, expr: Any) -> str:
        pairs = zip(expr.variables, expr.point, strict=True)
        point = ", ".join(f"{self._print(x)} = {self._print(value)}" for x, value in pairs)
        return f"({self._print(expr.expr)} at {point})"


def as_text(value: Any) -> str:
    """A long formula has its repeated parts named, if that halves it."""
    text, parts = _line(value), value if isinstance(value, list) else [value]
    if len(text) < _LONG or not all(isinstance(part, sp.Expr) for part in parts):
        return text
    named, short = sp.cse(parts, sp.numbered_symbols("u", start=1), order="none")
    where = ", ".join(f"{name} = {_line(part)}" for name, part in named)
    brief = f"{_line(short if parts is value else short[0])}, where {where}"
    return brief if 2 * len(brief) < len(text) else text


def _line(value: Any) -> str:
    return str(_Textbook().doprint(value)).replace("**", "^").replace("*", " ")


def shown(step: Step, holds: bool | None, *, typeset: bool = False) -> ShownStep:
    lemma = getattr(step, "lemma", None)
    text = _formula(step, as_text, str)
    mathml = _typeset(step) if typeset else None
    return ShownStep(_reason(step), text, holds, isinstance(step, Let), lemma and lemma.id, mathml)


def _typeset(step: Step) -> str:
    from verify.reports.html import formulas, mathml  # needs the extra

    formula = formulas.Formula()
    return _formula(step, formula.value, mathml.typeset_words) + formula.where()


def _reason(step: Step) -> str:
    if isinstance(step, Refute):
        return f"Tempting, but false: {_reason(step.tempting)}"
    if isinstance(step, Every):
        return f"{step.reason} ({len(tuple(step.cases))} cases; the last is shown)"
    return step.reason


def _formula(step: Step, math: Callable[[Any], str], word: Callable[[str], str]) -> str:
    match step:
        case Let():
            return word(f"{step.name} = ") + math(step.value)
        case Derived():
            return word(f"{step.name} = ") + math(step.stated)
        case Every():
            return "".join(_formula(case, math, word) for case in tuple(step.cases)[-1:])
        case Refute(tempting=Derived() as wrong):
            return (
                word(f"{wrong.name} = ") + math(wrong.found) + word(", not ") + math(wrong.stated)
            )
        case Refute(tempting=Comparison() as wrong):
            return math(wrong.left) + word(_OPPOSITES[type(wrong)]) + math(wrong.right)
        case Refute():
            return word("not ") + _formula(step.tempting, math, word)
    return math(step.left) + word(_SIGNS[type(step)]) + math(step.right)
