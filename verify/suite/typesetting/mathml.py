"""The expressions of a derivation as MathML, which browsers draw with no script or web font."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any
from xml.dom import minidom

import sympy as sp
from sympy.printing.mathml import MathMLPresentationPrinter
from sympy.printing.pretty.pretty_symbology import greek_unicode

from verify.suite.board import RELATIONS, as_text
from verify.suite.typesetting.notation import typeset_text

Node = Any
_TALL = ("mfrac", "mtable", "munder", "munderover")
_FENCES = {"()": "round", "[]": "square", "||": "bars"}
_UNBROKEN = 24
"""Parentheses around fewer elements than this are kept on one line."""
_TIMES = "\N{INVISIBLE TIMES}"


def typeset_value(value: Any) -> str:
    """HTML for the value, as several <math> elements, since a line can break only between them.

    What the printer cannot handle is shown as text: typesetting must never change a verdict.
    """
    try:
        pieces = _pieces(_Printer()._print(value))
        return "<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces)
    except Exception:
        return f"<code>{html.escape(as_text(value))}</code>"


def typeset_words(text: str) -> str:
    return f'<span class="words">{typeset_text(text)}</span>'


def _pieces(node: Node) -> Iterator[str]:
    """Cuts before each sign and after each comma, except inside a fraction, script or table."""
    piece = ""
    for part in _flattened(node):
        sign = part.getAttribute("form") == "infix"
        if sign and piece:
            yield piece
            piece = ""
        piece += part.toxml()
        if part.getAttribute("separator"):
            yield piece
            piece = ""
    yield piece


def _flattened(node: Node) -> Iterator[Node]:
    if node.getAttribute("class") != "chain":
        yield node
        return
    for child in node.childNodes:
        yield from _flattened(child)


class _Document(minidom.Document):
    """SymPy writes entities into text that it does not escape. Here text is always escaped."""

    def createTextNode(self, data: str) -> minidom.Text:
        return super().createTextNode(html.unescape(data))


def _is_negative(term: Any) -> bool:
    first = term.args[0] if isinstance(term, sp.Mul) else term
    return _is_negative(first) if first is not term else bool(term.is_Number and term < 0)


def _factors(term: Any) -> list[Any]:
    """In the order of the text form. Nothing is multiplied out, so the step reads as it was put."""
    if not isinstance(term, sp.Mul):
        return [term]
    ordered = term.args if isinstance(term, sp.MatMul) else term.as_ordered_factors()
    return [part for factor in ordered for part in _factors(factor)]


def _is_table(rows: Any) -> bool:
    if not isinstance(rows, list) or len(rows) < 2 or {type(row) for row in rows} != {list}:
        return False
    flat = not any(isinstance(entry, list | tuple) for row in rows for entry in row)
    return flat and bool(rows[0]) and len({len(row) for row in rows}) == 1


class _Printer(MathMLPresentationPrinter):  # type: ignore[misc]
    """Adds what SymPy's printer lacks, and keeps the parentheses that it drops."""

    def __init__(self) -> None:
        super().__init__()
        self.dom = _Document()

    def _node(self, tag: str, *children: Node, **attributes: str) -> Node:
        node = self.dom.createElement(tag)
        for child in children:
            node.appendChild(self.dom.createTextNode(child) if isinstance(child, str) else child)
        for name, value in attributes.items():
            node.setAttribute(name.rstrip("_"), value)
        return node

    def _row(self, *children: Node) -> Node:
        return self._node("mrow", *children, class_="chain")

    def _sign(self, sign: str) -> Node:
        return self._node("mo", sign, form="infix")

    def _upright(self, name: str) -> Node:
        return self._node("mi", name, mathvariant="normal")

    def _fenced(self, pair: str, *children: Node, breakable: bool = False) -> Node:
        """Tall fences are drawn by the style sheet, as only a mathematical font can stretch."""
        left, right = (self._node("mo", s, stretchy="false", lspace="0", rspace="0") for s in pair)
        row = self._row(left, *children, right)
        long = breakable and (len(children) > 5 or row.getElementsByTagName("mtable"))
        tall = pair in _FENCES and not long and any(map(row.getElementsByTagName, _TALL))
        if tall:
            row.setAttribute("class", f"tall {_FENCES[pair]}")
        elif len(row.getElementsByTagName("*")) < _UNBROKEN:
            row.removeAttribute("class")
        return row

    def _listed(self, pair: str, nodes: Iterable[Node], *, breakable: bool = False) -> Node:
        parts = [part for n in nodes for part in (self._node("mo", ",", separator="true"), n)]
        return self._fenced(pair, *parts[1:], breakable=breakable)

    def _paren_comma_separated(self, *args: Any) -> Node:
        return self._listed("()", map(self._print, args))

    def _grouped(self, value: Any, needed: bool) -> Node:
        return self._fenced("()", self._print(value)) if needed else self._print(value)

    def _operand(self, value: Any) -> Node:
        """What a derivative, sum, limit or integral acts on."""
        return self._grouped(value, isinstance(value, sp.Add) or _is_negative(value))

    def _base(self, value: Any) -> Node:
        """What takes a superscript."""
        if isinstance(value, sp.Symbol | sp.MatrixSymbol):
            return self._grouped(value, bool(re.search(r"[\^²' ][^)\]]*$", value.name)))
        if isinstance(value, sp.Number):
            return self._grouped(value, not (value.is_Integer and value >= 0))
        closed = (sp.Indexed, sp.Abs, sp.MatrixBase, sp.NumberSymbol, sp.Identity)
        return self._grouped(value, not isinstance(value, closed) and not value.is_symbol)

    def emptyPrinter(self, value: Any) -> Node:
        raise NotImplementedError(type(value).__name__)

    _print_Basic = emptyPrinter

    def _print_str(self, text: str) -> Node:
        return minidom.parseString(f"<mtext>{typeset_words(text)}</mtext>").documentElement

    def _print_bool(self, value: Any) -> Node:
        return self._node("mtext", str(value).lower())

    _print_NoneType = _print_BooleanTrue = _print_BooleanFalse = _print_bool

    def _print_int(self, value: Any) -> Node:
        return self._print_Rational(sp.Integer(value))

    def _print_Fraction(self, value: Fraction) -> Node:
        return self._print_Rational(sp.Rational(value.numerator, value.denominator))

    def _print_Rational(self, value: Any) -> Node:
        size = self._node("mn", str(abs(value.p)))
        if value.q != 1:
            size = self._node("mfrac", size, self._node("mn", str(value.q)))
        return self._row(self._node("mo", "−", form="prefix"), size) if value < 0 else size

    def _print_NegativeInfinity(self, _: Any) -> Node:
        return self._row(self._node("mo", "−", form="prefix"), self._upright("∞"))

    def _print_Infinity(self, _: Any) -> Node:
        return self._upright("∞")

    def _print_list(self, items: Any) -> Node:
        if _is_table(items):
            return self._table(items)
        return self._listed("[]", map(self._print, items), breakable=True)

    def _print_tuple(self, items: Any) -> Node:
        return self._listed("()", map(self._print, items), breakable=True)

    def _print_set(self, items: Any) -> Node:
        ordered = sorted(items, key=sp.default_sort_key)
        return self._listed("{}", map(self._print, ordered), breakable=True)

    _print_Tuple, _print_frozenset = _print_tuple, _print_set

    def _print_dict(self, items: Mapping[Any, Any]) -> Node:
        pairs = (
            self._row(self._print(key), self._node("mo", ":", lspace="0"), self._print(value))
            for key, value in items.items()
        )
        return self._listed("{}", pairs, breakable=True)

    def _table(self, rows: list[list[Any]]) -> Node:
        cells = ([self._node("mtd", self._print(entry)) for entry in row] for row in rows)
        return self._fenced("[]", self._node("mtable", *(self._node("mtr", *row) for row in cells)))

    def _print_MatrixBase(self, matrix: Any) -> Node:
        return self._table(matrix.tolist())

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> Node:
        if re.fullmatch(r"[^\W\d_]bar", symbol.name):
            return self._node("mi", symbol.name[0] + "\N{COMBINING MACRON}")
        if indexed := re.fullmatch(r"([A-Za-zΑ-Ωα-ω]+)_?(\d+)", symbol.name):
            name, index = indexed.groups()
            return self._node("msub", self._print(sp.Symbol(name)), self._node("mn", index))
        head, _, script = symbol.name.partition("_")
        if (head in greek_unicode or (len(head) == 1 and head.isalpha())) and (
            script.isalnum() or not script
        ):
            return super()._print_Symbol(symbol)
        return self._print_str(re.sub(r"(?<=[\w)])\*(?=[\w(])", "·", symbol.name))

    _print_MatrixSymbol = _print_RandomSymbol = _print_Dummy = _print_Symbol

    def _print_Identity(self, _: Any) -> Node:
        return self._node("mi", "I")

    def _print_ZeroMatrix(self, _: Any) -> Node:
        return self._node("mn", "0")

    def _print_Exp1(self, _: Any) -> Node:
        return self._upright("e")

    def _print_Add(self, expr: Any, order: Any = None) -> Node:
        terms = list(expr.args if isinstance(expr, sp.MatAdd) else self._as_ordered_terms(expr))
        first = next((at for at, term in enumerate(terms) if not _is_negative(term)), 0)
        terms.insert(0, terms.pop(first))  # b - a, not -a + b
        parts = [self._print(terms[0])]
        for term in terms[1:]:
            negative, size = self._signed(term)
            parts += [self._sign("−" if negative else "+"), size]
        return self._row(*parts)

    def _print_Mul(self, expr: Any) -> Node:
        negative, size = self._signed(expr)
        return self._row(self._node("mo", "−", form="prefix"), size) if negative else size

    _print_MatAdd, _print_MatMul = _print_Add, _print_Mul

    def _signed(self, term: Any) -> tuple[bool, Node]:
        """Whether a minus sign goes first, and the product that follows it."""
        above, below, matrices, negative = [], [], [], False
        for factor in _factors(term):
            if factor.is_Number and factor < 0:
                negative, factor = not negative, -factor
            if factor.is_Rational:
                above += [sp.Integer(factor.p)] * (factor.p != 1)
                below += [sp.Integer(factor.q)] * (factor.q != 1)
            elif factor.is_Matrix:
                matrices.append(factor)
            elif factor.is_Pow and factor.exp.is_Rational and factor.exp < 0:
                power = sp.Pow(factor.base, -factor.exp, evaluate=False)
                below.append(factor.base if factor.exp == -1 else power)
            else:
                above.append(factor)
        if not below:
            return negative, self._product(above + matrices)
        ratio = self._node("mfrac", *(self._product(f, alone=True) for f in (above, below)))
        if matrices:
            ratio = self._row(ratio, self._node("mo", _TIMES), self._product(matrices))
        return negative, ratio

    def _product(self, factors: list[Any], *, alone: bool = False) -> Node:
        if alone and len(factors) == 1:
            return self._print(factors[0])
        parts, after_word = [], False
        for place, factor in enumerate(factors, 1):
            # An operator would seem to act on the factors after it too.
            operator = isinstance(factor, sp.Derivative | sp.Sum | sp.Product | sp.Limit)
            reaches = operator and place < len(factors)
            node = self._grouped(factor, reaches or isinstance(factor, sp.Add | sp.Mul))
            lead = factor.base if factor.is_Pow and factor.exp != sp.S.Half else factor
            dot = lead.is_Number or after_word  # penalty · (a + b) is not a call
            parts += [self._node("mo", "·" if dot else _TIMES, rspace="0.12em"), node]
            after_word = (
                node.tagName == "mtext" and factor.name.isidentifier() and factor.name != "eps"
            )
        return self._row(*parts[1:]) if parts else self._node("mn", "1")

    def _print_Pow(self, power: Any) -> Node:
        if power.exp.is_Rational and power.exp < 0:
            return self._print_Mul(power)
        if power.exp == sp.S.Half:
            radicand = self._node("mrow", self._print(power.base), class_="radicand")
            return self._row(self._node("mo", "√", lspace="0", rspace="0"), radicand)
        return self._print_MatPow(power)

    def _print_MatPow(self, power: Any) -> Node:
        base, exponent = self._base(power.base), self._print(power.exp)
        if base.tagName == "msub":
            return self._node("msubsup", *base.childNodes, exponent)
        return self._node("msup", base, exponent)

    _print_Inverse = _print_MatPow

    def _print_Transpose(self, expr: Any) -> Node:
        return self._row(self._base(expr.arg), self._upright("′"))

    def _print_exp(self, expr: Any) -> Node:
        exponent = self._print(expr.exp)
        if len(as_text(expr.exp)) > 12 or re.search("<m(frac|sup)", exponent.toxml()):
            return self._row(self._upright("exp"), self._fenced("()", exponent))
        return self._node("msup", self._upright("e"), exponent)

    def _print_Function(self, call: Any) -> Node:
        name = call.func.__name__
        if isinstance(call, sp.core.function.AppliedUndef):
            head = self._print(sp.Symbol(name))
        else:
            head = self._upright(name.lower() if isinstance(call, sp.Max | sp.Min) else name)
        return self._row(head, self._paren_comma_separated(*call.args))

    _print_Max = _print_Min = _print_Function

    def _print_Abs(self, expr: Any, exp: Any = None) -> Node:
        return self._fenced("||", self._print(expr.args[0]))

    def _print_Trace(self, expr: Any) -> Node:
        return self._row(self._upright("tr"), self._paren_comma_separated(expr.arg))

    def _print_Determinant(self, expr: Any) -> Node:
        return self._row(self._upright("det"), self._paren_comma_separated(expr.arg))

    def _scripted(self, base: Node, *indices: Any) -> Node:
        comma = not all(len(str(index)) == 1 for index in indices)
        parts = [p for i in indices for p in (self._node("mo", "," * comma), self._print(i))]
        return self._node("msub", base, self._node("mrow", *parts[1:]))

    def _print_Indexed(self, entry: Any) -> Node:
        return self._scripted(self._print(entry.base.label), *entry.indices)

    def _print_MatrixElement(self, entry: Any) -> Node:
        return self._scripted(self._base(entry.parent), entry.i, entry.j)

    def _print_KroneckerDelta(self, delta: Any) -> Node:
        return self._fenced("[]", self._equation(delta.args[0], "=", self._print(delta.args[1])))

    def _print_HadamardProduct(self, expr: Any) -> Node:
        parts = [p for a in expr.args for p in (self._sign("⊙"), self._grouped(a, a.is_Add))]
        return self._fenced("()", *parts[1:])

    def _print_Piecewise(self, expr: Any) -> Node:
        return self._table(
            [[value, "else" if case == sp.true else case] for value, case in expr.args]
        )

    def _print_Relational(self, expr: Any) -> Node:
        return self._equation(expr.lhs, RELATIONS[expr.rel_op], self._print(expr.rhs))

    def _print_OneMatrix(self, _: Any) -> Node:
        return self._node("mn", "1")

    def _print_DiagMatrix(self, expr: Any) -> Node:
        return self._row(self._upright("diag"), self._paren_comma_separated(expr.args[0]))

    def _print_ElementwiseApplyFunction(self, expr: Any) -> Node:
        (x,), body = expr.function.variables, expr.function.expr
        if body.args == (x,):
            head = self._print(sp.Symbol(body.func.__name__))
        else:
            head = self._fenced("()", self._print(body.xreplace({x: sp.Symbol("·")})))
        return self._row(head, self._paren_comma_separated(expr.expr))

    def _print_Expectation(self, expr: Any) -> Node:
        return self._row(self._upright("E"), self._listed("[]", map(self._print, expr.args)))

    def _print_Derivative(self, expr: Any) -> Node:
        def raised(node: Node, order: Any) -> Node:
            return node if order == 1 else self._node("msup", node, self._print(order))

        steps = [
            self._row(self._upright("∂"), raised(self._base(x), order))
            for x, order in reversed(expr.variable_count)
        ]
        top = raised(self._upright("∂"), expr.derivative_count)
        operator = self._node("mfrac", top, self._row(*steps))
        return self._row(operator, self._fenced("[]", self._print(expr.expr)))

    def _equation(self, left: Any, sign: str, right: Node) -> Node:
        return self._row(self._print(left), self._node("mo", sign, stretchy="false"), right)

    def _print_Subs(self, expr: Any) -> Node:
        pairs = zip(expr.variables, expr.point, strict=True)
        point = self._listed("  ", (self._equation(x, "=", self._print(at)) for x, at in pairs))
        return self._node("msub", self._fenced("()", self._print(expr.expr)), point)

    def _print_Limit(self, limit: Any) -> Node:
        function, x, point, side = limit.args
        goal = self._print(point)
        if point.is_finite and len(side.name) == 1:
            goal = self._node("msup", goal, self._node("mo", side.name.replace("-", "−")))
        sign = self._node("munder", self._upright("lim"), self._equation(x, "→", goal))
        return self._row(sign, self._node("mspace", width="0.2em"), self._operand(function))

    def _print_Sum(self, total: Any) -> Node:
        signs = (
            self._node(
                "munderover",
                self._node(
                    "mo", "∑∏"[isinstance(total, sp.Product)], largeop="false", mathsize="140%"
                ),
                self._equation(index, "=", self._print(first)),
                self._print(last),
            )
            for index, first, last in reversed(total.limits)
        )
        return self._row(*signs, self._operand(total.function))

    _print_Product = _print_Sum

    def _print_Integral(self, integral: Any) -> Node:
        node = self._operand(integral.function)
        for x, *ends in integral.limits:
            sign = self._node("mo", "∫", largeop="false", mathsize="190%")
            if ends:
                sign = self._node("msubsup", sign, *map(self._print, ends))
            gap = self._node("mspace", width="0.2em")
            node = self._row(sign, node, gap, self._upright("d"), self._print(x))
        return node
