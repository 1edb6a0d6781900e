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
