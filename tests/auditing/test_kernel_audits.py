"""Audits of the transformer's kernels, which go through the search of `compare`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import reference
import verify
from verify.cli import main
from verify.comparing import comparison
from verify.comparing.search import Search
from verify.operations.kernels import KERNELS
from verify.suite import catalog

WHOLE_WORK = comparison.WORK


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """The first few calls of the cheap stages, since a whole search takes 3 to 30 seconds."""
    stages = Search.stages
    monkeypatch.setattr(Search, "stages", lambda s: [x for x in stages(s) if x[0] != "long axes"])
    monkeypatch.setattr(comparison, "WORK", WHOLE_WORK // 1000)


@pytest.fixture(scope="module")
def kernels():
    pytest.importorskip("torch")
    return pytest.importorskip("transformer_kernels")


def audit(name, function, **options):
    return verify.audit(name, function, **{"dtypes": ["float32"], **options})


def statuses(report):
    return {section.check: section.status for section in report.sections}


def rms_norm(x, weight, eps=1e-6):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight


@pytest.mark.parametrize("name", KERNELS)
def test_a_fused_kernel_passes(kernels, name):
    report = audit(name, kernels.RIGHT[name])
    checks = ["value", "gradient"] if KERNELS[name].backward else ["value"]
    assert statuses(report) == dict.fromkeys(checks, "pass"), str(report)


VALUES = {"checks": ["value"]}


@pytest.mark.parametrize(
    ("name", "options", "output", "when"),
    [
        ("linear", {**VALUES, "params": {"bias": None}}, "result", "columns"),
        ("affine_rms_norm", VALUES, "result", "example"),
        ("affine_layer_norm", {"params": {"bias": None}}, "gradient of weight", "example"),
        ("batched_attention", {**VALUES, "params": {"causal": True}}, "result", "example"),
        ("rotary_embedding", VALUES, "result", "interleaved is True"),
        ("swiglu", {}, "result", "gate is scaled"),
        ("cross_entropy_loss", VALUES, "result", "ignore_index"),
        ("adam_step", {}, "result.x", "eps"),
        ("adamw_step", {}, "x after the call", "example"),
        ("quantize_float8", {}, "result.values", "zeros"),
    ],
)
def test_a_faulty_kernel_fails_for_its_reason(kernels, name, options, output, when, monkeypatch):
    monkeypatch.setattr(comparison, "WORK", WHOLE_WORK // 8)
    first = audit(name, kernels.FAULTY[name], **options).findings[0]
    assert (first.verdict, first.output) == ("fail", output)
    assert when in first.when


def test_jax_values_and_gradients():
    """JAX compiles for each new shape, so the sizes are pinned."""
    jax = pytest.importorskip("jax")

    def frozen(gate, up):
        return gate * jax.lax.stop_gradient(jax.nn.sigmoid(gate)) * up

    def judged(function):
        return statuses(audit("swiglu", function, params={"rows": 4, "width": 8}))

    assert judged(lambda gate, up: jax.nn.silu(gate) * up) == {"value": "pass", "gradient": "pass"}
    assert judged(frozen) == {"value": "pass", "gradient": "fail"}


@pytest.mark.parametrize(
    ("name", "function", "vjp"),
    [
        ("linear", reference.linear, reference.linear_vjp),
        ("cross_entropy_loss", reference.cross_entropy, reference.cross_entropy_vjp),
        ("rotary_embedding", reference.rotary_embedding, reference.rotary_embedding_vjp),
        (
            "rotary_embedding",
            reference.rotary_embedding,
            lambda *a: reference.rotary_embedding_vjp(*a)[0],
        ),
    ],
)
def test_a_right_backward_passes(name, function, vjp):
    assert statuses(audit(name, function, vjp=vjp)) == {"value": "pass", "gradient": "pass"}


def test_adam_may_hold_its_rates_in_float32():
    def adam(x, g, m, v, step, lr):
        beta1, beta2 = np.float32([0.9, 0.999])
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
        return x - lr * m / (1 - beta1**step) / (np.sqrt(v / (1 - beta2**step)) + 1e-8), m, v

    assert audit("adam_step", adam).verdict == "pass"


def test_a_wrong_backward_fails():
    def swapped(upstream, gate, up):
        return reference.swiglu_vjp(upstream, gate, up)[::-1]

    wrong = audit("swiglu", reference.swiglu, vjp=swapped)
    assert statuses(wrong) == {"value": "pass", "gradient": "fail"}
    assert (wrong.findings[0].check, wrong.findings[0].output) == ("gradient", "result.dgate")


def test_a_needed_weight_chooses_the_fuller_operation():
    report = audit("rms_norm", rms_norm)
    assert (report.operation, report.verdict) == ("affine_rms_norm", "pass")
    assert "gradient was not checked" in str(report)
    bound = audit(
        "rms_norm", rms_norm, kwargs={"weight": 1, "eps": 1e-5}, max_length=4, range=(-9, 9)
    )
    assert (bound.operation, bound.verdict) == ("rms_norm", "pass")


def test_params_state_what_the_kernel_has_built_in():
    def fixed(x, w):
        return rms_norm(x[..., :96], w[:96], 1e-2)

    with pytest.raises(AssertionError, match="times the allowed error"):
        verify.assert_conforms("affine_rms_norm", fixed, dtypes=["float32"], width=96)
    report = audit("affine_rms_norm", fixed, params={"eps": 1e-2}, width=96)
    assert report.verdict == "pass"
    assert "eps=0.01" in str(report) and "(rows 96)" in str(report)


def test_a_keyword_is_passed_and_held():
    seen = set()

    def watched(x, weight, epsilon, flavor):
        seen.add((epsilon, flavor))
        return rms_norm(x, weight, epsilon)

    assert audit("affine_rms_norm", watched, kwargs={"epsilon": 0.5, "flavor": 3}).conforms
    assert seen == {(0.5, 3)}


def test_sizes_may_be_tied():
    seen = set()

    def square(x, weight):
        seen.add(weight.shape)
        return x @ weight.T

    assert audit("linear", square, params={"outputs": "width"}).conforms
    assert len(seen) > 1 and all(rows == columns for rows, columns in seen)


def test_a_loss_for_each_row_is_recognized():
    report = audit(
        "cross_entropy_loss", lambda z, y: reference.cross_entropy(z, y), framework="numpy"
    )
    assert report.conforms and "reduction='none'" in str(report)


def test_a_kernel_that_always_raises_fails():
    report = audit("swiglu", lambda gate, up: np.concatenate(gate, up))
    assert (report.verdict, report.findings[0].kind) == ("fail", "exception")


@pytest.mark.parametrize(
    ("message", "name", "function", "options"),
    [
        ("Did you mean linear", "linaer", rms_norm, {}),
        ("cannot be called with", "batched_attention", lambda q, k: np.exp(q), {}),
        ("Did you mean eps", "affine_rms_norm", rms_norm, {"params": {"epss": 1}}),
        ("eps cannot be 'small'", "affine_rms_norm", rms_norm, {"params": {"eps": "small"}}),
        ("Unknown size", "affine_rms_norm", rms_norm, {"params": {"width": "height"}}),
        ("Unknown mask", "batched_attention", rms_norm, {"params": {"mask": "float"}}),
        ("over 16,777,216 entries", "affine_rms_norm", rms_norm, {"width": 10**9}),
        ("budget does not apply", "affine_rms_norm", rms_norm, {"budget": 8}),
        ("Unknown check", "affine_rms_norm", rms_norm, {"checks": ["values"]}),
        ("name a backward", "affine_rms_norm", rms_norm, {"checks": ["gradient"]}),
        ("no backward pass", "adam_step", reference.adam_step, {"vjp": rms_norm}),
        ("is for `compare`", "linear", dict, {}),
    ],
)
def test_a_wrong_call_is_explained(message, name, function, options):
    with pytest.raises(verify.UsageError, match=message):
        audit(name, function, **options)


def test_what_needs_one_result_refuses_a_kernel():
    with pytest.raises(verify.UsageError, match="only `audit`"):
        verify.assert_accurate("linear", (np.eye(2), np.eye(2)), np.eye(2))


def test_the_command_survives_a_crash_and_writes_its_report(tmp_path):
    source = "import os, numpy\ndef gated(gate, up):\n    numpy.exp(gate)\n    os._exit(3)\n"
    (tmp_path / "mine.py").write_text(source)
    path = tmp_path / "report.json"
    command = ["audit", "swiglu", f"{tmp_path}/mine.py:gated", "--dtype", "float32"]
    result = CliRunner().invoke(main, [*command, "--json", str(path)])
    assert result.exit_code == 1, result.output
    assert json.loads(path.read_text())["findings"][0]["kind"] == "crash"


@pytest.mark.parametrize("name", KERNELS)
def test_each_is_listed_and_shown(name):
    listing, shown = (
        " ".join(CliRunner().invoke(main, command).output.split())
        for command in (["list", "operations"], ["show", name])
    )
    kernel = KERNELS[name]
    assert f"{kernel.signature} {kernel.definition}" in listing
    assert kernel.signature in shown and catalog.entries()[kernel.claim].id in shown


def adamw(x, g, m, v, lr, step, betas=(0.9, 0.5), amsgrad=False, eps=1e-8, weight_decay=0.01):
    m[...], v[...] = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g * g
    x *= 1 - lr * weight_decay
    x -= lr * m / (1 - betas[0] ** step) / (np.sqrt(v / (1 - betas[1] ** step)) + eps)
    return x


def test_common_ways_to_call_adam_are_understood():
    report = audit("adamw_step", adamw)
    assert report.verdict == "pass" and "not judged: amsgrad" in str(report)
    assert audit("adamw_step", adamw, kwargs={"betas": (0.8, 0.9)}).verdict == "pass"
    assert audit("adamw_step", adamw, params={"beta2": 0.9}).verdict == "pass"

    def ignores(x, g, m, v, step, lr, betas):
        return adamw(x, g, m, v, lr, step, (0.9, 0.999))

    assert audit("adamw_step", ignores).verdict == "fail"


def test_another_signature_is_a_wrong_call_and_no_failure():
    with pytest.raises(verify.UsageError, match="normalized_shape"):
        audit("affine_rms_norm", lambda x, normalized_shape, weight=None: x)
    with pytest.raises(verify.UsageError, match="returns 2 results"):
        audit("affine_rms_norm", lambda x, weight: (rms_norm(x, weight), x.std(-1)))
    short = audit("rms_norm", lambda x, weight=1: rms_norm(x, weight, 1e-5), max_length=4)
    assert "audit of affine_rms_norm" in str(short)
