"""The typical-error tests across rows: an error that one row may have, not all rows may have."""

from dataclasses import replace

import numpy as np

from verify.dtypes import Array
from verify.grading.grader import Grader
from verify.grading.judgments import Judgment
from verify.grading.simulation import deviations_of, drift
from verify.judging.typical import Spread, bias
from verify.operations.case import Case
from verify.operations.operation import Layout

_RUNS = 16


def pooled(grader: Grader, case: Case, got: Array) -> Judgment | None:
    """If the rows fail together, the one furthest off, with the limit that the others leave it.

    Each row's bias is one entry of a tensor. Half of what a row is surely allowed comes on top,
    for the constants that every row shares, such as a rounded 1 / n.
    """
    seen, rule = grader(replace(case, simulated="never"), got), grader.rule(case)
    with np.errstate(all="ignore"):
        allowance = rule.allowance(seen.expected)
        truth = np.where(np.abs(seen.expected) < case.dtype.largest / 2, seen.expected, 0)
        error = np.where(truth != 0, np.copysign(seen.error, got - truth), 0)
        sure = allowance.sure / 2 + drift(case) * allowance.summing
        if case.operation.layout is Layout.REDUCTION:  # a row's bias comes from its large entries
            sure = sure + allowance.leeway
        biases, least = (bias(table, truth).T for table in (error, np.copysign(sure, truth)))
        if not (np.abs(biases) > least).any():
            return None
        runs = bias(deviations_of(case, _RUNS), truth).swapaxes(1, 2)
        ones = np.ones(biases.shape)
        spread = Spread.of(runs, ones).scaled(rule.budget / case.dtype.budget)
        excess = np.nan_to_num(np.abs(biases) / spread.limit(biases, ones, least))[0]
    if not np.isfinite(runs).all() or excess.max() <= 1:
        return None
    row = seen.take(np.array([excess.argmax()]))
    allowed = np.full(row.error.shape, row.error.max() / excess.max())
    return replace(row, allowed=allowed, excess=excess.max(keepdims=True))
