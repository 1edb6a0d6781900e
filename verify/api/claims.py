"""`assert_holds`."""

from os import PathLike
from pathlib import Path
from typing import Any

from spec.claim import Claim, Pitfall, Status
from spec.lemmas import Lemma
from spec.prover.deadline import SECONDS
from spec.steps import Assertion
from verify.errors import UsageError, positive_number
from verify.reports.suite import failure_text
from verify.suite import runner
from verify.suite.check import Check
from verify.suite.own import gathered, load


def assert_holds(
    *work: Claim | Pitfall | Lemma | Check | Assertion | str | PathLike[str],
    seed: int = 0,
    timeout: float = SECONDS,
) -> None:
    """Assert that these claims hold, as `dlverify run` would. Undecided is a failure.

    Give claims with their numerical checks, single steps, or the path of a file of claims.
    `timeout` is the processor time that one step may take, in seconds.
    """
    __tracebackhide__ = True
    positive_number("timeout", timeout)
    values: list[Any] = []
    for number, item in enumerate(work, 1):
        if isinstance(item, str | PathLike):
            values += [value for group in load(Path(item)) for value in group]
        elif isinstance(item, Assertion):
            steps = [item].__iter__
            values.append(Claim(f"step {number}", "", status=Status.PROVED, derivation=steps))
        elif isinstance(item, Claim | Pitfall | Lemma | Check):
            values.append(item)
        else:
            raise UsageError(f"Expected a claim, a step, a check or a path, not {item!r}.")
    entries, checks = gathered(values)
    if not entries:
        raise UsageError("Nothing was given to verify.")
    outcomes = runner.run(entries, checks=checks, seed=seed, seconds=timeout)
    if broken := [outcome for outcome in outcomes if not outcome.holds]:
        raise AssertionError("\n\n".join(map(failure_text, broken)))
