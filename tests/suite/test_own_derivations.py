"""Users' own claims and gradients: from a file, in a test, and in one call."""

import doctest
import json
import math
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from click.testing import CliRunner

import spec
import verify
from verify.cli import main

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/derivation.py"
HEAD = "import sympy as sp\nimport verify\nfrom spec import *\nx = sp.Symbol('x', real=True)\n"
x, y = sp.symbols("x y", real=True)


def dlverify(*args):
    environment = {"COLUMNS": "200", "HYPOTHESIS_STORAGE_DIRECTORY": None}
    return CliRunner().invoke(main, list(map(str, args)), env=environment, catch_exceptions=False)


@pytest.fixture
def written(tmp_path):
    def write(body):
        (tmp_path / "mine.py").write_text(HEAD + textwrap.dedent(body), encoding="utf-8")
        return tmp_path / "mine.py"

    return write


def test_the_manual_walks_through_the_example(tmp_path):
    page, source = (ROOT / "docs/derivations.md").read_text("utf-8"), EXAMPLE.read_text("utf-8")
    assert source.partition("\n\n")[2] in page
    transcript = re.search(r"\$ dlverify run examples/derivation.py\n(.*?)```", page, re.DOTALL)[1]
    result = dlverify("run", EXAMPLE)
    assert result.exit_code == 1
    assert doctest.OutputChecker().check_output(transcript, result.stdout, doctest.ELLIPSIS)
    repair = re.search(r"by adding `(given=.*?)`", page)[1]
    (tmp_path / "repaired.py").write_text(source.replace("- y[k])", f"- y[k], {repair})"), "utf-8")
    verify.assert_holds(tmp_path / "repaired.py")


def test_a_file_gets_the_same_reports(written, tmp_path):
    pytest.importorskip("jinja2")
    path = written("""
        mine = Lemma("mine.lemma", "Squares are not <b>negative.")

        @claim("units.abs", "Mine, under an id of the catalog.")
        def cancel():
            yield Equal("Cancel.", (x**2 - 1) / (x - 1), x + 1, lemma=mine)

        @verify.numerical_check("mine.lemma")
        def squares():
            verify.expect((-3) ** 2 >= 0, "a square")

        @pitfall("slip", "Roots undo squares.", "Only for x ≥ 0.")
        def slip():
            yield Refute(Equal("", sp.sqrt(x**2), x))
    """)
    result = dlverify("run", path, "--json", tmp_path / "a.json", "--html", tmp_path / "a.html")
    assert (result.exit_code, "units.abs assumes that x - 1 ≠ 0." in result.stdout) == (0, True)
    report = json.loads((tmp_path / "a.json").read_text("utf-8"))
    (claim,), (pitfall,), (lemma,) = report["claims"], report["pitfalls"], report["lemmas"]
    assert (claim["status"], claim["chapter"], claim["checks"]) == ("proved", None, [])
    assert (pitfall["status"], lemma["status"]) == ("refuted", "tested")
    assert pitfall["steps"][0]["counterexample"].startswith("at x = -1,")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert ("Your claims" in page, "<b>negative" in page) == (True, False)
    assert "assuming: x - 1 ≠ 0" in dlverify("show", path).stdout


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("yield Equal('', sp.Function('f')(x), x)", "every f"),
        ("yield Equal('', x + x * x, x * (1 + x)); yield x > 0", "not a step"),
        ("return", "must yield"),
        ("yield Let('', 'y', x)", "asserts anything"),
        ("yield Equal('', x + x * x, x * (1 + x), lemma=Lemma('mine.l', ''))", "no check"),
        ("while True: pass\n    yield", "stopped after 0.5 s"),
    ],
)
def test_what_is_not_proved_fails_the_run_and_the_assertion(body, said, written):
    path = written(f"@claim('mine', 'It holds.')\ndef mine():\n    {body}\n")
    result = dlverify("run", path, "--timeout", 0.5)
    assert (result.exit_code, said in result.stdout) == (1, True)
    with pytest.raises(AssertionError, match=said):
        verify.assert_holds(path, timeout=0.5)


TWO = "@claim('{}', '')\ndef {}():\n    yield Equal('', x + x * x, x * (1 + x))\n"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("", "has no claims"),
        ("def (", "SyntaxError"),
        ("1 / 0", "line 5: ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        (TWO.format("a", "f") + TWO.format("b", "f"), "defines f twice"),
        (TWO.format("a", "f") + TWO.format("a", "g"), "Two claims have the id a"),
        (TWO.format("a", "f") + "c = verify.numerical_check('b')(print)", "no claim has that id"),
        ("c = Claim('a', '', hypotheses=(x > 0,))", "a step's `given`"),
    ],
)
def test_a_file_that_cannot_be_verified_exits_with_2(body, said, written):
    result = dlverify("run", written(body))
    assert (result.exit_code, said in result.stderr) == (2, True)


def test_single_steps_can_be_asserted():
    verify.assert_holds(spec.AtMost("", 2 * x * y, x**2 + y**2))
    with pytest.raises(AssertionError, match="at x = 0; y = 0"):
        verify.assert_holds(spec.Below("", 2 * x * y, x**2 + y**2))
    for nothing in ((), (True,), ("no/such/file.py",)):
        with pytest.raises(verify.UsageError):
            verify.assert_holds(*nothing)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    weights = np.exp(z - z.max())
    return weights / weights.sum()


def cross_entropy(z, y):
    return -np.sum(y * np.log(softmax(z)))


def looped(z, y):
    gradient = np.zeros_like(z)
    for k in range(len(z)):
        gradient[k] += y[k]
    return gradient


def through_a_view(z):
    gradient = 2 * z
    column = gradient[:, None]
    column += 1
    return gradient


LAYER = {"shapes": {"W": "d h", "X": "m d", "v": "h"}}
ONE_HOT = {"given": lambda z, y: (y.sum() == 1, y >= 0)}


@pytest.mark.parametrize(
    ("loss", "gradient", "options", "status"),
    [
        (cross_entropy, lambda z, y: softmax(z) - y, ONE_HOT, "proved"),
        (cross_entropy, lambda z, y: softmax(z) - y, {}, "failed"),
        (cross_entropy, lambda z, y: -np.log(softmax(z)), {"wrt": "y"}, "proved"),
        (lambda z: np.logaddexp(0, z), sigmoid, {}, "proved"),
        (
            lambda W, X, v: np.sum(np.maximum(0, X @ W) @ v),
            lambda W, X, v: X.T @ ((X @ W > 0) * v),
            LAYER,
            "proved",
        ),
        (
            lambda W, X, v: np.sum(np.maximum(0, X @ W) @ v),
            lambda W, X, v: X.T @ ((X @ W > 1) * v),
            LAYER,
            "failed",
        ),
        (lambda z, y: z @ y, looped, {}, "proved-at-size"),
        (lambda z: z.max(), lambda z: 0 * z, {}, "failed"),
        (lambda z: z @ z, lambda z: 2 * z * (1 + 1e-11), {}, "failed"),
        (lambda z: z @ z, lambda z: 2 * z.sum(), {}, "failed"),
        (lambda z: z @ z, through_a_view, {}, "failed"),
        (lambda z: z * z / math.sqrt(2), lambda z: math.sqrt(2) * z, {}, "tested"),
        (lambda z: math.log(1 + math.exp(z)), sigmoid, {}, "tested"),
        (lambda z: z * z if z > 0 else 0.0, lambda z: 2 * z, {}, "failed"),
        (lambda z: math.exp(z), lambda z: math.exp(z) if z < 0 else math.nan, {}, "failed"),
        (lambda z: math.floor(z), lambda z: 0.0, {}, "undecided"),
    ],
)
def test_a_gradient_as_code(loss, gradient, options, status):
    report = verify.check_gradient(loss, gradient, **options)
    assert (report.status, bool(report)) == (status, status not in ("failed", "undecided"))


def test_a_wrong_gradient_gets_its_smallest_counterexample_and_the_right_one():
    report = verify.check_gradient(cross_entropy, lambda z, y: y - softmax(z), **ONE_HOT)
    assert report.counterexample == {"z": [0, 0], "y": [1, 0]}
    assert (report.true, report.claimed) == (-sp.S.Half, sp.S.Half)
    assert "∂L/∂z_i = exp(z_i)/Σ_(j<n)[exp(z_j)] - y_i" in str(report)
    n = sp.Symbol("n", integer=True, positive=True)
    A, w = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("w", n, 1)
    assert verify.check_gradient(w.T * A * w, 2 * A * w, w).right_gradient == A * w + A.T * w
    assert verify.check_gradient(w.T * A * w, 2 * A * w, w, given=sp.Q.symmetric(A))
    assert "∂L/∂A_ik = (A^-1)_ki" in str(verify.check_gradient(sp.log(sp.Determinant(A)), A.I, A))
    a, b = sp.symbols("a b")
    assert verify.check_gradient(0.5 * a**2 * abs(b), [a * abs(b), a**2 * sp.sign(b) / 2], [a, b])


@pytest.mark.parametrize(
    ("args", "options", "said"),
    [
        ((x * y, y), {}, "`wrt`"),
        ((x * y, y, x + 1), {}, "Cannot differentiate"),
        ((x**2, lambda x: 2 * x), {}, "both"),
        (("x**2", "2*x", x), {}, "Expected a SymPy"),
        ((sp.Matrix([x, y]), 1, x), {}, "one number"),
        ((cross_entropy, looped, "zz"), {}, "Did you mean z"),
        ((cross_entropy, looped), {"shapes": {"z": "n"}}, "lacks y"),
        ((cross_entropy, looped), {"shapes": {"z": "n", "y": "m"}}, "cannot run"),
        ((sigmoid, sigmoid), {"shapes": {"z": "n"}}, "one number"),
        ((x**2, 2 * x), {"timeout": 0}, "timeout"),
    ],
)
def test_a_wrong_call_says_why(args, options, said):
    with pytest.raises(verify.UsageError, match=said):
        verify.check_gradient(*args, **options)
