"""The steps that a fused operator of PyTorch stands for."""

from collections.abc import Callable
from functools import cache, partial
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


@cache
def steps_of(operator: Any) -> Callable[..., Any] | None:
    """A function of the operator's arguments. It may return NotImplemented."""
    name = operator.overloadpacket.__name__
    if operator._schema.is_mutable:
        return None
    if operator.namespace == "torch_nn":  # these are written in Python
        return OPDEFS[operator.name()]._init_fn  # type: ignore[no-any-return]
    if name == "div":
        return _divided
    if name.endswith("_backward") and (forward := name[: -len("_backward")]) in INTERPOLATIONS:
        steps = decomposition_table[getattr(torch.ops.aten, forward).default]
        return partial(_interpolated_back, steps)
    return decomposition_table.get(operator)  # type: ignore[no-any-return]
