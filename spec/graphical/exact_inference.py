"""The partition function, its gradient, and exact marginals by summing and by messages."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.graphical.joint_tables import (
    COLD,
    Table,
    bits,
    dependence_graph,
    dimension,
    edges_text,
    graphs,
    joint,
    potentials,
    subsets,
    tabulated,
)
from spec.sampling import expected, iid, mean
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute

x = sp.Symbol("x", real=True)
beta = sp.Symbol("beta", positive=True)
GAUSSIAN_Z = sp.sqrt(sp.pi / beta)


def over_the_reals(measure: Any) -> Any:
    return sp.Integral(measure, (x, -sp.oo, sp.oo))


@claim(
    "graphical.partition-function",
    "Z is the total of the unnormalized measure. Dividing by it gives a distribution if 0 < Z < ∞,"
    " and otherwise nothing does. Z depends on the potentials' parameters. Enumerated on two bits.",
    Status.ENUMERATED,
)
def partition_function() -> Steps:
    measures = [Table(bits("ab"), entries) for entries in product((0, 1, 3), repeat=4)]
    yield Every(
        "Of the measures with weights 0, 1 and 3, each with Z > 0 sums to 1 when divided by Z.",
        (Derived("", "Σ p", m.normalized().total(), 1) for m in measures if m.total()),
    )
    c, n = sp.Symbol("c", positive=True), sp.Symbol("n", integer=True)
    clash = Table(bits("ab"), [c, 0, 0, c]) * Table(bits("ab"), [0, 1, 1, 0])
    yield Derived("If a = b and a ≠ b are both required, no scale c helps.", "Z", clash.total(), 0)
    yield Equal("Nor does it with the same weight on every count.", sp.Sum(c, (n, 0, sp.oo)), sp.oo)
    theta = sp.Symbol("theta", positive=True)
    cold = joint(Table(table.sizes, [*table.entries[:3], theta]) for table in COLD)
    yield Derived(
        "In the shared cold, give two healthy people the weight θ.",
        "Z",
        cold.total(),
        9 + (1 + theta) ** 2,
    )


@claim(
    "graphical.divergent-z",
    "On the real line, φ(x) = x² has infinite Z. Whether Z is finite can depend on a parameter: for"
    " exp(-βx²) it is sqrt(π/β) if β > 0, and infinite otherwise.",
    Status.PROVED,
)
def divergent_z() -> Steps:
    yield Equal("Integrate x².", over_the_reals(x**2), sp.oo)
    yield Equal("Integrate for β > 0.", over_the_reals(sp.exp(-beta * x**2)), GAUSSIAN_Z)
    b = sp.Symbol("b", nonnegative=True)
    yield AtMost("For β = -b ≤ 0, the log of the potential is never negative.", 0, b * x**2)
    yield Equal("So Z is at least the integral of 1.", over_the_reals(1), sp.oo)


@claim(
    "graphical.energy-model",
    "exp(-E) is positive for every finite energy of either sign, so a Boltzmann distribution can"
    " bring a probability near 0 but not to it. Enumerated on three states.",
    Status.ENUMERATED,
    hypotheses=("Z is finite, as it is when the states are finitely many.",),
    pitfalls=("P35",),
)
def energy_model() -> Steps:
    E = sp.Symbol("E", real=True)
    yield Below("The weight of any real energy is positive.", 0, sp.exp(-E))
    weights = [Fraction(2) ** -energy for energy in (-20, -1, 0, 20)]
    laws = [Table({"x": 3}, three).normalized() for three in product(weights, repeat=3)]
    yield Every(
        "With energies of -20, -1, 0 and 20 bits, every state keeps some probability.",
        (Below("", 0, min(law.entries)) for law in laws),
    )
    chance = sp.exp(-E) / (sp.exp(-E) + 1)
    yield Equal("Against a state of energy 0, the limit is 0.", sp.Limit(chance, E, sp.oo), 0)


@pitfall("P35", "The energy can be chosen freely.", "Z must still be finite.")
def any_energy_will_not_do() -> Steps:
    yield Let("Take this energy on the real line.", "E(x)", x)
    Z = over_the_reals(sp.exp(-x))
    yield Equal("Integrate exp(-E).", Z, sp.oo)
    yield Refute(Derived("It can be normalized.", "Z is finite", Z.doit().is_finite, True))


def belief(factors: Sequence[Table], name: str) -> Table:
    """On a tree: the product of the messages to a variable. Each message is its factor times the
    beliefs beyond it, summed over the factor's other variables."""
    size = next(factor.sizes[name] for factor in factors if name in factor.sizes)
    messages = [Table({name: size}, [1] * size)]
    for factor in factors:
        if name in factor.sizes:
            rest = [other for other in factors if other is not factor]
            beyond = [belief(rest, v) for v in factor.sizes if v != name and _has(rest, v)]
            messages.append(joint([factor, *beyond]).marginal([name]))
    return joint(messages)


def _has(factors: Sequence[Table], name: str) -> bool:
    return any(name in factor.sizes for factor in factors)


@claim(
    "graphical.tree-inference",
    "On a tree, sum-product messages give the exact marginals and conditionals, with no table"
    " larger than a factor. Enumerated on all 16 trees of four variables.",
    Status.ENUMERATED,
    hypotheses=("The evidence has positive probability.",),
)
def tree_inference() -> Steps:
    sizes = {"a": 2, "b": 3, "c": 2, "d": 2}
    trees = [e for e in graphs(sizes) if len(e) == 3 and set().union(*e) == set(sizes)]

    def cases(evidence: Mapping[str, int]) -> Iterator[Derived]:
        for edges in trees:
            factors = potentials(sizes, edges)
            exact = joint(factors).given(evidence)
            factors += [Table({v: 2}, [1, 1]).given({v: state}) for v, state in evidence.items()]
            for name in reversed(sizes):
                yield Derived(
                    "",
                    f"weights of {name} on {edges_text(edges)}",
                    belief(factors, name).entries,
                    exact.marginal([name]).entries,
                )

    yield Every("The messages multiply to the sums over the full table.", cases({}))
    yield Every("So they do with c = 0 and d = 1 observed.", cases({"c": 0, "d": 1}))


@claim(
    "graphical.latent-dependence",
    "Summing out a hidden bit can couple every pair of its n visible neighbors. That takes 2n + 1"
    " parameters, where a clique on them takes 2^n - 1. Enumerated for n from 2 to 5.",
    Status.ENUMERATED,
)
def latent_dependence() -> Steps:
    stars = {
        visible: potentials(bits("h" + visible), [("h", name) for name in visible])
        for visible in ("ab", "abc", "abcd", "abcde")
    }
    yield Every(
        "With h in the model, no two visible bits are joined.",
        (
            Derived("", "edges", sorted(dependence_graph(joint(star))), [(v, "h") for v in visible])
            for visible, star in stars.items()
        ),
    )
    yield Every(
        "With h summed out, each pair is dependent given all the others.",
        (
            Derived(
                "", "edges", len(dependence_graph(joint(star).marginal(v))), sp.binomial(len(v), 2)
            )
            for v, star in stars.items()
        ),
    )
    yield Every(
        "Compare the dimension of the model with that of a clique.",
        (
            Derived(
                "",
                f"for n = {len(v)}",
                (dimension(star), dimension(potentials(bits(v), [v]))),
                (2 * len(v) + 1, 2 ** len(v) - 1),
            )
            for v, star in stars.items()
        ),
    )


@claim(
    "graphical.gradient-estimates",
    "∇ log Z = -E[∇ energy], so the mean of -∇ energy over samples estimates, without bias, a"
    " gradient that would otherwise need a sum over all states. Enumerated on three bits.",
    Status.ENUMERATED,
    hypotheses=("The samples are drawn from the model.",),
)
def gradient_estimates() -> Steps:
    scopes = [scope for scope in subsets("abc") if 1 <= len(scope) <= 2]
    theta = {scope: sp.Symbol("theta_" + "".join(scope), real=True) for scope in scopes}
    energy = tabulated(bits("abc"), lambda s: sum(theta[c] for c in scopes if all(map(s.get, c))))
    energies = [sp.sympify(E) for E in energy.entries]
    Z = sum(sp.exp(-E) for E in energies)
    yield Let("A Boltzmann machine has a term for each bit and each pair.", "Z", Z)
    yield Every(
        "Differentiate log Z. Times Z, it is -Σ exp(-E) ∂E/∂θ over the states.",
        (
            Derived(
                "",
                f"Z ∂ log Z/∂{t}",
                Z * sp.Derivative(sp.log(Z), t),
                -sum(sp.exp(-E) * E.diff(t) for E in energies),
            )
            for t in theta.values()
        ),
    )
    point = {t: sp.log(i) for i, t in enumerate(theta.values(), 2)}
    law = {E: Fraction(str((sp.exp(-E) / Z).xreplace(point))) for E in energies}

    def cases() -> Iterator[Derived]:
        for t in theta.values():
            estimate = {E: -int(E.diff(t)) for E in energies}
            pairs = {draws: mean([estimate[E] for E in draws]) for draws in iid(law, 2)}
            average = expected(pairs.__getitem__, iid(law, 2))
            yield Derived("", f"∂ log Z/∂{t}", average, sp.log(Z).diff(t).xreplace(point))

    yield Every("At θ = log 2, ..., log 7, average the estimate over all pairs of draws.", cases())
