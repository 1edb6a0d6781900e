"""Models of the mistakes that can be made in any formula, the user's own included."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from verify.diagnosis.arithmetic import Fault, Faults, Step, evaluated, uses
from verify.diagnosis.models import Model, attempted
from verify.dtypes import DTYPES, Array, Dtype
from verify.grading.judgments import Judgment
from verify.operations import OPERATIONS
from verify.operations.case import Case
from verify.operations.operation import Domain, Layout

EPSILONS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 2.0**-23, 1e-8, 1e-9, 1e-10, 1e-12, 1e-20, 1e-30)
_STAND_INS = (0.0, -1e4, -1e9)
"""What people write for minus infinity."""
_BLOCKS = tuple(2**k for k in range(1, 17))
_MASK_IT = "Mask the padding out of every sum and maximum, and divide by the true length."
_WHOLE_ROW = "Carry each sum and maximum through the whole row, its last partial block included."


def mistakes(seen: Judgment) -> Iterator[Model]:
    """The models that could apply to this example. Some take a constant from its numbers."""
    case = seen.case
    yield from _other_functions(case)
    yield from _fitted(seen)
    yield from _narrowed(case)
    if case.upstream is not None:
        yield from _upstreams()
    if case.operation.acts_on_rows:
        yield from _paddings(case)
    steps = [*_epsilons(case), *_constants(case), *_reductions(case)]
    yield from _placed(steps, case)


class _Slip(NamedTuple):
    """A mistake in some steps, wherever the formula takes them. `sites` limits it to one use."""

    phrase: str
    remedy: str
    steps: dict[str, Fault]
    sites: tuple[int | None, ...] = (None,)
    dtype: Dtype | None = None
    rounding: bool = False


_ANY_SITE = (None, 0, 1)


def _placed(slips: list[_Slip], case: Case) -> Iterator[Model]:
    """The slips that this formula has room for: it must take the first of their steps."""
    taken = attempted(uses, case) or Counter()
    for slip in slips:
        count = taken[next(iter(slip.steps))]
        for site in slip.sites if count else ():
            if site is None or (site < count and (count > 1 or None not in slip.sites)):
                compute = partial(evaluated, faults=Faults(slip.steps, site), dtype=slip.dtype)
                yield Model(slip.phrase, slip.remedy, compute, slip.rounding)


def _posed(change: Callable[[Case], Case], phrase: str, remedy: str | None) -> Model:
    """The right answer to another question."""
    return Model(phrase, remedy, lambda case: evaluated(change(case)))


def _other_functions(case: Case) -> Iterator[Model]:
    own = case.operation
    of = "" if case.upstream is None else "the gradient of "
    for name, other in OPERATIONS.items():
        alike = (other.layout, other.domains, other.differentiated)
        if (
            name != own.name
            and not own.problems
            and alike == (own.layout, own.domains, own.differentiated)
        ):
            remedy = f"If that is meant, audit it as {name}."
            yield _posed(partial(replace, operation=other), f"{of}{name}, not {own.name}", remedy)
    for (name, old), new in product(own.parameters.items(), (0.0, *EPSILONS)):
        if 0 < old < 0.01:
            yield _posed(
                partial(replace, operation=own.with_parameters({name: new})),
                f"{name} = {new:.3g}, where the audit has {old:g}",
                f"If that is meant, say so with --param {name}={new!r}.",
            )
    if len(own.domains) == 2 and len(set(own.domains)) == 1 and not own.problems:
        order = f"The order is {own.signature}."
        yield _posed(lambda c: replace(c, args=c.args[::-1]), "swapping the two arguments", order)


def _fitted(seen: Judgment) -> Iterator[Model]:
    """A factor, or a limit on the results or inputs, read off the example."""
    wrong = (seen.error > seen.allowed) & np.isfinite(seen.error)
    if not wrong.any():
        return
    at = np.argmax(np.where(wrong, np.abs(seen.expected), -1))
    got, true = float(seen.got.flat[at]), float(seen.expected.flat[at])
    # The largest errors of an approximation are all near one factor, if they barely fail.
    if true and got and (seen.excess[0] > 4 or abs(got / true - 1) > 0.01):
        factor = got / true
        yield Model(
            f"{factor:.{3 if seen.case.dtype.bits == 16 else 6}g} times the true result",
            None,
            lambda case: evaluated(case) * factor,
        )
    if seen.case.upstream is None and got:
        limit, side = (np.maximum, "below") if got > true else (np.minimum, "above")
        yield Model(
            f"clamping the result from {side} at {got:.6g}",
            "Remove the clamp, or state the inputs that it is meant for with --range.",
            lambda case: limit(evaluated(case), got),
        )
    for bound in (3, 4, 5, 6, 8, 10, 15, 16, 20, 30, 50, 60, 80, 88, 100, 500, 1e4):
        if bound < seen.case.magnitude.max():
            yield _posed(
                partial(_clipped, bound),
                f"clamping the input to [-{bound:g}, {bound:g}]",
                "Remove the clamp, or state the inputs that it is meant for with --range.",
            )


def _clipped(bound: float, case: Case) -> Case:
    return case.mapped(lambda a, domain: np.clip(a, -bound, bound) if domain.is_unbounded else a)


def _narrowed(case: Case) -> Iterator[Model]:
    def inputs(dtype: Dtype, case: Case) -> Case:
        return case.mapped(lambda array, _: dtype.round(array))

    def upstream(dtype: Dtype, case: Case) -> Case:
        return replace(case, upstream=dtype.round(case.upstream))

    def results(dtype: Dtype, case: Case) -> Array:
        return dtype.round(evaluated(case))

    remedy = f"Keep at least the precision of {case.dtype.name} throughout."
    for dtype in DTYPES.values():
        if dtype.bits < case.dtype.bits:
            name = dtype.name
            yield _posed(partial(inputs, dtype), f"rounding the input to {name}", remedy)
            yield Model(f"rounding the result to {name}", remedy, partial(results, dtype))
            yield Model(f"computing in {name}", remedy, partial(evaluated, dtype=dtype), True)
            if case.upstream is not None:
                phrase = f"rounding the upstream gradient to {name}"
                yield _posed(partial(upstream, dtype), phrase, remedy)


def _epsilons(case: Case) -> Iterator[_Slip]:
    """An epsilon beside a log, a root or a sum."""
    places: dict[str, tuple[str, Callable[[float, Step, Array], Array]]] = {
        "inside a log": ("log", lambda eps, log, x: log(x + eps)),
        "under a root": ("sqrt", lambda eps, sqrt, x: sqrt(x + eps)),
        "to a root": ("sqrt", lambda eps, sqrt, x: sqrt(x) + eps),
        "to a sum": ("sum", lambda eps, total, x: total(x) + eps),
    }
    remedy = "Remove the epsilon, and treat an exact zero apart."
    # In a long row, it would have shown in a shorter one too.
    for (place, (step, fault)), eps in product(places.items(), EPSILONS * (case.length <= 2**13)):
        yield _Slip(f"adding {eps:.3g} {place}", remedy, {step: partial(fault, eps)})


def _upstreams() -> Iterator[Model]:
    changes: dict[str, Step] = {
        "ignoring the upstream gradient": np.ones_like,
        "dropping the negative part of the upstream gradient": partial(np.maximum, 0),
        "dropping the sign of the upstream gradient": np.abs,
    }
    for limit in (1, 5, 10, 100, 1000):
        changes[f"clamping the upstream gradient to [-{limit}, {limit}]"] = partial(
            np.clip, min=-limit, max=limit
        )

    def with_upstream(change: Step, case: Case) -> Case:
        return replace(case, upstream=change(np.asarray(case.upstream)))

    for phrase, change in changes.items():
        yield _posed(partial(with_upstream, change), phrase, "Multiply by the upstream as it is.")


def _constants(case: Case) -> Iterator[_Slip]:
    def constant(sound: Step, x: Array) -> Any:
        from autograd.tracer import getval

        return sound(getval(x))

    remedy = "Differentiate through it: remove the detach, or add its term to the backward."
    for site, which in enumerate(("first", "second", "third") * (case.upstream is not None)):
        phrase = f"treating the formula's {which} sum or mean as a constant"
        yield _Slip(phrase, remedy, {"sum": constant}, (site,))
        yield _Slip(phrase, remedy, {"sum": constant, "max": constant}, (site,))


def _reductions(case: Case) -> Iterator[_Slip]:
    divisors: list[tuple[str, Fault]] = [
        ("dividing by n - 1, not n", lambda n, x: n(x) - 1),
        ("dividing by n - 1, not n", lambda n, x: max(n(x) - 1, 1)),
        ("a sum in place of a mean", lambda n, x: 1),
    ]
    for phrase, divisor in divisors:
        yield _Slip(phrase, "Divide by the number of entries.", {"count": divisor}, _ANY_SITE)
    for start in _STAND_INS:
        remedy = "Start a maximum from -inf, or from the first entry."
        yield _Slip(f"starting the maximum from {start:g}", remedy, {"max": partial(_from, start)})
    parts: dict[str, Callable[[int], int]] = {"all but the last entry": lambda n: n - 1 or n}
    for block in (block for block in _BLOCKS if block < case.length):
        if 16 * block > case.length or case.length <= 2**13:
            parts[f"only the first {block:,} entries"] = partial(min, block)
        parts[f"only the whole blocks of {block:,}"] = partial(_whole_blocks, block)
    for part, kept in parts.items():
        short = partial(_over, kept)
        yield _Slip(f"summing {part}", _WHOLE_ROW, {"sum": short}, _ANY_SITE)
        yield _Slip(f"taking the maximum of {part}", _WHOLE_ROW, {"max": short})
    own = case.dtype
    narrow = [own] if own.bits == 16 else [d for d in DTYPES.values() if d.bits < own.bits]
    blocks = (1, 16, 32, 64, 128, 256, 512, 1024) if own.bits == 16 else (1,)
    remedy = f"Accumulate in float{max(32, own.bits)}, and round only the result."
    for dtype, block, rest in product(narrow, blocks, (own, None)):
        if block < case.length:
            steps: dict[str, Fault] = {"sum": partial(_accumulated, dtype, block)}
            phrase = f"accumulating a sum in {dtype.name}"
            yield _Slip(phrase, remedy, steps, dtype=rest, rounding=True)


def _from(start: float, largest: Step, x: Array) -> Any:
    return np.maximum(largest(x), start)


def _whole_blocks(block: int, length: int) -> int:
    return length // block * block or length


def _over(kept: Callable[[int], int], reduce: Step, x: Array) -> Any:
    return reduce(x[..., : kept(x.shape[-1])])


def _accumulated(dtype: Dtype, block: int, _: Step, x: Array) -> Array:
    """Each block is summed accurately, and added to a running total that is kept in the dtype."""
    sums = np.add.reduceat(x, np.arange(0, x.shape[-1], block), axis=-1)
    return np.cumsum(sums.astype(dtype.numpy), axis=-1)[..., -1:].astype(x.dtype)


def _paddings(case: Case) -> Iterator[Model]:
    lengths: dict[str, Callable[[int], int]] = {
        "a power of two": lambda n: 1 << (n - 1).bit_length()
    }
    for block in _BLOCKS[:12]:
        lengths[f"a multiple of {block:,}"] = partial(_rounded_up, block)
    has_logits = Domain.LOGITS in case.operation.domains
    remedy = "Pad with -inf, or mask the padding out of the maximum and the sum."
    for (length, padded), fill in product(lengths.items(), _STAND_INS if has_logits else (0.0,)):
        if padded(case.length) > case.length:
            phrase = f"padding each row with {fill:g} to {length}"
            for site in (None,) if has_logits else (None, -1, 0, 1):
                compute = partial(_padded, padded, fill, site)
                yield Model(phrase, remedy if has_logits else _MASK_IT, compute, constants=1)


def _rounded_up(block: int, length: int) -> int:
    return length + -length % block


def _padded(padded: Callable[[int], int], fill: float, site: int | None, case: Case) -> Array:
    """With a `site`, that mean divides by the true length, and with -1 all of them do."""
    length, widths = case.length, [(0, 0), (0, padded(case.length) - case.length)]
    args = [
        arg
        if domain is Domain.SCALAR
        else np.pad(arg, widths, constant_values=fill * domain.is_unbounded)
        for arg, domain in zip(case.args, case.operation.domains, strict=True)
    ]
    upstream = case.upstream
    if upstream is not None and case.operation.layout is Layout.ROW:
        upstream = np.pad(upstream, widths)
    steps: dict[str, Fault] = {} if site is None else {"count": lambda *_: length}
    longer = replace(case, args=tuple(args), upstream=upstream)
    table = evaluated(longer, faults=Faults(steps, None if site == -1 else site))
    return np.hstack([part[:, :length] for part in longer.split(table)])


def across_rows(case: Case) -> Iterator[Model]:
    """The models in which a row's result depends on the rest of the call."""
    if case.count == 1 or not case.operation.acts_on_rows:
        return
    remedy = "Reduce over the last axis only (axis=-1, with keepdims)."

    def whole(reduce: Step, x: Array) -> Any:
        return reduce(x.reshape(1, -1)).repeat(len(x), 0)

    totals: dict[str, Fault] = {"sum": whole, "count": lambda _, x: x.size}
    slips = [
        _Slip("taking the maximum of the whole batch", remedy, {"max": whole}),
        _Slip("summing over the whole batch", remedy, totals, _ANY_SITE),
    ]
    yield from _placed(slips, case)
    if case.operation.layout is Layout.ROW:
        for axis in (0, 1):
            yield Model(
                f"working along axis {axis}",
                "Work along the last axis (-1).",
                partial(_along, axis),
            )


def _along(axis: int, case: Case) -> Array:
    inputs: list[Any] = [*case.inputs(), case.upstream_input()]
    axis = min(axis, inputs[0].ndim - 1)
    *moved, upstream = (np.swapaxes(x, axis, -1) if np.ndim(x) else x for x in inputs)
    table = evaluated(Case.from_inputs(case.operation, case.dtype, moved, upstream))
    return case.table([np.swapaxes(table.reshape(np.shape(moved[0])), axis, -1)])
