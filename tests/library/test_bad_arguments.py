"""Arguments of the wrong kind are refused by name, in every topic alike."""

import numpy as np
import pytest

import reference

RAGGED = [[1, 2], [3]]
RNG = np.random.default_rng(0)
MODEL = reference.linear_autoencoder([[0, 1], [1, 0]], 1)
X, Y = [[0], [1]], [0, 1]


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("X", "linear_regression", (RAGGED, Y)),
        ("y", "lasso", (X, RAGGED, 1)),
        ("x", "polynomial_regression", (RAGGED, Y, 1)),
        ("X", "logistic_regression", (RAGGED, Y)),
        ("w", "logistic_gradient", (X, Y, RAGGED)),
        ("H", "newton_step", (RAGGED, Y)),
        ("g", "steepest_direction", (RAGGED,)),
        ("A", "constrained_quadratic_minimum", (np.eye(2), Y, RAGGED, Y)),
        ("X", "factor_analysis", (RAGGED, 1)),
        ("labels", "classification_accuracy", (Y, RAGGED)),
        ("sizes", "mlp_init", (RAGGED, RNG)),
        ("sizes", "autoencoder_init", (RAGGED, RNG)),
        ("X", "cross_validate", (reference.linear_regression, np.subtract, RAGGED, Y, 2)),
        ("fit", "cross_validate", ("ridge", np.subtract, X, Y, 2)),
        ("loss", "cross_validate", (reference.linear_regression, "squared", X, Y, 2)),
        ("estimator", "enumerated_bias_variance", ("mean", 0.5, Y, [0.5, 0.5], 2)),
        ("estimator", "simulated_bias_variance", ("mean", 0.5, lambda rng: 0, 2, RNG)),
        ("draw", "simulated_bias_variance", (np.mean, 0.5, Y, 2, RNG)),
        ("observed", "condition_joint", ([0.5, 0.5], [0])),
        ("best", "early_stopping_step", (0.25, Y, 0.5)),
        ("trainers", "pretrain_stack", (X, 2)),
        ("x", "sample_mean", (np.ma.masked_array([1, 200], [0, 1]),)),
        ("x", "softmax", (np.ma.masked_array([1, 200], [0, 1]),)),
        ("labels", "classification_accuracy", (Y, np.ma.masked_array(Y, [0, 1]))),
        ("labels", "cross_entropy", (np.eye(2), np.ma.masked_array(Y, [0, 1]))),
        ("start", "simulate_chain", (np.eye(2), RAGGED, 1, RNG)),
        ("sizes", "joint_table_parameters", (3,)),
    ],
)
def test_the_argument_is_named(name, function, arguments):
    with pytest.raises(ValueError, match=rf"^{name} must"):
        getattr(reference, function)(*arguments)


def test_a_mask_that_hides_nothing_is_accepted():
    assert reference.sample_mean(np.ma.masked_array([1, 3])) == 2


def test_autoencoder_options_are_named():
    with pytest.raises(ValueError, match=r"^code_unit must"):
        reference.autoencoder_init([2, 1], RNG, code_unit="unknown")
    with pytest.raises(ValueError, match=r"^project must"):
        reference.autoencoder_train(MODEL, print, 0.1, project="ball")
