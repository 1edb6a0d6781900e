"""`--formula`: reading the text, the oracle behind it, and the verdicts that it gives."""

import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from click.testing import CliRunner

import verify
from verify.cli import main
from verify.formulas import evaluation, operation_for, parsing
from verify.oracle.arithmetics import FLOATS, Floats
from verify.oracle.duals import derivative
from verify.oracle.elementary import ELEMENTARY
from verify.oracle.intervals import INTERVALS, Interval

MISH = "x*tanh(log(1+exp(x)))"
x = sp.Symbol("x", real=True)


def sigmoid(u):
    return 1 / (1 + sp.exp(-u))


# What SymPy, which shares no code with the parser, does not know under these names.
MEANINGS = {
    "x": x,
    "e": sp.E,
    "expm1": lambda u: sp.exp(u) - 1,
    "log1p": lambda u: sp.log(1 + u),
    "log2": lambda u: sp.log(u, 2),
    "log10": lambda u: sp.log(u, 10),
    "exp2": lambda u: 2**u,
    "rsqrt": lambda u: 1 / sp.sqrt(u),
    "cbrt": lambda u: sp.Piecewise((-sp.cbrt(-u), u < 0), (sp.cbrt(u), True)),
    "square": lambda u: u**2,
    "relu": lambda u: sp.Max(u, 0),
    "clip": lambda u, low, high: sp.Min(sp.Max(u, low), high),
    "sigmoid": sigmoid,
    "log_sigmoid": lambda u: sp.log(sigmoid(u)),
    "logit": lambda u: sp.log(u / (1 - u)),
    "softplus": lambda u: sp.log(1 + sp.exp(u)),
    "log_cosh": lambda u: sp.log(sp.cosh(u)),
    "logaddexp": lambda a, b: sp.log(sp.exp(a) + sp.exp(b)),
    "where": lambda test, a, b: sp.Piecewise((a, test), (b, True)),
}
SEVERAL = ("max", "min", "clip", "pow", "logaddexp", "where", "Piecewise")
SPECIAL = ("lgamma", "digamma", "erfinv")  # in test_special_functions.py
FORMULAS = [f"{name}(x/3)" for name in parsing.FUNCTIONS if name not in SEVERAL + SPECIAL] + [
    MISH,
    "max(x, 0.01*x, -2)",
    "min(x, 1, x^2)",
    "clip(0.2*x + 0.5, 0, 1)",
    "pow(x, 1.7) + x^x",
    "logaddexp(x, 2*x)",
    "where((x > -1) & (x < 2), x^3, -x^2)",
    "Piecewise((x, (x < -1) | (x >= 2)), (e^x, ~(x < 0)))",
    "x^-3 + 2^-x*pi",
    "(exp(x) - 1)/x",
    "1 - exp(-x)",
    "exp(x)/(1 + exp(x))",
    "x/(exp(-x) + 1)",
    "x*(1 + erf(x))",
    "erf(x) - 1",
    "1 - tanh(x)",
    "tanh(x) + 1",
    "log(1 - sigmoid(x))",
    "log(cosh(x))",
    "x - tanh(x)",
    "sqrt(x*x + 1) - 1",
    "x^2.5 - x^7",
]
POINTS = np.outer([1, -1], [3e-30, 1e-9, 0.013, 0.7, 1.9, 2.8, 7.5, 41, 230]).ravel()


def by_mpmath(expression):
    """NaN where it is not real. 400 digits outlast every cancellation at these points."""
    function, found = sp.lambdify(x, expression, "mpmath"), []
    with mpmath.workdps(2700 if expression.has(sp.erf) else 400):
        for point in POINTS:
            value = function(mpmath.mpf(point))
            found.append(np.nan if value is None or mpmath.im(value) else float(mpmath.re(value)))
    return np.array(found)


@pytest.mark.parametrize("text", FORMULAS)
def test_value_domain_and_derivatives_agree_with_sympy_and_mpmath(text):
    expression, root = sp.sympify(text, MEANINGS, rational=True), parsing.parse(text)
    defined = ~np.isnan(by_mpmath(expression))
    assert np.array_equal(operation_for(text).defined(POINTS), defined)
    formula = root
    for _ in range(3):
        true, points = by_mpmath(expression)[defined], POINTS[defined]
        exact = evaluation.values(evaluation.with_early_exit(formula, root), points, 0, 0)
        np.testing.assert_allclose(exact, true, rtol=2.0**-51, atol=1e-300)
        enclosure = formula(INTERVALS, Interval(points, points))
        assert not ((true < enclosure.low) | (true > enclosure.high)).any()
        expression = expression.diff(x).replace(sp.DiracDelta, lambda *_: 0)
        formula = derivative(formula)


class Symbols(Floats):
    pi = sp.pi

    def apply(self, name, u):
        return (MEANINGS.get(name) or getattr(sp, name))(u)

    def where(self, condition, a, b):
        return a if condition else b


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "softplus", "log_cosh"])
@pytest.mark.parametrize("sign", [1, -1])
def test_sympy_proves_the_stable_slopes(name, sign):
    m, t = Symbols(), sp.Symbol("t", positive=True)
    value = m.apply(name, sign * t)
    difference = ELEMENTARY[name].slope(m, sign * t, value) - sign * value.diff(t)
    assert sp.simplify(difference.rewrite(sp.exp)) == 0


def test_the_slope_of_a_slope_that_is_zero_is_kept():
    curvature = derivative(derivative(parsing.parse("exp((x - 1)^2)")))
    assert evaluation.values(curvature, np.ones(1), 0, 0) == 2


def test_powers_keep_their_domain_and_their_slope_at_zero():
    points = np.array([-1.0, 0, 4])
    for text in ("x^0.3", "x^1.5", "x^600.5", "x + sqrt(x)^0"):
        assert operation_for(text).defined(points).tolist() == [False, True, True], text
    assert operation_for("relu(x)^1.5").gradient(FLOATS, 1, points).tolist() == [0, 0, 3]


def test_the_screen_declines_what_cancels_and_covers_what_people_write():
    assert np.isnan(operation_for("x - tanh(x)").reference(np.array([1e-9]))).all()
    numbers = np.arange(2**16, dtype=np.uint32) << 16
    numbers = numbers.view(np.float32)[np.isfinite(numbers.view(np.float32))].astype(np.float64)
    for text in (MISH, "where(x > 0, x, exp(x) - 1)", "x/(1 + exp(-x))", "log(cosh(x))", "exp(x)"):
        assert not np.isnan(operation_for(text).reference(numbers)).any(), text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2", -9),
        ("2^x^2", 512),
        ("0.1*x - 0.3", 0),
        ("1e-3*x*1_000", 3),
        ("x if 1 < x <= 3 else 0", 3),
        ("x if x < 0 or not x != 3 and True else 7", 3),
        ("x*(x > 4) + (x >= 3)", 1),
        ("  np.maximum(x,\n math.pi - Abs(x))", 3),
        ("ln(E^x)", 3),
    ],
)
def test_notation(text, value):
    assert operation_for(text).formula(FLOATS, np.array([3.0])) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("besselj(0, x)", "Unsupported function 'besselj'"),
        ("tanhh(x)", "Did you mean tanh"),
        ("alpha*x", "Unknown symbol 'alpha'"),
        ("exp*x", "exp is a function"),
        ("print('run')", "Unsupported function 'print'"),
        ("x.real", "Unknown symbol 'x.real'"),
        ("x % 2", "cannot contain 'x % 2'"),
        ("x + 1j", "cannot contain '1j'"),
        ("x + 'a'", "cannot contain"),
        ("log(x, 2)", "log cannot take 2 arguments"),
        ("max(x)", "max cannot take 1 argument"),
        ("clip(x, min=0)", "takes no keywords"),
        ("where(x, 1, 2)", "Expected a comparison"),
        ("where(x > 0, 1)", "a condition and two values"),
        ("Piecewise(x, x > 0)", "takes pairs"),
        ("2x", "Cannot read"),
        ("", "Cannot read"),
        ("x\0", "Cannot read"),
        ("pi + 1", "does not depend on x"),
        ("x + 9^9^9^9", "exponent"),
        ("x + (9^999)^999", "bits"),
        ("x*1e999999999", "exponent"),
        ("-" * 500 + "x", "more than 64"),
        ("x + " * 600 + "x", "the limit is 2,000"),
    ],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(verify.UsageError, match=message):
        operation_for(text)


@pytest.mark.parametrize("scale", [-1, np.nan, np.inf, "1"])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(verify.UsageError, match="scale"):
        operation_for("x", scale)


def test_an_operation_survives_pickling():
    copy = pickle.loads(pickle.dumps(operation_for("max(x, 0.5)", 2)))
    assert (copy.name, copy.definition, copy.scale) == ("max(x, 0.5)", "max(x, 0.5)", 2)
    verify.assert_accurate(copy, [[0.25, 3.0]], [0.5, 3.0])


def test_the_deepest_formula_is_usable():
    text = "max(0.5, tanh(" * 30 + "x" + "))" * 30
    assert operation_for(text).reference_vjp(1.0, np.array([-1.0])) == 0


def verdict(text, function, slope=None, dtypes=("float64", "float16"), **options):
    vjp = slope and (lambda w, x: w * slope(x).astype(x.dtype))
    report = verify.audit(
        formula=text, function=function, vjp=vjp, framework="numpy", dtypes=dtypes, **options
    )
    return report.verdict


def test_naive_numpy_versions():
    assert verdict("log(cosh(x))", lambda x: np.log(np.cosh(x))) == "fail"
    assert verdict("log(1 + exp(x))", lambda x: np.logaddexp(x, 0)) == "pass"
    assert verdict("exp(x) - 1", np.expm1) == "pass"
    assert verdict("exp(x) - 1", lambda x: np.exp(x) - 1) == "warn"
    assert verdict("exp(x) - 1", lambda x: np.exp(x) - 1, scale=0) == "fail"
    assert verdict("exp(x)", np.exp, np.exp, dtypes=["float32", "float64"]) == "pass"
    assert verdict("exp(x)", lambda x: np.exp(x) * (1 + 1e-13), dtypes=["float64"]) == "fail"


@pytest.mark.parametrize(
    ("at_kink", "expected"),
    [(0.25, "pass"), (0.5, "pass"), (1, "pass"), (0, "fail"), (1.1, "fail"), (np.nan, "fail")],
)
def test_any_subgradient_passes_at_a_kink_and_nothing_else(at_kink, expected):
    def slope(x):
        return np.select([x > 0, x < 0], [1, 0.25], at_kink)

    assert verdict("max(x, x/4)", lambda x: np.maximum(x, x / 4), slope) == expected


def test_branches_that_meet_smoothly_have_one_slope():
    def elu(x):
        return np.where(x > 0, x, np.expm1(x))

    text = "where(x > 0, x, exp(x) - 1)"
    assert verdict(text, elu, lambda x: np.exp(np.minimum(x, 0))) == "pass"
    assert verdict(text, elu, lambda x: np.exp(np.minimum(x, 0)) * (x != 0)) == "fail"
    assert verdict("x*abs(x)", lambda x: x * abs(x), lambda x: 2 * abs(x), ["float64"]) == "pass"


@pytest.mark.parametrize("threshold", [0.3, 0.1, 0.5])
def test_rounding_a_threshold_is_no_fault_but_moving_it_is(threshold):
    def shrink(limit):
        return lambda x: np.where(abs(x) <= limit, 0, x), lambda x: abs(x) > limit

    text = f"where(abs(x) > {threshold}, x, 0)"
    assert verdict(text, *shrink(threshold)) == "pass"
    assert verdict(text, *shrink(threshold * 1.02)) == "fail"


def test_exactly_on_a_jump_the_formula_decides():
    assert verdict("sign(x)", np.sign, np.zeros_like) == "pass"
    assert verdict("sign(x)", lambda x: np.where(x < 0, -1, 1).astype(x.dtype)) == "fail"
    assert verdict("where(x > 1, x, 0)", lambda x: np.where(x >= 1, x, 0)) == "fail"


def test_a_filled_singularity_has_the_slope_of_its_limit():
    operation = operation_for("where(x == 0, 1, expm1(x)/x)")
    zero = np.zeros((1, 1))
    assert operation.differentiable(zero).all()
    assert operation.subgradients(2.0**-49, zero + 1, zero) == (0.5, 0.5)
    for text in ("sqrt(abs(x))", "sqrt(x)", "where(x == 0, 7, x)", "cbrt(x)"):
        assert not operation_for(text).differentiable(zero).any(), text


@pytest.mark.parametrize(
    ("text", "function", "valid"),
    [
        ("log(x)", np.log, lambda x: x > 0),
        ("exp(log(x))", np.copy, lambda x: x > 0),
        ("x/x", np.ones_like, lambda x: x != 0),
        ("sin(x)/x", lambda x: np.sin(np.nan_to_num(x)) / x, lambda x: x != 0),
        ("asin(x)", np.arcsin, lambda x: abs(x) <= 1),
        ("log(x - 0.1)", lambda x: np.log(x - 0.1), lambda x: x > 0.1),
    ],
)
def test_undefined_inputs_are_not_sent(text, function, valid):
    def guarded(x):
        assert valid(x).all()
        return function(x)

    assert verdict(text, guarded) == "pass"


def test_a_formula_that_is_nowhere_defined_does_not_pass():
    with pytest.raises(verify.UsageError, match="Nothing was judged"):
        verdict("log(-1 - x^2)", np.copy)


ACTIVATIONS = {
    "mish": MISH,
    "elu": "where(x > 0, x, exp(x) - 1)",
    "selu": "1.05070098735548049342*Piecewise((x, x > 0), (1.67326324235437728482*expm1(x), True))",
    "leaky_relu": "max(x, 0.01*x)",
    "softsign": "x/(1 + abs(x))",
    "hardswish": "x*min(max(x + 3, 0), 6)/6",
    "relu6": "clip(x, 0, 6)",
}


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_library_activations_get_no_false_failure(name, framework):
    module = pytest.importorskip("torch.nn.functional" if framework == "torch" else "jax.nn")
    in_jax = {"softsign": "soft_sign", "hardswish": "hard_swish"}.get(name, name)
    function = getattr(module, name if framework == "torch" else in_jax)
    options = {"framework": framework, "dtypes": ["float32"]}
    report = verify.audit(formula=ACTIVATIONS[name], function=function, **options)
    for finding in (f for f in report.findings if f.verdict == "fail"):
        # JAX 0.10.2 gives mish the slope 1 at 8, where it is 1.0000034. mpmath must agree.
        assert (name, framework, finding.check) == ("mish", "jax", "gradient"), report
        slope = (x * sp.tanh(sp.log(1 + sp.exp(x)))).diff(x)
        true = finding.upstream.item() * float(slope.evalf(40, subs={x: finding.inputs[0].item()}))
        assert abs(finding.got.item() - true) > finding.allowed.item()
    assert [section.check for section in report.sections if section.judged] == ["value", "gradient"]


def test_the_command():
    def status(text):
        words = ["audit", "--formula", text, "numpy:arctan", "--dtype", "float64"]
        return CliRunner().invoke(main, words).exit_code

    assert [status(text) for text in ("atan(x)", "tanh(x)", "zeta(x)")] == [0, 1, 2]
