"""Turns a ledger into findings, each confirmed with Arb."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from verify.diagnosis.evidence import Evidence
from verify.diagnosis.hypotheses import diagnose
from verify.findings import Example, Finding, Section, worst_of
from verify.grading.extent import clean_regions
from verify.grading.judgments import Judgment, broken_invariants
from verify.grading.ledger import Ledger, Observation
from verify.judging.judge import KINDS, SUMMARIES, Symptom
from verify.operations.case import Case


class Investigator:
    """What can be learned about an observation. This one has no subject to call again."""

    experiment: Callable[[Case], Judgment | None] | None = None
    """Judges the subject on those items that are in its contract and the working range."""

    def __init__(self, result_dtype: str | None = None) -> None:
        self.result_dtype = result_dtype

    def reduced(self, observation: Observation, kind: int, *, keep_excess: bool) -> Observation:
        return Observation(observation.alone, 0, observation.origin)

    def reproducer(self, case: Case) -> str | None:
        return None


def conclude(
    ledger: Ledger,
    dtype: str,
    check: str,
    investigator: Investigator | None = None,
    others: Sequence[Finding] = (),
) -> Section:
    """`others` are the findings that are not about the numbers returned."""
    investigator = investigator or Investigator()
    kinds = sorted(ledger.faults, reverse=True)
    # Nothing follows from a contrast between two calls if the same call gives different answers.
    is_steady = all(other.kind != "nondeterministic" for other in others)
    findings = [*others, *(_finding(ledger, kind, investigator, is_steady) for kind in kinds)]
    findings.sort(key=lambda f: (f.verdict != "fail", f.kind == KINDS[-1][0]))
    status = worst_of(finding.verdict for finding in findings)
    regions: list[str] = []
    if status != "pass" and ledger.bad[status].count and ledger.tried.count and not others:
        example = next(iter(ledger.faults.values())).picks["smallest"][1].judgment.case
        on_rows, word = example.operation.acts_on_rows, "failure" if status == "fail" else "warning"
        places = clean_regions(ledger.bad[status], ledger.tried, on_rows=on_rows)
        regions = [f"no {word} seen {place}" for place in places]
    elif [finding.kind for finding in findings] == [KINDS[-1][0]] and ledger.tried.count:
        regions = ["no warning seen in the working range"]
    excess = ledger.largest_excess if ledger.tried.count else None
    section = Section(
        dtype, check, status, 0, excess, (*regions,), (), (*findings,), ledger.samples
    )
    return ledger.count.completed(section)


def _finding(ledger: Ledger, kind: int, investigator: Investigator, is_steady: bool) -> Finding:
    group, (name, verdict) = ledger.faults[kind], KINDS[kind]
    first, furthest = (group.picks[role][1] for role in ("smallest", "worst"))
    smallest = worst = _confirmed(ledger, investigator.reduced(first, kind, keep_excess=False))
    if furthest.excess > 2 * smallest.excess:
        worst = _confirmed(ledger, investigator.reduced(furthest, kind, keep_excess=True))
    case, alone = smallest.judgment.case, smallest.alone
    symptom = Symptom(alone.symptom[0])
    evidence = Evidence(
        smallest,
        worst,
        (first.judgment, furthest.judgment),
        replace(ledger.tried),
        replace(ledger.bad["fail" if symptom >= Symptom.INVARIANT else "warn"]),
        investigator.experiment if is_steady else None,
        investigator.result_dtype,
    )
    cause, remedy = diagnose(evidence)
    if symptom is Symptom.INVARIANT:
        broken = broken_invariants(ledger.grader.rule(alone.case), alone.got)
        what = f"breaks the invariant that {next(text for text, b in broken.items() if b[0])}"
    else:
        what = SUMMARIES[symptom]
    where = "Outside the working range, the" if kind == len(KINDS) - 1 else "The"
    example = example_of(smallest, investigator)
    return finding(
        case,
        example,
        example if worst is smallest else example_of(worst, investigator),
        verdict=verdict,
        kind=name,
        summary=f"{where} {'result' if case.upstream is None else 'gradient'} {what}.",
        count=group.extent.count,
        cause=cause,
        remedy=remedy,
    )


def finding(case: Case, smallest: Example, worst: Example, **details: Any) -> Finding:
    return Finding(
        **vars(smallest),
        operation=case.operation.name,
        check=case.check,
        dtype=case.dtype.name,
        arguments=tuple(case.operation.arguments),
        worst=worst,
        **details,
    )


def _confirmed(ledger: Ledger, observation: Observation) -> Observation:
    exact = ledger.grader.confirm(observation.alone)
    return replace(observation, judgment=observation.judgment.updated([observation.item], exact))


def example_of(observation: Observation, investigator: Investigator) -> Example:
    judgment, item = observation.judgment, observation.item
    case = judgment.case
    with np.errstate(all="ignore"):
        ratios = judgment.error[item] / judgment.allowed[item]
    column, start = int(np.argmax(ratios)), 0
    for which, shape in enumerate(case.result_shapes):  # noqa: B007
        width = prod(shape) // case.count
        if column < start + width:
            break
        start += width
    tables = (judgment.got, judgment.expected, judgment.allowed)
    got, expected, allowed = (table[:, start : start + width].reshape(shape) for table in tables)
    return Example(
        case.inputs(),
        case.upstream_input(),
        got,
        expected,
        allowed,
        argument=None if case.upstream is None else list(case.operation.arguments)[which],
        index=tuple(map(int, np.unravel_index(item * width + column - start, shape))),
        excess=float(ratios[column]),
        reproducer=investigator.reproducer(case),
        origin=observation.origin,
    )
