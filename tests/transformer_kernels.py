"""Kernels with their real signatures: for each operation, right ones and a faulty one."""

import torch
from torch.nn import functional as F


def rms_norm(x, weight, eps=1e-6):
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def layer_norm(x, weight, bias=None, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def attention(q, k, v, attn_mask=None, is_causal=False, scale=None):
    return F.scaled_dot_product_attention(
        q, k, v, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=True
    )


def rotary(x, cos, sin, interleaved=False):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    a, b = (wide[..., ::2], wide[..., 1::2]) if interleaved else wide.chunk(2, -1)
    z = torch.complex(a, b) * torch.complex(cos.to(wide.dtype), sin.to(wide.dtype))
    turned = torch.view_as_real(z).flatten(-2) if interleaved else torch.cat([z.real, z.imag], -1)
    return turned.to(x.dtype)


def swiglu(gate, up):
    return F.silu(gate) * up


def _fused(update, p, grad, exp_avg, exp_avg_sq, step, **settings):
    """The fused steps take contiguous tensors only."""
    tensors = [t.contiguous() for t in (p, grad, exp_avg, exp_avg_sq)]
    steps = [torch.tensor(float(step))]
    update(*([t] for t in tensors), [], steps, amsgrad=False, maximize=False, **settings)
    for old, new in zip((p, exp_avg, exp_avg_sq), (tensors[0], *tensors[2:]), strict=True):
        old.copy_(new)


def adam(p, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, weight_decay):
    settings = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": weight_decay}
    _fused(torch._fused_adam_, p, grad, exp_avg, exp_avg_sq, step, **settings)


def adamw(p, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, weight_decay):
    settings = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": weight_decay}
    _fused(torch._fused_adamw_, p, grad, exp_avg, exp_avg_sq, step, **settings)


def quantize(x, block_size=128, eps=1e-12):
    blocks = x.float().unflatten(-1, (-1, block_size))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=eps) * (1 / 448)
    values = (blocks * scales.reciprocal()).clamp(-448, 448).to(torch.float8_e4m3fn)
    return values.flatten(-2), scales.squeeze(-1)


def linear_in_whole_tiles(x, weight, bias=None):
    whole = max(16, x.shape[-1] // 16 * 16)
    return F.linear(x[..., :whole], weight[:, :whole], bias)


def rms_norm_with_eps_outside(x, weight, eps=1e-6):
    return x / (x.square().mean(-1, keepdim=True).sqrt() + eps) * weight


def layer_norm_with_half_a_weight_gradient(x, weight, bias):
    return layer_norm(x, (weight + weight.detach()) / 2, bias)


def attention_with_tiled_heads(q, k, v, is_causal=False):
    k, v = (x.repeat(1, q.shape[1] // k.shape[1], 1, 1) for x in (k, v))
    return attention(q, k, v, is_causal=is_causal)


def rotary_with_one_pairing(x, cos, sin, interleaved=False):
    return rotary(x, cos, sin)


def swiglu_that_overflows(gate, up):
    return gate * gate.exp() / (1 + gate.exp()) * up


def loss_over_all_rows(logits, labels, ignore_index=-100):
    return F.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="none").mean()


def adam_with_eps_before_the_correction(x, g, m, v, step, lr=1e-3, eps=1e-8):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return x - lr * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step) * m / (v.sqrt() + eps), m, v


def adamw_that_decays_last(x, g, m, v, step, lr, beta1, beta2, eps, weight_decay):
    adamw(x, g, m, v, step, lr, beta1, beta2, eps, 0.0)
    x.mul_(1 - lr * weight_decay)


def quantize_with_no_floor(x, block_size=128):
    return quantize(x, block_size, 0.0)


RIGHT = {
    "linear": F.linear,
    "affine_rms_norm": rms_norm,
    "affine_layer_norm": layer_norm,
    "batched_attention": attention,
    "rotary_embedding": rotary,
    "swiglu": swiglu,
    "cross_entropy_loss": F.cross_entropy,
    "adam_step": adam,
    "adamw_step": adamw,
    "quantize_float8": quantize,
}
FAULTY = {
    "linear": linear_in_whole_tiles,
    "affine_rms_norm": rms_norm_with_eps_outside,
    "affine_layer_norm": layer_norm_with_half_a_weight_gradient,
    "batched_attention": attention_with_tiled_heads,
    "rotary_embedding": rotary_with_one_pairing,
    "swiglu": swiglu_that_overflows,
    "cross_entropy_loss": loss_over_all_rows,
    "adam_step": adam_with_eps_before_the_correction,
    "adamw_step": adamw_that_decays_last,
    "quantize_float8": quantize_with_no_floor,
}
