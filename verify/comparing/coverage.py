"""What a comparison in one dtype has tried, and what that showed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from verify.comparing.calls import Call
from verify.comparing.explaining import listing, sized
from verify.comparing.results import Mismatch
from verify.comparing.trials import Trial
from verify.comparing.variants import Variant
from verify.dtypes import DTYPES, Dtype
from verify.findings import Section, worst_of
from verify.judging.power import Count

_GROUPS = {
    "values": "changes to the values of {}",
    "indices": "changes to the indices, masks or unread entries of {}",
    "scalars": "other values of {}",
    "layouts": "layouts of {}",
    "shapes": "other ranks or broadcasts",
    "gradients": "choices of what to differentiate",
}
_MOST_REFUSALS = 4


def check_of(label: str) -> str:
    return "gradient" if label.startswith("gradient") else "value"


class Coverage:
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.findings: list[Mismatch] = []
        self.notes: list[str] = []
        self._counts: dict[str, Count] = {}
        self._largest: dict[str, float] = {}
        self._sizes: dict[str, set[int]] = {}
        self._changes: dict[str, Counter[str]] = {}
        self._refusals: dict[str, list[str]] = {}
        self._calls = Counter[str]()

    def add(
        self, trial: Trial, variant: Variant | None = None, example: Call | None = None
    ) -> None:
        for label, (got, dtype) in trial.got.items():
            self._count(trial, label, got, dtype if dtype and dtype.bits > 8 else DTYPES["float64"])
        if not variant or not example:
            self._calls["example"] += 1
            return
        if trial.refusal:
            odd = [sized(d, example, n) for d, n in variant.sizes.items() if n != d.size]
            told = listing([*map(str, variant.changes)] or odd[-1:]) or "a repeated call"
            reason = trial.refusal.text.removeprefix("It raised ").partition("\n")[0]
            self._refusals.setdefault(reason.partition(":")[0], [reason]).append(told)
            return
        self._calls["history" if variant.history else "varied"] += 1
        for dimension in variant.sizes:
            named = sized(dimension, example, "{}") + " alone" * dimension.is_split
            self._sizes.setdefault(named, {dimension.size}).add(variant.size(dimension))
        for change in variant.changes if len(variant.changes) == 1 else ():
            self._changes.setdefault(_GROUPS[change.group], Counter())[change.name] += 1

    def _count(self, trial: Trial, label: str, got: np.ndarray, dtype: Dtype) -> None:
        truth, judged = trial.truth[label], trial.judged.get(label)
        if not truth.size:
            return
        if judged:
            error, allowed = judged.assessment.error, judged.assessment.limits.lenient
            finest, is_wrong = judged.resolution, judged.excess > 1
            self._largest[label] = max(
                self._largest.get(label, 0), judged.excess if judged.excess <= 1 else 0
            )
        else:  # it was within a few roundings
            error = allowed = np.zeros_like(truth)
            finest, is_wrong = np.inf, False
        truth, error, allowed = (x.reshape(1, -1) for x in (truth, error, allowed))
        count = self._counts.setdefault(label, Count())
        count.add(dtype, truth, error, allowed, np.array([finest]), np.array([is_wrong]))

    def _tried(self) -> Iterator[str]:
        examples = self._calls["example"]
        yield "the example" if examples == 1 else f"{examples} examples"
        for named, sizes in self._sizes.items():
            if len(sizes) > 1:
                yield named.replace(" has ", " with ").replace(
                    "{}", f"{min(sizes):,} to {max(sizes):,}"
                )
        for group, names in self._changes.items():
            whose = listing([*names]) if len(names) < 7 else f"{len(names)} arguments"
            yield f"{names.total()} {group.format(whose)}"
        if self._calls["history"]:
            yield "repeated and interleaved calls"
        if self._calls.total() > examples:
            yield f"{self._calls.total()} calls in all"

    def refusals(self) -> Iterator[str]:
        for reason, *told in list(self._refusals.values())[:_MOST_REFUSALS]:
            first = "; ".join(list(dict.fromkeys(told))[:3])
            calls = f"{len(told)} call{'s' * (len(told) > 1)}"
            yield f"The kernel refused {calls} in {self.dtype}, as when {first}: {reason}"

    def sections(self) -> Iterator[Section]:
        checks = ["value", *map(check_of, self._counts), *(f.check for f in self.findings)]
        for check in dict.fromkeys(checks):
            counts = {k: count for k, count in self._counts.items() if check_of(k) == check}
            findings = tuple(finding for finding in self.findings if finding.check == check)
            telling = {k: count for k, count in counts.items() if not count.objection}
            finest = [count.resolution for count in telling.values() if count.resolution < 1]
            section = Section(
                self.dtype,
                check,
                worst_of(finding.verdict for finding in findings),
                sum(count.judged for count in telling.values()),
                max((self._largest.get(label, 0) for label in counts), default=None),
                findings=findings,
                tried=tuple(self._tried()),
                resolution=max(finest, default=None),
            )
            if section.status != "fail":
                notes = (
                    f"{k} was not judged. {c.objection}" for k, c in counts.items() if c.objection
                )
                section = replace(section, notes=tuple(notes))
            yield section if section.judged or findings else replace(section, status="not-run")
