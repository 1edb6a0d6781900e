"""The steps that a fused operator of PyTorch stands for."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._library.custom_ops import OPDEFS
from torch.overrides import enable_reentrant_dispatch

INTERPOLATIONS = (
    "upsample_linear1d",
    "upsample_bilinear2d",
    "upsample_trilinear3d",
    "upsample_bicubic2d",
)


def _divided(x: Any, y: Any, *, rounding_mode: str | None) -> Any:
    """The quotient is rounded to its dtype first, which may carry it over a whole number."""
    if not rounding_mode or not torch.result_type(x, y).is_floating_point:
        return NotImplemented
    return getattr(torch, rounding_mode)(x / y)


def _interpolated_back(forward: Any, upstream: Any, size: Any, shape: Any, *options: Any) -> Any:
    """Differentiates the forward steps, since the weights and positions are rounded there."""
    with enable_reentrant_dispatch(), torch.enable_grad():
        x = upstream.detach().new_zeros(shape).requires_grad_()
        return torch.autograd.grad(forward(x, size, *options), x, upstream.detach())[0]


def _scaled_product(
    a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, scale_result: Any = None,
    out_dtype: Any = None, use_fast_accum: bool = False,
) -> Any:  # fmt: skip
    """With one scale for each tensor, or for each row of a and each column of b."""
    if scale_result is not None or scale_a.numel() not in (1, len(a)):
        return NotImplemented
    product = (a.float() @ b.float()) * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def _int8_product(x: Any, weight: Any, scales: Any) -> Any:
    return (x.float() @ weight.float().T * scales).to(x.dtype)


def _grouped_product(a: Any, b: Any, offs: Any = None, bias: Any = None, dtype: Any = None) -> Any:
    """`offs` has the ends of the groups, along an axis of each factor that is a matrix."""
    if bias is not None or dtype not in (None, a.dtype):
        return NotImplemented
    if offs is None:
        return a @ b
    parts = [slice(*ends) for ends in pairwise([0, *offs.tolist()])]
    if a.ndim == b.ndim:
        return torch.stack([a[:, part] @ b[part] for part in parts])
    if a.ndim == 3:
        return _grouped_product(b.mT, a.mT, offs).mT
    unused = a.new_empty(len(a) - parts[-1].stop, b.shape[-1])
    return torch.cat([*(a[part] @ own for part, own in zip(parts, b, strict=True)), unused])


_WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    "div": _divided,
    # These have no kernel for float64.
    "_scaled_mm": _scaled_product,
    "_weight_int8pack_mm": _int8_product,
    "_grouped_mm": _grouped_product,
}


def _eager(operator: Any, *args: Any, **kwargs: Any) -> Any:
    return operator.py_kernels[torch.DispatchKey.CompositeExplicitAutograd](*args, **kwargs)


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "flex_attention": _eager,
    "flex_attention_backward": _eager,
    "cond": lambda _, holds, then, otherwise, operands: (then if holds else otherwise)(*operands),
}
"""Operators that take functions. Each of these takes the operator, and then its arguments."""


@cache
def steps_of(operator: Any) -> Callable[..., Any] | None:
    """A function of the operator's arguments. It may return NotImplemented."""
    name = operator.overloadpacket.__name__
    if operator._schema.is_mutable:
        return None
    if operator.namespace == "torch_nn":  # these are written in Python
        return OPDEFS[operator.name()]._init_fn  # type: ignore[no-any-return]
    if name in _WRITTEN_OUT:
        return _WRITTEN_OUT[name]
    if name.endswith("_backward") and (forward := name[: -len("_backward")]) in INTERPOLATIONS:
        steps = decomposition_table[getattr(torch.ops.aten, forward).default]
        return partial(_interpolated_back, steps)
    return decomposition_table.get(operator)  # type: ignore[no-any-return]
