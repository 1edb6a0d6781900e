"""Every fitting and sampling function, with its defaults, on scikit-learn's bundled data sets.

Rows come as shipped: unscaled, sorted by class, and some columns constant.
"""

from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference

sklearn = pytest.importorskip("sklearn")
for module in ("datasets", "decomposition", "linear_model", "mixture", "naive_bayes"):
    pytest.importorskip(f"sklearn.{module}")

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:::sklearn")
CLASSIFIED = ["iris", "wine", "breast_cancer", "digits"]
MEASURED = ["diabetes", "linnerud"]
COIN = reference.MarkovNetwork([(["a", "b"], [[1, 1e-6], [1e-6, 1]])])


@cache
def load(name):
    return getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)


def near(got, true, digits):
    """Relative to the largest entry. The digits are those that the peer's solver can give."""
    assert_allclose(got, true, 0, 10.0**-digits * np.abs(true).max())


@pytest.mark.parametrize("name", CLASSIFIED + MEASURED)
def test_linear_models(name):
    (X, y), peers = load(name), sklearn.linear_model
    near(
        reference.linear_regression(X, y).predict(X),
        peers.LinearRegression(tol=1e-12).fit(X, y).predict(X),
        9,
    )
    near(X @ reference.least_squares(X, y), X @ np.linalg.lstsq(X, y)[0], 9)
    ridge = peers.Ridge(fit_intercept=False, solver="svd").fit(X, y)
    near(reference.ridge(X, y, 1), ridge.coef_.T, 9)
    for ratio in (1, 0.5):
        theirs = peers.ElasticNet(0.05, l1_ratio=ratio, tol=1e-13, max_iter=10**5).fit(X, y)
        ours = reference.elastic_net(X, y, 0.1 * len(X) * ratio, 0.05 * len(X) * (1 - ratio))
        near(ours.weights, theirs.coef_.T, 7)


def test_curves_through_diabetes():
    X, y = load("diabetes")
    cubic = np.polynomial.Polynomial.fit(X[:, 2], y, 3)
    near(reference.polynomial_regression(X[:, 2], y, 3).predict(X[:, 2]), cubic(X[:, 2]), 12)
    theirs = pytest.importorskip("sklearn.kernel_ridge").KernelRidge(kernel="rbf", gamma=2)
    K = reference.gaussian_kernel(X, X, 0.5)
    near(reference.kernel_ridge(K, y, 1), theirs.fit(X, y).dual_coef_, 10)


@pytest.mark.parametrize("name", CLASSIFIED)
def test_classifiers(name):
    X, y = (part[:400] for part in load(name))
    with pytest.raises(reference.SeparableDataError, match="penalty"):
        reference.logistic_regression(X, y)
    theirs = sklearn.linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    ours, p = reference.logistic_regression(X, y, 0.5), theirs.predict_proba(X)
    near(ours.probabilities(X), p[:, 1] if p.shape[1] == 2 else p, 7)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    codes = np.floor(X / (1 + X.max(axis=0)) * 4)
    p = sklearn.naive_bayes.CategoricalNB().fit(codes, y).predict_proba(codes)
    near(reference.categorical_naive_bayes(codes, y).probabilities(codes), p, 11)
    if name == "digits":
        with pytest.raises(ValueError, match=r"constant in class 0\. Pass a positive added_var"):
            reference.gaussian_naive_bayes(X, y)
    else:
        p = sklearn.naive_bayes.GaussianNB(var_smoothing=0).fit(X, y).predict_proba(X)
        near(reference.gaussian_naive_bayes(X, y).probabilities(X), p, 11)


@pytest.mark.parametrize("name", ["iris", "wine"])
def test_cross_validation_of_sorted_rows(name):
    result = reference.cross_validate(reference.gaussian_naive_bayes, np.not_equal, *load(name), 3)
    assert result.risk < 0.08  # scikit-learn's stratified folds give 0.07 and 0.04


@pytest.mark.parametrize("name", CLASSIFIED + MEASURED)
def test_principal_components(name):
    X = load(name)[0]
    theirs = sklearn.decomposition.PCA(2, svd_solver="full").fit(X)
    near(reference.pca_encode(reference.pca(X, 2), X), theirs.transform(X), 10)
    codes = reference.mlp_forward(reference.linear_autoencoder(X, 2).encoder, X).output
    near(codes, theirs.transform(X), 10)
    covariance = reference.factor_covariance(reference.probabilistic_pca(X, 2))
    near(covariance, theirs.get_covariance() * (1 - 1 / len(X)), 10)
    atoms = theirs.components_
    coded = sklearn.decomposition.sparse_encode(X[:20], atoms, algorithm="lasso_cd", alpha=0.01)
    near(reference.sparse_codes(atoms, X[:20], 0.02), coded, 7)


@pytest.mark.parametrize(
    ("name", "factors"),
    [("iris", 1), ("iris", 2), ("wine", 4), ("breast_cancer", 4), ("diabetes", 3), ("digits", 5)],
)
def test_factor_analysis_converges_at_least_as_high(name, factors):
    X = load(name)[0]
    X = X[:, X.std(axis=0) > 0] / X.std(axis=0)[X.std(axis=0) > 0]
    fit = reference.factor_analysis(X, factors)
    theirs = sklearn.decomposition.FactorAnalysis(factors, tol=1e-4, max_iter=200).fit(X)
    assert fit.converged and len(fit.log_likelihoods) < 300
    assert np.diff(fit.log_likelihoods).min() > -1e-12
    assert reference.factor_log_likelihood(fit.model, X).mean() >= theirs.score(X) - 1e-8
    # A sample covariance has a standard deviation of 0.01 here, so 0.07 is 7 of them.
    drawn = reference.factor_sample(fit.model, 20_000, 0)
    assert abs(np.cov(drawn.T) - reference.factor_covariance(fit.model)).max() < 0.07


@pytest.mark.parametrize("name", CLASSIFIED)
def test_a_mixture_is_a_usable_density(name):
    """It predicts held-out rows no worse than scikit-learn's, to a nat. The digits are counts, so
    they are scored with the noise that spreads each over its unit interval."""
    X = load(name)[0][:800]
    train, test = np.delete(X, slice(0, None, 4), axis=0), X[::4]
    test = test + (name == "digits") * np.random.default_rng(0).uniform(-0.5, 0.5, test.shape)
    fit = reference.fit_gaussian_mixture(train, 3, 0)
    assert fit.converged and not fit.degenerate
    assert fit.added_variance.any() == (name == "digits")
    held_out = reference.gaussian_mixture_log_density(fit.mixture, test)
    theirs = sklearn.mixture.GaussianMixture(3, random_state=0).fit(train).score_samples(test)
    assert held_out.mean() > theirs.mean() - 1
    assert held_out.min() > -2000


def test_a_boltzmann_machine_of_the_digits():
    X = 1.0 * (load("digits")[0][:600] > 7)
    peer = pytest.importorskip("sklearn.neural_network").BernoulliRBM(10, random_state=0).fit(X)
    theirs = reference.RBM(peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_)
    ours = reference.rbm_train(X, 10, 0)
    score = partial(reference.rbm_log_likelihood, visible=X)
    assert score(ours).mean() > score(theirs).mean()
    assert abs(reference.rbm_gibbs(ours, X, 0, steps=5).mean() - X.mean()) < 0.02


def test_networks_on_iris():
    X, y = load("iris")
    start = reference.mlp_init([4, 16, 3], 0)
    layers = reference.mlp_train(start, X, y, "cross_entropy", step_size=0.02).layers
    assert np.mean(reference.mlp_forward(layers, X).output.argmax(axis=1) == y) > 0.95
    objective = partial(reference.autoencoder_objective, X=X - X.mean(axis=0))
    fit = reference.autoencoder_train(reference.autoencoder_init([4, 2], 0), objective, 0.01)
    near(fit.run.values[-1], reference.pca_variances(X)[2:].sum() * 149 / 150, 6)


def test_a_bayesian_network_of_iris():
    pytest.importorskip("pandas")
    frame = sklearn.datasets.load_iris(as_frame=True).frame
    frame = (3 * frame.rank(pct=True) - 1e-9).astype(int)
    parents = reference.greedy_structure_search(frame).parents
    network = reference.fit_bayesian_network(parents, frame)
    peer = pytest.importorskip("pgmpy.models").DiscreteBayesianNetwork(network.edges).fit(frame)
    query = pytest.importorskip("pgmpy.inference").VariableElimination(peer).query
    evidence = {"sepal length (cm)": 1}
    true = query(["target"], evidence, show_progress=False).values
    near(reference.marginal(network, "target", evidence), true, 12)
    # By Hoeffding's bound, luck moves one of 6 frequencies by 0.025 with chance 2e-10.
    drawn = reference.gibbs_sample(network, 1, 0, evidence=evidence, chains=20_000, burn_in=5)
    assert_allclose(np.bincount(drawn["target"].ravel()) / 20_000, true, 0, 0.025)
    drawn = reference.ancestral_sample(network, 20_000, 0)
    assert_allclose(np.bincount(drawn["target"]) / 20_000, 1 / 3, 0, 0.025)


@pytest.mark.parametrize(
    "options", [{}, {"chains": 4}, {"chains": 900, "initial": {"a": 0, "b": 0}}]
)
def test_trapped_gibbs_chains_are_refused(options):
    with pytest.raises(reference.MixingError, match=r"did not mix.*'a'"):
        reference.gibbs_sample(COIN, 200, 0, **options)
    assert reference.gibbs_sample(COIN, 200, 0, check_mixing=False, **options)["a"].shape[1] == 200


def test_many_trapped_chains_are_right_together():
    biased = reference.MarkovNetwork([*COIN.factors, ("a", [1, 9]), ("b", [9, 1]), ("b", [1, 4])])
    drawn = reference.gibbs_sample(biased, 2, 0, chains=20_000, burn_in=5)
    assert abs(drawn["a"].mean() - 0.8) < 0.025  # as above; uniform starts would give 0.5


@pytest.mark.parametrize(("coupling", "mixes"), [(0.02, True), (2, False)])
def test_a_model_too_large_for_an_exact_start(coupling, mixes):
    energy = coupling * (1 - np.eye(2))
    model = reference.EnergyModel([([f"{i}", f"{j}"], energy) for i in range(18) for j in range(i)])
    sample = partial(reference.gibbs_sample, model, 1, 0, chains=100)
    if mixes:
        assert abs(sample()["0"].mean() - 0.5) < 0.3  # Hoeffding: 3e-8
    else:
        with pytest.raises(reference.MixingError):
            sample()
