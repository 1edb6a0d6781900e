"""Mixtures of Gaussians: the density, the posterior of the latent index, and EM."""

from spec.claim import Claim

GAUSSIAN_MIXTURE = Claim(
    "graphical.gaussian-mixture",
    "Summing out the latent index k gives the density p(x) = Σ π_k N(x; μ_k, Σ_k). The posterior"
    " π_k N(x; μ_k, Σ_k) / p(x) is the chance that component k produced x.",
    hypotheses=("The weights π_k sum to 1, and each Σ_k is positive definite.",),
)

MIXTURE_EM = Claim(
    "graphical.mixture-em",
    "A step of EM gives each component the weight, mean and covariance of the data as weighted by"
    " its posterior. It never lowers the likelihood, and it commutes with a shift of the data.",
    hypotheses=("No covariance collapses; the likelihood is unbounded there.",),
)
