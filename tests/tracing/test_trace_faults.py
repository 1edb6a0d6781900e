"""Planted faults are placed in the right module, and sound models draw no failure."""

import pytest

torch = pytest.importorskip("torch")

from small_models import Convolutional, Recurrent, Transformer, made  # noqa: E402

import verify  # noqa: E402

KINDS = Transformer, Convolutional, Recurrent


def failures(report):
    return [(f.kind, f.module) for f in report.findings if f.verdict == "fail"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_a_sound_model_draws_no_failure(kind, dtype):
    other = made(kind)[0] if dtype == "bfloat16" else None
    report = verify.trace(*made(kind), dtype=dtype, backward=dtype != "float64", against=other)
    assert failures(report) == []
    assert not [f for f in report.findings if f.kind in ("disagreement", "weights")]
    assert not (other and report.matching.uncompared)
    if dtype != "float64":
        assert report.judged > report.steps / 2
        assert not report.unjudged


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("fault", "options", "expected"),
    [
        ("overflow", {"dtype": "float16"}, ("overflow", "layers.1.norm1")),
        ("accumulator", {"dtype": "bfloat16"}, ("accumulator", "layers.1.down")),
        ("backward", {"dtype": "bfloat16", "backward": True}, ("backward", "layers.1.act")),
    ],
)
def test_a_fault_is_found_with_no_second_model(kind, fault, options, expected):
    assert failures(verify.trace(*made(kind, fault), **options)) == [expected]


@pytest.mark.parametrize(
    ("kind", "fault", "expected"),
    [
        *((kind, "eps", ("disagreement", "layers.1.norm1")) for kind in KINDS),
        *((kind, "activation", ("disagreement", "layers.1.act")) for kind in KINDS),
        *((kind, "transposed", ("weights", "layers.1.out")) for kind in KINDS[1:]),
        (Transformer, "transposed", ("weights", "layers.1.attention.out")),
        (Transformer, "heads", ("disagreement", "layers.1.attention")),
        (Transformer, "rotary", ("disagreement", "layers.1.attention")),
    ],
)
def test_a_port_parts_in_one_module_alone(kind, fault, expected):
    report = verify.trace(*made(kind, fault), dtype="bfloat16", against=made(kind)[0])
    assert [(f.kind, f.module) for f in report.findings] == [expected]
    assert report.verdict == "fail"


def test_an_overflow_has_its_line_its_operands_and_its_wide_value():
    model, args = made(Transformer, "overflow")
    (found,) = verify.trace(model, args, dtype="float16").findings
    seen = []
    model.layers[1].norm1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(*args)
    file, _, number = found.line.rpartition(":")
    with open(file) as source:
        assert "(x * 400).pow(2)" in source.readlines()[int(number) - 1]
    assert found.got == torch.inf
    assert found.wide == pytest.approx((400 * seen[0].abs().max().item()) ** 2, rel=0.01)
    assert "[2, 12, 32]" in found.operands[0]


def test_a_model_too_large_for_the_shares_gets_the_rest():
    model, args = made(Transformer, "overflow")
    model.layers[0].act.fault = "activation"
    model.layers[2].down.fault = "accumulator"
    other = made(Transformer)[0]
    report = verify.trace(model, args, dtype="float16", against=other, max_memory=1e-6)
    assert failures(report) == [
        ("disagreement", "layers.0.act"),
        ("overflow", "layers.1.norm1"),
        ("accumulator", "layers.2.down"),
    ]
    assert report.shares == []
    assert "max_memory" in str(report)
