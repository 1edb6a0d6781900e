"""Models that take other steps in 16 bits than in float32."""

import copy
import itertools
import random

import pytest

torch = pytest.importorskip("torch")

from test_trace_steps import Middle  # noqa: E402

import verify  # noqa: E402


def traced(*functions, dtype, size=1.0):
    """The report, and the error by two plain calls."""
    torch.manual_seed(0)
    ends = [torch.nn.Linear(32, 32, bias=False) for _ in range(2)]
    model = torch.nn.Sequential(ends[0], *map(Middle, functions), ends[1]).requires_grad_(False)
    x = torch.randn(64, 32) * size
    report = verify.trace(model, x, dtype=dtype)
    narrow, wide = copy.deepcopy(model).to(dtype)(x.to(dtype)), model(x)
    return report, float((narrow - wide).norm() / wide.norm())


def failures(report):
    return [(f.kind, f.module) for f in report.findings if f.verdict == "fail"]


def saturated(x):
    most = torch.finfo(x.dtype).max
    return x.clamp(-most, most) / 3e4


@pytest.mark.parametrize("hide", [saturated, lambda x: x.nan_to_num() / 3e4])
def test_an_overflow_that_a_later_module_hides_fails_where_it_happens(hide):
    report, error = traced(lambda x: x * 3e4, hide, dtype=torch.float16, size=8)
    assert failures(report) == [("overflow", "1")]
    assert report.error == pytest.approx(error, rel=0.01) and error > 0.3
    assert (report.shares[0].module, round(report.shares[0].share)) == ("1", 1)


def test_a_clamp_that_is_never_reached_passes():
    report, _ = traced(lambda x: x * 3e3, saturated, dtype=torch.float16)
    assert report.verdict == "pass"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.norm(dim=-1, keepdim=True).clamp_min(torch.finfo(x.dtype).eps),
        lambda x: x / (x.norm(dim=-1, keepdim=True) + (1e-2 if x.itemsize == 2 else 1e-8)),
        lambda x: x.relu() if x.dtype == torch.bfloat16 else x,
    ],
)
def test_a_constant_or_a_branch_that_depends_on_the_dtype_is_placed(function):
    report, error = traced(torch.sin, function, torch.tanh, dtype=torch.bfloat16, size=3e-4)
    assert failures(report) == [("departure", "2")]
    assert report.error == pytest.approx(error, rel=0.01)


def test_a_branch_that_comes_to_the_same_passes():
    def careful(x):
        return ((x / 32) ** 2 * 1024) if x.dtype == torch.float16 else x**2

    assert traced(careful, dtype=torch.float16, size=8)[0].verdict == "pass"


def test_a_wholly_masked_row_adds_no_error_that_float32_lacks():
    mask = torch.arange(64)[:, None] < 8

    def attention(x):
        return (x + mask.to(x.dtype) * torch.finfo(x.dtype).min).softmax(-1)

    report, error = traced(attention, dtype=torch.float16)
    assert report.verdict == "pass" and report.error == pytest.approx(error, rel=0.01)


def test_tipped_choices_and_a_models_own_state_accuse_nobody():
    report, error = traced(lambda x: (x + 20 > 20.3).to(x.dtype), dtype=torch.bfloat16)
    assert report.verdict == "pass" and error > 0.1
    assert any("makes other choices" in note for note in report.notes)
    calls = itertools.count(1)
    for stateful in lambda x: x * next(calls), lambda x: x * random.uniform(1, 9):
        assert traced(stateful, dtype=torch.bfloat16)[0].verdict == "pass"


def test_the_call_in_float32_leaves_a_captured_tensor_alone():
    total = torch.ones(8)
    verify.trace(lambda x: total.add_(x.float()) * 0.3 * x, torch.rand(8), dtype="bfloat16")
    assert total.tolist() == [1] * 8


def test_a_tipped_choice_hides_no_later_departure():
    def routed(x):
        return x * (x * 3e3 + 20).topk(8).indices.sum(-1, keepdim=True) / 128

    def normalized(x):
        return x / (x.norm(dim=-1, keepdim=True) + torch.finfo(x.dtype).eps)

    report, _ = traced(routed, normalized, dtype=torch.bfloat16, size=3e-4)
    assert failures(report) == [("departure", "2")]


def positions(x):
    return torch.arange(0, 64 * 33, 33, dtype=x.dtype)[:, None]


@pytest.mark.parametrize(
    "function", [lambda x: x + positions(x).sin(), lambda x: x + positions(x).long() % 2]
)
def test_positions_in_16_bits_fail_as_angles_and_as_indices(function):
    assert failures(traced(function, dtype=torch.bfloat16)[0]) == [("rounded-integers", "1")]


def test_rounded_positions_that_do_no_harm_pass():
    assert traced(lambda x: x + positions(x) / 2000, dtype=torch.bfloat16)[0].verdict == "pass"


def test_a_large_error_of_right_steps_warns_at_its_largest_share():
    report, error = traced(lambda x: (x + 100) - 100, dtype=torch.bfloat16)
    assert [(f.verdict, f.kind, f.module) for f in report.findings] == [("warn", "rounding", "1")]
    assert error > 1 / 16
