"""Whether the prover's answer to a generated statement stands up to independent evaluation."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import sympy as sp

from spec.prover import examine
from spec.steps import AtMost, Below, Comparison, Equal
from tools.prover_trial.statements import FAMILIES, FAR, Statement, corrupted
from tools.prover_trial.terms import (
    NOISE,
    SHAPES,
    SYMBOLS,
    NoValue,
    Term,
    TwoValues,
    as_sympy,
    entries,
    mp,
    value,
)

_STEPS = {"==": Equal, "<=": AtMost, "<": Below}
_POINTS, _FIRST_POINTS = 24, 8
"""A law is evaluated at the first points, and a twin that is not refuted at all of them."""


@dataclass(frozen=True)
class Result:
    """`fault` says what the prover got wrong. `is_true` is None where it could not be judged."""

    family: str
    is_true: bool | None
    answer: bool | None
    fault: str | None


def as_step(statement: Statement) -> Comparison:
    given = [
        as_sympy(fact) > 0 if isinstance(fact, Term) else getattr(sp.Q, fact)(SYMBOLS["A"])
        for fact in statement.given
    ]
    sides = as_sympy(statement.left), as_sympy(statement.right)
    return _STEPS[statement.relation]("", *sides, given=given or None)


def _points(statement: Statement, rng: random.Random) -> Iterator[dict[str, Any]]:
    for count in range(_POINTS):
        pool = ([0], [-1, 0, 1], range(-3, 4), [k / 8 for k in range(-20, 21)])[min(count // 2, 3)]

        def draw(pool: Any = pool) -> Any:
            return mp.mpf(rng.choice(pool))

        at: dict[str, Any] = {"m": rng.randint(1, 3), "n": 1 + count % 3, "1": 1}
        at |= {letter: draw() for letter in "xyz"} | {letter: abs(draw()) or 1 for letter in "pq"}
        if count % 6 == 5:
            at["x"] = mp.mpf(rng.choice((FAR, FAR + 1, 60, -60)))
        at["k"] = rng.randint(1, min(at["m"], at["n"]))  # an index lies within its array
        for letter in "abc":
            row = [abs(draw()) + mp.mpf(1) / 4 if letter == "c" else draw() for _ in range(6)]
            at[letter] = row.__getitem__
        for letter, (height, width) in SHAPES.items():
            at[letter] = mp.matrix([[draw() for _ in range(at[width])] for _ in range(at[height])])
        A = at["A"]
        if "symmetric" in statement.given:
            at["A"] = A + A.T
        elif "diagonal" in statement.given:
            at["A"] = mp.diag([A[i, i] for i in range(A.rows)])
        elif "orthogonal" in statement.given and (length := (A[:, 0].T * A[:, 0])[0]):
            turn = mp.diag([-1, 1, 1][: A.rows]) if count % 2 else mp.eye(A.rows)
            at["A"] = turn * (mp.eye(A.rows) - 2 * A[:, 0] * A[:, 0].T / length)
        yield {key: mp.mpf(x) if isinstance(x, int) else x for key, x in at.items()}


def _satisfies(fact: Term | str, at: Mapping[str, Any]) -> bool:
    if isinstance(fact, Term):
        return bool(value(fact, at) > 0)
    A = at["A"]
    gaps = {
        "symmetric": A - A.T,
        "diagonal": A - mp.diag([A[i, i] for i in range(A.rows)]),
        "orthogonal": A * A.T - mp.eye(A.rows),
    }
    return bool(max(map(abs, entries(gaps[fact]))) < NOISE)


def _margin(statement: Statement, at: Mapping[str, Any], floor: Any = 1) -> Any:
    """How far the statement is from holding, relative to its sides: positive where it fails."""
    if not all(_satisfies(fact, at) for fact in statement.given):
        raise NoValue
    try:
        left, right = (entries(value(side, at)) for side in (statement.left, statement.right))
    except TwoValues:
        return mp.one
    if len(left) != len(right):
        return mp.one
    gaps = [(a - b) / (floor + abs(a) + abs(b)) for a, b in zip(left, right, strict=True)]
    return max(map(abs, gaps)) if statement.relation == "==" else gaps[0]


def _is_false(statement: Statement, rng: random.Random, count: int) -> bool:
    for at in islice(_points(statement, rng), count):
        try:
            margin = _margin(statement, at)
        except NoValue:
            continue
        # Far from 0, a sigmoid is 1 to all the digits there are.
        tie = margin == 0 and abs(at["x"]) < 10 and statement.relation == "<"
        if margin > NOISE or tie:
            return True
    return False


def _confirms(statement: Statement, values: Mapping[Any, Any], rng: random.Random) -> bool:
    """Whether the prover's counterexample is one. It omits the variables that do not matter."""
    at, arrays = next(_points(statement, rng)), {letter: {} for letter in "abc"}

    def number(x: Any) -> Any:
        return mp.mpf(x.p) / x.q

    for variable, found in values.items():
        if isinstance(variable, sp.Indexed):
            arrays[variable.base.name][int(variable.indices[0])] = number(found)
        elif variable.is_Matrix:
            at[variable.name] = mp.matrix([list(map(number, row)) for row in found.tolist()])
        else:
            at[variable.name] = number(found)
    for letter, (height, width) in SHAPES.items():
        if SYMBOLS[letter] not in values:
            at[letter] = mp.eye(4)[: int(at[height]), : int(at[width])]
    at |= {letter: lambda i, row=row: row.get(i, mp.one) for letter, row in arrays.items()}
    try:
        margin = _margin(statement, at)
        if abs(margin) <= NOISE and abs(at["x"]) > 50:  # both sides may be as small as e^-x
            with mp.workdps(5000):
                margin = _margin(statement, at, floor=mp.mpf(10) ** -4000)
    except NoValue:
        return False
    return bool(margin > (-NOISE if statement.relation == "<" else NOISE))


def trial(seed: int) -> Result:
    """An even seed gives a true statement, and the next seed its corrupted twin."""
    rng, family = random.Random(seed // 2), FAMILIES[seed // 2 % len(FAMILIES)]
    original = family(rng)
    while True:
        statement = corrupted(original, rng) if seed % 2 else original
        try:
            step, is_false = as_step(statement), _is_false(statement, rng, _FIRST_POINTS)
            break
        except (ValueError, TypeError):  # shapes that do not fit, or a quotient of zeros
            original = original if seed % 2 and rng.random() < 0.9 else family(rng)
    decision, fault = examine(step, seconds=2), None
    if seed % 2 and decision.holds is not False:
        is_false = is_false or _is_false(statement, rng, _POINTS)
    found = decision.counterexample
    if seed % 2 and found and found.left.is_Float and 0 < abs(found.left) < sp.Float("1e-3000"):
        return Result(family.__name__, None, False, None)  # too small for any difference to show
    if is_false and not seed % 2:
        fault = "the trial's own law is false"
    elif decision.holds and is_false:
        fault = "proved, but false"
    elif decision.holds is False:
        is_false = True
        if not seed % 2 or not _confirms(statement, decision.counterexample.values, rng):
            fault = f"refuted by {decision.counterexample}, which is no counterexample"
    shown = fault and f"seed {seed}: {step.left} {statement.relation} {step.right}: {fault}"
    return Result(family.__name__, not is_false, decision.holds, shown)
