"""`compare(search=False)` at the sizes of language models, beside the plain function in float64."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import verify
from benchmarks.timing import Comparison, seconds


def _rms_norm(x: Any, weight: Any) -> Any:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)


def _attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def _loss(logits: Any) -> Any:
    return functional.cross_entropy(logits, torch.arange(len(logits)))


WORK: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "RMS norm of 2048 x 4096": (_rms_norm, [(2048, 4096), (4096,)]),
    "SwiGLU of 512 x 14336": (lambda a, b: functional.silu(a) * b, [(512, 14336)] * 2),
    "attention of 8 x 1024 x 128": (_attention, [(8, 1024, 128)] * 3),
    "cross-entropy of 128 x 128256": (_loss, [(128, 128256)]),
    "linear layer of 128 x 4096 x 4096": (functional.linear, [(128, 4096), (4096, 4096)]),
}


def _with_gradients(plain: Callable[..., Any], args: list[Any]) -> None:
    result = plain(*args)
    torch.autograd.grad(result, args, torch.ones_like(result))


def comparisons() -> Iterator[Comparison]:
    torch.manual_seed(0)
    verify.compare(_loss, _loss, (torch.randn(2, 4),), search=False)  # imports
    for name, (plain, shapes) in WORK.items():
        args = [torch.randn(shape).bfloat16().requires_grad_() for shape in shapes]
        wide = [x.detach().double().requires_grad_() for x in args]

        def kernel(*args: Any, plain: Any = plain) -> Any:
            return plain(*(x.float() for x in args)).bfloat16()

        ours = seconds(partial(verify.compare, kernel, plain, args, search=False))
        theirs = min(seconds(partial(_with_gradients, plain, wide)) for _ in range(3))
        work = f"compare, {name} in bfloat16, with gradients"
        yield Comparison(work, ours, "the plain function in float64", theirs, 100)
