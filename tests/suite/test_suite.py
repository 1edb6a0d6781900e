"""The shipped claims, pitfalls and lemmas, and that each can fail."""

import dataclasses
import re
from collections import Counter

import pytest
import sympy as sp

from spec.claim import Status
from spec.prover import decide
from spec.steps import Comparison, Derived, Equal, Every, Let, Refute
from verify.suite import catalog, runner

DERIVED = [e for e in catalog.entries().values() if getattr(e, "derivation", None)]


@pytest.mark.parametrize("id", catalog.entries())
def test_holds(id):
    outcome = runner.verify_entry(id)
    reproducers = [check.reproducer for check in outcome.checks if check.reproducer]
    assert outcome.holds, "\n".join([*outcome.problems, *reproducers])


def changed(value):
    if isinstance(value, bool) or value is sp.true or value is sp.false:
        return not value
    if isinstance(value, str):
        return value + "?"
    if isinstance(value, set | frozenset):
        return value | {"?"}
    if isinstance(value, sp.Set):
        return sp.Reals - value
    if isinstance(value, dict):
        return {key: changed(item) for key, item in value.items()} or {"?": 1}
    if isinstance(value, list | tuple):
        return [*value[:-1], changed(value[-1])] if value else [1]
    if isinstance(value, sp.MatrixBase):
        return value + sp.ones(*value.shape) / 1000
    if getattr(value, "is_Matrix", False):
        return value + sp.MatrixSymbol("Delta", *value.shape)
    return 0 if getattr(value, "is_infinite", False) else value + sp.Rational(1, 1000)


def perturbed(step):
    match step:
        case Refute():
            return step.tempting
        case Every():
            return Every(step.reason, [perturbed(step.cases[-1])])
        case Derived():
            return dataclasses.replace(step, stated=changed(step.stated))
        case Equal():
            return dataclasses.replace(step, right=changed(step.right))
        case Comparison():
            return dataclasses.replace(step, left=changed(step.right), right=step.left)


@pytest.mark.parametrize("entry", DERIVED, ids=lambda entry: entry.id)
def test_no_perturbed_step_is_proved(entry):
    for step in entry.derivation():
        if not isinstance(step, Let):
            assert decide(perturbed(step)) is not True, step


def refuted(step):
    if isinstance(step, Refute):
        yield step.tempting
    for case in getattr(step, "cases", ()):
        yield from refuted(case)


def form(value):
    return len(value) if isinstance(value, list | tuple | dict) else getattr(value, "shape", None)


def test_no_refutation_rests_on_sides_of_different_shape():
    """Those would differ whatever their entries were."""
    for entry in DERIVED:
        for wrong in (wrong for step in entry.derivation() for wrong in refuted(step)):
            derived = isinstance(wrong, Derived)
            left, right = (wrong.found, wrong.stated) if derived else (wrong.left, wrong.right)
            assert form(left) == form(right), entry.id


def test_a_claim_proved_at_a_size_says_which():
    for claim in catalog.claims():
        if claim.status is Status.PROVED_AT_SIZE:
            assert re.search(r"\b([1-9]|two|binary|circle)\b|\d×\d", claim.statement), claim.id
        assert not re.search(r"(Derived|Proved|Shown|Enumerated) for", str(claim.hypotheses))


def test_ids_are_unique_and_links_resolve():
    ids = Counter(entry.id for entry in (*catalog.claims(), *catalog.pitfalls()))
    assert max(ids.values()) == 1
    assert {check.subject for check in catalog.checks()} <= set(catalog.entries())
    assert {id for claim in catalog.claims() for id in claim.pitfalls} <= set(ids)


def test_listed_claims_are_as_strong_as_asked(shared):
    strength = [Status.TESTED, Status.ENUMERATED, Status.PROVED_AT_SIZE, Status.PROVED]
    least = {"NUM": 0, "STAT": 0, "ENUM": 1, "FIX": 2, "ALL": 3}
    text = (shared / "claims.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\S+)` \| (.*) \| (.*) \|$", text, re.MULTILINE)
    assert rows
    short = []
    for id, statement, methods in rows:
        claim = catalog.entries().get(id)
        if claim is None or strength.index(claim.status) < max(map(least.get, methods.split(", "))):
            short.append(id)
        elif not set(re.findall(r"\bP\d+\b", statement)) <= set(claim.pitfalls):
            short.append(f"{id} (pitfalls)")
    assert not short
