"""The limits that a kernel states for itself. What they exclude is not tried."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.errors import UsageError, whole_number


@dataclass(frozen=True)
class Contract:
    """`range` limits the otherwise unbounded arguments, and `scalars` pins scalar ones."""

    range: tuple[float, float] | None = None
    max_length: int | None = None
    masks: bool = True
    scalars: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.max_length is not None:
            whole_number("max_length", self.max_length, least=1)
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
        kept = np.full(case.count, case.terms_summed <= (self.max_length or np.inf))
        if not self.masks:
            kept &= ~case.masked
        for array, domain in case.arrays():
            if self.range and domain.is_unbounded:
                inside = (array >= self.range[0]) & (array <= self.range[1])
                kept &= (inside | case.masks(array, domain)).reshape(case.count, -1).all(axis=1)
        return kept

    def exclusions(self) -> list[str]:
        excluded = []
        if self.range:
            excluded.append(f"inputs outside [{self.range[0]:g}, {self.range[1]:g}]")
        if self.max_length:
            excluded.append(f"rows longer than {self.max_length}")
        if not self.masks:
            excluded.append("masks")
        return excluded + [f"{name} other than {x:g}" for name, x in self.scalars.items()]
