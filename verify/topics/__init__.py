"""Numerical checks, one module a topic. `spec` has the claims in a module of the same name."""

# fmt: off
TOPICS = (
    "regression",
    "units",
    "loss",
    "markov",
    "mixing",
    "principal_components",
    "factor_models",
    "autoencoders",
    "autoencoder_objectives",
    "code_penalties",
    "sparse_coding",
    "boltzmann",
    "estimators",
    "likelihood",
    "conditionals",
    "conditioning",
    "calculus",
    "directions",
    "optimizers",
    "second_order",
    "constraints",
    "minimization",
)
