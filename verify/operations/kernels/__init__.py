"""The transformer's kernels: for each a plain form, example arguments and a contract.

Sizes in one example differ from each other, so that axes of equal size are one dimension.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from spec.formulas import adam, layers, quantization, transformer
from verify.operations.kernels import backward, plain
from verify.operations.kernels.kernel import Draw, Kernel

Size = Mapping[str, int]
Params = Mapping[str, Any]
Examples = Iterator[dict[str, Any]]


def _linear(draw: Draw, size: Size, _: Params) -> Examples:
    weight = draw(size["outputs"], size["width"]) / size["width"] ** 0.5
    example = {"x": draw(size["rows"], size["width"]), "weight": weight}
    yield example | {"bias": draw(size["outputs"])}
    yield example | {"bias": None}


def _norm(draw: Draw, size: Size, _: Params) -> Examples:
    example = {"x": draw(size["rows"], size["width"]) + 0.5, "weight": 0.5 + draw(size["width"])}
    yield example | {"bias": draw(size["width"]), "eps": 1e-5}
    yield example | {"bias": None, "eps": 1e-5}


def _attention(draw: Draw, size: Size, params: Params) -> Examples:
    """The last ones add grouped heads, and then wider values."""
    batch, keys = size["batch"], size["keys"]
    example: dict[str, Any] = {
        "q": draw(batch, size["heads"], size["queries"], size["width"]),
        "k": draw(batch, size["kv_heads"], keys, size["width"]),
        "v": draw(batch, size["kv_heads"], keys, size["value_width"]),
    }
    yield example | {"mask": None, "causal": False, "scale": None}
    noise = draw(batch, 1, size["queries"], keys)
    seen = (noise > -0.5) | (np.arange(keys) == 0)
    if kind := params.get("mask", "boolean"):
        mask = seen if kind == "boolean" else np.where(seen, noise, -np.inf)
        yield example | {"mask": mask, "causal": False, "scale": 0.3}
    yield (example := example | {"mask": None, "causal": True, "scale": 0.3})
    pinned = {*params, *params.values()}
    if "kv_heads" not in pinned and size["kv_heads"] % 2 == 0:
        yield (example := example | {x: example[x][:, ::2].copy() for x in "kv"})
    if "value_width" not in pinned:
        yield example | {"v": draw(*example["v"].shape[:-1], size["value_width"] + 8)}


def _rotary(draw: Draw, size: Size, _: Params) -> Examples:
    frequencies = 100.0 ** -np.linspace(0, 1, size["pairs"], endpoint=False)
    angles = np.outer(np.arange(size["length"]) + 5, frequencies)
    x = draw(size["batch"], size["heads"], size["length"], 2 * size["pairs"])
    yield {"x": x, "cos": np.cos(angles), "sin": np.sin(angles), "interleaved": False}


def _swiglu(draw: Draw, size: Size, _: Params) -> Examples:
    yield {"gate": 2 * draw(size["rows"], size["width"]), "up": draw(size["rows"], size["width"])}


def _loss(draw: Draw, size: Size, _: Params) -> Examples:
    """The search finds the ignored label by itself, and tries others in its place."""
    logits = 2 * draw(size["rows"], size["width"])
    labels = draw(*logits.shape).argmax(axis=-1)
    options = {"ignore_index": -100, "label_smoothing": 0.0, "reduction": "mean"}
    yield {"logits": logits, "labels": labels, **options}
    yield {"logits": logits, "labels": labels, **options, "label_smoothing": 0.2}


def _adam(draw: Draw, size: Size, _: Params) -> Examples:
    """The point is as small as a step, or 16 bits would round the step away."""
    x, g, m, v = draw(4, size["rows"], size["width"])
    state = {"x": x / 64, "g": g / 8, "m": m / 16, "v": (1 / 16 + v * v) / 64, "step": 3}
    yield state | {"lr": 0.125, "beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weight_decay": 0.5}


def _float8(draw: Draw, size: Size, _: Params) -> Examples:
    x = draw(size["rows"], size["width"]) * np.exp(draw(size["rows"], 1))
    for format in plain.FLOAT8:
        yield {"x": x, "block": 128, "format": format, "eps": 1e-12}


_ROWS = {"rows": 24, "width": 64}
_EPS = {"eps": "epsilon variance_epsilon"}
_NORMS = {
    "shapes": {"x": "rows width", "weight": "width"},
    "sizes": _ROWS,
    "examples": _norm,
    "aliases": {"weight": "w gamma gain g scale", "bias": "b beta", **_EPS},
    "any_rank": True,
}
_ADAM = {
    "claim": "optim.adamw",
    "shapes": dict.fromkeys("xgmv", "rows width"),
    "sizes": _ROWS,
    "examples": _adam,
    "aliases": {
        "lr": "learning_rate step_size",
        "beta1": "b1 betas",
        "beta2": "b2 betas",
        "weight_decay": "wd decay",
        **_EPS,
    },
    "constants": ("x", "g", "m", "v"),
    "results": ("x", "m", "v"),
    "updates": ("x", "m", "v"),
    "any_rank": True,
    "remarks": "It returns the new x, m and v, or updates them in place. Steps count from 1.",
}


def _kernel(plain: Any, formula: Any, **fields: Any) -> Kernel:
    return Kernel(plain, formula, backward=getattr(backward, plain.__name__, None), **fields)


_KERNELS = (
    _kernel(
        plain.linear,
        layers.linear,
        claim="transformer.linear",
        shapes={"x": "rows width", "weight": "outputs width"},
        sizes={**_ROWS, "outputs": 48},
        examples=_linear,
        aliases={"bias": "b"},
        any_rank=True,
    ),
    _kernel(plain.affine_rms_norm, layers.affine_rms_norm, claim="transformer.rms-norm", **_NORMS),
    _kernel(
        plain.affine_layer_norm, layers.affine_layer_norm, claim="transformer.layer-norm", **_NORMS
    ),
    _kernel(
        plain.batched_attention,
        transformer.masked_attention,
        claim="transformer.masked-attention",
        shapes={
            "q": "batch heads queries width",
            "k": "batch kv_heads keys width",
            "v": "batch kv_heads keys value_width",
        },
        sizes={"batch": 2, "heads": 4, "kv_heads": 4, "queries": 32, "keys": 32}
        | {"width": 16, "value_width": 16},
        examples=_attention,
        aliases={
            "mask": "attn_mask attention_mask",
            "causal": "is_causal",
            "scale": "sm_scale softmax_scale scaling",
        },
        constants=("mask",),
        choices={"mask": ("boolean", "additive", None)},
        remarks="A head of k and v serves a run of consecutive heads of q. A boolean mask is True"
        " where a key is seen. The default scale is 1/sqrt(width). A causal query i sees keys 0 to"
        " i, or with causal_from_end, the last query sees the last key.",
    ),
    _kernel(
        plain.rotary_embedding,
        transformer.rotary_embedding,
        claim="transformer.rotary",
        shapes={"x": "batch heads length width", "cos": "length pairs", "sin": "length pairs"},
        sizes={"batch": 2, "heads": 3, "length": 24, "pairs": 16},
        examples=_rotary,
        constants=("cos", "sin"),
        remarks="The width is twice the pairs. Entry i is paired with entry i + pairs, or if"
        " interleaved, entry 2i with entry 2i + 1. For tables as wide as x, use `compare`.",
    ),
    _kernel(
        plain.swiglu,
        layers.swiglu,
        claim="transformer.swiglu",
        shapes={"gate": "rows width", "up": "rows width"},
        sizes=_ROWS,
        examples=_swiglu,
        any_rank=True,
    ),
    _kernel(
        plain.cross_entropy_loss,
        layers.smoothed_cross_entropy,
        claim="transformer.cross-entropy",
        shapes={"logits": "rows width", "labels": "rows"},
        sizes=_ROWS,
        examples=_loss,
        aliases={"label_smoothing": "smoothing", "ignore_index": "ignored_index"},
        conventions=lambda results: {"reduction": "none"} if results[0].numbers.ndim else {},
        remarks="The mean is over the rows that are not ignored.",
    ),
    _kernel(plain.adam_step, adam.adam_step, **_ADAM),
    _kernel(plain.adamw_step, adam.adamw_step, **_ADAM),
    _kernel(
        plain.quantize_float8,
        quantization.quantize_float8,
        claim="transformer.float8",
        shapes={"x": "rows width"},
        sizes={"rows": 6, "width": 256},
        examples=_float8,
        aliases={"block": "block_size group_size", "format": "fmt", **_EPS},
        constants=("x",),
        results=("values", "scales"),
        remarks='It returns the values and the scales. Blocks lie along rows. The format is "e4m3"'
        ' or "e5m2", and the values may be held in a wider dtype.',
    ),
)
KERNELS = {kernel.name: kernel for kernel in _KERNELS}

FULLER = {
    "rms_norm": KERNELS["affine_rms_norm"],
    "layer_norm": KERNELS["affine_layer_norm"],
    "attention": KERNELS["batched_attention"],
    "cross_entropy": KERNELS["cross_entropy_loss"],
}
"""For an operation on rows, the kernel that has its further arguments."""
