"""Codes found by optimization: sparse coding and predictive sparse decomposition."""

import sympy as sp

from spec.claim import Claim, Status, Steps, claim
from spec.lemmas import SQUARED_NORM
from spec.steps import AtMost, Derived, Every

sparse_coding = Claim(
    "autoencoder.sparse-coding",
    "Sparse coding has no parametric encoder: the code minimizes norm(Dh - x)² + λ Σ |h_i|. At the"
    " minimum, 2D'(x - Dh) equals λ sign(h_i) where h_i ≠ 0, and is at most λ in size elsewhere.",
    hypotheses=("The decoder is linear, with the atoms of a dictionary as the columns of D.",),
)


@claim(
    "autoencoder.sparse-coding-certificate",
    "Let c = 2D'(x - Dh). If every |c_i| ≤ λ and c_i h_i = λ|h_i|, then h is a global minimizer of"
    " norm(Dh - x)² + λ Σ |h_i|.",
    Status.PROVED,
)
def certificate() -> Steps:
    d, k = sp.symbols("d k", integer=True, positive=True)
    D, x = sp.MatrixSymbol("D", d, k), sp.MatrixSymbol("x", d, 1)
    h, g = sp.MatrixSymbol("h", k, 1), sp.MatrixSymbol("g", k, 1)
    c, move = 2 * D.T * (x - D * h), g - h
    yield Derived(
        "At any other code g, the squared error rises by a squared norm less c'(g - h). With"
        " c_i h_i = λ|h_i|, the objective so rises by at least Σ (λ|g_i| - c_i g_i).",
        "norm(Dg - x)² - norm(Dh - x)²",
        (D * g - x).T * (D * g - x) - (D * h - x).T * (D * h - x),
        (D * move).T * (D * move) - (c.T * move + move.T * c) / 2,
        lemma=SQUARED_NORM,
    )
    size, above, below = sp.symbols("s a b", nonnegative=True)
    yield Every(
        "|c_i| ≤ λ means λ = (a + b)/2 and c_i = (a - b)/2 for some a, b ≥ 0. For either sign of"
        " g_i, the term λ|g_i| - c_i g_i is not negative.",
        (
            AtMost(f"g_i = {entry}", (above - below) / 2 * entry, (above + below) / 2 * abs(entry))
            for entry in (size, -size)
        ),
    )


predictive_sparse_decomposition = Claim(
    "autoencoder.psd",
    "Predictive sparse decomposition adds γ norm(h - f(x))² to the objective of sparse coding. The"
    " code is that of sparse coding at γ = 0, and approaches the encoder's f(x) as γ grows.",
    hypotheses=("The decoder is affine, and γ ≥ 0.",),
)
