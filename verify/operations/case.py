"""One call of a subject, held as a batch of independent items: elements, rows or one problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from verify.dtypes import Array, Dtype
from verify.operations.operation import Domain, Layout, Operation, users_code
from verify.oracle.arithmetics import Floats


@dataclass(frozen=True, eq=False)
class Case:
    """Every array has the items on its first axis, and holds float64 values of `dtype`.

    An element is a row of length 1, and a label a one-hot row of booleans. Scalar arguments are
    Python floats. `batch` is the shape that the subject sees in place of the first axis. With an
    `upstream`, the case asks for gradients. `is_users_data` if it did not come from the search.
    `strides` names how the subject's arrays lie in memory. `simulated` says when a bound
    is joined by simulated rounding.
    """

    operation: Operation
    dtype: Dtype
    args: tuple[Any, ...]
    batch: tuple[int, ...]
    upstream: Array | None = None
    is_users_data: bool = False
    strides: str = "contiguous"
    simulated: Literal["never", "as needed", "for resolution"] = "as needed"

    @classmethod
    def from_inputs(
        cls, operation: Operation, dtype: Dtype, inputs: Sequence[Any], upstream: Any = None
    ) -> "Case":
        """The case for arguments in the shapes that a subject takes."""
        shape = np.shape(inputs[0])
        batch = {Layout.ELEMENTWISE: shape, Layout.MATRIX: ()}.get(operation.layout, shape[:-1])

        def stacked(value: Any) -> Array:
            array = np.asarray(value, np.float64)
            return array[None] if operation.problems else array.reshape(prod(batch), -1)

        def argument(value: Any, domain: Domain) -> Any:
            if domain is Domain.LABEL:
                return stacked(value) == np.arange(shape[-1])
            return float(value) if domain is Domain.SCALAR else stacked(value)

        args = tuple(map(argument, inputs, operation.domains))
        return cls(operation, dtype, args, batch, None if upstream is None else stacked(upstream))

    @property
    def check(self) -> str:
        return "value" if self.upstream is None else "gradient"

    @property
    def count(self) -> int:
        return len(self.args[0])

    @cached_property
    def length(self) -> int:
        """The length of a row, or the largest dimension of a problem."""
        return int(max(max(array.shape[1:]) for array, _ in self.arrays()))

    @property
    def terms_summed(self) -> int:
        return 0 if self.operation.layout is Layout.ELEMENTWISE else self.length

    @property
    def is_bounded(self) -> bool:
        """Whether a bound is stated or derived. If not, only simulated rounding sets the limits."""
        stated = self.operation.bound if self.upstream is None else self.operation.gradient_bound
        return stated is not None or self.operation.layout is Layout.ELEMENTWISE

    @cached_property
    def size(self) -> int:
        return sum(array.size for array, _ in self.arrays())

    def arrays(self) -> list[tuple[Array, Domain]]:
        """The arguments that are arrays of floats."""
        pairs = zip(self.args, self.operation.domains, strict=True)
        return [(array, domain) for array, domain in pairs if domain.is_float_array]

    def take(self, items: Any) -> "Case":
        """The listed items, as a flat batch."""
        args: tuple[Any, ...] = tuple(a if isinstance(a, float) else a[items] for a in self.args)
        upstream = None if self.upstream is None else self.upstream[items]
        batch = () if self.operation.problems else (len(args[0]),)
        return replace(self, args=args, upstream=upstream, batch=batch)

    def repeated(self, item: int) -> "Case":
        """A batch of the same shape, with this item in every place."""
        return replace(self.take([item] * self.count), batch=self.batch)

    def mapped(self, change: Callable[[Array, Domain], Array]) -> "Case":
        """With each array of floats changed."""
        pairs = zip(self.args, self.operation.domains, strict=True)
        return replace(self, args=tuple(change(a, d) if d.is_float_array else a for a, d in pairs))

    def flushed(self) -> tuple["Case", Array]:
        """With subnormal entries made zero, and for each item whether it had any."""
        tiny = self.dtype.smallest_normal
        had_any = np.any([((s > 0) & (s < tiny)).any(axis=1) for s in self._magnitudes], axis=0)
        return self.mapped(lambda a, _: np.where(np.abs(a) < tiny, 0.0, a)), had_any

    def inputs(self) -> tuple[Any, ...]:
        """The arguments in the shapes that a subject takes."""

        def shaped(value: Any, domain: Domain) -> Any:
            if domain is Domain.LABEL:
                return value.argmax(axis=1).astype(np.int64).reshape(self.batch)
            return value if domain is Domain.SCALAR else value.reshape(self._shape_of(value))

        return tuple(map(shaped, self.args, self.operation.domains))

    def upstream_input(self) -> Array | None:
        return None if self.upstream is None else self.upstream.reshape(self.value_shape)

    def _shape_of(self, array: Array) -> tuple[int, ...]:
        elementwise = self.operation.layout is Layout.ELEMENTWISE
        return self.batch if elementwise else (*self.batch, *array.shape[1:])

    @property
    def value_shape(self) -> tuple[int, ...]:
        if self.operation.problems:
            with users_code(f"The result_shape of {self.operation.name}"):
                return self.operation.problems.result_shape(*self.inputs())
        reduces = self.operation.layout is Layout.REDUCTION
        return self.batch if reduces else self._shape_of(self.args[0])

    @cached_property
    def result_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape of each array that the subject must return."""
        if self.upstream is None:
            return (self.value_shape,)
        return tuple(map(self._shape_of, self.args[: self.operation.differentiated]))

    def operands(self, m: Floats) -> tuple[Any, list[Any]]:
        """The upstream and the arguments, as a formula over `m` takes them."""

        def lifted(array: Array) -> Any:
            array = array[0] if self.operation.problems else array
            return array if array.dtype == bool else m.array(array)

        args = [m.number(a) if isinstance(a, float) else lifted(a) for a in self.args]
        return None if self.upstream is None else lifted(self.upstream), args

    def table(self, results: Sequence[Array]) -> Array:
        """All results side by side, one row an item."""
        columns = [np.asarray(result).reshape(self.count, -1) for result in results]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)

    def split(self, table: Array) -> list[Array]:
        """The inverse of `table`, giving the shapes that a formula returns."""
        ends = np.cumsum([prod(shape) // self.count for shape in self.result_shapes])
        parts = np.split(table, ends[:-1], axis=1)
        return (
            list(map(np.reshape, parts, self.result_shapes)) if self.operation.problems else parts
        )

    def masks(self, array: Array, domain: Domain) -> Array | np.bool_:
        """The logits of -inf, the most negative number, or below the working range beside one
        that is not, such as -1e30."""
        if domain is not Domain.LOGITS:
            return np.False_
        far = array < -self.dtype.working_range[1]
        return (array <= -self.dtype.largest) | far & ~far.all(axis=-1, keepdims=True)

    @cached_property
    def masked(self) -> Array:
        """For each item, whether it has a masked entry."""
        found = np.zeros(self.count, bool)
        for array, domain in self.arrays():
            if domain is Domain.LOGITS:
                found |= np.any(self.masks(array, domain), axis=1)
        return found

    @cached_property
    def _magnitudes(self) -> list[Array]:
        """The absolute values of each array's entries, with 0 for masks."""
        sizes = [np.where(self.masks(a, domain), 0, np.abs(a)) for a, domain in self.arrays()]
        return [size.reshape(self.count, -1) for size in sizes]

    @cached_property
    def magnitude(self) -> Array:
        """For each item, the largest unmasked |x| of its unbounded arguments, or of all."""
        unbounded = [domain.is_unbounded for _, domain in self.arrays()]
        sizes = zip(self._magnitudes, unbounded, strict=True)
        largest = [s.max(axis=1) for s, free in sizes if free or not any(unbounded)]
        return np.asarray(np.max(largest, axis=0))

    @cached_property
    def condition(self) -> float:
        """The condition number of a matrix problem; 1 where the operation has none."""
        problems = self.operation.problems
        if not (problems and problems.condition):
            return 1.0
        with np.errstate(all="ignore"), users_code(f"The condition of {self.operation.name}"):
            return float(problems.condition(*self.inputs()))

    @cached_property
    def in_working_range(self) -> Array:
        low, high = self.dtype.working_range
        inside = [((s == 0) | (s >= low) & (s <= high)).all(axis=1) for s in self._magnitudes]
        return np.asarray(np.all(inside, axis=0) & self._has_full_rank)

    @property
    def is_binding(self) -> Array:
        """For each item, whether a wrong result fails. For the search's extremes it only warns."""
        return self.in_working_range | self.is_users_data

    @property
    def _has_full_rank(self) -> bool:
        rank_tolerance = 2 * self.dtype.unit_roundoff * self.length
        return self.condition == 1 or self.condition * rank_tolerance < 1

    @cached_property
    def judgeable(self) -> Array:
        """For each item, whether it is in the operation's domain."""
        valid = np.ones(self.count, bool)
        for array, domain in self.arrays():
            valid &= self._in_domain(array.reshape(self.count, -1), domain)
        if self.upstream is not None:
            valid &= np.isfinite(self.upstream).reshape(self.count, -1).all(axis=1)
        if self.operation.problems:
            return valid & (valid.all() and self.condition < np.inf)
        tests = [
            self.operation.defined,
            None if self.upstream is None else self.operation.differentiable,
        ]
        with np.errstate(all="ignore"), users_code(f"The domain of {self.operation.name}"):
            for test in filter(None, tests):
                valid &= np.reshape(test(*self.args), (self.count, -1)).all(axis=1)
        return valid

    def _in_domain(self, rows: Array, domain: Domain) -> Array:
        if domain is Domain.LOGITS:
            # A row of finite masks alone is ambiguous: it may mean "uniform" or "nothing".
            largest = rows.max(axis=1)
            return np.asarray((largest < np.inf) & (largest != -self.dtype.largest))
        valid = np.isfinite(rows) if domain is Domain.REAL else (rows >= 0) & (rows <= 1)
        if domain is not Domain.DISTRIBUTION:
            return np.asarray(valid.all(axis=1))
        dtype = self.dtype
        slack = dtype.budget * dtype.unit_roundoff + self.length * dtype.accumulator_roundoff
        return np.asarray(valid.all(axis=1) & (np.abs(rows.sum(axis=1) - 1) <= slack))
