"""Judging a result that is already computed, a block at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from verify.diagnosis.conclusion import Investigator, conclude, example_of, finding
from verify.dtypes import DTYPES, Array, Dtype, dtype_named
from verify.errors import UsageError
from verify.findings import AuditResult, Finding, Section
from verify.grading.grader import Grader
from verify.grading.ledger import Ledger, Observation
from verify.grading.long_rows import LONGEST_HELD, NotStreamable, judge_long_rows
from verify.grading.pooling import pooled
from verify.operations.case import Case
from verify.operations.operation import Domain, Layout, Operation, users_code
from verify.subjects.host.frameworks import as_numpy, is_real

_MOST_POOLED = 2**18
_BLOCK = 2**16
"""Values judged at once: few enough for the temporaries to stay in the cache."""


def judge_result(
    operation: Operation,
    inputs: Sequence[Any],
    result: Any,
    dtype: Any,
    budget: float | None,
    strict: bool,
) -> AuditResult:
    args = checked_inputs(operation, inputs)
    got = _real(result, "the result")
    typed = [x for x, given in zip(args, inputs, strict=True) if hasattr(given, "dtype")]
    precision = dtype_named(dtype) if dtype else _narrowest(typed) or _narrowest([got])
    precision = precision or DTYPES["float64"]
    args = [
        precision.round(x) if domain.is_float_array and not hasattr(given, "dtype") else x
        for x, given, domain in zip(args, inputs, operation.domains, strict=True)
    ]
    if got.shape != (shape := value_shape(operation, args)):
        raise AssertionError(f"{operation.name}: the result has shape {got.shape}, not {shape}.")
    section = Grader(budget).with_fallback(partial(_judged, operation, precision, args, got))
    skipped = got.size - section.judged
    notes = [
        f"{skipped:,} values were not judged: their inputs are NaN or not in the domain, or"
        " rounding could explain any result there."
    ]
    return AuditResult(
        operation.name,
        "a given result",
        (section,),
        strict=strict,
        budget=budget,
        parameters=dict(operation.parameters),
        notes=tuple(notes[:skipped]),
    )


def _judged(
    operation: Operation, dtype: Dtype, args: list[Any], got: Array, grader: Grader
) -> Section:
    if operation.acts_on_rows and np.shape(args[0])[-1] > LONGEST_HELD:
        with suppress(NotStreamable):
            return judge_long_rows(grader, operation, dtype, args, got)
    ledger = Ledger(grader)
    record_in_blocks(ledger, operation, dtype, args, got, is_users_data=True)
    section = conclude(ledger, dtype.name, "value", Investigator(got.dtype.name))
    may_share = operation.acts_on_rows and section.status != "fail" and dtype.bits < 64
    if may_share and (found := _shared_error(grader, operation, dtype, args, got)):
        failed = replace(section, status="fail", findings=(found, *section.findings), regions=())
        return ledger.count.completed(replace(failed, notes=()))
    return section


def _shared_error(
    grader: Grader, operation: Operation, dtype: Dtype, args: list[Any], got: Array
) -> Finding | None:
    """Pools an evenly spaced sample of the rows."""
    *batch, length = np.shape(args[0])
    size = min(prod(batch), 64, _MOST_POOLED // length)
    if size < 4:
        return None
    flat = np.arange(size) * prod(batch) // size
    case, table = _case_at(operation, dtype, args, got, np.unravel_index(flat, batch))
    kept = np.flatnonzero(case.judgeable)
    if len(kept) < 4 or not (row := pooled(grader, case.take(kept), table[kept])):
        return None
    example = example_of(Observation(row, 0), Investigator())
    summary = (
        f"Rows are too large or too small by more than rounding explains in {len(kept)} at once."
    )
    details = {"verdict": "fail", "kind": "inaccurate", "summary": summary, "count": len(kept)}
    return finding(row.case, example, example, **details)


def _case_at(
    operation: Operation, dtype: Dtype, args: list[Any], got: Array, index: Any
) -> tuple[Case, Array]:
    with np.errstate(invalid="ignore"):
        inputs = [x if isinstance(x, float) else x[index] for x in args]
        case = Case.from_inputs(operation, dtype, inputs)
        return case, case.table([np.asarray(got[index], np.float64)])


def record_in_blocks(
    ledger: Ledger,
    operation: Operation,
    dtype: Dtype,
    args: list[Any],
    got: Array,
    name: str = "",
    *,
    is_users_data: bool,
) -> None:
    """Judges the items that are in the domain. `name` says which of the user's arrays this is."""
    shape = np.shape(args[0])
    batch = {Layout.ELEMENTWISE: shape, Layout.MATRIX: ()}.get(operation.layout, shape[:-1])

    def origin(flat: Array, item: int) -> str | None:
        index = list(map(int, np.unravel_index(flat[item], batch)))
        return f"{name} at {index}".strip() if index else name or None

    for flat, index in _blocks(batch, np.size(args[0])):
        case, table = _case_at(operation, dtype, args, got, index)
        case = replace(case, is_users_data=is_users_data)
        if (kept := np.flatnonzero(case.judgeable)).size:
            part = case if kept.size == case.count else case.take(kept)
            ledger.record(part, table[kept], partial(origin, flat[kept]))


def _blocks(batch: tuple[int, ...], size: int) -> Iterator[tuple[Array, Any]]:
    """The items of each block, as flat positions and as an index. No array is copied whole."""
    count = prod(batch)
    step = max(1, _BLOCK * count // size) if size else 1
    for start in range(0, count if size else 0, step):
        flat = np.arange(start, min(start + step, count))
        yield flat, np.unravel_index(flat, batch) if batch else ...


def _real(value: Any, name: str) -> Array:
    try:
        array: Array = as_numpy(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"Cannot read {name} as an array: {error}") from error
    if not is_real(array):
        raise UsageError(f"Expected real numbers in {name}, not {array.dtype}.")
    return array


def _narrowest(arrays: Sequence[Any]) -> Dtype | None:
    names = [x.dtype.name for x in arrays if isinstance(x, np.ndarray)]
    dtypes = [DTYPES[name] for name in names if name in DTYPES]
    return max(dtypes, key=lambda dtype: dtype.unit_roundoff, default=None)


def checked_inputs(operation: Operation, inputs: Sequence[Any]) -> list[Any]:
    """The arguments as NumPy arrays and floats, of shapes that fit together."""
    if not isinstance(inputs, list | tuple) or len(inputs) != len(operation.arguments):
        names = ", ".join(operation.arguments)
        raise UsageError(f"The inputs of {operation.name} must be a list: [{names}].")
    args: list[Any] = list(map(_real, inputs, operation.arguments))
    first = args[0].shape
    if operation.acts_on_rows and not first:
        raise UsageError(f"{operation.name} needs rows, but its first input is a single number.")
    for index, (name, domain) in enumerate(operation.arguments.items()):
        x = args[index]
        wanted = {Domain.SCALAR: (), Domain.LABEL: first[:-1]}.get(domain, first)
        if x.shape != wanted and not (operation.problems and domain.is_float_array):
            raise UsageError(f"{name} must have shape {wanted}, but has {x.shape}.")
        if domain is Domain.LABEL and not (
            x.dtype.kind in "iu" and ((x >= 0) & (x < first[-1])).all()
        ):
            raise UsageError(f"{name} must be integers from 0 to {first[-1] - 1}.")
        if domain is Domain.SCALAR:
            args[index] = float(x)
            if not 0 <= args[index] < np.inf:
                raise UsageError(f"{name} must be finite and not negative, but is {x}.")
    return args


def value_shape(operation: Operation, args: Sequence[Any]) -> tuple[int, ...]:
    if not operation.problems:
        return tuple(np.shape(args[0])[: -1 if operation.layout is Layout.REDUCTION else None])
    with users_code(f"The result_shape of {operation.name}"):
        try:
            return operation.problems.result_shape(*args)
        except ValueError as error:
            raise UsageError(f"For {operation.name}, {error}.") from error
