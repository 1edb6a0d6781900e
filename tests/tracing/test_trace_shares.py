"""The error, its shares and the remedies, against experiments that use nothing of `trace`."""

import copy

import pytest

torch = pytest.importorskip("torch")

from small_models import Convolutional, Transformer, made  # noqa: E402

import verify  # noqa: E402


def relative(got, truth):
    got, truth = (torch.cat([x.double().flatten() for x in xs]).detach() for xs in (got, truth))
    return float((got - truth).norm() / truth.norm())


class Stream(torch.nn.Module):
    """Many small updates to a residual stream, which `wide` keeps in float32."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(24))
        self.wide = False

    def forward(self, x):
        dtype = x.dtype
        x = x.float() if self.wide else x
        for layer in self.layers:
            update = layer(x.to(dtype)).tanh() / 8
            x = x + update
        return x


@pytest.mark.parametrize("kind", [Transformer, Convolutional])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_errors_are_those_of_a_plain_run(kind, dtype):
    model, args = made(kind)

    def loss(y):
        return y.float().square().mean()

    def plain(dtype):
        cast = copy.deepcopy(model).to(dtype)
        y = cast(*(x.to(dtype) if x.is_floating_point() else x for x in args))
        return [y], torch.autograd.grad(loss(y), list(cast.parameters()))

    report = verify.trace(model, args, dtype=dtype, loss=loss)
    outputs, gradients = map(relative, plain(dtype), plain(torch.float64))
    assert (report.error, report.gradient_error) == pytest.approx((outputs, gradients), rel=0.01)
    assert sum(share.share for share in report.shares) == pytest.approx(1, abs=0.005)
    assert abs(report.shares_by_line.get("(unexplained)", 0)) < 0.1


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_large_run_in_float32_has_the_shares_of_one_in_float64(dtype, monkeypatch):
    wide = verify.trace(*made(Transformer), dtype=dtype).shares_by_module
    monkeypatch.setattr("verify.tracing.pytorch.program._SMALL", 0)
    narrow = verify.trace(*made(Transformer), dtype=dtype).shares_by_module
    assert [narrow[name] for name in wide] == pytest.approx([*wide.values()], abs=0.002)


def test_the_remedy_does_what_it_says_when_the_code_is_changed():
    torch.manual_seed(0)
    model, x = Stream(), torch.randn(64, 64)
    report = verify.trace(model, x, dtype="bfloat16")
    truth = copy.deepcopy(model).double()(x.double())
    model.bfloat16().wide = True
    mended = relative([model(x.bfloat16())], [truth])
    (remedy,) = report.remedies
    assert remedy.lines == (report.shares[0].line,)
    assert remedy.measured == pytest.approx(mended, rel=0.01)
    # The prediction takes the errors to be independent. 4,096 entries make that good to a few %.
    assert remedy.predicted == pytest.approx(mended, rel=0.15)
    assert mended < report.error / 2
    assert f"Keep test_trace_shares.py:{remedy.lines[0].rpartition(':')[2]} in float32" in str(
        report
    )


def test_a_module_that_cancels_has_the_error():
    model, args = made(Transformer, depth=4)
    norm = model.layers[2].norm2
    norm.forward = lambda x, plain=norm.forward: plain((x + 200) - 200)
    report = verify.trace(model, args, dtype="bfloat16")
    assert report.shares[0].module == report.remedies[0].module == "layers.2.norm2"
    assert report.shares[0].share > 0.9
    assert report.remedies[0].measured < report.error / 4
    errors = {layer.name: layer.error for layer in report.layers}
    assert errors["layers.2.norm2"] > 10 * errors["layers.2.norm1"]


def test_autocast_is_followed_inside_the_model_and_around_the_call():
    model, args = made(Transformer)
    with torch.autocast("cpu", torch.bfloat16):
        expected = relative([model(*args)], [copy.deepcopy(model).double()(*args)])
        around = verify.trace(model, args, backward=True)
    inside = verify.trace(torch.autocast("cpu", torch.bfloat16)(lambda x: model(x)), args)
    for report in (around, inside):
        assert (report.verdict, report.dtype) == ("pass", "bfloat16")
        assert report.error == pytest.approx(expected, rel=0.01)
        assert abs(report.shares_by_line.get("(unexplained)", 0)) < 0.05


def test_a_large_product_is_emulated_with_the_error_of_the_real_one():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(512, 512), torch.randn(256, 512)
    report = verify.trace(model, x, dtype="bfloat16")
    expected = relative([copy.deepcopy(model).bfloat16()(x.bfloat16())], [model(x)])
    assert report.error == pytest.approx(expected, rel=0.01)
    assert "computed in float32 and rounded" in report.notes[0]


def test_choices_that_rounding_tips_are_told():
    x = torch.randn(512, 64, generator=torch.Generator().manual_seed(0))
    tipped = int((x.argmax(-1) != x.bfloat16().argmax(-1)).sum())
    report = verify.trace(lambda x: x[x.argmax(-1)] * 3, x, dtype="bfloat16")
    assert tipped
    assert f"Rounding tips {tipped} of 512 choices" in report.notes[0]
