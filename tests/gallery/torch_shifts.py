"""Autodiff through a shift or scale that is taken from the row, and faults that resemble it."""

import torch

from . import fails, warns
from .torch_functions import custom

WIDE = "float64 float32"


def top(x):
    return x.max(dim=-1, keepdim=True).values


def total(x):
    return x.sum(dim=-1, keepdim=True)


def shifted_softmax(x):
    exponentials = torch.exp(x - top(x))
    return exponentials / total(exponentials)


@warns("softmax", WIDE, "gradient")
def softmax_differentiating_its_maximum(x):
    return shifted_softmax(x)


@warns("softmax", WIDE, "gradient")
def softmax_shifted_twice(x):
    return torch.softmax(x - x.amax(dim=-1, keepdim=True), -1)


@fails("softmax", "bfloat16", "gradient")
def softmax_differentiating_its_maximum_in_bfloat16(x):
    return shifted_softmax(x)


@warns("logsumexp", WIDE, "gradient")
def logsumexp_differentiating_its_running_maximum(x):
    peak, running = torch.full_like(x[..., :1], torch.finfo(x.dtype).min), 0
    for block in x.split(max(16, x.shape[-1] // 64), -1):
        higher = torch.maximum(peak, top(block))
        running = running * torch.exp(peak - higher) + total(torch.exp(block - higher))
        peak = higher
    return (peak + running.log())[..., 0]


@warns("l2_norm", f"{WIDE} bfloat16", "gradient")
def l2_norm_differentiating_its_scale(x):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    scale = top(wide.abs())
    scale = torch.where(scale > 0, scale, 1)
    return (scale[..., 0] * (wide / scale).norm(dim=-1)).to(x.dtype)


@warns("rms_norm", WIDE, "gradient")
def rms_norm_differentiating_its_scale(x):
    scale = top(x.abs()).clamp(min=1)
    scaled = x / scale
    return scaled * torch.rsqrt(scaled.square().mean(dim=-1, keepdim=True) + 1e-5 / scale / scale)


def softmax_with_a_backward_that(spoils):
    def backward(w, x, y):
        wide, w = y.double(), w.double()
        gradient = wide * (w - total(wide * w))
        spoils(gradient, x)
        return gradient.to(x.dtype)

    return custom(lambda x: torch.softmax(x, -1), backward)


@fails("softmax", f"{WIDE} bfloat16", "gradient")
def softmax_backward_losing_the_last_entry_of_long_rows(x):
    return softmax_with_a_backward_that(lambda g, x: g[..., 2048:][..., -1:].zero_())(x)


@fails("softmax", WIDE, "gradient")
def softmax_backward_a_thousandth_off_at_the_maximum_of_long_rows(x):
    def spoil(gradient, x):
        gradient *= 1 + 1e-3 * (x == top(x)) * (x.shape[-1] > 100)

    return softmax_with_a_backward_that(spoil)(x)


@fails("l2_norm", "float16", "gradient", cause="scaled down")
def l2_norm_dividing_by_its_overflowed_result(x):
    return torch.linalg.vector_norm(x, dim=-1)
