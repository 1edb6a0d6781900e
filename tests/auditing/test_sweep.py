"""The exhaustive audit, on ranges small enough to check by other means."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import reference
import verify
from verify.auditing.audits import chosen_operation
from verify.auditing.sweep.screen import Question
from verify.auditing.sweep.spans import Span, spans_between
from verify.auditing.sweep.tally import Tally, inputs_of, tally_of
from verify.cli import main
from verify.grading.grader import Grader
from verify.grading.ledger import kinds_of
from verify.reports.audit import as_json
from verify.subjects.subject import Subject, Target
from verify.system.files import strict

NEEDLE = np.float32(1.2345678)
AROUND = (1.2, 1.3)


def bits(x):
    return int(np.float32(x).view(np.uint32))


def numbers(low, high):
    return np.concatenate([span.numbers() for span in spans_between(low, high)])


def sweep(operation, function, range=AROUND, **options):
    return verify.audit(operation, function, exhaustive=True, range=range, **options)


def tanh_but_for(x, wrong=0):
    return np.where(x == NEEDLE, np.float32(wrong), np.tanh(x))


def test_the_spans_hold_every_finite_number_once():
    spans = sorted(spans_between(-np.inf, np.inf), key=lambda span: span.start)
    gaps = [(a.stop, b.start) for a, b in pairwise(spans) if a.stop != b.start]
    assert (spans[0].start, spans[-1].stop) == (0, bits(-np.inf))
    assert gaps == [(bits(np.inf), 2**31)]
    question = Question(verify.OPERATIONS["tanh"], "value", Grader())
    for span in spans:
        ends = question.case(span.numbers(max(len(span) - 1, 1)))
        assert (ends.in_working_range == span.in_working_range).all()


@pytest.mark.parametrize(
    ("low", "high"),
    [(0.1, 0.1001), (-0.3001, -0.3), (1, 1), (0, 0), (-1e-43, 2e-43), (3.4028e38, 1e300)],
)
def test_a_range_takes_just_the_numbers_in_it(low, high):
    x = numbers(low, high)
    assert low <= float(x.min())
    assert float(x.max()) <= high
    with np.errstate(over="ignore"):
        below, above = np.nextafter(x.min(), -np.inf), np.nextafter(x.max(), np.inf)
    assert float(below) < low
    assert float(above) > high
    assert len(set(x.view(np.uint32))) == len(x)


@pytest.mark.parametrize(
    ("wrong", "kind"),
    [(np.tanh(NEEDLE) + 2e-6, "relative-accuracy"), (0, "inaccurate"), (np.nan, "nan")],
)
def test_one_wrong_input_is_found(wrong, kind):
    def subject(x):
        return tanh_but_for(x, wrong)

    report = sweep("tanh", subject)
    (finding,) = report.findings
    assert (finding.kind, finding.count, finding.inputs[0].item()) == (kind, 1, NEEDLE)
    assert report.judged == len(numbers(*AROUND))
    assert [peak.x for peak in report.sections[0].peaks] == [NEEDLE, NEEDLE]


def test_the_largest_error_in_ulps_matches_a_plain_computation():
    x = numbers(0.54, 0.56)  # the results cross 0.5
    true = np.tanh(x.astype(np.float64))
    ulps = np.abs(np.tanh(x) - true) / 2.0 ** (np.frexp(true)[1] - 24)
    report = sweep("tanh", np.tanh, (0.54, 0.56))
    peak = report.sections[0].peaks[0]
    assert (report.verdict, peak.measure, peak.x) == ("pass", "ulps", x[ulps.argmax()])
    assert peak.ulps == pytest.approx(ulps.max(), rel=1e-6)


def naive_softplus(x):
    return np.log(1 + np.exp(x))


def naive_slope(w, x):
    return w * np.exp(x) / (1 + np.exp(x))


def noisy(function, roundings):
    return lambda x: function(x) * (1 + np.float32(roundings * 2**-24) * np.sin(x * 1e5))


# Each starts a little before a change of verdict, or where the errors straddle a limit.
@pytest.mark.parametrize(
    ("name", "function", "vjp", "start"),
    [
        ("softplus", naive_softplus, None, 88.5),
        ("softplus", naive_softplus, None, -16.6),
        ("softplus", naive_softplus, None, -87.2),
        ("softplus", naive_softplus, None, 1e30),
        ("softplus", naive_softplus, naive_slope, 88.5),
        ("tanh", noisy(np.tanh, 60), None, 0.7),
        ("tanh", noisy(np.tanh, 25), None, 1e-20),
        ("tanh", lambda x: np.tanh(x) * np.float32(1.1), None, 3),
        ("tanh", lambda x: np.tanh(x) * np.float32(1.1), None, 1e-20),
        ("silu", lambda x: x / (1 + np.exp(-x)), None, -88.5),
        ("silu", np.abs, lambda w, x: w * 0.01, -1.275),
        ("hard_tanh", np.abs, lambda w, x: w * 0.5, 1),
        ("relu", np.abs, lambda w, x: w * 0, 1e-40),
        ("exp(x)", lambda x: np.minimum(np.exp(x), np.float32(1e38)), None, 88.5),
        ("exp(x)", np.exp, None, 88.5),
        ("sin(x)", noisy(np.sin, 1e7), None, 1e6),
        ("log(1 + exp(x))", naive_softplus, None, 1e4),
        ("sqrt(1.004 - x)", lambda x: np.sqrt(1.004 - x.astype(float)) + 1e-4, None, 1),
    ],
)
def test_the_screen_gives_what_the_judge_alone_would(name, function, vjp, start):
    operation = verify.OPERATIONS.get(name) or chosen_operation(None, name, None)
    question = Question(operation, "gradient" if vjp else "value", Grader())
    span = Span(bits(start), bits(start) + 70_001)
    case = question.case(inputs_of(question, span.numbers()))
    with Subject(Target(function, vjp, "numpy"), operation, None) as subject:
        tally = tally_of(subject, question, span, 0)
        judgment = question.grader(case, subject(case).got)
    kinds, plain = kinds_of(judgment), Tally()
    plain.offer_peaks(judgment)
    assert tally.judged == case.count
    assert +tally.counts == Counter(kinds[kinds > 0].tolist())
    for key, peak in plain.peaks.items():
        assert getattr(tally.peaks[key], key[0]) == pytest.approx(getattr(peak, key[0]), rel=2e-6)
    for kind, examples in tally.examples.items():
        assert {*case.args[0][kinds == kind, 0][[0, -1]]} <= {x for x, _ in examples}


def test_a_clean_region_ends_before_the_one_wrong_input():
    assert sweep("tanh", tanh_but_for, (0.5, 2)).sections[0].regions == (
        "no failure seen for |x| <= 1.2",
    )


def test_counts_are_those_of_every_input():
    x = numbers(87, 90)
    with np.errstate(over="ignore"):
        overflowed = np.isinf(naive_softplus(x))
    report = sweep("softplus", naive_softplus, (87, 90))
    assert [(f.kind, f.count) for f in report.findings] == [("infinity", overflowed.sum())]
    assert report.sections[0].peaks[0].x == x[overflowed][0]


def test_flushing_to_zero_is_no_error():
    def flushing(x):
        return np.where(x < 2.0**-126, np.float32(0), x)

    report = sweep("relu", flushing, (1.17e-38, 1.18e-38))
    assert (report.verdict, report.sections[0].peaks[0].ulps) == ("pass", 0)


def test_a_fault_that_needs_a_large_batch_is_reproduced_in_one():
    def subject(x):
        return tanh_but_for(x) if x.size > 1000 else np.tanh(x)

    (finding,) = sweep("tanh", subject).findings
    x = finding.inputs[0].astype(np.float32)
    assert subject(x)[finding.index] == 0


def test_a_fault_that_never_recurs_is_kept():
    seen = []

    def subject(x):
        if seen or NEEDLE not in x or x.size != 2**18:
            return np.tanh(x)
        seen.append(x)
        return tanh_but_for(x)

    (finding,) = sweep("tanh", subject).findings
    assert (finding.verdict, finding.inputs[0].item()) == ("fail", NEEDLE)


def test_a_broken_invariant_is_found_within_the_allowed_error():
    at_most_one = verify.Invariant("the result is at most 1", lambda y, *_: y <= 1)
    operation = replace(verify.OPERATIONS["tanh"], invariants=(at_most_one,))

    def subject(x):
        return np.where(x == np.float32(20.12345), np.float32(1 + 2**-23), np.tanh(x))

    assert [(f.kind, f.count) for f in sweep(operation, subject, (20, 21)).findings] == [
        ("invariant", 1)
    ]


def test_the_gradient_is_swept_when_asked_for():
    torch = pytest.importorskip("torch")

    def subject(x):
        return torch.where(x == float(NEEDLE), x.detach().tanh(), x.tanh())

    assert [s.check for s in sweep("tanh", subject).sections] == ["value"]
    (finding,) = sweep("tanh", subject, checks=["gradient"]).findings
    assert (finding.check, finding.count, finding.inputs[0].item()) == ("gradient", 1, NEEDLE)


def test_a_formula_is_swept():
    (finding,) = sweep(None, tanh_but_for, formula="1 - 2/(exp(2*x) + 1)").findings
    assert (finding.count, finding.inputs[0].item()) == (1, NEEDLE)


def test_a_reference_is_judged_by_arb_or_refused():
    assert sweep("tanh", reference.tanh, (1, 1.001)).sections[0].peaks[0].ulps <= 0.5
    with pytest.raises(verify.UsageError, match="screened by itself"):
        sweep("tanh", reference.tanh, None)


def test_a_wrong_reference_is_overruled_by_arb():
    operation = replace(verify.OPERATIONS["tanh"], reference=lambda x: np.tanh(x) + 1e-3)
    assert sweep(operation, np.tanh, (1, 1.001)).verdict == "pass"
    with pytest.raises(verify.UsageError, match="Arb contradicts"):
        sweep(operation, np.tanh, None)


@pytest.mark.parametrize(
    ("operation", "options", "message"),
    [
        ("softmax", {}, "elementwise operation of one argument"),
        ("binary_cross_entropy", {}, "elementwise operation of one argument"),
        ("tanh", {"dtypes": ["float64"]}, "is for float32"),
        ("tanh", {"range": (0.1, 0.1)}, "holds no float32"),
        ("tanh", {"jobs": 0}, "jobs must be"),
        ("tanh", {"executor": 2}, "must be a concurrent.futures.Executor"),
        (verify.Operation("bare", lambda m, x: m.tanh(x)), {"range": None}, "--range"),
    ],
)
def test_a_wrong_call_is_refused(operation, options, message):
    with pytest.raises(verify.UsageError, match=message):
        sweep(operation, np.tanh, **options)


@pytest.fixture
def same_on():
    """Checks that a lambda's report, over several spans, is the one made in this process."""
    needle = NEEDLE

    def check(range=(0.99, 1.25), **where):
        subject = lambda x: np.where(x == needle, np.nan, np.tanh(x) + 1e-3 * (x < 1))  # noqa: E731
        here, there = (sweep("tanh", subject, range, **options) for options in ({}, where))
        assert len(here.findings) == 2
        assert strict(as_json(here)) == strict(as_json(there))

    return check


def test_threads_give_the_same_result(same_on):
    with ThreadPoolExecutor(2) as pool:
        same_on(executor=pool)


def test_jobs_give_the_same_result(same_on):
    same_on((0.99, 4), jobs=2)


def test_a_process_pool_gives_the_same_result_or_says_why_it_cannot(same_on):
    lock = threading.Lock()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        same_on(executor=pool)
        with pytest.raises(verify.UsageError, match="cannot be sent"):
            sweep("tanh", lambda x: lock and np.tanh(x), executor=pool)


def test_a_dask_cluster_gives_the_same_result(same_on):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves its health checks over HTTP even with no dashboard.
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        same_on(executor=client.get_executor())
        assert sweep("tanh", "numpy:tanh", executor=client.get_executor()).verdict == "pass"


def target_that(action, folder):
    """A subject that misbehaves at one input."""
    source = f"""
        import os, pathlib, re, time
        import numpy as np
        here = pathlib.Path(__file__).parent

        def f(x):
            if np.float32({NEEDLE}) in x:
                (here / "reached").touch()
                {action}
            return np.tanh(x)
    """
    (folder / "rough.py").write_text(textwrap.dedent(source))
    return f"{folder}/rough.py:f"


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        ("os._exit(3)", "crash"),
        ("time.sleep(600)", "hang"),
        ("raise ValueError", "exception"),
        ("return x[:0]", "wrong-shape"),
        ("return np.tanh(x, out=x)", "changed-input"),
    ],
)
def test_a_call_error_is_traced_to_its_input(tmp_path, action, kind):
    report = sweep("tanh", target_that(action, tmp_path), timeout=2 if kind == "hang" else 60)
    (finding,) = report.findings
    assert (finding.kind, finding.verdict, finding.inputs[0].item()) == (kind, "fail", NEEDLE)
    assert ("every finite" in str(report)) == (kind == "changed-input")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_sweep_leaves_no_process(tmp_path, stop, status):
    psutil = pytest.importorskip("psutil")
    stuck_in_c = target_that("re.match('(a*)*b', 'a' * 99)", tmp_path)
    arguments = ["audit", "tanh", stuck_in_c, "--exhaustive", "-j", "2", "--range", "1", "8"]
    with subprocess.Popen(
        [sys.executable, "-m", "verify", *arguments],
        cwd=Path(verify.__file__).parents[1],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as command:
        try:
            wait_until((tmp_path / "reached").exists)
            children = psutil.Process(command.pid).children(recursive=True)
        finally:
            os.kill(command.pid, stop)
    assert command.returncode == status
    assert len(children) >= 3

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, children)), 30)


def test_the_command_reports_the_largest_error(tmp_path):
    path = tmp_path / "report.json"
    arguments = ["tanh", "numpy:tanh", "--exhaustive", "--range", "1", "1.1", "--json", str(path)]
    result = CliRunner().invoke(main, ["audit", *arguments])
    (section,) = json.loads(path.read_text())["sections"]
    by_ulps, by_excess = section["peaks"]
    assert (result.exit_code, section["dtype"], section["check"]) == (0, "float32", "value")
    assert f"{by_ulps['ulps']:.4g} ulps at x = {np.float32(by_ulps['x'])!s}" in result.output
    assert by_excess["excess"] == pytest.approx(section["largest_excess"])


def test_progress_rises_to_one():
    done = []
    sweep("tanh", np.tanh, (0.99, 1.01), on_progress=done.append)
    assert done == sorted(done)
    assert 0 < done[0] < done[-1] == 1
