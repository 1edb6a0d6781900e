"""PyTorch's fused operations against their plain forms, with the whole search."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from verify.surveying.breadth import plain
from verify.surveying.breadth.cases import Case
from verify.surveying.breadth.results import Entry

Function = Callable[..., Any]


class Maker:
    """Makes the tensors of an example."""

    def __init__(self, entry: Entry) -> None:
        self._dtype = getattr(torch, entry.dtype)
        self._generator = torch.Generator().manual_seed(entry.seed)

    def __call__(self, *shape: int) -> Tensor:
        return self.constant(*shape).requires_grad_()

    def constant(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self._dtype)

    def labels(self, count: int, classes: int) -> Tensor:
        return torch.randint(classes, (count,), generator=self._generator)


class Fused(NamedTuple):
    kernel: Function
    plain: Function
    example: Callable[[Maker], tuple[Any, ...]]


def _adamw(**how: bool) -> Fused:
    def step(p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float = 0.01) -> None:
        adamw(
            [p], [g], [m], [v], [], [torch.tensor(2.0)], amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.999, lr=lr, weight_decay=0.1, eps=1e-8, **how,
        )  # fmt: skip

    return Fused(step, plain.adamw, lambda x: (*_states(x), x.constant(12, 40).square()))


def _sgd(**how: bool) -> Fused:
    def step(p: Tensor, g: Tensor, velocity: Tensor, lr: float = 0.1) -> None:
        sgd(
            [p], [g.clone()], [velocity], weight_decay=0, momentum=0.9, lr=lr, dampening=0,
            nesterov=True, maximize=False, **how,
        )  # fmt: skip

    return Fused(step, plain.sgd, _states)


def _states(x: Maker) -> tuple[Tensor, ...]:
    return tuple(x.constant(12, 40) for _ in range(3))


def _heads(x: Maker, shared: int = 4) -> tuple[Tensor, ...]:
    return x(2, 4, 24, 16), x(2, shared, 24, 16), x(2, shared, 24, 16)


_attention = F.scaled_dot_product_attention
FUSED = {
    "attention": Fused(lambda q, k, v: _attention(q, k, v), plain.attention, _heads),
    "causal_grouped_attention": Fused(
        lambda q, k, v: _attention(q, k, v, is_causal=True, enable_gqa=True),
        plain.causal_grouped_attention,
        lambda x: _heads(x, shared=2),
    ),
    "masked_attention": Fused(
        lambda q, k, v, mask: _attention(q, k, v, mask),
        plain.masked_attention,
        lambda x: (*_heads(x), x.constant(2, 1, 24, 24) > -0.5),
    ),
    "layer_norm": Fused(
        lambda x, weight, bias, eps=1e-5: F.layer_norm(x, x.shape[-1:], weight, bias, eps),
        plain.layer_norm,
        lambda x: (x(12, 40), x(40), x(40)),
    ),
    "rms_norm": Fused(
        lambda x, weight, eps=1e-6: F.rms_norm(x, x.shape[-1:], weight, eps),
        plain.rms_norm,
        lambda x: (x(12, 40), x(40)),
    ),
    "group_norm": Fused(
        lambda x, weight, bias: F.group_norm(x, 4, weight, bias),
        plain.group_norm,
        lambda x: (x(2, 8, 5, 6), x(8), x(8)),
    ),
    "batch_norm": Fused(
        lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
        plain.batch_norm,
        lambda x: (x(4, 8, 5, 6), x(8), x(8)),
    ),
    "softmax": Fused(lambda x: x.softmax(-1), plain.softmax, lambda x: (x(12, 40),)),
    "log_softmax": Fused(lambda x: x.log_softmax(-1), plain.log_softmax, lambda x: (x(12, 40),)),
    "cross_entropy": Fused(
        lambda logits, labels: F.cross_entropy(logits, labels),
        plain.cross_entropy,
        lambda x: (x(12, 40), x.labels(12, 40)),
    ),
    "binary_cross_entropy": Fused(
        lambda logits, targets: F.binary_cross_entropy_with_logits(logits, targets),
        plain.binary_cross_entropy,
        lambda x: (x(12, 40), x.constant(12, 40).sigmoid()),
    ),
    "huber_loss": Fused(
        lambda x, y: F.huber_loss(x, y), plain.huber_loss, lambda x: (x(12, 40), x(12, 40))
    ),
    "gelu": Fused(lambda x: F.gelu(x), plain.gelu, lambda x: (x(12, 40),)),
    "swiglu": Fused(
        lambda gate, up: F.silu(gate) * up, plain.swiglu, lambda x: (x(12, 40), x(12, 40))
    ),
    "linear": Fused(F.linear, plain.linear, lambda x: (x(12, 40), x(24, 40), x(24))),
    "convolution": Fused(
        lambda x, weight, bias: F.conv2d(x, weight, bias, stride=2, padding=1),
        plain.convolution,
        lambda x: (x(2, 4, 9, 10), x(6, 4, 3, 3), x(6)),
    ),
    "depthwise_convolution": Fused(
        lambda x, w: F.conv1d(F.pad(x, (w.shape[-1] - 1, 0)), w, groups=len(w)),
        plain.depthwise_convolution,
        lambda x: (x(2, 8, 20), x(8, 1, 4)),
    ),
    "adamw_foreach": _adamw(foreach=True),
    "adamw_fused": _adamw(fused=True),
    "sgd_foreach": _sgd(foreach=True),
    "sgd_fused": _sgd(fused=True),
}


def entries() -> Iterator[tuple[str, str]]:
    return ((name, dtype) for name in FUSED for dtype in ("float32", "float16", "bfloat16"))


def cases(entry: Entry) -> Iterator[Case]:
    fused = FUSED[entry.name]
    yield Case(fused.kernel, fused.plain, fused.example(Maker(entry)), search=True)
