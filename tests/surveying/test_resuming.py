"""An interrupted survey goes on where it stopped, and two surveys agree or say why not."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import verify
from verify.cli import main
from verify.reports.survey import as_json
from verify.surveying.bindings import Bindings, Call
from verify.system.files import strict


def library(log, version="1", **changed):
    """Each cell that is audited adds its name to the log."""
    calls = {"tanh": "np.tanh(x)", "relu": "np.clip(x, 0, 6)", "absolute": "abs(x)"} | changed
    noting = f"with open({str(log)!r}, 'a') as log: log.write('{{}} ')".format
    (log.parent / "version").write_text(version)
    imports = (
        "import sys, pathlib, numpy as np\nsys.modules['toy'] = toy = type(sys)('toy')\n"
        f"toy.__version__ = pathlib.Path({str(log.parent / 'version')!r}).read_text()"
    )
    calls = {row: Call(text, noting(row)) for row, text in calls.items()}
    return [Bindings("toy", "numpy", imports, calls, dtypes=("float16",))]


def audited(log):
    rows = log.read_text().split()
    log.write_text("")
    return rows


def test_an_interrupted_survey_resumes_and_gives_the_same_report(tmp_path):
    def interrupt(done):
        if done > 0.5:
            raise KeyboardInterrupt

    log, folder = tmp_path / "log", tmp_path / "cells"
    with pytest.raises(KeyboardInterrupt):
        verify.survey(library(log), resume=folder, on_progress=interrupt)
    assert audited(log) == ["tanh", "relu"]
    with ThreadPoolExecutor(1) as pool:
        resumed = verify.survey(library(log), resume=folder, executor=pool)
    assert audited(log) == ["absolute"]
    again = verify.survey(library(log), resume=folder)
    assert audited(log) == []
    whole = verify.survey(library(log))
    assert strict(as_json(resumed)) == strict(as_json(again)) == strict(as_json(whole))
    assert (str(again), whole.verdict) == (str(whole), "fail")


def test_a_cell_is_audited_again_if_anything_changed(tmp_path, monkeypatch):
    log, folder = tmp_path / "log", tmp_path / "cells"

    def is_audited(libraries, seed=0):
        verify.survey(libraries, operations=["tanh"], resume=folder, seed=seed)
        return bool(audited(log))

    assert [is_audited(library(log)) for _ in range(2)] == [True, False]
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert is_audited(library(log))
    assert is_audited(library(log, version="2"))
    assert is_audited(library(log, version="2"), seed=1)
    assert is_audited(library(log, version="2", tanh="np.tanh(1 * x)"))
    monkeypatch.setenv("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    assert is_audited(library(log, version="2"))


def test_a_file_is_no_folder_to_resume_from(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(verify.UsageError, match="Cannot use the folder"):
        verify.survey("numpy", resume=tmp_path / "file")


def test_a_log_gets_lines_of_progress(monkeypatch):
    monkeypatch.setattr("verify.cli.survey.LOG_EVERY", 0)
    arguments = ["survey", "numpy", "--dtype=float16", "--operation=tanh", "--operation=relu"]
    result = CliRunner().invoke(main, arguments)
    assert re.findall(r"Surveyed (\d+)%", result.stderr)[:2] == ["50", "100"]
    assert "Surveyed" not in result.stdout


def test_what_is_not_deterministic_is_named():
    calls = {
        "tanh": "np.tanh(x.astype(float)) * (1 + 1e-9 * np.random.default_rng().random(x.shape))",
        "relu": Call("np.maximum(x, 0)", varies=True),
        "absolute": "abs(x)",
    }
    toy = Bindings("toy", "numpy", "import numpy as np", calls, dtypes=("float16",))
    survey = verify.survey([toy])
    assert re.findall(r"toy (\w+) is not deterministic", str(survey)) == ["tanh", "relu"]
    assert [cell["is_deterministic"] for cell in as_json(survey)["cells"]] == [False, False, True]
