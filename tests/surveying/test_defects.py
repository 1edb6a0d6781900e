"""The known defects are still true, and a report blames them only for their own failures."""

import json
from dataclasses import replace
from importlib import metadata

import pytest

import verify
from tools import defects, survey_pages
from verify.surveying.defects import defects_of, known_defects
from verify.surveying.libraries import LIBRARIES

NAMED = {defect.name: defect for defect in known_defects()}
NORM = NAMED["numpy-norm-squares"]


def is_as_seen(defect):
    name = defect.library
    distribution = {"sklearn": "scikit-learn"}.get(name, name)
    return defects.is_installed(name) and defect.was_seen_in(name, metadata.version(distribution))


needs_that_numpy = pytest.mark.skipif(not is_as_seen(NORM), reason="needs the recorded NumPy")


def test_every_reproducer_gives_its_wrong_number():
    if not defects.is_installed("scipy"):
        pytest.skip("needs scipy")
    if not (chosen := list(filter(is_as_seen, known_defects()))):
        pytest.skip("no library has the recorded version")
    assert defects.objections(chosen) == {}


@needs_that_numpy
def test_a_record_that_is_not_true_is_refused():
    changes = {
        "fixed": {"reproducer": NORM.reproducer.replace("float16", "float32")},
        "right": {"reproducer": "print(300)", "gives": 300.0},
        "other": {"reproducer": "print(300.5)", "gives": 310.0},
        "ours": {"reproducer": "import verify\n" + NORM.reproducer},
        "quiet": {"gives": "ValueError"},
        "misquoted": {"quote": "no such line"},
        "true": {},
    }
    records = [replace(NORM, name=name, **fields) for name, fields in changes.items()]
    assert [*defects.objections(records)] == [*changes][:-1]


def test_records_are_whole():
    assert len(NAMED) == len(known_defects())
    for defect in known_defects():
        assert defect.versions.keys() <= LIBRARIES.keys()
        assert len(defect.reproducer.splitlines()) <= 8


def test_the_published_defects_are_current():
    page = (survey_pages.DOCS / "survey-failures.md").read_text("utf-8")
    assert "\n\n".join(survey_pages.defects_part()) in page
    assert "\n\n".join(survey_pages.summary()) in (survey_pages.DOCS / "survey.md").read_text(
        "utf-8"
    )


@needs_that_numpy
def test_a_report_gives_the_defect_and_keeps_the_verdict(tmp_path):
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    files = {"json": tmp_path / "a.json", "html": tmp_path / "a.html"}
    survey = verify.survey("numpy", dtypes="float16", operations=["l2_norm", "variance"], **files)
    text, report = str(survey), json.loads(files["json"].read_text())
    assert text.index(NORM.title) < text.index("A documented trade-off")
    assert (text.count(NORM.title), survey.conforms) == (1, False)
    assert [(x["name"], x["seen"]) for x in report["defects"]] == [
        (NORM.name, ["numpy l2_norm value in float16"])
    ]
    failures = {(f["operation"], f["defect"]) for f in report["findings"] if f["verdict"] == "fail"}
    assert failures == {("l2_norm", NORM.name), ("variance", None)}
    assert f'id="defect-{NORM.name}"' in files["html"].read_text()


def test_another_version_or_another_call_is_not_explained():
    assert NORM in defects_of("numpy", NORM.versions["numpy"] + "+local")
    assert defects_of("numpy", "99.0") == defects_of("toy", None) == ()
    other = replace(LIBRARIES["numpy"], calls={"l2_norm": "x[..., 0] + np.inf"})
    assert NORM.title not in str(verify.survey([other], dtypes="float16"))
