"""Hypothesis strategies for your own tests: the arguments of any operation."""

from functools import cache
from typing import Any

import numpy as np
from hypothesis import strategies as st

from verify.dtypes import dtype_named
from verify.errors import UsageError
from verify.operations import operation_named
from verify.operations.case import Case
from verify.operations.contract import Contract
from verify.operations.operation import Domain, Operation
from verify.search.cases import cases

__all__ = ["inputs"]

_SEEDS = 8


def inputs(
    operation: str | Operation,
    dtype: Any = "float32",
    *,
    range: tuple[float, float] | None = None,
    max_length: int = 64,
    masks: bool = True,
    whole_dtype: bool = False,
) -> st.SearchStrategy[tuple[Any, ...]]:
    """Tuples of valid arguments, as NumPy arrays of the dtype, in the working range.

    They are small batches of the audit's own hard inputs, in which Hypothesis may replace a few
    entries. `whole_dtype` adds inputs outside the working range; the other keywords are `audit`'s.
    """
    described, precision = operation_named(operation), dtype_named(dtype)
    contract = Contract(range, max_length, masks)

    def is_wanted(case: Case) -> bool:
        valid = case.judgeable & contract.admits(case)
        return bool((valid & (whole_dtype | case.in_working_range)).all())

    @cache
    def pool(seed: int) -> list[Case]:
        found = cases(described, precision, "value", contract, seed, thin=True)
        return sorted(filter(is_wanted, found), key=lambda case: case.length)

    if not pool(0):
        raise UsageError(f"No input of {described.name} keeps to these limits.")
    low, high = np.clip(contract.range or (-np.inf, np.inf), *np.multiply([-1, 1], 2.0**40))
    entries = st.floats(low, high).map(precision.round)

    @st.composite
    def arguments(draw: st.DrawFn) -> tuple[Any, ...]:
        found = pool(draw(st.integers(0, _SEEDS - 1))) or pool(0)
        case = found[draw(st.integers(0, len(found) - 1))]
        most = 1 if described.problems else 4
        case = case.take(draw(st.lists(st.integers(0, case.count - 1), min_size=1, max_size=most)))

        def edited(array: Any, domain: Domain) -> Any:
            array, places = array.copy(), st.integers(0, array.size - 1)
            if domain.is_unbounded:
                for place, value in draw(st.lists(st.tuples(places, entries), max_size=3)):
                    array.flat[place] = value
            return array

        changed = case.mapped(edited)
        values = zip(
            (changed if is_wanted(changed) else case).inputs(), described.domains, strict=True
        )
        return tuple(x.astype(precision.numpy) if d.is_float_array else x for x, d in values)

    return arguments()
