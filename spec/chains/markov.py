"""Markov chains: evolution, the stationary distribution, and convergence to it."""

from fractions import Fraction
from functools import cache
from itertools import combinations, pairwise, product
from math import prod
from typing import Any

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from spec.claim import Status, Steps, claim, pitfall
from spec.lemmas import ADJUGATE, RANK, TRIANGLE
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute
from spec.symbols import array, column, every, i, j, k, n, same, total

SIZES = (4, 3, 2)  # a step shows its last case, and the smallest reads best
STOCHASTIC = "T[new, old] is the probability of a move: no entry is negative, and columns sum to 1."


def _applied(T: Any, v: Any, index: Any) -> sp.Expr:
    """Entry `index` of Tv, for a matrix given as a function of its two indices."""
    return total(T(index, j) * v[j], j)


def _stochastic(T: Any) -> sp.Eq:
    return sp.Eq(total(T(i, every)), 1)


def _moves(new: Any, old: Any) -> sp.Expr:
    return array("T", nonnegative=True)[new, old]


@cache
def chain(n: int, *, positive: bool = False) -> sp.ImmutableMatrix:
    """The general chain: a symbol for each move, and on the diagonal what its column leaves."""
    sign = {"positive" if positive else "nonnegative": True}
    moves = sp.Matrix(n, n, lambda i, j: sp.Symbol(f"t{i + 1}{j + 1}", **sign) if i != j else 0)
    return sp.ImmutableMatrix(moves + sp.diag(*(1 - sum(moves[:, j]) for j in range(n))))


def _complex_column(name: str, n: int) -> sp.ImmutableMatrix:
    """An eigenvector of a stochastic matrix need not be real."""
    return sp.ImmutableMatrix(sp.symbols(f"{name}1:{n + 1}"))


def determinant(A: sp.MatrixBase) -> sp.Expr:
    """Taken in a polynomial ring, which is far quicker than on expressions."""
    exact = DomainMatrix.from_Matrix(A)
    return exact.domain.to_sympy((-1) ** A.rows * exact.charpoly()[-1])


@cache
def principal_minors(n: int) -> sp.ImmutableMatrix:
    """Entry i is the determinant of I - T without row and column i."""
    balance = sp.eye(n) - chain(n, positive=True)
    return sp.ImmutableMatrix([determinant(balance.minor_submatrix(i, i)) for i in range(n)])


def stationary_formula(n: int) -> sp.ImmutableMatrix:
    return principal_minors(n) / sum(principal_minors(n))


@cache
def solved(n: int) -> tuple[sp.ImmutableMatrix, sp.Expr]:
    """Numerators and a denominator for the solution of Tπ = π with Σπ = 1.

    The last balance equation follows from the others, so the normalization takes its place.
    """
    equations = (sp.eye(n) - chain(n, positive=True))[:-1, :].col_join(sp.ones(1, n))
    A, b = DomainMatrix.from_Matrix(equations).unify(DomainMatrix.from_Matrix(sp.eye(n)[:, -1]))
    numerators, denominator = A.solve_den(b, method="charpoly")
    return sp.ImmutableMatrix(numerators.to_Matrix()), A.domain.to_sympy(denominator)


@claim(
    "markov.evolution",
    "One step takes a distribution p to Tp, which is again a distribution, so t steps take it to"
    " T^t p.",
    Status.PROVED,
    hypotheses=(STOCHASTIC,),
)
def evolution() -> Steps:
    start = array("p", nonnegative=True)
    after = _applied(_moves, start, i)
    yield Let("Add up the ways to arrive at state i.", "(Tp)_i", after)
    yield AtMost("No entry of Tp is negative.", 0, after)
    yield Equal(
        "Its entries have the same sum as those of p. Induction on t does the rest.",
        total(after),
        total(start[j], j),
        given=_stochastic(_moves),
    )

    def by_paths(T: sp.MatrixBase, p: sp.MatrixBase, steps: int) -> sp.Matrix:
        law = sp.zeros(T.rows, 1)
        for path in product(range(T.rows), repeat=steps + 1):
            law[path[-1]] += p[path[0]] * prod(T[new, old] for old, new in pairwise(path))
        return law

    T = sp.Matrix([[3, 0, 1], [2, 4, 5], [1, 2, 0]]) / 6
    p = sp.Matrix([1, 2, 4]) / 7
    yield Let("As an example, take this chain and this start.", "(T, p)", (T, p))
    yield Every(
        "Adding up the probability of every path of t steps gives T^t p, for t from 1 to 4.",
        (Derived("", "p_t", by_paths(T, p, t), T**t * p) for t in range(1, 5)),
    )


@claim(
    "markov.stationary",
    "A distribution π is at equilibrium when Tπ = π, and then no number of steps changes it."
    " Solving for it gives π_i = M_i / Σ M, where M_i is the determinant of I - T without row and"
    " column i. Shown for 2, 3 and 4 states.",
    Status.PROVED_AT_SIZE,
    hypotheses=(STOCHASTIC, "Every move between two states has positive probability."),
)
def stationary() -> Steps:
    two, three = chain(2, positive=True), chain(3, positive=True)
    pi = column("pi", 2)
    yield Let("Begin with two states.", "T", two)
    (solution,) = sp.linsolve([*(two * pi - pi), sum(pi) - 1], *pi)
    closed = sp.Matrix([two[0, 1], two[1, 0]]) / (two[0, 1] + two[1, 0])
    yield Derived("Solve Tπ = π together with Σπ = 1.", "π", sp.Matrix(solution), closed)
    yield Let("Now three states.", "T", three)
    trees = [
        three[i, j] * three[i, k] + three[i, j] * three[j, k] + three[i, k] * three[k, j]
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1))
    ]
    yield Derived(
        "Solve again. The weight of a state has one term for each tree of moves leading to it.",
        "π ∝",
        solved(3)[0],
        sp.Matrix(trees),
    )
    yield Every(
        "For 2, 3 and 4 states, solving gives the numerators M_i and the denominator Σ M.",
        (
            Derived("", "π", solved(n), (principal_minors(n), sum(principal_minors(n))))
            for n in SIZES
        ),
    )
    yield Every(
        "Substitute to confirm that TM = M. Then T^t π = T^(t-1) π = ... = π.",
        (Equal("", chain(n, positive=True) * solved(n)[0], solved(n)[0]) for n in SIZES),
    )


@claim(
    "markov.perron-frobenius",
    "A stochastic matrix of any size has the eigenvalue 1 and none of greater modulus. If all its"
    " entries are positive, 1 is a simple eigenvalue, the others are smaller in modulus, and the"
    " stationary distribution is unique, positive, and proportional to the principal minors M_i of"
    " I - T.",
    Status.PROVED,
    hypotheses=(STOCHASTIC,),
)
def perron_frobenius() -> Steps:
    T, columns = _moves, _stochastic(_moves)
    a, u, v = array("a", nonnegative=True), array("u"), array("v")
    lam, modulus = sp.Symbol("lambda"), sp.Symbol("rho", real=True)
    delta, S = sp.symbols("delta S", positive=True)
    yield Equal(
        "The rows of T - I add up to 0, so it is singular: 1 is an eigenvalue.",
        total(T(i, k) - same(i, k)),
        0,
        given=[sp.Eq(total(T(i, k)), 1), k <= n],
        lemma=RANK,
    )
    yield AtMost(
        "Let Tv = λv, with a = |v| and ρ = |λ|. The triangle inequality bounds each ρ a_r. Add"
        " these bounds.",
        modulus * total(a[i]),
        total(_applied(T, a, i)),
        given=modulus * a[every] <= _applied(T, a, every),
        lemma=TRIANGLE,
    )
    yield Equal(
        "T keeps the sum S = Σ a, which is positive.",
        total(_applied(T, a, i)),
        total(a[i]),
        given=columns,
    )
    yield AtMost("So no eigenvalue exceeds 1 in modulus.", modulus, 1, given=modulus * S <= S)
    yield Equal(
        "An eigenvector of any λ ≠ 1 sums to 0, as the left side is 0. The identity is linear, so"
        " it holds for complex v too.",
        total(lam * v[i] - _applied(T, v, i)),
        (lam - 1) * total(v[i]),
        given=columns,
    )

    def R(new: Any, old: Any) -> sp.Expr:
        return array("R", nonnegative=True)[new, old]

    def positive(new: Any, old: Any) -> sp.Expr:
        return R(new, old) + delta

    yield Let(
        "From here on T is positive. Take its least entry δ > 0 from all.", "T_ij", positive(i, j)
    )
    yield Equal(
        "On a vector that sums to 0, R acts as T does. So the bounds of step 2 hold with R.",
        _applied(positive, v, k),
        _applied(R, v, k),
        given=sp.Eq(total(v[i]), 0),
    )
    yield Equal(
        "And R shrinks the sum of a.",
        total(_applied(R, a, i)),
        (1 - n * delta) * total(a[i]),
        given=_stochastic(positive),
    )
    yield Below(
        "So an eigenvector that sums to 0 has |λ| < 1. That covers every λ ≠ 1.",
        modulus,
        1,
        given=modulus * S <= (1 - n * delta) * S,
    )
    yield Equal(
        "If u and v are eigenvectors of 1, so is this vector, unless it is 0. It sums to 0, so it"
        " is 0: the eigenvectors of 1 form a line.",
        total(u[i] * total(v[j], j) - v[i] * total(u[j], j)),
        0,
    )
    yield Equal(
        "If 1 were not simple, some Tu - u would be an eigenvector of 1. But it sums to 0.",
        total(_applied(T, u, i) - u[i]),
        0,
        given=columns,
    )
    slack = array("s", nonnegative=True)
    yield AtMost(
        "At λ = 1, s = Ta - a has no negative entry, and sums to 0 by step 3. So s = 0, and a is"
        " stationary.",
        slack[k],
        total(slack[i]),
    )
    yield Below(
        "Then a = Ta is positive. Divided by its sum, it is π.",
        0,
        _applied(positive, a, k),
        given=total(a[i]) > 0,
    )
    pi, c = array("pi", positive=True), array("c")
    yield Equal(
        "The adjugate B of I - T has (I - T)B = 0, so B_ij = π_i c_j. This entry of B(I - T) is 0"
        " too, so T'c = c. By step 1 such c are constant, and M_i = B_ii is c π_i.",
        total(pi[i] * c[j] * (same(j, k) - T(j, k)), j),
        pi[i] * (c[k] - total(T(j, k) * c[j], j)),
        lemma=ADJUGATE,
    )


def contraction(n: int, delta: sp.Symbol) -> list[Equal]:
    """R = T - δ acts as T does on vectors that sum to 0, and its columns sum to 1 - nδ."""
    R = chain(n) - delta * sp.ones(n)
    free, a = _complex_column("v", n - 1), column("a", n, nonnegative=True)
    v = free.col_join(sp.Matrix([-sum(free)]))
    return [
        Equal("", R * v, chain(n) * v),
        Equal("", sum(R * a), (1 - n * delta) * sum(a), lemma=TRIANGLE),
    ]


def primitive_patterns(n: int) -> list[list[set[int]]]:
    """Each irreducible aperiodic chain on n states, as the states that each one can move to."""
    subsets = [set(c) for size in range(1, n + 1) for c in combinations(range(n), size)]
    found = []
    for moves in map(list, product(subsets, repeat=n)):
        within = [reached(moves, steps) for steps in range(1, n + 1)]
        if all(len(set().union(*(ends[i] for ends in within))) == n for i in range(n)):
            # Every loop is made of loops of at most n moves, so these lengths set the period.
            loops = [k + 1 for k, ends in enumerate(within) if any(i in ends[i] for i in range(n))]
            if sp.gcd_list(loops) == 1:
                found.append(moves)
    return found


def reached(moves: list[set[int]], steps: int) -> list[set[int]]:
    """Where the chain can be after exactly this many steps, from each start."""
    ends = [{start} for start in range(len(moves))]
    for _ in range(steps):
        ends = [set().union(*(moves[state] for state in states)) for states in ends]
    return ends


@claim(
    "markov.convergence",
    "If p_t has a limit, the limit is stationary. If the chain is irreducible and aperiodic, p_t"
    " tends to π from every start. Shown for 2 and 3 states.",
    Status.PROVED_AT_SIZE,
    hypotheses=(STOCHASTIC,),
    pitfalls=("P37",),
)
def convergence() -> Steps:
    delta, t = sp.Symbol("delta", positive=True), sp.Symbol("t", positive=True)

    def imbalance(n: int) -> Equal:
        limit, now, later = column("q", n), column("d", n), column("e", n)
        step = chain(n) * (limit + now) - (limit + later)
        return Equal("", step - (chain(n) * now - later), chain(n) * limit - limit)

    yield Every(
        "Write p_t = q + d and p_(t+1) = q + e. As Tp_t - p_(t+1) = 0, we have Tq - q = e - Td,"
        " which tends to 0 if q is the limit. So Tq = q.",
        map(imbalance, (3, 2)),
    )
    yield Every(
        "For each pattern of zeros that is irreducible and aperiodic, every entry of T^k is"
        " positive at k = (n - 1)² + 1.",
        (
            Derived("", "entries", sum(map(len, reached(moves, (n - 1) ** 2 + 1))), n * n)
            for n in (2, 3)
            for moves in primitive_patterns(n)
        ),
    )
    yield Every(
        "T^k is stochastic, with a least entry δ > 0. On v = p - π, which sums to 0, it acts as"
        " R = T^k - δ ≥ 0 does. So k steps multiply Σ|v| by at most 1 - nδ.",
        (case for n in (3, 2) for case in contraction(n, delta)),
    )
    odds = sp.Symbol("s", positive=True)
    yield Equal(
        "That factor is 0, or 1/(1 + s) for some s > 0, and its powers vanish.",
        sp.Limit((1 + odds) ** -t, t, sp.oo),
        0,
    )


@pitfall(
    "P37",
    "A chain that has a stationary distribution converges to it, and nothing predicts how long"
    " that takes.",
    "A periodic chain need not converge, and for a small chain the rate can be computed.",
)
def periodic_chain() -> Steps:
    swap, start, even = sp.Matrix([[0, 1], [1, 0]]), sp.Matrix([1, 0]), sp.Matrix([1, 1]) / 2
    yield Let("This chain swaps its two states.", "T", swap)
    yield Derived("It has a stationary distribution.", "Tπ", swap * even, even)
    yield Derived(
        "From (1, 0) it is back at the start in two steps.", "p_2", swap**2 * start, start
    )
    yield Refute(Below("It gets nearer to π.", distance(swap**2 * start, even), Fraction(1, 2)))
    T, pi = sp.Matrix([[9, 2], [1, 8]]) / 10, sp.Matrix([2, 1]) / 3
    t = sp.Symbol("t", integer=True, positive=True)
    yield Let("This one converges to (2/3, 1/3).", "T", T)
    predicted = sp.Rational(7, 10) ** t / 3
    yield Derived(
        "Its total-variation distance from π is known at every step.",
        "distance",
        distance(T**t * start, pi),
        predicted,
    )
    burn_in = next(k for k in range(99) if distance(T**k * start, pi) < sp.Rational(1, 100))
    yield Derived("So is the first step at which that is below 0.01.", "t", burn_in, 10)


def distance(p: sp.MatrixBase, q: sp.MatrixBase) -> sp.Expr:
    """The total-variation distance."""
    return sum(abs(sp.factor(entry)) for entry in p - q) / 2
