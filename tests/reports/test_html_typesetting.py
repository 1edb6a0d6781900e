"""What is typeset must mean what was proved."""

import cmath
import html
import re
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy as sp
from sympy.stats import Expectation
from sympy.stats.rv import RandomSymbol

pytest.importorskip("jinja2")
pytest.importorskip("matplotlib")

from verify.suite import catalog
from verify.suite.steps import _formula
from verify.suite.typesetting.formulas import Formula
from verify.suite.typesetting.mathml import typeset_value
from verify.suite.typesetting.notation import typeset_text

a, b, c, n = sp.symbols("a b c n")
A, B = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, n)
LAYOUTS = {
    "mfrac": "({} over {})",
    "msup": "{}^({})",
    "msub": "{}_({})",
    "msubsup": "{}_({})^({})",
    "munder": "{}_({})",
    "munderover": "{}_({})^({})",
}


def spelled(node):
    """One line. A base gets no parentheses of its own, so one that the printer lost shows."""
    if node.tag in ("mi", "mn", "mo", "mtext"):
        return "".join(node.itertext()).replace("\N{INVISIBLE TIMES}", "·")
    parts = [spelled(child) for child in node]
    if node.tag == "mfrac":
        parts = [f"({part})" for part in parts]
    if node.tag in LAYOUTS:
        return LAYOUTS[node.tag].format(*parts)
    line = {"mtable": ";", "mtr": "&"}.get(node.tag, "").join(parts)
    return f"({line})" if node.get("class") == "radicand" else line


def read(value):
    return spelled(ElementTree.fromstring(f"<p>{typeset_value(value).replace('<wbr>', '')}</p>"))


def held(kind, *args):
    return kind(*args, evaluate=False)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((A * B).T, "B′·A′"),
        (sp.Transpose(A * B), "(A·B)′"),
        (sp.Inverse(A.T * A), "(A′·A)^(−1)"),
        (sp.Inverse(A.T), "(A′)^(−1)"),
        (sp.MatMul(2 / n, A, B - A), "((2) over (n))·A·(B−A)"),
        (sp.MatAdd(A, sp.MatMul(-1, A + B)), "A−(A+B)"),
        (held(sp.Add, a, held(sp.Mul, -1, b + c)), "a−(b+c)"),
        (held(sp.Mul, 2, 3), "2·3"),
        (held(sp.Pow, -2, a), "(−2)^(a)"),
        ((a**b) ** c, "(a^(b))^(c)"),
        (sp.Symbol("w1") ** 2, "w_(1)^(2)"),
        (sp.Derivative(a * b, a, 2), "((∂^(2)) over (∂a^(2)))[a·b]"),
        (sp.Sum(a + b, (a, 1, n)), "∑_(a=1)^(n)(a+b)"),
        (sp.Limit(a + b, a, 0, "-"), "lim_(a→0^(−))(a+b)"),
        (sp.Integral(a + b, (a, 0, sp.oo)), "∫_(0)^(∞)(a+b)da"),
        (Expectation(RandomSymbol(a) ** 2), "E[a^(2)]"),
        (sp.Matrix([[1, a], [b, -2]]), "[1&a;b&−2]"),
        ([[1], [2, 3]], "[[1],[2,3]]"),
        ({(0, 1): Fraction(-1, 2)}, "{(0,1):−((1) over (2))}"),
        (sp.Symbol("<b>&lt;"), "<b>&lt;"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_notation(value, expected):
    assert read(value) == expected


def test_an_unknown_value_is_shown_as_text():
    assert (
        typeset_value(type("Odd", (), {"__str__": lambda _: "<i>"})()) == "<code>&lt;i&gt;</code>"
    )


@pytest.fixture(scope="module")
def shown_values():
    found = []
    for entry in catalog.entries().values():
        for step in (getattr(entry, "derivation", None) or tuple)():
            _formula(step, lambda value, id=entry.id: found.append((id, value)) or "", str)
    return found


def test_every_step_of_the_specification_is_mathml(shown_values):
    assert [id for id, value in shown_values if not typeset_value(value).startswith("<math")] == []


def test_abbreviations_expand_to_the_value(shown_values):
    shortened = 0
    for id, value in shown_values:
        formula = Formula()
        short = formula.abbreviated(value)
        if formula.parts:
            shortened += 1
            for brief, full in zip(sp.flatten([short]), sp.flatten([value]), strict=True):
                for _ in formula.parts:
                    brief = sp.sympify(brief).xreplace(formula.parts)
                assert brief == full, id
    assert shortened


def is_elementary(value):
    kinds = (sp.Add, sp.Mul, sp.Pow, sp.exp, sp.log, sp.Symbol, sp.Rational)
    parts = sp.preorder_traversal(value)
    return isinstance(value, sp.Expr) and all(isinstance(part, kinds) for part in parts)


def test_typeset_arithmetic_reads_back_to_the_same_number(shown_values):
    """Every elementary expression in the specification, at a random point."""
    random = np.random.default_rng(0)
    parts = dict.fromkeys(
        part
        for _, value in shown_values
        if isinstance(value, sp.Basic)
        for part in sp.preorder_traversal(value)
        if isinstance(part, sp.Expr) and part.args and is_elementary(part)
    )
    assert len(parts) > 500
    for part in parts:
        point = {s: random.uniform(0.2, 0.9) for s in sorted(part.free_symbols, key=str)}
        numbers = {read(symbol): f"({number!r})" for symbol, number in point.items()}
        words = {"exp": "exp", "log": "log", "e^": "e**", " over ": "/", "√": "sqrt"}
        table = numbers | words | {"^": "**", "·": "*", "−": "-"}
        if "e" in numbers and part.has(sp.exp):
            continue  # only the slant tells the two apart
        pattern = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
        table |= {"e^": numbers["e"] + "**"} if "e" in numbers else {}
        source = re.sub(pattern, lambda match, table=table: table[match[0]], read(part))
        true = complex(part.xreplace({s: sp.Float(number) for s, number in point.items()}))
        # Both sides round, and a misplaced sign or parenthesis changes the leading digits.
        assert eval(source, dict(vars(cmath))) == pytest.approx(true, rel=1e-8, abs=1e-12), part


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(X'X)^-1 X'y", "(X′X)<sup>−1</sup> X′y"),
        ("s_(t-1) and p_data", "s<sub>t-1</sub> and p<sub>data</sub>"),
        ("u^k/k! - 10^80", "u<sup>k</sup>/k! − 10<sup>80</sup>"),
        ("norm(f(x) - y)²", "‖f(x) − y‖²"),
        ("Newton's step, the factors' sum, f''", "Newton’s step, the factors’ sum, f″"),
        ("E[ss'] and act'(z)", "E[ss′] and act′(z)"),
        ("log_softmax is off by 1e-9", "log_softmax is off by 1e-9"),
        ("`a_b` keeps steps", "<code>a_b</code> keeps steps"),
        ("norm(unclosed <b>", "norm(unclosed &lt;b&gt;"),
    ],
)
def test_plain_text(text, expected):
    assert re.sub("</?var>", "", typeset_text(text)) == expected


def test_variables_are_slanted_and_words_are_not():
    assert re.findall("<var>(.*?)</", typeset_text("If a row of Xw is a, PCA is.")) == ["Xw", "a"]


def test_no_statement_loses_a_letter_or_digit():
    def letters(text):
        return re.sub(r"norm\(|sqrt\(|eps|theta|Lambda|[εθΛ]|[\W_]", "", text)

    for entry in catalog.entries().values():
        for text in (value for value in vars(entry).values() if isinstance(value, str)):
            plain = html.unescape(re.sub("<.*?>", "", str(typeset_text(text))))
            assert letters(plain) == letters(text), entry.id
