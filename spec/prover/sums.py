"""A normal form for expressions with sums of any length.

Products are multiplied out, Kronecker deltas are summed away, what does not depend on an index
leaves its sum, and the indices get standard names. Each rewrite is an identity, so equal forms
prove equality. Different forms prove nothing.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import Any

import sympy as sp

from spec.prover.decision import Unsupported
from spec.prover.indices import ARRAYS, Det, Entry, Inv, Total, entry_of, new_index

Ranges = Mapping[Any, tuple[Any, Any]]
"""The first and last value of each index."""


class Symmetric(Entry):
    @classmethod
    def eval(cls, label: Any, i: Any, j: Any) -> Any:
        return cls(label, j, i) if i.compare(j) > 0 else None


@dataclass(frozen=True)
class _Rule:
    """The sum of `term` over `bound` equals `value`, whatever the `free` indices are."""

    term: Any
    bound: Ranges
    free: Ranges
    value: Any


class Normalizer:
    """`kinds` has the known properties of each matrix's label, such as "symmetric".

    `at_most(a, b)` says whether the hypotheses give a ≤ b.
    """

    def __init__(self, kinds: Mapping[Any, set[str]], at_most: Callable[[Any, Any], bool]) -> None:
        self.kinds, self.at_most = kinds, at_most
        self.ranges: dict[Any, tuple[Any, Any]] = {}
        self.rules: list[_Rule] = []
        self.known: dict[Any, Any] = {}
        self.matrices: dict[Any, tuple[Any, bool]] = {}
        self.corners: dict[Any, tuple[Any, Any]] = {}

    def index(self, first: Any, last: Any) -> Any:
        index = new_index(sp.sympify(first))
        self.ranges[index] = (sp.sympify(first), last)
        return index

    def __call__(self, node: Any) -> Any:
        if node not in self.known:
            self.known[node] = self._normal(node) if node.args else node
        return self.known[node]

    def _normal(self, node: Any) -> Any:
        match node:
            case Entry():
                return self._entry(node)
            case Total():
                term, bound = self.opened(node)
                return self._summed(term, bound)
            case Det() | Inv():
                return self._of_matrix(node)
            case sp.exp():
                return multiplied(*map(sp.exp, sp.Add.make_args(self(node.exp))))
            case sp.log():
                factors = sp.Mul.make_args(sp.together(self(node.args[0])))
                rest = sp.Mul(*(factor for factor in factors if not factor.is_positive))
                logs = (_logarithm(factor, self) for factor in factors if factor.is_positive)
                return sp.Add(*logs, sp.log(rest))
        if not isinstance(node, sp.Expr | sp.Rel | sp.Tuple | sp.And | sp.Or):
            return node
        parts = [self(part) for part in node.args]
        if node.is_Mul:
            return multiplied(*parts)
        return multiplied(node.func(*parts)) if node.is_Pow else node.func(*parts)

    def _entry(self, node: Any) -> Any:
        label, *at = node.args
        kinds = self.kinds.get(label, ())
        if "diagonal" in kinds and at[0] != at[1]:
            return sp.KroneckerDelta(*at) * Entry(label, at[0], at[0])
        return Symmetric(*node.args) if "symmetric" in kinds else node

    def opened(self, total: Any) -> tuple[Any, list[Any]]:
        """The term of a sum, with new indices."""
        term, *limits = total.args
        new = {index: self.index(first, last) for index, first, last in limits}
        return term.xreplace(new), list(new.values())

    def _summed(self, term: Any, bound: Sequence[Any]) -> Any:
        return sp.Add(*(self._product_summed(part, bound) for part in sp.Add.make_args(self(term))))

    def _product_summed(self, term: Any, bound: Sequence[Any]) -> Any:
        for index in bound:
            offsets = {at - index for e in term.atoms(Entry) for at in e.args[1:] if at.has(index)}
            if offsets and all(offset.is_Integer for offset in offsets) and (shift := min(offsets)):
                new = self.index(*(end + shift for end in self.ranges[index]))
                others = [other for other in bound if other != index]
                return self._summed(term.xreplace({index: new - shift}), [*others, new])
        factors = sp.Mul.make_args(term)
        for delta in (factor for factor in factors if isinstance(factor, sp.KroneckerDelta)):
            for index, value in (delta.args, delta.args[::-1]):
                if index in bound and not value.has(index) and self.within(value, index):
                    rest = [other for other in bound if other != index]
                    return self._summed(term.xreplace({index: value}), rest)
        for factor in factors:
            base, count = factor.as_base_exp()
            if isinstance(base, Total) and count.is_Integer and count > 0 and base.has(*bound):
                inner, more = self.opened(base)
                if not any(end.has(*bound) for index in more for end in self.ranges[index]):
                    return self._summed(term / base * inner, [*bound, *more])
        groups = [({index}, sp.S.One) for index in bound]
        outside = []
        for factor in factors:
            touched = [group for group in groups if factor.has(*group[0])]
            if not touched:
                outside.append(factor)
                continue
            groups = [group for group in groups if group not in touched]
            indices = set().union(*(indices for indices, _ in touched))
            groups.append((indices, sp.Mul(factor, *(part for _, part in touched))))
        closed = (self._closed(part, [i for i in bound if i in own]) for own, part in groups)
        return multiplied(*outside, *closed)

    def within(self, value: Any, index: Any) -> bool:
        first, last = self.ranges[index]
        low, high = self.ranges.get(value, (value, value))
        return self.at_most(first, low) and self.at_most(high, last)

    def _closed(self, term: Any, bound: list[Any]) -> Any:
        """A sum whose indices are all linked by its factors."""
        if len(bound) == 1 and not any(a.has(*bound) for a in term.atoms(*ARRAYS, sp.Function)):
            (first, last), (index,) = self.ranges[bound[0]], bound
            if term == 1 and not self.at_most(first, last + 1):
                return sp.Max(0, last - first + 1)
            if self.at_most(first, last + 1):
                value = sp.summation(term, (index, first, last))
                if not value.has(sp.Sum):
                    return self(value)
        for rule in self.rules:
            for rest, left, value in self._matches(rule, term, bound):
                return self._summed(rest * value, left)
        height = max((_height(total) for total in term.atoms(Total)), default=0)
        names = {
            index: _standard_index(height, place, index.is_positive, index.is_nonnegative)
            for place, index in enumerate(_ordered(term, {i: self.ranges[i] for i in bound}))
        }
        return Total(term.xreplace(names), *((new, *self.ranges[i]) for i, new in names.items()))

    def _matches(self, rule: _Rule, term: Any, bound: list[Any]) -> Iterator[tuple[Any, ...]]:
        """Each way in which a part of the sum is the rule's: what is left, and the rule's value."""
        options = [
            [
                i
                for i in bound
                if self.ranges[i] == ends and _labels(term, i) == _labels(rule.term, own)
            ]
            for own, ends in rule.bound.items()
        ]
        for chosen in product(*options):
            if len(set(chosen)) < len(chosen):
                continue
            part = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if factor.has(*chosen)))
            others = {i for entry in part.atoms(Entry) for i in entry.args[1:]} - set(chosen)
            for free in product(others, repeat=len(rule.free)):
                names = dict(zip((*rule.bound, *rule.free), (*chosen, *free), strict=True))
                fits = all(map(self.within, free, rule.free))
                if fits and rule.term.xreplace(names) == part:
                    left = [index for index in bound if index not in chosen]
                    yield term / part, left, rule.value.xreplace(names)

    def learn(self, zero: Any, free: Sequence[Any]) -> None:
        """From now on, replace the longest sum in this expression, which is 0 at all indices."""
        terms = sp.Add.make_args(self(zero))
        candidates = [
            (total, term)
            for term in terms
            for total in sp.Mul.make_args(term)
            if isinstance(total, Total) and (term / total).is_nonzero
            if all(total.has(index) for index in free) and not (term / total).has(*ARRAYS)
        ]
        if not candidates:
            return
        total, lead = max(
            candidates,
            key=lambda pair: (
                len(pair[0].args),
                len(pair[0].atoms(Entry)),
                sp.default_sort_key(pair[0]),
            ),
        )
        value = (lead - sp.Add(*terms)) * total / lead
        if not value.has(total):
            term, bound = self.opened(total)
            ranges = ({index: self.ranges[index] for index in group} for group in (bound, free))
            self.rules.append(_Rule(term, next(ranges), next(ranges), value))
            self.known.clear()

    def _of_matrix(self, node: Any) -> Any:
        """The inverse gets a label, with the rules that it cancels its matrix on either side."""
        entry, (_, _, size), *at = node.args
        if any(entry.has(index) for index in self.ranges):
            raise Unsupported("A matrix to invert may not depend on the index of a sum.")
        if size not in self.corners:
            self.corners[size] = (self.index(0, size - 1), self.index(0, size - 1))
        i, j = self.corners[size]
        plain, flipped = self(entry_of(node, i, j)), self(entry_of(node, j, i))
        if (flipped, size) in self.matrices and flipped != plain:
            plain, flipped, at = flipped, plain, at[::-1]
        kinds = self.kinds.get(plain.args[0], set()) if isinstance(plain, Entry) else set()
        if "orthogonal" in kinds and at:
            return plain.xreplace({i: at[1], j: at[0]})
        if at and plain.xreplace({sp.KroneckerDelta(i, j): sp.S.Zero}) == 0:
            return sp.KroneckerDelta(*at) / self(entry_of(node, at[0], at[0]))
        if plain == sp.KroneckerDelta(i, j):
            return sp.S.One
        label, learned = self.matrices.setdefault((plain, size), (sp.Dummy(real=True), False))
        if not at:
            nonzero = "invertible" in kinds or None
            facts = {"positive": True} if "positive_definite" in kinds else {"nonzero": nonzero}
            value = Entry(sp.Symbol(f"det {label.dummy_index}", real=True, **facts))
            return sp.sign(value) if "orthogonal" in kinds else value
        kind = Symmetric if plain == flipped else Entry
        if not learned:
            self.matrices[plain, size] = (label, True)
            k = new_index()
            for term in (
                plain.xreplace({j: k}) * kind(label, k, j),
                kind(label, i, k) * plain.xreplace({i: k}),
            ):
                self.learn(Total(term, (k, 0, size - 1)) - sp.KroneckerDelta(i, j), (i, j))
        return kind(label, *at)


def _logarithm(positive: Any, normal: Normalizer) -> Any:
    base, exponent = positive.as_base_exp()
    if not (base.is_positive and exponent.is_real):
        return sp.log(positive)
    return multiplied(exponent, sp.expand_log(sp.log(normal(base))))


def multiplied(*factors: Any) -> Any:
    """The product as a sum of products. Unlike `expand`, this leaves divisors as they are."""
    terms = [sp.S.One]
    for factor in factors:
        terms = [a * b for a in terms for b in sp.Add.make_args(factor)]
    return sp.Add(*map(_multiplied_out, terms))


def _multiplied_out(term: Any) -> Any:
    factors = list(sp.Mul.make_args(term))
    for place, factor in enumerate(factors):
        base, count = factor.as_base_exp()
        if base.is_Add and count.is_Integer and count > 0:
            result = sp.Mul(*factors[:place], *factors[place + 1 :])
            for _ in range(count):
                result = multiplied(result, base)
            return result
    return term


def _height(total: Any) -> int:
    return 1 + max((_height(inner) for inner in total.args[0].atoms(Total)), default=0)


@cache
def _standard_index(height: int, place: int, positive: Any, nonnegative: Any) -> Any:
    """Sums of different height have different names, so none captures another's index."""
    facts = {"positive": positive or None, "nonnegative": nonnegative or None}
    return sp.Dummy(f"i{height}{place}", integer=True, **facts)


def _labels(term: Any, index: Any) -> set[Any]:
    return {entry.args[0] for entry in term.atoms(Entry) if entry.has(index)}


def _ordered(term: Any, ranges: Ranges) -> list[Any]:
    """The indices, in an order that depends on their roles and not on their names."""
    if len(ranges) == 1:
        return list(ranges)
    colors = {index: _number(ends) for index, ends in ranges.items()}
    named = False  # other indices are told apart only to break a tie, as they may be renamed
    while len(set(colors.values())) < len(colors):
        refined = {
            index: hash((color, _fingerprint(term, colors | {index: 0}, named)))
            for index, color in colors.items()
        }
        if len(set(refined.values())) > len(set(colors.values())):
            colors = refined
        elif not named:
            named = True
        else:
            tied = (i for i in colors if list(colors.values()).count(colors[i]) > 1)
            colors[min(tied, key=colors.__getitem__)] += 1
    return sorted(colors, key=colors.__getitem__)


def _fingerprint(node: Any, colors: Mapping[Any, int], named: bool) -> int:
    if not node.args:
        if node.is_Symbol and node.is_integer:
            return colors.get(node, hash(node) if named else 1)
        return hash(node) if node.is_Dummy else _number(node)
    parts = [_fingerprint(part, colors, named) for part in node.args]
    unordered = isinstance(node, sp.Add | sp.Mul | Symmetric | sp.KroneckerDelta)
    return hash((_number(type(node).__name__), *(sorted(parts) if unordered else parts)))


@lru_cache(maxsize=1024)
def _number(value: Any) -> int:
    """Unlike the hash of a string, it is the same in every run."""
    return zlib.crc32(str(value).encode())
