"""Whether a pass means anything: limits that would also accept garbage have judged nothing."""

from dataclasses import dataclass, replace

import numpy as np

from verify.dtypes import Array, Dtype
from verify.findings import Section

COARSE = {16: 2.0**-4, 32: 2.0**-11, 64: 2.0**-11}
"""By the dtype's bits: a result this much too large or too small throughout never passes."""
_LARGEST_ERROR = 1 / 4
"""Over the truth's size. A result further off is no evidence, whatever rounding could explain."""


def resolution(truth: Array, limit: Array) -> Array:
    """For each row, the smallest relative error of scale that would put an entry over its limit."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin.reduce(limit / np.where(np.isinf(truth), 0, abs(truth)), axis=1))


@dataclass
class Count:
    """What was judged, and what that showed.

    An item is `telling` if it is near the truth, and the limits that it met reject zeros. Otherwise
    it is `empty`, unless its truth is 0. An empty item's values are `judged` only if it is wrong.
    """

    judged: int = 0
    telling: int = 0
    empty: int = 0
    resolution: float = np.inf
    least_bias: float = np.inf
    greatest_bias: float = -np.inf
    coarse: float = np.inf

    def add(
        self, dtype: Dtype, truth: Array, error: Array, allowed: Array, finest: Array, wrong: Array
    ) -> None:
        """Takes in three tables, with a signed `error`, and each item's resolution and fault."""
        self.coarse, known = COARSE[dtype.bits], ~np.isnan(truth)
        with np.errstate(all="ignore"):
            if not (held := np.abs(truth) <= dtype.largest).all():
                truth, error = np.where(held, truth, 0), np.where(held, error, 0)
            size = np.abs(truth).max(axis=1)
            y, e = truth / size[:, None], error / size[:, None]
            squares = np.einsum("ij,ij->i", y, y)
            off, biases = (np.einsum("ij,ij->i", e, x) / squares for x in (e, y))
        rejects_zeros = (finest < 1) | (~wrong & (np.abs(truth) > allowed).any(axis=1))
        nonzero = size > dtype.floor / self.coarse
        telling = nonzero & rejects_zeros & (off <= _LARGEST_ERROR**2)
        self.judged += int(np.count_nonzero(known & (telling | wrong | ~nonzero)[:, None]))
        self.telling += int(np.count_nonzero(telling))
        self.empty += int(np.count_nonzero(nonzero & ~telling))
        self.resolution = float(finest.min(where=telling, initial=self.resolution))
        self.least_bias = float(biases.min(where=telling, initial=self.least_bias))
        self.greatest_bias = float(biases.max(where=telling, initial=self.greatest_bias))

    @property
    def objection(self) -> str | None:
        """Why nothing may be concluded from the lack of a failure, if so."""
        if self.empty and not self.telling:
            return (
                "On these inputs, rounding could explain an error nearly as large as the result,"
                " so a right result cannot be told from a wrong one."
            )
        off = max(self.least_bias, -self.greatest_bias)
        if self.telling and off >= self.coarse:
            return (
                f"The result is {100 * off:.2g}% too {'large' if self.least_bias > 0 else 'small'}."
                " On these inputs rounding could explain that, so it may be right or wrong."
            )
        return None

    def completed(self, section: Section) -> Section:
        """The section with its counts, which are 0 if it did not fail and showed nothing."""
        if section.status != "fail" and self.objection:
            status = "not-run" if section.status == "pass" else section.status
            return replace(section, status=status, notes=(*section.notes, self.objection))
        finest = self.resolution if self.resolution < 1 else None
        return replace(section, judged=self.judged, resolution=finest)
