"""Points that satisfy a step's hypotheses, and the search among them for a counterexample."""

import random
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import sympy as sp
from sympy.assumptions import AppliedPredicate

from spec.prover import evaluation as exact
from spec.prover import numbers
from spec.prover.decision import Counterexample
from spec.prover.evaluation import Evaluator, Variable
from spec.prover.numbers import Undefined
from spec.prover.problem import Condition, Problem

Draw = Callable[[], Fraction]
_SIMPLEST = (*map(Fraction, (0, 1, -1, 2, -2, 3, -3)), Fraction(1, 2), Fraction(-1, 2))
_SHRINKING_TRIALS = 300


@lru_cache(maxsize=4096)
def _admits(symbol: Any, value: Fraction) -> bool:
    number, facts = sp.Rational(value), symbol.assumptions0.items()
    return all(getattr(number, f"is_{fact}") == holds for fact, holds in facts)


class Point:
    """A variable gets its value when it is first read, so `values` has only those that matter."""

    def __init__(self, problem: Problem, draw: Draw, values: dict[Variable, Fraction]) -> None:
        self.problem, self.draw, self.values = problem, draw, values
        self.read: dict[Variable, None] = {}

    def changed(self, values: dict[Variable, Fraction]) -> "Point":
        return Point(self.problem, self.draw, self.values | values)

    @cached_property
    def evaluate(self) -> Evaluator:
        return Evaluator(self._look_up)

    def admits(self, variable: Variable, value: Fraction) -> bool:
        owner = variable[0] if isinstance(variable, tuple) else variable
        return owner.is_Matrix or _admits(self.problem.symbols.get(owner, owner), value)

    def _look_up(self, variable: Variable) -> Fraction:
        self.read[variable] = None
        if variable not in self.values:
            if isinstance(variable, tuple) and self.problem.kinds.get(variable[0]):
                self.values |= self._matrix(variable[0])
            else:
                self.values[variable] = self._nearest(variable, self.draw())
        return self.values[variable]

    def _nearest(self, variable: Variable, drawn: Fraction) -> Fraction:
        whole = Fraction(drawn.numerator % 7 if drawn.denominator > 1 else drawn)
        for value in (drawn, -drawn, whole, -whole, *_SIMPLEST):
            if self.admits(variable, value):
                return value
        raise Undefined

    def _matrix(self, matrix: Any) -> dict[Variable, Fraction]:
        kinds, (height, width) = self.problem.kinds[matrix], map(self.evaluate.whole, matrix.shape)
        if height != width:
            raise Undefined
        places = list(product(range(height), repeat=2))
        rows = [[self.draw() for _ in range(width)] for _ in range(height)]
        flips = [-1 if rows[i][i] < 0 else 1 for i in range(height)]
        for i, j in places:
            if "diagonal" in kinds and i != j:
                rows[i][j] = Fraction(0)
            elif "symmetric" in kinds:
                rows[i][j] = rows[j][i]
        if "orthogonal" in kinds:
            skew = exact.entrywise(lambda a, b: a - b, rows, exact.transposed(rows))
            rows = [[f * x for x in row] for f, row in zip(flips, exact.cayley(skew), strict=True)]
        elif "positive_definite" in kinds:
            gram = exact.times(rows, exact.transposed(rows))
            rows = exact.entrywise(lambda a, b: a + b, gram, exact.identity(height))
        return {(matrix, i, j): rows[i][j] for i, j in places}

    def _instances(self, condition: Condition) -> Iterator[Callable[["Point"], Any]]:
        """For each index and entry, the left side less the right, as a function of the point."""
        fact, whole = condition.statement, self.evaluate.whole
        spans = [range(whole(first), whole(last) + 1) for first, last in condition.ranges.values()]
        for at in product(*spans):
            indices = dict(zip(condition.ranges, map(Fraction, at), strict=True))

            def gap(point: Point, indices: Any = indices) -> list[Any]:
                sides = map(point.evaluate.where(indices), fact.args)
                return exact.differences(*sides)

            for place in range(len(gap(self))):
                yield lambda point, gap=gap, place=place: gap(point)[place]  # type: ignore[misc]

    def satisfying(self, *, repair: bool) -> "Point":
        """This point, or with `repair` one near it, at which the hypotheses hold."""
        point, met = self, []
        conditions = [*self.problem.implied, *self.problem.hypotheses]
        for condition in conditions:
            if not _is_entrywise(condition.statement):
                continue
            wanted = exact.SIGNS_OF[condition.statement.rel_op]
            for gap in point._instances(condition):
                met.append((gap, wanted))
                if not _meets(point, met[-1:]):
                    options = point._repairs(gap, wanted) if repair else iter(())
                    point = _first(option for option in options if _meets(option, met))
        others = (c.statement for c in conditions if not _is_entrywise(c.statement))
        if not all(map(point._has, others)):
            raise Undefined
        return point

    def _has(self, fact: Any) -> bool:
        if isinstance(fact, sp.Ne):
            return any(
                map(numbers.surely_nonzero, exact.differences(*map(self.evaluate, fact.args)))
            )
        if not isinstance(fact, AppliedPredicate):
            return self.evaluate.holds(fact)
        return exact.is_of_kind(self.evaluate(fact.arguments[0]), fact.function.name)

    def _repairs(self, gap: Callable[["Point"], Any], wanted: set[int]) -> Iterator["Point"]:
        """Move one variable, or scale all, as if the gap were affine. Else try unit vectors."""
        fresh = self.changed({})
        gap(fresh)
        self.values |= fresh.values
        movable = [v for v in fresh.read if v not in self.problem.sizes] or list(fresh.read)
        side = max(wanted, key=abs)
        margins = [abs(self.draw()), Fraction(1), Fraction(1, 10), Fraction(0)] if side else [0]
        lines: list[Callable[[Fraction], dict[Variable, Fraction]]] = [
            *(lambda t, v=v: {v: t} for v in reversed(movable)),
            lambda t: {v: t * self.values[v] for v in movable},
        ]
        moves = []
        for line in lines:
            try:
                one, two = (gap(self.changed(line(Fraction(t)))) for t in (1, 2))
            except Undefined:
                continue
            if isinstance(one, Fraction) and isinstance(two, Fraction) and one != two:
                moves += [line(1 + (side * margin - one) / (two - one)) for margin in margins]
        for start in ((Fraction(3, 5), Fraction(-4, 5)), (Fraction(1),)):
            moves.append(dict(zip(movable, [*start, *[Fraction(0)] * len(movable)], strict=False)))
        for move in moves:
            if all(self.admits(variable, value) for variable, value in move.items()):
                yield self.changed(move)

    @cached_property
    def sides(self) -> tuple[Any, Any]:
        return self.evaluate(self.problem.left), self.evaluate(self.problem.right)

    def refutes(self) -> bool:
        """Only where rounding cannot be the cause."""
        gaps = exact.differences(*self.sides)
        if self.problem.relation == "==":
            return not gaps or any(map(numbers.surely_nonzero, gaps))
        if gaps[0] == 0:
            return self.problem.relation == "<"
        return numbers.surely_nonzero(gaps[0]) and numbers.sign(gaps[0]) > 0

    def smallest(self) -> "Point":
        """A counterexample with lower sizes and plainer numbers."""
        best, trials = self, _SHRINKING_TRIALS
        for variable in sorted(self.read, key=lambda v: v not in self.problem.sizes):
            for value in _SIMPLEST:
                if variable not in best.read or value == best.values[variable] or not trials:
                    break
                if self.admits(variable, value):
                    trials -= 1
                    point, refutes = _tried(best.changed({variable: value}), variable)
                    if refutes:
                        best = point
                        break
        return best

    def counterexample(self) -> Counterexample:
        values: dict[Any, Any] = {}
        for variable in sorted(self.read, key=lambda v: (v not in self.problem.sizes, str(v))):
            if not isinstance(variable, tuple):
                values[variable] = sp.Rational(self.values[variable])
            elif variable[0].is_Matrix:
                values[variable[0]] = _as_sympy(self.evaluate(variable[0]))
            else:
                values[variable[0][variable[1:]]] = sp.Rational(self.values[variable])
        return Counterexample(values, *map(_as_sympy, self.sides))


def _is_entrywise(fact: Any) -> bool:
    return isinstance(fact, sp.Rel) and not (isinstance(fact, sp.Ne) and fact.lhs.is_Matrix)


def _as_sympy(value: Any) -> Any:
    shown = exact.entrywise(numbers.as_sympy, value)
    return sp.ImmutableMatrix(shown) if isinstance(shown, list) else shown


def _first(points: Iterator[Point]) -> Point:
    for point in points:
        return point
    raise Undefined


def _meets(point: Point, wishes: list[tuple[Callable[[Point], Any], set[int]]]) -> bool:
    try:
        return all(numbers.sign(gap(point)) in wanted for gap, wanted in wishes)
    except Undefined:
        return False


def _tried(point: Point, changed: Variable = None) -> tuple[Point, bool | None]:
    """Whether the point refutes the step, or None if it is outside the step's domain."""
    try:
        point = point.satisfying(repair=changed is None or changed in point.problem.sizes)
        return point, point.refutes()
    except Undefined:
        return point, None


class Search:
    """Remembers in `witnesses` the points at which the step was evaluated and held."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.random = problem, random.Random(0)
        self.sizes = sorted(problem.sizes, key=str)
        self.costly = problem.has(sp.Limit, sp.Integral)
        self.witnesses: list[Point] = []

    def at_the_edges(self) -> Point | None:
        """Zeros at the smallest sizes, equal values, reflections, and then plain points."""
        rising = [2 + place % 3 for place in range(len(self.sizes))]
        plans: list[tuple[Draw, list[int]]] = [
            (lambda: Fraction(0), [0] * len(rising)),
            (lambda: Fraction(-1), [1] * len(rising)),
            (lambda: Fraction(1), [2] * len(rising)),
            (self._small, [2] * len(rising)),
            (self._generic, rising),
        ]
        if self.costly:
            del plans[2:4]
        if len(rising) > 1:
            plans.append((self._generic, rising[::-1]))
        return self._among(iter(plans))

    def further(self, count: int, *, until_witnessed: bool = False) -> Point | None:
        """Also near the step's own constants, and at very large and very small values."""
        if until_witnessed and self.witnessed:
            return None
        constants = {Fraction(n.p, n.q) for n, _ in self.problem.nodes if n.is_Rational}
        near = [s * c + d for c in constants for s in (1, -1) for d in (0, 1, -1)]
        special = sorted({*near, *(Fraction(s * 10) ** k for s in (1, -1) for k in (-3, -1, 1, 3))})
        draws = (self._small, self._generic, lambda: self.random.choice(special))

        def mixed() -> Fraction:
            return self.random.choice(draws)()

        def plan(k: int) -> tuple[Draw, list[int]]:
            largest = 2 + min(2, k // 12)
            return (*draws, mixed)[k % 4], [self.random.randint(1, largest) for _ in self.sizes]

        turns = range(count // 8 if self.costly else count)
        plans = (plan(k) for k in turns if not (until_witnessed and self.witnessed))
        return self._among(plans)

    @property
    def witnessed(self) -> bool:
        """An inverse must exist at sizes that differ: that of xx' exists only for one entry."""
        if not self.problem.has(sp.Inverse):
            return bool(self.witnesses)
        chosen = ([point.values[size] for size in self.sizes] for point in self.witnesses)
        return any(len(set(sizes) - {1}) >= min(3, len(sizes)) for sizes in chosen)

    def _small(self) -> Fraction:
        return Fraction(self.random.randint(-2, 2))

    def _generic(self) -> Fraction:
        return Fraction(self.random.choice((1, -1)) * self.random.randint(1, 40), 17)

    def _among(self, plans: Iterator[tuple[Draw, list[int]]]) -> Point | None:
        for draw, sizes in plans:
            point = Point(self.problem, draw, {})
            for symbol, size in zip(self.sizes, sizes, strict=True):
                point.values[symbol] = point._nearest(symbol, Fraction(size))
            point, refutes = _tried(point)
            if refutes:
                return point.smallest()
            if refutes is not None:
                self.witnesses.append(point)
            if not point.values:
                break  # a step without variables has one point
        return None
