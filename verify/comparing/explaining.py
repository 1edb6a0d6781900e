"""A fault in words: which output, where in it, and on which call."""

import numpy as np

from verify.comparing.calls import Call, Tensor
from verify.comparing.results import Mismatch
from verify.comparing.shrinking import Shrunk
from verify.comparing.trials import Fault, Trial
from verify.comparing.varying.characters import SCALAR, size_in
from verify.comparing.varying.dimensions import Dimension
from verify.dtypes import Array
from verify.findings import Example

_HISTORIES = {
    "after": "it follows a call with the same shapes and other values",
    "refilled": "the same tensors are passed again, after they were changed in place",
    "interleaved": "another call is made before its results are read and its backward pass is run",
}


def listing(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _units(rank: int, axis: int) -> tuple[str, str]:
    """What one and several steps along an axis are called."""
    if rank == 1:
        return "entry", "entries"
    if axis >= rank - 2:
        return ("row", "rows") if axis == rank - 2 else ("column", "columns")
    return f"axis-{axis} slice", f"axis-{axis} slices"


def where(wrong: Array) -> str:
    """Such as "in the last 4 of 100 rows"."""
    if wrong.size == 1:
        return ""
    if np.count_nonzero(wrong) == 1:
        return f"at {np.argwhere(wrong)[0].tolist()} only"
    parts = []
    for axis, size in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(tuple(a for a in range(wrong.ndim) if a != axis)))
        (one, many), count = _units(wrong.ndim, axis), len(hit)
        steps = set(np.diff(hit).tolist())
        if count == size:
            continue
        if count == 1:
            end = "first" if hit[0] == 0 else "last" if hit[0] == size - 1 else ""
            parts.append(f"the {end} of {size} {many}" if end else f"{one} {hit[0]} of {size}")
        elif steps == {1} and (hit[0] == 0 or hit[-1] == size - 1):
            parts.append(f"the {'last' if hit[0] else 'first'} {count} of {size} {many}")
        elif steps == {1}:
            parts.append(f"{many} {hit[0]} to {hit[-1]} of {size}")
        elif len(steps) == 1 and count > 2:
            parts.append(f"{many} {hit[0]}, {hit[1]}, ... {hit[-1]} of {size}")
    if parts:
        return f"in {listing(parts)}"
    count = int(np.count_nonzero(wrong))
    return "in every entry" if count == wrong.size else f"in {count:,} of {wrong.size:,} entries"


def sized(dimension: Dimension, call: Call, size: object) -> str:
    """Such as "x has 100 rows"."""
    if dimension.word:
        return f"{dimension.word} is {size}"
    name, axis = next((a for a, _ in dimension.axes if a[1] != SCALAR), dimension.axes[0][0])
    one, many = _units(len(call.tensors[name].shape), axis)
    return f"{name} has {size} {one if size == 1 else many}"


def _partner(split: Dimension, shrunk: Shrunk) -> str:
    """A tensor that had the same size in the example, and its size now."""
    own = {name for (name, _), _ in split.axes}
    name, axis = next((a for a in split.others if a[0] not in own), split.others[0])
    return f"{name} with {size_in(shrunk.trial.call, (name, axis))}"


def when(shrunk: Shrunk, example: Call) -> str:
    variant = shrunk.variant
    parts = [
        sized(d, example, variant.size(d))
        + (f", unlike {_partner(d, shrunk)}" if d.is_split else "")
        for d in shrunk.needed
    ]
    parts += map(str, variant.changes)
    parts += [_HISTORIES[variant.history]] if variant.history else []
    if not parts:
        return (
            "on the example as given."
            if not variant.seed
            else "with other values like those of the example."
        )
    if shrunk.trial.repeats and variant.has("scalars") and not variant.history:
        return f"{listing(parts)}. Its results do not change, so it ignores or caches that."
    right = [str(size) for size, excess in sorted(shrunk.curve.items()) if excess <= 1]
    if not (right and shrunk.needed):
        return f"{listing(parts)}."
    if len(shrunk.needed) > 1:
        return (
            f"{listing(parts)}. It is right if {sized(shrunk.needed[0], example, listing(right))}."
        )
    return f"{listing(parts)}. It is right at {listing(right)}."


def outline(call: Call, defaults: dict[str, object]) -> str:
    """The shapes and the scalars."""
    shown = []
    for name, leaf in call.leaves.items():
        if isinstance(leaf, Tensor):
            strides = f" with strides {leaf.placement[0]}" if leaf.placement else ""
            shown.append(f"{name} {leaf.dtype}{list(leaf.shape)}{strides}")
        elif name not in defaults or defaults[name] != leaf:
            shown.append(f"{name}={leaf!r}")
    return ", ".join(shown)


def _summary(fault: Fault) -> str:
    if not fault.judged:
        return fault.text
    assessment = fault.judged.assessment
    is_warned = fault.excess > 1 >= fault.judged.excess
    place = where(
        (assessment.excess > 1) & (assessment.truth != 0) if is_warned else fault.judged.wrong
    )
    times = f"{fault.excess:.{3 if fault.excess < 1.1 else 2}g}"
    size = f"{times if fault.excess < 10 else f'{float(times):,.0f}'} times the allowed error"
    said = {
        "nan": "NaN",
        "infinity": "infinite",
        "relative-accuracy": "loses relative accuracy, though its absolute error is small",
    }.get(fault.kind, "not the plain function's value" if fault.excess > 1e18 else size)
    return ", ".join(filter(None, [said, place]))


def example_of(trial: Trial, fault: Fault) -> Example:
    inputs = tuple(getattr(leaf, "values", leaf) for leaf in trial.call.leaves.values())
    upstream = next((tensor.values for tensor in trial.upstream.values()), None)
    name = fault.label.removeprefix("gradient of ")
    argument = name if name != fault.label else None
    if not fault.judged:
        return Example(inputs, argument=argument)
    result, truth, _, error, limits = vars(fault.judged.assessment).values()
    allowed = limits.lenient if fault.judged.excess > 1 else limits.allowed
    shown = np.abs(error) / allowed * ((truth != 0) | (fault.judged.excess > 1))
    at = tuple(map(int, np.unravel_index(shown.argmax(), error.shape)))
    upstream = upstream if argument else None
    return Example(inputs, upstream, result, truth, allowed, argument, at, fault.excess)


def mismatch(
    trial: Trial, fault: Fault, dtype: str, operation: str, worst: Example | None, **told: object
) -> Mismatch:
    example = example_of(trial, fault)
    is_gradient = fault.label.startswith("gradient") or fault.kind == "no-gradient"
    return Mismatch(
        **vars(example) | told,  # type: ignore[arg-type]
        operation=operation,
        verdict=fault.verdict,
        kind=fault.kind,
        check="gradient" if is_gradient or fault.label == "upstream" else "value",
        dtype=dtype,
        arguments=tuple(trial.call.leaves),
        summary=f"{fault.label}: {_summary(fault)}",
        count=int(np.count_nonzero(fault.judged.wrong)) if fault.judged else 1,
        worst=worst or example,
        traceback=fault.traceback,
        output=fault.label,
    )
