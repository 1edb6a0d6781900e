"""JAX, `torch.compile` and Triton, and NumPy's ways of leaving the array protocols."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import verify
from verify import UsageError

ROOT = Path(__file__).resolve().parents[2]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def once(kernel, plain, *args, **options):
    return verify.compare(kernel, plain, args, search=False, **options)


def test_numpy_conversions_and_new_arrays_are_followed():
    def plain(x):
        wide, out = np.asarray(x, dtype=np.float64), np.empty(x.shape, x.dtype)
        for n, row in enumerate(wide):
            out[n] = (row - row.mean()) / np.sqrt(np.var(row))
        return out

    def one_pass(x):
        mean = x.mean(-1, keepdims=True)
        return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean)

    assert once(one_pass, plain, normal(4, 32)).verdict == "pass"
    assert once(one_pass, plain, normal(4, 32) + 1000).verdict == "fail"
    assert globals()["np"].__name__ == "numpy" and type(np) is type(pytest)


def test_numpy_masks_select_and_are_selected_from():
    def plain(x):
        return (x * (x > 0)[:, None][:, 0])[x > -1]

    assert once(lambda x: np.maximum(x[x > -1], 0), plain, normal(32)).verdict == "pass"
    assert once(lambda x: x[x > -1], plain, normal(32)).verdict == "fail"


def test_numpy_steps_that_cannot_be_followed_are_named():
    special = pytest.importorskip("scipy.special")
    assert once(lambda x: 1 / (1 + np.exp(-x)), special.expit, normal(9)).verdict == "pass"
    assert once(np.copy, special.softmax, normal(9)).verdict == "fail"
    with pytest.raises(UsageError, match="`softmax` cannot be followed"):
        once(np.copy, lambda x: special.softmax(x), normal(9))
    with pytest.raises(UsageError, match=r"`ndarray\.tolist` cannot be followed"):
        once(np.copy, lambda x: np.array(x.tolist()), normal(9))


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_jit_against_eager(jax, dtype):
    def plain(x, w, labels):
        states = jax.lax.scan(lambda h, row: (h / 2 + row,) * 2, x[0], x)[1]
        logits = jax.nn.gelu(states) @ w
        picked = jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)
        return jax.lax.cond(labels[0] > 0, lambda: -picked, lambda: picked), logits

    args = [*map(jax.numpy.asarray, (normal(3, 8), normal(8, 5, seed=1), np.array([4, 0, 2])))]
    report = once(jax.jit(plain), plain, *args, dtypes=[dtype])
    assert {(s.dtype, s.check, s.status) for s in report.sections} >= {
        (dtype, "value", "pass"),
        (dtype, "gradient", "pass"),
    }


def test_a_wrong_custom_vjp_and_its_script(jax):
    @jax.custom_vjp
    def kernel(x, w):
        return x * w

    kernel.defvjp(lambda x, w: (x * w, (x, w)), lambda xw, g: (g * xw[1], (g * xw[0])[0]))
    args = jax.numpy.asarray(normal(4, 8)), jax.numpy.asarray(normal(8, seed=1))
    (finding,) = once(kernel, lambda x, w: x * w, *args).findings
    assert finding.output == "gradient of w"
    exec(finding.reproducer, {"f": lambda x, w: x * w})
    with pytest.raises(AssertionError):
        exec(finding.reproducer, {"f": kernel})
    assert once(kernel, lambda x, w: x * w, *args, gradients=["x"]).verdict == "pass"


def test_jax_random_keys_are_matched(jax):
    def plain(x, key):
        return x * jax.random.bernoulli(key, 0.5, x.shape) + jax.random.normal(key, x.shape)

    args = jax.numpy.asarray(normal(4, 8)), jax.random.key(1)
    assert once(jax.jit(plain), plain, *args).verdict == "pass"
    assert once(lambda x, key: plain(x, jax.random.key(2)), plain, *args).verdict == "fail"


def test_jax_steps_that_cannot_be_followed_are_named(jax):
    def plain(x):
        return jax.pure_callback(np.sin, x, x)

    with pytest.raises(UsageError, match="`pure_callback` cannot be followed"):
        once(jax.numpy.sin, plain, jax.numpy.ones(3))


def test_a_compiled_kernel_never_falls_back_to_eager():
    torch = pytest.importorskip("torch")
    graphs = []

    def wrong_when_long(graph, inputs):
        graphs.append(graph)
        return lambda x: [graph(x)[0] * (1 + (len(x) == 127))]

    def plain(x):
        return x + 1

    kernel = torch.compile(plain, backend=wrong_when_long, dynamic=False)
    report = verify.compare(kernel, plain, (torch.linspace(-2, 2, 8),))
    assert len(graphs) > torch._dynamo.config.recompile_limit
    assert report.findings[0].when.startswith("x has 127 entries")


@pytest.mark.parametrize(("name", "verdict"), [("right", "pass"), ("faulty", "fail")])
def test_a_triton_kernel_under_the_interpreter(name, verdict):
    if not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    file = ROOT / "examples" / "triton_rms_norm.py"
    # The interpreter's time goes with the number of rows, and the fault is in the columns.
    options = {"dtypes": ["bfloat16"], "shapes": {"x": "4 width"}}
    report = verify.compare(f"{file}:{name}", f"{file}:plain", **options)
    assert {(s.dtype, s.status) for s in report.sections} == {
        ("float32", verdict),
        ("bfloat16", verdict),
    }


def test_scipys_functions_and_imported_names_are_followed(monkeypatch):
    monkeypatch.setitem(globals(), "special", pytest.importorskip("scipy.special"))
    monkeypatch.setitem(globals(), "asarray", np.asarray)

    def plain(x):
        return special.log_softmax(asarray(x), axis=-1)  # noqa: F821

    def naive(x):
        return np.log(np.exp(x) / np.exp(x).sum(-1, keepdims=True))

    assert once(naive, plain, normal(8, 32)).verdict == "pass"
    assert once(naive, plain, normal(8, 32) * 50).verdict == "fail"
    with pytest.raises(UsageError, match=r"`vectorize.__call__`.*test_frameworks.py:\d+"):
        once(np.exp, lambda x: np.vectorize(np.exp)(x), normal(3))


def test_a_jax_weight_named_scale_is_differentiated_and_numpy_examples_do():
    jax = pytest.importorskip("jax")

    def plain(x, scale, key):
        return jax.numpy.tanh(x) * scale + jax.random.uniform(key, x.shape)

    def frozen(x, scale, key):
        return plain(x, jax.lax.stop_gradient(scale), key)

    key = jax.random.key(3)
    (finding,) = once(
        frozen, plain, *map(jax.numpy.asarray, (normal(4, 8), normal(8))), key
    ).findings
    assert (finding.verdict, finding.output) == ("fail", "gradient of scale")
    exec(finding.reproducer, {"f": plain})
    report = once(frozen, plain, normal(4, 8), normal(1), key)
    assert report.verdict == "pass" and "scale is a constant" in str(report)
    assert once(jax.numpy.sin, lambda x: jax.numpy.cos(x), normal(4)).verdict == "fail"
