"""Blockwise float8 against its formula, the bound on its error, and another library's casts."""

from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

import reference
from spec.formulas import quantization as formulas
from verify.oracle.arithmetics import FLOATS
from verify.suite.check import check
from verify.suite.expect import U, expect_close, expect_gradient
from verify.suite.inputs import seeds
from verify.suite.layers import expect_layer, uniform

FORMATS = st.sampled_from(["e4m3", "e5m2"])
_CASTS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
_BOUNDS = {"e4m3": (1 / 17, 2.0**-10), "e5m2": (1 / 9, 2.0**-17)}


@check("transformer.float8", examples=[{"format": name} for name in _CASTS])
def rounds_to_nearest_even(format: str) -> None:
    """On every number of the format, every tie and a point on each side of it, `quantize_float8`
    rounds as the formula does, and as the cast of `ml_dtypes` does."""
    grid = np.array(formulas.numbers(format), np.float64)
    ties = (grid[1:] + grid[:-1]) / 2
    x = np.concatenate([grid, ties, -ties, ties * (1 + 2.0**-20), ties * (1 - 2.0**-20)])
    values = reference.quantize_float8(x, len(x), format=format).values
    expect_close(values, formulas.nearest(FLOATS, x, format), 0, "rational")
    expect_close(values, x.astype(_CASTS[format]), 0)


@check("transformer.float8", seed=seeds, format=FORMATS, tries=10)
def blocks_keep_within_the_bound(seed: int, format: str) -> None:
    """`quantize_float8` is the formula on each block, and `dequantize_float8` then returns to
    within the bound, over 12 orders of magnitude."""
    signs, powers = uniform(seed, (2, 12), (2, 12))
    x = signs * 1e6**powers
    values, scales = reference.quantize_float8(x, 4, format=format)
    true: Any = formulas.quantize_float8(FLOATS, x.reshape(6, 4), format=format, eps=1e-12)
    expect_close(values, true[0].reshape(2, 12), 0)
    expect_close(scales, true[1].reshape(2, 3), 0)
    relative, absolute = _BOUNDS[format]
    allowed = np.maximum(relative * abs(x), absolute * scales.repeat(4, axis=1)) + 4 * U * abs(x)
    expect_close(reference.dequantize_float8(values, scales, 4), x, allowed)


@check("transformer.float8", seed=seeds, format=FORMATS, tries=3)
def gradients_of_the_smooth_parts(seed: int, format: str) -> None:
    """`quantize_float8_vjp` is the gradient of the scales, and `dequantize_float8_vjp` that of
    the product of values and scales."""
    x, w, scales, per_block = uniform(seed, (2, 3), (2, 3), (2, 1), (2, 1))
    expect_gradient(
        reference.quantize_float8_vjp(per_block, x, 3, format=format),
        lambda m, x: formulas.block_scale(m, x, format=format, eps=1e-12) * per_block,
        x,
        2 * U / float(formulas.numbers(format)[-1]),
    )
    value = reference.dequantize_float8(x, scales, 3)
    gradients = reference.dequantize_float8_vjp(w, x, scales, 3)
    expect_layer(value, gradients, lambda m, x, scales: x * scales, w, [x, scales], 9 * U)
