"""What is known about a finding, and the experiments on the subject that can add to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from spec.arithmetic import Array
from verify.case import Case
from verify.judging.extent import Extent
from verify.judging.grading import Judgment, Symptom
from verify.operation import Domain

Change = Callable[[Array], Array]


class Diagnosis(NamedTuple):
    """With no `remedy`, the operation's own applies. An empty one means that none does."""

    cause: str
    remedy: str | None = None


def failed(judgment: Judgment) -> Array:
    """For each item, whether more than relative accuracy is lost."""
    return judgment.symptom >= Symptom.INVARIANT


@dataclass(frozen=True)
class Evidence:
    """`smallest` and `worst` hold one item each.

    `extent` covers the items that showed this fault, and `failing` those that failed in any way.
    `ask` calls the subject and judges it, or gives None where that cannot be done. Experiments
    keep to shapes that the subject has seen, since JAX compiles anew for each.
    """

    smallest: Judgment
    worst: Judgment
    extent: Extent
    tried: Extent
    failing: Extent
    ask: Callable[[Case], Judgment | None]
    right_when_alone: bool = False
    result_dtype: str | None = None

    @property
    def case(self) -> Case:
        return self.smallest.case

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.smallest.symptom[0])

    @property
    def is_finite(self) -> bool:
        return self.symptom not in (Symptom.NAN, Symptom.INFINITY, Symptom.NAN_AT_INFINITE_SLOPE)

    @property
    def x(self) -> Array:
        """The unmasked entries of the first argument."""
        first = self.case.args[0][0]
        return first[first > -self.case.dtype.largest]

    def changed(self, change: Change, case: Case | None = None) -> Case:
        """The smallest example, or `case`, changed in each argument of the first one's domain."""
        case = case or self.case
        first = case.operation.domains[0]
        return case.mapped(lambda a, domain: case.dtype.round(change(a)) if domain is first else a)

    def is_right(self, case: Case) -> bool:
        """Neither this nor `is_wrong` holds if the subject cannot be asked."""
        seen = self.ask(case)
        return seen is not None and not failed(seen).any()

    def is_wrong(self, case: Case) -> bool:
        seen = self.ask(case)
        return seen is not None and bool(failed(seen).any())

    @cached_property
    def ordinary(self) -> Judgment | None:
        """The subject on small, random, well-conditioned inputs of size about 1."""
        case, rng = self.case, np.random.default_rng(0)
        operation = case.operation
        if operation.problems:
            easy = islice(operation.problems.generate(rng, case.dtype), 3)
            posed = (Case.from_inputs(operation, case.dtype, args) for args in easy)
            plain = next((problem for problem in posed if problem.size >= 4), None)
            if plain is None:
                return None
            shape = (1, *plain.value_shape)
        else:
            batch, length = ((5,), 4) if operation.acts_on_rows else ((2, 3, 4), 1)
            args = tuple(
                old if domain is Domain.SCALAR else _plain(rng, domain, (prod(batch), length))
                for old, domain in zip(case.args, operation.domains, strict=True)
            )
            plain = Case(operation, case.dtype, args, batch)
            shape = (plain.count, prod(plain.value_shape) // plain.count)
        if case.upstream is not None:
            upstream = rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)
            plain = replace(plain, upstream=case.dtype.round(upstream))
        return self.ask(plain.mapped(lambda a, _: case.dtype.round(a)))

    @property
    def ordinary_error(self) -> float:
        """The largest error on ordinary inputs beside the largest result; 0 if few of them fail."""
        seen = self.ordinary
        if seen is None or failed(seen).mean() < 0.3:
            return 0.0
        return float(seen.error.max() / np.abs(seen.expected).max())


def _plain(rng: np.random.Generator, domain: Domain, shape: tuple[int, int]) -> Array:
    if domain is Domain.LABEL:
        return np.arange(shape[0])[:, None] % shape[1] == np.arange(shape[1])
    if domain is Domain.DISTRIBUTION:
        return rng.dirichlet(np.full(shape[1], 3.0), shape[0])
    return rng.uniform(0.1, 0.9, shape) if domain is Domain.UNIT else rng.normal(0, 1.5, shape)
