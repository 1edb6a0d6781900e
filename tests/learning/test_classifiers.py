"""Naive Bayes and the estimates of risk, against scikit-learn and on bad input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def labeled(columns=4):
    rng = np.random.default_rng(0)
    classes = rng.choice(3, 60, p=[0.5, 0.3, 0.2])
    return rng.standard_normal((60, columns)) + classes[:, None], np.array(["c", "a", "b"])[classes]


def squared(predictions, y):
    return (predictions - y) ** 2


def assert_same_classifier(ours, theirs, X):
    assert_array_equal(ours.classes, theirs.classes_)
    assert_allclose(ours.probabilities(X), theirs.predict_proba(X), rtol=1e-12)
    assert_allclose(ours.log_probabilities(X), theirs.predict_log_proba(X), atol=1e-12)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("smoothing", [0, 1e-9, 0.1])
def test_gaussian_naive_bayes_matches_scikit_learn(smoothing):
    peers, (X, labels) = pytest.importorskip("sklearn.naive_bayes"), labeled()
    ours = reference.gaussian_naive_bayes(X, labels, smoothing * X.var(axis=0).max())
    assert_same_classifier(ours, peers.GaussianNB(var_smoothing=smoothing).fit(X, labels), X)


@pytest.mark.parametrize("categories", [None, 6, [4, 5, 6, 7]])
def test_categorical_naive_bayes_matches_scikit_learn(categories):
    peers, (X, labels) = pytest.importorskip("sklearn.naive_bayes"), labeled()
    X = np.clip(X, 0, 3).astype(int)
    ours = reference.categorical_naive_bayes(X, labels, 0.5, categories=categories)
    theirs = peers.CategoricalNB(alpha=0.5, min_categories=categories).fit(X, labels)
    assert_same_classifier(ours, theirs, X)


def test_many_features_do_not_underflow():
    X, labels = labeled(columns=2000)
    model = reference.gaussian_naive_bayes(X, labels)
    assert reference.classification_accuracy(model.predict(X), labels) == 1
    assert np.isfinite(model.log_probabilities(X)).all()


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_gaussian_naive_bayes_ignores_the_scale(scale):
    X, labels = labeled()
    got = reference.gaussian_naive_bayes(X * scale, labels).probabilities(X * scale)
    assert_allclose(got, reference.gaussian_naive_bayes(X, labels).probabilities(X), rtol=1e-13)


def test_impossible_and_unknown_values_are_errors():
    model = reference.categorical_naive_bayes([[0, 0], [1, 1]], [0, 1], smoothing=0)
    with pytest.raises(ValueError, match="row 1 of X has probability 0"):
        model.predict([[0, 0], [0, 1]])
    with pytest.raises(ValueError, match="column 1 of X"):
        model.predict([[0, 2]])


def test_accuracy_matches_scikit_learn():
    metrics, (_, labels) = pytest.importorskip("sklearn.metrics"), labeled()
    got = reference.classification_accuracy(labels[::-1].astype(object), labels)
    assert got == metrics.accuracy_score(labels, labels[::-1])


@pytest.mark.parametrize("folds", [2, 7, 60])
def test_cross_validation_matches_scikit_learn(folds):
    selection = pytest.importorskip("sklearn.model_selection")
    peers, (table, _) = pytest.importorskip("sklearn.linear_model"), labeled()
    X, y = table[:, 1:], table[:, 0]
    splits = zip(
        reference.k_fold_splits(60, folds, shuffle=False),
        selection.KFold(folds).split(X),
        strict=True,
    )
    for ours, theirs in splits:
        assert [part.tolist() for part in ours] == [part.tolist() for part in theirs]
    result = reference.cross_validate(
        reference.linear_regression, squared, X, y, folds, shuffle=False
    )
    model = peers.LinearRegression()
    scores = selection.cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error")
    assert_allclose(result.fold_risks, -scores, atol=1e-12)
    losses = squared(selection.cross_val_predict(model, X, y, cv=folds), y)
    assert_allclose(result.losses, losses, atol=1e-12)
    assert_allclose(result.risk, losses.mean(), atol=1e-12)


def test_shuffled_losses_come_back_in_the_order_of_the_data():
    y, rng = np.arange(10.0), np.random.default_rng(0)
    result = reference.cross_validate(lambda X, y: np.zeros_like, squared, y, y, 3, rng)
    assert_array_equal(result.losses, y**2)


def test_weighted_losses_may_overflow_on_the_way():
    assert reference.empirical_risk([1e308, 0, 0, 0], importance=[4, 1, 1, 1]) == 1e308


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("gaussian_naive_bayes", ([[1], [1], [2], [3]], [0, 0, 1, 1]), "added_variance"),
        ("gaussian_naive_bayes", ([[1], [2]], [0]), "labels has 1 entries"),
        ("gaussian_naive_bayes", ([[1], [2]], [0, None]), "labels must hold only"),
        ("gaussian_naive_bayes", ([[1], [2]], [0, np.nan]), "labels must not hold NaN"),
        ("categorical_naive_bayes", ([[0.5]], [0]), "column 0 of X"),
        ("categorical_naive_bayes", ([[1e12]], [0]), "column 0 of X"),
        ("categorical_naive_bayes", ([[0]], [0], -1), "smoothing"),
        ("classification_accuracy", (["1"], [1]), "both hold strings"),
        ("classification_accuracy", ([1, 2], [1]), "predicted has 2 entries"),
        ("k_fold_splits", (3, 4), "folds must be at most"),
        ("k_fold_splits", (3, 1), "folds"),
        ("k_fold_splits", (3, 2, 0.5), "rng"),
        ("cross_validate", (lambda X, y: 0, squared, [1, 2], [1, 2], 2), "fit must return"),
        ("cross_validate", (lambda X, y: abs, np.dot, [1, 2], [1, 2], 2), "one number an example"),
        ("cross_validate", (lambda X, y: abs, squared, [1, 2], [1], 2), "X and y"),
        ("empirical_risk", ([np.nan],), "losses"),
        ("noise_corrected_losses", ([0, 1], [[0.5, 0.5], [0.5, 0.5]]), "singular"),
        ("noise_corrected_losses", ([0, 1], [[0.9, 0.1], [0.3, 0.7]]), "column of transition"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, function)(*arguments)
