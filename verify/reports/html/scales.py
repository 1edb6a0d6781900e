"""Logarithmic scales that have a place for every float: 0, infinity and 600 decades between."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from verify.dtypes import Array

RAIL = 0.08
"""How far beyond the finite numbers 0 and infinity are drawn, on a scale of length 1."""
_TAIL = 0.14
"""The most that the decades on either side of the core may take."""
_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 50, 100, 200)


@dataclass(frozen=True)
class LogScale:
    """Maps magnitudes to [0, 1], with 0 at -RAIL and infinity and NaN at 1 + RAIL.

    `decades` are the exponents at the low end, at both ends of the core and at the high end, and
    `places` say where each falls. Outside the core the decades are squeezed.
    """

    decades: tuple[float, float, float, float]
    places: tuple[float, float, float, float]

    @classmethod
    def covering(cls, magnitudes: Array, core: tuple[float, float]) -> "LogScale":
        finite = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        exponents = np.log10(finite) if finite.size else np.zeros(1)
        low = float(np.floor(exponents.min() - 0.1))
        high = float(np.ceil(exponents.max() + 0.1))
        start, end = map(float, np.clip(np.log10(core), low, high))
        if end - start < 1:
            start, end = low, high
        below, above = (min(_TAIL, span / (high - low)) for span in (start - low, high - end))
        return cls((low, start, end, high), (0, below, 1 - above, 1))

    def __call__(self, magnitudes: Array) -> Array:
        with np.errstate(divide="ignore"):
            places = np.interp(np.log10(magnitudes), self.decades, self.places)
        return np.select([magnitudes == 0, ~np.isfinite(magnitudes)], [-RAIL, 1 + RAIL], places)

    def ticks(self, gap: float) -> dict[float, str]:
        """Powers of ten with their places, which are at least `gap` apart."""
        low, start, end, high = self.decades
        per_decade = (self.places[2] - self.places[1]) / (end - start)
        step = next((step for step in _STEPS if step * per_decade >= gap), _STEPS[-1])
        core = range(int(np.ceil(start / step)) * step, int(np.floor(end)) + 1, step)
        return self._spaced([*core, max(int(low), -323), min(int(high), 308)], gap)

    def _spaced(self, exponents: Iterable[int], gap: float) -> dict[float, str]:
        ticks: dict[float, str] = {}
        for exponent in exponents:
            place = float(np.interp(exponent, self.decades, self.places))
            if all(abs(place - other) >= 0.99 * gap for other in ticks):
                ticks[place] = f"{10.0**exponent:g}" if abs(exponent) < 3 else f"1e{exponent}"
        return ticks

    @property
    def squeezes(self) -> list[float]:
        """The places where the length of a decade changes."""
        low, start, end, high = self.decades
        tails = ((self.places[1], start - low), (self.places[2], high - end))
        return [place for place, span in tails if span / (high - low) > _TAIL]


@dataclass(frozen=True)
class InputScale:
    """A `LogScale` on each side of 0, of which only the sides that hold inputs are drawn."""

    side: LogScale
    signs: tuple[int, ...]
    infinite: bool

    @classmethod
    def covering(cls, inputs: Array, core: tuple[float, float]) -> "InputScale":
        signs = tuple(sign for sign in (-1, 1) if (sign * inputs > 0).any()) or (1,)
        return cls(LogScale.covering(np.abs(inputs), core), signs, bool(np.isinf(inputs).any()))

    def __call__(self, inputs: Array) -> Array:
        return np.sign(inputs) * (self.side(np.abs(inputs)) + RAIL)

    @property
    def limits(self) -> tuple[float, float]:
        reach = 1 + RAIL * (1.4 + self.infinite)
        return (-reach if -1 in self.signs else -RAIL / 2, reach if 1 in self.signs else RAIL / 2)

    def mirrored(self, place: float) -> list[float]:
        return [sign * (place + RAIL) for sign in self.signs]

    def ticks(self) -> dict[float, str]:
        gap = 0.125 * len(self.signs)
        side = self.side.ticks(gap)
        if self.infinite:
            side = {at: label for at, label in side.items() if at < 1 + RAIL - 0.7 * gap}
            side[1 + RAIL] = "∞"
        return {0.0: "0"} | {
            sign * (place + RAIL): "-" * (sign < 0) + label
            for place, label in side.items()
            for sign in self.signs
            if place + RAIL > 0.6 * gap
        }
