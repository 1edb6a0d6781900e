"""Puts every hypothesis to the test, and words a cause from those that hold."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from verify.diagnosis import batches, mechanisms, sizes, textbook, values
from verify.diagnosis.evidence import Evidence, Explanation, Role
from verify.grading.extent import Extent

Hypothesis = Callable[[Evidence], Explanation | None]

HYPOTHESES: frozenset[Hypothesis] = frozenset(
    {
        batches.batch_size,
        batches.neighbors,
        batches.position,
        batches.rank,
        mechanisms.mechanism,
        sizes.arguments,
        sizes.dimension,
        sizes.entries,
        sizes.extreme_entries,
        sizes.lengths,
        values.conditioning,
        values.interval,
        values.large_inputs,
        values.masks,
        values.narrow_results,
        values.negative_rows,
        values.offset,
        values.ordinary_inputs,
        values.small_inputs,
        values.small_probabilities,
        values.ties,
        values.upstream,
        values.zeros,
    }
)


class Diagnosis(NamedTuple):
    cause: str | None = None
    remedy: str | None = None


def explanations(evidence: Evidence, hypotheses: Iterable[Hypothesis]) -> list[Explanation]:
    with np.errstate(all="ignore"):
        held = [found for hypothesis in hypotheses if (found := hypothesis(evidence))]
    return sorted(held, key=lambda found: (found.role, found.statement))


def diagnose(evidence: Evidence) -> Diagnosis:
    # A subject may keep state, so the same audit makes its calls in the same order.
    held = explanations(evidence, sorted(HYPOTHESES, key=lambda hypothesis: hypothesis.__name__))
    if held and held[0].role is Role.MECHANISM:  # it accounts for the hints and changes
        held = [found for found in held if found.role <= Role.PLACE]
    sentences = [found.statement for found in held if found.role is not Role.CHANGE]
    if changes := [found.statement for found in held if found.role is Role.CHANGE]:
        sentences.append(f"The smallest example is right when {', or when '.join(changes)}.")
    remedy = next((found.remedy for found in held if found.remedy), None)
    if not textbook.is_built_in(
        evidence.case
    ):  # its author asked for this advice with each finding
        remedy = evidence.case.operation.remedy or remedy
    return Diagnosis(" ".join(sentences) or None, remedy)


def diagnose_call(kind: str, faulty: Extent, tried: Extent) -> Diagnosis:
    """For a finding that is not about numbers. `faulty` covers its calls, `tried` the judged."""
    if kind == "changed-input":
        remedy = "Work on a copy. If it is meant, name the argument with --overwrites."
        return Diagnosis("It works in place, as -= and out= do.", remedy)
    if kind in ("exception", "wrong-shape"):
        return Diagnosis(
            batches.refused_ranks(faulty, tried) or sizes.refused_lengths(faulty, tried)
        )
    return Diagnosis()
