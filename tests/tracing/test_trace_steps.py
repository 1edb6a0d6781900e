"""Breaks, masks and custom kernels, each planted as the middle of three modules."""

import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.utils.checkpoint import checkpoint  # noqa: E402

import verify  # noqa: E402

KEPT = torch.ones(16, 64).tril().bool()


class Middle(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def traced(function, dtype, backward=False, width=64):
    torch.manual_seed(0)
    ends = [torch.nn.Linear(width, width) for _ in range(2)]
    model = torch.nn.Sequential(ends[0], Middle(function), ends[1])
    return verify.trace(model, torch.randn(16, width), dtype=dtype, backward=backward)


def found(report):
    assert {finding.module for finding in report.findings} <= {"1"}
    return [(f.verdict, f.kind, f.is_backward) for f in report.findings]


def operator(name, function):
    def typed(x: torch.Tensor) -> torch.Tensor:
        return function(x)

    return torch.library.custom_op(f"trace_tests::{name}", typed, mutates_args=())


def with_backward(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, upstream):
            return backward(ctx.saved_tensors[0], upstream)

    return Custom.apply


class ExpInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.exp_())
        return x

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.saved_tensors[0]


class GradientInPlace(torch.autograd.Function):
    """As fused losses do: in float32, out of PyTorch's sight, and keeping the gradient in `x`."""

    @staticmethod
    def forward(ctx, x):
        a = x.detach().float().numpy().copy()
        if x.requires_grad:
            x.data.copy_(torch.from_numpy(np.sinh(a) / a.size))
        ctx.gradient = x.detach()
        return torch.tensor(np.cosh(a).mean()).to(x.dtype)

    @staticmethod
    def backward(ctx, upstream):
        return ctx.gradient * upstream


def looped_norm(x, dtype):
    total = torch.zeros_like(x[:, :1], dtype=dtype)
    for column in x.split(1, -1):
        total = (total + column * column).to(dtype)
    return (x / total).to(x.dtype)


def numpy_norm(x, accumulator=None):
    a = x.detach().numpy()
    squares = np.cumsum(a * a, -1, dtype=accumulator)[:, -1:].astype(float)
    return torch.from_numpy(a / np.sqrt(squares)).to(x.dtype)


def numpy_tanh(x):
    return torch.from_numpy(np.tanh(x.detach().float().numpy())).to(x.dtype)


BREAKS = {
    "exp": (lambda x: (x * 20).exp() / (x * 20).exp().sum(), "float16", "overflow"),
    "absorbed": (lambda x: (x * 100).exp().log().clamp(-1e3, 1e3), "bfloat16", "overflow"),
    "flushed": (lambda x: x * 1e-4 * 1e-3 * 1e3 * 1e4, "float16", "underflow"),
    "log softmax": (lambda x: (x * 15).softmax(-1).log(), "float16", "underflow"),
    "product": (
        lambda x: x + (x * 4).sigmoid().pow(4).prod(-1, True).log(),
        "float32",
        "underflow",
    ),
    "log(1 - p)": (lambda x: (1 - (x * 6).sigmoid()).log(), "bfloat16", "infinity"),
    "masked row": (
        lambda x: x.masked_fill(~KEPT.tril(-1), -math.inf).softmax(-1),
        "float16",
        "nan",
    ),
}


@pytest.mark.parametrize(("function", "dtype", "kind"), BREAKS.values(), ids=BREAKS)
def test_the_first_break_is_the_only_finding(function, dtype, kind):
    assert found(traced(function, dtype)) == [("fail", kind, False)]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + (x - x.detach()) * 3e5, ("fail", "overflow", True)),
        (lambda x: (x * 1e4).float().mul(1e-8).half(), ("fail", "underflow", True)),
        (lambda x: torch.where(x > 0, x.sqrt(), 0), ("fail", "nan", False)),
    ],
)
def test_a_break_that_only_the_gradients_show(function, expected):
    assert traced(function, "float16").verdict != "fail"
    assert found(traced(function, "float16", backward=True)) == [expected]


def test_a_harmless_overflow_warns():
    report = traced(lambda x: 1 / (1 + (-20 * x).exp()), "float16")
    assert found(report) == [("warn", "overflow", False)]


@pytest.mark.parametrize(("size", "warns"), [(16_000, False), (17_000, True)])
def test_a_value_within_a_factor_of_4_of_overflowing_warns(size, warns):
    report = traced(lambda x: x / x.abs().max() * size / size, "float16")
    assert found(report) == [("warn", "near-overflow", False)] * warns


MASKS = {
    "-inf": lambda x: x.masked_fill(~KEPT, -math.inf),
    "lowest": lambda x: x * 30 + torch.where(KEPT, 0, torch.finfo(x.dtype).min).to(x.dtype),
    "-1e9": lambda x: x + (1 - KEPT.to(x.dtype)) * -1e9,
    "log": lambda x: x + KEPT.to(x.dtype).log(),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_mask_is_no_fault(mask, dtype):
    assert found(traced(lambda x: mask(x).softmax(-1), dtype, backward=True)) == []


def test_masked_outputs_do_not_count_toward_the_error():
    x = torch.randn(16, 64, generator=torch.Generator().manual_seed(0))
    for mask in MASKS.values():
        report = verify.trace(mask, x, dtype="bfloat16")
        assert report.verdict == "pass"
        assert 2.0**-12 < report.error < 2.0**-7


KERNELS = {
    "narrow_sum": (lambda x: looped_norm(x, x.dtype), "bfloat16", "accumulator"),
    "wide_sum": (lambda x: looped_norm(x, torch.float32), "bfloat16", None),
    "by_dtype": (lambda x: x * (1.03 if x.itemsize == 2 else 1), "bfloat16", "inaccurate"),
    "halved": (lambda x: x.half().to(x.dtype), "float32", "inaccurate"),
    "many_steps": (lambda x: (x - x.mean()) / x.std() * x.sigmoid(), "bfloat16", None),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_custom_operator_is_judged_against_its_wide_run(name):
    function, dtype, kind = KERNELS[name]
    report = traced(operator(name, function), dtype)
    assert found(report) == [("fail", kind, False)] * bool(kind)
    assert not report.unjudged


@pytest.mark.parametrize(("accumulator", "count"), [(None, 1), (float, 0)])
def test_a_module_that_leaves_pytorch_is_judged_whole(accumulator, count):
    report = traced(lambda x: numpy_norm(x, accumulator), "float16", width=1024)
    assert found(report) == [("fail", "inaccurate", False)] * count
    assert not report.unjudged


def test_a_kernel_with_no_wide_run_is_listed():
    def narrow_only(x):
        assert x.dtype == torch.bfloat16
        return x * 2

    report = traced(operator("narrow_only", narrow_only), "bfloat16")
    assert [(u.module, u.operator) for u in report.unjudged] == [("1", "trace_tests::narrow_only")]
    assert "Not judged: `trace_tests::narrow_only` in 1" in str(report)


def test_a_wrong_kernel_of_pytorchs_own_fails():
    with torch.library._scoped_library("aten", "IMPL") as library, pytest.warns(match="verrid"):
        library.impl(
            "asinh",
            lambda x: (x + (x * x + 1).sqrt()).log() * (1.03 if x.itemsize == 2 else 1),
            "CPU",
        )
        assert found(traced(torch.asinh, "bfloat16")) == [("fail", "inaccurate", False)]


def test_a_kernel_of_pytorchs_own_that_rounds_its_constant_does_not_fail():
    assert traced(lambda x: (x * 4).remainder(0.7), "bfloat16").verdict != "fail"


BACKWARDS = {
    "relu": (torch.relu, lambda x, g: g * (x > 0), lambda x, g: g),
    "2%": (torch.sin, lambda x, g: g * x.cos(), lambda x, g: g * x.cos() * 1.02),
    "opaque": (numpy_tanh, lambda x, g: g * (1 - x.tanh() ** 2), lambda x, g: g * (1 - x.tanh())),
    "zeros": (torch.exp, lambda x, g: g * x.exp(), lambda x, g: g * 0),
}


@pytest.mark.parametrize(("forward", "right", "wrong"), BACKWARDS.values(), ids=BACKWARDS)
def test_a_backward_must_be_the_derivative_of_its_forward(forward, right, wrong):
    sound = traced(with_backward(forward, right), "bfloat16", True)
    assert (found(sound), sound.unjudged) == ([], ())
    assert found(traced(with_backward(forward, wrong), "bfloat16", True)) == [
        ("fail", "backward", True)
    ]


@pytest.mark.parametrize("forward", [lambda x: (x * 8).round() / 8, lambda x: x.view_as(x)])
def test_a_gradient_that_is_the_kernels_purpose_is_listed_and_not_failed(forward):
    report = traced(with_backward(forward, lambda x, g: -g), "bfloat16", True)
    assert found(report) == []
    assert ["taken as meant" in u.reason for u in report.unjudged] == [True]


def rotated(x):
    turns = torch.polar(torch.ones(32), torch.arange(32.0))
    pairs = torch.view_as_complex(x.float().view(16, 32, 2))
    return torch.view_as_real(pairs * turns).flatten(1).type_as(x)


def overwritten(x):
    y = x.exp().clone()
    z = y * y.clone()[:, :1]
    z[:, ::2] += x[:, 1::2]
    z.T[5].mul_(3)
    return z


UNUSUAL = {
    "complex": rotated,
    "views in place": overwritten,
    "kernel in place": ExpInPlace.apply,
    "gradient in place": lambda x: x * GradientInPlace.apply(x.clone()),
    "overlapping": lambda x: x + x.unfold(1, 4, 2).exp().mean(),
    "dropout": lambda x: torch.nn.functional.dropout(x, 0.3) + torch.randn_like(x),
    "checkpoint": lambda x: checkpoint(torch.exp, x, use_reentrant=False),
    "reentrant": lambda x: checkpoint(torch.exp, x, use_reentrant=True),
    "scatter": lambda x: torch.zeros_like(x).index_add_(0, torch.arange(16) % 3, x),
}


@pytest.mark.parametrize("function", UNUSUAL.values(), ids=UNUSUAL)
@pytest.mark.parametrize("backward", [False, True])
def test_unusual_steps_are_followed_and_explain_the_error(function, backward):
    report = traced(function, "bfloat16", backward)
    assert found(report) == []
    assert max(report.error, report.gradient_error or 0) < 0.01
    assert abs(report.shares_by_line.get("(unexplained)", 0)) < 0.03


def test_an_output_written_in_place_keeps_its_truth():
    def norm(x):
        y = x.clone()
        y *= (x * x).mean(-1, keepdim=True).rsqrt()
        return y

    x = torch.linspace(-400, 400, 256).view(4, 64)
    failures = [f for f in verify.trace(norm, x, dtype="float16").findings if f.verdict == "fail"]
    assert [f.kind for f in failures] == ["overflow"]


def test_a_sum_kept_in_a_slice_is_an_accumulator():
    def total(x):
        out = x.new_zeros(2, 64)
        for row in x.repeat(25, 1).abs():
            out[0] += row
        return out

    assert found(traced(total, "bfloat16")) == [("fail", "accumulator", False)]


def test_a_scaled_loss_is_no_part_of_the_outputs_error():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(64, 64), torch.randn(16, 64)
    scaled = verify.trace(model, x, dtype="bfloat16", loss=lambda y: y.float().square().sum() * 1e3)
    assert scaled.error == pytest.approx(verify.trace(model, x, dtype="bfloat16").error)
