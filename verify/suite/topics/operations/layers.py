"""The layers and the loss against their formulas in mpmath, autograd and finite differences.

Entries are at most 1 in size, so each tolerance counts terms and their roundings.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.formulas import layers as formulas
from verify.oracle.arithmetics import FLOATS
from verify.suite.check import check
from verify.suite.expect import U, expect_close
from verify.suite.inputs import seeds
from verify.suite.layers import expect_layer, uniform

SIZES = st.integers(1, 4)


@check("transformer.linear", seed=seeds, inputs=SIZES, outputs=SIZES, tries=5)
def linear_layer(seed: int, inputs: int, outputs: int) -> None:
    """`linear` is the formula on a batch of any rank, and `linear_vjp` its three gradients."""
    *args, w = uniform(seed, (2, 2, inputs), (outputs, inputs), (outputs,), (2, 2, outputs))
    value, gradients = reference.linear(*args), reference.linear_vjp(w, *args)
    expect_layer(value, gradients, formulas.linear, w, args, 25 * U)  # sums of at most 5 terms


def _expect_norm(norm: Any, vjp: Any, formula: Any, seed: int, length: int) -> None:
    *args, w = uniform(seed, (3, length), (length,), (length,), (3, length))
    # With this eps, 1/σ ≤ 2 and |y| ≤ 2: terms add up to at most 16, with under 32 roundings each.
    value, gradients = norm(*args, eps=0.25), vjp(w, *args, eps=0.25)
    expect_layer(value, gradients, partial(formula, eps=0.25), w, args, 2**9 * U)


@check("transformer.rms-norm", seed=seeds, length=SIZES, tries=5)
def rms_norm_with_parameters(seed: int, length: int) -> None:
    """`rms_norm` with a weight and a bias is the formula, and `rms_norm_vjp` its gradients."""
    _expect_norm(reference.rms_norm, reference.rms_norm_vjp, formulas.affine_rms_norm, seed, length)


@check("transformer.layer-norm", seed=seeds, length=SIZES, tries=5)
def layer_norm_with_parameters(seed: int, length: int) -> None:
    """`layer_norm` with a weight and a bias is the formula, and `layer_norm_vjp` its gradients."""
    formula = formulas.affine_layer_norm
    _expect_norm(reference.layer_norm, reference.layer_norm_vjp, formula, seed, length)


@check("transformer.merged-variance", seed=seeds, lengths=st.lists(SIZES, min_size=2, max_size=4))
def merged_parts_give_the_variance(seed: int, lengths: list[int]) -> None:
    """Merging the moments of a row's parts gives the `variance` of the whole."""
    parts = uniform(seed, *((length,) for length in lengths))
    moments: Any = [(len(x), x.mean(), len(x) * reference.variance(x)) for x in parts]
    count, _, squares = reduce(partial(formulas.merged_moments, FLOATS), moments)
    # Each of 3 merges squares a gap of at most 2 that is off by at most 16 u.
    expect_close(squares / count, reference.variance(np.concatenate(parts)), 2**8 * U)


@check("transformer.swiglu", seed=seeds, size=st.sampled_from([1, 8, 64]), tries=6)
def gated_unit(seed: int, size: int) -> None:
    """`swiglu` is the formula, and `swiglu_vjp` its gradients in the gate and the value."""
    gate, up, w = uniform(seed, (4,), (4,), (4,))
    args = size * gate, up
    value, gradients = reference.swiglu(*args), reference.swiglu_vjp(w, *args)
    expect_layer(value, gradients, formulas.swiglu, w, args, 16 * U * (1 + size))


@check(
    "transformer.cross-entropy",
    seed=seeds,
    labels=st.lists(st.sampled_from([-100, 0, 1, 2]), max_size=3).map(lambda rest: [1, *rest]),
    smoothing=st.sampled_from([0, 0.125, 1]),
    reduction=st.sampled_from(["none", "sum", "mean"]),
    examples=[{"seed": 0, "labels": [2, -100, 0], "smoothing": 0.25, "reduction": "mean"}],
    tries=10,
)
def loss_with_its_options(seed: int, labels: list[int], smoothing: float, reduction: str) -> None:
    """`cross_entropy` with an ignored label, smoothing and a reduction is the formula, and
    `cross_entropy_vjp` its gradient."""
    logits, w = uniform(seed, (len(labels), 3), (len(labels),) if reduction == "none" else ())
    hot = np.arange(3) == np.array(labels)[:, None]
    kept = 1.0 * hot.any(axis=1, keepdims=True)

    def loss(m: Any, logits: Any) -> Any:
        rows: Any = formulas.smoothed_cross_entropy(m, logits, hot, kept, smoothing=smoothing)
        if reduction == "none":
            return rows[:, 0]
        return m.sum(rows.T)[0, 0] / (kept.sum() if reduction == "mean" else 1)

    options: Any = {"ignore_index": -100, "label_smoothing": smoothing, "reduction": reduction}
    value = reference.cross_entropy(logits, labels, **options)
    gradient = reference.cross_entropy_vjp(w, logits, labels, **options)
    # At most 4 losses below 4, with under 16 roundings each.
    expect_layer(value, [gradient], loss, w, [logits], 2**8 * U)
