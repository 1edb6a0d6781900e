"""Several targets, several classes, and rank at the precision of the input."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 4)) + 2
Y = X @ RNG.standard_normal((4, 3)) + RNG.standard_normal((200, 3))
SUMMED = np.column_stack([X, X[:, 0] + X[:, 1]])
LINEAR = [
    reference.linear_regression,
    partial(reference.linear_regression, penalty=2, intercept=False),
    partial(reference.lasso, penalty=50),
    partial(reference.elastic_net, l1=50, l2=3),
]


@pytest.mark.parametrize("fit", LINEAR)
@pytest.mark.parametrize("targets", [1, 3])
def test_several_targets_are_fitted_each_on_its_own(fit, targets):
    together, apart = fit(X, Y[:, :targets]), [fit(X, y) for y in Y.T[:targets]]
    same = partial(assert_allclose, rtol=0, atol=1e-13, strict=True)  # sums in another order
    same(together.weights, np.transpose([model.weights for model in apart]))
    same(together.intercept, np.array([model.intercept for model in apart]))
    same(together.predict(X), np.transpose([model.predict(X) for model in apart]))


def test_the_bare_solvers_take_several_targets():
    W = reference.ridge(X, Y, 2)
    assert_array_equal(W.T, [reference.ridge(X, y, 2) for y in Y.T])
    assert_allclose(reference.mse_gradient(X, Y, W), -2 * 2 * W / len(X), 0, 1e-13)
    with pytest.raises(ValueError, match="w has 2 columns, but y has 3"):
        reference.mse_gradient(X, Y, W[:, :2])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_rounded_sum_of_columns_is_dependent(dtype, intercept):
    fit = partial(reference.linear_regression, intercept=intercept)
    got, true = fit(SUMMED.astype(dtype), Y.astype(dtype)), fit(SUMMED, Y)
    allowed = 8 * float(ml_dtypes.finfo(dtype).eps)  # u κ max|w|, with κ below 8 and w below 2
    assert_allclose(got.weights.astype(float), true.weights, 0, allowed)
    assert_allclose(got.intercept.astype(float), true.intercept, 0, 8 * allowed)


def test_the_dependence_does_not_leak_into_a_feature_of_another_scale():
    units = np.array([1e5, 1e5, 1e-6, 1, 1e5])
    got = reference.least_squares(np.float32(SUMMED * units), Y).T * units
    assert_allclose(got, reference.least_squares(SUMMED, Y).T, 0, 1e-6)  # as above


def test_other_dependences_in_float32():
    percent = np.column_stack([X, 100 - X[:, :3].sum(axis=1)])
    wide = np.tile(X.T[:, :30], (2, 1))[:5] + 0.0
    wide[4] = wide[0] - wide[1] / 3
    fit, y = reference.linear_regression, Y[:, 0]
    assert_allclose(fit(np.float32(percent), y).weights, fit(percent, y).weights, 0, 1e-4)
    solve = partial(reference.least_squares, y=y[:5])
    assert_allclose(solve(np.float32(wide)), solve(wide), 0, 1e-6)
    labels = y > np.median(y)
    got = reference.logistic_regression(np.float32(SUMMED), labels)
    assert abs(got.weights).max() < 10
    true = reference.logistic_regression(X, labels).probabilities(X)
    assert_allclose(got.probabilities(SUMMED), true, 0, 1e-5)
    with pytest.raises(ValueError, match="rank at most 4"):
        reference.probabilistic_pca(np.float32(SUMMED), 4)


def test_a_frame_is_judged_column_by_column():
    frame = pytest.importorskip("pandas").DataFrame(np.float32(SUMMED))
    frame[2] = X[:, 2]
    fit = reference.linear_regression
    assert_allclose(fit(frame, Y).weights, fit(SUMMED, Y).weights, 0, 1e-6)


def test_what_float32_can_resolve_is_kept():
    steps = np.arange(10.0)
    assert reference.linear_regression(np.float32(1e7 + steps[:, None]), 3 * steps).weights == 3
    heavy = np.float32([[1e12, 1e12], [1, 2], [1, 3]])
    assert_array_equal(reference.least_squares(heavy, [0, -1, -2]), [1, -1])
    jitter = np.float32(0.3) + np.float32(2**-25) * (steps[:, None] % 2).astype(np.float32)
    model = reference.linear_regression(jitter, steps)
    assert (model.weights, model.intercept) == (0, 4.5)


def test_a_doubtful_rank_in_float32_warns():
    powers = np.vander(np.linspace(0, 1, 50), 16).astype(np.float32)
    with pytest.warns(reference.AccuracyWarning, match="rank") as caught:
        reference.linear_regression(powers, Y[:50])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("scales", [1, [1e-6, 1, 1e6, 1]])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", [0, 1e-6, 2])
def test_a_fit_of_many_classes_is_stationary(penalty, intercept, scales):
    data, y = SUMMED[:, [0, 1, 2, 4]] * scales, np.argmax(Y - Y.mean(axis=0), axis=1)
    model = reference.logistic_regression(data, y, penalty, intercept=intercept)
    slopes = model.probabilities(data) - np.eye(3)[y]
    gradient = data.T @ slopes + 2 * penalty * model.weights
    assert (abs(gradient) <= 1e-12 * abs(data.T) @ abs(slopes)).all()  # as for two classes
    assert abs(slopes.sum(axis=0)).max() < 1e-12 if intercept else not model.intercept.any()
    assert (abs(model.weights.sum(axis=1)) <= 1e-15 * abs(model.weights).sum(axis=1)).all()


def test_labels_of_any_kind():
    y = Y[:, 0] > np.median(Y[:, 0])
    plain = reference.logistic_regression(X, y)
    assert plain.classes.tolist() == [0, 1]
    for names in (np.array(["no", "yes"]), np.array([-1, 1])):
        model = reference.logistic_regression(X, names[y.astype(int)])
        assert_array_equal(model.weights, plain.weights)
        assert_array_equal(model.predict(X), names[plain.predict(X)])
    pandas = pytest.importorskip("pandas")
    risk = pandas.Categorical(np.where(y, "high", "low"), ["low", "high"], ordered=True)
    assert_array_equal(reference.logistic_regression(X, risk).weights, plain.weights)
