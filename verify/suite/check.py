"""A check: numerical evidence for one claim, pitfall or lemma."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis.strategies import SearchStrategy, fixed_dictionaries

from verify.suite.code import call_as_code
from verify.suite.expect import tallied

THOROUGH_FACTOR = 10


@dataclass(frozen=True)
class CheckResult:
    description: str
    evidence: tuple[str, ...]
    examples: int
    worst_error: float | None
    failure: str | None = None
    reproducer: str | None = None


@dataclass(frozen=True)
class Check:
    """Calling a check runs its body on one input, which is how a failure is reproduced."""

    subject: str
    body: Callable[..., None]
    strategies: Mapping[str, SearchStrategy[Any]]
    tries: int
    examples: Sequence[Mapping[str, Any]]

    def __call__(self, **inputs: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)  # valid input must not warn
            self.body(**inputs)

    @property
    def name(self) -> str:
        return self.body.__name__

    def run(self, seed: int = 0, *, thorough: bool = False, shrink: bool = True) -> CheckResult:
        attempts = 0
        failing: Mapping[str, Any] | None = None

        def attempt(inputs: Mapping[str, Any]) -> None:
            nonlocal attempts, failing
            attempts += 1
            try:
                self(**inputs)
            except hypothesis.errors.UnsatisfiedAssumption:
                attempts -= 1
                raise
            except Exception:
                failing = inputs  # Hypothesis replays the shrunk input last
                raise

        failure = reproducer = None
        with tallied() as tally:
            try:
                self._explore(attempt, seed, THOROUGH_FACTOR if thorough else 1, shrink)
            except Exception as error:
                failure = f"{type(error).__name__}: {error}".removeprefix("AssertionError: ")
                if failing is not None:
                    reproducer = call_as_code(self.body.__module__, self.name, failing)
        if failure is None and not tally.evidence:
            failure = "the check asserted nothing"
        description = " ".join((inspect.getdoc(self.body) or self.name).split("\n\n")[0].split())
        evidence = tuple(sorted(tally.evidence))
        return CheckResult(description, evidence, attempts, tally.worst, failure, reproducer)

    def _explore(
        self, attempt: Callable[[Mapping[str, Any]], None], seed: int, effort: int, shrink: bool
    ) -> None:
        for inputs in self.examples:
            attempt(inputs)
        if self.strategies:
            phases = [hypothesis.Phase.generate, *([hypothesis.Phase.shrink] if shrink else [])]
            settings = hypothesis.settings(
                max_examples=self.tries * effort,
                phases=phases,
                database=None,
                deadline=None,
                derandomize=False,
                print_blob=False,
                report_multiple_bugs=False,
                suppress_health_check=[hypothesis.HealthCheck.too_slow],
                verbosity=hypothesis.Verbosity.quiet,
            )
            test = hypothesis.given(fixed_dictionaries(dict(self.strategies)))(attempt)
            hypothesis.seed(seed)(settings(test))()
        elif not self.examples:
            takes_seed = "seed" in inspect.signature(self.body).parameters
            attempt({"seed": seed} if takes_seed else {})


def check(
    subject: str,
    /,
    *,
    tries: int = 20,
    examples: Sequence[Mapping[str, Any]] = (),
    **strategies: SearchStrategy[Any],
) -> Callable[[Callable[..., None]], Check]:
    """Turn the decorated function into a check of the claim, pitfall or lemma with this id.

    Hypothesis draws `tries` inputs from the strategies, after the fixed `examples`. With neither,
    the function runs once, and gets the run's seed if it has a parameter `seed`. The first
    paragraph of its docstring is shown to users.
    """
    return lambda body: Check(subject, body, strategies, tries, examples)


numerical_check = check
"""Its public name, since `verify.check` judges exported results."""
