"""Sparse codes against scikit-learn, on degenerate dictionaries, and in dictionary learning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reference
from reference import sparse_codes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DICTIONARIES = {
    "random": lambda D, rng: D,
    "tied": lambda D, rng: D.round(),
    "nearly repeated": lambda D, rng: D[np.arange(len(D)) % 2] + 10.0 ** -rng.integers(17) * D,
    "unlike atoms": lambda D, rng: D * 10 ** rng.uniform(-8, 8, (len(D), 1)),
    "unlike features": lambda D, rng: D * 10 ** rng.uniform(-8, 0, D.shape[1]),
    "rank two": lambda D, rng: rng.standard_normal((len(D), 2)) @ D[:2],
}


def test_codes_of_digits_are_scikit_learns():
    digits = pytest.importorskip("sklearn.datasets").load_digits().data / 16
    encode = pytest.importorskip("sklearn.decomposition").sparse_encode
    D, X = digits[:100], digits[100:120]
    assert_allclose(sparse_codes(D, X, 0.5), encode(X, D, alpha=0.25), rtol=0, atol=1e-11)


@pytest.mark.parametrize("kind", DICTIONARIES)
@pytest.mark.parametrize("l1", [0, 1e-14, 1e-6, 0.1, 2])
def test_optimality_conditions_hold_to_rounding(kind, l1):
    rng = np.random.default_rng(0)
    for _ in range(20):
        k, d = rng.integers(2, 25), rng.integers(1, 12)
        D, x = DICTIONARIES[kind](rng.standard_normal((k, d)), rng), rng.integers(-3, 4, d)
        (h,), lengths = sparse_codes(D, [x], l1), np.linalg.norm(D, axis=1)
        pull = D @ (x - h @ D)
        violation = np.where(h == 0, abs(pull) - l1 / 2, abs(pull - l1 / 2 * np.sign(h)))
        assert np.all(violation <= 16 * 2**-53 * lengths * (np.linalg.norm(x) + abs(h) @ lengths))
        assert np.count_nonzero(h) <= d


@pytest.mark.parametrize(
    "atom, x, l1, code",
    [(1e-200, 1e-100, 1e-300, 5e99), (1e200, 1e300, 1e300, 1e100), (1e-200, 1, 1e300, 0)],
)
def test_extreme_scales(atom, x, l1, code):
    assert_allclose(sparse_codes([[atom]], [[x]], l1), [[code]], rtol=1e-15)


def test_predictive_sparse_decomposition_learns_the_atoms_and_an_encoder():
    rng = np.random.default_rng(0)
    atoms = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    X = np.vstack([size * atoms for size in (-2, -1, 1, 2)])

    def objective(model):
        return reference.psd_objective(model, X, reference.psd_codes(model, X, 0.5, 0.2), 0.5, 0.2)

    start = reference.autoencoder_init([3, 3], rng)
    model = reference.autoencoder_train(
        start, objective, 0.3, momentum=0.5, max_steps=300, project=reference.clip_atoms
    ).model
    assert_allclose(abs(model.decoder[0].weights @ atoms.T).max(axis=0), 1, atol=1e-3)
    predicted = reference.mlp_forward(model.encoder, X).output
    assert_allclose(predicted, reference.psd_codes(model, X, 0.5, 0.2), atol=0.1)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="X must have 2 columns"):
        sparse_codes(np.eye(2), [[1]], 1)
    with pytest.raises(ValueError, match="dictionary must be finite"):
        sparse_codes([[np.inf]], [[1]], 1)
    with pytest.raises(ValueError, match="l1"):
        sparse_codes([[1]], [[1]], -1)
    deep = reference.autoencoder_init([3, 2, 1], np.random.default_rng(0))
    with pytest.raises(ValueError, match="decoder must be one layer"):
        reference.psd_codes(deep, np.eye(3), 1, 1)
