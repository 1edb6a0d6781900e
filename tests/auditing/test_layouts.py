"""Strided arrays, the path that training takes, and the report of what was tried."""

import re
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from reproducers import result_of

import reference
import verify
from verify.dtypes import DTYPES
from verify.operations.case import Case
from verify.subjects.host.frameworks import NumPy, laid_out
from verify.subjects.strides import LAYOUTS, placements

audit = partial(verify.audit, dtypes=["float32"], max_length=12, max_rows=8)


def as_packed(x):
    """What a kernel reads that takes the array's first address, and no strides."""
    if isinstance(x, np.ndarray):
        return np.lib.stride_tricks.as_strided(x, x.shape, np.empty(x.shape, x.dtype).strides)
    return x.as_strided(x.shape, x.new_empty(x.shape).stride(), x.storage_offset())


def layout_of(x):
    steps = [stride // x.itemsize for stride in x.strides]
    if x.flags.c_contiguous:
        return "contiguous"
    if 0 in steps:
        return "expanded"
    return "transposed" if x.flags.f_contiguous else "stepped" if steps[-1] > 1 else "padded"


@pytest.mark.parametrize("shape", [(5, 4), (2, 3, 4)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_keeps_the_numbers_and_poisons_its_gaps(layout, shape):
    x = np.arange(np.prod(shape), dtype=float).reshape(shape)
    x = x[:1].repeat(shape[0], 0) if layout == "expanded" else x
    case = Case.from_inputs(verify.OPERATIONS["softmax"], DTYPES["float64"], [x])
    view = laid_out(NumPy(None), x, placements(replace(case, strides=layout))[0])
    assert np.array_equal(view, x) and layout_of(view) == layout
    assert np.isnan(as_packed(view)).any() == (layout != "transposed")


@pytest.mark.parametrize(
    ("name", "layout"),
    [*product(["softmax", "l2_norm"], LAYOUTS), ("tanh", "padded"), ("attention", "transposed")],
)
def test_misreading_any_one_layout_fails_and_the_script_rebuilds_it(name, layout):
    def kernel(*args):
        *first, x = args
        x = as_packed(x) if layout_of(x) == layout else x
        return getattr(reference, name)(*first, np.nan_to_num(x))

    report = audit(name, kernel, framework="numpy", range=(-4, 4))
    (finding,) = report.findings
    assert (finding.verdict, finding.kind, report.sections[0].status) == ("fail", "strides", "fail")
    assert finding.summary.startswith(f"With {layout} ")
    assert np.array_equal(result_of(finding, kernel), finding.got)
    plain = getattr(reference, name)(*finding.inputs)
    assert np.all(np.abs(plain - finding.expected) <= finding.allowed)


def test_strides_are_sent_to_wide_rows_and_with_labels():
    def wide(x):
        return reference.softmax(np.nan_to_num(as_packed(x)) if x.shape[-1] > 512 else x)

    assert audit("softmax", wide, max_length=1000, masks=False).findings[0].kind == "strides"

    def labeled(logits, labels):
        return reference.cross_entropy(logits, as_packed(labels) if labels.ndim else labels)

    finding = audit("cross_entropy", labeled, framework="numpy").findings[0]
    assert (finding.kind, "labels" in finding.summary) == ("strides", True)
    assert np.array_equal(result_of(finding, labeled), finding.got)


def test_a_refusal_is_noted_and_hides_no_misread_upstream():
    def careful(x):
        if not x.flags.c_contiguous:
            raise ValueError("x must be contiguous")
        return np.tanh(x)

    def backward(upstream, x):
        careful(x)
        return reference.tanh_vjp(np.nan_to_num(as_packed(upstream)), x)

    report = audit("tanh", careful)
    assert report.verdict == "pass"
    assert "refused transposed, stepped, padded, expanded" in report.sections[0].notes[0]
    assert "layouts contiguous" in report.sections[0].tried
    finding = audit("tanh", careful, vjp=backward).findings[0]
    assert (finding.check, finding.kind) == ("gradient", "strides")
    assert "upstream" in finding.summary


@pytest.mark.parametrize("careless", ["forward", "saved input", "upstream"])
def test_torch_strides_reach_both_passes(careless):
    torch = pytest.importorskip("torch")

    def read(x, place):
        return as_packed(x) if place == careless and x.stride(-1) != 1 and len(x) > 1 else x

    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return read(x, "forward").relu()

        @staticmethod
        def backward(context, upstream):
            return read(upstream, "upstream") * (read(*context.saved_tensors, "saved input") > 0)

    (finding,) = audit("relu", Relu.apply, dtypes=["bfloat16"], range=(-2, 2)).findings
    assert finding.kind == "strides"
    assert finding.check == ("value" if careless == "forward" else "gradient")
    assert np.array_equal(result_of(finding, Relu.apply), finding.got, equal_nan=True)


def test_a_fault_of_every_layout_is_not_blamed_on_strides():
    report = audit("softmax", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True) * 1.00001)
    assert report.verdict == "fail" and "strides" not in [f.kind for f in report.findings]


def wrong_in_training(framework):
    library = pytest.importorskip(framework)
    if framework == "torch":
        return lambda x: x.amax(-1) + 0.01 * x.requires_grad
    if framework == "autograd":
        return lambda x: x.max(-1) + 0.01 * (not isinstance(x, np.ndarray))
    largest = library.custom_vjp(lambda x: x.max(-1))
    largest.defvjp(lambda x: (x.max(-1) + 0.01, x), lambda x, upstream: (x,))
    return library.jit(largest)


@pytest.mark.parametrize("framework", ["torch", "autograd", "jax"])
def test_a_value_that_is_wrong_only_in_training_fails(framework):
    f = wrong_in_training(framework)
    options = {"checks": ["value"], "width": 2, "max_rows": 1}
    finding = audit("maxout", f, framework=framework, **options).findings[0]
    assert (finding.verdict, finding.kind) == ("fail", "requires-grad")
    assert np.array_equal(result_of(finding, f), finding.got)


def test_an_inference_kernel_may_refuse_inputs_that_require_gradients():
    torch = pytest.importorskip("torch")
    kernel = lambda x: torch.from_numpy(np.tanh(x.numpy()))  # noqa: E731
    report = audit("tanh", kernel, framework="torch", checks=["value"])
    assert report.verdict == "pass" and "refused inputs that require gradients" in str(report)


def test_the_report_lists_exactly_the_widths_that_were_sent():
    sent = set()

    def softmax(x):
        sent.add(x.shape[-1])
        return reference.softmax(x)

    report = audit("softmax", softmax, max_length=700)
    listed = set()
    for low, high in re.findall(r"(\d+)(?: to (\d+))?", report.sections[0].tried[0]):
        listed.update(range(int(low), int(high or low) + 1))
    assert listed <= sent and len(sent - listed) <= 1  # infinities are sent at a width of their own
    text = " ".join(str(report).split())
    assert f"Tried: {report.sections[0].tried[0]}" in text
    assert "layouts contiguous, transposed, stepped, padded, expanded" in text


def test_the_report_lists_the_shapes_of_matrices():
    sent = set()

    def least_squares(X, y):
        sent.add("x".join(map(str, X.shape)))
        return reference.least_squares(X, y)

    tried = audit("least_squares", least_squares).sections[0].tried
    assert set(tried[0].removeprefix("X of shape ").split(", ")) == sent
