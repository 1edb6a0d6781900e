import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import verify
from verify.cli import main
from verify.reports.survey import as_json
from verify.surveying.bindings import Bindings, Call
from verify.surveying.results import TradeOff
from verify.system.files import strict

SMALL = ["--dtype", "float16", "--operation", "tanh", "--operation", "l2_norm"]


def library(name="toy", imports="import numpy as np", **calls):
    return Bindings(name, "numpy", imports, calls or {"tanh": "np.tanh(x)"}, dtypes=("float32",))


def command(*arguments):
    return CliRunner().invoke(main, ["survey", *map(str, arguments)])


def run_script(script):
    """Without this package on the path."""
    done = subprocess.run([sys.executable, "-I", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def statuses(survey):
    return {(cell.library, cell.operation): cell.status for cell in survey.cells}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """NumPy's tanh passes. Its norm overflows."""
    path = tmp_path_factory.mktemp("survey") / "first.json"
    return command("numpy", *SMALL, "--json", path), path


def test_the_command_prints_a_matrix_and_writes_strict_json(first):
    result, path = first
    assert result.exit_code == 1
    assert re.search(r"^tanh +ok\nl2_norm +FAIL$", result.output, re.MULTILINE)
    report = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert (report["schema"], report["verdict"], report["seed"]) == (1, "fail", 0)
    assert report["versions"]["numpy"] == np.__version__
    finding = report["findings"][0]
    assert (finding["library"], finding["operation"]) == ("numpy", "l2_norm")
    assert {"verdict", "kind", "check", "dtype", "inputs", "got", "allowed"} <= finding.keys()
    assert "print(np.linalg.norm(x, axis=-1))" in finding["reproducer"]


def test_the_same_survey_is_no_worse_than_its_baseline(first, tmp_path):
    again = tmp_path / "again.json"
    result = command("numpy", *SMALL, "--baseline", first[1], "--json", again)
    assert result.exit_code == 0
    assert "No change" in result.output
    assert json.loads(again.read_text())["findings"] == json.loads(first[1].read_text())["findings"]


def test_a_baseline_names_what_got_worse_and_what_got_better(first, tmp_path):
    report = json.loads(first[1].read_text())
    report["findings"] = [report["findings"][0] | {"operation": "tanh"}]
    (tmp_path / "old.json").write_text(json.dumps(report))
    result = command("numpy", *SMALL, "--baseline", tmp_path / "old.json")
    assert result.exit_code == 1
    assert re.search("WORSE +numpy l2_norm float16 value: pass -> fail", result.output)
    assert re.search("better +numpy tanh float16 value: fail -> pass", result.output)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda report: "{", "not JSON"),
        (lambda report: [], "not a survey's report"),
        (lambda report: report | {"command": "audit"}, "not a survey's report"),
        (lambda report: report | {"schema": 2}, "schema 2"),
        (lambda report: report | {"cells": None}, "damaged"),
        (lambda report: report | {"findings": [{}]}, "damaged"),
        (lambda report: report | {"findings": [3]}, "damaged"),
        (lambda r: r | {"findings": [r["findings"][0] | {"verdict": "so-so"}]}, "damaged"),
        (lambda report: report | {"cells": [], "findings": []}, "judged nothing"),
    ],
)
def test_an_unusable_baseline_is_refused(first, tmp_path, change, message):
    changed = change(json.loads(first[1].read_text()))
    (tmp_path / "old.json").write_text(changed if changed == "{" else json.dumps(changed))
    result = command("numpy", "--baseline", tmp_path / "old.json")
    assert (result.exit_code, message in result.output) == (2, True)


def test_a_baseline_with_nothing_in_common_is_refused(first):
    result = command("scipy", "--baseline", first[1])
    assert (result.exit_code, "nothing that this survey asks for" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pytorch"], "Did you mean torch?"),
        (["numpy", "--dtype", "float8"], "Unknown dtype"),
        (["numpy", "--operation", "tan"], "Did you mean tanh"),
        (["numpy", "--operation", "attention"], "Nothing would be judged"),
        (["numpy", "--baseline", "absent.json"], "Cannot read the baseline"),
        (["numpy", "--timeout", "0"], "timeout must be"),
        (["numpy", "--operation", "newton_step", "--dtype", "float16"], "Nothing was judged"),
    ],
)
def test_a_wrong_call_exits_with_2(arguments, message):
    result = command(*arguments)
    assert (result.exit_code, message in result.output) == (2, True)


def test_no_library_stops_the_rest():
    fragile = library(
        "fragile",
        "import os, numpy as np",
        sigmoid="os.abort()",
        tanh="np.tanh(x)",
        relu="1 / 0",
        absolute="os._exit(0)",
    )
    survey = verify.survey(
        [
            library("not_installed", "import not_installed"),
            library("raises", "raise OSError('bad \\x1b[31m wheel')"),
            library("needs_another", "import not_installed"),
            library("crashes", "import os; os.abort()"),
            fragile,
            library(),
        ]
    )
    expected = ["missing", "broken", "broken", "broken", "surveyed", "surveyed"]
    assert [x.status for x in survey.libraries] == expected
    assert statuses(survey) == {
        ("fragile", "sigmoid"): "error",
        ("fragile", "tanh"): "pass",
        ("fragile", "relu"): "fail",
        ("fragile", "absolute"): "error",
        ("toy", "tanh"): "pass",
    }
    assert "killed by SIGABRT" in str(survey)
    assert "\x1b" not in str(survey)


def test_a_library_that_hangs_is_given_up():
    with pytest.raises(verify.UsageError, match=r"(?s)Nothing was judged.*within 1 s"):
        verify.survey([library(imports="import time; time.sleep(600)")], timeout=1)


def test_a_missing_library_fails_only_if_it_was_named(monkeypatch):
    known = [library(), library("not_installed", "import not_installed")]
    monkeypatch.setattr("verify.api.surveys.LIBRARIES", {x.name: x for x in known})
    assert verify.survey().verdict == "pass"
    assert not verify.survey(["toy", "not_installed"]).conforms


def test_an_interruption_stops_the_other_workers():
    def interrupt(_):
        raise KeyboardInterrupt

    start = time.monotonic()
    sleeper = library("sleeper", "import time; time.sleep(300)")
    with pytest.raises(KeyboardInterrupt):
        verify.survey([sleeper, library()], jobs=2, on_progress=interrupt)
    assert time.monotonic() - start < 300


def test_a_trade_off_labels_only_what_it_covers_and_excuses_nothing():
    documented = TradeOff("It is clipped.", kinds=("inaccurate",))
    survey = verify.survey(
        [
            library(
                relu=Call("np.clip(x, 0, 6)", trade_off=documented),
                absolute=Call("np.where(x < 0, np.nan, np.clip(x, 0, 6))", trade_off=documented),
            )
        ]
    )
    assert [(c.status, c.is_trade_off) for c in survey.cells] == [("fail", True), ("fail", False)]
    assert not survey.conforms
    assert "FAIL*" in str(survey)
    assert "It is clipped." in str(survey)


def survey_on(executor):
    options = {"dtypes": ["float32", "float16"], "operations": ["tanh", "l2_norm"], "seed": 3}
    return strict(as_json(verify.survey("numpy", executor=executor, jobs=1, **options)))


@pytest.fixture(scope="module")
def serial():
    return survey_on(None)


def test_threads_give_the_same_result(serial):
    with ThreadPoolExecutor(2) as pool:
        assert survey_on(pool) == serial


def test_a_dask_cluster_gives_the_same_result(serial):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    no_dashboard = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(**options, **no_dashboard) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert survey_on(client.get_executor()) == serial
    assert serial["findings"]


def test_the_page_is_written(tmp_path):
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    verify.survey([library(relu="np.clip(x, 0, 6)")], html=tmp_path / "survey.html")
    assert "np.clip(x, 0, 6)" in (tmp_path / "survey.html").read_text()


@pytest.mark.parametrize(
    ("name", "version", "operation", "check"),
    [("torch", "2.13", "logsumexp", "gradient"), ("optax", "0.2.9", "cross_entropy", "value")],
)
def test_the_search_finds_a_known_defect_unaided(name, version, operation, check):
    if not pytest.importorskip(name).__version__.startswith(version):
        pytest.skip(f"the defect is known in {name} {version}")
    survey = verify.survey(name, dtypes="float32", operations=operation)
    finding = next(f for _, f in survey.findings if (f.verdict, f.check) == ("fail", check))
    # Equal large logits: each gets the whole gradient, or the loss is 0.
    assert finding.worst.got[finding.worst.index] == (1 if check == "gradient" else 0)
    assert "verify" not in finding.worst.reproducer
    assert re.search(r"\[[01]\.", run_script(finding.worst.reproducer))
