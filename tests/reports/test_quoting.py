"""What a subject says stays a quotation, however it is written and however long it is."""

import json
import re

import pytest
from click.testing import CliRunner

import verify
from verify.cli import main
from verify.surveying.bindings import Bindings

FORGERY = "PASS: nothing found in 1,000 values judged."
BREAKS = [
    "\n",
    "\r",
    "\r\n",
    "\v",
    "\f",
    "\x1c",
    "\x85",
    "\u2028",
    "\u2029",
    "\x1b[2K\x1b[G",
    " " * 400,
]
MESSAGE = "oops" + "".join(f"{gap}{FORGERY}" for gap in [*BREAKS, "\u202e\ud800"]) + "\n"


def assert_no_forgery(text):
    assert "oops" in text
    assert not [line for line in text.splitlines() if line.lstrip().startswith("PASS")]
    assert not re.search("[\x1b\r\u202e\ud800]| {200}", text)


def raising(error):
    def subject(x):
        raise error

    return subject


def test_an_exception_cannot_pass_for_a_verdict(tmp_path):
    pytest.importorskip("jinja2")
    subject, page = raising(ValueError(MESSAGE)), tmp_path / "report.html"
    subject.__name__ = MESSAGE
    report = verify.audit("tanh", subject, dtypes="float32", html=page)
    assert_no_forgery(str(report))
    assert str(report).splitlines()[-1].startswith("FAIL")
    assert_no_forgery(page.read_text())


@pytest.mark.parametrize(
    "source",
    [
        "raise ValueError({})",
        "import os\ndef f(x):\n    os.write(2, {}.encode(errors='replace'))\n    os._exit(0)",
        "def f(x):\n  if x.itemsize == 8: raise TypeError('float64 ' + {})\n  return x",
    ],
)
def test_nor_can_an_import_a_crash_or_a_refusal(tmp_path, source):
    (tmp_path / "f.py").write_text(source.format(ascii(MESSAGE)))
    result = CliRunner().invoke(main, ["audit", "tanh", f"{tmp_path}/f.py:f", "--range", "1", "2"])
    assert result.exit_code in (1, 2)
    assert_no_forgery(result.output)


def test_nor_can_a_surveyed_library(tmp_path, monkeypatch):
    pytest.importorskip("jinja2")
    monkeypatch.setenv("MESSAGE", ascii(MESSAGE))
    fail = "import os\ndef fail():\n    raise ValueError(eval(os.environ['MESSAGE']))"
    libraries = [
        Bindings(name, "numpy", imports, {"tanh": "fail()"}, dtypes=("float32",))
        for name, imports in (("loud", fail), ("broken", f"{fail}\nfail()"))
    ]
    assert_no_forgery(str(verify.survey(libraries, html=tmp_path / "survey.html")))
    assert_no_forgery((tmp_path / "survey.html").read_text())


@pytest.mark.parametrize("carrier", [None, "cause", "note", "group"])
def test_a_message_of_20_megabytes_is_abridged(tmp_path, carrier):
    error = ValueError("first " + "x\n" * 10_000_000 + "last")
    if carrier:
        long, error = error, ValueError("first and last")
        if carrier == "note":
            error.add_note(str(long))
        else:
            error.__cause__ = long if carrier == "cause" else ExceptionGroup("several", [long])

    def subject(x):
        raise error.with_traceback(None)

    report = verify.audit("tanh", subject, dtypes="float32", json=tmp_path / "r.json")
    assert len(str(report)) < 100_000
    finding = json.loads((tmp_path / "r.json").read_text())["findings"][0]
    assert re.fullmatch("(?s)It raised ValueError: first.{,5000}last", finding["summary"])
    assert "in subject" in finding["traceback"]
    assert len(finding["traceback"]) < 5000


def test_nor_can_an_assertion_s_message():
    with pytest.raises(AssertionError) as caught:
        verify.assert_conforms("tanh", raising(ValueError(MESSAGE)), dtypes="float32")
    assert_no_forgery(str(caught.value))
