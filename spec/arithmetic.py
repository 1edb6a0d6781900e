"""What a formula may use.

A formula `f(m, x, ...)` takes an arithmetic `m` and arrays of its numbers. The arrays have
NumPy's operators, `@`, `.T`, comparisons and broadcasting; everything else comes from `m`. The
same text is then evaluated on symbols, mpmath numbers, Arb balls, floats, and under autograd.
"""

from typing import Any, Protocol, TypeAlias

Array: TypeAlias = Any


class Arithmetic(Protocol):
    @property
    def pi(self) -> Array: ...

    def number(self, value: float) -> Array:
        """An exact constant. Write a decimal as a quotient: `m.number(44715) / 10**6`."""

    def exp(self, x: Array) -> Array: ...
    def expm1(self, x: Array) -> Array: ...
    def log(self, x: Array) -> Array: ...
    def log1p(self, x: Array) -> Array: ...
    def sqrt(self, x: Array) -> Array: ...
    def tanh(self, x: Array) -> Array: ...
    def erfc(self, x: Array) -> Array: ...
    def sin(self, x: Array) -> Array: ...
    def cos(self, x: Array) -> Array: ...
    def abs(self, x: Array) -> Array: ...
    def where(self, condition: Array, a: Array, b: Array) -> Array: ...

    def sum(self, x: Array) -> Array:
        """The sum over the last axis, which is kept with length 1."""

    def mean(self, x: Array) -> Array:
        """The mean over the last axis, which is kept with length 1."""

    def max(self, x: Array) -> Array:
        """The largest entry on the last axis, which is kept with length 1."""

    def solve(self, A: Array, b: Array) -> Array:
        """The x with Ax = b, for a square matrix and a vector."""

    def singular_values(self, A: Array) -> Array:
        """The singular values of a matrix, one for each column, largest first."""

    def identity(self, size: int) -> Array: ...
