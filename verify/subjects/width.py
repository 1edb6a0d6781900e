"""Finds the one width that a layer such as `RMSNorm(96)` accepts."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from verify.findings import FATAL
from verify.operations.case import Case
from verify.subjects.subject import Subject

_WIDEST = 2**17
_MOST_CANDIDATES = 16


def fixed_width(subject: Subject, probe: Case) -> int | None:
    """None if the subject takes several widths, or if none could be found.

    The sizes that it holds and the numbers in its complaint are only candidates. A width counts
    if it is accepted with any number of rows, while those around it are all refused.
    """

    def accepts(rows: int, width: int) -> bool:
        return not subject.hung and subject(_reshaped(probe, rows, width)).got is not None

    error = None if subject.died_on_probe else subject(probe).error
    if subject.died_on_probe or (error and error.kind in FATAL):
        subject.recover()
        return None
    candidates = subject.sizes()
    if error and error.kind in ("exception", "wrong-shape"):
        candidates += map(int, re.findall(r"\b\d{1,6}\b", error.message[:1000]))
    else:
        candidates = [n for n in candidates if n == probe.length]
    few = min(2, probe.count)
    for width in [n for n in dict.fromkeys(candidates) if 1 < n <= _WIDEST][:_MOST_CANDIDATES]:
        # A row of 1 may broadcast, so it tells nothing.
        others = {width - 1, width + 1, width // 2, width * 2} - {1}
        is_square = width == few == probe.count  # a missing keepdims goes unseen then
        if not is_square and accepts(few, width) and accepts(probe.count, width):
            return None if any(accepts(few, other) for other in sorted(others)) else width
    return None


def _reshaped(probe: Case, rows: int, width: int) -> Case:
    def cut(table: Any) -> Any:
        if isinstance(table, float):
            return table
        return table[:rows, np.arange(width) % table.shape[1]]

    return replace(probe, args=tuple(map(cut, probe.args)), batch=(rows,))
