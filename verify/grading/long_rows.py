"""Judges rows of millions of entries a block at a time, in memory that does not grow with them.

The truth is the formula in float64, whose pairwise sums are off by far less than is allowed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from verify.dtypes import Array, Dtype
from verify.findings import Finding, Section, worst_of
from verify.grading.grader import Grader
from verify.grading.simulation import FIRST_LOOK, entry, narrowed
from verify.grading.truth import Allowance, Rule
from verify.judging.judge import KINDS, Assessment, judge
from verify.judging.power import Count, resolution
from verify.judging.typical import Limits, Spread
from verify.operations.case import Case
from verify.operations.operation import Domain, Layout, Operation
from verify.oracle.arithmetics import FLOATS
from verify.oracle.rounding import BLOCK, Rounding, plain
from verify.oracle.streams import Stream, Streams, block_of

LONGEST_HELD = 2**18
"""Longer rows are streamed."""


class NotStreamable(Exception):
    """float64 cannot be trusted with these inputs, or some are not in the domain."""


def judge_long_rows(
    grader: Grader, operation: Operation, dtype: Dtype, args: Sequence[Any], got: Array
) -> Section:
    """`args` and `got` are in the shapes that a subject takes and gives."""
    count, largest, worst, rows = Count(), 0.0, dict[str, Finding](), defaultdict(set)
    for index in np.ndindex(np.shape(args[0])[:-1]):
        row = [x if isinstance(x, float) else x[index] for x in args]
        # Of its case a rule reads only the shapes, so the row need not be widened.
        rule = grader.rule(Case(operation, dtype, tuple(map(np.atleast_2d, row)), ()))
        for start, block in _blocks(rule, row, np.reshape(got[index], -1), count):
            largest = max(largest, block.excess.max())
            inputs = dict(zip(operation.arguments, row, strict=True))
            for finding in block.findings(operation.name, inputs):
                rows[finding.kind].add(index)
                finding = _placed(finding, index, start if operation.layout is Layout.ROW else None)
                earlier = worst.get(finding.kind, finding)
                worst[finding.kind] = max(earlier, finding, key=lambda f: f.excess or 0)
    found = [replace(worst[kind], count=len(rows[kind])) for kind, _ in KINDS[::-1] if kind in rows]
    status = worst_of(finding.verdict for finding in found)
    return count.completed(Section(dtype.name, "value", status, 0, largest, findings=(*found,)))


def _placed(finding: Finding, row: tuple[int, ...], start: int | None) -> Finding:
    """With its one entry in place of the block, and where that is in the whole result."""
    assert finding.index
    place = [*row] if start is None else [*row, start + finding.index[1]]
    entry = {
        k: np.asarray(getattr(finding, k)[finding.index]) for k in ("got", "expected", "allowed")
    }
    changes: dict[str, Any] = entry | {"index": (), "origin": f"at {place}" if place else None}
    return replace(finding, **changes, worst=replace(finding.worst, **changes))


def _blocks(
    rule: Rule, row: list[Any], got: Array, count: Count
) -> Iterator[tuple[int, Assessment]]:
    """Each block of one row's result, with where it starts."""
    case, m = rule.case, Streams(FLOATS)
    args = _streamed(case, row, plain)
    for x, domain in zip(row, case.operation.domains, strict=True):
        if domain.is_float_array:
            _require_streamable(case.dtype, x, domain)
    try:
        with np.errstate(all="ignore", over="raise"):
            (value,) = case.operation.results(m, None, args)
    except FloatingPointError as error:
        raise NotStreamable from error
    runs = cache(lambda: [_simulated(case, row, seed) for seed in range(FIRST_LOOK[0])])
    with np.errstate(all="ignore"):
        (bound,) = case.operation.bounds(m, rule.slack, [value], None, args)
        for start in range(0, len(got), BLOCK):
            if np.isnan(true := block_of(value, start)).any():
                raise NotStreamable
            moved, terms, scale = (block_of(part, start) + np.zeros(true.shape) for part in bound)
            allowance = rule.assembled(
                true, moved * rule.per_rounding, scale * rule.per_scale, terms
            )
            typical = partial(_tightened, rule, allowance, runs, start, true)
            block = judge(_widened(got, start), true, case.dtype, allowance.limits, typical)
            # What is within the sure part has met that limit too, which may reject zeros.
            is_sure = (np.abs(block.error) <= allowance.sure).all()
            met = allowance.sure if is_sure else block.limits.allowed
            finest = resolution(true, block.limits.for_scaling)
            wrong = np.asarray((block.excess > 1).any(axis=1))
            count.add(case.dtype, true, block.error, met, finest, wrong)
            yield start, block


def _tightened(
    rule: Rule, allowance: Allowance, runs: Callable[[], Any], start: int, true: Array, error: Array
) -> Limits:
    if not np.isfinite(error).all() or (np.abs(error) <= allowance.sure).all():
        return allowance.limits
    dtype, finite = rule.case.dtype, np.isfinite(true)
    deviations = np.array([np.where(finite, plain(block_of(y, start)) - true, 0) for y in runs()])
    true = np.where(finite, true, 0)
    spread = Spread.of(deviations, true).scaled(rule.budget / dtype.budget)
    typical = spread.limits(dtype, true, error, allowance.sure, allowance.leeway, true.shape[1])
    return narrowed(rule.case, allowance.limits, slice(None), typical)


def _simulated(case: Case, row: list[Any], seed: int) -> Any:
    base = Rounding(case.dtype, np.random.default_rng(seed), by_value=True)
    args = _streamed(case, row, entry(case, base, seed))
    return case.operation.results(Streams(base), None, args)[0]


def _widened(x: Array, start: int) -> Array:
    return x[None, start : start + BLOCK].astype(np.float64)


def _streamed(case: Case, row: list[Any], entered: Callable[[Array], object]) -> list[Any]:
    length = len(row[0])

    def stream(x: Any, domain: Domain) -> Any:
        if domain is Domain.SCALAR:
            return FLOATS.number(x)
        if domain is Domain.LABEL:
            return Stream(length, lambda at: np.arange(at, min(at + BLOCK, length))[None] == x)
        return Stream(length, lambda at: entered(_widened(x, at)))

    return list(map(stream, row, case.operation.domains))


def _require_streamable(dtype: Dtype, x: Array, domain: Domain) -> None:
    least, most = float(x.min()), float(x.max())
    size = abs(most) if domain is Domain.LOGITS else max(most, -least)
    fits = size == 0 or 2.0**-150 <= size <= 2.0**150
    if not domain.is_unbounded:
        fits &= least >= 0 and most <= 1
    if domain is Domain.DISTRIBUTION:
        slack = dtype.budget * dtype.unit_roundoff + len(x) * dtype.accumulator_roundoff
        fits &= abs(x.sum(dtype=np.float64) - 1) <= slack
    if not fits:
        raise NotStreamable
