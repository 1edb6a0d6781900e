"""Linear, polynomial, sparse and logistic regression: peers, hard designs and bad input."""

import re
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DESIGNS = {
    "plain": lambda X, rng: X,
    "binary": lambda X, rng: 1.0 * (X > 0),
    "one-hot": lambda X, rng: np.eye(X.shape[1])[X.argmax(axis=1)],
    "repeated": lambda X, rng: X[:, rng.integers(0, X.shape[1], X.shape[1])],
    "scaled": lambda X, rng: X * 10.0 ** rng.integers(-8, 9, X.shape[1]),
    "correlated": lambda X, rng: X[:, :1] + 10.0 ** -rng.integers(1, 9) * X,
    "offset": lambda X, rng: X + 10.0 ** rng.integers(0, 9, X.shape[1]),
}
FITS = [
    reference.linear_regression,
    partial(reference.lasso, penalty=0.5),
    partial(reference.elastic_net, l1=0.5, l2=0.5),
    partial(reference.logistic_regression, penalty=0.5),
]


def designs(kind, count=60):
    """Tall and wide matrices of one kind, each with a generator for the rest of its problem."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        yield DESIGNS[kind](rng.standard_normal(rng.integers(1, (30, 12))), rng), rng


def data(rows=40, columns=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns)) + 1
    return X, X[:, :2] @ [2, -1] + 3 + rng.standard_normal(rows)


@pytest.fixture(scope="module")
def peers():
    return pytest.importorskip("sklearn.linear_model")


def assert_same_model(ours, theirs, tolerance):
    assert_allclose(ours.weights, theirs.coef_.ravel(), atol=tolerance, rtol=0)
    assert_allclose(ours.intercept, np.ravel(theirs.intercept_)[0], atol=tolerance, rtol=0)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(40, 6), (10, 25)])
class TestAgainstScikitLearn:
    def test_linear_and_ridge(self, peers, shape, intercept):
        X, y = data(*shape)
        fit = partial(reference.linear_regression, X, y, intercept=intercept)
        assert_same_model(fit(), peers.LinearRegression(fit_intercept=intercept).fit(X, y), 1e-12)
        assert_same_model(fit(3), peers.Ridge(3, fit_intercept=intercept).fit(X, y), 1e-12)

    @pytest.mark.parametrize("ratio", [1, 0.6])
    def test_lasso_and_elastic_net(self, peers, shape, intercept, ratio):
        (X, y), alpha = data(*shape), 0.3
        theirs = peers.ElasticNet(
            alpha, l1_ratio=ratio, fit_intercept=intercept, tol=1e-14, max_iter=10**5
        ).fit(X, y)
        l1, l2 = 2 * len(X) * alpha * ratio, len(X) * alpha * (1 - ratio)
        ours = reference.elastic_net(X, y, l1, l2, intercept=intercept)
        assert_same_model(ours, theirs, 1e-10)
        assert_array_equal(ours.weights == 0, theirs.coef_ == 0)
        assert 0 in ours.weights

    def test_logistic(self, peers, shape, intercept):
        X, y = data(*shape)
        y = y > np.median(y)
        theirs = peers.LogisticRegression(
            C=2, fit_intercept=intercept, solver="newton-cholesky", tol=1e-13
        ).fit(X, y)
        ours = reference.logistic_regression(X, y, 1 / (2 * 2), intercept=intercept)
        assert_same_model(ours, theirs, 1e-10)
        assert_allclose(ours.probabilities(X), theirs.predict_proba(X)[:, 1], atol=1e-10)
        assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("name", "degree", "least_digits"),
    [
        ("Norris", 1, 14.1),
        ("Pontius", 2, 13.5),
        ("Filip", 10, 14.0),  # above the 7.6 that rounded powers of x allow
        ("Wampler1", 5, 15),
        ("Wampler2", 5, 13.2),
        ("Wampler3", 5, 15),
        ("Wampler4", 5, 15),
        ("Wampler5", 5, 15),
        ("Longley", None, 14.6),
    ],
)
def test_nist(shared, name, degree, least_digits):
    lines = (shared / "nist" / f"{name}.dat").read_text(encoding="ascii").splitlines()
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)", "\n".join(lines[:60]), re.M), float)
    table = np.loadtxt(lines[60:])
    if degree is None:
        model = reference.linear_regression(table[:, 1:], table[:, 0])
        got = np.append(model.intercept, model.weights)
    else:
        got = reference.polynomial_regression(table[:, 1], table[:, 0], degree).coefficients
    assert round(-np.log10(max(abs(got / certified - 1).max(), 1e-15)), 1) >= least_digits


def test_polynomial_matches_numpy():
    X, y = data()
    theirs = np.polynomial.Polynomial.fit(X[:, 0], y, 4)
    ours = reference.polynomial_regression(X[:, 0], y, 4)
    assert_allclose(ours.coefficients, theirs.convert().coef, atol=1e-12)
    assert_allclose(ours.predict(X), theirs(X), rtol=1e-11)
    assert ours.predict([]).shape == (0,)
    assert ours.predict(1e200) == np.sign(ours.coefficients[-1]) * np.inf


@pytest.mark.parametrize(
    "x", [1e15 + np.arange(6), np.geomspace(1e-9, 1e9, 6), [0, 1e-20, 2e-20, 1, 2, 3]]
)
def test_polynomial_interpolates_distant_and_clustered_inputs(x):
    y = [1, -2, 3, 5, -1, 0.5]
    assert_array_equal(reference.polynomial_regression(x, y, 5).predict(x), y)


def test_linear_regression_gives_exact_zeros():
    assert reference.linear_regression([[0], [1], [2]], [1, 0, 1], 1).weights == 0
    model = reference.linear_regression([[0.1, 0], [0.1, 1], [0.1, 2]], [1, 3, 5])
    assert (*model.weights, model.intercept) == (0, 2, 1)


@pytest.mark.parametrize("fit", FITS)
def test_an_offset_leaves_the_weights(fit):
    X, y = data()
    X, y = np.round(4 * X), 1.0 * (y > 4)
    assert_allclose(fit(X + 2.0**50, y).weights, fit(X, y).weights, atol=1e-14)


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_extreme_scales(scale):
    X, y = data()
    odd = np.arange(len(X)) % 2
    pairs = [
        (reference.linear_regression(X * scale, y), reference.linear_regression(X, y)),
        (reference.lasso(X * scale, y, 9 * scale), reference.lasso(X, y, 9)),
        (reference.logistic_regression(X * scale, odd), reference.logistic_regression(X, odd)),
    ]
    for scaled, plain in pairs:
        assert_allclose(scaled.weights * scale, plain.weights, rtol=1e-13)
        assert_allclose(scaled.predict(X * scale), plain.predict(X), rtol=1e-13)
    intercept = reference.linear_regression(X, y * scale).intercept
    assert intercept == reference.linear_regression(X, y).intercept * scale


@pytest.mark.parametrize("kind", DESIGNS)
def test_elastic_net_meets_its_optimality_conditions(kind):
    for X, rng in designs(kind):
        y, l1, l2 = (
            rng.integers(0, 3, len(X)),
            10.0 ** rng.integers(-9, 2),
            rng.choice([0, 1e-6, 1]),
        )
        w = reference.elastic_net(X, y, l1, l2).weights
        A, b = (X - X[0]) - (X - X[0]).mean(axis=0), y - y.mean()
        pull = 2 * A.T @ (b - A @ w) - 2 * l2 * w
        excess = np.where(w != 0, abs(pull - l1 * np.sign(w)), abs(pull) - l1)
        terms = np.linalg.norm(A, axis=0) * np.linalg.norm(abs(A) @ abs(w) + abs(b)) + l1
        assert (excess <= 1e-13 * terms).all()


def test_lasso_is_zero_from_the_critical_penalty_on():
    X, y = data()
    critical = 2 * abs(X.T @ (y - y.mean())).max()
    assert not reference.lasso(X, y, critical * (1 + 1e-12)).weights.any()
    assert np.count_nonzero(reference.lasso(X, y, critical * (1 - 1e-12)).weights) == 1


@pytest.mark.parametrize("kind", DESIGNS)
def test_penalized_logistic_fit_is_stationary(kind):
    for X, rng in designs(kind):
        y, penalty = rng.integers(0, 2, len(X)), rng.choice([1e-10, 1e-3, 1e4])
        if np.ptp(y):
            model = reference.logistic_regression(X, y, penalty)
            A, theta = np.column_stack([X, np.ones(len(X))]), [*model.weights, model.intercept]
            decay = 2 * penalty * np.append(model.weights, 0)
            misses = reference.sigmoid((1 - 2 * y) * (A @ theta))
            terms = (misses * (1 + abs(A) @ np.abs(theta))) @ abs(A) + abs(decay)
            assert (abs(reference.logistic_gradient(A, y, theta) + decay) <= 1e-12 * terms).all()


def test_logistic_converges_with_dependent_columns_and_a_tiny_penalty():
    groups = [1, 5, 5, 3, 4, 1, 4, 1, 5, 3, 0, 3, 4, 1, 1, 5, 5, 6]
    y = [0, 1, 0, 0, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 0]
    model = reference.logistic_regression(np.eye(7)[groups], y, 1e-10)
    assert_allclose(model.probabilities(np.eye(7)[[0, 1, 5]]), [0, 0.6, 0.8], atol=1e-7)


@pytest.mark.parametrize("kind", ["plain", "binary", "one-hot", "repeated", "scaled"])
def test_separability_matches_a_linear_program(kind):
    optimize = pytest.importorskip("scipy.optimize")
    verdicts = set()
    for X, rng in designs(kind):
        y = rng.integers(0, 2, len(X))
        Z = np.column_stack([X, np.ones(len(X))]).T * (2 * y - 1)
        Z = Z[Z.any(axis=1)]
        Z /= abs(Z).max(axis=1, keepdims=True)
        balanced = optimize.linprog(0 * y, A_eq=Z, b_eq=np.zeros(len(Z)), bounds=(1, None)).success
        verdicts.add(balanced)
        if balanced:
            reference.logistic_regression(X, y)
        else:
            with pytest.raises(reference.SeparableDataError):
                reference.logistic_regression(X, y)
    assert verdicts == {True, False}


def test_separability_is_decided_by_a_hair():
    y = [0, 1, 0, 1]
    assert reference.logistic_regression([[0], [1], [1 + 1e-12], [2]], y).weights > 0
    for third in (1, 1 - 1e-12):
        with pytest.raises(reference.SeparableDataError, match="penalty"):
            reference.logistic_regression([[0], [1], [third], [2]], y)


def test_a_distant_correct_example_changes_nothing():
    X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
    got = reference.logistic_regression([*X, [1e100]], [*y, 1]).weights
    assert_allclose(got, reference.logistic_regression(X, y).weights, rtol=1e-14)


def test_overflowing_scores():
    model = reference.LogisticModel(np.array([4.0, -4.0]), np.float64(0))
    assert_array_equal(model.probabilities([[1e308, 1e308], [1e308, 0]]), [0.5, 1])
    assert reference.logistic_gradient([[1e200]], [0], [1e200]) == 1e200


@pytest.mark.parametrize("fit", FITS)
def test_dtype_is_kept_and_arguments_are_not_written(fit):
    X, y = data()
    X, y = X.astype(np.float32), (y > 4).astype(np.float32)
    X.flags.writeable = y.flags.writeable = False
    model = fit(X, y)
    assert model.weights.dtype == model.intercept.dtype == np.float32
    with pytest.raises(ValueError, match="X must have 6 columns"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="y has 39 entries"):
        fit(X, y[1:])
    with pytest.raises(ValueError, match="X must be finite"):
        fit(X * np.nan, y)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("linear_regression", ([[1]], [1], -1), "penalty"),
        ("lasso", ([[1]], [1], np.nan), "penalty"),
        ("elastic_net", ([[1]], [1], 1, -1), "l2"),
        ("soft_threshold", ([1], -1), "threshold"),
        ("polynomial_regression", ([1, 1, 2], [1, 2, 3], 2), "2 distinct values"),
        ("polynomial_regression", ([1, 2], [1, 2], 0.5), "degree must be an integer"),
        ("polynomial_regression", (range(50), range(50), 41), "degree must be at most 40"),
        ("polynomial_regression", ([1e-300, *range(50)], range(51), 40), "magnitudes in x"),
        ("logistic_regression", ([[1], [2]], [0.5, 1]), "y must hold classes"),
        ("logistic_regression", ([[1], [2]], [1, 1], 1), "only one class"),
        ("logistic_gradient", ([[1]], [-1], [1]), "y must hold only 0 and 1"),
        ("logistic_gradient", ([[1]], [1], [1, 2]), "w has 2 entries"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, function)(*arguments)


def test_examples_that_are_all_zero_are_not_separable():
    assert reference.logistic_regression([[0], [0]], [0, 1], intercept=False).weights == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_repeated_column_changes_no_probability(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(60, 2)), rng.integers(2, size=60)
    repeated = np.column_stack([X, X.sum(axis=1), X[:, 0]])
    plain, fit = (reference.logistic_regression(data, y) for data in (X, repeated))
    # Both gradients are down to rounding, and the problem in X is well conditioned.
    assert np.allclose(fit.probabilities(repeated), plain.probabilities(X), 0, 1e-12)
    assert abs(fit.weights).max() < 10 * abs(plain.weights).max()


def test_a_weight_far_below_the_intercept_is_kept():
    model = reference.linear_regression([[0], [0], [1], [1]], [1, 1, 2.0**-100, 2], 0)
    assert (model.weights.tolist(), model.intercept) == ([2.0**-101], 1)
