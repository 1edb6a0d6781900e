"""The shapes on which a subject was really judged."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from verify.dtypes import Array
from verify.findings import Section
from verify.operations.case import Case


class Coverage:
    is_stopped = False

    def __init__(self) -> None:
        self._shapes: dict[str, set[tuple[int, ...]]] = {}
        self._on_rows = False

    def see(self, case: Case, got: Array) -> None:
        operation = case.operation
        self._on_rows = operation.acts_on_rows
        named = list(zip(operation.arguments, case.inputs(), strict=True))
        for name, value in named if operation.problems else named[:1]:
            if np.ndim(value) > 1 or not operation.problems or name == named[0][0]:
                self._shapes.setdefault(name, set()).add(np.shape(value))

    def amend(self, section: Section) -> Section:
        return replace(section, tried=(*section.tried, *self._statements()))

    def _statements(self) -> Iterator[str]:
        for name, shapes in self._shapes.items():
            if not self._on_rows:
                ordered = sorted(shapes, key=lambda shape: (len(shape), shape))
                yield f"{name} of shape {', '.join(map(_shape, ordered))}"
                continue
            tallest = max(shapes, key=lambda shape: (np.prod(shape[:-1]), shape))
            widths = {shape[-1] for shape in shapes}
            yield f"width{'s' * (len(widths) > 1)} {_runs(widths)}"
            yield f"rank {_runs(map(len, shapes))}"
            yield f"most rows in shape {_shape(tallest)}"


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "()"


def _runs(numbers: Iterable[int]) -> str:
    """Only a run with no gap is shortened: "1 to 4, 8"."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += run if len(run) < 3 else [f"{run[0]} to {run[-1]}"]
    return ", ".join(parts)
