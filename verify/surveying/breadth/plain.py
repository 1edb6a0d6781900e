"""Plain PyTorch forms of the fused operations, as someone testing a kernel would write them.

Some widen to float32 and some stay in the dtype of their arguments, as such references do.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def causal_grouped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return (scores.masked_fill(later, -math.inf).softmax(-1) @ v.float()).to(q.dtype)


def masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~mask, -math.inf)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


def _standardized(x: Tensor, axes: Any, eps: float) -> Tensor:
    centered = x.float() - x.float().mean(axes, keepdim=True)
    return centered / (centered.square().mean(axes, keepdim=True) + eps).sqrt()


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    return (_standardized(x, -1, eps) * weight + bias).to(x.dtype)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return weight * (x * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = _standardized(x.unflatten(1, (4, -1)).flatten(2), -1, 1e-5).reshape(x.shape)
    return (y.movedim(1, -1) * weight + bias).movedim(-1, 1).to(x.dtype)


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = _standardized(x, [0, *range(2, x.ndim)], 1e-5)
    return (y.movedim(1, -1) * weight + bias).movedim(-1, 1).to(x.dtype)


def log_softmax(x: Tensor) -> Tensor:
    shifted = x - x.amax(-1, keepdim=True).detach()
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def softmax(x: Tensor) -> Tensor:
    powers = (x.float() - x.amax(-1, keepdim=True).detach()).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    kept = labels != -100
    losses = -log_softmax(logits.float()).gather(1, (labels * kept)[:, None])[:, 0]
    return ((losses * kept).sum() / kept.sum()).to(logits.dtype)


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return (torch.logaddexp(logits, torch.zeros_like(logits)) - logits * targets).mean()


def huber_loss(x: Tensor, y: Tensor) -> Tensor:
    distance = (x - y).abs()
    return torch.where(distance < 1, distance * distance / 2, distance - 0.5).mean()


def gelu(x: Tensor) -> Tensor:
    return x * (1 + torch.erf(x / math.sqrt(2))) / 2


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate * gate.sigmoid() * up


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x @ weight.T + bias


def convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    windows = pad(x, (1, 1, 1, 1)).unfold(2, weight.shape[2], 2).unfold(3, weight.shape[3], 2)
    return torch.einsum("nchwij,ocij->nohw", windows, weight) + bias[:, None, None]


def depthwise_convolution(x: Tensor, weight: Tensor) -> Tensor:
    width = weight.shape[-1]
    return (pad(x, (width - 1, 0)).unfold(-1, width, 1) * weight).sum(-1)


def adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float = 0.01) -> None:
    """The third step."""
    m.mul_(0.9).add_(0.1 * g)
    v.mul_(0.999).add_(0.001 * g * g)
    p.mul_(1 - lr * 0.1)
    p.sub_(lr * (m / (1 - 0.9**3)) / ((v / (1 - 0.999**3)).sqrt() + 1e-8))


def sgd(p: Tensor, g: Tensor, velocity: Tensor, lr: float = 0.1) -> None:
    """With Nesterov's momentum."""
    velocity.mul_(0.9).add_(g)
    p.sub_(lr * (g + 0.9 * velocity))
