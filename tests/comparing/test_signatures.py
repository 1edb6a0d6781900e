"""What `compare` takes, and what it says of one call."""

import copy
import dataclasses
import json
from collections import namedtuple

import numpy as np
import pytest

import verify
from verify import UsageError

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape, dtype=torch.float32, grad=False, seed=0):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return x.to(dtype).requires_grad_(grad)


def once(kernel, plain, *args, **options):
    return verify.compare(kernel, plain, args, search=False, **options)


def outputs(report):
    return [finding.output for finding in report.findings if finding.verdict == "fail"]


def attention(q, k, v):
    return (q.float() @ k.float().mT / q.shape[-1] ** 0.5).softmax(-1).matmul(v.float()).to(q.dtype)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_the_stated_resolution_is_kept(dtype):
    args = [normal(1, 2, 48, 32, dtype=dtype, grad=True, seed=n) for n in range(3)]
    fused = F.scaled_dot_product_attention
    report = once(fused, attention, *args)
    assert report.verdict == "pass"
    finest = report.sections[0].resolution
    assert finest < max(4 * torch.finfo(dtype).eps, 1e-5)
    for factor in 0, 1 + 2 * finest:
        scaled = once(lambda *x, factor=factor: fused(*x) * factor, attention, *args)
        assert outputs(scaled)[0] == "result"


def test_a_plain_function_in_float64_allows_float32_arithmetic():
    x = normal(8, 4096)
    assert once(lambda x: x.cumsum(-1)[:, -1], lambda x: x.double().sum(-1), x).verdict == "pass"
    assert (
        once(lambda x: x.half().sum(-1).float(), lambda x: x.double().sum(-1), x).verdict == "fail"
    )


def test_containers_keywords_and_several_results():
    Pair = namedtuple("Pair", "a b")

    def plain(pair, *, table, scale=2.0):
        return {"sum": pair.a + table["w"][0], "parts": [pair.b * scale, None, pair.a > 0]}

    def kernel(pair, *, table, scale=2.0):
        return {"parts": (pair.b * 2.5, None, pair.a > 0), "sum": table["w"][0] + pair.a}

    pair, table = Pair(normal(4, grad=True), normal(3, grad=True)), {"w": [normal(4, seed=1)]}
    report = once(kernel, plain, pair, kwargs={"table": table})
    assert outputs(report) == ["result['parts'][0]", "gradient of pair.b"]


def test_tensors_inside_objects_and_modules_as_arguments():
    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor

    def plain(layer, batch):
        return layer(batch.x)

    def kernel(layer, batch):
        return batch.x @ layer.weight.T + layer.bias.detach()

    report = once(kernel, plain, torch.nn.Linear(4, 3), Batch(normal(2, 4, grad=True)))
    assert outputs(report) == ["gradient of layer.bias"]


def test_a_tensor_passed_twice_is_one_argument():
    x = normal(5, grad=True)
    assert once(lambda a, b: a * b if a is b else a, lambda a, b: a * b, x, x).verdict == "pass"


class Norm(torch.nn.Module):
    def __init__(self, momentum=0.1):
        super().__init__()
        self.inner = torch.nn.BatchNorm1d(4, momentum=momentum)

    def forward(self, x):
        return self.inner(x)


def test_modules_are_judged_in_their_buffers_and_left_as_they_were():
    kernel, plain = Norm(0.2), Norm()
    before = copy.deepcopy(plain.state_dict())
    report = once(kernel, plain, normal(8, 4))
    assert outputs(report) == [
        "inner.running_mean after the call",
        "inner.running_var after the call",
    ]
    for module in kernel, plain:
        assert all(torch.equal(x, before[name]) for name, x in module.state_dict().items())
        assert all(parameter.grad is None for parameter in module.parameters())
    assert once(Norm(), plain, normal(8, 4), dtypes=["float64"]).verdict == "pass"


def test_a_module_with_no_backward_pass_is_judged_by_its_values():
    class Inference(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).detach()

    report = once(Inference(4, 3), torch.nn.Linear(4, 3), normal(2, 4))
    assert report.verdict == "pass" and "no backward pass" in str(report)
    asked = once(Inference(4, 3), torch.nn.Linear(4, 3), normal(2, 4, grad=True))
    assert [finding.kind for finding in asked.findings] == ["no-gradient"]


def test_updates_in_place_are_results_and_the_example_is_untouched():
    def plain(p, g, m):
        p.sub_(m.mul_(0.9).add_(g), alpha=0.1)

    def forgets(p, g, m):
        p.sub_(m * 0.9 + g, alpha=0.1)

    args = [normal(6, seed=n) for n in range(3)]
    assert outputs(once(forgets, plain, *args)) == ["m after the call"]
    assert once(plain, plain, *args).verdict == "pass"
    assert all(torch.equal(x, normal(6, seed=n)) for n, x in enumerate(args))


def test_autocast_sets_the_precision():
    def plain(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(x, w).float()

    args = normal(16, 64, grad=True), normal(8, 64, grad=True, seed=1)
    assert once(lambda x, w: x @ w.T, plain, *args).verdict == "pass"
    assert once(plain, lambda x, w: x @ w.T, *args).verdict == "fail"


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_is_exact_but_for_ties(dtype):
    most = torch.finfo(dtype).max

    def plain(x):
        scale = x.float().abs().amax(-1, keepdim=True) / most
        return (x.float() / scale).to(dtype), scale

    def kernel(x, shrink=1.0):
        scale = x.float().abs().amax(-1, keepdim=True) * (1 / most)
        return (x.float() * (shrink / scale)).to(dtype), scale

    x = normal(256, 64, dtype=torch.bfloat16)
    assert once(kernel, plain, x).verdict == "pass"
    assert outputs(once(lambda x: kernel(x, 0.99), plain, x)) == ["result[0]"]


def test_ties_accuse_nobody_and_excuse_nothing_else():
    def plain(x):
        return *x.topk(2), x.amax(-1)

    def last_wins(x, k=(0, 1)):
        values, order = x.flip(-1).sort(descending=True, stable=True)
        return values[:, k], x.shape[-1] - 1 - order[:, k], values[:, 0]

    x = (normal(64, 8) * 2).round().div(3).requires_grad_()
    assert not torch.equal(plain(x)[1], last_wins(x)[1])
    assert once(last_wins, plain, x).verdict == "pass"
    assert "result[1]" in outputs(once(lambda x: last_wins(x, (0, 2)), plain, x))


def test_dropout_is_matched_or_refused():
    def plain(x):
        return F.dropout(x.exp(), 0.5)

    x, state = normal(8, 8, grad=True), torch.get_rng_state()
    assert once(lambda x: F.dropout(torch.ones_like(x), 0.5) * x.exp(), plain, x).verdict == "pass"
    assert once(lambda x: plain(x) / 2, plain, x).verdict == "fail"
    with pytest.raises(UsageError, match="draws random numbers in `bernoulli`"):
        once(lambda x: x.exp() * (normal(8, 8) > 0) * 2, plain, x)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_step_that_cannot_be_followed_is_named():
    @torch.library.custom_op("tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    for plain, step in (twice, "tests::twice"), (lambda x: torch.tensor(x.numpy()), "Tensor.numpy"):
        with pytest.raises(UsageError, match=f"`{step}` cannot be followed"):
            once(torch.clone, plain, normal(3))


def test_a_number_read_from_a_tensor_keeps_its_rounding():
    def plain(x):
        return x / x.norm().item(), x.sum().item()

    def kernel(x):
        return x / x.double().norm().item(), x.double().sum().item()

    x = normal(4096, dtype=torch.bfloat16) + 1
    assert once(kernel, plain, x).verdict == "pass"
    assert outputs(once(lambda x: (kernel(x)[0], 3000.0), plain, x)) == ["result[1]"]


@pytest.mark.parametrize(
    ("kernel", "kind", "verdict"),
    [
        (lambda x: x.exp()[None], "wrong-shape", "fail"),
        (lambda x: (x.exp(), x), "wrong-shape", "fail"),
        (lambda x: x.exp().half(), "wrong-dtype", "fail"),
        (lambda x: x.exp().double(), "wrong-dtype", "fail"),
        (lambda x: x.exp_().clone(), "changed-input", "fail"),
        (torch.empty_like, "nan", "fail"),
        (lambda x: x.view(7), "exception", "fail"),
    ],
)
def test_results_that_do_not_fit(kernel, kind, verdict):
    (finding,) = once(kernel, torch.exp, normal(3)).findings
    assert (finding.kind, finding.verdict) == (kind, verdict)


def test_a_result_in_the_examples_dtype_only_warns():
    x = normal(64, dtype=torch.bfloat16)
    (finding,) = once(torch.exp, lambda x: x.float().exp(), x).findings
    assert (finding.kind, finding.verdict) == ("wrong-dtype", "warn")
    assert once(lambda x: x.exp() * 1.1, lambda x: x.float().exp(), x).verdict == "fail"


def test_a_gradient_that_is_all_zeros_may_have_a_residue():
    def plain(x, w):
        return x + w.detach()

    def kernel(x, w, leak=1e-7):
        return x + w.detach() + leak * (w - w.detach())

    args = normal(8, grad=True), normal(8, grad=True, seed=1)
    assert once(kernel, plain, *args).verdict == "pass"
    assert outputs(once(lambda x, w: kernel(x, w, 1e-4), plain, *args)) == ["gradient of w"]


def test_a_fault_of_the_device_is_no_refusal():
    def kernel(x):
        if len(x) != 4:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return -x

    assert [f.kind for f in verify.compare(kernel, torch.neg, (normal(4),)).findings] == ["crash"]


def test_questions_to_a_plain_function_that_names_a_gpu_stay_on_the_cpu():
    from verify.comparing.runners.torch import _OnCpu

    with _OnCpu():
        assert (torch.ones(2, device="cuda") + torch.ones(2).cuda().to("cuda:1")).tolist() == [2, 2]


def test_an_ignored_dropout_fails():
    def plain(x, p=0.0):
        return F.dropout(x, p)

    (finding,) = verify.compare(lambda x, p=0.0: x.clone(), plain, (normal(64),)).findings
    assert finding.when.startswith("p is 0.1") and "ignores or caches" in finding.when


def test_parameters_may_be_stepped_under_no_grad():
    def step(p, g):
        p.sub_(g)

    with torch.no_grad():
        assert once(step, step, torch.nn.Parameter(normal(4)), normal(4, seed=1)).verdict == "pass"


def test_garbage_limits_judge_nothing():
    def cancels(x):
        return (x + 4096.3) - 4096.3

    with pytest.raises(UsageError, match="Nothing was judged"):
        once(cancels, cancels, normal(64, dtype=torch.bfloat16))
    with pytest.raises(UsageError, match="Nothing was judged"):
        once(torch.abs, torch.sqrt, -1 - normal(4).abs())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": normal(3)}, "must be a tuple of arguments"),
        ({"args": (3,)}, "has no PyTorch tensor"),
        ({"args": (normal(3), 1)}, "The plain function raised TypeError"),
        ({"dtypes": ["half16"]}, "Unknown dtype"),
        ({"dtypes": ["float8_e5m2"]}, "no tensor that float8_e5m2"),
        ({"shapes": {"y": "n"}}, "Unknown argument 'y'"),
        ({"shapes": {"x": "n m"}}, "for each of its 1 axes"),
        ({"shapes": {"x": "4"}}, "has size 3 in the example"),
        ({"shapes": {"x": "n"}, "multiples": {"n": 2}}, "no multiple of 2"),
        ({"multiples": {"n": 2}}, "no shape has a size of that name"),
        ({"ranges": {"x": (5, 6)}}, "outside its range"),
        ({"ranges": {"x": 5}}, "lowest, highest"),
        ({"gradients": ["y"]}, "not an argument that can have a gradient"),
        ({"seed": -1}, "seed must be"),
        ({"device": "nowhere"}, "cannot use the device"),
        ({"args": (normal(1).expand(2**40),)}, "too large"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(UsageError, match=message):
        verify.compare(lambda x: x, lambda x: x, **{"args": (normal(3),), **options})


def test_dtypes_repeat_the_example():
    def squares_narrowly(x):
        return (x * x).float().mean(-1).sqrt().to(x.dtype)

    def plain(x):
        return x.float().square().mean(-1).sqrt().to(x.dtype)

    report = once(squares_narrowly, plain, normal(8, 64) * 300, dtypes=["float16", torch.bfloat16])
    statuses = {section.dtype: section.status for section in report.sections}
    assert statuses == {"float32": "pass", "float16": "fail", "bfloat16": "pass"}


def test_the_assertion_and_the_files(tmp_path):
    pytest.importorskip("matplotlib")

    def kernel(x):
        return torch.cat([x[:-4], x[-4:] * 1.1])

    kernel.__name__ = "<b>kernel"
    files = {"json": tmp_path / "r.json", "html": tmp_path / "r.html"}
    with pytest.raises(
        AssertionError, match=r"float32, result: .* in the last 4 of 100 rows"
    ) as caught:
        verify.assert_matches(kernel, torch.clone, (normal(100, 3),), search=False, **files)
    (finding,) = json.loads(files["json"].read_text())["findings"]
    assert finding["when"] == caught.value.report.findings[0].when == "on the example as given."
    assert np.shape(finding["got"]) == (100, 3)
    page = files["html"].read_text()
    assert "&lt;b&gt;kernel" in page and "<b>" not in page and "<svg" in page
