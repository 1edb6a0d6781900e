"""Blockwise quantization to float8: each block of an array has a scale of its own.

`block` is a length along the last axis, or a tuple of lengths along the last few, such as
(128, 128). A block at the end of an axis may be short.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, float_dtype, nonempty, positive, rounded, with_shape
from reference.operations._rows import upstream_for

__all__ = [
    "Quantized",
    "dequantize_float8",
    "dequantize_float8_vjp",
    "quantize_float8",
    "quantize_float8_vjp",
]

Block: TypeAlias = int | tuple[int, ...]

# The bits after the point, the exponent of the least normal number, and the largest number.
_FORMATS = {"e4m3": (3, -6, 448.0), "e5m2": (2, -14, 57344.0)}


class Quantized(NamedTuple):
    """`values` are numbers of the float8 format, in a wider dtype. `scales` has one a block."""

    values: Array
    scales: Array


@np.errstate(under="ignore")
def quantize_float8(
    x: ArrayLike, block: Block = 128, *, format: str = "e4m3", eps: float = 1e-12
) -> Quantized:
    """scale = max(max |x|, eps) / largest in each block, and x / scale rounded to the format.

    The largest number of "e4m3" is 448, and that of "e5m2" is 57,344. Rounding is to nearest, with
    ties to even. The scales are float64 if x is, and otherwise float32. x is divided by the scale
    as it is stored, so that the scale's own rounding adds no error.

    >>> quantize_float8([448, 17, 1, 0.3], block=2)
    Quantized(values=array([448.,  16., 448., 128.]), scales=array([1.        , 0.00223214]))
    """
    array, (bits, least, largest) = nonempty(x, "x"), _format(format)
    blocks, dtype = _Blocks(array.shape, block), float_dtype(x)
    peaks = np.maximum(blocks.reduced(np.maximum, abs(array)), positive(eps, "eps"))
    scales = rounded(peaks / largest, np.dtype(np.float64 if dtype.itemsize > 4 else np.float32))
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"eps must give scales that {scales.dtype} can hold, but is {eps}")
    ratios = np.clip(array / blocks.spread(scales), -largest, largest)
    spacing = np.ldexp(1.0, np.maximum(np.frexp(ratios)[1] - 1, least) - bits)
    return Quantized(rounded(np.rint(ratios / spacing) * spacing, dtype), scales)


@np.errstate(under="ignore")
def quantize_float8_vjp(
    upstream: ArrayLike,
    x: ArrayLike,
    block: Block = 128,
    *,
    format: str = "e4m3",
    eps: float = 1e-12,
) -> Array:
    """The gradient in x of sum(upstream * scales). The values are steps, whose slope is 0.

    A scale follows its block's largest magnitude, and tied entries share its gradient equally.
    Training usually replaces all this with the identity, the straight-through estimator.

    >>> quantize_float8_vjp(448, [1, -3], block=2)
    array([ 0., -1.])
    """
    array, (_, _, largest) = nonempty(x, "x"), _format(format)
    blocks = _Blocks(array.shape, block)
    peaks = blocks.reduced(np.maximum, abs(array))
    is_peak = abs(array) == blocks.spread(peaks)
    w = upstream_for(upstream, peaks.shape) * (peaks > positive(eps, "eps"))
    shares = w / (largest * blocks.reduced(np.add, 1.0 * is_peak))
    return rounded(blocks.spread(shares) * np.sign(array) * is_peak, float_dtype(upstream, x))


@np.errstate(over="ignore", under="ignore")
def dequantize_float8(values: ArrayLike, scales: ArrayLike, block: Block = 128) -> Array:
    """Each value times the scale of its block.

    >>> dequantize_float8(*quantize_float8([448, 17], block=2), block=2)
    array([448.,  16.])
    """
    q, s, _ = _values_and_scales(values, scales, block)
    return rounded(q * s, float_dtype(values, scales))


@np.errstate(over="ignore", under="ignore")
def dequantize_float8_vjp(
    upstream: ArrayLike, values: ArrayLike, scales: ArrayLike, block: Block = 128
) -> tuple[Array, Array]:
    """The gradients in the values and in the scales: w · scale, and each block's Σ w · value.

    >>> dequantize_float8_vjp(1, [448, 16], [0.5], block=2)
    (array([0.5, 0.5]), array([464.]))
    """
    q, s, blocks = _values_and_scales(values, scales, block)
    w, dtype = upstream_for(upstream, q.shape), float_dtype(upstream, values, scales)
    return rounded(w * s, dtype), rounded(blocks.reduced(np.add, w * q), dtype)


class _Blocks:
    def __init__(self, shape: tuple[int, ...], block: Block) -> None:
        lengths = [count(n, "block") for n in (block if isinstance(block, tuple) else [block])]
        if not 0 < len(lengths) <= len(shape):
            raise ValueError(f"block must have at most one length for each axis of shape {shape}")
        padded = [1] * (len(shape) - len(lengths)) + lengths
        self._axes = [(size, min(n, size)) for size, n in zip(shape, padded, strict=True)]
        self.shape = tuple(-(-size // length) for size, length in self._axes)

    def reduced(self, operation: np.ufunc, x: Array) -> Array:
        """One number for each block."""
        for axis, (size, length) in enumerate(self._axes):
            x = operation.reduceat(x, np.arange(0, size, length), axis)
        return x

    def spread(self, per_block: Array) -> Array:
        """For each entry, the number of its block."""
        return per_block[np.ix_(*(np.arange(size) // length for size, length in self._axes))]


def _format(name: str) -> tuple[int, int, float]:
    if not isinstance(name, str) or name not in _FORMATS:
        raise ValueError(f'format must be "e4m3" or "e5m2", but is {name!r}')
    return _FORMATS[name]


def _values_and_scales(
    values: ArrayLike, scales: ArrayLike, block: Block
) -> tuple[Array, Array, _Blocks]:
    q = nonempty(values, "values")
    blocks = _Blocks(q.shape, block)
    return q, blocks.spread(with_shape(scales, "scales", blocks.shape)), blocks
