"""Every operation's references against mpmath, the symbolic results, differences and autograd,
and its error model against the derivatives of its formula.

The tolerance is the operation's own error model in float64, as in an audit. One function
serves all operations in each check.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from hypothesis import strategies as st

import reference
from spec.operations import definitions as spec
from verify.dtypes import DTYPES
from verify.grading.truth import Rule
from verify.operations import OPERATIONS
from verify.operations.case import Case
from verify.operations.operation import Domain, Operation, as_tuple
from verify.oracle.arithmetics import FLOATS
from verify.oracle.derivatives import autograd_gradient, difference_gradient
from verify.oracle.precise import MPMATH, to_floats
from verify.suite.calls import FLOAT64, Call, on_matrices, on_rows
from verify.suite.check import Check, check
from verify.suite.expect import Evidence, expect, expect_close
from verify.suite.inputs import Floats, seeds

_MILD = DTYPES["float16"]  # its problems are well conditioned
_KINDS: tuple[dict[str, Any], ...] = (
    {},
    {"ties": True},
    *({"scale": scale} for scale in (1 / 64, 6, 2.0**-30, 40, 800)),
    {"offset": 1e6},
    {"masks": True},
)
_MODERATE = 4
"""Gradients get the first four kinds of row, where differences and autograd are accurate."""


def _reference(case: Case, against: Evidence) -> Floats:
    """The reference's value, or its gradients, as a table."""
    name, parameters = case.operation.name, case.operation.parameters
    if case.upstream is None:
        results = getattr(reference, name)(*case.inputs(), **parameters)
    else:
        vjp = getattr(reference, f"{name}_vjp")
        results = vjp(case.upstream_input(), *case.inputs(), **parameters)
    shapes = tuple(map(np.shape, as_tuple(results)))
    expect(
        shapes == case.result_shapes,
        f"results of shapes {case.result_shapes}, not {shapes}",
        against,
    )
    return np.asarray(case.table(as_tuple(results)))


def _in_mpmath(case: Case) -> Floats:
    """The floor excuses errors below 1e-308, so 350 digits outlast any cancellation."""
    with mpmath.workdps(350):
        return to_floats(case.table(case.operation.results(MPMATH, *case.operands(MPMATH))))


def _rule(case: Case) -> Rule:
    return Rule(case, FLOAT64.budget)


def _expect_reference(case: Case, true: Floats, against: Evidence) -> None:
    expect_close(_reference(case, against), true, _rule(case).allowance(true).allowed, against)


def value(call: Call) -> None:
    """The reference matches the formula in mpmath, within the operation's error model."""
    case = call.case
    _expect_reference(case, _in_mpmath(case), "mpmath")


def gradient(call: Call) -> None:
    """The reference's gradient, and the one that audits take as true, match finite differences of
    the formula. The reference also matches autograd, and gives a subgradient at a kink."""
    case = call.case
    got, true = _reference(case, "differences"), _in_mpmath(case)
    allowed, lenient, *_ = _rule(case).allowance(true)
    differences, traced = (
        _differentiated(case, by) for by in (difference_gradient, autograd_gradient)
    )
    if case.operation.subgradients:
        low, high = case.operation.subgradients(_rule(case).slack, case.upstream, *case.args)
        smooth = np.isnan(low)
        for slope in (got, true, differences):
            inside = (low - lenient <= slope) & (slope <= high + lenient)
            expect(smooth | inside, "a subgradient at each kink", "differences")
        got, true, differences, traced = (
            np.where(smooth, slope, 0) for slope in (got, true, differences, traced)
        )
    for slope in (got, true):
        expect_close(slope, differences, allowed + 1e-40, "differences")
    # A norm's root has no slope at zero, so autograd gives NaN even if that branch is not taken.
    zero_row = ~case.args[0].reshape(case.count, -1).any(axis=1, keepdims=True)
    traced = np.where(zero_row & np.isnan(traced), differences, traced)
    # autograd rounds too, and like most float64 code is only accurate beside the natural scale.
    expect_close(got, traced, allowed + lenient, "autograd")


def _differentiated(case: Case, by: Callable[..., Floats]) -> Floats:
    operation = case.operation

    def in_argument(index: int) -> Floats:
        def weighted(m: Any, x: Any) -> Any:
            upstream, args = case.operands(m)
            args[index] = x
            return upstream * operation.formula(m, *args, **operation.parameters)

        return by(weighted, case.operands(FLOATS)[1][index])

    return np.asarray(case.table([in_argument(i) for i in range(operation.differentiated)]))


def symbolic(call: Call) -> None:
    """The references match the symbolic result and SymPy's derivative of it, in 60 digits."""
    definition = spec.DEFINITIONS[call.name]
    wanted = [(call._replace(upstream=None).case, [definition.value])]
    if call.upstream is not None:
        wanted.append((call.case, definition.derivatives[: call.case.operation.differentiated]))
    for case, results in wanted:
        symbols = [*definition.arguments, *definition.parameters.values(), definition.upstream]
        numbers = [*case.args, *case.operation.parameters.values(), case.upstream]
        # The worst cancellation is that of the normal equations, under 30 digits.
        point = {
            symbol: sp.Float(float(number), 60)
            for group, array in zip(symbols, numbers, strict=True)
            if array is not None
            for symbol, number in zip(
                group if group.is_Matrix else [group], np.ravel(array), strict=True
            )
            if symbol.is_Symbol
        }
        true = case.table([to_floats(result.xreplace(point).evalf(60)) for result in results])
        _expect_reference(case, true, "symbolic")


def _sensitivities(case: Case) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For each result: its size, the stated first-order sensitivity, and the derived one."""
    operation, (upstream, args) = case.operation, case.operands(FLOATS)
    results = operation.results(FLOATS, upstream, args)
    slack = 1e-100  # removes second-order terms; a natural scale may divide by it
    stated = operation.bounds(FLOATS, slack, results, upstream, args)
    if operation.domains[0] is Domain.LOGITS:
        shifted = replace(case, args=(args[0] - FLOATS.max(args[0]), *case.args[1:]))
        if np.allclose(operation.results(FLOATS, *shifted.operands(FLOATS)), results):
            case = shifted
    for result, bound, true in zip(results, stated, _differenced_sensitivities(case), strict=True):
        yield abs(result), np.broadcast_to(np.asarray(bound.sensitivity), result.shape), true


def _differenced_sensitivities(case: Case) -> Sequence[Floats]:
    """Each entry is moved by a relative 2^-20 both ways, in all rows at once if they are separate
    items. On these well-conditioned problems that gives about 9 digits."""
    upstream, args = case.operands(FLOATS)
    totals: Sequence[Any] = [0] * len(case.result_shapes)
    for array in (x for x in (upstream, *args) if np.ndim(x) and x.dtype != bool):
        for index in np.ndindex(array.shape if case.operation.problems else array.shape[1:]):
            ends = []
            for factor in (1 - 2.0**-20, 1 + 2.0**-20):
                moved = array.copy()
                moved[(..., *index)] *= factor
                w, *changed = (moved if other is array else other for other in (upstream, *args))
                ends.append(case.operation.results(FLOATS, w, changed))
            totals = [t + abs(b - a) * 2.0**19 for t, a, b in zip(totals, *ends, strict=True)]
    return totals


def _bounded_cases(
    seed: int, length: int, scale: float, rows: int, largest: float = np.inf
) -> Iterator[Case]:
    for operation in OPERATIONS.values():
        if operation.problems:
            call = on_matrices(operation, seed, _MILD, largest=largest)
        else:
            call = on_rows(operation, seed, (rows, length), scale)
        if operation.bound:
            yield call.case
        if operation.gradient_bound:
            yield call.with_upstream(seed).case


@check(
    spec.SENSITIVITIES.id,
    seed=seeds,
    length=st.integers(1, 5),
    scale=st.sampled_from([1, 1 / 64, 4]),
    tries=4,
)
def bounds_are_not_too_tight(seed: int, length: int, scale: float) -> None:
    """Each hand-written sensitivity is at least the one derived from the formula. A normwise one
    may be less by the root of the number of columns, which separates the two measures."""
    for case in _bounded_cases(seed, length, scale, rows=16):
        normwise = np.sqrt(case.args[0].shape[-1]) if case.operation.problems else 1
        for size, stated, derived in _sensitivities(case):
            # The derived one is computed in float64: allow for the loss of 10 of its 16 digits.
            covered = stated * normwise + 1e-6 * (derived + size) + 1e-12 >= derived
            expect(covered, f"the {case.check} bound of {case.operation.name} covers the derived")


@check(spec.SENSITIVITIES.id)
def bounds_are_not_too_loose() -> None:
    """With the result's size added to both, the median hand-written sensitivity is at most 4 times
    the derived one on rows of standard normal entries, and 16 times on small matrices with
    entries up to 4."""
    # Attention's bound ignores that a saturated softmax is flat, so it grows with the scores.
    for case in _bounded_cases(0, 4, 1, rows=32, largest=4):
        limit = 16 if case.operation.problems else 4
        for size, stated, derived in _sensitivities(case):
            moving = size + derived > 0
            ratio = np.median((size + stated)[moving] / (size + derived)[moving])
            what = f"the {case.check} bound of {case.operation.name}"
            expect(ratio <= limit, f"{what} is at most {limit} times the derived, not {ratio:.3g}")


def _value_call(operation: Operation, seed: int, length: int, kind: int) -> Call:
    if operation.problems:
        return on_matrices(operation, seed, FLOAT64)
    return on_rows(operation, seed, (2, length), **_KINDS[kind])


def _gradient_call(operation: Operation, seed: int, length: int, kind: int) -> Call:
    return _value_call(operation, seed, length, kind).with_upstream(seed)


def _symbolic_call(operation: Operation, seed: int) -> Call:
    shapes = [getattr(a, "shape", ()) for a in spec.DEFINITIONS[operation.name].arguments]
    if operation.problems:
        call = on_matrices(operation, seed, FLOAT64, shapes)
    else:
        call = on_rows(operation, seed, shapes[0] or (1, 1))
    return call.with_upstream(seed) if operation.differentiated else call


def _checks(operation: Operation) -> Iterator[Check]:
    id = f"operation.{operation.name}"

    def drawn(make: Callable[..., Call], kinds: int, fixed: Sequence[Call] = ()) -> dict[str, Any]:
        """Every kind of row is tried once, whatever Hypothesis then draws."""
        each = [make(operation, kind, 3, kind) for kind in range(kinds)]
        parts = st.just(operation), seeds, st.integers(1, 5), st.integers(0, kinds - 1)
        return {"call": st.builds(make, *parts), "examples": [{"call": c} for c in (*each, *fixed)]}

    edges = [Call(operation.name, inputs) for inputs in operation.edge_cases]
    yield check(id, tries=5, **drawn(_value_call, len(_KINDS), edges))(value)
    if operation.differentiated:
        first, *others = (call := _gradient_call(operation, 0, 2, 0)).inputs
        zeros = [call._replace(inputs=(0 * first, *others))] * operation.domains[0].is_unbounded
        yield check(id, tries=3, **drawn(_gradient_call, _MODERATE, zeros))(gradient)
    yield check(id, tries=2, call=st.builds(_symbolic_call, st.just(operation), seeds))(symbolic)


CHECKS = tuple(each for operation in OPERATIONS.values() for each in _checks(operation))
