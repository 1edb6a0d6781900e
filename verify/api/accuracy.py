"""`assert_accurate`."""

import warnings
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from verify.auditing.accuracy import judge_result
from verify.errors import UsageError
from verify.operations import operation_named
from verify.operations.operation import Operation
from verify.reports.audit import Report
from verify.system.underflow import with_gradual_underflow


@with_gradual_underflow
def assert_accurate(
    operation: str | Operation,
    inputs: Sequence[Any],
    result: Any,
    *,
    dtype: Any = None,
    params: Mapping[str, float] | None = None,
    budget: float | None = None,
    strict: bool = False,
) -> Report:
    """Assert that `result` is `operation` of `inputs`, by the verdict rule.

    `inputs` lists the arguments: arrays, tensors or lists. The precision asked for is that of
    the narrowest floating input, or of the result if the inputs are lists; `dtype` overrides it.
    Raises AssertionError with the report on a failure (or a warning, if `strict`), and
    `UsageError` if nothing could be judged.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    operation = operation_named(operation).with_parameters(params or {})
    report = Report(**vars(judge_result(operation, inputs, result, dtype, budget, strict)))
    if not report.conforms:
        raise AssertionError(str(report))
    (section,) = report.sections
    if not section.judged:
        if section.notes:
            _discard_example()
        why = section.notes or [f"No input is in the domain of {operation.name}."]
        raise UsageError(f"Nothing was judged. {why[0]}")
    if prod(np.shape(result)) > 2 * section.judged:  # a pass prints nothing, so notes are lost
        warnings.warn(report.notes[0], stacklevel=3)
    return report


def _discard_example() -> None:
    """A Hypothesis test goes on to its next example, and fails if none can be judged."""
    import hypothesis  # slow to import

    if hypothesis.currently_in_test_context():
        hypothesis.reject()
