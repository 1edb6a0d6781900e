"""Where a model does other things in 16 bits than in float32.

A wide run repeats the steps of the narrow one. So it also repeats a clamp at `finfo(x.dtype).max`,
or a branch that only float16 takes, and hides their harm. Calling the model in float32 does not.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from verify.dtypes import Array, Dtype
from verify.findings import Verdict
from verify.judging.power import COARSE
from verify.tracing.breaks import NOTICEABLE
from verify.tracing.program import MASKED, Distance, Program
from verify.tracing.ranges import Watch
from verify.tracing.results import TraceFinding, percent

_SUMS = 61
_TIPPED = -1
"""Stands for the step where an index or a mask differs, which rounding alone can cause."""
_AMPLIFICATION = 32
"""A step that differs this much less than the outputs do is not taken for the cause."""


class Departure(NamedTuple):
    """`truth` is what the outputs are to be measured against.

    `by_choices` is how far they are from float32's, if that is due to other indices or masks.
    """

    truth: list[Array]
    finding: TraceFinding | None = None
    by_choices: float = 0


class _Fingerprints:
    """Tells whether a run had a tensor, from a few sums of each with random signs."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance, self._by_size = tolerance, defaultdict[int, list[Array]](list)

    @staticmethod
    def _of(x: Array) -> Array:
        flat = np.where((x > MASKED) & (x < np.inf), x, 0).astype(np.float64).ravel()
        rows = np.pad(flat, (0, -x.size % _SUMS)).reshape(-1, _SUMS)
        return np.asarray(np.random.default_rng(0).choice([-1.0, 1.0], len(rows)) @ rows)

    def add(self, x: Array) -> None:
        self._by_size[x.size].append(self._of(x))

    def __contains__(self, x: Array) -> bool:
        own = self._of(x)
        gaps = np.linalg.norm(np.reshape(self._by_size[x.size], (-1, _SUMS)) - own, axis=1)
        return bool((gaps <= self._tolerance * (x.dtype.kind == "f") * np.linalg.norm(own)).any())


def _origin(program: Program, output: int, tolerance: float) -> int | None:
    """The step from which on the output's values are none that the float32 call had."""
    known = _Fingerprints(tolerance)
    program.in_float32(known.add)
    origins: dict[Hashable, int] = {}

    def visit(
        step: int, operands: Mapping[Hashable, Array], made: Mapping[Hashable, Array]
    ) -> None:
        if program.entries[step].place.line.startswith("(rounding"):
            return
        found = [origins[key] for key in operands if key in origins]
        for key in (key for key, x in made.items() if x not in known):
            if found:
                origins[key] = min(found)
            # A lone number, such as a bound, counts at the step that applies it.
            elif any(x.size > 1 for x in (*operands.values(), made[key])):
                whole = (x for x in (*operands.values(), made[key]) if x.dtype.kind != "f")
                origins[key] = _TIPPED if any(x not in known for x in whole) else step

    return origins.get(program.visited(visit)[output])


def departure(
    program: Program, plain: Mapping[int, Array], truth: list[Array], watch: Watch, dtype: Dtype
) -> Departure:
    """`plain` has the outputs of the call in float32, by their numbers."""
    values = [output.values for output in program.outputs]
    own = Distance.joint([Distance.between(values[n], truth[n]) for n in plain]).relative
    gaps = {n: Distance.between(values[n], x) for n, x in plain.items()}
    gap = Distance.joint(list(gaps.values())).relative
    adopted = [plain.get(n, x) for n, x in enumerate(truth)]
    # In a wholly masked row float32 loses the scores too, and only a wide run keeps them.
    if gap < 0.9 * own < math.inf:
        return Departure(adopted)
    if not max(2 * own, NOTICEABLE * dtype.unit_roundoff) < gap < math.inf:
        return Departure(truth)
    step = _origin(program, max(gaps, key=lambda n: gaps[n].error), gap / _AMPLIFICATION)
    if step is None or step == _TIPPED or program.variation() > gap / 2:
        return Departure(truth, by_choices=gap)
    entry, effect = program.entries[step], f"the output differs from float32's by {percent(gap)}."
    verdict: Verdict = "fail" if gap > COARSE[16] else "warn"
    if (hidden := watch.hidden.get(step)) and hidden.kind == "overflow":
        where = f"`{entry.operator}`" + f" in {entry.place.module}" * bool(entry.place.module)
        summary = f"{hidden.summary} {where} hides that, but {effect}"
        return Departure(adopted, replace(hidden, verdict=verdict, summary=summary))
    summary = (
        f"`{entry.operator}` does not do in {dtype.name} what it does in float32, and {effect}"
    )
    remedy = "Look here, and just before, for a constant or a branch that depends on the dtype."
    return Departure(adopted, entry.finding(step, verdict, "departure", summary, remedy=remedy))
