"""Where the precision goes.

Let d be the error of the outputs, e the error that one step adds, and g the gradient of
d · outputs at that step. To first order d · d is the sum of g · e over all steps.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import numpy as np

from verify.dtypes import Array
from verify.tracing.breaks import is_lost
from verify.tracing.program import MASKED, Distance, Program, is_meant
from verify.tracing.results import REMAINDER, Layer, Remedy, Share, is_within, totals

_WORTH = 0.1
"""A remedy is tried if it has this share, which would lower the error by 5%."""
_MOST_LINES = 3
_UNEXPLAINED = 0.005
_NEGLIGIBLE = 2.0**-16
"""An error under 256 roundings of float32 needs no remedy."""


def error_of(program: Program, values: Sequence[Array], truth: list[Array], kind: bool) -> Distance:
    """Of all the gradients if `kind` is true, and otherwise of all the model's outputs."""
    rows = (
        row for row in zip(program.outputs, values, truth, strict=True) if row[0].name != "loss"
    )
    return Distance.joint([Distance.between(x, y) for o, x, y in rows if o.is_gradient == kind])


def real_error(program: Program, truth: list[Array], kind: bool) -> Distance:
    """NaN is an infinite error, even where the wide run has it too."""
    error = error_of(program, [output.values for output in program.outputs], truth, kind)
    own = (pair for pair in zip(program.outputs, truth, strict=True) if pair[0].is_gradient == kind)
    return (
        error._replace(error=math.inf) if any(o.origin and is_lost(o, y) for o, y in own) else error
    )


def shares_of(
    program: Program, truth: list[Array], error: Distance, backward: bool
) -> tuple[Share, ...] | None:
    """None if the run was too large to keep each step's error."""
    directions: list[Array | None] = []
    for output, true in zip(program.outputs, truth, strict=True):
        direction = None
        if output.is_gradient == backward and true.size:
            direction = np.asarray(output.values - true)
            if not MASKED < true.min() <= true.max() < np.inf:
                direction[~is_meant(true)] = 0
            direction /= error.error
        directions.append(direction)
    moved = program.contributions(directions)
    if moved is None:
        return None
    parts: dict[tuple[str, str], float] = {}
    for step, distance in moved.items():
        if distance and math.isfinite(distance):
            key = program.entries[step].place[:2]
            parts[key] = parts.get(key, 0) + distance / error.error
    if abs(rest := 1 - sum(parts.values())) > _UNEXPLAINED:
        parts["", REMAINDER] = rest
    return tuple(sorted((Share(*key, part) for key, part in parts.items()), key=lambda s: -s.share))


def with_remainder_at(shares: Sequence[Share], module: str, line: str) -> tuple[Share, ...]:
    """An overflow is no small error, so no gradient can weigh it. It has all that is left."""
    rest = sum(
        s.share for s in shares if s.line == REMAINDER or (s.module, s.line) == (module, line)
    )
    others = [s for s in shares if s.line != REMAINDER and (s.module, s.line) != (module, line)]
    return tuple(sorted([*others, Share(module, line, rest)], key=lambda s: -s.share))


def remedies_of(
    program: Program, shares: Sequence[Share], truth: list[Array], error: float, backward: bool
) -> tuple[Remedy, ...]:
    """Each is run. One that costs more than another and does no better is dropped."""
    remedies: list[Remedy] = []
    if error < _NEGLIGIBLE:
        return ()
    rounding = {entry.place[:2] for entry in program.entries if entry.rounds}
    for module, lines in _candidates([s for s in shares if (s.module, s.line) in rounding]):

        def is_kept(
            name: str, line: str, module: str | None = module, lines: Sequence[str] = lines
        ) -> bool:
            return is_within(name, module or "") and (line in lines or not lines)

        steps = {n: e for n, e in enumerate(program.entries) if is_kept(*e.place[:2])}
        bits = min(e.dtype.bits for e in steps.values() if e.dtype and e.rounds)
        share = sum(s.share for s in shares if is_kept(s.module, s.line))
        measured = error_of(program, program.keeping(steps), truth, backward).relative
        best = min([error, *(r.measured for r in remedies if not module)])
        if measured < best * (1 - _WORTH / 2):
            wider = "float32" if bits < 32 else "float64"
            predicted = error * max(0, 1 - share) ** 0.5
            remedies.append(Remedy(module, lines, wider, share, predicted, measured))
    return tuple(remedies)


def _candidates(shares: Sequence[Share]) -> Iterator[tuple[str | None, tuple[str, ...]]]:
    """The innermost module with most of the error if it is one among many, and the worst lines."""
    by_line = totals((share.line, share.share) for share in shares)
    lines = tuple(islice(takewhile(lambda line: by_line[line] >= _WORTH, by_line), _MOST_LINES))
    names = {share.module for share in shares}
    paths = [(share.module.split("."), share.share) for share in shares if share.module]
    by_module = totals((".".join(p[: n + 1]), part) for p, part in paths for n in range(len(p)))
    module = max((m for m, part in by_module.items() if part > 0.5), key=len, default="")
    has_module = bool(module) and 4 * sum(is_within(name, module) for name in names) <= len(names)
    if has_module:
        yield module, ()
    for count in sorted({1, len(lines)})[has_module and len(lines) > 1 :] if lines else ():
        yield None, lines[:count]


def layers_of(program: Program, errors: dict[int, float]) -> tuple[Layer, ...]:
    """In the order in which they end, so that a module comes after its children."""
    groups: dict[tuple[str, bool], list[int]] = {}
    for step, entry in enumerate(program.entries):
        if entry.dtype and entry.size and entry.rounds and not entry.place.line.startswith("("):
            key = entry.place.module or entry.place.line, entry.place.is_backward
            groups.setdefault(key, []).append(step)
    layers = []
    for key, steps in sorted(groups.items(), key=lambda item: item[1][-1]):
        sizes = [(e.dtype, e.size) for n in steps if (e := program.entries[n]).dtype]
        dtype = min((dtype for dtype, _ in sizes if dtype), key=lambda dtype: dtype.largest)
        own = [size for held, size in sizes if held is dtype]
        layers.append(Layer(*key, dtype.name, min(own), max(own), errors.get(steps[-1])))
    return tuple(layers)
