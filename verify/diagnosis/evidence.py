"""What is known about a finding, and the experiments on the subject that can add to it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from hashlib import blake2b

import numpy as np

from verify.diagnosis import probes
from verify.dtypes import Array
from verify.grading.extent import Extent
from verify.grading.judgments import Judgment
from verify.grading.ledger import Observation
from verify.judging.judge import Symptom
from verify.operations.case import Case

CONTRAST = 4
"""A right result counts against a wrong one only if its error is this many times smaller, in
units of the allowed error. Otherwise the two may just lie on either side of the limit."""


class Role(IntEnum):
    """What an explanation says. A cause gives them in this order."""

    MECHANISM = 0  # a model that gives the same wrong numbers
    PLACE = 1  # where the subject is wrong, and where it is right
    HINT = 2  # what the wrong numbers look like, which a mechanism makes needless
    CHANGE = 3  # a change that makes the smallest example right: a clause after "when"


@dataclass(frozen=True, eq=False)
class Explanation:
    """A hypothesis that held. `trials` are the judged calls that bear its statement out."""

    role: Role
    statement: str
    trials: tuple[Judgment, ...]
    remedy: str | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    """`smallest` and `worst` are the finding's examples, each within the call that showed it.

    `searched` are the calls in which they were first seen. `tried` covers all the items of the
    search, and `faulty` those that were wrong. `experiment`, if there is a subject, calls it and
    judges the items that may be tried. Nothing here changes, and every probe is seeded, so no
    hypothesis can affect another.
    """

    smallest: Observation
    worst: Observation
    searched: tuple[Judgment, ...] = ()
    tried: Extent = field(default_factory=Extent)
    faulty: Extent = field(default_factory=Extent)
    experiment: Callable[[Case], Judgment | None] | None = None
    result_dtype: str | None = None
    _answers: dict[bytes, Judgment | None] = field(default_factory=dict, init=False)

    @cached_property
    def example(self) -> Judgment:
        """The smallest example's one item."""
        return self.smallest.alone

    @property
    def case(self) -> Case:
        return self.example.case

    @property
    def is_failure(self) -> bool:
        return bool(self.example.symptom[0] >= Symptom.INVARIANT)

    def wrong(self, trial: Judgment) -> Array:
        """For each item, whether it is wrong. Beside a failure, a mere warning counts as right."""
        return trial.symptom >= (Symptom.INVARIANT if self.is_failure else 1)

    def ask(self, case: Case) -> Judgment | None:
        """The experiment, made once however many hypotheses want it."""
        if self.experiment is None:
            return None
        call = (case.batch, [*map(np.shape, case.args)])
        key = blake2b(repr(call).encode())
        for array in (*case.args, 0 if case.upstream is None else case.upstream):
            key.update(np.asarray(array).tobytes())
        if key.digest() not in self._answers:
            self._answers[key.digest()] = self.experiment(case)
        return self._answers[key.digest()]

    def trial(self, case: Case) -> Judgment | None:
        """The subject on the whole of this case, or None."""
        seen = self.ask(case)
        return seen if seen is not None and seen.case.count == case.count else None

    def cured(self, case: Case, item: int = 0) -> Judgment | None:
        """The trial of this variant of the example, if it is clearly right."""
        seen = self.trial(case)
        if seen is None or self.wrong(seen)[item]:
            return None
        is_clear = seen.excess[item] <= max(1, self.smallest.excess / CONTRAST)
        return seen if is_clear and self.smallest.excess >= 2 else None

    @cached_property
    def again(self) -> Judgment | None:
        """The example's call made once more, if it is still wrong. Contrasts mean nothing else."""
        seen = self.trial(self.smallest.judgment.case)
        return seen if seen is not None and self.wrong(seen)[self.smallest.item] else None

    @cached_property
    def isolated(self) -> Judgment | None:
        """The example by itself, if that is wrong too: a fault of its own values."""
        seen = self.again and self.trial(self.case)
        return seen if seen is not None and self.wrong(seen)[0] else None

    @cached_property
    def ordinary(self) -> Judgment | None:
        """The subject on a few random, well-conditioned inputs of size about 1."""
        cases = probes.ordinary(self.case) if self.experiment else ()
        return next(filter(None, map(self.ask, cases)), None)

    @property
    def is_wrong_when_ordinary(self) -> bool:
        return self.ordinary is not None and bool(self.wrong(self.ordinary).mean() >= 0.3)

    @cached_property
    def varied(self) -> tuple[Judgment, ...]:
        """The subject on inputs of many sizes, offsets and shapes, which tell models apart."""
        cases = probes.varied(self.case) if self.experiment else ()
        return tuple(filter(None, [self.ordinary, *map(self.ask, cases)]))


def listed(words: Iterable[object], conjunction: str = "and", most: int = 6) -> str:
    """As in "1, 2 and 3", or "1, 2, 3 and 9 more"."""
    texts = [f"{word:,}" if isinstance(word, int) else str(word) for word in words]
    if len(texts) > most:
        texts[most - 1 :] = [f"{len(texts) - most + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def always(got: Array) -> str:
    """A sentence to add if these wrong results are all the same number."""
    values = np.unique(got)
    if got.size < 4 or values.size > 1:
        return ""
    return (
        f" Each wrong result is {'NaN' if np.isnan(values[0]) else format(values[0] + 0, '.7g')}."
    )
