"""`dlverify audit` as a user runs it, with subjects that misbehave."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from verify.cli import main

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
NAIVE = "def f(x):\n    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)\n"
RELU = "np.maximum(x, 0)"


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """Writes `source` to kernel.py, and gives the command's result with its JSON as `.report`."""
    monkeypatch.chdir(tmp_path)

    def run(source, *arguments):
        header = "import ctypes, os, sys, time\nimport numpy as np\n"
        Path("kernel.py").write_text(header + textwrap.dedent(source))
        report = Path("report.json")
        report.unlink(missing_ok=True)
        result = CliRunner().invoke(main, ["audit", *arguments, "--json", str(report)])
        assert isinstance(result.exception, SystemExit | None), result.exc_info
        strictly = {"parse_constant": pytest.fail}
        result.report = json.loads(report.read_text(), **strictly) if report.exists() else None
        return result

    return run


def kinds(result, verdict="fail"):
    return {f["kind"] for f in result.report["findings"] if f["verdict"] == verdict}


def test_naive_softmax_fails_with_a_small_input_and_a_script_that_runs(audit):
    result = audit(NAIVE, "softmax", "kernel.py:f", "--dtype", "float32")
    assert result.exit_code == 1
    assert (result.report["schema"], result.report["verdict"]) == (1, "fail")
    finding = result.report["findings"][0]
    assert (finding["got"], finding["expected"]) == ([["nan"]], [[1.0]])
    assert 88 < abs(finding["inputs"][0][0][0]) <= 200
    assert finding["reproducer"] in result.output
    printed = subprocess.run([sys.executable, "-c", finding["reproducer"]], capture_output=True)
    assert printed.stdout.strip() == b"[[nan]]"
    limit = float(result.report["sections"][0]["regions"][0].rpartition(" ")[2])
    assert 70 < limit < 88.8


def test_scipy_needs_no_flags(audit):
    pytest.importorskip("scipy")
    assert audit("", "softmax", "scipy.special:softmax").report["verdict"] == "pass"
    warned = audit("", "log_softmax", "scipy.special:log_softmax", "--dtype", "float32")
    assert (warned.exit_code, kinds(warned, "warn")) == (0, {"relative-accuracy"})
    strict = audit("", "log_softmax", "scipy.special:log_softmax", "--max-length", "3", "--strict")
    assert (strict.exit_code, strict.report["verdict"]) == (1, "warn")


@pytest.mark.parametrize(
    ("target", "name"), [("torch:softmax", "torch"), ("jax.nn:softmax", "jax")]
)
def test_frameworks_need_no_flags(audit, target, name):
    pytest.importorskip(name)
    report = audit("", "softmax", target, "--max-length", "4").report
    assert report["framework"] == name
    assert report["verdict"] != "fail"
    assert [bool(section["judged"]) for section in report["sections"]] == [True] * 4


def test_a_stated_contract_is_kept_and_repeated(audit):
    source = """
        def f(x):
            assert x.shape[-1] <= 100 and (x >= -20).all() and (x <= 30.1).all()
            return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    """
    limits = ["--range", "-20", "30.1", "--max-length", "100", "--no-masks"]
    result = audit(source, "softmax", "kernel.py:f", *limits)
    assert not kinds(result)
    assert "inputs outside [-20, 30.1]; rows longer than 100; masks" in result.output


def test_kwarg_goes_to_the_subject_and_param_to_the_operation(audit):
    source = "def f(x, eps): return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)"
    call = ["rms_norm", "kernel:f", "--kwarg", "eps=1e-6", "--max-length", "8"]
    assert audit(source, *call).exit_code == 1
    assert audit(source, *call, "--param", "eps=1e-6").exit_code == 0


@pytest.mark.parametrize(
    ("action", "kind", "words"),
    [
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os._exit(0)", "crash", "status 0"),
        ("sys.exit(3)", "crash", "SystemExit"),
        ("time.sleep(600)", "hang", "within 1 s"),
        ("raise KeyError('[red]\\x1b[2J')", "exception", "KeyError"),
    ],
)
def test_a_rough_subject_is_a_finding_and_earlier_ones_are_kept(audit, action, kind, words):
    source = f"""
        def f(x):
            if (x > 1000).any():
                {action}
            return {RELU} * 2
    """
    result = audit(source, "relu", "kernel.py:f", "--dtype", "float32", "--timeout", "1")
    assert (result.exit_code, kinds(result)) == (1, {kind, "inaccurate"})
    finding = next(f for f in result.report["findings"] if f["kind"] == kind)
    assert words in finding["summary"]
    assert np.max(finding["inputs"][0]) > 1000 and "\x1b" not in result.output
    if "os._exit" not in action:
        assert "kernel.py" in finding["traceback"] and "subjects" not in finding["traceback"]


def test_printing_and_reading_do_not_disturb_the_report(audit):
    source = f"""
        print("loading")
        def f(x):
            print("chatter"), os.write(1, b"chatter\\xff"), os.write(2, b"chatter")
            sys.stdin.read()
            return {RELU}
    """
    result = audit(source, "relu", "kernel.py:f")
    assert result.exit_code == 0 and "chatter" not in result.output


@pytest.mark.parametrize("package", [True, False])
def test_the_users_own_reference_and_spec_win(audit, package):
    Path("spec").mkdir()
    Path("spec/limits.py").write_text("FLOOR = 0")
    if package:
        Path("spec/__init__.py").touch()
    Path("reference.py").write_text("from numpy import maximum")
    source = """
        import reference
        from spec.limits import FLOOR
        def f(x): return reference.maximum(x, FLOOR)
    """
    assert audit(source, "relu", "kernel.py:f").exit_code == 0
    command = [sys.executable, "-m", "verify", "audit", "relu", "kernel:f"]
    assert subprocess.run(command, env=ENVIRONMENT, capture_output=True).returncode == 0
    hidden = subprocess.run(
        [sys.executable, "-c", "import verify"], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert "hides dlverify's" in hidden.stderr


def test_a_module_in_a_package_may_import_its_siblings(audit):
    Path("lib/ops").mkdir(parents=True)
    Path("lib/ops/__init__.py").write_text("ZERO = 0")
    Path("lib/ops/act.py").write_text(
        "import numpy\nfrom . import ZERO\nf = lambda x: numpy.maximum(x, ZERO)"
    )
    assert audit("", "relu", "lib/ops/act.py:f").exit_code == 0


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        ("", "softmx kernel.py:f", "Did you mean softmax"),
        ("", "relu kernel.py", "module:function"),
        ("", "relu absent.py:f", "no file absent.py"),
        ("", "relu absent:f", "No module named 'absent'"),
        ("def relu(x): pass", "relu kernel.py:rellu", "Did you mean relu"),
        ("f = 3", "relu kernel.py:f", "not a function"),
        ("def f(:", "relu kernel.py:f", "SyntaxError"),
        ("1 / 0", "relu kernel.py:f", "ZeroDivisionError"),
        ("sys.exit(0)", "relu kernel.py:f", "SystemExit"),
        ("os._exit(0)", "relu kernel.py:f", "Cannot load"),
        ("def f(x, gain): pass", "relu kernel.py:f", "'gain'"),
        (NAIVE, "softmax kernel.py:f --kwarg nope=1", "'nope'"),
        (NAIVE, "softmax kernel.py:f --kwarg nope", "NAME=VALUE"),
        (NAIVE, "softmax kernel.py:f --check gradient", "--vjp"),
        (NAIVE, "softmax kernel.py:f --dtype float8", "Unknown dtype"),
        (NAIVE, "softmax kernel.py:f --param eps=1", "no parameter"),
        (NAIVE, "softmax kernel.py:f --range 2 1", "low to high"),
        (NAIVE, "softmax kernel.py:f --range 1e6 1e7 --dtype float16", "Nothing was judged"),
        (NAIVE, "softmax kernel.py:f --budget nan", "budget"),
        (NAIVE, "softmax kernel.py:f --timeout 0", "timeout"),
        (NAIVE, "softmax kernel.py:f --max-length 0", "max_length"),
        (NAIVE, "softmax kernel.py:f --device cuda", "PyTorch and JAX"),
        ("def f(x): raise TypeError(f'no {x.dtype}')", "relu kernel.py:f", "Nothing was judged"),
        ("def f(x): return x.relu()", "relu kernel.py:f", "--framework"),
    ],
)
def test_a_wrong_call_is_one_clear_message(audit, source, arguments, words):
    result = audit(source, *arguments.split())
    assert (result.exit_code, result.report) == (2, None)
    assert words in result.output and "Traceback" not in result.output


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(tmp_path, ending):
    (tmp_path / "kernel.py").write_text(
        "import os, pathlib, time\n"
        "def f(x):\n"
        "    pathlib.Path('pid.tmp').write_text(str(os.getpid()))\n"
        "    os.rename('pid.tmp', 'pid'), time.sleep(600)\n"
    )
    command = subprocess.Popen(
        [sys.executable, "-m", "verify", "audit", "relu", "kernel.py:f"],
        cwd=tmp_path,
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def eventually(condition):
        return any(condition() or time.sleep(0.1) for _ in range(600))

    def is_gone():
        state = subprocess.run(["ps", "-o", "stat=", "-p", worker], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")

    assert eventually((tmp_path / "pid").exists)
    worker = (tmp_path / "pid").read_text()
    assert not is_gone()
    command.send_signal(ending)
    assert b"Traceback" not in command.communicate()[1]
    assert eventually(is_gone)


def test_operations_are_listed_and_shown():
    assert "clip_by_norm(g, max_norm)" in CliRunner().invoke(main, ["list", "operations"]).output
    shown = CliRunner().invoke(main, ["show", "layer_norm"]).output
    assert "eps=1e-05" in shown and "sensitivity" in shown
