"""Arrays of any size: a formula for one entry, with NumPy's operators and broadcasting."""

import operator
from collections.abc import Callable, Sequence
from itertools import chain, count
from typing import Any, Self

import sympy as sp

_PLACES = tuple(sp.Dummy(f"axis{axis}", integer=True) for axis in range(8))
"""The indices that an array's own formula is written in."""


def _binary(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    return lambda a, b: a.each(function, *((b, a) if reflected else (a, b)))


class Array:
    """Indices start at `first`. Sums never use i or k, which are left for the caller."""

    first = 1

    def __init__(self, shape: Sequence[Any], entry: Callable[..., Any]) -> None:
        self.sizes = tuple(map(sp.sympify, shape))
        places = _PLACES[: len(self.sizes)]
        at = (self.first if n == 1 else i for i, n in zip(places, self.sizes, strict=True))
        self.formula = sp.sympify(entry(*map(sp.sympify, at)))

    @classmethod
    def named(cls, name: str, shape: Sequence[Any], **facts: bool) -> Self:
        if not shape:
            return cls((), lambda: sp.Symbol(name, real=True, **facts))
        base = sp.IndexedBase(name, real=True, **facts)
        return cls(shape, lambda *at: base[at])

    @classmethod
    def of(cls, value: Any) -> Self:
        return value if isinstance(value, cls) else cls((), lambda: value)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.sizes

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    def at(self, *indices: Any) -> Any:
        """The last indices are used, as in broadcasting."""
        own = map(sp.sympify, indices[len(indices) - self.ndim :])
        return self.formula.xreplace(dict(zip(_PLACES, own, strict=False)))

    @classmethod
    def each(cls, function: Callable[..., Any], *operands: Any, conditions: int = 0) -> Self:
        """The first `conditions` operands stay true or false. Any other is 1 or 0."""
        arrays = [cls.of(operand) for operand in operands]
        shape = []
        for axis in range(-max(array.ndim for array in arrays), 0):
            sizes = {array.sizes[axis] for array in arrays if array.ndim >= -axis} - {1}
            if len(sizes) > 1:
                raise ValueError(f"the shapes {[a.sizes for a in arrays]} do not broadcast")
            shape.append(sizes.pop() if sizes else 1)

        def entry(*at: Any) -> Any:
            values = [array.at(*at) for array in arrays]
            return function(*values[:conditions], *map(_as_number, values[conditions:]))

        return cls(shape, entry)

    @classmethod
    def where(cls, condition: Any, a: Any, b: Any) -> Self:
        def chosen(holds: Any, a: Any, b: Any) -> Any:
            if isinstance(holds, sp.KroneckerDelta):
                return holds * a + (1 - holds) * b
            return sp.Piecewise(
                (a, sp.Ne(holds, 0) if isinstance(holds, sp.Expr) else holds), (b, True)
            )

        return cls.each(chosen, condition, a, b, conditions=1)

    def reduced(self, axis: Any, keepdims: bool, along: Callable[["Array", int], Any]) -> Self:
        """`along(array, axis)` gives the formula without that axis's index."""
        axes = range(self.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
        axes = sorted((range(self.ndim)[each] for each in axes), reverse=True)
        result = self
        for each in axes:
            formula, shape = (
                along(result, each),
                [*result.sizes[:each], 1, *result.sizes[each + 1 :]],
            )
            result = type(self)(shape, lambda *_, formula=formula: formula)
        if keepdims:
            return result
        return result[tuple(0 if each in axes else slice(None) for each in range(self.ndim))]

    def sum(self, axis: Any = None, keepdims: bool = False) -> Self:
        return self.reduced(axis, keepdims, _summed)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Self:
        return self.reduced(axis, keepdims, lambda array, k: _summed(array, k) / array.sizes[k])

    @property
    def T(self) -> Self:
        return type(self)(self.sizes[::-1], lambda *at: self.at(*at[::-1]))

    def __getitem__(self, key: Any) -> Self:
        """With whole axes, new axes, and positions that count from 0."""
        key = list(key if isinstance(key, tuple) else [key])
        taken = sum(part is not None and part is not ... for part in key)
        dots = next((place for place, part in enumerate(key) if part is ...), len(key))
        key[dots : dots + 1] = [slice(None)] * (self.ndim - taken)
        sizes, shape = iter(self.sizes), []
        sources: list[Callable[[Sequence[Any]], Any]] = []
        for part in key:
            if part is None:
                shape.append(1)
            elif isinstance(part, slice) and part == slice(None):
                sources.append(operator.itemgetter(len(shape)))
                shape.append(next(sizes))
            else:
                position = self.position(operator.index(part), next(sizes))
                sources.append(lambda _, position=position: position)  # type: ignore[misc]
        return type(self)(shape, lambda *at: self.at(*(source(at) for source in sources)))

    def position(self, offset: int, size: Any) -> Any:
        if not size.is_Integer:
            raise TypeError("only an axis of fixed size can be indexed by a number")
        return self.first + range(size)[offset]

    def __matmul__(self, other: Any) -> Self:
        other = self.of(other)
        if self.sizes[-1] != other.sizes[max(other.ndim - 2, 0)]:
            raise ValueError(f"the shapes {self.sizes} and {other.sizes} cannot be multiplied")
        if other.ndim == 1:
            return (self * other).sum(-1)  # type: ignore[no-any-return]
        right = other if self.ndim == 1 else other[..., None, :, :]
        return (self[..., None] * right).sum(-2)  # type: ignore[no-any-return]

    def __neg__(self) -> Self:
        return self.each(operator.neg, self)

    def __and__(self, other: Any) -> Self:
        return self.each(sp.And, self, other, conditions=2)

    __add__ = __radd__ = _binary(operator.add)
    __mul__ = __rmul__ = _binary(operator.mul)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, reflected=True)
    __pow__, __rpow__ = _binary(operator.pow), _binary(operator.pow, reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, (sp.Lt, sp.Le, sp.Gt, sp.Ge))
    _op_priority = 100  # so that a SymPy expression on the left leaves the operation to an array


def _as_number(value: Any) -> Any:
    return value if isinstance(value, sp.Expr) else sp.Piecewise((1, value), (0, True))


def _summed(array: Array, axis: int) -> Any:
    term, size = _as_number(array.formula), array.sizes[axis]
    if not term.has(_PLACES[axis]):
        return size * term
    used = {symbol.name for symbol in term.atoms(sp.Symbol)}
    names = chain("jlrs", (f"j{number}" for number in count(1)))
    index = sp.Symbol(next(name for name in names if name not in used), integer=True)
    return sp.Sum(
        term.xreplace({_PLACES[axis]: index}), (index, array.first, array.first + size - 1)
    )


def _entrywise(function: Callable[[Any], Any]) -> Callable[[Any, Any], Array]:
    return lambda _, x: Array.each(function, x)


class AnySize:
    """The arithmetic of `spec.arithmetic` on such arrays. A row's maximum is an unknown, m."""

    exp, log, sqrt = _entrywise(sp.exp), _entrywise(sp.log), _entrywise(sp.sqrt)
    where = Array.where

    def number(self, value: Any) -> Array:
        return Array.of(value)

    def sum(self, x: Array) -> Array:
        return x.sum(-1, keepdims=True)

    def mean(self, x: Array) -> Array:
        return x.mean(-1, keepdims=True)

    def max(self, x: Array) -> Array:
        return Array.named("m", x.shape[:-1])[..., None]
