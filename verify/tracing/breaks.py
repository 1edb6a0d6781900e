"""Which step first breaks the outputs, by leaving the range of its dtype.

An overflow may vanish in a later division and leave a finite, wrong result. Most underflows are
harmless. So harm is measured: by wide runs in which only the range is narrow, up to some step.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from verify.dtypes import Array, Dtype
from verify.findings import VERDICTS
from verify.judging.power import COARSE
from verify.tracing.program import Distance, Output, Program, described
from verify.tracing.ranges import Watch, overflow_remedy
from verify.tracing.results import TraceFinding, percent

NOTICEABLE = 8
"""In roundings. A loss of range that moves the outputs less hides among a model's other errors."""
_LOST = 0.9
"""A gradient that is off by this much is lost, however little it counts among the others."""
_NOISE = 1e-6
"""A gradient this much smaller than all together may be a rounded zero, as a key's bias has."""


def breaks(program: Program, watch: Watch, truth: list[Array], dtype: Dtype) -> list[TraceFinding]:
    reached = zip(program.outputs, truth, strict=True)
    lost = [(o.origin, o, true) for o, true in reached if o.origin and is_lost(o, true)]
    harm, found, cause = _Harm(program.outputs, truth, dtype), [], None
    end = min((origin.step for origin, _, _ in lost), default=len(program.entries))
    if lost:
        origin, output, true = next(item for item in lost if item[0].step == end)
        is_fatal = False
        if origin.kind != "overflow" or any(f.step < end for f in watch.overflows):
            cause, is_fatal = _first_harmful(program, harm, end)
        if cause and is_fatal:
            where = f"`{origin.operator}`" + f" in {origin.module}" * bool(origin.module)
            found = [
                replace(cause, summary=f"{cause.summary} The {_what(origin)} shows at {where}.")
            ]
        else:
            found = [*filter(None, [cause]), _with_effect(origin, output, true)]
    elif harm([output.values for output in program.outputs])[0]:
        cause, _ = _first_harmful(program, harm, end)
        found = [cause] if cause else []
    first = min((f.step for f in found if f.verdict == "fail"), default=end)
    harmless = [
        replace(f, verdict="warn", summary=f"{f.summary} Here it does the outputs no harm.")
        for f in watch.overflows
        if f.step < first and not (cause and cause.step == f.step)
    ]
    told = {(f.module, f.line) for f in (*found, *harmless)}
    near = [f for f in watch.warnings if f.step < first and (f.module, f.line) not in told]
    return [*found, *harmless, *near]


def _what(origin: TraceFinding) -> str:
    return "first NaN" if origin.kind == "nan" else "first infinity"


def _with_effect(origin: TraceFinding, output: Output, truth: Array) -> TraceFinding:
    summary = f"{origin.summary} That reaches {_called(output)}."
    if origin.kind == "overflow" or origin.remedy:
        return replace(origin, summary=summary)
    if (~np.isfinite(output.values) & np.isfinite(truth)).any():
        remedy = (
            "A wide run stays finite, so rounding spoiled its operands: widen the steps before."
        )
    else:
        remedy = "A wide run breaks too, so no dtype helps: guard the formula, or mend its input."
    return replace(origin, summary=summary, remedy=remedy)


def _called(output: Output) -> str:
    return output.name if output.is_gradient else f"the {output.name}"


def is_lost(output: Output, truth: Array) -> bool:
    """The logarithm of a probability of 0 is rightly -inf."""
    values = output.values
    return bool((~np.isfinite(values) & ~((values == -np.inf) & (truth == -np.inf))).any())


class _Harm:
    """How bad some outputs are, as an index of `VERDICTS`, with the worst error and whose it is."""

    def __init__(self, outputs: Sequence[Output], truth: list[Array], dtype: Dtype) -> None:
        self._outputs, self._truth, self._dtype = outputs, truth, dtype

    def __call__(self, values: Sequence[Array]) -> tuple[int, float, str]:
        distances = list(map(Distance.between, values, self._truth))
        named = list(zip(self._outputs, distances, strict=True))
        gradients = [(output, d) for output, d in named if output.is_gradient]
        together = Distance.joint([d for _, d in gradients])
        limits = NOTICEABLE * self._dtype.unit_roundoff, COARSE[16]
        errors = [
            (_called(o), d.relative, limits) for o, d in named if not o.is_gradient and d.size
        ]
        errors.append(("the gradients", together.relative, limits))
        errors += [
            (output.name, d.relative, (COARSE[16], _LOST))
            for output, d in gradients
            if d.size > _NOISE * together.size
        ]
        levels = [(sum(error > limit for limit in own), error, name) for name, error, own in errors]
        return max(levels)


class _Narrowed:
    """Gives the steps up to `last` the range of their dtypes, but not the precision."""

    def __init__(self, program: Program, last: int) -> None:
        self._entries, self._last = program.entries, last
        self.changed: list[int] = []
        self.finding: TraceFinding | None = None

    def __call__(
        self, step: int, operands: Callable[[], Sequence[Array]], x: Array
    ) -> Array | None:
        dtype = self._entries[step].dtype
        if step > self._last or not dtype or dtype.bits == 8 or x.dtype.kind == "c":
            return None
        size = np.abs(x)
        over = (size > dtype.largest) & (size < np.inf)
        under = (size < dtype.smallest_normal) & (size > 0)
        if not (outside := over | under).any():
            return None
        self.changed.append(step)
        narrowed = x.copy()
        narrowed[outside] = dtype.round(x[outside])
        if step == self._last:
            is_overflow = bool(over.any())
            at = over if is_overflow else under
            shown = tuple(described(operand) for operand in operands()[:4])
            self.finding = self._described(step, dtype, x[at], x.size, shown, is_overflow)
        return narrowed

    def _described(
        self, step: int, dtype: Dtype, x: Array, size: int, shown: tuple[str, ...], is_over: bool
    ) -> TraceFinding:
        entry, count = self._entries[step], f"{x.size:,} of {size:,} entries"
        if is_over:
            kind, wide = "overflow", float(x[np.abs(x).argmax()])
            how = f"it reaches {wide:.4g}, and the limit is {dtype.largest:.5g}"
            remedy = overflow_remedy(dtype, entry)
        else:
            kind, wide = "underflow", float(x[np.abs(x).argsort()[x.size // 2]])
            zeros = np.count_nonzero(dtype.round(x) == 0)
            how = f"they are about {abs(wide):.2g}, and {zeros:,} of them become 0"
            remedy = "Scale it up, or work with logarithms."
            if dtype.name == "float16":
                other = "scale the loss up" if entry.place.is_backward else "scale it up"
                remedy = f"Keep this value in float32 or bfloat16, or {other}."
        summary = f"`{entry.operator}` {kind}s {dtype.name} in {count}: {how}."
        numbers = {"got": float(dtype.round(wide)), "wide": wide}
        return entry.finding(step, "fail", kind, summary, operands=shown, remedy=remedy, **numbers)


def _first_harmful(program: Program, harm: _Harm, end: int) -> tuple[TraceFinding | None, bool]:
    """Bisects the steps before `end` for the first that does as grave a harm as all of them.

    Also says whether all of them together make an output NaN or infinite.
    """
    whole = _Narrowed(program, end - 1)
    level, worst, _ = harm(program.edited(whole))
    if not level or not whole.changed:
        return None, False
    tried: dict[int, TraceFinding] = {}

    def is_harmful(last: int) -> bool:
        edit = _Narrowed(program, last)
        reached, error, name = harm(program.edited(edit))
        if edit.finding:
            effect = f"changes {name} by {percent(error)}" if error < np.inf else f"ruins {name}"
            summary = f"{edit.finding.summary} That {effect}."
            tried[last] = replace(edit.finding, verdict=VERDICTS[level], summary=summary)
        return reached >= level

    first = min(bisect_left(whole.changed, True, key=is_harmful), len(whole.changed) - 1)
    return tried.get(whole.changed[first]), worst == np.inf
