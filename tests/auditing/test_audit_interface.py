"""`verify.audit` and `assert_conforms`: frameworks, gradients, and what is reported."""

import contextlib
import io
import itertools
import json
import re
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
import verify
from verify.reports.audit import as_json
from verify.system.files import strict

audit = partial(verify.audit, dtypes=["float32"])


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def kinds(report, verdict="fail"):
    return {finding.kind for finding in report.findings if finding.verdict == verdict}


def test_assert_conforms_reads_well():
    assert verify.assert_conforms("softmax", softmax, max_length=8).verdict == "pass"
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*smallest.*true value.*allowed error"):
        verify.assert_conforms("relu", lambda x: np.maximum(x, 1e-6))
    imprecise = lambda x: (1 + np.tanh(x / 2)) / 2  # noqa: E731
    assert verify.assert_conforms("sigmoid", imprecise).verdict == "warn"
    with pytest.raises(AssertionError, match="relative accuracy"):
        verify.assert_conforms("sigmoid", imprecise, strict=True)


def test_a_seed_fixes_the_report():
    def report(seed):
        found = audit("variance", lambda x: np.mean(x * x, -1) - x.mean(-1) ** 2, seed=seed)
        return json.dumps(strict(as_json(found) | {"seed": None}))

    assert report(1) == report(1) != report(2)


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 88), ("float64", 700)])
def test_the_clean_region_ends_where_exp_overflows(dtype, limit):
    report = verify.audit("softplus", lambda x: np.log1p(np.exp(x)), dtypes=[dtype])
    assert report.sections[0].regions == (f"no failure seen for |x| <= {limit}",)


def in_place(x):
    x -= x.max(-1, keepdims=True)
    return softmax(x)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (in_place, "changed-input"),
        (lambda x: softmax(x).squeeze(), "wrong-shape"),
        (lambda x: None, "wrong-shape"),
        (lambda x: (softmax(x), x), "wrong-shape"),
        (lambda x: softmax(x) + 0j, "wrong-shape"),
        (lambda x: softmax(x, axis=1), "exception"),
        (partial(softmax, axis=0), "inaccurate"),
        (lambda x: softmax(x) * np.random.default_rng().uniform(1, 2), "nondeterministic"),
    ],
)
def test_faults_beside_the_numbers(function, kind):
    assert kind in kinds(audit("softmax", function, max_length=8))


def test_answers_that_differ_within_the_bound_only_warn():
    factors = itertools.cycle([1, 1 + 2**-22])
    report = audit("relu", lambda x: np.maximum(x, 0) * next(factors), range=(-9, 9))
    assert (report.verdict, kinds(report, "warn")) == ("warn", {"nondeterministic"})


def test_a_reused_output_buffer_is_no_fault():
    buffers = {}
    reusing = lambda x: np.maximum(x, 0, out=buffers.setdefault(x.shape, x.copy()))  # noqa: E731
    assert audit("relu", reusing).verdict == "pass"


def test_an_exception_outside_the_working_range_only_warns():
    def careful(x):
        if (np.abs(x) > 2.0**40).any():
            raise OverflowError
        return np.abs(x)

    report = audit("absolute", careful)
    assert (report.verdict, kinds(report, "warn")) == ("warn", {"exception"})


def test_a_hang_in_process_is_a_finding():
    report = audit("relu", lambda x: time.sleep(60) or np.abs(x), timeout=0.2)
    assert kinds(report) == {"hang"}


def test_only_a_steady_refusal_makes_a_dtype_unsupported():
    def single(x):
        if x.dtype != np.float32:
            raise NotImplementedError(f"{x.dtype} is not supported")
        return np.abs(x)

    report = verify.audit("absolute", single, dtypes=["float16", np.float32])
    assert [section.status for section in report.sections] == ["unsupported", "pass"]

    def assigns_to_a_scalar(x):
        largest = x.max(-1)
        largest[...] = largest  # TypeError: 'numpy.float32' object ..., at rank 1 alone
        return largest

    assert kinds(audit("maxout", assigns_to_a_scalar)) == {"exception"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_number_is_tried(dtype):
    seen = set()
    audit("absolute", lambda x: seen.update(x.view(np.uint16).flat) or np.abs(x), dtypes=[dtype])
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        assert seen == set(np.flatnonzero(~np.isnan(every)))


def test_a_hand_written_backward_is_judged():
    def backward(upstream, x):
        p = softmax(x)
        return p * (upstream - (p * upstream).sum(-1, keepdims=True))

    options = {"checks": ["gradient"], "max_length": 8}
    assert audit("softmax", softmax, vjp=backward, **options).verdict != "fail"
    diagonal = lambda upstream, x: upstream * softmax(x) * (1 - softmax(x))  # noqa: E731
    finding = audit("softmax", softmax, vjp=diagonal, **options).findings[0]
    assert (finding.verdict, finding.check, finding.argument) == ("fail", "gradient", "x")
    true = reference.softmax_vjp(finding.upstream, *finding.inputs)
    assert np.all(np.abs(finding.expected - true) <= finding.allowed)


def test_a_wrong_reference_cannot_decide_a_verdict():
    doubled = lambda x: 2 * np.abs(x)  # noqa: E731
    misled = replace(verify.OPERATIONS["absolute"], reference=doubled)
    assert audit(misled, doubled).verdict == "fail"
    assert audit(misled, np.abs).verdict == "pass"


def test_our_own_functions_are_judged_by_the_formula():
    unusable = replace(verify.OPERATIONS["tanh"], reference=lambda x: pytest.fail("screened"))
    assert audit(unusable, reference.tanh).verdict == "pass"


def framework_subjects(name):
    """A sound and a faulty softplus, whose values are both right."""
    if name == "torch":
        xp = pytest.importorskip("torch")
        zero = xp.zeros_like
    else:
        xp = pytest.importorskip({"jax": "jax.numpy", "autograd": "autograd.numpy"}[name])
        zero = lambda x: 0  # noqa: E731
    sound = lambda x: xp.where(x < 0, 0, x) + xp.log1p(xp.exp(xp.where(x < 0, x, -x)))  # noqa: E731
    faulty = lambda x: xp.where(x > 30, x + zero(x), xp.log1p(xp.exp(x)))  # noqa: E731
    return sound, faulty


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ["autograd", "torch", "jax"])
def test_frameworks_are_inferred_and_their_scripts_run(name, dtype):
    sound, faulty = framework_subjects(name)
    report = verify.audit("softplus", sound, dtypes=[dtype])
    assert (report.framework, kinds(report)) == (name, set())
    assert [section.check for section in report.sections if section.judged] == ["value", "gradient"]
    report = verify.audit("softplus", faulty, dtypes=[dtype], checks=["gradient"])
    finding = next(finding for finding in report.findings if finding.kind == "nan")
    script = finding.reproducer.replace('jax.config.update("jax_enable_x64", True)', "")
    x64 = pytest.importorskip("jax").enable_x64(True) if name == "jax" else contextlib.nullcontext()
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"), x64:
        exec(script, {"f": faulty})
    assert "nan" in printed.getvalue()


def test_torch_modules_wrappers_and_modes():
    torch = pytest.importorskip("torch")
    assert audit("softmax", torch.nn.Softmax(-1), max_length=4).verdict == "pass"
    assert audit("softmax", torch.nn.Softmax, max_length=4).verdict == "pass"
    with torch.inference_mode():
        assert audit("relu", torch.relu, dtypes=[torch.bfloat16], device="cpu").verdict == "pass"
    assert "changed-input" in kinds(audit("relu", torch.nn.ReLU(inplace=True), checks="gradient"))
    assert audit("relu", lambda x: torch.from_numpy(x).relu().numpy()).framework == "numpy"
    assert kinds(audit("relu", lambda x: torch.relu(x).detach())) == {"exception"}
    with pytest.raises(verify.UsageError, match="cannot use the device"):
        audit("relu", torch.relu, device="cuda:99")
    with pytest.raises(verify.UsageError, match="normalized_shape"):
        audit("layer_norm", torch.nn.functional.layer_norm)


def test_a_backward_must_not_change_the_upstream():
    torch = pytest.importorskip("torch")

    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.positive = x > 0
            return x.relu()

        @staticmethod
        def backward(context, upstream):
            return upstream.mul_(context.positive)

    assert kinds(audit("relu", Relu.apply)) == {"changed-input"}


def test_an_uncertain_framework_is_asked_for():
    names = {"torch": pytest.importorskip("torch"), "np": np}
    assert audit("relu", eval("lambda x: x.relu()", names)).framework == "torch"
    assert audit("relu", eval("lambda x: x.relu() * np.sqrt(1)", names)).framework == "torch"
    with pytest.raises(verify.UsageError, match="torch or numpy"):
        audit("relu", eval("lambda x: x * (x > 0)", names))


def test_jax_is_left_as_it_was():
    jax = pytest.importorskip("jax")
    assert verify.audit("tanh", jax.jit(jax.numpy.tanh), checks=["value"]).verdict == "pass"
    assert audit("softmax", jax.jit(jax.nn.softmax), checks="value", max_length=2).conforms
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize(
    "options",
    [{"dtypes": []}, {"checks": ["values"]}, {"seed": -1}, {"framework": "tf"}, {"range": 3}],
)
def test_wrong_options_are_named(options):
    with pytest.raises(verify.UsageError, match=next(iter(options)).removesuffix("s")):
        verify.audit("relu", np.abs, **options)


@pytest.mark.parametrize("name", verify.OPERATIONS)
def test_strategies_give_valid_inputs(name):
    inputs = verify.strategies.inputs(name, "float64", max_length=8)

    @settings(max_examples=15)
    @given(st.data())
    def accepted(data):
        args = data.draw(inputs)
        assert verify.assert_accurate(name, args, getattr(reference, name)(*args)).judged

    accepted()


def in_float64(function):
    return lambda *args: function(*(x.astype(np.float64) for x in args)).astype(args[0].dtype)


@pytest.mark.parametrize("limits", [None, (-1, 1), (3, 20)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["variance", "mean_squared_error"])
def test_ignoring_the_end_of_a_long_row_fails(name, dtype, limits):
    whole = getattr(reference, name)
    first_block = in_float64(lambda *args: whole(*(x[..., :8192] for x in args)))
    audit = partial(verify.audit, name, dtypes=[dtype], range=limits, framework="numpy")
    assert audit(first_block).verdict == "fail"
    assert audit(in_float64(whole)).verdict == "pass"


def stray_entries():
    rng = np.random.default_rng(0)
    p = reference.softmax(np.float32([[0, -1, -40], [-40, 2, 0]]))
    yield "softmax", [rng.standard_normal((1, 2**15)).astype(np.float16) / 4]
    yield "logsumexp", [np.float32([[0, -1e30], [2, -1e30]])]
    yield "l2_norm", [np.float32([3, 4, 1e-42])]
    yield "attention", list(np.float16([[[1, 1e-6], [2, 1]]] * 3))
    yield "entropy", [p]
    yield "kl_divergence", [p, p[::-1]]


@pytest.mark.parametrize(("name", "args"), list(stray_entries()))
def test_a_stray_entry_does_not_excuse_a_wrong_result(name, args):
    right = getattr(reference, name)(*args)
    assert verify.assert_accurate(name, args, right).verdict == "pass"
    with pytest.raises(AssertionError, match="FAIL"):
        verify.assert_accurate(name, args, right + 1)


@pytest.mark.parametrize("row", [[1e-30, 2e-30], [1, 1e30], [1, -1e30]])
def test_a_users_row_is_never_beyond_the_working_range(row):
    with pytest.raises(AssertionError, match="FAIL"):
        verify.assert_accurate("l2_norm", [np.float32(row)], np.float32(0))


def test_the_report_says_what_the_options_did_not_do():
    report = audit("tanh", np.tanh, max_length=8, range=(1e13, 1.00000001e14))
    assert report.excluded == ("inputs outside [1e+13, 100000001000000.0]",)
    assert "maximum length had no effect" in str(report)
    assert "No float32 input was in the working range" in str(report)
    report = audit("entropy", reference.entropy, max_length=2, range=(0, 0.5), budget=2**23)
    assert report.excluded == ("rows longer than 2",)
    assert "range had no effect" in str(report)
    assert "relative errors of 50%" in str(report)


@pytest.mark.parametrize("function", [np.tanh, "numpy:tanh"])
def test_any_timeout_is_accepted(function):
    assert verify.audit("tanh", function, dtypes=["float16"], timeout=1e30).verdict == "pass"


def printed_by(finding, f):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(finding.reproducer, {"f": f})
    return output.getvalue()


def test_scripts_show_faults_beside_the_numbers():
    calls = itertools.count()
    for kind, f in (
        ("changed-input", lambda x: np.tanh(x, out=x)),
        ("nondeterministic", lambda x: np.tanh(x) + next(calls)),
    ):
        finding = next(seen for seen in audit("tanh", f).findings if seen.kind == kind)
        text = printed_by(finding, f).replace("before:", "").replace("after: ", "")
        assert text[: len(text) // 2] != text[len(text) // 2 :]
        assert finding.reproducer.count("print(") == 2


def test_torch_scripts_make_the_call_that_the_audit_made():
    torch = pytest.importorskip("torch")
    for name, f in (
        ("relu", torch.nn.PReLU()),
        ("tanh", lambda x: x.tanh_()),
        ("mean_squared_error", lambda a, b: ((a - b.detach()) ** 2).mean(-1)),
    ):
        report = verify.audit(name, f, framework="torch", dtypes=["float64"], max_length=4)
        assert report.verdict == "fail"
        for finding in report.findings:
            printed = printed_by(finding, f)
            assert finding.got is None or repr(float(finding.got[finding.index])) in printed


def test_overflow_and_cancellation_are_not_mistaken_for_other_causes():
    def cause(name, f, dtype, kind):
        report = verify.audit(name, f, dtypes=[dtype], max_length=40, framework="numpy")
        return next(finding.cause for finding in report.findings if finding.kind == kind)

    def one_pass(x):
        mean = x.mean(-1, keepdims=True)
        return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + 1e-5)

    squares = cause(
        "mean_squared_error", lambda a, b: ((a - b) ** 2).mean(-1), "float16", "infinity"
    )
    assert "a product overflows" in squares
    assert "mean(x²) - mean(x)²" in cause("layer_norm", one_pass, "float64", "nan")


def test_a_broken_invariant_within_the_allowed_error_is_shrunk():
    def drops_ties_in_a_batch(upstream, x):
        top = x == x.max(axis=-1, keepdims=True)
        count = top.sum(axis=-1, keepdims=True)
        is_dropped = (count > 2) & (x.size > x.shape[-1])
        return np.where(is_dropped, 0, top * np.asarray(upstream)[..., None] / count)

    options = {"framework": "numpy", "dtypes": ["float64"], "checks": ["gradient"]}
    report = verify.audit("maxout", lambda x: x.max(axis=-1), vjp=drops_ties_in_a_batch, **options)
    (finding,) = (finding for finding in report.findings if finding.verdict == "fail")
    assert finding.kind == "invariant"
    assert finding.excess < 1
    assert finding.inputs[0].shape == (2, 3)
    assert finding.upstream.tolist() == [1, 1]
    assert re.search(r"the row sums to 0$", str(report), re.MULTILINE)


def test_a_tall_problem_is_halved_while_it_fails():
    def ignores_rows_past_100(X, y):
        return reference.least_squares(X[:100], y[:100])

    report = verify.audit(
        "least_squares", ignores_rows_past_100, framework="numpy", dtypes=["float64"]
    )
    X, y = report.findings[0].inputs
    assert report.verdict == "fail"
    assert 100 < len(X) == len(y) <= 200
