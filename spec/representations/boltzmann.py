"""When an encoder and a decoder are conditionals of one joint, as in the Boltzmann machine."""

from itertools import product
from typing import Any

import sympy as sp

from spec.arithmetic import Arithmetic, Array
from spec.claim import Claim, Status, Steps, claim
from spec.steps import Derived, Every, Let, Refute


def joint_weights(m: Arithmetic, W: Array, b: Array, c: Array, V: Array, H: Array) -> Array:
    """exp(v'Wh + b'v + c'h) for each row v of V (down) and each row h of H (across)."""
    return m.exp(V @ W @ H.T + m.sum(V * b) + m.sum(H * c).T)


def _states(units: int) -> list[tuple[int, ...]]:
    return list(product((0, 1), repeat=units))


def _conditionals(W: sp.Matrix, b: sp.Matrix, c: sp.Matrix) -> list[Derived]:
    """P(h | v) from the joint and as a product of sigmoids, given exp of each parameter."""
    d, k = W.shape

    def odds(v: tuple[int, ...], j: int) -> Any:
        return c[j] * sp.prod(W[i, j] ** v[i] for i in range(d))

    def weight(v: tuple[int, ...], h: tuple[int, ...]) -> Any:
        pairs = sp.prod(W[i, j] ** (v[i] * h[j]) for i in range(d) for j in range(k))
        return pairs * sp.prod(map(pow, b, v)) * sp.prod(map(pow, c, h))

    return [
        Derived(
            f"h = {h}, v = {v}",
            f"P({h} | {v})",
            weight(v, h) / sum(weight(v, other) for other in _states(k)),
            sp.prod(1 / (1 + odds(v, j) ** (1 - 2 * h[j])) for j in range(k)),
        )
        for v, h in product(_states(d), _states(k))
    ]


@claim(
    "autoencoder.rbm",
    "Under the joint P(v, h) ∝ exp(v'Wh + b'v + c'h), the units of each layer are independent given"
    " the other, with P(h_j = 1 | v) = sigmoid(W'v + c)_j and P(v_i = 1 | h) = sigmoid(Wh + b)_i.",
    Status.PROVED_AT_SIZE,
    hypotheses=("Every unit is 0 or 1.",),
)
def restricted_boltzmann_machine() -> Steps:
    encoder, decoder = [], []
    for d, k in ((1, 1), (1, 2), (2, 2)):
        W = sp.Matrix(d, k, sp.symbols(f"w:{d * k}", positive=True))
        b, c = (sp.Matrix(sp.symbols(names, positive=True)) for names in (f"b:{d}", f"c:{k}"))
        encoder += _conditionals(W, b, c)
        decoder += _conditionals(W.T, c, b)
    yield Every(
        "For layers of (1, 1), (1, 2) and (2, 2) units, write w, b and c for the exponentials of"
        " the parameters, and divide the joint by its sum over h."
        " In every state this is the product of sigmoids.",
        encoder,
    )
    yield Every("Dividing by the sum over v gives the decoder.", decoder)


likelihood = Claim(
    "autoencoder.rbm-likelihood",
    "A restricted Boltzmann machine has log P(v) = b'v + Σ softplus(W'v + c) - log Z. The gradient"
    " in (W, b, c) is the mean of (vh', v, h) given v, less their mean under the model.",
    hypotheses=("Every unit is 0 or 1.",),
)

sampling = Claim(
    "autoencoder.rbm-sampling",
    "Block Gibbs sampling converges to P(v). Contrastive divergence stops the chain early, so it"
    " is biased; its mean tends to the gradient of the log-likelihood as the chain grows.",
    hypotheses=("Every unit is 0 or 1, and the parameters are finite.",),
)


def odds_ratio(table: Any) -> Any:
    return table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0])


@claim(
    "autoencoder.stochastic-compatibility",
    "There are an encoder Q(h | x) and a decoder P(x | h) that no joint distribution has as its two"
    " conditionals.",
    Status.ENUMERATED,
)
def stochastic_compatibility() -> Steps:
    encoder, decoder = sp.Matrix([[3, 1], [1, 3]]) / 4, sp.ones(2, 2) / 2
    yield Let("For binary x (down) and h (across), let h mostly copy x.", "Q(h | x)", encoder)
    yield Let("Let the decoder ignore h.", "P(x | h)", decoder)
    joint = sp.Matrix(2, 2, sp.symbols("p:2:2"))
    over_h, over_x = sp.diag(*(joint * sp.ones(2, 1))), sp.diag(*(sp.ones(1, 2) * joint))
    equations = [*(joint - over_h * encoder), *(joint - decoder * over_x)]
    (solution,) = sp.linsolve(equations, *joint)
    yield Derived(
        "Solve p(x, h) = p(x) Q(h | x) = p(h) P(x | h), which is linear in p.",
        "p",
        list(solution),
        [0, 0, 0, 0],
    )
    yield Refute(Derived("That is a distribution.", "Σ p", sum(solution), 1))
