"""Limits for a case from simulated rounding: its formula run with each step disturbed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from verify.dtypes import Array
from verify.grading.truth import Allowance, Rule
from verify.judging.power import COARSE, resolution
from verify.judging.typical import Limits, Spread, rms
from verify.operations.case import Case
from verify.oracle.arb import ARB, estimated
from verify.oracle.arithmetics import FLOATS, Floats
from verify.oracle.rounding import Rounded, Rounding, plain

FIRST_LOOK, SECOND_LOOK = (8, 1), (24, 2)
"""Runs, and the gain of their roundings. What the first look rejects gets the second, whose larger
roundings are scaled down afterward: they make common what is rare, such as a change of winner."""
_BLOCK = 2**16
"""Results simulated at once, which bounds the memory."""
_LONGEST_IN_ARB = 1024
_UNBOUNDED = 2.0**1020


def tightened(rule: Rule, allowance: Allowance, truth: Array, error: Array) -> Limits:
    """The limits with the typical-error tests applied. `error` is signed.

    An error within the `sure` part passes those tests, so most right results cost no simulation.
    """
    case, bounded = rule.case, rule.case.is_bounded
    if not case.terms_summed or (bounded and case.dtype.bits == 64):
        return allowance.limits  # the bound is tight there
    if bounded and case.simulated == "never":
        return allowance.limits
    truth = np.where(np.isfinite(truth), truth, 0)
    # With no bound, the sure part stands as the limit, which a pass should clear by far.
    wanted = (np.abs(error) > allowance.sure / (1 if bounded else 2)).any(axis=1)
    if bounded:
        wanted &= ~(np.abs(error) > allowance.lenient).any(axis=1)
    if case.is_users_data:
        enough = COARSE[case.dtype.bits] * bounded if case.simulated == "for resolution" else 1
        wanted |= resolution(truth, allowance.lenient) > enough
    items = np.flatnonzero(wanted & np.isfinite(error).all(axis=1))
    if not items.size:
        return allowance.limits
    limits = []
    for block in np.array_split(items, min(len(items), -(-len(items) * error.shape[1] // _BLOCK))):
        part, sure = case.take(block), allowance.sure[block]
        if bounded and case.operation.acts_on_rows:
            sure = sure + drift(part) * allowance.summing[block]
        tables = truth[block], error[block], sure, allowance.leeway[block]
        limits.append(_limits(replace(rule, case=part), *tables))
    return narrowed(case, allowance.limits, items, np.concatenate(limits, axis=1))


def drift(case: Case) -> Array:
    """How far each row's running mean strays from its mean: about 1 for a ramp, and 0 for noise.

    The roundings of a running mean that drifts, as in Welford's variance, all go one way. So this
    share of the worst case of summing is allowed as it stands.
    """
    x = np.where(case.masks(case.args[0], case.operation.domains[0]), 0, case.args[0])
    d = x - x.mean(axis=1, keepdims=True)
    running = np.cumsum(d, axis=1) / np.arange(1, case.length + 1)
    share: Array = np.abs(running).sum(axis=1) / np.abs(d).sum(axis=1)
    # Noise alone gives about 2 / √n.
    share = np.maximum(np.nan_to_num(share, posinf=0) - 8 / case.length**0.5, 0)
    return np.asarray(share[:, None])


def narrowed(case: Case, bound: Limits, items: Any, typical: Iterable[Array]) -> Limits:
    """A result must be within both the bound, if there is one, and the typical limits."""
    limits = Limits(*map(np.array, bound))
    for table, limit in zip(limits, typical, strict=True):
        table[items] = np.fmin(table[items] if case.is_bounded else _UNBOUNDED, limit)
    return limits


def _limits(rule: Rule, truth: Array, error: Array, sure: Array, leeway: Array) -> Array:
    case, found = rule.case, np.empty((3, *truth.shape))

    def test(items: Any, columns: slice, row: int, spread: Spread) -> None:
        true, off, least, extra = (t[items, columns] for t in (truth, error, sure, leeway))
        spread = spread.scaled(rule.budget / case.dtype.budget)
        found[:, items, columns] = spread.limits(case.dtype, true, off, least, extra, row)

    first = list(_spreads(case, truth, sure, *FIRST_LOOK))
    for result in first:
        test(slice(None), *result)
    if (again := np.flatnonzero((np.abs(error) > found[0]).any(axis=1))).size:
        second = _spreads(case.take(again), truth[again], sure[again], *SECOND_LOOK)
        for (columns, row, earlier), (*_, spread) in zip(first, second, strict=True):
            test(again, columns, row, spread.covering(Spread(*(x[again] for x in earlier))))
    return found


def _spreads(
    case: Case, truth: Array, sure: Array, runs: int, gain: float
) -> Iterator[tuple[slice, int, Spread]]:
    """For each result: its columns, the length of its rows, and its spread, which is infinite
    where it could not be measured."""
    exact = case.table(_results(case, FLOATS))
    deviations = deviations_of(case, runs, gain)
    # Where float64 itself overflows or underflows, its runs say nothing.
    lost = (np.isinf(exact) & (truth != 0)) | ~(
        np.abs(np.nan_to_num(exact, posinf=0, neginf=0) - truth) <= sure + 8 * rms(deviations, 0)[0]
    )
    items = np.flatnonzero(lost.any(axis=1))
    if items.size and not case.is_bounded and case.length <= _LONGEST_IN_ARB:
        deviations[:, items] = estimated(partial(deviations_of, case.take(items), runs, gain, ARB))
        lost[items] = False
    lost |= ~np.isfinite(deviations).all(axis=0)
    deviations = np.where(lost, 0, deviations / gain)
    start = 0
    for shape in case.result_shapes:
        width = prod(shape) // (1 if case.operation.problems else case.count)
        columns, start = slice(start, start + width), start + width
        spread = Spread.of(deviations[..., columns], truth[:, columns])
        unknown = lost[:, columns]
        yield (
            columns,
            shape[-1] if case.operation.problems and shape else width,
            spread._replace(
                entries=np.where(unknown, np.inf, spread.entries),
                bias=np.where(unknown.any(axis=1, keepdims=True), np.inf, spread.bias),
            ),
        )


def deviations_of(case: Case, runs: int, gain: float = 1, base: Floats = FLOATS) -> Array:
    """How far each run moves each result. One that is infinite, as a mask's, does not move."""
    exact = case.table(_results(case, base))
    found = np.array([_run(case, base, seed, gain) - exact for seed in range(runs)])
    return np.where(np.isinf(exact), 0, found) if base is FLOATS else found


def _run(case: Case, base: Floats, seed: int, gain: float) -> Array:
    rng = np.random.default_rng([seed, int(gain)])
    m = Rounding(case.dtype, rng, gain=gain, by_value=not case.operation.problems, base=base)
    return case.table([plain(result) for result in _results(case, m, entry(case, m, seed))])


def entry(case: Case, m: Rounding, seed: int) -> Callable[[Array], Rounded]:
    """How an argument enters a run. It is disturbed unless a bound's sensitivity allows for that,
    and only in every other run, since it can change which entry wins."""
    if seed % 2 or (case.is_bounded and not case.operation.is_solver):
        return partial(Rounded, m)
    return partial(m.given, normwise=case.operation.is_solver)


def _results(case: Case, m: Floats, entered: Callable[[Array], Any] = plain) -> tuple[Any, ...]:
    upstream, args = case.operands(m)
    pairs = zip(args, case.operation.domains, strict=True)
    args = [entered(x) if domain.is_float_array else x for x, domain in pairs]
    try:
        return case.operation.results(m, None if upstream is None else entered(upstream), args)
    except np.linalg.LinAlgError:
        return tuple(np.full(shape, np.nan) for shape in case.result_shapes)
