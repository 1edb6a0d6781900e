"""One call's arguments, by name and in no framework."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from types import NoneType
from typing import Any, Literal, Self

import numpy as np

from verify.dtypes import Array, Dtype
from verify.following.tape import Shape, format_of
from verify.subjects.strides import Placement

SCALARS = (bool, int, float, str)
UPSTREAM = "upstream"


@dataclass(frozen=True, eq=False)
class Tensor:
    """Floating-point `values` are held as float64, and nothing may write to them.

    In memory the axes come in `order`, slowest first. A kernel gets the `placement`, if any.
    """

    values: Array
    dtype: str
    has_gradient: bool = False
    is_parameter: bool = False
    order: Shape = ()
    placement: Placement | None = None

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def format(self) -> Dtype | None:
        return format_of(self.dtype)

    @property
    def is_real(self) -> bool:
        return self.values.dtype.kind == "f"

    def holding(self, values: Any) -> Self:
        """With other values, rounded to the dtype, and perhaps of another shape."""
        values = np.asarray(values)
        if values.dtype.kind != "c" and (dtype := self.format):
            # Most formats of 8 bits have no infinity.
            most = dtype.largest if dtype.bits == 8 else np.inf
            values = dtype.round(np.clip(values, -most, most))
        same = values.shape == self.shape and self.placement and not self._overlaps()
        return replace(
            self,
            values=values.astype(self.values.dtype, copy=False),
            order=self.order if values.ndim == self.values.ndim else (),
            placement=self.placement if same else None,
        )

    def _overlaps(self) -> bool:
        """Whether entries may share memory, as those of an expanded tensor do."""
        assert self.placement
        axes = sorted(
            (abs(s), n) for s, n in zip(self.placement[0], self.shape, strict=True) if n > 1
        )
        reaches = accumulate((stride * (size - 1) for stride, size in axes), initial=0)
        return any(stride <= reach for (stride, _), reach in zip(axes, reaches, strict=False))

    @cached_property
    def dense(self) -> Array:
        """The values, with no gaps and with their axes in `order`."""
        order = self.order or tuple(range(self.values.ndim))
        return np.array(self.values.transpose(order), order="C", copy=None).transpose(
            np.argsort(order)
        )

    def places(self) -> Array:
        """Each entry's index in the placement's memory."""
        assert self.placement
        strides, offset, _ = self.placement
        steps = zip(np.indices(self.shape, sparse=True), strides, strict=True)
        return np.broadcast_to(offset + sum(index * stride for index, stride in steps), self.shape)

    def memory(self) -> Array:
        """Gaps hold NaN, or for integers a value that is valid there."""
        assert self.placement
        gap = np.nan if self.format else self.values.max()
        memory = np.full(self.placement[2], gap, self.values.dtype)
        memory[self.places()] = self.values
        return memory


@dataclass(frozen=True)
class Upstream:
    """How to make the gradients that a backward pass starts from, in the results' shapes."""

    seed: int = 0
    style: Literal["normal", "ones", "large", "small", "first", "last"] = "normal"
    layout: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True, eq=False)
class Call:
    leaves: Mapping[str, Any]
    """Each tensor and scalar, by the name that the plain function has for it."""
    upstream: Upstream = field(default_factory=Upstream)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, Tensor)}

    @property
    def entries(self) -> int:
        return sum(tensor.values.size for tensor in self.tensors.values())

    def having(self, leaves: Mapping[str, Any]) -> "Call":
        return replace(self, leaves={**self.leaves, **leaves})

    def holding(self, values: Mapping[str, Any]) -> "Call":
        return self.having({name: self.tensors[name].holding(x) for name, x in values.items()})

    def without_gradients(self, but: str | None = None) -> "Call":
        others = {name: t for name, t in self.tensors.items() if name != but}
        return self.having({name: replace(t, has_gradient=False) for name, t in others.items()})


def parts(value: Any, name: str) -> list[tuple[Any, str, Any]] | None:
    """The key, the name and the content of each part of a container."""
    if isinstance(value, Mapping):
        return [(key, f"{name}[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(key, f"{name}.{key}", getattr(value, key)) for key in value._fields]
    if isinstance(value, list | tuple):
        return [(n, f"{name}[{n}]", item) for n, item in enumerate(value)]
    return None


def attributes(value: Any) -> dict[str, Any]:
    """What an object may keep tensors in. For a module, its parameters and buffers."""
    if hasattr(value, "named_parameters") and not inspect.isclass(value):
        return dict(value.named_parameters()) | dict(value.named_buffers())
    is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    return {} if is_code else dict(getattr(value, "__dict__", {}))


def leaves_of(value: Any, name: str, is_tensor: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    if is_tensor(value) or type(value) in SCALARS:
        yield name, value
    elif (found := parts(value, name)) is not None:
        ordered = sorted(found, key=lambda part: part[1]) if isinstance(value, Mapping) else found
        for _, inner, item in ordered:
            yield from leaves_of(item, inner, is_tensor)
    else:
        for key, item in attributes(value).items():
            if is_tensor(item) or parts(item, key):
                inside = leaves_of(item, f"{name}.{key}", is_tensor)
                yield from ((inner, leaf) for inner, leaf in inside if is_tensor(leaf))


def _declared(function: Any) -> list[inspect.Parameter]:
    inner = getattr(function, "_orig_mod", function)
    try:
        return list(inspect.signature(getattr(inner, "forward", inner)).parameters.values())
    except (TypeError, ValueError):  # a built-in may not say
        return []


class Signature:
    """Names the example's arguments, and puts others in their places.

    `given` has them by name. `originals` are its tensors and scalars. A tensor that is passed twice
    has one name. `defaults` are the keywords that the example leaves out and both functions take,
    and `optional` the arguments that may be None.
    """

    def __init__(
        self,
        functions: tuple[Any, Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        is_tensor: Callable[[Any], bool],
    ) -> None:
        kernel, plain = map(_declared, functions)
        named = [p.name for p in plain if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        names = [named[n] if n < len(named) else f"args[{n}]" for n in range(len(args))]
        self.positional, self.keywords = dict(zip(names, args, strict=True)), dict(kwargs)
        self.given = self.positional | self.keywords
        self.originals: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        for name, argument in self.given.items():
            for inner, leaf in leaves_of(argument, name, is_tensor):
                if not is_tensor(leaf) or self.names.setdefault(id(leaf), inner) == inner:
                    self.originals[inner] = leaf
        taken = {p.name for p in kernel[len(args) :] if p.kind is not p.POSITIONAL_ONLY}
        self.defaults = {
            p.name: p.default
            for p in plain
            if type(p.default) in (*SCALARS, NoneType) and p.name in taken - {*names, *kwargs}
        }
        self.optional = [p.name for p in plain if p.default is None]
        self._is_tensor = is_tensor

    def call(self, function: Callable[..., Any], leaves: dict[str, Any]) -> Any:
        """Puts in `leaves` what the function stores in its arguments, as in `state["m"] = m`."""
        args, kwargs = self.arguments(leaves)

        def is_leaf(x: Any) -> bool:
            return self._is_tensor(x) or isinstance(x, np.generic)

        def held() -> dict[str, Any]:
            named = dict(zip(self.positional, args, strict=True)) | kwargs
            return {k: x for n, a in named.items() for k, x in leaves_of(a, n, is_leaf)}

        before, returned = held(), function(*args, **kwargs)
        now = held().items()
        leaves.update({k: x for k, x in now if x is not before.get(k) and type(x) is not str})
        return returned

    def arguments(self, leaves: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Any other object is copied, since a call may change it."""

        def rebuilt(value: Any, name: str) -> Any:
            if id(value) in self.names or type(value) in SCALARS:
                return leaves[self.names.get(id(value), name)]
            found = parts(value, name)
            if found is None and hasattr(value, "dtype"):  # a NumPy scalar, or JAX's random key
                return value
            if found is None:
                return copy.deepcopy(value, {at: leaves[own] for at, own in self.names.items()})
            items = {key: rebuilt(item, inner) for key, inner, item in found}
            if isinstance(value, Mapping):
                return items
            return (
                type(value)(**items) if hasattr(value, "_fields") else type(value)(items.values())
            )

        changed = {k: leaves[k] for k, usual in self.defaults.items() if leaves[k] != usual}
        args = [rebuilt(value, name) for name, value in self.positional.items()]
        return args, {name: rebuilt(value, name) for name, value in self.keywords.items()} | changed
