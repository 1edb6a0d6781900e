"""The limits that a kernel states for itself. What they exclude is not tried."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from verify.dtypes import Array
from verify.errors import UsageError, whole_number
from verify.operations.case import Case
from verify.operations.operation import Layout, Operation


@dataclass(frozen=True)
class Contract:
    """`range` limits the otherwise unbounded arguments, and `scalars` pins scalar ones.

    For an operation on rows, `width` is the only length that a row may have, and `max_rows` limits
    the rows of one call.
    """

    range: tuple[float, float] | None = None
    max_length: int | None = None
    masks: bool = True
    scalars: Mapping[str, float] = field(default_factory=dict)
    width: int | None = None
    max_rows: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_length", "width", "max_rows"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least=1)
        if self.width and self.max_length and self.width > self.max_length:
            raise UsageError(f"Rows of width {self.width} exceed max_length, {self.max_length}.")
        if self.range is None:
            return
        try:
            low, high = map(float, self.range)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The range must be two numbers, not {self.range!r}.") from error
        if not low <= high:
            raise UsageError(f"The range must go from low to high, not from {low} to {high}.")
        object.__setattr__(self, "range", (low, high))

    def admits(self, case: Case) -> Array:
        """For each item, whether it keeps to the limits."""
        kept = np.full(case.count, self._admits_shape(case))
        if not self.masks:
            kept &= ~case.masked
        for array, domain in case.arrays():
            if self.range and domain.is_unbounded:
                inside = (array >= self.range[0]) & (array <= self.range[1])
                kept &= (inside | case.masks(array, domain)).reshape(case.count, -1).all(axis=1)
        return kept

    def _admits_shape(self, case: Case) -> bool:
        if case.terms_summed > (self.max_length or np.inf):
            return False
        return not case.operation.acts_on_rows or (
            self.width in (None, case.length) and case.count <= (self.max_rows or np.inf)
        )

    def exclusions(self, operation: Operation) -> list[str]:
        """What was left out. A limit that has no hold on the operation excludes nothing."""
        excluded = []
        if self.range and _has_unbounded(operation):
            excluded.append(f"inputs outside [{_exact(self.range[0])}, {_exact(self.range[1])}]")
        if self.max_length and operation.layout is not Layout.ELEMENTWISE:
            longer = "matrices with a side" if operation.problems else "rows"
            excluded.append(f"{longer} longer than {self.max_length}")
        if self.width and operation.acts_on_rows:
            excluded.append(f"widths other than {self.width}")
        if self.max_rows and operation.acts_on_rows:
            excluded.append(f"calls with more than {self.max_rows} rows")
        if not self.masks:
            excluded.append("masks")
        return excluded + [f"{name} other than {_exact(x)}" for name, x in self.scalars.items()]

    def idle_limits(self, operation: Operation) -> Iterator[str]:
        if self.range and not _has_unbounded(operation):
            yield f"The range had no effect: {operation.name} has no unbounded argument."
        if self.max_length and operation.layout is Layout.ELEMENTWISE:
            yield f"The maximum length had no effect: {operation.name} has no rows."
        for name, limit in ("width", self.width), ("limit on rows", self.max_rows):
            if limit and not operation.acts_on_rows:
                yield f"The {name} had no effect: {operation.name} does not act on rows."


def _has_unbounded(operation: Operation) -> bool:
    return any(domain.is_unbounded for domain in operation.domains)


def _exact(number: float) -> str:
    short = f"{number:g}"
    return short if float(short) == number else repr(number)
