"""Small models with random weights. A `fault` is planted in their second layer."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, WORDS = 32, 4, 50


class WrongSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return upstream * torch.sigmoid(x)


class Silu(WrongSilu):
    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        s = torch.sigmoid(x)
        return upstream * s * (1 + x * (1 - s))


class Norm(nn.Module):
    def __init__(self, fault=None, shape=(WIDTH,), axis=-1):
        super().__init__()
        self.fault, self.axis = fault, axis
        self.weight = nn.Parameter(1 + torch.rand(shape) / 4)

    def forward(self, x):
        eps = 0.1 if self.fault == "eps" else 1e-5
        if self.fault == "overflow":
            squares = (x * 400).pow(2).float() / 400**2
        else:
            squares = x.float().pow(2)
        mean = squares.mean(self.axis, keepdim=True)
        return self.weight * (x * torch.rsqrt(mean + eps)).to(x.dtype)


class Activation(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        if self.fault == "activation":
            return F.gelu(x)
        return (WrongSilu if self.fault == "backward" else Silu).apply(x)


class Dense(nn.Linear):
    def __init__(self, inputs, outputs, fault=None):
        super().__init__(inputs, outputs)
        self.fault = fault
        if fault == "transposed":
            self.weight.data = self.weight.data.T.contiguous()

    def forward(self, x):
        if self.fault != "accumulator":
            return super().forward(x)
        total = self.bias
        for k in range(self.in_features):
            total = total + x[..., k, None] * self.weight[:, k]
        return total


def only(fault, *names):
    return fault if fault in names else None


class Attention(nn.Module):
    def __init__(self, fault=None, fused=False):
        super().__init__()
        self.fault, self.fused = fault, fused
        self.qkv, self.out = Dense(WIDTH, 3 * WIDTH), Dense(WIDTH, WIDTH, only(fault, "transposed"))

    def turned(self, x):
        length, half = x.shape[-2], x.shape[-1] // 2
        angles = torch.arange(length)[:, None] * 100 ** -(torch.arange(half) / half)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        a, b = (x[..., ::2], x[..., 1::2]) if self.fault == "rotary" else x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q, k = self.turned(q), self.turned(k)
        if self.fused:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
            y = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(later, -torch.inf).softmax(-1) @ v
        if self.fault == "heads":
            y = y[:, [1, 0, 2, 3]]
        return self.out(y.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, fault=None, fused=False):
        super().__init__()
        self.norm1, self.attention, self.norm2 = Norm(fault), Attention(fault, fused), Norm()
        self.up, self.act = Dense(WIDTH, 3 * WIDTH), Activation(fault)
        self.down = Dense(3 * WIDTH, WIDTH, only(fault, "accumulator"))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, fault=None, depth=3):
        super().__init__()
        self.embed, self.norm = nn.Embedding(WORDS, WIDTH), Norm()
        self.layers = nn.ModuleList(
            Block(fault if n == 1 else None, n % 2 == 0) for n in range(depth)
        )
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x))

    @staticmethod
    def example():
        return (torch.randint(WORDS, (2, 12)),)


class Stage(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.conv, self.batch = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.relu, self.norm1 = nn.ReLU(inplace=True), Norm(fault, (8, 1, 1), 1)
        self.act = Activation(fault)
        self.down = Dense(64, 8, only(fault, "accumulator"))
        self.out = Dense(8, 8, only(fault, "transposed"))

    def forward(self, x):
        y = self.act(self.norm1(self.relu(self.batch(self.conv(x)))))
        y = y + self.out(self.down(y.flatten(2)))[..., None]
        y += x
        return y


class Convolutional(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.MaxPool2d(2))
        self.layers = nn.Sequential(Stage(), Stage(fault), Stage())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))

    def forward(self, x):
        return self.head(self.layers(self.stem(x)))

    @staticmethod
    def example():
        return (torch.randn(4, 3, 16, 16),)


class Cell(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.norm1, self.act = Norm(fault), Activation(fault)
        self.down = Dense(2 * WIDTH, WIDTH, only(fault, "accumulator"))
        self.out = Dense(WIDTH, WIDTH, only(fault, "transposed"))

    def forward(self, x):
        h, states = x.new_zeros(len(x), WIDTH), x.new_empty(*x.shape)
        for t in range(x.shape[1]):
            h = self.out(self.act(self.norm1(self.down(torch.cat([x[:, t], h], -1))))).tanh()
            states[:, t] = h
        return states


class Recurrent(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.lstm, self.gru = (
            nn.LSTM(8, WIDTH, batch_first=True),
            nn.GRU(WIDTH, 8, batch_first=True),
        )
        self.layers = nn.Sequential(Cell(), Cell(fault))

    def forward(self, x):
        return self.gru(self.layers(self.lstm(x)[0]))[0]

    @staticmethod
    def example():
        return (torch.randn(4, 3, 8),)


def made(kind, fault=None, **options):
    """The model and its arguments. The weights do not depend on the fault."""
    torch.manual_seed(0)
    return kind(fault, **options), kind.example()
