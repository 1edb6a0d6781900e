"""What loopy belief propagation and the variational bound give in place of the exact answer."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import sympy as sp

from spec.claim import Status, Steps, claim, pitfall
from spec.graphical.joint_tables import Table, bits, conditionals, joint
from spec.steps import AtMost, Below, Derived, Every, Let, Refute

PAIR, UNARY = (4, 1, 1, 4), (2, 1)


def ring(length: int) -> list[Table]:
    """Bits a, b, ... on a cycle, with `PAIR` on every edge and `UNARY` on a."""
    names = "abcdefgh"[:length]
    edges = zip(names, names[1:] + names[0], strict=True)
    return [Table(bits("a"), UNARY), *(Table(bits(edge), PAIR) for edge in edges)]


def ring_belief(length: int) -> Any:
    """The belief in a = 0 at the fixed point of the messages.

    A message is (m, 1) up to scale. By symmetry the same one reaches a from both sides.
    """
    m = sp.Symbol("m", positive=True)
    returned = sp.Matrix(2, 2, PAIR) ** length * sp.diag(*UNARY) * sp.Matrix([m, 1])
    (fixed,) = (root for root in sp.roots(returned[0] - m * returned[1], m) if root > 0)
    return UNARY[0] * fixed**2 / (UNARY[0] * fixed**2 + UNARY[1])


def ring_marginal(length: int) -> Any:
    return joint(ring(length)).marginal("a").normalized().entries[0]


@claim(
    "graphical.loopy-bp",
    "On a graph with cycles, belief propagation is approximate. On rings of 3 to 6 bits with pair"
    " potentials [[4, 1], [1, 4]] and one unary (2, 1), its fixed point is overconfident.",
    Status.ENUMERATED,
    pitfalls=("P17",),
)
def loopy_bp() -> Steps:
    lengths = (6, 5, 4, 3)
    yield Every(
        "Sum the full table.",
        (Derived("", f"p(a = 0) for {n} bits", ring_marginal(n), Fraction(2, 3)) for n in lengths),
    )
    yield Every(
        "Solve for the message that comes back unchanged. It has counted the unary again.",
        (Below("", ring_marginal(n), ring_belief(n)) for n in lengths),
    )


@pitfall(
    "P17",
    "Loopy belief propagation is an exact inference algorithm.",
    "It is approximate on graphs with cycles.",
)
def loopy_is_not_exact() -> Steps:
    yield Let("On a triangle of bits, take these potentials.", "(pair, unary)", (PAIR, UNARY))
    belief = ring_belief(3)
    yield Derived("Solve for the fixed point.", "10,000 belief", round(10_000 * belief), 7404)
    yield Refute(Derived("The belief is the marginal.", "p(a = 0)", ring_marginal(3), belief))


def exact_log(x: Fraction) -> Any:
    """log x as a sum of logs of primes, a form in which equal values look alike."""
    powers = sp.factorrat(sp.Rational(x))
    return sp.Add(*(power * sp.log(prime) for prime, power in powers.items()))


@claim(
    "graphical.variational",
    "log p(v) = ELBO(q) + KL(q, p(h | v)), where ELBO(q) = E_q[log p(v, h) - log q(h)]. So the ELBO"
    " is a lower bound, reached at the posterior. Enumerated for q in fourths on three states.",
    Status.ENUMERATED,
    hypotheses=("q gives no mass to a state of probability 0.",),
)
def variational() -> Steps:
    model = joint(conditionals({"h": 3, "v": 2}, {"h": (), "v": ("h",)}, denominator=7))
    p = model.given({"v": 1}).marginal("h")
    posterior, log_evidence = p.normalized().entries, exact_log(p.total())
    fourths = [(i, j, 4 - i - j) for i in range(5) for j in range(5 - i)]
    candidates = [[Fraction(n, 4) for n in q] for q in sorted(fourths, key=min)]

    def mean_log_ratio(q: Any, r: Any) -> Any:
        """E_q[log r - log q]."""
        return sum(a * (exact_log(b) - exact_log(a)) for a, b in zip(q, r, strict=True) if a)

    def identities() -> Iterator[Derived]:
        for q in candidates:
            elbo, divergence = mean_log_ratio(q, p.entries), -mean_log_ratio(q, posterior)
            yield Derived("", "ELBO + KL", sp.expand(elbo + divergence), log_evidence)

    yield Let("Observe v, and take these joint probabilities.", "p(v, h)", p.entries)
    yield Every("For every q, the two terms add up to log p(v).", identities())
    yield Every(
        "For every q, the ELBO is at most log p(v).",
        (AtMost("", mean_log_ratio(q, p.entries), log_evidence) for q in candidates),
    )
    best = sp.expand(mean_log_ratio(posterior, p.entries))
    yield Derived("At the posterior it is log p(v).", "ELBO", best, log_evidence)
