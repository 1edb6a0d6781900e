"""Judges rows of millions of entries a block at a time, in memory that does not grow with them.

The truth is the formula in float64, whose pairwise sums are off by far less than is allowed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.dtypes import Dtype
from verify.judging.findings import Example, Finding, Section, worst_of
from verify.judging.grading import SUMMARIES, Symptom, entry_errors, entry_symptoms
from verify.judging.judge import Judge
from verify.judging.ledger import KINDS
from verify.judging.power import Count, resolution
from verify.judging.simulation import FIRST_LOOK, entry, narrowed, typical_limits
from verify.judging.truth import Allowance, Rule
from verify.judging.typical import Spread
from verify.operation import Domain, Layout, Operation
from verify.oracle.arithmetics import FLOATS
from verify.oracle.rounding import BLOCK, Rounding, plain
from verify.oracle.streams import Stream, Streams, block_of

LONGEST_HELD = 2**18
"""Longer rows are streamed."""


class Unfit(Exception):
    """float64 cannot be trusted with these inputs, or some are not in the domain."""


def judge_long_rows(
    judge: Judge, operation: Operation, dtype: Dtype, args: Sequence[Any], got: Array
) -> Section:
    """`args` and `got` are in the shapes that a subject takes and gives."""
    count, worst = Count(), dict[int, tuple[Example, int]]()
    largest = 0.0
    for index in np.ndindex(np.shape(args[0])[:-1]):
        row = [x if isinstance(x, float) else x[index] for x in args]
        # Of its case a rule reads only the shapes, so the row need not be widened.
        case = Case(operation, dtype, tuple(np.atleast_2d(x) for x in row), (), is_users_data=True)
        seen = set()
        for symptom, example in _blocks(judge.rule(case), row, got[index], index, count):
            largest = max(largest, example.excess or 0)
            earlier, rows = worst.get(symptom, (example, 0))
            furthest = max(earlier, example, key=lambda e: e.excess or 0)
            worst[symptom] = furthest, rows + (symptom not in seen)
            seen.add(symptom)
    findings = [
        Finding(
            **vars(example),
            operation=operation.name,
            verdict=KINDS[symptom][1],
            kind=KINDS[symptom][0],
            check="value",
            dtype=dtype.name,
            arguments=tuple(operation.arguments),
            summary=f"The result {SUMMARIES[Symptom(symptom)]}.",
            count=rows,
            worst=example,
        )
        for symptom, (example, rows) in sorted(worst.items(), reverse=True)
        if symptom
    ]
    status = worst_of(finding.verdict for finding in findings)
    section = Section(dtype.name, "value", status, largest_excess=largest, findings=(*findings,))
    return count.completed(section)


def _blocks(
    rule: Rule, row: list[Any], got: Array, index: tuple[int, ...], count: Count
) -> Iterator[tuple[int, Example]]:
    """The symptom of each block of one row's result, and its entry that is furthest off."""
    operation, dtype, m = rule.case.operation, rule.case.dtype, Streams(FLOATS)
    args = _streamed(rule.case, row, plain)
    for x, domain in zip(row, operation.domains, strict=True):
        if domain.is_float_array:
            _require_fit(dtype, x, domain)
    try:
        with np.errstate(all="ignore", over="raise"):
            (value,) = operation.results(m, None, args)
    except FloatingPointError as overflow:
        raise Unfit from overflow
    with np.errstate(all="ignore"):
        (bound,) = operation.bounds(m, rule.slack, [value], None, args)
    runs: list[Array] = []
    for start in range(0, np.size(got), BLOCK):
        with np.errstate(all="ignore"):
            true, given = block_of(value, start), _widened(np.reshape(got, -1), start)
            if np.isnan(true).any():
                raise Unfit
            finite = np.where(np.isfinite(true), true, 0)
            moved, terms, scale = (block_of(part, start) + 0 * finite for part in bound)
            allowance = rule.assembled(
                true, moved * rule.per_rounding, scale * rule.per_scale, terms
            )
            error = entry_errors(rule.case, given, true, np.abs(given - true), allowance.allowed)
            signed = np.copysign(error, given - true)
            if np.isfinite(error).all() and (error > allowance.sure).any():
                runs = runs or [_simulated(rule.case, row, seed) for seed in range(FIRST_LOOK[0])]
                allowance = _tightened(rule, allowance, runs, start, true, signed)
            symptoms = entry_symptoms(given, error > allowance.lenient) * (
                error > allowance.allowed
            )
            ratios = np.where(symptoms == symptoms.max(), error / allowance.allowed, -1)
        finest = resolution(true, allowance.for_scaling)
        # What is within the sure part has passed that test too, which does reject zeros.
        met = allowance.allowed if runs else allowance.sure
        count.add(dtype, true, signed, met, finest, symptoms.any(axis=1))
        at = int(ratios.argmax())
        place = [*index, start + at] if operation.layout is Layout.ROW else [*index]
        one, expected, allowed = (np.asarray(t[0, at]) for t in (given, true, allowance.allowed))
        example = Example(tuple(row), None, one, expected, allowed, None, (), float(ratios[0, at]))
        yield int(symptoms.max()), replace(example, origin=f"at {place}" if place else None)


def _tightened(
    rule: Rule, allowance: Allowance, runs: list[Array], start: int, true: Array, error: Array
) -> Allowance:
    finite = np.isfinite(true)
    deviations = np.array([np.where(finite, plain(block_of(y, start)) - true, 0) for y in runs])
    true = np.where(finite, true, 0)
    spread = Spread.of(deviations, true)
    limits = typical_limits(rule, spread, true.shape[1], true, error, *allowance[-2:])
    return narrowed(rule, allowance, np.array([0]), limits)


def _simulated(case: Case, row: list[Any], seed: int) -> Array:
    base = Rounding(case.dtype, np.random.default_rng(seed), by_value=True)
    return case.operation.results(
        Streams(base), None, _streamed(case, row, entry(case, base, seed))
    )[0]


def _widened(x: Array, start: int) -> Array:
    return x[None, start : start + BLOCK].astype(np.float64)


def _streamed(case: Case, row: list[Any], entered: Callable[[Array], Array]) -> list[Any]:
    length = len(row[0])

    def stream(x: Any, domain: Domain) -> Any:
        if domain is Domain.SCALAR:
            return FLOATS.number(x)
        if domain is Domain.LABEL:
            return Stream(length, lambda at: np.arange(at, min(at + BLOCK, length))[None] == x)
        return Stream(length, lambda at: entered(_widened(x, at)))

    return list(map(stream, row, case.operation.domains))


def _require_fit(dtype: Dtype, x: Array, domain: Domain) -> None:
    least, most = float(x.min()), float(x.max())
    size = abs(most) if domain is Domain.LOGITS else max(most, -least)
    fits = size == 0 or 2.0**-150 <= size <= 2.0**150
    if not domain.is_unbounded:
        fits &= least >= 0 and most <= 1
    if domain is Domain.DISTRIBUTION:
        slack = dtype.budget * dtype.unit_roundoff + len(x) * dtype.accumulator_roundoff
        fits &= abs(x.sum(dtype=np.float64) - 1) <= slack
    if not fits:
        raise Unfit
