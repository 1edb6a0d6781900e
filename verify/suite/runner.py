"""Runs derivations and checks, and gives each claim the status that it earned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

from spec.claim import Claim, Derivation, Pitfall, Status
from spec.lemmas import Lemma
from spec.prover import Decision, examine
from spec.prover.deadline import SECONDS, OutOfTime, time_limit
from spec.steps import Every, Let, Refute, Step
from verify.processes.pool import mapper
from verify.suite import catalog
from verify.suite.check import Check, CheckResult
from verify.suite.steps import ShownStep, shown


@dataclass(frozen=True)
class Outcome:
    """`entry` is what was verified, without its derivation."""

    entry: catalog.Entry
    status: Status
    steps: tuple[ShownStep, ...]
    cited: tuple[Lemma, ...]
    checks: tuple[CheckResult, ...]
    problems: tuple[str, ...]
    seconds: float

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def lemmas(self) -> tuple[str, ...]:
        return tuple(lemma.id for lemma in self.cited)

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


def derive(derivation: Derivation, seconds: float = SECONDS) -> Iterator[tuple[Step, Decision]]:
    """Each step with the prover's decision. A `Let` asserts nothing, so it counts as true."""
    with time_limit(seconds):
        steps = derivation()
    if steps is None:
        raise TypeError("it must yield its steps")
    steps, end = iter(steps), object()
    while True:
        with time_limit(seconds):
            step = next(steps, end)
        if step is end:
            return
        if not isinstance(step, Step):
            raise TypeError(f"it yielded {step!r}, which is not a step such as Equal or Let")
        yield step, Decision(True) if isinstance(step, Let) else examine(step, seconds=seconds)


def settle(
    entry: catalog.Entry,
    checks: Sequence[CheckResult],
    *,
    typeset: bool = False,
    seconds: float = SECONDS,
) -> Outcome:
    """The entry's outcome, from its derivation and the results of its checks."""
    derivation = None if isinstance(entry, Lemma) else entry.derivation
    failed = [f"{check.description} {check.failure}" for check in checks if check.failure]
    decided: list[tuple[Step, Decision]] = []
    steps: list[ShownStep] = []
    stopped = []
    try:
        try:
            decided.extend(derive(derivation, seconds) if derivation else ())
        finally:
            steps.extend(shown(decided, typeset=typeset))
    except OutOfTime:
        stopped.append(f"Building step {len(decided) + 1} was stopped after {seconds:g} s.")
    except Exception as error:
        stopped.append(f"The derivation raised {type(error).__name__}: {error}")
    undecided = []
    for number, step in enumerate(steps, 1):
        if step.holds is False:
            failed.append(f"Step {number} is false: {step.reason}")
        elif step.holds is None:
            undecided.append(f"SymPy could not settle step {number}: {step.reason}")
    undecided += stopped or _missing_evidence(entry, [step for step, _ in decided], checks)
    if failed or undecided:
        status = Status.FAILED if failed else Status.UNDECIDED
    elif isinstance(entry, Claim):
        status = entry.status
    else:
        status = Status.REFUTED if isinstance(entry, Pitfall) else Status.TESTED
    lemmas = tuple(dict.fromkeys(lemma for step, _ in decided for lemma in _cited(step)))
    plain = entry if isinstance(entry, Lemma) else replace(entry, derivation=None)
    return Outcome(plain, status, tuple(steps), lemmas, tuple(checks), (*failed, *undecided), 0.0)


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


def _cited(step: Step) -> Iterator[Lemma]:
    if isinstance(step, Every):
        for case in step.cases:
            yield from _cited(case)
    elif lemma := getattr(step, "lemma", None):
        yield lemma


def verify_entry(
    entry: catalog.Entry | str,
    *,
    checks: Sequence[Check] = (),
    seed: int = 0,
    thorough: bool = False,
    typeset: bool = False,
    seconds: float = SECONDS,
) -> Outcome:
    """An entry, or the catalog's with this id. Those of `checks` that are about it are run too."""
    start = perf_counter()
    entry = catalog.entries()[entry] if isinstance(entry, str) else entry
    own = [check for check in checks if check.subject == entry.id]
    if catalog.has(entry):
        own += catalog.checks_of(entry.id)
    results = [check.run(seed, thorough=thorough) for check in own]
    outcome = settle(entry, results, typeset=typeset, seconds=seconds)
    return replace(outcome, seconds=perf_counter() - start)


def run(
    entries: Sequence[catalog.Entry],
    *,
    checks: Sequence[Check] = (),
    seed: int = 0,
    thorough: bool = False,
    typeset: bool = False,
    seconds: float = SECONDS,
    jobs: int = 1,
    on_outcome: Callable[[Outcome], None] = lambda _: None,
) -> list[Outcome]:
    """Verify the entries, and then the lemmas that their proofs cite.

    Only the catalog's entries can be found again in another process.
    """
    task = partial(
        verify_entry, checks=checks, seed=seed, thorough=thorough, typeset=typeset, seconds=seconds
    )
    shared = jobs > 1 and not checks and all(map(catalog.has, entries))
    outcomes = []
    with mapper(min(jobs, len(entries)) if shared else 1) as map_tasks:
        for outcome in map_tasks(task, [entry.id if shared else entry for entry in entries]):
            on_outcome(outcome)
            outcomes.append(outcome)
    cited = {lemma for outcome in outcomes for lemma in outcome.cited}
    missing = (lemma for lemma in cited if lemma not in entries)
    return outcomes + [task(lemma) for lemma in sorted(missing, key=lambda lemma: lemma.id)]
