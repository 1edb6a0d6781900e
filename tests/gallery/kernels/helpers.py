"""What the files of a batch share."""

import torch


def draw(seed, dtype, *shapes, grad=True):
    source = torch.Generator().manual_seed(seed)
    return [torch.randn(s, generator=source).to(dtype).requires_grad_(grad) for s in shapes]


def upcast(x):
    return x if x.dtype == torch.float64 else x.float()


def need(condition, what):
    if not condition:
        raise ValueError(f"this kernel needs {what}")
