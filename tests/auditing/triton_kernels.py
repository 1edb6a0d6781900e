"""Small kernels, one for each fault of the interpreter. Import with TRITON_INTERPRET=1."""

import triton
import triton.language as tl
from triton.language.extra.libdevice import tanh


@triton.jit
def elementwise(X, Y, Out, F: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Out + at, F(tl.load(X + at), tl.load(Y + at)))


@triton.jit
def reduced(X, Out, F: tl.constexpr, N: tl.constexpr):
    tl.store(Out, F(tl.load(X + tl.arange(0, N))))


@triton.jit
def product(A, B, Out):
    at = 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    tl.store(Out + at, tl.dot(tl.load(A + at), tl.load(B + at)))


@triton.jit
def scatter(Index, X, Out, Before, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Before + at, tl.atomic_add(Out + tl.load(Index + at), tl.load(X + at), at < N - 1))


@triton.jit
def scaled(X, Out, single, double: tl.float64):
    tl.store(Out, tl.load(X) * single)
    tl.store(Out + 1, tl.load(X) * double)


@triton.jit
def imported_tanh(x, y):
    return tanh(x)
