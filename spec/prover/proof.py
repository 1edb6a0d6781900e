"""The symbolic argument for a comparison: from arrays and sums down to scalar algebra."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

import sympy as sp
from sympy.assumptions import AppliedPredicate

from spec.prover import signs
from spec.prover.decision import Unsupported
from spec.prover.evaluation import SIGNS_OF
from spec.prover.facts import NONNEGATIVE, POSITIVE, ZERO, Fact, Signs, evident
from spec.prover.indices import ARRAYS, Entry, Total, Translation, label_of, new_index, shape_of
from spec.prover.problem import Condition, Problem
from spec.prover.sums import Normalizer, multiplied

_WANTED = {"==": ZERO, "<=": NONNEGATIVE, "<": POSITIVE}
_MOST_ARRANGEMENTS = 16
_DEEPEST_SUM = 3


class Proof:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.translation = problem, Translation(problem.symbols)
        kinds = {label_of(m): k for m, k in problem.kinds.items() if isinstance(m, sp.MatrixSymbol)}
        self.normal = Normalizer(kinds, self._at_most)
        self.facts: list[tuple[Fact, list[Any]]] = []
        """Each with the indices for all of which it holds."""
        self.taken: set[Condition] = set()
        self.stand_ins: dict[Any, Any] = {}
        if problem.relation != "==" and not problem.has(sp.Derivative, sp.Inverse, sp.Determinant):
            for matrix in (m for m, known in problem.kinds.items() if "positive_definite" in known):
                root = sp.MatrixSymbol(f"root of {matrix}", *matrix.shape)
                self.translation.symbols[matrix] = sp.MatMul(root.T, root)
        for condition in (*problem.implied, *problem.hypotheses):
            self._take(condition)
        for matrix, known in problem.kinds.items():
            if "orthogonal" in known:
                for gram in (sp.MatMul(matrix.T, matrix), sp.MatMul(matrix, matrix.T)):
                    self._take(Condition(sp.Eq(gram, sp.Identity(matrix.rows), evaluate=False)))

    def assumed(self) -> tuple[Any, ...]:
        """The side conditions that do not follow from the hypotheses."""
        needed = (*self.problem.conditions, *self.problem.smoothness)
        missing = [c.statement for c in needed if not self._follows(c)]
        stronger = {c.lhs for c in missing if isinstance(c, sp.Gt)}
        missing = [c for c in missing if not (isinstance(c, sp.Ne | sp.Ge) and c.lhs in stronger)]
        stated = [hypothesis.statement for hypothesis in self.problem.hypotheses]
        implied = [c.statement for c in self.problem.implied]
        implied = [c for c in implied if c not in stated and c.reversed not in stated]
        return tuple(dict.fromkeys((*implied, *missing)))

    def succeeds(self, effort: int) -> bool:
        """An identity may not lean on where its sides are real, lest log x² become 2 log x."""
        problem = self.problem
        for condition in (*problem.smoothness, *problem.conditions):
            divisor = isinstance(condition.statement, sp.Ne)
            if problem.relation != "==" or condition in problem.smoothness or (divisor and effort):
                self._take(condition)
        gaps = self._gaps(problem.right, problem.left)
        return all(self._shows(gap, _WANTED[problem.relation], effort) for gap, _ in gaps)

    def _gaps(self, larger: Any, smaller: Any, translation: Any = None) -> Iterator[Any]:
        """Each entry of the difference, with the indices that run along axes of any size."""
        translation = translation or self.translation
        shapes = [shape_of(side) or (sp.S.One, sp.S.One) for side in (larger, smaller)]
        if shapes[0] != shapes[1]:
            raise Unsupported("The two sides may differ in shape.")
        axes = [
            map(sp.Integer, range(size)) if size.is_Integer else [self.normal.index(0, size - 1)]
            for size in map(translation.scalar, shapes[0])
        ]
        for at in product(*axes):
            a, b = (translation.entry(side, *at) for side in (larger, smaller))
            yield sp.S.Zero if a == b else a - b, [index for index in at if index.is_Symbol]

    def _instance(self, condition: Condition) -> Iterator[tuple[Fact, list[Any]]]:
        relation = condition.statement
        indices = {
            symbol: self.normal.index(*map(self.translation.scalar, ends))
            for symbol, ends in condition.ranges.items()
        }
        translation = Translation(self.translation.symbols | indices)
        for gap, free in self._gaps(relation.lhs, relation.rhs, translation):
            everywhere = [index for index in (*indices.values(), *free) if gap.has(index)]
            yield Fact(gap, frozenset(SIGNS_OF[relation.rel_op])), everywhere

    def _take(self, condition: Condition) -> None:
        relation = condition.statement
        if not isinstance(relation, sp.Rel) or condition in self.taken:
            return
        self.taken.add(condition)
        if relation.rel_op == "!=" and shape_of(relation.lhs):
            return  # two matrices that differ may agree in any one entry
        for fact, indices in self._instance(condition):
            self.facts.append((fact, indices))
            if fact.signs == ZERO:
                self.normal.learn(fact.value, indices)

    def _follows(self, condition: Condition) -> bool:
        statement = condition.statement
        if isinstance(statement, AppliedPredicate):
            return self._is_invertible(statement.arguments[0])
        return all(self._shows(*fact, effort=0) for fact, _ in self._instance(condition))

    def _is_invertible(self, matrix: Any) -> bool:
        if "invertible" in self.problem.kinds.get(matrix, ()):
            return True
        if isinstance(matrix, sp.Transpose | sp.Inverse):
            return self._is_invertible(matrix.arg)
        return isinstance(matrix, sp.MatMul) and all(
            self._is_invertible(part) if part.is_Matrix else part.is_nonzero for part in matrix.args
        )

    def _at_most(self, a: Any, b: Any) -> bool:
        if (known := (b - a).is_nonnegative) is not None:
            return bool(known)
        return any(
            sp.expand(b - a - side * value + int(0 not in found)).is_nonnegative
            for (value, found), indices in self.facts
            for side in (1, -1)
            if not indices and value.is_integer and -side not in found
        )

    def _shows(self, gap: Any, wanted: Signs, effort: int, depth: int = _DEEPEST_SUM) -> bool:
        if not gap.has(*ARRAYS, sp.KroneckerDelta):
            return self._as_scalars(gap, wanted, effort)
        if wanted != ZERO and evident(gap) <= wanted:
            return True
        normal = self.normal(gap)
        for delta in sorted(_outermost(normal, sp.KroneckerDelta), key=sp.default_sort_key):
            a, b = sorted(delta.args, key=lambda side: not side.is_Symbol)
            same = {a: b} if a.is_Symbol and not b.has(a) else {delta: sp.S.One}
            cases = (normal.xreplace(case) for case in (same, {delta: sp.S.Zero}))
            return all(self._shows(case, wanted, effort, depth) for case in cases)
        if self._as_scalars(
            normal, wanted, effort if not normal.has(Total) or wanted != ZERO else 0
        ):
            return True
        if not effort or not depth:
            return False
        if (shorter := self._on_one_range(normal)) != normal:
            return self._shows(shorter, wanted, effort, depth - 1)
        forms = [normal] if wanted == ZERO else [multiplied(gap), normal]
        return any(self._term_by_term(form, wanted, effort, depth - 1) for form in forms)

    def _as_scalars(self, gap: Any, wanted: Signs, effort: int) -> bool:
        """Entries and sums become symbols, of which only the signs and the hypotheses are known."""
        used, facts = _free_indices(gap), []
        for (value, known), indices in self.facts:
            options = [[i for i in used if self.normal.within(i, index)] for index in indices]
            for chosen in product(*options):
                instance = value.xreplace(dict(zip(indices, chosen, strict=True)))
                instance = self.normal(instance) if instance.has(*ARRAYS) else instance
                facts.append(Fact(self._abstracted(instance), known))
        return signs.follows(Fact(self._abstracted(gap), wanted), facts, effort)

    def _abstracted(self, value: Any) -> Any:
        for array in _outermost(value, *ARRAYS) - set(self.stand_ins):
            known = evident(array)
            facts = {
                "nonzero": 0 not in known,
                "nonnegative": -1 not in known,
                "nonpositive": 1 not in known,
            }
            facts["real"] = bool(array.is_real) or self.problem.relation != "=="
            self.stand_ins[array] = sp.Dummy("s", **{fact: True for fact in facts if facts[fact]})
        return value.xreplace(self.stand_ins)

    def _on_one_range(self, gap: Any) -> Any:
        """Write out the first and last terms of a sum that is a few terms longer than another."""
        totals = _outermost(gap, Total)
        ranges = {tuple(limit[1:]) for total in totals for limit in total.args[1:]}
        ranges |= {ends for rule in self.normal.rules for ends in rule.bound.values()}
        for total in sorted(totals, key=sp.default_sort_key):
            term, *limits = total.args
            for limit, (low, high) in product(limits, ranges):
                index, first, last = limit
                before, after = low - first, last - high
                if not (before.is_Integer and after.is_Integer and self._at_most(low, high + 1)):
                    continue
                if max(before, after) > 0:
                    low, high = first + max(before, 0), last - max(after, 0)
                    if not self._at_most(low, high + 1):
                        continue
                    ends = [*(first + k for k in range(before)), *(last - k for k in range(after))]
                    others = [other for other in limits if other != limit]
                    own = new_index(low)
                    parts = [term.xreplace({index: end}) for end in ends]
                    whole = sp.Add(*parts, Total(term.xreplace({index: own}), (own, low, high)))
                    whole = self.normal(Total(whole, *others) if others else whole)
                    return self._on_one_range(self.normal(gap.xreplace({total: whole})))
        return gap

    def _term_by_term(self, gap: Any, wanted: Signs, effort: int, depth: int) -> bool:
        """Bring the terms under one sum. What holds for each of its terms holds for it."""
        terms = sp.Add.make_args(gap)
        totals = [part for term in terms for part in _summands(term)]
        ranges = {tuple(limit[1:]) for total in totals for limit in total.args[1:]}
        for first, last in sorted(ranges, key=sp.default_sort_key):
            index, count = self.normal.index(first, last), last - first + 1
            if wanted == POSITIVE and not count.is_positive:
                continue
            options = [list(_opened(term, index, first, last)) for term in terms]
            rest = sp.Add(*(term for term, ways in zip(terms, options, strict=True) if not ways))
            rest_holds = rest == 0 or self._shows(rest, wanted | ZERO, effort, depth)
            # The rest may be shared among all the terms, or join the one at its own index.
            shares = [sp.S.Zero] * rest_holds + [rest / count] * bool(
                rest != 0 and count.is_positive
            )
            if wanted == NONNEGATIVE:
                own = (k for k in _free_indices(gap) if rest != 0 and self.normal.within(k, index))
                shares += [sp.KroneckerDelta(index, k) * rest for k in own]
            for chosen in islice(product(*filter(None, options)), _MOST_ARRANGEMENTS):
                if any(self._shows(sp.Add(*chosen, s), wanted, effort, depth) for s in shares):
                    return True
        return False


def _free_indices(value: Any) -> list[Any]:
    used = {index for entry in value.atoms(Entry) for index in entry.args[1:]}
    bound = {limit[0] for total in value.atoms(Total) for limit in total.args[1:]}
    return sorted(used - bound, key=sp.default_sort_key)


def _summands(term: Any) -> Sequence[Any]:
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(term))
    return [base for base, k in powers if isinstance(base, Total) and k.is_Integer and k > 0]


def _opened(term: Any, index: Any, first: Any, last: Any) -> Iterator[Any]:
    """Each way to write the term as a sum over this index: what is then summed."""
    for total in _summands(term):
        body, *limits = total.args
        for limit in limits:
            if limit[1:] == (first, last):
                others = [other for other in limits if other != limit]
                inner = body.xreplace({limit[0]: index})
                yield term / total * (Total(inner, *others) if others else inner)


def _outermost(value: Any, *kinds: type) -> set[Any]:
    """The parts of these kinds that are not inside an array or a sum."""
    if isinstance(value, kinds):
        return {value}
    parts = () if isinstance(value, ARRAYS) else value.args
    return set().union(*(_outermost(part, *kinds) for part in parts))
