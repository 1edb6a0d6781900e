"""Under the repairs a kernel gives what PyTorch gives, bit for bit where both round once."""

import importlib
import runpy
import sys
from pathlib import Path

import pytest

import verify
from verify.subjects.host.triton_interpreter import repaired_interpreter

torch = pytest.importorskip("torch")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")
BF16 = torch.bfloat16
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    return importlib.import_module("auditing.triton_kernels")


@pytest.fixture
def example(kernels):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/triton_rms_norm.py"))


def normal(*shape, dtype=BF16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def applied(kernels, function, x, y, dtype):
    out = torch.empty(len(x), dtype=dtype)
    with repaired_interpreter():
        kernels.elementwise[(1,)](x, y, out, function, len(x))
    return out


@pytest.mark.parametrize(
    ("kernel", "plain"),
    [
        (lambda x, y: x * y + x - y, None),
        (lambda x, y: -x * 3, None),
        (lambda x, y: (x < y) & (x >= -1), None),
        (lambda x, y: tl.maximum(x, y), torch.maximum),
        (lambda x, y: tl.where(x > y, x, -y), lambda x, y: torch.where(x > y, x, -y)),
        (lambda x, y: (x > y).to(tl.bfloat16), lambda x, y: (x > y).to(BF16)),
        (lambda x, y: (x.to(tl.float32) > 0).to(tl.bfloat16), lambda x, y: (x > 0).to(BF16)),
        (lambda x, y: tl.clamp(x, -1.0, 0.5), lambda x, y: x.clamp(-1, 0.5)),
        (lambda x, y: tl.fma(x, y, x), lambda x, y: (x.double() * y + x).to(BF16)),
        (lambda x, y: (x * 9).to(tl.int32).to(tl.bfloat16), lambda x, y: (x * 9).trunc()),
    ],
)
def test_bfloat16_arithmetic(kernels, kernel, plain):
    x, y = normal(256), normal(256, seed=1)
    expected = (plain or kernel)(x, y)
    assert torch.equal(applied(kernels, kernel, x, y, expected.dtype), expected)


@pytest.mark.parametrize("dtype", [BF16, torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_casts_round_to_nearest_even_and_back_exactly(kernels, dtype):
    x = torch.cat([normal(512, dtype=torch.float32) ** 3, 1 + torch.arange(512) / 512])
    narrow = applied(kernels, lambda x, y: x, x, x, dtype)
    assert torch.equal(narrow.float(), x.to(dtype).float())
    wide = applied(kernels, lambda x, y: x.to(tl.float32), narrow, narrow, torch.float32)
    assert torch.equal(wide, narrow.float())


def test_float8_saturates_and_truncation_can_be_asked_for(kernels):
    x = torch.tensor([1e6, -torch.inf, torch.nan, 1.999])
    found = applied(kernels, lambda x, y: x, x, x, torch.float8_e4m3fn).float()
    assert str(found.tolist()) == "[448.0, -448.0, nan, 2.0]"
    cut = applied(kernels, lambda x, y: x.to(tl.bfloat16, "rtz"), x, x, BF16)
    assert cut[3] == 2 - 2**-7


@pytest.mark.parametrize("dtype", [BF16, torch.float16], ids=str)
def test_reductions(kernels, dtype):
    def reduced(function, x):
        out = torch.empty(1)
        with repaired_interpreter():
            kernels.reduced[(1,)](x, out, function, len(x))
        return out.item()

    x = torch.tensor([-3, 2, -7, 0.5], dtype=dtype)
    functions = (tl.sum, tl.max, tl.min, lambda x: tl.argmax(x, 0), lambda x: tl.argmin(x, 0))
    assert [reduced(function, x) for function in functions] == [-7.5, 2, -7, 1, 2]
    assert torch.equal(applied(kernels, lambda x, y: tl.cumsum(x, 0), x, x, dtype), x.cumsum(0))
    assert torch.equal(applied(kernels, lambda x, y: tl.cumprod(x, 0), x, x, dtype), x.cumprod(0))
    # A kernel that forgets to widen its sum must not be rescued: 4096 + 1 is 4096 in both dtypes.
    assert reduced(tl.sum, torch.tensor([4096, 1, -4096, 0], dtype=dtype)) == 0


@pytest.mark.parametrize("dtype", [BF16, torch.float8_e4m3fn], ids=str)
def test_dot(kernels, dtype):
    a, b = ((4 * normal(16, 16, seed=seed)).round().to(dtype) for seed in (0, 1))
    out = torch.empty(16, 16)
    with repaired_interpreter():
        kernels.product[(1,)](a, b, out)
    assert torch.equal(out, a.float() @ b.float())


def test_atomic_add_with_repeated_addresses_and_a_mask(kernels):
    out, before = torch.tensor([1, -1], dtype=BF16), torch.empty(4, dtype=BF16)
    terms = torch.tensor([2, -0.5, 4, 100], dtype=BF16)
    with repaired_interpreter():
        kernels.scatter[(1,)](torch.tensor([0, 1, 0, 1]), terms, out, before, 4)
    assert (out.tolist(), before[:3].tolist()) == ([7, -1.5], [1, -1, 3])


def test_a_float_argument_is_a_float32_unless_it_is_annotated(kernels):
    out = torch.empty(2, dtype=torch.float64)
    with repaired_interpreter():
        kernels.scaled[(1,)](torch.ones(1, dtype=torch.float16), out, 0.1, 0.1)
    assert out.tolist() == [torch.tensor(0.1).item(), 0.1]


@pytest.mark.parametrize("name", ["rsqrt", "log1p", "expm1", "erfinv", "lgamma", "asin"])
def test_libdevice(kernels, name):
    x = torch.linspace(0.01, 0.99, 64)
    found = applied(kernels, lambda x, y: getattr(libdevice, name)(x), x, x, torch.float32)
    assert torch.equal(found, getattr(torch, name)(x.double()).float())


def test_libdevice_imported_by_name_takes_only_what_a_gpu_takes(kernels):
    x = normal(8, dtype=torch.float32)
    found = applied(kernels, kernels.imported_tanh, x, x, torch.float32)
    assert torch.equal(found, x.double().tanh().float())
    with pytest.raises(Exception, match="takes float32 or float64"):
        applied(kernels, kernels.imported_tanh, x.half(), x, torch.float32)


def test_the_repairs_last_until_the_outermost_exit(kernels):
    with pytest.raises(KeyError), repaired_interpreter():
        with repaired_interpreter():
            pass
        assert libdevice.sqrt(4.0).handle.data == 2
        raise KeyError
    assert libdevice.sqrt(4.0) is None


def test_nothing_happens_without_the_interpreter_or_without_triton(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with repaired_interpreter():
        assert libdevice.sqrt(4.0) is None
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.delitem(sys.modules, "triton")
    with repaired_interpreter():
        assert "triton" not in sys.modules


@pytest.mark.parametrize("dtype", [torch.float32, BF16], ids=str)
def test_the_example_hides_its_fault_at_a_power_of_two(example, dtype):
    def results(name, width):
        x, weight = (t.detach()[..., :width].to(dtype) for t in example["get_inputs"]())
        with repaired_interpreter():
            y = example[name](x.requires_grad_(), weight.requires_grad_())
            return y, *torch.autograd.grad(y, (x, weight), normal(*y.shape, dtype=dtype))

    for name, width in [("right", 64), ("right", 48), ("faulty", 64)]:
        torch.testing.assert_close(results(name, width), results("plain", width))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(results("faulty", 48), results("plain", 48))


def test_an_audit_repairs_the_interpreter(kernels):
    def relu(x):
        n = 1 << (x.numel() - 1).bit_length()
        padded = torch.nn.functional.pad(x.flatten(), (0, n - x.numel()))
        out = torch.empty_like(padded)
        kernels.elementwise[(1,)](padded, padded, out, lambda x, y: tl.where(x < 0, 0, x), n)
        return out[: x.numel()].reshape(x.shape)

    report = verify.audit("relu", relu, dtypes=["bfloat16"], framework="torch", checks=["value"])
    assert report.verdict == "pass"
