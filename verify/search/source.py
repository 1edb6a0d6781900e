"""Seeded numbers of one dtype, inside or outside the working range, that keep to a contract."""

from dataclasses import dataclass

import numpy as np

from verify.dtypes import Array, Dtype
from verify.operations.contract import Contract
from verify.operations.operation import Domain

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Source:
    rng: np.random.Generator
    dtype: Dtype
    contract: Contract
    outside: bool = False

    def spread(self, low: float, high: float, shape: Shape) -> Array:
        """Magnitudes spread evenly in log scale."""
        return np.minimum(np.exp2(self.rng.uniform(np.log2(low), np.log2(high), shape)), high)

    def signs(self, shape: Shape) -> Array:
        return self.rng.integers(0, 2, shape) * 2.0 - 1

    def mixed(self, *choices: Array | float) -> Array:
        """Each row from one of the choices, at random."""
        tables = np.broadcast_arrays(*choices)
        return np.choose(self.rng.integers(0, len(tables), (len(tables[0]), 1)), tables)

    def magnitudes(self, shape: Shape) -> Array:
        """Magnitudes from all over the working range, or from beyond its two ends."""
        low, high = self.dtype.working_range
        if not self.outside:
            return self.spread(low, high, shape)
        tiny = self.spread(self.dtype.smallest_subnormal, low, shape)
        top = self.dtype.largest
        huge = self.mixed(*(self.spread(x, top, shape) for x in (high, high, high, top / 4)))
        return self.mixed(tiny, huge)

    def units(self, shape: Shape) -> Array:
        """Numbers from 0 to 1, often at or near an end."""
        small = self.spread(self.dtype.unit_roundoff, 1, shape)
        eighths = self.rng.integers(0, 9, shape) / 8
        return self.mixed(np.zeros(shape), 1, eighths, self.rng.random(shape), small, 1 - small)

    def upstream(self, shape: Shape, magnitude: Array) -> Array:
        """Differs by row and by element. Some rows are all ones, as the gradient of a sum is.

        Others are large or small, as under loss scaling or a mean, which shows a clipped or
        narrowly stored upstream. Those go with inputs of modest `magnitude`, and not with float16,
        so that their products stay in range.
        """
        varied = self.signs(shape) * self.spread(0.25, 4, shape)
        if self.dtype.name != "float16":
            modest = np.flatnonzero((magnitude > 2**-10) & (magnitude < 2**10))
            varied[modest[4::11]] *= 2.0**16
            varied[modest[9::11]] *= 2.0**-20
        varied[5::7] = 1
        return self.dtype.round(varied)

    def settled(self, table: Array, domain: Domain) -> Array:
        """The rows brought into the contract and the intended range, and rounded to the dtype."""
        low, high = (0, self.dtype.largest) if self.outside else self.dtype.working_range
        below_largest = self.dtype.largest * (1 - 2 * self.dtype.unit_roundoff)
        bottom = -min(high, below_largest) if domain is Domain.LOGITS else -high
        table = np.clip(table, bottom, high)
        table = np.where(np.abs(table) < low, table * 0, table)
        if self.contract.range and domain.is_unbounded:
            least, most = np.clip(self.contract.range, -below_largest, below_largest)
            table = self._fitted(table, least, most)
            if least <= 0 <= most:  # one tiny entry would take its whole row out of the range
                table = np.where(np.abs(table) < low, 0, table)
        return self.dtype.round(table)

    def _fitted(self, table: Array, low: float, high: float) -> Array:
        """Rows that leave [low, high] are moved to a random part of it, keeping their shape."""
        count = (len(table), 1)
        least, most = table.min(axis=1, keepdims=True), table.max(axis=1, keepdims=True)
        place = np.nan_to_num((table / 2 - least / 2) / (most / 2 - least / 2))
        width = np.where(most > least, self.mixed(np.ones(count), self.spread(1e-4, 1, count)), 0)
        start = (1 - width) * self.mixed(np.zeros(count), 1, *self.rng.random((6, *count)))
        place = start + width * place
        moved = np.where((least < low) | (most > high), (1 - place) * low + place * high, table)
        return np.clip(moved, self.inward(low, 1), self.inward(high, -1))

    def inward(self, limit: float, direction: int) -> float:
        """The number of the dtype that is nearest to the limit without passing it."""
        nearest = np.asarray(limit).astype(self.dtype.numpy)
        if (float(nearest) - limit) * direction < 0:
            nearest = np.nextafter(nearest, np.asarray(direction * np.inf, self.dtype.numpy))
        return float(nearest)
