"""Codes found by optimization: sparse coding and predictive sparse decomposition."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, example_rows, float_dtype, nonempty, nonnegative, rounded
from reference._features import (
    aligned,
    feature_names,
    in_order,
)
from reference._summation import column_exponents, times_power_of_two
from reference.networks._primitives import finite
from reference.networks.perceptrons import Layer, mlp_forward
from reference.operations.norms import clip_by_norm
from reference.representations.autoencoders import Autoencoder, halves

__all__ = ["clip_atoms", "psd_codes", "sparse_codes"]

_ROUNDING = 8 * 2.0**-53
"""A correlation is known to about this fraction of the vectors that make up the residual."""


def sparse_codes(dictionary: ArrayLike, X: ArrayLike, l1: float) -> Array:
    """For each row x of X, a code h that minimizes norm(hD - x)² + l1 Σ |h_i|.

    The `dictionary` D has one atom a row. Atoms may have any length, repeat, or outnumber the
    features. An active-set method meets the optimality conditions to rounding in finitely many
    steps, so there is no tolerance to choose, and unused atoms get exact zeros.

    >>> sparse_codes([[1, 0], [0, 1]], [[3, -0.25]], l1=1)
    array([[2.5, 0. ]])
    """
    atoms = nonempty(dictionary, "dictionary", ndim=2)
    data = example_rows(in_order(X, feature_names(dictionary), "X"), "X", atoms.shape[1])
    codes = _codes(atoms, data, nonnegative(l1, "l1"))
    return rounded(codes, float_dtype(dictionary, X))


def psd_codes(model: Autoencoder, X: ArrayLike, l1: float, coupling: float) -> Array:
    """The codes that minimize `psd_objective`, for a decoder of one affine layer.

    The tie to the encoder, coupling norm(h - f(x))², is a squared error too. So this is sparse
    coding of (x - bias, √coupling f(x)) with the dictionary (D, √coupling I).

    >>> model = Autoencoder([Layer([[0]], [1])], [Layer([[1]], [0])])
    >>> psd_codes(model, [[4]], l1=1, coupling=1).round(12)
    array([[2.25]])
    """
    decoder, l1 = _dictionary_layer(model), nonnegative(l1, "l1")
    root, (k, d) = np.sqrt(nonnegative(coupling, "coupling")), decoder.weights.shape
    data = example_rows(aligned(X, model.encoder[0]), "X", d)
    predicted = mlp_forward(model.encoder, data).output
    if predicted.shape[1] != k:
        raise ValueError(f"the code has {predicted.shape[1]} entries, but the decoder takes {k}")
    with np.errstate(over="ignore", under="ignore"):
        targets = np.hstack([data - decoder.bias, root * predicted])
    atoms = np.hstack([decoder.weights, root * np.eye(k)])
    codes = _codes(atoms, finite(targets, "X - bias, or √coupling f(X),"), l1)
    return rounded(codes, float_dtype(X, *(layer.weights for layer in (*model.encoder, decoder))))


def clip_atoms(model: Autoencoder) -> Autoencoder:
    """The nearest model whose atoms, the rows of the decoder's weights, have length at most 1.

    Give it to `autoencoder_train` as `project` when learning a dictionary. Without it, ever longer
    atoms and smaller codes escape the penalty.

    >>> model = Autoencoder([Layer([[1], [1]], [0])], [Layer([[3, 4]], [0, 0])])
    >>> clip_atoms(model).decoder[0].weights.round(12)
    array([[0.6, 0.8]])
    """
    decoder = _dictionary_layer(model)
    return model._replace(decoder=(replace(decoder, weights=clip_by_norm(decoder.weights, 1.0)),))


def _dictionary_layer(model: Autoencoder) -> Layer:
    decoder = halves(model).decoder
    if len(decoder) != 1 or decoder[0].unit != "identity":
        raise ValueError("the decoder must be one layer with the unit 'identity'")
    return decoder[0]


@np.errstate(over="ignore", under="ignore")
def _codes(atoms: Array, X: Array, l1: float) -> Array:
    """Solve with atoms of length 1 and examples of size near 1, so that scales do not matter."""
    atom_exponents, (fraction, l1_exponent) = column_exponents(atoms.T), np.frexp(l1)
    atoms = times_power_of_two(atoms.T, -atom_exponents).T
    lengths = np.where(atoms.any(axis=1), np.linalg.norm(atoms, axis=1), 1)
    atoms, codes = atoms / lengths[:, None], np.empty((len(X), len(atoms)))
    for row, exponent in enumerate(column_exponents(X.T)):
        limits = times_power_of_two(fraction / 2 / lengths, l1_exponent - exponent - atom_exponents)
        code = _active_set(atoms, times_power_of_two(X[row], -exponent), limits)
        codes[row] = times_power_of_two(code / lengths, exponent - atom_exponents)
    return codes


def _active_set(atoms: Array, x: Array, limits: Array) -> Array:
    """The h whose residual r has |atom·r| ≤ limit, with equality and h's sign for atoms in use.

    Each round brings in the atom that most exceeds its limit, and lowers the objective.
    """
    h, signs = np.zeros(len(atoms)), np.zeros(len(atoms))
    visited = set()
    while (state := signs.tobytes()) not in visited:  # only rounding can lead back to a state
        visited.add(state)
        correlations = atoms @ (x - h @ atoms)
        excess = np.where(signs == 0, np.abs(correlations) - limits, 0)
        entering = int(excess.argmax())
        if excess[entering] <= _ROUNDING * (np.linalg.norm(x) + np.abs(h).sum()):
            break
        _enter(atoms, h, signs, entering, np.sign(correlations[entering]), excess[entering])
    return h


def _enter(atoms: Array, h: Array, signs: Array, entering: int, sign: float, excess: float) -> None:
    """Grow one entry of h, in place, until its atom's excess is gone.

    The atoms in use give way by the part of the new atom that they span, which keeps their own
    correlations fixed. One whose entry reaches zero leaves, so they stay independent.
    """
    atom = sign * atoms[entering]
    while True:
        used = np.flatnonzero(signs)
        Q, R = np.linalg.qr(atoms[used].T * signs[used])
        spanned = atom @ Q
        shares, outside = np.linalg.solve(R, spanned), atom - Q @ spanned
        rate = outside @ outside
        independent = rate > (_ROUNDING * (1 + np.abs(shares).sum())) ** 2
        full = excess / rate if independent and len(used) < len(atom) else np.inf
        room = np.divide(abs(h[used]), shares, out=np.full(len(used), np.inf), where=shares > 0)
        step = room.min(initial=full)
        if step == np.inf:  # a spanned atom that nothing gives way to had no true excess
            return
        h[used] = signs[used] * np.maximum(abs(h[used]) - step * shares, 0)
        h[entering] += step * sign
        excess = max(excess - step * rate, 0)
        if step == full:
            signs[entering] = sign
            return
        leaving = used[room.argmin()]
        h[leaving] = signs[leaving] = 0
