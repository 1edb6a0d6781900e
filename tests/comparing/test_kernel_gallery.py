"""Faults as people have reported them. `python -m benchmarks.detection` runs the whole gallery."""

import pytest
from gallery.kernels import batch, cases_in

import verify

pytest.importorskip("torch")
REPORTED = batch("reported")
ONCE_MISSED = [
    ("first", "grouped_attention"),
    ("first", "paged_decode"),
    ("first", "biased_attention"),
    ("first", "residual_bmm"),
    ("first", "max_pool"),
    ("first", "cast_float8"),
    ("second", "rotary_lookup"),
    ("second", "repetition_penalty"),
    ("third", "int8_linear"),
    ("third", "focal_loss"),
    ("third", "softplus"),
    ("third", "lars_step"),
    ("third", "bilinear_resize"),
    ("fourth", "add_rms_norm"),
    ("fifth", "causal_conv"),
    ("fifth", "head_norm"),
]


def assert_caught_with_a_script(case):
    (finding, *_) = verify.compare(case.faulty, case.plain, case.args()).findings
    assert finding.verdict == "fail"
    with pytest.raises(AssertionError):
        exec(finding.reproducer, {"f": case.faulty})
    exec(finding.reproducer, {"f": case.fixed})


@pytest.fixture(autouse=True)
def scripts_leave_no_mode_on():
    import torch

    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_fault_is_found_from_an_ordinary_example(name):
    assert_caught_with_a_script(REPORTED[name])


@pytest.mark.parametrize("name", REPORTED)
def test_its_repair_does_not_fail(name):
    case = REPORTED[name]
    assert verify.compare(case.fixed, case.plain, case.args()).verdict != "fail"


@pytest.mark.parametrize(("source", "name"), ONCE_MISSED)
def test_faults_that_need_a_variation_of_their_own(source, name):
    assert_caught_with_a_script(batch(source)[name])


def test_the_shared_faults_show_on_their_triggers_and_not_in_their_repairs(shared):
    for name, case in cases_in(shared / "kernel_cases.py").items():
        for kernel in case.faulty, case.fixed:
            report = verify.compare(kernel, case.plain, case.trigger(), search=False)
            assert (report.verdict == "fail") == (kernel is case.faulty), name
