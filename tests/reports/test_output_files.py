"""No command destroys a file, and no trouble with output is mistaken for a failed audit."""

import errno
import json
import os
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import verify
from verify.cli import main
from verify.system.files import writer

ROOT = Path(__file__).parents[2]
SOURCE = "import numpy as np\n\ndef f(x):\n    return np.tanh(x)\n"
AUDIT = ("audit", "tanh", "f.py:f", "--dtype", "float32")
SURVEY = ("survey", "numpy", "--operation", "tanh", "--dtype", "float32")
CLAIM = ("run", "regression.normal-equations")
CHECK = ("check", "in.safetensors", "out.safetensors")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("f.py", "backward.py", "helper.py", "old.json", *CHECK[1:]):
        Path(name).write_text(SOURCE)
    return tmp_path


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(message, *arguments):
    before, result = contents(), command(*arguments)
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert "Traceback" not in result.output
    assert contents() == before


def symlink(name):
    os.symlink(name, "alias")
    return "alias"


def hard_link(name):
    os.link(name, "alias")
    return "alias"


def linked_folder(name):
    os.symlink(".", "here")
    return f"here/{name}"


SPELLINGS = [str, os.path.abspath, "./{}".format, "absent/../{}".format, symlink, linked_folder]


@pytest.mark.parametrize("spelled", [*SPELLINGS, hard_link])
@pytest.mark.parametrize("option", ["--json", "--html"])
@pytest.mark.parametrize(
    ("arguments", "read"),
    [
        (AUDIT, "f.py"),
        (("audit", "tanh", "f:f"), "f.py"),
        ((*AUDIT, "--vjp", "backward.py:f"), "backward.py"),
        ((*SURVEY, "--baseline", "old.json"), "old.json"),
        (("run", "f.py"), "f.py"),
        (CHECK, "in.safetensors"),
        (CHECK, "out.safetensors"),
    ],
)
def test_an_output_is_never_an_input(arguments, read, option, spelled):
    pytest.importorskip("jinja2")
    assert_refused("would overwrite", *arguments, option, spelled(read))


@pytest.mark.parametrize("spelled", SPELLINGS)
@pytest.mark.parametrize("name", ["old.json", "new.json"])
@pytest.mark.parametrize("arguments", [AUDIT, SURVEY, CLAIM, CHECK])
def test_two_outputs_are_never_one_file(arguments, name, spelled):
    pytest.importorskip("jinja2")
    assert_refused("would overwrite the JSON", *arguments, "--json", name, "--html", spelled(name))


def test_an_output_is_never_the_folder_of_another():
    pytest.importorskip("jinja2")
    assert_refused("would overwrite", *AUDIT, "--json", "out", "--html", "out/report.html")


@pytest.mark.parametrize("arguments", [(*AUDIT, "--json"), ("export", "tanh", "-o")])
def test_a_module_that_the_subject_may_import_is_safe(arguments):
    assert_refused("Python code", *arguments, "helper.py")


@pytest.mark.parametrize("wrapped", [lambda f: f, partial])
def test_the_source_of_a_callable_is_safe_whatever_its_name(wrapped):
    Path("script").write_text(SOURCE)
    with pytest.raises(verify.UsageError, match="would overwrite the input script"):
        verify.audit("tanh", wrapped(runpy.run_path("script")["f"]), json=hard_link("script"))


def test_names_that_prove_to_be_one_file_do_not_lose_the_first():
    write = writer({"one": ("a", lambda _: b"first"), "two": ("b", lambda _: b"second")})
    os.symlink("a", "b")
    with pytest.raises(verify.UsageError, match="would overwrite one"):
        write(None)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("x" * 300, "too long"),
        (f"new/{'x' * 300}/r.json", "too long"),
        ("x/" * 3000 + "r.json", "too long"),
        ("f.py/r.json", "Not a directory"),
        ("new/", "folder"),
        (".", "folder"),
        ("", "folder"),
        ("loop", "symbolic links"),
        ("a\0b", "null"),
    ],
    ids=lambda text: text[:12],
)
@pytest.mark.parametrize("arguments", [(*AUDIT, "--json"), ("export", "tanh", "-o")])
def test_an_impossible_output_is_refused(arguments, path, message):
    os.symlink("loop", "loop")
    assert_refused(message, *arguments, path)


@pytest.mark.parametrize(
    "arguments",
    [
        ("audit", "tanh", f"{'x' * 5000}.py:f"),
        (*SURVEY, "--baseline", "x" * 5000),
        ("check", "x" * 5000, "out.safetensors"),
    ],
)
def test_an_overlong_input_is_refused(arguments):
    assert_refused("too long", *arguments, "--json", "r.json")


def test_missing_folders_are_made_and_the_longest_name_works():
    path = Path("a", "b", "x" * os.pathconf(".", "PC_NAME_MAX"))
    verify.audit("tanh", np.tanh, dtypes="float32", json=path)
    assert json.loads(path.read_text())["operation"] == "tanh"
    assert list(path.parent.iterdir()) == [path]
    assert command("export", "tanh", "-o", "c/d/in.safetensors").exit_code == 0
    assert Path("c/d/in.safetensors").is_file()


def test_a_replaced_report_keeps_its_permissions_and_its_links():
    Path("old.json").chmod(0o600)
    writer({"it": (symlink("old.json"), lambda _: b"new")})(None)
    assert (Path("old.json").read_text(), Path("old.json").stat().st_mode & 0o777) == ("new", 0o600)


def test_a_device_may_take_every_report():
    rendered = []
    render = lambda result: rendered.append(result) or b""  # noqa: E731
    writer({"one": (os.devnull, render), "two": (os.devnull, render)})("result")
    assert rendered == ["result"] * 2


def run(*arguments, environment=None, **streams):
    return subprocess.run(
        [sys.executable, "-m", "verify", *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (environment or {}),
        text=True,
        **{"stderr": subprocess.PIPE} | streams,
    )


@pytest.fixture
def full():
    if not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    with open("/dev/full", "w") as device:
        yield device


@pytest.mark.parametrize("arguments", [AUDIT, ("--help",)])
def test_a_full_standard_output_is_an_error_and_no_failure(arguments, full):
    done = run(*arguments, stdout=full)
    reason = os.strerror(errno.ENOSPC)
    assert (done.returncode, done.stderr) == (
        2,
        f"Error: Cannot write to standard output: {reason}.\n",
    )


@pytest.mark.parametrize("arguments", [("--version",), ("--no-such-option",)])
def test_a_full_standard_error_changes_nothing(arguments, full):
    assert run(*arguments, stdout=full, stderr=full).returncode == 2


@pytest.mark.parametrize("arguments", [("--version",), ("list", "operations")])
def test_a_closed_pipe_is_an_error_and_no_failure(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        done = run(*arguments, stdout=pipe)
    assert (done.returncode, done.stderr) == (
        2,
        "Error: Cannot write to standard output: Broken pipe.\n",
    )


def test_what_the_terminal_cannot_encode_is_escaped():
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    done = run("list", "operations", stdout=subprocess.PIPE, environment=ascii_only)
    assert (done.returncode, "\\" in done.stdout) == (0, True)


def test_a_report_does_not_replace_standard_output():
    with open("old.json", "a") as log:
        done = run(*AUDIT, "--json", "old.json", stdout=log)
    assert (done.returncode, Path("old.json").read_text()) == (2, SOURCE)


def test_a_fault_of_our_own_is_no_verdict(monkeypatch):
    monkeypatch.setattr("verify.api.audits.audit", lambda *_, **__: 1 / 0)
    result = command(*AUDIT)
    assert (result.exit_code, "ZeroDivisionError" in result.output) == (2, True)
