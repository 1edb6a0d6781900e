"""A small model with two faults, and the original that it was ported from.

dlverify trace examples/models/small.py:port --dtype float16
dlverify trace examples/models/small.py:port --against examples/models/small.py:original
"""

import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def _made(norm, activation):
    torch.manual_seed(0)
    parts = {"up": nn.Linear(64, 256), "norm": norm, "act": activation, "down": nn.Linear(256, 64)}
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    return model, (200 * torch.randn(32, 64),)


def original():
    return _made(nn.RMSNorm(256, 1e-6, elementwise_affine=False), nn.GELU())


def port():
    return _made(Norm(), nn.SiLU())
