"""The standard facts that a proof may cite. SymPy does not prove them; the suite tests each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lemma:
    """A fact that a step may cite. It needs a numerical check."""

    id: str
    statement: str


SQUARED_NORM = Lemma(
    "lemma.squared-norm", "For a real vector a, a'a ≥ 0, with equality only at a = 0."
)
CAUCHY_SCHWARZ = Lemma(
    "lemma.cauchy-schwarz",
    "For real vectors, |a'b| ≤ norm(a) norm(b), with equality only when they are parallel.",
)
MEAN_VALUE = Lemma(
    "lemma.mean-value",
    "A function whose derivative is positive on an interval increases there.",
)
TRIANGLE = Lemma(
    "lemma.triangle",
    "For complex numbers, |Σ z_i| ≤ Σ |z_i|, with equality only when all point the same way.",
)
SPECTRAL = Lemma(
    "lemma.spectral",
    "A real symmetric matrix is Q diag(λ) Q' for an orthogonal Q and real λ.",
)
RANK = Lemma(
    "lemma.rank",
    "The solutions of Av = 0 and those of A'v = 0 have the same dimension, for square A.",
)
ADJUGATE = Lemma(
    "lemma.adjugate",
    "A square A has an adjugate B with AB = BA = det(A) I and the principal minors on its"
    " diagonal. B ≠ 0 if the solutions of Av = 0 form a line.",
)
OPERATOR_NORM = Lemma(
    "lemma.operator-norm",
    "Each matrix A has a number K with norm(Ad + e) ≤ K norm(d) + norm(e) for all d and e.",
)
TAYLOR = Lemma(
    "lemma.taylor",
    "If f is C², then f(x + d) = f(x) + g'd + d'Hd/2 + r norm(d)², where r tends to 0 with d.",
)
CONVEXITY = Lemma(
    "lemma.convexity",
    "A function whose second derivative is nowhere negative lies on or below its chords.",
)
VARIATIONS = Lemma(
    "lemma.variations",
    "If g is continuous and ∫ g η dx = 0 for every continuous η that vanishes outside a bounded"
    " set, then g = 0.",
)
