"""The audit judges the user's own code, as it runs, and blames it for nothing else."""

import os
import subprocess
import sys
import textwrap
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from reproducers import result_of

import reference
import verify
from verify.cli import main
from verify.subjects.subject import Subject, Target

audit = partial(verify.audit, dtypes=["float32"])
SMALL = {"framework": "torch", "checks": ["value"], "width": 2, "max_rows": 8}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # a reproducer adds to it

    def write(name, source):
        Path(name).write_text("import numpy as np\n" + textwrap.dedent(source))
        return f"{name}:f"

    return write


def kinds(report):
    return {finding.kind for finding in report.findings if finding.verdict == "fail"}


def counting_compiler():
    runs = []
    return runs, lambda graph, _: lambda *args: runs.append(args) or graph(*args)


@pytest.mark.parametrize("options", [{"fullgraph": True}, {"recompile_limit": 4}])
def test_every_call_runs_compiled_and_the_compiler_is_left_as_it_was(torch, options):
    (runs, backend), calls = counting_compiler(), []
    compiled = torch.compile(eval("lambda x: x.amax(-1)"), backend=backend, **options)
    settings = torch._dynamo.config.get_config_copy()
    with torch._dynamo.config.patch(recompile_limit=2):
        f = lambda x: calls.append(compiled(x)) or calls[-1]  # noqa: E731
        assert audit("maxout", f, **SMALL).verdict == "pass"
        assert len(runs) == len(calls) and torch._dynamo.config.recompile_limit == 2
        f(torch.ones(2, 2, 2, 2))
        assert len(runs) == len(calls)
    assert torch._dynamo.config.get_config_copy() == settings


def test_a_wrong_compiler_fails_though_the_limit_was_used_up_before(torch):
    def backend(graph, _):
        return lambda *args: [y + (y.numel() == 8) for y in graph(*args)]

    compiled = torch.compile(eval("lambda x: x.amax(-1)"), backend=backend)
    with torch._dynamo.config.patch(recompile_limit=1):
        for rank in (1, 2):
            compiled(torch.ones([1] * rank))
        assert audit("maxout", compiled, **SMALL).verdict == "fail"


def test_a_slow_compilation_is_no_hang(torch):
    delays = []

    def backend(graph, _):
        time.sleep(delays.pop() if delays else 0)
        return graph

    compiled = torch.compile(eval("lambda x: x.amax(-1)"), backend=backend)
    options = {"framework": "torch", "checks": ["value"], "width": 1, "max_rows": 1}
    compiled(torch.ones(1, 1, dtype=torch.float64))  # the compiler imports much on first use
    delays.append(600)
    assert audit("maxout", compiled, timeout=2, **options).verdict != "fail" and not delays


@pytest.mark.parametrize("how", ["wrapped", "in place", "forward"])
def test_the_copy_of_a_compiled_module_is_compiled(torch, how):
    from verify.subjects.host.frameworks import Torch

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def forward(self, x):
            return x * self.weight

    (runs, backend), module = counting_compiler(), Scale()
    if how == "wrapped":
        module = torch.compile(module, backend=backend)
    elif how == "in place":
        module.compile(backend=backend)
    else:
        module.forward = torch.compile(module.forward, backend=backend)
    result = Torch(None).adapted(module, "float16")(torch.ones(2, dtype=torch.float16))
    assert (len(runs), result.dtype, module.weight.dtype) == (1, torch.float16, torch.float32)


def test_stale_state_shows_and_the_users_module_is_untouched(torch):
    class RunningMaximum(torch.nn.Module):
        top = -np.inf

        def forward(self, x):
            self.top = max(self.top, x.max().item())
            weights = (x.double() - self.top).exp()
            return weights / weights.sum(-1, keepdim=True)

    module = RunningMaximum()
    report = audit("softmax", module, checks=["value"], max_length=4)
    finding = report.findings[0]
    assert finding.verdict == "fail" and finding.cause.startswith("State kept between calls")
    assert module.top == -np.inf
    assert np.isnan(result_of(finding, RunningMaximum())).any()


def test_what_is_cached_for_a_shape_shows():
    maxima = {}

    def softmax(x):
        weights = np.exp(x - maxima.setdefault(x.shape, x.max(-1, keepdims=True)))
        return weights / weights.sum(-1, keepdims=True)

    assert "nan" in kinds(audit("softmax", softmax, max_length=40, range=(-999, 999)))


def test_a_users_reference_file_is_not_taken_for_ours(write):
    source = "def f(x): return np.where((5.3 < x) & (x < 5.31), 0, np.tanh(x))"
    report = audit("tanh", write("reference.py", source))
    assert report.verdict == "fail" and report.judged > 10 * audit("tanh", reference.tanh).judged


def test_our_reference_is_known_by_name_too():
    with Subject(Target("reference:tanh"), verify.OPERATIONS["tanh"], None) as subject:
        assert subject.is_reference


def test_a_layer_is_audited_at_its_width(torch):
    class Guarded(torch.nn.Module):
        size = 7

        def __init__(self, size):
            super().__init__()
            self.norm, self.size = torch.nn.RMSNorm(size, eps=1e-5), size

        def forward(self, x):
            assert x.shape[-1] == self.size
            return self.norm(x)

    norm = torch.nn.RMSNorm(96, eps=1e-5)
    for layer, width in (norm, 96), (lambda x: norm(x), 96), (Guarded(4), 4), (Guarded(20), 20):
        report = audit("rms_norm", layer, checks=["value"], max_rows=20)
        assert not kinds(report) and f"rows of {width} alone" in str(report)
        assert report.sections[0].tried[0] == f"width {width}"
    finding = audit(
        "rms_norm", torch.nn.RMSNorm(96, eps=1e-3), checks=["value"], max_rows=20
    ).findings[0]
    assert (finding.kind, finding.inputs[0].shape[-1]) == ("inaccurate", 96)


def test_weights_fix_the_width_of_a_numpy_function():
    weight = np.ones(48, np.float32)
    report = audit(
        "rms_norm", lambda x: reference.rms_norm(x) * weight, framework="numpy", max_rows=20
    )
    assert (report.verdict, report.sections[0].tried[0]) == ("pass", "width 48")


def needs_multiples_of_8(x):
    assert x.shape[-1] % 8 == 0, "The width must be a multiple of 8."
    return reference.softmax(x)


@pytest.mark.parametrize("f", [lambda x: reference.softmax(x - x.max(-1)), needs_multiples_of_8])
def test_a_fault_of_shape_is_not_taken_for_a_fixed_width(f):
    report = audit("softmax", f, framework="numpy", max_length=16)
    assert "exception" in kinds(report) and "alone" not in str(report)


def test_width_rows_and_overwriting_can_be_stated(write):
    source = """
        def f(x):
            assert x.shape[-1] % 8 == 0 and x.size <= 3 * 16
            x -= x.max(-1, keepdims=True)
            return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    """
    call = ["audit", "softmax", write("kernel.py", source), "--width", "16", "--max-rows", "3"]
    result = CliRunner().invoke(main, [*call, "--overwrites", "x"])
    assert result.exit_code == 0, result.output
    assert "more than 3 rows" in result.output and "overwrite x" in result.output


def test_only_the_named_argument_may_be_overwritten():
    def backward(upstream, x):
        return np.multiply(upstream, x > 0, out=upstream)

    check = partial(audit, "relu", lambda x: np.maximum(x, 0), vjp=backward, dtypes="float64")
    assert check(overwrites="upstream").verdict == "pass"
    (finding,) = check(overwrites=["x"]).findings
    assert finding.kind == "changed-input" and "--overwrites" in finding.remedy
    with pytest.raises(verify.UsageError, match="Unknown argument of relu 'y'"):
        check(overwrites=["y"])


def test_a_jax_module_is_imported_in_the_mode_of_each_dtype(write, monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    source = """
        import os, jax
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        THIRD = jax.numpy.ones(()) / 3
        @jax.jit
        def f(x):
            assert THIRD.dtype == x.dtype
            return x.max(-1) * THIRD * 3
    """
    target = Target(write("kernel.py", source), framework="jax")
    with Subject(target, verify.OPERATIONS["maxout"], None) as subject:
        for dtype in ("float32", "float64"):
            (result,) = subject.raw(dtype, [np.ones(2, dtype), None])["results"]
            assert (result, result.dtype) == (1, dtype)


def test_flushed_subnormals_reach_the_subject_and_not_the_judge(torch):
    program = """
        import sys, numpy as np, torch
        if not torch.set_flush_denormal(True):
            sys.exit(77)
        import verify
        def is_flushing():
            return sys.float_info.min / 2 == 0
        def tanh(x):
            assert is_flushing()
            return np.tanh(x)
        assert verify.audit("tanh", tanh, framework="numpy").verdict == "pass"
        wrong = lambda x: tanh(x) * 1.001
        assert not verify.audit("tanh", wrong, framework="numpy", dtypes="float64").conforms
        x = np.uint32([1, 2**22, 2**30]).view(np.float32)
        assert verify.assert_accurate("tanh", [x], tanh(x)).verdict == "pass"
        assert is_flushing()
        torch.set_flush_denormal(False)
        assert verify.dtypes.DTYPES["float64"].smallest_subnormal == 2.0**-1074
        assert verify.dtypes.DTYPES["bfloat16"].smallest_subnormal == 2.0**-133
    """
    environment = os.environ | {"PYTHONPATH": str(Path(verify.__file__).parents[1])}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this processor cannot flush subnormals")
    assert done.returncode == 0, done.stderr


def test_a_dtype_that_the_device_lacks_is_not_the_subjects_fault(torch, monkeypatch):
    def to(tensor, *_):
        if tensor.dtype == torch.float64:
            raise TypeError("This device has no doubles.")
        if tensor.numel() > 10**5:
            raise RuntimeError("Out of memory.")
        return tensor

    monkeypatch.setattr(torch.Tensor, "to", to)
    report = verify.audit("relu", torch.relu, checks=["value"])
    assert [section.status for section in report.sections] == ["pass", "unsupported"]
    assert report.verdict == "pass" and "Out of memory" in report.sections[0].notes[0]
    assert "device did not take the float64 input" in report.sections[1].notes[0]


@pytest.mark.parametrize("at_once", [True, False])
def test_a_sticky_device_error_ends_the_search_and_keeps_the_report(torch, monkeypatch, at_once):
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def kernel(x):
        if (x > 1000).any():
            monkeypatch.setattr(torch.Tensor, "cpu", fail)
            if at_once:
                fail()
        return x.relu() * 2

    report = verify.audit("relu", kernel, framework="torch")
    assert kinds(report) == {"crash", "inaccurate"}
    crash = next(finding for finding in report.findings if finding.kind == "crash")
    assert "device unusable" in crash.summary and "illegal memory access" in crash.summary
    assert crash.inputs[0].max() > 1000 and report.sections[-1].status == "not-run"


@pytest.mark.parametrize("is_the_cause", [True, False])
def test_tf32_is_named_only_if_turning_it_off_helps(torch, is_the_cause):
    def kernel(x):
        rounds = torch.backends.cuda.matmul.allow_tf32 or not is_the_cause
        return (x.half().float() if rounds else x).relu()

    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        finding = audit("relu", kernel, checks=["value"], range=(1, 9)).findings[0]
        assert torch.backends.cuda.matmul.allow_tf32
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    assert finding.verdict == "fail" and ("TF32" in (finding.cause or "")) == is_the_cause


def test_jax_failures_name_tf32_and_constants_made_in_32_bits():
    jax = pytest.importorskip("jax")
    third = jax.numpy.ones(()) / 3

    def largest(x):
        x = np.asarray(x)
        if x.dtype == np.float64:
            return x.max(-1) * (float(third) * 3)
        rounds = jax.config.jax_default_matmul_precision != "highest"
        return (x.astype(np.float16) if rounds else x).max(-1)

    options = {"framework": "jax", "checks": ["value"], "width": 2, "max_rows": 4, "range": (1, 9)}
    with jax.default_matmul_precision("tensorfloat32"):
        narrow, wide = verify.audit("maxout", largest, **options).findings
    assert "TF32" in narrow.cause and "jax_enable_x64" in wide.remedy


def test_gradients_are_judged_though_the_caller_turned_them_off(torch):
    with torch.no_grad():
        report = audit("maxout", lambda x: x.amax(-1), framework="torch", width=2, max_rows=4)
    assert [section.status for section in report.sections] == ["pass", "pass"]


def single(x):
    if x.dtype != np.float32:
        raise TypeError("Only single precision is built.")
    return np.abs(x)


def test_a_dtype_that_was_asked_for_and_never_ran_is_no_pass():
    by_default = verify.audit("absolute", single)
    assert (by_default.verdict, by_default.sections[1].status) == ("pass", "unsupported")
    refused = audit("absolute", single, dtypes=["float32", "float16"])
    assert (refused.conforms, kinds(refused)) == (False, {"unsupported"})
    assert "FAIL  float16 value: Nothing was judged." in str(refused)
    excluded = audit(
        "softmax", reference.softmax, dtypes=["float32", "float16"], range=(1e6, 1e7), max_length=2
    )
    assert kinds(excluded) == {"not-run"}


def test_a_gradient_that_never_ran_is_no_pass():
    def backward(upstream, x):
        raise NotImplementedError(f"No backward for {x.dtype}.")

    assert kinds(verify.audit("absolute", np.abs, vjp=backward, range=(1, 2))) == {"unsupported"}


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.abs(x, out=np.empty(x.shape, np.float32), casting="safe"),
        lambda x: np.abs(x).astype(np.float32, casting="safe"),
        lambda x: np.abs(x, out=np.empty(x.shape, int)) if x.itemsize == 8 else np.abs(x),
    ],
)
def test_a_casting_bug_is_not_unsupported(f):
    report = verify.audit("absolute", f, range=(1, 2))
    assert [section.status for section in report.sections] == ["pass", "fail"]


@pytest.mark.parametrize("name", ["my-kernel.v2.py", "random.py"])
def test_a_script_loads_a_file_of_any_name(write, name):
    target = write(name, "def f(x): return np.tanh(x) * 2")
    finding = audit("tanh", target, dtypes=["float64"]).findings[0]
    assert np.array_equal(result_of(finding), finding.got)


def test_an_assertion_leads_with_the_worst_finding_briefly():
    with pytest.raises(AssertionError) as caught:
        verify.assert_conforms("softplus", lambda x: np.log1p(np.exp(x)) * 1.001)
    lines, report = str(caught.value).splitlines(), caught.value.report
    assert len(lines) <= 16 < len(str(report).splitlines())
    assert lines[0].startswith("FAIL  float32 value: The result is infinite")
    assert f"{len(report.findings) - 1} more findings" in lines[-1]
