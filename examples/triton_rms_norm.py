"""An RMS norm in Triton, forward and backward, and the plain function that it should match.

`faulty` divides the sum of squares by the width of its block, not by that of the row. The two are
equal when the width is a power of two, as it is in `get_inputs()` and in most unit tests.
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it defines a kernel

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


def plain(x, weight, eps=1e-6):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (wide * scale * weight).to(x.dtype)


def right(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps, x.shape[-1])


def faulty(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps, triton.next_power_of_2(x.shape[-1]))


def get_inputs():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(4, 64, generator=generator)
    weight = 1 + torch.randn(64, generator=generator) / 4
    return [x.to(DEVICE).requires_grad_(), weight.to(DEVICE).requires_grad_()]


@triton.jit
def forward_kernel(X, W, Y, Scale, width, count, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside, wide = columns < width, Scale.dtype.element_ty
    x = tl.load(X + row * width + columns, inside, other=0).to(wide)
    w = tl.load(W + columns, inside, other=0).to(wide)
    scale = tl.rsqrt(tl.sum(x * x) / count + eps)
    tl.store(Scale + row, scale)
    tl.store(Y + row * width + columns, x * scale * w, inside)


@triton.jit
def backward_kernel(DY, X, W, Scale, DX, DW, width, count, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside, wide = columns < width, Scale.dtype.element_ty
    dy = tl.load(DY + row * width + columns, inside, other=0).to(wide)
    x = tl.load(X + row * width + columns, inside, other=0).to(wide)
    w = tl.load(W + columns, inside, other=0).to(wide)
    scale = tl.load(Scale + row)
    normalized, weighted = x * scale, dy * w
    dx = scale * (weighted - normalized * (tl.sum(weighted * normalized) / count))
    tl.store(DX + row * width + columns, dx, inside)
    tl.store(DW + row * width + columns, dy * normalized, inside)


class RMSNorm(torch.autograd.Function):
    """One program for each row. `count` is what the sum of squares is divided by."""

    @staticmethod
    def forward(ctx, x, weight, eps, count):
        width = x.shape[-1]
        if weight.shape != (width,):
            raise ValueError(f"the weight must have the shape ({width},)")
        rows, weight = x.reshape(-1, width).contiguous(), weight.contiguous()
        y = x.new_empty(x.shape)
        scale = x.new_empty(len(rows), dtype=torch.promote_types(x.dtype, torch.float32))
        ctx.count, ctx.block = count, triton.next_power_of_2(width)
        forward_kernel[(len(rows),)](rows, weight, y, scale, width, count, eps, BLOCK=ctx.block)
        ctx.save_for_backward(rows, weight, scale)
        return y

    @staticmethod
    def backward(ctx, dy):
        rows, weight, scale = ctx.saved_tensors
        dx, dw = rows.new_empty(dy.shape), scale.new_empty(rows.shape)
        backward_kernel[(len(rows),)](
            dy.contiguous(), rows, weight, scale, dx, dw, len(weight), ctx.count, BLOCK=ctx.block
        )
        return dx, dw.sum(0).to(weight.dtype), None, None
