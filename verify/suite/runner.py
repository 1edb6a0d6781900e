"""Runs derivations and checks, and gives each claim the status that it earned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

from spec.claim import Claim, Derivation, Pitfall, Status
from spec.lemmas import Lemma
from spec.prover import decide
from spec.steps import Every, Let, Refute, Step
from verify.processes.pool import mapper
from verify.reports.steps import ShownStep, shown
from verify.suite import catalog
from verify.suite.check import CheckResult


@dataclass(frozen=True)
class Outcome:
    id: str
    status: Status
    steps: tuple[ShownStep, ...]
    lemmas: tuple[str, ...]
    checks: tuple[CheckResult, ...]
    problems: tuple[str, ...]
    seconds: float

    @property
    def holds(self) -> bool:
        return self.status not in (Status.FAILED, Status.UNDECIDED)

    @property
    def evidence(self) -> list[str]:
        numerical = sorted({kind for check in self.checks for kind in check.evidence})
        return ["derivation"] * bool(self.steps) + numerical

    @property
    def worst_error(self) -> float | None:
        return max((c.worst_error for c in self.checks if c.worst_error is not None), default=None)


def derive(derivation: Derivation) -> list[tuple[Step, bool | None]]:
    """Each step with the prover's decision. A `Let` asserts nothing, so it counts as true."""
    return [(step, isinstance(step, Let) or decide(step)) for step in derivation()]


def settle(
    entry: catalog.Entry, checks: Sequence[CheckResult], *, typeset: bool = False
) -> Outcome:
    """The entry's outcome, from its derivation and the results of its checks."""
    derivation = None if isinstance(entry, Lemma) else entry.derivation
    failed = [f"{check.description} {check.failure}" for check in checks if check.failure]
    undecided = []
    try:
        decided = derive(derivation) if derivation else []
        steps = tuple(shown(step, decision, typeset=typeset) for step, decision in decided)
    except Exception as error:
        decided, steps = [], ()
        undecided.append(f"The derivation raised {type(error).__name__}: {error}")
    for number, step in enumerate(steps, 1):
        if step.holds is False:
            failed.append(f"Step {number} is false: {step.reason}")
        elif step.holds is None:
            undecided.append(f"SymPy could not settle step {number}: {step.reason}")
    undecided += _missing_evidence(entry, [step for step, _ in decided], checks)
    if failed or undecided:
        status = Status.FAILED if failed else Status.UNDECIDED
    elif isinstance(entry, Claim):
        status = entry.status
    else:
        status = Status.REFUTED if isinstance(entry, Pitfall) else Status.TESTED
    lemmas = tuple(dict.fromkeys(id for step, _ in decided for id in _cited(step)))
    return Outcome(entry.id, status, steps, lemmas, tuple(checks), (*failed, *undecided), 0.0)


def _missing_evidence(
    entry: catalog.Entry, steps: Sequence[Step], checks: Sequence[CheckResult]
) -> Iterator[str]:
    if isinstance(entry, Claim) and entry.status is not Status.TESTED:
        if all(isinstance(step, Let) for step in steps):
            yield "No step of the derivation asserts anything."
    elif isinstance(entry, Pitfall) and entry.derivation:
        if not any(isinstance(step, Refute) for step in steps):
            yield "The counterexample refutes nothing."
    elif not checks:
        yield "There is no check."


def _cited(step: Step) -> Iterator[str]:
    if isinstance(step, Every):
        for case in step.cases:
            yield from _cited(case)
    elif lemma := getattr(step, "lemma", None):
        yield lemma.id


def verify_entry(
    id: str, *, seed: int = 0, thorough: bool = False, typeset: bool = False
) -> Outcome:
    start = perf_counter()
    results = [check.run(seed, thorough=thorough) for check in catalog.checks_of(id)]
    outcome = settle(catalog.entries()[id], results, typeset=typeset)
    return replace(outcome, seconds=perf_counter() - start)


def run(
    entries: Sequence[catalog.Entry],
    *,
    seed: int = 0,
    thorough: bool = False,
    typeset: bool = False,
    jobs: int = 1,
    on_outcome: Callable[[Outcome], None] = lambda _: None,
) -> list[Outcome]:
    """Verify the entries, and then the lemmas that their proofs cite."""
    task = partial(verify_entry, seed=seed, thorough=thorough, typeset=typeset)
    ids = [entry.id for entry in entries]
    outcomes = []
    with mapper(min(jobs, len(ids))) as map_tasks:
        for outcome in map_tasks(task, ids):
            on_outcome(outcome)
            outcomes.append(outcome)
    cited = {id for outcome in outcomes for id in outcome.lemmas}
    return outcomes + [task(id) for id in sorted(cited - set(ids))]
