"""What users of NumPy and pandas expect of every chapter: axes, seeds and column names."""

import inspect
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 3, 4, 5))
X = RNG.standard_normal((40, 3)) * [1, 2, 3] + [0, 5, -5]
LABELS = (X[:, 0] + RNG.standard_normal(40) > 0).astype(int)
ROW_MAPS = ["softmax", "log_softmax", "layer_norm", "rms_norm", "clip_by_norm"]
SUMMARIES = ["logsumexp", "maxout", "variance", "l2_norm", "entropy", "rbf", "cross_entropy"]
SUMMARIES += ["kl_divergence", "mean_squared_error", "mean_absolute_error"]


def row_arguments(name, a, b):
    """Arguments whose rows lie on the last axis."""
    p, q = reference.softmax(a), reference.softmax(b)
    special = {"clip_by_norm": (a, 1.5), "entropy": (p,), "kl_divergence": (p, q)}
    special |= {"rbf": (a, b, 3.0), "cross_entropy": (a, b.argmax(axis=-1))}
    return special.get(name, (a, b) if name.startswith("mean") else (a,))


@pytest.mark.parametrize("axis", [0, 1, -2, 2, np.int64(0)])
@pytest.mark.parametrize("name", ROW_MAPS + SUMMARIES)
def test_any_axis_is_the_last_one_moved(name, axis):
    def moved(value):
        return np.moveaxis(value, -1, axis) if np.ndim(value) == 3 else value

    function, vjp = getattr(reference, name), getattr(reference, f"{name}_vjp")
    args = row_arguments(name, A, B)
    result = function(*args)
    assert_array_equal(function(*map(moved, args), axis=axis), moved(result), strict=True)
    upstream = np.cos(1 + np.arange(result.size)).reshape(result.shape)
    got, wanted = vjp(*map(moved, (upstream, *args)), axis=axis), vjp(upstream, *args)
    assert_array_equal(got, tuple(map(moved, wanted)) if type(wanted) is tuple else moved(wanted))


@pytest.mark.parametrize("axis", [None, (0, 2), (2, 1), 0])
def test_several_axes_make_one_row(axis):
    # At most 60 positive terms, so either side is within 64 roundings.
    assert_allclose(reference.variance(A, axis=axis), A.var(axis=axis), 2e-14, strict=True)
    plain = np.exp(A) / np.exp(A).sum(axis=axis, keepdims=True)
    assert_allclose(reference.softmax(x=A, axis=axis), plain, 2e-14, strict=True)
    assert_allclose(reference.logsumexp_vjp(1, A, axis=axis), plain, 2e-14, strict=True)


@pytest.mark.parametrize("axis", [3, -4, (0, 0), (), 1.0, "rows"])
def test_a_bad_axis_is_named(axis):
    with pytest.raises(ValueError, match=r"^axis must"):
        reference.softmax(A, axis=axis)


def test_shapes_are_reported_as_given():
    with pytest.raises(ValueError, match=r"b has shape \(4, 3, 5\), but a has shape \(3, 4, 5\)"):
        reference.mean_squared_error(A, B.reshape(4, 3, 5), axis=(0, 1))


RBM = reference.RBM(A[0], A[1, :, 0], A[2, 0])
BITS, LAYERS = 1.0 * (B[0, :, :4] > 0), reference.mlp_init([3, 2], 0)
RANDOM = {
    "ancestral_sample": (reference.relay_race(4), 9),
    "autoencoder_init": ([3, 3],),
    "corrupt_inputs": (X, {"noise_std": 1}),
    "cross_validate": (reference.linear_regression, np.subtract, X, LABELS, 2),
    "factor_sample": (reference.probabilistic_pca(X, 1), 3),
    "fit_gaussian_mixture": (X, 3, {"max_steps": 2}),
    "gibbs_sample": (reference.shared_cold(), 9),
    "k_fold_splits": (9, 2),
    "learn_xor": (),
    "minibatch_indices": (9, 4),
    "mlp_init": ([3, 3, 3],),
    "mlp_train": (
        LAYERS,
        X,
        LABELS,
        "cross_entropy",
        {"step_size": 0.01, "epochs": 2, "batch_size": 8},
    ),
    "rbm_contrastive_divergence": (RBM, BITS),
    "rbm_gibbs": (RBM, BITS),
    "rbm_train": (BITS, 2, {"epochs": 3}),
    "simulate_chain": (np.full((2, 2), 0.5), 0, 30),
    "simulated_bias_variance": (np.mean, 0.5, lambda rng: rng.random(3), 5),
}
FUNCTIONS = {name: f for name, f in vars(reference).items() if inspect.isfunction(f)}


@pytest.mark.parametrize(
    "name", [name for name, f in FUNCTIONS.items() if "rng" in inspect.signature(f).parameters]
)
def test_a_seed_stands_for_its_generator(name):
    args, kwargs = RANDOM[name], {}
    if args and isinstance(args[-1], dict):
        *args, kwargs = args

    def result(rng):
        value = FUNCTIONS[name](*args, rng=rng, **kwargs)
        return pickle.dumps(next(value) if inspect.isgenerator(value) else value)

    assert result(7) == result(np.random.default_rng(7)) != result(np.int64(8))
    for wrong in (-1, 0.5, True, np.random.RandomState(0)):
        with pytest.raises(ValueError, match=r"^rng must"):
            result(wrong)


@pytest.fixture(scope="module")
def pandas():
    return pytest.importorskip("pandas")


def perceptron(data):
    start = reference.mlp_init([3, 4, 2], 0)
    return reference.mlp_train(start, data, LABELS, "cross_entropy", step_size=0.01, epochs=2)[0]


def autoencoder(data):
    objective = partial(reference.autoencoder_objective, X=data)
    start = reference.autoencoder_init([3, 2], 0)
    return reference.autoencoder_train(start, objective, 1e-3, max_steps=2).model


def method(name):
    return lambda model, data: getattr(model, name)(data)


def encoded(model, data):
    return reference.mlp_forward(model.encoder, data).output


# Each fit takes entries of 0 and 1, and each use gives an array.
MODELS = {
    "linear": (lambda d: reference.linear_regression(d, X), method("predict")),
    "lasso": (lambda d: reference.lasso(d, X[:, 0], 0.1), method("predict")),
    "logistic": (lambda d: reference.logistic_regression(d, LABELS, 1), method("probabilities")),
    "gaussian bayes": (
        lambda d: reference.gaussian_naive_bayes(d, LABELS, 1),
        method("probabilities"),
    ),
    "categorical bayes": (
        lambda d: reference.categorical_naive_bayes(d, LABELS),
        method("probabilities"),
    ),
    "pca": (reference.pca, reference.pca_encode),
    "pca, changed": (lambda d: reference.pca(d)._replace(mean=np.ones(3)), reference.pca_encode),
    "ppca": (lambda d: reference.probabilistic_pca(d, 1), reference.factor_log_likelihood),
    "factors": (
        lambda d: reference.factor_analysis(d, 1, max_steps=3).model,
        lambda *a: reference.factor_posterior(*a).means,
    ),
    "mixture": (
        lambda d: reference.fit_gaussian_mixture(d, 1, 0).mixture,
        reference.gaussian_mixture_log_density,
    ),
    "mixture, refitted": (
        lambda d: reference.fit_gaussian_mixture(d, 1, 0).mixture,
        lambda m, d: reference.gaussian_mixture_em(d, m).mixture.means,
    ),
    "rbm": (lambda d: reference.rbm_train(d, 2, 0, epochs=1), reference.rbm_log_likelihood),
    "rbm, hidden": (
        lambda d: reference.rbm_train(d, 2, 0, epochs=1),
        reference.rbm_hidden_probabilities,
    ),
    "perceptron": (perceptron, lambda *a: reference.mlp_forward(*a).output),
    "perceptron's loss": (perceptron, lambda *a: reference.mlp_loss(*a, LABELS, "cross_entropy")),
    "perceptron, retrained": (
        perceptron,
        lambda *a: (
            reference.mlp_train(
                *a, LABELS, "cross_entropy", step_size=0.1, epochs=1, batch_size=9, rng=0
            ).run.x
        ),
    ),
    "autoencoder": (autoencoder, encoded),
    "objective": (autoencoder, lambda *a: reference.autoencoder_objective(*a).gradient),
    "psd": (autoencoder, lambda m, d: reference.psd_codes(m, d[:3], 0.1, 0.1)),
    "linear autoencoder": (lambda d: reference.linear_autoencoder(d, 2), encoded),
    "stack": (lambda d: reference.pretrain_stack(d, [autoencoder]), encoded),
    "kernel": (lambda d: d, lambda *a: reference.gaussian_kernel(*a, 1)),
    "dictionary": (lambda d: d[:4], lambda *a: reference.sparse_codes(*a, 0.1)),
}


@pytest.mark.parametrize("name", MODELS)
def test_columns_are_matched_by_name(pandas, name):
    fit, use = MODELS[name]
    frame = pandas.DataFrame(1.0 * (X > [0, 4, -3]), columns=["a", "b", "c"])
    model = pickle.loads(pickle.dumps(fit(frame)))
    # Only the layout in memory differs, and with it the order of sums of at most 40 terms.
    same = partial(assert_allclose, desired=use(model, frame), rtol=0, atol=1e-13)
    same(use(model, frame[["b", "c", "a"]]))
    same(use(model, frame.to_numpy()))
    same(use(model, pandas.DataFrame(frame.to_numpy())))
    with pytest.raises(ValueError, match=r"lacks \['c'\] and also has \['d'\]"):
        use(model, frame.rename(columns={"c": "d"}))


def test_repeated_names_are_not_guessed_at(pandas):
    fit = reference.pca(pandas.DataFrame(X, columns=["a", "a", "b"]))
    with pytest.raises(ValueError, match="repeats a name"):
        reference.pca_encode(fit, pandas.DataFrame(X, columns=["b", "a", "a"]))


def test_an_ordered_categorical_keeps_its_order(pandas):
    grades = pandas.Series(["high", "low", "mid", "low"] * 10)
    grades = grades.astype(pandas.CategoricalDtype(["low", "mid", "high", "unseen"], ordered=True))
    model = reference.gaussian_naive_bayes(X, grades)
    assert model.classes.tolist() == ["low", "mid", "high"]
    assert model.prior.tolist() == [0.5, 0.25, 0.25]
    assert_array_equal(model.predict(X), reference.gaussian_naive_bayes(X, [*grades]).predict(X))
    network = reference.fit_bayesian_network({}, pandas.DataFrame({"grade": grades}))
    assert network.states["grade"] == ("low", "mid", "high")
    assert reference.marginal(network, "grade").tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("kind", ["csr_matrix", "coo_array"])
@pytest.mark.parametrize(
    "function", [reference.pca, reference.softmax, partial(reference.lasso, y=LABELS, penalty=1)]
)
def test_sparse_input_is_refused_with_the_remedy(function, kind):
    with pytest.raises(ValueError, match=r"is sparse: pass \w+.toarray\(\)"):
        function(getattr(pytest.importorskip("scipy.sparse"), kind)(X))


def test_folds_are_shuffled_repeatably_unless_order_is_asked_for():
    def held_out(**options):
        return [fold.test.tolist() for fold in reference.k_fold_splits(12, 2, **options)]

    assert held_out(shuffle=False) == [[*range(6)], [*range(6, 12)]] != held_out() == held_out()
    with pytest.raises(ValueError, match="rng must not be given"):
        held_out(rng=1, shuffle=False)


def test_the_two_widths_differ_by_the_root_of_two():
    kernel = reference.gaussian_kernel(X, X[:1], 3)[:, 0]
    assert_allclose(reference.rbf(X, X[0], 3 * 2**0.5), kernel, 1e-14)  # exponents are below 20
