"""What a survey calls worse than its baseline, and the file that holds one."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import verify
from verify.cli import main
from verify.surveying.baseline import Baseline, Check, Failure, read
from verify.surveying.bindings import Bindings
from verify.surveying.comparison import Scope, compare
from verify.surveying.libraries import LIBRARIES

RELEASED = Path(__file__).parents[1] / "data" / "survey-0.1.0.json"
"""Release 0.1.0 wrote it, for NumPy's tanh, l2_norm and newton_step in float16."""
EVERYTHING = Scope((), (), ())


def baseline(state, operation="tanh", **fields):
    """One check: a library's or a cell's status, a verdict, or failures as "kind:count:excess".

    Among the failures, "share=" and "median=" give those numbers.
    """
    place = ("toy", operation, "float32")
    if state in ("missing", "broken", "absent"):
        return Baseline({}, {}, {} if state == "absent" else {"toy": state})
    if state in ("error", "unsupported"):
        return Baseline({}, {place: state}, {"toy": "surveyed"})
    found = re.findall(r"(\w+):(\d+):?(\S*)", state)
    failures = {kind: Failure(int(count), float(size or "inf")) for kind, count, size in found}
    numbers = {name: float(x) for name, x in re.findall(r"(\w+)=(\S+)", state)}
    check = Check("fail" if found else state, failures, numbers.get("share"), numbers.get("median"))
    return Baseline({(*place, "value"): check}, {}, {"toy": "surveyed"}, **fields)


def direction(old, new, failing=()):
    found = compare("old", old, new, EVERYTHING, failing)
    return " ".join(name for name in ("worse", "better", "unclear") for _ in getattr(found, name))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("pass", "warn", "worse"),
        ("warn", "a:1", "worse"),
        ("a:1", "warn", "better"),
        ("a:1", "a:1", ""),
        ("a:1", "a:1 b:1", "worse"),
        ("a:9", "b:1", "worse"),
        ("a:1 b:1", "a:1", "better"),
        ("a:1", "a:2", "worse"),
        ("a:2", "a:1", "better"),
        ("a:100", "a:102", ""),
        ("a:102", "a:100", ""),
        ("a:100", "a:103", "worse"),
        ("a:40000", "a:40201", "worse"),
        ("a:1000 b:3", "a:1003", "worse"),
        ("a:50 b:50", "a:90 b:10", "worse"),
        ("a:9:10", "a:9:19", ""),
        ("a:9:10", "a:9:21", "worse"),
        ("a:9:10", "a:1:21", "worse"),
        ("a:9:10", "a:9:inf", "worse"),
        ("a:9:21", "a:9:10", "better"),
        ("a:9:0", "a:9:0.9", ""),
        ("a:9:1e6 median=5", "a:9:1e6 median=500", "worse"),
        ("a:9:1e6 median=5", "a:3:1e6 median=500", "better"),
        ("a:1", "error", "worse"),
        ("a:1", "unsupported", "worse"),
        ("a:1", "missing", "worse"),
        ("a:1", "broken", "worse"),
        ("a:1", "absent", "worse"),
        ("absent", "a:1", "worse"),
        ("absent", "warn", ""),
        ("absent", "error", "worse"),
        ("absent", "broken", "worse"),
        ("missing", "broken", "worse"),
        ("missing", "missing", ""),
        ("broken", "broken", ""),
        ("error", "error", ""),
        ("error", "pass", "better"),
        ("unsupported", "error", "worse"),
        ("unsupported", "a:1", "worse"),
    ],
)
def test_what_counts_as_worse(before, after, expected):
    assert direction(baseline(before), baseline(after), ["toy"] * (after == "broken")) == expected


@pytest.mark.parametrize("other", [{"seed": 1}, {"auditor": "newer"}])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("pass", "a:1", "worse"),
        ("a:1", "a:1 b:1", "worse"),
        ("a:5 share=0.2", "a:5 share=0.2", ""),
        ("a:500 share=0.2", "a:20000 share=0.3", "unclear"),
        ("a:500 share=0.2", "a:5 share=0.01", "unclear"),
        ("a:500 share=0.2", "a:900 share=0.5", "worse"),
        ("a:1 share=0.0004", "a:9 share=0.003", "unclear"),
        ("a:1 share=0.0004", "a:90 share=0.03", "worse"),
        ("a:9:2", "a:9:200", "unclear"),
        ("a:9:2", "a:9:2e4", "worse"),
    ],
)
def test_what_counts_as_worse_on_other_inputs(before, after, expected, other):
    assert direction(baseline(before), baseline(after, **other)) == expected


@pytest.mark.parametrize(("version", "expected"), [("1", "unclear"), ("2", "worse")])
def test_a_new_auditor_s_warning_is_blamed_only_on_a_new_library(version, expected):
    old = baseline("pass", versions={"toy": "1"})
    assert direction(old, baseline("warn", versions={"toy": version}, auditor="newer")) == expected


@pytest.mark.parametrize(
    "scope",
    [
        Scope(["other"], (), ()),
        Scope((), ["relu"], ()),
        Scope((), (), ["float64"]),
        Scope((), (), (), [("toy", "tanh")]),
    ],
)
def test_what_was_not_asked_for_is_only_noted(scope):
    found = compare("old", baseline("a:1"), baseline("pass", "relu"), scope, [])
    assert not found.worse + found.better
    assert "not asked for" in found.notes[0]


def surveyed(calls, **options):
    library = Bindings("numpy", "numpy", "import numpy as np", calls, dtypes=("float16",))
    return verify.survey([library], operations=list(calls), **options)


NORM = "np.linalg.norm(x, axis=-1)"
SLIP = "np.where(x == 3, {}, {}).astype(x.dtype)".format
KNOWN = {"relu": SLIP(3.25, "np.maximum(x, 0)"), "absolute": SLIP(3.25, "abs(x)"), "l2_norm": NORM}
ALWAYS_INFINITE = {"l2_norm": f"np.full_like({NORM}, np.inf)"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline")
    surveyed(KNOWN, save_baseline=folder / "small.json", json=folder / "report.json")
    return folder / "small.json"


def test_the_small_file_holds_all_that_is_compared(saved):
    small, report = read(saved), read(saved.with_name("report.json"))
    assert replace(small, cells={}) == replace(report, cells={})
    assert len(small.checks["numpy", "l2_norm", "float16", "value"].failures) > 1


def test_nothing_changes_against_a_saved_baseline(saved):
    survey = surveyed(KNOWN, baseline=saved)
    assert (survey.verdict, survey.conforms) == ("fail", True)
    assert "  No change.\n\nPASS" in str(survey)


def test_a_failure_that_spreads_grows_or_turns_graver_is_worse(saved):
    calls = {"relu": "np.full_like(x, 7)", "absolute": SLIP(9, "abs(x)")} | ALWAYS_INFINITE
    survey = surveyed(calls, baseline=saved)
    assert [change.place[1] for change in survey.comparison.worse] == list(calls)
    assert not survey.conforms


def command(*arguments):
    return CliRunner().invoke(main, ["survey", "numpy", "--dtype", "float16", *map(str, arguments)])


def test_a_released_baseline_opens_whole_accuses_nothing_and_can_be_renewed(tmp_path):
    asked = [f"--operation={name}" for name in ("tanh", "l2_norm", "newton_step")]
    result = command(*asked, "--baseline", RELEASED, "--save-baseline", tmp_path / "new.json")
    assert (result.exit_code, "Another version of dlverify" in result.output) == (0, True)
    old, new = read(RELEASED), read(tmp_path / "new.json")
    failures = {"infinity": Failure(504, float("inf")), "inaccurate": Failure(136, 251)}
    assert old.checks["numpy", "l2_norm", "float16", "value"].failures == failures
    assert old.checks.keys() == new.checks.keys()
    assert {x.absence(("numpy", "newton_step", "float16")) for x in (old, new)} == {"unsupported"}


def test_a_released_baseline_still_catches_a_failure_that_spreads():
    survey = surveyed(ALWAYS_INFINITE, baseline=RELEASED)
    assert (len(survey.comparison.worse), survey.conforms) == (1, False)


def test_a_baseline_is_not_replaced_by_the_survey_that_reads_it(saved):
    before, result = saved.read_bytes(), command("--baseline", saved, "--save-baseline", saved)
    assert (result.exit_code, saved.read_bytes()) == (2, before)


def test_the_default_survey_s_baseline_is_small_even_if_everything_fails():
    failures = dict.fromkeys(("nan", "infinity", "inaccurate"), Failure(123456, 1.23e15))
    checks = {
        (library.name, operation, dtype, check): Check("fail", failures, 0.000123, 1.23e15)
        for library in LIBRARIES.values()
        for operation in library.calls
        for dtype in library.dtypes
        for check in ("value", "gradient")[: 1 + (library.framework != "numpy")]
    }
    assert len(Baseline(checks, {}, {}).as_file()) < 300_000


@pytest.mark.parametrize(
    "change",
    [
        {"checks": []},
        {"checks": {"numpy tanh": {"verdict": "pass"}}},
        {"checks": {"a b c d": 3}},
        {"checks": {"a b c d": {"verdict": "so-so"}}},
        {"checks": {"a b c d": {"verdict": "fail"}}},
        {"checks": {"a b c d": {"verdict": "fail", "failures": ["nan"]}}},
        {"checks": {"a b c d": {"verdict": "fail", "failures": {"nan": {"count": -1}}}}},
        {"checks": {"a b c d": {"verdict": "fail", "failures": {"nan": {"count": 10**400}}}}},
        {"checks": {"a b c d": {"verdict": "pass", "failing_share": "most"}}},
        {"libraries": {"numpy": None}},
        {"seed": "zero"},
    ],
)
def test_a_damaged_baseline_is_refused(saved, tmp_path, change):
    (tmp_path / "old.json").write_text(json.dumps(json.loads(saved.read_text()) | change))
    result = command("--baseline", tmp_path / "old.json")
    assert (result.exit_code, "is damaged" in result.output) == (2, True)


def test_a_new_dlverify_s_new_cells_are_no_regression():
    old = baseline("pass", "relu")
    both = Baseline(old.checks | baseline("a:1").checks, {}, old.libraries)
    assert direction(old, both) == "worse"
    assert direction(old, replace(both, auditor="newer")) == "unclear"
    assert direction(baseline("unsupported"), baseline("a:1", auditor="newer")) == "worse"


def test_a_withdrawn_call_is_no_lost_evidence(tmp_path):
    report = json.loads(RELEASED.read_text().replace('"l2_norm"', '"logsumexp"'))
    (tmp_path / "old.json").write_text(json.dumps(report))
    result = command(
        "--operation=tanh", "--operation=logsumexp", "--baseline", tmp_path / "old.json"
    )
    assert (result.exit_code, "not asked for this time: 1" in result.output) == (0, True)


@pytest.mark.parametrize(("after", "expected"), [("warn", "unclear"), ("a:1", "worse")])
def test_only_a_warning_may_come_and_go_where_calls_vary(after, expected):
    varying = [("toy", "tanh", "float32")]
    found = compare("old", baseline("pass"), baseline(after), EVERYTHING, [], varying)
    assert len(getattr(found, expected)) == 1
